//! What no deletion may take along: data, and what belongs to the member.

use fleetwake_events::Target;
use fleetwake_interpreter::lifecycle::carries_data;
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    Work,
    json::Untyped,
    keys::{annotation, label},
};

use crate::{
    deleting::{deleted, placeholder},
    world::{MEMBER, NOTHING, World, annotated, cluster, entry, object, settings, terminating, with, work},
};

fn claim() -> Value {
    object("v1", "PersistentVolumeClaim", json!({}))
}

fn definition() -> Value {
    let versions = json!([{"name": "v1", "served": true, "storage": true}, {"name": "v2", "served": true}]);
    let spec = json!({"group": "example.test", "names": {"kind": "Pool"}, "versions": versions});
    with(object("apiextensions.k8s.io/v1", "CustomResourceDefinition", spec), json!({"metadata": {"namespace": null}}))
}

pub fn store(when_deleted: &str) -> Value {
    let spec = json!({
        "replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "volumeClaimTemplates": [{}],
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": when_deleted},
    });
    object("apps/v1", "StatefulSet", spec)
}

#[test]
fn data_is_deleted_only_with_its_template_or_on_request() {
    for (manifest, holds_data) in
        [(claim(), true), (definition(), true), (store("Delete"), true), (store("Retain"), false)]
    {
        for (has_template, is_asked) in [(true, false), (true, true), (false, false)] {
            let mut world = deleted(World::rendered(manifest.clone()));
            if has_template {
                world.put(manifest.clone());
            }
            world.edit_work(annotated(annotation::DELETE_DATA, &is_asked.to_string()));
            world.settle();
            let stays = holds_data && has_template && !is_asked;
            assert_eq!(!world.copy().is_null(), stays, "{manifest} {has_template} {is_asked}");
            assert_eq!(placeholder(&world).is_some_and(|twin| twin.annotation(annotation::KEPT).is_some()), stays);
            assert!(world.work().metadata.finalizers.is_empty());
        }
    }
}

#[test]
fn kept_copy_is_never_created_again_and_reports_no_failure() {
    for (manifest, is_suspended) in [(claim(), true), (store("Delete"), false)] {
        let mut world = World::rendered(manifest).settled();
        world.edit_work(with(
            annotated(annotation::KEPT, "true"),
            json!({"spec": {"suspendDispatching": is_suspended}}),
        ));
        world.remove_copy();
        world.settle();
        assert_eq!(
            (world.copy(), &world.applied()["status"], world.last.kube_events.len()),
            (json!(null), &json!("True"), 0)
        );
        assert!(is_suspended || fleetwake_interpreter::lifecycle::has_no_old_pods(&world.work()));
        assert_eq!(world.settle(), NOTHING);
    }
}

#[test]
fn kept_stateful_set_is_only_scaled_down_and_runs_again_when_it_returns() {
    let policy = |when: &str| json!({"spec": {"persistentVolumeClaimRetentionPolicy": {"whenScaled": when}}});
    let manifest = with(store("Delete"), policy("Delete"));
    let mut world = World::rendered(manifest.clone()).settled();
    world.edit_work(annotated(annotation::KEPT, "true"));
    world.edit_manifest(with(policy("Retain"), json!({"spec": {"replicas": 0, "serviceName": "held back"}})));
    world.settle();
    assert_eq!(
        world.copy()["spec"],
        with(with(manifest.clone(), policy("Retain")), json!({"spec": {"replicas": 0}}))["spec"]
    );
    assert!(world.work().is_reported());
    world.edit_work(with(
        annotated(annotation::KEPT, "false"),
        json!({"spec": {"workload": {"manifests": [manifest]}}}),
    ));
    world.settle();
    assert_eq!(world.copy()["spec"], manifest["spec"]);
}

/// An object on the member whose UID is its name, and whose owner has this kind and name.
fn made(api_version: &str, kind: &str, name: &str, owner: Option<(&str, &str)>) -> Value {
    let version = |kind| match kind {
        "StatefulSet" => "apps/v1",
        "LeaderWorkerSet" => "leaderworkerset.x-k8s.io/v1",
        "Workflow" => "argoproj.io/v1alpha1",
        _ => "example.test/v1",
    };
    let owners = owner.map(|(kind, uid)| json!([{"apiVersion": version(kind), "kind": kind, "name": uid, "uid": uid}]));
    with(local(kind, name, None), json!({"apiVersion": api_version, "metadata": {"ownerReferences": owners}}))
}

fn made_claim(name: &str, owner: Option<(&str, &str)>) -> Value {
    made("v1", "PersistentVolumeClaim", name, owner)
}

