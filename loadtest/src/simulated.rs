//! Real schedulers and real NATS, at a size that local API servers cannot hold.
//!
//! ```text
//! Hub (in memory) ──feed──▶ NATS ──▶ fleetwake run scheduler
//!  ▲                                        │
//!  └────────────── merge patches ───────────┘
//! ```

pub mod api;
mod feed;
mod hub;
mod objects;
mod server;
mod store;
pub mod wide;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use fleetwake_runtime::{
    lease::Table,
    log::{Access, Layout, Log},
    report::{self, ServiceReport},
};
use fleetwake_sandbox::{Api, Endpoint, Port, Process, Signal, Workdir, eventually};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::{sync::mpsc, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

use self::{feed::Feed, hub::Hub, server::Server};
use crate::{
    end_state,
    engine::{Fleetwake, check_running, peak_mib},
    options::Options,
    progress,
    results::Sheet,
    statistics::percentile,
};

/// Enough for the scheduler not to idle while NATS and the hub answer.
const CONCURRENCY: usize = 64;

/// Fills the log, lets one replica place everything, and then has partitions change hands.
pub async fn run(options: &Options, sheet: &mut Sheet) -> Result<()> {
    let (workdir, mut serving) = (Workdir::new()?, JoinSet::new());
    let server = Server::hub(&mut serving).await?;
    let kubeconfig = Endpoint::default().via(server.url.clone()).kubeconfig("hub");
    let fleetwake = Fleetwake::new(&workdir.write("hub.kubeconfig", kubeconfig)?, options).await?;
    let log = Log::connect(&Access { url: fleetwake.nats.url(), ..Access::default() }).await?;
    let feed = Feed { log: log.clone(), partitions: log.ensure_streams(Layout::default()).await?.partitions };

    let (changes, changed) = mpsc::unbounded_channel();
    let hub = Arc::new(Hub::new(server, options.bindings, changes));
    let simulation = Simulation { options, fleetwake, feed: feed.clone(), hub };
    let _vouching = AbortOnDropHandle::new(tokio::spawn(feed.clone().vouch()));
    // Publishing runs in a task of its own, so that the hub can use a second core.
    let feeding = AbortOnDropHandle::new(tokio::spawn(feed.follow(changed)));
    tokio::select! {
        ended = feeding => ended?.context("the simulated watcher failed"),
        measured = simulation.measure(sheet) => measured,
    }
}

struct Simulation<'a> {
    options: &'a Options,
    fleetwake: Fleetwake,
    feed: Feed,
    hub: Arc<Hub>,
}

