//! `fleetwake migrate check`: what a switch from or to Karmada would do. It only reads, and needs no NATS.

use std::{collections::BTreeSet, process::ExitCode};

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use fleetwake_events::{Target, envelope};
use fleetwake_json::Value;
use fleetwake_planner::migration::{Survey, karmadas_kinds};
use fleetwake_runtime::{
    api::{self, Api},
    members::Members,
};
use fleetwake_schemas::{
    Cluster, Kind, crd,
    json::Untyped,
    keys::{annotation, label},
    kind, names,
};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde::Deserialize;

use super::run::CONSUMERS;
use crate::{
    connection::HubArgs, karmada::controllers::Controllers, settings::SettingsArgs, snapshot, terminal::FormatArgs,
};

/// The exit status when the switch is not safe. A failure to find out is 1, and a mistake in the flags is 2.
const UNSAFE: u8 = 3;
const MEMBERS_AT_ONCE: usize = 8;
const BUSY_RETRIES: usize = 10;

/// Move a fleet between Karmada and Fleetwake
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Check(CheckArgs),
}

/// List what a take-over from Karmada would write, and what Fleetwake cannot serve. Writes nothing
#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 if the switch is safe, 3 if it is not.\n\nExamples:\n  fleetwake migrate check\n  \
                        fleetwake migrate check renderer executor aggregator\n  fleetwake migrate check --back -o json"
)]
struct CheckArgs {
    /// Check one stage: only these services, beside Karmada's controller-manager [default: all]
    #[arg(value_name = "SERVICE", conflicts_with = "back", value_parser = PossibleValuesParser::new(CONSUMERS.map(|service| service.name)))]
    services: Vec<String>,
    /// List what Karmada would do differently after a hand-back
    #[arg(long, env = "FLEETWAKE_BACK")]
    back: bool,
    #[command(flatten)]
    output: FormatArgs,
    #[command(flatten)]
    settings: SettingsArgs,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(Args { command: Command::Check(args) }: Args) -> Result<ExitCode> {
    let runs = |name: &str| args.services.is_empty() || args.services.iter().any(|named| named == name);
    let mut services: Vec<_> = CONSUMERS.into_iter().filter(|service| runs(service.name)).collect();
    if !runs(fleetwake_detector::SERVICE.name) {
        services = services.into_iter().map(|service| Controllers::all().trim(service)).collect();
    }
    let survey = survey(&args.hub.connect().await?).await?;
    let check = if args.back { Survey::hand_back } else { Survey::take_over };
    let report = check(&survey, &services, args.settings.settings(), Timestamp::now())?;
    args.output.print(&report, |report, page| page.text = report.to_string())?;
    Ok(if report.safe { ExitCode::SUCCESS } else { UNSAFE.into() })
}

async fn survey(hub: &Api) -> Result<Survey> {
    // A cluster without Karmada's API has nothing to check, and would wrongly be reported as safe.
    let is_hub = hub.resource(&kind::WORK).await?.is_some() && hub.resource(&kind::CLUSTER).await?.is_some();
    anyhow::ensure!(is_hub, "{} does not serve Karmada's API; is it the hub?", hub.address());
    let objects = snapshot::hub_objects(hub, karmadas_kinds()).await?;
    let mut own_crds = Vec::new();
    // Karmada has no kinds in Fleetwake's own group, so those CRDs are not in its way.
    for definition in crd::installed().into_iter().filter(|it| it["spec"]["group"] != kind::STAGED_ROLLOUT.group()) {
        let target = Target::of(&definition);
        let stored = hub.get(&target).await.with_context(|| format!("cannot read {target}"))?;
        own_crds
            .extend(stored.filter(|stored| stored.annotation(annotation::INSTALLED).is_some()).map(|_| target.name));
    }
    let members = Members::new(hub.clone());
    let clusters = objects.iter().filter(|object| kind::CLUSTER.describes(object));
    let clusters = clusters.filter_map(|cluster| Cluster::deserialize(cluster).ok()).filter(Cluster::is_push);
    let reads = stream::iter(clusters).map(async |cluster| {
        let copies = patiently(|| copies(&members, &cluster, &objects)).await;
        (cluster.metadata.name, copies.map_err(|error| error.to_string()))
    });
    let members = reads.buffer_unordered(MEMBERS_AT_ONCE).collect().await;
    Ok(Survey { hub: objects, members, own_crds, call_webhook: Some(api::webhook::Caller::call_blocking) })
}

/// Retries a read after a 429, which a server answers to the first list of a custom kind while it fills its cache.
async fn patiently<T, F: Future<Output = Result<T, api::Error>>>(read: impl Fn() -> F) -> Result<T, api::Error> {
    for _ in 0..BUSY_RETRIES {
        match read().await {
            Err(api::Error::Busy { retry_after, .. }) => tokio::time::sleep(retry_after).await,
            answer => return answer,
        }
    }
    read().await
}

/// A member's managed objects of the kinds in its Works, and whatever else stands where a Work wants its copy.
async fn copies(members: &Members, cluster: &Cluster, hub: &[Value]) -> Result<Vec<Value>, api::Error> {
    let (api, namespace) = (members.api(cluster).await?, names::execution_namespace(&cluster.metadata.name));
    let works = hub.iter().filter(|object| kind::WORK.describes(object) && object.meta("namespace") == namespace);
    let manifests = works.flat_map(|work| work["spec"]["workload"]["manifests"].items());
    let mut wanted: BTreeSet<_> = manifests.map(Target::of).collect();
    let mut copies = Vec::new();
    for kind in wanted.iter().map(|target| target.kind.clone()).collect::<BTreeSet<Kind>>() {
        copies.extend(api.list(&kind, &format!("{}=true", label::MANAGED)).await?);
    }
    copies.iter().for_each(|copy| _ = wanted.remove(&Target::of(copy)));
    for target in &wanted {
        copies.extend(api.get(target).await?);
    }
    copies.iter_mut().for_each(|copy| envelope::trim(copy, true));
    Ok(copies)
}
