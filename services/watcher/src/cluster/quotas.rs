//! What a ResourceQuota still admits of the resources that pods request.

use fleetwake_events::capacity::Quota;
use fleetwake_json::Value;
use fleetwake_schemas::{Quantity, Resources, json::Untyped, pod_rules::LIMITS, selector::Requirement};
use serde::Deserialize;

pub(super) fn read(quota: &Value) -> Quota {
    let amounts = |value: &Value| Resources::deserialize(value).unwrap_or_default();
    let (spec, used, mut left) = (&quota["spec"], amounts(&quota["status"]["used"]), Resources::new());
    // The API server enforces the status, which follows the spec after a moment.
    for (name, hard) in amounts(&spec["hard"]).into_iter().chain(amounts(&quota["status"]["hard"])) {
        let Some(resource) = resource_of(&name) else { continue };
        let unused = (hard - used.get(&name).copied().unwrap_or_default()).max(Quantity::default());
        left.entry(resource.to_owned()).and_modify(|least| *least = unused.min(*least)).or_insert(unused);
    }
    let scope = |name: &Value, operator: &str, values: &Value| Requirement {
        key: name.as_str().unwrap_or_default().to_owned(),
        operator: operator.to_owned(),
        values: Vec::deserialize(values).unwrap_or_default(),
        ..Requirement::default()
    };
    let named = spec["scopes"].items().iter().map(|name| scope(name, "Exists", &Value::Null));
    let tests = spec["scopeSelector"]["matchExpressions"].items().iter();
    let tests = tests.map(|it| scope(&it["scopeName"], it["operator"].as_str().unwrap_or_default(), &it["values"]));
    let (namespace, name) = (quota.meta("namespace").to_owned(), quota.meta("name").to_owned());
    Quota { namespace, name, left, scopes: named.chain(tests).collect() }
}

/// The resource of a pod that a quota's entry counts. An entry for a limit keeps its name.
fn resource_of(entry: &str) -> Option<&str> {
    match entry {
        "pods" | "count/pods" => Some("pods"),
        "cpu" | "memory" | "ephemeral-storage" => Some(entry),
        "requests.storage" => None,
        _ if entry.starts_with("hugepages-") || entry.starts_with(LIMITS) => Some(entry),
        _ => entry.strip_prefix("requests."),
    }
}

#[cfg(test)]
mod tests {
    use fleetwake_json::json;

    use super::*;

    #[test]
    fn tightest_entry_for_each_resource_counts() {
        let hard = json!({
            "requests.cpu": "10", "cpu": "9", "limits.cpu": "12", "count/pods": "5", "requests.nvidia.com/gpu": "2", "services": "1",
        });
        let used = json!({"requests.cpu": "2", "limits.cpu": "8", "count/pods": "7"});
        let quota = read(&json!({"spec": {"hard": hard, "scopes": ["NotBestEffort"]}, "status": {"used": used}}));
        assert_eq!(json!(quota.left), json!({"cpu": "8", "limits.cpu": "4", "pods": "0", "nvidia.com/gpu": "2"}));
        assert_eq!(json!(quota.scopes), json!([{"key": "NotBestEffort", "operator": "Exists"}]));
    }
}
