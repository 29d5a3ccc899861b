//! Members accept what the hub accepted, though they differ from it and people have edited the copies.

use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    json::Untyped,
    keys::{annotation, label},
};

use crate::world::{NOTHING, REPEATED_KEY, World, annotated, entry, object, with};

fn spec(fields: Value) -> Value {
    json!({"spec": fields})
}

type TakesPatch = fn(&str) -> bool;

#[test]
fn manifest_that_no_apply_can_carry_is_created_whole() {
    let mut world = World::rendered(object("apps/v1", "Deployment", json!({})));
    world.refusal = Some(REPEATED_KEY);
    assert_eq!(world.settle()[..2], ["apply Deployment", "create Deployment"]);
    assert_eq!((world.copy().label(label::MANAGED), &world.applied()["status"]), (Some("true"), &json!("True")));
}

#[test]
fn refused_apply_is_made_in_place_and_keeps_as_much_of_the_members_as_it_can() {
    let (any, no_probe): (TakesPatch, TakesPatch) = (|_| true, |patch| patch.contains("\"probe\":null"));
    for (takes, probe) in [(any, json!("theirs")), (no_probe, json!(null))] {
        let mut world =
            World::rendered(object("apps/v1", "Deployment", json!({"old": 1, "strategy": {"type": "A"}}))).settled();
        world.edit_copy(spec(json!({"default": 1})));
        world.edit_as(
            "operator",
            "",
            with(annotated("note", "theirs"), spec(json!({"probe": "theirs", "strategy": {"step": 1}}))),
        );
        world.edit_as("kube-controller-manager", "scale", spec(json!({"replicas": 7})));
        world.edit_manifest(spec(json!({"old": null, "strategy": {"type": "B"}})));
        (world.refusal, world.takes_patch) = (Some((422, "spec.strategy.step")), Some(takes));
        assert_eq!(world.settle()[..2], ["apply Deployment", "patch Deployment"]);
        let kept = with(json!({"strategy": {"type": "B"}, "replicas": 7}), json!({"probe": probe}));
        assert_eq!((&world.copy()["spec"], world.copy().annotation("note")), (&kept, Some("theirs")));
        assert_eq!(world.settle(), NOTHING);
    }
}

#[test]
fn release_takes_back_what_kubectl_set_but_a_restore_or_a_new_share_does_not() {
    let restarted = spec(json!({"template": annotated("kubectl.kubernetes.io/restartedAt", "t")}));
    for (change, is_taken) in [
        (spec(json!({"image": "2"})), true),
        (spec(json!({"replicas": 3})), false),
        (annotated(annotation::TEMPLATE_UID, "restored"), false),
        (json!({"metadata": {"labels": {"preserved-state": null}}}), false),
        (json!({"metadata": {"labels": {"preserved-state": null}}, "spec": {"image": "2"}}), true),
    ] {
        let labels = json!({"metadata": {"labels": {"preserved-state": "7"}}});
        let mut world =
            World::rendered(with(object("apps/v1", "Deployment", json!({"replicas": 2})), labels)).settled();
        world.edit_as("kubectl-edit", "", with(spec(json!({"command": "sleep"})), restarted.clone()));
        world.edit_as("injector", "", spec(json!({"sidecar": "proxy"})));
        world.edit_manifest(change);
        assert_eq!(world.settle()[0] == "patch Deployment", is_taken);
        if let Some(owners) = world.last.writes[0].action.body()["metadata"]["managedFields"].as_array() {
            let ours = &owners[2]["fieldsV1"]["f:spec"];
            assert_eq!(
                ["f:command", "f:sidecar", "f:template"].map(|field| ours.get(field).is_some()),
                [true, false, false]
            );
        }
    }
}

#[test]
fn record_of_our_fields_follows_a_custom_resource_to_its_new_version() {
    let mut world = World::rendered(object("example.test/v1", "Pool", json!({"size": 1}))).settled();
    let old = with(world.copy()["metadata"]["managedFields"][0].clone(), json!({"apiVersion": "example.test/v1beta1"}));
    world.edit_copy(json!({"metadata": {"managedFields": [old]}}));
    world.edit_manifest(spec(json!({"size": 2})));
    assert_eq!(world.settle(), ["patch Pool", "apply Pool", "status Work"]);
    assert_eq!(world.last.writes[0].action.body()["metadata"]["managedFields"][0]["apiVersion"], "example.test/v1");
}

