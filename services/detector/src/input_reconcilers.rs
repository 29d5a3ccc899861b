//! Reconciles propagation policies and customizations themselves.

use fleetwake_events::{Context, Decision, Pace, Precondition, Target, View, Write, unmatchable};
use fleetwake_interpreter::check_scripts;
use fleetwake_json::Value;
use fleetwake_schemas::{
    Object, ReasonCode,
    condition::Verdict,
    kind,
    validation::{self, Remarks},
};
use serde::{Deserialize, Serialize};

use crate::claim::PolicyName;

/// Gives a policy its permanent ID, says what is wrong with it, and removes its finalizer when it is deleted.
pub fn policy(view: &View, ctx: &Context) -> Decision {
    let name = PolicyName { namespace: view.key.namespace.clone(), name: view.key.name.clone() };
    let mut decision = Decision::default();
    if let Some(error) = ctx.fleet.unreadable.get(&view.key) {
        if let Some(policy) = read_untyped(name.target(), view, &mut decision) {
            let verdict = judge(&policy, Remarks::of(&[error]), ctx, &mut decision);
            decision.write(update_metadata(&policy, &name).or(verdict));
        }
    } else if let Some(policy) = ctx.fleet.policies.get(&name.namespace, &name.name) {
        let (problems, ignored) = (validation::policy_problems(policy), validation::ignored_policy_fields(policy));
        let selectors = if problems.is_empty() { &policy.spec.resource_selectors[..] } else { &[] };
        let unmatchable = unmatchable::selectors(selectors, &name.namespace, ctx, &mut decision);
        let verdict = judge(policy, Remarks { ignored, unmatchable, ..Remarks::of(&problems) }, ctx, &mut decision);
        decision.write(update_metadata(policy, &name).or(verdict));
    }
    decision
}

/// Says which of a customization's scripts cannot be used.
pub fn customization(view: &View, ctx: &Context) -> Decision {
    let mut decision = Decision::default();
    let verdict = match ctx.fleet.unreadable.get(&view.key) {
        Some(error) => read_untyped(Target::hub(kind::CUSTOMIZATION, "", &view.key.name), view, &mut decision)
            .and_then(|object| judge(&object, Remarks::of(&[error]), ctx, &mut decision)),
        None => (ctx.fleet.customizations.get(&view.key.name))
            .and_then(|object| judge(object, Remarks::of(&check_scripts(object)), ctx, &mut decision)),
    };
    decision.write(verdict);
    decision
}

/// An input whose spec does not fit its type is not in the fleet, so it is read from the hub.
fn read_untyped(target: Target, view: &View, decision: &mut Decision) -> Option<Object<Value, Verdict>> {
    Object::deserialize(decision.read(view, target).present()?).ok()
}

fn update_metadata<Spec: Clone + Serialize>(policy: &Object<Spec, Verdict>, name: &PolicyName) -> Option<Write> {
    if policy.metadata.is_terminating() {
        return Write::set_finalizer(policy, name.finalizer(), false, "release the deleted policy");
    }
    let mut next = policy.clone();
    next.metadata.labels.insert(name.id_label().to_owned(), name.id(&policy.metadata));
    // Claims derive the same ID, so nothing waits for this.
    Write::update(policy, &next, Precondition::Version, "give the policy its permanent ID")
        .map(|write| write.paced(Pace::Soon))
}

fn judge<Spec: Clone + Serialize>(
    object: &Object<Spec, Verdict>,
    remarks: Remarks,
    ctx: &Context,
    decision: &mut Decision,
) -> Option<Write> {
    if object.metadata.is_terminating() {
        return None;
    }
    remarks.problems.iter().for_each(|problem| decision.note(ReasonCode::Invalid, problem));
    remarks.ignored.iter().for_each(|field| decision.note(ReasonCode::FieldIgnored, field.to_string()));
    for problem in &remarks.unmatchable.problems {
        decision.note(ReasonCode::NeverMatches, problem.to_string());
    }
    Write::update_status(
        object,
        &remarks.recorded_on(object, ctx.now),
        Precondition::Version,
        "say whether it is accepted",
    )
}
