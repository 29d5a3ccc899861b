//! Whole releases, as Helm and Flux apply them: with data, custom resources, variables and drains.

use fleetwake_events::Target;
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    Kind, ReasonCode,
    json::Untyped,
    keys::{annotation, label},
    kind,
    rollout::{Phase, RequestAction},
    taint::DRAINED,
};

use super::{CLUSTERS, Simulation, app};

fn wildcard(key: &str) -> Value {
    json!([{"apiVersion": "*", "kind": "*", "labelSelector": {"matchLabels": {key: "shop"}}}])
}

fn release(name: &str) -> Value {
    json!({"metadata": {"annotations": {"release": name}}})
}

fn database(replicas: i32, retention: &str) -> Value {
    json!({"spec": {
        "replicas": replicas, "volumeClaimTemplates": [{"metadata": {"name": "data"}}],
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": retention, "whenScaled": retention},
        "template": {"spec": {"containers": [{"name": "db", "image": "db:1"}]}},
    }})
}

/// What kstatus, on which Flux's health checks and Helm's `--wait` rest, makes of an object.
fn kstatus(object: &Value) -> &'static str {
    let status = &object["status"];
    let says = |field: &str, value: &str, r#type: &str| {
        status["conditions"].items().iter().any(|it| it["type"] == r#type && it[field] == value)
    };
    let counts: &[&str] = match object.kind() {
        "Deployment" => &["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"],
        "StatefulSet" => &["replicas", "readyReplicas", "currentReplicas"],
        _ => &[],
    };
    let is_behind = status["observedGeneration"].as_i64().is_some_and(|seen| seen != object.generation());
    if is_behind || says("status", "True", "Reconciling") {
        "InProgress"
    } else if says("status", "True", "Stalled") || says("reason", "ProgressDeadlineExceeded", "Progressing") {
        "Failed"
    } else if counts.iter().all(|count| status[count] == object["spec"]["replicas"]) {
        "Current"
    } else {
        "InProgress"
    }
}

impl Simulation {
    pub(super) fn select_the_release(&mut self) {
        let spec = json!({"resourceSelectors": wildcard(label::ROLLOUT), "propagateDeps": false});
        self.patch(&app::policy(), json!({"spec": spec}));
    }

    /// Creates a labelled object of release 0.
    pub(super) fn add(&mut self, target: &Target, mut object: Value) {
        let metadata = json!({"namespace": target.namespace, "name": target.name, "labels": {label::ROLLOUT: "shop"}});
        for fields in [json!(target.kind), json!({"metadata": metadata}), release("0")] {
            object.merge(&fields);
        }
        self.world.load(None, object);
    }

    /// Has every cluster serve one more kind.
    fn serve(&mut self, Kind { api_version, kind }: &Kind) {
        let api = json!({"groupVersion": api_version, "resources": [{"name": format!("{}s", kind.to_lowercase()), "kind": kind}]});
        for cluster in CLUSTERS {
            self.world.edit(&Target::hub(kind::CLUSTER, "", cluster), |stored| {
                let mut next = stored.unwrap().clone();
                next["status"]["apiEnablements"].as_array_mut().unwrap().push(api.clone());
                next
            });
        }
    }

    fn on(&self, cluster: &str, object: &Target) -> Value {
        self.world.get(&object.clone().on(cluster)).unwrap()
    }
}

#[test]
fn flux_waits_for_the_last_soak_and_fails_with_the_canary() {
    let mut fleet = Simulation::stable();
    let seen = |fleet: &Simulation| {
        [app::rollout_target(), app::web(), app::database()].map(|it| kstatus(&fleet.world.get(&it).unwrap()))
    };
    fleet.select_the_release();
    let stages = json!([{"name": "canary", "clusters": {"clusterNames": ["a"]}}, {"name": "rest", "maxConcurrent": 3, "soakSeconds": 60}]);
    fleet.patch(&app::rollout_target(), json!({"spec": {"stages": stages}}));
    fleet.add(&app::database(), database(4, "Retain"));
    // The first release brings the StatefulSet, and the second changes only configuration.
    for name in ["1", "2"] {
        fleet.patch(&app::secret(), release(name));
        assert_eq!(fleet.wait().phase, Some(Phase::Soaking));
        assert_eq!(seen(&fleet), ["InProgress"; 3]);
        fleet.turn(60).unwrap();
        assert_eq!(seen(&fleet), ["Current"; 3]);
    }
    fleet.patch(&app::web(), release("3-bad"));
    fleet.wait();
    assert_eq!(seen(&fleet), ["Failed", "Failed", "InProgress"]);

    // The clusters do not run what the hub has, whether or not a rollout says so.
    let mut bad = release("4-bad");
    bad["spec"] = json!({"minReadySeconds": 1});
    fleet.patch(&app::web(), bad);
    fleet.wait();
    let rendered = fleet.on("a", &app::web());
    let generation: i64 = rendered.annotation(annotation::TEMPLATE_GENERATION).unwrap().parse().unwrap();
    assert!(generation < fleet.world.get(&app::web()).unwrap().generation());
}

