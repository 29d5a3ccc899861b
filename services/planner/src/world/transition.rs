//! What an API server makes of a write. Nothing is stored here, so many can be worked out side by side.

use fleetwake_events::{Action, semantic};
use fleetwake_schemas::{
    RefHash, Time,
    json::{self, Untyped, to_json},
};
use jiff::Timestamp;
use serde_json::Value;

use super::{Entry, ownership};

/// The place of one object, and what it holds.
pub struct Place<'a> {
    pub id: RefHash,
    pub member: Option<&'a str>,
    /// It may be a tombstone.
    pub last: Option<&'a Entry>,
    pub now: Timestamp,
}

/// The next state of a place.
pub struct Transition {
    pub id: RefHash,
    /// The sequence of the entry that it follows.
    pub after: Option<u64>,
    pub next: Next,
}

pub enum Next {
    Refused,
    Unchanged,
    Removed,
    Stored(Box<Entry>),
}

impl Place<'_> {
    /// Takes an object as it is, filling in only what a server would have set and the object lacks.
    pub fn load(&self, mut object: Value) -> Transition {
        // Versions count for each object alone, so that adding a file changes nothing in the plan of another.
        let version = self.last.map_or(0, |last| last.whole.header.version()).saturating_add(1).to_string();
        let uid = RefHash::of_parts(&[&self.id.to_string(), &version]).as_uuid();
        for (field, value) in [("uid", uid), ("resourceVersion", version), ("creationTimestamp", self.timestamp())] {
            if object.meta(field).is_empty() {
                json::set(&mut object, &["metadata", field], value);
            }
        }
        if object.generation() == 0 && object.get("spec").is_some() && object.api_version() != "v1" {
            json::set(&mut object, &["metadata", "generation"], 1);
        }
        if self.member.is_none() {
            json::remove(&mut object, &["metadata", "managedFields"]);
        }
        self.store(&object, true)
    }

    /// Carries out a write, unless the name is taken, the object is gone or a precondition fails.
    pub fn write(&self, action: Action) -> Transition {
        let Some(before) = self.last.and_then(Entry::object) else {
            return match action {
                Action::Create(object) => self.create(object),
                Action::Apply(manifest) if manifest.meta("uid").is_empty() => {
                    self.create(ownership::applied(Value::Null, &manifest))
                }
                _ => self.to(Next::Refused),
            };
        };
        let preconditions = if let Action::Delete(given) = &action { given } else { &action.body()["metadata"] };
        let fails = |field: &str| preconditions[field].as_str().is_some_and(|wanted| wanted != before.meta(field));
        if fails("uid") || fails("resourceVersion") {
            return self.to(Next::Refused);
        }
        let mut after = before.clone();
        match &action {
            Action::Create(_) => return self.to(Next::Refused),
            Action::Patch(patch) => json_patch::merge(&mut after, patch),
            Action::PatchStatus(patch) => {
                json_patch::merge(&mut after, &serde_json::json!({"status": patch["status"]}))
            }
            Action::Apply(manifest) => after = ownership::applied(after, manifest),
            Action::Delete(_) if before.is_terminating() => {}
            Action::Delete(_) => json::set(&mut after, &["metadata", "deletionTimestamp"], self.timestamp()),
        }
        self.replace(&before, after)
    }

    /// Takes the next version of an object, unless it means the same. Without finalizers a deleted object goes.
    pub fn replace(&self, before: &Value, mut after: Value) -> Transition {
        for section in ["labels", "annotations", "finalizers", "ownerReferences"] {
            let value = &after["metadata"][section];
            if value.as_object().is_some_and(|map| map.is_empty()) || value.as_array().is_some_and(Vec::is_empty) {
                json::remove(&mut after, &["metadata", section]);
            }
        }
        let differs = |field: &str| !semantic::same(&before[field], &after[field]);
        let starts_generation = starts_generation(before, &after);
        let is_edit = starts_generation || differs("metadata");
        if !is_edit && !differs("status") {
            return self.to(Next::Unchanged);
        }
        let version = before.meta("resourceVersion").parse::<u64>().unwrap_or_default().saturating_add(1);
        json::set(&mut after, &["metadata", "resourceVersion"], version.to_string());
        if before.generation() > 0 && starts_generation {
            json::set(&mut after, &["metadata", "generation"], before.generation().saturating_add(1));
        }
        if after.is_terminating() && after["metadata"]["finalizers"].items().is_empty() {
            return self.to(Next::Removed);
        }
        self.store(&after, is_edit)
    }

    fn create(&self, mut object: Value) -> Transition {
        json::remove(&mut object, &["status"]);
        for field in ["uid", "resourceVersion", "generation", "creationTimestamp"] {
            json::remove(&mut object, &["metadata", field]);
        }
        self.load(object)
    }

    fn store(&self, object: &Value, is_edit: bool) -> Transition {
        let edits = self.last.map_or(0, |last| last.whole.header.content.0) + u128::from(is_edit);
        self.to(Next::Stored(Box::new(Entry::new(self.id, self.member, object, RefHash(edits), self.now))))
    }

    fn to(&self, next: Next) -> Transition {
        Transition { id: self.id, after: self.last.map(|last| last.sequence), next }
    }

    fn timestamp(&self) -> String {
        to_json(&Time::from(self.now)).as_str().unwrap_or_default().to_owned()
    }
}

fn starts_generation(before: &Value, after: &Value) -> bool {
    let added = after.as_object().into_iter().flat_map(|fields| fields.keys()).filter(|field| before[field].is_null());
    let mut fields = before.as_object().into_iter().flat_map(|fields| fields.keys()).chain(added);
    // Kubernetes counts a Deployment's annotations, because they are copied to its ReplicaSets.
    let annotations_count = before.kind() == "Deployment" && before.api_version() == "apps/v1";
    fields.any(|field| field != "metadata" && field != "status" && !semantic::same(&before[field], &after[field]))
        || before.is_terminating() != after.is_terminating()
        || (annotations_count && before["metadata"]["annotations"] != after["metadata"]["annotations"])
}
