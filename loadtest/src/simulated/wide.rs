//! Every service and a real NATS, on a fleet of simulated API servers that is wider than real ones could be here.

mod fleet;

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use fleetwake_runtime::{
    log::{Access, Log},
    report::{self, ServiceReport},
};
use fleetwake_sandbox::{Endpoint, Workdir, eventually};
use futures::FutureExt;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::time::sleep;

use self::fleet::Fleet;
use super::objects::COPIES;
use crate::{
    end_state,
    engine::{Engine, Fleetwake},
    options::Options,
    progress,
    results::Sheet,
};

/// Each request for a report costs the services CPU time.
const POLL: Duration = Duration::from_secs(1);
/// One cluster in this many is lost, and the first run has this share of the size.
const TENTH: usize = 10;
/// This process holds every member's end of the watcher's and the executor's connections.
const FILES_PER_CLUSTER: usize = 18;

/// Runs a tenth of the size and then all of it, each on a fleet of its own.
pub async fn run(options: &Options, sheet: &mut Sheet) -> Result<()> {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let (clusters, bindings) = (options.wide_clusters, options.bindings);
    let needed = (clusters * FILES_PER_CLUSTER) as u64;
    ensure!(
        files.maximum.is_none_or(|most| most >= needed),
        "{clusters} clusters need {needed} open files; raise `ulimit -Hn`"
    );
    let small = Run::start(options, clusters / TENTH, bindings / TENTH, "a tenth").await?.cold_start(sheet).await?;
    let mut whole = Run::start(options, clusters, bindings, "whole").await?;
    let large = whole.cold_start(sheet).await?;
    sheet.add("CPU for each copy, whole over a tenth", "times", large.zip(small).map(|(large, small)| large / small));
    whole.disturb(sheet).await
}

struct Run<'a> {
    options: &'a Options,
    size: &'static str,
    engine: Engine,
    fleetwake: Fleetwake,
    log: Log,
    fleet: Fleet,
    /// The totals at the end of the last step.
    last: Totals,
    _workdir: Workdir,
}

struct Totals {
    at: Instant,
    cpu_seconds: Option<f64>,
    nats_bytes: f64,
    writes: usize,
}

impl<'a> Run<'a> {
    async fn start(options: &'a Options, clusters: usize, bindings: usize, size: &'static str) -> Result<Self> {
        let workdir = Workdir::new()?;
        let fleet = Fleet::start(clusters, bindings, &workdir).await?;
        let kubeconfig = Endpoint::default().via(fleet.hub.url.clone()).kubeconfig("hub");
        let fleetwake = Fleetwake::new(&workdir.write("hub.kubeconfig", kubeconfig)?, options).await?;
        let log = Log::connect(&Access { url: fleetwake.nats.url(), ..Access::default() }).await?;
        let last = Totals { at: Instant::now(), cpu_seconds: Some(0.0), nats_bytes: 0.0, writes: 0 };
        let engine = fleetwake.run(options.processes())?;
        Ok(Self { options, size, engine, fleetwake, log, fleet, last, _workdir: workdir })
    }

    /// From an empty NATS and empty members until every app is ready. Returns the CPU milliseconds for each copy.
    async fn cold_start(&mut self, sheet: &mut Sheet) -> Result<Option<f64>> {
        let fleet = &self.fleet;
        self.until("clusters ready", fleet.members.len(), || fleet.ready_clusters()).await?;
        fleet.create_policies()?;
        self.until("apps ready", fleet.bindings, || fleet.ready_apps()).await?;
        self.until("ConfigMap delivered", fleet.members.len(), || fleet.holders_of(0)).await?;
        let cpu = self.finish_step("cold start", Some(Instant::now()), sheet).await?;
        let each = cpu.map(|seconds| seconds * 1000.0 / (self.fleet.bindings * COPIES) as f64);
        sheet.add(&format!("{}: engine CPU for each copy", self.size), "ms", each);
        end_state::refuse(&self.fleet.faults(0))?;
        self.last = self.totals().await?;
        Ok(each)
    }

