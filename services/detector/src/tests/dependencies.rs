use fleetwake_events::Target;
use fleetwake_schemas::{
    Binding, Reference,
    json::Untyped,
    keys::annotation::{DELETE_DATA, DEPENDENCIES, HELD_ON, POD_LABELS, POD_SHARES},
    names::{self, depended_by_label},
};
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

/// Puts the Work of `web` in cluster `two`, with this manifest and with this many of its two pods updated.
fn report_rollout(hub: &mut Hub, manifest: Value, updated: i64) -> Value {
    let name = &names::work_names(&Reference::of(&web()))[0];
    let status = json!({"observedGeneration": 1, "generation": 1, "replicas": 2, "updatedReplicas": updated});
    let identifier = json!({"ordinal": 0, "version": "v1", "kind": "Deployment", "resource": "", "name": "web"});
    let status = json!({
        "conditions": [{"type": "Applied", "status": "True"}],
        "manifestStatuses": [{"identifier": identifier, "status": status}],
    });
    let work = with(work("two", manifest, json!({"name": name})), json!({"status": status}));
    hub.add(work.clone());
    work
}

fn cluster_two() -> Value {
    json!({"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": "two"}, "spec": {"syncMode": "Push"}})
}

fn shared_on_known_clusters() -> Hub {
    let mut hub = shared();
    hub.add(cluster_two());
    hub
}

#[test]
fn dependency_stays_until_the_copy_that_used_it_has_no_old_pods() {
    let mut hub = shared_on_known_clusters();
    report_rollout(&mut hub, mounting("web"), 2);
    hub.change(&web(), json!({"spec": {"template": {"spec": {"volumes": null}}}}));
    assert_eq!(whereabouts(&hub), ["one", "two"], "the Work still refers to it");
    report_rollout(&mut hub, web(), 1);
    assert_eq!(whereabouts(&hub), ["one", "two"], "an old pod runs");
    report_rollout(&mut hub, web(), 2);
    assert_eq!(whereabouts(&hub), ["one"]);
}

#[test]
fn dependency_leaves_a_cluster_after_the_copy_that_used_it() {
    let mut hub = shared_on_known_clusters();
    let work = report_rollout(&mut hub, mounting("web"), 2);
    hub.change(&web_binding(), placed("three"));
    hub.change(&work, json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}));
    assert_eq!(whereabouts(&hub), ["one", "three", "two"]);
    hub.remove(&work);
    hub.settle();
    assert_eq!(whereabouts(&hub), ["one", "three"]);
}

