//! What stays behind when a binding leaves a cluster, and what runs again.

use fleetwake_events::Target;
use fleetwake_json::{Value, json};
use fleetwake_schemas::{json::Untyped, keys::annotation};

use crate::hub::*;

fn object(api_version: &str, kind: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": "shop", "name": "web"}, "spec": spec})
}

fn claim() -> Value {
    object("v1", "PersistentVolumeClaim", json!({"accessModes": ["ReadWriteOnce"]}))
}

fn stateful_set(retention: Value) -> Value {
    let claims = json!([{"metadata": {"name": "data"}}]);
    let spec =
        json!({"replicas": 4, "volumeClaimTemplates": claims, "persistentVolumeClaimRetentionPolicy": retention});
    object("apps/v1", "StatefulSet", spec)
}

fn job() -> Value {
    object("batch/v1", "Job", json!({"parallelism": 2, "completions": 12}))
}

fn complete() -> Value {
    json!({"conditions": [{"type": "Complete", "status": "True"}]})
}

fn kept(hub: &Hub) -> Vec<&str> {
    hub.clusters().into_iter().filter(|cluster| hub.work(cluster).annotation(annotation::KEPT).is_some()).collect()
}

fn moved<'a>(hub: &'a mut Hub, template: &Value, shares: &[(&str, i32)]) -> &'a Hub {
    hub.place(shares);
    hub.settle(template);
    hub
}

#[test]
fn data_stays_on_a_cluster_that_is_left_is_used_again_and_goes_with_its_template() {
    let snapshot = object("snapshot.storage.k8s.io/v1", "VolumeSnapshot", json!({}));
    let mut database = object("a.test/v1", "Database", json!({}));
    database["metadata"]["labels"] = json!({"fleetwake.io/holds-data": "true"});
    for template in [claim(), snapshot, database] {
        let mut hub = Hub::rendering(&template, &[("a", 0)]);
        let first = hub.work("a");
        assert_eq!(kept(moved(&mut hub, &template, &[("b", 0)])), ["a"]);
        assert_eq!(hub.work("a")["spec"]["suspendDispatching"], true);
        assert!(hub.condition("DataKept")["message"].as_str().unwrap().contains("on a "));
        assert_eq!(hub.settle(&template).writes, []);

        assert_eq!(kept(moved(&mut hub, &template, &[("a", 0)])), ["b"]);
        assert_eq!(hub.work("a"), first);
        hub.delete(&template);
        hub.delete(&binding());
        hub.settle(&template);
        assert!(hub.clusters().is_empty() && !hub.has(&binding()));
    }
}

#[test]
fn policy_can_ask_for_data_to_go_also_afterwards() {
    let mut hub = Hub::rendering(&claim(), &[("a", 0)]);
    moved(&mut hub, &claim(), &[("b", 0)]);
    let work = hub.work("a");
    hub.edit(&binding(), json!({"metadata": {"annotations": {annotation::DELETE_DATA: "true"}}}));
    hub.settle(&claim());
    assert_eq!((hub.clusters(), hub.condition("DataKept")), (vec!["b"], &Value::Null));
    assert_eq!(hub.get(&work).annotation(annotation::DELETE_DATA), Some("true"));
}

#[test]
fn executor_is_told_that_a_custom_resources_claims_may_go_only_if_the_policy_says_so() {
    for is_asked in [true, false] {
        let database = object("a.test/v1", "Database", json!({}));
        let mut hub = Hub::rendering(&database, &[("a", 0)]);
        let work = hub.work("a");
        hub.edit(&binding(), json!({"metadata": {"annotations": {annotation::DELETE_DATA: is_asked.to_string()}}}));
        assert_eq!(moved(&mut hub, &database, &[("b", 0)]).clusters(), ["b"]);
        assert_eq!(hub.get(&work).annotation(annotation::DELETE_DATA).is_some(), is_asked);
    }
}

#[test]
fn data_outlives_a_binding_that_nothing_replaces() {
    let mut hub = Hub::rendering(&claim(), &[("a", 0)]);
    hub.delete(&binding());
    hub.settle(&claim());
    hub.wait(9999);
    hub.settle(&claim());
    assert_eq!((kept(&hub), hub.has(&binding())), (vec!["a"], false));
    hub.delete(&claim());
    hub.settle(&claim());
    assert!(hub.clusters().is_empty());
}

