//! What the hub adds to a template, and no member should get.

use fleetwake_json::Value;
use fleetwake_schemas::json::{self, Untyped};

use super::{GENERATED_JOB_LABELS, TOKEN_SECRET, text};

/// Removes the metadata that each API server assigns for itself.
pub fn drop_assigned_metadata(object: &mut Value) {
    remove_all(object, &["metadata"], &["uid", "resourceVersion", "generation", "managedFields", "selfLink"]);
    remove_all(object, &["metadata"], &["creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"]);
}

/// Turns a template into a manifest, by removing what is true only on the hub.
///
/// Kinds are told by name alone, in any group, so that a Work that Karmada rendered compares equal.
pub fn prune(object: &mut Value) {
    json::remove(object, &["status"]);
    drop_assigned_metadata(object);
    remove_all(object, &["metadata"], &["ownerReferences", "finalizers"]);
    let annotations = ["metadata", "annotations"];
    match object.kind() {
        "Deployment" => {
            let keys = ["deployment.kubernetes.io/revision", "deployment.kubernetes.io/revision-history"];
            remove_all(object, &annotations, &keys);
        }
        "Job" => {
            // The hub's copy expires, and takes the others along. One that expired on a member would be run again.
            json::remove(object, &["spec", "ttlSecondsAfterFinished"]);
            if object["spec"]["manualSelector"] != true {
                remove_all(object, &["spec", "selector", "matchLabels"], &GENERATED_JOB_LABELS[..2]);
                remove_all(object, &["spec", "template", "metadata", "labels"], &GENERATED_JOB_LABELS);
            }
        }
        "Service" if object["spec"]["clusterIP"].as_str().is_some_and(|address| address != "None") => {
            remove_all(object, &["spec"], &["clusterIP", "clusterIPs"]);
        }
        "ServiceAccount" => {
            let token_prefix = format!("{}-token-", object.meta("name"));
            if let Some(Value::Array(secrets)) = object.get_mut("secrets") {
                secrets.retain(|secret| !text(&secret["name"]).starts_with(&token_prefix));
            }
        }
        "Secret" if object["type"] == TOKEN_SECRET => {
            remove_all(object, &annotations, &["kubernetes.io/service-account.uid"]);
            json::set(object, &["data"], Value::Null);
        }
        "PersistentVolumeClaim" => remove_all(object, &annotations, &["volume.kubernetes.io/selected-node"]),
        _ => {}
    }
}

fn remove_all(object: &mut Value, parent: &[&str], fields: &[&str]) {
    if let Some(Value::Object(map)) = parent.iter().try_fold(object, |node, step| node.get_mut(*step)) {
        map.retain(|key, _| !fields.contains(&key));
    }
}
