//! What keeps a binding from following its template and policy, and how the user learns of it.

use fleetwake_events::{Alert, Decision, Guard, Target, Write};
use fleetwake_schemas::{
    Binding, Condition, condition,
    json::{Untyped, to_json},
};
use jiff::Timestamp;
use serde_json::Value;

use crate::claim::PolicyName;

/// On a binding, present only while it is false: the binding follows its template and policy.
pub const REFRESHED: &str = "Refreshed";

/// While there is one, the last good binding stays.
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
    fn code(&self) -> &'static str {
        match self {
            Self::InvalidPolicy { .. } => "InvalidPolicy",
            Self::MissingOverride { .. } => "MissingOverride",
            Self::MissingPriorityClass(_) => "MissingPriorityClass",
            Self::Interpreter(_) => "InterpreterFailed",
            Self::NoPolicy => "NoPolicy",
        }
    }

    /// Gives it as a reason, and asks to be woken by its cure.
    pub fn note(&self, decision: &mut Decision) {
        decision.note(self.code(), self.to_string());
        decision.waiting |= matches!(self, Self::MissingOverride { .. });
    }

    /// Raises an Event about the object, along with the decision's writes.
    pub fn alert(&self, about: &Value, decision: &mut Decision) {
        let (uid, reason) = (about.meta("uid").to_owned(), self.code().to_owned());
        decision.alerts.push(Alert { about: Target::of(about), uid, reason, message: self.to_string() });
    }
}

/// Shows the obstacle as a condition of the binding, or removes the condition once there is none.
pub fn report(binding: &Binding, obstacle: Option<&Obstacle>, now: Timestamp, decision: &mut Decision) {
    if obstacle.is_none() && condition::find(&binding.status.conditions, REFRESHED).is_none() {
        return;
    }
    let mut next = binding.clone();
    let conditions = &mut next.status.conditions;
    match obstacle {
        Some(it) => condition::set(conditions, Condition::new(REFRESHED, false, it.code(), it.to_string()), now),
        None => condition::clear(conditions, REFRESHED),
    }
    if let Some(write) = Write::update_status(binding, &next, Guard::Version, "say whether the binding is refreshed") {
        decision.write(write);
        obstacle.into_iter().for_each(|obstacle| obstacle.alert(&to_json(binding), decision));
    }
}
