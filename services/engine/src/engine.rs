//! The engine's state, and what its caller can ask of it.

mod observe;
mod step;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use fastrand::Rng;
use fleetwake_events::{
    Affected, Event, Fleet, Role, Service, Settings, View,
    sync_status::{HUB, SyncStatuses},
};
use fleetwake_schemas::Reference;
use jiff::Timestamp;

pub use self::observe::Message;
use crate::{
    cache::{Cache, Feed},
    clock::Now,
    consumer::{self, Consumer, Progress},
    dry_run::DryRun,
    inputs::Inputs,
    key::Place,
    lag::Lag,
    pace::{Load, Pacer},
    partition::Partition,
    reconcile::Reconcile,
    request::{Class, Request, Task},
    snapshot::Snapshot,
    sync::SyncState,
    trace::Trace,
};

/// What an engine runs. Its methods name a service by its index here.
#[derive(Clone, Debug)]
pub struct Config {
    /// Each with how many keys it reconciles at once.
    pub services: Vec<(Service, usize)>,
    pub settings: Settings,
    /// The eviction rate of the whole fleet. With `None`, no write is ever held back.
    pub evictions_per_second: Option<f64>,
    /// Events from before this moment may be those of a log that was restored from a backup.
    pub began: Timestamp,
    /// Seeds the jitter of retries.
    pub seed: u64,
}

impl Config {
    /// For a caller that wants the end state at once: no limit on concurrency, and no write is held back.
    pub fn unpaced(services: &[Service], settings: Settings) -> Self {
        let services = services.iter().map(|service| (*service, usize::MAX)).collect();
        Self { services, settings, evictions_per_second: None, began: Timestamp::MIN, seed: 0 }
    }
}

/// Something that the caller may have to act on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Notice {
    /// The newest version of this input does not fit its type, so its last readable one stays in force.
    Unreadable(Reference),
    ClusterRemoved(String),
    /// A Cluster has come, gone or moved, or one of the hub's sync statuses has changed.
    SourcesChanged,
    /// This feed may have sync statuses that no watcher has vouched for.
    Unvouched(Feed),
}

/// The cache, and the queues of the services that share it.
#[derive(Clone, Debug)]
pub struct Engine {
    cache: Cache,
    consumers: Vec<Consumer>,
    settings: Arc<Settings>,
    began: Timestamp,
    pacer: Option<Pacer>,
    load: Load,
    lag: Lag,
    notices: BTreeSet<Notice>,
    rng: Rng,
}

impl Engine {
    /// An engine for a log with this many partitions, of which it owns none yet.
    pub fn new(config: Config, partitions: u16) -> Self {
        let mut rng = Rng::with_seed(config.seed);
        let inputs = Inputs::new(SyncState::reading(rng.u64(..)));
        Self {
            cache: Cache { inputs, partitions: Default::default(), count: partitions },
            consumers: config.services.into_iter().map(|(service, limit)| Consumer::new(service, limit)).collect(),
            settings: Arc::new(config.settings),
            began: config.began,
            pacer: config.evictions_per_second.map(Pacer::new),
            load: Load::default(),
            lag: Lag::default(),
            notices: BTreeSet::new(),
            rng,
        }
    }

    /// An engine that writes to no real server. It owns every key, and trusts the log without asking a watcher.
    pub fn offline(config: Config, sync_statuses: SyncStatuses) -> Self {
        let (mut engine, sync) = (Self::new(config, 1), SyncState::trusting(sync_statuses));
        engine.cache.inputs = Inputs::new(sync.clone());
        engine.cache.partitions.insert(0, Partition::new(sync));
        engine.consumers.iter_mut().for_each(|consumer| consumer.owned = [0].into());
        engine
    }

    /// The same engine, with inputs that were folded elsewhere.
    pub fn with_fleet(mut self, fleet: Fleet) -> Self {
        self.cache.inputs.fleet = Arc::new(fleet);
        self
    }

    /// Gives a service a partition. Returns whether the caller must start that partition's [`Feed`].
    pub fn assign(&mut self, service: usize, number: u16, now: Now) -> bool {
        let is_new = !self.cache.partitions.contains_key(&number);
        if is_new {
            self.restart(Feed::Partition(number));
        }
        self.consumers[service].owned.insert(number);
        self.consumers[service].resync(&self.cache, Some(number), now);
        is_new
    }

    /// Takes a partition from a service. Returns whether no service is left that needs its feed.
    pub fn revoke(&mut self, service: usize, number: u16) -> bool {
        self.consumers[service].owned.remove(&number);
        let is_unused = self.consumers.iter().all(|consumer| !consumer.owned.contains(&number));
        if is_unused {
            self.cache.partitions.remove(&number);
            self.lag = Lag::default();
        }
        is_unused
    }

    /// Whether a service has a reconcile under way in a partition.
    pub fn is_running_in(&self, service: usize, number: u16) -> bool {
        self.consumers[service].queue.running().any(|task| self.cache.number_of(task.key) == number)
    }