#[test]
fn held_stateful_set_scales_on_its_revision_and_retains_the_claims_that_the_hub_does() {
    let mut fleet = Simulation::stable();
    fleet.select_the_release();
    fleet.add(&app::database(), database(8, "Delete"));
    fleet.calm_until(Phase::Complete).unwrap();
    let mut edit = database(4, "Retain");
    edit.merge(&release("1"));
    fleet.patch(&app::database(), edit);
    assert_eq!(fleet.wait().phase, Some(Phase::AwaitingApproval));
    assert_eq!(fleet.releases(&app::database()), "1 1 0 0");
    assert_eq!(fleet.on("d", &app::database())["spec"], database(1, "Retain")["spec"]);
    fleet.request(RequestAction::Abort);
    fleet.wait();
    assert_eq!(fleet.releases(&app::database()), "0 0 0 0");
    assert_eq!(fleet.on("a", &app::database())["spec"], database(1, "Retain")["spec"]);
}

#[test]
fn rollback_takes_away_what_the_release_added_unless_that_may_hold_data() {
    let mut fleet = Simulation::stable();
    let [store, route] = ["store", "route"].map(|name| app::target("example.com/v1", "Thing", name));
    let service = app::target("v1", "Service", "web");
    fleet.select_the_release();
    fleet.serve(&store.kind);
    fleet.add(&store, json!({"spec": {"size": "1Ti"}}));
    fleet.add(&route, json!({"metadata": {"labels": {label::HOLDS_DATA: "false"}}, "spec": {"to": "web"}}));
    fleet.add(&service, json!({"spec": {}}));
    fleet.add(&app::database(), database(4, "Delete"));
    fleet.calm_until(Phase::Complete).unwrap();
    let added = [store, app::database(), route, service];
    assert_eq!(added.each_ref().map(|it| fleet.releases(it)), ["0 0 0 0"; 4]);

    fleet.request(RequestAction::Undo);
    let message = fleet.wait().message().to_owned();
    assert!(message.ends_with(", leaving StatefulSet db, Thing store in place"), "{message}");
    assert_eq!(added.each_ref().map(|it| fleet.releases(it)), ["0 0 0 0", "0 0 0 0", "- - - -", "- - - -"]);
}

#[test]
fn failure_of_a_custom_resource_counts_only_for_the_spec_that_its_controller_has_seen() {
    let mut fleet = Simulation::stable();
    let thing = app::target("example.com/v1", "Thing", "queue");
    let report = |fleet: &mut Simulation, condition: &str| {
        let copy = fleet.on("a", &thing);
        let mut next = copy.clone();
        let conditions = json!([{"type": condition, "status": "True"}]);
        next["status"] = json!({"observedGeneration": copy.generation(), "conditions": conditions});
        fleet.world.store.replace(Some("a"), &copy, next);
    };
    fleet.select_the_release();
    fleet.serve(&thing.kind);
    fleet.add(&thing, json!({"spec": {"version": 1}}));
    fleet.calm_until(Phase::Soaking).unwrap();
    report(&mut fleet, "Stalled");
    assert_eq!(fleet.wait().failure.unwrap().message, "Thing queue has failed on a");

    fleet.patch(&thing, json!({"spec": {"version": 2}}));
    assert_eq!(fleet.wait().message(), "stage canary of revision 3 waits for a to turn healthy");
    report(&mut fleet, "Ready");
    assert_eq!(fleet.wait().stage, "rest");
}

