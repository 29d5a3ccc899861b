use fleetwake_events::{Affected, Query, Target};
use fleetwake_json::{Value, json};
use fleetwake_renderer::SERVICE;
use fleetwake_schemas::{
    Reference,
    json::Untyped,
    keys::{annotation, finalizer, label},
    kind,
};

use crate::hub::*;

fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

fn with_namespace() -> Hub {
    let mut hub = Hub::new();
    hub.put(namespace("shop"));
    hub.settle(&namespace("shop"));
    hub
}

#[test]
fn namespace_reaches_every_cluster_with_cluster_wide_overrides() {
    let mut hub = with_namespace();
    for (scope, value) in [("", "gold"), ("shop", "lead")] {
        hub.put(override_policy(
            scope,
            "tier",
            json!({"labelsOverrider": [{"operator": "add", "value": {"tier": value}}]}),
        ));
    }
    assert_eq!(hub.settle(&namespace("shop")).writes.len(), 1);
    assert_eq!(hub.across("/metadata/labels/tier"), json!(["gold", null, null]));
    assert!(hub.work("a")["metadata"]["ownerReferences"].is_null());
}

#[test]
fn exempt_namespace_gets_nothing_and_loses_nothing() {
    let mut hub = with_namespace();
    hub.edit(&namespace("shop"), json!({"metadata": {"labels": {label::SKIP_AUTO_PROPAGATION: "True"}}}));
    hub.wait(9999);
    assert_eq!(hub.settle(&namespace("shop")).writes, []);
    for exempt in ["default", "kube-system", "karmada-es-a"].map(namespace) {
        hub.put(exempt.clone());
        assert_eq!(hub.settle(&exempt).writes, []);
    }
}

#[test]
fn deleted_namespace_leaves_at_once_and_a_restored_work_waits() {
    let mut hub = with_namespace();
    hub.put(hub.work("b"));
    hub.delete(&namespace("shop"));
    hub.settle(&namespace("shop"));
    assert_eq!(hub.clusters(), ["b"]);
    hub.wait(600);
    hub.settle(&namespace("shop"));
    assert!(hub.clusters().is_empty());
}

#[test]
fn inherited_namespace_work_loses_only_a_stale_owner() {
    let mut hub = with_namespace();
    for (cluster, uid) in [("a", hub.get(&namespace("shop")).meta("uid").to_owned()), ("b", "old".to_owned())] {
        let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": "shop", "uid": uid});
        hub.edit(&hub.work(cluster), json!({"metadata": {"ownerReferences": [owner]}}));
    }
    assert_eq!(hub.settle(&namespace("shop")).writes.len(), 1);
    assert_eq!(["a", "b"].map(|cluster| hub.work(cluster)["metadata"]["ownerReferences"].items().len()), [1, 0]);
}

#[test]
fn policy_for_a_namespace_adds_its_settings_and_takes_no_copy_away() {
    let mut hub = with_namespace();
    let bound = json!({
        "apiVersion": "work.karmada.io/v1alpha2", "kind": "ClusterResourceBinding",
        "metadata": {"name": "shop-namespace", "finalizers": [finalizer::CLUSTER_BINDING]},
        "spec": {"resource": {"apiVersion": "v1", "kind": "Namespace", "name": "shop"}, "clusters": [{"name": "a"}], "conflictResolution": "Overwrite"},
    });
    let resolution = "/metadata/annotations/work.karmada.io~1conflict-resolution";
    hub.put(bound.clone());
    hub.settle(&namespace("shop"));
    assert_eq!(hub.across(resolution), json!(["overwrite", null, null]));
    hub.delete(&bound);
    hub.settle(&namespace("shop"));
    assert_eq!((hub.across(resolution), hub.has(&bound)), (json!([null, null, null]), false));
}

