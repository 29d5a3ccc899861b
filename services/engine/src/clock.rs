//! Time as an input.

use std::time::Duration;

use jiff::Timestamp;

/// The present, as the caller's two clocks have it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// For decisions, which compare it with the times in API objects.
    pub wall: Timestamp,
    /// For back-off and other waits, which a correction of the wall clock must not move.
    pub monotonic: Duration,
}

impl From<Timestamp> for Now {
    /// For a caller whose only clock never goes back.
    fn from(wall: Timestamp) -> Self {
        Self { wall, monotonic: wall.as_duration().try_into().unwrap_or_default() }
    }
}
