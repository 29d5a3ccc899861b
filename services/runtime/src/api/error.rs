//! How a request can fail, sorted by what the caller should do about it.

use std::time::Duration;

use fleetwake_events::Cause;
use fleetwake_json::Value;
use http::header::RETRY_AFTER;
use serde::Deserialize;

use crate::causes::root_cause;

/// How server-side apply begins to say that an object does not fit a schema.
const SCHEMA_ERRORS: [&str; 5] = [
    "failed to create typed",
    "failed to create manager for existing fields",
    "failed to prune fields",
    "failed to convert",
    ".",
];

/// The top-level fields of a Secret, and of the kinds that can carry one.
const SECRET_FIELDS: [&str; 7] = ["data", "stringData", "type", "immutable", "metadata", "spec", "status"];
/// The reasons that Kubernetes itself gives for a cause.
const REASONS: [&str; 12] = [
    "FieldValueDuplicate",
    "FieldValueForbidden",
    "FieldValueInvalid",
    "FieldValueNotFound",
    "FieldValueNotSupported",
    "FieldValueRequired",
    "FieldValueTooLong",
    "FieldValueTooMany",
    "FieldValueTypeInvalid",
    Cause::NAMESPACE_TERMINATING,
    Cause::QUOTA_EXCEEDED,
    Cause::SCHEMA_MISMATCH,
];

/// A failed request.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// The server, not the request, is the trouble.
    #[error("{0}")]
    Unreachable(String),
    /// The server asks for fewer requests.
    #[error("{address} is overloaded (429)")]
    Busy { address: String, retry_after: Duration },
    /// The server does not accept the credentials.
    #[error("{0} does not accept the credentials (401)")]
    Unauthorized(String),
    /// The object, or its namespace, does not exist.
    #[error("{0}")]
    Missing(String),
    /// The object exists already, or is not the one that the precondition names.
    #[error("{0}")]
    Conflict(String),
    /// The request is the trouble.
    #[error("{message}")]
    Refused { code: u16, message: String, causes: Vec<Cause> },
}

impl Error {
    /// A refusal that names no cause.
    pub fn refused(code: u16, message: impl Into<String>) -> Self {
        Self::Refused { code, message: message.into(), causes: Vec::new() }
    }

    pub(super) fn unreachable(address: &str, cause: &dyn std::error::Error) -> Self {
        Self::Unreachable(format!("cannot reach {address}: {}", root_cause(cause)))
    }

    pub(super) fn of_response(address: &str, head: &http::response::Parts, body: &[u8]) -> Self {
        let code = head.status.as_u16();
        let status: Value = serde_json::from_slice(body).unwrap_or_default();
        let message =
            status["message"].as_str().map_or_else(|| format!("{address} answered {}", head.status), str::to_owned);
        let causes = causes(code, &status, &message);
        match code {
            401 => Self::Unauthorized(address.to_owned()),
            // A proxy's 404, or one for a whole kind, says nothing of the object.
            404 if status["details"]["name"].is_string() => Self::Missing(message),
            409 => Self::Conflict(message),
            422 if causes.iter().any(|cause| cause.field == "metadata.uid") => Self::Conflict(message),
            429 => {
                let seconds = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
                let retry_after = Duration::from_secs(seconds.unwrap_or(1).clamp(1, 30));
                Self::Busy { address: address.to_owned(), retry_after }
            }
            // Kubernetes also uses 500 for a failed webhook, an apply that does not fit the schema, and an object too large.
            400..=500 if code < 500 || status["kind"] == "Status" => Self::Refused { code, message, causes },
            _ => Self::Unreachable(format!("{address} answered {}", head.status)),
        }
    }

    /// The same failure with only reasons and field paths, since a server's message may quote a Secret in any form.
    pub(super) fn without_words(self) -> Self {
        match self {
            Self::Refused { code, message, mut causes } => {
                for cause in &mut causes {
                    if cause.reason == Cause::SCHEMA_MISMATCH {
                        let named = SECRET_FIELDS.iter().find(|field| message.contains(&format!(" .{field}")));
                        cause.field = named.copied().unwrap_or_default().to_owned();
                    }
                }
                // A webhook can put anything in a cause.
                causes.retain(|cause| REASONS.contains(&cause.reason.as_str()));
                causes.iter_mut().filter(|cause| !is_field_path(&cause.field)).for_each(|cause| cause.field.clear());
                let status = http::StatusCode::from_u16(code).map_or_else(|_| code.to_string(), |it| it.to_string());
                let place = |field: &str| if field.is_empty() { String::new() } else { format!(" at {field}") };
                let told: String = causes.iter().map(|it| format!(", {}{}", it.reason, place(&it.field))).collect();
                let message = format!("{status}{told} (the server's words are withheld for a Secret)");
                Self::Refused { code, message, causes }
            }
            Self::Conflict(_) => Self::Conflict("it exists already, or has changed".into()),
            Self::Missing(_) => Self::Missing("it or its namespace was not found".into()),
            other => other,
        }
    }
}

