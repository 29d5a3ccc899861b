//! Publishes the changes of the hub and its members to the log. Only this service lists or watches.
//!
//! ```text
//! hub ────▶ core kinds ──▶ which other kinds are needed ──▶ templates ─┐
//!                                   │ sync statuses in the log         ├─▶ one reflector a kind ─▶ state stream
//! member ─▶ managed copies of those kinds ─────────────────────────────┘
//!        └▶ health, APIs, nodes, pods and quotas ─▶ the Cluster's status, and its capacity in the log
//! ```
//!
//! A reflector lists, publishes what differs from the log, and then watches. Only after a quick take-over of the hub
//! does it watch from a checkpoint instead.

mod bursts;
mod checkpoint;
mod cluster;
mod continuity;
mod demand;
mod discovery;
mod hub;
mod member;
mod published;
mod reflector;
mod source;
mod traces;
mod watch;
mod wildcards;

use std::{sync::Arc, time::Duration};

use fleetwake_events::sync_status::HubShard;
use fleetwake_runtime::{
    Context, Source,
    lease::{Lease, Pools},
};
use futures::{FutureExt, future::BoxFuture};

pub use self::{cluster::capacity_event, demand::needs_of};

/// The service's name.
pub const NAME: &str = "watcher";

/// The watcher service.
#[derive(Clone)]
pub struct Watcher {
    keeps_cluster_status: bool,
    failure_threshold: Duration,
    shared: Arc<source::Shared>,
}

impl Watcher {
    /// It `keeps_cluster_status` unless Karmada's own controller does. A member counts as not ready once it has failed
    /// its probes for `failure_threshold`.
    pub fn new(keeps_cluster_status: bool, failure_threshold: Duration) -> Self {
        Self { keeps_cluster_status, failure_threshold, shared: Arc::default() }
    }
}

impl Source for Watcher {
    fn name(&self) -> &'static str {
        NAME
    }

    fn items(&self, context: &Context) -> Option<Pools> {
        let fleet = context.views.fleet();
        let members = fleet.clusters.keys().filter(|name| fleetwake_schemas::names::is_dns_label(name)).cloned();
        let shards = HubShard::ALL.map(|shard| shard.name().to_owned());
        context.views.has_inputs().then(|| vec![shards.into(), members.collect()])
    }

    fn follow(&self, context: Arc<Context>, item: String, lease: Arc<Lease>) -> BoxFuture<'static, ()> {
        let Self { keeps_cluster_status, failure_threshold, shared } = self.clone();
        async move {
            let source = Arc::new(source::Source::new(Arc::clone(&context), shared, &item, Arc::clone(&lease)));
            let follow = async {
                hub::await_turn(&source).await;
                context.witness.take_on(&context.log, &item, Arc::clone(&lease)).await?;
                if let Some(shard) = source.shard {
                    return hub::follow(&source, shard).await;
                } else if !keeps_cluster_status {
                    cluster::Record::of(&source).keep(None).await;
                }
                tokio::select! {
                    ended = member::follow(&source, &item) => ended,
                    () = cluster::keep_status(&source, &item, failure_threshold), if keeps_cluster_status => Ok(()),
                }
            };
            tokio::select! {
                Err(error) = follow => context.tasks.fail(error),
                () = lease.ended() => {}
            }
        }
        .boxed()
    }
}
