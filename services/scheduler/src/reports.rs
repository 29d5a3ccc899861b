//! How many replicas a binding has on a cluster, by its spec and by the member's report.

use fleetwake_schemas::{
    Binding,
    binding::{ClusterReport, Health},
};

/// The replicas that a task keeps on a cluster beyond its share. The binding reuses their capacity if it moves back.
pub fn surplus(binding: &Binding, cluster: &str) -> i64 {
    let kept = binding.spec.draining().filter(|task| task.from_cluster == cluster).find_map(|task| task.replicas);
    let running = kept.map_or(0, |kept| existing(binding, cluster).unwrap_or(0).min(kept.into()));
    if running == 0 { 0 } else { (running - share(binding, cluster).unwrap_or(0)).max(0) }
}

/// The aggregator's entry for a cluster.
pub fn report<'a>(binding: &'a Binding, cluster: &str) -> Option<&'a ClusterReport> {
    binding.status.aggregated_status.iter().find(|report| report.cluster_name == cluster)
}

/// The cluster's replicas in `spec.clusters`.
pub fn share(binding: &Binding, cluster: &str) -> Option<i64> {
    binding.spec.clusters.iter().find(|target| target.name == cluster).map(|target| target.replicas.into())
}

/// How many replicas a member has. For a kind that reports no count, a healthy copy has them all.
pub fn existing(binding: &Binding, cluster: &str) -> Option<i64> {
    let report = report(binding, cluster).filter(|report| report.applied)?;
    let counted = report.status.as_ref().and_then(|status| status["replicas"].as_i64());
    let assumed = || if report.health == Some(Health::Healthy) { share(binding, cluster).unwrap_or(0) } else { 0 };
    Some(counted.unwrap_or_else(assumed).max(0))
}
