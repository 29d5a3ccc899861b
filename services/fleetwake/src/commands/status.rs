//! `fleetwake status`: who runs, how far behind it is, and what fails.

mod page;

use std::process::ExitCode;

use anyhow::Result;
use fleetwake_api::{apps, census::Census, client::Request, feed, status::Status};
use fleetwake_schemas::{Cluster, kind};

use super::run::CONSUMERS;
use crate::{
    connection::{HubArgs, NatsArgs},
    terminal::FormatArgs,
};

/// Show the services, their replicas and partitions, failing keys and apps, and the health of the clusters
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  fleetwake status\n  fleetwake status -o json | jq -e .healthy")]
pub struct Args {
    #[command(flatten)]
    output: FormatArgs,
    #[command(flatten)]
    hub: HubArgs,
    #[command(flatten)]
    nats: NatsArgs,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    if let Some(api) = args.nats.api_instead(&args.hub).await {
        return args.output.print(&api.get(Request::status()).await?, page::describe);
    }
    let log = args.nats.connect(&args.hub).await?;
    let (census, store, on_hub) =
        tokio::join!(Census::take(&log, &CONSUMERS), feed::read_once(&log), clusters_on_hub(&args.hub));
    let (census, store) = (census?, store?);
    let clusters = on_hub.unwrap_or_else(|error| {
        tracing::warn!("showing the clusters as the log has them: {error:#}");
        store.clusters.values().map(|cluster| Cluster::clone(cluster)).collect()
    });
    let apps = apps::Lens::unrestricted(&store).tally();
    args.output.print(&Status::of(&census, &CONSUMERS, clusters, apps), page::describe)
}

async fn clusters_on_hub(hub: &HubArgs) -> Result<Vec<Cluster>> {
    let listed = hub.connect().await?.list(&kind::CLUSTER, "").await?;
    Ok(listed.into_iter().filter_map(|cluster| fleetwake_json::from_value(cluster).ok()).collect())
}
