//! The history stream: every event, and every decision that wrote something. It never feeds a view.

use fleetwake_json::Value;
use fleetwake_schemas::{RefHash, Reference};
use serde::{Deserialize, Serialize};

use crate::{Reason, Role, Target, envelope};

/// Matches the whole history stream.
pub const EVERYTHING: &str = "fwh.>";
/// Match the events of what users write: all templates, and all fleet-wide inputs.
pub const AUTHORED: [&str; 2] = ["fwh.*.template", "fwh.*.input"];

/// The subject of an object's [`Event`](crate::Event)s. `role` is `None` for a fleet-wide input, which is its own key.
pub fn event_subject(key: RefHash, role: Option<Role>) -> String {
    format!("fwh.{key}.{}", role.map_or("input", Role::as_str))
}

pub fn decision_subject(key: RefHash) -> String {
    format!("fwh.{key}.decision")
}

/// Matches all history of one key.
pub fn filter(key: RefHash) -> String {
    format!("fwh.{key}.*")
}

/// The header that names the member on which a copy's event happened.
pub const CLUSTER_HEADER: &str = "Fleetwake-Cluster";
/// The header that carries the W3C trace context, in both streams.
pub const TRACE_HEADER: &str = "traceparent";

/// One step of one service that sent writes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub v: u32,
    /// Milliseconds since 1970.
    pub at: i64,
    pub service: String,
    pub key: Reference,
    /// Why the key was enqueued.
    pub cause: String,
    pub reasons: Vec<Reason>,
    pub writes: Vec<Sent>,
    /// See [`Decision::inputs`](crate::Decision::inputs).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Value>,
}

/// A write, without its body.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sent {
    pub verb: String,
    pub target: Target,
    pub why: String,
    /// Absent when it went through.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Record {
    /// The bytes for the log.
    pub fn encode(&self) -> Vec<u8> {
        rmp_serde::to_vec_named(self).unwrap_or_default()
    }

    /// Reads a payload from the log.
    pub fn decode(payload: &[u8]) -> Result<Self, envelope::Undecodable> {
        match envelope::read::<Self>(payload) {
            Ok(record) if record.v > envelope::VERSION => Err(envelope::Undecodable::TooNew(record.v)),
            read => read.map_err(|_| envelope::Undecodable::Malformed),
        }
    }
}
