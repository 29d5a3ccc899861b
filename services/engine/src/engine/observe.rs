//! Folding the log into the cache, and enqueueing the keys that each change concerns.

use std::sync::Arc;

use fleetwake_events::{
    Change, Event, Role, Subject,
    address::INPUT_KINDS,
    binding_summary::BindingSummary,
    capacity::Capacity,
    envelope::Undecodable,
    reservation::Reservation,
    rollout_part::Part,
    sync_status::{HUB, SyncStatus},
};
use fleetwake_schemas::{Cluster, RefHash, Reference};

use super::{Engine, Notice};
use crate::{
    answer::Observed,
    cache::Feed,
    clock::Now,
    entry::{ChangeType, Entry},
    inputs::Inputs,
    key::{Location, Place},
    lag::Lag,
    partition::Partition,
    request::{Class, Request},
    sync::{SyncState, Vouchers},
    trace::Trace,
};

/// One message of the state stream.
#[derive(Clone)]
pub struct Message {
    pub sequence: u64,
    pub subject: Subject,
    pub event: Event,
    pub trace: Option<Trace>,
}

impl Engine {
    /// Folds in the next message of a feed. One that cannot be read is skipped.
    pub fn observe(&mut self, feed: Feed, message: Message, now: Now) -> Result<(), Undecodable> {
        let Message { sequence, subject, mut event, trace } = message;
        match subject {
            Subject::Keyed { role, cluster, key: hash, object, .. } => {
                // The cache holds the key once for all of its objects.
                let key = *event.header.key.take().filter(|key| key.hash() == hash).ok_or(Undecodable::Malformed)?;
                let location = Location { key, hash, place: Place { role, cluster, object } };
                self.observe_object(&location, event.into(), trace, now);
            }
            Subject::Input(_) => self.change_input(&event.header.identity(), trace, now, |it| it.log(event.into())),
            Subject::BindingSummary(_) => {
                let key = event.header.key.as_ref().ok_or(Undecodable::Malformed)?;
                self.observe_summary(key, event.object().ok(), trace, now);
            }
            Subject::Part(object) => self.observe_part(object, event.object().ok(), trace, now),
            Subject::Reservation(_) => self.observe_reservation(event.object()?),
            Subject::Capacity(cluster) => self.observe_capacity(&cluster, event.object().ok(), now),
            Subject::SyncStatus { .. } => self
                .change_sync(feed, Some(&subject), now, |it| it.fold(subject.clone(), sequence, event.object().ok())),
        }
        Ok(())
    }

    /// Folds in an object that has not come through the log, or its tombstone.
    pub fn load(&mut self, Observed { location, event }: Observed, now: Now) {
        let header = &event.header;
        let is_input = INPUT_KINDS.iter().any(|it| it.kind == header.kind && it.api_version == header.api_version);
        if is_input && location.as_ref().is_none_or(|at| at.place.role != Role::Member) {
            self.change_input(&header.identity(), None, now, |entry| entry.log(Arc::clone(&event)));
        }
        if let Some(location) = location.filter(|at| self.reads(at.place.role)) {
            self.observe_object(&location, event, None, now);
        }
    }

    /// Folds in a sync status that has not come through the log, for every feed.
    pub fn load_sync_status(&mut self, sync_status: &SyncStatus, now: Now) {
        let partitions = self.cache.partitions.keys().map(|number| Feed::Partition(*number));
        for feed in partitions.chain([Feed::Fleet]).collect::<Vec<_>>() {
            let subject = Subject::sync_status(&sync_status.source, &sync_status.of);
            self.change_sync(feed, Some(&subject), now, |sync| {
                sync.fold(subject.clone(), 0, Some(sync_status.clone()))
            });
        }
    }

    /// Folds in the summary of a key's binding, or with `None` that it has none.
    pub fn observe_summary(
        &mut self,
        key: &Reference,
        summary: Option<BindingSummary>,
        trace: Option<Trace>,
        now: Now,
    ) {
        if let Some(change) = self.cache.inputs.fleet_mut().set_summary(key, summary) {
            self.fleet_changed(&change, format!("the binding of {key}"), trace, now);
        }
    }

    /// Folds in what a rollout needs to know of an object, or with `None` that it is part of none.
    pub fn observe_part(&mut self, object: RefHash, part: Option<Part>, trace: Option<Trace>, now: Now) {
        if (part.is_some() || self.fleet().parts.contains(object))
            && let Some(change) = self.cache.inputs.fleet_mut().set_part(object, part)
        {
            self.fleet_changed(&change, "a labelled object, its binding or its Work".into(), trace, now);
        }
    }

    /// Folds in a member's capacity, or with `None` that it has no record.
    pub fn observe_capacity(&mut self, cluster: &str, capacity: Option<Capacity>, now: Now) {
        if let Some(change) = self.cache.inputs.fleet_mut().set_capacity(cluster, capacity) {
            self.fleet_changed(&change, format!("the capacity of {cluster}"), None, now);
        }
    }

    /// Folds in a reservation, unless an earlier one stands in its way.
    pub fn observe_reservation(&mut self, reservation: Reservation) {
        self.cache.inputs.fleet_mut().reservations.offer(reservation);
    }

    /// Forgets what a feed has delivered, because it starts again from the beginning.
    pub fn restart(&mut self, feed: Feed) {
        let sync = SyncState::reading(self.rng.u64(..));
        match feed {
            Feed::Fleet => self.cache.inputs = Inputs::new(sync),
            Feed::Partition(number) => drop(self.cache.partitions.insert(number, Partition::new(sync))),
        }
        self.lag = Lag::default();
    }

    /// Notes that a feed has delivered all that the log held when it started.
    pub fn caught_up(&mut self, feed: Feed, now: Now) {
        self.change_sync(feed, None, now, |sync| sync.is_replayed = true);
    }

