//! `fleetwake run`: some or all services, in one process.

use std::{collections::BTreeMap, net::SocketAddr, num::NonZeroUsize, process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use clap::{Arg, ArgMatches, Command, builder::PossibleValuesParser};
use fleetwake_api::{
    NAME as API, census,
    registration::{self, Wiring},
    server,
};
use fleetwake_events::Service;
use fleetwake_runtime::{
    Config, Consume, Process, Source,
    api::{self, Api},
    health::Problems,
    log::Layout,
    retry::Backoff,
    shutdown,
};
use fleetwake_watcher::Watcher;
use futures::TryFutureExt;
use rustix::process::{Resource, Rlimit};
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::init::duration;
use crate::{
    callout::CalloutArgs,
    connection::{HubArgs, NatsArgs},
    karmada::{
        controllers::Controllers,
        fence::{Alive, Fence, FenceArgs, Leader},
    },
    settings::SettingsArgs,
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

/// The defaults that `dev` runs with too.
pub const CONCURRENCY: NonZeroUsize = NonZeroUsize::new(16).unwrap();
pub const EVICTION_RATE: f64 = 2.0;
pub const FAILURE_THRESHOLD: &str = "30s";

/// Run services until stopped. Start any number of replicas: they share the work by themselves
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  fleetwake run all\n  fleetwake run executor --concurrency 64 --http-addr 0.0.0.0:8080"
)]
pub struct Args {
    /// The services to run; `all` includes the api once `init --api-address` has set it up
    #[arg(required = true, value_name = "SERVICE", value_parser = PossibleValuesParser::new([ALL].into_iter().chain(service_names()).chain([API])))]
    services: Vec<String>,
    /// Keys that each service works on at once; for the executor, in each cluster
    #[arg(long, env = "FLEETWAKE_CONCURRENCY", default_value_t = CONCURRENCY, value_name = "N")]
    concurrency: NonZeroUsize,
    #[command(flatten)]
    own_concurrency: OwnConcurrency,
    /// Serve /healthz, /readyz and /metrics here [default: nowhere]
    #[arg(long, env = "FLEETWAKE_HTTP_ADDR", value_name = "IP:PORT")]
    http_addr: Option<SocketAddr>,
    /// Serve the api to the hub here [default: the port of init's --api-address]
    #[arg(long, env = "FLEETWAKE_API_LISTEN", value_name = "IP:PORT")]
    api_listen: Option<SocketAddr>,
    /// Evictions a second in the whole fleet; 0 stops them
    #[arg(long, env = "FLEETWAKE_EVICTION_RATE", default_value_t = EVICTION_RATE, value_name = "N", value_parser = rate)]
    eviction_rate: f64,
    /// How long a member must fail its probes before it counts as not ready
    #[arg(long, env = "FLEETWAKE_CLUSTER_FAILURE_THRESHOLD", default_value = FAILURE_THRESHOLD, value_name = "DURATION", value_parser = duration)]
    cluster_failure_threshold: Duration,
    /// Leave the status of Clusters to another controller
    #[arg(long, env = "FLEETWAKE_NO_CLUSTER_STATUS")]
    no_cluster_status: bool,
    /// Karmada's controller-manager keeps running, with this value of its --controllers flag
    #[arg(
        long,
        env = "FLEETWAKE_KARMADA_CONTROLLERS",
        value_name = "LIST",
        allow_hyphen_values = true,
        help_heading = "Beside Karmada"
    )]
    karmada_controllers: Option<Controllers>,
    #[command(flatten)]
    fence: FenceArgs,
    #[command(flatten)]
    callout: CalloutArgs,
    #[command(flatten)]
    settings: SettingsArgs,
    #[command(flatten)]
    hub: HubArgs,
    #[command(flatten)]
    nats: NatsArgs,
}

