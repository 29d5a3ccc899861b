//! What the built-in rules read from a member's copy.

use fleetwake_json::{Value, json};
use fleetwake_schemas::{binding::Health, json::to_json};

use crate::{built_in, daemons, object, pods, reports, stalled};

#[test]
fn reflected_status_has_the_shape_that_karmada_reads() {
    let with_generations = |mut counts: Value| {
        counts["generation"] = 7.into();
        counts["resourceTemplateGeneration"] = 3.into();
        counts
    };
    let mut ready = pods(2, 2, 0);
    ready["conditions"] = json!([{"type": "Progressing", "status": "True"}]);
    let daemon_zeros =
        json!({"currentNumberScheduled": 0, "desiredNumberScheduled": 0, "numberMisscheduled": 0, "numberReady": 0});
    let budget = json!({"currentHealthy": 1, "desiredHealthy": 0, "expectedPods": 0, "disruptionsAllowed": 0});
    for (kind, status, expected) in [
        ("Deployment", ready, with_generations(json!({"observedGeneration": 7, "replicas": 2, "updatedReplicas": 2}))),
        ("Deployment", json!({}), with_generations(json!({}))),
        (
            "StatefulSet",
            json!({"observedGeneration": 7, "updateRevision": "r"}),
            with_generations(json!({"observedGeneration": 7, "replicas": 0, "availableReplicas": 0})),
        ),
        ("ReplicaSet", json!({"fullyLabeledReplicas": 1}), with_generations(json!({"replicas": 0}))),
        ("DaemonSet", json!({}), with_generations(daemon_zeros)),
        ("Job", json!({"active": 1, "ready": 1, "startTime": "t"}), json!({"active": 1, "startTime": "t"})),
        ("PodDisruptionBudget", json!({"currentHealthy": 1, "observedGeneration": 1}), budget),
        ("HorizontalPodAutoscaler", json!({"lastScaleTime": "t"}), json!({"desiredReplicas": 0})),
        ("Service", json!({"loadBalancer": {}}), Value::Null),
        ("Pod", json!({"phase": "Running", "podIP": "x"}), json!({"phase": "Running", "podIP": "x"})),
        ("Pool", json!({"busy": 0}), json!({"busy": 0})),
        ("ConfigMap", Value::Null, Value::Null),
    ] {
        let template = object(kind, json!({"metadata": {"generation": 3}}));
        assert_eq!(to_json(&reports(&template, &[status])[0].report.status), expected, "{kind}");
    }
    let stall = to_json(&reports(&object("Deployment", json!({})), &[stalled()])[0].report.status);
    assert_eq!(stall["conditions"], json!([stalled()["conditions"][1]]));
}

#[test]
fn each_kind_is_healthy_by_its_own_rule() {
    let address = json!({"loadBalancer": {"ingress": [{"hostname": "lb"}]}});
    let running = |ready| json!({"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]});
    let unseen = json!({"observedGeneration": 6, "updatedReplicas": 2, "availableReplicas": 2});
    for (kind, healthy, unhealthy) in [
        ("Deployment", pods(2, 2, 2), pods(2, 2, 1)),
        ("Deployment", pods(3, 2, 2), unseen),
        ("StatefulSet", pods(2, 2, 2), pods(2, 1, 2)),
        ("ReplicaSet", pods(2, 0, 2), pods(2, 0, 1)),
        ("DaemonSet", daemons(2, 2, 2), daemons(2, 1, 2)),
        ("Service", address.clone(), json!({})),
        ("Ingress", address, json!({"loadBalancer": {"ingress": [{}]}})),
        ("Pod", running("True"), running("False")),
        ("Pod", json!({"phase": "Succeeded"}), json!({"phase": "Failed"})),
        ("PersistentVolumeClaim", json!({"phase": "Bound"}), json!({"phase": "Pending"})),
        ("PodDisruptionBudget", json!({"currentHealthy": 2, "desiredHealthy": 2}), json!({"desiredHealthy": 2})),
    ] {
        let template = object(kind, json!({"spec": {"replicas": 2, "type": "LoadBalancer"}}));
        let verdicts: Vec<_> = reports(&template, &[healthy, unhealthy]).iter().map(|it| it.report.health).collect();
        assert_eq!(verdicts, [Some(Health::Healthy), Some(Health::Unhealthy)], "{kind}");
    }
    for kind in ["Job", "CronJob", "PersistentVolume", "HorizontalPodAutoscaler", "ConfigMap", "Pool"] {
        let copy = object(kind, json!({}));
        assert_eq!(built_in().health(&copy), Ok(Health::Healthy));
    }
}

#[test]
fn a_manifest_leaves_the_members_own_fields_alone() {
    let spec = |spec: Value| json!({"spec": spec});
    let scaled = |replicas| {
        let labels = json!({"resourcetemplate.karmada.io/retain-replicas": "true"});
        json!({"metadata": {"labels": labels}, "spec": {"replicas": replicas}})
    };
    let balancer =
        |port| spec(json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local", "healthCheckNodePort": port}));
    let at_revision = |app| spec(json!({"selector": {"app": app, "rollouts-pod-template-hash": "1"}}));
    let once_ours = json!({
        "metadata": {"managedFields": [{"manager": "fleetwake", "fieldsV1": {"f:spec": {"f:volumeName": {}}}}]},
        "spec": {"volumeName": "disk"},
    });
    let mounted = |names: &[&str]| {
        let entries: Value = names.iter().map(|name| json!({"name": name})).collect();
        spec(json!({"volumes": entries, "containers": [{"volumeMounts": entries}]}))
    };
    let token = "kubernetes.io/service-account-token";
    for (kind, desired, observed, expected) in [
        ("Deployment", scaled(2), scaled(9), scaled(9)),
        ("Service", spec(json!({"selector": {"app": "new"}})), at_revision("old"), at_revision("new")),
        ("Deployment", spec(json!({"replicas": 2})), scaled(9), spec(json!({"replicas": 2}))),
        ("Service", balancer(30001), balancer(30002), balancer(30002)),
        ("Service", spec(json!({})), spec(json!({"clusterIP": "10.0.0.1"})), spec(json!({}))),
        (
            "Service",
            spec(json!({"clusterIP": "None"})),
            spec(json!({"clusterIP": "a"})),
            spec(json!({"clusterIP": "None"})),
        ),
        ("PersistentVolumeClaim", spec(json!({})), spec(json!({"volumeName": "disk"})), spec(json!({}))),
        ("PersistentVolumeClaim", spec(json!({})), once_ours, spec(json!({"volumeName": "disk"}))),
        (
            "PersistentVolume",
            spec(json!({"claimRef": {"uid": "a"}})),
            spec(json!({"claimRef": {"uid": "b"}})),
            spec(json!({"claimRef": {"uid": "b"}})),
        ),
        ("Pod", mounted(&["v", "kube-api-access-hub"]), mounted(&["v", "kube-api-access-own"]), mounted(&["v"])),
        ("Secret", json!({"type": token, "data": null}), json!({"data": {"token": "x"}}), json!({"type": token})),
        (
            "ClusterRole",
            json!({"aggregationRule": {}, "rules": [1]}),
            json!({"rules": [2]}),
            json!({"aggregationRule": {}}),
        ),
        ("ClusterRole", json!({"rules": [1]}), json!({"rules": [2]}), json!({"rules": [1]})),
    ] {
        assert_eq!(built_in().retain(object(kind, desired), &object(kind, observed)), Ok(object(kind, expected)));
    }
}
