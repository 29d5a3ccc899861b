//! Whether a workload that has lost its binding is about to get another, as in a restore or a `kubectl replace
//! --force`.

use fleetwake_events::{Context, Decision, Live, Target, View, sync_status::HUB};
use fleetwake_schemas::{Meta, Reference, json::Untyped, names};
use serde_json::Value;

use crate::{choice, claim::PolicyName};

/// Whether the binding's template exists and has a policy, so that the binding will be back. `None` until that is read.
pub fn will_return(
    namespace: &str,
    binding: &str,
    view: &View,
    ctx: &Context,
    decision: &mut Decision,
) -> Option<bool> {
    let name = binding.rsplit_once('-').map_or(binding, |(name, _)| name);
    let kinds =
        ctx.sync_statuses.iter().filter(|sync_status| sync_status.source == HUB).map(|sync_status| &sync_status.of);
    let is_named_so = |key: Reference| names::binding_names(&key).iter().any(|candidate| candidate == binding);
    let templates =
        kinds.filter(|kind| !ctx.settings.skips_kind(kind)).map(|kind| Target::hub(kind.clone(), namespace, name));
    let mut is_known = true;
    for target in templates.filter(|target| is_named_so(target.identity())) {
        match decision.read(view, target) {
            Live::Unread => is_known = false,
            Live::Present(template) if !template.is_terminating() && is_governed(template, ctx) => return Some(true),
            Live::Present(_) | Live::Absent => {}
        }
    }
    is_known.then_some(false)
}

fn is_governed(template: &Value, ctx: &Context) -> bool {
    PolicyName::recorded_on(&Meta::of(template)).is_some() || !choice::contenders(ctx.fleet, template).is_empty()
}
