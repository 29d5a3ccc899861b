//! Applies Works to member clusters and reports on them.
//!
//! ```text
//! live Work ────────▶ apply (each manifest against its copy) ──▶ report (one status write)
//!                       ├─ drift, fields, defaults, replicas (what differs, and whose it is)
//!                       ├─ finished, repairs (what is not created again, and what not yet)
//!                       ├─ staleness, release (what is out of date, and what is a new release)
//!                       └─ refused, replacement, recreation (another way to the manifest)
//! terminating Work ─▶ demand (is the copy still wanted?) ──▶ removal (delete, let go or keep; then the finalizer)
//!                       │                                      └─ claims, contents, cascade (what goes along)
//!                       └─▶ placeholder (if kept, until the next Work is written)
//! ```
//!
//! Nothing is remembered between decisions but what is written on a copy or its Work. A copy's annotation says which
//! manifest it was given, and its `managedFields` say whether anyone has changed that since.

mod apply;
mod cascade;
mod claims;
mod contents;
mod defaults;
mod demand;
mod drift;
mod fields;
mod finished;
mod manifest;
mod outcome;
mod placeholder;
mod recreation;
mod refused;
mod release;
mod removal;
mod repairs;
mod replacement;
mod replicas;
mod report;
mod staleness;
mod step;

use fleetwake_events::{Affected, Change, Context, Decision, Fleet, Interest, Role, Service, View};
use fleetwake_schemas::{ReasonCode, Reference, kind};

use crate::step::Step;

pub const SERVICE: Service = Service {
    name: "executor",
    reads: &[(Role::Work, Interest::Everything), (Role::Member, Interest::Everything)],
    reads_secrets: true,
    reads_summaries: false,
    reads_capacity: false,
    per_cluster: true,
    decide,
    input_reconcilers: &[],
    affected,
};

fn decide(view: &View, ctx: &Context) -> Decision {
    let Some(cluster) = view.cluster.as_deref() else { return Decision::default() };
    let mut step = Step { view, ctx, cluster, decision: Decision::default() };
    if step.known_cluster().is_some_and(|known| !known.is_push()) {
        step.explain(ReasonCode::PullMode, || "the cluster's own agent applies its Works".into());
        return step.decision;
    }
    for work in &view.works {
        if work.metadata.is_terminating() {
            removal::decide(&mut step, work);
        } else if work.is_placeholder() {
            placeholder::decide(&mut step, work);
        } else {
            apply::decide(&mut step, work);
        }
    }
    let marked = view.copies.first().filter(|_| view.works.is_empty());
    if let Some(departed) = marked.and_then(|copy| placeholder::departed_work(&step, &copy.object)) {
        removal::decide_without_work(&mut step, &departed);
    } else if ctx.explain {
        for identity in view.copies.iter().map(|copy| Reference::of(&copy.object)) {
            if !view.works.iter().any(|work| manifest::is_in(work, &identity)) {
                let message = format!("no Work holds {identity}; a copy without a Work is never deleted");
                step.note(ReasonCode::NoWork, message);
            }
        }
    }
    step.decision
}

fn affected(change: &Change, _: &Fleet) -> Vec<Affected> {
    match change {
        Change::Cluster(edit)
            if edit.changes(|cluster| {
                let life = (&cluster.metadata.uid, cluster.metadata.is_terminating());
                (life, &cluster.spec, cluster.is_ready(), cluster.is_lost(), &cluster.status.api_enablements)
            }) =>
        {
            edit.sides().take(1).map(|cluster| Affected::Cluster(cluster.metadata.name.clone())).collect()
        }
        Change::Customization(edit) if edit.changes(|customization| &customization.spec) => {
            // The key of another controller's Work does not tell which kinds it holds.
            [Affected::customized(edit), vec![Affected::all_of(kind::WORK)]].concat()
        }
        _ => Affected::reinterpreted(change),
    }
}