/// Moves the app away while the member has these objects, and says whether its copy is kept.
fn is_kept_beside(manifest: &Value, objects: &[Value]) -> bool {
    let mut world = deleted(World::rendered(manifest.clone()));
    world.put(manifest.clone());
    objects.iter().for_each(|object| world.plant(object.clone()));
    world.settle();
    assert!(world.work().metadata.finalizers.is_empty());
    let twin = placeholder(&world).map(|twin| fleetwake_json::from_value::<Work>(twin).unwrap());
    assert_eq!(twin.is_some_and(|twin| twin.is_kept() && carries_data(&twin)), !world.copy().is_null());
    !world.copy().is_null()
}

fn database() -> Value {
    object("example.test/v1", "Database", json!({}))
}

#[test]
fn custom_resource_stays_on_a_cluster_where_it_owns_a_claim() {
    let (it, other) = (Some(("Database", "web")), Some(("Database", "other")));
    let set = |owner| made("apps/v1", "StatefulSet", "web-db", owner);
    let shard = |name, owner| made("example.test/v1", "Shard", name, owner);
    for (story, objects, is_kept) in [
        ("nothing", vec![], false),
        ("its claim", vec![made_claim("data", it)], true),
        ("the claims of others", vec![made_claim("a", other), made_claim("b", None)], false),
        ("a claim that is going", vec![with(made_claim("data", it), terminating())], false),
        (
            "through two owners",
            vec![made_claim("data", Some(("StatefulSet", "web-db"))), set(Some(("Shard", "s"))), shard("s", it)],
            true,
        ),
        ("a claim that its StatefulSet has made", vec![made_claim("pg-data-web-db-0", None), set(it)], true),
        ("a StatefulSet without claims", vec![made_claim("data-db-0", None), set(it)], false),
        ("another's StatefulSet", vec![made_claim("data-web-db-0", None), set(other)], false),
        (
            "an ephemeral volume",
            vec![made_claim("p-scratch", Some(("Pod", "p"))), made("example.test/v1", "Pod", "p", it)],
            false,
        ),
        (
            "owners in a circle",
            vec![
                made_claim("data", Some(("Shard", "a"))),
                shard("a", Some(("Shard", "b"))),
                shard("b", Some(("Shard", "a"))),
            ],
            false,
        ),
    ] {
        assert_eq!(is_kept_beside(&database(), &objects), is_kept, "{story}");
    }
    let bundled = object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", json!({}));
    assert!(!is_kept_beside(&bundled, &[made_claim("data-web-db-0", None), set(Some(("LeaderWorkerSet", "web")))]));
    assert!(is_kept_beside(&bundled, &[made_claim("data", Some(("LeaderWorkerSet", "web")))]));
    let run = object("argoproj.io/v1alpha1", "Workflow", json!({}));
    assert!(!is_kept_beside(&run, &[made_claim("scratch", Some(("Workflow", "web")))]));
    let disposable = with(database(), json!({"metadata": {"labels": {label::HOLDS_DATA: "false"}}}));
    assert!(!is_kept_beside(&disposable, &[made_claim("data", it)]));
}

fn cluster_scoped(object: Value) -> Value {
    with(object, json!({"metadata": {"namespace": null}}))
}

#[test]
fn cluster_scoped_resource_stays_for_the_claims_in_a_namespace_that_it_owns() {
    let tenant = cluster_scoped(object("example.test/v1", "Tenant", json!({})));
    for (name, owner, is_kept) in [("default", "web", true), ("default", "other", false), ("empty", "web", false)] {
        let namespace = cluster_scoped(made("v1", "Namespace", name, Some(("Tenant", owner))));
        assert_eq!(is_kept_beside(&tenant, &[made_claim("data", None), namespace]), is_kept, "{name} of {owner}");
    }
}

