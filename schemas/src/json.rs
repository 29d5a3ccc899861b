//! Reading objects whose kind is known only at run time.

use std::ops::Index;

use fleetwake_json::Value;
use serde::Serialize;

/// Accessors for an untyped Kubernetes object. Whatever is absent reads as empty.
pub trait Untyped: for<'a> Index<&'a str, Output = Value> {
    /// The items of a list.
    fn items(&self) -> &[Value];

    fn api_version(&self) -> &str {
        self["apiVersion"].as_str().unwrap_or_default()
    }

    fn kind(&self) -> &str {
        self["kind"].as_str().unwrap_or_default()
    }

    /// A string field of `metadata`, such as `name` or `resourceVersion`.
    fn meta(&self, field: &str) -> &str {
        self["metadata"][field].as_str().unwrap_or_default()
    }

    fn generation(&self) -> i64 {
        self["metadata"]["generation"].as_i64().unwrap_or_default()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }
    /// Whether the object has been deleted and waits for finalizers.
    fn is_terminating(&self) -> bool {
        !self.meta("deletionTimestamp").is_empty()
    }
    fn is_secret(&self) -> bool {
        self.kind() == "Secret" && self.api_version() == "v1"
    }
}

impl Untyped for Value {
    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }
}

/// The JSON form of an API type. These have only string keys, so the conversion cannot fail.
pub fn to_json(typed: &impl Serialize) -> Value {
    fleetwake_json::to_value(typed).unwrap_or_default()
}

/// A nested field, or null.
pub fn at<'a>(object: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(object, |node, step| &node[step])
}

/// Sets a nested field, making the maps on the way. Unlike indexing, it cannot panic on an odd object.
pub fn set(object: &mut Value, path: &[&str], value: impl Into<Value>) {
    let Some((step, rest)) = path.split_first() else {
        *object = value.into();
        return;
    };
    if !object.is_object() {
        *object = Value::Object(fleetwake_json::Map::new());
    }
    set(&mut object[*step], rest, value);
}

pub fn annotate(object: &mut Value, key: &str, value: impl Into<Value>) {
    set(object, &["metadata", "annotations", key], value);
}

/// Removes a nested field and returns it.
pub fn remove(object: &mut Value, path: &[&str]) -> Option<Value> {
    let (last, parents) = path.split_last()?;
    parents.iter().try_fold(object, |node, step| node.get_mut(*step))?.as_object_mut()?.remove(last)
}

/// Removes the labels and annotations whose keys pass the test.
pub fn remove_keys(metadata: &mut Value, test: impl Fn(&str) -> bool) {
    for section in ["labels", "annotations"] {
        if let Some(Value::Object(entries)) = metadata.get_mut(section) {
            entries.retain(|key, _| !test(key));
        }
    }
}

/// How many maps and lists lie within each other at the deepest place.
pub fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// About how many bytes the value takes as JSON, without the cost of writing it.
pub fn size(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len() + 2,
        Value::Array(items) => 2 + items.iter().map(|item| size(item) + 1).sum::<usize>(),
        Value::Object(fields) => 2 + fields.iter().map(|(key, field)| key.len() + 4 + size(field)).sum::<usize>(),
        _ => 1,
    }
}
