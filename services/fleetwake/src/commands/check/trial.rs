//! Finding out which controllers a hub runs. No API lists them, so each is given an object to act on.
//!
//! None of the objects can make a pod, and the default settings propagate nothing in a namespace that starts with
//! `kube-`.

use std::time::Duration;

use anyhow::{Context, Result};
use fleetwake_events::{Action, Precondition, Target, Write};
use fleetwake_json::{Value, json};
use fleetwake_runtime::api::{Api, Error};
use fleetwake_schemas::{json::Untyped, keys::label};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::judge::Controllers;
use crate::enrollment;

/// How long the workload controllers get to show themselves, however soon the others have.
const LEAST_WAIT: Duration = Duration::from_secs(3);
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// A namespace on the hub, and what has been put in it.
struct Trial<'a> {
    hub: &'a Api,
    namespace: Value,
    objects: Vec<Value>,
    wait: Duration,
}

/// Runs the trial, and removes its objects however it ends.
pub async fn run(hub: &Api, wait: Duration, stop: &CancellationToken) -> Result<Controllers> {
    let metadata = json!({"generateName": "kube-fleetwake-check-", "labels": {label::SKIP_AUTO_PROPAGATION: "true"}});
    let namespace = hub.post("/api/v1/namespaces", &json!({"metadata": metadata})).await?;
    let mut trial = Trial { hub, namespace, objects: Vec::new(), wait };
    let seen = stop.run_until_cancelled(trial.observe()).await.context("interrupted").flatten();
    let deletes_namespaces = trial.end().await;
    let left = || format!("the namespace {} may be left", trial.namespace.meta("name"));
    Ok(Controllers { deletes_namespaces: deletes_namespaces.with_context(left)?, ..seen? })
}

impl Trial<'_> {
    async fn observe(&mut self) -> Result<Controllers> {
        let mut workloads = Vec::new();
        for (api_version, kind, spec) in idle_workloads() {
            workloads.push(self.create(api_version, kind, "idle", json!({"spec": spec})).await?);
        }
        let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "no-such-owner"});
        let orphan =
            self.create("v1", "ConfigMap", "orphan", json!({"metadata": {"ownerReferences": [owner]}})).await?;
        let expired = self.expired_job().await?;

        let least = Instant::now() + LEAST_WAIT;
        let is_gone = async |object: &Value| {
            Ok::<_, Error>(self.hub.get(&Target::of(object)).await?.is_none_or(|it| it.is_terminating()))
        };
        self.until(async || Ok(Instant::now() >= least && is_gone(&orphan).await? && is_gone(&expired).await?)).await?;
        let mut runs = Vec::new();
        for workload in workloads {
            let stored = self.hub.get(&Target::of(&workload)).await?;
            runs.extend(stored.filter(|it| it["status"] != workload["status"]).map(|it| it.kind().to_lowercase()));
        }
        let (collects_garbage, expires_jobs) = (is_gone(&orphan).await?, is_gone(&expired).await?);
        Ok(Controllers { workloads: runs, collects_garbage, expires_jobs, deletes_namespaces: false })
    }

    async fn expired_job(&mut self) -> Result<Value> {
        let spec = json!({"parallelism": 0, "ttlSecondsAfterFinished": 0, "template": pod("Never")});
        let job = self.create("batch/v1", "Job", "expired", json!({"spec": spec})).await?;
        let then = job.meta("creationTimestamp");
        let conditions = ["FailureTarget", "Failed"]
            .map(|name| json!({"type": name, "status": "True", "reason": "Checked", "lastTransitionTime": then}));
        let action = Action::PatchStatus(json!({"status": {"startTime": then, "conditions": conditions}}));
        match self.hub.send(&Write { action, ..Write::create(&job, "") }).await {
            // A Job controller has set the start time first, and that cannot change.
            Err(Error::Refused { code: 422, .. }) => {
                let action = Action::PatchStatus(json!({"status": {"conditions": conditions}}));
                self.hub.send(&Write { action, ..Write::create(&job, "") }).await?
            }
            written => written?,
        };
        Ok(job)
    }

    async fn create(&mut self, api_version: &str, kind: &str, name: &str, mut object: Value) -> Result<Value> {
        (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
        object["metadata"]["name"] = name.into();
        object["metadata"]["namespace"] = self.namespace.meta("name").into();
        let created = self.hub.send(&Write::create(&object, "")).await?;
        self.objects.push(created.clone());
        Ok(created)
    }

    /// Deletes everything, and returns whether a namespace controller took part.
    async fn end(&self) -> Result<bool> {
        for object in &self.objects {
            enrollment::delete(self.hub, object).await?;
        }
        self.hub.send(&Write::delete(&self.namespace, Precondition::Uid, "")).await?;
        let target = Target::of(&self.namespace);
        // A controller that cannot finish, as while an APIService is down, says so in conditions and tries again.
        let untouched = async || {
            Ok::<_, Error>(self.hub.get(&target).await?.filter(|it| it["status"]["conditions"].items().is_empty()))
        };
        self.until(async || Ok(untouched().await?.is_none())).await?;
        let Some(mut stuck) = untouched().await? else { return Ok(true) };
        stuck["spec"]["finalizers"] = json!([]);
        self.hub.put(&format!("/api/v1/namespaces/{}/finalize", target.name), &stuck).await?;
        Ok(false)
    }

    /// Waits until something holds, or the time is over.
    async fn until(&self, holds: impl AsyncFn() -> Result<bool, Error>) -> Result<(), Error> {
        let deadline = Instant::now() + self.wait.max(LEAST_WAIT);
        while !holds().await? && Instant::now() < deadline {
            sleep(LOOK_EVERY).await;
        }
        Ok(())
    }
}

/// Workloads without pods, whose controllers write their status all the same.
fn idle_workloads() -> [(&'static str, &'static str, Value); 5] {
    let selecting = |name: &str| {
        let (labels, mut template) = (json!({"fleetwake.io/check": name}), pod("Always"));
        template["metadata"] = json!({"labels": labels});
        json!({"selector": {"matchLabels": labels}, "template": template})
    };
    let empty = |name| {
        let mut spec = selecting(name);
        spec["replicas"] = 0.into();
        spec
    };
    [
        ("apps/v1", "Deployment", empty("deployment")),
        ("apps/v1", "ReplicaSet", empty("replicaset")),
        ("apps/v1", "StatefulSet", empty("statefulset")),
        ("apps/v1", "DaemonSet", selecting("daemonset")),
        ("batch/v1", "Job", json!({"suspend": true, "template": pod("Never")})),
    ]
}

/// A pod template that fits no node.
fn pod(restart_policy: &str) -> Value {
    let container = json!({"name": "none", "image": "fleetwake.invalid/none:0"});
    let nowhere = json!({"fleetwake.io/check": "no-node"});
    json!({"spec": {"restartPolicy": restart_policy, "nodeSelector": nowhere, "containers": [container]}})
}
