//! The policies that select a template, in order of rank.

use std::cmp::Reverse;

use fleetwake_events::Fleet;
use fleetwake_json::Value;
use fleetwake_schemas::{PropagationPolicy, json::Untyped, selector::Specificity};

/// A policy that selects the template.
pub struct Contender<'a> {
    pub policy: &'a PropagationPolicy,
    pub specificity: Specificity,
}

/// The policies that select the template, best first.
pub fn contenders<'a>(fleet: &'a Fleet, template: &Value) -> Vec<Contender<'a>> {
    let mut found: Vec<_> = candidates(fleet, template)
        .filter(|policy| !policy.metadata.is_terminating())
        .filter_map(|policy| Some(Contender { policy, specificity: policy.specificity(template)? }))
        .collect();
    found.sort_by_key(|c| (Reverse((rank(c.policy), c.specificity)), &c.policy.metadata.name));
    found
}

/// The policies of both scopes that may select the template.
pub fn candidates<'a>(fleet: &'a Fleet, template: &Value) -> impl Iterator<Item = &'a PropagationPolicy> + use<'a> {
    let namespace = template.meta("namespace");
    let local = if namespace.is_empty() { Vec::new() } else { fleet.policies.candidates(namespace, template) };
    local.into_iter().chain(fleet.policies.candidates("", template)).map(AsRef::as_ref)
}

/// Any policy of the namespace outranks every cluster-wide one.
pub fn rank(policy: &PropagationPolicy) -> (bool, i32) {
    (!policy.metadata.namespace.is_empty(), policy.spec.priority)
}
