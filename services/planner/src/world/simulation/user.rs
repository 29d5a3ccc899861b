//! A user who edits, deletes and restores things at random, and knows what should be running.

use std::collections::BTreeSet;

use fastrand::Rng;
use fleetwake_events::{Guard, Target, Write};
use fleetwake_schemas::{json, kind};
use serde_json::{Value, json};

use crate::World;

const CLUSTERS: [&str; 4] = ["a", "b", "c", "d"];
const NAMESPACE: &str = "shop";
const SETTINGS: [&str; 2] = ["ConfigMap", "Secret"];

/// An app that needs a copy of an object on a cluster.
pub type Need = (usize, Target);

/// Replicas and weights always divide without a remainder, so no placement depends on history.
#[derive(Clone, Debug)]
struct App {
    exists: bool,
    replicas: u32,
    release: u32,
    settings: usize,
    clusters: Vec<&'static str>,
    divided: bool,
    mirrored: bool,
}

pub struct User {
    apps: Vec<App>,
    revisions: [u32; 2],
    /// What the hub has been given.
    applied: Vec<Value>,
}

impl User {
    pub fn new(rng: &mut Rng, world: &mut World) -> Self {
        let mut app = || {
            let (settings, clusters, divided) = (rng.usize(..2), some_clusters(rng), rng.bool());
            App { exists: true, replicas: 12, release: 1, settings, clusters, divided, mirrored: false }
        };
        let mut user = Self { apps: vec![app(), app(), app()], revisions: [0; 2], applied: Vec::new() };
        user.apply(world);
        user
    }

    /// Does one thing, and says what.
    pub fn act(&mut self, rng: &mut Rng, world: &mut World) -> String {
        let index = rng.usize(..self.apps.len());
        let app = &mut self.apps[index];
        match rng.u8(..13) {
            0 => app.exists = !app.exists,
            1 => app.replicas = 12 * rng.u32(1..4),
            2 => app.release += 1,
            3 => app.settings = 1 - app.settings,
            4 | 5 => app.clusters = some_clusters(rng),
            6 => app.divided = !app.divided,
            7 => app.mirrored = !app.mirrored,
            8 => self.revisions[app.settings] += 1,
            9 | 10 => return self.restore(rng, world),
            11 => {
                let binding = Target::hub(kind::RESOURCE_BINDING, NAMESPACE, &format!("app-{index}-deployment"));
                delete(world, &binding);
                return format!("delete {binding}");
            }
            _ => {
                let copy = Target::of(&deployment(index, app)).on(app.clusters[0]);
                delete(world, &copy);
                return format!("delete {copy}");
            }
        }
        self.apply(world);
        format!("edit app-{index} to {:?}, settings to {:?}", self.apps[index], self.revisions)
    }

    /// The user's files.
    pub fn objects(&self) -> Vec<Value> {
        let mut objects: Vec<_> = CLUSTERS.into_iter().map(cluster).collect();
        objects.extend((0..SETTINGS.len()).map(|index| settings(index, self.revisions[index])));
        for (index, app) in self.apps.iter().enumerate() {
            objects.push(policy(index, app));
            objects.extend(app.mirrored.then(|| mirror(index)));
            objects.extend(app.exists.then(|| deployment(index, app)));
        }
        objects
    }

    /// The copies that should be running, worked out without any of Fleetwake's decisions.
    pub fn needs(&self) -> BTreeSet<Need> {
        let mut needs = BTreeSet::new();
        for (index, app) in self.apps.iter().enumerate().filter(|(_, app)| app.exists) {
            for object in [deployment(index, app), settings(app.settings, 0)] {
                needs.extend(app.clusters.iter().map(|cluster| (index, Target::of(&object).on(cluster))));
            }
        }
        needs
    }

