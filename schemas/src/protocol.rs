//! What the annotations, conditions and generations that one service writes mean to the others.
//!
//! `docs/protocol.md` says who writes each field. A garbled annotation reads as absent.

use std::{cmp::Ordering, collections::BTreeMap};

use fleetwake_json::Value;
use jiff::Timestamp;
use serde::Deserialize;

use crate::{
    Binding, Condition, Meta, ReasonCode, Time, Work,
    binding::{Handover, Hold},
    condition::{self, APPLIED, FULLY_APPLIED, SCHEDULED, Truth},
    json::Untyped,
    keys::annotation,
    placement::Placement,
};

/// Which generation of its object a condition speaks of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Age {
    Absent,
    /// It does not say, as is the case with all that Karmada writes.
    Undated,
    Stale,
    Current,
    /// A later one than the object has, since a backup tool restores the status but starts the generations again.
    Ahead,
}

impl Age {
    fn of(condition: Option<&Condition>, meta: &Meta) -> Self {
        match condition.map(|condition| condition.observed_generation.map(|seen| seen.cmp(&meta.generation))) {
            None => Self::Absent,
            Some(None) => Self::Undated,
            Some(Some(Ordering::Less)) => Self::Stale,
            Some(Some(Ordering::Equal)) => Self::Current,
            Some(Some(Ordering::Greater)) => Self::Ahead,
        }
    }
}

/// What the scheduler says of a binding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheduled {
    /// Nothing, or only that it could not place another generation.
    Pending,
    /// It has placed another generation.
    Stale,
    Current,
    /// It cannot place this generation. Karmada's failures name no generation, so they all count.
    Failed,
}

/// The condition of a binding that has its clusters.
pub fn placed() -> Condition {
    Condition::new(SCHEDULED, true, ReasonCode::Success, "The binding is placed.")
}

impl Binding {
    /// How far the scheduler has come.
    pub fn scheduled(&self) -> Scheduled {
        let condition = condition::find(&self.status.conditions, SCHEDULED);
        let is_observed = self.status.scheduler_observed_generation == self.metadata.generation;
        match (condition.map(|condition| condition.status), Age::of(condition, &self.metadata)) {
            (Some(Truth::True), _) if is_observed => Scheduled::Current,
            (Some(Truth::True), _) => Scheduled::Stale,
            (Some(Truth::False), Age::Current | Age::Undated) => Scheduled::Failed,
            _ => Scheduled::Pending,
        }
    }

    /// Whether its only change since its creation is a whole placement, of which the status does not tell yet.
    ///
    /// The aggregator's first write then tells of it too, which saves the scheduler's.
    pub fn has_unreported_first_placement(&self) -> bool {
        self.metadata.generation == 2
            && self.status.conditions.is_empty()
            && !self.was_ever_scheduled()
            && !self.is_moving()
            && !self.spec.suspension.scheduling
            && !self.spec.clusters.is_empty()
            && self.spec.shares_fit()
            && self.metadata.annotation(annotation::SCHEDULED).is_some()
            && self.applied_placement() == self.spec.placement.clone().map(Placement::with_defaults)
    }

    /// Puts in the status what the scheduler would, if it [has yet to](Self::has_unreported_first_placement).
    pub fn report_first_placement(&mut self, now: Timestamp) {
        if self.has_unreported_first_placement() {
            let record: Value = self.metadata.parsed(annotation::SCHEDULED).unwrap_or_default();
            self.status.last_scheduled_time = Time::deserialize(&record["at"]).ok();
            self.status.scheduler_observing_affinity_name = record["affinity"].as_str().unwrap_or_default().to_owned();
            self.status.scheduler_observed_generation = self.metadata.generation;
            condition::set(&mut self.status.conditions, placed(), now);
        }
    }

    /// Whether the status tells of any generation that was placed, even if the scheduler has failed since.
    pub fn was_ever_scheduled(&self) -> bool {
        self.status.scheduler_observed_generation > 0
    }

    /// Whether `spec.clusters` is a scheduler's result, however old, rather than not yet filled in. A dependency has
    /// nothing to schedule, so it counts too.
    pub fn has_scheduling_result(&self) -> bool {
        self.spec.placement.is_none()
            || !self.spec.clusters.is_empty()
            || !self.spec.graceful_eviction_tasks.is_empty()
            || self.metadata.annotation(annotation::APPLIED_PLACEMENT).is_some()
            || condition::is_true(&self.status.conditions, SCHEDULED)
    }

