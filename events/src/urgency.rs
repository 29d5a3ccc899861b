//! The few fields of a binding that the queue reads before any decision.

use fleetwake_schemas::condition::Truth;
use serde::Deserialize;

/// The facts that set how soon a binding's key is reconciled. They are deserialized from the whole binding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Binding")]
pub struct Urgency {
    /// Its `schedulePriority`.
    pub priority: i32,
    /// Whether one of its conditions is false.
    pub is_troubled: bool,
}

#[derive(Deserialize)]
struct Binding {
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    schedule_priority: Option<Priority>,
}

#[derive(Deserialize)]
struct Priority {
    priority: Option<i32>,
}

#[derive(Deserialize)]
struct Status {
    conditions: Option<Vec<Condition>>,
}

#[derive(Deserialize)]
struct Condition {
    status: Truth,
}

impl From<Binding> for Urgency {
    fn from(Binding { spec, status }: Binding) -> Self {
        let conditions = status.and_then(|status| status.conditions).unwrap_or_default();
        Self {
            priority: spec.and_then(|spec| spec.schedule_priority?.priority).unwrap_or_default(),
            is_troubled: conditions.iter().any(|condition| condition.status == Truth::False),
        }
    }
}
