//! What ties a workload to the objects around it that it does not refer to, such as its Service and its disruption budget.

use std::collections::BTreeMap;

use fleetwake_events::Fleet;
use fleetwake_interpreter::lifecycle::{pod_labels, runs_pods};
use fleetwake_schemas::{
    Binding, PropagationPolicy, Reference,
    json::to_json,
    keys::annotation,
    kind::DISRUPTION_BUDGET,
    selector::{LabelSelector, ResourceSelector},
};
use serde::Deserialize;
use serde_json::{Value, json};

/// Records a workload's pod labels where another object may have to know of it. That gives its binding a link.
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

/// Records on a PodDisruptionBudget's binding how the pods that it guards are divided.
pub fn record_shares(binding: &mut Binding, template: &Value, fleet: &Fleet) {
    if !DISRUPTION_BUDGET.describes(template) {
        return;
    }
    let selector = LabelSelector::deserialize(&template["spec"]["selector"]).ok();
    let guarded = fleet.links.divided_in(&binding.metadata.namespace).filter(|link| {
        let both = selector.as_ref().zip(link.pods.as_ref());
        both.is_some_and(|(selector, pods)| selector.matches(|key| pods.labels.get(key).map(String::as_str)))
    });
    let mut shares = BTreeMap::<&str, i32>::new();
    for target in guarded.flat_map(|link| &link.clusters).filter(|target| target.replicas > 0) {
        let pods = shares.entry(&target.name).or_default();
        *pods = pods.saturating_add(target.replicas);
    }
    binding.metadata.annotate(annotation::POD_SHARES, (!shares.is_empty()).then(|| to_json(&shares).to_string()));
}

/// Whether any policy can propagate a PodDisruptionBudget of this namespace.
pub fn may_have_budgets(fleet: &Fleet, namespace: &str) -> bool {
    [namespace, ""].iter().any(|scope| fleet.policies.selects_kind(scope, &DISRUPTION_BUDGET.kind))
}
