//! Who owns which fields of a copy, by its `managedFields`, and handing fields over to Fleetwake.

use fleetwake_schemas::{
    json::{self, Untyped},
    keys::{FIELD_MANAGER, annotation, label},
};
use serde_json::{Map, Value, json};

use crate::manifest::ADOPTED;

/// The fields that Fleetwake applied and that nobody has changed since.
pub fn ours(copy: &Value) -> Option<&Value> {
    entries(copy).iter().find(|entry| is_ours(entry)).map(|entry| &entry["fieldsV1"])
}

/// When Fleetwake last changed the copy by an apply, on the member's clock.
pub fn applied_at(copy: &Value) -> &Value {
    entries(copy).iter().find(|entry| is_ours(entry)).map_or(&Value::Null, |entry| &entry["time"])
}

/// The fields of every other manager.
pub fn others(copy: &Value) -> Vec<&Value> {
    entries(copy).iter().filter(|entry| !is_ours(entry)).map(|entry| &entry["fieldsV1"]).collect()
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
    // A copy without the mark may predate it. Whoever created an object owns its defaults, or applied it at its birth.
    let is_creator = |entry: &Value| {
        let labels = &entry["fieldsV1"]["f:metadata"]["f:labels"];
        (copy.kind() == "Namespace" && labels.get("f:kubernetes.io/metadata.name").is_some())
            || labels.get(".").is_some()
            || (entry["operation"] == "Apply" && entry["time"] == copy.meta("creationTimestamp"))
    };
    let mut others = entries(copy).iter().filter(|entry| manager(entry) != FIELD_MANAGER && !is_karmadas(entry));
    copy.annotation(ADOPTED).is_some() || others.any(is_creator)
}

/// Whether the copy holds fields from Karmada's full updates, which an apply would never remove.
pub fn has_karmadas(copy: &Value) -> bool {
    entries(copy).iter().any(is_karmadas)
}

/// The copy with the fields that its next apply should replace moved into Fleetwake's entry, if there are any.
///
/// Those are Karmada's. When `adopting`, they are also the content that people and their tools gave the object;
/// its metadata, its scale and what Kubernetes' own controllers set stay theirs.
pub fn hand_over(copy: &Value, adopting: bool) -> Option<Value> {
    let (mut kept, mut taken) = (Vec::new(), Map::new());
    for entry in entries(copy).iter().filter(|entry| !is_ours(entry)) {
        let mut entry = entry.clone();
        let is_whole = is_karmadas(&entry) || (manager(&entry) == FIELD_MANAGER && is_main(&entry));
        let is_authored = adopting && is_main(&entry) && !manager(&entry).starts_with("kube-");
        if let Some(Value::Object(fields)) = entry.get_mut("fieldsV1").filter(|_| is_whole || is_authored) {
            let metadata = if is_whole { None } else { fields.remove_entry("f:metadata") };
            unite(&mut taken, std::mem::replace(fields, metadata.into_iter().collect()));
            if fields.is_empty() {
                continue;
            }
        }
        kept.push(entry);
    }
    if taken.is_empty() {
        return None;
    }
    unite(&mut taken, ours(copy).and_then(Value::as_object).cloned().unwrap_or_default());
    kept.push(json!({
        "manager": FIELD_MANAGER, "operation": "Apply", "apiVersion": copy.api_version(),
        "fieldsType": "FieldsV1", "fieldsV1": taken,
    }));
    let mut after = copy.clone();
    json::set(&mut after, &["metadata", "managedFields"], kept);
    Some(after)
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

fn is_ours(entry: &Value) -> bool {
    manager(entry) == FIELD_MANAGER && entry["operation"] == "Apply" && is_main(entry)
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

fn unite(all: &mut Map<String, Value>, more: Map<String, Value>) {
    for (name, child) in more {
        match (all.get_mut(&name), child) {
            (Some(Value::Object(known)), Value::Object(child)) => unite(known, child),
            (_, child) => drop(all.insert(name, child)),
        }
    }
}
