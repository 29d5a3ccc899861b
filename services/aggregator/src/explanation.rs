//! Each copy's state, and what the rollout waits for, in words.

use fleetwake_events::Decision;
use fleetwake_schemas::{ReasonCode, binding::Health};

use crate::picture::{CopyState, Picture};

/// Adds the reasons. Unless a person is asking, copies that are well go unmentioned.
pub(crate) fn tell(decision: &mut Decision, picture: &Picture, in_full: bool) {
    for copy in picture.copies.iter().filter(|copy| in_full || copy.is_draining || !copy.is_done()) {
        let (code, message) = state(copy);
        decision.note_on(&copy.report.cluster_name, code, format!("{message}{}", readiness(copy)));
    }
    for cluster in &picture.leaving {
        decision.note_on(cluster, ReasonCode::CopyLeaving, "the copy is being removed, and counts for nothing");
    }
    let behind: Vec<_> =
        picture.staying().filter(|it| !it.is_done()).map(|it| it.report.cluster_name.as_str()).collect();
    match &picture.unplaced {
        Some(why) => decision.note(ReasonCode::AwaitingPlacement, format!("the rollout waits for a placement: {why}")),
        None if behind.is_empty() => decision.note(ReasonCode::RolledOut, "every copy is up to date and healthy"),
        None => decision.note(ReasonCode::RollingOut, format!("the rollout waits for {}", behind.join(", "))),
    }
}

fn state(copy: &CopyState) -> (ReasonCode, String) {
    let is_suspended = copy.work.is_some_and(|work| work.spec.suspend_dispatching);
    let (code, message) = match copy.report.health {
        _ if copy.is_lost => {
            (ReasonCode::CopyUnreachable, "the cluster does not answer, so none of its pods counts as ready")
        }
        _ if copy.is_draining => (ReasonCode::CopyDraining, "the copy stays until its replacement works"),
        _ if copy.work.is_none() => (ReasonCode::CopyNotRendered, "there is no Work yet"),
        _ if !copy.has_share => (ReasonCode::CopyOutdated, "the Work is for another share of the replicas"),
        _ if !copy.has_template => (ReasonCode::CopyOutdated, "the Work is from an earlier version of the template"),
        _ if is_suspended && !copy.is_done() => (ReasonCode::CopySuspended, "dispatching to this cluster is suspended"),
        _ if !copy.is_reported() => (ReasonCode::CopyPending, "the Work has not been applied yet"),
        _ if copy.is_refused() => return (ReasonCode::CopyRefused, copy.report.applied_message.clone()),
        Some(Health::Healthy) => (ReasonCode::CopyHealthy, "applied and healthy"),
        Some(Health::Unhealthy) => (ReasonCode::CopyUnhealthy, "applied, but not healthy"),
        _ => (ReasonCode::CopyPending, "applied, but its health is not known"),
    };
    (code, message.to_owned())
}

/// For a workload that reports pods the usual way: how many are ready.
fn readiness(copy: &CopyState) -> String {
    let status = copy.report.status.as_ref().filter(|_| !copy.is_lost);
    let counts = status.and_then(|it| Some((it["readyReplicas"].as_i64().unwrap_or(0), it["replicas"].as_i64()?)));
    counts.map(|(ready, pods)| format!(" ({ready} of {pods} pods ready)")).unwrap_or_default()
}
