//! What the watcher and the services' workers are given to work with.

use std::sync::Arc;

use fleetwake_events::{Service, Settings};
use futures::future::BoxFuture;

use crate::{
    api::{Api, Error},
    health::Problems,
    lease::{Lease, Pools},
    log::{Log, Outbox},
    members::Members,
    metrics::Metrics,
    tasks::Tasks,
    views::Views,
    vouch::Witness,
};

/// The parts of one session. None of them knows of the others.
pub struct Context {
    pub log: Log,
    /// How many partitions the log has.
    pub partitions: u16,
    /// Whether an earlier session of this process has ended, so that NATS may have come back with an older log.
    pub is_reconnected: bool,
    pub settings: Settings,
    pub views: Views,
    /// Each with its concurrency, in the engine's order.
    pub(crate) services: Vec<(Service, usize)>,
    pub(crate) source: Option<Arc<dyn Source>>,
    pub hub: Api,
    pub members: Arc<Members>,
    pub tasks: Tasks,
    pub history: Outbox,
    pub witness: Witness,
    pub metrics: Arc<Metrics>,
    /// What keeps the process from being ready.
    pub problems: Arc<Problems>,
}

impl Context {
    /// The client of a member, unless nothing may go through its Cluster. If it `has_failed`, its Secret is read again.
    pub async fn member(&self, name: &str, has_failed: bool) -> Result<Api, Error> {
        let (fleet, unknown) = (self.views.fleet(), || Error::Unreachable(format!("there is no Cluster {name}")));
        self.members.api_among(fleet.clusters.get(name).ok_or_else(unknown)?, &fleet, has_failed).await
    }
}

/// The watcher, which fills the log. Its replicas share the sources as those of a service share partitions.
pub trait Source: Send + Sync {
    /// The service's name.
    fn name(&self) -> &'static str;
    /// The sources to follow; `None` while they are not known.
    fn items(&self, context: &Context) -> Option<Pools>;
    /// Follows one source until the lease ends.
    fn follow(&self, context: Arc<Context>, item: String, lease: Arc<Lease>) -> BoxFuture<'static, ()>;
}