    /// Takes in a watcher's answer for the reading that [`unvouched`](Self::unvouched) named.
    pub fn vouch(&mut self, feed: Feed, reading: u64, vouchers: Vouchers, now: Now) {
        // Each answer would otherwise go through every held status and wake every waiting key.
        if !self.cache.sync(feed).is_some_and(|sync| sync.is_news(&vouchers)) {
            return;
        }
        self.change_sync(feed, None, now, |sync| sync.vouch(reading, vouchers));
        // Without this, each answer would make the caller ask the watchers again at once.
        self.notices.remove(&Notice::Unvouched(feed));
    }

    /// Expires the assumed objects and tombstones of one feed, and for the fleet's feed the reservations too.
    pub fn expire(&mut self, feed: Feed, now: Now) {
        if let Feed::Partition(number) = feed {
            let Some(partition) = self.cache.partitions.get_mut(&number) else { return };
            return partition.expire(|hash, key| {
                for (place, change) in key.expire(now) {
                    self.consumers
                        .iter_mut()
                        .for_each(|it| it.object_changed(number, (hash, key), &place, change, now));
                }
            });
        }
        self.lag.expire(now);
        for input in self.cache.inputs.expire(now) {
            self.change_input(&input, None, now, |entry| entry.expire(now));
        }
        if self.cache.inputs.fleet_mut().reservations.expire(now.wall) {
            self.fleet_changed(&Change::ReservationExpired, "reserved capacity coming free".into(), None, now);
        }
    }

    fn observe_object(&mut self, location: &Location, event: Arc<Event>, trace: Option<Trace>, now: Now) {
        let Location { hash, place, .. } = location;
        self.lag.logged(if place.role == Role::Member { &place.cluster } else { HUB }, &event.header);
        let number = self.cache.number_of(*hash);
        let Some(partition) = self.cache.partitions.get_mut(&number) else { return };
        if partition.holds_back(location, &event) {
            return;
        }
        let (is_ready, key) = (partition.sync.is_ready, partition.key(location));
        if let Some(trace) = trace.filter(|new| key.trace.as_ref().is_none_or(|old| new.is_newer_than(old))) {
            key.trace = Some(trace);
        }
        if let Some(change) = key.change(place, |entry| entry.log(event)).filter(|_| is_ready) {
            self.consumers.iter_mut().for_each(|it| it.object_changed(number, (*hash, key), place, change, now));
        }
    }

    pub(super) fn change_input(
        &mut self,
        input: &Reference,
        trace: Option<Trace>,
        now: Now,
        change: impl FnOnce(&mut Entry),
    ) {
        let Some((change_type, change)) = self.cache.inputs.change(input, change) else { return };
        let mut is_capacity = false;
        match &change {
            None => _ = self.notices.insert(Notice::Unreadable(input.clone())),
            Some(Change::Cluster(edit)) => {
                is_capacity = change_type == ChangeType::Status && !edit.changes(|cluster| &cluster.status.conditions);
                self.notices.extend(edit.new.is_none().then(|| Notice::ClusterRemoved(input.name.clone())));
                let has_moved =
                    edit.changes(|Cluster { spec, .. }| (spec.sync_mode, &spec.api_endpoint, &spec.proxy_url));
                self.notices.extend(has_moved.then_some(Notice::SourcesChanged));
            }
            Some(_) => {}
        }
        // A Cluster's capacity changes all the time, and no Cluster reconciler reads it.
        for consumer in self.consumers.iter_mut().filter(|_| !is_capacity) {
            consumer.input_changed(&self.cache, input, trace.as_ref(), now);
        }
        if let Some(change) = change {
            self.fleet_changed(&change, input.to_string(), trace, now);
        }
    }

    fn fleet_changed(&mut self, change: &Change, cause: String, trace: Option<Trace>, now: Now) {
        // Nothing is enqueued until the inputs are ready, since a resync follows at that moment.
        if self.cache.inputs.sync.is_ready {
            let request = Request { trace, ..Request::new(Class::Resync, cause, now.monotonic) };
            self.consumers.iter_mut().for_each(|consumer| consumer.fleet_changed(&self.cache, change, &request));
        }
    }

    /// `only` names the one sync status that changes, if there is just one.
    fn change_sync(&mut self, feed: Feed, only: Option<&Subject>, now: Now, change: impl FnOnce(&mut SyncState)) {
        let (sync, number) = match feed {
            Feed::Fleet => (&mut self.cache.inputs.sync, None),
            Feed::Partition(number) => match self.cache.partitions.get_mut(&number) {
                Some(partition) => (&mut partition.sync, Some(number)),
                None => return,
            },
        };
        change(sync);
        let is_of_hub = !matches!(only, Some(Subject::SyncStatus { source, .. }) if source != HUB);
        let (was_ready, consumers) = (sync.is_ready, &self.consumers);
        if is_of_hub {
            sync.refresh(|role| consumers.iter().any(|consumer| consumer.service.interest(role).is_some()));
        }
        let is_ready = sync.is_ready;
        self.notices.insert(Notice::Unvouched(feed));
        match number.and_then(|number| self.cache.partitions.get_mut(&number)) {
            Some(partition) => partition.confirm(only),
            None => self.notices.extend(is_of_hub.then_some(Notice::SourcesChanged)),
        }
        for consumer in self.consumers.iter_mut().filter(|_| is_ready) {
            if !was_ready {
                consumer.resync(&self.cache, number, now);
            } else if number.is_some() {
                let request = Request::new(Class::Resync, "a watcher's listing", now.monotonic);
                consumer.queue.push_waiting(&request);
                if is_of_hub {
                    consumer.queue.push_unlisted();
                }
            }
        }
    }
}
