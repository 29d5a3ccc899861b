//! What can go wrong while providing servers.

use std::{fmt::Display, io, process::ExitStatus, time::Duration};

use crate::{ApiError, ToolError};

/// The result of a sandbox operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a sandbox operation failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error(transparent)]
    Tool(#[from] ToolError),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("cannot make a certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    #[error("{name} did not start ({status}); its log ends:\n{log}")]
    Exited { name: String, status: ExitStatus, log: String },
    #[error("not within {timeout:?}: {what} ({last})")]
    Timeout { what: String, timeout: Duration, last: String },
    #[error("{0}")]
    Usage(String),
}

/// HTTP clients keep the useful words, such as "Connection refused", at the bottom of their errors.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// Names the action that an I/O error interrupted.
pub(crate) trait Doing<T> {
    fn doing(self, action: impl Display) -> Result<T>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Error::Io { action: action.to_string(), cause })
    }
}
