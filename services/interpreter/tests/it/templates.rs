//! What the built-in rules read from a template.

use fleetwake_interpreter::prune;
use fleetwake_json::{Value, json};
use fleetwake_schemas::json::to_json;

use crate::{built_in, object};

#[test]
fn each_kind_has_its_replicas_and_takes_its_share() {
    for (kind, spec, count, revised) in [
        ("Deployment", json!({"replicas": 5}), Some(5), Some("replicas")),
        ("Deployment", json!({}), Some(1), Some("replicas")),
        ("StatefulSet", json!({"replicas": 0}), Some(0), Some("replicas")),
        ("ReplicaSet", json!({"replicas": 3.0}), Some(3), Some("replicas")),
        ("Job", json!({"parallelism": 4}), Some(4), Some("parallelism")),
        ("Job", json!({"parallelism": 4, "completions": 3}), Some(3), Some("parallelism")),
        ("Pod", json!({}), Some(1), None),
        ("DaemonSet", json!({}), None, None),
        ("CronJob", json!({}), None, None),
        ("Pool", json!({"replicas": 5}), None, None),
    ] {
        let mut template = object(kind, json!({"spec": spec}));
        assert_eq!(built_in().replicas(&template).unwrap().map(|it| it.count), count, "{template}");
        let result = built_in().revise_replicas(template.clone(), 2).unwrap();
        revised.into_iter().for_each(|field| template["spec"][field] = 2.into());
        assert_eq!(result, template);
    }
}

#[test]
fn a_malformed_count_or_quantity_names_its_field() {
    for (spec, field) in [
        (json!({"replicas": -1}), "spec.replicas"),
        (json!({"replicas": "3"}), "spec.replicas"),
        (json!({"template": {"spec": {"containers": [{"resources": {"requests": {"cpu": "1GB"}}}]}}}), "requests"),
    ] {
        let error = built_in().replicas(&object("Deployment", json!({"spec": spec}))).unwrap_err();
        assert!(error.to_string().contains(field), "{error}");
    }
}

#[test]
fn a_replica_needs_what_its_pod_asks_for() {
    let needs = |spec: Value| {
        to_json(&built_in().replicas(&object("Pod", json!({"spec": spec}))).unwrap().unwrap().requirements)
    };
    assert_eq!(needs(json!({"containers": [{"resources": {"requests": {"cpu": "0"}}}]})), Value::Null);
    let pod = json!({
        "containers": [
            {"resources": {"requests": {"cpu": "250m"}, "limits": {"cpu": 2, "memory": "1Gi"}}},
            {"resources": {"requests": {"cpu": "250m"}, "limits": {"nvidia.com/gpu": 1}}},
        ],
        "initContainers": [{"resources": {"requests": {"cpu": "100m", "memory": "2Gi"}}}],
        "overhead": {"cpu": "10m"},
        "nodeSelector": {"disk": "ssd"},
    });
    let request = json!({"cpu": "510m", "memory": "2Gi", "nvidia.com/gpu": "1"});
    let claim = json!({"nodeSelector": {"disk": "ssd"}});
    assert_eq!(needs(pod), json!({"resourceRequest": request, "nodeClaim": claim, "namespace": "shop"}));
}

#[test]
fn sidecars_add_up_and_the_pods_own_requests_replace_its_containers() {
    let asks = |cpu: i32| json!({"resources": {"requests": {"cpu": cpu}}});
    let sidecar = |cpu: i32| json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": cpu}}});
    for (pod, cpu) in [
        (json!({"containers": [asks(1)], "initContainers": [sidecar(1)]}), "2"),
        (json!({"containers": [asks(1)], "initContainers": [sidecar(1), asks(5)]}), "6"),
        (json!({"containers": [asks(1)], "initContainers": [asks(5), sidecar(1)]}), "5"),
        (json!({"containers": [asks(1)], "resources": {"requests": {"cpu": 4}}, "overhead": {"cpu": 1}}), "5"),
        (json!({"containers": [asks(1)], "resources": {"limits": {"cpu": 4}}}), "1"),
        (json!({"containers": [{}], "resources": {"limits": {"cpu": 4}}}), "4"),
    ] {
        let needs = built_in().replicas(&object("Pod", json!({"spec": pod}))).unwrap().unwrap().requirements;
        assert_eq!(to_json(&needs)["resourceRequest"]["cpu"], cpu, "{pod}");
    }
}

