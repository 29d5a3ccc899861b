//! The API servers of a hub and its members, in memory.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use fleetwake_events::{Action, Address, Event, Role, Target, Write, link::Link, redaction, semantic};
use fleetwake_schemas::{
    Binding, RefHash, Time,
    json::{self, Untyped, to_json},
};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::ownership;

/// One version of one object, as the log would carry it. It stays encoded, in a tenth of the memory.
#[derive(Debug)]
pub struct Entry {
    pub id: RefHash,
    /// Its place among all changes.
    pub sequence: u64,
    /// The member that holds it; `None` for the hub.
    pub member: Option<String>,
    pub address: Option<Address>,
    pub whole: Event,
    pub is_terminating: bool,
    /// What a service that does not read Secrets gets instead.
    pub outline: Option<Box<Event>>,
    /// Of a binding: its link, and its place in the scheduler's queue.
    pub link: Option<Box<Link>>,
    pub priority: i32,
}

impl Entry {
    /// The object; `None` for a tombstone.
    pub fn object(&self) -> Option<Value> {
        self.whole.object().ok()
    }

    pub fn role(&self) -> Option<Role> {
        self.address.as_ref().map(|address| address.role)
    }
}

#[derive(Debug, Default)]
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
        self.entries.get(&id_of(target))
    }

    pub fn get(&self, target: &Target) -> Option<Value> {
        self.entry(target)?.object()
    }

    /// The objects that exist, in no order.
    pub fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.entries.values().filter(|entry| !entry.whole.is_tombstone())
    }

    /// What a relist would bring: the latest entry of everything that ever existed, oldest first.
    #[cfg(test)]
    pub fn latest(&self) -> Vec<Arc<Entry>> {
        let mut entries: Vec<_> = self.entries.values().cloned().collect();
        entries.sort_by_key(|entry| entry.sequence);
        entries
    }

    /// Stores an object as it is, filling in only what a server would have set and the object lacks.
    pub fn load(&mut self, member: Option<&str>, mut object: Value) {
        let id = id_of(&Target { cluster: member.map(str::to_owned), ..Target::of(&object) });
        // Versions count for each object alone, so that adding a file changes nothing in the plan of another.
        let version =
            (self.entries.get(&id).map_or(0, |last| last.whole.header.version()).saturating_add(1)).to_string();
        let uid = RefHash::of_parts(&[&id.to_string(), &version]).as_uuid();
        for (field, value) in [("uid", uid), ("resourceVersion", version), ("creationTimestamp", self.timestamp())] {
            if object.meta(field).is_empty() {
                json::set(&mut object, &["metadata", field], value);
            }
        }
        if object.generation() == 0 && object.get("spec").is_some() && object.api_version() != "v1" {
            json::set(&mut object, &["metadata", "generation"], 1);
        }
        if member.is_none() {
            json::remove(&mut object, &["metadata", "managedFields"]);
        }
        self.record(id, member, &object);
    }

    /// Carries out a write, unless the name is taken, the object is gone or a precondition fails.
    pub fn send(&mut self, write: &Write) -> bool {
        let member = write.target.cluster.as_deref();
        let Some(before) = self.get(&write.target) else {
            return match &write.action {
                Action::Create(object) => self.create(member, object.clone()),
                Action::Apply(manifest) if manifest.meta("uid").is_empty() => {
                    self.create(member, ownership::applied(Value::Null, manifest))
                }
                _ => false,
            };
        };
        let preconditions = match &write.action {
            Action::Create(_) => return false,
            Action::Delete(preconditions) => preconditions,
            action => &action.body()["metadata"],
        };
        let fails = |field: &str| preconditions[field].as_str().is_some_and(|wanted| wanted != before.meta(field));
        if fails("uid") || fails("resourceVersion") {
            return false;
        }
        let mut after = before.clone();
        match &write.action {
            Action::Create(_) => {}
            Action::Patch(patch) => json_patch::merge(&mut after, patch),
            Action::PatchStatus(patch) => {
                json_patch::merge(&mut after, &serde_json::json!({"status": patch["status"]}))
            }
            Action::Apply(manifest) => after = ownership::applied(after, manifest),
            Action::Delete(_) => self.mark_deleted(&mut after),
        }
        self.replace(member, &before, after);
        true
    }

    /// Stores the next version of an object, unless it means the same. Without finalizers a deleted object goes.
    pub fn replace(&mut self, member: Option<&str>, before: &Value, mut after: Value) {
        for section in ["labels", "annotations", "finalizers", "ownerReferences"] {
            let value = &after["metadata"][section];
            if value.as_object().is_some_and(|map| map.is_empty()) || value.as_array().is_some_and(Vec::is_empty) {
                json::remove(&mut after, &["metadata", section]);
            }
        }
        if semantic::same(before, &after) {
            return;
        }
        let version = before.meta("resourceVersion").parse::<u64>().unwrap_or_default().saturating_add(1);
        json::set(&mut after, &["metadata", "resourceVersion"], version.to_string());
        if before.generation() > 0 && starts_generation(before, &after) {
            json::set(&mut after, &["metadata", "generation"], before.generation().saturating_add(1));
        }
        let id = id_of(&Target { cluster: member.map(str::to_owned), ..Target::of(before) });
        if after.is_terminating() && after["metadata"]["finalizers"].items().is_empty() {
            self.bury(id);
            self.suspects.extend(self.dependents.remove(before.meta("uid")).unwrap_or_default());
            self.removed_uids.insert(before.meta("uid").to_owned());
        } else {
            self.record(id, member, &after);
        }
    }

    /// Deletes the objects whose owners have all been removed. An owner that was never loaded counts as present.
    pub fn collect_garbage(&mut self) {
        while let Some(id) = self.suspects.pop_first() {
            let Some(entry) = self.entries.get(&id).cloned() else { continue };
            let Some(before) = entry.object() else { continue };
            if owners(&before).next().is_some() && owners(&before).all(|uid| self.removed_uids.contains(uid)) {
                let mut after = before.clone();
                self.mark_deleted(&mut after);
                self.replace(entry.member.as_deref(), &before, after);
            }
        }
    }

    fn create(&mut self, member: Option<&str>, mut object: Value) -> bool {
        json::remove(&mut object, &["status"]);
        for field in ["uid", "resourceVersion", "generation", "creationTimestamp"] {
            json::remove(&mut object, &["metadata", field]);
        }
        self.load(member, object);
        true
    }

    fn mark_deleted(&self, object: &mut Value) {
        if !object.is_terminating() {
            json::set(object, &["metadata", "deletionTimestamp"], self.timestamp());
        }
    }

    fn timestamp(&self) -> String {
        to_json(&Time::from(self.now)).as_str().unwrap_or_default().to_owned()
    }

    fn record(&mut self, id: RefHash, member: Option<&str>, object: &Value) {
        let address = Address::of(member, object);
        if self.entries.get(&id).is_some_and(|last| last.address != address) {
            self.bury(id);
        }
        for uid in owners(object) {
            self.dependents.entry(uid.to_owned()).or_default().insert(id);
            if self.removed_uids.contains(uid) {
                self.suspects.insert(id);
            }
        }
        let is_binding = address.as_ref().is_some_and(|address| address.role == Role::Binding);
        let binding = is_binding.then(|| Binding::deserialize(object).ok()).flatten();
        self.append(Entry {
            id,
            sequence: 0,
            member: member.map(str::to_owned),
            address,
            whole: Event::in_memory(object, None, self.now),
            is_terminating: object.is_terminating(),
            outline: redaction::without_secrets(object).map(|stub| Box::new(Event::in_memory(&stub, None, self.now))),
            link: binding.as_ref().and_then(Link::of).map(Box::new),
            priority: binding.and_then(|binding| binding.spec.schedule_priority).map_or(0, |class| class.priority),
        });
    }

    fn bury(&mut self, id: RefHash) {
        let Some(last) = self.entries.get(&id) else { return };
        let (member, address) = (last.member.clone(), last.address.clone());
        let whole = Event::tombstone(&last.whole.header, self.now);
        self.append(Entry {
            id,
            sequence: 0,
            member,
            address,
            whole,
            is_terminating: true,
            outline: None,
            link: None,
            priority: 0,
        });
    }

    fn append(&mut self, entry: Entry) {
        self.sequence += 1;
        let entry = Arc::new(Entry { sequence: self.sequence, ..entry });
        self.entries.insert(entry.id, Arc::clone(&entry));
        self.log.push(entry);
    }
}

fn owners(object: &Value) -> impl Iterator<Item = &str> {
    object["metadata"]["ownerReferences"].items().iter().filter_map(|owner| owner["uid"].as_str())
}

fn starts_generation(before: &Value, after: &Value) -> bool {
    let mut fields = [before, after].into_iter().filter_map(Value::as_object).flat_map(|object| object.keys());
    // Kubernetes counts a Deployment's annotations, because they are copied to its ReplicaSets.
    let annotations_count = before.kind() == "Deployment" && before.api_version() == "apps/v1";
    fields.any(|field| field != "metadata" && field != "status" && !semantic::same(&before[field], &after[field]))
        || before.is_terminating() != after.is_terminating()
        || (annotations_count && before["metadata"]["annotations"] != after["metadata"]["annotations"])
}
