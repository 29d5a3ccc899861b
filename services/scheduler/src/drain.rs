//! Ending eviction tasks, which lets the old copies go.

use fleetwake_events::Decision;
use fleetwake_schemas::{
    binding::{BindingSpec, EvictionTask, Health, TargetCluster},
    condition::{self, FULLY_APPLIED},
    policy::PurgeMode,
};
use jiff::Timestamp;

use crate::{division::Strategy, explanation, placing::Request, reservation, status::Problem, trigger};

const DEFAULT_GRACE_SECONDS: i32 = 600;
/// How long our aggregator gets to vouch for health, before the one at work is taken to be Karmada's.
const VOUCH_SECONDS: i64 = 5;

/// Removes the tasks that are done from `spec`. Returns what is wrong if one has outlasted its grace period.
pub fn end_tasks(
    decision: &mut Decision,
    request: &Request,
    is_placed: bool,
    spec: &mut BindingSpec,
) -> Option<Problem> {
    if spec.graceful_eviction_tasks.is_empty() {
        return None;
    }
    let now = request.ctx.now;
    let is_replaced = is_placed && replacement_is_healthy(decision, request);
    let mut overdue = Vec::new();
    spec.graceful_eviction_tasks.retain(|task| {
        let cluster = &task.from_cluster;
        let deadline = deadline(task);
        let is_late = deadline.is_some_and(|deadline| deadline <= now);
        let (is_done, why) = match task.suppress_deletion {
            _ if trigger::is_gone(request.ctx.fleet, cluster) => (true, "the cluster was deleted"),
            Some(true) => (false, "the old copy stays until its task's suppressDeletion is set to false"),
            Some(false) => (true, "its task's suppressDeletion was set to false"),
            None if is_replaced => (true, "the replacement is healthy"),
            // Its copy is deleted already. The task only holds the replacement back until that is confirmed.
            None if is_late && task.purge_mode == Some(PurgeMode::Directly) => (true, "the grace period is over"),
            None => {
                match deadline.filter(|_| !is_late) {
                    Some(deadline) => decision.wake_by(deadline),
                    None => overdue.extend(is_late.then(|| cluster.clone())),
                }
                (false, "waiting for the replacement to be healthy")
            }
        };
        decision.note_on(cluster, if is_done { "EvictionEnded" } else { "Draining" }, why);
        !is_done
    });
    (!overdue.is_empty()).then(|| {
        let names = explanation::list(overdue.iter(), ", ");
        let message =
            format!("the grace period is over, but the copy on {names} stays until its replacement is healthy");
        Problem { reason: "ReplacementNotHealthy", message }
    })
}

fn deadline(task: &EvictionTask) -> Option<Timestamp> {
    Some(task.creation_timestamp?.plus_seconds(task.grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS).into()))
}

fn replacement_is_healthy(decision: &mut Decision, request: &Request) -> bool {
    let (binding, ctx) = (request.binding, request.ctx);
    let vouched = condition::find(&binding.status.conditions, FULLY_APPLIED).and_then(|c| c.observed_generation);
    let vouched = vouched.filter(|generation| *generation > 0);
    if vouched.is_some_and(|generation| generation != binding.metadata.generation) {
        return false;
    }
    let started = binding.spec.graceful_eviction_tasks.iter().filter_map(|task| task.creation_timestamp).max();
    if let Some(due) =
        started.map(|at| at.plus_seconds(VOUCH_SECONDS)).filter(|due| vouched.is_none() && *due > ctx.now)
    {
        decision.wake_by(due);
        return false;
    }
    let is_up =
        |target: &&TargetCluster| ctx.fleet.clusters.get(&target.name).is_some_and(|cluster| !cluster.is_lost());
    let is_healthy = |target: &TargetCluster| {
        reservation::report(binding, &target.name).is_some_and(|report| {
            let count = |field| report.status.as_ref().and_then(|status| status[field].as_i64());
            // A count of zero is left out of a status, and some kinds have none.
            let ready = count("readyReplicas").or(count("replicas").map(|_| 0));
            let covers = vouched.is_some() || ready.is_none_or(|ready| ready >= target.replicas.into());
            report.applied && report.health == Some(Health::Healthy) && covers
        })
    };
    // Where every cluster has a full copy, one that is down is not what the others wait for.
    let is_everywhere = request.strategy == Strategy::Copies && request.placement.spread_constraints.is_empty();
    let up: Vec<_> = binding.spec.clusters.iter().filter(is_up).collect();
    let is_enough = if is_everywhere { !up.is_empty() } else { up.len() == binding.spec.clusters.len() };
    request.most_clusters() == 0 || (is_enough && !up.is_empty() && up.into_iter().all(is_healthy))
}
