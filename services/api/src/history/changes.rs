//! The fields in which two versions of an object differ.

use std::collections::BTreeSet;

use fleetwake_events::semantic;
use fleetwake_json::{Map, Value};
use fleetwake_schemas::{json::Untyped, keys, kind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The fields by which Kubernetes and Karmada tell the items of a list apart.
const ITEM_KEYS: [&str; 6] = ["name", "type", "clusterName", "fromCluster", "groupVersion", "key"];

/// Metadata that the API server changes by itself.
const VOLATILE_METADATA: [&str; 4] = ["resourceVersion", "generation", "managedFields", "deletionGracePeriodSeconds"];
/// Annotations that only repeat the object, or count its changes.
const REDUNDANT_ANNOTATIONS: [&str; 2] =
    ["kubectl.kubernetes.io/last-applied-configuration", "deployment.kubernetes.io/revision"];

/// One field. It is `null` where it is absent.
#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FieldChange {
    pub path: String,
    pub old: Value,
    pub new: Value,
}

/// The differences that a person cares about, or with `shows_all` nearly every one.
pub(super) fn between(before: &Value, after: &Value, role: &str, shows_all: bool) -> Vec<FieldChange> {
    let [before, after] = [before, after].map(|object| {
        let mut object = object.clone();
        retain(object.get_mut("metadata"), |field| !VOLATILE_METADATA.contains(&field));
        if !shows_all {
            quieten(&mut object, role);
        }
        object
    });
    let mut found = Vec::new();
    compare("", &before, &after, &mut found);
    found
}

fn retain(map: Option<&mut Value>, keep: impl Fn(&str) -> bool) {
    if let Some(Value::Object(fields)) = map {
        fields.retain(|key, _| keep(key));
    }
}

fn quieten(object: &mut Value, role: &str) {
    drop_bookkeeping(object);
    let is_cluster = kind::CLUSTER.describes(object);
    let Some(fields) = object.as_object_mut() else { return };
    let status = fields.remove("status").unwrap_or_default();
    let mut told = Map::new();
    match role {
        // The members' status reaches the hub as the Work's health and the template's status.
        "member" => {}
        "template" => {
            told = status.as_object().cloned().unwrap_or_default();
            told.remove("observedGeneration");
        }
        "work" => {
            let health = status["manifestStatuses"].items().iter().filter_map(|manifest| manifest["health"].as_str());
            let health = health.collect::<Vec<_>>().join(", ");
            told.extend((!health.is_empty()).then(|| ("health".to_owned(), health.into())));
            // The one manifest of a Work reads best under the paths that the user knows.
            let manifests = fields.get_mut("spec").and_then(|spec| spec.pointer_mut("/workload/manifests"));
            if let Some(Value::Array(manifests)) = manifests {
                manifests.iter_mut().for_each(drop_bookkeeping);
                if manifests.len() == 1 {
                    let manifest = manifests.remove(0);
                    fields.insert("manifest", manifest);
                }
            }
        }
        "binding" => {
            let resource = fields.get_mut("spec").and_then(|spec| spec.get_mut("resource"));
            retain(resource, |field| field != "resourceVersion");
        }
        _ if is_cluster => told.extend(["kubernetesVersion", "nodeSummary"].map(|key| (key, status[key].clone()))),
        _ => told = status.as_object().cloned().unwrap_or_default(),
    }
    if role != "member" {
        told.insert("conditions", Value::Object(status["conditions"].items().iter().map(one_line).collect()));
    }
    fields.insert("status", told.into());
}

fn drop_bookkeeping(object: &mut Value) {
    retain(object.get_mut("metadata"), |field| !["finalizers", "ownerReferences"].contains(&field));
    for section in ["/metadata/labels", "/metadata/annotations"] {
        let is_users = |key: &str| {
            let is_switch = [keys::label::RETAIN_REPLICAS, keys::label::CLAIMED_BY, keys::annotation::KEEP_WORKLOADS];
            is_switch.contains(&key) || !(keys::is_bookkeeping(key) || REDUNDANT_ANNOTATIONS.contains(&key))
        };
        retain(object.pointer_mut(section), is_users);
    }
}

/// A condition as its type and one line of text, without its times. A true one omits its reason and message.
fn one_line(condition: &Value) -> (String, Value) {
    let text = |field: &str| condition[field].as_str().unwrap_or_default();
    let state = match (text("status"), text("message")) {
        ("True", _) => "True".to_owned(),
        (status, "") => format!("{status} ({})", text("reason")),
        (status, message) => format!("{status} ({}: {message})", text("reason")),
    };
    (text("type").to_owned(), state.into())
}

