//! Whether a workload that has lost its binding will get another, as in a restore or `kubectl replace --force`.

use fleetwake_events::{Context, Live, Target, sync_status::HUB};
use fleetwake_json::Value;
use fleetwake_schemas::{Meta, Reference, json::Untyped, names};

use crate::{claim::PolicyName, contenders::contenders, step::Step};

/// Whether the binding's template exists and has a policy, so that the binding will be back. `None` until that is read.
pub fn will_return(namespace: &str, binding: &str, step: &mut Step) -> Option<bool> {
    let ctx = step.ctx;
    let name = binding.rsplit_once('-').map_or(binding, |(name, _)| name);
    let kinds = ctx.sync_statuses.of_source(HUB).map(|it| &it.of);
    let is_named_so = |key: Reference| names::binding_names(&key).iter().any(|candidate| candidate == binding);
    let templates =
        kinds.filter(|kind| !ctx.settings.skips_kind(kind)).map(|kind| Target::hub(kind.clone(), namespace, name));
    let mut is_known = true;
    for target in templates.filter(|target| is_named_so(target.identity())) {
        let found = step.read(target);
        if found.present().is_some_and(|template| !template.is_terminating() && is_governed(template, ctx)) {
            return Some(true);
        }
        is_known &= found != Live::Unread;
    }
    is_known.then_some(false)
}

fn is_governed(template: &Value, ctx: &Context) -> bool {
    PolicyName::recorded_on(&Meta::of(template)).is_some() || !contenders(ctx.fleet, template).is_empty()
}
