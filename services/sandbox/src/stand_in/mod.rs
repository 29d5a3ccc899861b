//! Fakes the kubelets and workload controllers that sandbox members lack. No Pod is made or run.

mod status;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use anyhow::{Context, Result};
use fleetwake_json::{Value, json};
use fleetwake_schemas::json::Untyped;
use futures::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use tokio::sync::watch;

use self::status::Workload;
use crate::{
    Api, ApiError, Cluster, WatchEvent,
    background::{self, Task},
    object,
};

const WRITES_IN_FLIGHT: usize = 8;
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

/// The capacity of a member's one node, as Kubernetes quantities.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// Such as `8` or `500m`.
    pub cpu: String,
    /// Such as `32Gi`.
    pub memory: String,
    pub pods: u64,
}

impl Capacity {
    pub fn new(cpu: &str, memory: &str, pods: u64) -> Self {
        Self { cpu: cpu.to_owned(), memory: memory.to_owned(), pods }
    }
}

impl Default for Capacity {
    /// More than any test or load fills.
    fn default() -> Self {
        Self::new("10000", "40000Gi", 1_000_000)
    }
}

/// Gives each member a node, and reports its Deployments, StatefulSets and DaemonSets ready, in one status write for
/// each generation. It carries on after a member's outage, and ends when dropped.
pub struct StandIn {
    members: BTreeMap<String, Member>,
}

/// Where a member departs from reporting everything ready.
#[derive(Default)]
struct Script {
    /// The namespaces that get no reports.
    held: BTreeSet<String>,
    failing_images: Vec<String>,
    /// How many reports of a Deployment come before its last, and the pause after each.
    steps: (usize, Duration),
}

struct Member {
    api: Api,
    script: watch::Sender<Script>,
    _reporters: Vec<Task>,
}

impl StandIn {
    /// Starts on these members. Their nodes exist on return.
    pub async fn start(members: &[Cluster], capacity: &Capacity) -> Result<Self> {
        let mut stand_in = Self { members: BTreeMap::new() };
        for cluster in members {
            let (api, script) = (cluster.api().clone(), watch::Sender::default());
            let reporters =
                Workload::ALL.map(|kind| background::spawn(report_forever(api.clone(), kind, script.subscribe())));
            let member = Member { api, script, _reporters: reporters.into_iter().collect::<Result<_>>()? };
            stand_in.members.insert(cluster.name.clone(), member);
            stand_in.resize(&cluster.name, capacity).await?;
        }
        Ok(stand_in)
    }

    /// Sets the capacity of a member's node.
    pub async fn resize(&self, member: &str, capacity: &Capacity) -> Result<()> {
        let (api, node) = (&self.member(member)?.api, object("v1", "Node", "", "stand-in"));
        if api.get(&node).await?.is_none() {
            api.create(&node).await?;
            // Admission taints a new node as not ready, and the controller that would undo that does not run.
            api.patch(&node, &json!({"spec": {"taints": null}})).await?;
        }
        api.patch_subresource(&node, "status", &json!({"status": status::node(capacity, Timestamp::now())})).await?;
        Ok(())
    }

    /// Stops reporting on a member's namespace, so that its new and changed workloads stay unready.
    pub fn hold(&self, member: &str, namespace: &str) -> Result<()> {
        self.member(member)?.script.send_if_modified(|script| script.held.insert(namespace.to_owned()));
        Ok(())
    }

    /// Reports what was held, and all that follows.
    pub fn release(&self, member: &str, namespace: &str) -> Result<()> {
        self.member(member)?.script.send_if_modified(|script| script.held.remove(namespace));
        Ok(())
    }

    /// From now on, the pods of a workload that changes to one of these images never turn ready, on any member.
    pub fn fail_images(&self, images: &[String]) {
        self.members.values().for_each(|it| it.script.send_modify(|script| script.failing_images = images.to_vec()));
    }

    /// From now on, a Deployment rolls out in this many status writes, on any member.
    pub fn report_in_steps(&self, reports: usize, pause: Duration) {
        let steps = (reports.saturating_sub(1), pause);
        self.members.values().for_each(|it| it.script.send_modify(|script| script.steps = steps));
    }

    fn member(&self, name: &str) -> Result<&Member> {
        self.members.get(name).with_context(|| format!("the stand-in has no member {name:?}"))
    }
}

