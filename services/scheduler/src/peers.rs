//! The workloads that a binding must run with, or apart from.

use std::collections::BTreeMap;

use fleetwake_events::Fleet;
use fleetwake_schemas::{Binding, Reference, binding::AffinityGroups};
use serde::{Deserialize, Serialize};

/// Another workload of the same group, and where it is or is about to be.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Peer {
    pub name: String,
    pub apart: bool,
    clusters: Vec<String>,
}

impl Peer {
    /// The binding's peers that have been placed.
    pub fn all_of(binding: &Binding, fleet: &Fleet) -> Vec<Self> {
        let mut peers = Self::in_group(binding, fleet, false, |groups| &groups.affinity_group);
        peers.extend(Self::in_group(binding, fleet, true, |groups| &groups.anti_affinity_group));
        peers
    }

    /// Whether it keeps the binding out of this cluster.
    pub fn rules_out(&self, cluster: &str) -> bool {
        self.clusters.iter().any(|name| name == cluster) == self.apart
    }

    fn in_group(binding: &Binding, fleet: &Fleet, apart: bool, group: fn(&AffinityGroups) -> &String) -> Vec<Self> {
        let (mine, namespace) = (group(&binding.spec.workload_affinity_groups), &binding.metadata.namespace);
        if mine.is_empty() {
            return Vec::new();
        }
        let mut placed: BTreeMap<&Reference, Vec<String>> = BTreeMap::new();
        for summary in fleet.summaries.in_group(namespace, mine).filter(|summary| group(&summary.groups) == mine) {
            placed.insert(&summary.key, summary.clusters.iter().map(|target| target.name.clone()).collect());
        }
        // A reservation is newer than the binding summary, so it wins. Anti-affinity avoids the clusters of both.
        for reservation in
            fleet.reservations.grouped_in(namespace).filter(|reservation| group(&reservation.groups) == mine)
        {
            let clusters = placed.entry(&reservation.key).or_default();
            clusters.retain(|_| apart);
            clusters.extend(reservation.taken.keys().cloned());
        }
        placed.remove(&binding.reference());
        let placed = placed.into_iter().filter(|(_, clusters)| !clusters.is_empty());
        placed.map(|(key, clusters)| Self { name: format!("{} {}", key.kind, key.name), apart, clusters }).collect()
    }
}
