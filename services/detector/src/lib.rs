//! Turns templates and policies into bindings.
//!
//! A key takes up to three steps: the claim is written on the template, the binding is created or refreshed, and what
//! stands in the way is reported on it. `docs/reference/policies.md` has the rules.

mod absence;
mod affected;
mod binding;
mod choice;
mod claim;
mod contenders;
mod creation;
mod dependents;
mod detection;
mod division;
mod explanation;
mod following;
mod input_reconcilers;
mod lazy;
mod obstacle;
mod pods;
mod pruned;
mod step;
mod template;
#[cfg(test)]
mod tests;
mod usage;
mod versions;

use fleetwake_events::{Decision, Interest, Role, Service, View, service::Decide};
use fleetwake_schemas::{ReasonCode, kind};

pub use obstacle::REFRESHED;

pub const SERVICE: Service = Service {
    name: "detector",
    reads: &[
        (Role::Template, Interest::Content),
        (Role::Binding, Interest::Content),
        (Role::Work, Interest::WhileUnbound),
        (Role::Member, Interest::WhileUnbound),
    ],
    reads_secrets: false,
    reads_summaries: true,
    reads_capacity: false,
    per_cluster: false,
    decide: |view, ctx| unless_refused(view, detection::decide(view, ctx)),
    input_reconcilers: &[
        (kind::PROPAGATION_POLICY, RECONCILE_POLICY),
        (kind::CLUSTER_PROPAGATION_POLICY, RECONCILE_POLICY),
        (kind::CUSTOMIZATION, |view, ctx| unless_refused(view, input_reconcilers::customization(view, ctx))),
    ],
    affected: affected::affected,
};

const RECONCILE_POLICY: Decide = |view, ctx| unless_refused(view, input_reconcilers::policy(view, ctx));

/// Holds back the writes that a server has just refused. The runtime retries the key later.
fn unless_refused(view: &View, mut decision: Decision) -> Decision {
    for (target, refusal) in &view.refusals {
        decision.writes.retain(|write| write.target != *target);
        decision.note(ReasonCode::WriteRefused, format!("the hub refused a write to {target}: {}", refusal.message));
    }
    if decision.writes.is_empty() {
        decision.kube_events.clear();
    }
    decision
}
