//! The fleet-wide inputs.

use std::{collections::HashMap, time::Duration};

use fleetwake_events::{
    Change, Event, Fleet, Subject, Target,
    envelope::{self, Body},
    listing::{HUB, Listings},
    subject,
};
use fleetwake_schemas::{RefHash, Reference};
use jiff::Timestamp;
use parking_lot::RwLock;
use serde_json::Value;
use tokio::sync::{Notify, watch};

use super::{
    markers::{self, Markers},
    slot::{News, Slot, Stamp},
};
use crate::{
    Session,
    log::{Delivery, Error, Item, Start, Stream},
    retry::Backoff,
    telemetry::Trace,
};

/// Policies, Clusters and the rest, as of the log's latest event.
#[derive(Default)]
pub(crate) struct Inputs {
    pub state: RwLock<InputsState>,
    /// Marks each change of a Cluster or a marker.
    pub changed: watch::Sender<()>,
    /// The sequence of the last event folded.
    pub folded: watch::Sender<u64>,
    has_unvouched: Notify,
}

#[derive(Default)]
pub(crate) struct InputsState {
    pub fleet: Fleet,
    pub listings: Listings,
    pub is_replayed: bool,
    /// Whether it is replayed and the core kinds are listed.
    pub is_ready: bool,
    markers: Markers,
    slots: HashMap<RefHash, (Reference, Slot)>,
}

impl InputsState {
    /// Why nothing may be written yet, if so.
    pub(crate) fn missing(&self) -> Option<String> {
        if self.is_replayed && self.markers.awaits(HUB) {
            return Some("no running watcher has vouched for the log yet".to_owned());
        }
        self.listings.missing_core()
    }

    /// Whether watchers answer, but none of them for the hub.
    pub(crate) fn lacks_voucher_for_hub(&self) -> bool {
        self.is_replayed && self.markers.is_answered && self.markers.awaits(HUB)
    }

    fn unvouched(&self) -> Option<u64> {
        self.markers.unvouched().filter(|_| self.is_replayed)
    }

    /// The inputs that exist.
    pub(crate) fn identities(&self) -> impl Iterator<Item = (RefHash, &Reference)> {
        self.slots.iter().filter(|(_, (_, slot))| slot.current().is_some()).map(|(hash, (input, _))| (*hash, input))
    }

    pub(crate) fn identity(&self, hash: RefHash) -> Option<&Reference> {
        self.slots.get(&hash).filter(|(_, slot)| slot.current().is_some()).map(|(input, _)| input)
    }

    pub(crate) fn stamp(&self, hash: RefHash) -> Option<Stamp> {
        self.slots.get(&hash)?.1.stamp()
    }
}

impl Inputs {
    pub(crate) async fn follow(&self, session: &Session) -> Result<(), Error> {
        let take = |reading, vouchers| {
            {
                let InputsState { markers, listings, .. } = &mut *self.state.write();
                markers.vouch(listings, reading, vouchers);
            }
            self.listing_changed(session);
        };
        tokio::select! {
            ended = self.read(session) => ended,
            ended = markers::keep_asking(&session.log, &self.has_unvouched, || self.state.read().unvouched(), take) => ended,
        }
    }

    async fn read(&self, session: &Session) -> Result<(), Error> {
        let is_wide = session.consumers.iter().any(|consumer| consumer.service.reads_across_keys);
        let filters = if is_wide { &[subject::FLEET_WIDE][..] } else { &[subject::INPUTS, subject::LISTINGS] };
        let mut tail = session
            .log
            .tail(Stream::State, filters.iter().map(ToString::to_string).collect(), Start::Beginning)
            .await?;
        loop {
            match tail.next().await? {
                // The stream may have been restored, and what a watcher knows of it is then wrong.
                Item::Restart if session.has_source() => {
                    return Err(Error::Unreachable("the watcher lost track of the log".into()));
                }
                Item::Restart => *self.state.write() = InputsState::default(),
                Item::CaughtUp => {
                    self.state.write().is_replayed = true;
                    self.has_unvouched.notify_one();
                    self.listing_changed(session);
                }
                Item::Message(delivery) => {
                    self.fold(session, &delivery).await;
                    self.folded.send_replace(delivery.sequence);
                }
            }
        }
    }

    /// Lets promises, overlays and tombstones run out.
    pub(crate) async fn expire(&self, session: &Session) {
        loop {
            tokio::time::sleep(Duration::from_secs(2)).await;
            let now = Timestamp::now();
            let mut expired = Vec::new();
            let promises_expired = {
                let mut state = self.state.write();
                state.slots.retain(|_, (input, slot)| {
                    expired.extend(slot.expire(now, false).map(|news| (input.clone(), news)));
                    !slot.is_vacant()
                });
                state.fleet.promises.expire(now)
            };
            for (input, news) in expired {
                self.change(session, &input, None, |_| Some(news));
            }
            if promises_expired {
                session.fleet_changed(&Change::PromiseExpired, "promised room coming free", None);
            }
        }
    }