#[test]
fn dependencies_are_found_sorted_and_listed_once() {
    let pod = json!({
        "serviceAccountName": "robot", "imagePullSecrets": [{"name": "pull"}],
        "initContainers": [{"envFrom": [{"configMapRef": {"name": "env"}}]}],
        "containers": [{"env": [{"valueFrom": {"secretKeyRef": {"name": "key"}}}, {"value": "x"}]}],
        "volumes": [
            {"csi": {"nodePublishSecretRef": {"name": "csi"}}}, {"persistentVolumeClaim": {"claimName": "data"}},
            {"projected": {"sources": [{"configMap": {"name": "env"}}, {"secret": {"name": "key"}}]}},
        ],
    });
    let all = "ConfigMap/env PersistentVolumeClaim/data Secret/csi Secret/key Secret/pull ServiceAccount/robot";
    let without_claim = all.replace("PersistentVolumeClaim/data ", "");
    let runs = json!({"template": {"spec": pod}});
    let claims = json!({"template": {"spec": pod}, "volumeClaimTemplates": [{"metadata": {"name": "data"}}]});
    let workloads = ["Deployment", "ReplicaSet", "DaemonSet", "Job"].map(|kind| (kind, runs.clone(), all));
    for (kind, spec, expected) in workloads.into_iter().chain([
        ("Pod", pod.clone(), all),
        ("Pod", json!({"serviceAccountName": "default"}), ""),
        ("CronJob", json!({"jobTemplate": {"spec": runs}}), all),
        ("StatefulSet", claims, &without_claim),
        ("Ingress", json!({"tls": [{"secretName": "cert"}, {}]}), "Secret/cert"),
        ("ServiceImport", json!({}), "EndpointSlice/ Service/derived-web"),
        ("Pool", runs.clone(), ""),
    ]) {
        let found = built_in().dependencies(&object(kind, json!({"spec": spec}))).unwrap();
        let names: Vec<_> = found.iter().map(|it| format!("{}/{}", it.kind, it.name)).collect();
        assert_eq!(names.join(" "), expected, "{kind}");
        assert!(found.iter().all(|it| it.namespace == "shop"));
    }
}

#[test]
fn pruning_removes_only_what_the_hub_added() {
    let noted = |annotations: Value| json!({"metadata": {"annotations": annotations}});
    let applied = json!({"kubectl.kubernetes.io/last-applied-configuration": "{}"});
    let job = |manual: bool, labels: Value| {
        let template = json!({"metadata": {"labels": labels}});
        json!({"spec": {"manualSelector": manual, "selector": {"matchLabels": labels}, "template": template}})
    };
    let (generated, token) = (json!({"controller-uid": "1", "app": "a"}), "kubernetes.io/service-account-token");
    for (kind, before, after) in [
        ("Pool", json!({"status": {"a": 1}, "metadata": {"uid": "u", "finalizers": ["f"]}}), json!({})),
        ("ConfigMap", noted(applied.clone()), noted(applied)),
        ("Deployment", noted(json!({"deployment.kubernetes.io/revision": "3", "a": "b"})), noted(json!({"a": "b"}))),
        ("Job", job(false, generated.clone()), job(false, json!({"app": "a"}))),
        ("Job", job(true, generated.clone()), job(true, generated)),
        ("Job", json!({"spec": {"ttlSecondsAfterFinished": 1}}), json!({"spec": {}})),
        ("Service", json!({"spec": {"clusterIP": "10.0.0.1", "clusterIPs": ["10.0.0.1"]}}), json!({"spec": {}})),
        ("Service", json!({"spec": {"clusterIP": "None"}}), json!({"spec": {"clusterIP": "None"}})),
        (
            "ServiceAccount",
            json!({"secrets": [{"name": "web-token-a"}, {"name": "web-token-b"}]}),
            json!({"secrets": []}),
        ),
        ("Secret", json!({"type": token, "data": {"token": "eA=="}}), json!({"type": token, "data": null})),
        ("Secret", json!({"data": {"token": "eA=="}}), json!({"data": {"token": "eA=="}})),
        ("PersistentVolumeClaim", noted(json!({"volume.kubernetes.io/selected-node": "n"})), noted(json!({}))),
    ] {
        let mut manifest = object(kind, before);
        prune(&mut manifest);
        assert_eq!(manifest, object(kind, after));
    }
}
