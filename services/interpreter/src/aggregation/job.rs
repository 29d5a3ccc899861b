//! A Job's status. The API server lets none of it be taken back, so only current reports count towards the outcome.

use fleetwake_json::Value;
use fleetwake_schemas::{ReasonCode, json};

use super::{Contribution, Counting, Rollup, conditions::Statement, moment, set_moment};
use crate::native::{Native, counts::fill_counts, holds, number};

/// What a finished Job may not have.
const IN_FLIGHT: [&str; 4] = ["active", "ready", "terminating", "uncountedTerminatedPods"];

pub(super) fn status(rollup: &Rollup) -> Option<Value> {
    let stored = &rollup.template["status"];
    if holds(stored, "Complete") || holds(stored, "Failed") {
        return None;
    }
    let mut status = rollup.stored();
    let current = || rollup.copies.iter().filter(|copy| copy.is_current);
    fill_counts(Native::Job, &mut status, |field| {
        let is_final = field != "active";
        let counted = |copy: &Contribution| if copy.is_current || !is_final { copy.count(field) } else { 0 };
        let count = match rollup.counting {
            Counting::Weakest if field == "succeeded" => rollup.staying().map(counted).min().unwrap_or(0),
            Counting::Weakest => rollup.copies.iter().map(counted).max().unwrap_or(0),
            Counting::Sum | Counting::Shares => rollup.copies.iter().map(counted).sum(),
        };
        if is_final { count.max(number(&stored[field])) } else { count }
    });

    let failed = current().filter(|copy| !copy.is_leaving && holds(copy.status(), "Failed"));
    let failed: Vec<_> = failed.map(Contribution::cluster).collect();
    let is_complete = all_have(rollup, |status| holds(status, "Complete"));
    let is_over = is_complete || !failed.is_empty();
    let first_start = current().filter_map(|copy| moment(&copy.status()["startTime"])).min();
    let start = moment(&stored["startTime"]).or(first_start).unwrap_or(rollup.now);
    if is_over || all_have(rollup, |status| status["startTime"].is_string()) {
        set_moment(&mut status, "startTime", Some(start));
    }
    if !is_over {
        return Some(status);
    }

    let failure = format!("Job failed in {}", failed.join(", "));
    // Each final condition is valid only together with the one that announces it.
    let outcome = if failed.is_empty() {
        let end = rollup.moments("completionTime").max().unwrap_or(rollup.now);
        set_moment(&mut status, "completionTime", Some(end.max(start)));
        let message = "Job completed in every cluster";
        [("SuccessCriteriaMet", ReasonCode::CompletionsReached, message), ("Complete", ReasonCode::Completed, message)]
    } else {
        ["FailureTarget", "Failed"].map(|r#type| (r#type, ReasonCode::JobFailed, failure.as_str()))
    };
    for (r#type, reason, message) in outcome {
        Statement { r#type, holds: true, reason, message }.record(&mut status, "lastProbeTime", rollup.now);
    }
    for field in IN_FLIGHT {
        json::remove(&mut status, &[field]);
    }
    Some(status)
}

/// Whether every copy that has pods to run passes, and at least one copy does.
fn all_have(rollup: &Rollup, test: impl Fn(&Value) -> bool) -> bool {
    let passes = |copy: &Contribution| copy.is_current && test(copy.status());
    // A copy with no share never finishes.
    let has_work = rollup.staying().any(|copy| copy.replicas != Some(0));
    rollup.staying().any(passes) && rollup.all_staying(|copy| passes(copy) || (has_work && copy.replicas == Some(0)))
}
