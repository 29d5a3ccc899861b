//! Laying a file's object over the stored one, as `kubectl apply` would.

use fleetwake_events::semantic::same;
use fleetwake_json::Value;
use fleetwake_schemas::{
    Quantity,
    json::{self, Untyped},
    kind::{group_of, is_built_in},
};

use crate::input::defaults;

/// Where kubectl records what it applied, which tells a field that the user removed from one that the server added.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Takes out the metadata that the server and kubectl keep for themselves.
pub fn drop_servers_fields(object: &mut Value) {
    for field in ["uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "managedFields"] {
        json::remove(object, &["metadata", field]);
    }
    json::remove(object, &["metadata", "annotations", LAST_APPLIED]);
    if object["metadata"]["annotations"].as_object().is_some_and(|rest| rest.is_empty()) {
        json::remove(object, &["metadata", "annotations"]);
    }
}

/// The object that the hub would hold after a client-side apply of `written`, if `last` was applied before.
pub fn applied(stored: &Value, mut last: Value, mut written: Value) -> Value {
    for object in [&mut written, &mut last] {
        defaults::encode_string_data(object);
        drop_servers_fields(object);
        json::remove(object, &["status"]);
        // Labels and annotations are removed one by one, so that a policy's claim stays when the user's last label
        // goes.
        for section in ["labels", "annotations"] {
            if object.is_object() && object["metadata"][section].is_null() {
                json::set(object, &["metadata", section], fleetwake_json::Map::new());
            }
        }
    }
    json::remove(&mut last, &["metadata", "namespace"]);
    let merge = Merge { built_in: is_built_in(group_of(written.api_version())) };
    let mut object = merge.value("", "", &last, &written, stored);
    for section in ["labels", "annotations"] {
        if object["metadata"][section].as_object().is_some_and(|map| map.is_empty()) {
            json::remove(&mut object, &["metadata", section]);
        }
    }
    defaults::fill_counts(&mut object);
    object
}

struct Merge {
    /// Only Kubernetes' own kinds merge lists by key and respell quantities.
    built_in: bool,
}

impl Merge {
    fn value(&self, parent: &str, field: &str, last: &Value, written: &Value, stored: &Value) -> Value {
        match (written, stored) {
            (Value::Object(fields), Value::Object(kept)) => {
                let mut merged = kept.clone();
                merged.retain(|name, _| last[name].is_null() || fields.contains_key(name));
                for (name, value) in fields {
                    // The server dropped this zero value at the last apply, so it would drop it again.
                    let is_dropped = stored[name].is_null() && is_zero(value) && same(&last[name], value);
                    if value.is_null() || is_dropped {
                        merged.remove(name);
                    } else {
                        merged.insert(name.clone(), self.value(field, name, &last[name], value, &stored[name]));
                    }
                }
                Value::Object(merged)
            }
            (Value::Array(items), Value::Array(kept)) => self.list(field, last, items, kept),
            _ if self.built_in && is_same_quantity(parent, field, written, stored) => stored.clone(),
            _ => written.clone(),
        }
    }

    fn list(&self, field: &str, last: &Value, written: &[Value], stored: &[Value]) -> Value {
        if let Some(key) = merge_key(field, written).filter(|_| self.built_in) {
            let twin = |list: &[Value], item: &Value| {
                // One port number can be listed for TCP and for UDP.
                let protocol = |port: &Value| port["protocol"].as_str().unwrap_or("TCP").to_owned();
                list.iter().find(|other| other[key] == item[key] && protocol(other) == protocol(item)).cloned()
            };
            let merged = written.iter().map(|item| {
                let (last, stored) = (twin(last.items(), item), twin(stored, item));
                self.value("", field, &last.unwrap_or_default(), item, &stored.unwrap_or_default())
            });
            let others =
                stored.iter().filter(|item| twin(written, item).is_none() && twin(last.items(), item).is_none());
            return merged.chain(others.cloned()).collect();
        }
        // The list is replaced whole. If it is the one that was applied before, the server's defaults come back.
        let is_as_before = if last.is_null() { self.built_in } else { same(last, &Value::from(written)) };
        let adds_nothing = |(item, kept): (&Value, &Value)| same(&self.value("", field, item, item, kept), kept);
        let is_unchanged =
            is_as_before && written.len() == stored.len() && written.iter().zip(stored).all(adds_nothing);
        Value::from(if is_unchanged { stored } else { written })
    }
}

/// The field by which Kubernetes tells the items of a list apart.
fn merge_key(field: &str, items: &[Value]) -> Option<&'static str> {
    let keys: &[&str] = match field {
        "containers" | "initContainers" | "env" | "volumes" | "imagePullSecrets" | "secrets" | "webhooks" => &["name"],
        "ports" => &["containerPort", "port"],
        "volumeMounts" => &["mountPath"],
        "volumeDevices" => &["devicePath"],
        "hostAliases" => &["ip"],
        _ => &[],
    };
    keys.iter().copied().find(|key| items.iter().all(|item| !item[key].is_null()))
}

fn is_same_quantity(parent: &str, field: &str, a: &Value, b: &Value) -> bool {
    let holds_quantities =
        ["requests", "limits", "hard", "capacity", "overhead", "max", "min", "default", "defaultRequest"];
    (holds_quantities.contains(&parent) || field == "sizeLimit")
        && matches!((Quantity::from_json(a), Quantity::from_json(b)), (Ok(a), Ok(b)) if a == b)
}

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => *value == false || value == "" || value == 0,
    }
}
