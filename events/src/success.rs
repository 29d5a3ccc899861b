//! Karmada's Events for work that succeeds. They follow from the writes that went through, so no service raises them.

use fleetwake_json::Value;
use fleetwake_schemas::{
    Binding, Kind, Meta, ReasonCode, Work,
    binding::Health,
    condition::{self, APPLIED, DISPATCHING, Truth},
    json::{Untyped, to_json},
    keys::{annotation, finalizer},
    kind, names,
    policy::{Preemption, claimant},
    protocol,
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Action, Fleet, KubeEvent, Pace, Target, View, Write};

/// An object on the hub, and its UID. That is empty where only the hub knows it.
type Subject = (Target, String);

/// The Events for the `accepted` writes of one step, which was decided from `view`.
pub fn events<'a>(accepted: impl IntoIterator<Item = &'a Write>, view: &View, fleet: &Fleet) -> Vec<KubeEvent> {
    let mut collector = Collector { view, fleet, events: Vec::new() };
    for write in accepted.into_iter().filter(|write| write.target.cluster.is_none()) {
        let target = &write.target;
        if target.kind == kind::WORK {
            collector.of_work(write);
        } else if [kind::RESOURCE_BINDING, kind::CLUSTER_RESOURCE_BINDING].contains(&target.kind) {
            collector.of_binding(write);
        } else if view.key.kind == kind::CLUSTER.kind && view.key.group == kind::CLUSTER.group() {
            collector.of_cluster(write);
        } else if target.identity() == view.key {
            collector.of_template(write);
        }
    }
    collector.events
}

struct Collector<'a> {
    view: &'a View,
    fleet: &'a Fleet,
    events: Vec<KubeEvent>,
}