    async fn disturb(&mut self, sheet: &mut Sheet) -> Result<()> {
        let (clusters, lost) = (self.fleet.members.len(), self.fleet.members.len() / TENTH);
        let rest = Duration::from_secs(self.options.rest as u64);
        sleep(rest).await;
        let rested = self.totals().await?;
        let used = rested.cpu_seconds.zip(self.last.cpu_seconds).map(|(now, before)| now - before);
        sheet.add("at rest: engine CPU", "cores", used.map(|seconds| seconds / rest.as_secs_f64()));
        sheet.add("at rest: writes", "requests", Some((rested.writes - self.last.writes) as f64));
        self.last = rested;

        self.fleet.edit_config_map(1)?;
        self.until("ConfigMap delivered", clusters, || self.fleet.holders_of(1)).await?;
        self.finish_step("ConfigMap edit", Some(Instant::now()), sheet).await?;

        self.fleet.label_a_cluster()?;
        self.finish_step("new label", None, sheet).await?;

        self.engine.restart()?;
        self.last = self.totals().await?;
        self.fleet.edit_config_map(2)?;
        self.until("ConfigMap delivered", clusters, || self.fleet.holders_of(2)).await?;
        self.finish_step("restart with a ConfigMap edit", Some(Instant::now()), sheet).await?;

        self.fleet.members[..lost].iter().for_each(|member| member.fail());
        self.until("clusters lost", lost, || clusters - self.fleet.ready_clusters()).await?;
        self.finish_step("loss of clusters", None, sheet).await?;
        end_state::refuse(&self.fleet.faults(lost))
    }

    async fn until(&self, what: &str, total: usize, done: impl Fn() -> usize) -> Result<()> {
        progress::until(what, total, self.options.patience(), || self.engine.check().map(|()| done())).await
    }

    /// Waits for the services to come to rest, and adds the step's figures. Returns its CPU seconds.
    ///
    /// Its time ends at `done_at`, or else when the services are first seen to have nothing left to do.
    async fn finish_step(&mut self, step: &str, done_at: Option<Instant>, sheet: &mut Sheet) -> Result<Option<f64>> {
        let is_at_rest = async || {
            sleep(POLL).await;
            let (asked_at, writes) = (Instant::now(), self.writes());
            let is_idle = self.is_idle().await? && sleep(POLL).then(|()| self.is_idle()).await?;
            anyhow::Ok((is_idle && writes == self.writes()).then_some(asked_at))
        };
        let idle_at = eventually("the services come to rest", self.options.patience(), is_at_rest).await?;
        let (now, last) = (self.totals().await?, &self.last);
        let cpu = now.cpu_seconds.zip(last.cpu_seconds).map(|(now, before)| now - before);
        let mut add =
            |figure: &str, unit, value| _ = sheet.add(&format!("{}: {step}: {figure}", self.size), unit, value);
        add("time", "s", Some((done_at.unwrap_or(idle_at) - last.at).as_secs_f64()));
        add("engine CPU", "s", cpu);
        add("engine peak memory", "MiB", self.engine.peak_mib());
        add("NATS traffic", "MiB", Some((now.nats_bytes - last.nats_bytes) / f64::from(1 << 20)));
        add("writes", "requests", Some((now.writes - last.writes) as f64));
        self.last = now;
        Ok(cpu)
    }

    async fn is_idle(&self) -> Result<bool> {
        self.engine.check()?;
        let processes = self.options.processes().len();
        let reports = report::gather(&self.log, processes, 5 * POLL).await?;
        let is_idle = |it: &ServiceReport| it.queued + it.in_flight + it.replaying + it.holding == 0 && it.lag == 0;
        Ok(reports.len() == processes
            && reports.iter().all(|it| it.problems.is_empty() && it.services.iter().all(is_idle)))
    }

    fn writes(&self) -> usize {
        self.fleet.members.iter().chain([&self.fleet.hub]).map(|server| server.writes.load(Relaxed)).sum()
    }

    async fn totals(&self) -> Result<Totals> {
        let traffic = self.fleetwake.nats.nodes[0].monitor("/varz").await?;
        let nats_bytes = ["in_bytes", "out_bytes"].iter().filter_map(|way| traffic[way].as_f64()).sum();
        Ok(Totals { at: Instant::now(), cpu_seconds: self.engine.cpu_seconds(), nats_bytes, writes: self.writes() })
    }
}
