//! Writes as values. An update exists only if the object would change, and it always has a precondition.

mod status;

use std::{fmt, sync::Arc};

use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    Binding, Kind, Object, RefHash, Reference, Work,
    json::{self, Untyped, to_json},
    kind,
};
use serde::{Deserialize, Serialize};

pub use self::status::StatusForm;
use crate::{redaction::holds_secrets, semantic::merge_patch, webhook::Call};

/// One object on the hub or on a member.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Target {
    /// The member; `None` for the hub.
    pub cluster: Option<String>,
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
    /// For a read: what is asked in place of the object itself.
    #[serde(skip)]
    pub query: Option<Query>,
}

/// A question to an API server that changes nothing. It has no answer if the server will not tell.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Query {
    /// The objects of the target's kind in its namespace.
    List,
    /// The metadata of those that match this label selector.
    Matching(String),
    /// The metadata of all of them, in whichever version is served. Only a lack of rights leaves it without an answer.
    Outlines,
    /// The metadata of every object in the target's namespace, of whatever kind, apart from Events.
    Contents,
    /// `true`, if the server would take this JSON text as a new object once the name is free.
    WouldCreate(String),
    /// `true`, if the server would take this JSON text as a merge patch of the object.
    WouldPatch(String),
    /// A list of the object alone, with the `managedFields` that a plain read of the hub leaves out.
    Authorship,
    /// Whether the CRD of the target's kind is being deleted, or has been.
    Uninstalling,
    /// What the operator's Prometheus says of this expression now: `{"samples": ["0.5"]}` or `{"error": "why"}`.
    Prometheus(String),
    /// The `response` of an interpreter webhook, which is asked in place of the hub. The target is the key that asks.
    Webhook(Arc<Call>),
}

impl Target {
    pub fn hub(kind: Kind, namespace: &str, name: &str) -> Self {
        Self { cluster: None, kind, namespace: namespace.to_owned(), name: name.to_owned(), query: None }
    }

    /// This object, on the hub.
    pub fn of(object: &Value) -> Self {
        Self::hub(Kind::of(object), object.meta("namespace"), object.meta("name"))
    }

    pub fn of_binding(binding: &Binding) -> Self {
        Self::hub(binding.scope().kind, &binding.metadata.namespace, &binding.metadata.name)
    }

    pub fn of_work(work: &Work) -> Self {
        Self::hub(kind::WORK, &work.metadata.namespace, &work.metadata.name)
    }

    /// The same object on a member.
    pub fn on(self, cluster: &str) -> Self {
        Self { cluster: Some(cluster.to_owned()), ..self }
    }

    /// The same target, with a query to answer in place of a plain read.
    pub fn asking(self, query: Query) -> Self {
        Self { query: Some(query), ..self }
    }

    /// The object's own identity.
    pub fn identity(&self) -> Reference {
        Reference::new(&self.kind.api_version, &self.kind.kind, &self.namespace, &self.name)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.kind.kind, self.namespace, self.name)?;
        self.cluster.iter().try_for_each(|cluster| write!(f, " on {cluster}"))
    }
}

/// What must still be true of the object for an update or a delete to go through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precondition {
    /// It is the same object. For fields that have one writer, so that services do not conflict with each other.
    Uid,
    /// Nobody has changed it. For shared lists, and for choices that a later decision would not undo.
    Version,
}

/// How soon a write must be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    Now,
    /// It may wait a moment, because another change is likely and one write can then carry both.
    Soon,
    /// It waits for as long as changes keep coming, because it only tells of progress that a later write repeats.
    WhenQuiet,
    /// It moves work off a cluster, so it waits its turn under the eviction rate limit.
    Eviction,
}

/// What a deletion does to the objects that the deleted one owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Cascade {
    Background,
    Foreground,
    Orphan,
}

/// A request, with its body.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Create(Value),
    /// A JSON merge patch, with its precondition inside.
    Patch(Value),
    /// The same, on the status subresource.
    PatchStatus(Value),
    /// A forced server-side apply.
    Apply(Value),
    /// The preconditions of a deletion.
    Delete(Value),
}

impl Action {
    /// Its name in metrics and history.
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Create(_) => "create",
            Self::Patch(_) => "patch",
            Self::PatchStatus(_) => "status",
            Self::Apply(_) => "apply",
            Self::Delete(_) => "delete",
        }
    }

    pub fn body(&self) -> &Value {
        let (Self::Create(body) | Self::Patch(body) | Self::PatchStatus(body) | Self::Apply(body) | Self::Delete(body)) =
            self;
        body
    }
}

/// One write that a service wants.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub target: Target,
    pub action: Action,
    pub pace: Pace,
    pub cascade: Cascade,
    /// For people. It goes to logs and history, so it never quotes an object's content.
    pub why: String,
    /// The hub objects that justify what it creates. If it lands late and all are gone, the object is deleted again.
    pub made_for: Vec<Target>,
    /// Whether the object holds a Secret. Of a refusal, only reasons and field paths are then passed on.
    pub is_secret: bool,
    /// What is sent in place of a merge patch of the status.
    pub status_form: Option<StatusForm>,
    /// A digest of the status that it is meant to leave.
    pub intended_status: Option<RefHash>,
}

impl Write {
    /// Creates an object on the hub.
    pub fn create(object: &impl Serialize, why: impl Into<String>) -> Self {
        Self::create_untyped(to_json(object), why)
    }

