//! The interpreter, through its public API.

mod aggregation;
mod api_server;
mod bundled;
mod copies;
mod custom;
mod sandboxing;
mod scripts;
mod templates;
mod webhooks;

use std::sync::LazyLock;

use fleetwake_events::Fleet;
use fleetwake_interpreter::{Contribution, Counting, Interpreter, Rollup};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{Reference, binding::ClusterReport, json};
use jiff::Timestamp;

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 123);

fn built_in() -> Interpreter<'static> {
    static FLEET: LazyLock<Fleet> = LazyLock::new(Fleet::default);
    Interpreter::new(&FLEET)
}

/// An object of the kind's usual version, with these fields.
fn object(kind: &str, fields: Value) -> Value {
    let api_version = match kind {
        "Deployment" | "StatefulSet" | "ReplicaSet" | "DaemonSet" => "apps/v1",
        "Job" | "CronJob" => "batch/v1",
        "Ingress" => "networking.k8s.io/v1",
        "PodDisruptionBudget" => "policy/v1",
        "HorizontalPodAutoscaler" => "autoscaling/v2",
        "ClusterRole" => "rbac.authorization.k8s.io/v1",
        "ServiceImport" => "multicluster.x-k8s.io/v1alpha1",
        "Pool" => "example.com/v1",
        _ => "v1",
    };
    let mut object = fields;
    object["apiVersion"] = api_version.into();
    object["kind"] = kind.into();
    json::set(&mut object, &["metadata", "name"], "web");
    json::set(&mut object, &["metadata", "namespace"], "shop");
    object
}

/// A fleet with one customization of `kind` for each script, named `c0`, `c1` and so on.
fn scripted(kind: &str, scripts: &[(&str, &str)]) -> Fleet {
    let mut fleet = Fleet::default();
    for (index, (field, source)) in scripts.iter().enumerate() {
        let customization = json!({
            "apiVersion": "config.karmada.io/v1alpha1", "kind": "ResourceInterpreterCustomization",
            "metadata": {"name": format!("c{index}")},
            "spec": {
                "target": {"apiVersion": object(kind, json!({}))["apiVersion"], "kind": kind},
                "customizations": {*field: {"luaScript": source}},
            },
        });
        fleet.set(&Reference::of(&customization), Some(&customization)).unwrap();
    }
    fleet
}

/// What members `m1`, `m2` and so on report when their copies of `template` have these statuses.
fn reports(template: &Value, statuses: &[Value]) -> Vec<Contribution> {
    let report = |(index, status): (usize, &Value)| {
        let mut copy = template.clone();
        let generation = copy["metadata"]["generation"].to_string();
        json::set(&mut copy, &["metadata", "annotations", "resourcetemplate.karmada.io/generation"], generation);
        json::set(&mut copy, &["metadata", "generation"], 7);
        copy["status"] = status.clone();
        Contribution::from(ClusterReport {
            cluster_name: format!("m{}", index + 1),
            applied: true,
            status: built_in().reflect_status(&copy).unwrap(),
            health: built_in().health(&copy).ok(),
            ..ClusterReport::default()
        })
    };
    statuses.iter().enumerate().map(report).collect()
}

fn aggregate(template: &Value, copies: Vec<Contribution>) -> Option<Value> {
    built_in().aggregate(Rollup { template, copies, is_placed: true, counting: Counting::Sum, now: NOW }).unwrap()
}

/// The status of a member's workload that has seen its spec.
fn pods(replicas: i64, updated: i64, ready: i64) -> Value {
    json!({
        "observedGeneration": 7, "replicas": replicas, "updatedReplicas": updated,
        "readyReplicas": ready, "availableReplicas": ready,
    })
}

/// The status of a member's DaemonSet that has seen its spec.
fn daemons(desired: i64, updated: i64, ready: i64) -> Value {
    json!({
        "observedGeneration": 7, "desiredNumberScheduled": desired, "currentNumberScheduled": desired,
        "updatedNumberScheduled": updated, "numberReady": ready, "numberAvailable": ready,
    })
}

fn stalled() -> Value {
    let mut status = pods(3, 1, 2);
    status["conditions"] = json!([
        {"type": "Available", "status": "True"},
        {"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded", "message": "timed out"},
    ]);
    status
}

/// The status of a member's Job with this final condition.
fn ended(condition: &str, minute: u8) -> Value {
    let is_complete = condition == "Complete";
    json!({
        if is_complete { "succeeded" } else { "failed" }: 2,
        "startTime": format!("2025-01-01T10:0{minute}:00Z"),
        "completionTime": is_complete.then(|| format!("2025-01-01T11:0{minute}:00Z")),
        "conditions": [{"type": condition, "status": "True"}],
    })
}
