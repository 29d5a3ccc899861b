//! `fleetwake init`: the CRDs, deletion protection and the streams.

pub(super) mod protection;

use std::{num::NonZeroU16, process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use fleetwake_api::registration::{self, Address};
use fleetwake_events::{Action, Target, Write, semantic};
use fleetwake_json::Value;
use fleetwake_runtime::{
    api::{self, Api},
    log::{self, Layout, Log},
    retry::Backoff,
};
use fleetwake_schemas::{Kind, crd, json::Untyped, keys::annotation};
use jiff::SignedDuration;
use tokio::time::Instant;

use crate::connection::{HubArgs, NatsArgs};

/// The minor version of the oldest Kubernetes that can be a hub.
pub const OLDEST_HUB: u32 = 31;

/// Install the CRDs that the hub lacks and its deletion protection, and create the streams. Safe to repeat
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  fleetwake init\n  fleetwake init --partitions 64 --history-age 720h")]
pub struct Args {
    /// Do one half only, for when the hub and NATS are not both within reach
    #[arg(long, env = "FLEETWAKE_ONLY", value_name = "PART")]
    only: Option<Part>,
    /// The most replicas of a service that can share the work; fixed once the streams exist [default: 16]
    #[arg(long, env = "FLEETWAKE_PARTITIONS", value_name = "N")]
    partitions: Option<NonZeroU16>,
    /// Copies of each new stream [default: 3 on a NATS cluster, else 1]
    #[arg(long, env = "FLEETWAKE_STREAM_REPLICAS", value_name = "N", value_parser = clap::value_parser!(u8).range(1..=5))]
    stream_replicas: Option<u8>,
    /// How long history is kept [default: 168h]
    #[arg(long, env = "FLEETWAKE_HISTORY_AGE", value_name = "DURATION", value_parser = duration)]
    history_age: Option<Duration>,
    /// How much history is kept, as far as NATS has the storage [default: 1024]
    #[arg(long, env = "FLEETWAKE_HISTORY_MIB", value_name = "MIB", value_parser = clap::value_parser!(u32).range(1..))]
    history_mib: Option<u32>,
    /// Give the log of a hub that is gone to this one, which replaces it. Only the log's history is kept
    #[arg(long, env = "FLEETWAKE_TAKE_OVER_LOG")]
    take_over_log: bool,
    /// With --only=streams, also record that the log is this hub's, for services whose NATS users may not
    #[arg(long, env = "FLEETWAKE_CLAIM_LOG")]
    claim_log: bool,
    /// Set up the api service, which the hub reaches here: HOST:PORT, or NAMESPACE/SERVICE:PORT in its own cluster
    #[arg(long, env = "FLEETWAKE_API_ADDRESS", value_name = "ADDRESS")]
    api_address: Option<Address>,
    /// How long to keep trying while NATS or the hub cannot be reached
    #[arg(long, env = "FLEETWAKE_WAIT", default_value = "20s", value_name = "DURATION", value_parser = duration)]
    wait: Duration,
    #[command(flatten)]
    hub: HubArgs,
    #[command(flatten)]
    nats: NatsArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// What goes on the hub: the CRDs, deletion protection and the api service's setup
    Crds,
    /// What goes in NATS
    Streams,
}

/// Reads a duration such as `90s` or `1h30m`.
pub fn duration(text: &str) -> Result<Duration> {
    Ok(text.parse::<SignedDuration>().context("expected a duration such as 90s, 10m or 24h")?.try_into()?)
}

pub async fn run(args: Args) -> Result<ExitCode> {
    ensure!(
        !args.take_over_log || args.only != Some(Part::Crds),
        "--only=crds leaves out what --take-over-log asks for"
    );
    ensure!(!args.claim_log || args.only != Some(Part::Crds), "--only=crds leaves out what --claim-log asks for");
    ensure!(
        args.api_address.is_none() || args.only != Some(Part::Streams),
        "--only=streams leaves out what --api-address asks for"
    );
    if args.only != Some(Part::Streams) {
        // Install no CRDs on a cluster that is not the log's hub. Other NATS errors are reported with the streams.
        if args.only.is_none()
            && !args.take_over_log
            && let Err(error) = args.nats.connect(&args.hub).await
            && matches!(error.downcast_ref(), Some(log::Error::Foreign(_)))
        {
            return Err(error);
        }
        let hub = args.hub.connect().await?;
        patiently(args.wait, || prepare_hub(&hub)).await?;
        println!("The hub at {} serves Karmada's API.", hub.address());
        if let Some(address) = &args.api_address {
            patiently(args.wait, || registration::install(&hub, address)).await?;
            println!("The api service is set up. `fleetwake run api` or `fleetwake run all` serves it.");
        }
    }
    if args.only != Some(Part::Crds) {
        println!("The log has {} partitions.", create_streams(&args).await?.partitions);
    }
    Ok(ExitCode::SUCCESS)
}

async fn create_streams(args: &Args) -> Result<Layout> {
    let usual = Layout::default();
    let history_bytes = args.history_mib.map(|mib| i64::from(mib) << 20);
    let wanted = Layout {
        partitions: args.partitions.map_or(usual.partitions, NonZeroU16::get),
        replicas: args.stream_replicas,
        history_age: args.history_age.unwrap_or(usual.history_age),
        history_bytes: history_bytes.unwrap_or(usual.history_bytes),
    };
    let attempt = || async {
        if args.only == Some(Part::Streams) && !args.take_over_log && !args.claim_log {
            // The hub may be out of reach, or the kubeconfig not be meant for it, so the first service claims the log.
            let log = args.nats.connect(&args.hub).await?;
            return Ok((log.ensure_streams(wanted).await?, log));
        }
        let (hub, log) = (args.hub.connect().await?, Log::connect(&args.nats.access()?).await?);
        if args.take_over_log {
            log.take_over(&hub).await?;
        }
        Ok((log.open(&hub, wanted).await?, log))
    };
    let (layout, log) = patiently(args.wait, attempt).await?;
    if args.partitions.is_some() && layout.partitions != wanted.partitions {
        bail!(
            "the streams exist with {} partitions; to change that, stop all services and delete the streams",
            layout.partitions
        );
    }
    let history = (args.history_age.unwrap_or(layout.history_age), history_bytes.unwrap_or(layout.history_bytes));
    if history != (layout.history_age, layout.history_bytes) {
        // A NATS cluster may not answer an update that crosses that of another init container.
        patiently(args.wait, || async { Ok(log.limit_history(history.0, history.1).await?) }).await?;
    }
    Ok(layout)
}

/// Tries again after an outage, until `wait` is over.
async fn patiently<T, F: Future<Output = Result<T>>>(wait: Duration, attempt: impl Fn() -> F) -> Result<T> {
    let (deadline, mut backoff) = (Instant::now() + wait, Backoff::up_to(Duration::from_secs(3)));
    loop {
        match attempt().await {
            Err(error) if is_outage(&error) && Instant::now() < deadline => tracing::warn!("{error:#}; retrying"),
            ended => return ended,
        }
        backoff.wait().await;
    }
}

fn is_outage(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(api::Error::Unreachable(_) | api::Error::Busy { .. }))
        || matches!(error.downcast_ref(), Some(log::Error::Unreachable(_) | log::Error::Refused(_)))
}

