//! When a copy of a bundled kind works, and when its run has ended.

use fleetwake_json::Value;
use fleetwake_schemas::json::Untyped;

use super::path;
use crate::{
    conventions::verdict,
    native::{holds, number, text},
};

/// How a run has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Succeeded,
    Failed,
}

/// The field in which each project says that a run has ended, with the values for well and for badly.
const ENDINGS: [(&str, &str, &[&str]); 5] = [
    ("applicationState.state", "COMPLETED", &["FAILED"]),
    ("jobDeploymentStatus", "Complete", &["Failed"]),
    ("state.phase", "Completed", &["Failed", "Terminated"]),
    ("terminalState", "Completed", &["Failed"]),
    ("phase", "completed", &["failed"]),
];

/// How the run that this status tells of has ended. A Work's report names no kind, so the status alone must tell.
pub(crate) fn outcome(status: &Value) -> Option<Outcome> {
    let stated = ENDINGS.iter().find_map(|(field, well, badly)| match path::first(status, field)?.as_str()? {
        state if badly.contains(&state) => Some(Outcome::Failed),
        // A RayJob is complete also if its program has failed.
        state if state == *well && status["jobStatus"] == "FAILED" => Some(Outcome::Failed),
        state => (state == *well).then_some(Outcome::Succeeded),
    });
    let is_workflow_error = status["phase"] == "Error" && status["finishedAt"].is_string();
    // An Argo Rollout, which has a phase, is `Completed` after each update and runs on.
    let is_done = holds(status, "Succeeded") || (holds(status, "Completed") && status["phase"].is_null());
    stated.or(is_workflow_error.then_some(Outcome::Failed)).or(is_done.then_some(Outcome::Succeeded))
}

/// For a kind whose controller always sets `Ready` or `Available`.
pub(super) fn is_ready(object: &Value) -> bool {
    verdict(&object["status"]) == Some(true)
}

/// For a kind that may have no conditions.
pub(super) fn is_not_unready(object: &Value) -> bool {
    verdict(&object["status"]) != Some(false)
}

/// Whether one of these fields has one of these values.
pub(super) fn is_in(object: &Value, fields: &str, states: &[&str]) -> bool {
    path::all(object, fields).iter().any(|state| states.contains(&text(state)))
}

/// Whether a workload has its pods, all updated unless its strategy holds some back.
pub(super) fn has_rolled_out(object: &Value, wanted: &str, updated: &str, ready: &str) -> bool {
    let (status, wanted) = (&object["status"], path::first(object, wanted).map_or(1, number));
    let brakes = "spec.updateStrategy.paused spec.updateStrategy.partition spec.updateStrategy.selector \
                  spec.updateStrategy.*.paused spec.updateStrategy.*.partition spec.updateStrategy.*.partitions \
                  spec.updateStrategy.*.selector";
    let is_held_back = path::all(object, brakes).iter().any(|it| **it != false && **it != 0 && **it != "0%")
        || is_in(object, "spec.updateStrategy.type", &["OnDelete", "NotUpdate"]);
    let ready = path::first(status, ready).map_or(0, number);
    status.is_object() && ready >= wanted && (is_held_back || number(&status[updated]) >= wanted)
}

pub(super) fn rollout(object: &Value) -> bool {
    let status = &object["status"];
    let has_pods = number(&status["availableReplicas"]) >= object["spec"]["replicas"].as_i64().unwrap_or(1);
    status["phase"] == "Healthy" || (status["phase"] == "Paused" && has_pods)
}

/// Its conditions name no generation, so only the count shows that a scale-up is still under way.
pub(super) fn leader_worker_set(object: &Value) -> bool {
    let status = &object["status"];
    let has_groups = number(&status["readyReplicas"]) >= object["spec"]["replicas"].as_i64().unwrap_or(1);
    has_groups && holds(status, "Available") && !holds(status, "UpdateInProgress")
}

pub(super) fn flink(object: &Value) -> bool {
    let (status, job) = (&object["status"], &object["spec"]["job"]);
    if object.kind() == "FlinkDeployment" && job.is_null() {
        return status["jobManagerDeploymentStatus"] == "READY";
    }
    is_in(status, "jobStatus.state", &["RUNNING", "FINISHED"])
        || (job["state"] == "suspended" && status["lifecycleState"] == "SUSPENDED")
}

pub(super) fn ray_cluster(object: &Value) -> bool {
    let status = &object["status"];
    let has_workers = number(&status["readyWorkerReplicas"]) >= number(&status["desiredWorkerReplicas"]);
    if holds(status, "RayClusterSuspended") || status["state"] == "suspended" {
        return true;
    }
    // The state, which is all that older releases have, stays `ready` when the head is lost.
    let has_conditions = !status["conditions"].items().is_empty();
    if has_conditions { holds(status, "HeadPodReady") && has_workers } else { status["state"] == "ready" }
}

pub(super) fn training(object: &Value) -> bool {
    let status = &object["status"];
    let is_active = path::all(status, "jobsStatus.*.ready").into_iter().any(|count| number(count) > 0);
    let is_well = ["Running", "Succeeded", "Complete", "Suspended"].iter().any(|state| holds(status, state));
    (is_well || is_active) && !holds(status, "Failed")
}

pub(super) fn job_set(object: &Value) -> bool {
    let status = &object["status"];
    let has_started = |job: &Value| {
        let own = status["replicatedJobsStatus"].items().iter().find(|it| it["name"] == job["name"]);
        let up = own.map_or(0, |it| number(&it["ready"]).saturating_add(number(&it["succeeded"])));
        // A job that waits for another is not late.
        up >= job["replicas"].as_i64().unwrap_or(1) || !job["dependsOn"].items().is_empty()
    };
    match outcome(status) {
        _ if holds(status, "Failed") => false,
        Some(outcome) => outcome == Outcome::Succeeded,
        None => holds(status, "Suspended") || object["spec"]["replicatedJobs"].items().iter().all(has_started),
    }
}
