//! Sharing work between replicas through a KV bucket.
//!
//! Each replica renews one heartbeat key. Each partition or source has a key that names its owner, and the lease on it
//! lasts as long as that owner's heartbeat. Every change is a compare-and-set, and only the server's clock is compared.

mod balance;
mod lookout;
mod table;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tokio::{sync::Notify, task::JoinHandle};
use tokio_util::sync::CancellationToken;

pub use self::table::Table;
use self::table::{owner_subject, replica_subject};
use crate::log::{Error, Item, Log, Publication, Start, Stream};

pub(crate) const EVERYTHING: &str = "$KV.fleetwake-leases.>";

const RENEW_EVERY: Duration = Duration::from_millis(500);
/// A replica that has been silent for this long loses its leases.
pub(crate) const LIFE: Duration = Duration::from_secs(5);
/// How long work in flight may finish before a lease is handed on. A hand-over must fit in one second.
const DRAIN: Duration = Duration::from_millis(500);
/// Clears away the heartbeat of a replica that nobody outlived.
const HEARTBEAT_TTL: Duration = Duration::from_secs(60);

/// The right to serve one item.
pub struct Lease {
    ended: CancellationToken,
    good_until: Arc<Mutex<Instant>>,
}

impl Lease {
    /// Whether no other replica can have taken over yet. Ask before every write.
    pub fn is_valid(&self) -> bool {
        !self.ended.is_cancelled() && Instant::now() < *self.good_until.lock()
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    /// Ends when the item should be let go.
    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }
}

/// Items that the replicas of one service share.
pub struct Group {
    pub name: &'static str,
    /// The items, as plain tokens; `None` while they are not known.
    pub items: Box<dyn Fn() -> Option<BTreeSet<String>> + Send + Sync>,
    /// Serves one item until its lease ends.
    pub serve: Box<dyn Fn(String, Arc<Lease>) -> BoxFuture<'static, ()> + Send + Sync>,
}

struct Serving {
    lease: Arc<Lease>,
    task: JoinHandle<()>,
}

impl Serving {
    async fn drain(mut self) {
        self.lease.ended.cancel();
        let _ = tokio::time::timeout(DRAIN, &mut self.task).await;
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.lease.ended.cancel();
        self.task.abort();
    }
}

/// Empties a replica's heartbeat unless it has been renewed since `sequence`. Its next renewal then fails.
fn fence(id: &str, sequence: u64) -> Publication {
    Publication { after: Some(sequence), ttl: Some(HEARTBEAT_TTL), ..Publication::new(replica_subject(id), "") }
}

/// One replica's part in every group that it has joined.
pub(crate) struct Replica<'a> {
    pub log: &'a Log,
    pub id: &'a str,
    pub groups: Vec<Group>,
    /// Says that the items of a group may have changed.
    pub items_changed: &'a Notify,
}

