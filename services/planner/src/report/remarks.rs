//! Things in a plan that are allowed, but probably not what the user meant.

use std::collections::BTreeSet;

use fleetwake_schemas::validation;

use super::table::strategy;
use crate::{
    Plan,
    outcome::policy_title,
    text::{some_of, title},
};

pub fn of(plan: &Plan) -> Vec<String> {
    let Some(fleet) = plan.world.fleet() else { return Vec::new() };
    let mut remarks = Vec::new();

    let unmeasured = fleet.clusters.iter().filter(|(_, cluster)| cluster.status.resource_summary.is_none());
    let unmeasured: Vec<_> = unmeasured.map(|(name, _)| name).collect();
    let mut bindings = plan.outcomes.values().filter_map(|outcome| outcome.binding()).map(|binding| binding.spec);
    if !unmeasured.is_empty()
        && bindings
            .any(|spec| spec.placement.iter().any(|rules| strategy(rules, spec.is_workload()).ends_with("capacity")))
    {
        remarks.push(format!(
            "A policy divides by free capacity, which these Clusters do not report: {}. Give each a \
             status.resourceSummary.allocatable, such as {{cpu: 64, memory: 256Gi, pods: 440}}.",
            some_of(&unmeasured)
        ));
    }
    if plan.baseline.is_some() {
        return remarks;
    }

    let claimants: BTreeSet<_> = plan.outcomes.values().filter_map(|outcome| outcome.claimant()).collect();
    let mut idle = Vec::new();
    for policy in fleet.policies.iter() {
        let id = (policy.metadata.namespace.clone(), policy.metadata.name.clone());
        let ignored = validation::ignored_policy_fields(policy).into_iter();
        remarks.extend(ignored.map(|problem| format!("{}: {}: {}", policy_title(&id), problem.field, problem.message)));
        idle.extend((!claimants.contains(&id)).then(|| title(&policy.kind, &id.0, &id.1)));
    }
    remarks.extend((!idle.is_empty()).then(|| format!("These policies claim nothing: {}.", some_of(&idle))));
    remarks
}