    /// Whether the scheduler waits for the health of new shares.
    pub fn is_moving(&self) -> bool {
        !self.spec.graceful_eviction_tasks.is_empty()
            || self.metadata.annotation(annotation::CARRIED_REPLICAS).is_some()
    }

    /// Which generation's shares the health in `aggregatedStatus` is about. The aggregator says so only during a move.
    pub fn health_age(&self) -> Age {
        match condition::find(&self.status.conditions, FULLY_APPLIED) {
            Some(Condition { observed_generation: Some(..=0), .. }) => Age::Undated,
            condition => Age::of(condition, &self.metadata),
        }
    }

    /// The content of the template that it was last refreshed from. Karmada's detector does not say.
    pub fn template_digest(&self) -> Option<&str> {
        self.metadata.annotation(annotation::TEMPLATE_DIGEST)
    }

    /// What suspended workloads hold back of this dependency, by cluster.
    pub fn holds(&self) -> BTreeMap<String, Hold> {
        self.metadata.parsed(annotation::HELD_ON).unwrap_or_default()
    }

    /// The replicas to reach in each cluster that takes over from autoscaled copies.
    pub fn carried_replicas(&self) -> BTreeMap<String, i32> {
        self.metadata.parsed(annotation::CARRIED_REPLICAS).unwrap_or_default()
    }

    /// How many of the pods that this PodDisruptionBudget guards each cluster runs, if they are divided.
    pub fn pod_shares(&self) -> Option<BTreeMap<String, i32>> {
        self.metadata.parsed(annotation::POD_SHARES)
    }

    /// The API versions in which the hub can hand the template out. The scheduler may not read templates, so the
    /// detector says.
    pub fn shared_versions(&self) -> Vec<String> {
        let recorded = self.metadata.parsed(annotation::SHARED_VERSIONS);
        recorded.unwrap_or_else(|| vec![self.spec.resource.api_version.clone()])
    }
}

impl Work {
    /// Which generation the status speaks of.
    pub fn report_age(&self) -> Age {
        Age::of(condition::find(&self.status.conditions, APPLIED), &self.metadata)
    }

    /// Whether the status speaks of the current spec, as far as anyone can tell.
    pub fn is_reported(&self) -> bool {
        matches!(self.report_age(), Age::Undated | Age::Current | Age::Ahead)
    }

    /// Whether the member holds the current spec, as far as anyone can tell.
    pub fn is_applied(&self) -> bool {
        self.is_reported() && condition::is_true(&self.status.conditions, APPLIED)
    }

    /// Whether the executor has reported exactly this generation as applied.
    pub fn is_surely_applied(&self) -> bool {
        self.report_age() == Age::Current && self.is_applied()
    }

    /// Whether the member has no copy for this kept Work. Only then does a current report have the reason `Kept`.
    pub fn has_no_copy_to_stop(&self) -> bool {
        let is_kept = condition::find(&self.status.conditions, condition::APPLIED)
            .is_some_and(|it| it.reason == ReasonCode::Kept);
        self.is_applied() && is_kept && self.reported_status().is_none_or(Value::is_null)
    }

    /// The UID of the template that it was rendered from.
    pub fn template_uid(&self) -> Option<&str> {
        self.manifest()?.annotation(annotation::TEMPLATE_UID)
    }

    /// The generation of that template, if its kind has generations.
    pub fn template_generation(&self) -> Option<i64> {
        template_generation(self.manifest()?)
    }

    /// Whether nothing says that it was rendered from an earlier template of this name.
    pub fn may_be_from(&self, template: &Value) -> bool {
        self.template_uid().is_none_or(|uid| uid == template.meta("uid"))
    }

    /// The UID of the binding that last rendered it. Karmada does not say.
    pub fn binding_uid(&self) -> Option<&str> {
        self.metadata.annotation(annotation::BINDING_UID)
    }

    /// Whether another binding, such as the one that this was restored from, last rendered it.
    pub fn is_from_other_binding(&self, binding: &Binding) -> bool {
        self.binding_uid().is_some_and(|uid| uid != binding.metadata.uid)
    }