#[test]
fn flux_release_stays_for_a_claim_that_no_inventory_lists() {
    let helm = object("helm.toolkit.fluxcd.io/v2", "HelmRelease", json!({}));
    let kustomization = |prune| object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", json!({"prune": prune}));
    let by = |tool: &str, name: &str, object: Value| {
        let labels = json!({format!("{tool}.toolkit.fluxcd.io/name"): name, format!("{tool}.toolkit.fluxcd.io/namespace"): "default"});
        with(object, json!({"metadata": {"labels": labels}}))
    };
    let claim = with(made_claim("data", None), json!({"metadata": {"namespace": "shop"}}));
    let operated = by("helm", "web", made("example.test/v1", "Database", "db", None));
    let inner = by("kustomize", "web", made("helm.toolkit.fluxcd.io/v2", "HelmRelease", "inner", None));
    let set = by("helm", "web", made("apps/v1", "StatefulSet", "db", None));
    let installed = |api_version, kind, name| by("helm", "web", cluster_scoped(made(api_version, kind, name, None)));
    let [own_space, other_space] = ["shop", "other"].map(|name| installed("v1", "Namespace", name));
    let [own_kind, other_kind] = ["databases.example.test", "databases.other.test"]
        .map(|name| installed("apiextensions.k8s.io/v1", "CustomResourceDefinition", name));
    let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "name": "databases.other.test"});
    let owned_by_a_crd = json!({"metadata": {"ownerReferences": [crd]}});
    let owned = |owner| made("helm.toolkit.fluxcd.io/v2", "HelmRelease", "inner", Some(("Database", owner)));
    let database = [made_claim("data", Some(("Database", "db"))), made("example.test/v1", "Database", "db", None)];
    for (story, release, objects, is_kept) in [
        ("the Namespace of a claim", &helm, vec![claim.clone(), own_space], true),
        ("a Namespace without claims", &helm, vec![claim.clone(), other_space], false),
        ("the CRD of a claim's owner", &helm, [&database[..], &[own_kind]].concat(), true),
        ("another CRD", &helm, [&database[..], std::slice::from_ref(&other_kind)].concat(), false),
        ("a CRD that owns a claim", &helm, vec![with(claim.clone(), owned_by_a_crd), other_kind], true),
        ("the owner of a release", &self::database(), vec![by("helm", "inner", claim.clone()), owned("web")], true),
        ("another's release", &self::database(), vec![by("helm", "inner", claim.clone()), owned("other")], false),
        ("its claim in another namespace", &helm, vec![by("helm", "web", claim.clone())], true),
        ("another release's", &helm, vec![by("helm", "other", claim.clone())], false),
        ("an operator's database", &helm, vec![made_claim("data", Some(("Database", "db"))), operated], true),
        ("claims that Helm leaves", &helm, vec![made_claim("data-db-0", None), set], false),
        ("pruned", &kustomization(true), vec![by("kustomize", "web", claim.clone())], true),
        ("through another release", &kustomization(true), vec![by("helm", "inner", claim.clone()), inner], true),
        ("not pruned", &kustomization(false), vec![by("kustomize", "web", claim.clone())], false),
    ] {
        assert_eq!(is_kept_beside(release, &objects), is_kept, "{story}");
    }
}

#[test]
fn owner_of_a_claim_goes_only_with_its_template_or_on_request() {
    let emptying = with(with(cluster(), terminating()), annotated(annotation::DELETE_WORKLOADS, "true"));
    for (story, hub, is_asked, is_opaque, stays) in [
        ("the template is deleted", vec![], false, false, false),
        ("the policy asks", vec![database()], true, false, false),
        ("the cluster leaves with its workloads", vec![database(), emptying], false, false, true),
        ("the member will not tell", vec![database()], false, true, true),
    ] {
        let mut world = deleted(World::rendered(database()));
        hub.into_iter().for_each(|object| world.put(object));
        world.plant(made_claim("data", Some(("Database", "web"))));
        world.edit_work(annotated(annotation::DELETE_DATA, &is_asked.to_string()));
        world.is_opaque = is_opaque;
        world.settle();
        assert_eq!(!world.copy().is_null(), stays, "{story}");
        assert!(world.work().metadata.finalizers.is_empty(), "{story}");
    }
}

#[test]
fn re_created_template_replaces_no_copy_that_owns_a_claim() {
    for has_claim in [false, true] {
        let mut world = World::rendered(database()).settled();
        world.plant(made_claim("data", has_claim.then_some(("Database", "web"))));
        world.edit_manifest(with(annotated(annotation::TEMPLATE_UID, "second"), json!({"spec": {"size": 2}})));
        world.refusal = Some((422, "field is immutable"));
        assert_eq!(world.settle().contains(&"delete Database".to_owned()), !has_claim);
    }
}

fn namespace() -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default"}})
}

fn local(kind: &str, name: &str, owner: Option<(&str, &str)>) -> Value {
    let owners = owner.map(|(kind, name)| json!([{"apiVersion": "v1", "kind": kind, "name": name, "uid": name}]));
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"namespace": "default", "name": name, "uid": name, "ownerReferences": owners}})
}

fn delivered() -> Value {
    let annotations = json!({annotation::WORK_NAME: "other", annotation::BINDING_NAME: "b"});
    with(settings(json!({})), json!({"metadata": {"labels": {label::MANAGED: "true"}, "annotations": annotations}}))
}

