//! The scheduler as the engine drives it, against a hub of one binding.

mod failover;
mod input_reconcilers;
mod moves;
mod nodes;
mod outages;
mod placement;
mod properties;
mod records;
mod runs;

use fleetwake_events::{Action, Change, Decision, Fleet, KubeEvent, Pace, Refusal, Target, Write};
use fleetwake_fixture::{Fixture, Reply, Run, Server};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{Binding, Reference, condition, json::to_json};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use crate::{SERVICE, replay};

struct Hub {
    fleet: Fleet,
    binding: Value,
    now: Timestamp,
    kube_events: Vec<KubeEvent>,
}

/// A ready cluster with capacity for `cpus` replicas.
fn cluster(name: &str, cpus: i64) -> Value {
    json!({
        "apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": name},
        "spec": {"syncMode": "Push"},
        "status": {
            "conditions": [{"type": "Ready", "status": "True"}],
            "apiEnablements": [
                {"groupVersion": "apps/v1", "resources": [{"name": "deployments", "kind": "Deployment"}]},
                {"groupVersion": "batch/v1", "resources": [{"name": "jobs", "kind": "Job"}]},
                {"groupVersion": "v1", "resources": [
                    {"name": "services", "kind": "Service"}, {"name": "claims", "kind": "PersistentVolumeClaim"},
                ]},
            ],
            "resourceSummary": {"allocatable": {"cpu": cpus, "pods": 1_000_000}},
        },
    })
}

fn merged(mut object: Value, patch: Value) -> Value {
    object.merge(&patch);
    object
}

fn weighted(weights: &[(&str, i64)]) -> Value {
    let entry = |(name, weight): &(&str, i64)| json!({"targetCluster": {"clusterNames": [name]}, "weight": weight});
    json!({"replicaScheduling": {"weightPreference": {"staticWeightList": weights.iter().map(entry).collect::<Vec<_>>()}}})
}

fn dynamic() -> Value {
    json!({"replicaScheduling": {"weightPreference": {"dynamicWeight": "AvailableReplicas"}}})
}

fn aggregated() -> Value {
    json!({"replicaScheduling": {"replicaDivisionPreference": "Aggregated"}})
}

fn spread(placement: Value, fewest: i64, most: i64) -> Value {
    merged(placement, json!({"spreadConstraints": [{"minGroups": fewest, "maxGroups": most}]}))
}

fn groups(names: &[&str]) -> Value {
    let term = |name: &&str| json!({"affinityName": name, "clusterNames": [name]});
    json!({"clusterAffinities": names.iter().map(term).collect::<Vec<_>>()})
}

fn on(names: &[&str]) -> Value {
    json!({"clusterAffinity": {"clusterNames": names}})
}

fn tainted(effect: &str) -> Value {
    json!({"spec": {"taints": [{"key": "repair", "effect": effect}]}})
}

fn ready(status: &str) -> Value {
    json!({"status": {"conditions": [{"type": "Ready", "status": status}]}})
}