#[test]
fn what_the_hub_filled_in_is_left_out_and_what_a_user_wrote_is_not() {
    for (version, kind, filled, is_ever_a_users) in [
        ("v1", "Service", json!({"ipFamilies": ["IPv4"], "ipFamilyPolicy": "SingleStack"}), true),
        ("v1", "PersistentVolumeClaim", json!({"storageClassName": "fast"}), true),
        ("v1", "Pod", json!({"priorityClassName": "usual"}), true),
        ("v1", "Pod", json!({"priority": 0, "preemptionPolicy": "Never"}), false),
        ("batch/v1", "Job", json!({"podReplacementPolicy": "TerminatingOrFailed"}), false),
    ] {
        for is_written in [false, true] {
            let manifest = object(version, kind, filled.clone());
            let author = entry("helm", "Update", &if is_written { spec(filled.clone()) } else { json!({}) });
            let mut world = World::rendered(manifest.clone());
            world.put(with(manifest, json!({"metadata": {"managedFields": [author]}})));
            world.settle();
            let arrives = if is_written && is_ever_a_users { filled.clone() } else { json!({}) };
            assert_eq!(world.copy()["spec"], arrives, "{kind} {is_written}");
            assert_eq!(world.settle(), NOTHING);
        }
    }
}

#[test]
fn claim_grows_with_its_template_but_never_shrinks() {
    let size = |size: &str| spec(json!({"resources": {"requests": {"storage": size}}}));
    let mut world = World::rendered(with(object("v1", "PersistentVolumeClaim", json!({})), size("1Gi"))).settled();
    world.edit_as("resizer", "", size("5Gi"));
    assert_eq!(world.settle(), NOTHING);
    for (asked, held) in [("2Gi", "5Gi"), ("10Gi", "10Gi")] {
        world.edit_manifest(size(asked));
        world.settle();
        assert_eq!(world.copy()["spec"], size(held)["spec"]);
    }
}

#[test]
fn new_division_is_no_release_whatever_the_copys_stamp_tells() {
    let budget = |count: i32| json!({"rollingUpdate": {"maxUnavailable": count, "maxSurge": count}});
    let divided = |count: i32, when: &str| {
        spec(json!({
            "replicas": count, "parallelism": count, "minAvailable": count, "maxUnavailable": count,
            "strategy": budget(count), "persistentVolumeClaimRetentionPolicy": {"whenScaled": when},
        }))
    };
    // A stamp has three parts now. It had two before, and Karmada leaves none.
    for parts in [3, 2, 0] {
        for (change, is_release) in [(divided(2, "Retain"), false), (spec(json!({"image": "2"})), true)] {
            let web = with(object("apps/v1", "Deployment", json!({"image": "1"})), divided(4, "Delete"));
            let mut world = World::rendered(web).settled();
            let stamp =
                Vec::from_iter(world.copy().annotation(annotation::APPLIED).unwrap().split('/').take(parts)).join("/");
            world.edit_copy(annotated(annotation::APPLIED, &stamp));
            let aim = json!({"scaleTargetRef": {"name": "web"}});
            world.plant(object("autoscaling/v2", "HorizontalPodAutoscaler", aim));
            world.edit_as("kube-controller-manager", "scale", spec(json!({"replicas": 7})));
            world.edit_as("kubectl-edit", "", spec(json!({"command": "sleep"})));
            assert!(parts == 0 || !world.settle().contains(&"apply Deployment".to_owned()));
            world.edit_manifest(change);
            assert_eq!(world.settle()[0] == "patch Deployment", is_release, "{parts}");
        }
    }
}

