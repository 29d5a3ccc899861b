//! The few fields of a binding that the queue reads before any decision.

use fleetwake_schemas::condition::Truth;
use serde::{Deserialize, de::IgnoredAny};

/// The facts that set how soon a binding's key is reconciled. They are deserialized from the whole binding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Binding")]
pub struct Urgency {
    /// Its `schedulePriority`.
    pub priority: i32,
    /// Whether one of its conditions is false.
    pub is_troubled: bool,
    /// Whether a member has reported on a copy, so that a change concerns an app that runs.
    pub is_running: bool,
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

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    conditions: Option<Vec<Condition>>,
    aggregated_status: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Condition {
    status: Truth,
}

impl From<Binding> for Urgency {
    fn from(Binding { spec, status }: Binding) -> Self {
        let Status { conditions, aggregated_status } = status.unwrap_or_default();
        Self {
            priority: spec.and_then(|spec| spec.schedule_priority?.priority).unwrap_or_default(),
            is_troubled: conditions.iter().flatten().any(|condition| condition.status == Truth::False),
            is_running: aggregated_status.is_some(),
        }
    }
}
