//! What the simulated user wants, and the objects that say so.

use std::{collections::BTreeSet, ops::RangeInclusive};

use fastrand::Rng;
use fleetwake_events::Target;
use fleetwake_json::{Value, json};

pub const CLUSTERS: [&str; 4] = ["a", "b", "c", "d"];
pub const NAMESPACE: &str = "shop";
/// How long a workload stays on a cluster that does not answer.
pub const TOLERATION_SECONDS: i64 = 300;
const SETTINGS: [&str; 2] = ["ConfigMap", "Secret"];
pub const LOST: &str = "example.com/lost";

/// A workload's template, and a copy of it or of another object that it needs.
pub type Need = (Target, Target);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// A Deployment with a Service, a claim, shared settings and a ConfigMap that releases rename.
    Web,
    /// A StatefulSet whose deletion takes its claims along.
    Database,
    Job,
}

/// Replicas and weights always divide without a remainder, so only a Job's placement depends on history.
#[derive(Clone, Debug)]
pub struct App {
    pub name: String,
    pub shape: Shape,
    pub exists: bool,
    pub replicas: u32,
    pub release: u32,
    pub settings: usize,
    /// The ConfigMaps that exist, of which the last is in use.
    pub configs: RangeInclusive<u32>,
    pub has_claim: bool,
    pub mounts_claim: bool,
    pub clusters: Vec<&'static str>,
    pub divided: bool,
    pub mirrored: bool,
    pub suspended: Vec<&'static str>,
}

#[derive(Clone, Debug)]
pub struct Files {
    pub apps: Vec<App>,
    /// The revisions of the ConfigMap and the Secret with the shared settings.
    pub revisions: [u32; 2],
}

pub fn some_clusters(rng: &mut Rng) -> Vec<&'static str> {
    let count = rng.usize(1..=3);
    rng.choose_multiple(CLUSTERS, count)
}

impl Files {
    pub fn new(rng: &mut Rng) -> Self {
        let app = |(index, shape)| App {
            name: format!("app-{index}"),
            shape,
            exists: true,
            replicas: 12,
            release: 1,
            settings: rng.usize(..2),
            configs: 1..=1,
            has_claim: true,
            mounts_claim: true,
            clusters: some_clusters(rng),
            divided: rng.bool(),
            mirrored: false,
            suspended: Vec::new(),
        };
        let shapes = [Shape::Web, Shape::Web, Shape::Database, Shape::Job];
        Self { apps: shapes.into_iter().enumerate().map(app).collect(), revisions: [0; 2] }
    }

    pub fn objects(&self) -> Vec<Value> {
        let mut objects: Vec<_> = CLUSTERS.into_iter().map(cluster).chain([taint_policy()]).collect();
        objects.extend((0..SETTINGS.len()).map(|index| settings(index, self.revisions[index])));
        for app in &self.apps {
            objects.push(app.policy());
            objects.extend(app.mirrored.then(|| app.mirror_override()));
            if app.shape == Shape::Web {
                objects.extend(app.configs.clone().map(|number| app.config_map(number)));
                objects.extend(app.has_claim.then(|| app.claim()));
                objects.extend(app.exists.then(|| app.service()));
            }
            objects.extend(app.exists.then(|| app.workload()));
        }
        objects
    }

    /// The copies that should be running, worked out without any of Fleetwake's decisions. Jobs are left out.
    pub fn needs(&self) -> BTreeSet<Need> {
        let mut needs = BTreeSet::new();
        for app in self.apps.iter().filter(|app| app.exists && app.shape != Shape::Job) {
            let workload = app.workload();
            for object in used_by(&workload).into_iter().chain([Target::of(&workload)]) {
                needs.extend(app.clusters.iter().map(|cluster| (Target::of(&workload), object.clone().on(cluster))));
            }
        }
        needs
    }
}

/// Whether deleting this object of the user's loses data, judged without asking Fleetwake.
pub fn holds_data(object: &Value) -> bool {
    object["kind"] == "PersistentVolumeClaim" || object["kind"] == "StatefulSet"
}

/// What the pods of a workload read, and the Service that sends them requests.
pub fn used_by(workload: &Value) -> Vec<Target> {
    let named = |kind: &str, name: &Value| Some(Target::of(&object("v1", kind, name.as_str()?, json!({}))));
    let pod = &workload["spec"]["template"]["spec"];
    let shared = &pod["containers"][0]["envFrom"][0];
    let found = [
        named("ConfigMap", &shared["configMapRef"]["name"]),
        named("Secret", &shared["secretRef"]["name"]),
        named("ConfigMap", &pod["volumes"][0]["configMap"]["name"]),
        named("PersistentVolumeClaim", &pod["volumes"][1]["persistentVolumeClaim"]["claimName"]),
        named("Service", &workload["metadata"]["name"]).filter(|_| workload["kind"] == "Deployment"),
    ];
    found.into_iter().flatten().collect()
}