    /// Starts the reconciles that are due and have a free worker.
    pub fn poll(&mut self, load: Load, now: Now) -> Vec<Reconcile> {
        self.load = load;
        let mut started = Vec::new();
        for (index, consumer) in self.consumers.iter_mut().enumerate() {
            consumer.scan(&self.cache);
            consumer.queue.fire_timers(now.monotonic, now.monotonic);
            consumer.resync_at.take_if(|at| *at <= now.monotonic || self.pacer.is_none());
            let load = Load { is_replaying: load.is_replaying || consumer.resync_at.is_some(), ..load };
            for (task, request) in consumer.queue.start(consumer.concurrency, &load) {
                started.push(Reconcile::new(index, consumer.service, Arc::clone(&self.settings), task, request));
            }
        }
        started
    }

    /// The monotonic time at which [`poll`](Self::poll) has something to start even if nothing happens.
    pub fn next_timer(&self) -> Option<Duration> {
        self.consumers.iter().flat_map(|consumer| [consumer.queue.next_timer(), consumer.resync_at]).flatten().min()
    }

    /// Enqueues every key that has set a timer, whether or not its time has come.
    pub fn fire_timers(&mut self, now: Now) {
        self.consumers.iter_mut().for_each(|consumer| consumer.queue.fire_timers(Duration::MAX, now.monotonic));
    }

    /// Enqueues these keys in every service, for a cause that the log does not show.
    pub fn enqueue(&mut self, keys: &Affected, cause: &str, now: Now) {
        let request = Request::new(Class::Resync, cause, now.monotonic);
        self.consumers.iter_mut().for_each(|consumer| consumer.enqueue(&self.cache, keys.clone(), &request));
    }

    /// A service's dry runs for a key: one, or one for each cluster.
    pub fn dry_runs(&self, service: usize, key: &Reference) -> Vec<DryRun> {
        let (service, hash) = (self.consumers[service].service, key.hash());
        let tasks = match service.input_reconciler(key) {
            Some(_) => vec![Task { key: hash, cluster: None, is_input: true }],
            None => self.cache.key(hash).into_iter().flat_map(|key| consumer::tasks(&service, hash, key)).collect(),
        };
        let dry_run = |task: Task| {
            Some(DryRun {
                snapshot: Snapshot::take(&self.cache, &service, &task, self.began)?,
                service,
                fleet: Arc::clone(self.fleet()),
                settings: Arc::clone(&self.settings),
                view: View { cluster: task.cluster.as_deref().map(str::to_owned), ..View::default() },
                decoded: Vec::new(),
            })
        };
        tasks.into_iter().filter_map(dry_run).collect()
    }

    /// Policies, Clusters and the other fleet-wide inputs.
    pub fn fleet(&self) -> &Arc<Fleet> {
        &self.cache.inputs.fleet
    }

    /// The watchers' sync statuses.
    pub fn sync_statuses(&self) -> &Arc<SyncStatuses> {
        &self.cache.inputs.sync.sync_statuses
    }

    /// Whether the fleet-wide inputs have been replayed.
    pub fn has_inputs(&self) -> bool {
        self.cache.inputs.sync.is_replayed
    }

    /// Why nothing may be written yet, if so.
    pub fn missing(&self) -> Option<String> {
        let unvouched = self.cache.inputs.sync.awaits(HUB).then_some("no running watcher has vouched for the log yet");
        unvouched.map(str::to_owned).or_else(|| self.sync_statuses().missing_core())
    }

    /// Whether some watcher has answered, but none has vouched for the hub's sync statuses.
    pub fn lacks_voucher_for_hub(&self) -> bool {
        self.cache.inputs.sync.is_answered && self.cache.inputs.sync.awaits(HUB)
    }

    /// The number of a feed's present reading, if the watchers must be asked to vouch for it.
    pub fn unvouched(&self, feed: Feed) -> Option<u64> {
        self.cache.sync(feed)?.unvouched()
    }

    /// Whether some service reads objects in this role.
    pub fn reads(&self, role: Role) -> bool {
        self.consumers.iter().any(|consumer| consumer.service.interest(role).is_some())
    }

    /// The cached objects of a key.
    pub fn objects(&self, key: &Reference) -> impl Iterator<Item = (&Place, &Arc<Event>)> + use<'_> {
        self.cache.key(key.hash()).into_iter().flat_map(|key| key.objects())
    }

    /// The key that a task is for, with the trace of its latest edit.
    pub fn key_of(&self, task: &Task) -> Option<(&Reference, Option<&Trace>)> {
        let input = self.cache.inputs.get(task.key).filter(|_| task.is_input).map(|(input, _)| (input, None));
        input.or_else(|| self.cache.key(task.key).map(|key| (&key.reference, key.trace.as_ref())))
    }

    /// How long a write to the hub (`member` is `None`) or a member has been waiting for the log to show it.
    pub fn lag(&self, member: Option<&str>, now: Now) -> Duration {
        self.lag.of(member.unwrap_or(HUB), now)
    }

    /// How a service is doing.
    pub fn progress(&self, service: usize) -> Progress {
        self.consumers[service].progress(&self.cache)
    }

    /// The notices since the last call.
    pub fn take_notices(&mut self) -> BTreeSet<Notice> {
        std::mem::take(&mut self.notices)
    }
}
