//! A hub's objects in API versions other than the one in which the world holds them.

use std::collections::{BTreeSet, HashMap};

use fleetwake_events::{Target, semantic};
use fleetwake_json::Value;
use fleetwake_schemas::{
    Kind, Reference,
    json::{self, Untyped},
};

/// The versions that a real hub has returned. Any other object is taken to be the same in each version.
#[derive(Clone, Debug, Default)]
pub struct Versions {
    /// For each object that came in several versions: the one that was loaded, then the others.
    forms: HashMap<Reference, Vec<Value>>,
    served: BTreeSet<Kind>,
}

impl Versions {
    /// Takes objects that may each come in several versions, and returns the first of each.
    pub fn sift(&mut self, objects: Vec<Value>) -> Vec<Value> {
        let (mut firsts, mut places) = (Vec::<Value>::new(), HashMap::new());
        for mut object in objects {
            json::remove(&mut object, &["metadata", "managedFields"]);
            self.served.insert(Kind::of(&object));
            let identity = Reference::of(&object);
            match places.get(&identity) {
                Some(&at) => self.forms.entry(identity).or_insert_with(|| Vec::from(&firsts[at..=at])).push(object),
                None => {
                    places.insert(identity, firsts.len());
                    firsts.push(object);
                }
            }
        }
        firsts
    }

    /// The stored object, as a read of `target` would give it.
    pub fn convert(&self, mut object: Value, target: &Target) -> Value {
        let wanted = &target.kind;
        if target.cluster.is_some() || target.query.is_some() || object.api_version() == wanted.api_version {
            return object;
        }
        let forms = self.forms.get(&target.identity()).map_or(&[][..], Vec::as_slice);
        if let Some(other) = forms.iter().find(|form| wanted.describes(form)) {
            // Only the hub can convert. What has changed since it did is taken to be the same in each version.
            let changes = semantic::merge_patch(&forms[0], &object);
            object = other.clone();
            changes.iter().for_each(|changes| object.merge(changes));
        } else if self.served.contains(&Kind::of(&object)) && !self.served.contains(wanted) {
            // As in the runtime, a version that is not served gives the one that is.
            return object;
        }
        json::set(&mut object, &["apiVersion"], &*wanted.api_version);
        object
    }

    /// Whether this patch changes a field that the object's versions spell differently, so that it cannot be converted.
    pub fn differ_in(&self, identity: &Reference, patch: &Value) -> bool {
        let mut pairs = self.forms.get(identity).into_iter().flat_map(|forms| forms.iter().map(|it| (&forms[0], it)));
        pairs.any(|(loaded, other)| differs_within(patch, loaded, other))
    }
}

fn differs_within(patch: &Value, loaded: &Value, other: &Value) -> bool {
    match patch {
        Value::Object(fields) if loaded.is_object() => {
            fields.iter().any(|(name, part)| differs_within(part, &loaded[name], &other[name]))
        }
        _ => !semantic::same(loaded, other),
    }
}
