//! What controllers and a kubelet would make of a workload.

use fleetwake_json::{Value, json};
use fleetwake_schemas::json::{self, Untyped};
use jiff::Timestamp;
use sha2::{Digest, Sha256};

use crate::object;

pub(super) const NODE: &str = "stand-in";
/// The UID of the workload that an object was made for.
pub(super) const WORKLOAD_LABEL: &str = "sandbox.fleetwake.io/workload";
const HASH_LABEL: &str = "pod-template-hash";
/// Beyond this, a workload's further replicas get no pod, so that scaling far up stays quick.
const MOST_PODS: u64 = 20;

fn hash(text: impl AsRef<[u8]>) -> String {
    format!("{:.9x}", Sha256::digest(text))
}

/// An object that `owner` controls, with the labels of the workload's pods.
fn child(api_version: &str, kind: &str, name: &str, workload: &Value, owner: &Value) -> Value {
    let (mut child, template) =
        (object(api_version, kind, workload.meta("namespace"), name), &workload["spec"]["template"]);
    child["metadata"]["labels"] = template["metadata"]["labels"].clone();
    json::set(&mut child, &["metadata", "labels", HASH_LABEL], hash(template.to_string()));
    json::set(&mut child, &["metadata", "labels", WORKLOAD_LABEL], workload.meta("uid"));
    child["metadata"]["ownerReferences"] = json!([{"apiVersion": owner.api_version(), "kind": owner.kind(), "name": owner.meta("name"), "uid": owner.meta("uid"), "controller": true}]);
    child
}

pub(super) fn replica_set(deployment: &Value) -> Value {
    let spec = &deployment["spec"];
    let name = format!("{:.200}-{}", deployment.meta("name"), hash(spec["template"].to_string()));
    let mut set = child("apps/v1", "ReplicaSet", name.as_str(), deployment, deployment);
    set["spec"] = json!({"replicas": spec["replicas"], "selector": spec["selector"], "template": spec["template"]});
    set
}

pub(super) fn pods(workload: &Value, owner: &Value) -> Vec<Value> {
    let (spec, template) = (&workload["spec"], &workload["spec"]["template"]);
    let pod = |ordinal: u64| {
        let random = hash(format!("{}{ordinal}", owner.meta("uid")));
        let suffix = if workload.kind() == "StatefulSet" { ordinal.to_string() } else { format!("{random:.5}") };
        let mut pod = child("v1", "Pod", &format!("{}-{suffix}", owner.meta("name")), workload, owner);
        (pod["spec"], pod["metadata"]["annotations"]) =
            (template["spec"].clone(), template["metadata"]["annotations"].clone());
        pod["spec"]["nodeName"] = NODE.into();
        let claims = spec["volumeClaimTemplates"]
            .items()
            .iter()
            .map(|claim| json!({"name": claim.meta("name"), "emptyDir": {}}));
        pod["spec"]["volumes"] = template["spec"]["volumes"].items().iter().cloned().chain(claims).collect();
        pod
    };
    (0..spec["replicas"].as_u64().unwrap_or(1).min(MOST_PODS)).map(pod).collect()
}

/// The container's image, if it cannot be pulled.
fn unpullable<'a>(container: &'a Value, failing_images: &[String]) -> Option<&'a str> {
    container["image"].as_str().filter(|image| failing_images.iter().any(|failing| failing == image))
}

pub(super) fn status(pod: &Value, failing_images: &[String], now: Timestamp) -> Value {
    let (containers, now) = (pod["spec"]["containers"].items(), format!("{now:.0}"));
    let has_started = containers.iter().all(|container| unpullable(container, failing_images).is_none());
    let has_ended = has_started && pod["metadata"]["ownerReferences"][0].kind() == "Job";
    let status = |container: &Value| {
        let failing = unpullable(container, failing_images);
        let state = match failing {
            Some(image) => {
                json!({"waiting": {"reason": "ImagePullBackOff", "message": format!("Back-off pulling image \"{image}\"")}})
            }
            None if has_ended => {
                json!({"terminated": {"exitCode": 0, "reason": "Completed", "startedAt": now, "finishedAt": now}})
            }
            None => json!({"running": {"startedAt": now}}),
        };
        json!({"name": container["name"], "image": container["image"], "imageID": "", "ready": failing.is_none() && !has_ended, "restartCount": 0, "state": state})
    };
    let is_ready = has_started && !has_ended;
    json!({
        "phase": if has_ended { "Succeeded" } else if is_ready { "Running" } else { "Pending" },
        "startTime": now,
        "conditions": [{"type": "PodScheduled", "status": "True"}, {"type": "Ready", "status": if is_ready { "True" } else { "False" }}],
        "containerStatuses": containers.iter().map(status).collect::<Value>(),
    })
}

/// A Job is complete at once, unless its pod never gets its image.
pub(super) fn job_status(job: &Value, failing_images: &[String], now: Timestamp) -> Value {
    let (spec, now) = (&job["spec"], format!("{now:.0}"));
    if spec["template"]["spec"]["containers"].items().iter().any(|it| unpullable(it, failing_images).is_some()) {
        return json!({"startTime": now, "active": 1, "ready": 0});
    }
    let conditions = ["SuccessCriteriaMet", "Complete"].map(|name| {
        json!({"type": name, "status": "True", "reason": "CompletionsReached", "lastProbeTime": now, "lastTransitionTime": now})
    });
    let count = spec["completions"].as_u64().unwrap_or(1);
    let indexes = (spec["completionMode"] == "Indexed" && count > 0)
        .then(|| if count == 1 { "0".to_owned() } else { format!("0-{}", count - 1) });
    json!({"startTime": now, "completionTime": now, "succeeded": count, "ready": 0, "completedIndexes": indexes, "conditions": conditions})
}

pub(super) fn events(pod: &Value, failing_images: &[String], now: Timestamp) -> Vec<Value> {
    let event = |container: &Value| {
        let (kind, reason, message) = match unpullable(container, failing_images) {
            Some(image) => ("Warning", "Failed", format!("Failed to pull image \"{image}\": not found")),
            None => {
                ("Normal", "Started", format!("Started container {}", container["name"].as_str().unwrap_or_default()))
            }
        };
        let (namespace, name, now) = (pod.meta("namespace"), pod.meta("name"), format!("{now:.0}"));
        json!({
            "metadata": {"generateName": format!("{name}-")},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": pod.meta("uid")},
            "type": kind, "reason": reason, "message": message, "count": 1, "firstTimestamp": now, "lastTimestamp": now,
            "source": {"component": "kubelet", "host": NODE},
        })
    };
    pod["spec"]["containers"].items().iter().map(event).collect()
}
