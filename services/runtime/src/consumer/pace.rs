//! Holding back the writes that need not, or must not, go at once.

use std::time::{Duration, Instant};

use fleetwake_events::{Pace, Write};
use parking_lot::Mutex;

use super::queue::Outcome;

/// How long a write that expects more news waits for it when the API servers are idle, and when they are swamped.
const MERGE_WINDOW: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(20));
/// The window in units of the usual write latency. News comes later when writes are slow, and is then worth more.
const WRITES_PER_WINDOW: f64 = 40.0;
/// Evictions that may go at once, in seconds' worth of the rate.
const EVICTION_BURST: f64 = 5.0;

pub(crate) struct Pacer {
    /// For the whole fleet.
    evictions_per_second: f64,
    /// A moving average, in seconds.
    write_latency: Mutex<f64>,
    /// Evictions spent, and when they were last paid off.
    eviction_debt: Mutex<(f64, Instant)>,
}

impl Pacer {
    pub(crate) fn new(evictions_per_second: f64) -> Self {
        Self { evictions_per_second, write_latency: Mutex::new(0.0), eviction_debt: Mutex::new((0.0, Instant::now())) }
    }

    pub(super) fn observe(&self, latency: Duration) {
        let mut average = self.write_latency.lock();
        // One request that hangs says little about the rest.
        *average += (latency.as_secs_f64().min(1.0) - *average) / 16.0;
    }

    /// Takes out the writes that must wait, and notes in the outcome until when.
    pub(super) fn hold(&self, writes: &mut Vec<Write>, held_since: Option<Instant>, share: f64, outcome: &mut Outcome) {
        let now = Instant::now();
        writes.retain(|write| {
            let until = match write.pace {
                Pace::Now => return true,
                Pace::Soon => {
                    let window = Duration::from_secs_f64(*self.write_latency.lock() * WRITES_PER_WINDOW);
                    held_since.unwrap_or(now) + window.clamp(MERGE_WINDOW.0, MERGE_WINDOW.1)
                }
                Pace::Eviction if self.admit_eviction(share, now) => return true,
                Pace::Eviction => now + Duration::from_secs_f64(0.5 + fastrand::f64() * EVICTION_BURST / 2.0),
            };
            if until > now {
                outcome.held_since = held_since.or(Some(now));
                outcome.due = Some(outcome.due.map_or(until, |due| due.min(until)));
            }
            until <= now
        });
    }

    /// Each replica takes the share of the rate that it has of the partitions, so the rate holds for the fleet.
    fn admit_eviction(&self, share: f64, now: Instant) -> bool {
        let rate = self.evictions_per_second * share;
        let (debt, paid_at) = &mut *self.eviction_debt.lock();
        (*debt, *paid_at) = ((*debt - now.duration_since(*paid_at).as_secs_f64() * rate).max(0.0), now);
        let is_admitted = rate > 0.0 && *debt + 1.0 <= (rate * EVICTION_BURST).max(1.0);
        *debt += f64::from(u8::from(is_admitted));
        is_admitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evictions_keep_to_the_replicas_share_of_the_rate() {
        for (rate, share, admitted) in [(2.0, 1.0, 10 + 200), (2.0, 0.25, 2 + 50), (0.0, 1.0, 0)] {
            let (pacer, start) = (Pacer::new(rate), Instant::now());
            let count = (0..=10_010)
                .filter(|tick| pacer.admit_eviction(share, start + Duration::from_millis(tick * 10)))
                .count();
            assert_eq!(count, admitted, "{rate} a second at {share}");
        }
    }
}
