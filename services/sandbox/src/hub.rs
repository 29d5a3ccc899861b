//! What makes an API server a hub. The files are the chart's own, so a sandbox's hub behaves as an installed one.

use std::path::Path;

use anyhow::Result;
use fleetwake_json::Value;
use fleetwake_schemas::json::Untyped;

use crate::{Api, tools::Version};

const FLAGS: &str = include_str!("../../../deploy/chart/files/hub/flags.yaml");
const POLICY: &str = include_str!("../../../deploy/chart/files/hub/apiservice-templates.yaml");
/// The first release whose mutating admission policies are those of [`POLICY`].
const HAS_POLICIES: Version = Version([1, 34, 0]);

pub(crate) struct HubConfig {
    pub(crate) api_server: Vec<String>,
    /// The same with the usual admission, as a member has it.
    pub(crate) ordinary_api_server: Vec<String>,
    pub(crate) controller_manager: Vec<String>,
    manifests: Vec<Value>,
}

impl HubConfig {
    /// The configuration for this kube-apiserver. On an older one, APIServices act on the hub.
    pub(crate) fn of(api_server: &Path) -> Result<Self> {
        let flags: Value = serde_saphyr::from_str(FLAGS)?;
        let list =
            |key: &str| flags[key].items().iter().filter_map(Value::as_str).map(str::to_owned).collect::<Vec<_>>();
        let mut config = Self {
            api_server: [list("apiServer"), list("inertTemplates")].concat(),
            ordinary_api_server: list("apiServer"),
            controller_manager: list("controllerManager"),
            manifests: Vec::new(),
        };
        if Version::of(api_server, &["--version"])? >= HAS_POLICIES {
            config.api_server.extend(list("mutatingPolicies"));
            config.manifests = serde_saphyr::from_multiple(POLICY)?;
        }
        Ok(config)
    }

    pub(crate) async fn install(&self, hub: &Api) -> Result<()> {
        for manifest in &self.manifests {
            hub.apply(manifest).await?;
        }
        Ok(())
    }
}
