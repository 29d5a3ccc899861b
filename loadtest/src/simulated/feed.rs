//! Publishes the simulated hub's objects as the watcher would, but without history and traces.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use fleetwake_events::{
    Address, Event, Subject,
    sync_status::{HUB, HubShard, SyncStatus, core_kinds},
};
use fleetwake_json::Value;
use fleetwake_runtime::{
    log::{Log, Publication},
    vouch,
};
use fleetwake_schemas::{Kind, Reference, kind};
use futures::future::try_join_all;
use jiff::Timestamp;
use tokio::sync::mpsc::UnboundedReceiver;

/// How many events are published concurrently.
pub const CHUNK: usize = 128;

/// Publishes events to the log in place of a watcher.
#[derive(Clone)]
pub struct Feed {
    pub log: Log,
    pub partitions: u16,
}

impl Feed {
    /// Stores the event of a binding or a Cluster.
    pub async fn publish(&self, object: &Value) -> Result<()> {
        let (identity, address) = (Reference::of(object), Address::of(None, object));
        let subject = match &address {
            Some(address) => Subject::keyed(address, &identity, self.partitions),
            None => Subject::Input(identity.hash()),
        };
        let key = address.as_ref().map(|address| &address.key);
        self.store(subject, Event::published(object, key, Timestamp::now(), self.log.max_event_bytes())).await
    }

    /// Publishes a sync status for every kind. No service writes until those say that the kinds are listed.
    pub async fn mark_listed(&self) -> Result<()> {
        let deployment = Kind::new("apps/v1", "Deployment");
        for of in core_kinds().chain([deployment.clone()]) {
            let propagated = [&deployment, &kind::NAMESPACE, &kind::PRIORITY_CLASS].contains(&&of);
            let sync_status = SyncStatus { propagated, ..SyncStatus::listed(HUB, of) };
            self.store(Subject::sync_status(HUB, &sync_status.of), Event::record(&sync_status, Timestamp::now()))
                .await?;
        }
        Ok(())
    }

    /// Confirms to the services that all sync statuses in the log are current. Until then they ignore them.
    pub async fn vouch(self) -> Result<()> {
        Ok(vouch::answer(&self.log, || {
            std::future::ready(Ok(HubShard::ALL.map(|it| (it.name().to_owned(), 0)).into()))
        })
        .await?)
    }

    /// Publishes each change. If several wait for one binding, only the last is published. It ends only by failing.
    pub async fn follow(self, mut changes: UnboundedReceiver<(usize, Value)>) -> Result<()> {
        let mut chunk = Vec::new();
        while changes.recv_many(&mut chunk, CHUNK).await > 0 {
            let latest: BTreeMap<_, _> = chunk.drain(..).collect();
            try_join_all(latest.values().map(|binding| self.publish(binding))).await?;
        }
        bail!("the hub has ended")
    }

    async fn store(&self, subject: Subject, event: Event) -> Result<()> {
        self.log.publish(Publication::new(subject, event.payload())).await?;
        Ok(())
    }
}
