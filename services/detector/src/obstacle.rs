//! What keeps a binding from following its template and policy, and how the user learns of it.

use fleetwake_events::{Decision, KubeEvent, Precondition, Target, Write};
use fleetwake_json::Value;
use fleetwake_schemas::{Binding, Condition, ReasonCode, condition, json::Untyped};

use crate::{claim::PolicyName, step::Step};

/// On a binding, present only while it is false: the binding follows its template and policy.
pub const REFRESHED: &str = "Refreshed";

/// On a dependency's binding, present only while true: the workloads that need it ask for different things.
const POLICY_CONFLICT: &str = "DependencyPolicyConflict";

/// Why a binding cannot be refreshed. While that lasts, the last good binding stays.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("{policy} is invalid: {problems}")]
    InvalidPolicy { policy: PolicyName, problems: String },
    #[error("{policy} waits for the override policy {name}, which it lists in dependentOverrides")]
    MissingOverride { policy: PolicyName, name: String },
    #[error("the PriorityClass {0} does not exist")]
    MissingPriorityClass(String),
    #[error("the template cannot be interpreted: {0}")]
    Interpreter(String),
    #[error("no policy claims the template any more, so its binding does not follow its edits")]
    NoPolicy,
}

impl Obstacle {
    fn code(&self) -> ReasonCode {
        match self {
            Self::InvalidPolicy { .. } => ReasonCode::InvalidPolicy,
            Self::MissingOverride { .. } => ReasonCode::MissingOverride,
            Self::MissingPriorityClass(_) => ReasonCode::MissingPriorityClass,
            Self::Interpreter(_) => ReasonCode::InterpreterFailed,
            Self::NoPolicy => ReasonCode::NoPolicy,
        }
    }

    /// Gives it as a reason. For a missing override policy, the key waits to be enqueued when one is created.
    pub fn note(&self, decision: &mut Decision) {
        decision.note(self.code(), self.to_string());
        decision.waiting |= matches!(self, Self::MissingOverride { .. });
    }

    /// Raises an Event about the object, along with the decision's writes.
    pub fn kube_event(&self, about: &Value, decision: &mut Decision) {
        let (uid, reason) = (about.meta("uid").to_owned(), self.code());
        decision.kube_events.push(KubeEvent { about: Target::of(about), uid, reason, message: self.to_string() });
    }
}

/// Shows the obstacle, the dependents' conflict and whole copies as conditions of the binding, while each lasts.
pub fn report(
    binding: &Binding,
    obstacle: Option<&Obstacle>,
    conflict: Option<String>,
    whole: Option<Condition>,
    step: &mut Step,
) {
    let blocked = obstacle.map(|it| Condition::new(REFRESHED, false, it.code(), it.to_string()));
    let conflict = conflict.map(|it| Condition::new(POLICY_CONFLICT, true, ReasonCode::DependencyPolicyConflict, it));
    whole.iter().for_each(|it| step.note(it.reason.clone(), &it.message));
    let wanted = [(REFRESHED, blocked), (POLICY_CONFLICT, conflict), (condition::COPIED_WHOLE, whole)];
    let stored = |kind| condition::find(&binding.status.conditions, kind);
    if wanted.iter().all(|(kind, wanted)| wanted.is_none() && stored(kind).is_none()) {
        return;
    }
    let mut next = binding.clone();
    for (kind, wanted) in wanted {
        let is_new = |new: &&Condition| {
            stored(kind).is_none_or(|old| (&old.reason, &old.message) != (&new.reason, &new.message))
        };
        if let Some(new) = wanted.as_ref().filter(is_new).filter(|_| kind != condition::COPIED_WHOLE) {
            step.decision.warn(binding, new.reason.clone(), &new.message);
        }
        condition::set_or_clear(&mut next.status.conditions, kind, wanted, step.ctx.now);
    }
    let why = "say what stands in the binding's way";
    step.decision.write(Write::update_status(binding, &next, Precondition::Version, why));
}
