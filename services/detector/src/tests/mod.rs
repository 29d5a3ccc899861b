//! The detector, driven against a hub in memory. Nothing is kept between steps, so each one follows a restart.

mod bindings;
mod claims;
mod dependencies;
mod hub;
mod lazy;
mod policies;
mod versions;

use fleetwake_json::{Value, json};
use fleetwake_schemas::json;

use hub::Hub;

/// The object with these fields laid over it.
fn with(mut object: Value, fields: Value) -> Value {
    object.merge(&fields);
    object
}

fn deployment(name: &str) -> Value {
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"namespace": "shop", "name": name, "labels": {"team": "a"}},
        "spec": {"replicas": 2, "template": {"spec": {"containers": [{"name": "app", "image": "app:1"}]}}},
    })
}

fn web() -> Value {
    deployment("web")
}

fn new_image() -> Value {
    json!({"spec": {"template": {"spec": {"containers": [{"name": "app", "image": "app:2"}]}}}})
}

fn selecting(fields: Value) -> Value {
    json!({"resourceSelectors": [with(json!({"apiVersion": "apps/v1", "kind": "Deployment"}), fields)]})
}

fn on(cluster: &str) -> Value {
    json!({"placement": {"clusterAffinity": {"clusterNames": [cluster]}}})
}

/// A policy that names `web`, and sends it to a cluster of the policy's own name.
fn policy(name: &str, spec: Value) -> Value {
    json!({
        "apiVersion": "policy.karmada.io/v1alpha1", "kind": "PropagationPolicy",
        "metadata": {"namespace": "shop", "name": name},
        "spec": with(with(selecting(json!({"name": "web"})), on(name)), spec),
    })
}

fn plain(name: &str) -> Value {
    policy(name, json!({}))
}

fn cluster_wide(policy: Value) -> Value {
    with(policy, json!({"kind": "ClusterPropagationPolicy", "metadata": {"namespace": null}}))
}

fn binding_named(name: &str) -> Value {
    json!({"apiVersion": "work.karmada.io/v1alpha2", "kind": "ResourceBinding", "metadata": {"namespace": "shop", "name": name}})
}

fn web_binding() -> Value {
    binding_named("web-deployment")
}

fn work(cluster: &str, manifest: Value, metadata: Value) -> Value {
    let mut metadata = with(json!({"namespace": format!("karmada-es-{cluster}"), "name": "w"}), metadata);
    json::set(&mut metadata, &["annotations", "resourcebinding.karmada.io/name"], "b");
    json!({"apiVersion": "work.karmada.io/v1alpha1", "kind": "Work", "metadata": metadata, "spec": {"workload": {"manifests": [manifest]}}})
}

fn customization(kind: &Value, script: &str) -> Value {
    json!({
        "apiVersion": "config.karmada.io/v1alpha1", "kind": "ResourceInterpreterCustomization", "metadata": {"name": "c"},
        "spec": {
            "target": {"apiVersion": kind["apiVersion"], "kind": kind["kind"]},
            "customizations": {"replicaResource": {"luaScript": script}},
        },
    })
}

impl Hub {
    /// The cluster that the binding of `web` asks for.
    fn destination(&self) -> Option<&str> {
        self.find(&web_binding())?["spec"]["placement"]["clusterAffinity"]["clusterNames"][0].as_str()
    }

    /// The name of the policy that claims the object.
    fn claim_on(&self, object: &Value) -> Option<String> {
        fleetwake_schemas::policy::claimant(&fleetwake_schemas::Meta::of(self.get(object))).map(|(_, name)| name)
    }

    /// Makes the binding of `web` look as Karmada writes it.
    fn inherit(&mut self) {
        let marks = json!({
            "labels": {"fleetwake.io/ref": null},
            "annotations": {"fleetwake.io/owner": null, "fleetwake.io/template-digest": null},
        });
        self.edit(&web_binding(), json!({"metadata": marks, "spec": {"resource": {"resourceVersion": "1"}}}));
    }
}
