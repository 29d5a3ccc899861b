//! The moments at which the process sends what it has gathered for NATS.
//!
//! Waking up costs more than most of the work that it is for: in the kernel, in NATS, and in caches that have gone cold.
//! So all batches share these moments, and as far as their clocks agree all processes do.

use std::{
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use tokio::time::Instant;

const INTERVAL: Duration = Duration::from_millis(250);

/// Some moment, and the time of day then.
static ORIGIN: LazyLock<(Instant, Duration)> =
    LazyLock::new(|| (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()));

/// The next of those moments.
pub fn next() -> Instant {
    after(Instant::now())
}

/// The first of those moments after this one.
pub fn after(moment: Instant) -> Instant {
    let (origin, time_of_day) = *ORIGIN;
    let time = time_of_day + moment.saturating_duration_since(origin);
    moment + INTERVAL - Duration::from_nanos((time.as_nanos() % INTERVAL.as_nanos()) as u64)
}