#[test]
fn stateful_set_that_would_take_its_claims_along_stays_without_pods() {
    let store = stateful_set(json!({"whenDeleted": "Delete", "whenScaled": "Delete"}));
    let mut hub = Hub::rendering(&store, &[("a", 4)]);
    moved(&mut hub, &store, &[("b", 4)]);
    assert_eq!(hub.across(REPLICAS), json!([0, 4]));
    assert_eq!(hub.across("/spec/persistentVolumeClaimRetentionPolicy/whenScaled"), json!(["Retain", "Delete"]));
    assert!(hub.work("a")["spec"]["suspendDispatching"].is_null());

    let plain = stateful_set(json!({"whenDeleted": "Retain"}));
    assert_eq!(moved(&mut Hub::rendering(&plain, &[("a", 4)]), &plain, &[("b", 4)]).clusters(), ["b"]);
}

#[test]
fn claims_of_replicas_that_move_are_spared_and_those_of_a_scale_down_are_not() {
    let store = stateful_set(json!({"whenScaled": "Delete"}));
    let mut hub = Hub::rendering(&store, &[("a", 3), ("b", 1)]);
    for (shares, policies) in [
        ([2, 2], ["Retain", "Delete"]),
        ([2, 3], ["Retain", "Delete"]),
        ([1, 2], ["Delete", "Delete"]),
        ([2, 0], ["Delete", "Retain"]),
    ] {
        moved(&mut hub, &store, &[("a", shares[0]), ("b", shares[1])]);
        assert_eq!(hub.across("/spec/persistentVolumeClaimRetentionPolicy/whenScaled"), json!(policies), "{shares:?}");
    }
}

#[test]
fn share_shrinks_only_when_its_task_has_ended() {
    let mut hub = Hub::running();
    let task = json!({"fromCluster": "a", "replicas": 2, "reason": "r", "producer": "p"});
    hub.edit(&binding(), json!({"spec": {"gracefulEvictionTasks": [task]}}));
    assert_eq!(moved(&mut hub, &deployment(), &[("a", 1), ("b", 2)]).across(REPLICAS), json!([2, 2]));
    hub.edit(&binding(), json!({"spec": {"gracefulEvictionTasks": null}}));
    hub.settle(&deployment());
    assert_eq!(hub.across(REPLICAS), json!([1, 2]));
}

#[test]
fn delivered_completions_are_never_divided_anew() {
    let mut hub = Hub::rendering(&job(), &[("a", 1), ("b", 1)]);
    assert_eq!(moved(&mut hub, &job(), &[("a", 2), ("b", 1)]).across("/spec/completions"), json!([6, 6]));
    assert_eq!(moved(&mut hub, &job(), &[("a", 2), ("c", 1)]).across("/spec/completions"), json!([6, 6]));
    hub.report("a", complete());
    moved(&mut hub, &job(), &[("b", 2), ("c", 1)]);
    hub.finalize();
    hub.settle(&job());
    assert_eq!((kept(&hub), hub.across("/spec/completions")), (vec!["a"], json!([6, 0, 6])));
}

#[test]
fn finished_job_is_started_on_no_other_cluster() {
    let mut hub = Hub::rendering(&job(), &[("a", 2)]);
    hub.edit(&job(), json!({"status": complete()}));
    assert_eq!(hub.settle(&job()).writes, []);
    moved(&mut hub, &job(), &[("a", 1), ("b", 1)]);
    assert_eq!(hub.work("b")["spec"]["suspendDispatching"], true);
}

#[test]
fn job_that_is_created_again_runs_again_whether_its_binding_is_adopted_or_collected() {
    for is_collected in [false, true] {
        let mut hub = Hub::rendering(&job(), &[("a", 2)]);
        hub.put(job());
        if is_collected {
            hub.delete(&binding());
        }
        hub.settle(&job());
        assert!(hub.clusters().is_empty(), "{is_collected}");
    }
}

#[test]
fn restored_job_does_not_run_again() {
    let mut hub = Hub::rendering(&job(), &[("a", 1), ("b", 1)]);
    hub.report("a", complete());
    moved(&mut hub, &job(), &[("b", 2)]);
    for object in [job(), hub.work("a"), hub.work("b")] {
        hub.put(hub.get(&object).clone());
    }
    hub.bind(&job(), &[("b", 2)]);
    hub.settle(&job());
    assert_eq!(hub.settle(&job()).writes, []);
    assert_eq!(hub.clusters(), ["a", "b"]);
}

