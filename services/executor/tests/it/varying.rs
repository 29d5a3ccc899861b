//! Members accept what the hub accepted, though they differ from it and people have edited the copies.

use fleetwake_schemas::{
    json::Untyped,
    keys::{annotation, label},
};
use serde_json::{Value, json};

use crate::world::{NOTHING, REPEATED_KEY, World, annotated, entry, object, with};

fn spec(fields: Value) -> Value {
    json!({"spec": fields})
}

#[test]
fn manifest_that_no_apply_can_carry_is_created_whole() {
    let mut world = World::rendered(object("apps/v1", "Deployment", json!({})));
    world.refusal = Some(REPEATED_KEY);
    assert_eq!(world.settle()[..2], ["apply Deployment", "create Deployment"]);
    assert_eq!((world.copy().label(label::MANAGED), &world.applied()["status"]), (Some("true"), &json!("True")));
}

#[test]
fn refused_apply_is_made_in_place_and_keeps_as_much_of_the_members_as_it_can() {
    let (any, no_probe): (fn(&str) -> bool, fn(&str) -> bool) = (|_| true, |patch| patch.contains("\"probe\":null"));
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
    ] {
        let mut world = World::rendered(object("apps/v1", "Deployment", json!({"replicas": 2}))).settled();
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
