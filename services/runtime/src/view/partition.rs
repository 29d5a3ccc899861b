//! The keys of one partition.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use fleetwake_events::{
    Event, Role, Subject,
    listing::{HUB, Listings},
    subject,
    urgency::Urgency,
};
use fleetwake_schemas::{Kind, RefHash, Reference};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};
use tokio_util::sync::DropGuard;

use super::{
    markers::{self, Markers},
    slot::{News, Slot, Stamp},
};
use crate::{
    Session,
    log::{Delivery, Error, Item, Start, Stream},
    telemetry::Trace,
    vouch::Vouchers,
};

const EXPIRE_EVERY: Duration = Duration::from_secs(15);
/// Well within the time for which the server keeps an unused consumer.
const LONGEST_WAIT_FOR_A_TURN: Duration = Duration::from_secs(12);
/// A replay that hears nothing for this long lets the next one start.
const STALLED_REPLAY: Duration = Duration::from_millis(300);

/// Where an object stands within its key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub role: Role,
    pub cluster: String,
    pub object: RefHash,
}

/// One partition, followed for as long as a service of this process owns it.
pub(crate) struct Partition {
    pub number: u16,
    pub state: Mutex<State>,
    _following: DropGuard,
}

#[derive(Default)]
pub(crate) struct State {
    pub keys: HashMap<RefHash, Key>,
    /// The markers come through the partition's own consumer, so each follows the events that it covers.
    pub listings: Arc<Listings>,
    markers: Markers,
    /// Replayed copies, by the subject of their marker. They may be from a restored log until that says `listed`.
    unconfirmed: HashMap<Subject, HashMap<(RefHash, RefHash), Event>>,
    is_replayed: bool,
    /// Whether it is replayed and the core kinds are listed.
    pub is_ready: bool,
    /// Events that the server has yet to deliver.
    pub lag: u64,
}

pub(crate) struct Key {
    pub reference: Reference,
    pub trace: Option<Trace>,
    pub urgency: Urgency,
    slots: Vec<(Place, Slot)>,
}

impl Key {
    /// The objects that exist, in order of place.
    pub(crate) fn objects(&self) -> impl Iterator<Item = (&Place, &Event)> {
        self.slots.iter().filter_map(|(place, slot)| Some((place, slot.current()?)))
    }

    /// The places whose object has gone so recently that its tombstone is still there.
    pub(crate) fn vanished(&self) -> impl Iterator<Item = (&Place, &Event)> {
        self.slots.iter().filter_map(|(place, slot)| Some((place, slot.tombstone()?)))
    }

    /// When a watcher last saw one of its objects change, in milliseconds since 1970.
    pub(crate) fn changed_at(&self) -> i64 {
        self.objects().map(|(_, event)| event.header.at).max().unwrap_or_default()
    }

    /// The state of every object, to compare with after a request.
    pub(crate) fn stamps(&self) -> Vec<(Place, Stamp)> {
        self.slots.iter().filter_map(|(place, slot)| Some((place.clone(), slot.stamp()?))).collect()
    }

    /// Whether the hub's watcher has listed the template's kind.
    pub(crate) fn is_listed(&self, listings: &Listings) -> bool {
        let version =
            if self.reference.group.is_empty() { String::new() } else { format!("{}/", self.reference.group) };
        listings.is_listed(HUB, &Kind::new(&version, &self.reference.kind))
    }

    fn change(&mut self, place: &Place, change: impl FnOnce(&mut Slot) -> Option<News>) -> Option<News> {
        let index = self.slots.binary_search_by(|(known, _)| known.cmp(place)).unwrap_or_else(|index| {
            self.slots.reserve_exact(1);
            self.slots.insert(index, (place.clone(), Slot::default()));
            index
        });
        change(&mut self.slots[index].1).inspect(|_| self.note_change(index))
    }

    /// Lets overlays and tombstones run out, and says what that has changed.
    fn expire(&mut self, now: Timestamp, is_log_behind: bool) -> Vec<(Place, News)> {
        let mut changes = Vec::new();
        for index in 0..self.slots.len() {
            let (place, slot) = &mut self.slots[index];
            if let Some(news) = slot.expire(now, is_log_behind && place.role != Role::Member) {
                self.note_change(index);
                changes.push((self.slots[index].0.clone(), news));
            }
        }
        self.slots.retain(|(_, slot)| !slot.is_vacant());
        changes
    }

