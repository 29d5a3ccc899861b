//! One service in one process: the partitions that it owns, its queue, and its workers.

mod alert;
mod breaker;
mod deferred;
mod gate;
mod pace;
mod pass;
mod queue;
mod retraction;
mod snapshot;
mod throttle;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use fleetwake_events::{Change, Fleet, Interest, Role, Service, Wake};
use fleetwake_schemas::{RefHash, Reference};
use futures::FutureExt;
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

pub(crate) use self::{breaker::Breakers, pace::Pacer, throttle::Throttle};
use self::{
    deferred::Deferred,
    queue::{Call, Outcome, Queue, Task, Turn},
};
use crate::{
    Consume, Session, beat,
    lease::Lease,
    report::{FailingKey, ServiceReport},
    telemetry::Trace,
    view::{Key, News, Partition, PartitionState, Place},
};

/// How many failing keys a report names.
const FAILURES_REPORTED: usize = 20;
/// How many of a partition's keys skip the sweep's queue at a take-over, and how lately they must have changed.
const MOST_RECENT: usize = 32;
const RECENT_MS: i64 = 60_000;
const REPLAY_POLL: Duration = Duration::from_millis(50);

/// Locks are taken in the order inputs, partition, `owned`, `queue`.
pub(crate) struct Consumer {
    pub service: Service,
    concurrency: usize,
    partitions: u16,
    owned: RwLock<BTreeMap<u16, Holding>>,
    queue: Mutex<Queue>,
    deferred: Mutex<Deferred>,
    has_work: Notify,
}

#[derive(Clone)]
struct Holding {
    partition: Arc<Partition>,
    lease: Arc<Lease>,
}

impl Consumer {
    pub(crate) fn new(Consume { service, concurrency }: Consume, partitions: u16) -> Self {
        Self {
            service,
            concurrency: concurrency.get(),
            partitions,
            owned: RwLock::default(),
            queue: Mutex::default(),
            deferred: Mutex::default(),
            has_work: Notify::new(),
        }
    }