impl App {
    pub fn workload(&self) -> Value {
        let source = json!({["configMapRef", "secretRef"][self.settings]: {"name": "settings"}});
        let container = json!({"name": "app", "image": format!("example.com/app:{}", self.release)});
        let mut template = json!({"metadata": {"labels": {"app": self.name}}, "spec": {"containers": [container]}});
        let (api_version, kind, mut spec) = match self.shape {
            Shape::Web => {
                let config =
                    json!({"name": "config", "configMap": {"name": format!("{}-{}", self.name, self.configs.end())}});
                let data = json!({"name": "data", "persistentVolumeClaim": {"claimName": self.name}});
                let volumes = [config].into_iter().chain((self.has_claim && self.mounts_claim).then_some(data));
                template["spec"]["volumes"] = volumes.collect();
                ("apps/v1", "Deployment", json!({"replicas": self.replicas}))
            }
            Shape::Database => {
                let spec = json!({
                    "replicas": self.replicas, "volumeClaimTemplates": [{"metadata": {"name": "data"}}],
                    "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete", "whenScaled": "Retain"},
                });
                ("apps/v1", "StatefulSet", spec)
            }
            Shape::Job => ("batch/v1", "Job", json!({"parallelism": 12, "completions": 24})),
        };
        if self.shape != Shape::Job {
            template["spec"]["containers"][0]["envFrom"] = json!([source]);
        }
        spec["template"] = template;
        object(api_version, kind, &self.name, json!({"spec": spec}))
    }

    fn config_map(&self, number: u32) -> Value {
        object("v1", "ConfigMap", &format!("{}-{number}", self.name), json!({"data": {"a": "b"}}))
    }

    fn claim(&self) -> Value {
        object("v1", "PersistentVolumeClaim", &self.name, json!({"spec": {"storageClassName": "fast"}}))
    }

    fn service(&self) -> Value {
        object("v1", "Service", &self.name, json!({"spec": {"selector": {"app": self.name}}}))
    }

    fn policy(&self) -> Value {
        let toleration =
            json!({"key": LOST, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": TOLERATION_SECONDS});
        let mut placement =
            json!({"clusterAffinity": {"clusterNames": self.clusters}, "clusterTolerations": [toleration]});
        if self.divided {
            let weights = self.clusters.iter().zip([2, 1, 1]);
            let weights =
                weights.map(|(name, weight)| json!({"targetCluster": {"clusterNames": [name]}, "weight": weight}));
            placement["replicaScheduling"] =
                json!({"weightPreference": {"staticWeightList": weights.collect::<Vec<_>>()}});
        }
        let mut spec = json!({"placement": placement, "propagateDeps": true});
        if !self.suspended.is_empty() {
            spec["suspension"] = json!({"dispatchingOnClusters": {"clusterNames": self.suspended}});
        }
        let service = (self.shape == Shape::Web).then(|| self.service());
        self.selecting("PropagationPolicy", spec, service)
    }

    fn mirror_override(&self) -> Value {
        let overriders =
            json!({"imageOverrider": [{"component": "Registry", "operator": "replace", "value": "mirror.test"}]});
        let rule = json!({"targetCluster": {"clusterNames": ["a", "b"]}, "overriders": overriders});
        self.selecting("OverridePolicy", json!({"overrideRules": [rule]}), None)
    }

    fn selecting(&self, kind: &str, mut spec: Value, companion: Option<Value>) -> Value {
        let selector = |it: Value| json!({"apiVersion": it["apiVersion"], "kind": it["kind"], "name": self.name});
        spec["resourceSelectors"] = [self.workload()].into_iter().chain(companion).map(selector).collect();
        object("policy.karmada.io/v1alpha1", kind, &self.name, json!({"spec": spec}))
    }
}

fn object(api_version: &str, kind: &str, name: &str, mut fields: Value) -> Value {
    fields["apiVersion"] = api_version.into();
    fields["kind"] = kind.into();
    fields["metadata"] = json!({"namespace": NAMESPACE, "name": name});
    fields
}

fn settings(index: usize, revision: u32) -> Value {
    object("v1", SETTINGS[index], "settings", json!({"data": {"revision": format!("{revision:04}")}}))
}

pub fn cluster(name: &str) -> Value {
    let api = |version: &str, kinds: &[&str]| {
        let resources = kinds.iter().map(|kind| json!({"name": format!("{}s", kind.to_lowercase()), "kind": kind}));
        json!({"groupVersion": version, "resources": resources.collect::<Vec<_>>()})
    };
    json!({
        "apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": name},
        "spec": {"syncMode": "Push"},
        "status": {
            "conditions": [{"type": "Ready", "status": "True"}],
            "apiEnablements": [
                api("v1", &["ConfigMap", "Secret", "Service", "PersistentVolumeClaim"]),
                api("apps/v1", &["Deployment", "StatefulSet"]),
                api("batch/v1", &["Job"]),
            ],
        },
    })
}

/// The set-up for failover that the docs advise.
fn taint_policy() -> Value {
    let ready = |operator: &str| json!([{"conditionType": "Ready", "operator": operator, "statusValues": ["True"]}]);
    json!({
        "apiVersion": "policy.karmada.io/v1alpha1", "kind": "ClusterTaintPolicy", "metadata": {"name": "lost"},
        "spec": {
            "addOnConditions": ready("NotIn"), "removeOnConditions": ready("In"),
            "taints": [{"key": LOST, "effect": "NoExecute"}],
        },
    })
}
