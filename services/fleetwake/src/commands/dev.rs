//! `fleetwake dev`: a whole fleet on loopback, with a sample app.

mod agents;
mod guide;
mod sample;

use std::{process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use fleetwake_api::{
    client::Client,
    console::Console,
    registration::{self, Address, Wiring},
    server,
};
use fleetwake_events::Settings;
use fleetwake_runtime::{
    Config, Consume, Process,
    api::Api,
    log::{Access, Layout, Log},
    shutdown,
};
use fleetwake_sandbox::{Capacity, Cluster, Fleet, Kubelet, Nats, Port, StandIn, Tool, eventually};
use fleetwake_watcher::Watcher;
use futures::{TryFutureExt, future::try_join_all};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use self::agents::Agents;
use super::{
    init::{self, duration},
    join::{self, Description},
    run::{CONCURRENCY, CONSUMERS, EVICTION_RATE, FAILURE_THRESHOLD},
};
use crate::kubeconfig;

/// Each member's name, region, `env` label and cores.
const MEMBERS: [(&str, &str, &str, u64); 3] =
    [("member1", "eu", "prod", 64), ("member2", "us", "prod", 32), ("member3", "us", "standby", 32)];

const EXAMPLES: &str = "Examples:
  fleetwake dev              # runs until Ctrl-C
  fleetwake dev --log info   # shows what the services do
  fleetwake dev --once       # checks that this binary works on this machine";

/// Start a local fleet to try things on: NATS, a hub, three members and a sample app. Needs no containers
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Stop as soon as the sample is ready, and fail if it does not get there
    #[arg(long, env = "FLEETWAKE_ONCE")]
    once: bool,
    /// Join the members through agents, as if the hub could not reach them
    #[arg(long, env = "FLEETWAKE_AGENTS")]
    agents: bool,
    /// How long the members and the sample may each take to become ready, once the servers run
    #[arg(long, env = "FLEETWAKE_WAIT", default_value = "120s", value_name = "DURATION", value_parser = duration)]
    wait: Duration,
    /// Let workloads with this image fail on every member, to try a bad release; repeat for several
    #[arg(long, env = "FLEETWAKE_FAIL_IMAGE", value_name = "IMAGE", value_delimiter = ',')]
    fail_image: Vec<String>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let stop = shutdown::on_signal()?;
    let interrupted =
        || if args.once { bail!("interrupted before the sample was ready") } else { Ok(ExitCode::SUCCESS) };
    let Some(started) = stop.run_until_cancelled(start(args.agents)).await else { return interrupted() };
    let (fleet, nats, stand_in, _agents, config) = started?;
    stand_in.fail_images(&args.fail_image);

    eprintln!("Starting the services and the sample app");
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let _kubelet = Kubelet::start(&fleet, &args.fail_image).await?;
    let (hub, port) = (config.hub.clone(), Port::claim()?);
    registration::install(&hub, &Address::Host { host: port.address.ip().to_string(), port: port.number() }).await?;
    let wiring = Wiring::read(&hub).await?.context("the api's Secret is gone")?;
    let api = server::Config {
        hub: hub.clone(),
        nats: config.nats.clone(),
        settings: Settings::default(),
        services: &CONSUMERS,
        listen: None,
    };
    let _api = AbortOnDropHandle::new(tokio::spawn(
        server::run(api, wiring, None, stop.clone()).inspect_err(|error| tracing::error!("{error:#}")),
    ));
    let console = Console::bind(hub.clone(), "default", 0).await?;
    let (console_url, _console) = (console.url(), AbortOnDropHandle::new(tokio::spawn(console.serve())));
    let (metrics, services) = (listener.local_addr()?, Process::new(config));
    let running = tokio::spawn({
        let (running, stop) = (Arc::clone(&services).run(Some(listener), stop.clone()), stop.clone());
        async move {
            let _stop_with_it = stop.drop_guard();
            running.await
        }
    });
    let shown = stop.run_until_cancelled(async {
        let placement = sample::deploy(&fleet, &services, args.wait).await?;
        let api = Client::new(hub);
        eventually("the hub reaches the api", args.wait, || api.probe()).await?;
        println!("\nThe Deployment web is ready on the hub. Its policy divides it 3:2:1.\n\n{placement}");
        println!("The members have no kubelets. A stand-in makes their Pods, statuses and logs; no container runs.\n");
        match args.once {
            true => println!("Without --once the fleet stays up, and prints what to try next."),
            false => println!("{}", guide::text(&fleet, &nats.url(), metrics, &console_url).await?),
        }
        anyhow::Ok(())
    });
    let shown = shown.await;
    if !args.once && matches!(shown, Some(Ok(()))) {
        stop.cancelled().await;
    }
    eprintln!("Stopping");
    stop.cancel();
    running.await?.context("the services stopped")?;
    shown.map_or_else(interrupted, |shown| shown.map(|()| ExitCode::SUCCESS))
}

/// Starts the servers, and does what `init` and `join` would. Dropping them ends them and deletes their files.
async fn start(has_agents: bool) -> Result<(Fleet, Nats, StandIn, Option<Agents>, Config)> {
    Tool::locate_all(&Tool::SERVERS).await?;
    eprintln!("Starting NATS, etcd and four Kubernetes API servers on loopback");
    let fleet = Fleet::builder().named_members(MEMBERS.map(|(name, ..)| name)).member_controllers();
    let agents = has_agents.then(Agents::new).transpose()?;
    let nats = agents.as_ref().map_or_else(Nats::builder, Agents::nats);
    let (nats, fleet) = tokio::try_join!(nats.start(), fleet.start())?;

    eprintln!("Installing the CRDs and joining the members");
    let (hub, access) = (Api::new(config_of(fleet.hub()).await?)?, Access { url: nats.url(), ..Access::default() });
    let log = Log::connect(&access).await?;
    init::prepare_hub(&hub).await?;
    let layout = log.open(&hub, Layout::default()).await?;
    fleet.restart_hub_controllers()?;
    let stand_in = StandIn::start(&fleet.members, &Capacity::default()).await?;
    let join = async |(name, region, env, cores): (&str, &str, &str, u64)| {
        let capacity = Capacity::new(&cores.to_string(), &format!("{}Gi", cores * 4), cores / 16 * 110);
        stand_in.resize(name, &capacity).await?;
        let label = vec![("env".to_owned(), env.to_owned())];
        let description = Description { region: Some(region.to_owned()), label, ..Description::default() };
        if let Some(agents) = &agents {
            return agents.join(&hub, &nats, fleet.member(name)?, &description).await;
        }
        // These members have no token controller to wait for.
        join::join(&hub, name, config_of(fleet.member(name)?).await?, &description, Duration::ZERO).await.map(drop)
    };
    try_join_all(MEMBERS.each_ref().map(|member| join(*member))).await?;

    let failure_threshold = duration(FAILURE_THRESHOLD)?;
    let config = Config {
        hub,
        nats: access,
        layout,
        settings: Settings::default(),
        consumers: CONSUMERS.map(|service| Consume { service, concurrency: CONCURRENCY }).into(),
        source: Some(Arc::new(Watcher::new(true, failure_threshold))),
        evictions_per_second: EVICTION_RATE,
    };
    Ok((fleet, nats, stand_in, agents, config))
}

async fn config_of(cluster: &Cluster) -> Result<kube::Config> {
    kubeconfig::load(Some(cluster.kubeconfig()), None).await
}
