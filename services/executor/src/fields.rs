//! Who owns which fields of a copy, by its `managedFields`, and handing fields over to Fleetwake.

use std::borrow::Cow;

use fleetwake_interpreter::lifecycle::holds_data;
use fleetwake_json::{Map, Text, Value, json};
use fleetwake_schemas::{
    json::{self, Untyped},
    keys::{FIELD_MANAGER, annotation, label},
    kind::is_custom,
};

/// What a person sets on a copy and no release takes back: its scale, a restart, and a member's own credentials.
const LEFT_TO_PEOPLE: [&[&str]; 4] = [
    &["f:spec", "f:replicas"],
    &["f:spec", "f:template", "f:metadata", "f:annotations", "f:kubectl.kubernetes.io/restartedAt"],
    &["f:imagePullSecrets"],
    &["f:secrets"],
];

/// How strong another manager's claim to a field is.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Standing {
    Person,
    Controller,
    /// One of Kubernetes' own controllers, or whoever writes through a subresource.
    Kubernetes,
}

/// Why a copy is about to be applied.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    Adoption,
    Release,
    Other,
}

/// The fields that Fleetwake wrote, by an apply or otherwise, and that nobody has changed since.
pub fn ours(copy: &Value) -> Option<Cow<'_, Value>> {
    let mut sets = entries(copy).iter().filter(|entry| is_ours(entry)).map(|entry| &entry["fieldsV1"]);
    let first = Cow::Borrowed(sets.next()?);
    Some(sets.fold(first, |mut all, more| {
        if let (Value::Object(all), Value::Object(more)) = (all.to_mut(), more) {
            unite(all, more.clone());
        }
        all
    }))
}

/// When Fleetwake last changed the copy, on the member's clock.
pub fn applied_at(copy: &Value) -> &Value {
    let times = entries(copy).iter().filter(|entry| is_ours(entry)).map(|entry| &entry["time"]);
    times.max_by_key(|time| time.as_str()).unwrap_or(&Value::Null)
}

/// The fields of every other manager.
pub fn others(copy: &Value) -> Vec<&Value> {
    entries(copy).iter().filter(|entry| !is_ours(entry)).map(|entry| &entry["fieldsV1"]).collect()
}

/// The fields of every other manager, and its standing.
pub fn others_by_standing(copy: &Value) -> Vec<(&Value, Standing)> {
    let others = entries(copy).iter().filter(|entry| !is_ours(entry));
    others.map(|entry| (&entry["fieldsV1"], standing(entry))).collect()
}

/// The other manager that last wrote the field at a path such as `.spec.ports[0].name`, if any owns it.
pub fn manager_of<'a>(copy: &'a Value, path: &str) -> Option<&'a str> {
    let owners = entries(copy).iter().filter(|entry| manager(entry) != FIELD_MANAGER && owns(&entry["fieldsV1"], path));
    owners.max_by_key(|entry| entry["time"].as_str()).map(manager)
}

/// The path of the field that the copy's `scale` subresource stands for.
pub fn scale_path(copy: &Value) -> Vec<&str> {
    let scaled = entries(copy).iter().find(|entry| entry["subresource"] == "scale");
    let (mut path, mut node) = (Vec::new(), scaled.map(|entry| &entry["fieldsV1"]));
    while let Some((name, child)) = node.and_then(|node| node.as_object()?.iter().find(|(name, _)| *name != ".")) {
        path.push(name.trim_start_matches("f:"));
        node = Some(child);
    }
    if path.is_empty() { vec!["spec", "replicas"] } else { path }
}

/// Whether the object was there before Fleetwake, or Karmada, managed it.
pub fn is_adopted(copy: &Value) -> bool {
    // An adopted copy may predate the annotation. Its creator owns its defaults, or applied it at its creation time.
    let is_creator = |entry: &Value| {
        let labels = &entry["fieldsV1"]["f:metadata"]["f:labels"];
        (copy.kind() == "Namespace" && labels.get("f:kubernetes.io/metadata.name").is_some())
            || labels.get(".").is_some()
            || (entry["operation"] == "Apply" && entry["time"] == copy.meta("creationTimestamp"))
    };
    let mut others = entries(copy).iter().filter(|entry| manager(entry) != FIELD_MANAGER && !is_karmadas(entry));
    copy.annotation(annotation::ADOPTED).is_some() || others.any(is_creator)
}

/// Whether the copy holds fields from Karmada's full updates, which an apply would never remove.
pub fn has_karmadas(copy: &Value) -> bool {
    entries(copy).iter().any(is_karmadas)
}

