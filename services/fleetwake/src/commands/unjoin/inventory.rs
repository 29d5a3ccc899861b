//! What a member holds, going by its Works.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use fleetwake_events::Target;
use fleetwake_planner::printable;
use fleetwake_runtime::api::Api;
use fleetwake_schemas::{json::Untyped, kind, names};
use serde_json::Value;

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

    /// The same, with what is special about deleting it.
    pub fn listing(&self) -> String {
        self.lines(|work, manifest| match work["spec"]["preserveResourcesOnDeletion"] == true {
            true => " (stays: its policy preserves it)",
            false if kind::NAMESPACE.describes(manifest) => " (with everything in it, whoever made it)",
            false if manifest.kind() == "CustomResourceDefinition" => " (with every object of its kind)",
            false => "",
        })
    }

    fn lines(&self, remark: fn(&Value, &Value) -> &'static str) -> String {
        let mut lines = BTreeSet::new();
        for work in &self.works {
            for manifest in work["spec"]["workload"]["manifests"].items() {
                lines.insert(format!("  {}{}", printable(&Target::of(manifest).to_string()), remark(work, manifest)));
            }
        }
        Vec::from_iter(lines).join("\n")
    }
}
