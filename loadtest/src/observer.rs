//! Watches the hub and the members, and notes when each change arrives.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use fleetwake_sandbox::Api;
use fleetwake_schemas::json::Untyped;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::{
    site::Site,
    workload::{Seen, Workload},
};

/// Names one expected change.
#[derive(Clone, Copy)]
pub struct Ticket(usize);

/// When one change reached each stage.
#[derive(Clone, Copy)]
pub struct Journey {
    /// When it was due to be sent, which may be before it could be.
    pub due: Instant,
    /// When every member had it.
    pub delivered: Option<Instant>,
    /// When every member had it ready.
    pub copies_ready: Option<Instant>,
    /// When every member had it and the hub reported it ready.
    pub ready: Option<Instant>,
}

/// Follows one namespace until dropped.
pub struct Observer {
    tracker: Arc<Mutex<Tracker>>,
    _watches: JoinSet<()>,
}

impl Observer {
    pub fn start(site: &Site, namespace: &str) -> Self {
        let (tracker, mut watches) = (Arc::default(), JoinSet::new());
        let members = site.members.iter().enumerate().map(|(index, member)| (Some(index), &member.api));
        for (member, api) in members.chain([(None, &site.hub)]) {
            watches.spawn(follow(api.clone(), namespace.to_owned(), member, Arc::clone(&tracker)));
        }
        Self { tracker, _watches: watches }
    }

    /// Starts the clock for a change. Call it before sending the change.
    pub fn expect(&self, workload: &Workload, due: Instant) -> Ticket {
        self.tracker.lock().expect(workload, due)
    }

    /// The stages that these changes have reached so far.
    pub fn journeys(&self, tickets: &[Ticket]) -> Vec<Journey> {
        let tracker = self.tracker.lock();
        tickets.iter().map(|ticket| tracker.journeys[ticket.0]).collect()
    }
}

async fn follow(api: Api, namespace: String, member: Option<usize>, tracker: Arc<Mutex<Tracker>>) {
    loop {
        match api.watch("apps/v1", "Deployment", &namespace).await {
            Ok(mut events) => {
                // A new watch names what exists, but not what was deleted since the last one.
                tracker.lock().deployments.values_mut().for_each(|known| drop(known.seen.remove(&member)));
                while let Some(Ok(event)) = events.next().await {
                    let seen = (!event.is_deleted).then(|| Seen::of(&event.object));
                    tracker.lock().note(event.object.meta("name"), member, seen, Instant::now());
                }
            }
            Err(error) => eprintln!("warning: {error}"),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

#[derive(Default)]
struct Tracker {
    deployments: HashMap<String, Known>,
    journeys: Vec<Journey>,
}

#[derive(Default)]
struct Known {
    /// By member; `None` is the hub.
    seen: HashMap<Option<usize>, Seen>,
    open: Vec<(Ticket, Workload)>,
}

impl Tracker {
    fn expect(&mut self, workload: &Workload, due: Instant) -> Ticket {
        let ticket = Ticket(self.journeys.len());
        self.journeys.push(Journey { due, delivered: None, copies_ready: None, ready: None });
        self.deployments.entry(workload.name.clone()).or_default().open.push((ticket, workload.clone()));
        ticket
    }

    fn note(&mut self, name: &str, member: Option<usize>, now_seen: Option<Seen>, now: Instant) {
        let Some(Known { seen, open }) = self.deployments.get_mut(name) else { return };
        match now_seen {
            Some(now_seen) => seen.insert(member, now_seen),
            None => seen.remove(&member),
        };
        open.retain(|(ticket, wanted)| {
            let includes_change = |seen: &Seen| seen.revision >= Some(wanted.revision);
            let has_share = |(member, share): (usize, &i64)| match seen.get(&Some(member)) {
                Some(copy) => *share > 0 && copy.replicas == *share && includes_change(copy),
                None => *share == 0,
            };
            let journey = &mut self.journeys[ticket.0];
            if wanted.shares.iter().enumerate().all(has_share) {
                journey.delivered.get_or_insert(now);
                if seen.iter().all(|(member, copy)| member.is_none() || copy.is_ready) {
                    journey.copies_ready.get_or_insert(now);
                }
                journey.ready = seen.get(&None).is_some_and(|hub| hub.is_ready && includes_change(hub)).then_some(now);
            }
            journey.ready.is_none()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Notes an event, and tells for each change whether it is delivered and whether it is ready.
    fn after(tracker: &mut Tracker, member: Option<usize>, stored: Option<(usize, i64)>) -> Vec<(bool, bool)> {
        let seen = stored.map(|(revision, replicas)| Seen::of(&Workload::sample(revision, &[]).stored(replicas)));
        tracker.note("web", member, seen, Instant::now());
        tracker.journeys.iter().map(|journey| (journey.delivered.is_some(), journey.ready.is_some())).collect()
    }

    #[test]
    fn an_update_arrives_when_the_last_member_has_it_or_a_later_one() {
        let mut tracker = Tracker::default();
        for revision in [1, 2, 3] {
            tracker.expect(&Workload::sample(revision, &[2, 2]), Instant::now());
        }
        assert_eq!(after(&mut tracker, Some(0), Some((2, 2))), [(false, false); 3]);
        assert_eq!(after(&mut tracker, Some(1), Some((2, 1))), [(false, false); 3]);
        assert_eq!(after(&mut tracker, Some(1), Some((2, 2))), [(true, false), (true, false), (false, false)]);
        assert_eq!(after(&mut tracker, None, Some((1, 4))), [(true, true), (true, false), (false, false)]);
    }

    #[test]
    fn a_move_is_not_over_while_the_old_copy_stays() {
        let mut tracker = Tracker::default();
        tracker.expect(&Workload::sample(0, &[4, 0]), Instant::now());
        after(&mut tracker, Some(1), Some((0, 2)));
        assert_eq!(after(&mut tracker, Some(0), Some((0, 4))), [(false, false)]);
        assert_eq!(after(&mut tracker, Some(1), None), [(true, false)]);
    }
}
