//! Delivering a Work, and what its status says.

use fleetwake_events::{Affected, Fleet, Target, sync_status::SyncStatuses};
use fleetwake_executor::SERVICE;
use fleetwake_json::json;
use fleetwake_schemas::{
    Reference,
    json::Untyped,
    keys::{annotation, label},
};

use crate::world::{MEMBER, NOTHING, World, annotated, cluster, entry, recorded, settings, with, work};

fn running() -> World {
    World::rendered(settings(json!({"a": "1"}))).settled()
}

#[test]
fn change_costs_one_apply_and_one_status_and_a_restart_nothing() {
    let mut world = World::rendered(settings(json!({"a": "1"})));
    assert_eq!(world.settle(), ["apply ConfigMap", "status Work"]);
    world.edit_manifest(json!({"data": {"a": "2"}}));
    assert_eq!(world.settle(), ["apply ConfigMap", "status Work"]);
    assert_eq!((&world.copy()["data"]["a"], &world.applied()["observedGeneration"]), (&json!("2"), &json!(2)));
    assert_eq!(world.settle(), NOTHING);
    assert_eq!(world.last.reads, []);
    assert!(world.said("InSync").contains("Healthy"));
}

#[test]
fn report_of_a_rollout_may_wait_but_that_of_a_healthy_copy_does_not() {
    let mut world = World::rendered(recorded()["manifests"]["Deployment"].clone());
    assert_eq!(world.settle(), ["apply Deployment", "status Work soon"]);
    world.edit_copy(json!({"status": {"observedGeneration": 1, "updatedReplicas": 2, "availableReplicas": 2}}));
    assert_eq!(world.settle(), ["status Work"]);
    assert_eq!(world.health(), "Healthy");
    world.edit_manifest(json!({"spec": {"minReadySeconds": 5}}));
    world.settle();
    assert_eq!(world.health(), "Unhealthy", "the health of the earlier manifest still counts");
}

#[test]
fn steps_of_a_rollout_wait_for_a_pause_but_its_failure_and_its_end_do_not() {
    let mut world = World::rendered(recorded()["manifests"]["Deployment"].clone());
    world.settle();
    let stalled = json!([{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}]);
    for (status, write) in [
        (json!({"observedGeneration": 1, "replicas": 3, "updatedReplicas": 1}), "status Work when quiet"),
        (json!({"availableReplicas": 2}), "status Work when quiet"),
        (json!({"conditions": stalled}), "status Work soon"),
        (json!({"conditions": null}), "status Work soon"),
        (json!({"updatedReplicas": 2}), "status Work when quiet"),
        (json!({"replicas": 2}), "status Work"),
        (json!({"availableReplicas": 1}), "status Work soon"),
    ] {
        world.edit_copy(json!({"status": status}));
        assert_eq!(world.settle(), [write], "{status}");
    }
}

#[test]
fn nothing_is_read_or_written_before_it_is_safe() {
    let unknown: fn(&mut World) = |world| drop(world.objects.remove(&Target::of(&cluster())));
    let unlisted: fn(&mut World) = |world| world.sync_statuses = SyncStatuses::default();
    let pull: fn(&mut World) = |world| world.put(with(cluster(), json!({"spec": {"syncMode": "Pull"}})));
    for (code, arrange, waits) in
        [("UnknownCluster", unknown, true), ("Listing", unlisted, true), ("PullMode", pull, false)]
    {
        let mut world = running();
        world.objects.retain(|target, _| target.cluster.is_none());
        arrange(&mut world);
        assert_eq!(world.settle(), NOTHING);
        assert_eq!((world.last.reads.len(), world.last.waiting), (0, waits), "{}", world.said(code));
        world.said(code);
    }
    let mut first = World::rendered(settings(json!({})));
    unlisted(&mut first);
    assert_eq!(first.settle(), ["apply ConfigMap", "status Work"]);
}