/// A copy with one container, whose variables belong to these managers. `A` is the manifest's.
fn with_variables(kind: &str, owners: &[(&str, &str)]) -> World {
    let containers = |names: &[&str]| {
        let env: Value = names.iter().map(|name| json!({"name": name})).collect();
        spec(json!({"containers": [{"name": "app", "env": env, "args": ["a", "b"]}]}))
    };
    let mut world = World::rendered(with(object("v1", kind, json!({})), containers(&["A"]))).settled();
    let mut entries = world.copy()["metadata"]["managedFields"].items().to_vec();
    entries[0]["fieldsV1"]["f:spec"] = json!({"f:containers": {r#"k:{"name":"app"}"#: {"f:args": {}}}});
    for (manager, name) in [("fleetwake", "A")].iter().chain(owners).filter(|(manager, _)| !manager.is_empty()) {
        let env = json!({"f:env": {format!(r#"k:{{"name":"{name}"}}"#): {".": {}, "f:name": {}}}});
        let fields = json!({"fieldsV1": {"f:spec": {"f:containers": {r#"k:{"name":"app"}"#: env}}}});
        match *manager {
            "fleetwake" => entries[0] = with(entries[0].clone(), fields),
            _ => entries.push(with(entry(manager, "Update", &json!({})), fields)),
        }
    }
    let names: Vec<_> = ["A"].into_iter().chain(owners.iter().map(|(_, name)| *name)).collect();
    world.edit_copy(with(containers(&names), json!({"metadata": {"managedFields": entries}})));
    world
}

fn variables(world: &World) -> String {
    world.copy()["spec"]["containers"][0]["env"].items().iter().map(|it| it["name"].as_str().unwrap()).collect()
}

#[test]
fn replacement_keeps_a_controllers_variables_unless_they_are_in_the_way() {
    let (any, without_b): (TakesPatch, TakesPatch) =
        (|_| true, |patch| patch.contains("\"env\"") && !patch.contains("\"B\""));
    for (manager, takes, left) in [("operator", any, "ABC"), ("kubectl", without_b, "AC"), ("operator", without_b, "A")]
    {
        let mut world = with_variables("Other", &[(manager, "B"), ("injector", "C")]);
        world.edit_manifest(spec(json!({"replicas": 2})));
        (world.refusal, world.takes_patch) = (Some((422, "spec.containers[0].env[0].valueFrom")), Some(takes));
        world.settle();
        assert_eq!((variables(&world).as_str(), &world.applied()["status"]), (left, &json!("True")));
    }
}

#[test]
fn pod_keeps_what_admission_added_but_not_what_left_its_template() {
    for (story, uid, owner, args, is_replaced) in [
        ("admission's variable", "first", "", json!(["a", "b"]), false),
        ("admission's argument", "first", "", json!(["a"]), false),
        ("removed variable", "second", "fleetwake", json!(["a", "b"]), true),
        ("removed argument", "second", "", json!(["a"]), true),
        ("no arguments", "second", "", json!(null), true),
    ] {
        let mut world = with_variables("Pod", &[(owner, "B")]);
        let change = spec(json!({"containers": [{"name": "app", "env": [{"name": "A"}], "args": args}]}));
        let change = with(change, json!({"metadata": {"labels": {"edited": "yes"}}}));
        world.edit_manifest(with(change, annotated(annotation::TEMPLATE_UID, uid)));
        world.refusal = Some((422, "immutable"));
        world.takes_patch = Some(|patch| !patch.contains("\"spec\""));
        world.settle();
        assert_eq!(world.cascade().is_some(), is_replaced, "{story}");
        assert!(is_replaced || world.copy().label("edited").is_some(), "{story}");
    }
}

#[test]
fn replacement_keeps_what_admission_set_if_it_cannot_change() {
    let mut world = World::rendered(object("v1", "Service", json!({"old": 1}))).settled();
    world.edit_copy(spec(json!({"loadBalancerClass": "cloud"})));
    world.edit_as("operator", "", spec(json!({"inner": {"theirs": 1}})));
    world.edit_manifest(spec(json!({"old": null, "new": 1})));
    world.refusal = Some(REPEATED_KEY);
    world.takes_patch = Some(|patch| !patch.contains("loadBalancerClass"));
    world.settle();
    assert_eq!(world.copy()["spec"], json!({"new": 1, "loadBalancerClass": "cloud", "inner": {"theirs": 1}}));
}
