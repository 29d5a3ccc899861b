//! Which bindings a change of the fleet concerns.

use std::collections::BTreeSet;

use fleetwake_events::{Change, Fleet, Wake, fleet::Edit, link::Link};
use fleetwake_schemas::{
    Cluster, Kind,
    condition::{self, READY},
    taint::Taint,
};

use crate::taints;

pub fn concerned(change: &Change, fleet: &Fleet) -> Vec<Wake> {
    match change {
        Change::Cluster(edit) => by_cluster(edit, fleet),
        Change::Link(edit) => by_link(edit, fleet).into_iter().chain(by_departure(edit)).collect(),
        Change::TaintPolicy(_) => vec![Wake::Tended],
        Change::PromiseExpired => vec![Wake::Waiting],
        _ => Vec::new(),
    }
}

fn by_cluster(edit: &Edit<Cluster>, fleet: &Fleet) -> Vec<Wake> {
    let standing = edit.changes(|cluster| {
        let Cluster { metadata, spec, status, .. } = cluster;
        let ready = condition::find(&status.conditions, READY).map(|ready| ready.status);
        // The automatic taint only repeats what readiness has already said.
        let automatic = taints::automatic(cluster);
        let is_news =
            |taint: &&Taint| automatic.as_ref().is_none_or(|it| it.key != taint.key || it.effect != taint.effect);
        let taints: Vec<_> = spec.taints.iter().filter(is_news).collect();
        let taints = (taints::is_paused(cluster) && !taints::is_fleet_wide(fleet), taints);
        (metadata.is_terminating(), &metadata.labels, ready, taints, &spec.provider, &spec.region, spec.all_zones())
    });
    if standing {
        // One cluster's readiness can start or end a pause, which the taints of all others show.
        let may_pause = edit.changes(Cluster::is_lost);
        return [Wake::ALL].into_iter().chain(may_pause.then_some(Wake::Tended)).collect();
    }
    let mut wakes = Vec::new();
    if let (Some(old), Some(new)) = (&edit.old, &edit.new)
        && old.status.api_enablements != new.status.api_enablements
    {
        for api in &new.status.api_enablements {
            let learnt = api.resources.iter().filter(|resource| !old.serves(&api.group_version, &resource.kind));
            let kinds = learnt.map(|resource| Kind::new(&api.group_version, &resource.kind));
            wakes.extend(kinds.map(|kind| Wake::Kind { kind, namespace: String::new() }));
        }
    }
    if edit.changes(|cluster| (&cluster.status.resource_summary, &cluster.spec.resource_models)) {
        wakes.push(Wake::Waiting);
    }
    wakes
}

/// A workload that leaves a cluster lets go of the objects that were placed with it.
fn by_departure(edit: &Edit<Link>) -> Option<Wake> {
    let old = edit.old.as_ref().filter(|old| old.pods.is_some())?;
    let policy = |link: &Link| link.pods.as_ref().map(|pods| pods.policy.clone());
    let is_as_before = edit.new.as_ref().is_some_and(|new| {
        let holders: BTreeSet<_> = new.holders().collect();
        let placed: BTreeSet<_> = new.clusters.iter().map(|target| &target.name).collect();
        policy(old) == policy(new)
            && old.holders().all(|cluster| holders.contains(cluster))
            && old.clusters.iter().all(|target| placed.contains(&target.name))
    });
    (!is_as_before).then_some(Wake::Waiting)
}

/// A workload that comes, goes or moves can open a cluster to the others of its groups.
fn by_link(edit: &Edit<Link>, fleet: &Fleet) -> Vec<Wake> {
    if !edit.changes(|link| (&link.groups, link.clusters.iter().map(|target| &target.name).collect::<BTreeSet<_>>())) {
        return Vec::new();
    }
    let mut peers = BTreeSet::new();
    for link in edit.sides() {
        for group in [&link.groups.affinity_group, &link.groups.anti_affinity_group] {
            let others = fleet.links.in_group(&link.key.namespace, group).filter(|other| other.key != link.key);
            peers.extend(others.map(|other| &other.key));
        }
    }
    peers.into_iter().cloned().map(Wake::Key).collect()
}
