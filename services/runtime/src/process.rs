//! One running Fleetwake: its services, and one session with NATS after another.

use std::{
    collections::BTreeSet,
    num::NonZeroUsize,
    sync::{Arc, Weak},
    time::Duration,
};

use fleetwake_events::{Service, Settings};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    Session,
    api::Api,
    health::Problems,
    lease::Lease,
    log::{Access, Error, Layout, Log},
    members::Members,
    metrics::Metrics,
    report::{Report, ServiceReport},
    retry::Backoff,
};

const HUB_PROBE_EVERY: Duration = Duration::from_secs(5);

/// A service to run. It cannot be named without its concurrency, so none runs at a silent default.
#[derive(Clone, Copy)]
pub struct Consume {
    pub service: Service,
    pub concurrency: NonZeroUsize,
}

/// What fills the log. Its replicas share its sources as those of a service share partitions.
pub trait Source: Send + Sync {
    /// The service's name.
    fn name(&self) -> &'static str;
    /// The sources to follow, as plain tokens; `None` while they are not known.
    fn items(&self, session: &Session) -> Option<BTreeSet<String>>;
    /// Follows one source until the lease ends.
    fn follow(&self, session: Arc<Session>, item: String, lease: Arc<Lease>) -> BoxFuture<'static, ()>;
}

/// What a process runs, and against what.
pub struct Config {
    pub hub: Api,
    pub nats: Access,
    /// For streams that have to be created before this process has seen any.
    pub layout: Layout,
    pub settings: Settings,
    pub consumers: Vec<Consume>,
    pub source: Option<Arc<dyn Source>>,
    /// For the whole fleet.
    pub evictions_per_second: f64,
}

/// A running Fleetwake.
pub struct Process {
    pub(crate) config: Config,
    pub(crate) id: String,
    pub(crate) members: Members,
    pub(crate) metrics: Metrics,
    pub(crate) problems: Problems,
    session: Mutex<Weak<Session>>,
    released: CancellationToken,
}

impl Process {
    /// A process that has not started.
    pub fn new(config: Config) -> Arc<Self> {
        let process = Self::held(config);
        process.release();
        process
    }

    /// The same, but it serves only its probes until it is [released](Self::release).
    pub fn held(config: Config) -> Arc<Self> {
        let config = Config { hub: config.hub.lean(), ..config };
        let host: String = std::env::var("HOSTNAME")
            .unwrap_or_default()
            .chars()
            .filter(|c| c.is_ascii_alphanumeric() || *c == '-')
            .collect();
        let id = format!(
            "{}-{}-{:06x}",
            if host.is_empty() { "pid" } else { &host },
            std::process::id(),
            fastrand::u32(..1 << 24)
        );
        let metrics = Metrics::new(config.consumers.iter().map(|consume| consume.service.name));
        Arc::new(Self {
            members: Members::new(config.hub.clone()),
            config,
            id,
            metrics,
            problems: Problems::default(),
            session: Mutex::default(),
            released: CancellationToken::new(),
        })
    }

    /// Lets the services start.
    pub fn release(&self) {
        self.released.cancel();
    }

    /// What keeps the process from being ready.
    pub fn problems(&self) -> &Problems {
        &self.problems
    }

    /// Serves until `stop`. Outages are waited out; it fails only on what waiting cannot cure.
    pub async fn run(self: Arc<Self>, http: Option<TcpListener>, stop: CancellationToken) -> Result<(), Error> {
        for Consume { service, concurrency } in &self.config.consumers {
            let scope = if service.per_cluster { "keys at once in each cluster" } else { "keys at once" };
            tracing::info!(
                service = service.name,
                concurrency,
                replica = self.id,
                "starting, with up to {concurrency} {scope}"
            );
        }
        let router = crate::http::router(Arc::clone(&self));
        let _http =
            http.map(|listener| AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future())));
        tokio::select! {
            ended = self.run_sessions(&stop) => ended,
            // Only a panic ends the probe.
            _ = AbortOnDropHandle::new(tokio::spawn(Arc::clone(&self).probe_hub())) => Err(Error::panicked()),
        }
    }

    async fn run_sessions(self: &Arc<Self>, stop: &CancellationToken) -> Result<(), Error> {
        let (mut log, mut layout, mut backoff) = (None, self.config.layout, Backoff::up_to(Duration::from_secs(2)));
        loop {
            let Some(opened) = stop.run_until_cancelled(self.open(&mut log, &mut layout)).await else { return Ok(()) };
            let ended = match opened {
                Ok(session) => {
                    backoff.reset();
                    session.run(stop).await
                }
                Err(error) => Err(error),
            };
            match ended {
                Err(error @ (Error::Unusable(_) | Error::Foreign(_))) => return Err(error),
                Err(error) => self.problems.raise("NATS", error),
                Ok(()) => return Ok(()),
            }
            stop.run_until_cancelled(backoff.wait()).await;
        }
    }

    /// The layout is kept between sessions, so that streams which NATS has lost come back as they were.
    async fn open(self: &Arc<Self>, log: &mut Option<Log>, layout: &mut Layout) -> Result<Arc<Session>, Error> {
        self.released.cancelled().await;
        let log = match log {
            Some(log) => log,
            None => log.insert(Log::connect(&self.config.nats).await?),
        };
        *layout = log.open(&self.config.hub, *layout).await?;
        let session = Session::new(Arc::clone(self), log.clone(), layout.partitions);
        *self.session.lock() = Arc::downgrade(&session);
        self.problems.clear("NATS");
        self.metrics.sessions.inc();
        Ok(session)
    }

    async fn probe_hub(self: Arc<Self>) {
        loop {
            match self.config.hub.read::<serde::de::IgnoredAny>("/api").await {
                Ok(_) => self.problems.clear("the hub"),
                Err(error) => self.problems.raise("the hub", format!("the hub does not answer: {error}")),
            }
            tokio::time::sleep(HUB_PROBE_EVERY).await;
        }
    }

    fn session(&self) -> Option<Arc<Session>> {
        self.session.lock().upgrade().filter(|session| !session.ended.is_cancelled())
    }

    /// How the process is doing. It is ready when the report has no problems.
    pub fn report(&self) -> Report {
        let version = env!("CARGO_PKG_VERSION").to_owned();
        let mut report =
            Report { replica: self.id.clone(), version, problems: self.problems.list(), ..Report::default() };
        match self.session() {
            Some(session) => session.add_to(&mut report),
            None => {
                if self.released.is_cancelled() {
                    report.problems.push(format!("not connected to NATS at {}", self.config.nats));
                } else if report.problems.is_empty() {
                    report.problems.push("starting".to_owned());
                }
                let consumers =
                    self.config.consumers.iter().map(|consume| (consume.service.name, consume.concurrency.get()));
                let services = self.config.source.iter().map(|source| (source.name(), 0)).chain(consumers);
                report.services.extend(services.map(|(name, concurrency)| ServiceReport {
                    name: name.into(),
                    concurrency,
                    ..Default::default()
                }));
            }
        }
        report
    }

    pub(crate) fn scrape(&self) -> String {
        let clusters = self.session().map(|session| {
            session.with_inputs(|fleet, _| {
                fleet.clusters.iter().map(|(name, cluster)| (name.clone(), cluster.is_ready())).collect()
            })
        });
        self.metrics.scrape(&self.report(), clusters.unwrap_or_default())
    }
}