impl Simulation<'_> {
    async fn measure(&self, sheet: &mut Sheet) -> Result<()> {
        self.fill().await?;
        let first = self.place_everything(sheet).await?;
        let second = self.take_over(first, Signal::TERM, "SIGTERM", sheet).await?;
        let _third = self.take_over(second, Signal::KILL, "SIGKILL", sheet).await?;
        end_state::refuse(&self.hub.faults(self.options.clusters))
    }

    async fn fill(&self) -> Result<()> {
        let (Options { bindings, clusters, .. }, stored) = (self.options, &std::cell::Cell::new(0));
        let objects = (0..*clusters).map(objects::cluster).chain((0..*bindings).map(objects::binding));
        let filling = stream::iter(objects).map(Ok).try_for_each_concurrent(feed::CHUNK, |object| async move {
            self.feed.publish(&object).await.map(|()| stored.set(stored.get() + 1))
        });
        let showing = progress::until("in the log", clusters + bindings, self.options.patience(), || Ok(stored.get()));
        tokio::try_join!(filling, showing)?;
        self.feed.mark_listed().await
    }

    async fn place_everything(&self, sheet: &mut Sheet) -> Result<Process> {
        let (port, nats, count) =
            (Port::claim()?, self.fleetwake.nats.nodes[0].server.process(), self.options.bindings);
        let (started, nats_before) = (Instant::now(), nats.cpu_seconds());
        let flags = [format!("--scheduler-concurrency={CONCURRENCY}"), format!("--http-addr={}", port.address)];
        let replica = self.fleetwake.spawn("scheduler", &flags)?;
        let placed = || check_running(&replica).map(|()| self.hub.settled());
        progress::until("placed", count, self.options.patience(), placed).await?;
        sheet.add("all placed", "s", Some(started.elapsed().as_secs_f64()));
        self.at_rest(&[&replica]).await?;

        let metrics = Api::new(kube::Config::new(format!("http://{}", port.address).parse()?));
        let metrics = metrics.raw(http::Method::GET, "/metrics", None).await?;
        let total = |part: &str| {
            let series = format!("fleetwake_decision_seconds_{part}{{service=\"scheduler\"}} ");
            let value = metrics.lines().find_map(|line| line.strip_prefix(&series)?.parse::<f64>().ok());
            value.with_context(|| format!("the scheduler has no metric {series}"))
        };
        let (decisions, deciding, count) = (total("count")?, total("sum")?, count as f64);
        sheet.add("decisions per binding", "", Some(decisions / count));
        sheet.add("decisions, by time spent deciding", "/s/core", Some(decisions / deciding));
        sheet.add("decisions, by the replica's CPU time", "/s/core", replica.cpu_seconds().map(|cpu| decisions / cpu));
        sheet.add("bindings placed, by time spent deciding", "/s/core", Some(count / deciding));
        sheet.add(
            "bindings placed, by the replica's CPU time",
            "/s/core",
            replica.cpu_seconds().map(|cpu| count / cpu),
        );
        let nats_cpu = nats.cpu_seconds().zip(nats_before).map(|(now, before)| (now - before) * 1000.0 / count);
        sheet.add("NATS CPU per binding", "ms", nats_cpu);
        sheet.add("peak memory of a replica with every binding", "MiB", peak_mib(&replica));
        sheet.add("NATS peak memory", "MiB", peak_mib(&nats));
        Ok(replica)
    }

    /// Starts a second replica, and ends the first once they share the partitions. A partition counts as taken over
    /// when a change made in it after that end has been placed, and its status, which is held back for a second, says
    /// so.
    async fn take_over(&self, leaver: Process, signal: Signal, cause: &str, sheet: &mut Sheet) -> Result<Process> {
        let heir = self.fleetwake.spawn("scheduler", &[format!("--scheduler-concurrency={CONCURRENCY}")])?;
        let held = self.at_rest(&[&leaver, &heir]).await?.swap_remove(0).owned;
        let by_partition: BTreeMap<_, _> = (0..self.options.bindings)
            .map(|index| (objects::key(index).hash().partition(self.feed.partitions).to_string(), index))
            .collect();
        let probes: Vec<_> = held.iter().filter_map(|partition| by_partition.get(partition).copied()).collect();

        let signalled = Instant::now();
        leaver.signal(signal)?;
        let is_alone = async || anyhow::Ok(Table::read(&self.feed.log).await?.replicas("scheduler").len() == 1);
        // A replica gives up its leases first, and then takes a while to free its memory.
        tokio::select! {
            ended = leaver.wait(self.options.patience()) => drop(ended?),
            left = eventually("the replica leaves", self.options.patience(), is_alone) => left?,
        }
        for index in &probes {
            self.hub.scale_up(*index)?;
        }
        let waits = || -> (Vec<_>, Vec<_>) {
            let moments = probes.iter().filter_map(|index| self.hub.placed_and_settled_at(*index));
            let seconds = |at: Instant| (at - signalled).as_secs_f64();
            moments.map(|(placed, settled)| (seconds(placed), seconds(settled))).unzip()
        };
        let done = || check_running(&heir).map(|()| waits().0.len());
        progress::until("partitions taken over", probes.len(), self.options.patience(), done).await?;
        leaver.wait(self.options.patience()).await?;
        let (placed, settled) = waits();
        for (stage, waits) in [("placing again", placed), ("taken over", settled)] {
            sheet.add(&format!("after {cause}: first partition {stage}"), "s", percentile(&waits, 0));
            sheet.add(&format!("after {cause}: all {} {stage}", probes.len()), "s", percentile(&waits, 100));
        }
        Ok(heir)
    }

    /// Waits until these replicas share all partitions evenly and have nothing to do. Returns their reports, in order.
    async fn at_rest(&self, replicas: &[&Process]) -> Result<Vec<ServiceReport>> {
        let share = usize::from(self.feed.partitions) / replicas.len();
        let resting = async || {
            // Each request for a report costs the replicas CPU time, so pause between requests.
            tokio::time::sleep(Duration::from_millis(200)).await;
            replicas.iter().try_for_each(|replica| check_running(replica))?;
            let reports = report::gather(&self.feed.log, replicas.len(), Duration::from_secs(2)).await?;
            let at_rest = |replica: &&Process| {
                let report = reports.iter().find(|report| report.replica.contains(&format!("-{}-", replica.pid())))?;
                let service = report.services.first().filter(|_| report.problems.is_empty())?;
                let is_idle = service.queued + service.in_flight + service.replaying == 0 && service.lag == 0;
                (is_idle && service.owned.len() == share).then(|| service.clone())
            };
            anyhow::Ok(replicas.iter().map(at_rest).collect::<Option<Vec<_>>>())
        };
        eventually("the schedulers come to rest", self.options.patience(), resting).await
    }
}
