//! A Deployment's `Available` and `Progressing` conditions, for the fleet as a whole.

use fleetwake_json::Value;
use fleetwake_schemas::ReasonCode;

use super::{Contribution, Rollup, conditions::Statement};
use crate::native::{number, reflection::stall, text};

/// What the API server fills in for `maxSurge` and `maxUnavailable`.
const DEFAULT_PERCENT: i64 = 25;
const TOUCHED: &str = "lastUpdateTime";

pub(super) fn add_conditions(status: &mut Value, rollup: &Rollup, is_finished: bool, stalled: Option<&Contribution>) {
    let holds = is_available(rollup);
    let (reason, message) = if holds {
        (ReasonCode::MinimumReplicasAvailable, "Deployment has minimum availability.")
    } else {
        (ReasonCode::MinimumReplicasUnavailable, "Deployment does not have minimum availability in every cluster.")
    };
    Statement { r#type: "Available", holds, reason, message }.record(status, TOUCHED, rollup.now);

    let complaint =
        stalled.and_then(|copy| Some(format!("{}: {}", copy.cluster(), text(&stall(copy.status())?["message"]))));
    let (reason, message) = match &complaint {
        Some(complaint) => (ReasonCode::ProgressDeadlineExceeded, complaint.as_str()),
        None if is_finished => (ReasonCode::NewReplicaSetAvailable, "Every cluster has rolled out."),
        None => (ReasonCode::ReplicaSetUpdated, "Waiting for every cluster to roll out."),
    };
    Statement { r#type: "Progressing", holds: complaint.is_none(), reason, message }
        .record(status, TOUCHED, rollup.now);
}

/// Every cluster has its minimum, or the copies that are being replaced still make up for what is missing.
fn is_available(rollup: &Rollup) -> bool {
    let spec = &rollup.template["spec"];
    let total = number(&spec["replicas"]);
    let lack = |copy: &Contribution| {
        let available = copy.count("availableReplicas");
        let reported = copy.report.status.as_ref().map(|_| available + copy.count("unavailableReplicas"));
        let wanted = copy.wanted().or(reported).unwrap_or(total);
        let strategy = copy.strategy.as_ref().unwrap_or(&spec["strategy"]);
        // A member that scales the copy itself is the judge of how many it needs.
        if copy.is_current && copy.is_healthy() { 0 } else { (minimum(wanted, strategy) - available).max(0) }
    };
    let leaving = rollup.copies.iter().filter(|copy| copy.is_leaving);
    let cover: i64 = leaving.map(|copy| copy.count("availableReplicas")).sum();
    let is_whole = rollup.is_placed && rollup.staying().next().is_some();
    rollup.staying().map(lack).sum::<i64>() <= cover
        && (is_whole || rollup.sum("availableReplicas") >= minimum(total, &spec["strategy"]))
}

/// How many of `wanted` pods must be available: at least one if any is wanted, or the fleet would serve nothing.
fn minimum(wanted: i64, strategy: &Value) -> i64 {
    let wanted = wanted.clamp(0, i32::MAX.into());
    if strategy["type"] == "Recreate" {
        return wanted;
    }
    let percent = |percent: i64| wanted.saturating_mul(percent) / 100;
    let limit = |field: &str| match &strategy["rollingUpdate"][field] {
        Value::String(share) => percent(share.trim_end_matches('%').parse().unwrap_or_default()),
        Value::Null => percent(DEFAULT_PERCENT),
        pods => number(pods),
    };
    // When `maxSurge` is 0, a rollout may always take one pod down.
    let surge = &strategy["rollingUpdate"]["maxSurge"];
    let spare = limit("maxUnavailable").max(i64::from(*surge == 0 || *surge == "0%"));
    (wanted - spare).max(wanted.min(1))
}
