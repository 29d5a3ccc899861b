//! Sharing work between replicas through a KV bucket.
//!
//! Each replica renews one heartbeat key. Each partition or source has a key that names its owner, and the lease on it
//! lasts as long as that owner's heartbeat. Every change is a compare-and-set, and only the server's clock is compared.

mod balance;
mod liveness;
mod table;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::JoinHandle,
    time::Instant,
};
use tokio_util::sync::CancellationToken;

pub use self::table::Table;
use self::table::{owner_subject, replica_subject};
use crate::log::{Error, Item, LEASES, Log, Publication, Start, Stream};

const RENEW_EVERY: Duration = Duration::from_millis(500);
/// A replica that has been silent for this long loses its leases.
pub(crate) const LIFE: Duration = Duration::from_secs(5);
/// How long work in flight may finish before a lease is handed on. A hand-over must fit in one second.
const DRAIN: Duration = Duration::from_millis(500);
/// Removes the heartbeat of a dead replica when no other replica is left to fence it.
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

/// Items as plain tokens. Each pool is shared evenly by itself, so that many light items do not outweigh a few heavy ones.
pub type Pools = Vec<BTreeSet<String>>;

/// Items that the replicas of one service share.
pub struct Group {
    pub name: &'static str,
    /// `None` while they are not known.
    pub items: Box<dyn Fn() -> Option<Pools> + Send + Sync>,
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

/// Renews a replica's heartbeat with the groups that it has joined. With none, it has left.
fn heartbeat(id: &str, groups: &[&str], after: Option<u64>) -> Publication {
    Publication { after, ttl: Some(HEARTBEAT_TTL), ..Publication::new(replica_subject(id), groups.join(",")) }
}

/// Empties a replica's heartbeat unless it has been renewed since `sequence`. Its next renewal then fails.
fn fence(id: &str, sequence: u64) -> Publication {
    heartbeat(id, &[], Some(sequence))
}

/// Keeps a replica's leases valid until they are lost. `publish` stores a heartbeat on top of the given sequence.
async fn renew<F>(good_until: &Mutex<Instant>, mut publish: impl FnMut(Option<u64>) -> F) -> Error
where
    F: Future<Output = Result<u64, Error>>,
{
    let (mut after, mut last_success) = (None, Instant::now());
    loop {
        let sent_at = Instant::now();
        match publish(after).await {
            Ok(sequence) => (after, last_success, *good_until.lock()) = (Some(sequence), sent_at, sent_at + LIFE),
            Err(Error::Raced) => {
                return Error::Unreachable("this replica was silent for too long and lost its leases".into());
            }
            Err(error) if last_success.elapsed() > LIFE => return error,
            Err(error) => tracing::debug!("a heartbeat failed: {error}"),
        }
        tokio::time::sleep_until(sent_at + RENEW_EVERY).await;
    }
}

/// One replica's part in every group that it has joined.
pub(crate) struct Replica<'a> {
    pub log: &'a Log,
    pub id: &'a str,
    pub groups: Vec<Group>,
}

