//! What becomes of a copy when its Work is deleted.

use fleetwake_events::Target;
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    json::Untyped,
    keys::{annotation, finalizer, label},
    kind,
};

use crate::world::{NOTHING, World, annotated, cluster, settings, terminating, with, work};

const DELETES: &[&str] = &["delete ConfigMap", "patch Work"];
const KEEPS: &[&str] = &["patch Work"];
const STANDS_IN: &[&str] = &["create Work", "patch Work"];
const LETS_GO: &[&str] = &["patch ConfigMap", "patch Work"];

pub fn deleted(world: World) -> World {
    let mut world = world.settled();
    // The server starts a generation for a deletion.
    world.edit_work(with(terminating(), json!({"spec": {}})));
    world
}

fn doomed() -> World {
    deleted(World::rendered(with(settings(json!({})), json!({"metadata": {"labels": {"team": "a"}}}))))
}

fn claimed() -> Value {
    with(settings(json!({})), json!({"metadata": {"labels": {label::POLICY_ID: "p"}}}))
}

pub fn binding(clusters: &[&str]) -> Value {
    let clusters: Vec<_> = clusters.iter().map(|name| json!({"name": name})).collect();
    json!({
        "apiVersion": "work.karmada.io/v1alpha2", "kind": "ResourceBinding", "metadata": {"namespace": "default", "name": "web-binding"},
        "spec": {"resource": {"apiVersion": "v1", "kind": "ConfigMap", "name": "web"}, "placement": {}, "clusters": clusters},
    })
}

#[test]
fn copy_is_deleted_only_when_the_hub_confirms_that_it_is_unwanted() {
    let leaving = with(cluster(), terminating());
    let emptying = with(leaving.clone(), annotated(annotation::DELETE_WORKLOADS, "true"));
    let renamed = with(binding(&["one"]), json!({"metadata": {"name": "web-configmap"}}));
    let draining = json!({"spec": {"gracefulEvictionTasks": [{"fromCluster": "one", "reason": "r", "producer": "p"}]}});
    for (story, hub, writes) in [
        ("template deleted", vec![binding(&["one"])], DELETES),
        ("template being deleted", vec![with(claimed(), terminating()), binding(&["one"])], DELETES),
        ("moved elsewhere", vec![claimed(), binding(&["two"])], DELETES),
        ("dependency that nobody needs", vec![settings(json!({}))], DELETES),
        ("Cluster deleted", vec![claimed(), binding(&["two"]), leaving.clone()], KEEPS),
        ("cluster unjoined with its workloads", vec![claimed(), binding(&["one"]), emptying.clone()], DELETES),
        ("Work deleted by hand", vec![claimed(), binding(&["one"])], STANDS_IN),
        ("still draining", vec![claimed(), with(binding(&["two"]), draining)], STANDS_IN),
        ("old binding collected after a restore", vec![claimed(), with(binding(&["two"]), terminating())], STANDS_IN),
        ("binding not restored", vec![claimed()], STANDS_IN),
        ("binding back under another name", vec![settings(json!({})), renamed], STANDS_IN),
        ("binding never scheduled", vec![claimed(), binding(&[])], STANDS_IN),
        (
            "cluster left with its workloads",
            vec![with(leaving.clone(), json!({"metadata": {"annotations": {annotation::KEEP_WORKLOADS: "true"}}}))],
            LETS_GO,
        ),
        (
            "dead cluster unjoined",
            vec![with(emptying, json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}))],
            KEEPS,
        ),
    ] {
        let mut world = doomed();
        hub.into_iter().for_each(|object| world.put(object));
        assert_eq!(world.settle(), writes, "{story}");
        assert_eq!((world.work().metadata.finalizers.len(), world.copy().is_null()), (0, writes == DELETES), "{story}");
    }
}

pub fn placeholder(world: &World) -> Option<Value> {
    world.objects.values().find(|object| object.annotation(annotation::PLACEHOLDER).is_some()).cloned()
}

/// A Work was deleted while its copy was wanted, and has gone.
fn replaced_by_a_placeholder() -> (World, Value) {
    let mut world = doomed();
    world.put(claimed());
    world.put(binding(&["one"]));
    assert_eq!(world.settle(), STANDS_IN);
    let gone = world.objects.remove(&Target::of(&world.raw_work())).unwrap();
    assert_eq!(world.settle(), NOTHING);
    (world, gone)
}

#[test]
fn placeholder_is_suspended_and_goes_when_the_next_work_comes() {
    let (mut world, gone) = replaced_by_a_placeholder();
    assert_eq!(placeholder(&world).unwrap()["spec"]["suspendDispatching"], true);
    world.put(with(
        gone,
        json!({"metadata": {"deletionTimestamp": null, "generation": 1, "finalizers": [finalizer::WORK]}}),
    ));
    assert_eq!(world.settle(), ["delete Work"]);
    assert_eq!((placeholder(&world), world.copy().is_null()), (None, false));
}

#[test]
fn placeholder_takes_the_copy_along_if_the_hub_loses_interest_first() {
    let (mut world, _) = replaced_by_a_placeholder();
    world.put(binding(&["two"]));
    world.put(with(placeholder(&world).unwrap(), terminating()));
    assert_eq!(world.settle(), DELETES);
}

/// A Work went with its execution namespace, while its copy was wanted.
fn stranded() -> (World, Value) {
    let mut world = doomed();
    world.put(claimed());
    world.refusal = Some((403, "the namespace is being terminated"));
    assert_eq!(world.settle(), ["create Work", "patch ConfigMap", "patch Work"]);
    let gone = world.objects.remove(&Target::of(&world.raw_work())).unwrap();
    assert_eq!(world.settle(), ["create Work"]);
    (world, gone)
}

