//! Reading the log into the engine: the fleet-wide subjects, and each partition that this process serves.

pub(crate) mod joint;

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use fleetwake_engine::{Engine, Feed, Message, Now};
use fleetwake_events::{
    Event, Role, Service, Subject, Target,
    envelope::{self, Body},
    subject,
    sync_status::HUB,
};
use jiff::Timestamp;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use self::joint::JointReplays;
use crate::{
    context::Context,
    log::{Delivery, Error, Item, Start, Stream},
    retry::Backoff,
    vouch,
};

/// How often reservations expire, and how often a partition's assumed objects and tombstones do.
const EXPIRE_EVERY: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(15));
/// Well within the time for which the server keeps an unused consumer.
const LONGEST_WAIT_TO_REPLAY: Duration = Duration::from_secs(12);
/// A replay that receives nothing for this long lets the next one start.
const STALLED_REPLAY: Duration = Duration::from_millis(300);

/// One feed that is being read.
pub(crate) struct Follower {
    feed: Feed,
    pub stopped: CancellationToken,
    /// Is notified when there may be a sync status to ask the watchers about.
    pub unvouched: Notify,
    /// Events that the server has yet to deliver.
    pub lag: AtomicU64,
}

impl Follower {
    pub(crate) fn new(feed: Feed) -> Self {
        Self { feed, stopped: CancellationToken::new(), unvouched: Notify::new(), lag: AtomicU64::new(0) }
    }

    /// Reads what the process's services need, until it is stopped.
    pub(crate) async fn follow(self: &Arc<Self>, context: &Context, joint: &JointReplays) -> Result<(), Error> {
        let read = async {
            match self.feed {
                Feed::Fleet => self.read_fleet(context).await,
                Feed::Partition(number) => self.read_partition(context, number, joint).await,
            }
        };
        let unvouched = || context.views.read(|engine| engine.unvouched(self.feed));
        let take =
            |reading, vouchers| self.update(context, |engine, now| engine.vouch(self.feed, reading, vouchers, now));
        let expire = async {
            loop {
                sleep(if self.feed == Feed::Fleet { EXPIRE_EVERY.0 } else { EXPIRE_EVERY.1 }).await;
                self.update(context, |engine, now| engine.expire(self.feed, now));
            }
        };
        let ended = tokio::select! {
            biased;
            ended = read => ended,
            ended = vouch::keep_asking(&context.log, &self.unvouched, unvouched, take) => ended,
            () = expire => Ok(()),
            () = self.stopped.cancelled() => Ok(()),
        };
        // Polls the engine, because a resync may be waiting for the replay permit that this feed has just released.
        context.views.update(|_, _| ());
        ended
    }

    async fn read_fleet(&self, context: &Context) -> Result<(), Error> {
        let needs_secrets = context.services.iter().any(|(service, _)| service.reads_secrets && !service.per_cluster);
        let mut consumer = context.log.consume(Stream::State, fleet_filters(context), Start::Beginning).await?;
        loop {
            match consumer.next().await? {
                // The stream may have been restored, and what a watcher knows of it is then wrong.
                Item::Restart if context.source.is_some() => {
                    return Err(Error::Unreachable("the watcher lost track of the log".into()));
                }
                Item::Restart => self.update(context, |engine, _| engine.restart(self.feed)),
                Item::CaughtUp => self.update(context, |engine, now| engine.caught_up(self.feed, now)),
                Item::Message(delivery) => {
                    if let Some(mut message) = decode(context, &delivery) {
                        let body = message.event.header.body;
                        if matches!(message.subject, Subject::Input(_))
                            && (body == Body::Oversize || (body == Body::Redacted && needs_secrets))
                        {
                            message.event = fetch(context, &message.event).await;
                        }
                        self.observe(context, &delivery, message);
                    }
                    context.views.observed.send_replace(delivery.sequence);
                }
            }
        }
    }

