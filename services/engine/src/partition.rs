//! The cached keys of one partition.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound::{Included, Unbounded},
    sync::Arc,
};

use fleetwake_events::{Event, Role, Subject};
use fleetwake_schemas::RefHash;

use crate::{
    key::{Key, Location, Place},
    sync::SyncState,
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Partition {
    pub keys: BTreeMap<RefHash, Box<Key>>,
    /// The statuses come through the partition's own consumer, so each follows the events that it covers.
    pub sync: SyncState,
    /// Replayed copies, by the subject of their sync status. They are hidden until it says `listed`, because they may
    /// come from a restored log.
    unconfirmed: BTreeMap<Subject, Copies>,
    /// The keys that may hold something that expires, so that a fleet at rest is never scanned.
    transient: BTreeSet<RefHash>,
}

type Copies = BTreeMap<(RefHash, Place), (Location, Arc<Event>)>;

impl Partition {
    pub fn new(sync: SyncState) -> Self {
        Self { sync, ..Self::default() }
    }

    /// The key, for a change.
    pub fn key(&mut self, location: &Location) -> &mut Key {
        self.transient.insert(location.hash);
        self.keys.entry(location.hash).or_insert_with(|| Box::new(Key::new(location.key.clone())))
    }

    /// Lets `expire` change each key that may need it, and drops those that it leaves empty.
    pub fn expire(&mut self, mut expire: impl FnMut(RefHash, &mut Key)) {
        self.transient.retain(|hash| {
            let Some(key) = self.keys.get_mut(hash).filter(|key| key.is_transient()) else { return false };
            expire(*hash, key);
            !key.is_empty() || self.keys.remove(hash).is_none()
        });
    }

    /// Holds back the event if it is that of a replayed copy, and says whether it did.
    pub fn holds_back(&mut self, location: &Location, event: &Arc<Event>) -> bool {
        let Location { hash, place, .. } = location;
        if place.role != Role::Member || (self.sync.is_replayed && self.unconfirmed.is_empty()) {
            return false;
        }
        let (status, copy) =
            (Subject::sync_status(&place.cluster, &event.header.object_kind()), (*hash, place.clone()));
        let is_held = !self.sync.is_replayed && !event.is_tombstone();
        if is_held {
            self.unconfirmed.entry(status).or_default().insert(copy, (location.clone(), Arc::clone(event)));
        } else if self.unconfirmed.get_mut(&status).is_some_and(|all| all.remove(&copy).is_some() && all.is_empty()) {
            self.unconfirmed.remove(&status);
        }
        is_held
    }

    /// Shows the held copies whose kind is now listed. Their keys are waiting, and are enqueued with the sync status.
    ///
    /// `only` names the one status that has changed, if there is just one.
    pub fn confirm(&mut self, only: Option<&Subject>) {
        let range = only.map_or((Unbounded, Unbounded), |it| (Included(it.clone()), Included(it.clone())));
        let listed = self.unconfirmed.extract_if(range, |status, _| self.sync.sync_statuses.says_listed(status));
        for (location, event) in listed.flat_map(|(_, copies)| copies.into_values()).collect::<Vec<_>>() {
            self.key(&location).change(&location.place, |entry| entry.log(event));
        }
    }
}
