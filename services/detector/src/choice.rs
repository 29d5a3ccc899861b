//! Which policy governs a template.

use std::cmp::Reverse;

use fleetwake_events::{Context, Decision, Fleet, Live, View};
use fleetwake_schemas::{
    PropagationPolicy, ReasonCode,
    json::Untyped,
    policy::Preemption,
    selector::Specificity,
    validation::{policy_problems, summary},
};
use serde_json::Value;

use crate::{claim::PolicyName, explanation, look_again, obstacle::Obstacle};

/// What becomes of a template's claim.
#[derive(Clone, Copy)]
pub enum Claim<'a> {
    By(&'a PropagationPolicy),
    /// It stays as it is recorded, because its policy cannot be used.
    Frozen,
    Nobody,
}

/// The claim, and why the binding cannot follow a policy, if it cannot.
pub struct Choice<'a> {
    pub claim: Claim<'a>,
    pub obstacle: Option<Obstacle>,
}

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

/// Keeps, moves or ends the `recorded` claim. `None` while it is unknown whether its policy exists.
pub fn choose<'a>(
    template: &Value,
    recorded: Option<&PolicyName>,
    view: &View,
    ctx: &Context<'a>,
    decision: &mut Decision,
) -> Option<Choice<'a>> {
    let contenders = contenders(ctx.fleet, template);
    if let Some(name) = recorded {
        let holder = ctx.fleet.policies.get(&name.namespace, &name.name).map(AsRef::as_ref);
        let ending = match (holder, defect(ctx.fleet, name, holder)) {
            (Some(holder), _) if holder.metadata.is_terminating() => "is being deleted",
            (Some(holder), None) if holder.specificity(template).is_none() => "no longer selects it",
            (Some(holder), defect) => return Some(defend(holder, defect, &contenders, ctx, decision)),
            (None, obstacle @ Some(_)) => return Some(Choice { claim: Claim::Frozen, obstacle }),
            (None, None) => match decision.read(view, name.target()) {
                Live::Absent => "is gone",
                Live::Unread => return None,
                Live::Present(_) => {
                    decision.note(ReasonCode::AwaitingPolicy, format!("{name} is on the hub but not yet in the log"));
                    look_again(decision, ctx);
                    return None;
                }
            },
        };
        decision.note(ReasonCode::ClaimEnded, format!("{name} {ending}"));
    }
    let Some(winner) = contenders.first() else {
        if ctx.explain {
            explanation::no_match(template, ctx.fleet, decision);
        }
        return Some(Choice { claim: Claim::Nobody, obstacle: None });
    };
    let obstacle = hindrance(ctx.fleet, winner.policy);
    if obstacle.is_none() {
        decision.note(ReasonCode::Claimed, explanation::victory(winner));
    }
    if ctx.explain {
        explanation::losers(winner.policy, &contenders, decision);
    }
    Some(Choice { claim: if obstacle.is_none() { Claim::By(winner.policy) } else { Claim::Nobody }, obstacle })
}

/// A claim is sticky: only a usable policy that asks to preempt, and outranks the holder, takes it.
fn defend<'a>(
    holder: &'a PropagationPolicy,
    defect: Option<Obstacle>,
    contenders: &[Contender<'a>],
    ctx: &Context,
    decision: &mut Decision,
) -> Choice<'a> {
    let challengers = contenders.iter().map(|contender| contender.policy);
    for challenger in challengers.filter(|c| c.spec.preemption == Preemption::Always && rank(c) > rank(holder)) {
        let Some(obstacle) = hindrance(ctx.fleet, challenger) else {
            let (winner, loser) = (PolicyName::of(challenger), PolicyName::of(holder));
            decision.note(ReasonCode::Preempted, format!("{winner} takes it from {loser}"));
            return Choice { claim: Claim::By(challenger), obstacle: None };
        };
        obstacle.note(decision);
    }
    if ctx.explain {
        let held = contenders.iter().find(|contender| std::ptr::eq(contender.policy, holder));
        held.into_iter().for_each(|held| decision.note(ReasonCode::Claimed, explanation::victory(held)));
        explanation::losers(holder, contenders, decision);
    }
    match defect {
        Some(_) => Choice { claim: Claim::Frozen, obstacle: defect },
        None => Choice { claim: Claim::By(holder), obstacle: missing_override(ctx.fleet, holder) },
    }
}

/// Any policy of the namespace outranks every cluster-wide one.
fn rank(policy: &PropagationPolicy) -> (bool, i32) {
    (!policy.metadata.namespace.is_empty(), policy.spec.priority)
}

/// Why a policy can claim nothing new.
fn hindrance(fleet: &Fleet, policy: &PropagationPolicy) -> Option<Obstacle> {
    defect(fleet, &PolicyName::of(policy), Some(policy)).or_else(|| missing_override(fleet, policy))
}

fn defect(fleet: &Fleet, name: &PolicyName, policy: Option<&PropagationPolicy>) -> Option<Obstacle> {
    let problems = match fleet.unreadable.get(&name.target().identity()) {
        Some(error) => error.clone(),
        None => summary(&policy_problems(policy?)),
    };
    (!problems.is_empty()).then(|| Obstacle::InvalidPolicy { policy: name.clone(), problems })
}

fn missing_override(fleet: &Fleet, policy: &PropagationPolicy) -> Option<Obstacle> {
    let is_missing = |name: &&String| fleet.overrides.get(&policy.metadata.namespace, name).is_none();
    let name = policy.spec.dependent_overrides.iter().find(is_missing)?.clone();
    Some(Obstacle::MissingOverride { policy: PolicyName::of(policy), name })
}
