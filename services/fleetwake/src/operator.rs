//! The chart's operator. It makes in the cluster what a chart must not hold, and sets up the hub that the chart runs.
//!
//! It keeps no state but the Secrets. So an upgrade, a rollback and a restore all end in the same round.

pub mod backup;
mod config;
mod etcd;
mod hub;
mod nats;
mod pki;
mod secrets;

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use fleetwake_json::json;
use fleetwake_runtime::{api::Api, health::Problems, http, retry::Backoff};
use tokio::{net::TcpListener, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use self::{
    config::{Certificate, Config},
    etcd::Etcd,
    secrets::Wanted,
};

/// How soon a Secret that was deleted, or a hub that was restored, is noticed.
const ROUND_EVERY: Duration = Duration::from_secs(30);
const TOPIC: &str = "the operator";

pub struct Operator {
    /// The cluster that the chart is installed in.
    pub cluster: Api,
    pub config: Config,
}

impl Operator {
    /// Repeats its round. It is ready while the last one has succeeded.
    pub async fn run(&self, probes: Option<TcpListener>) -> Infallible {
        let (problems, mut backoff) = (Arc::new(Problems::default()), Backoff::up_to(Duration::from_secs(3)));
        problems.raise_quietly(TOPIC, "starting");
        let probed = Arc::clone(&problems);
        let routes = http::router(move || probed.list(), || "# EOF\n".to_owned());
        let _probes = probes.map(|at| AbortOnDropHandle::new(tokio::spawn(axum::serve(at, routes).into_future())));
        loop {
            match self.round().await {
                Ok(()) => {
                    problems.forget(TOPIC);
                    backoff.reset();
                    sleep(ROUND_EVERY).await;
                }
                Err(error) => {
                    problems.raise(TOPIC, format!("{error:#}"));
                    backoff.wait().await;
                }
            }
        }
    }

    async fn round(&self) -> Result<()> {
        if let Some(hub) = &self.config.hub {
            self.refuse_to_replace_this_cluster(hub).await?;
        }
        for certificate in &self.config.certificates {
            self.keep_certificate(certificate).await?;
        }
        if let Some(nats) = &self.config.nats {
            self.keep_nats(nats).await?;
        }
        match &self.config.hub {
            Some(hub) => self.keep_hub(hub).await,
            None => Ok(()),
        }
    }

    async fn keep_certificate(&self, certificate: &Certificate) -> Result<()> {
        let name = &certificate.authority;
        let wanted =
            Wanted { name, keys: vec![pki::CERT, pki::KEY], life: Some(pki::AUTHORITY_LIFE), ..Wanted::default() };
        let authority = self.keep(wanted, async |old, now| pki::authority(name, &old, now)).await?;
        let wanted = Wanted {
            name: &certificate.secret,
            keys: [pki::CERT, pki::KEY, pki::CA]
                .into_iter()
                .chain(certificate.kubeconfigs.keys().map(String::as_str))
                .collect(),
            inputs: json!([certificate, authority[pki::CERT]]),
            life: Some(pki::LIFE),
        };
        self.keep(wanted, async |_, now| pki::issue(certificate, &authority, now)).await.map(drop)
    }

    /// The store of the chart's hub.
    pub async fn etcd(&self) -> Result<Etcd> {
        let hub =
            self.config.hub.as_ref().context("this release has no hub of its own; back yours up with its tools")?;
        Etcd::connect(&hub.etcd, &self.read(&hub.etcd.secret).await?).await
    }
}
