//! The services of one process: the partitions that they hold, and a task for each reconcile that the engine starts.

mod breaker;
mod driver;
mod gate;
mod kube_event;
mod retraction;
mod webhooks;

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use fleetwake_engine::{Feed, Notice};
use fleetwake_schemas::RefHash;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{Instant, sleep, sleep_until},
};

use self::{breaker::Breakers, driver::Driver, gate::Gate, webhooks::Webhooks};
use crate::{
    context::Context,
    feed::{Follower, joint::JointReplays},
    lease::Lease,
    log::Error,
    report::{FailingKey, Report, ServiceReport},
    views::Output,
};

/// How many failing keys a report names.
const FAILURES_REPORTED: usize = 20;

pub(crate) struct Workers {
    context: Arc<Context>,
    breakers: Arc<Breakers>,
    webhooks: Arc<Webhooks>,
    joint: Arc<JointReplays>,
    /// It is locked before the engine.
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    /// By service and partition.
    leases: BTreeMap<(usize, u16), Arc<Lease>>,
    followers: BTreeMap<Feed, Arc<Follower>>,
}

impl Workers {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        let webhooks = Arc::new(Webhooks::new(Arc::clone(&context)));
        let breakers = Arc::new(Breakers::new(Arc::clone(&context)));
        Self { breakers, webhooks, context, joint: Arc::default(), held: Mutex::default() }
    }

    /// Follows the fleet-wide inputs, and acts on what the engine puts out.
    pub(crate) async fn run(&self, mut outputs: UnboundedReceiver<Output>) -> Result<(), Error> {
        self.follow(&mut self.held.lock(), Feed::Fleet);
        let (joint, context) = (Arc::clone(&self.joint), Arc::clone(&self.context));
        self.context.tasks.spawn(async move { joint.run(&context).await });
        let (mut timer, mut is_timer_set) = (std::pin::pin!(sleep_until(Instant::now())), false);
        loop {
            tokio::select! {
                biased;
                Some(output) = outputs.recv() => match output {
                    Output::Started(reconcile) => {
                        let lease = self.lease(reconcile.consumer, reconcile.task.key);
                        let (context, breakers) = (Arc::clone(&self.context), Arc::clone(&self.breakers));
                        let is_sparse = reconcile.request.is_sparse;
                        let gate = Gate { context, breakers, webhooks: Arc::clone(&self.webhooks), lease, is_sparse };
                        self.context.tasks.spawn(Driver::new(gate, reconcile).run().map(Ok).boxed());
                    }
                    Output::Notice(notice) => self.act_on(notice),
                    Output::Timer(due) => {
                        timer.as_mut().reset(due);
                        is_timer_set = true;
                    }
                },
                () = &mut timer, if is_timer_set => self.context.views.update(|_, _| is_timer_set = false),
            }
        }
    }

    /// Serves one partition until its lease ends and its reconciles have finished.
    pub(crate) async fn serve(&self, service: usize, number: u16, lease: Arc<Lease>) {
        let views = &self.context.views;
        {
            let mut held = self.held.lock();
            held.leases.insert((service, number), Arc::clone(&lease));
            if views.update(|engine, now| engine.assign(service, number, now)) {
                self.follow(&mut held, Feed::Partition(number));
            }
        }
        tracing::debug!(service = self.context.services[service].0.name, partition = number, "serving");
        lease.ended().await;
        {
            let Held { leases, followers } = &mut *self.held.lock();
            if leases.extract_if(.., |_, known| Arc::ptr_eq(known, &lease)).count() > 0 {
                views.update(|engine, _| {
                    let unused = engine.revoke(service, number).then(|| followers.remove(&Feed::Partition(number)));
                    unused.flatten().inspect(|follower| follower.stopped.cancel());
                });
            }
        }
        while views.read(|engine| engine.is_running_in(service, number)) {
            sleep(Duration::from_millis(5)).await;
        }
    }

    pub(crate) fn add_to(&self, report: &mut Report) {
        let held = self.held.lock();
        let lag = |number: &u16| held.followers.get(&Feed::Partition(*number)).map_or(0, |it| it.lag.load(Relaxed));
        for (index, (service, concurrency)) in self.context.services.iter().enumerate() {
            report.services.push(self.context.views.read(|engine| {
                let progress = engine.progress(index);
                let failures = progress.failing.iter().take(FAILURES_REPORTED).map(|(task, error)| FailingKey {
                    key: engine.key_of(task).map_or_else(|| task.key.to_string(), |(key, _)| key.to_string()),
                    cluster: task.cluster.as_deref().map(str::to_owned),
                    error: error.clone(),
                });
                ServiceReport {
                    name: service.name.to_owned(),
                    concurrency: *concurrency,
                    owned: progress.owned.iter().map(u16::to_string).collect(),
                    replaying: progress.replaying,
                    keys: progress.keys,
                    lag: progress.owned.iter().map(lag).sum(),
                    queued: progress.queued,
                    in_flight: progress.running,
                    holding: progress.holding,
                    failing: progress.failing.len(),
                    failures: failures.collect(),
                }
            }));
        }
        report.unreachable = self.breakers.down();
    }

    fn lease(&self, service: usize, key: RefHash) -> Option<Arc<Lease>> {
        self.held.lock().leases.get(&(service, key.partition(self.context.partitions))).cloned()
    }

    fn follow(&self, held: &mut Held, feed: Feed) {
        let (follower, context) = (Arc::new(Follower::new(feed)), Arc::clone(&self.context));
        held.followers.insert(feed, Arc::clone(&follower));
        let joint = Arc::clone(&self.joint);
        self.context.tasks.spawn(async move { follower.follow(&context, &joint).await });
    }

    fn act_on(&self, notice: Notice) {
        match notice {
            Notice::Unreadable(input) => {
                let problem = self.context.views.fleet().unreadable.get(&input).cloned();
                tracing::warn!(?problem, "{input} cannot be read, so its last readable version stays in force");
            }
            Notice::ClusterRemoved(name) => self.breakers.forget(&name),
            Notice::SourcesChanged => self.context.views.sources_changed.send_replace(()),
            Notice::Unvouched(feed) => {
                self.held.lock().followers.get(&feed).iter().for_each(|it| it.unvouched.notify_one())
            }
        }
    }
}
