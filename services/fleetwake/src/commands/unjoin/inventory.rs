//! What a member holds, going by its Works.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use fleetwake_events::Target;
use fleetwake_interpreter::lifecycle::copy_holds_data;
use fleetwake_json::Value;
use fleetwake_planner::printable;
use fleetwake_runtime::api::Api;
use fleetwake_schemas::{json::Untyped, keys::annotation, kind, names};

/// The Works of one cluster.
#[derive(Clone, Default)]
pub struct Inventory {
    pub works: Vec<Value>,
}

impl Inventory {
    /// Lists them on the hub.
    pub async fn read(hub: &Api, cluster: &str) -> Result<Self> {
        let (api, namespace) = (kind::WORK.api_version, names::execution_namespace(cluster));
        let list = hub.read::<Value>(&format!("/apis/{api}/namespaces/{namespace}/works")).await;
        Ok(Self {
            works: list.with_context(|| format!("cannot list the Works of {cluster}"))?["items"].items().to_vec(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.works.is_empty()
    }

    /// A line for each object.
    pub fn names(&self) -> String {
        self.lines(|_, _| "")
    }

    /// A line for each object, with a remark if a deletion spares it or takes other objects along.
    pub fn listing(&self, is_push: bool) -> String {
        self.lines(|work, manifest| {
            let has_data = copy_holds_data(manifest, &work["status"]["manifestStatuses"][0]["status"]);
            let keeps_data = has_data && work.annotation(annotation::DELETE_DATA) != Some("true");
            match (work["spec"]["preserveResourcesOnDeletion"] == true, kind::NAMESPACE.describes(manifest)) {
                (true, _) => " (stays: it is marked with preserveResourcesOnDeletion)",
                (_, true) if is_push => " (only if Fleetwake created it and nothing else is in it)",
                (_, true) => " (stays: the agent would delete everything in it)",
                _ if keeps_data => " (stays: it holds data)",
                _ if manifest.kind() == "CustomResourceDefinition" => " (with every object of its kind)",
                _ => "",
            }
        })
    }

    fn lines(&self, remark: impl Fn(&Value, &Value) -> &'static str) -> String {
        let mut lines = BTreeSet::new();
        for work in &self.works {
            for manifest in work["spec"]["workload"]["manifests"].items() {
                lines.insert(format!("  {}{}", printable(&Target::of(manifest).to_string()), remark(work, manifest)));
            }
        }
        Vec::from_iter(lines).join("\n")
    }
}

#[cfg(test)]
mod tests {
    use fleetwake_json::json;

    use super::*;

    #[test]
    fn listing_says_what_a_deletion_spares() {
        for (kind, annotations, is_push, remark) in [
            ("ConfigMap", json!({}), true, ""),
            ("Namespace", json!({}), true, " (only if Fleetwake created it and nothing else is in it)"),
            ("Namespace", json!({}), false, " (stays: the agent would delete everything in it)"),
            ("PersistentVolumeClaim", json!({}), true, " (stays: it holds data)"),
            ("PersistentVolumeClaim", json!({annotation::DELETE_DATA: "true"}), true, ""),
        ] {
            let manifests = json!([{"apiVersion": "v1", "kind": kind, "metadata": {"name": "a"}}]);
            let work =
                json!({"metadata": {"annotations": annotations}, "spec": {"workload": {"manifests": manifests}}});
            assert_eq!(Inventory { works: vec![work] }.listing(is_push), format!("  {kind} a{remark}"));
        }
    }
}
