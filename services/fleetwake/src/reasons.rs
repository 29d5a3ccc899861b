//! The services' reasons, as rows.

use fleetwake_events::Reason;
use fleetwake_schemas::reason::Severity;

use crate::terminal::{Cell, Tone};

/// A reason's cluster, code and message.
pub fn row(Reason { code, cluster, message }: &Reason) -> Vec<Cell> {
    let tone = match code.severity() {
        Severity::Good => Tone::Good,
        Severity::Info => Tone::Plain,
        Severity::Warning => Tone::Doubtful,
    };
    vec![Tone::Plain.of(cluster.as_deref().unwrap_or_default()), tone.of(code.as_str()), Tone::Plain.of(message)]
}
