//! The status fields that are counted on each member and added up on the hub.

use fleetwake_json::Value;
use fleetwake_schemas::json;

use super::Native;

/// Sets a kind's counts as the API server would store them. A status that differs in a zero would be written for ever.
pub(crate) fn fill_counts(kind: Native, status: &mut Value, count: impl Fn(&str) -> i64) {
    let (zero_stored, zero_omitted): (&[&str], &[&str]) = match kind {
        Native::Deployment => {
            (&[], &["replicas", "updatedReplicas", "readyReplicas", "availableReplicas", "unavailableReplicas"])
        }
        Native::StatefulSet => {
            (&["replicas", "availableReplicas"], &["readyReplicas", "currentReplicas", "updatedReplicas"])
        }
        Native::ReplicaSet => (&["replicas"], &["readyReplicas", "availableReplicas"]),
        Native::DaemonSet => (
            &["currentNumberScheduled", "desiredNumberScheduled", "numberMisscheduled", "numberReady"],
            &["updatedNumberScheduled", "numberAvailable", "numberUnavailable"],
        ),
        Native::Job => (&[], &["active", "succeeded", "failed"]),
        Native::DisruptionBudget => (&["currentHealthy", "desiredHealthy", "expectedPods", "disruptionsAllowed"], &[]),
        Native::Autoscaler => (&["desiredReplicas"], &["currentReplicas"]),
        _ => (&[], &[]),
    };
    for field in zero_stored.iter().chain(zero_omitted) {
        let count = count(field).clamp(0, i32::MAX.into());
        if count == 0 && zero_omitted.contains(field) {
            json::remove(status, &[field]);
        } else {
            json::set(status, &[field], count);
        }
    }
}

/// Sets a field, or leaves it out if it is zero or empty, as the API server does with optional fields.
pub(crate) fn set_optional(status: &mut Value, field: &str, value: impl Into<Value>) {
    let value = value.into();
    let is_empty = match &value {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        scalar => scalar.is_null() || *scalar == 0 || *scalar == "",
    };
    if is_empty {
        json::remove(status, &[field]);
    } else {
        json::set(status, &[field], value);
    }
}
