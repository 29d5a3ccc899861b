//! Noticing at once that a replica has died, rather than when its lease runs out.
//!
//! Each replica holds a subscription, which NATS drops with its connection. A replica without a connection has ended
//! its session, if it lives at all. One that is frozen or silently cut off keeps its subscription and its full lease.

use std::time::Duration;

use async_nats::{Request, RequestErrorKind};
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

/// Where a replica answers probes.
pub(super) fn subject(id: &str) -> String {
    format!("fleetwake.alive.{id}")
}

/// Each time that this replica has `renewed` its heartbeat, probes those that have not, and fences the ones that have gone.
pub(super) async fn watch(log: &Log, id: &str, table: &Mutex<Table>, renewed: &Notify) {
    renewed.notified().await;
    let (started, mut renewed_at) = (Instant::now(), Instant::now());
    loop {
        // A replica that has just started is often the successor of one that has died, so it looks more often.
        tokio::select! {
            () = renewed.notified() => renewed_at = Instant::now(),
            () = sleep(SLACK / 4), if started.elapsed() < RENEW_EVERY + SLACK => {}
        }
        let patience = (RENEW_EVERY + SLACK).saturating_sub(renewed_at.elapsed());
        let late: Vec<_> = table.lock().silent(id, patience).map(|(id, at)| (id.to_owned(), at)).collect();
        let probe = async |(id, sequence): (String, u64)| {
            let call = log.client().send_request(subject(&id), Request::new().timeout(Some(SLACK)));
            if call.await.is_err_and(|error| error.kind() == RequestErrorKind::NoResponders) {
                let _ = log.publish(fence(&id, sequence)).await;
            }
        };
        join_all(late.into_iter().map(probe)).await;
    }
}