#[test]
fn existing_object_is_left_alone_with_one_warning() {
    let mut world = World::rendered(settings(json!({"owner": "hub"})));
    world.plant(settings(json!({"owner": "local"})));
    assert_eq!(world.settle(), ["status Work"]);
    assert!(world.applied()["message"].as_str().unwrap().contains("conflictResolution: Overwrite"));
    assert_eq!((world.last.kube_events.len(), world.last.requeue_at), (1, Some(world.now.plus_seconds(30))));
    assert_eq!(world.settle(), NOTHING);
    assert_eq!(world.last.kube_events, []);
}

#[test]
fn overwrite_adopts_the_content_in_place_and_leaves_local_labels() {
    let mut world =
        World::rendered(with(settings(json!({"a": "1"})), annotated(annotation::CONFLICT_RESOLUTION, "overwrite")));
    let written = json!({"metadata": {"labels": {"site": "x"}}, "data": {"local": "1"}});
    let metadata = json!({"uid": "old", "managedFields": [entry("kubectl", "Update", &written)]});
    world.plant(with(with(settings(json!({})), written), json!({"metadata": metadata})));
    assert_eq!(world.settle(), ["patch ConfigMap", "apply ConfigMap", "status Work"]);
    let owners = &world.last.writes[0].action.body()["metadata"]["managedFields"];
    assert_eq!(owners[0]["fieldsV1"], json!({"f:metadata": {"f:labels": {"f:site": {}}}}));
    assert_eq!(owners[1]["fieldsV1"], json!({"f:data": {"f:local": {}}}));
    assert_eq!(world.copy().meta("uid"), "old");
}

#[test]
fn two_works_do_not_fight_over_one_object() {
    let first = running();
    let mut second = World::of(work("other", vec![settings(json!({"a": "2"}))]));
    second.put(first.raw_work());
    second.plant(first.copy());
    assert_eq!(second.settle(), ["status Work"]);
    assert!(second.said("OwnedByAnotherWork").contains("web-1"));
    second.objects.remove(&Target::of(&first.raw_work()));
    assert_eq!(second.settle(), ["apply ConfigMap", "status Work"]);
}

#[test]
fn work_of_another_controller_is_applied_and_reported_manifest_by_manifest() {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "a", "name": "s", "uid": "hub"}, "stringData": {"k": "hi"}});
    let mut world =
        World::of(with(work("w", vec![secret, settings(json!({}))]), json!({"metadata": {"finalizers": null}})));
    assert_eq!(world.settle(), ["patch Work", "apply Secret", "apply ConfigMap", "status Work"]);
    assert_eq!((world.copy().label(label::MANAGED), &world.copy()["data"]), (Some("true"), &json!({"k": "aGk="})));
    assert_eq!(world.work().status.manifest_statuses[1].identifier.ordinal, 1);
    assert_eq!(world.settle(), NOTHING);
    assert_eq!(world.last.reads, []);
}

#[test]
fn bad_manifest_is_named_and_holds_back_no_other() {
    for bad in [json!("text"), json!({"kind": "ConfigMap"}), settings(json!({"again": "1"}))] {
        let mut world = World::of(work("w", vec![settings(json!({})), bad]));
        assert_eq!(world.settle(), ["apply ConfigMap", "status Work"]);
        assert!(world.applied()["message"].as_str().unwrap().starts_with("manifest 1 "));
    }
}

#[test]
fn refusal_is_reported_in_the_members_words_and_warns_only_if_it_will_last() {
    for (refusal, status, kube_events) in [
        ((404, "namespaces \"default\" not found"), "status Work soon", 0),
        ((500, "failed calling webhook"), "status Work soon", 0),
        ((500, "failed to create typed patch object: field not declared in schema"), "status Work", 1),
        ((403, "exceeded quota"), "status Work", 1),
    ] {
        let mut world = World::rendered(settings(json!({})));
        world.refusal = Some(refusal);
        assert_eq!(world.settle(), ["apply ConfigMap", status]);
        assert!(world.applied()["message"].as_str().unwrap().ends_with(refusal.1));
        assert_eq!(world.last.kube_events.len(), kube_events);
        assert_eq!(world.settle(), ["apply ConfigMap"]);
    }
}

