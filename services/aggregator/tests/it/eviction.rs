//! Losing a cluster, and moving off one.

use fleetwake_events::Pace::Now;
use fleetwake_json::{Value, json};

use crate::scene::Scene;

/// The scheduler has moved m1's share to m2, and the renderer has yet to follow.
fn evicting() -> Scene {
    let mut scene = Scene::rolled_out();
    scene.binding["spec"]["clusters"] = json!([{"name": "m2", "replicas": 4}]);
    scene.binding["spec"]["gracefulEvictionTasks"] = json!([{"fromCluster": "m1", "reason": "r", "producer": "p"}]);
    scene
}

#[test]
fn a_lost_cluster_turns_unknown_and_its_pods_are_not_ready_until_it_is_back() {
    let mut scene = Scene::rolled_out();
    scene.set_ready("m1", "False");
    assert_eq!(scene.paces(), [Now, Now]);
    assert_eq!(scene.healths(), ["Unknown", "Healthy"]);
    assert_eq!(scene.template["status"]["readyReplicas"], 2);
    assert!(scene.step().waiting);
    scene.set_ready("m1", "True");
    assert!(!scene.step().waiting);
    assert_eq!(scene.template["status"]["readyReplicas"], 4);
}

#[test]
fn health_from_before_the_move_cannot_end_an_eviction() {
    for is_annotated in [true, false] {
        let mut scene = evicting();
        if !is_annotated {
            scene.works.get_mut("m2").unwrap()["metadata"]["annotations"].take();
        }
        let verdict = |scene: &mut Scene| {
            scene.step();
            json!([scene.fully_applied()["observedGeneration"], scene.healths().last()])
        };
        assert_eq!(verdict(&mut scene), json!([null, "Unknown"]));
        scene.render("m2", 4);
        assert_eq!(verdict(&mut scene), json!([5, "Unknown"]));
        scene.report("m2", 4);
        assert_eq!(verdict(&mut scene), json!([5, "Healthy"]));
        scene.binding["spec"]["gracefulEvictionTasks"] = Value::Null;
        assert_eq!(verdict(&mut scene), json!([null, "Healthy"]));
    }
}

#[test]
fn a_draining_copy_serves_until_its_replacement_works_and_holds_no_rollout_back() {
    let mut scene = evicting();
    scene.template["metadata"]["generation"] = 2.into();
    scene.render("m2", 4);
    let mut with_ready = |ready| {
        scene.report("m2", ready);
        scene.step();
        let status = &scene.template["status"];
        let counts = ["observedGeneration", "replicas", "updatedReplicas", "availableReplicas"].map(|it| &status[it]);
        json!([counts, status["conditions"][0]["status"]])
    };
    assert_eq!(with_ready(2), json!([[2, 6, 4, 4], "True"]));
    assert_eq!(with_ready(4), json!([[2, 4, 4, 4], "True"]));
    assert_eq!(scene.codes(), ["CopyDraining", "CopyHealthy", "RolledOut"]);
}

#[test]
fn a_copy_with_nowhere_to_go_still_counts() {
    let mut scene = evicting();
    scene.binding["spec"]["clusters"] = json!([]);
    scene.step();
    assert_eq!(scene.template["status"]["readyReplicas"], 2);
    assert_eq!(scene.codes(), ["CopyDraining", "CopyLeaving", "AwaitingPlacement"]);
}

#[test]
fn a_cluster_that_was_left_is_listed_but_not_counted_until_its_copy_is_gone_or_only_kept() {
    let mut scene = Scene::rolled_out();
    scene.binding["spec"]["clusters"] = json!([{"name": "m2", "replicas": 4}]);
    scene.render("m2", 4);
    scene.report("m2", 4);
    let mut after = |edit: Value| {
        scene.works.get_mut("m1").unwrap().merge(&edit);
        scene.step();
        assert_eq!(
            [&scene.template["status"]["replicas"], &scene.fully_applied()["status"]],
            [&json!(4), &json!("True")]
        );
        scene.healths().len()
    };
    assert_eq!(after(json!({})), 2);
    assert_eq!(after(json!({"metadata": {"annotations": {"fleetwake.io/kept": "true"}}})), 2, "it is scaling down");
    assert_eq!(after(json!({"spec": {"suspendDispatching": true}})), 1);
    assert_eq!(after(json!({"metadata": {"deletionTimestamp": "2025-01-01T00:00:00Z"}})), 2);
}

#[test]
fn a_share_that_waits_to_shrink_is_judged_at_what_it_runs() {
    let mut scene = evicting();
    scene.binding["spec"]["clusters"] = json!([{"name": "m1", "replicas": 1}, {"name": "m2", "replicas": 3}]);
    scene.binding["spec"]["gracefulEvictionTasks"][0]["replicas"] = 2.into();
    scene.render("m2", 3);
    scene.report("m2", 3);
    scene.step();
    assert_eq!(scene.fully_applied()["observedGeneration"], 5);
    assert_eq!(scene.healths(), ["Healthy", "Healthy"]);
}
