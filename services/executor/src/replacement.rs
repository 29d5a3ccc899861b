//! The object that `kubectl replace` would leave, but with the fields that belong to the member.
//!
//! It gets round what a server-side apply cannot do: lists that repeat a key, and a manifest that is valid alone but
//! not together with a default or with another manager's field.

use fleetwake_events::Refusal;
use fleetwake_schemas::json::{self, Untyped};
use serde_json::Value;

use crate::{
    drift::{Item, has_children},
    fields::{self, Standing},
};

/// The objects to try in place of the copy. The first keeps the most of what others set, and the last the least.
pub fn candidates(desired: &Value, copy: &Value, refusal: &Refusal) -> Vec<Value> {
    let disputed: Vec<_> =
        refusal.causes.iter().filter_map(|cause| Some(outline(cause.field.rsplit_once('.')?.0))).collect();
    let mut base = desired.clone();
    if matches!((copy.api_version(), copy.kind()), ("batch/v1", "Job") | ("v1", "Pod" | "PersistentVolumeClaim")) {
        // Such a spec can lose nothing, not even what admission added and nobody owns.
        json::set(&mut base, &["spec"], laid_over(&desired["spec"], &copy["spec"]));
    }
    let mut all = Vec::from([Standing::Person, Standing::Controller, Standing::Kubernetes].map(|least| {
        let (mut object, mut owners) = (base.clone(), fields::others_by_standing(copy));
        owners.retain(|(_, standing)| *standing >= least);
        Graft { owners, path: String::new(), disputed: &disputed }.add(&mut object, copy);
        json::set(&mut object, &["metadata"], metadata(desired, copy));
        object
    }));
    all.dedup();
    all
}

/// The copy's metadata, with the manifest's labels and annotations in place of those that Fleetwake gave it.
fn metadata(desired: &Value, copy: &Value) -> Value {
    let (mut metadata, ours) = (copy["metadata"].clone(), fields::ours(copy).unwrap_or_default());
    for section in ["labels", "annotations"] {
        let mut entries = metadata[section].as_object().cloned().unwrap_or_default();
        entries.retain(|key, _| ours["f:metadata"][format!("f:{section}")].get(format!("f:{key}")).is_none());
        entries.extend(desired["metadata"][section].as_object().cloned().unwrap_or_default());
        json::set(&mut metadata, &[section], entries);
    }
    metadata
}

/// `live`, with every value that `want` has. Admission adds to a list at its end.
fn laid_over(want: &Value, live: &Value) -> Value {
    match (want, live) {
        (Value::Null, _) => live.clone(),
        (Value::Object(want), Value::Object(held)) => {
            let changed = want.iter().map(|(name, value)| (name.clone(), laid_over(value, &live[name])));
            Value::Object(held.clone().into_iter().chain(changed).collect())
        }
        (Value::Array(want), Value::Array(held)) => {
            let changed = want.iter().enumerate().map(|(index, item)| laid_over(item, &live[index]));
            changed.chain(held.iter().skip(want.len()).cloned()).collect()
        }
        _ => want.clone(),
    }
}

/// One place in a copy, and what other managers own there.
struct Graft<'a> {
    owners: Vec<(&'a Value, Standing)>,
    /// As [`outline`] gives it.
    path: String,
    /// The paths below which only Kubernetes' own fields are kept.
    disputed: &'a [String],
}

impl<'a> Graft<'a> {
    /// Adds to `want` what it lacks of the owners' fields.
    fn add(&self, want: &mut Value, live: &Value) {
        if want.is_null() && self.owners.iter().any(|(node, _)| !has_children(node)) {
            return want.clone_from(live);
        }
        match live {
            Value::Object(held) if want.is_null() || want.is_object() => {
                for (name, value) in held {
                    let below = self.below(&format!(".{name}"), |node| node.get(format!("f:{name}")));
                    if !below.owners.is_empty() {
                        let mut field = want[name].clone();
                        below.add(&mut field, value);
                        if !field.is_null() {
                            json::set(want, &[name], field);
                        }
                    }
                }
            }
            Value::Array(held) if want.is_null() || want.is_array() => self.add_items(want, held),
            _ => {}
        }
    }

    fn add_items(&self, want: &mut Value, held: &[Value]) {
        let (wanted, mut items) = (want.items(), want.items().to_vec());
        let records: Vec<_> = self.owners.iter().flat_map(|(node, _)| Item::all(node)).collect();
        for item in held {
            let below = self.below("", |node| Some(Item::all(node).into_iter().find(|it| it.names(item))?.node));
            let is_it = |own: &Value| Item::naming(&records, own, wanted).is_some_and(|record| record.names(item));
            match wanted.iter().position(is_it) {
                Some(index) => below.add(&mut items[index], item),
                // Owning a field inside an item is not owning the item.
                None if below.owners.iter().any(|(node, _)| node.get(".").is_some() || !has_children(node)) => {
                    items.push(item.clone())
                }
                None => {}
            }
        }
        if !items.is_empty() {
            *want = items.into();
        }
    }

    fn below(&self, step: &str, child: impl Fn(&'a Value) -> Option<&'a Value>) -> Self {
        let path = format!("{}{step}", self.path);
        let is_disputed = self
            .disputed
            .iter()
            .any(|start| path.strip_prefix(start).is_some_and(|rest| rest.is_empty() || rest.starts_with('.')));
        let heeded = self.owners.iter().filter(|(_, standing)| *standing == Standing::Kubernetes || !is_disputed);
        let owners = heeded.filter_map(|(node, standing)| Some((child(node)?, *standing))).collect();
        Self { owners, path, disputed: self.disputed }
    }
}

/// A field path with a leading dot and without indexes, which would be those of a merged list.
fn outline(path: &str) -> String {
    path.split('.').map(|step| format!(".{}", step.split('[').next().unwrap_or_default())).collect()
}
