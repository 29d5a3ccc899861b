//! Front-proxy authentication: only the hub's aggregator gets a connection, so its headers can be believed.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use fleetwake_json::Value;
use fleetwake_runtime::api::Api;
use rustls::{
    RootCertStore, ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use crate::registration::Wiring;

/// Where the hub publishes the authority and the names of its front proxy.
const PUBLISHED: &str = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct Trust {
    acceptor: TlsAcceptor,
    /// As in Kubernetes, no names allow every certificate of the authority.
    names: Vec<String>,
}

impl Trust {
    pub async fn read(hub: &Api, wiring: &Wiring) -> Result<Self> {
        let published: Value = hub.read(PUBLISHED).await.context("cannot read the hub's front-proxy authority")?;
        let authority = published["data"]["requestheader-client-ca-file"].as_str();
        let authority =
            authority.context("the hub has no aggregation layer: its --requestheader-client-ca-file is not set")?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(authority.as_bytes()).flatten());
        let provider = Arc::new(aws_lc_rs::default_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider)).build()?;
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier);
        let chain = CertificateDer::pem_slice_iter(wiring.certificate.as_bytes()).collect::<Result<_, _>>()?;
        let key = PrivateKeyDer::from_pem_slice(wiring.key.as_bytes()).ok().context("the api's key is not PEM")?;
        let names = published["data"]["requestheader-allowed-names"].as_str().unwrap_or("null");
        let names = serde_json::from_str::<Option<_>>(names)?.unwrap_or_default();
        Ok(Self { acceptor: Arc::new(config.with_single_cert(chain, key)?).into(), names })
    }

    async fn admit(self, connection: TcpStream) -> Option<TlsStream<TcpStream>> {
        connection.set_nodelay(true).ok()?;
        let stream = tokio::time::timeout(HANDSHAKE_DEADLINE, self.acceptor.accept(connection)).await.ok()?.ok()?;
        // Users' certificates may come from the same authority, and then only the name tells them from the hub's.
        let (_, certificate) =
            x509_parser::parse_x509_certificate(stream.get_ref().1.peer_certificates()?.first()?).ok()?;
        let name = certificate.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
        let is_hub = self.names.is_empty() || self.names.iter().any(|allowed| Some(allowed.as_str()) == name);
        drop(certificate);
        is_hub.then_some(stream)
    }
}

/// Yields the hub's connections. Handshakes run side by side, so that a slow one delays no other.
pub(super) struct Listener {
    tcp: TcpListener,
    trust: watch::Receiver<Trust>,
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl Listener {
    pub fn new(tcp: TcpListener, trust: watch::Receiver<Trust>) -> Self {
        Self { tcp, trust, handshakes: JoinSet::new() }
    }
}

impl axum::serve::Listener for Listener {
    type Addr = SocketAddr;
    type Io = TlsStream<TcpStream>;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (connection, peer) = axum::serve::Listener::accept(&mut self.tcp) => {
                    let trust = self.trust.borrow().clone();
                    self.handshakes.spawn(async move { Some((trust.admit(connection).await?, peer)) });
                }
                Some(ended) = self.handshakes.join_next() => {
                    if let Ok(Some(admitted)) = ended {
                        return admitted;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}