    fn note_change(&mut self, index: usize) {
        if let (Place { role: Role::Binding, .. }, slot) = &self.slots[index] {
            self.urgency = slot.current().and_then(|binding| binding.object().ok()).unwrap_or_default();
        }
    }
}

impl State {
    fn key(&mut self, hash: RefHash, reference: &Reference) -> &mut Key {
        self.keys.entry(hash).or_insert_with(|| Key {
            reference: reference.clone(),
            trace: None,
            urgency: Urgency::default(),
            slots: Vec::new(),
        })
    }

    /// Returns the event of a copy, unless it has to wait for its marker.
    fn screen(&mut self, cluster: &str, copy: (RefHash, RefHash), event: Event) -> Option<Event> {
        if self.is_replayed && self.unconfirmed.is_empty() {
            return Some(event);
        }
        let marker = Subject::listing(cluster, &event.header.object_kind());
        if !self.is_replayed && !event.is_tombstone() {
            self.unconfirmed.entry(marker).or_default().insert(copy, event);
            return None;
        }
        if self.unconfirmed.get_mut(&marker).is_some_and(|copies| copies.remove(&copy).is_some() && copies.is_empty()) {
            self.unconfirmed.remove(&marker);
        }
        Some(event)
    }

    /// Shows the copies that have waited for this marker. The keys that need them are waiting, and are woken with it.
    fn confirm(&mut self, marker: &Subject) {
        let Subject::Listing { source, .. } = marker else { return };
        if !self.listings.says_listed(marker) {
            return;
        }
        for ((hash, object), event) in self.unconfirmed.remove(marker).unwrap_or_default() {
            let Some(reference) = event.header.key.clone() else { continue };
            let place = Place { role: Role::Member, cluster: source.clone(), object };
            self.key(hash, &reference).change(&place, |slot| slot.log(event));
        }
    }
}

impl Partition {
    /// Starts following a partition, until the last handle is dropped.
    pub(crate) fn follow(session: &Arc<Session>, number: u16) -> Arc<Self> {
        let following = session.ended.child_token();
        let partition = Arc::new(Self { number, state: Mutex::default(), _following: following.clone().drop_guard() });
        let (supervisor, session, handle) = (session, Arc::clone(session), Arc::downgrade(&partition));
        tokio::spawn(following.run_until_cancelled_owned(supervisor.supervise(async move {
            let news = Notify::new();
            let unvouched = || {
                let partition = handle.upgrade()?;
                let state = partition.state.lock();
                state.markers.unvouched().filter(|_| state.is_replayed)
            };
            let take = |reading, vouchers| drop(handle.upgrade().inspect(|it| it.vouch(&session, reading, vouchers)));
            tokio::select! {
                Err(error) = read(&session, number, &handle, &news) => session.fail(error),
                Err(error) = markers::keep_asking(&session.log, &news, unvouched, take) => session.fail(error),
                () = expire(&session, &handle) => {}
            }
        })));
        partition
    }

    /// Lays an API server's answer over a key, and wakes the services that it concerns, apart from the one that asked.
    pub(crate) fn answer(
        &self,
        session: &Session,
        key: &Reference,
        place: &Place,
        event: Option<Event>,
        asked_at: Option<&Stamp>,
        asker: &str,
    ) {
        let (mut state, hash) = (self.state.lock(), key.hash());
        if event.is_none() && !state.keys.contains_key(&hash) {
            return;
        }
        let key = state.key(hash, key);
        if let Some(news) = key.change(place, |slot| slot.answer(event, asked_at)) {
            for consumer in session.consumers.iter().filter(|consumer| consumer.service.name != asker) {
                consumer.object_changed(session, hash, key, place, news);
            }
        }
    }

    fn vouch(&self, session: &Session, reading: u64, vouchers: Vouchers) {
        let state = &mut *self.state.lock();
        state.markers.vouch(Arc::make_mut(&mut state.listings), reading, vouchers);
        for marker in state.unconfirmed.keys().cloned().collect::<Vec<_>>() {
            state.confirm(&marker);
        }
        self.listing_changed(session, state);
    }

