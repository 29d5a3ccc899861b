//! Renders one Work for each cluster of a binding, and removes the Works that nothing wants.
//!
//! ```text
//! template ─▶ share ─▶ overrides ─▶ Karmada's keys ─▶ prune ─▶ Draft ─▶ compare with the Work ─▶ write
//! ```
//!
//! It also sends Namespaces to every cluster, looks after each Cluster's execution namespace, and runs staged rollouts.

mod affected;
mod agent;
mod binding;
mod budgets;
mod cluster;
mod completions;
mod data;
mod draft;
mod failure;
mod namespace;
mod overriders;
mod overrides;
mod readiness;
mod removal;
mod revision;
mod rollout;
mod runs;
mod shares;
mod staging;
mod versions;
mod work;

use std::collections::BTreeSet;

use fleetwake_events::{Context, Decision, Interest, Role, Service, View, address};
use fleetwake_schemas::kind;

pub use self::{agent::preserve_from_agent, rollout::fingerprint};

pub const SERVICE: Service = Service {
    name: "renderer",
    reads: &[
        (Role::Template, Interest::Content),
        (Role::Binding, Interest::ContentOrTrouble),
        (Role::Work, Interest::Content),
    ],
    reads_secrets: true,
    reads_summaries: false,
    reads_capacity: false,
    per_cluster: false,
    decide,
    input_reconcilers: &[
        (kind::CLUSTER, |view, ctx| sendable(cluster::reconcile(view, ctx), view)),
        (kind::OVERRIDE_POLICY, |view, ctx| sendable(overrides::reconcile(view, ctx), view)),
        (kind::CLUSTER_OVERRIDE_POLICY, |view, ctx| sendable(overrides::reconcile(view, ctx), view)),
        (kind::STAGED_ROLLOUT, |view, ctx| sendable(rollout::reconcile(view, ctx), view)),
    ],
    affected: affected::concerned,
};

fn decide(view: &View, ctx: &Context) -> Decision {
    let mut decision = Decision::default();
    cluster::release_stuck_works(&mut decision, view, ctx);
    if view.key.is_namespace() {
        namespace::decide(&mut decision, view, ctx);
    } else if !address::is_foreign_work(&view.key) {
        binding::decide(&mut decision, view, ctx);
    }
    agent::protect_leaving_copies(&mut decision, view, ctx);
    sendable(decision, view)
}

/// Keeps the first write for each target, and none that a server has just refused.
fn sendable(mut decision: Decision, view: &View) -> Decision {
    let mut seen = BTreeSet::new();
    decision.writes.retain(|write| !view.refusals.contains_key(&write.target) && seen.insert(write.target.clone()));
    decision
}
