//! What an API server would fill in, where a decision depends on it.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, engine::general_purpose::STANDARD};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    Kind, ReasonCode, condition,
    json::{self, Untyped},
    kind,
};

use crate::text::some_of;

/// Fills in the replica counts that Kubernetes assumes.
pub fn fill_counts(object: &mut Value) {
    let spec = &object["spec"];
    let fields: &[&str] = match (object.api_version(), object.kind()) {
        ("apps/v1", "Deployment" | "StatefulSet" | "ReplicaSet") | ("v1", "ReplicationController") => &["replicas"],
        ("batch/v1", "Job") if spec["parallelism"].is_null() => &["parallelism", "completions"],
        _ => &[],
    };
    for field in fields {
        if object["spec"][field].is_null() {
            json::set(object, &["spec", field], 1);
        }
    }
}

/// Moves a Secret's `stringData` into its `data`.
pub fn encode_string_data(object: &mut Value) {
    if object.is_secret()
        && let Some(Value::Object(entries)) = json::remove(object, &["stringData"])
    {
        for (key, text) in entries {
            json::set(object, &["data", &key], STANDARD.encode(text.as_str().unwrap_or_default()));
        }
    }
}

/// Takes Clusters that report nothing as ready and as serving `kinds`, and says so.
pub fn assume_status(objects: &mut [Value], kinds: &BTreeSet<Kind>) -> Vec<String> {
    let mut by_version = BTreeMap::<_, Vec<_>>::new();
    for kind in kinds {
        let resource = json!({"name": format!("{}s", kind.kind.to_lowercase()), "kind": kind.kind});
        by_version.entry(&kind.api_version).or_default().push(resource);
    }
    let api = |(version, resources)| json!({"groupVersion": version, "resources": resources});
    let apis: Vec<_> = by_version.iter().map(api).collect();

    let (mut unprobed, mut undiscovered) = (Vec::new(), Vec::new());
    for cluster in objects.iter_mut().filter(|object| kind::CLUSTER.describes(object)) {
        let mut conditions = cluster["status"]["conditions"].items().to_vec();
        if !conditions.iter().any(|condition| condition["type"] == condition::READY) {
            conditions.push(json!({"type": condition::READY, "status": "True", "reason": ReasonCode::Assumed}));
            json::set(cluster, &["status", "conditions"], conditions);
            unprobed.push(cluster.meta("name").to_owned());
        }
        if cluster["status"]["apiEnablements"].items().is_empty() {
            json::set(cluster, &["status", "apiEnablements"], apis.clone());
            undiscovered.push(cluster.meta("name").to_owned());
        }
    }
    let notes = if unprobed == undiscovered {
        vec![(unprobed, "Clusters without a status are taken to be ready and to serve every kind")]
    } else {
        vec![
            (unprobed, "Clusters without a Ready condition are taken to be ready"),
            (undiscovered, "Clusters without status.apiEnablements are taken to serve every kind"),
        ]
    };
    let notes = notes.into_iter().filter(|(names, _)| !names.is_empty());
    notes.map(|(names, note)| format!("{note}: {}.", some_of(&names))).collect()
}
