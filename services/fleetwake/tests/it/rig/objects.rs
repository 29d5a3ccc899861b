//! Objects as users write them.

use fleetwake_json::{Value, json};
use fleetwake_sandbox::object;

use super::Rig;

pub const POLICY_API: &str = "policy.karmada.io/v1alpha1";
pub const BINDING_API: &str = "work.karmada.io/v1alpha2";
pub const WORK_API: &str = "work.karmada.io/v1alpha1";

pub const IMAGE: &str = "/spec/template/spec/containers/0/image";
pub const REPLICAS: &str = "/spec/replicas";
pub const UID: &str = "/metadata/uid";

impl Rig {
    /// An object of this test's namespace, with these top-level fields.
    pub fn object(&self, api_version: &str, kind: &str, name: &str, mut fields: Value) -> Value {
        fields.as_object_mut().unwrap().extend(object(api_version, kind, &self.ns, name).as_object().unwrap().clone());
        fields
    }

    pub fn deployment(&self, name: &str, replicas: i64, image: &str) -> Value {
        let container = json!({"name": "app", "image": image, "resources": {"requests": {"cpu": "100m"}}});
        let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container]}});
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}, "template": template});
        self.object("apps/v1", "Deployment", name, json!({"spec": spec}))
    }

    pub fn config_map(&self, name: &str, value: &str) -> Value {
        self.object("v1", "ConfigMap", name, json!({"data": {"key": value}}))
    }

    /// A PropagationPolicy for all objects of these templates' kinds.
    pub fn policy(&self, name: &str, templates: &[&Value], placement: Value) -> Value {
        let selectors: Vec<_> =
            templates.iter().map(|one| json!({"apiVersion": one["apiVersion"], "kind": one["kind"]})).collect();
        self.object(
            POLICY_API,
            "PropagationPolicy",
            name,
            json!({"spec": {"resourceSelectors": selectors, "placement": placement}}),
        )
    }
}

pub fn cluster(name: &str) -> Value {
    object("cluster.karmada.io/v1alpha1", "Cluster", "", name)
}

/// A placement: a full copy on each of these members.
pub fn on(members: &[&str]) -> Value {
    json!({"clusterAffinity": {"clusterNames": members}})
}

/// A placement: replicas divided by fixed weights.
pub fn weighted(weights: &[(&str, i64)]) -> Value {
    let list: Vec<_> = weights
        .iter()
        .map(|(name, weight)| json!({"targetCluster": {"clusterNames": [name]}, "weight": weight}))
        .collect();
    let mut placement = on(&weights.iter().map(|(name, _)| *name).collect::<Vec<_>>());
    placement["replicaScheduling"] = json!({"weightPreference": {"staticWeightList": list}});
    placement
}

/// `{member: value}` for each of these members.
pub fn each(members: &[&str], value: impl serde::Serialize) -> Value {
    Value::Object(members.iter().map(|name| (name.to_string(), json!(value))).collect())
}
