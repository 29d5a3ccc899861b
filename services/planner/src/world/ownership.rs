//! Server-side apply, as far as it can be done without schemas: maps merge, and a list is one field.

use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    json::{self, Untyped},
    keys::FIELD_MANAGER,
};

/// The object after Fleetwake has applied `manifest`. What an earlier apply set and this one leaves out goes.
pub fn applied(mut object: Value, manifest: &Value) -> Value {
    let is_ours = |entry: &Value| entry["manager"] == FIELD_MANAGER && entry["operation"] == "Apply";
    let (ours, mut managers): (Vec<_>, Vec<_>) =
        object["metadata"]["managedFields"].items().iter().cloned().partition(is_ours);
    for entry in &ours {
        release(&mut object, &entry["fieldsV1"], manifest);
    }
    let mut content = manifest.clone();
    json::remove(&mut content, &["status"]);
    object.merge(&content);

    json::remove(&mut content, &["apiVersion"]);
    json::remove(&mut content, &["kind"]);
    for field in ["name", "namespace", "uid", "resourceVersion"] {
        json::remove(&mut content, &["metadata", field]);
    }
    managers.push(json!({
        "manager": FIELD_MANAGER, "operation": "Apply", "apiVersion": manifest.api_version(),
        "fieldsType": "FieldsV1", "fieldsV1": field_set(&content),
    }));
    json::set(&mut object, &["metadata", "managedFields"], managers);
    object
}

fn release(object: &mut Value, owned: &Value, manifest: &Value) {
    let Some(fields) = object.as_object_mut() else { return };
    for (name, inner) in owned.as_object().into_iter().flatten() {
        let Some((name, field)) = name.strip_prefix("f:").and_then(|name| Some((name, fields.get_mut(name)?))) else {
            continue;
        };
        release(field, inner, &manifest[name]);
        if manifest[name].is_null() && field.as_object().is_none_or(|rest| rest.is_empty()) {
            fields.remove(name);
        }
    }
}

fn field_set(value: &Value) -> Value {
    let fields = value.as_object().into_iter().flatten().filter(|(_, field)| !field.is_null());
    Value::Object(fields.map(|(name, field)| (format!("f:{name}"), field_set(field))).collect())
}
