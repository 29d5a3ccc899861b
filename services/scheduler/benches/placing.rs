//! Times placements on one core, with nothing else running: from a binding's event to its patch, reservation and
//! record.
//!
//! `cargo bench -p fleetwake-scheduler -- [CLUSTERS...]`

use std::{error::Error, time::Instant};

use fleetwake_events::{Context, Event, Fleet, Settings, View, sync_status::SyncStatuses};
use fleetwake_scheduler::SERVICE;
use fleetwake_schemas::{Binding, Reference};
use jiff::Timestamp;
use serde_json::{Value, json};

/// As in the `fleetwake` binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BINDINGS: usize = 20_000;

fn main() -> Result<(), Box<dyn Error>> {
    let sizes: Vec<usize> = std::env::args().filter_map(|arg| arg.parse().ok()).collect();
    let (sync_statuses, settings, now) = (&SyncStatuses::default(), &Settings::default(), Timestamp::now());
    let events: Vec<_> = (0..BINDINGS).map(|index| Event::published(&binding(index), None, now, usize::MAX)).collect();
    for clusters in if sizes.is_empty() { vec![10, 100, 1_000] } else { sizes } {
        let mut fleet = Fleet::default();
        for cluster in (0..clusters).map(cluster) {
            fleet.set(&Reference::of(&cluster), Some(&cluster));
        }
        let started = Instant::now();
        for event in &events {
            let binding: Binding = event.object()?;
            let view = View { key: binding.reference(), bindings: vec![binding], ..View::default() };
            let decision =
                (SERVICE.decide)(&view, &Context { fleet: &fleet, sync_statuses, settings, now, explain: false });
            let is_placed = decision.inputs.is_some() && decision.writes.len() == 1;
            if !is_placed || !decision.reservation.is_some_and(|reservation| fleet.reservations.offer(reservation)) {
                return Err(format!("{} was not placed: {:?}", view.key, decision.reasons).into());
            }
        }
        println!("{clusters} clusters: {:.0} placements a second", BINDINGS as f64 / started.elapsed().as_secs_f64());
    }
    Ok(())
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
fn binding(index: usize) -> Value {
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
            "replicaRequirements": {"resourceRequest": {"cpu": "100m", "memory": "64Mi"}},
            "placement": {
                "spreadConstraints": [{"spreadByField": "cluster", "minGroups": 3, "maxGroups": 3}],
                "replicaScheduling": {
                    "replicaSchedulingType": "Divided", "weightPreference": {"dynamicWeight": "AvailableReplicas"},
                },
            },
        },
    })
}
