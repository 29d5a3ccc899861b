//! An outdated Work is never acted on.

use fleetwake_events::Target;
use fleetwake_json::{Value, json};
use fleetwake_schemas::keys::{annotation, label};

use crate::{
    deleting::deleted,
    world::{NOTHING, World, annotated, object, with},
};

fn web() -> Value {
    object("apps/v1", "Deployment", json!({"replicas": 1}))
}

#[test]
fn work_from_an_older_log_neither_rolls_back_nor_revives() {
    let mut edited = World::rendered(web()).settled();
    edited.edit_manifest(json!({"spec": {"replicas": 2}}));
    edited.stale_work = Some(edited.raw_work());
    edited.edit_manifest(json!({"spec": {"replicas": 3}}));
    let mut replaced = World::rendered(web());
    replaced.stale_work = Some(replaced.raw_work());
    replaced.edit_manifest(json!({"spec": {"replicas": 3}}));
    replaced.edit_work(json!({"metadata": {"uid": "later", "generation": 1}}));
    for mut world in [edited, replaced] {
        world.is_replayed = true;
        assert_eq!(world.settle()[0], "apply Deployment");
        assert_eq!(world.last.writes[0].action.body()["spec"]["replicas"], 3, "only the hub's own Work is applied");
    }
}

#[test]
fn work_that_arrived_late_is_applied_only_if_it_is_still_wanted() {
    for (created, has_template, first, hub_reads) in [
        ("00", false, "apply Deployment", false),
        ("09", true, "apply Deployment", true),
        ("09", false, "delete Work", true),
    ] {
        let mut world = World::rendered(web());
        let created = json!({"metadata": {"creationTimestamp": format!("2026-01-01T00:00:{created}Z")}});
        world.edit_work(with(created, annotated(annotation::SENT_AT, "2026-01-01T00:00:00Z")));
        if has_template {
            world.put(with(web(), json!({"metadata": {"labels": {label::POLICY_ID: "p"}}})));
        }
        assert_eq!(world.settle()[0], first);
        assert_eq!(world.last.reads.iter().any(|read| read.cluster.is_none()), hub_reads);
    }
}

fn of_a_later_template(world: &mut World, created: &str) {
    let marks = json!({annotation::TEMPLATE_UID: "second", annotation::APPLIED: null});
    world.edit_copy(json!({"metadata": {"annotations": marks, "creationTimestamp": created}, "spec": {"replicas": 5}}));
}

#[test]
fn restored_deletion_spares_the_copy_of_a_later_template() {
    // What the Work had delivered tells, whatever the clocks say. Without a report, the clocks do.
    for (has_report, created) in [(true, "2025-01-01T00:00:00Z"), (false, "2026-01-01T00:00:05Z")] {
        let mut world = deleted(World::rendered(web()));
        of_a_later_template(&mut world, created);
        if !has_report {
            world.edit_work(json!({"status": null}));
        }
        assert_eq!(world.settle(), ["patch Work"]);
    }
}

#[test]
fn restored_work_without_a_template_does_not_claim_the_copy_of_a_later_one() {
    let mut world = World::rendered(web()).settled();
    of_a_later_template(&mut world, "2026-01-01T00:00:05Z");
    assert_eq!(world.settle(), NOTHING);
    assert_eq!(deleted(world).settle(), ["patch Work"]);
}

#[test]
fn copy_that_a_restored_work_never_updated_still_goes_with_it() {
    let mut world = World::rendered(web()).settled();
    world.edit_work(json!({"spec": {"suspendDispatching": true}}));
    world.edit_manifest(annotated(annotation::TEMPLATE_UID, "restored"));
    world.objects.remove(&Target::of(&web()));
    assert_eq!(deleted(world).settle(), ["delete Deployment", "patch Work"]);
}
