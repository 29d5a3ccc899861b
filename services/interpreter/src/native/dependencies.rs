//! The objects that an object refers to.

use fleetwake_json::Value;
use fleetwake_schemas::{
    binding::Dependency,
    json::{Untyped, to_json},
    selector::LabelSelector,
};

use super::{Native, text};

/// Where a volume can name a Secret.
const VOLUME_SECRETS: [&str; 10] = [
    "/secret/secretName",
    "/azureFile/secretName",
    "/cephfs/secretRef/name",
    "/cinder/secretRef/name",
    "/csi/nodePublishSecretRef/name",
    "/flexVolume/secretRef/name",
    "/iscsi/secretRef/name",
    "/rbd/secretRef/name",
    "/scaleIO/secretRef/name",
    "/storageos/secretRef/name",
];
const CLAIM: &str = "PersistentVolumeClaim";

pub(crate) fn of(object: &Value) -> Vec<Dependency> {
    let (spec, namespace) = (&object["spec"], object.meta("namespace"));
    match Native::of(object) {
        Some(Native::Ingress) => {
            spec["tls"].items().iter().filter_map(|tls| core("Secret", namespace, text(&tls["secretName"]))).collect()
        }
        Some(Native::ServiceImport) => derived_service(namespace, &format!("derived-{}", object.meta("name"))),
        Some(kind) => {
            let mut found = kind.pod_spec(object).map(|pod| of_pod(pod, namespace)).unwrap_or_default();
            // Each member's StatefulSet controller makes these claims itself.
            let templates = spec["volumeClaimTemplates"].items();
            found.retain(|it| it.kind != CLAIM || !templates.iter().any(|claim| claim.meta("name") == it.name));
            found
        }
        None => Vec::new(),
    }
}

/// What a pod with this spec needs before it can start.
pub(crate) fn of_pod(pod: &Value, namespace: &str) -> Vec<Dependency> {
    let mut found = Vec::new();
    let mut need = |kind: &str, name: &Value| found.extend(core(kind, namespace, text(name)));
    for container in ["initContainers", "containers", "ephemeralContainers"].iter().flat_map(|list| pod[list].items()) {
        for source in container["envFrom"].items() {
            need("ConfigMap", &source["configMapRef"]["name"]);
            need("Secret", &source["secretRef"]["name"]);
        }
        for variable in container["env"].items() {
            need("ConfigMap", &variable["valueFrom"]["configMapKeyRef"]["name"]);
            need("Secret", &variable["valueFrom"]["secretKeyRef"]["name"]);
        }
    }
    for volume in pod["volumes"].items() {
        need("ConfigMap", &volume["configMap"]["name"]);
        need(CLAIM, &volume["persistentVolumeClaim"]["claimName"]);
        VOLUME_SECRETS.iter().filter_map(|path| volume.pointer(path)).for_each(|name| need("Secret", name));
        for source in volume["projected"]["sources"].items() {
            need("ConfigMap", &source["configMap"]["name"]);
            need("Secret", &source["secret"]["name"]);
        }
    }
    pod["imagePullSecrets"].items().iter().for_each(|secret| need("Secret", &secret["name"]));
    let account = pod.get("serviceAccountName").unwrap_or(&pod["serviceAccount"]);
    if account != "default" {
        need("ServiceAccount", account);
    }
    found
}

/// Whether a reference from a script or a webhook says enough to find its objects.
pub(crate) fn is_whole(it: &Dependency) -> bool {
    !it.api_version.is_empty() && !it.kind.is_empty() && (!it.name.is_empty() || it.label_selector.is_some())
}

/// Sorted, and each once.
pub(crate) fn in_order(mut found: Vec<Dependency>) -> Vec<Dependency> {
    found.sort_by_cached_key(|it| {
        let selector = to_json(&it.label_selector).to_string();
        (it.api_version.clone(), it.kind.clone(), it.namespace.clone(), it.name.clone(), selector)
    });
    found.dedup();
    found
}

fn core(kind: &str, namespace: &str, name: &str) -> Option<Dependency> {
    (!name.is_empty()).then(|| Dependency {
        api_version: "v1".into(),
        kind: kind.into(),
        namespace: namespace.into(),
        name: name.into(),
        ..Dependency::default()
    })
}

fn derived_service(namespace: &str, name: &str) -> Vec<Dependency> {
    let match_labels = [("kubernetes.io/service-name".to_owned(), name.to_owned())].into();
    let slices = Dependency {
        api_version: "discovery.k8s.io/v1".into(),
        kind: "EndpointSlice".into(),
        namespace: namespace.into(),
        label_selector: Some(LabelSelector { match_labels, ..LabelSelector::default() }),
        ..Dependency::default()
    };
    core("Service", namespace, name).into_iter().chain([slices]).collect()
}
