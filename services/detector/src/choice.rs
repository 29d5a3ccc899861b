//! Which policy governs a template.

use fleetwake_events::{Context, Decision, Fleet, Live};
use fleetwake_json::Value;
use fleetwake_schemas::{
    PropagationPolicy, ReasonCode,
    policy::Preemption,
    validation::{policy_problems, summary},
};

use crate::{
    claim::PolicyName,
    contenders::{Contender, contenders, rank},
    explanation,
    obstacle::Obstacle,
    step::Step,
};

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

/// Keeps, moves or ends the `recorded` claim. `None` while it is unknown whether its policy exists.
pub fn choose<'a>(template: &Value, recorded: Option<&PolicyName>, step: &mut Step<'a>) -> Option<Choice<'a>> {
    let ctx = step.ctx;
    let contenders = contenders(ctx.fleet, template);
    if let Some(name) = recorded {
        let holder = ctx.fleet.policies.get(&name.namespace, &name.name).map(AsRef::as_ref);
        let ending = match (holder, defect(ctx.fleet, name, holder)) {
            (Some(holder), _) if holder.metadata.is_terminating() => "is being deleted",
            (Some(holder), None) if holder.specificity(template).is_none() => "no longer selects it",
            (Some(holder), defect) => return Some(defend(holder, defect, &contenders, ctx, &mut step.decision)),
            (None, obstacle @ Some(_)) => return Some(Choice { claim: Claim::Frozen, obstacle }),
            (None, None) => match step.read(name.target()) {
                Live::Absent => "is gone",
                Live::Unread => return None,
                Live::Present(_) => {
                    step.note(ReasonCode::AwaitingPolicy, format!("{name} is on the hub but not yet in the log"));
                    step.look_again();
                    return None;
                }
            },
        };
        step.note(ReasonCode::ClaimEnded, format!("{name} {ending}"));
    }
    let Some(winner) = contenders.first() else {
        if ctx.explain {
            explanation::no_match(template, ctx.fleet, &mut step.decision);
        }
        return Some(Choice { claim: Claim::Nobody, obstacle: None });
    };
    let obstacle = hindrance(ctx.fleet, winner.policy);
    if obstacle.is_none() {
        step.note(ReasonCode::Claimed, explanation::victory(winner));
    }
    if ctx.explain {
        explanation::losers(winner.policy, &contenders, &mut step.decision);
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