#[test]
fn variables_and_wildcard_overrides_are_staged_with_their_revision() {
    let mut fleet = Simulation::stable();
    let sets = |overrider: &str, key: &str, value: &str| json!([{"overriders": {overrider: [{"operator": "add", "value": {key: value}}]}}]);
    let site = |fleet: &Simulation| {
        CLUSTERS.map(|it| fleet.on(it, &app::web()).annotation("site").unwrap_or("-").to_owned()).join(" ")
    };
    // One policy sets the label by which the other selects.
    let [first, second] = ["shop", "site"].map(|name| Target::hub(kind::OVERRIDE_POLICY, "shop", name));
    fleet.patch(&first, json!({"spec": {"overrideRules": sets("labelsOverrider", "tier", "shop")}}));
    let rules = sets("annotationsOverrider", "site", "${cluster.name}");
    let variables = |are_on: &str| json!({"metadata": {"annotations": {annotation::VARIABLES: are_on}}});
    fleet.add(&second, json!({"spec": {"resourceSelectors": wildcard("tier"), "overrideRules": rules}}));
    fleet.patch(&second, variables("true"));
    assert_eq!(fleet.wait().phase, Some(Phase::AwaitingApproval));
    assert_eq!(site(&fleet), "a b - -");
    fleet.calm_until(Phase::Complete).unwrap();

    fleet.patch(&second, variables("false"));
    assert_eq!(fleet.wait().phase, Some(Phase::AwaitingApproval));
    assert_eq!(site(&fleet), "${cluster.name} ${cluster.name} c d");
}

#[test]
fn drain_moves_replicas_on_the_old_revision_and_a_canary_without_pods_needs_approval() {
    let mut fleet = Simulation::stable();
    fleet.select_the_release();
    fleet.patch(&app::web(), json!({"spec": {"replicas": 12}}));
    fleet.patch(&app::web(), release("1"));
    fleet.calm_until(Phase::Soaking).unwrap();
    let taints = json!([{"key": DRAINED, "effect": "NoExecute"}]);
    fleet.patch(&Target::hub(kind::CLUSTER, "", "a"), json!({"spec": {"taints": taints}}));
    fleet.wait();
    let status = fleet.wait();
    assert_eq!(status.message(), "stage canary of revision 2 has no reachable cluster, and waits for approval");
    assert_eq!([app::web(), app::secret()].map(|it| fleet.releases(&it)), ["- 0 0 0"; 2]);
    assert_eq!(fleet.on("d", &app::web())["spec"]["replicas"], 4);

    // The canary gets the release's configuration again, and none of its replicas.
    let weights = json!([{"targetCluster": {"clusterNames": ["b", "c", "d"]}, "weight": 1}]);
    let division = json!({"replicaScheduling": {"weightPreference": {"staticWeightList": weights}}});
    fleet.patch(&app::policy(), json!({"spec": {"placement": division}}));
    fleet.wait();
    fleet.patch(&Target::hub(kind::CLUSTER, "", "a"), json!({"spec": {"taints": null}}));
    assert_eq!(fleet.wait().message(), "stage canary of revision 2 would try it on no pod, and waits for approval");
    assert_eq!([app::web(), app::secret()].map(|it| fleet.releases(&it)), ["- 0 0 0", "0 0 0 0"]);
}

#[test]
fn label_on_an_object_without_a_namespace_is_reported_to_have_no_effect() {
    let mut fleet = Simulation::new(0);
    fleet.checks_invariants = false;
    let role = Target::hub(Kind::new("rbac.authorization.k8s.io/v1", "ClusterRole"), "", "reader");
    let policy = json!({"spec": {"resourceSelectors": wildcard(label::ROLLOUT), "placement": {}}});
    fleet.serve(&role.kind);
    fleet.add(&Target::hub(kind::CLUSTER_PROPAGATION_POLICY, "", "shop"), policy);
    fleet.add(&role, json!({"rules": []}));
    fleet.turn(1).unwrap();
    assert_eq!(fleet.releases(&role), "0 0 0 0");
    let binding = fleet.world.get(&Target::hub(kind::CLUSTER_RESOURCE_BINDING, "", "reader-clusterrole")).unwrap();
    let staged = binding["status"]["conditions"].items().iter().find(|it| it["type"] == "Staged").unwrap();
    assert_eq!([&staged["status"], &staged["reason"]], ["False", ReasonCode::ClusterScoped.as_str()]);
}
