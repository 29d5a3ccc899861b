//! The command line.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::{ValueEnum, builder::RangedU64ValueParser};
use serde::Serialize;

/// Measure Fleetwake, or Karmada, from the outside. A run that ends in a wrong state fails
#[derive(clap::Parser, Serialize)]
#[command(
    version,
    after_help = "Examples:
  fleetwake-loadtest --workloads 200
  fleetwake-loadtest burst steady --karmada-bin karmada/bin --karmada-crds karmada/charts/karmada/_crds/bases
  fleetwake-loadtest scale-out simulated
  fleetwake-loadtest burst --hub hub.yaml --member east=east.yaml --member west=west.yaml --images nginx:1.27,nginx:1.28"
)]
pub struct Options {
    /// What to measure
    #[arg(value_name = "SCENARIO", default_values = ["burst", "steady", "restart", "move"])]
    pub scenarios: Vec<Scenario>,
    /// The folder for results.json, results.txt and results.svg
    #[arg(long, default_value = "loadtest-results", value_name = "DIR")]
    #[serde(skip)]
    pub out: PathBuf,
    /// Fail after this long without progress
    #[arg(long, default_value = "300", value_name = "SECONDS", value_parser = count(1))]
    patience: usize,

    /// Deployments in the burst, which steady, restart and move then work on
    #[arg(long, default_value = "1000", value_name = "N", value_parser = count(1), help_heading = "Sizes")]
    pub workloads: usize,
    /// Members of the local fleet
    #[arg(long, default_value = "3", value_name = "N", value_parser = count(1), help_heading = "Sizes")]
    pub members: usize,
    /// Updates a second
    #[arg(long, default_value = "3", value_name = "N", value_parser = rate, help_heading = "Sizes")]
    pub rate: f64,
    /// Updates to time at rest, and again after a restart
    #[arg(long, default_value = "60", value_name = "N", value_parser = count(1), help_heading = "Sizes")]
    pub updates: usize,
    /// Deployments in the second burst, during which updates are timed; 0 for none
    #[arg(long, default_value = "200", value_name = "N", value_parser = count(0), help_heading = "Sizes")]
    pub second_burst: usize,
    /// Growth compares this many Deployments with ten times as many
    #[arg(long, default_value = "1000", value_name = "N", value_parser = count(1), help_heading = "Sizes")]
    pub growth_from: usize,
    /// Copies that each round of scale-out delivers
    #[arg(long, default_value = "240", value_name = "N", value_parser = count(10), help_heading = "Sizes")]
    pub copies: usize,
    /// The rounds of scale-out, each as executor replicas times their concurrency; the first is the baseline
    #[arg(long, default_value = "1x1,4x1,1x2,1x4,1x8", value_name = "RxC,...", value_delimiter = ',')]
    #[arg(value_parser = round, help_heading = "Sizes")]
    pub rounds: Vec<(u16, u16)>,
    /// What scale-out adds to each member request
    #[arg(long, default_value = "50", value_name = "MS", help_heading = "Sizes")]
    pub delay_ms: u16,
    /// Apps that rollouts releases at once
    #[arg(long, default_value = "200", value_name = "N", value_parser = count(1), help_heading = "Sizes")]
    pub rollouts: usize,
    /// Simulated bindings
    #[arg(long, default_value = "100000", value_name = "N", value_parser = count(100), help_heading = "Sizes")]
    pub bindings: usize,
    /// Simulated clusters
    #[arg(long, default_value = "100", value_name = "N", value_parser = count(3), help_heading = "Sizes")]
    pub clusters: usize,
    /// Simulated clusters of the wide fleet
    #[arg(long, default_value = "1000", value_name = "N", value_parser = count(30), help_heading = "Sizes")]
    pub wide_clusters: usize,
    /// How long the wide fleet is measured at rest; a minute lets every probe and survey come round
    #[arg(long, default_value = "60", value_name = "SECONDS", value_parser = count(1), help_heading = "Sizes")]
    pub rest: usize,
    /// The status writes of each copy in a gradual rollout
    #[arg(long, default_value = "20", value_name = "N", value_parser = count(2), help_heading = "Sizes")]
    pub reports: usize,
    /// The time between two of them
    #[arg(long, default_value = "500", value_name = "MS", help_heading = "Sizes")]
    pub report_every_ms: u16,
    /// Have api also time the console in Chromium; needs `npm ci` in services/api/console
    #[arg(long)]
    pub browser: bool,
    /// Agents with nothing to do, for what each costs the services; 0 for none
    #[arg(long, default_value = "500", value_name = "N", value_parser = count(0), help_heading = "Sizes")]
    pub idle_agents: usize,

    /// What to run on the local fleet, in turn [default: fleetwake, and with --karmada-bin also karmada-tuned]
    #[arg(long, value_name = "ENGINE,...", value_delimiter = ',', help_heading = "Engines")]
    engines: Vec<EngineKind>,
    /// Run `fleetwake run all`, instead of a process for each service as the chart does
    #[arg(long, help_heading = "Engines")]
    one_process: bool,
    /// The fleetwake binary [default: beside this one, or on PATH]
    #[arg(long, value_name = "FILE", help_heading = "Engines")]
    #[serde(skip)]
    fleetwake: Option<PathBuf>,
    /// A folder with Karmada's controller-manager, scheduler, webhook and aggregated-apiserver
    #[arg(long, value_name = "DIR", requires = "karmada_crds", help_heading = "Engines")]
    #[serde(skip)]
    pub karmada_bin: Option<PathBuf>,
    /// A folder with Karmada's CRDs, at any depth
    #[arg(long, value_name = "DIR", requires = "karmada_bin", help_heading = "Engines")]
    #[serde(skip)]
    pub karmada_crds: Option<PathBuf>,
    /// Workers for each controller of karmada-tuned
    #[arg(long, default_value = "20", value_name = "N", value_parser = count(1), help_heading = "Engines")]
    pub karmada_workers: usize,

