//! Where one manifest stands once there is nothing more to send for it.

use fleetwake_events::{Cause, Refusal, Target};
use serde_json::Value;

use crate::finished::Run;

/// The state of one manifest on the member.
pub enum Outcome<'a> {
    /// The copy holds the manifest.
    InSync(&'a Value),
    /// The Work is suspended, and the copy, if there is one, does not hold the manifest.
    Held(Option<&'a Value>, Gap),
    /// The Work is kept for its copy's data alone, and has nothing to apply.
    Kept(Option<&'a Value>),
    /// The copy ran to its end, and the member has removed it or is doing so.
    Finished(Run),
    Failed(Failure),
}

/// Why a copy needs an apply.
pub enum Gap {
    Missing,
    /// It is not managed, and may be overwritten.
    Unmanaged,
    /// It holds another manifest.
    Outdated,
    /// Someone changed this field on the member.
    Drifted(String),
}

impl Gap {
    /// The reason code and its sentence.
    pub fn describe(&self, target: &Target) -> (&'static str, String) {
        match self {
            Self::Missing => ("Missing", format!("{target} does not exist")),
            Self::Unmanaged => ("Adopting", format!("{target} is not managed yet and may be overwritten")),
            Self::Outdated => ("Outdated", format!("{target} does not hold the current manifest")),
            Self::Drifted(field) => ("Drifted", format!("{target} was changed there: {field}")),
        }
    }
}

/// Why a manifest is not applied.
pub struct Failure {
    pub code: &'static str,
    pub message: String,
    /// Whether it is likely to need a person, rather than to pass by itself.
    pub is_lasting: bool,
}

impl Failure {
    /// The code of an unmanaged object that is in the way.
    pub const CONFLICT: &'static str = "Conflict";

    /// The code of a copy whose repairs keep being undone.
    pub const CONTESTED: &'static str = "Contested";

    /// The code of a copy that is being deleted.
    pub const TERMINATING: &'static str = "Terminating";

    /// A failure that needs a person.
    pub fn lasting(code: &'static str, message: String) -> Self {
        Self { code, message, is_lasting: true }
    }

    /// A refusal, in the member's words.
    pub fn refused(target: &Target, refusal: &Refusal) -> Self {
        let message = format!("{target} was refused: {}", refusal.message);
        Self { code: "Refused", message, is_lasting: !is_passing(refusal) }
    }
}

/// Whether a refusal is for a namespace or a CRD that is on its way, or for a webhook that is down.
pub fn is_passing(refusal: &Refusal) -> bool {
    refusal.code == 404
        || (refusal.code >= 500 && !refusal.is_for(Cause::SCHEMA_MISMATCH))
        || refusal.is_for(Cause::NAMESPACE_TERMINATING)
}
