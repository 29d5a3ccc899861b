//! Writes of a status, and the requests that keep their preconditions.

use std::sync::LazyLock;

use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    json::{Untyped, to_json},
    kind::group_of,
};
use serde::Serialize;

use super::{Action, Precondition, Target, Write};
use crate::{
    redaction::holds_secrets,
    semantic::{digest, merge_patch},
};

/// A request that has the effect of a merge patch of the status.
#[derive(Clone, Debug, PartialEq)]
pub enum StatusForm {
    /// JSON patches, each to be sent if the one before does not apply.
    JsonPatches(Vec<Value>),
    /// The body of a PUT.
    Replacement(Value),
}

impl Write {
    /// Changes whatever differs in the status, if anything does.
    pub fn update_status<T: Serialize>(
        before: &T,
        after: &T,
        precondition: Precondition,
        why: impl Into<String>,
    ) -> Option<Self> {
        let (before, after) = (to_json(before), to_json(after));
        let write = Self::merge_status(&before, &after, precondition, why)?;
        // Kubernetes' own groups have no dot, or else cannot be told from those of a CRD.
        let may_be_custom = group_of(before.api_version()).contains('.');
        let needs_test = precondition == Precondition::Uid && may_be_custom && !before.meta("uid").is_empty();
        let patches = needs_test.then(|| status_patches(write.action.body(), status_of(&before), status_of(&after)));
        Some(Self { status_form: patches.map(StatusForm::JsonPatches), ..write })
    }

    /// The same for an object that nobody has changed meanwhile. Both sides need their metadata, but not their spec.
    ///
    /// For a patch the server encodes and decodes the whole object, which is a quarter of the write's cost for a Work.
    pub fn replace_status<T: Serialize>(before: &T, after: &T, why: impl Into<String>) -> Option<Self> {
        let after = to_json(after);
        let write = Self::merge_status(&to_json(before), &after, Precondition::Version, why)?;
        Some(Self { status_form: Some(StatusForm::Replacement(after)), ..write })
    }

    fn merge_status(before: &Value, after: &Value, precondition: Precondition, why: impl Into<String>) -> Option<Self> {
        let mut patch = Value::from_iter([("status", merge_patch(status_of(before), status_of(after))?)]);
        precondition.add_to(&mut patch, &["metadata"], before);
        Some(Self {
            intended_status: Some(digest(status_of(after))),
            ..Self::new(Target::of(before), holds_secrets(before), Action::PatchStatus(patch), why)
        })
    }

    /// Whether the server's answer has just the status that this write was meant to leave.
    pub fn has_left_its_status(&self, answer: &Value) -> bool {
        self.intended_status.is_some_and(|intended| intended == digest(&answer["status"]))
    }
}

/// An object's status. One that is missing counts as empty.
fn status_of(object: &Value) -> &Value {
    static EMPTY: LazyLock<Value> = LazyLock::new(|| json!({}));
    object.get("status").filter(|status| !status.is_null()).unwrap_or(&EMPTY)
}

/// A custom resource's `/status` ignores the UID in a merge patch, so the same change is made by a patch that tests it.
fn status_patches(merge: &Value, old: &Value, new: &Value) -> Vec<Value> {
    let is_same = json!({"op": "test", "path": "/metadata/uid", "value": merge["metadata"]["uid"]});
    let mut by_field = vec![is_same.clone()];
    for name in merge["status"].as_object().into_iter().flat_map(|changed| changed.keys()) {
        let path = format!("/status/{}", name.replace('~', "~0").replace('/', "~1"));
        // Adding first lets the removal succeed also where someone else was quicker.
        by_field.push(json!({"op": "add", "path": path, "value": new[name]}));
        by_field.extend(new[name].is_null().then(|| json!({"op": "remove", "path": path})));
    }
    // No field can be added to a status that is not there, and one that has come meanwhile must not be replaced.
    let whole = old.as_object().is_some_and(|old| old.is_empty()).then(|| {
        json!([is_same, {"op": "test", "path": "/status", "value": null}, {"op": "add", "path": "/status", "value": new}])
    });
    whole.into_iter().chain([by_field.into()]).collect()
}