impl Collector<'_> {
    fn tell(&mut self, subjects: &[&Subject], reason: ReasonCode, message: impl Into<String>) {
        let message = message.into();
        for (about, uid) in subjects {
            let event =
                KubeEvent { about: about.clone(), uid: uid.clone(), reason: reason.clone(), message: message.clone() };
            if !self.events.contains(&event) {
                self.events.push(event);
            }
        }
    }

    fn of_template(&mut self, write: &Write) -> Option<()> {
        let old = self.view.template.as_ref()?;
        let template = (Target::of(old), old.meta("uid").to_owned());
        if matches!(write.action, Action::PatchStatus(_)) {
            self.tell(&[&template], ReasonCode::AggregateStatusSucceed, "The status of its copies was added up.");
            return None;
        }
        let (loser, winner) = (claimant(&Meta::of(old))?, claimant(&Meta::of(&after(Some(old), write)?))?);
        let policy = |(namespace, name): &(String, String)| self.fleet.policies.get(namespace, name);
        // A claim also changes hands when its policy is deleted, or no longer matches.
        let was_taken =
            policy(&winner)?.spec.preemption == Preemption::Always && policy(&loser)?.specificity(old).is_some();
        if loser != winner && was_taken {
            let message = format!("The {} preempted the {}.", policy_name(&winner), policy_name(&loser));
            self.tell(&[&template], ReasonCode::PreemptPolicySucceed, message);
        }
        None
    }

    fn of_binding(&mut self, write: &Write) -> Option<()> {
        let stored = self.view.bindings.iter().find(|binding| binding.metadata.name == write.target.name);
        let (old, new) = (stored.cloned().unwrap_or_default(), after(stored, write)?);
        let (binding, template) = subjects(&new);
        let (was, is) = (&old.spec, &new.spec);
        let policy = claimant(&new.metadata);
        let is_refreshed = was.resource != is.resource || was.placement != is.placement;
        if let Some(policy) = policy.as_ref().filter(|_| is_refreshed || policy != claimant(&old.metadata)) {
            self.tell(&[&template], ReasonCode::ApplyPolicySucceed, format!("The {} applies.", policy_name(policy)));
        }
        if was.components != is.components && !is.components.is_empty() {
            let message = format!("It has {} components.", is.components.len());
            self.tell(&[&template], ReasonCode::GetComponentsSucceed, message);
        } else if is.is_workload() && (stored.is_none() || was.replicas != is.replicas) {
            self.tell(&[&template], ReasonCode::GetReplicasSucceed, format!("It asks for {} replicas.", is.replicas));
        }
        if is.propagate_deps && (!was.propagate_deps || old.dependencies() != new.dependencies()) {
            let needs: Vec<_> = new.dependencies().iter().map(|it| format!("{} {}", it.kind, it.name)).collect();
            let message = format!("It depends on [{}].", needs.join(", "));
            self.tell(&[&template], ReasonCode::GetDependenciesSucceed, message);
        }
        for parent in is.required_by.iter().filter(|parent| !was.required_by.contains(parent)) {
            let parent = (Target::hub(kind::RESOURCE_BINDING, &parent.namespace, &parent.name), String::new());
            let message = format!("{} follows it to its clusters.", template.0);
            self.tell(&[&parent], ReasonCode::SyncScheduleResultToDependenciesSucceed, message);
        }
        if was.clusters != is.clusters || old.applied_placement() != new.applied_placement() {
            let shares: Vec<_> = is.clusters.iter().map(|it| format!("{}:{}", it.name, it.replicas)).collect();
            let message = format!("It was scheduled. Result: {{{}}}", shares.join(", "));
            self.tell(&[&binding, &template], ReasonCode::ScheduleBindingSucceed, message);
        }
        let evictions = is.graceful_eviction_tasks.iter().filter(|_| write.pace == Pace::Eviction);
        for task in evictions.filter(|task| !was.graceful_eviction_tasks.contains(task)) {
            let message = format!("It was evicted from cluster {}.", task.from_cluster);
            self.tell(&[&binding, &template], ReasonCode::EvictWorkloadFromClusterSucceed, message);
        }
        if old.status.aggregated_status != new.status.aggregated_status {
            self.tell(&[&binding], ReasonCode::AggregateStatusSucceed, "The status of its Works was gathered.");
        }
        None
    }

    fn of_work(&mut self, write: &Write) -> Option<()> {
        let stored = self.view.works.iter().find(|work| Target::of_work(work) == write.target);
        let (old, new) = (stored.cloned().unwrap_or_default(), after(stored, write)?);
        if matches!(write.action, Action::PatchStatus(_)) {
            self.of_report(&(write.target.clone(), new.metadata.uid.clone()), &old, &new);
        } else if old.spec.workload != new.spec.workload && !new.is_placeholder() {
            let (binding, template) = subjects(self.view.binding()?);
            let message = format!("The Works of {} were written.", binding.0);
            self.tell(&[&binding, &template], ReasonCode::SyncWorkSucceed, message);
            let records = [
                (annotation::APPLIED_CLUSTER_OVERRIDES, String::new()),
                (annotation::APPLIED_OVERRIDES, format!("{}/", template.0.namespace)),
            ];
            for (key, scope) in records {
                for name in protocol::override_policies(new.metadata.annotation(key)) {
                    let message = format!("The override policy({scope}{name}) applies to cluster({}).", new.cluster());
                    self.tell(&[&template], ReasonCode::ApplyOverridePolicySucceed, message);
                }
            }
        }
        None
    }

    fn of_report(&mut self, work: &Subject, old: &Work, new: &Work) {
        let state = |work: &Work, name| {
            condition::find(&work.status.conditions, name).map(|it| (it.status, it.observed_generation))
        };
        if let Some((status, _)) = state(new, DISPATCHING).filter(|now| Some(*now) != state(old, DISPATCHING)) {
            // Karmada's clients compare these two messages whole.
            let message = match status {
                Truth::True => "Work is being dispatched to member clusters.",
                _ => "Work dispatching is in a suspended state.",
            };
            self.tell(&[work], ReasonCode::WorkDispatching, message);
        }
        let is_synced =
            condition::is_true(&new.status.conditions, APPLIED) && state(old, APPLIED) != state(new, APPLIED);
        for (ordinal, manifest) in new.spec.workload.manifests.iter().enumerate() {
            let (object, cluster) = (Target::of(manifest), new.cluster());
            if is_synced {
                let template =
                    manifest.annotation(annotation::TEMPLATE_UID).map(|uid| (object.clone(), uid.to_owned()));
                let subjects: Vec<_> = [work].into_iter().chain(&template).collect();
                self.tell(&subjects, ReasonCode::SyncSucceed, format!("{object} was applied to cluster {cluster}."));
            }
            let [was, is] =
                [old, new].map(|work| work.status.manifest_statuses.get(ordinal).cloned().unwrap_or_default());
            if is.status.is_some() && was.status != is.status {
                self.tell(&[work], ReasonCode::ReflectStatusSucceed, format!("The status of {object} was read."));
            }
            if let Some(health) = is.health.filter(|health| *health != Health::Unknown && was.health != is.health) {
                let verdict = format!("{health:?}").to_lowercase();
                self.tell(&[work], ReasonCode::InterpretHealthSucceed, format!("{object} is {verdict}."));
            }
        }
    }

    fn of_cluster(&mut self, write: &Write) -> Option<()> {
        let name = &self.view.key.name;
        // The last write to a Cluster removes it from the fleet, so its UID then comes from the precondition.
        let (body, known) = (write.action.body(), self.fleet.clusters.get(name));
        let uid = known.map_or(body.meta("uid"), |cluster| &cluster.metadata.uid);
        let (cluster, namespace) =
            ((Target::hub(kind::CLUSTER, "", name), uid.to_owned()), names::execution_namespace(name));
        let is_released = |finalizers: &Value| finalizers.items().iter().all(|held| held != finalizer::CLUSTER);
        if matches!(write.action, Action::Create(_)) && write.target.name == namespace {
            let message = format!("The namespace {namespace} was created.");
            self.tell(&[&cluster], ReasonCode::CreateExecutionSpaceSucceed, message);
        } else if body["metadata"].get("finalizers").is_some_and(is_released) {
            let message = format!("The namespace {namespace} is gone.");
            self.tell(&[&cluster], ReasonCode::RemoveExecutionSpaceSucceed, message);
        }
        let text = |taint: &Value| ["key", "effect"].map(|field| taint[field].as_str().unwrap_or_default()).join(":");
        let taints: Vec<_> = body["spec"].get("taints")?.items().iter().map(text).collect();
        self.tell(&[&cluster], ReasonCode::TaintClusterSucceed, format!("Its taints are now [{}].", taints.join(", ")));
        None
    }
}