    /// Lays an API server's answer over an input.
    pub(crate) fn answer(&self, session: &Session, input: &Reference, event: Option<Event>, asked_at: Option<&Stamp>) {
        self.change(session, input, None, |slot| slot.answer(event, asked_at));
    }

    async fn fold(&self, session: &Session, delivery: &Delivery) {
        let Some((subject, event)) = super::decode(delivery, session.metrics()) else { return };
        match subject {
            Subject::Input(_) => {
                let (input, event) = (event.header.identity(), with_body(session, event).await);
                self.change(session, &input, Trace::of(delivery), |slot| slot.log(event));
            }
            Subject::Link(_) => {
                let Some(key) = &event.header.key else { return };
                let change = self.state.write().fleet.set_link(key, event.object().ok());
                change.inspect(|change| {
                    session.fleet_changed(change, &format!("the binding of {key}"), Trace::of(delivery))
                });
            }
            Subject::Promise(_) => match event.object() {
                Ok(promise) => drop(self.state.write().fleet.promises.offer(promise)),
                Err(error) => super::skip(delivery, session.metrics(), &error),
            },
            Subject::Listing { .. } => {
                {
                    let InputsState { markers, listings, .. } = &mut *self.state.write();
                    markers.fold(listings, subject, delivery.sequence, event.object().ok());
                }
                self.has_unvouched.notify_one();
                self.listing_changed(session);
            }
            Subject::Keyed { .. } => {}
        }
    }

    fn listing_changed(&self, session: &Session) {
        let became_ready = {
            let mut state = self.state.write();
            let was_ready = state.is_ready;
            state.is_ready = state.is_replayed && state.listings.missing_core().is_none();
            state.is_ready && !was_ready
        };
        self.sources_changed(session);
        if became_ready {
            session.consumers.iter().for_each(|consumer| consumer.sweep_owned(session));
        }
    }

    fn sources_changed(&self, session: &Session) {
        self.changed.send_replace(());
        session.items_changed.notify_one();
    }

    fn change(
        &self,
        session: &Session,
        input: &Reference,
        trace: Option<Trace>,
        change: impl FnOnce(&mut Slot) -> Option<News>,
    ) {
        let (change, news) = {
            let mut state = self.state.write();
            let (_, slot) = state.slots.entry(input.hash()).or_insert_with(|| (input.clone(), Slot::default()));
            let Some(news) = change(slot) else { return };
            let object = slot.current().and_then(|event| event.object::<Value>().ok());
            (state.fleet.set(input, object.as_ref()), news)
        };
        let Some(change) = change else {
            session.consumers.iter().for_each(|consumer| consumer.input_changed(input, trace.clone()));
            let problem = self.state.read().fleet.unreadable.get(input).cloned();
            return tracing::warn!(?problem, "{input} cannot be read, so its last readable version stays in force");
        };
        let mut concerns_tenders = true;
        if let Change::Cluster(edit) = &change {
            // Capacity changes all the time, and no tender reads it.
            concerns_tenders = news == News::Content || edit.changes(|cluster| &cluster.status.conditions);
            if edit.new.is_none() {
                session.members().forget(&input.name);
            }
            self.sources_changed(session);
        }
        if concerns_tenders {
            session.consumers.iter().for_each(|consumer| consumer.input_changed(input, trace.clone()));
        }
        session.fleet_changed(&change, &input.to_string(), trace);
    }
}

/// Fetches what the log left out of an input, if a service here needs it. Later inputs wait, so that order is kept.
async fn with_body(session: &Session, event: Event) -> Event {
    let is_needed = match event.header.body {
        Body::Oversize => true,
        Body::Redacted => {
            session.consumers.iter().any(|consumer| consumer.service.reads_secrets && !consumer.service.per_cluster)
        }
        Body::Whole | Body::Tombstone => false,
    };
    let target = Target::hub(event.header.object_kind(), &event.header.namespace, &event.header.name);
    let (mut backoff, problems) = (Backoff::up_to(Duration::from_secs(5)), session.problems());
    if !is_needed {
        return event;
    }
    loop {
        match session.hub().get(&target).await {
            Ok(found) => {
                problems.clear("inputs");
                let Some(mut object) = found else { return Event::tombstone(&event.header, Timestamp::now()) };
                envelope::trim(&mut object, false);
                return Event::in_memory(&object, None, Timestamp::now());
            }
            Err(error) => problems.raise("inputs", format!("cannot read {target}: {error}")),
        }
        backoff.wait().await;
    }
}
