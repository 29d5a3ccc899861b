//! Detecting a log that NATS has restored from a backup.
//!
//! A restored log holds sync statuses that are no longer true. So after each replay a reader asks the running watchers,
//! and each answers with the sequence at which it took over each source. A watcher that may have lost its log starts
//! again, at a sequence past all that the restored one holds.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

pub use fleetwake_engine::Vouchers;
use fleetwake_events::sync_status::HubShard;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    lease::Lease,
    log::{Error, Log, Stream},
    retry::Backoff,
};

/// Every watcher answers a request on this subject with its [`Vouchers`].
pub(crate) const SUBJECT: &str = "fleetwake.vouch";

/// Asks the watchers for as long as a reading is `unvouched`, and at once when it has `changed`.
pub(crate) async fn keep_asking(
    log: &Log,
    changed: &Notify,
    unvouched: impl Fn() -> Option<u64>,
    take: impl Fn(u64, Vouchers),
) -> Result<(), Error> {
    let client = log.client();
    loop {
        let Some(reading) = unvouched() else {
            changed.notified().await;
            continue;
        };
        let (inbox, mut backoff) = (client.new_inbox(), Backoff::up_to(Duration::from_secs(5)));
        let mut answers = log.subscribe(inbox.clone()).await?;
        while unvouched() == Some(reading) {
            let _ = client.publish_with_reply(SUBJECT, inbox.clone(), Default::default()).await;
            let hear = async {
                while unvouched() == Some(reading) {
                    let Some(answer) = answers.next().await else { return std::future::pending().await };
                    if let Ok(vouchers) = serde_json::from_slice(&answer.payload) {
                        take(reading, vouchers);
                    }
                }
            };
            tokio::select! {
                biased;
                () = hear => {}
                () = changed.notified() => {}
                () = backoff.wait() => {}
            }
        }
    }
}

/// Answers readers until `vouchers` fails. Requests that arrive together share one call of it.
pub async fn answer<F>(log: &Log, vouchers: impl Fn() -> F) -> Result<(), Error>
where
    F: Future<Output = Result<Vouchers, Error>>,
{
    let mut requests = log.subscribe(SUBJECT.into()).await?.ready_chunks(1024);
    while let Some(waiting) = requests.next().await {
        let answer = bytes::Bytes::from(serde_json::to_vec(&vouchers().await?).unwrap_or_default());
        for reply in waiting.into_iter().filter_map(|request| request.reply) {
            let _ = log.client().publish(reply, answer.clone()).await;
        }
    }
    Ok(())
}

/// The sources that this session's watcher follows, each with the sequence from which its sync statuses count.
#[derive(Default)]
pub struct Witness {
    sources: Mutex<BTreeMap<String, (u64, Arc<Lease>)>>,
    /// The highest sequence that the state stream is known to have reached.
    reached: AtomicU64,
}

impl Witness {
    /// Vouches for the sync statuses under the lease of `source` that are stored from now on, while the lease lasts.
    pub async fn take_on(&self, log: &Log, source: &str, lease: Arc<Lease>) -> Result<(), Error> {
        let end = self.end_of(log).await?;
        self.sources.lock().insert(source.to_owned(), (end + 1, lease));
        Ok(())
    }

    /// Whether no other watcher follows a shard of the hub.
    pub fn follows_whole_hub(&self) -> bool {
        HubShard::ALL.into_iter().all(|shard| self.follows(shard))
    }

    /// Whether this watcher is the one to vouch for a shard.
    pub fn follows(&self, shard: HubShard) -> bool {
        self.sources.lock().get(shard.name()).is_some_and(|(_, lease)| !lease.has_ended())
    }

    /// Awaits a sequence of the state stream, and fails if that shows that the stream has gone back.
    pub async fn follow(&self, sequence: impl Future<Output = Result<u64, Error>>) -> Result<u64, Error> {
        let reached = self.reached.load(Relaxed);
        let sequence = sequence.await?;
        if sequence < reached {
            return Err(Error::Lost(Stream::State.name()));
        }
        self.reached.fetch_max(sequence, Relaxed);
        Ok(sequence)
    }

    pub(crate) async fn vouchers(&self, log: &Log) -> Result<Vouchers, Error> {
        match self.end_of(log).await {
            Err(error @ Error::Lost(_)) => return Err(error),
            // An empty answer is safe, because the reader asks again.
            Err(_) => return Ok(Vouchers::new()),
            Ok(_) => {}
        }
        let mut sources = self.sources.lock();
        sources.retain(|_, (_, lease)| !lease.has_ended());
        let held = sources.iter().filter(|(_, (_, lease))| lease.is_valid());
        Ok(held.map(|(source, (since, _))| (source.clone(), *since)).collect())
    }

    async fn end_of(&self, log: &Log) -> Result<u64, Error> {
        self.follow(async { Ok(log.end_of(Stream::State).await?.sequence) }).await
    }
}