    /// The replicas that the scheduler gave its cluster, before any override. Karmada does not say.
    pub fn share(&self) -> Option<i32> {
        self.metadata.annotation(annotation::SHARE)?.parse().ok()
    }

    /// A digest of the placement rules behind that share.
    pub fn rules(&self) -> Option<&str> {
        self.metadata.annotation(annotation::RULES)
    }

    /// The count that a move carries to its copy.
    pub fn initial_replicas(&self) -> Option<i32> {
        self.metadata.parsed(annotation::INITIAL_REPLICAS).filter(|count| *count > 0)
    }

    /// Whether this text occurs in the overrides that were applied to it.
    pub fn overrides_mention(&self, text: &str) -> bool {
        let records = [annotation::APPLIED_OVERRIDES, annotation::APPLIED_CLUSTER_OVERRIDES];
        records.iter().filter_map(|key| self.metadata.annotation(key)).any(|record| record.contains(text))
    }
}

impl Handover {
    /// What a deleted binding has left on this Work.
    pub fn on(work: &Value) -> Option<Self> {
        Meta::of(work).parsed(annotation::HANDOVER)
    }
}

/// The generation of the template that a manifest or a copy was made from.
pub fn template_generation(object: &Value) -> Option<i64> {
    object.annotation(annotation::TEMPLATE_GENERATION)?.parse().ok()
}

/// The names of the policies in one of a Work's two records of applied overrides.
pub fn override_policies(record: Option<&str>) -> Vec<String> {
    let record: Value = record.and_then(|text| text.parse().ok()).unwrap_or_default();
    record.items().iter().filter_map(|item| Some(item["policyName"].as_str()?.to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An object at generation 2 with one condition.
    fn object<T: serde::de::DeserializeOwned>(r#type: &str, holds: bool, seen: Option<i64>) -> T {
        let condition =
            Condition { observed_generation: seen, ..Condition::new(r#type, holds, crate::ReasonCode::default(), "") };
        let (metadata, status) =
            (fleetwake_json::json!({"generation": 2}), fleetwake_json::json!({"conditions": [condition]}));
        let spec = fleetwake_json::json!({"resource": {"apiVersion": "v1", "kind": "Pod", "name": "a"}});
        let object =
            fleetwake_json::json!({"apiVersion": "", "kind": "", "metadata": metadata, "spec": spec, "status": status});
        fleetwake_json::from_value(object).unwrap()
    }

    #[test]
    fn report_that_names_no_generation_or_a_later_one_counts_but_is_not_sure() {
        for (r#type, holds, seen, expected) in [
            ("Other", true, Some(2), (Age::Absent, false, false, false)),
            (APPLIED, true, None, (Age::Undated, true, true, false)),
            (APPLIED, true, Some(0), (Age::Stale, false, false, false)),
            (APPLIED, true, Some(2), (Age::Current, true, true, true)),
            (APPLIED, false, Some(2), (Age::Current, true, false, false)),
            (APPLIED, true, Some(3), (Age::Ahead, true, true, false)),
        ] {
            let work: Work = object(r#type, holds, seen);
            assert_eq!((work.report_age(), work.is_reported(), work.is_applied(), work.is_surely_applied()), expected);
        }
    }

    #[test]
    fn success_is_dated_by_the_status_and_failure_by_its_condition() {
        for (r#type, holds, seen, observed, expected) in [
            ("Other", true, None, 2, Scheduled::Pending),
            (SCHEDULED, true, None, 2, Scheduled::Current),
            (SCHEDULED, true, None, 1, Scheduled::Stale),
            (SCHEDULED, false, Some(2), 1, Scheduled::Failed),
            (SCHEDULED, false, None, 1, Scheduled::Failed),
            (SCHEDULED, false, Some(1), 1, Scheduled::Pending),
        ] {
            let mut binding: Binding = object(r#type, holds, seen);
            binding.status.scheduler_observed_generation = observed;
            assert_eq!(binding.scheduled(), expected, "{holds} {seen:?} {observed}");
        }
    }

    #[test]
    fn health_at_generation_zero_is_undated() {
        for (seen, expected) in
            [(None, Age::Undated), (Some(0), Age::Undated), (Some(1), Age::Stale), (Some(2), Age::Current)]
        {
            assert_eq!(object::<Binding>(FULLY_APPLIED, true, seen).health_age(), expected);
        }
    }
}
