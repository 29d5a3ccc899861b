//! The object that `kubectl replace` would leave, but with the fields that belong to the member.
//!
//! It gets round what a server-side apply cannot do: lists that repeat a key, and a manifest that is valid alone but
//! not together with a default or with another manager's field.

use fleetwake_events::Refusal;
use fleetwake_json::{Map, Text, Value, json};
use fleetwake_schemas::json::{self, Untyped};

use crate::{
    drift::{Item, has_children},
    fields::{self, Standing},
    manifest,
};

/// Whose fields each try keeps, and whose own items it keeps in the lists that the refusal names.
const TRIES: [(Standing, Standing); 6] = [
    (Standing::Person, Standing::Person),
    (Standing::Person, Standing::Controller),
    (Standing::Controller, Standing::Controller),
    (Standing::Person, Standing::Kubernetes),
    (Standing::Controller, Standing::Kubernetes),
    (Standing::Kubernetes, Standing::Kubernetes),
];

/// The objects to try in place of the copy, from the one that keeps the most of what others set to the least.
///
/// The same objects follow with the unowned fields added, since admission may have set a field that cannot change.
pub fn candidates(desired: &Value, copy: &Value, refusal: &Refusal, is_recreated: bool) -> Vec<Value> {
    let disputed: Vec<_> =
        refusal.causes.iter().filter_map(|cause| Some(outline(cause.field.rsplit_once('.')?.0))).collect();
    let (mut base, ours) = (desired.clone(), fields::ours(copy));
    if matches!((copy.api_version(), copy.kind()), ("batch/v1", "Job") | ("v1", "Pod" | "PersistentVolumeClaim")) {
        let is_adopted = !manifest::is_managed(copy) || fields::is_adopted(copy);
        let all = json!({});
        let applied = match &ours {
            // The fields that an adoption took over never came from a manifest.
            Some(ours) => ours.get("f:spec").filter(|_| is_recreated || !is_adopted),
            None => is_recreated.then_some(&all),
        };
        // These kinds refuse the removal of a spec field, even of one that admission added and nobody owns.
        json::set(&mut base, &["spec"], laid_over(&desired["spec"], &copy["spec"], applied, is_recreated));
    }
    let plain = TRIES.map(|(least, least_for_items)| {
        let (mut object, mut owners) = (base.clone(), fields::others_by_standing(copy));
        owners.retain(|(_, standing)| *standing >= least);
        Graft { owners, path: String::new(), disputed: &disputed, least_for_items }.add(&mut object, copy);
        json::set(&mut object, &["metadata"], metadata(desired, copy));
        object
    });
    // Without a record of our own fields, those that left the manifest would pass for admission's.
    let fuller = ours.as_deref().map(|ours| {
        let owners = [fields::others(copy), vec![ours]].concat();
        plain.clone().map(|mut object| {
            add_unowned(&mut object, copy, &owners, "", refusal);
            object
        })
    });
    let mut all = Vec::new();
    for object in plain.into_iter().chain(fuller.into_iter().flatten()) {
        if !all.contains(&object) {
            all.push(object);
        }
    }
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

/// `live`, with every value that `want` has, and without those of `ours` that it has dropped.
///
/// Admission adds to a list at its end. Within an atomic value no record tells that from what the user removed, so it
/// counts as admission's unless the template was re-created, which is the only way to change such a spec on the hub.
fn laid_over(want: &Value, live: &Value, ours: Option<&Value>, is_recreated: bool) -> Value {
    match (want, live) {
        _ if ours.is_some_and(|node| !has_children(node)) && (want.is_null() || is_recreated) => want.clone(),
        (Value::Null, _) if ours.is_none() => live.clone(),
        (Value::Null | Value::Object(_), Value::Object(held)) => {
            let field = |name: &Text| {
                let ours = ours.and_then(|node| node.get(format!("f:{name}")));
                (name.clone(), laid_over(&want[name], &live[name], ours, is_recreated))
            };
            let new = want.as_object().into_iter().flat_map(Map::keys).filter(|name| !held.contains_key(name));
            let fields: Map = held.keys().chain(new).map(field).filter(|(_, value)| !value.is_null()).collect();
            if fields.is_empty() { want.clone() } else { fields.into() }
        }
        (Value::Null | Value::Array(_), Value::Array(held)) => {
            let records = ours.map(Item::all).unwrap_or_default();
            let record = |item: &Value| records.iter().find(|record| record.names(item)).map(|record| record.node);
            let wanted = want.items().iter().enumerate();
            let changed = wanted.map(|(index, item)| laid_over(item, &live[index], record(&live[index]), is_recreated));
            let added = held.iter().skip(want.items().len()).filter(|item| record(item).is_none());
            let items: Vec<_> = changed.chain(added.cloned()).collect();
            if items.is_empty() { want.clone() } else { items.into() }
        }
        _ => want.clone(),
    }
}

/// Adds to `want` the fields outside lists that it lacks and that no manager owns, unless the refusal names them.
fn add_unowned(want: &mut Value, live: &Value, owners: &[&Value], path: &str, refusal: &Refusal) {
    let Some((want, live)) = want.as_object_mut().zip(live.as_object()) else { return };
    let is_content = |name: &str| !path.is_empty() || !["metadata", "status"].contains(&name);
    for (name, value) in live.iter().filter(|(name, _)| is_content(name)) {
        let path = format!("{path}.{name}");
        let owners: Vec<_> = owners.iter().filter_map(|node| node.get(format!("f:{name}"))).collect();
        match want.get_mut(name) {
            Some(field) if owners.iter().all(|node| has_children(node)) => {
                add_unowned(field, value, &owners, &path, refusal)
            }
            None if owners.is_empty() && refusal.causes.iter().all(|cause| outline(&cause.field) != path) => {
                want.insert(name.clone(), value.clone());
            }
            _ => {}
        }
    }
}

/// One place in a copy, and what other managers own there.
struct Graft<'a> {
    owners: Vec<(&'a Value, Standing)>,
    /// As [`outline`] gives it.
    path: String,
    /// The paths below which only Kubernetes' own fields are kept.
    disputed: &'a [String],
    /// The weakest owner whose whole items stay in a list there.
    least_for_items: Standing,
}

impl<'a> Graft<'a> {
    /// Adds to `want` what it lacks of the owners' fields.
    fn add(&self, want: &mut Value, live: &Value) {
        if want.is_null() && self.heeded(Standing::Kubernetes).any(|node| !has_children(node)) {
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
            // Owning a field inside an item is not owning the item.
            let owns_item = |node: &Value| node.get(".").is_some() || !has_children(node);
            match wanted.iter().position(is_it) {
                Some(index) => below.add(&mut items[index], item),
                None if below.heeded(self.least_for_items).any(owns_item) => items.push(item.clone()),
                None => {}
            }
        }
        if !items.is_empty() {
            *want = items.into();
        }
    }

    /// The owners that count here. In a disputed place, those are the ones of at least this standing.
    fn heeded(&self, least: Standing) -> impl Iterator<Item = &'a Value> {
        let leads_here =
            |start: &String| self.path.strip_prefix(start).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        let is_disputed = self.disputed.iter().any(leads_here);
        self.owners.iter().filter(move |(_, standing)| !is_disputed || *standing >= least).map(|(node, _)| *node)
    }

    fn below(&self, step: &str, child: impl Fn(&'a Value) -> Option<&'a Value>) -> Self {
        let owners = self.owners.iter().filter_map(|(node, standing)| Some((child(node)?, *standing))).collect();
        Self { owners, path: format!("{}{step}", self.path), ..*self }
    }
}

/// A field path with a leading dot and without indexes, which would be those of a merged list.
fn outline(path: &str) -> String {
    path.split('.').map(|step| format!(".{}", step.split('[').next().unwrap_or_default())).collect()
}