    fn apply(&mut self, world: &mut World) {
        let objects = self.objects();
        let targets: BTreeSet<_> = objects.iter().map(Target::of).collect();
        for target in self.applied.iter().map(Target::of).filter(|target| !targets.contains(target)) {
            delete(world, &target);
        }
        for object in objects.iter().filter(|object| !self.applied.contains(object)) {
            world.edit(&Target::of(object), |stored| {
                let mut next = stored.unwrap_or(object).clone();
                for field in ["spec", "data"].into_iter().filter(|field| !object[field].is_null()) {
                    next[field] = object[field].clone();
                }
                next
            });
        }
        self.applied = objects;
    }

    /// Replaces a template or policy by its like with a new UID: from a backup, with its claims, or from the file.
    fn restore(&self, rng: &mut Rng, world: &mut World) -> String {
        let file = &self.applied[rng.usize(CLUSTERS.len()..self.applied.len())];
        let target = Target::of(file);
        let stored = world.get(&target).unwrap();
        let mut removed = stored.clone();
        json::remove(&mut removed, &["metadata", "finalizers"]);
        world.store.replace(None, &stored, removed);
        delete(world, &target);
        let from_backup = rng.bool();
        world.store.send(&Write::create(if from_backup { &stored } else { file }, "restore"));
        format!("restore {target}, from a backup: {from_backup}")
    }
}

fn delete(world: &mut World, target: &Target) {
    if let Some(object) = world.get(target) {
        world.store.send(&Write { target: target.clone(), ..Write::delete(&object, Guard::Uid, "the user's wish") });
    }
}

fn some_clusters(rng: &mut Rng) -> Vec<&'static str> {
    let count = rng.usize(1..=3);
    rng.choose_multiple(CLUSTERS, count)
}

fn cluster(name: &str) -> Value {
    let resource = |kind: &str| json!({"name": format!("{}s", kind.to_lowercase()), "kind": kind});
    json!({
        "apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": name},
        "spec": {"syncMode": "Push"},
        "status": {
            "conditions": [{"type": "Ready", "status": "True"}],
            "apiEnablements": [
                {"groupVersion": "v1", "resources": SETTINGS.map(resource)},
                {"groupVersion": "apps/v1", "resources": [resource("Deployment")]},
            ],
        },
    })
}

fn settings(index: usize, revision: u32) -> Value {
    json!({
        "apiVersion": "v1", "kind": SETTINGS[index], "metadata": {"namespace": NAMESPACE, "name": "settings"},
        "data": {"revision": format!("{revision:04}")},
    })
}

fn deployment(index: usize, app: &App) -> Value {
    let source = json!({["configMapRef", "secretRef"][app.settings]: {"name": "settings"}});
    let container = json!({"name": "app", "image": format!("example.com/app:{}", app.release), "envFrom": [source]});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": NAMESPACE, "name": format!("app-{index}")},
        "spec": {"replicas": app.replicas, "template": {"spec": {"containers": [container]}}},
    })
}

fn policy(index: usize, app: &App) -> Value {
    let mut placement = json!({"clusterAffinity": {"clusterNames": app.clusters}});
    if app.divided {
        let weights = app.clusters.iter().zip([2, 1, 1]);
        let weights =
            weights.map(|(name, weight)| json!({"targetCluster": {"clusterNames": [name]}, "weight": weight}));
        placement["replicaScheduling"] = json!({"weightPreference": {"staticWeightList": weights.collect::<Vec<_>>()}});
    }
    selecting("PropagationPolicy", index, json!({"placement": placement, "propagateDeps": true}))
}

fn mirror(index: usize) -> Value {
    let overriders =
        json!({"imageOverrider": [{"component": "Registry", "operator": "replace", "value": "mirror.test"}]});
    let rule = json!({"targetCluster": {"clusterNames": ["a", "b"]}, "overriders": overriders});
    selecting("OverridePolicy", index, json!({"overrideRules": [rule]}))
}

fn selecting(kind: &str, index: usize, mut spec: Value) -> Value {
    let name = format!("app-{index}");
    spec["resourceSelectors"] = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": name}]);
    json!({"apiVersion": "policy.karmada.io/v1alpha1", "kind": kind, "metadata": {"namespace": NAMESPACE, "name": name}, "spec": spec})
}
