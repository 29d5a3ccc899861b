//! Clients of member clusters, built from each Cluster and its Secret.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use fleetwake_events::Target;
use fleetwake_schemas::{Cluster, cluster::ClusterSpec, kind};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::api::{Api, Error};

/// How soon a rotated credential is noticed while the old one still works.
const CREDENTIALS_LIFE: Duration = Duration::from_secs(60);
/// The same after a failure, which may be the credential's fault.
const SUSPECT_LIFE: Duration = Duration::from_secs(2);

/// The clients that this process has needed so far.
pub struct Members {
    hub: Api,
    clients: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Option<Client>>>>>,
    doubted: Mutex<HashSet<String>>,
}

struct Client {
    api: Api,
    /// The kubeconfig that it was built from.
    settings: Value,
    spec: ClusterSpec,
    read_at: Instant,
}

impl Members {
    /// Members whose Secrets are on this hub.
    pub fn new(hub: Api) -> Self {
        Self { hub, clients: Mutex::default(), doubted: Mutex::default() }
    }

    /// The client of a member.
    pub async fn api(&self, cluster: &Cluster) -> Result<Api, Error> {
        let is_doubted = self.doubted.lock().contains(&cluster.metadata.name);
        self.read_within(cluster, if is_doubted { SUSPECT_LIFE } else { CREDENTIALS_LIFE }).await
    }

    /// The client of a member that has just failed, with its credentials read again.
    pub async fn fresh_api(&self, cluster: &Cluster) -> Result<Api, Error> {
        self.read_within(cluster, SUSPECT_LIFE).await
    }

    /// Has a member's credentials read again soon, because it has denied a request.
    pub(crate) fn doubt(&self, cluster: &str) {
        self.doubted.lock().insert(cluster.to_owned());
    }

    pub(crate) fn forget(&self, cluster: &str) {
        self.clients.lock().remove(cluster);
    }

    async fn read_within(&self, cluster: &Cluster, life: Duration) -> Result<Api, Error> {
        let slot = Arc::clone(self.clients.lock().entry(cluster.metadata.name.clone()).or_default());
        let mut slot = slot.lock().await;
        let known = slot.as_mut().filter(|client| client.spec == cluster.spec);
        if let Some(client) = known.as_ref().filter(|client| client.read_at.elapsed() < life) {
            return Ok(client.api.clone());
        }
        self.doubted.lock().remove(&cluster.metadata.name);
        let settings = match (self.settings(cluster).await, known) {
            (Ok(settings), _) => settings,
            // The hub's trouble is no reason to stop serving a member, and a Secret goes before its Cluster has emptied.
            (Err(_), Some(client)) => client.settings.clone(),
            (Err(error), None) => return Err(error),
        };
        let api = match slot.as_ref().filter(|client| client.settings == settings) {
            Some(unchanged) => unchanged.api.clone(),
            None => connect(&settings).await.map_err(|problem| unusable(cluster, &problem))?,
        };
        *slot = Some(Client { api: api.clone(), settings, spec: cluster.spec.clone(), read_at: Instant::now() });
        Ok(api)
    }

    async fn settings(&self, cluster: &Cluster) -> Result<Value, Error> {
        let spec = &cluster.spec;
        let named = spec.secret_ref.as_ref().ok_or_else(|| unusable(cluster, "spec.secretRef is not set"))?;
        let target = Target::hub(kind::SECRET, &named.namespace, &named.name);
        let secret =
            self.hub.get(&target).await?.ok_or_else(|| unusable(cluster, &format!("{target} does not exist")))?;
        let token =
            secret["data"]["token"].as_str().and_then(|text| String::from_utf8(STANDARD.decode(text).ok()?).ok());
        let token = token.ok_or_else(|| unusable(cluster, &format!("{target} has no token")))?;
        let insecure = spec.insecure_skip_tls_verification;
        Ok(json!({
            "current-context": "member",
            "contexts": [{"name": "member", "context": {"cluster": "member", "user": "member"}}],
            "users": [{"name": "member", "user": {"token": token.trim()}}],
            "clusters": [{"name": "member", "cluster": {
                "server": spec.api_endpoint,
                "insecure-skip-tls-verify": insecure,
                "certificate-authority-data": if insecure { &Value::Null } else { &secret["data"]["caBundle"] },
                "proxy-url": Some(&spec.proxy_url).filter(|url| !url.is_empty()),
            }}],
        }))
    }
}

async fn connect(settings: &Value) -> Result<Api, String> {
    let kubeconfig = serde_json::from_value(settings.clone()).map_err(|_| "its Secret is malformed")?;
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await;
    Api::new(config.map_err(|error| error.to_string())?).map_err(|error| error.to_string())
}

fn unusable(cluster: &Cluster, problem: &str) -> Error {
    Error::Unreachable(format!("cannot connect to cluster {}: {problem}", cluster.metadata.name))
}
