//! What the watcher and the services' workers are given to work with.

use std::{collections::BTreeSet, sync::Arc};

use fleetwake_events::Settings;
use futures::future::BoxFuture;

use crate::{
    clients::Clients,
    health::Problems,
    lease::Lease,
    log::{Log, Outbox},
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
    pub settings: Settings,
    pub views: Views,
    pub clients: Arc<Clients>,
    pub tasks: Tasks,
    pub history: Outbox,
    pub witness: Witness,
    pub metrics: Arc<Metrics>,
    /// What keeps the process from being ready.
    pub problems: Arc<Problems>,
}

/// The watcher, which fills the log. Its replicas share the sources as those of a service share partitions.
pub trait Source: Send + Sync {
    /// The service's name.
    fn name(&self) -> &'static str;
    /// The sources to follow, as plain tokens; `None` while they are not known.
    fn items(&self, context: &Context) -> Option<BTreeSet<String>>;
    /// Follows one source until the lease ends.
    fn follow(&self, context: Arc<Context>, item: String, lease: Arc<Lease>) -> BoxFuture<'static, ()>;
}