impl Replica<'_> {
    /// Serves this replica's share until `stop`, then hands it over.
    pub(crate) async fn run(&self, stop: &CancellationToken) -> Result<(), Error> {
        let good_until = Arc::new(Mutex::new(Instant::now()));
        let (table, table_changed) = (Mutex::new(Table::default()), Notify::new());
        let (mut serving, mut presence) = (BTreeMap::new(), lookout::appear(self.log, self.id).await?);
        let share = async {
            loop {
                tokio::select! {
                    () = table_changed.notified() => {}
                    () = self.items_changed.notified() => {}
                }
                let table = table.lock().clone();
                if table.is_complete {
                    self.rebalance(&table, &mut serving, &good_until).await;
                }
            }
        };
        tokio::select! {
            ended = self.beat(&good_until) => return ended,
            ended = self.follow(&table, &table_changed) => return ended,
            () = share => {}
            () = lookout::answer(self.log, &mut presence) => {}
            () = lookout::watch(self.log, self.id, &table) => {}
            () = stop.cancelled() => {}
        }
        join_all(serving.into_values().map(Serving::drain)).await;
        self.log
            .publish(Publication { ttl: Some(HEARTBEAT_TTL), ..Publication::new(replica_subject(self.id), "") })
            .await
            .map(drop)
    }

    async fn beat(&self, good_until: &Mutex<Instant>) -> Result<(), Error> {
        let groups: Vec<_> = self.groups.iter().map(|group| group.name).collect();
        let (mut after, mut last_success) = (None, Instant::now());
        loop {
            let sent_at = Instant::now();
            let heartbeat = Publication::new(replica_subject(self.id), groups.join(","));
            match self.log.publish(Publication { after, ttl: Some(HEARTBEAT_TTL), ..heartbeat }).await {
                Ok(sequence) => (after, last_success, *good_until.lock()) = (Some(sequence), sent_at, sent_at + LIFE),
                Err(Error::Raced) => {
                    return Err(Error::Unreachable("this replica was silent for too long and lost its leases".into()));
                }
                Err(error) if last_success.elapsed() > LIFE => return Err(error),
                Err(error) => tracing::debug!("a heartbeat failed: {error}"),
            }
            tokio::time::sleep_until((sent_at + RENEW_EVERY).into()).await;
        }
    }

    async fn follow(&self, table: &Mutex<Table>, changed: &Notify) -> Result<(), Error> {
        let mut tail = self.log.tail(Stream::Leases, vec![EVERYTHING.to_owned()], Start::Beginning).await?;
        let own = replica_subject(self.id);
        loop {
            match tail.next().await? {
                Item::Message(delivery) => {
                    // Its own heartbeat is this replica's clock. The others' change nothing.
                    if !table.lock().fold(&delivery) && delivery.subject.as_str() != own {
                        continue;
                    }
                }
                Item::CaughtUp => table.lock().is_complete = true,
                Item::Restart => *table.lock() = Table::default(),
            }
            changed.notify_one();
        }
    }

    /// Takes one step towards the balance. Each write comes back through the table and brings on the next step.
    async fn rebalance(
        &self,
        table: &Table,
        serving: &mut BTreeMap<String, Serving>,
        good_until: &Arc<Mutex<Instant>>,
    ) {
        let mut writes: Vec<_> = table.silent(self.id, LIFE).map(|(id, sequence)| fence(id, sequence)).collect();
        let mut leaving = Vec::new();
        for group in &self.groups {
            let Some(items) = (group.items)() else { continue };
            let owners = table.owners(group.name);
            let wanted = balance::assign(&items, &table.replicas(group.name), &owners);
            let served = serving.keys().filter_map(|subject| subject.strip_prefix(&owner_subject(group.name, "")));
            let known: BTreeSet<String> =
                served.chain(owners.keys().copied()).map(str::to_owned).chain(items.iter().cloned()).collect();
            for item in known {
                let (subject, owner) = (owner_subject(group.name, &item), owners.get(item.as_str()).copied());
                let set = |owner: &str| Publication {
                    after: Some(table.sequence(&subject)),
                    ..Publication::new(&subject, owner.to_owned())
                };
                match (wanted.get(item.as_str()) == Some(&self.id), owner == Some(self.id)) {
                    (true, true) if !serving.contains_key(&subject) => {
                        let lease =
                            Arc::new(Lease { ended: CancellationToken::new(), good_until: Arc::clone(good_until) });
                        let task = tokio::spawn((group.serve)(item, Arc::clone(&lease)));
                        serving.insert(subject, Serving { lease, task });
                    }
                    (true, true) => {}
                    (is_wanted, is_owned) => {
                        leaving.extend(serving.remove(&subject));
                        if is_owned {
                            writes.push(set(""));
                        } else if is_wanted && owner.is_none() {
                            writes.push(set(self.id));
                        }
                    }
                }
            }
        }
        join_all(leaving.into_iter().map(Serving::drain)).await;
        // A write that loses its race has been overtaken by one that the table is about to show.
        join_all(writes.into_iter().map(|write| self.log.publish(write))).await;
    }
}
