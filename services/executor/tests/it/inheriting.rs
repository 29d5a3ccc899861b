//! Copies that Karmada wrote.

use fleetwake_json::{Value, json};
use fleetwake_schemas::{json::Untyped, keys::annotation};

use crate::world::{NOTHING, World, entry, recorded, settings, with, work};

/// The same fleet as Karmada would have left it, with `content` on the member.
fn inherited(world: World, content: Value) -> World {
    let mut world = world.settled();
    let mut annotations = world.copy()["metadata"]["annotations"].clone();
    annotations.as_object_mut().unwrap().remove(annotation::APPLIED);
    let marks = json!({"uid": "old", "resourceVersion": "7", "labels": {"karmada.io/managed": "true"}, "annotations": annotations});
    let mut copy = with(content, json!({"metadata": marks}));
    if copy["metadata"]["managedFields"].is_null() {
        copy["metadata"]["managedFields"] = json!([entry("renamed-binary", "Update", &copy)]);
    }
    world.plant(copy);
    world.settle();
    let condition = |r#type, reason| json!({"type": r#type, "status": "True", "reason": reason, "message": "its words", "lastTransitionTime": "2025-01-01T00:00:00Z"});
    let conditions = [condition("Dispatching", "Dispatching"), condition("Applied", "AppliedSuccessful")];
    world.edit_work(json!({"status": {"conditions": conditions}}));
    world
}

fn web() -> World {
    let recorded = recorded();
    inherited(
        World::rendered(recorded["manifests"]["Deployment"].clone()),
        with(recorded["copies"]["written by full update"].clone(), json!({"status": {"observedGeneration": 1}})),
    )
}

#[test]
fn take_over_writes_nothing() {
    let mut world = web();
    assert_eq!(world.settle(), NOTHING);
    assert_eq!(world.copy().annotation(annotation::APPLIED), None);
}

#[test]
fn first_change_takes_karmadas_fields_over_before_it_applies() {
    let mut world = web();
    let karmadas = world.copy()["metadata"]["managedFields"][0]["fieldsV1"].clone();
    world.edit_manifest(json!({"spec": {"replicas": 3}}));
    assert_eq!(world.settle(), ["patch Deployment", "apply Deployment", "status Work soon"]);
    let patch = &world.last.writes[0].action.body()["metadata"];
    let [owner] = patch["managedFields"].items() else { panic!("{patch}") };
    assert_eq!((&owner["manager"], &owner["operation"]), (&json!("fleetwake"), &json!("Apply")));
    assert_eq!((&owner["fieldsV1"], &patch["resourceVersion"]), (&karmadas, &json!("7")));
    assert_eq!(world.applied()["message"], "its words");
}

#[test]
fn inherited_copy_that_was_edited_is_repaired() {
    let mut world = web();
    world.edit_copy(json!({"spec": {"template": {"spec": {"nodeSelector": null}}}}));
    assert_eq!(world.settle()[..2], ["patch Deployment", "apply Deployment"]);
}

#[test]
fn edit_that_only_removes_a_field_from_another_controllers_work_arrives_even_after_a_refusal() {
    let manifest = settings(json!({"a": "1", "b": "2"}));
    let mut world = inherited(World::of(work("w", vec![manifest.clone()])), manifest);
    assert_eq!(world.settle(), ["status Work"]);
    world.edit_manifest(json!({"data": {"b": null}}));
    world.refusal = Some((403, "not now"));
    assert_eq!(world.settle(), ["patch ConfigMap", "apply ConfigMap", "status Work"]);
    world.refusal = None;
    assert_eq!(world.settle(), ["apply ConfigMap", "status Work"]);
    assert_eq!(world.copy()["data"], json!({"a": "1"}));
}

#[test]
fn second_take_over_writes_nothing_though_karmada_left_an_old_stamp() {
    let mut world = World::rendered(settings(json!({"a": "1"}))).settled();
    let change = json!({"data": {"b": "2"}});
    world.edit_manifest(change.clone());
    let owners =
        [world.copy()["metadata"]["managedFields"][0].clone(), entry("karmada-controller-manager", "Update", &change)];
    world.edit_copy(with(change, json!({"metadata": {"managedFields": owners}})));
    let mut status = world.raw_work()["status"].clone();
    for condition in status["conditions"].as_array_mut().unwrap() {
        condition.as_object_mut().unwrap().remove("observedGeneration");
    }
    world.edit_work(json!({"status": status}));
    assert_eq!(world.settle(), NOTHING);
    world.edit_manifest(json!({"data": {"a": "3", "b": null}}));
    assert_eq!(world.settle()[..2], ["patch ConfigMap", "apply ConfigMap"]);
}
