//! No fights with the member's autoscalers and controllers.

use fleetwake_json::{Value, json};
use fleetwake_schemas::keys::{RETAINED_REPLICAS, annotation, label};

use crate::world::{NOTHING, World, annotated, object, settings, terminating, with};

fn web() -> World {
    World::rendered(object("apps/v1", "Deployment", json!({"replicas": 2})))
}

fn replicas(count: i32) -> Value {
    json!({"spec": {"replicas": count}})
}

fn scaler(kind: &str, name: &str) -> Value {
    let aim = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": kind, "name": name}});
    object("autoscaling/v2", "HorizontalPodAutoscaler", aim)
}

#[test]
fn replicas_are_the_members_only_while_an_autoscaler_aims_at_the_copy() {
    let keda = object("keda.sh/v1alpha1", "ScaledObject", json!({"scaleTargetRef": {"name": "web"}}));
    for (story, scaler, manager, count, stays) in [
        ("autoscaled", scaler("Deployment", "web"), "kube-controller-manager", 7, true),
        ("scaled to zero by KEDA", keda, "keda", 0, true),
        ("switched off by hand", scaler("Deployment", "web"), "kubectl", 0, false),
        ("another name", scaler("Deployment", "api"), "kubectl", 7, false),
        ("another kind", scaler("StatefulSet", "web"), "kube-controller-manager", 7, false),
    ] {
        let mut world = web().settled();
        world.plant(scaler);
        world.edit_as(manager, "scale", replicas(count));
        world.settle();
        assert_eq!(world.copy()["spec"]["replicas"], if stays { count } else { 2 }, "{story}");
        assert_eq!(world.reported()[RETAINED_REPLICAS], json!(stays.then_some(count)), "{story}");
    }
}

#[test]
fn release_leaves_an_autoscalers_count_out_unless_it_asks_for_none() {
    for (count, applied) in [(3, json!(null)), (0, json!(0))] {
        let mut world = web().settled();
        world.plant(scaler("Deployment", "web"));
        world.edit_as("kube-controller-manager", "scale", replicas(7));
        world.edit_manifest(replicas(count));
        world.settle();
        assert_eq!(world.last.writes[0].action.body()["spec"]["replicas"], applied);
    }
}

#[test]
fn count_that_a_move_carried_lasts_until_the_template_is_scaled() {
    let mut world = web();
    world.edit_work(annotated(annotation::INITIAL_REPLICAS, "7"));
    world.settle();
    world.edit_manifest(json!({"spec": {"minReadySeconds": 1}}));
    world.settle();
    assert_eq!((&world.copy()["spec"]["replicas"], &world.reported()[RETAINED_REPLICAS]), (&json!(7), &json!(7)));
    world.edit_work(json!({"metadata": {"annotations": {annotation::INITIAL_REPLICAS: null}}}));
    world.edit_manifest(replicas(3));
    world.settle();
    assert_eq!(world.copy()["spec"]["replicas"], 3);
}

fn end_carrying(world: &mut World) {
    world.edit_work(json!({"metadata": {"annotations": {annotation::INITIAL_REPLICAS: null}}}));
    world.settle();
}

#[test]
fn carried_count_raises_an_autoscaled_copy_once() {
    let mut world = web().settled();
    world.plant(scaler("Deployment", "web"));
    world.edit_as("kube-controller-manager", "scale", replicas(7));
    world.edit_work(annotated(annotation::INITIAL_REPLICAS, "16"));
    world.edit_manifest(replicas(4));
    world.settle();
    assert_eq!(world.copy()["spec"]["replicas"], 16);
    world.edit_as("kube-controller-manager", "scale", replicas(10));
    world.settle();
    assert_eq!(world.copy()["spec"]["replicas"], 10);
    end_carrying(&mut world);
    assert_eq!(world.last.writes[0].action.body()["spec"].get("replicas"), None, "the count is left to the autoscaler");
}

