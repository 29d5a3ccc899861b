//! From a Cluster and its Secret to whichever API server is there.

use std::{sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use fleetwake_events::Target;
use fleetwake_schemas::{Cluster, ReasonCode, cluster::ClusterSpec, kind};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Fault, Unusable, identity};
use crate::api::{Api, Error, Pin};

/// How soon credentials and identity are read again after a failure, which may be the fault of either.
pub(super) const SUSPECT_LIFE: Duration = Duration::from_secs(2);
/// How long a server may be silent when it is asked who it is. Others who need that Cluster wait meanwhile.
const LOOK_DEADLINE: Duration = Duration::from_secs(5);

/// The key in a Cluster's Secret for the name that the member's certificate has, where that is not its address.
pub const TLS_SERVER_NAME: &str = "tlsServerName";

/// The API server at a Cluster's address.
#[derive(Clone)]
pub struct Member {
    /// Its requests reach that cluster or none.
    pub api: Api,
    /// What is wrong with the Cluster's Secret, if the credentials are those from before.
    pub lacks: Option<Fault>,
    pub(super) is_hub: bool,
    pub(super) pin: Arc<Pin>,
    /// The kubeconfig that it was built from.
    settings: Arc<Value>,
}

impl Member {
    /// The UID of its `kube-system` namespace.
    pub fn identity(&self) -> &str {
        &self.pin.identity
    }

    /// Asks again who it is, because an HTTP proxy can turn to another cluster and keep its connections.
    pub async fn verify(&self) -> Result<(), Error> {
        self.pin.check(&self.api.cluster_id().await?).map_err(Error::Unreachable)
    }
}

/// What was last found at one Cluster's address.
#[derive(Default)]
pub(super) struct Route {
    attempt: Option<(ClusterSpec, Instant, Result<Member, Unusable>)>,
    last: Option<Member>,
}

impl Route {
    /// The last outcome, unless it is older than `life` or the Cluster has changed.
    pub(super) fn within(&self, cluster: &Cluster, life: Duration) -> Option<Result<Member, Unusable>> {
        let (spec, at, outcome) = self.attempt.as_ref()?;
        let is_sound = outcome.as_ref().is_ok_and(|member| member.lacks.is_none() && !member.pin.is_suspect());
        (*spec == cluster.spec && at.elapsed() < if is_sound { life } else { SUSPECT_LIFE }).then(|| outcome.clone())
    }

    /// Reads the Secret again, and asks who is there if that may have changed.
    pub(super) async fn renew(&mut self, hub: &Api, cluster: &Cluster) -> Result<Member, Unusable> {
        let outcome = self.find(hub, cluster).await;
        self.last = outcome.clone().ok().or(self.last.take());
        self.attempt = Some((cluster.spec.clone(), Instant::now(), outcome.clone()));
        outcome
    }

    async fn find(&self, hub: &Api, cluster: &Cluster) -> Result<Member, Unusable> {
        let (settings, lacks) = match (settings(hub, cluster).await, &self.last) {
            (Ok(settings), _) => (Arc::new(settings), None),
            // The hub's trouble is no reason to stop serving a member.
            (Err(Unusable::Api(_)), Some(last)) => (Arc::clone(&last.settings), last.lacks.clone()),
            (Err(Unusable::Fault(fault)), Some(last)) => (Arc::clone(&last.settings), Some(fault)),
            (Err(error), None) => return Err(error),
        };
        let unchanged = self.last.as_ref().filter(|last| last.settings == settings);
        if let Some(last) = unchanged.filter(|last| !last.pin.is_suspect()) {
            return Ok(Member { lacks, ..last.clone() });
        }
        let (config, recorded) = (config(&settings).await?, identity::recorded(cluster));
        // Each connection is checked anyway, so a process that starts need not wait for a member with a record.
        let identity = match recorded.filter(|_| self.attempt.is_none() && identity::bar(cluster).is_none()) {
            Some(recorded) => recorded.to_owned(),
            None => Api::new(config.clone())?.cluster_id_unless_silent(LOOK_DEADLINE).await?,
        };
        let is_hub = recorded != Some(&identity) && hub.cluster_id().await? == identity;
        if let Some(last) = unchanged.filter(|last| last.identity() == identity) {
            last.pin.set_suspect(false);
            return Ok(Member { lacks, is_hub, ..last.clone() });
        }
        let (pin, token) = (Arc::new(Pin::new(identity)), settings["users"][0]["user"]["token"].as_str());
        let api = Api::pinned(config, token.unwrap_or_default(), Arc::clone(&pin))?;
        Ok(Member { api, lacks, is_hub, pin, settings })
    }
}

async fn settings(hub: &Api, cluster: &Cluster) -> Result<Value, Unusable> {
    let missing = |message: String| Unusable::Fault(Fault { reason: ReasonCode::CredentialsMissing, message });
    let spec = &cluster.spec;
    let named = spec.secret_ref.as_ref().ok_or_else(|| missing("spec.secretRef is not set".into()))?;
    let target = Target::hub(kind::SECRET, &named.namespace, &named.name);
    let secret = hub.get(&target).await?.ok_or_else(|| missing(format!("{target} does not exist")))?;
    let decoded = |text: &str| String::from_utf8(STANDARD.decode(text).ok()?).ok();
    let token = secret["data"]["token"].as_str().and_then(decoded);
    let token = token.ok_or_else(|| missing(format!("{target} has no token")))?;
    let server_name = secret["data"][TLS_SERVER_NAME].as_str().and_then(decoded);
    let insecure = spec.insecure_skip_tls_verification;
    Ok(json!({
        "current-context": "member",
        "contexts": [{"name": "member", "context": {"cluster": "member", "user": "member"}}],
        "users": [{"name": "member", "user": {"token": token.trim()}}],
        "clusters": [{"name": "member", "cluster": {
            "server": spec.api_endpoint,
            "tls-server-name": server_name.as_deref().map(str::trim).filter(|name| !name.is_empty()),
            "insecure-skip-tls-verify": insecure,
            "certificate-authority-data": if insecure { &Value::Null } else { &secret["data"]["caBundle"] },
            "proxy-url": Some(&spec.proxy_url).filter(|url| !url.is_empty()),
        }}],
    }))
}

async fn config(settings: &Value) -> Result<kube::Config, Error> {
    let unusable = |problem: String| Error::Unreachable(format!("cannot connect to the member: {problem}"));
    let kubeconfig =
        serde_json::from_value(settings.clone()).map_err(|_| unusable("its Secret is malformed".into()))?;
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await;
    config.map_err(|error| unusable(error.to_string()))
}
