//! One Kubernetes API server, and the ways to reach it.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, anyhow};
use base64::{Engine, engine::general_purpose::STANDARD};
use fleetwake_json::{Value, json};
use http::Method;
use rustls::crypto::aws_lc_rs::default_provider;

use crate::{Api, Authority, Launch, Port, Server, Workdir, etcd::Etcd};

/// An address with the credentials for it. Change a field to go through a proxy, or to act as someone else.
#[derive(Clone, Default)]
pub struct Endpoint {
    pub url: String,
    /// A bearer token.
    pub token: String,
    ca_pem: String,
    ca_der: Vec<u8>,
}

impl Endpoint {
    /// The same credentials for another URL.
    pub fn via(&self, url: impl Into<String>) -> Self {
        Self { url: url.into(), ..self.clone() }
    }

    /// The same server with another token.
    pub fn with_token(&self, token: impl Into<String>) -> Self {
        Self { token: token.into(), ..self.clone() }
    }

    /// A client. An empty token makes it anonymous.
    pub fn api(&self) -> Result<Api> {
        let mut config = kube::Config::new(self.url.parse()?);
        config.root_cert = Some(vec![self.ca_der.clone()]);
        config.auth_info.token = (!self.token.is_empty()).then(|| self.token.clone().into());
        config.default_retry = false;
        config.disable_compression = true;
        Ok(Api::new(config))
    }

    /// The text of a kubeconfig with one context, called `name`.
    pub fn kubeconfig(&self, name: &str) -> String {
        let cluster = json!({"server": self.url, "certificate-authority-data": STANDARD.encode(&self.ca_pem)});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": self.token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        });
        format!("{config:#}\n")
    }

    /// The `data` of the Secret that a Cluster refers to.
    pub(crate) fn secret_data(&self) -> Value {
        json!({"token": STANDARD.encode(&self.token), "caBundle": STANDARD.encode(&self.ca_pem)})
    }
}

/// The hub or a member: a kube-apiserver with RBAC, and an administrator's token of its own.
pub struct Cluster {
    /// `hub`, or the member's name.
    pub name: String,
    /// The API server. Its objects and its port stay when it is killed.
    pub server: Server,
    /// The URL and the administrator's credentials.
    pub endpoint: Endpoint,
    api: Api,
    kubeconfig: PathBuf,
    port: Port,
    pub(crate) etcd: Arc<Etcd>,
}

impl Cluster {
    /// `launch` has the program, and the flags that do not depend on where it runs.
    pub(crate) fn spawn(
        workdir: &Workdir,
        name: &str,
        launch: Launch,
        etcd: Arc<Etcd>,
        authority: &Authority,
    ) -> Result<Self> {
        // The API server accepts identity headers from the client of this name.
        let proxy_name = format!("{name}.front-proxy");
        let (serving, front_proxy) =
            (authority.issue(&format!("{name}.serving"), &[])?, authority.issue(&proxy_name, &[])?);
        let (port, token) = (Port::claim()?, random_token()?);
        let tokens = workdir.write(&format!("{name}.tokens"), format!("{token},admin,admin,system:masters\n"))?;
        let launch = launch
            .flag("etcd-servers", &etcd.url)
            .flag("etcd-prefix", format!("/{name}"))
            .flag("secure-port", port.number().to_string())
            .arg("--bind-address=127.0.0.1")
            .flag("tls-cert-file", &serving.cert)
            .flag("tls-private-key-file", &serving.key)
            .flag("client-ca-file", &authority.path)
            .flag("token-auth-file", tokens)
            .flag("service-account-key-file", &serving.cert)
            .flag("service-account-signing-key-file", &serving.key)
            .flag("service-account-issuer", format!("https://{name}.localhost"))
            .flag("proxy-client-cert-file", &front_proxy.cert)
            .flag("proxy-client-key-file", &front_proxy.key)
            .flag("requestheader-client-ca-file", &authority.path)
            .flag("requestheader-allowed-names", proxy_name);
        let endpoint = Endpoint {
            url: format!("https://{}", port.address),
            token,
            ca_pem: authority.pem.clone(),
            ca_der: authority.der.clone(),
        };
        Ok(Self {
            name: name.to_owned(),
            kubeconfig: workdir.write(&format!("{name}.kubeconfig"), endpoint.kubeconfig(name))?,
            api: endpoint.api()?,
            server: Server::spawn(workdir, name, launch)?,
            endpoint,
            port,
            etcd,
        })
    }

    pub(crate) async fn ready(&self) -> Result<()> {
        let probe = || async {
            self.api.raw(Method::GET, "/readyz", None).await?;
            self.api.raw(Method::GET, "/api/v1/namespaces/default", None).await.map(drop)
        };
        self.server.ready(probe).await
    }

    /// A client with an administrator's rights.
    pub fn api(&self) -> &Api {
        &self.api
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    /// The administrator's kubeconfig file.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// The URL of the etcd that stores this cluster, under the prefix `/<name>`.
    pub fn etcd_url(&self) -> &str {
        &self.etcd.url
    }

    /// Starts a killed API server, and waits until it is ready.
    pub async fn start(&self) -> Result<()> {
        self.server.revive()?;
        self.ready().await
    }

    /// Compacts the history of this cluster's etcd, and so of every cluster that shares it. An API server still
    /// serves recent history from memory: restart it as well to make a resumed watch fail with `410 Gone`.
    pub async fn compact_history(&self) -> Result<()> {
        self.etcd.compact().await
    }
}

fn random_token() -> Result<String> {
    let mut bytes = [0; 16];
    default_provider().secure_random.fill(&mut bytes).map_err(|_| anyhow!("the system gives no random numbers"))?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}
