//! The status of the four `apps` workloads, such that `kubectl rollout status` ends when the last member's would.

use fleetwake_json::Value;
use fleetwake_schemas::json::Untyped;

use super::{Contribution, Rollup, deployment, tally};
use crate::native::{
    Native,
    counts::{fill_counts, set_optional},
    number,
    reflection::{TEMPLATE_GENERATION, stall},
};

pub(super) fn status(rollup: &Rollup, kind: Native) -> Value {
    let template = rollup.template;
    let mut status = rollup.stored();
    fill_counts(kind, &mut status, |field| tally::pods(rollup, kind, field));
    if kind == Native::ReplicaSet {
        // Members do not report it, and Helm and Flux wait for it.
        set_optional(&mut status, "fullyLabeledReplicas", tally::pods(rollup, kind, "replicas").min(i32::MAX.into()));
    }

    let is_observed = rollup.all_staying(|copy| has_observed(copy, template));
    let is_finished = is_observed && rollup.all_staying(|copy| copy.has_finished(kind, &template["spec"]));
    let stalled = rollup.staying().find(|copy| has_observed(copy, template) && stall(copy.status()).is_some());
    if is_finished && let Some(revision) = status.get("updateRevision").cloned() {
        set_optional(&mut status, "currentRevision", revision);
    }
    // In a sum, one member's extra pods can hide another's missing ones. Then only the generation keeps kubectl
    // waiting.
    let would_mislead = !is_finished && stalled.is_none() && looks_finished(&status, kind, &template["spec"]);
    if is_observed && !would_mislead {
        set_optional(&mut status, "observedGeneration", template.generation());
    }
    if kind == Native::Deployment {
        deployment::add_conditions(&mut status, rollup, is_finished, stalled);
    }
    status
}

/// Whether the member's controller has seen the template as it is now.
fn has_observed(copy: &Contribution, template: &Value) -> bool {
    let status = copy.status();
    // Karmada leaves `observedGeneration` out of a StatefulSet's report, but calls it healthy only once it is current.
    let is_seen = status["observedGeneration"]
        .as_i64()
        .map_or_else(|| copy.is_healthy(), |seen| seen >= number(&status["generation"]));
    copy.is_current && status.is_object() && is_seen && number(&status[TEMPLATE_GENERATION]) >= template.generation()
}

/// Whether kubectl would take these counts for a finished rollout.
fn looks_finished(status: &Value, kind: Native, spec: &Value) -> bool {
    let (count, wanted) = (|field| number(&status[field]), number(&spec["replicas"]));
    match kind {
        Native::Deployment => {
            count("updatedReplicas") >= wanted.max(count("replicas"))
                && count("availableReplicas") >= count("updatedReplicas")
        }
        Native::StatefulSet => {
            let is_updated = match spec["updateStrategy"]["rollingUpdate"]["partition"].as_i64() {
                Some(partition) => count("updatedReplicas") >= wanted.saturating_sub(partition),
                None => status["updateRevision"] == status["currentRevision"],
            };
            is_updated && count("readyReplicas") >= wanted
        }
        Native::DaemonSet => {
            count("updatedNumberScheduled").min(count("numberAvailable")) >= count("desiredNumberScheduled")
        }
        _ => false,
    }
}
