use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    json::{self, Untyped},
    keys::{annotation, label},
};

use crate::hub::*;

/// Makes the Works look as Karmada leaves them.
fn inherit(hub: &mut Hub) {
    for cluster in ["a", "b"] {
        let (mut work, mut manifest) = (hub.work(cluster), hub.manifest(cluster));
        for object in [&mut work, &mut manifest] {
            for section in ["labels", "annotations"] {
                object["metadata"][section].as_object_mut().unwrap().retain(|key, _| !key.starts_with("fleetwake.io/"));
            }
            json::set(object, &["metadata", "labels", label::WORK_ID], "karmadas");
        }
        json::set(&mut work, &["metadata", "annotations", annotation::APPLIED_OVERRIDES], "stale");
        work["spec"] = json!({"suspendDispatching": false, "workload": {"manifests": [manifest]}});
        hub.put(work);
    }
    hub.edit(&binding(), json!({"metadata": {"annotations": {annotation::TEMPLATE_DIGEST: null}}}));
}

#[test]
fn each_cluster_gets_its_share_with_karmadas_keys_and_ours() {
    let mut hub = Hub::running();
    assert_eq!(hub.across(REPLICAS), json!([2, 1]));
    let (work, manifest) = (hub.work("a"), hub.manifest("a"));
    assert_eq!(work.annotation(annotation::SHARE), Some("2"));
    assert_eq!(work.annotation(annotation::BINDING_UID), Some(hub.get(&binding()).meta("uid")));
    assert_eq!(manifest.annotation(annotation::WORK_NAME), Some(work.meta("name")));
    assert_eq!(manifest.annotation(annotation::TEMPLATE_UID), Some(hub.get(&deployment()).meta("uid")));
    assert_eq!((manifest.meta("uid"), manifest.label(label::WORK_ID)), ("", work.label(label::WORK_ID)));
    for (section, list) in [("labels", annotation::MANAGED_LABELS), ("annotations", annotation::MANAGED_ANNOTATIONS)] {
        let keys: Vec<_> = manifest["metadata"][section].as_object().unwrap().keys().cloned().collect();
        assert_eq!(manifest.annotation(list).unwrap(), keys.join(","));
    }
    assert_eq!(hub.settle(&deployment()).writes, []);
}

#[test]
fn inherited_work_is_not_written_until_its_first_real_change() {
    let mut hub = Hub::running();
    inherit(&mut hub);
    assert_eq!(hub.settle(&deployment()).writes, []);
    hub.edit(&deployment(), image("app:2"));
    hub.settle(&deployment());
    assert_eq!(hub.manifest("a").label(label::WORK_ID), Some("karmadas"));
    assert!(hub.manifest("a").label(label::REFERENCE).is_some());
    assert_eq!(hub.work("a").annotation(annotation::APPLIED_OVERRIDES), None);
}

#[test]
fn new_claim_reaches_no_member_but_a_new_generation_does() {
    let mut hub = Hub::running();
    hub.edit(
        &deployment(),
        json!({"metadata": {"labels": {label::POLICY_ID: "new"}, "annotations": {"fleetwake.io/note": "x"}}}),
    );
    assert_eq!(hub.settle(&deployment()).writes, []);
    hub.edit(&deployment(), json!({"metadata": {"generation": 2}}));
    hub.settle(&deployment());
    assert_eq!(hub.manifest("a").annotation(annotation::TEMPLATE_GENERATION), Some("2"));
}

#[test]
fn edit_goes_out_at_once_unless_another_service_must_act_first() {
    let failed = |generation| json!({"conditions": [{"type": "Scheduled", "status": "False", "observedGeneration": generation}]});
    for (object, patch, awaited) in [
        (deployment(), json!({}), None),
        (deployment(), json!({"spec": {"replicas": 5}}), Some("AwaitingDetector")),
        (policy(), json!({"spec": {"conflictResolution": "Overwrite"}}), Some("AwaitingDetector")),
        (
            policy(),
            json!({"spec": {"resourceSelectors": [{"apiVersion": "v1", "kind": "Pod"}]}}),
            Some("AwaitingDetector"),
        ),
        (binding(), json!({"spec": {"clusters": [{"name": "a", "replicas": 2}]}}), Some("AwaitingScheduler")),
        (binding(), json!({"spec": {"clusters": [{"name": "a", "replicas": 2}]}, "status": failed(1)}), None),
        (
            binding(),
            json!({"spec": {"clusters": [{"name": "a", "replicas": 2}]}, "status": failed(0)}),
            Some("AwaitingScheduler"),
        ),
        (
            binding(),
            json!({"spec": {"clusters": [{"name": "a", "replicas": 2}], "suspension": {"scheduling": true}}}),
            None,
        ),
    ] {
        let mut hub = Hub::running();
        hub.edit(&deployment(), image("app:2"));
        hub.edit(&object, patch.clone());
        let done = hub.settle(&deployment());
        match awaited {
            None => assert_eq!(hub.across(IMAGE)[0], "app:2", "{patch}"),
            Some(code) => assert!(done.writes.is_empty() && has_reason(&done, code), "{patch}"),
        }
    }
}

#[test]
fn unclaimed_template_keeps_its_edits_but_follows_the_placement() {
    let mut hub = Hub::running();
    hub.edit(&binding(), unclaimed());
    assert_eq!(hub.settle(&deployment()).writes, []);
    hub.edit(&deployment(), image("app:2"));
    hub.place(&[("a", 1), ("c", 2)]);
    hub.settle(&deployment());
    assert_eq!(hub.clusters(), ["a", "c"]);
    assert_eq!((hub.across(IMAGE), hub.across(REPLICAS)), (json!(["app:1", "app:2"]), json!([1, 2])));
    assert_eq!(hub.rendered()["reason"], "Unclaimed");
    assert_eq!(hub.settle(&deployment()).writes, []);
}

