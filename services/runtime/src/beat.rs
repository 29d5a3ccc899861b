//! Doing many things at one moment, so that the process wakes less often.
//!
//! Waking costs more than most of the work that it is for: in the kernel, in NATS, and in caches that have gone cold.

use std::{sync::LazyLock, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

const BEAT: Duration = Duration::from_millis(250);
/// How far apart dozing threads look for work. It is small beside a swamped hub's latency.
const DOZE: Duration = Duration::from_millis(30);

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
static DOZES_UNTIL: Mutex<Option<Instant>> = Mutex::new(None);

/// The next beat, which all batches of the process share.
pub(crate) fn next() -> Instant {
    Instant::now() + until_next(BEAT)
}

pub(crate) fn allow_dozing(lasting: Duration) {
    *DOZES_UNTIL.lock() = Some(Instant::now() + lasting);
}

/// For a runtime thread that has run out of work. While the hub is swamped it sleeps a moment, so that answers gather.
pub fn doze() {
    if DOZES_UNTIL.lock().is_some_and(|until| Instant::now() < until) {
        std::thread::sleep(until_next(DOZE));
    }
}

fn until_next(period: Duration) -> Duration {
    period - Duration::from_nanos((ORIGIN.elapsed().as_nanos() % period.as_nanos()) as u64)
}
