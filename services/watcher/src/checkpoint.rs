//! Letting the next watcher of a shard of the hub take up its watches, so that a take-over lists nothing large.
//!
//! A hub that has stopped may come back restored, and only a list shows that. So a checkpoint holds only while the hub
//! has answered some watcher every few seconds. It is in the state stream, so it cannot outlive the events that it covers.

use std::{collections::BTreeMap, time::Duration};

use fleetwake_events::{Event, subject, sync_status::HubShard};
use fleetwake_runtime::{
    Context,
    lease::Lease,
    log::{Error, Log, Publication},
};
use fleetwake_schemas::{Kind, RefHash};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::{
    continuity::LONGEST_GAP,
    demand::{GroupKind, group_kind},
};

/// This leaves two thirds of the longest gap for a take-over.
const RENEW_EVERY: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Checkpoint {
    /// A hash of all that decides which events an object has. Under another one, the log needs a list.
    basis: RefHash,
    watermarks: Vec<Watermark>,
}

/// How far one kind is in the log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Watermark {
    pub of: Kind,
    /// Every change up to this version is published. `None` for a kind that the hub does not serve.
    pub resource_version: Option<String>,
    pub listed_at: Timestamp,
}

/// The watermarks of the kinds that are being watched, and when the hub last answered.
#[derive(Default)]
pub(crate) struct Watermarks(Mutex<(BTreeMap<GroupKind, Watermark>, Option<Instant>)>);

impl Watermarks {
    /// A kind's watermark, unless the hub has had the time to be restored since.
    pub(crate) fn get(&self, kind: &Kind) -> Option<Watermark> {
        let (marks, answered_at) = &*self.0.lock();
        marks.get(&group_kind(kind)).filter(|_| answered_at.is_some_and(|at| at.elapsed() < LONGEST_GAP)).cloned()
    }

    pub(crate) fn set(&self, kind: &Kind, watermark: Option<Watermark>) {
        let (marks, _) = &mut *self.0.lock();
        match watermark {
            Some(watermark) => marks.insert(group_kind(kind), watermark),
            None => marks.remove(&group_kind(kind)),
        };
    }

    /// Notes that the hub has answered, and returns the watermarks that still hold.
    fn renew(&self, now: Instant) -> Vec<Watermark> {
        let (marks, answered_at) = &mut *self.0.lock();
        if answered_at.replace(now).is_some_and(|last| now - last >= LONGEST_GAP) {
            marks.clear();
        }
        marks.values().cloned().collect()
    }

    /// Takes over the watermarks that the shard's last watcher has left.
    pub(crate) async fn inherit(&self, context: &Context, shard: HubShard) -> Result<(), Error> {
        let asked_at = Instant::now();
        // NATS may have come back with an older log, however short the break was.
        let may_trust = !context.is_reconnected || context.views.age() > LONGEST_GAP;
        if let Some((checkpoint, age)) = read(&context.log, shard).await?
            && checkpoint.basis == basis(context)
            && may_trust
        {
            let marks = checkpoint.watermarks.into_iter().map(|mark| (group_kind(&mark.of), mark));
            if let Some(answered_at) = asked_at.checked_sub(age) {
                *self.0.lock() = (marks.collect(), Some(answered_at));
            }
        }
        Ok(())
    }

    /// Publishes a checkpoint each time that the hub has answered. It never returns.
    pub(crate) async fn keep<Never>(&self, context: &Context, shard: HubShard, lease: &Lease) -> Never {
        let basis = basis(context);
        loop {
            if context.hub.probe(LONGEST_GAP).await.is_ok() && lease.is_valid() {
                let checkpoint = Checkpoint { basis, watermarks: self.renew(Instant::now()) };
                let payload = Event::record(&checkpoint, Timestamp::now()).payload();
                // Without a checkpoint the next watcher lists, so a failure here loses nothing.
                let _ = context.log.publish(Publication::new(subject::checkpoint(shard.name()), payload)).await;
            }
            sleep(RENEW_EVERY).await;
        }
    }
}

/// Whether some watcher has been following this shard until a moment ago.
pub(crate) async fn is_followed(log: &Log, shard: HubShard) -> Result<bool, Error> {
    Ok(read(log, shard).await?.is_some())
}

/// A shard's checkpoint with its age, if it is recent.
async fn read(log: &Log, shard: HubShard) -> Result<Option<(Checkpoint, Duration)>, Error> {
    let last = log.last_with_age(&subject::checkpoint(shard.name())).await?.filter(|(_, age)| *age < LONGEST_GAP);
    Ok(last.and_then(|(payload, age)| Some((Event::decode(&payload).ok()?.object().ok()?, age))))
}

fn basis(context: &Context) -> RefHash {
    let settings = format!("{:?} {}", context.settings, context.log.max_event_bytes());
    RefHash::of_parts(&[env!("CARGO_PKG_VERSION"), context.hub.address(), &settings])
}

#[cfg(test)]
mod tests {
    use fleetwake_schemas::kind::WORK;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn watermark_is_void_once_the_hub_has_been_silent_for_long_enough_to_be_restored() {
        let marks = Watermarks::default();
        let mark = Watermark { of: WORK, resource_version: Some("7".into()), listed_at: Timestamp::default() };
        marks.set(&WORK, Some(mark.clone()));
        for _ in 0..10 {
            assert_eq!(marks.renew(Instant::now()), std::slice::from_ref(&mark));
            sleep(2 * RENEW_EVERY).await;
            assert_eq!(marks.get(&WORK).as_ref(), Some(&mark));
        }
        sleep(RENEW_EVERY).await;
        assert_eq!(marks.get(&WORK), None);
        assert_eq!(marks.renew(Instant::now()), []);
        assert_eq!(marks.get(&WORK), None, "only an event of its watch brings it back");
    }
}
