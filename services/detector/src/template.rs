//! The template that a step works on.

use fleetwake_events::{Context, Decision, Live, Target, View, semantic::template_digest};
use fleetwake_interpreter::{Interpreter, Operation};
use fleetwake_json::Value;
use fleetwake_schemas::{Meta, json::Untyped};

/// A template, with what every step reads from it.
pub struct Template<'a> {
    pub object: &'a Value,
    pub meta: Meta,
    pub digest: String,
    /// The object in the API version that each of these scripts was written for.
    pub for_replicas: &'a Value,
    pub for_components: &'a Value,
    pub for_dependencies: &'a Value,
}

impl<'a> Template<'a> {
    /// `None` until the versions that its scripts need are read.
    pub fn of(object: &'a Value, view: &'a View, ctx: &Context, decision: &mut Decision) -> Option<Self> {
        let [replicas, components, dependencies] =
            [Operation::Replicas, Operation::Components, Operation::Dependencies]
                .map(|operation| Interpreter::new(ctx.fleet).template_for(operation, object, view, ctx.now, decision));
        Some(Self {
            object,
            meta: Meta::of(object),
            digest: template_digest(object).to_string(),
            for_replicas: replicas?,
            for_components: components?,
            for_dependencies: dependencies?,
        })
    }

    /// Whether a live read finds the template with this UID, and not being deleted. The log can show what that deletion
    /// did to the binding before it shows the deletion.
    pub fn is_confirmed(&self, view: &View, decision: &mut Decision) -> bool {
        let live = decision.read(view, Target::of(self.object));
        matches!(live, Live::Present(live) if live.meta("uid") == self.meta.uid && !live.is_terminating())
    }
}
