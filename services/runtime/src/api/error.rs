//! How a request can fail, sorted by what the caller should do about it.

use std::time::Duration;

use fleetwake_schemas::Kind;
use serde_json::Value;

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
    Refused { code: u16, message: String },
}

impl Error {
    pub(super) fn unreachable(address: &str, cause: &dyn std::error::Error) -> Self {
        Self::Unreachable(format!("cannot reach {address}: {}", root_cause(cause)))
    }

    pub(super) fn not_served(kind: &Kind) -> Self {
        Self::Refused { code: 404, message: format!("the cluster does not serve {kind}") }
    }

    pub(super) fn of_response(address: &str, head: &http::response::Parts, body: &[u8]) -> Self {
        let code = head.status.as_u16();
        let status: Value = serde_json::from_slice(body).unwrap_or_default();
        let message =
            status["message"].as_str().map_or_else(|| format!("{address} answered {}", head.status), str::to_owned);
        match code {
            401 => Self::Unauthorized(address.to_owned()),
            // A proxy's 404, or one for a whole kind, says nothing of the object.
            404 if status["details"]["name"].is_string() => Self::Missing(message),
            409 => Self::Conflict(message),
            422 if message.contains("metadata.uid") => Self::Conflict(message),
            429 => {
                let seconds =
                    head.headers.get(http::header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
                Self::Busy {
                    address: address.to_owned(),
                    retry_after: Duration::from_secs(seconds.unwrap_or(1).clamp(1, 30)),
                }
            }
            // Kubernetes also uses 500 for a failed webhook, an apply that does not fit the schema, and an object too large.
            400..=500 if code < 500 || status["kind"] == "Status" => Self::Refused { code, message },
            _ => Self::Unreachable(format!("{address} answered {}", head.status)),
        }
    }

    pub(super) fn reworded(self, reword: impl Fn(&str) -> String) -> Self {
        match self {
            Self::Refused { code, message } => Self::Refused { code, message: reword(&message) },
            Self::Conflict(message) => Self::Conflict(reword(&message)),
            other => other,
        }
    }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// An error's message, with its root cause if the message lacks it.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let (message, cause) = (error.to_string(), root_cause(error));
    if message.contains(&cause) { message } else { format!("{message}: {cause}") }
}
