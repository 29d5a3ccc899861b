//! One running Fleetwake: its services, and one session with NATS after another.

use std::{
    future::pending,
    num::NonZeroUsize,
    sync::{Arc, Weak},
    time::Duration,
};

use fleetwake_engine::Engine;
use fleetwake_events::{Service, Settings};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    api::Api,
    context::{Context, Source},
    health::Problems,
    http,
    log::{Access, Error, Layout, Log},
    members::Members,
    metrics::Metrics,
    report::{self, Report, ServiceReport},
    retry::Backoff,
    session::Session,
    views::Views,
};

const HUB_PROBE_EVERY: Duration = Duration::from_secs(5);

/// A service to run. Its concurrency is required, so that none runs at an unnoticed default.
#[derive(Clone, Copy)]
pub struct Consume {
    pub service: Service,
    pub concurrency: NonZeroUsize,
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
    config: Config,
    id: String,
    members: Arc<Members>,
    metrics: Arc<Metrics>,
    problems: Arc<Problems>,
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
        let mut host = std::env::var("HOSTNAME").unwrap_or_default();
        host.retain(|c| c.is_ascii_alphanumeric() || c == '-');
        let host = if host.is_empty() { "pid" } else { &host };
        let id = format!("{host}-{}-{:06x}", std::process::id(), fastrand::u32(..1 << 24));
        let metrics = Metrics::new(config.consumers.iter().map(|consume| consume.service.name));
        Arc::new(Self {
            members: Arc::new(Members::new(config.hub.clone()).with_nats(config.nats.clone())),
            config,
            id,
            metrics: Arc::new(metrics),
            problems: Arc::default(),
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
            let (service, replica) = (service.name, &self.id);
            tracing::info!(service, concurrency, replica, "starting, with up to {concurrency} {scope}");
        }
        let (probed, scraped) = (Arc::clone(&self), Arc::clone(&self));
        let router = http::router(move || probed.report().problems, move || scraped.scrape());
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
        let mut is_reconnected = false;
        loop {
            let Some(opened) = stop.run_until_cancelled(self.open(&mut log, &mut layout)).await else { return Ok(()) };
            let ended = match opened {
                Ok(log) => {
                    backoff.reset();
                    self.run_session(log, layout.partitions, std::mem::replace(&mut is_reconnected, true), stop).await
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
    async fn open(&self, log: &mut Option<Log>, layout: &mut Layout) -> Result<Log, Error> {
        self.released.cancelled().await;
        let log = match log {
            Some(log) => log,
            None => log.insert(Log::connect(&self.config.nats).await?),
        };
        *layout = log.open(&self.config.hub, *layout).await?;
        Ok(log.clone())
    }

    async fn run_session(
        &self,
        log: Log,
        partitions: u16,
        is_reconnected: bool,
        stop: &CancellationToken,
    ) -> Result<(), Error> {
        let Config { hub, consumers, settings, source, evictions_per_second, nats, .. } = &self.config;
        let services: Vec<_> = consumers.iter().map(|consume| (consume.service, consume.concurrency.get())).collect();
        let engine = fleetwake_engine::Config {
            services: services.clone(),
            settings: settings.clone(),
            evictions_per_second: Some(*evictions_per_second),
            began: jiff::Timestamp::now(),
            seed: fastrand::u64(..),
        };
        let (views, outputs) = Views::new(Engine::new(engine, partitions));
        let context = Context {
            log: log.clone(),
            partitions,
            is_reconnected,
            settings: settings.clone(),
            views,
            services,
            source: source.clone(),
            hub: hub.clone(),
            members: Arc::clone(&self.members),
            tasks: Default::default(),
            history: Default::default(),
            witness: Default::default(),
            metrics: Arc::clone(&self.metrics),
            problems: Arc::clone(&self.problems),
        };
        let session = Arc::new(Session::new(context));
        *self.session.lock() = Arc::downgrade(&session);
        self.problems.clear("NATS");
        self.metrics.sessions.inc();
        tokio::select! {
            ended = session.run(&self.id, outputs, stop) => ended,
            () = log.interrupted() => Err(Error::Unreachable(format!("the connection to NATS at {nats} broke"))),
            never = self.answer_status_requests(&log) => never,
        }
    }

    async fn answer_status_requests<Never>(&self, log: &Log) -> Never {
        let Ok(mut requests) = log.subscribe(report::SUBJECT.into()).await else { return pending().await };
        log.answer(&mut requests, || serde_json::to_vec(&self.report()).unwrap_or_default()).await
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
        self.session.lock().upgrade().filter(|session| !session.context.tasks.ended.is_cancelled())
    }

    /// How the process is doing. It is ready when the report has no problems.
    pub fn report(&self) -> Report {
        let version = env!("CARGO_PKG_VERSION").to_owned();
        let mut report =
            Report { replica: self.id.clone(), version, problems: self.problems.list(), ..Report::default() };
        if let Some(session) = self.session() {
            session.add_to(&mut report);
            return report;
        }
        if self.released.is_cancelled() {
            report.problems.push(format!("not connected to NATS at {}", self.config.nats));
        } else if report.problems.is_empty() {
            report.problems.push("starting".to_owned());
        }
        let idle = |name: &str, concurrency| ServiceReport { name: name.into(), concurrency, ..Default::default() };
        report.services.extend(self.config.source.iter().map(|source| idle(source.name(), 0)));
        report.services.extend(self.config.consumers.iter().map(|it| idle(it.service.name, it.concurrency.get())));
        report
    }

    fn scrape(&self) -> String {
        let fleet = self.session().map(|session| {
            let views = &session.context.views;
            self.metrics.hub_write_limit.set(views.hub_limit.current() as i64);
            views.fleet()
        });
        self.metrics.scrape(&self.report(), &fleet.unwrap_or_default())
    }
}
