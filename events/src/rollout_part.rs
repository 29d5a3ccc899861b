//! The slim, fleet-wide view of the templates, bindings and Works that a staged rollout moves.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    Binding, Meta, ReasonCode, RefHash, Reference, Time, Work,
    binding::Health,
    json::{Untyped, to_json},
    keys::{self, annotation},
    meta::Strings,
    rollout,
};
use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use crate::{Address, Role, semantic};

/// What a rollout needs to know of one object that has its label.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Part {
    /// The name of the rollout, which is in the key's namespace.
    pub rollout: String,
    pub key: Reference,
    pub detail: Detail,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Detail {
    Template(TemplatePart),
    Binding(BindingPart),
    Work(WorkPart),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TemplatePart {
    /// Its identity and the user's labels, which is all that a policy selects by.
    pub outline: Value,
    pub digest: RefHash,
    pub generation: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BindingPart {
    pub api_version: String,
    /// Whether `shares` is a scheduler's result.
    pub is_placed: bool,
    pub propagates_dependencies: bool,
    /// The clusters whose Work is rendered, each with its replicas if this is a workload.
    pub shares: BTreeMap<String, Option<i32>>,
    pub draining: BTreeSet<String>,
    pub suspended: BTreeSet<String>,
    /// When application failover last left each cluster.
    pub failed_on: BTreeMap<String, Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkPart {
    pub cluster: String,
    /// The revision that last changed its manifest, or 0 if it has none from a revision.
    pub revision: i64,
    pub share: Option<i32>,
    pub is_suspended: bool,
    /// Whether the member has answered for the manifest as it is now, well or badly.
    pub is_reported: bool,
    pub is_applied: bool,
    pub is_healthy: bool,
    pub has_failed: bool,
}

impl Part {
    /// The part of a hub object, if it has one. `has_failed` judges the status that a copy reports.
    pub fn of(object: &Value, has_failed: fn(&Value) -> bool) -> Option<Self> {
        let rollout = rollout::named_by(object)?.to_owned();
        let Address { key, role, .. } = Address::of(None, object)?;
        let detail = match role {
            // A deleted binding of a ConfigMap or Secret still says where that has to be taken away.
            _ if object.is_terminating() && !(role == Role::Binding && rollout::is_configuration(&key)) => return None,
            Role::Template => Detail::Template(TemplatePart::of(object)),
            Role::Binding => Detail::Binding(BindingPart::of(&Binding::deserialize(object).ok()?)),
            Role::Work => Detail::Work(WorkPart::of(&Work::deserialize(object).ok()?, has_failed)?),
            Role::Member => return None,
        };
        Some(Self { rollout, key, detail })
    }
}

impl TemplatePart {
    pub fn of(template: &Value) -> Self {
        let labels: Strings = Meta::of(template).labels.into_iter().filter(|it| !keys::is_bookkeeping(&it.0)).collect();
        let mut metadata = Meta { labels, ..Meta::named(template.meta("namespace"), template.meta("name")) };
        metadata.labels.extend(rollout::named_by(template).map(|name| (keys::label::ROLLOUT.into(), name.into())));
        Self {
            outline: json!({"apiVersion": template["apiVersion"], "kind": template["kind"], "metadata": to_json(&metadata)}),
            digest: semantic::template_digest(template),
            generation: template.generation(),
        }
    }
}

impl BindingPart {
    pub fn of(binding: &Binding) -> Self {
        let (spec, holds) = (&binding.spec, binding.holds());
        let targets = spec.targets().into_iter();
        let shares: BTreeMap<_, _> =
            targets.map(|it| (it.name.clone(), spec.is_workload().then(|| spec.running_share(it)))).collect();
        let evictions = spec.graceful_eviction_tasks.iter().filter(|it| it.reason == ReasonCode::ApplicationFailure);
        let mut failed_on: BTreeMap<_, _> = binding.metadata.parsed(annotation::FAILED_ON).unwrap_or_default();
        failed_on.extend(evictions.filter_map(|it| Some((it.from_cluster.clone(), it.creation_timestamp?))));
        Self {
            api_version: spec.resource.api_version.clone(),
            is_placed: binding.has_scheduling_result(),
            propagates_dependencies: spec.propagate_deps,
            draining: spec.draining().map(|it| it.from_cluster.clone()).filter(|it| !shares.contains_key(it)).collect(),
            suspended: shares.keys().filter(|it| spec.suspends(it) || holds.contains_key(*it)).cloned().collect(),
            shares,
            failed_on,
        }
    }
}

impl WorkPart {
    /// `None` for a Work that nothing renders any more.
    pub fn of(work: &Work, has_failed: fn(&Value) -> bool) -> Option<Self> {
        let is_applied = work.is_applied();
        let health = work.status.manifest_statuses.first().and_then(|it| it.health);
        (!work.metadata.is_terminating() && !work.is_placeholder() && !work.is_kept()).then(|| Self {
            cluster: work.cluster().to_owned(),
            revision: work.metadata.parsed(annotation::REVISION).unwrap_or_default(),
            share: work.share(),
            is_suspended: work.spec.suspend_dispatching,
            is_reported: work.is_reported(),
            is_applied,
            is_healthy: is_applied && health == Some(Health::Healthy) && !is_surging(work),
            has_failed: is_applied && work.reported_status().is_some_and(has_failed),
        })
    }
}

/// Whether a Deployment still has old pods. They count as available, so with one replica it is healthy on any image.
fn is_surging(work: &Work) -> bool {
    let count = |field: &str| work.reported_status().and_then(|status| status[field].as_i64());
    let replaces_pods =
        |it: &Value| it.api_version() == "apps/v1" && it.kind() == "Deployment" && it["spec"]["paused"] != true;
    work.manifest().is_some_and(replaces_pods)
        && count("updatedReplicas").is_some_and(|new| count("replicas") > Some(new))
}

/// All parts, indexed by their rollout.
#[derive(Clone, Debug, Default)]
pub struct Parts {
    by_object: OrdMap<RefHash, Arc<Part>>,
    /// A namespace, a rollout, and an object that is part of it.
    by_rollout: OrdSet<(String, String, RefHash)>,
}

impl Parts {
    pub fn of<'a>(&'a self, namespace: &str, rollout: &str) -> impl Iterator<Item = &'a Part> + use<'a> {
        let bound = |hash| (namespace.to_owned(), rollout.to_owned(), RefHash(hash));
        let objects = self.by_rollout.range(bound(0)..=bound(u128::MAX));
        objects.filter_map(|(.., object)| self.by_object.get(object)).map(AsRef::as_ref)
    }

    pub fn contains(&self, object: RefHash) -> bool {
        self.by_object.contains_key(&object)
    }

    pub(crate) fn set(&mut self, object: RefHash, part: Option<Arc<Part>>) -> Option<Arc<Part>> {
        let indexed = |part: &Part| (part.key.namespace.clone(), part.rollout.clone(), object);
        let old = self.by_object.remove(&object);
        old.iter().for_each(|old| drop(self.by_rollout.remove(&indexed(old))));
        if let Some(part) = part {
            self.by_rollout.insert(indexed(&part));
            self.by_object.insert(object, part);
        }
        old
    }
}
