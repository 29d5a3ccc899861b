//! Adding up the copies' status into one that the hub accepts, and stores exactly as it was sent.

mod conditions;
pub(crate) mod custom;
mod deployment;
mod job;
mod merges;
mod rollout;
mod tally;

use fleetwake_json::{Map, Value, json};
use fleetwake_schemas::{
    binding::{ClusterReport, Health},
    json::{self, Untyped},
    keys::RETAINED_REPLICAS,
};
use jiff::Timestamp;

use crate::native::{
    Native,
    counts::{fill_counts, set_optional},
    health::pods_left_alone,
    number,
};

/// The counts that say that pods serve, by the names that Kubernetes and most custom workloads use.
const SERVING: [&str; 6] =
    ["readyReplicas", "availableReplicas", "numberReady", "numberAvailable", "currentHealthy", "disruptionsAllowed"];
/// The counts that say that pods run the newest template.
const UPDATED: [&str; 2] = ["updatedReplicas", "updatedNumberScheduled"];

/// Everything that a template's status is made from.
#[derive(Clone, Debug)]
pub struct Rollup<'a> {
    pub template: &'a Value,
    /// One for each cluster that holds a copy or should. One that has not reported has no status.
    pub copies: Vec<Contribution>,
    /// Whether these copies are the whole placement of the template as it is now.
    pub is_placed: bool,
    pub counting: Counting,
    pub now: Timestamp,
}

/// How the copies' counts of pods become the template's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counting {
    /// They are added up as they are.
    Sum,
    /// They are added up, each in proportion to its copy's share.
    Shares,
    /// The weakest copy's are shown, in proportion to its share.
    Weakest,
}

/// One cluster's report, and how far it can be trusted.
#[derive(Clone, Debug)]
pub struct Contribution {
    pub report: ClusterReport,
    /// The replicas that the scheduler gave it, if known.
    pub share: Option<i32>,
    /// The replicas in its manifest, if known. An override can make them differ from the share.
    pub replicas: Option<i32>,
    /// The rollout strategy in its manifest, if known. It has the copy's part of the template's budgets.
    pub strategy: Option<Value>,
    /// Whether the report is about the template as it is now.
    pub is_current: bool,
    /// Whether the cluster has stopped answering. None of its pods then counts as ready.
    pub is_lost: bool,
    /// Whether the copy is being replaced. No rollout waits for it.
    pub is_leaving: bool,
}

impl From<ClusterReport> for Contribution {
    fn from(report: ClusterReport) -> Self {
        let (share, replicas, strategy) = (None, None, None);
        Self { report, share, replicas, strategy, is_current: true, is_lost: false, is_leaving: false }
    }
}

impl Contribution {
    fn cluster(&self) -> &str {
        &self.report.cluster_name
    }

    fn status(&self) -> &Value {
        self.report.status.as_ref().unwrap_or(&Value::Null)
    }

    fn count(&self, field: &str) -> i64 {
        number(&self.status()[field]).clamp(0, i32::MAX.into())
    }

    /// The replicas that the member is trying to run, if known.
    fn wanted(&self) -> Option<i64> {
        let retained = self.status()[RETAINED_REPLICAS].is_number().then(|| self.count(RETAINED_REPLICAS));
        retained.or(self.replicas.map(i64::from))
    }

    fn is_healthy(&self) -> bool {
        self.report.health == Some(Health::Healthy)
    }

    /// Whether the rollout is over on this member.
    fn has_finished(&self, kind: Native, spec: &Value) -> bool {
        let is_sound = !self.is_lost && self.report.health != Some(Health::Unhealthy);
        let pods = self.count("replicas");
        match kind {
            Native::Deployment => {
                is_sound && pods <= self.count("updatedReplicas").min(self.count("availableReplicas"))
            }
            Native::StatefulSet => match pods_left_alone(spec) {
                0 => is_sound && pods <= self.count("updatedReplicas").min(self.count("readyReplicas")),
                // Karmada calls a copy healthy only if every pod is updated, which this rollout never does.
                spared => {
                    let pods = self.wanted().unwrap_or(pods);
                    self.count("readyReplicas") >= pods && self.count("updatedReplicas") >= pods.saturating_sub(spared)
                }
            },
            _ => is_sound,
        }
    }

    fn zero(&mut self, fields: &[&str]) {
        let status = self.report.status.iter_mut().filter_map(Value::as_object_mut).flat_map(Map::iter_mut);
        status.filter(|(field, count)| count.is_number() && fields.contains(&field.as_str())).for_each(|(_, count)| {
            *count = 0.into();
        });
    }

