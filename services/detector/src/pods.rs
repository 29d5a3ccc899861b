//! What ties a workload to objects that are placed by a policy rather than for it, such as its Service or ConfigMap.

use std::collections::{BTreeMap, BTreeSet};

use fleetwake_events::Fleet;
use fleetwake_interpreter::{
    Interpreter,
    lifecycle::{pod_labels, runs_pods},
};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    Binding, PropagationPolicy, Reference,
    json::to_json,
    keys::annotation,
    kind::DISRUPTION_BUDGET,
    placement::{DivisionPreference, Placement},
    selector::{LabelSelector, ResourceSelector},
};
use serde::Deserialize;

/// Even with the longest names, this many fit in the 256 KiB that a binding's annotations may take.
const MAX_USERS: usize = 400;

/// Records a workload's pod labels where another object may need them. That makes its binding get a binding summary.
pub fn record_labels(binding: &mut Binding, policy: &PropagationPolicy, template: &Value, fleet: &Fleet) {
    let key = Reference::of(template);
    let is_companion = |selector: &ResourceSelector| {
        selector.kind != key.kind && !runs_pods(&Reference::new(&selector.api_version, &selector.kind, "", ""))
    };
    let matters = !key.namespace.is_empty()
        && (binding.spec.is_workload() || runs_pods(&key))
        && (policy.spec.resource_selectors.iter().any(is_companion)
            || (policy.spec.placement.is_divided() && may_have_budgets(fleet, &key.namespace)));
    let labels = matters.then(|| Some(pod_labels(template)).filter(|it| it.is_object()).cloned().unwrap_or(json!({})));
    binding.metadata.annotate(annotation::POD_LABELS, labels.map(|labels| labels.to_string()));
}

/// Records what the scheduler must know of a workload's pods beyond their requirements, where capacity can place it.
pub fn record_rules(binding: &mut Binding, template: &Value, fleet: &Fleet) {
    let spec = &binding.spec;
    let matters = spec.is_placed_whole() || (spec.is_workload() && spec.placement.as_ref().is_some_and(uses_capacity));
    let rules = if matters { Interpreter::new(fleet).pod_rules(template) } else { Vec::new() };
    binding.metadata.annotate(annotation::POD_RULES, (!rules.is_empty()).then(|| to_json(&rules).to_string()));
}

fn uses_capacity(placement: &Placement) -> bool {
    let divides_by_it = placement.replica_scheduling.as_ref().is_some_and(|rule| {
        rule.replica_division_preference == Some(DivisionPreference::Aggregated)
            || rule.weight_preference.as_ref().is_some_and(|by| by.dynamic_weight.is_some())
    });
    divides_by_it
        || !placement.spread_constraints.is_empty()
        || placement.cluster_affinities.iter().any(|term| !term.overflow_affinities.is_empty())
}

/// Records what a workload refers to where its policy places such objects itself, as one for a whole chart does.
pub fn record_uses(binding: &mut Binding, policy: &PropagationPolicy, template: &Value, fleet: &Fleet) {
    let matters = !binding.spec.propagate_deps && binding.metadata.annotation(annotation::POD_LABELS).is_some();
    // The policy has not asked for dependencies, so a script that cannot find them is no obstacle.
    let mut uses =
        if matters { Interpreter::new(fleet).dependencies(template).unwrap_or_default() } else { Vec::new() };
    uses.retain(|used| policy.spec.resource_selectors.iter().any(|selector| selector.covers_kind(&used.kind)));
    binding.metadata.annotate(annotation::USES, (!uses.is_empty()).then(|| to_json(&uses).to_string()));
}

/// Records the workloads that use an object. One stays on record after it has stopped, since its old pods may not have.
pub fn record_users(binding: &mut Binding, template: &Value, fleet: &Fleet) {
    let mut users: BTreeSet<Reference> = binding.metadata.parsed(annotation::USED_BY).unwrap_or_default();
    users.retain(|user| fleet.summaries.get(user).is_some());
    users.extend(fleet.summaries.using(template).into_iter().map(|summary| summary.key.clone()));
    let users: Vec<_> = users.into_iter().take(MAX_USERS).collect();
    binding.metadata.annotate(annotation::USED_BY, (!users.is_empty()).then(|| to_json(&users).to_string()));
}

/// Records on a PodDisruptionBudget's binding how the pods that it guards are divided.
pub fn record_shares(binding: &mut Binding, template: &Value, fleet: &Fleet) {
    if !DISRUPTION_BUDGET.describes(template) {
        return;
    }
    let selector = LabelSelector::deserialize(&template["spec"]["selector"]).ok();
    let guarded = fleet.summaries.divided_in(&binding.metadata.namespace).filter(|summary| {
        let both = selector.as_ref().zip(summary.pods.as_ref());
        both.is_some_and(|(selector, pods)| selector.matches(|key| pods.labels.get(key).map(String::as_str)))
    });
    let mut shares = BTreeMap::<&str, i32>::new();
    for target in guarded.flat_map(|summary| &summary.clusters).filter(|target| target.replicas > 0) {
        let pods = shares.entry(&target.name).or_default();
        *pods = pods.saturating_add(target.replicas);
    }
    binding.metadata.annotate(annotation::POD_SHARES, (!shares.is_empty()).then(|| to_json(&shares).to_string()));
}

/// Whether any policy can propagate a PodDisruptionBudget of this namespace.
pub fn may_have_budgets(fleet: &Fleet, namespace: &str) -> bool {
    [namespace, ""].iter().any(|scope| fleet.policies.selects_kind(scope, &DISRUPTION_BUDGET.kind))
}