#[test]
fn carried_count_outlasts_its_move_only_under_an_autoscaler() {
    for (aim, expected) in [("web", 7), ("api", 2)] {
        let mut world = web();
        world.plant(scaler("Deployment", aim));
        world.edit_work(annotated(annotation::INITIAL_REPLICAS, "7"));
        world.settle();
        end_carrying(&mut world);
        assert_eq!(world.copy()["spec"]["replicas"], expected);
        world.edit_manifest(json!({"spec": {"minReadySeconds": 1}}));
        world.settle();
        assert_eq!(world.copy()["spec"]["replicas"], expected);
        world.edit_manifest(replicas(3));
        world.settle();
        assert_eq!(world.copy()["spec"]["replicas"], expected.max(3));
    }
}

#[test]
fn autoscalers_count_is_reported_while_an_update_is_refused_or_held_back() {
    for (is_autoscaled, is_refused) in [(true, true), (true, false), (false, true), (false, false)] {
        let mut world = web().settled();
        if is_autoscaled {
            world.plant(scaler("Deployment", "web"));
            world.edit_as("kube-controller-manager", "scale", replicas(7));
        }
        world.refusal = is_refused.then_some((403, "denied"));
        world.edit_work(json!({"spec": {"suspendDispatching": !is_refused}}));
        world.edit_manifest(replicas(3));
        world.settle();
        assert_eq!(world.reported()[RETAINED_REPLICAS], json!(is_autoscaled.then_some(7)), "{is_refused}");
    }
}

#[test]
fn fight_slows_down_is_named_and_holds_no_release_back() {
    let edit: fn(&mut World) = |world| world.edit_as("insister", "", json!({"data": {"a": "local"}}));
    let unstamp: fn(&mut World) =
        |world| world.edit_copy(json!({"metadata": {"annotations": {annotation::APPLIED: null}}}));
    let unlabel: fn(&mut World) = |world| world.edit_copy(json!({"metadata": {"labels": {label::MANAGED: null}}}));
    for (undo, words) in [
        (edit, "\"insister\" keeps changing data.a"),
        (World::remove_copy, "keeps deleting"),
        (unstamp, "label or annotations"),
        (unlabel, "label or annotations"),
    ] {
        let overwrite = annotated(annotation::CONFLICT_RESOLUTION, "overwrite");
        let mut world = World::rendered(with(settings(json!({"a": "hub"})), overwrite)).settled();
        let (mut repaired_at, mut events) = (Vec::new(), 0);
        for second in 0..100 {
            undo(&mut world);
            repaired_at.extend(world.settle().contains(&"apply ConfigMap".to_owned()).then_some(second));
            events += world.last.kube_events.len();
            world.pass(1);
        }
        assert_eq!((repaired_at, events), (vec![0, 1, 3, 7, 15, 31, 61, 91], 1));
        assert_eq!(world.applied()["reason"], "Contested");
        assert!(world.applied()["message"].as_str().unwrap().contains(words), "{}", world.applied());
        world.edit_manifest(json!({"data": {"a": "new"}}));
        world.settle();
        assert_eq!((&world.copy()["data"]["a"], &world.applied()["status"]), (&json!("new"), &json!("True")));
        assert_eq!(world.settle(), NOTHING);
    }
}

#[test]
fn repair_that_is_refused_is_no_fight() {
    let mut world = World::rendered(settings(json!({}))).settled();
    world.remove_copy();
    world.refusal = Some((404, "no namespace"));
    assert_eq!(world.settle(), ["patch Work", "apply ConfigMap", "status Work"]);
    for _ in 0..5 {
        assert_eq!(world.settle(), ["apply ConfigMap"]);
    }
}

#[test]
fn fight_over_a_copy_that_a_finalizer_holds_slows_down_too() {
    let mut world = World::rendered(settings(json!({}))).settled();
    let mut created_at = Vec::new();
    for second in 0..100 {
        if !world.copy().is_null() {
            world.edit_copy(terminating());
            world.settle();
            world.remove_copy();
        }
        created_at.extend(world.settle().contains(&"apply ConfigMap".to_owned()).then_some(second));
        world.pass(1);
    }
    assert_eq!((created_at, &world.applied()["reason"]), (vec![0, 1, 3, 7, 15, 31, 61, 91], &json!("Contested")));
}