async fn report_forever(api: Api, kind: Workload, mut script: watch::Receiver<Script>) {
    loop {
        if let Err(error) = report(&api, kind, &mut script).await {
            tracing::debug!(%error, "the stand-in will watch again");
        }
        tokio::time::sleep(RECONNECT_PAUSE).await;
    }
}

/// Follows one watch. The next one starts with every object, so nothing needs to be remembered after a failure.
async fn report(api: &Api, kind: Workload, script: &mut watch::Receiver<Script>) -> Result<(), ApiError> {
    let mut events = api.watch("apps/v1", &format!("{kind:?}"), "").await?;
    let (mut backlog, mut writes) = (Backlog::default(), FuturesUnordered::new());
    loop {
        let (steps, pause) = script.borrow().steps;
        // A rollout in steps spends its time waiting, so any number of them may run at once.
        while writes.len() < WRITES_IN_FLIGHT || steps > 0 {
            let Some(workload) = backlog.take(&script.borrow().held) else { break };
            let status = kind.status(&workload, &script.borrow().failing_images, Timestamp::now());
            let earlier = kind.steps(&status, steps);
            writes.push(async move {
                for step in earlier {
                    write_status(api, workload.clone(), step).await?;
                    tokio::time::sleep(pause).await;
                }
                write_status(api, workload, status).await
            });
        }
        tokio::select! {
            event = events.next() => match event {
                Some(event) => backlog.note(event?),
                None => return Ok(()),
            },
            Some(written) = writes.next() => backlog.finish(&written?),
            Ok(()) = script.changed() => {}
        }
    }
}

async fn write_status(api: &Api, workload: Value, status: Value) -> Result<Value, ApiError> {
    // The UID keeps this from reaching a successor of the same name.
    let patch = json!({"metadata": {"uid": workload.meta("uid")}, "status": status});
    match api.patch_subresource(&workload, "status", &patch).await {
        Err(error) if !matches!(error.code(), Some(404 | 409 | 422)) => Err(error),
        _ => Ok(workload),
    }
}

/// The workloads that await a report, by UID.
#[derive(Default)]
struct Backlog {
    /// In order of arrival.
    waiting: Vec<Value>,
    /// Reports for one workload go one at a time, so that an older one cannot land last.
    writing: BTreeSet<String>,
    /// The generation last queued, because an event from before the report may still arrive after it.
    queued: HashMap<String, i64>,
}

impl Backlog {
    fn note(&mut self, WatchEvent { is_deleted, object }: WatchEvent) {
        let id = object.meta("uid").to_owned();
        let is_due = !is_deleted && object["status"]["observedGeneration"] != object.generation();
        if is_due && self.queued.get(&id) == Some(&object.generation()) {
            return;
        }
        if self.queued.remove(&id).is_some() {
            self.waiting.retain(|workload| workload.meta("uid") != id);
        }
        if is_due {
            self.queued.insert(id, object.generation());
            self.waiting.push(object);
        }
    }

    fn take(&mut self, held: &BTreeSet<String>) -> Option<Value> {
        let position = self.waiting.iter().position(|workload| {
            !held.contains(workload.meta("namespace")) && !self.writing.contains(workload.meta("uid"))
        })?;
        let workload = self.waiting.remove(position);
        self.writing.insert(workload.meta("uid").to_owned());
        Some(workload)
    }

    fn finish(&mut self, workload: &Value) {
        self.writing.remove(workload.meta("uid"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unready(generation: i64) -> WatchEvent {
        let object = json!({"metadata": {"uid": "u", "namespace": "shop", "generation": generation}});
        WatchEvent { is_deleted: false, object }
    }

    #[test]
    fn each_generation_is_reported_once_and_in_order() {
        let (mut backlog, none) = (Backlog::default(), BTreeSet::new());
        backlog.note(unready(1));
        let first = backlog.take(&none).unwrap();
        [1, 2, 3].into_iter().for_each(|generation| backlog.note(unready(generation)));
        assert_eq!(backlog.take(&none), None);
        backlog.finish(&first);
        let newest = backlog.take(&none).unwrap();
        assert_eq!(newest.generation(), 3);
        backlog.finish(&newest);
        backlog.note(unready(3));
        assert_eq!(backlog.take(&none), None);
    }
}