#[test]
fn namespace_goes_only_if_nothing_of_the_members_is_in_it() {
    let node = with(local("Node", "node", None), json!({"metadata": {"namespace": null}}));
    let endpoints = with(local("Endpoints", "web", None), json!({"metadata": {"labels": {label::MANAGED: "true"}}}));
    for (story, contents, goes) in [
        (
            "fixtures",
            vec![local("ServiceAccount", "default", None), local("ConfigMap", "kube-root-ca.crt", None)],
            true,
        ),
        ("what deleted copies owned", vec![local("Pod", "p", Some(("ReplicaSet", "gone"))), endpoints], true),
        ("already going", vec![with(local("Secret", "s", None), terminating())], true),
        ("foreign", vec![local("Secret", "s", None)], false),
        (
            "foreign, with what it owns",
            vec![local("Pod", "p", Some(("Secret", "s"))), local("Secret", "s", None)],
            false,
        ),
        ("owned from outside", vec![local("Pod", "p", Some(("Node", "node"))), node], false),
        ("a copy without a Work", vec![delivered()], false),
    ] {
        let mut world = deleted(World::rendered(namespace()));
        contents.into_iter().for_each(|object| world.plant(object));
        assert_eq!(
            world.settle(),
            [if goes { "delete Namespace" } else { "patch Namespace" }, "patch Work"],
            "{story}"
        );
        assert_eq!(world.copy().label(label::MANAGED), None, "{story}");
    }
}

#[test]
fn namespace_waits_for_its_copies_and_stays_for_one_that_is_preserved() {
    for is_preserved in [false, true] {
        let mut world = deleted(World::rendered(namespace()));
        world.plant(delivered());
        world.put(work("other", vec![delivered()]));
        assert_eq!(world.settle(), NOTHING);
        assert!(world.last.requeue_at.is_some());
        world.objects.remove(&Target::of(&delivered()).on(MEMBER));
        if is_preserved {
            world.plant(settings(json!({})));
        }
        world.settle();
        assert_eq!(world.copy().is_null(), !is_preserved);
    }
}

#[test]
fn namespace_that_cannot_be_listed_is_let_go_and_taken_up_again_later() {
    let mut world = deleted(World::rendered(namespace()));
    world.is_opaque = true;
    world.pass(-55);
    assert_eq!(world.settle(), NOTHING);
    world.pass(60);
    assert_eq!(world.settle(), ["patch Namespace", "patch Work"]);
    let mut later = World::rendered(namespace());
    later.plant(world.copy());
    assert_eq!(deleted(later).settle(), ["delete Namespace", "patch Work"]);
}

#[test]
fn adopted_namespace_is_never_deleted() {
    let mut marked = World::rendered(with(namespace(), annotated(annotation::CONFLICT_RESOLUTION, "overwrite")));
    marked.plant(with(namespace(), json!({"metadata": {"uid": "theirs"}})));
    marked.settle();
    marked.edit_manifest(json!({"metadata": {"labels": {"team": "a"}}}));
    let mut unmarked = World::rendered(namespace()).settled();
    let ours = unmarked.copy()["metadata"]["managedFields"][0].clone();
    let creator =
        entry("kubectl-create", "Update", &json!({"metadata": {"labels": {"kubernetes.io/metadata.name": ""}}}));
    unmarked.edit_copy(json!({"metadata": {"managedFields": [ours, creator]}}));
    for world in [marked, unmarked] {
        assert_eq!(deleted(world).settle(), ["patch Namespace", "patch Work"]);
    }
}

#[test]
fn definition_goes_only_if_fleetwake_made_it_and_all_of_its_objects() {
    let pool = |object: Value| with(object, json!({"apiVersion": "example.test/v1", "kind": "Pool"}));
    let owned = pool(local("Pool", "p", Some(("Secret", "s"))));
    let (goes, stays) =
        (&["delete CustomResourceDefinition", "patch Work"][..], &["patch CustomResourceDefinition", "patch Work"][..]);
    for (story, objects, writes) in [
        ("unused", vec![local("Secret", "s", None)], goes),
        ("its owner has gone", vec![owned.clone()], goes),
        ("its owner is there", vec![owned, local("Secret", "s", None)], stays),
        ("foreign or preserved", vec![pool(local("Pool", "p", None))], stays),
        ("a copy that has yet to go", vec![pool(delivered())], &[]),
    ] {
        let mut world = deleted(World::rendered(definition()));
        world.put(work("other", vec![pool(delivered())]));
        objects.into_iter().for_each(|object| world.plant(object));
        assert_eq!(world.settle(), writes, "{story}");
    }
    let mut adopted = World::rendered(with(definition(), annotated(annotation::CONFLICT_RESOLUTION, "overwrite")));
    adopted.plant(with(definition(), json!({"metadata": {"uid": "theirs"}})));
    assert_eq!(deleted(adopted).settle(), stays);
}
