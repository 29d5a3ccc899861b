//! When a copy counts as working.

use fleetwake_json::Value;
use fleetwake_schemas::json::Untyped;

use super::{Native, holds, number, text};

/// The kind's test, if it has one.
pub(crate) fn rule(kind: Native) -> Option<fn(&Value) -> bool> {
    Some(match kind {
        Native::Deployment | Native::StatefulSet => {
            |it| has_rolled_out(it, &it["spec"]["replicas"], "updatedReplicas", "availableReplicas")
        }
        Native::ReplicaSet => {
            |it| has_rolled_out(it, &it["spec"]["replicas"], "availableReplicas", "availableReplicas")
        }
        Native::DaemonSet => |it| {
            has_rolled_out(it, &it["status"]["desiredNumberScheduled"], "updatedNumberScheduled", "numberAvailable")
        },
        Native::Service => |it| it["spec"]["type"] != "LoadBalancer" || has_address(it),
        Native::Ingress => has_address,
        Native::Pod => |it| {
            let status = &it["status"];
            status["phase"] == "Succeeded" || (status["phase"] == "Running" && holds(status, "Ready"))
        },
        Native::Claim => |it| it["status"]["phase"] == "Bound",
        Native::DisruptionBudget => {
            |it| number(&it["status"]["currentHealthy"]) >= number(&it["status"]["desiredHealthy"])
        }
        _ => return None,
    })
}

fn has_rolled_out(workload: &Value, wanted: &Value, updated: &str, available: &str) -> bool {
    let count = |field| number(&workload["status"][field]);
    count("observedGeneration") == workload.generation()
        && count(updated) >= number(wanted).saturating_sub(pods_left_alone(&workload["spec"]))
        && count(available) >= count(updated).max(number(wanted))
}

/// How many of a workload's pods its controller does not replace, however long a rollout is given.
pub(crate) fn pods_left_alone(spec: &Value) -> i64 {
    let strategy = &spec["updateStrategy"];
    if strategy["type"] == "OnDelete" || spec["paused"] == true {
        return i64::MAX;
    }
    number(&strategy["rollingUpdate"]["partition"]).max(0)
}

fn has_address(object: &Value) -> bool {
    let entries = object["status"]["loadBalancer"]["ingress"].items();
    entries.iter().any(|entry| !text(&entry["ip"]).is_empty() || !text(&entry["hostname"]).is_empty())
}
