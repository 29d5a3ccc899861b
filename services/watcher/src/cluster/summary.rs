//! From a member's nodes, pods and quotas to its capacity.

use std::collections::{HashMap, HashSet};

use fleetwake_events::{
    Event, Fleet,
    capacity::{Capacity, MAX_BYTES, Quota},
    envelope::Body,
    nodes::{NAME_KEY, Nodes, Offer, Traits},
};
use fleetwake_interpreter::Interpreter;
use fleetwake_json::Value;
use fleetwake_schemas::{
    Quantity, RefHash, Resources, Time,
    cluster::ResourceSummary,
    json::{Untyped, to_json},
    meta::Strings,
    pod_rules::{Exclusion, exclusions},
    quantity::add_resources,
};
use jiff::Timestamp;
use serde::Deserialize;

use super::{
    quotas,
    stuck::{self, Replica},
};

pub(super) struct Node {
    name: RefHash,
    allocatable: Resources,
    traits: Traits,
    pub is_ready: bool,
    /// Whether it takes new pods.
    is_open: bool,
}

impl Node {
    pub(super) fn read(node: &Value) -> Self {
        let mut conditions = node["status"]["conditions"].items().iter();
        let is_ready = conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
        let mut labels = Strings::deserialize(&node["metadata"]["labels"]).unwrap_or_default();
        labels.insert(NAME_KEY.to_owned(), node.meta("name").to_owned());
        Self {
            name: RefHash::of_bytes(node.meta("name").as_bytes()),
            allocatable: Resources::deserialize(&node["status"]["allocatable"]).unwrap_or_default(),
            traits: Traits::new(&labels, &Vec::deserialize(&node["spec"]["taints"]).unwrap_or_default()),
            is_ready,
            is_open: is_ready && node["spec"]["unschedulable"] != true,
        }
    }
}

pub(super) struct Pod {
    requests: Resources,
    exclusions: Vec<Exclusion>,
    node: Option<RefHash>,
    /// Whether the member's scheduler has turned it down, or is held back from it by a gate.
    is_refused: bool,
    replica: Option<Replica>,
}

impl Pod {
    pub(super) fn read(pod: &Value) -> Self {
        let needs =
            Interpreter::new(&Fleet::default()).replicas(pod).ok().flatten().and_then(|replicas| replicas.requirements);
        let mut requests = needs.map(|needs| needs.resource_request).unwrap_or_default();
        requests.insert("pods".into(), Quantity::units(1));
        let node = pod["spec"]["nodeName"].as_str().filter(|node| !node.is_empty());
        let mut conditions = pod["status"]["conditions"].items().iter().filter(|_| node.is_none());
        let refusal = conditions.find(|it| it["type"] == "PodScheduled" && it["status"] == "False");
        // A nominated pod is about to get a node, from which others are being preempted.
        let refusal = refusal.filter(|_| pod["status"]["nominatedNodeName"].is_null());
        let since = refusal.filter(|it| it["reason"] == "Unschedulable").and_then(|it| {
            Time::deserialize(&it["lastTransitionTime"])
                .or(Time::deserialize(&pod["metadata"]["creationTimestamp"]))
                .ok()
        });
        Self {
            requests,
            exclusions: exclusions(pod, pod.meta("namespace")),
            node: node.map(|node| RefHash::of_bytes(node.as_bytes())),
            is_refused: refusal.is_some(),
            replica: Replica::read(pod, node.is_some(), since),
        }
    }
}

/// All that one member has.
pub(super) struct Census<'a> {
    pub nodes: Vec<&'a Node>,
    pub pods: Vec<&'a Pod>,
    pub quotas: Vec<Quota>,
}

