use fleetwake_json::{Value, json};

use super::{Recording, UNDER_KARMADA, findings};

fn edit(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": "shop", "name": name}, "spec": spec})
}

fn deployment(name: &str, spec: Value) -> Value {
    edit("apps/v1", "Deployment", name, spec)
}

fn placement(policy: &str, placement: Value) -> Value {
    edit("policy.karmada.io/v1alpha1", "PropagationPolicy", policy, json!({"placement": placement}))
}

fn blockers_after(edits: impl IntoIterator<Item = Value>) -> Vec<String> {
    findings(&Recording::of(UNDER_KARMADA).after(edits).hand_back(), true)
}

#[test]
fn ordinary_edits_leave_the_way_back_open() {
    let scaled = ["web", "tie", "lopsided"].map(|name| deployment(name, json!({"replicas": 8})));
    let moved = placement("everywhere", json!({"clusterAffinity": {"clusterNames": ["member2"]}}));
    assert_eq!(blockers_after(scaled.into_iter().chain([moved])), [""; 0]);
}

#[test]
fn copies_that_karmada_would_delete_move_or_restart_block_the_way_back() {
    let nowhere = placement("everywhere", json!({"clusterAffinity": {"clusterNames": ["nowhere"]}}));
    assert_eq!(blockers_after([nowhere]), ["PlacementEmptied Service shop/web"]);

    let duplicated = placement("web", json!({"replicaScheduling": null}));
    let idle = deployment("web", json!({"replicas": 0}));
    assert_eq!(blockers_after([duplicated, idle]), ["ZeroReplicas Deployment shop/web"]);

    let unspreadable = json!({"spreadConstraints": [{"spreadByField": "cluster", "minGroups": 3, "maxGroups": 3}]});
    assert_eq!(blockers_after([placement("db", unspreadable)]), ["Rescheduled StatefulSet shop/db"]);

    let container = json!({"name": "app", "image": format!("example.com/app:1@sha256:{}", "a".repeat(64))});
    let pinned = deployment("web", json!({"template": {"spec": {"containers": [container]}}}));
    // The new container refers to nothing, and the old pods still run.
    let mut blockers = blockers_after([pinned]);
    blockers.dedup();
    assert_eq!(
        blockers,
        ["DigestDropped Deployment shop/web", "StillInUse ConfigMap shop/settings", "StillInUse Secret shop/login"]
    );
}

#[test]
fn name_that_karmada_cannot_make_blocks_the_way_back() {
    let (api_version, name) = ("rbac.authorization.k8s.io/v1", "shop::odd");
    let policy = json!({
        "apiVersion": "policy.karmada.io/v1alpha1", "kind": "ClusterPropagationPolicy", "metadata": {"name": "odd"},
        "spec": {"resourceSelectors": [{"apiVersion": api_version, "kind": "ClusterRole", "name": name}], "placement": {}},
    });
    let role = json!({"apiVersion": api_version, "kind": "ClusterRole", "metadata": {"name": name}});
    assert_eq!(blockers_after([policy, role]), ["HashedName ClusterRole shop::odd"]);
}

#[test]
fn hub_and_policies_that_karmada_would_not_accept_block_the_way_back() {
    let mut recording = Recording::of(UNDER_KARMADA);
    recording.0.own_crds = vec!["clusters.cluster.karmada.io".into(), "works.work.karmada.io".into()];
    let unused = |name: &str, labels: Value, placement: Value| {
        let selectors = json!([{"apiVersion": "v1", "kind": "Pod"}]);
        let spec = json!({"resourceSelectors": selectors, "placement": placement});
        let mut policy = edit("policy.karmada.io/v1alpha1", "PropagationPolicy", name, spec);
        policy["metadata"]["labels"] = labels;
        policy
    };
    let id = recording.on_hub("PropagationPolicy", "web")["metadata"]["labels"].clone();
    recording.0.hub.extend([
        unused("anonymous", json!({}), json!({})),
        unused("bare", id.clone(), json!({"replicaScheduling": {}})),
        unused("zonal", id, json!({"spreadConstraints": [{"spreadByField": "zone", "minGroups": 1}]})),
    ]);
    assert_eq!(
        findings(&recording.hand_back(), true),
        [
            "ClusterCrd CustomResourceDefinition clusters.cluster.karmada.io",
            "InvalidPolicy PropagationPolicy shop/zonal",
            "OwnCrds the hub",
            "PolicyWithoutDefaults PropagationPolicy shop/bare",
            "PolicyWithoutId PropagationPolicy shop/anonymous",
        ]
    );
}

#[test]
fn data_that_karmada_would_delete_blocks_the_way_back() {
    let retention = json!({"whenDeleted": "Delete", "whenScaled": "Retain"});
    let claims = json!([{"metadata": {"name": "data"}}]);
    let spec = json!({"persistentVolumeClaimRetentionPolicy": retention, "volumeClaimTemplates": claims});
    let mut recording = Recording::of(UNDER_KARMADA).after([edit("apps/v1", "StatefulSet", "db", spec)]);
    assert_eq!(findings(&recording.hand_back(), true), [""; 0]);
    let binding = &mut recording.on_hub("ResourceBinding", "db-statefulset")["spec"];
    let stays = binding["clusters"][0]["name"].clone();
    binding["clusters"] = json!([{"name": stays, "replicas": binding["replicas"]}]);
    let narrowed = placement("db", json!({"clusterAffinity": {"clusterNames": [stays]}}));
    let blockers = findings(&recording.after([narrowed]).hand_back(), true);
    assert!(blockers.contains(&"KeptData StatefulSet shop/db".to_owned()), "{blockers:?}");
}

#[test]
fn budget_that_karmada_would_multiply_is_noted() {
    let strict = deployment("web", json!({"strategy": {"rollingUpdate": {"maxUnavailable": 2}}}));
    let report = Recording::of(UNDER_KARMADA).after([strict]).hand_back();
    assert!(findings(&report, false).contains(&"BudgetMultiplied Deployment shop/web".to_owned()), "{report}");
}
