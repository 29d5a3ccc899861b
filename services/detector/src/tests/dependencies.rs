use fleetwake_events::Target;
use fleetwake_schemas::{Binding, json::Untyped, keys::annotation::DEPENDENCIES, names::depended_by_label};
use serde::Deserialize;

use super::*;

fn settings() -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "shop", "name": "settings"}})
}

fn attached() -> Value {
    binding_named("settings-configmap")
}

fn mounting(name: &str) -> Value {
    let volumes =
        json!([{"name": "a", "configMap": {"name": "settings"}}, {"name": "b", "secret": {"secretName": "key"}}]);
    with(deployment(name), json!({"spec": {"template": {"spec": {"volumes": volumes}}}}))
}

fn placed(cluster: &str) -> Value {
    json!({"spec": {"clusters": [{"name": cluster, "replicas": 2}]}})
}

fn unscheduled() -> Hub {
    let all = policy("all", with(selecting(json!({})), json!({"propagateDeps": true})));
    Hub::running([all, settings(), mounting("api"), mounting("web")])
}

/// `api` runs on `one` and `web` on `two`.
fn shared() -> Hub {
    let mut hub = unscheduled();
    hub.edit(&binding_named("api-deployment"), placed("one"));
    hub.change(&web_binding(), placed("two"));
    hub
}

fn whereabouts(hub: &Hub) -> Vec<String> {
    let binding = Binding::deserialize(hub.get(&attached())).unwrap();
    binding.spec.targets().iter().map(|target| target.name.clone()).collect()
}

#[test]
fn dependency_gets_no_binding_before_its_workload_is_placed() {
    assert_eq!(unscheduled().find(&attached()), None);
}

#[test]
fn dependency_follows_its_workloads_and_stays_while_a_copy_drains() {
    let mut hub = shared();
    assert_eq!((whereabouts(&hub), hub.claim_on(&settings())), (vec!["one".into(), "two".into()], None));
    let draining = json!([{"fromCluster": "two", "reason": "r", "producer": "p"}]);
    hub.change(&web_binding(), with(placed("three"), json!({"spec": {"gracefulEvictionTasks": draining}})));
    assert_eq!(whereabouts(&hub), ["one", "three", "two"]);
    hub.change(&web_binding(), json!({"spec": {"gracefulEvictionTasks": null}}));
    assert_eq!(whereabouts(&hub), ["one", "three"]);
}

#[test]
fn dependency_leaves_with_each_workload_that_stops_needing_it() {
    let mut hub = shared();
    let label = depended_by_label("shop", "web-deployment");
    assert!(hub.get(&attached()).label(&label).is_some());
    hub.remove(&web());
    hub.settle();
    assert_eq!((whereabouts(&hub), hub.get(&attached()).label(&label)), (vec!["one".into()], None));
    hub.change(&deployment("api"), json!({"spec": {"template": {"spec": {"volumes": null}}}}));
    assert!(whereabouts(&hub).is_empty());
}

#[test]
fn switching_propagate_deps_off_withdraws_the_dependency() {
    let mut hub = shared();
    hub.change(&plain("all"), json!({"spec": {"propagateDeps": false}}));
    assert!(whereabouts(&hub).is_empty());
}

#[test]
fn parent_that_is_missing_only_from_the_log_keeps_its_dependency() {
    let mut hub = shared();
    hub.unlogged.extend([Target::of(&web()), Target::of(&web_binding())]);
    assert_eq!(hub.settle(), []);
}

#[test]
fn parent_whose_binding_is_being_restored_keeps_its_dependency() {
    let mut hub = shared();
    hub.unlogged.insert(Target::of(&web()));
    hub.remove(&web_binding());
    assert_eq!(hub.settle(), []);
}

#[test]
fn parents_decide_conflicts_until_the_dependency_has_a_policy_of_its_own() {
    let mut hub = shared();
    hub.change(
        &plain("all"),
        json!({"spec": {"conflictResolution": "Overwrite", "preserveResourcesOnDeletion": true}}),
    );
    let spec = &hub.get(&attached())["spec"];
    assert_eq!(
        (&spec["conflictResolution"], &spec["preserveResourcesOnDeletion"]),
        (&json!("Overwrite"), &json!(true))
    );
    hub.add(policy("own", selecting(json!({"apiVersion": "v1", "kind": "ConfigMap"}))));
    let spec = &hub.get(&attached())["spec"];
    assert!(spec["conflictResolution"].is_null() && spec["preserveResourcesOnDeletion"].is_null());
    assert_eq!((&spec["placement"], whereabouts(&hub).len()), (&on("own")["placement"], 2));
}

#[test]
fn order_of_recorded_dependencies_is_no_change() {
    let mut hub = shared();
    let mut recorded = Binding::deserialize(hub.get(&web_binding())).unwrap().dependencies();
    assert_eq!(recorded.len(), 2);
    recorded.reverse();
    let annotations = json!({DEPENDENCIES: serde_json::to_string(&recorded).unwrap()});
    assert_eq!(hub.change(&web_binding(), json!({"metadata": {"annotations": annotations}})), []);
}
