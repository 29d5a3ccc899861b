//! What is lost when an object is deleted, and what is repeated when it is created again.

use fleetwake_schemas::{Reference, json::Untyped, kind::group_of};
use serde_json::Value;

/// The kinds whose deletion destroys data or other objects, by group.
const STORES: [(&str, &str); 7] = [
    ("", "PersistentVolumeClaim"),
    ("", "PersistentVolume"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
    ("snapshot.storage.k8s.io", "VolumeSnapshot"),
    ("snapshot.storage.k8s.io", "VolumeSnapshotContent"),
    ("groupsnapshot.storage.k8s.io", "VolumeGroupSnapshot"),
    ("groupsnapshot.storage.k8s.io", "VolumeGroupSnapshotContent"),
];

/// Whether deleting this object from a cluster takes data with it.
pub fn holds_data(object: &Value) -> bool {
    STORES.contains(&(group_of(object.api_version()), object.kind())) || deletes_claims(object, "whenDeleted")
}

/// Whether this is a StatefulSet whose retention policy deletes its claims `whenDeleted` or `whenScaled`.
pub fn deletes_claims(object: &Value, when: &str) -> bool {
    let spec = &object["spec"];
    object.kind() == "StatefulSet"
        && spec["persistentVolumeClaimRetentionPolicy"][when] == "Delete"
        && !spec["volumeClaimTemplates"].items().is_empty()
}

/// Whether the object does its work once, so that a second copy of it repeats that work.
pub fn runs_to_completion(object: &Value) -> bool {
    match (object.api_version(), object.kind()) {
        ("batch/v1", "Job") => true,
        ("v1", "Pod") => object["spec"]["restartPolicy"] == "Never" || object["spec"]["restartPolicy"] == "OnFailure",
        _ => false,
    }
}

/// Whether the status of an object that [runs to completion](runs_to_completion) says that it has, well or badly.
pub fn has_finished(status: &Value) -> bool {
    // The first two announce the last two, and cannot be taken back either.
    let endings = ["SuccessCriteriaMet", "FailureTarget", "Complete", "Failed"];
    let is_ending = |it: &Value| it["status"] == "True" && endings.iter().any(|ending| it["type"] == *ending);
    status["conditions"].items().iter().any(is_ending) || status["phase"] == "Succeeded" || status["phase"] == "Failed"
}

/// Whether this is one of Kubernetes' own kinds that run pods.
pub fn runs_pods(key: &Reference) -> bool {
    matches!(
        (key.group.as_str(), key.kind.as_str()),
        ("apps", "Deployment" | "StatefulSet" | "ReplicaSet" | "DaemonSet")
            | ("batch", "Job" | "CronJob")
            | ("", "Pod" | "ReplicationController")
    )
}

/// The labels of the pods that a workload runs. Most custom workloads keep them where a Deployment does.
pub fn pod_labels(workload: &Value) -> &Value {
    let template = match workload.kind() {
        "Pod" => workload,
        "CronJob" => &workload["spec"]["jobTemplate"]["spec"]["template"],
        _ => &workload["spec"]["template"],
    };
    &template["metadata"]["labels"]
}
