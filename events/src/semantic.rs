//! Comparing objects by meaning. Key order, `null` against absent, and `1` against `1.0` mean nothing.

use fleetwake_json::{Map, Value};
use fleetwake_schemas::{RefHash, json::Untyped};

/// Whether two values mean the same.
pub fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Object(a), Value::Object(b)) if a.is_shared_with(b) => true,
        // Keys are sorted, so maps with the same keys need no look-ups.
        (Value::Object(a), Value::Object(b)) if a.len() == b.len() && a.keys().eq(b.keys()) => {
            a.values().zip(b.values()).all(|(a, b)| same(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.iter().all(|(key, value)| same(value, b.get(key).unwrap_or(&Value::Null)))
                && b.iter().all(|(key, value)| value.is_null() || a.contains_key(key))
        }
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b)),
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        _ => a == b,
    }
}

/// The JSON merge patch (RFC 7386) that turns `before` into `after`, if they differ.
pub fn merge_patch(before: &Value, after: &Value) -> Option<Value> {
    let (Value::Object(old), Value::Object(new)) = (before, after) else {
        return (!same(before, after)).then(|| after.clone());
    };
    if old.is_shared_with(new) {
        return None;
    }
    let changed = new
        .iter()
        .filter_map(|(key, value)| Some((key.clone(), merge_patch(old.get(key).unwrap_or(&Value::Null), value)?)));
    let dropped = old.iter().filter(|(key, value)| !value.is_null() && !new.contains_key(key));
    let patch: Map = changed.chain(dropped.map(|(key, _)| (key.clone(), Value::Null))).collect();
    (!patch.is_empty()).then_some(Value::Object(patch))
}

/// A hash that two values share when they mean the same.
pub fn digest(value: &Value) -> RefHash {
    digest_without(value, &|_| false)
}

/// A hash of all but an object's status and `resourceVersion`: it changes when anyone edits the object.
pub fn content_digest(object: &Value) -> RefHash {
    digest_without(object, &|path| matches!(path, ["status"] | ["metadata", "resourceVersion"]))
}

/// A hash of what the user wrote in a template, which neither a claim nor a restore changes.
///
/// The hash is stored on the binding, where that of a Secret's data would let a reader test guesses.
/// A Secret's `resourceVersion` stands in for its content.
pub fn template_digest(template: &Value) -> RefHash {
    if template.is_secret() {
        return RefHash::of_parts(&[template.meta("resourceVersion")]);
    }
    digest_without(template, &|path| match path {
        ["status"] => true,
        ["metadata", "labels" | "annotations", key] => fleetwake_schemas::keys::is_bookkeeping(key),
        ["metadata", field] => !matches!(*field, "labels" | "annotations"),
        _ => false,
    })
}

fn digest_without(value: &Value, skip: &impl Fn(&[&str]) -> bool) -> RefHash {
    let mut bytes = Vec::with_capacity(8192);
    encode(value, &mut Vec::with_capacity(16), skip, &mut bytes);
    RefHash::of_bytes(&bytes)
}

/// An encoding in which no two meanings collide. Stored digests depend on it, so it never changes.
fn encode<'a>(value: &'a Value, path: &mut Vec<&'a str>, skip: &impl Fn(&[&str]) -> bool, out: &mut Vec<u8>) {
    let text = |tag: u8, text: &str, out: &mut Vec<u8>| {
        out.push(tag);
        out.extend((text.len() as u32).to_be_bytes());
        out.extend(text.as_bytes());
    };
    match value {
        Value::Null => out.push(b'0'),
        Value::Bool(truth) => out.push(if *truth { b't' } else { b'f' }),
        Value::Number(number) => match number.as_f64() {
            Some(float) if number.is_f64() => text(b'n', &float.to_string(), out),
            _ => text(b'n', &number.to_string(), out),
        },
        Value::String(string) => text(b's', string, out),
        Value::Array(items) => {
            out.push(b'[');
            items.iter().for_each(|item| encode(item, path, skip, out));
            out.push(b']');
        }
        Value::Object(fields) => {
            out.push(b'{');
            for (key, field) in fields.iter().filter(|(_, field)| !field.is_null()) {
                path.push(key);
                let start = out.len();
                if !skip(path) {
                    text(b'k', key, out);
                    encode(field, path, skip, out);
                }
                // The API server drops empty labels and annotations, so a map that holds only skipped keys is absent.
                if matches!(path[..], ["metadata", "labels" | "annotations"]) && out.len() == start + 5 + key.len() + 2
                {
                    out.truncate(start);
                }
                path.pop();
            }
            out.push(b'}');
        }
    }
}

#[cfg(test)]
mod tests {
    use fleetwake_json::json;

    use super::*;

    #[test]
    fn spelling_is_no_change() {
        let plain = json!({"a": 1, "b": [{"c": "x"}]});
        let respelt: Value =
            serde_json::from_str("{\"z\": null, \"b\": [{\"d\": null, \"c\": \"x\"}], \"a\": 1.0}\n").unwrap();
        assert_eq!(merge_patch(&plain, &respelt), None);
        assert_eq!(merge_patch(&respelt, &plain), None);
        assert_eq!(digest(&plain), digest(&respelt));
    }

    #[test]
    fn patch_names_only_what_differs() {
        let before = json!({"keep": 1, "drop": 2, "map": {"keep": 1, "edit": "a"}, "list": [1, 2]});
        let after = json!({"keep": 1, "map": {"keep": 1, "edit": "a\n"}, "list": [2, 1], "new": {}});
        assert_eq!(
            merge_patch(&before, &after),
            Some(json!({"drop": null, "map": {"edit": "a\n"}, "list": [2, 1], "new": {}}))
        );
    }

    #[test]
    fn template_digest_ignores_claims_status_and_uids() {
        let written = json!({"kind": "X", "metadata": {"name": "a", "uid": "1"}, "spec": {"n": 1}});
        let mut stored = json!({
            "kind": "X", "spec": {"n": 1}, "status": {"ready": 1},
            "metadata": {"name": "a", "uid": "2", "generation": 4, "annotations": {"propagationpolicy.karmada.io/name": "p"}},
        });
        assert_eq!(template_digest(&written), template_digest(&stored));
        stored["metadata"]["annotations"]["note"] = "mine".into();
        assert_ne!(template_digest(&written), template_digest(&stored));
    }
}