/// The copy with the fields that its next apply should replace moved into Fleetwake's entry, if there are any.
///
/// Those are Karmada's, and what Fleetwake wrote without an apply. At an adoption they are also the content that people
/// and their tools gave the object, and at a release what people have set with kubectl since.
pub fn hand_over(copy: &Value, occasion: Occasion) -> Option<Value> {
    let is_applied = |entry: &Value| is_ours(entry) && entry["operation"] == "Apply";
    // The server reads an object in the version of each entry, and fails on a field that only a later version has.
    let is_outdated =
        |entry: &Value| is_custom(copy) && entry["apiVersion"].as_str().is_some_and(|it| it != copy.api_version());
    let has_moved = entries(copy).iter().any(|entry| is_applied(entry) && is_outdated(entry));
    let (mut kept, mut taken) = (Vec::new(), Map::new());
    for entry in entries(copy).iter().filter(|entry| !is_applied(entry)) {
        let (mut rest, Some(fields)) = (entry.clone(), entry["fieldsV1"].as_object()) else { continue };
        let theirs = match occasion {
            _ if is_karmadas(entry) || is_ours(entry) => Map::new(),
            _ if standing(entry) == Standing::Kubernetes => fields.clone(),
            Occasion::Adoption => select(fields, &[&["f:metadata"]]),
            Occasion::Release if standing(entry) == Standing::Person => left_to_people(copy, fields),
            _ => fields.clone(),
        };
        unite(&mut taken, subtract(fields, &theirs));
        if is_outdated(entry) {
            json::set(&mut rest, &["apiVersion"], copy.api_version());
        }
        if !theirs.is_empty() {
            json::set(&mut rest, &["fieldsV1"], theirs);
            kept.push(rest);
        }
    }
    if taken.is_empty() && !has_moved {
        return None;
    }
    unite(&mut taken, ours(copy).and_then(|ours| ours.as_object().cloned()).unwrap_or_default());
    kept.push(json!({
        "manager": FIELD_MANAGER, "operation": "Apply", "apiVersion": copy.api_version(),
        "fieldsType": "FieldsV1", "fieldsV1": taken,
    }));
    let mut after = copy.clone();
    json::set(&mut after, &["metadata", "managedFields"], kept);
    Some(after)
}

/// The part of kubectl's fields that a release leaves alone.
fn left_to_people(copy: &Value, fields: &Map) -> Map {
    let mut paths = LEFT_TO_PEOPLE.to_vec();
    paths.extend([&["f:metadata", "f:finalizers"][..], &["f:metadata", "f:ownerReferences"]]);
    // The labels of a Namespace steer the member's admission, and an adopted object keeps its own metadata.
    if copy.kind() == "Namespace" || is_adopted(copy) {
        paths.push(&["f:metadata"]);
    }
    // A volume's binding, size and reclaim policy are how an administrator saves data.
    if holds_data(copy) && copy.kind() != "StatefulSet" {
        paths.push(&["f:spec"]);
    }
    select(fields, &paths)
}

/// The parts of a set of fields that lie at these paths.
fn select(fields: &Map, paths: &[&[&str]]) -> Map {
    let part = |(name, child): (&Text, &Value)| {
        let rests: Vec<_> = paths.iter().filter_map(|path| path.strip_prefix(&[name.as_str()])).collect();
        let part = if rests.iter().any(|rest| rest.is_empty()) {
            child.clone()
        } else {
            Some(select(child.as_object().filter(|_| !rests.is_empty())?, &rests)).filter(|it| !it.is_empty())?.into()
        };
        Some((name.clone(), part))
    };
    fields.iter().filter_map(part).collect()
}

/// A set of fields without `part`. The parents of the removed fields lose their own entry (`.`) too.
fn subtract(fields: &Map, part: &Map) -> Map {
    let rest = |(name, child): (&Text, &Value)| {
        let rest = match part.get(name).and_then(Value::as_object) {
            None if name == "." && !part.is_empty() => return None,
            None => child.clone(),
            Some(inner) => Some(subtract(child.as_object()?, inner)).filter(|rest| !rest.is_empty())?.into(),
        };
        Some((name.clone(), rest))
    };
    fields.iter().filter_map(rest).collect()
}

fn entries(copy: &Value) -> &[Value] {
    copy["metadata"]["managedFields"].items()
}

fn manager(entry: &Value) -> &str {
    entry["manager"].as_str().unwrap_or_default()
}

fn is_main(entry: &Value) -> bool {
    entry["subresource"].as_str().is_none_or(str::is_empty)
}

fn standing(entry: &Value) -> Standing {
    match manager(entry) {
        name if name.starts_with("kube-") || !is_main(entry) => Standing::Kubernetes,
        name if name.starts_with("kubectl") => Standing::Person,
        _ => Standing::Controller,
    }
}

fn is_ours(entry: &Value) -> bool {
    manager(entry) == FIELD_MANAGER && is_main(entry)
}

/// Karmada's manager is named after its binary, which can be renamed, so its marks count too.
fn is_karmadas(entry: &Value) -> bool {
    let owns = |section: &str, key: &str| entry["fieldsV1"]["f:metadata"][section].get(format!("f:{key}")).is_some();
    let marks = [annotation::MANAGED_LABELS, annotation::MANAGED_ANNOTATIONS, annotation::TEMPLATE_GENERATION];
    entry["operation"] == "Update"
        && manager(entry) != FIELD_MANAGER
        && is_main(entry)
        && (manager(entry).starts_with("karmada")
            || owns("f:labels", label::MANAGED)
            || marks.iter().any(|key| owns("f:annotations", key)))
}

/// Whether a set of fields holds this path, or an atomic value that it leads into. Any item stands for an index.
fn owns(set: &Value, path: &str) -> bool {
    let mut children = set.as_object().into_iter().flatten().filter(|(name, _)| *name != ".").peekable();
    if path.is_empty() || children.peek().is_none() {
        return set.is_object();
    }
    children.any(|(name, child)| {
        let rest = match name.strip_prefix("f:") {
            Some(field) => path.strip_prefix('.').and_then(|path| path.strip_prefix(field)),
            None => path.strip_prefix('[').and_then(|path| Some(path.split_once(']')?.1)),
        };
        rest.is_some_and(|rest| (rest.is_empty() || rest.starts_with(['.', '['])) && owns(child, rest))
    })
}

fn unite(all: &mut Map, more: Map) {
    for (name, child) in more {
        match (all.get_mut(&name), child) {
            (Some(Value::Object(known)), Value::Object(child)) => unite(known, child),
            (_, child) => all.insert(name, child),
        }
    }
}
