//! `fleetwake status`: who runs, how far behind it is, and what fails.

mod page;

use std::process::ExitCode;

use anyhow::Result;
use fleetwake_events::{Event, subject};
use fleetwake_planner::some_of;
use fleetwake_runtime::{
    log::{Log, Stream},
    report::{FailingKey, Report, ServiceReport},
};
use fleetwake_schemas::{
    Cluster, ReasonCode, Time,
    condition::{self, READY, Truth},
    kind,
};
use fleetwake_watcher::HUB_SOURCE;
use serde::Serialize;

use super::run::service_names;
use crate::{
    census::Census,
    connection::{HubArgs, NatsArgs},
    terminal::FormatArgs,
};

/// Show the services, their replicas and partitions, failing keys, and the health of the clusters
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

#[derive(Serialize)]
struct Status {
    /// Whether there are no problems and no failing keys.
    healthy: bool,
    partitions: u16,
    services: Vec<Service>,
    clusters: Vec<Member>,
    problems: Vec<String>,
}

#[derive(Serialize)]
struct Service {
    name: &'static str,
    replicas: Vec<Replica>,
    /// The partitions, or the watcher's sources, that no live replica serves.
    unowned: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Replica {
    id: String,
    version: String,
    ready: bool,
    concurrency: usize,
    owned: Vec<String>,
    keys: usize,
    lag: u64,
    queued: usize,
    in_flight: usize,
    failing: usize,
    failures: Vec<FailingKey>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Member {
    name: String,
    ready: Truth,
    since: Option<Time>,
    reason: ReasonCode,
    message: String,
    version: String,
    ready_nodes: Option<i32>,
    nodes: Option<i32>,
    taints: Vec<String>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let log = args.nats.connect(&args.hub).await?;
    let (census, on_hub) = tokio::join!(Census::take(&log), clusters_on_hub(&args.hub));
    let (census, mut problems) = (census?, Vec::new());
    let clusters = match on_hub {
        Ok(clusters) => clusters,
        Err(error) => {
            tracing::warn!("showing the clusters as the log has them: {error:#}");
            clusters_in_log(&log).await?
        }
    };
    let sources = [HUB_SOURCE.to_owned()].into_iter().chain(clusters.iter().map(|it| it.metadata.name.clone()));
    let (sources, partitions): (Vec<_>, Vec<_>) =
        (sources.collect(), (0..census.partitions).map(|number| number.to_string()).collect());
    let services = service_names().map(|name| {
        let (items, noun) =
            if name == fleetwake_watcher::NAME { (&sources, "sources") } else { (&partitions, "partitions") };
        let service = Service::of(name, &census, items);
        if service.replicas.is_empty() {
            problems.push(format!("the {name} has no replica; start one with `fleetwake run {name}`"));
        } else if !service.unowned.is_empty() {
            problems.push(format!("these {noun} of the {name} have no live owner: {}", page::ranges(&service.unowned)));
        }
        let silent = census.silent(name);
        problems.extend((!silent.is_empty()).then(|| format!("{name} {} does not answer", some_of(&silent))));
        service
    });
    let services: Vec<_> = services.collect();
    for Report { replica, problems: own, unreachable, .. } in &census.reports {
        problems.extend(own.iter().map(|problem| format!("{replica} is not ready: {problem}")));
        problems.extend(unreachable.iter().map(|(member, why)| format!("{replica} cannot write to {member}: {why}")));
    }
    let clusters: Vec<_> = clusters.into_iter().map(Member::of).collect();
    problems.extend(clusters.iter().filter(|member| member.ready != Truth::True).map(Member::problem));
    let is_failing = services.iter().flat_map(|service| &service.replicas).any(|replica| replica.failing > 0);
    let healthy = problems.is_empty() && !is_failing;
    args.output.print(&Status { healthy, partitions: census.partitions, services, clusters, problems }, page::describe)
}

async fn clusters_on_hub(hub: &HubArgs) -> Result<Vec<Cluster>> {
    let listed = hub.connect().await?.list(&kind::CLUSTER, "").await?;
    Ok(listed.into_iter().filter_map(|cluster| serde_json::from_value(cluster).ok()).collect())
}

async fn clusters_in_log(log: &Log) -> Result<Vec<Cluster>> {
    let mut clusters = std::collections::BTreeMap::new();
    log.replay(Stream::State, vec![subject::INPUTS.to_owned()], |delivery| {
        if let Some(event) = Event::decode(&delivery.payload).ok().filter(|it| it.header.object_kind() == kind::CLUSTER)
        {
            clusters.insert(event.header.name.clone(), event.object().ok());
        }
    })
    .await?;
    Ok(clusters.into_values().flatten().collect())
}

impl Service {
    fn of(name: &'static str, census: &Census, items: &[String]) -> Self {
        let replica = |(report, own): (&Report, &ServiceReport)| Replica {
            id: report.replica.clone(),
            version: report.version.clone(),
            ready: report.problems.is_empty(),
            concurrency: own.concurrency,
            owned: own.owned.clone(),
            keys: own.keys,
            lag: own.lag,
            queued: own.queued,
            in_flight: own.in_flight,
            failing: own.failing,
            failures: own.failures.clone(),
        };
        let unowned = items.iter().filter(|item| census.owner(name, item).is_none()).cloned().collect();
        Self { name, replicas: census.replicas(name).into_iter().map(replica).collect(), unowned }
    }
}

impl Member {
    fn of(Cluster { metadata, spec, status, .. }: Cluster) -> Self {
        let ready = condition::find(&status.conditions, READY).cloned().unwrap_or_default();
        Self {
            name: metadata.name,
            ready: ready.status,
            since: ready.last_transition_time,
            reason: ready.reason,
            message: ready.message,
            version: status.kubernetes_version,
            ready_nodes: status.node_summary.as_ref().map(|nodes| nodes.ready_num),
            nodes: status.node_summary.as_ref().map(|nodes| nodes.total_num),
            taints: spec.taints.iter().map(|taint| format!("{}:{}", taint.key, taint.effect)).collect(),
        }
    }

    fn problem(&self) -> String {
        match self.reason.as_str() {
            "" => format!("the cluster {} has not been probed yet", self.name),
            reason => format!("the cluster {} is not ready ({reason}): {}", self.name, self.message),
        }
    }
}
