//! An error as Kubernetes sends it: a `Status` with an HTTP code.

use axum::response::{IntoResponse, Response};
use fleetwake_json::{Value, json};
use fleetwake_runtime::{api, log};
use http::{StatusCode, header};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub code: StatusCode,
    pub message: String,
}

impl Failure {
    pub fn new(code: StatusCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub(crate) fn status(&self) -> Value {
        let reason = match self.code {
            StatusCode::GONE => "Expired".to_owned(),
            code => code.canonical_reason().unwrap_or_default().replace(' ', ""),
        };
        json!({
            "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
            "code": self.code.as_u16(), "reason": reason, "message": self.message,
        })
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.code, [(header::CONTENT_TYPE, "application/json")], self.status().to_string()).into_response()
    }
}

/// A refusal of the service's own request is no verdict on its caller, so it does not keep its code.
impl From<api::Error> for Failure {
    fn from(error: api::Error) -> Self {
        Self::unavailable(error.to_string())
    }
}

impl From<log::Error> for Failure {
    fn from(error: log::Error) -> Self {
        Self::unavailable(error.to_string())
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::unavailable(format!("{error:#}")))
    }
}
