//! Keeping what a caller may not get out of answers that the services have worded.

use fleetwake_json::Value;
use fleetwake_runtime::report::FailingKey;
use fleetwake_schemas::{ReasonCode, Reference};

use crate::apps::{Lens, WITHHELD};

pub(super) const OPERATORS_ONLY: &str = "its log says why";

/// Takes out of an explanation or a history what a caller is not told about an object of this namespace.
pub(crate) fn withhold(answer: &mut Value, lens: &Lens, namespace: &str) {
    if lens.sight.is_unrestricted {
        return;
    }
    // A replica's problem may be about any object of the fleet.
    if answer["code"] == ReasonCode::ReplicaNotReady.as_str() {
        answer["message"] = format!("a replica that serves it is not ready; {OPERATORS_ONLY}").into();
    }
    match answer {
        Value::String(text) if lens.must_withhold(namespace, text) => *text = WITHHELD.into(),
        Value::Array(items) => {
            // A policy that nearly matches may be in another namespace, or name one.
            let own_policy = format!("PropagationPolicy {namespace}/");
            let is_own = |reason: &Value| reason["message"].as_str().is_some_and(|text| text.starts_with(&own_policy));
            items.retain(|item| item["code"] != ReasonCode::NearMiss.as_str() || is_own(item));
            items.iter_mut().for_each(|item| withhold(item, lens, namespace));
        }
        Value::Object(fields) => {
            // Even a remedy would tell that such a policy exists.
            fields.remove(ReasonCode::NearMiss.as_str());
            fields.values_mut().for_each(|field| withhold(field, lens, namespace));
        }
        _ => {}
    }
}

/// The object of a failing key, which a report gives as `Kind.group namespace/name`.
pub(super) fn key_of(failure: &FailingKey) -> Reference {
    let (kind, name) = failure.key.split_once(' ').unwrap_or_default();
    let ((kind, group), (namespace, name)) =
        (kind.split_once('.').unwrap_or((kind, "")), name.split_once('/').unwrap_or(("", name)));
    Reference { group: group.into(), kind: kind.into(), namespace: namespace.into(), name: name.into() }
}
