//! Writing no faster than the hub can tell of it.
//!
//! An API server gives a watch the same share of its CPU as any one request. Under a hundred writes at once, the watch
//! of Works gets less than it needs. The log then falls behind by minutes, until the watcher has to list again.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::timeout};

/// A write that takes this long to come back through the log shows that the log is behind.
const LATE: Duration = Duration::from_secs(2);
/// How long one late echo counts.
const REMEMBERED: Duration = Duration::from_secs(15);
/// Enough to keep a hub busy, and few enough for its watches to catch up.
const IN_FLIGHT: usize = 16;
const RECHECK_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Throttle {
    late_at: Mutex<Option<Instant>>,
    places: Semaphore,
}

impl Default for Throttle {
    fn default() -> Self {
        Self { late_at: Mutex::default(), places: Semaphore::new(IN_FLIGHT) }
    }
}

impl Throttle {
    /// Notes that the log has shown what the hub answered this long ago.
    pub(crate) fn echoed(&self, after: Duration) {
        if after > LATE {
            *self.late_at.lock() = Some(Instant::now());
        }
    }

    /// Whether the log is moving, but well behind the hub.
    pub(crate) fn is_log_behind(&self) -> bool {
        self.late_at.lock().is_some_and(|late_at| late_at.elapsed() < REMEMBERED)
    }

    /// Waits for a place among the writes in flight, while the log is behind. The place is held until this is dropped.
    ///
    /// Requests that hang cannot stop the others for long: without writes there are no late echoes either.
    pub(super) async fn admit(&self) -> Option<impl Sized> {
        let mut place = pin!(self.places.acquire());
        while self.is_log_behind() {
            if let Ok(place) = timeout(RECHECK_EVERY, &mut place).await {
                return place.ok();
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future::join_all};

    use super::*;

    #[tokio::test]
    async fn writes_wait_for_each_other_only_while_the_log_is_behind() {
        for (echo, waits) in [(LATE / 2, false), (LATE * 2, true)] {
            let throttle = Throttle::default();
            throttle.echoed(echo);
            let mut in_flight = join_all((0..IN_FLIGHT).map(|_| throttle.admit())).await;
            assert_eq!(throttle.admit().now_or_never().is_none(), waits);
            in_flight.pop();
            assert!(throttle.admit().now_or_never().is_some());
        }
    }

    #[tokio::test]
    async fn writes_that_hang_hold_up_no_other_once_the_log_has_caught_up() {
        let throttle = Throttle::default();
        throttle.echoed(LATE * 2);
        let _hanging = join_all((0..IN_FLIGHT).map(|_| throttle.admit())).await;
        let mut waiting = pin!(throttle.admit());
        assert!(waiting.as_mut().now_or_never().is_none());
        *throttle.late_at.lock() = None;
        assert!(timeout(REMEMBERED, waiting).await.unwrap().is_none());
    }
}