#[test]
fn terminating_copy_is_waited_out() {
    let mut world = running();
    world.edit_copy(json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}));
    assert_eq!(world.settle(), ["status Work soon"]);
    assert_eq!(world.applied()["reason"], "Terminating");
    world.remove_copy();
    assert_eq!(world.settle(), ["patch Work", "apply ConfigMap", "status Work"]);
}

#[test]
fn stale_view_does_not_roll_a_copy_back_but_a_restored_work_does_apply() {
    let mut world = running();
    let earlier = world.raw_work();
    world.edit_manifest(json!({"data": {"a": "2"}}));
    world.settle();
    world.stale_work = Some(earlier);
    assert_eq!(world.settle(), NOTHING);
    let restored = world.stale_work.take().unwrap();
    world.put(restored);
    assert_eq!(world.settle(), ["patch Work", "apply ConfigMap"]);
}

#[test]
fn suspended_work_changes_nothing_and_claims_nothing() {
    let mut world = running();
    world.edit_work(json!({"spec": {"suspendDispatching": true}}));
    assert_eq!(world.settle(), ["status Work"]);
    assert!(world.work().is_reported());
    world.edit_manifest(json!({"data": {"a": "2"}}));
    assert_eq!(world.settle(), ["status Work"]);
    assert_eq!((world.work().is_reported(), world.health()), (false, json!("Unknown")));
    world.objects.retain(|target, _| target.cluster.is_none());
    assert_eq!(world.settle(), ["status Work"]);
    assert_eq!(world.applied()["status"], "False");
    world.edit_work(json!({"spec": {"suspendDispatching": false}}));
    assert_eq!(world.settle(), ["apply ConfigMap", "status Work"]);
}

#[test]
fn only_cluster_changes_that_matter_enqueue_its_works() {
    for (patch, affected_keys) in [
        (json!({"status": {"resourceSummary": {"allocated": {"cpu": "1"}}}}), false),
        (json!({"metadata": {"labels": {"a": "b"}}}), false),
        (json!({"status": {"apiEnablements": [{"groupVersion": "v1"}]}}), true),
        (json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}), true),
        (json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}), true),
    ] {
        let (mut fleet, input) = (Fleet::default(), Reference::of(&cluster()));
        fleet.set(&input, Some(&cluster()));
        let change = fleet.set(&input, Some(&with(cluster(), patch))).unwrap();
        assert_eq!(
            (SERVICE.affected)(&change, &fleet),
            Vec::from_iter(affected_keys.then(|| Affected::Cluster(MEMBER.into())))
        );
    }
}

#[test]
fn script_that_fails_says_so_in_a_condition_but_quotes_no_secret() {
    for (kind, is_quoted) in [("ConfigMap", true), ("Secret", false)] {
        let mut world = World::rendered(with(settings(json!({"key": "hunter2"})), json!({"kind": kind})));
        let health = json!({"luaScript": "function InterpretHealth(it) error(string.upper(it.data.key)) end"});
        let customization = json!({
            "apiVersion": "config.karmada.io/v1alpha1", "kind": "ResourceInterpreterCustomization", "metadata": {"name": "c"},
            "spec": {"target": {"apiVersion": "v1", "kind": kind}, "customizations": {"healthInterpretation": health}},
        });
        world.put(customization.clone());
        world.settle();
        let conditions = |world: &World| world.raw_work()["status"]["conditions"].to_string();
        assert!(conditions(&world).contains("InterpretFailed"));
        assert_eq!(conditions(&world).contains("HUNTER2"), is_quoted);
        world.objects.remove(&Target::of(&customization));
        world.settle();
        assert!(!conditions(&world).contains("Interpreted"));
    }
}
