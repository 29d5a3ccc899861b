//! Holding writes back: a status so that one write carries several changes, and an eviction for the rate limit.

use std::time::Duration;

use fastrand::Rng;
use fleetwake_events::{Pace, Write};

/// The shortest and the longest wait of a status that is still incomplete.
const MERGE_WINDOW: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(20));
/// The wait in units of the hub's write latency. On a slow hub, status changes arrive later and each write costs more.
const WRITES_PER_WINDOW: u32 = 40;
/// How many of those waits must pass without a change before progress is reported, and how long it waits at most.
const QUIET: (u32, Duration) = (5, Duration::from_secs(30));
/// Evictions that may go at once, in seconds' worth of the rate.
const EVICTION_BURST: f64 = 5.0;

/// How busy the process is, as the caller has measured it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    /// How long the hub's recent writes took, including their wait for the concurrency limit.
    pub write_latency: Duration,
    /// Whether writes to the hub are waiting for that limit. Bursts then leave some workers free.
    pub is_at_limit: bool,
    /// Whether a partition is being replayed. A resync rarely finds anything, so it waits for the replays.
    pub is_replaying: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Pacer {
    /// For the whole fleet.
    evictions_per_second: f64,
    /// The level of a leaky bucket as of `paid_at`. Each eviction adds one, and it drains at the eviction rate.
    debt: f64,
    paid_at: Duration,
}

impl Pacer {
    pub fn new(evictions_per_second: f64) -> Self {
        Self { evictions_per_second, debt: 0.0, paid_at: Duration::ZERO }
    }

    /// Until when a write must wait, if it must. `share` is this replica's share of the partitions.
    pub fn hold(&mut self, write: &Write, waits: &Waits, share: f64, rng: &mut Rng) -> Option<Duration> {
        let window = (waits.write_latency * WRITES_PER_WINDOW).clamp(MERGE_WINDOW.0, MERGE_WINDOW.1);
        let until = match write.pace {
            Pace::Now => return None,
            Pace::Soon => waits.since + window,
            Pace::WhenQuiet if waits.is_quiet => return None,
            Pace::WhenQuiet => (waits.now + window * QUIET.0).min(waits.since + QUIET.1),
            Pace::Eviction if self.admit_eviction(share, waits.now) => return None,
            Pace::Eviction => waits.now + Duration::from_secs_f64(0.5 + rng.f64() * EVICTION_BURST / 2.0),
        };
        (until > waits.now).then_some(until)
    }

    /// Each replica takes the share of the rate that it has of the partitions, so the rate holds for the fleet.
    fn admit_eviction(&mut self, share: f64, now: Duration) -> bool {
        let rate = self.evictions_per_second * share;
        self.debt = (self.debt - now.saturating_sub(self.paid_at).as_secs_f64() * rate).max(0.0);
        self.paid_at = now;
        let is_admitted = rate > 0.0 && self.debt + 1.0 <= (rate * EVICTION_BURST).max(1.0);
        self.debt += f64::from(u8::from(is_admitted));
        is_admitted
    }
}

/// The monotonic times that a hold depends on.
pub(crate) struct Waits {
    /// When one of the key's writes was first held.
    pub since: Duration,
    pub now: Duration,
    /// Whether the last hold has run out without a change.
    pub is_quiet: bool,
    pub write_latency: Duration,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_waits_for_a_pause_but_not_for_ever() {
        let write = Write::create(&fleetwake_json::json!({}), "").paced(Pace::WhenQuiet);
        for (now, is_quiet, until) in
            [(0, false, Some(5)), (3, false, Some(8)), (8, true, None), (28, false, Some(30)), (30, false, None)]
        {
            let (since, now) = (Duration::ZERO, Duration::from_secs(now));
            let waits = Waits { since, now, is_quiet, write_latency: Duration::ZERO };
            let held = Pacer::new(1.0).hold(&write, &waits, 1.0, &mut Rng::with_seed(1));
            assert_eq!(held, until.map(Duration::from_secs), "at {now:?}");
        }
    }

    #[test]
    fn evictions_keep_to_the_replicas_share_of_the_rate() {
        for (rate, share, admitted) in [(2.0, 1.0, 10 + 200), (2.0, 0.25, 2 + 50), (0.0, 1.0, 0)] {
            let mut pacer = Pacer::new(rate);
            let count = (0..=10_010).filter(|tick| pacer.admit_eviction(share, Duration::from_millis(tick * 10)));
            assert_eq!(count.count(), admitted, "{rate} a second at {share}");
        }
    }
}
