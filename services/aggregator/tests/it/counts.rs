//! The counts that release tools compare with `spec.replicas`.

use fleetwake_events::settings::DuplicatedStatus;
use fleetwake_json::{Value, json};

use crate::scene::Scene;

fn duplicated(kind: &str) -> Scene {
    let mut scene = Scene::new();
    scene.template["kind"] = kind.into();
    scene.template["spec"]["replicas"] = 2.into();
    scene.binding["spec"]["replicas"] = 2.into();
    scene.binding["spec"]["placement"] = json!({});
    for cluster in ["m1", "m2"] {
        scene.render(cluster, 2);
        scene.report(cluster, 2);
    }
    scene
}

/// All, ready and available pods on the template.
fn shown(scene: &mut Scene) -> [i64; 3] {
    scene.step();
    ["replicas", "readyReplicas", "availableReplicas"].map(|it| scene.template["status"][it].as_i64().unwrap_or(0))
}

fn autoscale(scene: &mut Scene, cluster: &str, pods: i64, ready: i64) {
    let health = if pods == ready { "Healthy" } else { "Unhealthy" };
    let counts = json!({
        "retainedReplicas": pods, "replicas": pods, "updatedReplicas": pods, "readyReplicas": ready, "availableReplicas": ready,
    });
    scene.amend(cluster, &json!({"health": health, "status": counts}));
}

#[test]
fn a_duplicated_workload_shows_its_weakest_copy_and_the_binding_keeps_each() {
    for kind in ["Deployment", "StatefulSet", "ReplicaSet"] {
        let mut scene = duplicated(kind);
        assert_eq!(shown(&mut scene), [2, 2, 2], "{kind}");
        assert_eq!(scene.template["status"]["fullyLabeledReplicas"] == 2, kind == "ReplicaSet");
        scene.report("m2", 1);
        assert_eq!(shown(&mut scene), [2, 1, 1], "{kind}");
        assert_eq!(scene.binding["status"]["aggregatedStatus"][0]["status"]["readyReplicas"], 2);
        scene.amend("m1", &json!({"status": {"replicas": 3}}));
        assert_eq!(shown(&mut scene), [3, 1, 1], "{kind} with an old pod");
        scene.settings.duplicated_status = DuplicatedStatus::Sum;
        assert_eq!(shown(&mut scene), [5, 3, 3], "{kind}");
    }
}

#[test]
fn a_lost_copy_and_a_replacement_that_is_not_ready_are_the_weakest() {
    let mut scene = duplicated("Deployment");
    scene.set_ready("m1", "False");
    assert_eq!(shown(&mut scene), [2, 0, 0]);
    scene.binding["spec"]["clusters"] = json!([{"name": "m2", "replicas": 2}, {"name": "m3", "replicas": 2}]);
    scene.binding["spec"]["gracefulEvictionTasks"] = json!([{"fromCluster": "m1", "reason": "r", "producer": "p"}]);
    scene.render("m3", 2);
    scene.report("m3", 1);
    assert_eq!(shown(&mut scene), [2, 1, 1]);
    scene.report("m3", 2);
    assert_eq!(shown(&mut scene), [2, 2, 2]);
}

#[test]
fn a_copy_that_has_not_been_given_the_templates_replicas_shows_its_own() {
    let mut scene = duplicated("Deployment");
    scene.template["spec"]["replicas"] = 3.into();
    assert_eq!(shown(&mut scene), [2, 2, 2]);
}

#[test]
fn an_autoscaled_copy_counts_in_proportion() {
    for (mut scene, ready, short) in
        [(duplicated("Deployment"), [2, 2, 2], [2, 1, 1]), (Scene::rolled_out(), [4, 4, 4], [4, 3, 3])]
    {
        autoscale(&mut scene, "m1", 1, 1);
        autoscale(&mut scene, "m2", 9, 9);
        assert_eq!(shown(&mut scene), ready);
        assert_eq!(scene.template["status"]["conditions"][1]["reason"], "NewReplicaSetAvailable");
        autoscale(&mut scene, "m2", 9, 8);
        assert_eq!(shown(&mut scene), short);
    }
}

#[test]
fn a_divided_deployment_is_available_by_each_copys_own_budget() {
    let budget = |pods: i32| json!({"rollingUpdate": {"maxUnavailable": pods, "maxSurge": 1}});
    let mut scene = Scene::new();
    scene.template["spec"]["strategy"] = budget(1);
    for (cluster, pods) in [("m1", 1), ("m2", 0)] {
        scene.works.get_mut(cluster).unwrap()["spec"]["workload"]["manifests"][0]["spec"]["strategy"] = budget(pods);
    }
    let mut is_available = |first, second| -> Value {
        scene.report("m1", first);
        scene.report("m2", second);
        scene.step();
        scene.template["status"]["conditions"][0]["status"].clone()
    };
    assert_eq!([is_available(1, 2), is_available(1, 1)], ["True", "False"]);
}
