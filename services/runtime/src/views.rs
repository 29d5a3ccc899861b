//! The [`Engine`] of one session, behind a lock and on the runtime's clock.

use std::{sync::Arc, time::Duration};

use fleetwake_engine::{Engine, Load, Notice, Now, Reconcile};
use fleetwake_events::{Fleet, sync_status::SyncStatuses};
use fleetwake_schemas::Cluster;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, mpsc, watch},
    time::Instant,
};

use crate::limit::Limit;

/// Two, so that NATS searches for one while this process decodes the other.
const REPLAYS_AT_ONCE: usize = 2;

/// What a change of the engine has led to.
pub(crate) enum Output {
    Started(Box<Reconcile>),
    Notice(Notice),
    /// The engine wants to be polled at this time, which is sooner than it wanted before.
    Timer(Instant),
}

/// The log as this process has folded it, and the queues of its services.
pub struct Views {
    /// With the earliest timer that has been announced.
    engine: Mutex<(Engine, Option<Duration>)>,
    outputs: mpsc::UnboundedSender<Output>,
    origin: Instant,
    pub(crate) hub_limit: Limit,
    /// Held by the partitions whose turn it is to replay.
    pub(crate) replays: Semaphore,
    pub(crate) sources_changed: watch::Sender<()>,
    /// The sequence of the last fleet-wide event that the engine has observed.
    pub(crate) observed: watch::Sender<u64>,
}

impl Views {
    pub(crate) fn new(engine: Engine) -> (Self, mpsc::UnboundedReceiver<Output>) {
        let (outputs, receiver) = mpsc::unbounded_channel();
        let views = Self {
            engine: Mutex::new((engine, None)),
            outputs,
            origin: Instant::now(),
            hub_limit: Limit::default(),
            replays: Semaphore::new(REPLAYS_AT_ONCE),
            sources_changed: Default::default(),
            observed: Default::default(),
        };
        (views, receiver)
    }

    /// The fleet-wide inputs as they are now.
    pub fn fleet(&self) -> Arc<Fleet> {
        self.read(|engine| Arc::clone(engine.fleet()))
    }

    /// The watchers' sync statuses as they are now.
    pub fn sync_statuses(&self) -> Arc<SyncStatuses> {
        self.read(|engine| Arc::clone(engine.sync_statuses()))
    }

    /// One Cluster.
    pub fn cluster(&self, name: &str) -> Option<Arc<Cluster>> {
        self.read(|engine| engine.fleet().clusters.get(name).cloned())
    }

    /// Whether the inputs have been replayed from the log.
    pub fn has_inputs(&self) -> bool {
        self.read(Engine::has_inputs)
    }

    /// Is marked whenever a Cluster comes, goes or moves, or one of the hub's sync statuses changes.
    pub fn input_changes(&self) -> watch::Receiver<()> {
        self.sources_changed.subscribe()
    }

    /// How long ago this session began.
    pub fn age(&self) -> Duration {
        self.origin.elapsed()
    }

    pub(crate) fn now(&self) -> Now {
        Now { wall: Timestamp::now(), monotonic: self.origin.elapsed() }
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&Engine) -> T) -> T {
        read(&self.engine.lock().0)
    }

    /// Changes the engine, and passes on what that leads to.
    pub(crate) fn update<T>(&self, update: impl FnOnce(&mut Engine, Now) -> T) -> T {
        let (engine, announced) = &mut *self.engine.lock();
        let now = self.now();
        let result = update(engine, now);
        let is_replaying = self.replays.available_permits() < REPLAYS_AT_ONCE;
        let load = Load { is_replaying, ..self.hub_limit.load() };
        let started = engine.poll(load, now).into_iter().map(Box::new).map(Output::Started);
        announced.take_if(|due| *due <= now.monotonic);
        let timer = engine.next_timer().filter(|due| announced.is_none_or(|earlier| *due < earlier));
        *announced = timer.or(*announced);
        let timer = timer.and_then(|due| self.origin.checked_add(due)).map(Output::Timer);
        for output in engine.take_notices().into_iter().map(Output::Notice).chain(started).chain(timer) {
            // Nobody is listening only when the session is ending.
            let _ = self.outputs.send(output);
        }
        result
    }
}
