//! Places bindings on clusters, and moves them when a cluster or a copy fails.
//!
//! ```text
//! step ─▶ eviction (who must leave) ─▶ placing ─▶ filter ─▶ shortlist ─▶ division ─▶ spread
//!   ├──▶ capacity ─▶ estimate (node by node) ─▶ pod, packing; stuck and undrain (what moves unasked)
//!   ├──▶ runs and company (what must stay all the same) ─▶ moves (who waits for a replacement)
//!   ├──▶ one spec patch, with a reservation and the inputs for history
//!   └──▶ or, when the spec is right: drain (which old copies may go), then status
//! ```
//!
//! Separate reconcilers handle Clusters' taints and WorkloadRebalancers.

mod affected;
mod candidate;
mod capacity;
mod company;
mod division;
mod drain;
mod estimate;
mod eviction;
mod explanation;
mod filter;
mod inputs;
mod jsonpath;
mod memory;
mod moves;
mod outage;
mod packing;
mod peers;
mod placing;
mod pod;
mod rebalancer;
mod replay;
mod reports;
mod request;
mod reservation;
mod run_placement;
mod runs;
mod shortlist;
mod spread;
mod status;
mod step;
mod strategy;
mod stuck;
mod taints;
#[cfg(test)]
mod tests;
mod trigger;
mod undrain;

use fleetwake_events::{Interest, Role, Service};
use fleetwake_schemas::kind;

pub use capacity::available_replicas;
pub use jsonpath::Path as JsonPath;
pub use replay::{Unreplayable, replay};
pub use step::decide_without_failover;

pub const SERVICE: Service = Service {
    name: "scheduler",
    reads: &[(Role::Binding, Interest::Everything)],
    reads_secrets: false,
    reads_summaries: true,
    reads_capacity: true,
    per_cluster: false,
    decide: step::decide,
    input_reconcilers: &[(kind::CLUSTER, taints::reconcile), (kind::REBALANCER, rebalancer::reconcile)],
    affected: affected::concerned,
};
