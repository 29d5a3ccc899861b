//! What an API server makes of a write. Nothing is stored here, so many writes can be worked out in parallel.

use fleetwake_events::{Action, Write, semantic};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    RefHash, Time,
    json::{self, Untyped, to_json},
};
use jiff::Timestamp;

use super::{Entry, ownership};

/// The place of one object, and what it holds.
pub struct Place<'a> {
    pub id: RefHash,
    pub member: Option<&'a str>,
    /// The object's latest entry, which may be a tombstone.
    pub last: Option<&'a Entry>,
    pub now: Timestamp,
}

/// The next state of a place.
pub struct Transition {
    pub id: RefHash,
    /// The sequence of the entry that it follows.
    pub after: Option<u64>,
    pub next: Next,
    /// Whether a status write leaves just the status that it means to.
    pub has_intended_status: bool,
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
    pub fn write(&self, write: &Write) -> Transition {
        let action = &write.action;
        let Some(mut object) = self.last.and_then(Entry::object) else {
            return match action {
                Action::Create(object) => self.create(object.clone()),
                Action::Apply(manifest) if manifest.meta("uid").is_empty() => {
                    self.create(ownership::applied(Value::Null, manifest))
                }
                _ => self.to(Next::Refused),
            };
        };
        let preconditions = if let Action::Delete(given) = action { given } else { &action.body()["metadata"] };
        let fails = |field: &str| preconditions[field].as_str().is_some_and(|wanted| wanted != object.meta(field));
        if fails("uid") || fails("resourceVersion") {
            return self.to(Next::Refused);
        }
        match action {
            Action::Create(_) => self.to(Next::Refused),
            Action::Patch(patch) => self.patch(&mut object, patch),
            Action::PatchStatus(patch) => {
                let transition = self.patch(&mut object, &json!({"status": patch["status"]}));
                let is_stored = matches!(transition.next, Next::Stored(_));
                Transition { has_intended_status: is_stored && write.has_left_its_status(&object), ..transition }
            }
            Action::Apply(manifest) => self.replace(&object, ownership::applied(object.clone(), manifest)),
            Action::Delete(_) => self.delete(object),
        }
    }

    /// Starts the deletion of the stored object.
    pub fn delete(&self, mut object: Value) -> Transition {
        if object.is_terminating() {
            return self.to(Next::Unchanged);
        }
        self.patch(&mut object, &json!({"metadata": {"deletionTimestamp": self.timestamp()}}))
    }

    /// Takes the next version of an object.
    pub fn replace(&self, before: &Value, mut after: Value) -> Transition {
        drop_empty_metadata(&mut after);
        self.patch(&mut before.clone(), &semantic::merge_patch(before, &after).unwrap_or_else(|| json!({})))
    }

    /// Applies a merge patch, unless it changes no meaning. Without finalizers a deleted object goes.
    fn patch(&self, object: &mut Value, patch: &Value) -> Transition {
        let alters_at = |pointer: &str| {
            patch.pointer(pointer).is_some_and(|part| alters(part, object.pointer(pointer).unwrap_or(&Value::Null)))
        };
        let mut content =
            patch.as_object().into_iter().flatten().filter(|(field, _)| *field != "metadata" && *field != "status");
        // A Deployment's annotations raise its generation, because Kubernetes copies them to its ReplicaSets.
        let annotations_count = object.kind() == "Deployment" && object.api_version() == "apps/v1";
        let starts_generation = content.any(|(field, part)| alters(part, &object[field]))
            || alters_at("/metadata/deletionTimestamp")
            || (annotations_count && alters_at("/metadata/annotations"));
        let is_edit = starts_generation || alters_at("/metadata");
        if !is_edit && !alters_at("/status") {
            return self.to(Next::Unchanged);
        }
        let version = object.meta("resourceVersion").parse::<u64>().unwrap_or_default().saturating_add(1);
        let generation = object.generation();
        object.merge(patch);
        drop_empty_metadata(object);
        json::set(object, &["metadata", "resourceVersion"], version.to_string());
        if generation > 0 && starts_generation {
            json::set(object, &["metadata", "generation"], generation.saturating_add(1));
        }
        if object.is_terminating() && object["metadata"]["finalizers"].items().is_empty() {
            return self.to(Next::Removed);
        }
        self.store(object, is_edit)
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
        Transition { id: self.id, after: self.last.map(|last| last.sequence), next, has_intended_status: false }
    }

    fn timestamp(&self) -> String {
        to_json(&Time::from(self.now)).as_str().unwrap_or_default().to_owned()
    }
}

/// Whether a merge patch changes the meaning of a value.
fn alters(patch: &Value, old: &Value) -> bool {
    match (patch, old) {
        (Value::Object(fields), Value::Object(_)) => fields.iter().any(|(name, part)| alters(part, &old[name])),
        _ => !semantic::same(patch, old),
    }
}

fn drop_empty_metadata(object: &mut Value) {
    for section in ["labels", "annotations", "finalizers", "ownerReferences"] {
        let value = &object["metadata"][section];
        if value.as_object().is_some_and(|map| map.is_empty()) || value.as_array().is_some_and(Vec::is_empty) {
            json::remove(object, &["metadata", section]);
        }
    }
}
