//! Keeping Secrets out of the log.

use std::fmt::Display;

use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    json::{self, Untyped},
    keys::{self, annotation},
    kind, wildcard,
};

/// The object without anything that may hold a Secret's bytes, if it has any such part.
///
/// That is a Secret, a Work that carries one, a rollout's revision, and an override policy that may set one's data.
pub fn without_secrets(object: &Value) -> Option<Value> {
    let spec = &object["spec"];
    if object.is_secret() {
        let mut stub = outline(object);
        json::set(&mut stub, &["type"], object["type"].clone());
        Some(stub)
    } else if kind::WORK.describes(object) && spec["workload"]["manifests"].items().iter().any(Untyped::is_secret) {
        let manifests = spec["workload"]["manifests"].items().iter();
        let manifests: Vec<_> =
            manifests.map(|manifest| without_secrets(manifest).unwrap_or_else(|| manifest.clone())).collect();
        let mut stub = outline(object);
        json::set(&mut stub, &["spec"], spec.clone());
        json::set(&mut stub, &["spec", "workload", "manifests"], manifests);
        json::set(&mut stub, &["status"], object["status"].clone());
        Some(stub)
    } else if kind::ROLLOUT_REVISION.describes(object) {
        Some(outline(object))
    } else if is_override(object) && may_write_secrets(spec) {
        let mut stub = outline(object);
        json::set(&mut stub, &["spec", "resourceSelectors"], spec["resourceSelectors"].clone());
        Some(stub)
    } else {
        None
    }
}

/// Identity, labels and bookkeeping. Users' annotations go, since `kubectl apply` copies the whole object into one.
pub fn outline(object: &Value) -> Value {
    let mut stub = json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": object["metadata"]});
    json::remove(&mut stub, &["metadata", "managedFields"]);
    if let Some(Value::Object(annotations)) = stub.pointer_mut("/metadata/annotations") {
        // These three annotations are derived from the content, so they could reveal it.
        let telling = [annotation::APPLIED, annotation::APPLIED_OVERRIDES, annotation::APPLIED_CLUSTER_OVERRIDES];
        annotations.retain(|key, _| keys::is_bookkeeping(key) && !telling.contains(&key));
    }
    stub
}

/// Whether an object is, carries or may set a Secret, so that an error message about it may quote that Secret.
pub fn holds_secrets(object: &Value) -> bool {
    let spec = &object["spec"];
    object.is_secret()
        || kind::ROLLOUT_REVISION.describes(object)
        || spec["workload"]["manifests"].items().iter().any(Untyped::is_secret)
        || (is_override(object) && may_write_secrets(spec))
}

/// A script's error message about an object, unless it could quote a Secret in some form.
pub fn script_words(words: &impl Display, about: &Value) -> String {
    if holds_secrets(about) {
        "the script failed; its message is withheld for a Secret".into()
    } else {
        words.to_string()
    }
}

/// A policy without selectors matches every object, but only two overriders can reach a Secret's data.
fn may_write_secrets(spec: &Value) -> bool {
    let sets_any_field =
        |rule: &Value| ["plaintext", "fieldOverrider"].iter().any(|by| !rule["overriders"][by].items().is_empty());
    match spec["resourceSelectors"].items() {
        [] => spec["overrideRules"].items().iter().chain([spec]).any(sets_any_field),
        selectors => selectors.iter().any(|selector| selector.is_secret() || selector.kind() == wildcard::ANY),
    }
}

fn is_override(object: &Value) -> bool {
    kind::OVERRIDE_POLICY.describes(object) || kind::CLUSTER_OVERRIDE_POLICY.describes(object)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secret() -> Value {
        json!({
            "apiVersion": "v1", "kind": "Secret", "data": {"key": "hunter2"},
            "metadata": {"name": "s", "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{hunter2}"}},
        })
    }

    #[test]
    fn no_form_of_a_secret_keeps_its_bytes() {
        let work = json!({
            "apiVersion": "work.karmada.io/v1alpha1", "kind": "Work", "spec": {"workload": {"manifests": [secret()]}},
            "metadata": {"name": "w", "annotations": {annotation::APPLIED_OVERRIDES: "hunter2"}},
        });
        let policy = json!({
            "apiVersion": "policy.karmada.io/v1alpha1", "kind": "OverridePolicy", "metadata": {"name": "o"},
            "spec": {"resourceSelectors": [{"apiVersion": "v1", "kind": "Secret"}], "overriders": {"plaintext": [{"value": "hunter2"}]}},
        });
        let mut blanket = policy.clone();
        blanket["spec"] = json!({"overrideRules": [{"overriders": policy["spec"]["overriders"]}]});
        let mut wildcard = policy.clone();
        wildcard["spec"]["resourceSelectors"] = json!([{"apiVersion": "*", "kind": "*"}]);
        for object in [secret(), work, policy, blanket, wildcard] {
            let stub = without_secrets(&object).unwrap();
            assert!(!stub.to_string().contains("hunter2"), "{stub}");
            assert_eq!(stub.meta("name"), object.meta("name"));
        }
    }
}