    /// The kubeconfig of a hub on which an engine already runs, instead of the local fleet
    #[arg(long, value_name = "FILE", requires_all = ["member", "images"], help_heading = "Your own clusters")]
    #[arg(conflicts_with_all = ["engines", "karmada_bin", "members"])]
    #[serde(skip)]
    pub hub: Option<PathBuf>,
    /// A joined member and its kubeconfig; repeat for each
    #[arg(long, value_name = "NAME=FILE", requires = "hub", value_parser = member, help_heading = "Your own clusters")]
    #[serde(skip)]
    pub member: Vec<(String, PathBuf)>,
    /// Images that the members can run; updates go through them in turn
    #[arg(long, value_name = "IMAGE,IMAGE", value_delimiter = ',', help_heading = "Your own clusters")]
    images: Vec<String>,
}

/// One thing to measure.
#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scenario {
    /// Create many Deployments at once
    Burst,
    /// Update images at a fixed rate, at rest and during a second burst
    Steady,
    /// Update images on members that report many times before they are ready
    Gradual,
    /// Kill the engine and start it again
    Restart,
    /// Edit the policy so that every Deployment moves
    Move,
    /// Compare the cost at one size and at ten times that
    Growth,
    /// Compare the cost of a custom kind with Lua scripts with that of a Deployment
    Scripted,
    /// Vary the executor's replicas and concurrency, with a slow member
    ScaleOut,
    /// Release many apps at once, with and without Fleetwake's staged rollouts
    Rollouts,
    /// Compare members behind agents with members that are reached directly
    Agent,
    /// Schedule many bindings through real NATS, with the API side simulated
    Simulated,
    /// Run every service and a real NATS on a wide fleet of simulated API servers
    Wide,
    /// List and watch that many bindings through the api service and a real hub
    Api,
}

/// What drives the local fleet.
#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum EngineKind {
    /// Fleetwake's services, and NATS
    Fleetwake,
    /// Karmada at its defaults
    Karmada,
    /// Karmada without rate limits, and with more workers
    KarmadaTuned,
}

/// A value as it is written on the command line.
pub fn name_of(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

impl Options {
    /// Refuses, before anything starts, members that could only fail later.
    pub fn check(&self) -> Result<()> {
        let names: BTreeSet<_> = self.member.iter().map(|(name, _)| name).collect();
        ensure!(names.len() == self.member.len(), "--member names a member twice");
        let members = if self.hub.is_some() { names.len() } else { self.members };
        ensure!(members > 1 || !self.wants(Scenario::Move), "move needs at least two members");
        Ok(())
    }

    pub fn wants(&self, scenario: Scenario) -> bool {
        self.scenarios.contains(&scenario)
    }

    /// The engines to run on the local fleet.
    pub fn engines(&self) -> Vec<EngineKind> {
        match (&self.engines[..], &self.karmada_bin) {
            ([], None) => vec![EngineKind::Fleetwake],
            ([], Some(_)) => vec![EngineKind::Fleetwake, EngineKind::KarmadaTuned],
            (named, _) => named.to_vec(),
        }
    }

    /// What each of Fleetwake's processes runs.
    pub fn processes(&self) -> &'static [&'static str] {
        match self.one_process {
            true => &["all"],
            false => &["watcher", "detector", "scheduler", "renderer", "executor", "aggregator"],
        }
    }

    pub fn fleetwake(&self) -> Result<PathBuf> {
        if let Some(named) = &self.fleetwake {
            return named.canonicalize().with_context(|| format!("cannot find {}", named.display()));
        }
        let path = std::env::var_os("PATH").unwrap_or_default();
        let beside = std::env::current_exe()?.with_file_name("fleetwake");
        let mut places = [beside].into_iter().chain(std::env::split_paths(&path).map(|dir| dir.join("fleetwake")));
        places
            .find(|place| place.is_file())
            .context("fleetwake is neither beside this program nor on PATH; see --fleetwake")
    }

    /// The images to go through. Never empty.
    pub fn images(&self) -> Vec<String> {
        if self.images.is_empty() { vec!["app:0".into(), "app:1".into()] } else { self.images.clone() }
    }

    /// How long a wait may go without progress.
    pub fn patience(&self) -> Duration {
        Duration::from_secs(self.patience as u64)
    }
}

fn count(least: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=10_000_000)
}

fn rate(text: &str) -> Result<f64> {
    text.parse().ok().filter(|rate| (0.01..=10_000.0).contains(rate)).context("expected a number from 0.01 to 10000")
}

fn round(text: &str) -> Result<(u16, u16)> {
    let number = |text: &str| text.parse().ok().filter(|number| (1..=256).contains(number));
    let round = text.split_once('x').and_then(|(replicas, concurrency)| number(replicas).zip(number(concurrency)));
    round.context("expected two numbers from 1 to 256, such as 4x1")
}

fn member(text: &str) -> Result<(String, PathBuf)> {
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    let (name, file) = text.split_once('=').filter(|(name, _)| is_name(name)).context("expected NAME=FILE")?;
    Ok((name.to_owned(), file.into()))
}
