//! The cached objects of one key: its template, binding, Works and copies.

use std::sync::Arc;

use fleetwake_events::{Address, Event, Role, urgency::Urgency};
use fleetwake_schemas::{RefHash, Reference};

use crate::{
    clock::Now,
    entry::{ChangeType, Entry},
    trace::Trace,
};

/// Tells one object of a key from the others.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub role: Role,
    /// The cluster of a Work or a copy; otherwise empty.
    pub cluster: String,
    /// The hash of the object's own identity.
    pub object: RefHash,
}

/// Where an object belongs in the cache.
#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    pub key: Reference,
    pub hash: RefHash,
    pub place: Place,
}

impl Location {
    /// The location of the object with this address and identity.
    pub fn new(Address { key, role, cluster }: Address, object: &Reference) -> Self {
        Self { hash: key.hash(), key, place: Place { role, cluster, object: object.hash() } }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Key {
    pub reference: Reference,
    pub trace: Option<Trace>,
    pub urgency: Urgency,
    /// In order of place.
    entries: Vec<(Place, Entry)>,
}

impl Key {
    pub fn new(reference: Reference) -> Self {
        Self { reference, trace: None, urgency: Urgency::default(), entries: Vec::new() }
    }

    /// The objects that exist.
    pub fn objects(&self) -> impl Iterator<Item = (&Place, &Arc<Event>)> {
        self.entries.iter().filter_map(|(place, entry)| Some((place, entry.current()?)))
    }

    /// The tombstones of the objects that have just been deleted.
    pub fn tombstones(&self) -> impl Iterator<Item = (&Place, &Arc<Event>)> {
        self.entries.iter().filter_map(|(place, entry)| Some((place, entry.tombstone()?)))
    }

    /// When a watcher last saw one of its objects change, in milliseconds since 1970.
    pub fn changed_at(&self) -> i64 {
        self.objects().map(|(_, event)| event.header.at).max().unwrap_or_default()
    }

    /// Whether it has, or has just had, a Work or a copy in this cluster.
    pub fn is_in(&self, cluster: &str) -> bool {
        self.entries.iter().any(|(place, _)| place.cluster == cluster)
    }

    /// Whether it holds anything that [expires](Self::expire).
    pub fn is_transient(&self) -> bool {
        self.entries.iter().any(|(_, entry)| entry.is_transient())
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn change(&mut self, place: &Place, change: impl FnOnce(&mut Entry)) -> Option<ChangeType> {
        let index = self.entries.binary_search_by(|(known, _)| known.cmp(place)).unwrap_or_else(|index| {
            self.entries.reserve_exact(1);
            self.entries.insert(index, (place.clone(), Entry::default()));
            index
        });
        self.change_at(index, change)
    }

    /// Drops old assumed objects and tombstones, and returns what that has changed.
    pub fn expire(&mut self, now: Now) -> Vec<(Place, ChangeType)> {
        let indices = 0..self.entries.len();
        let expire = |index| {
            let change = self.change_at(index, |entry| entry.expire(now))?;
            Some((self.entries[index].0.clone(), change))
        };
        let changes = indices.filter_map(expire).collect();
        self.entries.retain(|(_, entry)| !entry.is_empty());
        changes
    }

    fn change_at(&mut self, index: usize, change: impl FnOnce(&mut Entry)) -> Option<ChangeType> {
        let (place, entry) = &mut self.entries[index];
        let change = entry.change(change)?;
        if place.role == Role::Binding {
            self.urgency = entry.current().map(|binding| binding.urgency()).unwrap_or_default();
        }
        Some(change)
    }
}
