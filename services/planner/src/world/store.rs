//! The API servers of a hub and its members, in memory.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use fleetwake_events::{Decision, Query, Target};
use fleetwake_json::Value;
use fleetwake_schemas::{RefHash, json::Untyped, kind};
use itertools::Itertools;
use jiff::Timestamp;

use super::{
    Entry,
    transition::{Next, Place, Transition},
};

/// What each write of a step would do.
pub type Prepared = Vec<Transition>;

#[derive(Clone, Debug, Default)]
pub struct Store {
    pub now: Timestamp,
    /// The changes that have not been handed to the services yet.
    pub log: Vec<Arc<Entry>>,
    /// The latest entry of each object, tombstones included.
    entries: HashMap<RefHash, Arc<Entry>>,
    sequence: u64,
    /// By an owner's UID, the objects that have named it.
    dependents: BTreeMap<String, BTreeSet<RefHash>>,
    removed_uids: HashSet<String>,
    /// The objects that may have lost their last owner.
    suspects: BTreeSet<RefHash>,
}

fn id_of(target: &Target) -> RefHash {
    let member = target.cluster.as_deref().unwrap_or_default();
    RefHash::of_parts(&[member, target.kind.group(), &target.kind.kind, &target.namespace, &target.name])
}

impl Store {
    /// The latest entry of an object, which may be its tombstone.
    pub fn entry(&self, target: &Target) -> Option<&Arc<Entry>> {
        self.by_id(id_of(target))
    }

    pub fn by_id(&self, id: RefHash) -> Option<&Arc<Entry>> {
        self.entries.get(&id)
    }

    pub fn get(&self, target: &Target) -> Option<Value> {
        let Some(query) = &target.query else { return self.entry(target)?.object() };
        let is_asked = |entry: &&Arc<Entry>| {
            let header = &entry.whole.header;
            (&entry.member, &*header.namespace) == (&target.cluster, &*target.namespace)
                && (*query == Query::Contents || header.object_kind() == target.kind)
        };
        match query {
            Query::List | Query::Contents => {
                let found = self.entries().filter(is_asked).sorted_by_key(|entry| entry.sequence);
                Some(found.filter_map(|entry| entry.object()).collect())
            }
            Query::Matching(selector) if target.kind == kind::ROLLOUT_REVISION => {
                let (key, value) = selector.split_once('=')?;
                let found = self.entries().filter(is_asked).sorted_by_key(|entry| entry.sequence);
                Some(found.filter_map(|entry| entry.object()).filter(|it| it.label(key) == Some(value)).collect())
            }
            // Otherwise only pods are looked for by their labels, and no controller makes any here.
            Query::Matching(_) | Query::Outlines => Some(Value::Array(Vec::new())),
            // No object of this hub has a record of who wrote it.
            Query::Authorship | Query::Prometheus(_) | Query::Webhook(_) => None,
            Query::WouldCreate(_) | Query::WouldPatch(_) => Some(true.into()),
            Query::Uninstalling => Some(false.into()),
        }
    }

    /// The objects that exist, in no order.
    pub fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.entries.values().filter(|entry| !entry.whole.is_tombstone())
    }

    /// What a relist would bring: the latest entry of everything that ever existed, oldest first.
    pub fn latest(&self) -> Vec<Arc<Entry>> {
        self.entries.values().cloned().sorted_by_key(|entry| entry.sequence).collect()
    }

    /// Where an object is, or would be.
    pub fn place<'a>(&'a self, target: &'a Target) -> Place<'a> {
        let id = id_of(target);
        Place { id, member: target.cluster.as_deref(), last: self.entries.get(&id).map(AsRef::as_ref), now: self.now }
    }

    pub fn prepare(&self, step: &Decision) -> Prepared {
        step.writes.iter().map(|write| self.place(&write.target).write(write)).collect()
    }

    /// Stores a transition, and says whether it was accepted. It is refused if the object has changed since.
    pub fn commit(&mut self, Transition { id, after, next, .. }: Transition) -> bool {
        let last = self.entries.get(&id).cloned();
        if last.as_ref().map(|last| last.sequence) != after {
            return false;
        }
        match (next, last) {
            (Next::Refused, _) => return false,
            (Next::Unchanged, _) | (Next::Removed, None) => {}
            (Next::Removed, Some(last)) => {
                self.append(last.tombstone(self.now));
                self.suspects.extend(self.dependents.remove(&*last.whole.header.uid).unwrap_or_default());
                self.removed_uids.insert(last.whole.header.uid.to_string());
            }
            (Next::Stored(entry), last) => {
                if let Some(moved) = last.filter(|last| last.location != entry.location) {
                    self.append(moved.tombstone(self.now));
                }
                // A restored hub brings objects back under their old UIDs.
                self.removed_uids.remove(&*entry.whole.header.uid);
                for uid in &entry.owners {
                    self.dependents.entry(uid.clone()).or_default().insert(id);
                    self.suspects.extend(self.removed_uids.contains(uid).then_some(id));
                }
                self.append(*entry);
            }
        }
        true
    }

    /// Stores the next version of an object.
    pub fn replace(&mut self, member: Option<&str>, before: &Value, after: Value) {
        let target = Target { cluster: member.map(str::to_owned), ..Target::of(before) };
        self.commit(self.place(&target).replace(before, after));
    }

    /// Deletes the objects whose owners have all been removed. An owner that was never loaded counts as present.
    pub fn collect_garbage(&mut self) {
        while let Some(id) = self.suspects.pop_first() {
            let Some(entry) = self.entries.get(&id).filter(|entry| !entry.owners.is_empty()) else { continue };
            if entry.owners.iter().all(|uid| self.removed_uids.contains(uid))
                && let Some(object) = entry.object()
            {
                let place = Place { id, member: entry.member.as_deref(), last: Some(entry), now: self.now };
                self.commit(place.delete(object));
            }
        }
    }

    fn append(&mut self, entry: Entry) {
        self.sequence += 1;
        let has_had_part = entry.has_had_part || self.entries.get(&entry.id).is_some_and(|last| last.has_had_part);
        let entry = Arc::new(Entry { sequence: self.sequence, has_had_part, ..entry });
        self.entries.insert(entry.id, Arc::clone(&entry));
        self.log.push(entry);
    }
}