    /// Serves one partition until its lease ends and its passes have finished.
    pub(crate) async fn serve(&self, session: &Arc<Session>, number: u16, lease: Arc<Lease>) {
        let partition = session.partition(number);
        self.owned.write().insert(number, Holding { partition: Arc::clone(&partition), lease: Arc::clone(&lease) });
        tracing::debug!(service = self.service.name, partition = number, "serving");
        self.sweep(number, &partition.state.lock());
        self.sweep_inputs(session, Some(number));
        lease.ended().await;
        self.owned.write().retain(|_, holding| !Arc::ptr_eq(&holding.lease, &lease));
        while self.queue.lock().running().any(|task| task.key.partition(self.partitions) == number) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// Starts passes as workers and work become free.
    pub(crate) async fn dispatch(self: Arc<Self>, session: Arc<Session>) {
        loop {
            // A sweep rarely finds anything, and would slow the replays that changes are waiting for.
            let (may_sweep, now) = (!session.is_replaying(), Instant::now());
            let (turns, timer) = {
                let mut queue = self.queue.lock();
                queue.is_sweep_held = !may_sweep;
                (queue.start(self.concurrency, now), queue.next_timer())
            };
            let timer = timer.into_iter().chain((!may_sweep).then(|| now + REPLAY_POLL)).min();
            for turn in turns {
                session.spawn(|session| Arc::clone(&self).take(turn, session));
            }
            match timer {
                Some(due) => drop(tokio::time::timeout_at(due.into(), self.has_work.notified()).await),
                None => self.has_work.notified().await,
            }
        }
    }

    /// Queues deferred calls as they fall due.
    pub(crate) async fn release_deferred(&self, session: &Session) {
        while self.service.reads.iter().any(|(_, interest)| *interest == Interest::Unhurried) {
            tokio::time::sleep_until(beat::next()).await;
            let due = self.deferred.lock().take_due(Instant::now(), session.pacer.is_swamped());
            if !due.is_empty() {
                self.push(due);
            }
        }
    }

    async fn take(self: Arc<Self>, turn: Turn, session: Arc<Session>) {
        let holding = self.owned.read().get(&turn.task.key.partition(self.partitions)).cloned();
        let outcome = match &holding {
            // One object that trips a fault must not stop the others.
            Some(holding) => AssertUnwindSafe(pass::run(&self, &session, holding, &turn)).catch_unwind().await,
            None => Ok(Outcome::default()),
        };
        let outcome =
            outcome.unwrap_or_else(|_| Outcome { failure: Some("the decision panicked".into()), ..Outcome::default() });
        let (task, failure) = (turn.task.clone(), outcome.failure.clone());
        let is_news = self.queue.lock().finish(turn, outcome, Instant::now());
        self.has_work.notify_one();
        if let Some(failure) = failure {
            session.metrics().retried(self.service.name);
            if is_news {
                let (key, trace) = self.describe(&session, &task);
                let trace_id = trace.as_ref().map(Trace::id);
                tracing::warn!(
                    service = self.service.name,
                    key,
                    cluster = task.lane.as_deref(),
                    trace_id,
                    error = failure,
                    "will retry"
                );
            }
        }
    }

    pub(crate) fn object_changed(&self, session: &Session, hash: RefHash, key: &Key, place: &Place, news: News) {
        let interest = self.service.interest(place.role);
        let only_if_waiting = match (interest, news) {
            (Some(Interest::WhileUnbound) | None, _) | (Some(Interest::Content), News::Status) => return,
            (Some(Interest::ContentOrTrouble), News::Status) => !key.urgency.is_troubled,
            _ => false,
        };
        if !self.owned.read().contains_key(&hash.partition(self.partitions)) {
            return;
        }
        let task =
            Task { key: hash, lane: self.service.per_cluster.then(|| place.cluster.as_str().into()), is_input: false };
        let call = || Call { priority: key.urgency.priority, ..Call::change(cause_of(place, news)) };
        if interest == Some(Interest::Unhurried) && session.pacer.is_swamped() {
            self.deferred.lock().add(task, call(), (place.role, news) == (Role::Work, News::Status));
        } else if !only_if_waiting || self.queue.lock().is_waiting(&task) {
            self.push([(task, call())]);
        }
    }

    pub(crate) fn input_changed(&self, input: &Reference, trace: Option<Trace>) {
        if self.service.tender(input).is_some() {
            self.push([(
                Task { key: input.hash(), lane: None, is_input: true },
                Call { trace, ..Call::change(input.to_string()) },
            )]);
        }
    }

    /// The keys that a change of the fleet concerns. If working that out panics, all are decided, and each fails alone.
    pub(crate) fn concerned(&self, change: &Change, fleet: &Fleet) -> Vec<Wake> {
        let wakes = std::panic::catch_unwind(AssertUnwindSafe(|| (self.service.wake)(change, fleet)));
        wakes.unwrap_or_else(|_| vec![Wake::ALL, Wake::Tended])
    }

    /// Queues the keys that a change of the fleet concerns.
    pub(crate) fn wake(&self, session: &Session, wakes: &[Wake], cause: &str, trace: Option<Trace>) {
        let call = Call { trace, ..Call::sweep(cause) };
        let mut scans = Vec::new();
        for wake in wakes {
            match wake {
                Wake::Waiting => self.call_waiting(&call),
                Wake::Tended => self.sweep_inputs(session, None),
                Wake::Key(reference) => {
                    let hash = reference.hash();
                    let Some(holding) = self.owned.read().get(&hash.partition(self.partitions)).cloned() else {
                        continue;
                    };
                    let call = Call { is_sweep: false, ..call.clone() };
                    holding
                        .partition
                        .state
                        .lock()
                        .keys
                        .get(&hash)
                        .inspect(|key| self.push(self.tasks(hash, key, &call)));
                }
                scan => scans.push(scan),
            }
        }
        for holding in self.holdings().iter().filter(|_| !scans.is_empty()) {
            for (hash, key) in &holding.partition.state.lock().keys {
                let is_covered = scans.iter().any(|wake| wake.covers(&key.reference));
                let in_lane = |task: &Task| {
                    scans.iter().any(|wake| matches!(wake, Wake::Cluster(name) if task.lane.as_deref() == Some(name)))
                };
                if is_covered || self.service.per_cluster {
                    self.push(
                        self.tasks(*hash, key, &call).into_iter().filter(|(task, _)| is_covered || in_lane(task)),
                    );
                }
            }
        }
    }

    pub(crate) fn wake_waiting(&self, cause: &str) {
        self.call_waiting(&Call::sweep(cause));
    }

    fn call_waiting(&self, call: &Call) {
        self.queue.lock().wake_waiting(call);
        self.has_work.notify_one();
    }

    /// Queues every key of a partition, behind new changes. The keys that changed last may have been missed, and count as new.
    pub(crate) fn sweep(&self, number: u16, state: &PartitionState) {
        if !state.is_ready || !self.owned.read().contains_key(&number) {
            return;
        }
        let (call, recently) = (Call::sweep("a start or take-over"), Timestamp::now().as_millisecond() - RECENT_MS);
        let mut keys: Vec<_> = state.keys.iter().map(|(hash, key)| (key.changed_at(), *hash, key)).collect();
        keys.sort_unstable_by_key(|(changed_at, ..)| Reverse(*changed_at));
        for (rank, (changed_at, hash, key)) in keys.into_iter().enumerate() {
            let is_sweep = changed_at < recently || rank >= MOST_RECENT;
            self.push(self.tasks(hash, key, &Call { is_sweep, ..call.clone() }));
        }
    }

    pub(crate) fn sweep_owned(&self, session: &Session) {
        self.sweep_inputs(session, None);
        for Holding { partition, .. } in self.holdings() {
            self.sweep(partition.number, &partition.state.lock());
        }
    }

    fn sweep_inputs(&self, session: &Session, partition: Option<u16>) {
        let inputs = session.inputs.state.read();
        let in_partition = |key: RefHash| partition.is_none_or(|number| key.partition(self.partitions) == number);
        let tended =
            inputs.identities().filter(|(key, input)| in_partition(*key) && self.service.tender(input).is_some());
        let call = Call::change("a start or take-over");
        self.push(tended.map(|(key, _)| (Task { key, lane: None, is_input: true }, call.clone())));
    }

    fn tasks(&self, hash: RefHash, key: &Key, call: &Call) -> Vec<(Task, Call)> {
        let places = key.objects().map(|(place, _)| place).filter(|place| self.service.interest(place.role).is_some());
        let lanes: BTreeSet<_> =
            places.map(|place| self.service.per_cluster.then_some(place.cluster.as_str())).collect();
        let task = |lane: Option<&str>| Task { key: hash, lane: lane.map(Arc::from), is_input: false };
        lanes.into_iter().map(|lane| (task(lane), Call { priority: key.urgency.priority, ..call.clone() })).collect()
    }

    fn push(&self, calls: impl IntoIterator<Item = (Task, Call)>) {
        let mut queue = self.queue.lock();
        calls.into_iter().for_each(|(task, call)| queue.push(task, call));
        self.has_work.notify_one();
    }

    fn holdings(&self) -> Vec<Holding> {
        self.owned.read().values().cloned().collect()
    }

    /// The share of all partitions that this replica owns.
    fn share(&self) -> f64 {
        self.owned.read().len() as f64 / f64::from(self.partitions)
    }

    fn describe(&self, session: &Session, task: &Task) -> (String, Option<Trace>) {
        let holding = self.owned.read().get(&task.key.partition(self.partitions)).cloned();
        let keyed = holding.and_then(|holding| {
            holding.partition.state.lock().keys.get(&task.key).map(|key| (key.reference.to_string(), key.trace.clone()))
        });
        keyed.unwrap_or_else(|| {
            (session.inputs.state.read().identity(task.key).map_or(task.key.to_string(), ToString::to_string), None)
        })
    }

    pub(crate) fn report(&self, session: &Session) -> ServiceReport {
        let mut report = ServiceReport {
            name: self.service.name.to_owned(),
            concurrency: self.concurrency,
            ..ServiceReport::default()
        };
        for Holding { partition, .. } in self.holdings() {
            let state = partition.state.lock();
            report.owned.push(partition.number.to_string());
            report.replaying += usize::from(!state.is_ready);
            report.lag += state.lag;
            report.keys += state.keys.len();
        }
        let failing: Vec<_> = {
            let queue = self.queue.lock();
            report.holding = queue.holding() + self.deferred.lock().len();
            (report.queued, report.in_flight, report.failing) =
                (queue.depth(), queue.running().count(), queue.failing().count());
            queue.failing().take(FAILURES_REPORTED).map(|(task, error)| (task.clone(), error.to_owned())).collect()
        };
        for (task, error) in failing {
            report.failures.push(FailingKey {
                key: self.describe(session, &task).0,
                cluster: task.lane.as_deref().map(str::to_owned),
                error,
            });
        }
        report
    }
}

fn cause_of(place: &Place, news: News) -> String {
    let part = if news == News::Status { "the status of " } else { "" };
    match place.role {
        Role::Template => format!("{part}the template"),
        Role::Binding => format!("{part}the binding"),
        Role::Work => format!("{part}the Work for {}", place.cluster),
        Role::Member => format!("{part}the copy on {}", place.cluster),
    }
}