impl Hub {
    /// Clusters `a`, `b` and so on with these capacities, and a Deployment whose replicas need one CPU each.
    fn new(room: &[i64], replicas: i64, placement: Value) -> Self {
        let binding = json!({
            "apiVersion": "work.karmada.io/v1alpha2", "kind": "ResourceBinding",
            "metadata": {
                "namespace": "shop", "name": "web-deployment", "uid": "u", "resourceVersion": "1", "generation": 1,
                "labels": {"propagationpolicy.karmada.io/permanent-id": "p"},
            },
            "spec": {
                "resource": {"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "shop", "name": "web"},
                "replicas": replicas, "replicaRequirements": {"resourceRequest": {"cpu": "1"}}, "placement": placement,
            },
        });
        let now = "2030-01-01T00:00:00Z".parse().unwrap();
        let mut hub = Self { fleet: Fleet::default(), binding, now, kube_events: Vec::new() };
        for (name, cpus) in ('a'..).zip(room) {
            hub.put(&cluster(&name.to_string(), *cpus));
        }
        hub
    }

    fn put(&mut self, input: &Value) -> Change {
        self.fleet.set(&Reference::of(input), Some(input)).unwrap()
    }

    fn edit_cluster(&mut self, name: &str, patch: Value) -> Change {
        self.put(&merged(to_json(&self.fleet.clusters[name]), patch))
    }

    fn edit(&mut self, patch: Value) {
        let before = self.binding["spec"].clone();
        self.binding.merge(&patch);
        if self.binding["spec"] != before {
            self.binding["metadata"]["generation"] = (self.typed().metadata.generation + 1).into();
        }
    }

    fn scale(&mut self, replicas: i64) -> String {
        self.edit(json!({"spec": {"replicas": replicas}}));
        self.placed()
    }

    /// Replaces the placement rules, and gives the result.
    fn move_to(&mut self, placement: Value) -> String {
        self.binding["spec"]["placement"] = Value::Null;
        self.edit(json!({"spec": {"placement": placement}}));
        self.placed()
    }

    fn wait(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
    }

    fn typed(&self) -> Binding {
        Binding::deserialize(&self.binding).unwrap()
    }

    fn start(&self, key: &Reference, object: &Value) -> Run {
        let logged = [(Target::of(object), object.clone())].into();
        Fixture { now: self.now, fleet: self.fleet.clone(), logged, ..Fixture::default() }.start(SERVICE, key)
    }

    fn run(&self) -> Run {
        self.start(&self.typed().reference(), &self.binding)
    }

    fn decide(&self) -> Decision {
        self.run().decide().unwrap().decision
    }

    fn explain(&self) -> Decision {
        self.run().decide().unwrap().explained
    }

    /// The second decision, when the first one's requests get this answer.
    fn decide_after(&self, mut answer: Canned) -> Decision {
        let mut run = self.run();
        run.step(&mut answer);
        run.decide().unwrap().decision
    }

    /// Reconciles the binding once, and gives each step's writes. Replaying a step must give the same.
    fn reconcile(&mut self) -> Vec<Vec<Write>> {
        let (mut run, mut steps) = (self.run(), Vec::new());
        while let (before, Some(step)) = (self.typed(), run.step(self)) {
            let Decision { writes, inputs, reservation, kube_events, .. } = step.decision;
            inputs.inspect(|inputs| assert_eq!(replay(inputs).unwrap().writes, writes));
            if let Some((reservation, again)) = reservation.zip(step.once_reserved) {
                // What was reserved in a cluster that it leaves is forgotten, which may change a second answer.
                let leaves = before.spec.clusters.iter().any(|target| !reservation.taken.contains_key(&target.name));
                assert!(leaves || (again.reservation.is_none() && again.writes == writes), "{again:?}");
            }
            self.kube_events.extend(kube_events);
            steps.push(writes);
        }
        self.fleet.reservations = run.engine.fleet().reservations.clone();
        steps
    }

    fn settle(&mut self) -> Vec<Write> {
        let writes = self.reconcile().concat();
        assert!(writes.len() < 5 && self.reconcile().concat().is_empty(), "it never settles: {writes:#?}");
        writes
    }

    /// Settles, and gives the placement as `a2 b1`, with `-c` for a cluster that is being left.
    fn placed(&mut self) -> String {
        self.settle();
        let spec = self.typed().spec;
        let mut all: Vec<_> =
            spec.clusters.iter().map(|target| format!("{}{}", target.name, target.replicas)).collect();
        all.sort();
        all.extend(spec.graceful_eviction_tasks.iter().map(|task| format!("-{}", task.from_cluster)));
        all.join(" ")
    }

    fn condition(&self, kind: &str) -> fleetwake_schemas::Condition {
        condition::find(&self.typed().status.conditions, kind).cloned().unwrap_or_default()
    }

    /// Reports as the aggregator does: each cluster's health and ready replicas, and the generation that they are
    /// about.
    fn report(&mut self, copies: &[(&str, &str, i64)], generation: Option<i64>) {
        let entry = |(name, health, count): &(&str, &str, i64)| {
            let status = json!({"replicas": count, "readyReplicas": count, "job": {"id": "j7"}});
            json!({"clusterName": name, "applied": true, "health": health, "status": status})
        };
        let mut conditions = self.typed().status.conditions;
        let applied = fleetwake_schemas::Condition::new(condition::FULLY_APPLIED, true, Default::default(), "");
        condition::set(
            &mut conditions,
            fleetwake_schemas::Condition { observed_generation: generation, ..applied },
            self.now,
        );
        let copies: Vec<_> = copies.iter().map(entry).collect();
        self.edit(json!({"status": {"aggregatedStatus": copies, "conditions": conditions}}));
    }

    /// Reports each cluster's health and whole status, about the placement as it is now.
    fn report_statuses(&mut self, copies: &[(&str, &str, Value)]) -> String {
        self.report_current(&[]);
        let entry = |(name, health, status): &(&str, &str, Value)| json!({"clusterName": name, "applied": true, "health": health, "status": status});
        self.edit(json!({"status": {"aggregatedStatus": Value::from_iter(copies.iter().map(entry))}}));
        self.placed()
    }

    fn after_report(&mut self, copies: &[(&str, &str, i64)]) -> String {
        self.report_current(copies);
        self.placed()
    }

    fn report_current(&mut self, copies: &[(&str, &str, i64)]) {
        self.report(copies, Some(self.typed().metadata.generation));
    }
}

impl Server for Hub {
    fn read(&self, target: &Target) -> Option<Value> {
        (*target == Target::of(&self.binding)).then(|| self.binding.clone())
    }

    fn write(&mut self, write: &Write) -> Reply {
        let (Action::Patch(patch) | Action::PatchStatus(patch)) = &write.action else { panic!("{write:?}") };
        self.edit(patch.clone());
        Reply::Written(Some(self.binding.clone()))
    }
}

/// A hub that has one answer to everything.
enum Canned {
    Finds(Value),
    Refuses(Refusal),
}

impl Server for Canned {
    fn read(&self, _: &Target) -> Option<Value> {
        if let Self::Finds(object) = self { Some(object.clone()) } else { None }
    }

    fn write(&mut self, write: &Write) -> Reply {
        if let Self::Refuses(refusal) = self { Reply::Refused(refusal.clone()) } else { panic!("{write:?}") }
    }
}

fn paces(writes: &[Write]) -> Vec<(&str, Pace)> {
    writes.iter().map(|write| (write.action.verb(), write.pace)).collect()
}