    /// Counts none of its pods as updated, whatever the member says.
    pub fn count_as_outdated(&mut self) {
        self.is_current = false;
        self.zero(&UPDATED);
        // Of a StatefulSet without a partition, Flux and Helm read this count instead.
        if self.count("readyReplicas") > 0 {
            self.zero(&["currentReplicas"]);
        }
    }

    fn count_as_down(&mut self) {
        self.report.health = Some(Health::Unknown);
        for (up, down) in [("availableReplicas", "unavailableReplicas"), ("numberAvailable", "numberUnavailable")] {
            let (was_up, was_down) = (self.count(up), self.count(down));
            if let Some(status) = self.report.status.as_mut().filter(|_| was_up > 0) {
                json::set(status, &[down], was_up + was_down);
            }
        }
        self.zero(&SERVING);
    }
}

impl Rollup<'_> {
    /// Stops counting a lost copy's pods as ready, and an outdated leaving copy's pods as updated.
    pub(crate) fn discounted(mut self) -> Self {
        for copy in &mut self.copies {
            if copy.is_lost {
                copy.count_as_down();
            }
            if copy.is_leaving && !copy.is_current {
                copy.zero(&UPDATED);
            }
        }
        self
    }

    /// A script's result, with the stored `observedGeneration` while a copy is behind in a way the script cannot see.
    pub(crate) fn held_back(&self, mut status: Value) -> Value {
        let stored = &self.template["status"]["observedGeneration"];
        let is_behind = !self.all_staying(|copy| copy.is_current && copy.report.status.is_some());
        if is_behind && number(&status["observedGeneration"]) > number(stored) {
            json::set(&mut status, &["observedGeneration"], stored.clone());
        }
        status
    }

    /// The stored status, which is the start of the new one: fields that are not computed here stay.
    fn stored(&self) -> Value {
        self.template.get("status").filter(|status| status.is_object()).cloned().unwrap_or_else(|| json!({}))
    }

    fn staying(&self) -> impl Iterator<Item = &Contribution> {
        self.copies.iter().filter(|copy| !copy.is_leaving)
    }

    /// Whether the placement is whole, and every copy in it passes.
    fn all_staying(&self, test: impl Fn(&Contribution) -> bool) -> bool {
        self.is_placed && self.staying().all(test)
    }

    fn sum(&self, field: &str) -> i64 {
        self.copies.iter().map(|copy| copy.count(field)).sum()
    }

    /// The stored status with the kind's counts added up.
    fn summed(&self, kind: Native) -> Value {
        let mut status = self.stored();
        fill_counts(kind, &mut status, |field| self.sum(field));
        status
    }

    /// The items of one list in every copy's status.
    fn joined(&self, pointer: &str) -> impl Iterator<Item = &Value> {
        self.copies.iter().filter_map(move |copy| copy.status().pointer(pointer)).flat_map(Untyped::items)
    }

    /// One moment from every copy that has it.
    fn moments(&self, field: &str) -> impl Iterator<Item = Timestamp> {
        self.copies.iter().filter_map(move |copy| moment(&copy.status()[field]))
    }
}

pub(crate) fn built_in(rollup: &Rollup) -> Option<Value> {
    let kind = Native::of(rollup.template)?;
    match kind {
        Native::Deployment | Native::StatefulSet | Native::ReplicaSet | Native::DaemonSet => {
            Some(rollout::status(rollup, kind))
        }
        Native::Job => job::status(rollup),
        Native::CronJob => Some(merges::cron_job(rollup)),
        Native::Service if rollup.template["spec"]["type"] == "LoadBalancer" => Some(merges::addresses(rollup, kind)),
        Native::Ingress => Some(merges::addresses(rollup, kind)),
        Native::Pod => Some(merges::pod(rollup)),
        Native::Claim => Some(merges::with_worst_phase(rollup, &["Lost", "Pending", "Bound"])),
        Native::Volume => {
            Some(merges::with_worst_phase(rollup, &["Failed", "Pending", "Available", "Bound", "Released"]))
        }
        Native::DisruptionBudget => Some(merges::disruption_budget(rollup)),
        Native::Autoscaler => Some(rollup.summed(kind)),
        _ => None,
    }
}

fn moment(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

/// Sets a moment in whole seconds, as it is stored. `None` leaves the field as it is.
fn set_moment(status: &mut Value, field: &str, moment: Option<Timestamp>) {
    if let Some(moment) = moment {
        set_optional(status, field, format!("{moment:.0}"));
    }
}
