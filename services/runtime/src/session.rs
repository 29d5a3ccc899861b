//! Everything that a process builds on one unbroken view of NATS.

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::AssertUnwindSafe,
    sync::{Arc, Weak},
    time::Duration,
};

use async_nats::HeaderMap;
use bytes::Bytes;
use fleetwake_events::{
    Change, Fleet, Settings,
    listing::{HUB, Listings},
};
use fleetwake_schemas::Cluster;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};
use tokio_util::sync::CancellationToken;

use crate::{
    Process, Source,
    api::{self, Api},
    beat,
    consumer::{Breakers, Consumer, Pacer, Throttle},
    health::Problems,
    lease::{self, Group, Lease, Replica},
    log::{Error, Log, Outbox},
    members::{Member, Members, Unusable},
    metrics::Metrics,
    report::{self, Report, ServiceReport},
    telemetry::Trace,
    view::{Inputs, Partition},
    vouch::{self, Witness},
};

/// Two, so that NATS searches for one while this process decodes the other.
const REPLAYS_AT_ONCE: usize = 2;

/// Views, leases and queues. When NATS may have lost something they are all dropped together.
pub struct Session {
    pub log: Log,
    /// How many partitions the log has.
    pub partitions: u16,
    /// Events from before this moment may be those of a log that was restored from an older store.
    pub(crate) began: jiff::Timestamp,
    pub witness: Witness,
    pub(crate) consumers: Vec<Arc<Consumer>>,
    pub(crate) inputs: Inputs,
    pub(crate) breakers: Breakers,
    pub(crate) pacer: Pacer,
    pub(crate) throttle: Throttle,
    pub(crate) items_changed: Notify,
    /// Held by the partitions whose turn it is to replay.
    pub(crate) replaying: Semaphore,
    pub(crate) ended: CancellationToken,
    outbox: Outbox,
    process: Arc<Process>,
    this: Weak<Self>,
    followed: Mutex<BTreeMap<u16, Weak<Partition>>>,
    sources: Mutex<BTreeMap<String, Arc<Lease>>>,
    failure: Mutex<Option<Error>>,
}

