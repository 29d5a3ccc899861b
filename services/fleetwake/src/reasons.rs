//! The services' reasons, as rows.

use fleetwake_events::Reason;

use crate::terminal::{Cell, Tone};

/// The codes that say that all is well.
const GOOD: [&str; 7] = ["Chosen", "Claimed", "CopyHealthy", "InSync", "Placed", "Rendered", "RolledOut"];
/// The codes that only inform. Any other deserves a look.
const NEUTRAL: [&str; 10] = [
    "DataKept",
    "Division",
    "Eligible",
    "GroupInUse",
    "AffinityMismatch",
    "OnlyADependency",
    "PlacementKept",
    "PolicyLost",
    "Needed",
    "Spread",
];

/// A reason's cluster, code and message.
pub fn row(Reason { code, cluster, message }: &Reason) -> Vec<Cell> {
    let tone = match code.as_str() {
        code if GOOD.contains(&code) => Tone::Good,
        code if NEUTRAL.contains(&code) => Tone::Plain,
        _ => Tone::Doubtful,
    };
    vec![Tone::Plain.of(cluster.as_deref().unwrap_or_default()), tone.of(code), Tone::Plain.of(message)]
}
