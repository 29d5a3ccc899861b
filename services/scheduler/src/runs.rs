//! Jobs, and Pods that end. No placement may repeat work that is done, or lose completions that were handed out.

use std::collections::BTreeSet;

use fleetwake_events::Fleet;
use fleetwake_interpreter::lifecycle::runs_to_completion;
use fleetwake_json::json;
use fleetwake_schemas::{
    Binding,
    binding::TargetCluster,
    run::{Finished, RunId},
};

use crate::{memory::Scheduling, strategy::Strategy};

/// How far the template's one run has come. It is empty for the kinds that run for ever.
#[derive(Debug, Default)]
pub struct Run {
    /// The clusters whose copy has ended, those that have since been deleted included.
    pub finished: BTreeSet<String>,
    /// Among how many clusters a Job's completions have been divided, or 0. A Job's completions cannot be edited.
    pub parts: usize,
    /// The clusters that were to take a part in a move that was called off. Their Works may still hold that part.
    pub called_off: BTreeSet<String>,
    /// Whether the template has been created again since it was placed.
    pub is_new: bool,
}

/// The run that a placement is for, if the kind has runs.
pub fn id(binding: &Binding) -> Option<RunId> {
    let is_pod = binding.spec.resource.api_version == "v1" && binding.spec.resource.kind == "Pod";
    (is_job(binding) || is_pod).then(|| RunId::of(binding))
}

/// Whether the binding is that of a run, or of a custom kind that usually runs once. The scheduler sees no template.
pub fn may_be_one(binding: &Binding) -> bool {
    let resource = &binding.spec.resource;
    id(binding).is_some() || runs_to_completion(&json!({"apiVersion": resource.api_version, "kind": resource.kind}))
}

fn is_job(binding: &Binding) -> bool {
    binding.spec.resource.kind == "Job" && binding.spec.resource.api_version.starts_with("batch/")
}

/// Among how many clusters a Job with this placement is divided, or 0.
pub fn parts(binding: &Binding, strategy: Strategy, targets: &[TargetCluster]) -> usize {
    if is_job(binding) && strategy != Strategy::Copies { targets.len() } else { 0 }
}

impl Run {
    pub fn of(binding: &Binding, strategy: Strategy, last: &Scheduling, fleet: &Fleet) -> Self {
        let spec = &binding.spec;
        let mut finished: BTreeSet<_> = Finished::of(binding).clusters.into_keys().collect();
        let is_new = finished.is_empty() && last.run.as_ref().is_some_and(|run| run.is_before(binding));
        // A copy that ended after it had been replaced for good is no longer one of the parts.
        finished.retain(|cluster| {
            spec.clusters.iter().any(|target| target.name == *cluster)
                || spec.graceful_eviction_tasks.iter().any(|task| task.from_cluster == *cluster)
                || fleet.is_gone(cluster)
        });
        let parts = if is_new { 0 } else { last.parts.max(parts(binding, strategy, &spec.clusters)) };
        let called_off = if is_new { BTreeSet::new() } else { last.called_off.clone() };
        Self { finished, parts, called_off, is_new }
    }

    /// Whether nothing is left to run.
    pub fn is_over(&self, targets: &[TargetCluster]) -> bool {
        !self.finished.is_empty() && self.unfinished(targets).next().is_none() && self.vacancies(targets) == 0
    }

    /// How many parts have lost their cluster.
    pub fn vacancies(&self, targets: &[TargetCluster]) -> usize {
        self.parts.saturating_sub(self.finished.len() + self.unfinished(targets).count())
    }

    /// What the shares of these clusters must add up to. A part at parallelism 0 would never end.
    pub fn parallelism(&self, targets: &[TargetCluster], asked: i64) -> i64 {
        let unfinished = self.unfinished(targets).count() as i64;
        match self.spent(targets) {
            _ if self.parts == 0 => asked,
            spent if asked == 0 || unfinished == 0 => spent,
            spent => asked.max(spent + unfinished),
        }
    }

    /// The shares of the clusters whose copy has ended.
    pub fn spent(&self, targets: &[TargetCluster]) -> i64 {
        targets.iter().filter(|it| self.finished.contains(&it.name)).map(|it| i64::from(it.replicas)).sum()
    }

    pub fn unfinished<'a>(&'a self, targets: &'a [TargetCluster]) -> impl Iterator<Item = &'a TargetCluster> {
        targets.iter().filter(|target| !self.finished.contains(&target.name))
    }
}