fn service_names() -> impl Iterator<Item = &'static str> {
    census::service_names(&CONSUMERS)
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

    /// Karmada's leaders that must not run beside this process.
    fn rivals(&self) -> impl Iterator<Item = Leader> {
        let scheduler = self.includes(fleetwake_scheduler::SERVICE.name).then_some(Leader::Scheduler);
        self.karmada_controllers.is_none().then_some(Leader::Manager).into_iter().chain(scheduler)
    }

    /// Why these services cannot run beside those controllers, if so.
    fn objections(&self, controllers: &Controllers) -> Option<String> {
        let services = service_names().filter(|service| self.includes(service));
        let objections: Vec<_> = services.filter_map(|service| controllers.objection(service)).collect();
        (!objections.is_empty()).then(|| objections.join("; "))
    }

    fn config(&self, hub: Api) -> Result<Config> {
        let karmada = self.karmada_controllers.as_ref();
        let consume = |service: Service| Consume {
            service: karmada.map_or(service, |controllers| controllers.trim(service)),
            concurrency: self.own_concurrency.0.get(service.name).copied().unwrap_or(self.concurrency),
        };
        let is_status_taken = self.no_cluster_status || karmada.is_some_and(|on| on.is_on("clusterStatus"));
        let watcher = Watcher::new(!is_status_taken, self.cluster_failure_threshold);
        Ok(Config {
            hub,
            nats: self.nats.access()?,
            layout: Layout::default(),
            settings: self.settings.settings(),
            consumers: CONSUMERS.into_iter().filter(|service| self.includes(service.name)).map(consume).collect(),
            source: self.includes(fleetwake_watcher::NAME).then(|| Arc::new(watcher) as Arc<dyn Source>),
            evictions_per_second: self.eviction_rate,
        })
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    // Huge pages would only make a long-running service hold more memory.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    // Each watch of each member is a connection, and the usual soft limit of 1,024 would end at a hundred members.
    let files = rustix::process::getrlimit(Resource::Nofile);
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let stop = shutdown::on_signal()?;
    if let Some(objections) = args.karmada_controllers.as_ref().and_then(|controllers| args.objections(controllers)) {
        bail!("by --karmada-controllers, Karmada's controller-manager does the same work: {objections}");
    }
    let hub = args.hub.connect().await?;
    let _callout = args.callout.start(&hub, &args.nats)?;
    let listen = |address| std::net::TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"));
    let listener = args.http_addr.map(listen).transpose()?;
    if let Some(listener) = &listener {
        listener.set_nonblocking(true)?;
        tracing::info!("serving /healthz, /readyz and /metrics on http://{}", listener.local_addr()?);
    }
    let _guard = args
        .includes(fleetwake_watcher::NAME)
        .then(|| AbortOnDropHandle::new(tokio::spawn(registration::guard(hub.clone()))));
    let (nats, settings) = (args.nats.access()?, args.settings.settings());
    let api = server::Config { hub: hub.clone(), nats, settings, services: &CONSUMERS, listen: args.api_listen };
    if !args.includes(API) {
        return run_pipeline(args, hub, listener, stop).await;
    }
    if args.services.iter().all(|service| service == API) {
        return serve_api(api, listener.map(TcpListener::from_std).transpose()?, true, stop)
            .await
            .map(|()| ExitCode::SUCCESS);
    }
    // Beside other services, an api that cannot start must not stop propagation.
    let (is_named, api_stop) = (args.services.iter().any(|service| service == API), stop.child_token());
    let serving = tokio::spawn(
        serve_api(api, None, is_named, api_stop.clone())
            .inspect_err(|error| tracing::warn!("the api is not served: {error:#}")),
    );
    let ended = run_pipeline(args, hub, listener, stop).await;
    api_stop.cancel();
    let _ = serving.await;
    ended
}

/// Serves the api once the hub answers. One that `init` has not set up is an error only if it `is_named`.
async fn serve_api(
    config: server::Config,
    probes: Option<TcpListener>,
    is_named: bool,
    stop: CancellationToken,
) -> Result<()> {
    let (mut backoff, problems) = (Backoff::up_to(Duration::from_secs(5)), Problems::default());
    let read = async {
        loop {
            match Wiring::read(&config.hub).await {
                Err(error @ (api::Error::Unreachable(_) | api::Error::Busy { .. })) if is_named => {
                    problems.raise("the hub", error)
                }
                Err(api::Error::Unreachable(_) | api::Error::Busy { .. }) => {}
                answer => return answer,
            }
            backoff.wait().await;
        }
    };
    match stop.run_until_cancelled(read).await {
        Some(Ok(Some(wiring))) => server::run(config, wiring, probes, stop).await,
        Some(Ok(None)) if is_named => {
            bail!("the hub is not set up for the api; run `fleetwake init --api-address HOST:PORT`")
        }
        Some(Err(error)) if is_named => Err(error).context("cannot read the api's Secret"),
        _ => Ok(()),
    }
}

async fn run_pipeline(
    mut args: Args,
    hub: Api,
    listener: Option<std::net::TcpListener>,
    stop: CancellationToken,
) -> Result<ExitCode> {
    loop {
        let http = listener.as_ref().map(|listener| TcpListener::from_std(listener.try_clone()?)).transpose()?;
        let (process, fence) =
            (Process::held(args.config(hub.clone())?), Fence::new(&args.fence, hub.clone(), args.rivals()));
        // If Karmada is seen running, the services are dropped: unlike a graceful stop, that ends their writes at once.
        let Alive { leader, evidence } = tokio::select! {
            ended = Arc::clone(&process).run(http, stop.clone()) => return Ok(ended.map(|()| ExitCode::SUCCESS)?),
            alive = fence.watch(&process) => alive,
        };
        if leader == Leader::Scheduler {
            bail!("refusing to run the scheduler while Karmada's runs ({evidence}); stop one of the two");
        }
        if let Some(objections) = args.objections(&Controllers::all()) {
            bail!(
                "refusing to run while Karmada's controller-manager does ({evidence}). Stop it, or turn off some of its \
                 --controllers and give the same list to --karmada-controllers: {objections}"
            );
        }
        tracing::info!("{evidence}, so Clusters, failover and rebalancers are left to Karmada's controller-manager");
        args.karmada_controllers = Some(Controllers::all());
    }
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
