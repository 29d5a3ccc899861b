//! Telling a release from the other changes of a manifest: a restore, another policy, or a new division.

use fleetwake_events::semantic;
use fleetwake_interpreter::Interpreter;
use fleetwake_json::Value;
use fleetwake_schemas::{
    RefHash,
    json::{self, Untyped},
    keys::is_bookkeeping,
};

use crate::{drift, fields, manifest::Stamp};

/// The fields that the renderer sets for each cluster, and that therefore change when replicas move.
const DIVIDED: [&str; 9] = [
    "/spec/replicas",
    "/spec/parallelism",
    "/spec/completions",
    "/spec/maxUnavailable",
    "/spec/minAvailable",
    "/spec/strategy/rollingUpdate/maxUnavailable",
    "/spec/strategy/rollingUpdate/maxSurge",
    "/spec/updateStrategy/rollingUpdate/maxUnavailable",
    "/spec/persistentVolumeClaimRetentionPolicy/whenScaled",
];

/// What all manifests of one release have in common.
pub fn digest(manifest: &Value, interpreter: &Interpreter) -> RefHash {
    semantic::digest(&essence(manifest, interpreter))
}

/// Whether a manifest is of another release than the copy, for certain. `desired` is the manifest as it is sent.
pub fn is_new(manifest: &Value, desired: &Value, copy: &Value, interpreter: &Interpreter) -> bool {
    let is_recorded = Stamp::on(copy).is_some_and(|stamp| stamp.release.is_some());
    let differs_from_copy =
        || drift::missing_field(&essence(desired, interpreter), &essence(copy, interpreter)).is_some();
    may_be_new(manifest, copy, interpreter)
        && (is_recorded || differs_from_copy())
        // The labels that hand state to a failover's successor go again once the eviction has ended.
        && with_dropped_labels(manifest, copy).is_none_or(|earlier| may_be_new(&earlier, copy, interpreter))
}

/// The manifest with the labels that it no longer gives the copy, if there are any.
fn with_dropped_labels(manifest: &Value, copy: &Value) -> Option<Value> {
    let (ours, mut earlier) = (fields::ours(copy)?, None);
    for (key, value) in copy["metadata"]["labels"].as_object()? {
        let is_ours = ours["f:metadata"]["f:labels"].get(format!("f:{key}")).is_some();
        if is_ours && !is_bookkeeping(key) && manifest.label(key).is_none() {
            json::set(earlier.get_or_insert_with(|| manifest.clone()), &["metadata", "labels", key], value.clone());
        }
    }
    earlier
}

/// Whether nothing shows that a manifest is of the same release as the copy.
pub fn may_be_new(manifest: &Value, copy: &Value, interpreter: &Interpreter) -> bool {
    match Stamp::on(copy) {
        Some(Stamp { release: Some(release), .. }) => release != digest(manifest, interpreter),
        Some(stamp) => !leads_back_to(stamp.digest, manifest, copy),
        None => true,
    }
}

/// Whether the manifest, with the copy's bookkeeping and share, is the one that had this digest.
fn leads_back_to(digest: RefHash, manifest: &Value, copy: &Value) -> bool {
    let mut earlier = manifest.clone();
    for section in ["labels", "annotations"] {
        let entries = manifest["metadata"][section].as_object().into_iter().flat_map(|entries| entries.keys());
        for key in entries.filter(|key| is_incidental(key)) {
            json::set(&mut earlier, &["metadata", section, key], copy["metadata"][section][key].clone());
        }
    }
    // The replicas are tried both ways, since the copy's may be an autoscaler's.
    [&[][..], &DIVIDED[1..], &DIVIDED[..1]].into_iter().any(|pointers| {
        for pointer in pointers {
            if let Some(field) = earlier.pointer_mut(pointer) {
                *field = copy.pointer(pointer).cloned().unwrap_or_default();
            }
        }
        semantic::digest(&earlier) == digest
    })
}

/// An object without its API version, its bookkeeping and its cluster's share.
fn essence(object: &Value, interpreter: &Interpreter) -> Value {
    // Only its script knows where a custom kind keeps its share.
    let mut essence = interpreter.revise_replicas(object.clone(), 1).unwrap_or_else(|_| object.clone());
    for pointer in DIVIDED.into_iter().chain(["/apiVersion"]) {
        json::remove(&mut essence, &Vec::from_iter(pointer.split('/').skip(1)));
    }
    essence.get_mut("metadata").into_iter().for_each(|metadata| json::remove_keys(metadata, is_incidental));
    essence
}

/// Whether a label or annotation says nothing about the app. Velero labels every object that it restores.
fn is_incidental(key: &str) -> bool {
    is_bookkeeping(key) || key.starts_with("velero.io/")
}
