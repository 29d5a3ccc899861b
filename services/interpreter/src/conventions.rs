//! What the status of any kind says, by the conventions that Flux and Helm read.

use fleetwake_json::Value;
use fleetwake_schemas::json::Untyped;

use crate::native::holds;

/// The conditions by which a kind says that it works.
pub(crate) const READINESS: [&str; 2] = ["Ready", "Available"];
/// In a reflected status, only while the member's controller has not seen it: the copy's generation.
pub(crate) const UNOBSERVED: &str = "unobservedGeneration";

/// The generation that a status or a condition speaks of. Argo Rollouts writes it as a string.
pub(crate) fn observed_generation(holder: &Value) -> Option<i64> {
    let value = &holder["observedGeneration"];
    value.as_i64().or_else(|| value.as_str()?.parse().ok())
}

/// Whether the status speaks of an earlier spec.
pub(crate) fn is_behind(object: &Value) -> bool {
    let status = &object["status"];
    let seen = observed_generation(status).or_else(|| readiness(status).filter_map(observed_generation).min());
    seen.is_some_and(|seen| seen < object.generation())
}

/// What the conditions say of whether the object works, if anything.
pub(crate) fn verdict(status: &Value) -> Option<bool> {
    if holds(status, "Reconciling") || holds(status, "Stalled") {
        return Some(false);
    }
    readiness(status).map(|condition| condition["status"] == "True").reduce(|all, one| all && one)
}

/// Whether a status has a `Ready` or `Available` condition, true or not.
pub fn states_readiness(status: &Value) -> bool {
    readiness(status).next().is_some()
}

fn readiness(status: &Value) -> impl Iterator<Item = &Value> {
    status["conditions"].items().iter().filter(|it| READINESS.iter().any(|r#type| it["type"] == *r#type))
}
