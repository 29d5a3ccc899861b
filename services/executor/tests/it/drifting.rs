//! Drift, judged on objects that a real API server returned.

use fleetwake_events::Action;
use fleetwake_json::{Value, json};
use fleetwake_schemas::json::Untyped;

use crate::world::{World, recorded, with};

/// The field that the executor would repair in a recorded copy, after `patch`.
fn drift(case: &str, labels: Value, patch: Value) -> Option<String> {
    let recorded = recorded();
    let copy = &recorded["copies"][case];
    let manifest = with(recorded["manifests"][copy.kind()].clone(), json!({"metadata": {"labels": labels}}));
    let mut world = World::rendered(manifest).settled();
    let marks = world.copy()["metadata"].clone();
    let marks = json!({"metadata": {"labels": marks["labels"], "annotations": marks["annotations"]}});
    world.plant(with(with(copy.clone(), marks), patch));
    world.settle();
    let repair = world.last.writes.into_iter().find(|write| matches!(write.action, Action::Apply(_)))?;
    Some(repair.why.rsplit(' ').next().unwrap().replace("spec.template.spec", "pod"))
}

#[test]
fn only_what_someone_changed_on_the_member_is_repaired() {
    for (case, field) in [
        ("untouched", None),
        ("sidecar added", None),
        ("request edited and restored", None),
        ("custom field added", None),
        ("false removed, then repaired", None),
        ("custom field removed, then repaired", None),
        ("scaled", Some("spec.replicas")),
        ("image edited", Some("pod.containers[0].image")),
        ("variable removed", Some("pod.containers[0].env[0]")),
        ("argument added", Some("pod.containers[0].args")),
        ("port removed", Some("pod.containers[0].ports[0]")),
        ("node selector removed", Some("pod.nodeSelector.disk")),
        ("false removed", Some("pod.automountServiceAccountToken")),
        ("selector narrowed", Some("spec.selector.track")),
        ("number respelt", Some("data.version")),
        ("custom field edited", Some("spec.colour")),
        ("custom field removed", Some("spec.colour")),
    ] {
        assert_eq!(drift(case, json!({}), json!({})).as_deref(), field, "{case}");
    }
}

#[test]
fn webhook_that_rewrites_what_was_applied_causes_no_write() {
    // Admission runs after ownership is recorded, so the fields stay ours.
    let pod =
        json!({"nodeSelector": {"disk": null, "pool": "a"}, "containers": [{"name": "app", "image": "mirror/app:1"}]});
    assert_eq!(drift("untouched", json!({}), json!({"spec": {"template": {"spec": pod}}})), None);
}

#[test]
fn retained_replicas_are_not_drift() {
    assert_eq!(drift("scaled", json!({"resourcetemplate.karmada.io/retain-replicas": "true"}), json!({})), None);
}
