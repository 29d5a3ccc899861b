//! How a request can fail, sorted by what the caller should do about it.

use std::time::Duration;

use fleetwake_events::Cause;
use fleetwake_schemas::Kind;
use serde::Deserialize;
use serde_json::Value;

/// How server-side apply begins to say that an object does not fit a schema.
const SCHEMA_ERRORS: [&str; 4] = ["failed to create typed", "failed to prune fields", "failed to convert", "."];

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

    pub(super) fn not_served(kind: &Kind) -> Self {
        Self::refused(404, format!("the cluster does not serve {kind}"))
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
                let seconds =
                    head.headers.get(http::header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
                Self::Busy {
                    address: address.to_owned(),
                    retry_after: Duration::from_secs(seconds.unwrap_or(1).clamp(1, 30)),
                }
            }
            // Kubernetes also uses 500 for a failed webhook, an apply that does not fit the schema, and an object too large.
            400..=500 if code < 500 || status["kind"] == "Status" => Self::Refused { code, message, causes },
            _ => Self::Unreachable(format!("{address} answered {}", head.status)),
        }
    }

    pub(super) fn reworded(self, reword: impl Fn(&str) -> String) -> Self {
        match self {
            Self::Refused { code, message, causes } => Self::Refused { code, message: reword(&message), causes },
            Self::Conflict(message) => Self::Conflict(reword(&message)),
            other => other,
        }
    }
}

/// The causes that the server names, and the two that it only puts in words.
fn causes(code: u16, status: &Value, message: &str) -> Vec<Cause> {
    let mut causes = Vec::deserialize(&status["details"]["causes"]).unwrap_or_default();
    // The server's own words come before any value that it quotes.
    let words = message.split_once(" is forbidden: ").map_or(message, |(_, words)| words);
    let worded = match code {
        403 if words.starts_with("exceeded quota") => Some(Cause::QUOTA_EXCEEDED),
        500 if SCHEMA_ERRORS.iter().any(|start| message.starts_with(start)) => Some(Cause::SCHEMA_MISMATCH),
        _ => None,
    };
    causes.extend(worded.map(|reason| Cause { reason: reason.to_owned(), field: String::new() }));
    causes
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// An error's message, with its root cause if the message lacks it.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let (message, cause) = (error.to_string(), root_cause(error));
    if message.contains(&cause) { message } else { format!("{message}: {cause}") }
}
