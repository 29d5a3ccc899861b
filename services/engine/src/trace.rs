//! The trace context that follows an edit through the services.

use std::time::Duration;

use jiff::Timestamp;

/// A change that comes this long after a key's last edit no longer counts as an effect of that edit.
const TRACE_LIFE_MS: i64 = 10 * 60 * 1000;

/// The trace of a key's latest edit.
#[derive(Clone, Debug, PartialEq)]
pub struct Trace {
    /// A W3C `traceparent`.
    pub parent: String,
    /// Milliseconds since 1970.
    pub began: i64,
}

impl Trace {
    /// The trace id, as a trace viewer shows it.
    pub fn id(&self) -> &str {
        self.parent.split('-').nth(1).unwrap_or_default()
    }

    /// Whether what happens now can still be an effect of the edit.
    pub fn is_current(&self, now: Timestamp) -> bool {
        now.as_millisecond().saturating_sub(self.began) < TRACE_LIFE_MS
    }

    /// The time since the edit.
    pub fn age(&self, now: Timestamp) -> Duration {
        Duration::from_millis(now.as_millisecond().saturating_sub(self.began).try_into().unwrap_or_default())
    }

    /// Whether this trace began no earlier than the other.
    pub fn is_newer_than(&self, other: &Self) -> bool {
        self.began >= other.began
    }
}