#[test]
fn log_that_shows_an_earlier_job_deletes_nothing() {
    let mut hub = Hub::rendering(&job(), &[("a", 2)]);
    hub.log = Some(hub.objects.clone());
    hub.log.as_mut().unwrap().get_mut(&Target::of(&job())).unwrap()["metadata"]["uid"] = "earlier".into();
    assert_eq!(hub.settle(&job()).writes, []);
}

#[test]
fn foreground_deletion_holds_the_binding_until_the_works_are_gone() {
    let mut hub = Hub::running();
    hub.edit(&deployment(), json!({"metadata": {"finalizers": ["foregroundDeletion"]}}));
    hub.delete(&deployment());
    hub.delete(&binding());
    hub.settle(&deployment());
    assert!(hub.clusters().is_empty() && hub.has(&binding()));
    hub.finalize();
    hub.settle(&deployment());
    assert!(!hub.has(&binding()));
}

#[test]
fn binding_that_nothing_needs_goes_after_its_works() {
    let template = object("v1", "ConfigMap", Value::Null);
    let mut hub = Hub::rendering(&template, &[("a", 0)]);
    hub.edit(&binding(), json!({"spec": {"placement": null, "clusters": null}}));
    hub.log = Some(hub.objects.clone());
    hub.log.as_mut().unwrap().retain(|target, _| target.kind.kind != "Work");
    let writes = hub.settle(&template).writes;
    assert!(writes.iter().all(|write| write.target.kind.kind == "Work"), "the hub has a Work that the log lacks");
    hub.log = None;
    hub.settle(&template);
    assert!(hub.clusters().is_empty() && hub.has(&binding()));
    hub.finalize();
    hub.settle(&template);
    assert!(!hub.has(&binding()));
}

#[test]
fn dependency_is_held_whole_or_from_its_first_delivery_on() {
    let template = object("v1", "ConfigMap", Value::Null);
    let mut hub = Hub::bound(&template, &[("a", 0), ("b", 0), ("c", 0)]);
    let holds = json!({"a": "Everything", "b": "Edits"}).to_string();
    hub.edit(&binding(), json!({"metadata": {"annotations": {annotation::HELD_ON: holds}}}));
    let suspended = |hub: &mut Hub| {
        hub.settle(&template);
        ["a", "b", "c"].map(|cluster| hub.work(cluster)["spec"]["suspendDispatching"] == true)
    };
    assert_eq!(suspended(&mut hub), [true, false, false]);
    hub.report("b", Value::Null);
    assert_eq!(suspended(&mut hub), [true, true, false]);
}

#[test]
fn deleted_dependency_stays_where_its_binding_says_that_it_is_still_used() {
    let template = object("v1", "ConfigMap", Value::Null);
    let mut hub = Hub::rendering(&template, &[("a", 0), ("b", 0)]);
    hub.edit(&binding(), json!({"spec": {"requiredBy": [{"name": "parent", "clusters": [{"name": "b"}]}]}}));
    hub.delete(&template);
    hub.delete(&binding());
    hub.settle(&template);
    assert_eq!((hub.clusters(), hub.has(&binding())), (vec!["b"], true));
    hub.edit(&binding(), json!({"spec": {"requiredBy": null}}));
    hub.settle(&template);
    assert!(hub.clusters().is_empty() && !hub.has(&binding()));
}

#[test]
fn protected_template_keeps_its_copies_when_its_namespace_is_emptied_around_it() {
    let mut hub = Hub::running();
    hub.edit(
        &deployment(),
        json!({"metadata": {"labels": {"resourcetemplate.karmada.io/deletion-protected": "Always"}}}),
    );
    hub.delete(&policy());
    hub.delete(&binding());
    hub.settle(&deployment());
    hub.wait(9999);
    hub.settle(&deployment());
    assert_eq!(hub.clusters(), ["a", "b"]);
}

#[test]
fn label_and_preservation_that_come_with_or_after_a_move_count_for_the_cluster_that_is_left() {
    let database = object("a.test/v1", "Database", json!({}));
    let mut hub = Hub::rendering(&database, &[("a", 0)]);
    hub.edit(&database, json!({"metadata": {"labels": {"fleetwake.io/holds-data": "true"}}}));
    hub.bind(&database, &[("b", 0)]);
    hub.settle(&database);
    assert_eq!(kept(&hub), ["a"]);
    hub.edit(&binding(), json!({"spec": {"preserveResourcesOnDeletion": true}}));
    hub.settle(&database);
    assert_eq!(hub.work("a")["spec"]["preserveResourcesOnDeletion"], true);
}
