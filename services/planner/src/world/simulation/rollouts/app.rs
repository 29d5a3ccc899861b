//! A staged app as its user writes it, and the members' controllers. Each object says which release it is from.

use fastrand::Rng;
use fleetwake_events::Target;
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    Kind,
    json::Untyped,
    keys::label,
    kind,
    rollout::{RequestAction, StagedRollout},
};
use serde::Deserialize;

use crate::{
    World,
    members::rolled_out,
    world::simulation::files::{CLUSTERS, NAMESPACE, cluster},
};

pub const STAGES: usize = 3;
/// The first stage has one cluster, and so has the second. The last needs approval, and takes one at a time.
pub const CANARY: &str = CLUSTERS[0];
pub const SECRET_BYTES: &str = "c2VjcmV0";
const BAD: &str = "-bad";
/// The new pods of such a release never turn ready, and the old ones go on serving.
const STUCK: &str = "-stuck";

#[derive(Debug)]
pub struct App {
    pub release: String,
    count: u32,
    /// The release that last gave the ConfigMap a new name, as Kustomize does.
    renamed_in: u32,
    pub clusters: Vec<&'static str>,
    /// Each cluster's replicas.
    pub share: usize,
}

pub fn target(api_version: &str, kind: &str, name: &str) -> Target {
    Target::hub(Kind::new(api_version, kind), NAMESPACE, name)
}

pub fn web() -> Target {
    target("apps/v1", "Deployment", "web")
}

pub fn database() -> Target {
    target("apps/v1", "StatefulSet", "db")
}

pub fn secret() -> Target {
    target("v1", "Secret", "token")
}

/// The ConfigMap that a Deployment mounts.
pub fn settings_of(web: &Value) -> Target {
    target("v1", "ConfigMap", web["spec"]["template"]["spec"]["volumes"][0]["configMap"]["name"].as_str().unwrap())
}

pub fn release_of(object: &Value) -> String {
    object.annotation("release").unwrap_or_default().to_owned()
}

pub fn policy() -> Target {
    Target::hub(kind::PROPAGATION_POLICY, NAMESPACE, "shop")
}

pub fn rollout_target() -> Target {
    Target::hub(kind::STAGED_ROLLOUT, NAMESPACE, "shop")
}

pub fn rollout(world: &World) -> StagedRollout {
    StagedRollout::deserialize(&world.get(&rollout_target()).unwrap()).unwrap()
}

/// Asks for something of the newest revision, and returns its number.
pub fn request(world: &mut World, action: RequestAction) -> i64 {
    let revision = rollout(world).status.revision;
    world.edit(&rollout_target(), |stored| {
        let mut next = stored.unwrap().clone();
        next["status"]["request"] = json!({"action": action, "revision": revision, "stage": "rest"});
        next
    });
    revision
}

/// Ends each member's own rollout of a workload. Returns the clusters that are healthy now, each with its release.
pub fn run_pods(world: &mut World, workload: &Target) -> Vec<(&'static str, String)> {
    let run = |cluster| {
        let copy = world.get(&workload.clone().on(cluster))?;
        let (mut next, is_bad) = (copy.clone(), release_of(&copy).ends_with(BAD));
        next["status"] = rolled_out(copy.generation(), if is_bad { 0 } else { copy["spec"]["replicas"].as_i64()? });
        let is_stuck = release_of(&copy).ends_with(STUCK);
        if is_stuck {
            next["status"]["replicas"] = (copy["spec"]["replicas"].as_i64()? * 2).into();
        }
        if is_bad && copy.kind() == "Deployment" {
            next["status"]["conditions"] =
                json!([{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}]);
        }
        world.store.replace(Some(cluster), &copy, next);
        (!is_bad && !is_stuck).then(|| (cluster, release_of(&copy)))
    };
    CLUSTERS.into_iter().filter_map(run).collect()
}

impl App {
    pub fn new(world: &mut World) -> Self {
        CLUSTERS.into_iter().for_each(|name| world.load(None, cluster(name)));
        world.load(None, json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}));
        let app = Self { release: "0".into(), count: 0, renamed_in: 0, clusters: CLUSTERS.into(), share: 2 };
        app.apply(world);
        app
    }

    pub fn release(&mut self, is_bad: bool, rng: &mut Rng, world: &mut World) {
        self.count += 1;
        self.release = format!("{}{}", self.count, if is_bad { BAD } else { "" });
        if rng.bool() {
            world.remove(&self.settings());
            self.renamed_in = self.count;
        }
        self.apply(world);
    }

    pub fn move_and_scale(&mut self, rng: &mut Rng, world: &mut World) {
        self.clusters = CLUSTERS.into_iter().enumerate().filter(|(i, _)| *i < 2 || rng.bool()).map(|it| it.1).collect();
        self.share = rng.usize(1..4);
        self.apply(world);
    }

    fn settings(&self) -> Target {
        target("v1", "ConfigMap", &format!("settings-{}", self.renamed_in))
    }

    pub fn apply(&self, world: &mut World) {
        let pod = json!({
            "containers": [{"name": "app", "image": format!("app:{}", self.release)}],
            "volumes": [
                {"name": "settings", "configMap": {"name": self.settings().name}},
                {"name": "token", "secret": {"secretName": "token"}},
            ],
        });
        let selectors = json!([{"apiVersion": "apps/v1", "kind": "Deployment"}]);
        let only = |cluster: &str| json!({"clusterNames": [cluster]});
        let stages = json!([
            {"name": "canary", "clusters": only(CANARY), "soakSeconds": 3},
            {"name": "second", "clusters": only(CLUSTERS[1])},
            {"name": "rest", "approval": true},
        ]);
        let weights: Value = self.clusters.iter().map(|it| json!({"targetCluster": only(it), "weight": 1})).collect();
        let division = json!({"replicaSchedulingType": "Divided", "weightPreference": {"staticWeightList": weights}});
        let placement = json!({"clusterAffinity": {"clusterNames": self.clusters}, "replicaScheduling": division});
        let rule = json!({"overriders": {"annotationsOverrider": [{"operator": "add", "value": {"overridden": self.release}}]}});
        let policy = |kind: Kind| Target::hub(kind, NAMESPACE, "shop");
        for (target, mut fields) in [
            (web(), json!({"spec": {"replicas": self.share * self.clusters.len(), "template": {"spec": pod}}})),
            (self.settings(), json!({"data": {"release": self.release}})),
            (secret(), json!({"data": {"token": SECRET_BYTES}})),
            (policy(kind::OVERRIDE_POLICY), json!({"spec": {"resourceSelectors": selectors, "overrideRules": [rule]}})),
            (
                policy(kind::PROPAGATION_POLICY),
                json!({"spec": {"resourceSelectors": selectors, "propagateDeps": true, "placement": placement}}),
            ),
            (rollout_target(), json!({"spec": {"settleSeconds": 1, "onFailure": "Rollback", "stages": stages}})),
        ] {
            fields["metadata"] =
                json!({"namespace": NAMESPACE, "name": target.name, "labels": {label::ROLLOUT: "shop"}});
            fields["metadata"]["annotations"] = json!({"release": self.release});
            world.edit(&target, |stored| {
                let mut next = stored.cloned().unwrap_or_else(|| json!(target.kind));
                next.merge(&fields);
                next
            });
        }
    }
}
