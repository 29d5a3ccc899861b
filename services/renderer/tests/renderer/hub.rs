//! A hub in memory, and the objects that the tests start from.

use std::collections::BTreeMap;

use fleetwake_events::{Action, Decision, Fleet, Refusal, Target, Write, address, semantic};
use fleetwake_fixture::{Fixture, Reply, Server, merged};
use fleetwake_json::{Value, json};
use fleetwake_renderer::SERVICE;
use fleetwake_schemas::{
    Reference,
    json::{self, Untyped},
    keys::{annotation, finalizer},
    names,
};
use jiff::{SignedDuration, Timestamp};

#[derive(Default)]
pub struct Hub {
    pub objects: BTreeMap<Target, Value>,
    /// What the log shows in place of the objects, while it lags.
    pub log: Option<BTreeMap<Target, Value>>,
    /// Namespaces in which every write is refused, with the status.
    pub closed: BTreeMap<String, u16>,
    /// What the hub answers when an object is read in another API version.
    pub converted: BTreeMap<Target, Value>,
    pub now: Timestamp,
    uids: u32,
}

impl Hub {
    /// Clusters `a`, `b` and `c`, and a Deployment of three replicas, with two on `a` and one on `b`.
    pub fn new() -> Self {
        Self::bound(&deployment(), &[("a", 2), ("b", 1)])
    }

    /// The same clusters, and a template named `web` with these shares.
    pub fn bound(template: &Value, shares: &[(&str, i32)]) -> Self {
        let mut hub = Self::default();
        for name in ["a", "b", "c"] {
            hub.put(cluster(name));
        }
        hub.put(policy());
        hub.put(template.clone());
        hub.bind(template, shares);
        hub
    }

    /// The same, rendered.
    pub fn rendering(template: &Value, shares: &[(&str, i32)]) -> Self {
        let mut hub = Self::bound(template, shares);
        hub.settle(template);
        hub
    }

    /// Does what the executor would once a copy has this status.
    pub fn report(&mut self, cluster: &str, status: Value) {
        let identifier = json!({"ordinal": 0, "version": "v1", "kind": "Any", "resource": "", "name": "web"});
        let conditions = json!([{"type": "Applied", "status": "True"}]);
        let statuses = json!([{"identifier": identifier, "status": status}]);
        self.edit(&self.work(cluster), json!({"status": {"conditions": conditions, "manifestStatuses": statuses}}));
    }

    /// The Deployment, rendered.
    pub fn running() -> Self {
        let mut hub = Self::new();
        assert_eq!(hub.settle(&deployment()).writes.len(), 2);
        hub
    }

    /// Stores an object under a new UID.
    pub fn put(&mut self, mut object: Value) {
        self.uids += 1;
        json::set(&mut object, &["metadata", "uid"], format!("uid-{}", self.uids));
        json::set(&mut object, &["metadata", "creationTimestamp"], self.now.to_string());
        self.objects.insert(Target::of(&object), object);
    }

    /// Does what the detector and the scheduler would.
    pub fn bind(&mut self, template: &Value, shares: &[(&str, i32)]) {
        let (template, mut binding) = (self.get(template).clone(), binding());
        let resource = json!({"apiVersion": template["apiVersion"], "kind": template["kind"], "name": template.meta("name"), "uid": template.meta("uid")});
        let placement = &policy()["spec"]["placement"];
        let annotations = json!({
            annotation::TEMPLATE_DIGEST: semantic::template_digest(&template),
            annotation::APPLIED_PLACEMENT: placement.to_string(),
            annotation::POLICY_NAMESPACE: "shop", annotation::POLICY_NAME: "place",
        });
        let metadata = json!({"generation": 1, "annotations": annotations, "ownerReferences": [resource], "finalizers": [finalizer::BINDING]});
        let spec = json!({"resource": resource, "placement": placement});
        binding.merge(&json!({"metadata": metadata, "spec": spec}));
        self.put(binding);
        self.place(shares);
    }

    pub fn place(&mut self, shares: &[(&str, i32)]) {
        let clusters: Value =
            shares.iter().map(|(name, replicas)| json!({"name": name, "replicas": replicas})).collect();
        let replicas: i32 = shares.iter().map(|(_, replicas)| replicas).sum();
        self.edit(&binding(), json!({"spec": {"replicas": replicas, "clusters": clusters}}));
    }

    pub fn get(&self, like: &Value) -> &Value {
        &self.objects[&Target::of(like)]
    }

    pub fn has(&self, like: &Value) -> bool {
        self.objects.contains_key(&Target::of(like))
    }

    pub fn edit(&mut self, like: &Value, patch: Value) {
        let target = Target::of(like);
        let object = self.objects.get_mut(&target).unwrap();
        object.merge(&patch);
        if object.is_terminating() && object["metadata"]["finalizers"].items().is_empty() {
            self.objects.remove(&target);
        }
    }

    pub fn delete(&mut self, like: &Value) {
        self.edit(like, json!({"metadata": {"deletionTimestamp": self.now}}));
    }