    /// The same, without a copy of the object being made.
    pub fn create_untyped(object: Value, why: impl Into<String>) -> Self {
        Self::new(Target::of(&object), holds_secrets(&object), Action::Create(object), why)
    }

    /// Changes whatever differs outside the status, if anything does. Fields that are equal in both are not sent.
    pub fn update<T: Serialize>(
        before: &T,
        after: &T,
        precondition: Precondition,
        why: impl Into<String>,
    ) -> Option<Self> {
        let (mut before, mut after) = (to_json(before), to_json(after));
        json::remove(&mut before, &["status"]);
        json::remove(&mut after, &["status"]);
        let mut patch = merge_patch(&before, &after)?;
        // A merge patch replaces a list whole, and anyone may add a finalizer.
        let precondition =
            if patch["metadata"].get("finalizers").is_some() { Precondition::Version } else { precondition };
        keep_unseen_keys(&mut patch, &before);
        precondition.add_to(&mut patch, &["metadata"], &before);
        let is_secret = holds_secrets(&before) || holds_secrets(&after);
        Some(Self::new(Target::of(&before), is_secret, Action::Patch(patch), why))
    }

    /// Adds or removes one finalizer, unless the object is already as wanted.
    pub fn set_finalizer<Spec, Status>(
        object: &Object<Spec, Status>,
        name: &str,
        wanted: bool,
        why: &str,
    ) -> Option<Self>
    where
        Object<Spec, Status>: Clone + Serialize,
    {
        if object.metadata.has_finalizer(name) == wanted {
            return None;
        }
        let mut changed = object.clone();
        changed.metadata.set_finalizer(name, wanted);
        Self::update(object, &changed, Precondition::Version, why)
    }

    pub fn apply(cluster: &str, manifest: Value, why: impl Into<String>) -> Self {
        Self::new(Target::of(&manifest).on(cluster), holds_secrets(&manifest), Action::Apply(manifest), why)
    }

    /// Deletes an object. A live read must have confirmed the reason: see [`Decision::read`](crate::Decision::read).
    pub fn delete(object: &impl Serialize, precondition: Precondition, why: impl Into<String>) -> Self {
        let (object, mut preconditions) = (to_json(object), json!({}));
        precondition.add_to(&mut preconditions, &[], &object);
        Self::new(Target::of(&object), holds_secrets(&object), Action::Delete(preconditions), why)
    }

    /// The same write, sent to a member instead of the hub.
    pub fn on(self, cluster: &str) -> Self {
        Self { target: self.target.on(cluster), ..self }
    }

    pub fn paced(self, pace: Pace) -> Self {
        Self { pace, ..self }
    }

    fn new(target: Target, is_secret: bool, action: Action, why: impl Into<String>) -> Self {
        Self {
            target,
            action,
            pace: Pace::Now,
            cascade: Cascade::Background,
            why: why.into(),
            made_for: Vec::new(),
            is_secret,
            status_form: None,
            intended_status: None,
        }
    }
}

/// Removes labels and annotations one by one. Dropping the whole map would also drop keys that the view lacks.
fn keep_unseen_keys(patch: &mut Value, before: &Value) {
    for section in ["labels", "annotations"] {
        if patch["metadata"].get(section) == Some(&Value::Null) {
            let removals = merge_patch(&before["metadata"][section], &json!({}));
            json::set(patch, &["metadata", section], removals.unwrap_or_else(|| json!({})));
        }
    }
}

impl Precondition {
    fn add_to(self, body: &mut Value, path: &[&str], object: &Value) {
        let fields: &[&str] = if self == Self::Uid { &["uid"] } else { &["uid", "resourceVersion"] };
        for field in fields.iter().filter(|field| !object.meta(field).is_empty()) {
            json::set(body, &[path, &[field]].concat(), object.meta(field));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(metadata: Value, status: Value) -> Value {
        let mut object = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "status": status});
        json::set(&mut object, &["metadata", "uid"], "u");
        json::set(&mut object, &["metadata", "resourceVersion"], "7");
        object
    }

    #[test]
    fn update_sends_only_the_difference_with_a_precondition() {
        let before = object(json!({"annotations": {"a": "1"}}), json!({"n": 1}));
        assert_eq!(
            Write::update(&before, &object(json!({"annotations": {"a": "1"}}), json!({"n": 2})), Precondition::Uid, ""),
            None
        );
        assert_eq!(Write::update_status(&before, &object(json!({}), json!({"n": 1.0})), Precondition::Uid, ""), None);
        let write = Write::update(&before, &object(json!({}), json!(null)), Precondition::Uid, "").unwrap();
        assert_eq!(write.action, Action::Patch(json!({"metadata": {"uid": "u", "annotations": {"a": null}}})));
    }

    #[test]
    fn answer_that_holds_someone_elses_change_is_not_as_intended() {
        let with = |status| object(json!({}), status);
        let write =
            Write::update_status(&with(json!({"n": 1})), &with(json!({"n": 2})), Precondition::Uid, "").unwrap();
        assert!(write.has_left_its_status(&with(json!({"n": 2}))));
        assert!(!write.has_left_its_status(&with(json!({"n": 2, "stale": 1}))));
    }

    #[test]
    fn finalizers_change_only_on_the_version_that_was_read() {
        let write = Write::update(
            &object(json!({"finalizers": ["f"]}), json!({})),
            &object(json!({}), json!({})),
            Precondition::Uid,
            "",
        );
        assert_eq!(write.unwrap().action.body()["metadata"]["resourceVersion"], "7");
    }
}
