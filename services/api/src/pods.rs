//! A workload's pods and Events on its members. A pod counts only if its controllers lead to Fleetwake's copy.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use fleetwake_events::{Address, Reason, Target};
use fleetwake_json::Value;
use fleetwake_planner::counted;
use fleetwake_runtime::{
    api::{Api, escape},
    members::Members,
};
use fleetwake_schemas::{Cluster, Kind, Meta, ReasonCode, json::Untyped, keys::label};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use serde::Deserialize;

use crate::{
    clusters,
    model::{List, Pod, PodEvent},
};

/// Kept short, because a person is waiting and may well be asking because a member is down.
const MEMBER_DEADLINE: Duration = Duration::from_secs(5);
const CLUSTERS_AT_ONCE: usize = 64;
/// A CronJob's pods are two owners away, and an operator's rarely more than three.
const MOST_OWNERS: usize = 4;

/// What belongs to a workload on one member.
pub(crate) struct Family {
    pub api: Api,
    pub pods: Vec<Value>,
    /// The copy, its pods, and the controllers between them.
    uids: HashSet<String>,
}

impl Family {
    pub async fn read(members: &Members, cluster: &Cluster, workload: &Target) -> Result<Self> {
        clusters::ensure_reachable(cluster)?;
        let read = async { Self::read_from(members.api(cluster).await?, &cluster.metadata.name, workload).await };
        tokio::time::timeout(MEMBER_DEADLINE, read)
            .await
            .ok()
            .with_context(|| format!("no answer within {MEMBER_DEADLINE:?}"))?
    }

    async fn read_from(api: Api, cluster: &str, workload: &Target) -> Result<Self> {
        let mut family = Self { api, pods: Vec::new(), uids: HashSet::new() };
        // An object of the member's own may have the name, and then Fleetwake has refused to touch it.
        let is_ours = |copy: &Value| {
            copy.label(label::MANAGED) == Some("true")
                && Address::of(Some(cluster), copy).is_some_and(|address| address.key == workload.identity())
        };
        let copy = family.api.get(workload).await?.filter(is_ours);
        let Some(copy) = copy.filter(|_| !workload.namespace.is_empty()) else { return Ok(family) };
        family.uids.insert(copy.meta("uid").into());
        if copy.api_version() == "v1" && copy.kind() == "Pod" {
            family.pods.push(copy);
            return Ok(family);
        }
        let labels = copy["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
        let selector: Vec<_> = labels.filter_map(|(key, value)| Some(format!("{key}={}", value.as_str()?))).collect();
        let mut owners = HashMap::new();
        for pod in family.list(&workload.namespace, "pods", &selector.join(",")).await? {
            if family.adopt(&pod, &mut owners).await? {
                family.pods.push(pod);
            }
        }
        Ok(family)
    }

    async fn list(&self, namespace: &str, resource: &str, selector: &str) -> Result<Vec<Value>> {
        let (mut all, mut next) = (Vec::new(), String::new());
        loop {
            let query = format!("labelSelector={}&limit=500&continue={}", escape(selector), escape(&next));
            let page: Value =
                self.api.read(&format!("/api/v1/namespaces/{}/{resource}?{query}", escape(namespace))).await?;
            all.extend_from_slice(page["items"].items());
            next = page.meta("continue").into();
            if next.is_empty() {
                return Ok(all);
            }
        }
    }

    /// Whether a pod's controllers lead to the copy. `owners` keeps those that were read, by UID.
    async fn adopt(&mut self, pod: &Value, owners: &mut HashMap<String, Option<Meta>>) -> Result<bool> {
        let (mut meta, mut chain) = (Meta::of(pod), Vec::new());
        for _ in 0..MOST_OWNERS {
            chain.push(meta.uid.clone());
            let Some(owner) = meta.owner_references.iter().find(|owner| owner.controller) else { break };
            if self.uids.contains(&owner.uid) {
                self.uids.extend(chain);
                return Ok(true);
            }
            if !owners.contains_key(&owner.uid) {
                let target = Target::hub(Kind::new(&owner.api_version, &owner.kind), &meta.namespace, &owner.name);
                let found = self.api.get(&target).await?.as_ref().map(Meta::of);
                owners.insert(owner.uid.clone(), found.filter(|found| found.uid == owner.uid));
            }
            let Some(next) = owners[&owner.uid].clone() else { break };
            meta = next;
        }
        Ok(false)
    }
}

/// Asks all clusters at once. One that fails costs only a warning.
async fn gather<'a, T: Send>(
    kind: &str,
    clusters: Vec<Arc<Cluster>>,
    ask: impl Fn(Arc<Cluster>) -> BoxFuture<'a, Result<Vec<T>>>,
) -> List<T> {
    let asking: Vec<_> = clusters.iter().cloned().map(ask).collect();
    let answers: Vec<_> = stream::iter(asking).buffered(CLUSTERS_AT_ONCE).collect::<Vec<_>>().boxed().await;
    let mut list = List::new(kind, Vec::new());
    for (cluster, answer) in clusters.iter().zip(answers) {
        match answer {
            Ok(items) => list.items.extend(items),
            Err(error) => list.warnings.push(format!("{}: {error:#}", cluster.metadata.name)),
        }
    }
    list
}

pub(crate) async fn list(members: &Members, clusters: Vec<Arc<Cluster>>, workload: &Target) -> List<Pod> {
    gather("PodList", clusters, |cluster| {
        Box::pin(async move {
            let family = Family::read(members, &cluster, workload).await?;
            Ok(family.pods.iter().map(|pod| describe(&cluster.metadata.name, pod)).collect())
        })
    })
    .await
}

