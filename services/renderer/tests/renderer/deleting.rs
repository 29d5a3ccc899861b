use fleetwake_events::Target;
use fleetwake_json::{Value, json};
use fleetwake_schemas::keys::annotation;

use crate::hub::*;

const NONE: [&str; 0] = [];

/// Gives an object a new UID, as a restore does.
fn restore(hub: &mut Hub, like: &Value) {
    hub.put(hub.get(like).clone());
}

fn settle_after(hub: &mut Hub, seconds: i64) -> Vec<&str> {
    hub.wait(seconds);
    hub.settle(&deployment());
    hub.clusters()
}

#[test]
fn work_leaves_with_its_cluster_but_only_if_the_hub_agrees() {
    let mut hub = Hub::running();
    hub.place(&[("a", 2)]);
    hub.edit(&deployment(), json!({"spec": {"replicas": 2}}));
    hub.log = Some(hub.objects.clone());
    hub.place(&[("a", 1), ("b", 1)]);
    hub.settle(&deployment());
    assert_eq!(hub.clusters(), ["a", "b"]);
    hub.objects = hub.log.take().unwrap();
    assert_eq!(settle_after(&mut hub, 0), ["a"]);
}

#[test]
fn binding_that_was_never_placed_or_fits_nowhere_deletes_nothing() {
    for status in [json!({}), json!({"conditions": [{"type": "Scheduled", "status": "False"}]})] {
        let mut hub = Hub::running();
        hub.edit(&binding(), json!({"spec": {"clusters": null}, "status": status}));
        assert_eq!(settle_after(&mut hub, 9999), ["a", "b"]);
    }
}

#[test]
fn deleted_template_takes_its_works_and_then_its_binding() {
    let mut hub = Hub::running();
    hub.delete(&deployment());
    hub.delete(&binding());
    assert_eq!(settle_after(&mut hub, 0), NONE);
    assert!(!hub.has(&binding()));
}

#[test]
fn template_that_the_log_has_yet_to_show_keeps_its_works() {
    let mut hub = Hub::running();
    hub.objects.remove(&Target::of(&binding()));
    hub.log = Some(hub.objects.clone());
    hub.log.as_mut().unwrap().remove(&Target::of(&deployment()));
    assert_eq!(settle_after(&mut hub, 9999), ["a", "b"]);
}

#[test]
fn deleted_binding_takes_its_works_only_if_nothing_will_replace_it() {
    let required = json!({"spec": {"requiredBy": [{"name": "parent"}]}});
    for (has_policy, patch, left) in [(true, json!({}), 2), (false, required, 2), (false, json!({}), 0)] {
        let mut hub = Hub::running();
        if !has_policy {
            hub.delete(&policy());
        }
        hub.edit(&binding(), patch);
        hub.delete(&binding());
        assert_eq!(settle_after(&mut hub, 0).len(), left);
        assert!(!hub.has(&binding()));
    }
}

#[test]
fn restored_works_outlive_a_collected_binding_for_ten_minutes() {
    for is_template_restored in [true, false] {
        let mut hub = Hub::running();
        hub.delete(&deployment());
        restore(&mut hub, &binding());
        hub.delete(&binding());
        assert!(hub.settle(&deployment()).requeue_at.is_some() && !hub.has(&binding()));
        assert_eq!(settle_after(&mut hub, 599), ["a", "b"]);
        if is_template_restored {
            hub.put(deployment());
        }
        assert_eq!(settle_after(&mut hub, 9999).len(), if is_template_restored { 2 } else { 0 });
    }
}

#[test]
fn new_binding_adopts_works_without_touching_their_manifests() {
    let mut hub = Hub::running();
    let before = hub.across("");
    restore(&mut hub, &binding());
    hub.put(override_policy("shop", "bad", json!({"plaintext": [{"operator": "remove", "path": "/nowhere"}]})));
    hub.settle(&deployment());
    assert_eq!(hub.across(""), before);
    hub.delete(&deployment());
    hub.delete(&binding());
    assert_eq!(settle_after(&mut hub, 0), NONE);
}

#[test]
fn works_of_a_replaced_template_go_if_nothing_claims_it_but_restored_ones_stay() {
    for are_restored in [false, true] {
        let mut hub = Hub::running();
        hub.wait(9999);
        hub.delete(&policy());
        restore(&mut hub, &deployment());
        for work in ["a", "b"].map(|cluster| hub.work(cluster)).iter().filter(|_| are_restored) {
            restore(&mut hub, work);
        }
        hub.delete(&binding());
        assert_eq!(settle_after(&mut hub, 599), ["a", "b"]);
        assert_eq!(settle_after(&mut hub, 1).len(), if are_restored { 2 } else { 0 });
    }
}

#[test]
fn restored_dependency_waits_for_all_its_dependents() {
    let mut hub = Hub::running();
    restore(&mut hub, &binding());
    let required = json!([{"name": "first", "clusters": [{"name": "a"}]}]);
    hub.edit(&binding(), json!({"spec": {"placement": null, "clusters": null, "requiredBy": required}}));
    assert_eq!(settle_after(&mut hub, 599), ["a", "b"]);
    assert_eq!(settle_after(&mut hub, 1), ["a"]);
}

#[test]
fn another_controllers_work_is_left_alone() {
    let mut hub = Hub::running();
    let work = hub.work("a");
    hub.edit(&work, json!({"metadata": {"annotations": {annotation::BINDING_NAME: null}}}));
    hub.wait(9999);
    assert_eq!(hub.settle(&work).writes, []);
}

#[test]
fn template_that_is_deleted_just_after_its_binding_takes_its_works_at_once() {
    for is_bound_again in [false, true] {
        let mut hub = Hub::running();
        hub.delete(&binding());
        assert_eq!(settle_after(&mut hub, 0), ["a", "b"]);
        if is_bound_again {
            hub.bind(&deployment(), &[("a", 2), ("b", 1)]);
            hub.delete(&binding());
        }
        hub.delete(&deployment());
        assert_eq!(settle_after(&mut hub, 0), NONE);
    }
}

#[test]
fn execution_namespace_that_was_deleted_by_hand_comes_back() {
    let mut hub = Hub::new();
    hub.closed.insert("karmada-es-a".into(), 404);
    hub.settle(&deployment());
    assert!(hub.has(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "karmada-es-a"}})));
}

#[test]
fn binding_of_an_earlier_template_creates_no_work() {
    for (owners_api, works) in [("apps/v1", 0), ("other.example/v1", 2)] {
        let mut hub = Hub::new();
        let owner = json!({"apiVersion": owners_api, "kind": "Deployment", "name": "web", "uid": "earlier"});
        hub.edit(&binding(), json!({"metadata": {"ownerReferences": [owner]}}));
        assert_eq!(settle_after(&mut hub, 0).len(), works, "{owners_api}");
    }
}