impl Replica<'_> {
    /// Serves this replica's share until `stop`, then hands it over. `changes` says when a group's items may differ.
    pub(crate) async fn run(&self, mut changes: watch::Receiver<()>, stop: &CancellationToken) -> Result<(), Error> {
        let good_until = Arc::new(Mutex::new(Instant::now()));
        let (table, [table_changed, renewed]) = (Mutex::new(Table::default()), [Notify::new(), Notify::new()]);
        let (mut serving, mut presence) = (BTreeMap::new(), self.log.subscribe(liveness::subject(self.id)).await?);
        let groups: Vec<_> = self.groups.iter().map(|group| group.name).collect();
        let share = async {
            loop {
                tokio::select! {
                    () = table_changed.notified() => {}
                    Ok(()) = changes.changed() => {}
                }
                let table = table.lock().clone();
                if table.is_complete && !self.rebalance(&table, &mut serving, &good_until).await {
                    tokio::time::sleep(RENEW_EVERY).await;
                    table_changed.notify_one();
                }
            }
        };
        let keep_renewing = async {
            let headers = liveness::headers(self.log, self.id).await;
            let beat = |after| Publication { headers: headers.clone(), ..heartbeat(self.id, &groups, after) };
            renew(&good_until, |after| self.log.publish(beat(after))).await
        };
        tokio::select! {
            lost = keep_renewing => return Err(lost),
            ended = self.follow(&table, &table_changed, &renewed) => return ended,
            () = share => {}
            () = self.log.answer(&mut presence, Vec::new) => {}
            () = liveness::watch(self.log, self.id, &table, &renewed) => {}
            () = stop.cancelled() => {}
        }
        join_all(serving.into_values().map(Serving::drain)).await;
        self.log.publish(heartbeat(self.id, &[], None)).await.map(drop)
    }

    async fn follow(&self, table: &Mutex<Table>, changed: &Notify, renewed: &Notify) -> Result<(), Error> {
        let mut consumer = self.log.consume(Stream::Leases, vec![LEASES.to_owned()], Start::Beginning).await?;
        let own = replica_subject(self.id);
        loop {
            match consumer.next().await? {
                Item::Message(delivery) => {
                    let (table, is_own) = (&mut *table.lock(), delivery.subject.as_str() == own);
                    let is_news = table.fold(&delivery);
                    // This replica's own heartbeat acts as its clock.
                    if is_own {
                        renewed.notify_one();
                    }
                    if !is_news && (!is_own || table.silent(self.id, LIFE).next().is_none()) {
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
    /// Returns false if a write has failed, so that the caller has to try again.
    async fn rebalance(
        &self,
        table: &Table,
        serving: &mut BTreeMap<String, Serving>,
        good_until: &Arc<Mutex<Instant>>,
    ) -> bool {
        let mut writes: Vec<_> = table.silent(self.id, LIFE).map(|(id, sequence)| fence(id, sequence)).collect();
        let mut leaving = Vec::new();
        for group in &self.groups {
            let Some(pools) = (group.items)() else { continue };
            let (owners, replicas) = (table.owners(group.name), table.replicas(group.name));
            let wanted: BTreeMap<_, _> =
                pools.iter().flat_map(|pool| balance::assign(pool, &replicas, &owners)).collect();
            let served = serving.keys().filter_map(|subject| subject.strip_prefix(&owner_subject(group.name, "")));
            let known: BTreeSet<String> = served
                .chain(owners.keys().copied())
                .map(str::to_owned)
                .chain(pools.iter().flatten().cloned())
                .collect();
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
        let answers = join_all(writes.into_iter().map(|write| self.log.publish(write))).await;
        answers.iter().all(|answer| matches!(answer, Ok(_) | Err(Error::Raced)))
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use jiff::Timestamp;
    use tokio::time::sleep;

    use super::*;
    use crate::log::Delivery;

    const MS: Duration = Duration::from_millis(1);

    /// Renews a lease for 20 s against a log that answers the nth heartbeat after some milliseconds, and stores it or
    /// fails. Returns the milliseconds at which the lease became valid or invalid, and at which the replica gave up.
    async fn lease_under(log: fn(u64) -> (u32, Option<Error>)) -> (Vec<u128>, Option<u128>) {
        let start = Instant::now();
        let lease = Lease { ended: CancellationToken::new(), good_until: Arc::new(Mutex::new(start)) };
        let (mut sent, mut stored, mut gave_up) = (0, None, None);
        let renewing = async {
            let publish = |after| {
                assert_eq!(after, stored, "a heartbeat must fail if the replica has been fenced");
                sent += 1;
                let (sequence, (millis, error)) = (sent, log(sent));
                stored = error.is_none().then_some(sequence).or(stored);
                sleep(MS * millis).map(move |()| error.map_or(Ok(sequence), Err))
            };
            renew(&lease.good_until, publish).await;
            gave_up = Some(start.elapsed().as_millis());
            std::future::pending().await
        };
        let mut changes = Vec::new();
        let watching = async {
            for millis in (0..20_000).step_by(100) {
                if lease.is_valid() == (changes.len() % 2 == 0) {
                    changes.push(millis);
                }
                sleep(MS * 100).await;
            }
        };
        tokio::select! {
            biased;
            () = renewing => {}
            () = watching => {}
        }
        (changes, gave_up)
    }

    fn down() -> Option<Error> {
        Some(Error::Unreachable("down".into()))
    }

    #[tokio::test(start_paused = true)]
    async fn lease_outlasts_a_short_outage_and_expires_in_a_long_one() {
        assert_eq!(lease_under(|n| (100, down().filter(|_| (3..10).contains(&n)))).await, (vec![100], None));
        // The last heartbeat that is stored was sent at 500 ms.
        assert_eq!(lease_under(|n| (100, down().filter(|_| n > 2))).await, (vec![100, 5500], Some(5600)));
    }

    #[tokio::test(start_paused = true)]
    async fn late_answer_extends_the_lease_only_from_when_the_heartbeat_was_sent() {
        assert_eq!(lease_under(|n| (if n == 1 { 4000 } else { 60_000 }, None)).await, (vec![4000, 5000], None));
        assert_eq!(lease_under(|_| (6000, None)).await, (vec![], None));
    }

    #[tokio::test(start_paused = true)]
    async fn replica_that_has_been_fenced_gives_up_at_once() {
        assert_eq!(lease_under(|n| (100, (n == 2).then_some(Error::Raced))).await.1, Some(600));
    }

    #[test]
    fn only_a_replica_that_names_the_same_server_is_probed_before_it_is_late() {
        let (mut table, stored_at) = (Table::default(), Timestamp::UNIX_EPOCH);
        let replicas = [("near", Some("a")), ("far", Some("b")), ("older", None)];
        for (sequence, (id, server)) in (1..).zip(replicas) {
            let headers = server.map(|server| {
                let mut headers = async_nats::HeaderMap::new();
                headers.insert(liveness::SERVER_HEADER, server);
                headers
            });
            let subject = replica_subject(id).into();
            table.fold(&Delivery { subject, payload: "a".into(), headers, sequence, stored_at, pending: 0 });
        }
        assert_eq!(table.on_server("a").collect::<Vec<_>>(), [("near", 1)]);
    }

    #[test]
    fn replica_is_fenced_only_when_its_lease_has_expired_by_the_servers_clock() {
        let mut table = Table::default();
        for (sequence, (id, millis)) in (1..).zip([("expired", 999), ("valid", 1000), ("own", 6000)]) {
            let (subject, stored_at) = (replica_subject(id).into(), Timestamp::from_millisecond(millis).unwrap());
            table.fold(&Delivery { subject, payload: "a".into(), headers: None, sequence, stored_at, pending: 0 });
        }
        assert_eq!(table.silent("own", LIFE).collect::<Vec<_>>(), [("expired", 1)]);
        assert_eq!(table.silent("unheard", LIFE).count(), 0);
    }
}
