//! Conditions of built-in kinds, whose timestamps change only when the condition does.

use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    ReasonCode,
    json::{self, Untyped},
};
use jiff::Timestamp;

/// What a condition says.
pub(super) struct Statement<'a> {
    pub r#type: &'a str,
    pub holds: bool,
    pub reason: ReasonCode,
    pub message: &'a str,
}

impl Statement<'_> {
    /// Puts the condition in a status. `touched` names the kind's second time, which follows any change of wording.
    pub(super) fn record(&self, status: &mut Value, touched: &str, now: Timestamp) {
        let truth = if self.holds { "True" } else { "False" };
        let mut conditions = status["conditions"].items().to_vec();
        let place = conditions.iter().position(|old| old["type"] == self.r#type);
        let old = place.map_or(&Value::Null, |place| &conditions[place]);
        if old["status"] == truth && old["reason"] == self.reason.as_str() && old["message"] == self.message {
            return;
        }
        let now = format!("{now:.0}");
        let since = old["lastTransitionTime"].as_str().filter(|_| old["status"] == truth).unwrap_or(&now);
        let new = json!({
            "type": self.r#type, "status": truth, "reason": self.reason, "message": self.message,
            "lastTransitionTime": since, touched: now,
        });
        match place {
            Some(place) => conditions[place] = new,
            None => conditions.push(new),
        }
        json::set(status, &["conditions"], conditions);
    }
}
