//! Times placements on one core, with nothing else running: from a binding's event to its patch, reservation and
//! record. Each fleet is timed by its Clusters' totals, and then node by node.
//!
//! `cargo bench -p fleetwake-scheduler -- [--nodes=200] [--bindings=20000] [--shapes=50] [CLUSTERS...]`

use std::{error::Error, time::Instant};

use fleetwake_events::{
    Context, Event, Fleet, Settings, View,
    capacity::Capacity,
    nodes::{NAME_KEY, Nodes, Offer, Traits},
    sync_status::SyncStatuses,
};
use fleetwake_json::{Value, json};
use fleetwake_scheduler::SERVICE;
use fleetwake_schemas::{Binding, Reference};
use jiff::Timestamp;

/// As in the `fleetwake` binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<(), Box<dyn Error>> {
    let sizes: Vec<usize> = std::env::args().filter_map(|arg| arg.parse().ok()).collect();
    let flag = |name, usual| std::env::args().find_map(|arg| arg.strip_prefix(name)?.parse().ok()).unwrap_or(usual);
    let (nodes, bindings, shapes) = (flag("--nodes=", 200), flag("--bindings=", 20_000), flag("--shapes=", 50));
    let event = |index| Event::published(&binding(index, shapes), None, Timestamp::now(), usize::MAX);
    let events: Vec<_> = (0..bindings).map(event).collect();
    for clusters in if sizes.is_empty() { vec![10, 100, 1_000] } else { sizes } {
        let mut fleet = Fleet::default();
        for cluster in (0..clusters).map(cluster) {
            fleet.set(&Reference::of(&cluster), Some(&cluster));
        }
        let by_totals = rate(fleet.clone(), &events)?;
        for index in 0..clusters {
            fleet.set_capacity(&format!("cluster-{index}"), Some(capacity(index, nodes)?));
        }
        let by_nodes = rate(fleet, &events)?;
        println!(
            "{clusters} clusters: {by_totals:.0} placements a second by totals, and {by_nodes:.0} on {nodes} nodes each \
             with {shapes} different pods ({:.0}%)",
            100.0 * by_nodes / by_totals
        );
    }
    Ok(())
}

fn rate(mut fleet: Fleet, events: &[Event]) -> Result<f64, Box<dyn Error>> {
    let (sync_statuses, settings, now) = (&SyncStatuses::default(), &Settings::default(), Timestamp::now());
    let started = Instant::now();
    for event in events {
        let binding: Binding = event.object()?;
        let view = View { key: binding.reference(), bindings: vec![binding], ..View::default() };
        let decision =
            (SERVICE.decide)(&view, &Context { fleet: &fleet, sync_statuses, settings, now, explain: false });
        let is_placed = decision.inputs.is_some() && decision.writes.len() == 1;
        if !is_placed || !decision.reservation.is_some_and(|reservation| fleet.reservations.offer(reservation)) {
            return Err(format!("{} was not placed: {:?}", view.key, decision.reasons).into());
        }
    }
    Ok(events.len() as f64 / started.elapsed().as_secs_f64())
}

/// Nodes in three zones, of which no two have the same free resources, and every tenth is tainted.
fn capacity(cluster: usize, nodes: usize) -> Result<Capacity, serde_json::Error> {
    let (mut rng, mut all) = (fastrand::Rng::with_seed(cluster as u64), Vec::new());
    for index in 0..nodes {
        let (name, zone) = (format!("node-{index}"), format!("zone-{}", index % 3));
        let labels = json!({NAME_KEY: name, "kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "zone": zone});
        let taints = if index % 10 == 9 { json!([{"key": "dedicated", "effect": "NoSchedule"}]) } else { json!([]) };
        let traits = Traits::new(&fleetwake_json::from_value(labels)?, &fleetwake_json::from_value::<Vec<_>>(taints)?);
        let (cpu, memory) = (format!("{}m", rng.u32(1_000..50_000)), format!("{}Mi", rng.u32(4_000..200_000)));
        all.push((
            traits,
            fleetwake_json::from_value(json!({"cpu": cpu, "memory": memory, "pods": rng.u32(50..250)}))?,
        ));
    }
    let (traits, free): (Vec<_>, Vec<_>) = all.into_iter().unzip();
    let offers: Vec<_> =
        traits.iter().zip(free).map(|(traits, free)| Offer { traits, free, count: 1, held: [].into() }).collect();
    Ok(Capacity { nodes: Nodes::new(&offers, false), ..Capacity::default() })
}

/// A ready Cluster that has capacity for the whole load, and serves about as many groups as a real one.
fn cluster(index: usize) -> Value {
    let served = |group: String, kind: &str| json!({"groupVersion": group, "resources": [{"name": "n", "kind": kind}]});
    let mut groups: Vec<_> = (0..20).map(|group| served(format!("group-{group}.example/v1"), "Other")).collect();
    groups.insert(3, served("apps/v1".into(), "Deployment"));
    let room = |cpus: usize| json!({"cpu": cpus, "memory": format!("{}Gi", cpus * 4), "pods": cpus * 10});
    json!({
        "apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "spec": {"syncMode": "Push"},
        "metadata": {"name": format!("cluster-{index}")},
        "status": {
            "conditions": [{"type": "Ready", "status": "True"}], "apiEnablements": groups,
            "resourceSummary": {"allocatable": room(10_000 + index), "allocated": room(5_000)},
        },
    })
}

/// Six replicas, for the three of all clusters that have the most available capacity.
fn binding(index: usize, shapes: usize) -> Value {
    let shape = index % shapes.max(1);
    let claim = (shape % 2 == 1).then(|| json!({"nodeSelector": {"kubernetes.io/os": "linux"}}));
    let (name, uid) = (format!("app-{index}"), format!("00000000-0000-4000-8000-{index:012x}"));
    let template = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name, "uid": uid});
    json!({
        "apiVersion": "work.karmada.io/v1alpha2", "kind": "ResourceBinding",
        "metadata": {
            "namespace": "shop", "name": format!("{name}-deployment"), "uid": uid, "resourceVersion": "1", "generation": 1,
            "ownerReferences": [template], "finalizers": ["karmada.io/binding-controller"],
            "labels": {"propagationpolicy.karmada.io/permanent-id": uid, "resourcebinding.karmada.io/permanent-id": uid},
            "annotations": {"propagationpolicy.karmada.io/name": "all", "propagationpolicy.karmada.io/namespace": "shop"},
        },
        "spec": {
            "resource": template, "replicas": 6,
            "replicaRequirements": {"resourceRequest": {"cpu": "100m", "memory": format!("{}Ki", 65_536 + shape)}, "nodeClaim": claim},
            "placement": {
                "spreadConstraints": [{"spreadByField": "cluster", "minGroups": 3, "maxGroups": 3}],
                "replicaScheduling": {
                    "replicaSchedulingType": "Divided", "weightPreference": {"dynamicWeight": "AvailableReplicas"},
                },
            },
        },
    })
}
