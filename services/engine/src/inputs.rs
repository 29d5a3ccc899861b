//! The cached fleet-wide inputs: policies, Clusters and the rest.

use std::{collections::BTreeMap, sync::Arc};

use fleetwake_events::{Change, Event, Fleet};
use fleetwake_json::Value;
use fleetwake_schemas::{RefHash, Reference};

use crate::{
    clock::Now,
    entry::{ChangeType, Entry},
    sync::SyncState,
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Inputs {
    /// A decision keeps the version that it started with, while the log moves on.
    pub fleet: Arc<Fleet>,
    pub sync: SyncState,
    entries: BTreeMap<RefHash, (Reference, Entry)>,
}

impl Inputs {
    pub fn new(sync: SyncState) -> Self {
        Self { sync, ..Self::default() }
    }

    pub fn fleet_mut(&mut self) -> &mut Fleet {
        Arc::make_mut(&mut self.fleet)
    }

    /// The inputs that exist.
    pub fn iter(&self) -> impl Iterator<Item = (RefHash, &Reference)> {
        self.entries.iter().filter(|(_, (_, entry))| entry.current().is_some()).map(|(hash, (input, _))| (*hash, input))
    }

    pub fn get(&self, hash: RefHash) -> Option<(&Reference, &Arc<Event>)> {
        self.entries.get(&hash).and_then(|(input, entry)| Some((input, entry.current()?)))
    }

    /// Changes an input. The fleet does not change with it if the new version cannot be read.
    pub fn change(
        &mut self,
        input: &Reference,
        change: impl FnOnce(&mut Entry),
    ) -> Option<(ChangeType, Option<Change>)> {
        let (_, entry) = self.entries.entry(input.hash()).or_insert_with(|| (input.clone(), Entry::default()));
        let change_type = entry.change(change)?;
        let object = entry.current().and_then(|event| event.object::<Value>().ok());
        Some((change_type, self.fleet_mut().set(input, object.as_ref())))
    }

    /// Drops old tombstones, and returns the inputs that are assumed, whose expiry is a change like any other.
    pub fn expire(&mut self, now: Now) -> Vec<Reference> {
        let mut assumed = Vec::new();
        self.entries.retain(|_, (input, entry)| {
            if entry.is_assumed() {
                assumed.push(input.clone())
            } else {
                entry.expire(now)
            }
            !entry.is_empty()
        });
        assumed
    }
}