impl Census<'_> {
    /// A node that takes no new pods adds no capacity, and the pods on it do not count against the other nodes.
    pub(super) fn totals(&self) -> ResourceSummary {
        let (mut summary, mut closed) = (ResourceSummary::default(), HashSet::new());
        for node in &self.nodes {
            add_resources(&mut summary.allocatable, &node.allocatable, node.is_open.into());
            closed.extend((!node.is_open).then_some(node.name));
        }
        for pod in &self.pods {
            match pod.node {
                Some(node) if closed.contains(&node) => {}
                Some(_) => add_resources(&mut summary.allocated, &pod.requests, 1),
                None => add_resources(&mut summary.allocating, &pod.requests, 1),
            }
        }
        summary
    }

    /// The record as an event, in as much detail as its limit allows.
    pub(super) fn event(&self, cluster_uid: &str, max_event_bytes: usize) -> Option<Event> {
        let fitting = |record: Capacity| {
            let event = Event::published(&to_json(&record), None, Timestamp::now(), max_event_bytes);
            (event.header.body == Body::Whole && event.payload().len() < MAX_BYTES).then_some(event)
        };
        fitting(self.record(cluster_uid, false)).or_else(|| fitting(self.record(cluster_uid, true))).or_else(|| {
            let mut bare = Capacity { quotas: Vec::new(), ..self.record(cluster_uid, true) };
            bare.nodes.held.clear();
            fitting(bare)
        })
    }

    fn record(&self, cluster_uid: &str, is_coarse: bool) -> Capacity {
        let mut offers = HashMap::new();
        for Node { name, traits, allocatable, is_open, .. } in &self.nodes {
            let free = if *is_open { allocatable.clone() } else { Resources::new() };
            offers.insert(*name, Offer { traits, free, count: (*is_open).into(), held: [].into() });
        }
        let closed_nodes = self.nodes.iter().filter(|node| !node.is_open).count() as i64;
        let mut record = Capacity { cluster_uid: cluster_uid.to_owned(), closed_nodes, ..Capacity::default() };
        for pod in &self.pods {
            match pod.node.map(|node| offers.get_mut(&node)) {
                Some(Some(offer)) => {
                    add_resources(&mut offer.free, &pod.requests, -1);
                    // A pod on a closed node still keeps its like out of the rest of the zone.
                    let held = pod.exclusions.iter().filter(|it| offer.count > 0 || !it.topology_key.is_empty());
                    offer.held.extend(held.map(|it| it.id.as_str()));
                }
                Some(None) => {}
                None if pod.is_refused => add_resources(&mut record.unschedulable, &pod.requests, 1),
                None => add_resources(&mut record.pending, &pod.requests, 1),
            }
        }
        offers.retain(|_, offer| offer.count > 0 || !offer.held.is_empty());
        // The same member must give the same bytes, or it would be published again and again.
        let mut offers = Vec::from_iter(offers);
        offers.sort_by_key(|(name, _)| *name);
        record.nodes = Nodes::new(&Vec::from_iter(offers.into_iter().map(|(_, offer)| offer)), is_coarse);
        record.quotas = self.quotas.iter().filter(|quota| !quota.left.is_empty()).cloned().collect();
        record.quotas.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        record.stuck = stuck::find(self.pods.iter().filter_map(|pod| pod.replica.as_ref()));
        record
    }
}

/// The record that the watcher publishes for a member with these nodes, unfinished pods and ResourceQuotas.
pub fn capacity_event(cluster_uid: &str, nodes: &[Value], pods: &[Value], quotas: &[Value]) -> Option<Event> {
    let (nodes, pods) = (Vec::from_iter(nodes.iter().map(Node::read)), Vec::from_iter(pods.iter().map(Pod::read)));
    let quotas = quotas.iter().map(quotas::read).collect();
    Census { nodes: nodes.iter().collect(), pods: pods.iter().collect(), quotas }.event(cluster_uid, 1 << 20)
}

#[cfg(test)]
mod tests {
    use fleetwake_json::json;

    use super::*;

    fn pod(node: &str, requests: Value) -> Value {
        let spec = json!({"nodeName": node, "containers": [{"resources": {"requests": requests}}]});
        json!({"apiVersion": "v1", "kind": "Pod", "spec": spec})
    }

