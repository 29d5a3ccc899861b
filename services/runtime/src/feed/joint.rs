//! Replaying many partitions in one pass. NATS searches the whole stream for each consumer, however little it matches.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use fleetwake_events::Subject;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::sleep,
};

use super::{Follower, decode, filters};
use crate::{
    context::Context,
    log::{Delivery, Error, Position, Stream},
};

/// A replica gets its partitions' leases one by one, within a moment.
const GATHERING: Duration = Duration::from_millis(10);

type Waiting = BTreeMap<u16, (Arc<Follower>, oneshot::Sender<Position>)>;

/// The partitions that are about to be replayed.
#[derive(Default)]
pub(crate) struct JointReplays {
    waiting: Mutex<Waiting>,
    joined: Notify,
}

impl JointReplays {
    /// How far the partition has been replayed along with others. With `None` it has to be replayed by itself.
    pub(super) async fn join(&self, number: u16, follower: &Arc<Follower>) -> Option<Position> {
        let (sender, position) = oneshot::channel();
        self.waiting.lock().insert(number, (Arc::clone(follower), sender));
        self.joined.notify_one();
        position.await.ok()
    }

    /// Replays the partitions that come together, if they are most of the log. It ends only when NATS fails.
    pub(crate) async fn run(&self, context: &Context) -> Result<(), Error> {
        loop {
            self.joined.notified().await;
            sleep(GATHERING).await;
            let waiting = std::mem::take(&mut *self.waiting.lock());
            if waiting.len() * 2 > usize::from(context.partitions) {
                replay(context, waiting).await?;
            }
        }
    }
}

async fn replay(context: &Context, waiting: Waiting) -> Result<(), Error> {
    let _is_replaying = context.views.replays.try_acquire();
    let visit = |delivery: Delivery| {
        let Some(message) = decode(context, &delivery) else { return };
        let Subject::Keyed { partition, .. } = message.subject else {
            return waiting.values().for_each(|(follower, _)| follower.observe(context, &delivery, message.clone()));
        };
        if let Some((follower, _)) = waiting.get(&partition) {
            follower.lag.store(delivery.pending / u64::from(context.partitions), Relaxed);
            follower.observe(context, &delivery, message);
        }
    };
    let position = context.log.read_stored(Stream::State, &filters(context, None), visit).await?;
    for (follower, sender) in waiting.into_values() {
        match &position {
            Some(position) => _ = sender.send(position.clone()),
            None => follower.update(context, |engine, _| engine.restart(follower.feed)),
        }
    }
    Ok(())
}
