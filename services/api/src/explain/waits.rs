//! What an object is still waiting for.

use std::collections::BTreeSet;

use fleetwake_events::sync_status::HubShard;
use fleetwake_events::{Decision, Pace, Reason, Role, Write};
use fleetwake_schemas::{
    ReasonCode,
    condition::{self, READY, Truth},
};
use fleetwake_watcher::NAME as WATCHER;

use super::{evidence::Evidence, result::ServiceResult};
use crate::census::Census;

fn reason(code: ReasonCode, cluster: Option<&str>, message: String) -> Reason {
    Reason { code, cluster: cluster.map(str::to_owned), message }
}

/// The writes that a service has yet to send, and the waits that it names.
pub(super) fn of_decision(service: &str, cluster: Option<&str>, decision: &Decision) -> Vec<Reason> {
    let pending = decision.writes.iter().map(|Write { target, action, pace, why, .. }| {
        let verb = action.verb().replace("status", "update the status of");
        let why = why.replace(&target.to_string(), "it");
        let turn = if *pace == Pace::Eviction { ", under the eviction rate limit" } else { "" };
        reason(ReasonCode::WritePending, cluster, format!("the {service} has yet to {verb} {target}{turn}: {why}"))
    });
    let named = decision.reasons.iter().filter(|reason| reason.code.is_waiting());
    pending.chain(named.cloned()).collect()
}

/// What is wrong with the services and clusters that this key passes through.
pub(super) fn on_services(
    evidence: &Evidence,
    census: Result<&Census, &anyhow::Error>,
    services: &[ServiceResult],
) -> Vec<Reason> {
    let clusters: BTreeSet<_> = evidence.in_role(Role::Work).map(|(cluster, _)| cluster).collect();
    let mut waits = Vec::new();
    for name in &clusters {
        let ready =
            evidence.engine.fleet().clusters.get(*name).and_then(|it| condition::find(&it.status.conditions, READY));
        let unready = ready.filter(|ready| ready.status != Truth::True);
        waits.extend(unready.map(|ready| reason(ReasonCode::ClusterNotReady, Some(name), ready.message.clone())));
    }
    let census = match census {
        Ok(census) => census,
        Err(error) => {
            let message = format!("this is read from the API servers, and says nothing of the services: {error:#}");
            waits.push(reason(ReasonCode::LogUnavailable, None, message));
            return waits;
        }
    };
    if evidence.is_log_behind {
        let message = "the watcher has yet to publish the template's latest change".to_owned();
        waits.push(reason(ReasonCode::LogBehind, None, message));
    }
    let (key, partition) = (evidence.key.to_string(), evidence.key.hash().partition(census.partitions).to_string());
    let sources =
        HubShard::ALL.map(HubShard::name).into_iter().chain(clusters.iter().copied()).map(|source| (WATCHER, source));
    for (service, item) in sources.chain(services.iter().map(|told| (told.service.as_str(), partition.as_str()))) {
        let Some((report, own)) = census.owner(service, item) else {
            waits.push(unowned(census, service, item));
            continue;
        };
        for problem in &report.problems {
            let message = format!("{} is not ready: {problem}", report.replica);
            waits.push(reason(ReasonCode::ReplicaNotReady, None, message));
        }
        for (member, why) in report.unreachable.iter().filter(|(member, _)| clusters.contains(member.as_str())) {
            let message = format!("the executor cannot write to it: {why}");
            waits.push(reason(ReasonCode::MemberUnreachable, Some(member), message));
        }
        for failure in own.failures.iter().filter(|failure| failure.key == key) {
            let message = format!("the {service} retries: {}", failure.error);
            waits.push(reason(ReasonCode::Failing, failure.cluster.as_deref(), message));
        }
    }
    // One process can run several services, and a watcher follows several sources.
    let mut told = BTreeSet::new();
    waits.retain(|wait| told.insert((wait.cluster.clone(), wait.message.clone())));
    waits
}

/// Why no live replica serves a partition, or for the watcher a source.
fn unowned(census: &Census, service: &str, item: &str) -> Reason {
    if census.replicas(service).is_empty() {
        return reason(ReasonCode::NoReplica, None, format!("the {service} has no replica"));
    }
    let (cluster, message) = match item {
        shard if HubShard::named(shard).is_some() => {
            (None, format!("no live watcher follows {}", crate::status::source_name(shard)))
        }
        member if service == WATCHER => (Some(member), "no live watcher follows it".to_owned()),
        _ => (None, format!("no live {service} owns partition {item}, which holds this key")),
    };
    reason(ReasonCode::NoOwner, cluster, message)
}
