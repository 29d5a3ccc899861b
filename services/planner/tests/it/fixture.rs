//! Small inputs, and short ways to plan them.

use std::collections::BTreeMap;

use fleetwake_json::Value;
use fleetwake_planner::{Input, Options, Plan};
use fleetwake_schemas::json::Untyped;

pub const CLUSTERS: &str = "
{apiVersion: cluster.karmada.io/v1alpha1, kind: Cluster, metadata: {name: one}, spec: {syncMode: Push}}
---
{apiVersion: cluster.karmada.io/v1alpha1, kind: Cluster, metadata: {name: two}, spec: {syncMode: Push}}
";

pub const WEB: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 4
  template: {spec: {containers: [{name: app, image: 'app:1'}]}}
";

pub const SECRET: &str = "{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: hunter2}}";

/// A policy for everything of one kind.
pub fn policy(api_version: &str, kind: &str, placement: &str) -> String {
    format!(
        "apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {{name: place}}
spec:
  resourceSelectors: [{{apiVersion: {api_version}, kind: {kind}}}]
  placement: {placement}
"
    )
}

pub fn input(documents: &[&str]) -> Input {
    let mut input = Input::default();
    input.read("app.yaml", documents.join("\n---\n").as_bytes()).unwrap();
    input
}

pub fn plan(documents: &[&str]) -> Plan {
    Plan::offline(input(documents), Options::default()).unwrap()
}

/// Why this text has no plan.
pub fn refusal(text: &str) -> String {
    let mut input = Input::default();
    match input.read("app.yaml", text.as_bytes()) {
        Ok(()) => Plan::offline(input, Options::default()).map(drop).unwrap_err().to_string(),
        Err(error) => error.to_string(),
    }
}

pub fn text(plan: &Plan) -> String {
    let mut out = Vec::new();
    plan.write_text(&mut out, false).unwrap();
    String::from_utf8(out).unwrap()
}

pub fn json(plan: &Plan) -> String {
    let mut out = Vec::new();
    plan.write_json(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}

pub fn items(plan: &Plan) -> Vec<Value> {
    serde_json::from_str::<Value>(&json(plan)).unwrap()["items"].items().to_vec()
}

/// The manifests of one kind, by cluster.
pub fn copies(plan: &Plan, kind: &str) -> BTreeMap<String, Value> {
    let cluster = |work: &Value| work.meta("namespace").replace("karmada-es-", "");
    let works = items(plan).into_iter().map(|work| (cluster(&work), work["spec"]["workload"]["manifests"][0].clone()));
    works.filter(|(_, manifest)| manifest.kind() == kind).collect()
}

/// One field of each copy, as "cluster=value".
pub fn field_by_cluster(plan: &Plan, kind: &str, pointer: &str) -> String {
    let field = |(cluster, copy): (String, Value)| format!("{cluster}={}", copy.pointer(pointer).unwrap());
    copies(plan, kind).into_iter().map(field).collect::<Vec<_>>().join(" ").replace('"', "")
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
