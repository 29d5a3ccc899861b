//! One key's objects, which a test edits as the other services would.

use std::collections::BTreeMap;

use fleetwake_aggregator::SERVICE;
use fleetwake_events::{Change, Decision, Fleet, Pace, Settings, Target, Write};
use fleetwake_fixture::{Fixture, Reply, Run, Server, Step};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    Reference,
    json::{self, Untyped},
    keys::annotation,
};
use jiff::Timestamp;

#[derive(Clone)]
pub struct Scene {
    pub template: Value,
    pub binding: Value,
    pub works: BTreeMap<&'static str, Value>,
    pub fleet: Fleet,
    pub settings: Settings,
    /// The template in another API version, as a read finds it.
    pub converted: Option<Value>,
}

impl Scene {
    /// Scheduled and rendered, with no word from a member.
    pub fn new() -> Self {
        let template = json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "spec": {"replicas": 4}, "status": {},
            "metadata": {"name": "web", "namespace": "shop", "uid": "t", "generation": 1, "resourceVersion": "1"},
        });
        let binding = json!({
            "apiVersion": "work.karmada.io/v1alpha2", "kind": "ResourceBinding",
            "metadata": {"name": "web-deployment", "namespace": "shop", "uid": "b", "generation": 5, "resourceVersion": "2"},
            "spec": {
                "resource": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "replicas": 4,
                "placement": {"replicaScheduling": {"replicaSchedulingType": "Divided"}},
                "clusters": [{"name": "m1", "replicas": 2}, {"name": "m2", "replicas": 2}],
            },
            "status": {"conditions": [{"type": "Scheduled", "status": "True"}]},
        });
        let mut scene = Self {
            template,
            binding,
            works: BTreeMap::new(),
            fleet: Fleet::default(),
            settings: Settings::default(),
            converted: None,
        };
        scene.render("m1", 2);
        scene.render("m2", 2);
        scene
    }

    pub fn rolled_out() -> Self {
        let mut scene = Self::new();
        scene.report("m1", 2);
        scene.report("m2", 2);
        scene.step();
        scene
    }

    pub fn render(&mut self, cluster: &'static str, share: i32) {
        let work =
            self.works.entry(cluster).or_insert(json!({"apiVersion": "work.karmada.io/v1alpha1", "kind": "Work"}));
        let mut manifest = self.template.clone();
        manifest["spec"]["replicas"] = share.into();
        manifest["metadata"]["annotations"] = json!({
            annotation::TEMPLATE_UID: self.template.meta("uid"),
            annotation::TEMPLATE_GENERATION: self.template.generation().to_string(),
        });
        work["spec"] = json!({"workload": {"manifests": [manifest]}});
        work["metadata"] = json!({
            "name": "web", "namespace": format!("karmada-es-{cluster}"), "generation": work.generation() + 1,
            "annotations": {annotation::SHARE: share.to_string()},
        });
    }

    /// The member has applied its Work, and has this many pods ready.
    pub fn report(&mut self, cluster: &str, ready: i32) {
        let work = self.works.get_mut(cluster).unwrap();
        let manifest = &work["spec"]["workload"]["manifests"][0];
        let share = &manifest["spec"]["replicas"];
        let status = json!({
            "generation": 9, "observedGeneration": 9, "resourceTemplateGeneration": manifest.generation(),
            "replicas": share, "updatedReplicas": share, "readyReplicas": ready, "availableReplicas": ready,
        });
        let identifier = json!({"ordinal": 0, "version": "v1", "kind": "Deployment", "resource": "", "name": "web"});
        let health = if *share == ready { "Healthy" } else { "Unhealthy" };
        work["status"] = json!({
            "conditions": [{"type": "Applied", "status": "True", "observedGeneration": work.generation()}],
            "manifestStatuses": [{"identifier": identifier, "status": status, "health": health}],
        });
    }

    /// Changes what a member has reported of its copy.
    pub fn amend(&mut self, cluster: &str, patch: &Value) {
        self.works.get_mut(cluster).unwrap()["status"]["manifestStatuses"][0].merge(patch);
    }

    pub fn refuse(&mut self, cluster: &str, message: &str) {
        let refusal = json!([{"type": "Applied", "status": "False", "message": message}]);
        json::set(self.works.get_mut(cluster).unwrap(), &["status", "conditions"], refusal);
    }

    pub fn set_input(&mut self, input: &Value) -> Change {
        self.fleet.set(&Reference::of(input), Some(input)).unwrap()
    }

    pub fn set_ready(&mut self, cluster: &str, ready: &str) -> Change {
        self.set_input(&json!({
            "apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": cluster},
            "spec": {"syncMode": "Push"}, "status": {"conditions": [{"type": "Ready", "status": ready}]},
        }))
    }

    pub fn customize(&mut self, field: &str, source: &str) -> Change {
        self.set_input(&json!({
            "apiVersion": "config.karmada.io/v1alpha1", "kind": "ResourceInterpreterCustomization",
            "metadata": {"name": "custom"},
            "spec": {"target": {"apiVersion": "apps/v1", "kind": "Deployment"}, "customizations": {field: {"luaScript": source}}},
        }))
    }

    /// Ties the binding or a Work to the template, whose kind a test may have changed.
    fn tied(&self, object: &Value) -> Value {
        let mut object = object.clone();
        let kind = json!({"apiVersion": self.template["apiVersion"], "kind": self.template["kind"]});
        json::set(&mut object, &["metadata", "annotations", annotation::BINDING_NAME], "web-deployment");
        let named = if object.kind() == "Work" { "/spec/workload/manifests/0" } else { "/spec/resource" };
        object.pointer_mut(named).unwrap().merge(&kind);
        object
    }

    fn start(&self, now: Timestamp) -> Run {
        let others = self.works.values().chain([&self.binding]).filter(|it| !it.is_null()).map(|it| self.tied(it));
        let logged = others.chain([self.template.clone()]).map(|object| (Target::of(&object), object)).collect();
        let (fleet, settings) = (self.fleet.clone(), self.settings.clone());
        Fixture { now, logged, fleet, settings, ..Fixture::default() }.start(SERVICE, &Reference::of(&self.template))
    }

    /// The first step that lacks nothing which a read could find. Its writes are not stored.
    fn look(&self, now: Timestamp) -> Step {
        let (mut run, mut server) = (self.start(now), self.clone());
        let is_whole = |step: &Step| step.decision.reads.iter().all(|target| self.read(target).is_none());
        std::iter::from_fn(|| run.step(&mut server)).find(is_whole).unwrap()
    }

    pub fn decide(&self, explain: bool, now: Timestamp) -> Decision {
        let Step { decision, explained, .. } = self.look(now);
        if explain { explained } else { decision }
    }

    /// Reconciles, and gives the decision that leaves nothing to do. A later look must want no write.
    pub fn step(&mut self) -> Decision {
        let mut steps =
            self.start(Timestamp::constant(1_800_000_000, 5)).finish(self).into_iter().map(|it| it.decision);
        assert_eq!(self.decide(false, Timestamp::constant(1_900_000_000, 0)).writes, []);
        steps.find(|step| step.reads.is_empty() && (step.is_last || step.writes.is_empty())).unwrap()
    }

    /// The pace of each write of one step.
    pub fn paces(&mut self) -> Vec<Pace> {
        self.step().writes.iter().map(|write| write.pace).collect()
    }

    pub fn healths(&self) -> Vec<&Value> {
        self.binding["status"]["aggregatedStatus"].items().iter().map(|report| &report["health"]).collect()
    }

    pub fn fully_applied(&self) -> &Value {
        &self.binding["status"]["conditions"][1]
    }

    pub fn codes(&self) -> Vec<String> {
        self.decide(true, Timestamp::UNIX_EPOCH).reasons.into_iter().map(|reason| reason.code.to_string()).collect()
    }
}

impl Server for Scene {
    fn read(&self, target: &Target) -> Option<Value> {
        self.converted.iter().chain([&self.template]).find(|object| Target::of(object) == *target).cloned()
    }

    fn write(&mut self, write: &Write) -> Reply {
        let is_template = write.target.name == "web";
        Value::merge(if is_template { &mut self.template } else { &mut self.binding }, write.action.body());
        Reply::Written(Some(if is_template { self.template.clone() } else { self.tied(&self.binding) }))
    }
}