#[test]
fn copy_goes_with_its_template_while_the_hub_takes_no_placeholder() {
    for (cluster_uid, writes) in [("c", &["delete ConfigMap"][..]), ("restored", &[])] {
        let (mut world, _) = stranded();
        world.objects.remove(&Target::of(&claimed()));
        world.put(with(cluster(), json!({"metadata": {"uid": cluster_uid}})));
        assert_eq!(world.settle(), writes);
    }
}

#[test]
fn copy_is_accounted_for_as_before_once_the_execution_namespace_is_back() {
    let (mut world, gone) = stranded();
    world.refusal = None;
    assert_eq!(world.settle(), ["create Work"]);
    world.put(with(
        gone,
        json!({"metadata": {"deletionTimestamp": null, "generation": 1, "finalizers": [finalizer::WORK]}}),
    ));
    world.settle();
    assert_eq!((placeholder(&world), world.copy().annotation("fleetwake.io/awaits-work")), (None, None));
}

#[test]
fn uninstall_deletes_nothing_but_the_copies_of_deleted_templates() {
    for kind in [kind::CLUSTER, kind::PROPAGATION_POLICY, kind::RESOURCE_BINDING, kind::WORK] {
        let (mut unclaimed, foreign) = (doomed(), deleted(World::of(work("w", vec![settings(json!({}))]))));
        unclaimed.put(settings(json!({})));
        for (mut world, writes) in [(unclaimed, KEEPS), (foreign, KEEPS), (doomed(), DELETES)] {
            world.uninstalling = Some(kind.clone());
            assert_eq!(world.settle(), writes, "{kind}");
        }
    }
}

#[test]
fn deletion_waits_briefly_for_a_new_bindings_placement() {
    let mut world = doomed();
    world.now = world.work().metadata.deletion_timestamp.unwrap();
    world.put(claimed());
    world.put(binding(&[]));
    assert_eq!(world.settle(), NOTHING);
    assert!(world.last.requeue_at.is_some());
    world.put(binding(&["two"]));
    assert_eq!(world.settle(), DELETES);
}

#[test]
fn namespace_that_goes_everywhere_outlives_its_work() {
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}});
    let opted_out = with(namespace.clone(), json!({"metadata": {"labels": {label::SKIP_AUTO_PROPAGATION: "true"}}}));
    for (template, writes) in [(&namespace, STANDS_IN), (&opted_out, &["delete Namespace", "patch Work"])] {
        let mut world = deleted(World::rendered(namespace.clone()));
        world.put(template.clone());
        assert_eq!(world.settle(), writes);
    }
}

#[test]
fn deletion_finishes_whatever_the_member_holds() {
    type Arrange = fn(&mut World);
    let cases: [(&str, Arrange, &[&str]); 6] = [
        ("never accepted", |world| world.objects.retain(|target, _| target.cluster.is_none()), KEEPS),
        ("not managed", |world| world.plant(settings(json!({}))), KEEPS),
        ("held by a finalizer", |world| world.edit_copy(terminating()), KEEPS),
        ("suspended", |world| world.edit_work(json!({"spec": {"suspendDispatching": true}})), DELETES),
        ("Cluster gone", |world| drop(world.objects.remove(&Target::of(&cluster()))), KEEPS),
        (
            "another Work wants it",
            |world| {
                world.put(with(world.raw_work(), json!({"metadata": {"name": "web-2", "deletionTimestamp": null}})))
            },
            KEEPS,
        ),
    ];
    for (story, arrange, writes) in cases {
        let mut world = doomed();
        arrange(&mut world);
        let sent = world.settle();
        let removal: Vec<_> =
            sent.iter().filter(|write| write.starts_with("delete") || write.starts_with("patch")).collect();
        assert_eq!(removal, writes, "{story}");
    }
}

#[test]
fn copy_on_a_lost_cluster_is_deleted_when_the_cluster_returns() {
    let mut world = doomed();
    world.put(with(cluster(), json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}})));
    assert_eq!(world.settle(), NOTHING);
    world.put(cluster());
    assert_eq!(world.settle(), DELETES);
}

#[test]
fn preserved_copy_keeps_only_the_users_metadata_and_can_be_adopted_again() {
    let mut world = doomed();
    world.edit_work(json!({"spec": {"preserveResourcesOnDeletion": true}}));
    assert_eq!(world.settle(), LETS_GO);
    let copy = world.copy();
    assert_eq!((&copy["metadata"]["labels"], &copy["metadata"]["annotations"]), (&json!({"team": "a"}), &json!({})));
    let overwrite = json!({"metadata": {"annotations": {annotation::CONFLICT_RESOLUTION: "overwrite"}}});
    let mut later = World::rendered(with(settings(json!({})), overwrite));
    later.plant(copy);
    assert_eq!(later.settle(), ["apply ConfigMap", "status Work"]);
    assert_eq!(later.copy().label(label::MANAGED), Some("true"));
}

#[test]
fn work_of_another_controller_removes_only_what_it_delivered() {
    let foreign = || deleted(World::of(work("w", vec![settings(json!({}))])));
    assert_eq!(foreign().settle(), DELETES);
    let mut world = foreign();
    world.edit_copy(json!({"metadata": {"annotations": null}}));
    assert_eq!(world.settle(), KEEPS);
}

#[test]
fn copy_without_a_work_is_never_deleted() {
    let mut world = doomed();
    world.objects.remove(&Target::of(&world.raw_work()));
    assert_eq!(world.settle(), NOTHING);
    assert!(world.said("NoWork").contains("never deleted"));
}
