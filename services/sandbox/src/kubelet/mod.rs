//! Gives the members pods, Events and logs, in place of their workload controllers and kubelets. No container runs.
//!
//! The pods are real objects with their real owners, and the API server fetches their logs from here as it would from a
//! kubelet. A Job completes at once. The other workloads' statuses come from [`StandIn`](crate::StandIn), whose node
//! these pods are on.

mod logs;
mod objects;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use fleetwake_json::{Value, json};
use fleetwake_schemas::json::Untyped;
use futures::StreamExt;
use http::Method;
use jiff::Timestamp;

use self::objects::{NODE, WORKLOAD_LABEL};
use crate::{
    Api, ApiError, Cluster, Fleet, Port, WatchEvent,
    background::{self, Task},
    object,
};

const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
const FOLLOWED: [(&str, &str); 5] = [
    ("apps/v1", "Deployment"),
    ("apps/v1", "StatefulSet"),
    ("apps/v1", "DaemonSet"),
    ("batch/v1", "Job"),
    ("v1", "Pod"),
];

/// The stand-in of every member. It ends when dropped.
pub struct Kubelet {
    _tasks: Vec<Task>,
    _ports: Vec<Port>,
}

impl Kubelet {
    /// Starts on members that have their node. A pod with one of the `failing_images` never gets its image.
    pub async fn start(fleet: &Fleet, failing_images: &[String]) -> Result<Self> {
        let identity = fleet.authority.issue("kubelet", &[])?;
        let (failing_images, mut tasks, mut ports) = (Arc::<[String]>::from(failing_images), Vec::new(), Vec::new());
        for member in &fleet.members {
            let port = Port::claim()?;
            tasks.push(background::spawn(logs::server(&port, &identity, member.api().clone())?)?);
            advertise(member, &port).await?;
            ports.push(port);
            for kind in FOLLOWED {
                tasks.push(background::spawn(run_forever(member.api().clone(), kind, Arc::clone(&failing_images)))?);
            }
        }
        Ok(Self { _tasks: tasks, _ports: ports })
    }
}

/// Tells the API server where to fetch logs.
async fn advertise(member: &Cluster, port: &Port) -> Result<()> {
    let status = json!({
        "addresses": [{"type": "InternalIP", "address": port.address.ip().to_string()}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port.number()}},
    });
    member.api().patch_subresource(&object("v1", "Node", "", NODE), "status", &json!({"status": status})).await?;
    Ok(())
}

async fn run_forever(api: Api, (api_version, kind): (&str, &str), failing_images: Arc<[String]>) {
    loop {
        let follow = async {
            let mut events = api.watch(api_version, kind, "").await?;
            while let Some(event) = events.next().await {
                let handled = match kind {
                    "Pod" => finish_deletion(&api, &event?).await,
                    _ => reconcile(&api, &event?, &failing_images).await,
                };
                match handled {
                    // One workload that the server refuses, as in a namespace that is being deleted, stops no other.
                    Err(error) if error.code().is_some() => tracing::debug!(%error, "the stand-in skips a workload"),
                    ended => ended?,
                }
            }
            Ok::<_, ApiError>(())
        };
        let _ = follow.await.inspect_err(|error| tracing::debug!(%error, "the stand-in will watch again"));
        tokio::time::sleep(RECONNECT_PAUSE).await;
    }
}

/// A pod on a node goes only when its kubelet says that it has stopped.
async fn finish_deletion(api: &Api, WatchEvent { is_deleted, object: pod }: &WatchEvent) -> Result<(), ApiError> {
    if !is_deleted && pod.is_terminating() {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.meta("uid")}});
        api.raw(Method::DELETE, &api.path_of(pod).await?, Some(("application/json", &options))).await?;
    }
    Ok(())
}

/// Makes a workload's pods match it. It deletes too, because a member may have no garbage collector.
async fn reconcile(
    api: &Api,
    WatchEvent { is_deleted, object: workload }: &WatchEvent,
    failing_images: &[String],
) -> Result<(), ApiError> {
    let (namespace, is_gone) = (workload.meta("namespace"), *is_deleted || workload.is_terminating());
    let set = (workload.kind() == "Deployment" && !is_gone).then(|| objects::replica_set(workload));
    let stored_set = retain(api, ("apps/v1", "ReplicaSet"), workload, set.as_slice()).await?.pop();
    let set = match (stored_set, set) {
        (Some(stored), Some(set)) => {
            Some(api.patch(&stored, &json!({"spec": {"replicas": set["spec"]["replicas"]}})).await?)
        }
        (None, Some(set)) => Some(api.create(&set).await?),
        (_, None) => None,
    };
    let is_idle = is_gone || workload["spec"]["suspend"] == true;
    let wanted = if is_idle { Vec::new() } else { objects::pods(workload, set.as_ref().unwrap_or(workload)) };
    let stored = retain(api, ("v1", "Pod"), workload, &wanted).await?;
    for pod in wanted.iter().filter(|pod| stored.iter().all(|it| it.meta("name") != pod.meta("name"))) {
        let (pod, now) = (api.create(pod).await?, Timestamp::now());
        api.patch_subresource(&pod, "status", &json!({"status": objects::status(&pod, failing_images, now)})).await?;
        for event in objects::events(&pod, failing_images, now) {
            api.call(
                Method::POST,
                &format!("/api/v1/namespaces/{namespace}/events"),
                Some(("application/json", &event)),
            )
            .await?;
        }
    }
    if workload.kind() == "Job" && !is_idle && workload["status"]["startTime"].is_null() {
        let status = objects::job_status(workload, failing_images, Timestamp::now());
        api.patch_subresource(workload, "status", &json!({"status": status})).await?;
    }
    Ok(())
}

/// Deletes the workload's objects of a kind that are not `wanted`, and returns the others.
async fn retain(
    api: &Api,
    (api_version, kind): (&str, &str),
    workload: &Value,
    wanted: &[Value],
) -> Result<Vec<Value>, ApiError> {
    let path = api.collection_path(api_version, kind, workload.meta("namespace")).await?;
    let list = api
        .call(Method::GET, &format!("{path}?labelSelector={WORKLOAD_LABEL}%3D{}", workload.meta("uid")), None)
        .await?;
    let mut kept = Vec::new();
    for stored in list["items"].items() {
        let is_wanted = |it: &Value| {
            it.meta("name") == stored.meta("name") && it["metadata"]["labels"] == stored["metadata"]["labels"]
        };
        if wanted.iter().any(is_wanted) {
            kept.push(object(api_version, kind, stored.meta("namespace"), stored.meta("name")));
        } else {
            api.raw(Method::DELETE, &format!("{path}/{}?gracePeriodSeconds=0", stored.meta("name")), None).await?;
        }
    }
    Ok(kept)
}