    /// Does what the executor would for deleted Works.
    pub fn finalize(&mut self) {
        self.objects.retain(|_, object| object.kind() != "Work" || !object.is_terminating());
    }

    pub fn wait(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
    }

    fn works(&self) -> impl Iterator<Item = (&str, &Value)> {
        let works = self.objects.values().filter(|object| object.kind() == "Work" && !object.is_terminating());
        works.map(|work| (names::cluster_of_namespace(work.meta("namespace")).unwrap(), work))
    }

    /// The clusters that have a living Work.
    pub fn clusters(&self) -> Vec<&str> {
        self.works().map(|(cluster, _)| cluster).collect()
    }

    pub fn work(&self, cluster: &str) -> Value {
        self.works().find(|(holder, _)| *holder == cluster).unwrap().1.clone()
    }

    pub fn manifest(&self, cluster: &str) -> Value {
        self.work(cluster)["spec"]["workload"]["manifests"][0].clone()
    }

    /// One field of every manifest.
    pub fn across(&self, pointer: &str) -> Value {
        self.clusters().iter().map(|cluster| self.manifest(cluster).pointer(pointer).cloned()).collect()
    }

    /// The binding's `Rendered` condition; null if it has none.
    pub fn rendered(&self) -> &Value {
        self.condition("Rendered")
    }

    pub fn condition(&self, kind: &str) -> &Value {
        let mut conditions = self.get(&binding())["status"]["conditions"].items().iter();
        conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
    }

    pub fn fleet(&self) -> Fleet {
        let mut fleet = Fleet::default();
        for input in self.objects.values().filter(|object| address::is_input(object)) {
            fleet.set(&Reference::of(input), Some(input));
        }
        fleet
    }

    /// Reconciles the object's key, and returns all steps as one.
    pub fn settle(&mut self, object: &Value) -> Decision {
        let logged = self.log.as_ref().unwrap_or(&self.objects).clone();
        let mut run = Fixture { now: self.now, logged, ..Fixture::default() }.start(SERVICE, &Reference::of(object));
        merged(run.finish(self).into_iter().map(|step| step.decision))
    }
}

impl Server for Hub {
    fn read(&self, target: &Target) -> Option<Value> {
        self.objects.get(target).or(self.converted.get(target)).cloned()
    }

    fn write(&mut self, write: &Write) -> Reply {
        if let Some(&code) = self.closed.get(&write.target.namespace) {
            return Reply::Refused(Refusal::new(code, "closed"));
        }
        match (&write.action, self.objects.get(&write.target).cloned()) {
            (Action::Create(object), None) => self.put(object.clone()),
            (Action::Create(_), Some(_)) => return Reply::Conflict,
            (Action::Patch(patch) | Action::PatchStatus(patch), Some(stored)) => self.edit(&stored, patch.clone()),
            (Action::Delete(_), Some(stored)) => self.delete(&stored),
            _ => panic!("no server would take {write:?}"),
        }
        Reply::Written(self.read(&write.target))
    }
}

pub const IMAGE: &str = "/spec/template/spec/containers/0/image";
pub const REPLICAS: &str = "/spec/replicas";

pub fn cluster(name: &str) -> Value {
    json!({"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": name}, "spec": {"syncMode": "Push"}})
}

pub fn deployment() -> Value {
    let mut object = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": "shop", "name": "web", "generation": 1}, "spec": {"replicas": 3}});
    object.merge(&image("app:1"));
    object
}

/// A patch that sets the Deployment's image.
pub fn image(name: &str) -> Value {
    json!({"spec": {"template": {"spec": {"containers": [{"name": "app", "image": name, "args": ["-v", "-q"]}]}}}})
}

pub fn policy() -> Value {
    json!({
        "apiVersion": "policy.karmada.io/v1alpha1", "kind": "PropagationPolicy", "metadata": {"namespace": "shop", "name": "place"},
        "spec": {"resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment"}], "placement": {"replicaScheduling": {}}},
    })
}

pub fn binding() -> Value {
    json!({"apiVersion": "work.karmada.io/v1alpha2", "kind": "ResourceBinding", "metadata": {"namespace": "shop", "name": "web-deployment"}})
}

/// A patch that ends a binding's claim.
pub fn unclaimed() -> Value {
    json!({"metadata": {"annotations": {annotation::POLICY_NAMESPACE: null, annotation::POLICY_NAME: null}}})
}

/// An override policy for cluster `a`; without a namespace, a cluster-wide one.
pub fn override_policy(namespace: &str, name: &str, overriders: Value) -> Value {
    let kind = if namespace.is_empty() { "ClusterOverridePolicy" } else { "OverridePolicy" };
    json!({
        "apiVersion": "policy.karmada.io/v1alpha1", "kind": kind, "metadata": {"namespace": namespace, "name": name},
        "spec": {"overrideRules": [{"targetCluster": {"clusterNames": ["a"]}, "overriders": overriders}]},
    })
}

pub fn has_reason(decision: &Decision, code: &str) -> bool {
    decision.reasons.iter().any(|reason| reason.code == code)
}