#[test]
fn suspended_workload_holds_its_dependency_but_not_the_first_copy_that_another_needs() {
    let mut hub = shared();
    let own =
        json!({"priority": 1, "preemption": "Always", "propagateDeps": true, "suspension": {"dispatching": true}});
    hub.add(policy("own", own));
    assert_eq!(hub.get(&attached()).annotation(HELD_ON), Some(r#"{"two":"Everything"}"#));
    hub.change(&binding_named("api-deployment"), placed("two"));
    assert_eq!(hub.get(&attached()).annotation(HELD_ON), Some(r#"{"two":"Edits"}"#));
    hub.change(&plain("own"), json!({"spec": {"suspension": null}}));
    assert_eq!(hub.get(&attached()).annotation(HELD_ON), None);
}

#[test]
fn data_of_a_dependency_may_go_only_if_every_workload_says_so() {
    let mut hub = shared();
    let asking = json!({"metadata": {"annotations": {DELETE_DATA: "true"}}});
    hub.add(with(policy("own", json!({"priority": 1, "preemption": "Always", "propagateDeps": true})), asking.clone()));
    assert_eq!(hub.get(&attached()).annotation(DELETE_DATA), None);
    hub.change(&plain("all"), asking);
    assert_eq!(hub.get(&attached()).annotation(DELETE_DATA), Some("true"));
}

#[test]
fn workloads_that_disagree_raise_one_warning_and_a_condition_until_they_agree() {
    let mut hub = shared();
    let own = json!({"priority": 1, "preemption": "Always", "propagateDeps": true, "conflictResolution": "Overwrite"});
    hub.add(policy("own", own));
    let conditions = |hub: &Hub| hub.get(&attached())["status"]["conditions"].items().len();
    let [kube_event] = &hub.kube_events[..] else { panic!("{:?}", hub.kube_events) };
    assert_eq!((kube_event.reason.as_str(), conditions(&hub)), ("DependencyPolicyConflict", 1));
    assert!(
        kube_event.message.contains("ConflictResolution conflicted (Overwrite vs Abort)"),
        "{}",
        kube_event.message
    );
    hub.change(&plain("own"), json!({"spec": {"conflictResolution": "Abort", "preserveResourcesOnDeletion": false}}));
    assert_eq!((conditions(&hub), hub.kube_events.len()), (0, 1));
    assert_eq!(hub.get(&web_binding())["spec"]["preserveResourcesOnDeletion"], false);
}

#[test]
fn disruption_budget_learns_the_shares_of_the_divided_pods_that_it_selects() {
    let labelled =
        |name: &str| with(deployment(name), json!({"spec": {"template": {"metadata": {"labels": {"app": name}}}}}));
    let budget = json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"namespace": "shop", "name": "guard"},
        "spec": {"selector": {"matchLabels": {"app": "web"}}},
    });
    let divided = with(selecting(json!({})), json!({"placement": {"replicaScheduling": {}}}));
    let mut hub = Hub::running([policy("all", divided), labelled("api"), labelled("web"), budget]);
    assert_eq!(hub.get(&web_binding()).annotation(POD_LABELS), None, "nothing needs to know of its pods yet");
    hub.add(policy("budgets", selecting(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}))));
    hub.edit(&binding_named("api-deployment"), placed("one"));
    hub.change(&web_binding(), placed("two"));
    assert_eq!(hub.get(&binding_named("guard-poddisruptionbudget")).annotation(POD_SHARES), Some(r#"{"two":2}"#));
}

#[test]
fn deleted_dependency_stays_only_for_a_copy_that_is_behind_its_template() {
    let unmounted = json!({"spec": {"template": {"spec": {"volumes": null}}}});
    let suspended = json!({"spec": {"suspension": {"dispatching": true}}});
    for (edited, patch, want) in [(web(), json!({}), 0), (web(), unmounted, 1), (plain("all"), suspended, 1)] {
        let mut hub = shared_on_known_clusters();
        report_rollout(&mut hub, mounting("web"), 2);
        hub.change(&edited, patch.clone());
        hub.remove(&settings());
        hub.change(&attached(), json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}));
        assert_eq!(whereabouts(&hub), ["two"][..want], "{patch}");
        hub.remove(&web());
        hub.settle();
        assert!(whereabouts(&hub).is_empty());
    }
}

#[test]
fn pruned_configuration_of_a_chart_under_one_policy_stays_for_a_held_copy_without_being_propagated_for_it() {
    let kinds = json!([{"apiVersion": "apps/v1", "kind": "Deployment"}, {"apiVersion": "v1", "kind": "ConfigMap"}]);
    let mut hub = Hub::running([policy("chart", json!({"resourceSelectors": kinds})), settings(), mounting("web")]);
    hub.add(cluster_two());
    hub.change(&web_binding(), placed("two"));
    assert!(whereabouts(&hub).is_empty());
    hub.change(&attached(), placed("two"));
    report_rollout(&mut hub, mounting("web"), 2);
    hub.change(&web(), json!({"spec": {"template": {"spec": {"volumes": null}}}}));
    hub.remove(&settings());
    hub.change(&attached(), json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}));
    let users = |hub: &Hub| hub.get(&attached())["spec"]["requiredBy"].items().len();
    assert_eq!((users(&hub), hub.get(&attached()).annotation("fleetwake.io/used-by")), (1, None));
    report_rollout(&mut hub, web(), 2);
    assert_eq!(users(&hub), 0);
}

#[test]
fn workload_that_is_deleted_gives_no_leave_to_delete_its_data() {
    let asking = json!({"metadata": {"annotations": {DELETE_DATA: "true"}}});
    let own = policy("own", json!({"priority": 1, "preemption": "Always", "propagateDeps": true}));
    let mut hub = shared();
    hub.add(with(own, asking.clone()));
    hub.remove(&deployment("api"));
    hub.settle();
    assert_eq!(hub.get(&attached()).annotation(DELETE_DATA), Some("false"), "the one that keeps its data has gone");

    let mut hub = shared();
    hub.change(&plain("all"), asking);
    hub.remove(&deployment("api"));
    hub.remove(&web());
    hub.settle();
    assert_eq!(hub.get(&attached()).annotation(DELETE_DATA), None);
}

#[test]
fn pruned_dependency_waits_for_a_workload_whose_binding_is_being_replaced() {
    let mut hub = shared_on_known_clusters();
    report_rollout(&mut hub, mounting("web"), 2);
    hub.change(&web(), json!({"spec": {"template": {"spec": {"volumes": null}}}}));
    hub.unlogged.insert(Target::of(&web()));
    hub.remove(&web_binding());
    hub.remove(&settings());
    hub.change(&attached(), json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}));
    assert_eq!(whereabouts(&hub), ["two"]);
}
