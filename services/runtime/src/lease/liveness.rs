//! Noticing at once that a replica has died, rather than when its lease runs out.
//!
//! Each replica holds a subscription, which NATS drops with its connection. A replica without a connection has ended
//! its session, if it lives at all. One that is frozen or silently cut off keeps its subscription and its full lease.

use std::time::Duration;

use async_nats::{HeaderMap, Request, RequestErrorKind};
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::{RENEW_EVERY, Table, fence};
use crate::log::Log;

/// How long a replica may take to answer, and how late its heartbeat must be before it is asked. So one that renews on
/// time is safe even if its subscription does not reach this server.
const SLACK: Duration = Duration::from_millis(100);

/// In a heartbeat, the ID of the NATS server that has the replica's subscription.
pub(super) const SERVER_HEADER: &str = "Fleetwake-Server";

/// Where a replica answers probes.
pub(super) fn subject(id: &str) -> String {
    format!("fleetwake.alive.{id}")
}

async fn probe(log: &Log, id: &str) -> Result<(), RequestErrorKind> {
    let call = log.client().send_request(subject(id), Request::new().timeout(Some(SLACK)));
    call.await.map(drop).map_err(|error| error.kind())
}

/// The headers of this replica's heartbeats. They name its server only if that has accepted its subscription.
pub(super) async fn headers(log: &Log, id: &str) -> HeaderMap {
    let mut headers = HeaderMap::new();
    if probe(log, id).await.is_ok() {
        headers.insert(SERVER_HEADER, log.client().server_info().server_id);
    }
    headers
}

/// Each time that this replica has `renewed` its heartbeat, probes those that have not, and fences the ones that have gone.
pub(super) async fn watch(log: &Log, id: &str, table: &Mutex<Table>, renewed: &Notify) {
    renewed.notified().await;
    let (started, mut renewed_at) = (Instant::now(), Instant::now());
    // A replica that has just started is often the successor of one that has died. A server knows its own subscriptions
    // for certain, so the replicas on this one are asked before they are late.
    let mut suspects = owned(table.lock().on_server(&log.client().server_info().server_id).filter(|(it, _)| *it != id));
    loop {
        let fence_if_gone = async |(id, sequence): (String, u64)| {
            if probe(log, &id).await == Err(RequestErrorKind::NoResponders) {
                let _ = log.publish(fence(&id, sequence)).await;
            }
        };
        join_all(suspects.into_iter().map(fence_if_gone)).await;
        // For the same reason it looks at the others more often at first.
        tokio::select! {
            () = renewed.notified() => renewed_at = Instant::now(),
            () = sleep(SLACK / 4), if started.elapsed() < RENEW_EVERY + SLACK => {}
        }
        let patience = (RENEW_EVERY + SLACK).saturating_sub(renewed_at.elapsed());
        suspects = owned(table.lock().silent(id, patience));
    }
}

fn owned<'a>(replicas: impl Iterator<Item = (&'a str, u64)>) -> Vec<(String, u64)> {
    replicas.map(|(id, sequence)| (id.to_owned(), sequence)).collect()
}