impl From<kube::core::request::Error> for Error {
    fn from(error: kube::core::request::Error) -> Self {
        Self::refused(400, error.to_string())
    }
}

fn is_field_path(text: &str) -> bool {
    let first = text.split(['.', '[']).next().unwrap_or_default();
    SECRET_FIELDS.contains(&first) && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/[]".contains(c))
}

/// The causes that the server lists, and the two that it mentions only in its message.
fn causes(code: u16, status: &Value, message: &str) -> Vec<Cause> {
    let mut causes = Vec::deserialize(&status["details"]["causes"]).unwrap_or_default();
    // Only the start of the message is matched, because the values that it quotes come later.
    let words = message.split_once(" is forbidden: ").map_or(message, |(_, words)| words);
    let worded = match code {
        403 if words.starts_with("exceeded quota") => Some(Cause::QUOTA_EXCEEDED),
        500 if SCHEMA_ERRORS.iter().any(|start| message.starts_with(start)) => Some(Cause::SCHEMA_MISMATCH),
        _ => None,
    };
    causes.extend(worded.map(|reason| Cause { reason: reason.to_owned(), field: String::new() }));
    causes
}

#[cfg(test)]
mod tests {
    use fleetwake_json::json;

    use super::*;

    fn answer(code: u16, message: &str, causes: Value) -> Error {
        let (head, ()) = http::Response::builder().status(code).body(()).unwrap().into_parts();
        let status = json!({"kind": "Status", "message": message, "details": {"causes": causes}});
        Error::of_response("member", &head, status.to_string().as_bytes())
    }

    #[test]
    fn refusal_is_sorted_by_its_causes_and_not_by_the_values_that_it_quotes() {
        let invalid = |field: &str| json!([{"reason": "FieldValueInvalid", "field": field}]);
        let quoting = "Job is invalid: spec.template: {fieldPath: metadata.uid}: field is immutable";
        assert!(matches!(answer(422, quoting, invalid("spec.template")), Error::Refused { .. }));
        assert!(matches!(answer(422, "other words", invalid("metadata.uid")), Error::Conflict(_)));
    }

    #[test]
    fn object_that_server_side_apply_cannot_read_is_a_schema_mismatch() {
        for (message, is_mismatch) in [
            ("failed to create typed live object: .spec.ports: duplicate entries for key", true),
            ("failed to create manager for existing fields: failed to convert new object to smd typed", true),
            ("Internal error occurred: failed calling webhook", false),
        ] {
            let Error::Refused { causes, .. } = answer(500, message, json!(null)) else { panic!("{message}") };
            assert_eq!(causes.iter().any(|cause| cause.reason == Cause::SCHEMA_MISMATCH), is_mismatch, "{message}");
        }
    }

    #[test]
    fn refusal_of_a_secret_keeps_only_reasons_and_field_paths() {
        let invalid = json!([{"reason": "FieldValueInvalid", "field": "data[key]", "message": "hunter2"}]);
        let webhooks = json!([{"reason": "hunter2"}, {"reason": "FieldValueForbidden", "field": "hunter2"}]);
        let mistyped =
            "failed to create typed patch object (a/b; /v1, Kind=Secret): .stringData: expected map, got hunter2";
        for (error, told) in [
            (answer(422, "hunter2", invalid), "422 Unprocessable Entity, FieldValueInvalid at data[key] ("),
            (answer(403, "hunter2", webhooks), "403 Forbidden, FieldValueForbidden ("),
            (answer(500, mistyped, json!(null)), "500 Internal Server Error, SchemaMismatch at stringData ("),
            (answer(409, "hunter2", json!(null)), "it exists already"),
        ] {
            let error = error.without_words();
            assert!(error.to_string().starts_with(told) && !format!("{error:?}").contains("hunter2"), "{error:?}");
        }
    }
}
