//! What is lost when an object is deleted, and what is repeated when it is created again.

use fleetwake_json::Value;
use fleetwake_schemas::{Reference, Work, binding::Health, json::Untyped, keys::label, kind::group_of};

use crate::{
    bundled::{self, Outcome},
    conventions::{UNOBSERVED, observed_generation},
    native::{holds, reflection::stall},
};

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
    STORES.contains(&(group_of(object.api_version()), object.kind()))
        || object.label(label::HOLDS_DATA) == Some("true")
        || deletes_claims(object, "whenDeleted")
        || bundled::rule(object).is_some_and(|rule| (rule.owns_claims)(object))
}

/// Whether a bundled rule knows all that this kind does with claims.
pub fn is_understood(object: &Value) -> bool {
    bundled::rule(object).is_some() && !uninstalls(object)
}

/// Whether this is a Flux release that takes what it has installed along when it is deleted.
pub fn uninstalls(object: &Value) -> bool {
    let spec = &object["spec"];
    match (group_of(object.api_version()), object.kind()) {
        ("helm.toolkit.fluxcd.io", "HelmRelease") => true,
        ("kustomize.toolkit.fluxcd.io", "Kustomization") => match spec["deletionPolicy"].as_str() {
            None | Some("MirrorPrune") => spec["prune"] == true,
            Some(policy) => policy != "Orphan",
        },
        _ => false,
    }
}

/// Whether Flux would delete data along with a copy that has this status. Only the status lists what it has installed.
pub fn installs_data(object: &Value, status: &Value) -> bool {
    // An entry's ID is NAMESPACE_NAME_GROUP_KIND.
    let has = |(group, kind): (&str, &str)| {
        let mut ids = status["inventory"]["entries"].items().iter().filter_map(|entry| entry["id"].as_str());
        ids.any(|id| id.rsplit('_').take(2).eq([kind, group]))
    };
    // A StatefulSet's claims are in no inventory, and go with their namespace.
    uninstalls(object) && (STORES.into_iter().any(has) || (has(("", "Namespace")) && has(("apps", "StatefulSet"))))
}

/// Whether deleting a copy that has this status takes data with it, its own or what it has installed.
pub fn copy_holds_data(object: &Value, status: &Value) -> bool {
    holds_data(object) || installs_data(object, status)
}

/// Whether deleting this Work's copy takes data with it, going by its manifest and by what the member has reported.
pub fn carries_data(work: &Work) -> bool {
    work.manifest().is_some_and(|manifest| copy_holds_data(manifest, work.reported_status().unwrap_or(&Value::Null)))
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
        _ => bundled::rule(object).is_some_and(|rule| (rule.runs_to_completion)(object)),
    }
}

/// Whether the status of an object that [runs to completion](runs_to_completion) says that it has, well or badly.
pub fn has_finished(status: &Value) -> bool {
    // The first two announce the last two, and cannot be taken back either.
    let endings = ["SuccessCriteriaMet", "FailureTarget", "Complete", "Failed"];
    let is_ending = |it: &Value| it["status"] == "True" && endings.iter().any(|ending| it["type"] == *ending);
    status["conditions"].items().iter().any(is_ending)
        || status["phase"] == "Succeeded"
        || status["phase"] == "Failed"
        || bundled::outcome(status).is_some()
}

/// Whether a reflected status says that the copy has given up: a stalled rollout, or a run that has failed.
pub fn has_failed(status: &Value) -> bool {
    stall(status).is_some()
        || ["Failed", "Stalled"].iter().any(|condition| holds(status, condition))
        || status["phase"] == "Failed"
        || bundled::outcome(status) == Some(Outcome::Failed)
}

/// The same, unless the member's controller has yet to see the copy's spec, so that the failure is an earlier one's.
pub fn has_spec_failed(status: &Value) -> bool {
    let is_behind = observed_generation(status).is_some_and(|seen| Some(seen) < status["generation"].as_i64());
    !is_behind && status[UNOBSERVED].is_null() && has_failed(status)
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

/// Whether the member has the Work's manifest as it is now, and no pod of an earlier one is left there.
pub fn has_no_old_pods(work: &Work) -> bool {
    let Some(manifest) = work.manifest().filter(|_| work.is_applied()) else { return false };
    if work.has_no_copy_to_stop() {
        return true;
    }
    let status = work.reported_status().unwrap_or(&Value::Null);
    let count = |field: &str| status[field].as_i64().unwrap_or_default();
    // Karmada's agent does not say which generation of the Work it reports on.
    let wanted = work.template_generation();
    // A kept copy is only stopped, so it never gets an edit that its Work was holding back.
    if !work.is_kept() && status["resourceTemplateGeneration"].as_i64().is_some_and(|reported| Some(reported) < wanted)
    {
        return false;
    }
    let is_healthy = work.status.manifest_statuses.iter().all(|it| it.health == Some(Health::Healthy));
    let is_observed = status["observedGeneration"].as_i64().map_or(is_healthy, |seen| seen >= count("generation"));
    match (manifest.api_version(), manifest.kind()) {
        ("apps/v1", "Deployment" | "StatefulSet") => {
            let is_stopping = manifest["spec"]["replicas"] == 0 && count("replicas") > 0;
            is_observed && !is_stopping && count("updatedReplicas") >= count("replicas")
        }
        ("apps/v1", "DaemonSet") => is_observed && count("updatedNumberScheduled") >= count("currentNumberScheduled"),
        // It never replaces a pod, and does not say which template each came from.
        ("apps/v1", "ReplicaSet") => is_observed && count("replicas") == 0,
        ("batch/v1", "CronJob") => status["active"].items().is_empty(),
        _ => is_healthy,
    }
}