/// Installs what is missing, and returns once the hub serves every kind.
pub async fn prepare_hub(hub: &Api) -> Result<()> {
    // Deletion protection is installed first, because the hub takes a second to start enforcing it.
    let unprotected = protection::install(hub).await.context("cannot install deletion protection")?;
    install_crds(hub).await?;
    unprotected.inspect(|why| tracing::warn!("{why}"));
    let version: Value = hub.read("/version").await.unwrap_or_default();
    // Some providers write the minor version as "30+".
    let minor = version["minor"].as_str().and_then(|minor| minor.trim_end_matches('+').parse::<u32>().ok());
    if let Some(minor) = minor.filter(|minor| *minor < OLDEST_HUB) {
        tracing::warn!(
            "the hub is Kubernetes 1.{minor}; before 1.{OLDEST_HUB} it refuses the status of a finished Job"
        );
    }
    Ok(())
}

async fn install_crds(hub: &Api) -> Result<()> {
    let mut installed = Vec::new();
    for definition in crd::installed() {
        let name = definition.meta("name").to_owned();
        installed.extend(install_crd(hub, definition).await.with_context(|| format!("cannot install the CRD {name}"))?);
    }
    let deadline = Instant::now() + Duration::from_secs(60);
    for kind in installed {
        while hub.rediscover(&kind).await?.is_none() {
            if Instant::now() > deadline {
                bail!("the hub accepted the CRD of {kind}, but does not serve it");
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
    Ok(())
}

/// Returns the kind, if its CRD was written.
async fn install_crd(hub: &Api, mut definition: Value) -> Result<Option<Kind>> {
    let (spec, text) = (&definition["spec"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
    let kind = Kind::new(
        &format!("{}/{}", text(&spec["group"]), text(&spec["versions"][0]["name"])),
        &text(&spec["names"]["kind"]),
    );
    let digest = semantic::digest(spec).to_string();
    let target = Target::of(&definition);
    let is_wanted = match hub.get(&target).await? {
        Some(stored) => stored.annotation(annotation::INSTALLED).is_some_and(|installed| installed != digest),
        // Karmada serves Cluster from an aggregated API server.
        None => hub.rediscover(&kind).await?.is_none(),
    };
    if is_wanted {
        fleetwake_schemas::json::set(&mut definition, &["metadata", "annotations", annotation::INSTALLED], digest);
        hub.send(&Write { action: Action::Apply(definition.clone()), ..Write::create(&definition, "") }).await?;
        tracing::info!("installed the CRD {}", target.name);
    }
    Ok(is_wanted.then_some(kind))
}
