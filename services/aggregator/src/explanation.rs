//! Each copy's state, and what the rollout waits for, in words.

use fleetwake_events::Decision;
use fleetwake_schemas::binding::Health;

use crate::picture::{CopyState, Picture};

/// Adds the reasons. Unless a person is asking, copies that are well go unmentioned.
pub(crate) fn tell(decision: &mut Decision, picture: &Picture, in_full: bool) {
    for copy in picture.copies.iter().filter(|copy| in_full || copy.is_draining || !copy.is_done()) {
        let (code, message) = state(copy);
        decision.note_on(&copy.report.cluster_name, code, format!("{message}{}", readiness(copy)));
    }
    for cluster in &picture.leaving {
        decision.note_on(cluster, "CopyLeaving", "the copy is being removed, and counts for nothing");
    }
    let behind: Vec<_> =
        picture.staying().filter(|it| !it.is_done()).map(|it| it.report.cluster_name.as_str()).collect();
    match &picture.unplaced {
        Some(why) => decision.note("AwaitingPlacement", format!("the rollout waits for a placement: {why}")),
        None if behind.is_empty() => decision.note("RolledOut", "every copy is up to date and healthy"),
        None => decision.note("RollingOut", format!("the rollout waits for {}", behind.join(", "))),
    }
}

fn state(copy: &CopyState) -> (&'static str, String) {
    let is_suspended = copy.work.is_some_and(|work| work.spec.suspend_dispatching);
    let (code, message) = match copy.report.health {
        _ if copy.is_lost => ("CopyUnreachable", "the cluster does not answer, so none of its pods counts as ready"),
        _ if copy.is_draining => ("CopyDraining", "the copy stays until its replacement works"),
        _ if copy.work.is_none() => ("CopyNotRendered", "there is no Work yet"),
        _ if !copy.has_share => ("CopyOutdated", "the Work is for another share of the replicas"),
        _ if !copy.has_template => ("CopyOutdated", "the Work is from an earlier version of the template"),
        _ if is_suspended && !copy.is_done() => ("CopySuspended", "dispatching to this cluster is suspended"),
        _ if !copy.is_reported() => ("CopyPending", "the Work has not been applied yet"),
        _ if copy.is_refused() => return ("CopyRefused", copy.report.applied_message.clone()),
        Some(Health::Healthy) => ("CopyHealthy", "applied and healthy"),
        Some(Health::Unhealthy) => ("CopyUnhealthy", "applied, but not healthy"),
        _ => ("CopyPending", "applied, but its health is not known"),
    };
    (code, message.to_owned())
}

/// For a workload that reports pods the usual way: how many are ready.
fn readiness(copy: &CopyState) -> String {
    let status = copy.report.status.as_ref().filter(|_| !copy.is_lost);
    let counts = status.and_then(|it| Some((it["readyReplicas"].as_i64().unwrap_or(0), it["replicas"].as_i64()?)));
    counts.map(|(ready, pods)| format!(" ({ready} of {pods} pods ready)")).unwrap_or_default()
}