/// The object as a write leaves it; `None` after a deletion.
fn after<T: Serialize + DeserializeOwned>(before: Option<&T>, write: &Write) -> Option<T> {
    let mut object = match write.action {
        Action::Create(_) => Value::Null,
        Action::Patch(_) | Action::PatchStatus(_) => to_json(before?),
        _ => return None,
    };
    object.merge(write.action.body());
    fleetwake_json::from_value(object).ok()
}

/// A binding, and its template.
fn subjects(binding: &Binding) -> (Subject, Subject) {
    let (meta, resource) = (&binding.metadata, &binding.spec.resource);
    let template = Target::hub(Kind::new(&resource.api_version, &resource.kind), &meta.namespace, &resource.name);
    ((Target::of_binding(binding), meta.uid.clone()), (template, resource.uid.clone()))
}

fn policy_name((namespace, name): &(String, String)) -> String {
    if namespace.is_empty() { format!("cluster policy({name})") } else { format!("policy({namespace}/{name})") }
}

#[cfg(test)]
mod tests {
    use fleetwake_json::json;
    use fleetwake_schemas::Reference;

    use super::*;
    use crate::Precondition;

    fn told(write: Option<Write>, view: &View) -> Vec<String> {
        let events = events(&write, view, &Fleet::default());
        events.iter().map(|event| format!("{} on {}: {}", event.reason, event.about, event.message)).collect()
    }

    #[test]
    fn execution_namespace_is_reported_on_its_cluster() {
        let cluster = |finalizers: Value| {
            let metadata = json!({"name": "one", "uid": "u", "finalizers": finalizers});
            json!({"apiVersion": kind::CLUSTER.api_version, "kind": "Cluster", "metadata": metadata})
        };
        let (free, held) = (cluster(Value::Null), cluster(json!([finalizer::CLUSTER])));
        let view = View { key: Reference::of(&free), ..View::default() };
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "karmada-es-one"}});
        assert_eq!(told(Write::update(&free, &held, Precondition::Uid, ""), &view), [""; 0]);
        assert_eq!(
            told(Some(Write::create(&namespace, "")), &view),
            ["CreateExecutionSpaceSucceed on Cluster one: The namespace karmada-es-one was created."]
        );
        assert_eq!(
            told(Write::update(&held, &free, Precondition::Uid, ""), &view),
            ["RemoveExecutionSpaceSucceed on Cluster one: The namespace karmada-es-one is gone."]
        );
    }

    #[test]
    fn suspension_is_reported_in_karmadas_words_and_once() {
        let meta = Meta { namespace: "karmada-es-one".into(), name: "w".into(), ..Meta::default() };
        let fresh = Work::new(&kind::WORK, meta, Default::default());
        let mut held = fresh.clone();
        held.status.conditions.push(fleetwake_schemas::Condition::new(
            DISPATCHING,
            false,
            ReasonCode::SuspendDispatching,
            "",
        ));
        let mut reworded = held.clone();
        reworded.status.conditions[0].message = "other words".into();
        let change = |old: &Work, new: &Work| {
            told(
                Write::update_status(old, new, Precondition::Uid, ""),
                &View { works: vec![old.clone()], ..View::default() },
            )
        };
        let suspended = "WorkDispatching on Work karmada-es-one/w: Work dispatching is in a suspended state.";
        assert_eq!(change(&fresh, &held), [suspended]);
        assert_eq!(change(&held, &reworded), [""; 0]);
    }
}
