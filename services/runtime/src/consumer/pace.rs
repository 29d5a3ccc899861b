//! Holding back the writes that need not, or must not, go at once.

use std::time::{Duration, Instant};

use fleetwake_events::{Pace, Write};
use parking_lot::Mutex;

use super::queue::Outcome;
use crate::beat;

/// How long a write that expects more news waits for it when the API servers are idle, and when they are swamped.
const MERGE_WINDOW: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(20));
/// The window in units of the usual write latency. News comes later when writes are slow, and is then worth more.
const WRITES_PER_WINDOW: f64 = 40.0;
/// A hub whose writes usually take this many seconds has a queue.
const SWAMPED_LATENCY: f64 = 0.15;
/// After this long without a write, the queue is taken to be gone.
const SWAMPED_FOR: Duration = Duration::from_secs(1);
const FIRST_STATUS: Duration = Duration::from_secs(3);
/// Evictions that may go at once, in seconds' worth of the rate.
const EVICTION_BURST: f64 = 5.0;

pub(crate) struct Pacer {
    /// For the whole fleet.
    evictions_per_second: f64,
    /// A moving average for the hub, in seconds, and when it last moved.
    write_latency: Mutex<(f64, Instant)>,
    /// Evictions spent, and when they were last paid off.
    eviction_debt: Mutex<(f64, Instant)>,
}

impl Pacer {
    pub(crate) fn new(evictions_per_second: f64) -> Self {
        Self {
            evictions_per_second,
            write_latency: Mutex::new((0.0, Instant::now())),
            eviction_debt: Mutex::new((0.0, Instant::now())),
        }
    }

    pub(super) fn observe(&self, latency: Duration) {
        let (average, observed_at) = &mut *self.write_latency.lock();
        if observed_at.elapsed() > latency + SWAMPED_FOR {
            *average = 0.0;
        }
        // One request that hangs says little about the rest.
        *average += (latency.as_secs_f64().min(1.0) - *average) / 16.0;
        *observed_at = Instant::now();
        if *average > SWAMPED_LATENCY {
            beat::allow_dozing(SWAMPED_FOR);
        }
    }

    pub(crate) fn is_swamped(&self) -> bool {
        let (average, observed_at) = *self.write_latency.lock();
        average > SWAMPED_LATENCY && observed_at.elapsed() < SWAMPED_FOR
    }

    /// Puts off the step after an apply while the hub is swamped. The copy's first status usually comes sooner, and
    /// would make that step's report outdated.
    pub(super) fn awaits_news(&self, outcome: &mut Outcome) -> bool {
        let (is_swamped, now) = (self.is_swamped(), Instant::now());
        if is_swamped {
            outcome.held_since = Some(now);
            outcome.due = outcome.due.into_iter().chain([now + FIRST_STATUS]).min();
        }
        is_swamped
    }

    /// Takes out the writes that must wait, and notes in the outcome until when.
    pub(super) fn hold(&self, writes: &mut Vec<Write>, held_since: Option<Instant>, share: f64, outcome: &mut Outcome) {
        let now = Instant::now();
        writes.retain(|write| {
            let until = match write.pace {
                Pace::Now => return true,
                Pace::Soon => {
                    let window = Duration::from_secs_f64(self.write_latency.lock().0 * WRITES_PER_WINDOW);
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