fn compare(path: &str, old: &Value, new: &Value, found: &mut Vec<FieldChange>) {
    if semantic::same(old, new) {
        return;
    }
    let before = found.len();
    let (is_map, is_list) = (|it: &Value| it.is_object() || it.is_null(), |it: &Value| it.is_array() || it.is_null());
    if is_map(old) && is_map(new) {
        let keys: BTreeSet<_> = [old, new].into_iter().filter_map(Value::as_object).flat_map(Map::keys).collect();
        for key in keys {
            let step = match key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
                true if path.is_empty() => key.to_string(),
                true => format!("{path}.{key}"),
                false => format!("{path}[{key}]"),
            };
            compare(&step, &old[key], &new[key], found);
        }
        // An empty map that appears or goes, such as `emptyDir: {}`, is a change too, except in metadata.
        if found.len() > before || (old.is_object() && new.is_object()) || path.contains("metadata.") {
            return;
        }
    } else if is_list(old) && is_list(new) {
        let (olds, news) = (old.items(), new.items());
        if let Some(key) = ITEM_KEYS.into_iter().find(|key| identifies(key, olds) && identifies(key, news)) {
            for name in olds.iter().chain(news).filter_map(|item| item[key].as_str()).collect::<BTreeSet<_>>() {
                let [old, new] = [olds, news].map(|items| items.iter().find(|item| item[key] == name).cloned());
                match (old, new) {
                    (Some(old), Some(new)) => compare(&format!("{path}[{name}]"), &old, &new, found),
                    (old, new) => {
                        found.push(FieldChange { path: format!("{path}[{name}]"), old: old.into(), new: new.into() })
                    }
                }
            }
        } else if olds.len() == news.len() && olds.iter().all(Value::is_object) {
            for (index, (old, new)) in olds.iter().zip(news).enumerate() {
                compare(&format!("{path}[{index}]"), old, new, found);
            }
        }
        if found.len() > before || (olds.is_empty() && news.is_empty()) {
            return;
        }
    }
    found.push(FieldChange { path: path.to_owned(), old: old.clone(), new: new.clone() });
}

fn identifies(key: &str, items: &[Value]) -> bool {
    items.iter().filter_map(|item| item[key].as_str()).collect::<BTreeSet<_>>().len() == items.len()
}

#[cfg(test)]
mod tests {
    use fleetwake_json::json;

    use super::*;

    fn told(role: &str, before: Value, after: Value) -> Vec<String> {
        between(&before, &after, role, false).iter().map(|it| format!("{} {} {}", it.path, it.old, it.new)).collect()
    }

    #[test]
    fn list_items_are_matched_by_name_and_a_new_order_still_shows() {
        let pod = |containers: Value| json!({"spec": {"containers": containers}});
        let (app, log) = (json!({"name": "app", "image": "a:1"}), json!({"name": "log"}));
        assert_eq!(
            told("template", pod(json!([app])), pod(json!([log, {"name": "app", "image": "a:2"}]))),
            [r#"spec.containers[app].image "a:1" "a:2""#, r#"spec.containers[log] null {"name":"log"}"#]
        );
        assert_eq!(told("template", pod(json!([app, log])), pod(json!([log, app]))).len(), 1);
    }

    #[test]
    fn bookkeeping_and_capacity_are_not_shown_as_changes() {
        let cluster = |version: &str, cpu: i32, ready: &str| {
            json!({
                "apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster",
                "metadata": {"resourceVersion": version, "labels": {"work.karmada.io/permanent-id": version}},
                "status": {
                    "resourceSummary": {"allocated": {"cpu": cpu}},
                    "conditions": [{"type": "Ready", "status": ready, "reason": "Probe", "lastTransitionTime": version}],
                },
            })
        };
        assert_eq!(told("input", cluster("1", 1, "True"), cluster("2", 2, "True")), [""; 0]);
        assert_eq!(
            told("input", cluster("1", 1, "True"), cluster("2", 1, "False")),
            [r#"status.conditions.Ready "True" "False (Probe)""#]
        );
        assert_eq!(between(&cluster("1", 1, "True"), &cluster("2", 2, "True"), "input", true).len(), 3);
    }

    #[test]
    fn work_shows_its_manifests_fields() {
        let work = |replicas: i32| json!({"spec": {"workload": {"manifests": [{"spec": {"replicas": replicas}}]}}});
        assert_eq!(told("work", work(1), work(2)), ["manifest.spec.replicas 1 2"]);
    }
}