    /// Returns whether there may be a marker to ask about.
    fn fold(&self, session: &Session, item: Item) -> bool {
        let mut state = self.state.lock();
        let mut listing_changed = false;
        match item {
            Item::Restart => *state = State::default(),
            Item::CaughtUp => (state.is_replayed, state.lag, listing_changed) = (true, 0, true),
            Item::Message(delivery) => {
                state.lag = delivery.pending;
                listing_changed = self.fold_message(session, &mut state, &delivery);
            }
        }
        if listing_changed {
            self.listing_changed(session, &mut state);
        }
        listing_changed
    }

    fn listing_changed(&self, session: &Session, state: &mut State) {
        if state.is_replayed {
            let was_ready = state.is_ready;
            state.is_ready = state.listings.missing_core().is_none();
            for consumer in session.consumers.iter().filter(|_| state.is_ready) {
                if was_ready {
                    consumer.wake_waiting("a watcher's listing")
                } else {
                    consumer.sweep(self.number, state)
                }
            }
        }
    }

    /// Returns whether the message was a marker.
    fn fold_message(&self, session: &Session, state: &mut State, delivery: &Delivery) -> bool {
        match super::decode(delivery, session.metrics()) {
            Some((subject @ Subject::Listing { .. }, event)) => {
                let shown = Arc::make_mut(&mut state.listings);
                state.markers.fold(shown, subject.clone(), delivery.sequence, event.object().ok());
                state.confirm(&subject);
                return true;
            }
            Some((Subject::Keyed { role, cluster, key: hash, object, .. }, event)) => {
                let Some(reference) = event.header.key.clone().filter(|key| key.hash() == hash) else {
                    super::skip(delivery, session.metrics(), &"it does not name the key of its subject");
                    return false;
                };
                let shown =
                    if role == Role::Member { state.screen(&cluster, (hash, object), event) } else { Some(event) };
                let Some(event) = shown else { return false };
                let (is_ready, place) = (state.is_ready, Place { role, cluster, object });
                let key = state.key(hash, &reference);
                if let Some(trace) =
                    Trace::of(delivery).filter(|new| key.trace.as_ref().is_none_or(|old| new.is_newer_than(old)))
                {
                    key.trace = Some(trace);
                }
                let take_in = |slot: &mut Slot| {
                    if let Some(delay) = slot.delay_of(&event).filter(|_| role != Role::Member) {
                        session.throttle.echoed(delay);
                    }
                    slot.log(event)
                };
                if let Some(news) = key.change(&place, take_in).filter(|_| is_ready) {
                    session
                        .consumers
                        .iter()
                        .for_each(|consumer| consumer.object_changed(session, hash, key, &place, news));
                }
            }
            _ => {}
        }
        false
    }
}

async fn read(session: &Session, number: u16, partition: &Weak<Partition>, news: &Notify) -> Result<(), Error> {
    let is_read = |role: &Role| session.consumers.iter().any(|consumer| consumer.service.interest(*role).is_some());
    let roles: Vec<_> = Role::ALL.into_iter().filter(is_read).map(Some).collect();
    let roles = if roles.len() == Role::ALL.len() { vec![None] } else { roles };
    let filters = roles.into_iter().map(|role| subject::filter(Some(number), role, None, None));
    let mut tail = session
        .log
        .tail(Stream::State, filters.chain([subject::LISTINGS.to_owned()]).collect(), Start::Beginning)
        .await?;
    // Replays take turns, so that the first partitions are served long before the last.
    let mut turn = timeout(LONGEST_WAIT_FOR_A_TURN, session.replaying.acquire()).await.ok();
    loop {
        let mut next = pin!(tail.next());
        let item = match turn {
            None => next.await?,
            Some(_) => match timeout(STALLED_REPLAY, &mut next).await {
                Ok(item) => item?,
                Err(_) => {
                    turn = None;
                    next.await?
                }
            },
        };
        turn.take_if(|_| !matches!(item, Item::Message(_)));
        let Some(partition) = partition.upgrade() else { return Ok(()) };
        if partition.fold(session, item) {
            news.notify_one();
        }
    }
}

async fn expire(session: &Session, partition: &Weak<Partition>) {
    loop {
        tokio::time::sleep(EXPIRE_EVERY).await;
        let Some(partition) = partition.upgrade() else { return };
        let (now, is_log_behind) = (Timestamp::now(), session.throttle.is_log_behind());
        partition.state.lock().keys.retain(|hash, key| {
            for (place, news) in key.expire(now, is_log_behind) {
                for consumer in &session.consumers {
                    consumer.object_changed(session, *hash, key, &place, news);
                }
            }
            !key.slots.is_empty()
        });
    }
}
