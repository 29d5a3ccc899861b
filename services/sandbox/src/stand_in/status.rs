//! The status that real controllers write once all is well, or once an image has failed.

use fleetwake_json::{Value, json};
use fleetwake_schemas::json::Untyped;
use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::Capacity;

/// Each variant has the name of its kind.
#[derive(Clone, Copy, Debug)]
pub(super) enum Workload {
    Deployment,
    StatefulSet,
    DaemonSet,
}

impl Workload {
    pub(super) const ALL: [Self; 3] = [Self::Deployment, Self::StatefulSet, Self::DaemonSet];

    /// The status in which `workload` ends. With a failing image, a Deployment is past its progress deadline at once.
    pub(super) fn status(self, workload: &Value, failing_images: &[String], now: Timestamp) -> Value {
        let (mut status, pod) = (self.ready(workload, now), &workload["spec"]["template"]["spec"]);
        let mut containers = pod["containers"].items().iter().chain(pod["initContainers"].items());
        let Some(container) = containers.find(|it| failing_images.iter().any(|image| it["image"] == *image)) else {
            return status;
        };
        for count in ["readyReplicas", "availableReplicas", "numberReady", "numberAvailable"] {
            status.get_mut(count).into_iter().for_each(|count| *count = 0.into());
        }
        if let Self::Deployment = self {
            let message = format!("The image {} never turns ready.", container["image"]);
            status["unavailableReplicas"] = workload["spec"]["replicas"].clone();
            status["conditions"] = json!([
                {"type": "Available", "status": "False", "reason": "MinimumReplicasUnavailable", "message": message},
                {"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded", "message": message},
            ]);
        }
        status
    }

    /// The statuses of a Deployment on its way to `last`. One pod after another surges, turns ready and replaces an old one.
    pub(super) fn steps(self, last: &Value, count: usize) -> Vec<Value> {
        let (Self::Deployment, Some(wanted)) = (self, last["replicas"].as_u64()) else { return Vec::new() };
        let step = |number: u64| {
            let is_last = number + 1 == count as u64;
            let (more, more_ready) = [(1, 0), (1, 1), (0, 0)][if is_last { 1 } else { number as usize % 3 }];
            json!({
                "observedGeneration": last["observedGeneration"],
                "updatedReplicas": wanted * (number + 1) / count as u64, "replicas": wanted + more,
                "readyReplicas": wanted + more_ready, "availableReplicas": wanted + more_ready,
                "unavailableReplicas": more - more_ready,
            })
        };
        (0..count as u64).map(step).collect()
    }

    /// The status of `workload` when it is fully rolled out.
    fn ready(self, workload: &Value, now: Timestamp) -> Value {
        let (generation, replicas) = (&workload["metadata"]["generation"], &workload["spec"]["replicas"]);
        let template_hash = Sha256::digest(workload["spec"]["template"].to_string());
        let revision = format!("{}-{template_hash:.10x}", workload.meta("name"));
        match self {
            Self::Deployment => json!({
                "observedGeneration": generation,
                "replicas": replicas, "updatedReplicas": replicas, "readyReplicas": replicas,
                "availableReplicas": replicas, "unavailableReplicas": null,
                "conditions": [
                    condition(workload, now, "Available", "MinimumReplicasAvailable",
                        "Deployment has minimum availability."),
                    condition(workload, now, "Progressing", "NewReplicaSetAvailable",
                        &format!("ReplicaSet \"{revision}\" has successfully progressed.")),
                ],
            }),
            Self::StatefulSet => json!({
                "observedGeneration": generation,
                "replicas": replicas, "currentReplicas": replicas, "updatedReplicas": replicas,
                "readyReplicas": replicas, "availableReplicas": replicas,
                "currentRevision": revision, "updateRevision": revision, "collisionCount": 0,
            }),
            Self::DaemonSet => json!({
                "observedGeneration": generation,
                "desiredNumberScheduled": 1, "currentNumberScheduled": 1, "updatedNumberScheduled": 1,
                "numberReady": 1, "numberAvailable": 1, "numberMisscheduled": 0, "numberUnavailable": null,
            }),
        }
    }
}

/// A true condition, whose times move only when it does.
fn condition(workload: &Value, now: Timestamp, name: &str, reason: &str, message: &str) -> Value {
    let now = Value::from(format!("{now:.0}"));
    let before =
        workload["status"]["conditions"].items().iter().find(|old| old["type"] == name && old["status"] == "True");
    let updated = before.filter(|old| old["message"] == message).map_or(&now, |old| &old["lastUpdateTime"]);
    json!({
        "type": name, "status": "True", "reason": reason, "message": message,
        "lastUpdateTime": updated, "lastTransitionTime": before.map_or(&now, |old| &old["lastTransitionTime"]),
    })
}

pub(super) fn node(capacity: &Capacity, now: Timestamp) -> Value {
    let Capacity { cpu, memory, pods } = capacity;
    let resources = json!({"cpu": cpu, "memory": memory, "pods": pods.to_string(), "ephemeral-storage": "100Ti"});
    let ready =
        json!({"type": "Ready", "status": "True", "reason": "StandIn", "lastHeartbeatTime": format!("{now:.0}")});
    json!({"capacity": resources, "allocatable": resources, "conditions": [ready]})
}
