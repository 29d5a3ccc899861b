//! Who owns which fields of a copy, by its `managedFields`, and handing fields over to Fleetwake.

use fleetwake_schemas::{
    json::{self, Untyped},
    keys::{FIELD_MANAGER, annotation, label},
};
use serde_json::{Map, Value, json};

/// The fields that Fleetwake applied and that nobody has changed since.
pub fn ours(copy: &Value) -> Option<&Value> {
    entries(copy).iter().find(|entry| is_ours(entry)).map(|entry| &entry["fieldsV1"])
}

/// The fields of every other manager.
pub fn others(copy: &Value) -> Vec<&Value> {
    entries(copy).iter().filter(|entry| !is_ours(entry)).map(|entry| &entry["fieldsV1"]).collect()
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
        let is_whole = is_karmadas(&entry);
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
        && is_main(entry)
        && (manager(entry).starts_with("karmada")
            || owns("f:labels", label::MANAGED)
            || marks.iter().any(|key| owns("f:annotations", key)))
}

fn unite(all: &mut Map<String, Value>, more: Map<String, Value>) {
    for (name, child) in more {
        match (all.get_mut(&name), child) {
            (Some(Value::Object(known)), Value::Object(child)) => unite(known, child),
            (_, child) => drop(all.insert(name, child)),
        }
    }
}
