//! Who runs, how far behind it is, and what fails.

use fleetwake_events::sync_status::HubShard;
use fleetwake_json::Value;
use fleetwake_planner::some_of;
use fleetwake_runtime::report::{FailingKey, Report, ServiceReport};
use fleetwake_schemas::{
    Cluster, ReasonCode, Time,
    condition::{self, READY, Truth},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    census::{Census, service_names},
    model::Tally,
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// Whether the engine is healthy, and no app fails.
    pub healthy: bool,
    /// Whether there are no problems and no failing keys.
    pub engine_healthy: bool,
    pub partitions: u16,
    pub services: Vec<Service>,
    pub clusters: Vec<Member>,
    pub apps: Tally,
    pub problems: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Service {
    pub name: String,
    pub replicas: Vec<Replica>,
    /// The partitions, or the watcher's sources, that no live replica serves.
    pub unowned: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Replica {
    pub id: String,
    pub version: String,
    pub ready: bool,
    pub concurrency: usize,
    pub owned: Vec<String>,
    /// Absent for a caller who may not get every object.
    pub keys: Option<usize>,
    pub lag: u64,
    pub queued: usize,
    pub in_flight: usize,
    pub failing: usize,
    #[schemars(with = "Vec<Value>")]
    pub failures: Vec<FailingKey>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub name: String,
    pub ready: Truth,
    pub since: Option<Time>,
    pub reason: ReasonCode,
    pub message: String,
    pub version: String,
    pub ready_nodes: Option<i32>,
    pub nodes: Option<i32>,
    pub taints: Vec<String>,
}

impl Status {
    /// Judges the services by their reports, and the clusters by their conditions.
    pub fn of(census: &Census, consumers: &[fleetwake_events::Service], clusters: Vec<Cluster>, apps: Tally) -> Self {
        let mut problems = Vec::new();
        let sources = HubShard::ALL
            .iter()
            .map(|it| it.name().to_owned())
            .chain(clusters.iter().map(|it| it.metadata.name.clone()));
        let (sources, partitions): (Vec<_>, Vec<_>) =
            (sources.collect(), (0..census.partitions).map(|number| number.to_string()).collect());
        let services = service_names(consumers).map(|name| {
            let (items, noun) =
                if name == fleetwake_watcher::NAME { (&sources, "sources") } else { (&partitions, "partitions") };
            let service = Service::of(name, census, items);
            if service.replicas.is_empty() {
                problems.push(format!("the {name} has no replica; start one with `fleetwake run {name}`"));
            } else if !service.unowned.is_empty() {
                problems.push(format!("these {noun} of the {name} have no live owner: {}", ranges(&service.unowned)));
            }
            let silent = census.silent(name);
            problems.extend((!silent.is_empty()).then(|| format!("{name} {} does not answer", some_of(&silent))));
            service
        });
        let services: Vec<_> = services.collect();
        for Report { replica, problems: own, unreachable, .. } in &census.reports {
            problems.extend(own.iter().map(|problem| format!("{replica} is not ready: {problem}")));
            problems
                .extend(unreachable.iter().map(|(member, why)| format!("{replica} cannot write to {member}: {why}")));
        }
        let clusters: Vec<_> = clusters.into_iter().map(Member::of).collect();
        problems.extend(clusters.iter().filter(|member| member.ready != Truth::True).map(Member::problem));
        let is_failing = services.iter().flat_map(|service| &service.replicas).any(|replica| replica.failing > 0);
        let engine_healthy = problems.is_empty() && !is_failing;
        let healthy = engine_healthy && apps.failing == 0;
        Self { healthy, engine_healthy, partitions: census.partitions, services, clusters, apps, problems }
    }
}

impl Service {
    fn of(name: &'static str, census: &Census, items: &[String]) -> Self {
        let replica = |(report, own): (&Report, &ServiceReport)| Replica {
            id: report.replica.clone(),
            version: report.version.clone(),
            ready: report.problems.is_empty(),
            concurrency: own.concurrency,
            owned: own.owned.clone(),
            keys: Some(own.keys),
            lag: own.lag,
            queued: own.queued,
            in_flight: own.in_flight,
            failing: own.failing,
            failures: own.failures.clone(),
        };
        let unowned = items.iter().filter(|item| census.owner(name, item).is_none()).cloned().collect();
        Self { name: name.into(), replicas: census.replicas(name).into_iter().map(replica).collect(), unowned }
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

/// One of the watcher's sources, for people.
pub(crate) fn source_name(item: &str) -> &str {
    match HubShard::named(item) {
        Some(HubShard::Authored) => "the hub",
        Some(HubShard::Bindings) => "the hub's bindings",
        Some(HubShard::Works) => "the hub's Works",
        None => item,
    }
}

/// Partitions as `0-3, 7`, or the first few of the watcher's sources.
pub fn ranges(items: &[String]) -> String {
    let Ok(numbers) = items.iter().map(|item| item.parse()).collect::<Result<Vec<u32>, _>>() else {
        return some_of(&items.iter().map(|item| source_name(item)).collect::<Vec<_>>());
    };
    let runs = numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        one => one.iter().map(u32::to_string).collect(),
    });
    if numbers.is_empty() { "nothing".to_owned() } else { runs.collect::<Vec<_>>().join(", ") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_partitions_are_shown_as_ranges() {
        let shown = |items: &[&str]| ranges(&items.iter().map(ToString::to_string).collect::<Vec<_>>());
        assert_eq!(shown(&["0", "1", "2", "7", "9", "10"]), "0-2, 7, 9-10");
        assert_eq!(shown(&[HubShard::Authored.name(), "member1"]), "the hub, member1");
        assert_eq!(shown(&[]), "nothing");
    }
}
