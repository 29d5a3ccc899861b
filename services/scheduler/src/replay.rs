//! Deciding a placement again from its recorded inputs.

use std::{borrow::Cow, sync::Arc};

use fleetwake_events::{
    Context, Decision, Fleet, Settings, Target, View, reservation::Reservation, sync_status::SyncStatuses,
};
use fleetwake_json::Value;
use fleetwake_schemas::{
    Binding, Cluster, Condition, Meta, Quantity, ReasonCode, Resources, Time,
    cluster::{ApiEnablement, ApiResource, ClusterSpec, ResourceSummary},
    condition::READY,
    kind,
};

use crate::{
    capacity::{self, Gauge},
    inputs::{Inputs, Member, SOUND, VERSION},
    step,
};

/// Recorded inputs that this release cannot read.
#[derive(Debug, thiserror::Error)]
pub enum Unreplayable {
    #[error("the record is not one of scheduling inputs in a version up to {VERSION}")]
    Version,
    #[error("the recorded inputs are damaged: {0}")]
    Damaged(#[from] serde_json::Error),
}

/// Decides again from a decision's [`inputs`](Decision::inputs), with every reason.
pub fn replay(inputs: &Value) -> Result<Decision, Unreplayable> {
    let is_known = matches!(inputs["v"].as_u64(), Some(1..=VERSION));
    let text = inputs["json"].as_str().filter(|_| is_known).ok_or(Unreplayable::Version)?;
    let Inputs { now, binding, peers, holders, overdue, own_reservation, clusters } = serde_json::from_str(text)?;
    let mut fleet = Fleet::default();
    let needs = Gauge::new(&binding, &fleet).needs;
    let mut to_others = Reservation::default();
    for mut member in clusters {
        if let Some(free) = member.free {
            let own =
                own_reservation.as_ref().map_or(0, |own| capacity::outstanding(own, &binding, &needs, &member.name));
            member.unused = needs.values().map(|need| (*need * free.saturating_add(own)).nanos()).collect();
        }
        to_others.taken.insert(member.name.to_string(), amounts(&needs, &member.reserved));
        fleet.clusters.insert(member.name.to_string(), Arc::new(cluster_of(member, &binding, &needs)));
    }
    // The binding's own reservation goes first, since it was admitted once and must be again.
    for reservation in own_reservation.map(Cow::into_owned).into_iter().chain([to_others]) {
        fleet.reservations.offer(reservation);
    }
    let mut view = View { key: binding.reference(), ..View::default() };
    let draining = binding.spec.graceful_eviction_tasks.iter().map(|task| &task.from_cluster);
    let named = binding.spec.clusters.iter().map(|target| &target.name).chain(draining);
    view.live.extend(named.map(|name| (Target::hub(kind::CLUSTER, "", name), None)));
    let settings = Settings { scheduler_name: binding.spec.scheduler().to_owned(), ..Settings::default() };
    let ctx =
        Context { fleet: &fleet, sync_statuses: &SyncStatuses::default(), settings: &settings, now, explain: true };
    Ok(step::decide_among(&view, &binding, &peers, holders.map(Cow::into_owned), Some(overdue), &ctx, true))
}

fn amounts(needs: &Resources, nanos: &[i128]) -> Resources {
    let quantity = |nanos: &i128| format!("{nanos}n").parse::<Quantity>().unwrap_or_default();
    needs.keys().cloned().zip(nanos.iter().map(quantity)).collect()
}

fn cluster_of(member: Member, binding: &Binding, needs: &Resources) -> Cluster {
    let trouble = member.trouble.unwrap_or(SOUND);
    let (provider, region, zones) = member.whereabouts.unwrap_or_default();
    let (models, grades) = member.model.unwrap_or_default();
    let metadata = Meta {
        labels: member.labels.into_iter().map(|(key, value)| (key.into_owned(), value.into_owned())).collect(),
        deletion_timestamp: trouble.deleted.then(Time::default),
        ..Meta::named("", &member.name)
    };
    let spec = ClusterSpec {
        provider: provider.into_owned(),
        region: region.into_owned(),
        zones: zones.into_owned(),
        taints: member.taints.into_owned(),
        resource_models: models,
        ..ClusterSpec::default()
    };
    let mut cluster = Cluster::new(&kind::CLUSTER, metadata, spec);
    let (status, bound) = (&mut cluster.status, &binding.spec.resource);
    status.conditions.extend(trouble.ready.map(|status| Condition {
        status,
        last_transition_time: member.returned,
        ..Condition::new(READY, true, ReasonCode::default(), "")
    }));
    status.api_enablements.extend(trouble.serves.then(|| ApiEnablement {
        group_version: binding.shared_versions().pop().unwrap_or_default(),
        resources: vec![ApiResource { kind: bound.kind.clone(), ..ApiResource::default() }],
        ..ApiEnablement::default()
    }));
    status.resource_summary = Some(ResourceSummary {
        allocatable: amounts(needs, &member.unused),
        allocatable_modelings: grades,
        ..ResourceSummary::default()
    });
    cluster
}
