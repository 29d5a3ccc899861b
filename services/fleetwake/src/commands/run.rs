//! `fleetwake run`: some or all services, in one process.

use std::{collections::BTreeMap, net::SocketAddr, num::NonZeroUsize, process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use clap::{Arg, ArgMatches, Command, builder::PossibleValuesParser};
use fleetwake_events::Service;
use fleetwake_runtime::{Config, Consume, Process, Source, log::Layout};
use fleetwake_watcher::Watcher;
use tokio::net::TcpListener;

use super::init::duration;
use crate::{
    connection::{HubArgs, NatsArgs},
    settings::SettingsArgs,
    shutdown,
};

/// Every consumer. Its name, its concurrency flag and its place in `all` come from this list.
pub const CONSUMERS: [Service; 5] = [
    fleetwake_detector::SERVICE,
    fleetwake_scheduler::SERVICE,
    fleetwake_renderer::SERVICE,
    fleetwake_executor::SERVICE,
    fleetwake_aggregator::SERVICE,
];

const ALL: &str = "all";

/// Run services until stopped. Start any number of replicas: they share the work by themselves
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  fleetwake run all\n  fleetwake run executor --concurrency 64 --http-addr 0.0.0.0:8080"
)]
pub struct Args {
    /// The services to run
    #[arg(required = true, value_name = "SERVICE", value_parser = PossibleValuesParser::new([ALL].into_iter().chain(service_names())))]
    services: Vec<String>,
    /// Keys that each service works on at once; for the executor, in each cluster
    #[arg(long, env = "FLEETWAKE_CONCURRENCY", default_value = "16", value_name = "N")]
    concurrency: NonZeroUsize,
    #[command(flatten)]
    own_concurrency: OwnConcurrency,
    /// Serve /healthz, /readyz and /metrics here [default: nowhere]
    #[arg(long, env = "FLEETWAKE_HTTP_ADDR", value_name = "IP:PORT")]
    http_addr: Option<SocketAddr>,
    /// Evictions a second in the whole fleet; 0 stops them
    #[arg(long, env = "FLEETWAKE_EVICTION_RATE", default_value = "2", value_name = "N", value_parser = rate)]
    eviction_rate: f64,
    /// How long a member must fail its probes before it counts as not ready
    #[arg(long, env = "FLEETWAKE_CLUSTER_FAILURE_THRESHOLD", default_value = "30s", value_name = "DURATION", value_parser = duration)]
    cluster_failure_threshold: Duration,
    /// Leave the status of Clusters to another controller
    #[arg(long, env = "FLEETWAKE_NO_CLUSTER_STATUS")]
    no_cluster_status: bool,
    #[command(flatten)]
    settings: SettingsArgs,
    #[command(flatten)]
    hub: HubArgs,
    #[command(flatten)]
    nats: NatsArgs,
}

/// The watcher, then the consumers in the order of the pipeline.
pub fn service_names() -> impl Iterator<Item = &'static str> {
    [fleetwake_watcher::NAME].into_iter().chain(CONSUMERS.map(|service| service.name))
}

fn rate(text: &str) -> Result<f64> {
    text.parse().ok().filter(|rate: &f64| rate.is_finite() && *rate >= 0.0).context("expected a number of 0 or more")
}

impl Args {
    /// The `service.name` of this process's spans.
    pub fn process_name(&self) -> String {
        match &self.services[..] {
            [one] if one != ALL => format!("fleetwake-{one}"),
            _ => "fleetwake".to_owned(),
        }
    }

    fn includes(&self, service: &str) -> bool {
        self.services.iter().any(|named| named == service || named == ALL)
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let stop = shutdown::on_signal()?;
    let concurrency = |service: &Service| args.own_concurrency.0.get(service.name).copied().unwrap_or(args.concurrency);
    let consumers = CONSUMERS.into_iter().filter(|service| args.includes(service.name));
    let watcher =
        Watcher { keeps_cluster_status: !args.no_cluster_status, failure_threshold: args.cluster_failure_threshold };
    let config = Config {
        hub: args.hub.connect().await?,
        nats: args.nats.access()?,
        layout: Layout::default(),
        settings: args.settings.settings(),
        consumers: consumers.map(|service| Consume { service, concurrency: concurrency(&service) }).collect(),
        source: args.includes(fleetwake_watcher::NAME).then(|| Arc::new(watcher) as Arc<dyn Source>),
        evictions_per_second: args.eviction_rate,
    };
    let http = match args.http_addr {
        Some(address) => Some(TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?),
        None => None,
    };
    if let Some(listener) = &http {
        tracing::info!("serving /healthz, /readyz and /metrics on http://{}", listener.local_addr()?);
    }
    Process::new(config).run(http, stop).await?;
    Ok(ExitCode::SUCCESS)
}

/// `--<service>-concurrency`, for each consumer that has it set.
struct OwnConcurrency(BTreeMap<&'static str, NonZeroUsize>);

impl clap::FromArgMatches for OwnConcurrency {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(CONSUMERS.iter().filter_map(|service| Some((service.name, *matches.get_one(service.name)?))).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}

impl clap::Args for OwnConcurrency {
    fn augment_args(command: Command) -> Command {
        command.args(CONSUMERS.map(|Service { name, .. }| {
            Arg::new(name)
                .long(format!("{name}-concurrency"))
                .env(format!("FLEETWAKE_{}_CONCURRENCY", name.to_uppercase()))
                .value_name("N")
                .value_parser(clap::value_parser!(NonZeroUsize))
                .help(format!("The same, for the {name} alone"))
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
