//! A Job runs exactly as often as it was created.

use fleetwake_json::{Value, json};
use fleetwake_schemas::keys::{annotation, label};

use crate::{
    deleting::deleted,
    world::{NOTHING, World, annotated, object, terminating, with},
};

fn job() -> Value {
    object("batch/v1", "Job", json!({"completions": 2}))
}

fn complete() -> Value {
    json!({"status": {"succeeded": 2, "conditions": [{"type": "Complete", "status": "True"}]}})
}

#[test]
fn finished_copy_that_the_member_removes_keeps_its_status_even_across_a_restore() {
    let pod = object("v1", "Pod", json!({"restartPolicy": "Never"}));
    for (manifest, end) in [(job(), complete()), (pod, json!({"status": {"phase": "Failed"}}))] {
        let mut world = World::rendered(manifest).settled();
        world.edit_copy(end);
        world.settle();
        let last = world.reported();
        world.remove_copy();
        assert_eq!((world.settle().len(), world.last.reads.len()), (0, 0));
        world.edit_work(json!({"status": null}));
        world.edit_manifest(annotated(annotation::TEMPLATE_UID, "restored"));
        world.settle();
        assert_eq!((world.copy(), world.reported(), &world.applied()["status"]), (json!(null), last, &json!("True")));
    }
}

#[test]
fn unfinished_job_and_restarting_pod_are_created_again() {
    let pod = object("v1", "Pod", json!({"restartPolicy": "Always"}));
    for (manifest, status) in [(job(), json!({"active": 1})), (pod, json!({"phase": "Failed"}))] {
        let mut world = World::rendered(manifest).settled();
        world.edit_copy(json!({"status": status}));
        world.settle();
        world.remove_copy();
        world.settle();
        assert!(!world.copy().is_null());
    }
}

#[test]
fn copy_of_an_earlier_run_is_deleted_although_its_name_is_wanted() {
    for (uid, is_deleted) in [("second", true), ("first", false)] {
        let mut world = deleted(World::rendered(job()));
        world.put(with(job(), json!({"metadata": {"uid": uid, "labels": {label::POLICY_ID: "p"}}})));
        world.settle();
        assert_eq!(world.copy().is_null(), is_deleted);
    }
}

#[test]
fn new_run_takes_nothing_from_the_copy_of_an_earlier_one() {
    let earlier = World::rendered(job()).settled();
    let mut world = World::rendered(with(job(), annotated(annotation::TEMPLATE_UID, "second")));
    world.plant(with(with(earlier.copy(), complete()), terminating()));
    world.settle();
    assert_eq!(world.reported(), json!(null));
    world.remove_copy();
    assert_eq!(world.settle(), ["patch Work", "apply Job", "status Work"]);
}

#[test]
fn restored_work_adopts_the_run_with_the_completions_that_it_was_given() {
    let mut world = World::rendered(job()).settled();
    world.edit_manifest(with(annotated(annotation::TEMPLATE_UID, "restored"), json!({"spec": {"completions": 3}})));
    assert_eq!(world.settle(), ["apply Job", "status Work"]);
    assert_eq!(world.copy()["spec"]["completions"], 2);
    assert_eq!(world.settle(), NOTHING);
}

#[test]
fn copy_that_is_removed_before_anyone_saw_it_finish_does_not_run_again() {
    for (story, last, runs) in [
        ("finished", complete(), false),
        ("deleted while it ran", json!({"status": {"active": 1}}), true),
        ("an earlier run", with(complete(), annotated(annotation::TEMPLATE_UID, "earlier")), true),
    ] {
        let mut world = World::rendered(job()).settled();
        world.removed_copy = Some(with(world.copy(), last));
        world.remove_copy();
        world.settle();
        world.removed_copy = None;
        world.settle();
        assert_eq!((!world.copy().is_null(), world.reported()["succeeded"] != 2), (runs, runs), "{story}");
    }
}

#[test]
fn pod_that_a_move_stopped_runs_when_the_move_is_reverted() {
    for phase in ["Succeeded", "Failed"] {
        let pod = object("v1", "Pod", json!({"restartPolicy": "Never"}));
        let stopped = with(World::rendered(pod.clone()).settled().copy(), terminating());
        let mut world = World::rendered(pod);
        world.removed_copy = Some(with(stopped, json!({"status": {"phase": phase}})));
        world.settle();
        assert!(!world.copy().is_null() && world.reported()["phase"] != phase, "{phase}");
    }
}