pub(crate) async fn events(members: &Members, clusters: Vec<Arc<Cluster>>, workload: &Target) -> List<PodEvent> {
    let mut list = gather("EventList", clusters, |cluster| {
        Box::pin(async move {
            let mut family = Family::read(members, &cluster, workload).await?;
            if family.uids.is_empty() {
                return Ok(Vec::new());
            }
            // A ReplicaSet that cannot create its pods, as under a quota, says why only in its own Events.
            if workload.kind.kind == "Deployment" {
                let sets = Target::hub(Kind::new("apps/v1", "ReplicaSet"), &workload.namespace, "");
                let sets = Target { query: Some(fleetwake_events::Query::Matching(String::new())), ..sets };
                let sets = tokio::time::timeout(MEMBER_DEADLINE, family.api.get(&sets)).await??.unwrap_or_default();
                let is_owned = |set: &Meta| set.owner_references.iter().any(|owner| family.uids.contains(&owner.uid));
                let owned: Vec<_> = sets.items().iter().map(Meta::of).filter(is_owned).map(|set| set.uid).collect();
                family.uids.extend(owned);
            }
            let all = tokio::time::timeout(MEMBER_DEADLINE, family.list(&workload.namespace, "events", "")).await??;
            let is_own =
                |it: &&Value| it["involvedObject"]["uid"].as_str().is_some_and(|uid| family.uids.contains(uid));
            Ok(all.iter().filter(is_own).map(|event| describe_event(&cluster.metadata.name, event)).collect())
        })
    })
    .await;
    list.items.sort_by_key(|event| event.last_seen);
    list
}

/// Why the pods are not ready, once for each cluster and cause.
pub(crate) async fn causes(members: &Members, clusters: Vec<Arc<Cluster>>, workload: &Target) -> Vec<Reason> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let List { items, warnings, .. } = list(members, clusters, workload).await;
    for pod in items {
        if !pod.ready && !["Completed", "Terminating"].contains(&pod.status.as_str()) {
            groups.entry((pod.cluster.clone(), pod.status.clone())).or_default().push(pod);
        }
    }
    let reason = |((cluster, status), pods): ((String, String), Vec<Pod>)| {
        let who = if let [one] = &pods[..] { format!("pod {}", one.name) } else { counted(pods.len(), "pod") };
        let why = Some(pods[0].message.as_str()).filter(|it| !it.is_empty()).unwrap_or("not ready");
        let code = if status == "Running" { "NotReady" } else { &status };
        Reason { code: code.into(), cluster: Some(cluster), message: format!("{who}: {why}") }
    };
    let unread = |warning: String| Reason {
        code: ReasonCode::NotExplained,
        cluster: None,
        message: format!("cannot read the pods on {warning}"),
    };
    groups.into_iter().map(reason).chain(warnings.into_iter().map(unread)).collect()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub(crate) fn describe(cluster: &str, pod: &Value) -> Pod {
    let (status, containers) = (&pod["status"], pod["spec"]["containers"].items());
    let (inits, mains) = (status["initContainerStatuses"].items(), status["containerStatuses"].items());
    let condition =
        |name: &str| status["conditions"].items().iter().find(|it| it["type"] == name).unwrap_or(&Value::Null);
    let trouble = inits.iter().chain(mains).find_map(|container| {
        let (waiting, ended) = (&container["state"]["waiting"], &container["state"]["terminated"]);
        let is_stuck = waiting["reason"].is_string() && waiting["reason"] != "PodInitializing";
        is_stuck.then_some(waiting).or(Some(ended).filter(|ended| ended.is_object() && ended["exitCode"] != 0))
    });
    let (state, message) = match trouble {
        _ if pod.is_terminating() => ("Terminating".into(), String::new()),
        _ if status["reason"].is_string() => (text(&status["reason"]), text(&status["message"])),
        Some(trouble) => (trouble["reason"].as_str().unwrap_or("Error").into(), text(&trouble["message"])),
        None if status["phase"] == "Succeeded" => ("Completed".into(), String::new()),
        None if condition("PodScheduled")["status"] == "False" => {
            ("FailedScheduling".into(), text(&condition("PodScheduled")["message"]))
        }
        None => (text(&status["phase"]), text(&condition("Ready")["message"])),
    };
    Pod {
        cluster: cluster.into(),
        name: pod.meta("name").into(),
        status: state,
        message,
        ready: condition("Ready")["status"] == "True",
        ready_containers: mains.iter().filter(|it| it["ready"] == true).count(),
        restarts: inits.iter().chain(mains).filter_map(|it| it["restartCount"].as_i64()).sum(),
        created: Meta::of(pod).creation_timestamp,
        node: text(&pod["spec"]["nodeName"]),
        ip: text(&status["podIP"]),
        containers: containers.iter().map(|it| text(&it["name"])).collect(),
        images: containers.iter().map(|it| text(&it["image"])).collect(),
    }
}

fn describe_event(cluster: &str, event: &Value) -> PodEvent {
    let times = [
        &event["series"]["lastObservedTime"],
        &event["lastTimestamp"],
        &event["eventTime"],
        &event["metadata"]["creationTimestamp"],
    ];
    let about = &event["involvedObject"];
    PodEvent {
        cluster: cluster.into(),
        uid: event.meta("uid").into(),
        object: format!("{}/{}", about.kind(), text(&about["name"])),
        r#type: text(&event["type"]),
        reason: text(&event["reason"]),
        message: text(&event["message"]),
        count: event["series"]["count"].as_i64().or(event["count"].as_i64()).unwrap_or(1),
        last_seen: times.into_iter().find_map(|time| Deserialize::deserialize(time).ok()),
    }
}