    #[test]
    fn cordoned_and_unready_nodes_add_no_capacity_and_their_pods_take_none() {
        let nodes =
            [("open", "True", false), ("cordoned", "True", true), ("down", "False", false), ("lost", "Unknown", false)];
        let nodes = nodes.map(|(name, ready, is_cordoned)| {
            let status = json!({"allocatable": {"cpu": "8"}, "conditions": [{"type": "Ready", "status": ready}]});
            Node::read(&json!({"metadata": {"name": name}, "spec": {"unschedulable": is_cordoned}, "status": status}))
        });
        let pods = ["open", "cordoned", "down", ""].map(|node| Pod::read(&pod(node, json!({"cpu": "1"}))));
        let census = Census { nodes: nodes.iter().collect(), pods: pods.iter().collect(), quotas: Vec::new() };
        let one = json!({"cpu": "1", "pods": "1"});
        assert_eq!(json!(census.totals()), json!({"allocatable": {"cpu": "8"}, "allocated": one, "allocating": one}));
        let record = census.record("", false);
        assert_eq!((record.nodes.total("cpu"), record.closed_nodes, json!(record.pending)), (7000, 3, one));
        let closed = Census { nodes: nodes[1..].iter().collect(), pods: Vec::new(), quotas: Vec::new() };
        assert_eq!(json!(closed.totals()), json!({"allocatable": {"cpu": "0"}}));
    }

    #[test]
    fn member_of_5000_different_nodes_stays_under_the_limit_and_loses_detail_only_if_it_must() {
        for (unique_labels, is_exact) in [(1, true), (12, false)] {
            let mut rng = fastrand::Rng::with_seed(1);
            let (mut nodes, mut pods) = (Vec::new(), Vec::new());
            for index in 0..5000 {
                let (name, size) = (format!("ip-10-0-{index}.eu-west-1.compute.internal"), rng.u64(1..=40));
                let mut labels = json!({"kubernetes.io/hostname": name, "zone": format!("z{}", index % 3)});
                (0..25).for_each(|key| labels[format!("example.com/feature-{key}")] = json!(format!("type-{size}")));
                (0..unique_labels).for_each(|key| labels[format!("id-{key}")] = json!(format!("i-{}", rng.u64(..))));
                let allocatable = json!({
                    "cpu": size * 4, "memory": format!("{}Ki", size * 16_123_456), "pods": 110, "hugepages-2Mi": 0,
                    "ephemeral-storage": 95_491_281_146_u64, "nvidia.com/gpu": size % 8,
                });
                let status = json!({"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]});
                nodes.push(json!({"metadata": {"name": name, "labels": labels}, "status": status}));
                let requests = json!({"cpu": format!("{}m", rng.u64(1..4000)), "memory": rng.u64(1..1 << 33)});
                let mut pod = pod(&name, requests);
                pod["spec"]["containers"][0]["ports"] = json!([{"hostPort": 9100}, {"hostPort": 1 + index % 3}]);
                pods.push(pod);
            }
            let event = capacity_event("uid", &nodes, &pods, &[]).unwrap();
            assert!(event.payload().len() < 256 << 10);
            let read: Capacity = event.object().unwrap();
            let name = nodes[7].meta("name").to_owned();
            let named = read.nodes.count_with(&[("kubernetes.io/hostname".to_owned(), name)].into());
            assert_eq!((read.nodes.count_with(&Strings::new()), named), (5000, is_exact.into()));
            let holders = |id| {
                let rows = read.nodes.rows().zip(read.nodes.holding(id)).filter(|(_, has)| *has);
                rows.map(|((pool, row), _)| pool.sizes[row]).sum::<i64>()
            };
            assert_eq!(["9100/TCP", "1/TCP", "4/TCP"].map(holders), [5000, 1667, 0]);
        }
    }
}
