//! Reading a rollout's stored revisions, and comparing templates with them.

use std::collections::{BTreeMap, BTreeSet};

use fleetwake_events::{Decision, Fleet, Target, View, semantic};
use fleetwake_interpreter::Interpreter;
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    RefHash, Reference,
    json::{self, Untyped},
    keys, kind,
    rollout::{Revision, RevisionSpec, revision_name},
};
use serde::Deserialize;

use crate::{data, overrides};

/// `kubectl apply` copies the whole object into this annotation, replicas included.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// A revision, with its override policies indexed as the fleet's are.
pub struct Stored {
    pub spec: RevisionSpec,
    pub overrides: Fleet,
}

/// By number. One that is missing or unreadable is left out.
pub type Revisions = BTreeMap<i64, Stored>;

impl Stored {
    pub fn new(spec: RevisionSpec) -> Self {
        Self { overrides: indexed(&spec.overrides), spec }
    }
}

/// A fleet that holds only these override policies.
pub fn indexed<'a>(policies: impl IntoIterator<Item = &'a Value>) -> Fleet {
    let mut fleet = Fleet::default();
    policies.into_iter().for_each(|policy| drop(fleet.set(&Reference::of(policy), Some(policy))));
    fleet
}

pub fn target(namespace: &str, rollout: &str, number: i64) -> Target {
    Target::hub(kind::ROLLOUT_REVISION, namespace, &revision_name(rollout, number))
}

/// These revisions of a rollout in the key's namespace. `None` until they are read.
pub fn read(decision: &mut Decision, view: &View, rollout: &str, numbers: BTreeSet<i64>) -> Option<Revisions> {
    let read = |number| Some((number, decision.read(view, target(&view.key.namespace, rollout, number)).known()?));
    // Collecting them all first sends the reads together.
    let found: Vec<_> = numbers.into_iter().map(read).collect();
    let parsed =
        |(number, found): (i64, Option<&Value>)| Some((number, Stored::new(Revision::deserialize(found?).ok()?.spec)));
    Some(found.into_iter().collect::<Option<Vec<_>>>()?.into_iter().filter_map(parsed).collect())
}

/// A hash of what a rollout stages of a template: all but its replicas, and what the hub and Fleetwake add.
///
/// That of a Secret would let a reader test guesses, so it is never stored.
pub fn content(template: &Value, fleet: &Fleet) -> RefHash {
    let interpreter = Interpreter::new(fleet);
    let is_scalable = matches!(interpreter.replicas(template), Ok(Some(_)));
    let unscaled = is_scalable.then(|| interpreter.revise_replicas(template.clone(), 0).ok()).flatten();
    let mut object = unscaled.unwrap_or_else(|| template.clone());
    fleetwake_interpreter::prune(&mut object);
    if let Some(metadata) = object.get_mut("metadata") {
        json::remove_keys(metadata, |key| keys::is_bookkeeping(key) || key == LAST_APPLIED);
    }
    semantic::digest(&object)
}

/// The same, together with those of the `policies` that may override the template.
pub fn content_with_overrides(template: &Value, policies: &Fleet, fleet: &Fleet) -> RefHash {
    let relevant = overrides::relevant(template, policies).into_iter();
    let specs: Value = relevant
        .map(|policy| json!([policy.kind, policy.metadata.name, policy.has_variables(), policy.spec]))
        .collect();
    semantic::digest(&json!([content(template, fleet), specs]))
}

/// A stored template with what acts at once taken from the hub's: its identity, its replicas, Fleetwake's own keys and
/// a wish to retain claims.
pub fn brought_up_to_date(stored: &Value, template: &Value, fleet: &Fleet) -> Value {
    let (mut object, interpreter) = (stored.clone(), Interpreter::new(fleet));
    if let Some(metadata) = object.get_mut("metadata") {
        json::remove_keys(metadata, |key| keys::is_bookkeeping(key) && key != keys::label::ROLLOUT);
    }
    for section in ["labels", "annotations"] {
        let entries = template["metadata"][section].as_object().into_iter().flatten();
        for (key, value) in entries.filter(|(key, _)| keys::is_bookkeeping(key)) {
            json::set(&mut object, &["metadata", section, key], value.clone());
        }
    }
    json::set(&mut object, &["metadata", "uid"], template.meta("uid"));
    data::retain_claims_like(&mut object, template);
    let replicas = interpreter.replicas(template).ok().flatten();
    replicas.and_then(|it| interpreter.revise_replicas(object.clone(), it.count).ok()).unwrap_or(object)
}
