//! Rules for the kinds of well-known projects, in every API version. [`rules`] is the table, and this reads it.

mod health;
mod jvm;
mod path;
mod rule;
mod rules;

use fleetwake_json::Value;
use fleetwake_schemas::{json::Untyped, kind::group_of};

pub(crate) use health::{Outcome, outcome};
pub(crate) use path::first;
pub(crate) use rule::{Pods, Rule};

pub(crate) fn rule(object: &Value) -> Option<&'static Rule> {
    let group = group_of(object.api_version());
    rules::RULES.iter().find(|rule| rule.group == group && rule.kinds.contains(&object.kind()))
}
