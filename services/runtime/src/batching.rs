//! Working in batches while the hub is slow, so that the process wakes up less often.
//!
//! Waking up costs more than most of the work that it is for: in the kernel, in NATS, and in caches that have gone cold.
//! In a burst, batching saves about a third of the engine's CPU time, and its delays are small beside the hub's.

use std::{sync::LazyLock, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

/// How often history is sent, and how often the watcher publishes while the hub is slow.
const FLUSH_INTERVAL: Duration = Duration::from_millis(250);
/// How often an idle thread looks for work while the hub is slow.
const IDLE_INTERVAL: Duration = Duration::from_millis(30);
/// The usual write latency from which the hub counts as slow, and for how long after such a write.
const SLOW: (Duration, Duration) = (Duration::from_millis(150), Duration::from_secs(1));

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
static SLOW_UNTIL: Mutex<Option<Instant>> = Mutex::new(None);

/// Takes in the hub's usual write latency, after each write.
pub(crate) fn observe(write_latency: Duration) {
    if write_latency > SLOW.0 {
        *SLOW_UNTIL.lock() = Some(Instant::now() + SLOW.1);
    }
}

/// The next flush. All batches of the process share it, so that one wake-up serves them.
pub(crate) fn next_flush() -> Instant {
    Instant::now() + until_next(FLUSH_INTERVAL)
}

/// Until when the watcher should gather events, if the hub is slow.
pub fn gather_until() -> Option<Instant> {
    is_slow().then(next_flush)
}

/// For a runtime thread that has run out of work. While the hub is slow it sleeps a moment, so that answers gather.
pub fn pause_idle_thread() {
    if is_slow() {
        std::thread::sleep(until_next(IDLE_INTERVAL));
    }
}

fn is_slow() -> bool {
    SLOW_UNTIL.lock().is_some_and(|until| Instant::now() < until)
}

fn until_next(period: Duration) -> Duration {
    period - Duration::from_nanos((ORIGIN.elapsed().as_nanos() % period.as_nanos()) as u64)
}
