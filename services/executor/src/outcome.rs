//! Where one manifest stands once there is nothing more to send for it.

use fleetwake_events::{Cause, Refusal, Target};
use fleetwake_json::Value;
use fleetwake_schemas::ReasonCode;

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
    pub fn describe(&self, target: &Target) -> (ReasonCode, String) {
        match self {
            Self::Missing => (ReasonCode::Missing, format!("{target} does not exist")),
            Self::Unmanaged => (ReasonCode::Adopting, format!("{target} is not managed yet and may be overwritten")),
            Self::Outdated => (ReasonCode::Outdated, format!("{target} does not hold the current manifest")),
            Self::Drifted(field) => (ReasonCode::Drifted, format!("{target} was changed there: {field}")),
        }
    }
}

/// Why a manifest is not applied.
pub struct Failure {
    pub code: ReasonCode,
    pub message: String,
    /// Whether it is likely to need a person, rather than to pass by itself.
    pub is_lasting: bool,
}

impl Failure {
    /// A failure that needs a person.
    pub fn lasting(code: ReasonCode, message: String) -> Self {
        Self { code, message, is_lasting: true }
    }

    /// A refusal, in the member's words.
    pub fn refused(target: &Target, refusal: &Refusal) -> Self {
        let message = format!("{target} was refused: {}", refusal.message);
        Self { code: ReasonCode::Refused, message, is_lasting: !is_passing(refusal) }
    }
}

/// Whether a refusal is for a namespace or a CRD that is on its way, or for a webhook that is down.
pub fn is_passing(refusal: &Refusal) -> bool {
    refusal.code == 404
        || (refusal.code >= 500 && !refusal.is_for(Cause::SCHEMA_MISMATCH))
        || refusal.is_for(Cause::NAMESPACE_TERMINATING)
}
