//! What decides where a workload's pods fit, and has no field in Karmada's `replicaRequirements`.

use fleetwake_json::{Value, json};
use serde::{Deserialize, Serialize};

use crate::{
    Binding, RefHash, Resources, binding::ReplicaRequirements, is_empty, json::Untyped, keys::annotation,
    selector::LabelSelector,
};

/// What the name of a ResourceQuota's entry starts with if it counts limits.
pub const LIMITS: &str = "limits.";
const HOSTNAME: &str = "kubernetes.io/hostname";
/// How many exclusions of one pod count. One that opens a whole range of ports is kept off a node by any of them.
const MAX_EXCLUSIONS: usize = 8;

/// The rules for one pod template.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodRules {
    /// The component that has the template. Without one, it is that of a replica.
    #[serde(skip_serializing_if = "is_empty")]
    pub component: String,
    /// How many such pods a replica has, where that is a group of pods.
    #[serde(skip_serializing_if = "is_empty")]
    pub count: Option<i32>,
    /// What they need, where that is not the binding's `replicaRequirements`.
    #[serde(skip_serializing_if = "is_empty")]
    pub requirements: Option<ReplicaRequirements>,
    /// The limits that exceed the requests.
    #[serde(skip_serializing_if = "is_empty")]
    pub limits: Resources,
    #[serde(skip_serializing_if = "is_empty")]
    pub exclusions: Vec<Exclusion>,
}

/// What only one pod can have on a node, or in a wider domain: a host port, or an anti-affinity to its own like.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exclusion {
    /// The same for a template and for its pods. A port is written as `80/TCP`, and an anti-affinity as a hash.
    pub id: String,
    /// The node label that tells the domains apart. Without one, each node is its own.
    #[serde(skip_serializing_if = "is_empty")]
    pub topology_key: String,
}

impl Binding {
    pub fn pod_rules(&self) -> Vec<PodRules> {
        self.metadata.parsed(annotation::POD_RULES).unwrap_or_default()
    }
}

/// The exclusions of a Pod, or of a pod template, in this namespace.
pub fn exclusions(pod: &Value, namespace: &str) -> Vec<Exclusion> {
    let spec = &pod["spec"];
    let terms = spec["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"].items();
    let sidecars = spec["initContainers"].items().iter().filter(|it| it["restartPolicy"] == "Always");
    let ports = spec["containers"].items().iter().chain(sidecars).flat_map(|container| container["ports"].items());
    let host_port = |port: &Value| {
        let number = port[if spec["hostNetwork"] == true { "containerPort" } else { "hostPort" }].as_i64();
        let protocol = port["protocol"].as_str().filter(|it| ["UDP", "SCTP"].contains(it)).unwrap_or("TCP");
        Some(Exclusion { id: format!("{}/{protocol}", number.filter(|it| *it > 0)?), ..Exclusion::default() })
    };
    let apart = terms.iter().filter_map(|term| against_itself(term, pod, namespace));
    apart.chain(ports.filter_map(host_port)).take(MAX_EXCLUSIONS).collect()
}

/// The exclusion that a term of required anti-affinity makes, if it selects the pod that has it.
fn against_itself(term: &Value, pod: &Value, namespace: &str) -> Option<Exclusion> {
    let (namespaces, by_label) = (term["namespaces"].items(), &term["namespaceSelector"]);
    let is_local = namespaces.is_empty() && by_label.is_null();
    let covers_own = is_local || by_label.is_object() || namespaces.iter().any(|name| *name == *namespace);
    let mut selector = LabelSelector::deserialize(term.get("labelSelector").filter(|it| it.is_object())?).ok()?;
    // The API server adds these to the selector of a Pod, but not to that of its template.
    selector.match_expressions.retain(|test| term["matchLabelKeys"].items().iter().all(|key| *key != *test.key));
    let key = term["topologyKey"].as_str().filter(|key| crate::names::is_label_key(key))?;
    (covers_own && term["mismatchLabelKeys"].items().is_empty() && selector.matches(|key| pod.label(key))).then(|| {
        let meaning = json!([is_local.then_some(namespace), namespaces, selector, key]).to_string();
        let id = format!("{:08x}", RefHash::of_bytes(meaning.as_bytes()).0 >> 96);
        Exclusion { id, topology_key: if key == HOSTNAME { String::new() } else { key.to_owned() } }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apart(patch: Value, namespace: &str) -> Vec<Exclusion> {
        let mut term = json!({"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": HOSTNAME});
        term.as_object_mut().unwrap().extend(patch.as_object().unwrap().clone());
        let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        exclusions(&json!({"metadata": {"labels": {"app": "web"}}, "spec": {"affinity": affinity}}), namespace)
    }

    #[test]
    fn anti_affinity_counts_only_if_it_selects_its_own_pod() {
        let plain = apart(json!({}), "shop");
        assert_eq!((plain.len(), plain[0].topology_key.as_str()), (1, ""));
        assert_ne!(plain, apart(json!({}), "other"));
        assert_eq!(apart(json!({"topologyKey": "zone"}), "shop")[0].topology_key, "zone");
        assert_eq!(apart(json!({"namespaceSelector": {}}), "a"), apart(json!({"namespaceSelector": {}}), "b"));
        let added = json!([{"key": "hash", "operator": "In", "values": ["1"]}]);
        let selector = json!({"matchLabels": {"app": "web"}, "matchExpressions": added});
        assert_eq!(apart(json!({"matchLabelKeys": ["hash"], "labelSelector": selector}), "shop"), plain);
        for other in [
            json!({"labelSelector": {"matchLabels": {"app": "db"}}}),
            json!({"labelSelector": null}),
            json!({"namespaces": ["other"]}),
            json!({"mismatchLabelKeys": ["app"]}),
        ] {
            assert_eq!(apart(other.clone(), "shop"), [], "{other}");
        }
    }

    #[test]
    fn every_port_on_the_hosts_network_is_a_host_port() {
        let ports = json!([{"containerPort": 80}, {"containerPort": 53, "hostPort": 53, "protocol": "UDP"}]);
        for (is_on_host, expected) in [(false, vec!["53/UDP"]), (true, vec!["80/TCP", "53/UDP"])] {
            let pod = json!({"spec": {"hostNetwork": is_on_host, "containers": [{"ports": ports}]}});
            assert_eq!(Vec::from_iter(exclusions(&pod, "").into_iter().map(|it| it.id)), expected);
        }
    }
}