    async fn read_partition(
        self: &Arc<Self>,
        context: &Context,
        number: u16,
        joint: &JointReplays,
    ) -> Result<(), Error> {
        let (log, filters) = (&context.log, filters(context, Some(number)));
        let (mut consumer, mut turn) = match joint.join(number, self).await {
            Some(position) => (log.consume_after(Stream::State, filters, position).await?, None),
            None => (
                log.consume(Stream::State, filters, Start::Beginning).await?,
                // Replays take turns, so that the first partitions are served long before the last.
                timeout(LONGEST_WAIT_TO_REPLAY, context.views.replays.acquire()).await.ok(),
            ),
        };
        loop {
            let mut next = pin!(consumer.next());
            let item = match turn {
                None => next.await?,
                Some(_) => match timeout(STALLED_REPLAY, &mut next).await {
                    Ok(item) => item?,
                    Err(_) => {
                        self.update(context, |_, _| turn = None);
                        next.await?
                    }
                },
            };
            turn.take_if(|_| !matches!(item, Item::Message(_)));
            self.lag.store(if let Item::Message(delivery) = &item { delivery.pending } else { 0 }, Relaxed);
            match item {
                Item::Restart => self.update(context, |engine, _| engine.restart(self.feed)),
                Item::CaughtUp => self.update(context, |engine, now| engine.caught_up(self.feed, now)),
                Item::Message(it) => {
                    decode(context, &it).into_iter().for_each(|message| self.observe(context, &it, message))
                }
            }
        }
    }

    fn observe(&self, context: &Context, delivery: &Delivery, message: Message) {
        self.update(context, |engine, now| {
            engine.observe(self.feed, message, now).unwrap_or_else(|problem| skip(context, delivery, &problem));
        });
    }

    /// A follower is stopped under the engine's lock, so none writes into the partition of its successor.
    fn update(&self, context: &Context, update: impl FnOnce(&mut Engine, Now)) {
        context.views.update(|engine, now| (!self.stopped.is_cancelled()).then(|| update(engine, now)));
    }
}

/// What the process's services read of the fleet-wide subjects.
fn fleet_filters(context: &Context) -> Vec<String> {
    let any = |reads: fn(&Service) -> bool| context.services.iter().any(|(service, _)| reads(service));
    if any(|service| service.reads_capacity) {
        return vec![subject::FLEET_WIDE.to_owned()];
    }
    let summaries = any(|service| service.reads_summaries).then_some(subject::BINDING_SUMMARIES);
    let parts = any(Service::reads_parts).then_some(subject::PARTS);
    [subject::INPUTS]
        .into_iter()
        .chain(summaries)
        .chain(parts)
        .chain([subject::SYNC_STATUSES])
        .map(str::to_owned)
        .collect()
}

/// What the process's services read of one partition, or with `None` of all. The sync statuses come last.
fn filters(context: &Context, partition: Option<u16>) -> Vec<String> {
    let roles: Vec<_> =
        context.views.read(|it| Role::ALL.into_iter().filter(|role| it.reads(*role)).map(Some).collect());
    // A wide fleet has thousands of sync statuses, and those of members matter only with their copies.
    let reads_copies = roles.contains(&Some(Role::Member));
    let statuses = if reads_copies { subject::SYNC_STATUSES.to_owned() } else { subject::sync_statuses_of(HUB) };
    let roles = if roles.len() == Role::ALL.len() && partition.is_some() { vec![None] } else { roles };
    roles.into_iter().map(|role| subject::filter(partition, role, None, None)).chain([statuses]).collect()
}

/// A message that cannot be read is counted and skipped.
fn decode(context: &Context, delivery: &Delivery) -> Option<Message> {
    context.metrics.events_read.inc();
    let subject = delivery.subject.parse::<Subject>().inspect_err(|problem| skip(context, delivery, problem)).ok()?;
    let event = Event::decode(&delivery.payload).inspect_err(|problem| skip(context, delivery, problem)).ok()?;
    Some(Message { sequence: delivery.sequence, subject, event, trace: delivery.trace() })
}

fn skip(context: &Context, delivery: &Delivery, problem: &dyn std::fmt::Display) {
    context.metrics.events_undecodable.inc();
    tracing::warn!(subject = ?delivery.subject.as_str(), sequence = delivery.sequence, "skipping an event: {problem}");
}

/// Fetches an input whose body the log left out. Later inputs wait, so that their order is kept.
async fn fetch(context: &Context, Event { header, .. }: &Event) -> Event {
    let target = Target::hub(header.object_kind(), &header.namespace, &header.name);
    let mut backoff = Backoff::up_to(Duration::from_secs(5));
    loop {
        match context.hub.get(&target).await {
            Ok(found) => {
                context.problems.clear("inputs");
                let Some(mut object) = found else { return Event::tombstone(header, Timestamp::now()) };
                envelope::trim(&mut object, false);
                return Event::in_memory(&object, None, Timestamp::now());
            }
            Err(error) => context.problems.raise("inputs", format!("cannot read {target}: {error}")),
        }
        backoff.wait().await;
    }
}
