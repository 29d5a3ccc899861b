//! Telling the namespaces that are in a burst, whose events may be published in batches.
//!
//! Waking NATS and every service for each event costs more than the event itself. In a burst nobody gains by that, since
//! the writes that an event causes only join a queue.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

/// A namespace may have one event in this time for ever without counting as in a burst.
const STEADY: Duration = Duration::from_millis(20);
/// How many more it may have at once. Installing a chart of a dozen objects on three members takes fewer.
const ALLOWANCE: u32 = 256;

/// For each namespace, when its events so far would have ended at the steady rate.
#[derive(Debug, Default)]
pub(crate) struct Bursts(Mutex<HashMap<String, Instant>>);

impl Bursts {
    /// Counts an event, and returns whether it is part of a burst.
    pub(crate) fn count(&self, namespace: &str, now: Instant) -> bool {
        let mut all = self.0.lock();
        let Some(paid_at) = all.get_mut(namespace) else {
            if all.len() == all.capacity() {
                all.retain(|_, paid_at| *paid_at > now);
            }
            all.insert(namespace.to_owned(), now + STEADY);
            return false;
        };
        // The debt is capped, so that a burst ends soon after its last event, but not between two of its batches.
        *paid_at = (now.max(*paid_at) + STEADY).min(now + STEADY * (ALLOWANCE + ALLOWANCE / 4));
        *paid_at > now + STEADY * ALLOWANCE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_namespace_that_floods_is_in_a_burst_and_only_until_it_stops() {
        let (bursts, start) = (Bursts::default(), Instant::now());
        assert_eq!((0..1000).filter(|_| !bursts.count("busy", start)).count(), 256);
        assert!(!bursts.count("other", start));
        assert!(bursts.count("busy", start + Duration::from_secs(1)));
        assert!((100..10_000).all(|tick| !bursts.count("busy", start + STEADY * tick)));
    }
}
