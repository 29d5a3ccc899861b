//! Whether a workload's copy still uses a dependency that its binding no longer asks for in that cluster.
//!
//! A binding speaks of the newest template and placement. What runs can be older: a copy that is held back or on its
//! way out, and the old pods of a rollout. Only the Work tells, so it is read from the hub until the copy has let go.

use fleetwake_events::{
    Address, Context, Target,
    binding_summary::{BindingSummary, is_among},
};
use fleetwake_interpreter::{Interpreter, lifecycle};
use fleetwake_json::Value;
use fleetwake_schemas::{
    Binding, ReasonCode, Time, Work,
    binding::{Health, TargetCluster},
    json::Untyped,
    kind, names,
};
use serde::Deserialize;

use crate::{absence, step::Step};

/// How often to look at a copy that cannot change before a person acts or its cluster is back.
const STANDSTILL_SECONDS: i64 = 30;

/// Those of these clusters in which the parent's copy may still use the object. `None` until that is read.
pub fn still_used(
    parent: &BindingSummary,
    clusters: &[&TargetCluster],
    object: &Value,
    step: &mut Step,
) -> Option<Vec<TargetCluster>> {
    let (mut used, mut is_known) = (Vec::new(), true);
    for cluster in clusters {
        let usage = by_copy(parent, &cluster.name, object, step);
        is_known &= usage.is_some();
        if let Some(why) = usage.flatten() {
            let message = format!("it stays for the binding {}: {why}", parent.binding_name);
            step.decision.note_on(&cluster.name, ReasonCode::StillInUse, message);
            used.push(TargetCluster::clone(cluster));
        }
    }
    is_known.then_some(used)
}

/// Why the parent's copy there may still use the object; `Some(None)` if it does not, `None` until that is read.
fn by_copy(parent: &BindingSummary, cluster: &str, object: &Value, step: &mut Step) -> Option<Option<&'static str>> {
    let Some(known) = step.ctx.fleet.clusters.get(cluster) else { return Some(None) };
    let work = read_work(parent, cluster, step)?;
    let why = match &work {
        None => awaits_work(parent, cluster, step)?.then_some("its Work is being written again"),
        Some(work) => use_by(work, parent, object, step.ctx),
    };
    if why.is_some() && (known.is_lost() || work.as_ref().is_some_and(stands_still)) {
        step.decision.waiting = true;
        step.decision.requeue_by(Time(step.ctx.now).plus_seconds(STANDSTILL_SECONDS));
    } else if why.is_some() {
        step.look_again();
    }
    Some(why)
}

/// Whether the copy may run on without a Work, as it does for as long as its binding wants it or is being replaced.
fn awaits_work(parent: &BindingSummary, cluster: &str, step: &mut Step) -> Option<bool> {
    let (namespace, name) = (&parent.key.namespace, &parent.binding_name);
    match step.read(Target::hub(kind::RESOURCE_BINDING, namespace, name)).known()?.filter(|it| !it.is_terminating()) {
        Some(live) => Some(Binding::deserialize(live).ok().is_none_or(|live| live.spec.wants(cluster))),
        None => absence::will_return(namespace, name, step),
    }
}

/// Whether the copy is suspended, or is healthy while its update strategy keeps old pods. A Deployment does not count,
/// since it turns healthy just before its old pods go.
fn stands_still(work: &Work) -> bool {
    let is_well =
        work.is_applied() && work.status.manifest_statuses.iter().all(|it| it.health == Some(Health::Healthy));
    let keeps_old_pods =
        is_well && !lifecycle::has_no_old_pods(work) && work.manifest().is_some_and(|it| it["kind"] != "Deployment");
    !work.metadata.is_terminating() && (work.spec.suspend_dispatching || keeps_old_pods)
}

fn use_by(work: &Work, parent: &BindingSummary, object: &Value, ctx: &Context) -> Option<&'static str> {
    if work.metadata.is_terminating() {
        return Some("its copy is still being removed");
    }
    let manifest = work.manifest()?;
    if work.is_kept() {
        let has_ended = work.reported_status().is_some_and(lifecycle::has_finished)
            || (manifest["spec"]["replicas"] == 0 && lifecycle::has_no_old_pods(work));
        return (!has_ended).then_some("its copy still has pods");
    }
    match Interpreter::new(ctx.fleet).dependencies(manifest) {
        Ok(needs) if !is_among(&needs, &parent.key.namespace, object) => {
            (!lifecycle::has_no_old_pods(work)).then_some("pods from before its last change may still run")
        }
        _ => Some("its copy refers to it"),
    }
}

/// The parent's Work in a cluster, if it has one; `None` until that is read.
fn read_work(parent: &BindingSummary, cluster: &str, step: &mut Step) -> Option<Option<Work>> {
    let namespace = names::execution_namespace(cluster);
    for name in names::work_names(&parent.key).into_iter().chain([names::kept_placeholder_name(&parent.key)]) {
        let found = step.read(Target::hub(kind::WORK, &namespace, &name)).known()?;
        if let Some(work) = found.filter(|work| Address::of(None, work).is_some_and(|it| it.key == parent.key)) {
            return Some(Work::deserialize(work).ok());
        }
    }
    Some(None)
}
