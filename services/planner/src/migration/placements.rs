//! Which placements Karmada's scheduler would change as it starts.

use std::collections::BTreeSet;

use fleetwake_schemas::{
    Binding, Cluster, ReasonCode,
    condition::{self, SCHEDULED},
    placement::{Placement, SpreadField},
    policy::claimant,
};

use super::Finding;
use crate::{outcome::key_title, text::some_of};

pub fn findings(binding: &Binding, clusters: &[Cluster]) -> Vec<Finding> {
    let (spec, object) = (&binding.spec, key_title(&binding.reference()));
    let mut found = Vec::new();
    if spec.draining().any(|task| task.suppress_deletion.is_none()) {
        let message = "Karmada ends an eviction on a timer, even if the replacement is not healthy";
        found.push(Finding::blocker(ReasonCode::EvictionUnderWay, &object, message));
    }
    let is_scheduled = claimant(&binding.metadata).is_some() && !spec.suspension.scheduling;
    let Some(placement) = spec.placement.clone().filter(|_| is_scheduled).map(Placement::with_defaults) else {
        return found;
    };
    let is_divided = placement.is_divided() && spec.is_workload();
    let is_recomputed = !is_divided || is_due(binding, &placement);
    let idle = spec.clusters.iter().filter(|target| spec.is_workload() && target.replicas == 0);
    let idle: Vec<_> = idle.map(|target| &target.name).collect();
    if !idle.is_empty() && spec.components.is_empty() {
        let when = if is_recomputed { "as it starts" } else { "when it next schedules it" };
        let message = format!("Karmada deletes the copy with no replicas on {} {when}", some_of(&idle));
        found.push(Finding { blocks: is_recomputed, ..Finding::note(ReasonCode::ZeroReplicas, &object, message) });
    } else if is_recomputed && let Some((code, message)) = change(binding, &placement, clusters, is_divided) {
        found.push(Finding::blocker(code, &object, message));
    } else if !placement.spread_constraints.is_empty() {
        let message = "Karmada keeps the placement for now, but does not hold later ones to the spread constraints";
        found.push(Finding::note(ReasonCode::SpreadNotKept, &object, message));
    }
    found
}

/// Whether Karmada would divide the replicas again.
fn is_due(binding: &Binding, placement: &Placement) -> bool {
    let (spec, last) = (&binding.spec, binding.status.last_scheduled_time);
    let placed: i64 = spec.clusters.iter().map(|target| i64::from(target.replicas)).sum();
    binding.applied_placement().as_ref() != Some(placement)
        || placed != i64::from(spec.replicas)
        || (last.is_some() && spec.reschedule_triggered_at > last)
}

/// How Karmada's result would differ from the clusters that the binding has.
fn change(
    binding: &Binding,
    placement: &Placement,
    clusters: &[Cluster],
    is_divided: bool,
) -> Option<(ReasonCode, String)> {
    let current: BTreeSet<_> = binding.spec.clusters.iter().map(|target| target.name.as_str()).collect();
    let feasible = clusters.iter().filter(|cluster| passes(cluster, binding, placement, &current));
    let feasible: BTreeSet<_> = feasible.map(|cluster| cluster.metadata.name.as_str()).collect();
    let recomputed = |message: String| Some((ReasonCode::Rescheduled, message));
    if feasible.is_empty() {
        let message = "no cluster fits, so Karmada would delete its running copies";
        return (!current.is_empty()).then(|| (ReasonCode::PlacementEmptied, message.to_owned()));
    }
    if is_divided {
        let is_stuck = current.is_empty() && !condition::is_true(&binding.status.conditions, SCHEDULED);
        return recomputed("its shares do not answer its spec, so Karmada would divide it again".into())
            .filter(|_| !is_stuck);
    }
    let rule = |field| placement.spread_constraints.iter().find(|rule| rule.spread_by_field == Some(field));
    if rule(SpreadField::Region).is_some() && feasible != current {
        return recomputed("Karmada chooses its regions again, by other rules".into());
    }
    let count = match rule(SpreadField::Cluster) {
        _ if placement.spread_constraints.is_empty() => feasible.len(),
        Some(rule) if rule.max_groups > 0 && feasible.len() as i64 >= rule.min_groups => {
            feasible.len().min(rule.max_groups as usize)
        }
        // Karmada fails on such constraints, and leaves the clusters as they are.
        _ => return None,
    };
    let message = format!("Karmada would place it on {count} of {}", some_of(&Vec::from_iter(&feasible)));
    recomputed(message).filter(|_| current.len() != count || !current.is_subset(&feasible))
}

/// Karmada's filters. A cluster that holds a copy is exempt from those on APIs and taints.
fn passes(cluster: &Cluster, binding: &Binding, placement: &Placement, current: &BTreeSet<&str>) -> bool {
    let (name, spec, terms) = (cluster.metadata.name.as_str(), &binding.spec, &placement.cluster_affinities);
    let term = terms.iter().find(|term| term.affinity_name == binding.status.scheduler_observing_affinity_name);
    let affinity = placement.cluster_affinity.as_ref().or(term.or(terms.first()).map(|term| &term.clusters));
    let is_tolerated = |taint| placement.cluster_tolerations.iter().any(|toleration| toleration.tolerates(taint));
    let is_open =
        cluster.serves(&spec.resource.api_version, &spec.resource.kind) && cluster.spec.taints.iter().all(is_tolerated);
    !cluster.metadata.is_terminating()
        && affinity.is_none_or(|affinity| affinity.matches(cluster))
        && spec.graceful_eviction_tasks.iter().all(|task| task.from_cluster != name)
        && (is_open || current.contains(name))
}