#[test]
fn cluster_has_an_execution_namespace_and_outlives_it() {
    let (mut hub, space) = (Hub::new(), namespace("karmada-es-a"));
    hub.settle(&cluster("a"));
    assert_eq!(hub.get(&space).label(label::SYSTEM), Some("true"));
    assert_eq!(hub.settle(&cluster("a")).writes, []);

    hub.edit(&space, json!({"metadata": {"finalizers": ["content"]}}));
    hub.delete(&cluster("a"));
    assert!(hub.settle(&cluster("a")).requeue_at.is_some());
    assert!(hub.get(&space).is_terminating() && hub.has(&cluster("a")));
    hub.edit(&space, json!({"metadata": {"finalizers": null}}));
    hub.settle(&cluster("a"));
    assert!(!hub.has(&cluster("a")));
}

#[test]
fn only_a_leaving_pull_cluster_that_is_away_has_its_works_released() {
    for (mode, ready, is_released) in [("Pull", "False", true), ("Pull", "True", false), ("Push", "False", false)] {
        let mut hub = Hub::running();
        let (work, status) = (hub.work("a"), json!({"conditions": [{"type": "Ready", "status": ready}]}));
        hub.edit(&cluster("a"), json!({"spec": {"syncMode": mode}, "status": status}));
        hub.settle(&cluster("a"));
        hub.delete(&cluster("a"));
        hub.delete(&work);
        hub.settle(&deployment());
        assert_eq!(!hub.has(&work), is_released);
    }
}

#[test]
fn agent_of_a_leaving_cluster_is_told_to_keep_each_copy_before_its_work_goes() {
    let (asks, silent) = (json!({annotation::DELETE_WORKLOADS: "true"}), json!({}));
    for (annotations, is_moved_first, is_preserved) in
        [(&silent, false, true), (&silent, true, true), (&asks, false, false), (&asks, true, false)]
    {
        let (mut hub, space) = (Hub::running(), namespace("karmada-es-a"));
        let (work, status) = (hub.work("a"), json!({"conditions": [{"type": "Ready", "status": "True"}]}));
        let pull = json!({"metadata": {"annotations": annotations}, "spec": {"syncMode": "Pull"}, "status": status});
        hub.edit(&cluster("a"), pull);
        hub.settle(&cluster("a"));
        hub.edit(&space, json!({"metadata": {"finalizers": ["content"]}}));
        hub.delete(&cluster("a"));
        if is_moved_first {
            hub.place(&[("b", 3)]);
            hub.settle(&deployment());
            assert!(hub.get(&work).is_terminating());
        }
        hub.settle(&cluster("a"));
        assert!(!hub.get(&space).is_terminating(), "the Works cannot be listed yet");
        let listed = json!([hub.get(&work)]);
        hub.converted.insert(Target::hub(kind::WORK, "karmada-es-a", "").asking(Query::List), listed);
        hub.settle(&cluster("a"));
        hub.settle(&deployment());
        assert!(hub.get(&space).is_terminating());
        assert_eq!(hub.get(&work)["spec"]["preserveResourcesOnDeletion"] == true, is_preserved);
    }
}

#[test]
fn cluster_change_enqueues_only_what_it_concerns() {
    let mut hub = Hub::new();
    let mut policy = override_policy("shop", "gold", json!({}));
    policy["spec"]["overrideRules"][0]["targetCluster"] = json!({"labelSelector": {"matchLabels": {"tier": "gold"}}});
    hub.put(policy);
    let affected_keys = |name, patch| {
        let (mut fleet, mut changed) = (hub.fleet(), hub.get(&cluster("a")).clone());
        changed.merge(&patch);
        let change = fleet.set(&Reference::of(&cluster(name)), Some(&changed)).unwrap();
        (SERVICE.affected)(&change, &fleet)
    };
    assert_eq!(affected_keys("a", json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}})), []);
    assert_eq!(affected_keys("a", json!({"metadata": {"labels": {"rack": "7"}}})), []);
    assert_eq!(
        affected_keys("a", json!({"metadata": {"labels": {"tier": "gold"}}})),
        [Affected::Namespace("shop".into())]
    );
    assert_eq!(
        affected_keys("new", json!({})),
        [Affected::Kind { kind: kind::NAMESPACE, namespace: String::new() }, Affected::Waiting]
    );
}
