//! Why each policy did or did not get a template, for a person who asks.

use std::collections::BTreeSet;

use fleetwake_events::{Decision, Fleet};
use fleetwake_json::Value;
use fleetwake_schemas::{
    PropagationPolicy, ReasonCode,
    json::Untyped,
    policy::Preemption,
    selector::{ResourceSelector, Specificity, names_version},
    wildcard,
};

use crate::{
    claim::PolicyName,
    contenders::{Contender, candidates},
};

const MAX_NEAR_MISSES: usize = 5;
/// How many policies of a scope are searched for near misses, which keeps a plan of a large fleet linear.
const MAX_SEARCHED: usize = 500;

/// How the policy that has the claim selects the template.
pub fn victory(winner: &Contender) -> String {
    let (name, priority) = (PolicyName::of(winner.policy), winner.policy.spec.priority);
    format!("{name} selects it by {} with priority {priority}", means(winner.specificity))
}

/// Says why each of the other contenders, which are in order of rank, does not have the claim.
pub fn losers(winner: &PropagationPolicy, contenders: &[Contender], decision: &mut Decision) {
    let Some(place) = contenders.iter().position(|contender| std::ptr::eq(contender.policy, winner)) else { return };
    for better in &contenders[..place] {
        let why = match better.policy.spec.preemption {
            Preemption::Never => "a claim stays with its policy unless another has preemption: Always",
            Preemption::Always => "only a usable policy of higher priority or narrower scope preempts",
        };
        let message = format!("{} would win a new template, but {why}", PolicyName::of(better.policy));
        decision.note(ReasonCode::PolicyLost, message);
    }
    let won = &contenders[place];
    for Contender { policy, specificity } in &contenders[place + 1..] {
        let why = if policy.metadata.namespace != winner.metadata.namespace {
            "a policy of the namespace beats every cluster-wide one".to_owned()
        } else if policy.spec.priority != winner.spec.priority {
            format!("its priority {} is below {}", policy.spec.priority, winner.spec.priority)
        } else if *specificity != won.specificity {
            format!("selecting by {} beats selecting by {}", means(won.specificity), means(*specificity))
        } else {
            format!("they tie, and the name {} sorts first", winner.metadata.name)
        };
        decision.note(ReasonCode::PolicyLost, format!("{} selects it too, but {why}", PolicyName::of(policy)));
    }
}

/// Says that no policy selects the template, and which ones nearly do.
pub fn no_match(template: &Value, fleet: &Fleet, decision: &mut Decision) {
    decision.note(ReasonCode::NoPolicy, "no propagation policy selects it");
    let namespace = template.meta("namespace");
    let in_reach = [namespace, ""].into_iter().flat_map(|scope| fleet.policies.within(scope).take(MAX_SEARCHED));
    let nearby = candidates(fleet, template).chain(in_reach.map(AsRef::as_ref)).filter_map(|policy| {
        let selectors = &policy.spec.resource_selectors;
        Some((policy, selectors.iter().find_map(|selector| objection(policy, selector, template))?))
    });
    let names_it = |s: &ResourceSelector| s.name == template.meta("name") && s.kind == template.kind();
    let elsewhere = (fleet.policies.iter().take(MAX_SEARCHED))
        .filter(|policy| !["", namespace].contains(&policy.metadata.namespace.as_str()))
        .filter(|policy| policy.spec.resource_selectors.iter().any(names_it))
        .map(|policy| (policy.as_ref(), "reaches only its own namespace".to_owned()));
    let mut told = BTreeSet::new();
    let misses = nearby.chain(elsewhere).map(|(policy, why)| format!("{} {why}", PolicyName::of(policy)));
    for miss in misses.filter(|miss| told.insert(miss.clone())).take(MAX_NEAR_MISSES) {
        decision.note(ReasonCode::NearMiss, miss);
    }
}

/// What keeps a selector for the template's kind and name from matching.
fn objection(policy: &PropagationPolicy, selector: &ResourceSelector, template: &Value) -> Option<String> {
    if !selector.covers_kind(template.kind()) || !["", template.meta("name")].contains(&selector.name.as_str()) {
        None
    } else if policy.metadata.is_terminating() {
        Some("is being deleted".to_owned())
    } else if let Some(exempt) = wildcard::exemption(template).filter(|_| selector.is_wildcard()) {
        Some(format!("has a wildcard, which never takes {exempt}"))
    } else if !selector.is_wildcard() && !names_version(&selector.api_version, template.api_version()) {
        Some(format!("selects apiVersion {}, not {}", selector.api_version, template.api_version()))
    } else if !["", template.meta("namespace")].contains(&selector.namespace.as_str()) {
        Some(format!("selects only in the namespace {}", selector.namespace))
    } else {
        let labels = selector.label_selector.as_ref()?;
        let unequal = labels.match_labels.iter().find(|(key, value)| template.label(key) != Some(value));
        unequal.map(|(key, value)| format!("needs the label {key}={value}")).or_else(|| {
            let failed = labels.match_expressions.iter().find(|test| !test.holds(template.label(&test.key)))?;
            Some(format!("needs the label {} to satisfy {} {:?}", failed.key, failed.operator, failed.values))
        })
    }
}

fn means(specificity: Specificity) -> &'static str {
    match specificity {
        Specificity::Name => "name",
        Specificity::Labels => "labels",
        Specificity::Kind => "kind",
        Specificity::Wildcard => "a wildcard",
    }
}
