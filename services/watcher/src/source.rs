//! One leased member or shard of the hub, and the only way for its reflectors to publish.

use std::{fmt::Display, sync::Arc, time::Duration};

use fleetwake_events::{
    Event, Subject,
    envelope::Body,
    history,
    sync_status::{HUB, HubShard},
};
use fleetwake_runtime::{
    Context,
    api::{self, Api},
    lease::Lease,
    log::{Error, Publication, Stream},
    telemetry::{self, Trace},
};
use fleetwake_schemas::kind;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::{
    bursts::Bursts, checkpoint::Watermarks, continuity::AUDIT_EVERY, demand::Demand, discovery::Discovery,
    member::Readings, traces::Traces,
};

/// Long enough for every reader that is connected to have seen it. A reader that was not replays the stream anyway.
const TOMBSTONE_TTL: Duration = Duration::from_secs(600);
/// A subject is raced only by a predecessor's last publish, or by the expiry of a tombstone.
const MOST_RACES: usize = 5;

/// What the sources of one process have in common.
#[derive(Default)]
pub(crate) struct Shared {
    pub traces: Traces,
    pub bursts: Bursts,
    pub readings: Readings,
    audited_at: Mutex<Option<Instant>>,
}

impl Shared {
    /// Whether the caller is the one to check the log this time. One check serves all members' reflectors.
    pub(crate) fn is_turn_to_audit(&self) -> bool {
        let mut last = self.audited_at.lock();
        last.take_if(|at| at.elapsed() >= AUDIT_EVERY / 2);
        last.is_none().then(|| *last = Some(Instant::now())).is_some()
    }
}

pub(crate) struct Source {
    pub context: Arc<Context>,
    pub shared: Arc<Shared>,
    /// `None` for the hub.
    pub member: Option<String>,
    /// `None` for a member.
    pub shard: Option<HubShard>,
    pub demand: Demand,
    pub discovery: Discovery,
    pub watermarks: Watermarks,
    /// Tells reflectors that their connection may be dead, because the member has just come back.
    pub recovered: Notify,
    pub lease: Arc<Lease>,
}

impl Source {
    /// The member or the shard of the hub with this name.
    pub(crate) fn new(context: Arc<Context>, shared: Arc<Shared>, name: &str, lease: Arc<Lease>) -> Self {
        let (shard, (demand, discovery, watermarks, recovered)) = (HubShard::named(name), Default::default());
        let member = shard.is_none().then(|| name.to_owned());
        Self { context, shared, member, shard, demand, discovery, watermarks, recovered, lease }
    }

    /// A member that has no lease of its own, under this source's lease.
    pub(crate) fn on_behalf_of(&self, member: &str) -> Self {
        Self::new(Arc::clone(&self.context), Arc::clone(&self.shared), member, Arc::clone(&self.lease))
    }

    /// Its name in sync statuses.
    pub(crate) fn name(&self) -> &str {
        self.member.as_deref().unwrap_or(HUB)
    }

    /// A client whose credentials have been read within the last moments.
    pub(crate) async fn api(&self) -> Result<Api, api::Error> {
        let Some(name) = &self.member else { return Ok(self.context.hub.clone()) };
        self.context.member(name, true).await
    }

    /// Waits until the log has the hub's Clusters as they are now, since a member is judged beside all the others.
    pub(crate) async fn await_clusters(&self) {
        let mut changes = self.context.views.input_changes();
        while !self.context.views.sync_statuses().is_listed(HUB, &kind::CLUSTER) {
            let _ = changes.changed().await;
        }
    }

    /// Waits while the lease has lapsed. If it is lost, the task that waits is ended.
    pub(crate) async fn own(&self) {
        while !self.lease.is_valid() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Replaces the subject's event, which is expected at sequence `after`, and returns the new sequence.
    pub(crate) async fn publish(
        &self,
        subject: &Subject,
        event: &Event,
        mut after: u64,
        trace: Option<&Trace>,
    ) -> Result<u64, Error> {
        let (log, name) = (&self.context.log, subject.to_string());
        // A missing sync status or keyed object causes no deletion, but readers would act on a missing policy or
        // binding summary.
        let may_vacate = match subject {
            Subject::SyncStatus { .. } => true,
            Subject::Keyed { .. } if event.header.body == Body::Oversize => true,
            _ => event.is_tombstone(),
        };
        for _ in 0..MOST_RACES {
            self.own().await;
            let publication = Publication {
                subject: name.clone(),
                payload: event.payload(),
                headers: telemetry::headers(trace),
                after: Some(after),
                ttl: event.is_tombstone().then_some(TOMBSTONE_TTL),
                may_vacate,
            };
            match self.context.witness.follow(log.publish(publication)).await {
                Err(Error::Raced) => after = log.last_sequence(Stream::State, &name).await?,
                stored => return stored.inspect(|_| _ = self.context.metrics.events_published.inc()),
            }
        }
        Err(Error::Raced)
    }

    /// Copies an object's event to history.
    pub(crate) fn remember(&self, subject: &Subject, event: &Event, trace: Option<&Trace>) {
        let mut headers = telemetry::headers(trace);
        let subject = match subject {
            Subject::Keyed { key, role, cluster, .. } => {
                if !cluster.is_empty() {
                    headers.insert(history::CLUSTER_HEADER, cluster.as_str());
                }
                history::event_subject(*key, Some(*role))
            }
            Subject::Input(input) => history::event_subject(*input, None),
            _ => return,
        };
        self.context.history.add(subject, headers, event.payload());
    }

    /// The topic under which this source's problem with `what` is raised.
    pub(crate) fn topic(&self, what: impl Display) -> String {
        format!("watching {}: {what}", self.shard.map_or(self.name(), |shard| shard.name()))
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        self.context.problems.forget(&self.topic(""));
    }
}
