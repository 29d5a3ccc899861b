//! A deletion or a re-creation means on the member what it means on one cluster.

use fleetwake_events::Cascade::{self, Background, Foreground, Orphan};
use fleetwake_json::{Value, json};
use fleetwake_schemas::keys::annotation;

use crate::{
    deleting::deleted,
    keeping::store,
    world::{NOTHING, World, annotated, object, terminating, with},
};

fn pod() -> Value {
    let metadata = json!({"name": "web-0", "labels": {"app": "web"}, "ownerReferences": [{"uid": "new"}]});
    with(object("v1", "Pod", json!({})), json!({"metadata": metadata}))
}

#[test]
fn work_outlasts_the_pods_on_a_move_and_on_a_foreground_delete() {
    let (workload, custom) = (store("Retain"), object("example.test/v1", "Pool", json!({})));
    let gateway = object("gateway.networking.k8s.io/v1", "Gateway", json!({}));
    let foreground = with(terminating(), json!({"metadata": {"finalizers": ["foregroundDeletion"]}}));
    for (story, manifest, template, has_pod, cascade) in [
        ("move", &workload, json!({}), true, Foreground),
        ("move without pods", &workload, json!({}), false, Background),
        ("foreground", &workload, foreground.clone(), true, Foreground),
        ("background", &workload, terminating(), true, Background),
        ("custom owner", &custom, foreground.clone(), true, Foreground),
        ("custom owner in a group like Kubernetes' own", &gateway, foreground.clone(), true, Foreground),
        ("custom kind that owns nothing", &custom, foreground, false, Background),
    ] {
        let mut world = deleted(World::rendered(manifest.clone()));
        world.put(with(manifest.clone(), template));
        if has_pod {
            world.plant(pod());
        }
        world.settle();
        assert_eq!(world.cascade(), Some(cascade), "{story}");
        assert_eq!(world.work().metadata.finalizers.is_empty(), cascade == Background, "{story}");
        world.remove_copy();
        world.settle();
        assert!(world.work().metadata.finalizers.is_empty(), "{story}");
    }
}

fn recreated(manifest: Value, uid: &str, change: Value, refusal: (u16, &'static str)) -> World {
    let mut world = World::rendered(manifest).settled();
    world.plant(pod());
    world.edit_manifest(with(annotated(annotation::TEMPLATE_UID, uid), change));
    world.refusal = Some(refusal);
    world
}

#[test]
fn copy_is_replaced_only_for_a_recreated_template_that_would_be_accepted_as_new() {
    let (class, edit) = (object("storage.k8s.io/v1", "StorageClass", json!({})), json!({"spec": {"a": 2}}));
    let selects_others = json!({"spec": {"selector": {"matchLabels": {"app": "other"}}}});
    let (claim, job) = (object("v1", "PersistentVolumeClaim", json!({})), object("batch/v1", "Job", json!({})));
    type Case<'a> = (&'a str, &'a Value, &'a str, &'a Value, (u16, &'static str), Option<Cascade>);
    let cases: [Case; 10] = [
        ("invalid update", &class, "second", &edit, (422, "immutable"), Some(Background)),
        ("webhook's no", &class, "second", &edit, (400, "immutable"), Some(Background)),
        ("edited", &class, "first", &edit, (422, "immutable"), None),
        ("restored", &class, "second", &json!({}), (403, "immutable"), None),
        ("invalid anyway", &class, "second", &edit, (422, "too long"), None),
        ("webhook down", &class, "second", &edit, (500, "immutable"), None),
        ("claim", &claim, "second", &edit, (422, "immutable"), None),
        ("run", &job, "second", &edit, (422, "immutable"), None),
        ("claims are handed on", &store("Delete"), "second", &edit, (422, "immutable"), Some(Orphan)),
        ("claims would be lost", &store("Delete"), "second", &selects_others, (422, "immutable"), None),
    ];
    for (story, manifest, uid, change, refusal, cascade) in cases {
        let mut world = recreated(manifest.clone(), uid, change.clone(), refusal);
        world.settle();
        assert_eq!(world.cascade(), cascade, "{story}");
        world.settle();
        assert_eq!(world.applied()["status"] == "True", cascade == Some(Background), "{story}");
    }
}

#[test]
fn copy_of_an_orphaned_template_leaves_its_pods_and_is_awaited() {
    let mut world = recreated(store("Retain"), "second", json!({"spec": {"serviceName": "b"}}), (422, "immutable"));
    world.edit_work(annotated(annotation::ORPHANED, "first"));
    world.settle();
    assert_eq!(world.cascade(), Some(Orphan));
    assert_eq!(world.settle(), NOTHING);
    world.remove_copy();
    world.settle();
    assert_eq!(world.copy()["spec"]["serviceName"], "b");
}

#[test]
fn headless_service_gets_an_address_only_as_a_new_object() {
    for (uid, kind, cascade, is_applied) in [
        ("second", "ClusterIP", Some(Background), true),
        ("first", "ClusterIP", None, false),
        ("second", "ExternalName", None, true),
    ] {
        let mut world = World::rendered(object("v1", "Service", json!({"clusterIP": "None"}))).settled();
        world.edit_manifest(with(
            json!({"spec": {"clusterIP": null, "type": kind}}),
            annotated(annotation::TEMPLATE_UID, uid),
        ));
        world.settle();
        assert_eq!((world.cascade(), world.applied()["status"] == "True"), (cascade, is_applied), "{uid} {kind}");
    }
}

#[test]
fn default_priority_class_does_not_stand_in_its_successors_way() {
    let class =
        with(object("scheduling.k8s.io/v1", "PriorityClass", json!(null)), json!({"globalDefault": true, "value": 1}));
    let mut world = recreated(class, "second", json!({"value": 2}), (422, "immutable"));
    world.settle();
    assert_eq!(world.cascade(), Some(Background));
}

#[test]
fn recreated_pod_inherits_neither_account_nor_placing() {
    let placed = json!({"serviceAccountName": "old", "nodeSelector": {"a": "1", "b": "2"}, "tolerations": [1, 2]});
    let change = json!({"serviceAccountName": "new", "nodeSelector": {"b": null}, "tolerations": [1]});
    for (uid, sent) in [("first", placed.clone()), ("second", with(placed.clone(), change.clone()))] {
        let mut world = World::rendered(object("v1", "Pod", placed.clone())).settled();
        world.edit_manifest(with(json!({"spec": change}), annotated(annotation::TEMPLATE_UID, uid)));
        world.settle();
        assert_eq!(world.copy()["spec"], sent, "{uid}");
    }
}

#[test]
fn restore_that_labels_a_pod_leaves_it_what_the_member_added() {
    // A stamp has three parts now, and had two before.
    for parts in [3, 2] {
        let mut world = World::rendered(object("v1", "Pod", json!({"tolerations": [1]}))).settled();
        let copy = world.copy();
        let stamp = Vec::from_iter(
            copy["metadata"]["annotations"][annotation::APPLIED].as_str().unwrap().split('/').take(parts),
        );
        world.edit_copy(with(
            annotated(annotation::APPLIED, &stamp.join("/")),
            json!({"spec": {"tolerations": [1, 2]}}),
        ));
        let restored = json!({"metadata": {"labels": {"velero.io/restore-name": "monday"}}});
        world.edit_manifest(with(restored, annotated(annotation::TEMPLATE_UID, "restored")));
        world.settle();
        assert_eq!((&world.copy()["spec"]["tolerations"], world.cascade()), (&json!([1, 2]), None), "{parts}");
    }
}