impl Session {
    pub(crate) fn new(process: Arc<Process>, log: Log, partitions: u16) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            log,
            partitions,
            began: jiff::Timestamp::now(),
            witness: Witness::default(),
            consumers: process
                .config
                .consumers
                .iter()
                .map(|consume| Arc::new(Consumer::new(*consume, partitions)))
                .collect(),
            inputs: Inputs::default(),
            breakers: Breakers::default(),
            pacer: Pacer::new(process.config.evictions_per_second),
            throttle: Throttle::default(),
            items_changed: Notify::new(),
            replaying: Semaphore::new(REPLAYS_AT_ONCE),
            ended: CancellationToken::new(),
            outbox: Outbox::default(),
            process,
            this: Weak::clone(this),
            followed: Mutex::default(),
            sources: Mutex::default(),
            failure: Mutex::default(),
        })
    }

    /// The hub's API server.
    pub fn hub(&self) -> &Api {
        &self.process.config.hub
    }

    /// The members' API servers.
    pub(crate) fn members(&self) -> &Members {
        &self.process.members
    }

    /// The client of a member, unless nothing may go through its Cluster. If it `has_failed`, its Secret is read again.
    pub async fn member_api(&self, cluster: &Cluster, has_failed: bool) -> Result<Api, api::Error> {
        self.members().api_among(cluster, &self.clusters(), has_failed).await
    }

    /// The member that a Cluster may speak for, whatever its status says. It is for the keeper of that status.
    pub async fn examine(&self, cluster: &Cluster, has_failed: bool) -> Result<Member, Unusable> {
        self.members().admit(cluster, &self.clusters(), has_failed).await
    }

    fn clusters(&self) -> Vec<Arc<Cluster>> {
        self.with_inputs(|fleet, _| fleet.clusters.values().cloned().collect())
    }

    /// Whether this process fills the log.
    pub(crate) fn has_source(&self) -> bool {
        self.process.config.source.is_some()
    }

    /// The operator's settings.
    pub fn settings(&self) -> &Settings {
        &self.process.config.settings
    }

    /// What keeps the process from being ready.
    pub fn problems(&self) -> &Problems {
        &self.process.problems
    }

    /// Reads the fleet-wide inputs and the watchers' markers.
    pub fn with_inputs<T>(&self, read: impl FnOnce(&Fleet, &Listings) -> T) -> T {
        let state = self.inputs.state.read();
        read(&state.fleet, &state.listings)
    }

    /// Whether the inputs have been replayed from the log.
    pub fn has_inputs(&self) -> bool {
        self.inputs.state.read().is_replayed
    }

    /// Is marked whenever a Cluster or a watcher's marker changes.
    pub fn input_changes(&self) -> watch::Receiver<()> {
        self.inputs.changed.subscribe()
    }

    /// One Cluster.
    pub fn cluster(&self, name: &str) -> Option<Arc<Cluster>> {
        self.with_inputs(|fleet, _| fleet.clusters.get(name).cloned())
    }

    /// Counts an event that the watcher has stored.
    pub fn count_published(&self) {
        self.metrics().events_published.inc();
    }

    /// Adds a message to history, without waiting: history never holds up the work that it records.
    pub fn remember(&self, subject: String, headers: HeaderMap, payload: Bytes) {
        self.outbox.add(subject, headers, payload);
    }

    /// Until when events should be gathered, if the hub is so slow that the wait is small beside each write.
    pub fn gather_until(&self) -> Option<tokio::time::Instant> {
        self.pacer.is_swamped().then(beat::next)
    }

    /// Ends the session, so that the next one starts from the log.
    pub fn fail(&self, error: Error) {
        self.failure.lock().get_or_insert(error);
        self.ended.cancel();
    }

    pub(crate) fn metrics(&self) -> &Metrics {
        &self.process.metrics
    }

    /// Whether a member is not going to answer again: its Cluster is gone, or is going and is not ready.
    pub(crate) fn is_abandoned(&self, member: &str) -> bool {
        self.cluster(member).is_none_or(|cluster| cluster.metadata.is_terminating() && !cluster.is_ready())
    }

    pub(crate) fn is_replaying(&self) -> bool {
        self.replaying.available_permits() < REPLAYS_AT_ONCE
    }

    /// Runs a task that ends with the session.
    pub(crate) fn spawn<F: Future<Output = ()> + Send + 'static>(&self, task: impl FnOnce(Arc<Self>) -> F) {
        if let Some(this) = self.this.upgrade() {
            tokio::spawn(self.ended.clone().run_until_cancelled_owned(this.supervise(task(Arc::clone(&this)))));
        }
    }

    /// Wraps a task that is to be spawned, so that a panic in it ends the process. Nothing else would take up its work.
    pub fn supervise<F: Future<Output = ()>>(self: &Arc<Self>, task: F) -> impl Future<Output = ()> + use<F> {
        let session = Arc::clone(self);
        AssertUnwindSafe(task).catch_unwind().map(move |ended| {
            if ended.is_err() {
                session.fail(Error::panicked());
            }
        })
    }

    /// The view of a partition, shared by the services here that own it.
    pub(crate) fn partition(self: &Arc<Self>, number: u16) -> Arc<Partition> {
        let mut followed = self.followed.lock();
        followed.get(&number).and_then(Weak::upgrade).unwrap_or_else(|| {
            let partition = Partition::follow(self, number);
            followed.insert(number, Arc::downgrade(&partition));
            partition
        })
    }

    pub(crate) fn fleet_changed(&self, change: &Change, cause: &str, trace: Option<Trace>) {
        for consumer in &self.consumers {
            let wakes = {
                let state = self.inputs.state.read();
                // A sweep follows when the inputs become ready.
                if !state.is_ready {
                    return;
                }
                consumer.concerned(change, &state.fleet)
            };
            consumer.wake(self, &wakes, cause, trace.clone());
        }
    }

    pub(crate) async fn run(self: Arc<Self>, stop: &CancellationToken) -> Result<(), Error> {
        let _ends_all_tasks = self.ended.clone().drop_guard();
        for consumer in &self.consumers {
            self.spawn(|session| Arc::clone(consumer).dispatch(session));
            let consumer = Arc::clone(consumer);
            self.spawn(|session| async move { consumer.release_deferred(&session).await });
        }
        self.spawn(|session| async move { session.inputs.expire(&session).await });
        self.spawn(|session| async move { session.outbox.keep_sending(&session.log).await });
        self.spawn(|session| async move { session.answer_status_requests().await });
        self.spawn(|session| async move {
            if let Err(error) = session.inputs.follow(&session).await {
                session.fail(error);
            }
        });
        if self.has_source() {
            self.spawn(|session| async move {
                if let Err(error) = vouch::answer(&session.log, || session.witness.vouchers(&session.log)).await {
                    session.fail(error);
                }
            });
        }
        let consumers = self.consumers.iter().map(|consumer| self.group_of_consumer(consumer));
        let groups =
            self.process.config.source.iter().map(|source| self.group_of_source(source)).chain(consumers).collect();
        let replica = Replica { log: &self.log, id: &self.process.id, groups, items_changed: &self.items_changed };
        tokio::select! {
            ended = replica.run(stop) => {
                let last_entries = async {
                    self.outbox.send(&self.log).await;
                    self.log.client().flush().await
                };
                let _ = tokio::time::timeout(Duration::from_secs(1), last_entries).await;
                ended
            }
            () = self.log.interrupted() => Err(Error::Unreachable(format!("the connection to NATS at {} broke", self.process.config.nats))),
            () = self.ended.cancelled() => self.failure.lock().take().map_or(Ok(()), Err),
        }
    }

    fn group_of_consumer(self: &Arc<Self>, consumer: &Arc<Consumer>) -> Group {
        let items: BTreeSet<_> = (0..self.partitions).map(|number| number.to_string()).collect();
        let (session, consumer) = (Arc::clone(self), Arc::clone(consumer));
        Group {
            name: consumer.service.name,
            items: Box::new(move || Some(items.clone())),
            serve: Box::new(move |item, lease| {
                let (own, consumer) = (Arc::clone(&session), Arc::clone(&consumer));
                let serve = async move { consumer.serve(&own, item.parse().unwrap_or_default(), lease).await };
                session.supervise(serve).boxed()
            }),
        }
    }

    fn group_of_source(self: &Arc<Self>, source: &Arc<dyn Source>) -> Group {
        let (session, source) = (Arc::clone(self), Arc::clone(source));
        let listed = (Arc::clone(&session), Arc::clone(&source));
        Group {
            name: source.name(),
            items: Box::new(move || listed.1.items(&listed.0)),
            serve: Box::new(move |item, lease| {
                session.sources.lock().insert(item.clone(), Arc::clone(&lease));
                session.supervise(source.follow(Arc::clone(&session), item, lease)).boxed()
            }),
        }
    }

    async fn answer_status_requests(&self) {
        let client = self.log.client();
        let Ok(mut requests) = client.subscribe(report::SUBJECT).await else { return };
        while let Some(request) = requests.next().await {
            if let (Some(reply), Ok(report)) = (request.reply, serde_json::to_vec(&self.process.report())) {
                let _ = client.publish(reply, report.into()).await;
            }
        }
    }

    /// Whether this watcher waits only for another, which holds the hub and does not vouch for it. It then counts as
    /// ready, since a rolling update stops the other only after that. The lease of a dead one has run out by then.
    fn is_standing_by(&self) -> bool {
        self.has_source()
            && self.began.duration_until(jiff::Timestamp::now()).unsigned_abs() > lease::LIFE
            && !self.witness.follows(HUB)
            && self.inputs.state.read().lacks_voucher_for_hub()
    }

    pub(crate) fn add_to(&self, report: &mut Report) {
        if let Some(source) = &self.process.config.source {
            let mut sources = self.sources.lock();
            sources.retain(|_, lease| !lease.has_ended());
            report.services.push(ServiceReport {
                name: source.name().into(),
                owned: sources.keys().cloned().collect(),
                ..Default::default()
            });
        }
        report.services.extend(self.consumers.iter().map(|consumer| consumer.report(self)));
        report.unreachable = self.breakers.down();
        if self.is_standing_by() {
            return;
        }
        let replaying = report.services.iter().any(|service| service.replaying > 0) || !self.has_inputs();
        let missing = self.inputs.state.read().missing();
        report.problems.extend(missing.or_else(|| replaying.then(|| "replaying the log".to_owned())));
    }
}
