//! A member's nodes and pods, each kept as no more than its resources.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use fleetwake_events::Fleet;
use fleetwake_interpreter::Interpreter;
use fleetwake_runtime::{
    api::{Error, Observed, Selector},
    retry::Backoff,
};
use fleetwake_schemas::{
    Kind, Quantity, RefHash, Resources,
    cluster::{ClusterStatus, NodeSummary, ResourceSummary},
    json::Untyped,
    quantity::add_resources,
};
use futures::StreamExt;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::source::Source;

/// How long the first status waits for the lists, so that a small cluster turns Ready with its capacity.
const FIRST_LIST_PATIENCE: Duration = Duration::from_secs(3);

/// A node's or pod's resources, and whether the node is ready or the pod has a node.
type Share = (Resources, bool);
/// By UID; `None` before the first list.
type Shares = Option<HashMap<RefHash, Share>>;

pub(super) struct Capacity {
    nodes: watch::Receiver<Shares>,
    pods: watch::Receiver<Shares>,
    _following: [AbortOnDropHandle<()>; 2],
}

impl Capacity {
    pub(super) fn follow(source: &Arc<Source>) -> Self {
        let follow = |kind, selector, share| {
            let (shares, receiver) = watch::channel(None);
            let tally = Tally { source: Arc::clone(source), kind: Kind::known("v1", kind), selector, share, shares };
            (receiver, AbortOnDropHandle::new(tokio::spawn(tally.follow())))
        };
        let nodes = follow("Node", Selector::default(), node_share as fn(&Value) -> Share);
        let pods = follow("Pod", Selector::fields("status.phase!=Succeeded,status.phase!=Failed"), pod_share);
        Self { nodes: nodes.0, pods: pods.0, _following: [nodes.1, pods.1] }
    }

    /// Leaves the summaries as they are until both kinds have been listed.
    pub(super) async fn refresh(&mut self, status: &mut ClusterStatus) {
        for shares in [&mut self.nodes, &mut self.pods] {
            let _ = tokio::time::timeout(FIRST_LIST_PATIENCE, shares.wait_for(Option::is_some)).await;
        }
        let (Some(nodes), Some(pods)) = (&*self.nodes.borrow(), &*self.pods.borrow()) else { return };
        let ready_num = nodes.values().filter(|(_, is_ready)| *is_ready).count() as i32;
        status.node_summary = Some(NodeSummary { total_num: nodes.len() as i32, ready_num, ..Default::default() });
        let mut summary = ResourceSummary::default();
        nodes.values().for_each(|(resources, _)| add_resources(&mut summary.allocatable, resources, 1));
        for (requests, has_node) in pods.values() {
            add_resources(if *has_node { &mut summary.allocated } else { &mut summary.allocating }, requests, 1);
        }
        status.resource_summary = Some(summary);
    }
}

fn node_share(node: &Value) -> Share {
    let is_ready = node["status"]["conditions"]
        .items()
        .iter()
        .any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
    (Resources::deserialize(&node["status"]["allocatable"]).unwrap_or_default(), is_ready)
}

fn pod_share(pod: &Value) -> Share {
    let needs =
        Interpreter::new(&Fleet::default()).replicas(pod).ok().flatten().and_then(|replicas| replicas.requirements);
    let mut requests = needs.map(|needs| needs.resource_request).unwrap_or_default();
    requests.insert("pods".into(), Quantity::units(1));
    (requests, pod["spec"]["nodeName"].as_str().is_some_and(|node| !node.is_empty()))
}

struct Tally {
    source: Arc<Source>,
    kind: Kind,
    selector: Selector,
    share: fn(&Value) -> Share,
    shares: watch::Sender<Shares>,
}

impl Tally {
    async fn follow(self) {
        let (mut backoff, mut last_error) = (Backoff::up_to(Duration::from_secs(10)), None);
        loop {
            let ended = tokio::select! {
                ended = self.list_and_watch() => ended.err(),
                () = self.source.recovered.notified() => None,
            };
            match &ended {
                None => backoff.reset(),
                Some(error @ Error::Refused { code: 403, .. }) if last_error != ended => {
                    tracing::warn!(
                        cluster = self.source.name(),
                        error = error.to_string(),
                        "cannot measure the cluster's capacity"
                    );
                }
                Some(_) => {}
            }
            last_error = ended;
            backoff.wait().await;
        }
    }

    async fn list_and_watch(&self) -> Result<(), Error> {
        let id = |object: &Value| RefHash::of_bytes(object.meta("uid").as_bytes());
        let api = self.source.api().await?;
        let resource = api
            .resource(&self.kind)
            .await?
            .ok_or_else(|| Error::Unreachable(format!("{} is not served", self.kind)))?;
        let (mut listed, mut next) = (HashMap::new(), String::new());
        let version = loop {
            let page = api.page(&resource, &self.selector, &next).await?;
            listed.extend(page.objects.iter().map(|object| (id(object), (self.share)(object))));
            if page.next.is_empty() {
                break page.resource_version;
            }
            next = page.next;
        };
        self.shares.send_replace(Some(listed));
        let mut changes = pin!(api.watch(&resource, &self.selector, &version).await?);
        while let Some(observed) = changes.next().await.transpose()? {
            self.shares.send_modify(|shares| match (observed, shares) {
                (Observed::Changed(object), Some(shares)) => drop(shares.insert(id(&object), (self.share)(&object))),
                (Observed::Deleted(object), Some(shares)) => drop(shares.remove(&id(&object))),
                _ => {}
            });
        }
        Ok(())
    }
}
