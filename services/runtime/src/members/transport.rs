//! The two ways to a member: straight to its API server with a token, or through its agent.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use fleetwake_events::Target;
use fleetwake_json::{Value, json};
use fleetwake_schemas::{Cluster, ReasonCode, kind};
use fleetwake_tunnel::{Credentials, Link};
use tokio::sync::OnceCell;

use super::{Fault, Unusable};
use crate::{
    api::{Api, Error, Pin},
    log::{Access, reconnect_delay},
};

/// The key in a Cluster's Secret for the name that the member's certificate has, where that is not its address.
pub const TLS_SERVER_NAME: &str = "tlsServerName";
/// What `spec.apiEndpoint` starts with when the member is reached through its agent.
pub const AGENT_SCHEME: &str = "agent://";

/// Whether a Cluster's member is reached through Fleetwake's agent.
pub fn has_agent(cluster: &Cluster) -> bool {
    cluster.spec.api_endpoint.starts_with(AGENT_SCHEME)
}

/// The text under a key of a Secret.
pub fn entry(secret: &Value, key: &str) -> Option<String> {
    String::from_utf8(STANDARD.decode(secret["data"][key].as_str()?).ok()?).ok()
}

/// What a Cluster and its Secret say of the way to the member.
#[derive(PartialEq)]
pub(super) enum Settings {
    Direct { kubeconfig: Value },
    Agent { address: String, credentials: Credentials },
}

impl Settings {
    pub(super) async fn read(hub: &Api, cluster: &Cluster) -> Result<Self, Unusable> {
        let missing = |message: String| Unusable::Fault(Fault { reason: ReasonCode::CredentialsMissing, message });
        let spec = &cluster.spec;
        let named = spec.secret_ref.as_ref().ok_or_else(|| missing("spec.secretRef is not set".into()))?;
        let target = Target::hub(kind::SECRET, &named.namespace, &named.name);
        let secret = hub.get(&target).await?.ok_or_else(|| missing(format!("{target} does not exist")))?;
        if has_agent(cluster) {
            let credentials = Credentials::read(|key| entry(&secret, key));
            let credentials = credentials.map_err(|why| missing(format!("{target} is not for an agent: {why}")))?;
            return Ok(Self::Agent { address: spec.api_endpoint.clone(), credentials });
        }
        let token = entry(&secret, "token").ok_or_else(|| missing(format!("{target} has no token")))?;
        let (server_name, insecure) = (entry(&secret, TLS_SERVER_NAME), spec.insecure_skip_tls_verification);
        let kubeconfig = json!({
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
        });
        Ok(Self::Direct { kubeconfig })
    }

    pub(super) async fn transport(&self, tunnels: &Tunnels) -> Result<Transport<'_>, Error> {
        match self {
            Self::Direct { kubeconfig } => {
                let token = kubeconfig["users"][0]["user"]["token"].as_str().unwrap_or_default();
                Ok(Transport::Direct { config: Box::new(config(kubeconfig).await?), token })
            }
            Self::Agent { address, credentials } => {
                let link = Link::new(tunnels.client().await?, credentials.clone());
                Ok(Transport::Agent { link: Arc::new(link), address })
            }
        }
    }
}

async fn config(kubeconfig: &Value) -> Result<kube::Config, Error> {
    let unusable = |problem: String| Error::Unreachable(format!("cannot connect to the member: {problem}"));
    let kubeconfig =
        fleetwake_json::from_value(kubeconfig.clone()).map_err(|_| unusable("its Secret is malformed".into()))?;
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await;
    config.map_err(|error| unusable(error.to_string()))
}

/// What clients of one member are made from.
pub(super) enum Transport<'a> {
    Direct { config: Box<kube::Config>, token: &'a str },
    Agent { link: Arc<Link>, address: &'a str },
}

impl Transport<'_> {
    pub(super) fn link(&self) -> Option<Arc<Link>> {
        if let Self::Agent { link, .. } = self { Some(Arc::clone(link)) } else { None }
    }

    /// A client of whichever cluster is there.
    pub(super) fn unpinned(&self) -> Result<Api, Error> {
        match self {
            Self::Direct { config, .. } => Api::new(kube::Config::clone(config)),
            Self::Agent { link, address } => Ok(Api::tunneled(link, address, None)),
        }
    }

    /// A client whose requests reach the cluster of `pin` or none.
    pub(super) fn pinned(self, pin: Arc<Pin>, most_idle: usize) -> Result<Api, Error> {
        match self {
            Self::Direct { config, token } => Api::pinned(*config, token, pin, most_idle),
            Self::Agent { link, address } => Ok(Api::tunneled(&link, address, Some(pin))),
        }
    }
}

/// The connection to NATS that a process's tunnels share. It is not the log's, so that no agent can delay the log or
/// make the process replay it.
#[derive(Default)]
pub(super) struct Tunnels {
    nats: Option<Access>,
    client: OnceCell<async_nats::Client>,
}

impl Tunnels {
    pub(super) fn through(nats: Access) -> Self {
        Self { nats: Some(nats), client: OnceCell::new() }
    }

    async fn client(&self) -> Result<async_nats::Client, Error> {
        let unusable = |problem: String| Error::Unreachable(format!("the member is behind an agent: {problem}"));
        let nats = self.nats.as_ref().ok_or_else(|| unusable("this command does not use NATS".into()))?;
        let connect = || Box::pin(nats.connect(|options| options.reconnect_delay_callback(reconnect_delay)));
        self.client.get_or_try_init(connect).await.cloned().map_err(|error| unusable(error.to_string()))
    }
}