#[test]
fn work_carries_suspension_and_preservation() {
    let mut hub = Hub::running();
    let suspension = json!({"dispatchingOnClusters": {"clusterNames": ["b"]}});
    hub.edit(&binding(), json!({"spec": {"suspension": suspension, "preserveResourcesOnDeletion": true}}));
    hub.settle(&deployment());
    let flags =
        |cluster| ["suspendDispatching", "preserveResourcesOnDeletion"].map(|f| hub.work(cluster)["spec"][f] == true);
    assert_eq!([flags("a"), flags("b")], [[false, true], [true, true]]);
}

fn evict(hub: &mut Hub, purge_mode: &str) {
    hub.place(&[("b", 3)]);
    let task = json!({"fromCluster": "a", "reason": "", "producer": "", "purgeMode": purge_mode, "preservedLabelState": {"job": "7"}});
    hub.edit(&binding(), json!({"spec": {"gracefulEvictionTasks": [task]}}));
    hub.edit(&deployment(), image("app:2"));
    hub.settle(&deployment());
}

#[test]
fn draining_cluster_keeps_its_work_frozen() {
    let mut hub = Hub::running();
    evict(&mut hub, "Gracefully");
    assert_eq!((hub.across(IMAGE), hub.across(REPLICAS)), (json!(["app:1", "app:2"]), json!([2, 3])));
}

#[test]
fn direct_purge_finishes_before_the_successor_gets_the_state() {
    let mut hub = Hub::running();
    evict(&mut hub, "Directly");
    assert_eq!(hub.across(REPLICAS), json!([1]));
    hub.finalize();
    hub.settle(&deployment());
    assert_eq!((hub.across(REPLICAS), hub.manifest("b").label("job")), (json!([3]), Some("7")));
}

fn with_template(template: &Value, shares: &[(&str, i32)]) -> Hub {
    let mut hub = Hub::new();
    hub.put(template.clone());
    hub.bind(template, shares);
    hub.settle(template);
    hub
}

fn job(completions: i64) -> Value {
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"namespace": "shop", "name": "j"}, "spec": {"parallelism": 3, "completions": completions}})
}

#[test]
fn job_completions_are_divided_by_websters_method() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..40 {
        let (total, shares) = (random.i64(0..200), ["a", "b", "c"].map(|name| (name, random.i32(1..20))));
        let mut seats = [0; 3];
        for _ in 0..total {
            let claim = |i: usize| (f64::from(shares[i].1) / f64::from(2 * seats[i] + 1), -seats[i]);
            seats[(0..3).reduce(|best, i| if claim(i) > claim(best) { i } else { best }).unwrap()] += 1;
        }
        assert_eq!(with_template(&job(total), &shares).across("/spec/completions"), json!(seats));
    }
    let huge = with_template(&job(2_000_000_000), &[("a", 3), ("b", 1)]);
    assert_eq!(huge.across("/spec/completions"), json!([1_500_000_000, 500_000_000]));
}

#[test]
fn job_keeps_a_tie_that_was_broken_the_other_way() {
    let mut hub = with_template(&job(5), &[("a", 1), ("b", 1)]);
    for (cluster, completions) in [("a", 2), ("b", 3)] {
        let mut work = hub.work(cluster);
        work["spec"]["workload"]["manifests"][0]["spec"]["completions"] = completions.into();
        hub.put(work);
    }
    assert_eq!(hub.settle(&job(5)).writes, []);
}

#[test]
fn whole_copy_is_not_scaled_to_zero_while_its_first_division_fails() {
    let clones = json!({"apiVersion": "apps.kruise.io/v1alpha1", "kind": "CloneSet", "metadata": {"namespace": "shop", "name": "c", "generation": 1}, "spec": {"replicas": 3}});
    let mut hub = with_template(&clones, &[("a", 0), ("b", 0)]);
    assert_eq!(hub.across(REPLICAS), json!([3, 3]));
    hub.edit(&binding(), json!({"spec": {"replicas": 3, "suspension": {"scheduling": true}}}));
    assert!(has_reason(&hub.settle(&clones), "AwaitingScheduler"));
    assert_eq!(hub.across(REPLICAS), json!([3, 3]));
    hub.place(&[("a", 2), ("b", 1)]);
    hub.settle(&clones);
    assert_eq!(hub.across(REPLICAS), json!([2, 1]));
}

#[test]
fn work_whose_name_is_taken_uses_the_next_and_keeps_it() {
    let mut squatter = Hub::running().work("a");
    squatter["spec"]["workload"]["manifests"][0]["apiVersion"] = "apps.example/v1".into();
    let mut hub = Hub::new();
    hub.put(squatter.clone());
    hub.settle(&deployment());
    assert_eq!((hub.clusters(), &hub.get(&squatter)["spec"]), (vec!["a", "a", "b"], &squatter["spec"]));
    hub.delete(&squatter);
    hub.finalize();
    assert_eq!(hub.settle(&deployment()).writes, []);
}

#[test]
fn deleted_work_is_waited_out_and_made_again() {
    let mut hub = Hub::running();
    let manifest = hub.manifest("a");
    hub.delete(&hub.work("a"));
    assert_eq!(hub.settle(&deployment()).writes, []);
    hub.finalize();
    hub.settle(&deployment());
    assert_eq!(hub.manifest("a"), manifest);
}

#[test]
fn absent_cluster_gets_no_work_until_it_joins() {
    let mut hub = Hub::new();
    hub.delete(&cluster("b"));
    assert!(hub.settle(&deployment()).waiting);
    assert_eq!(hub.clusters(), ["a"]);
}
