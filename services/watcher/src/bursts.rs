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

#[derive(Debug, Default)]
pub(crate) struct Bursts(Mutex<HashMap<String, Debt>>);

#[derive(Debug)]
struct Debt {
    /// When the namespace's events so far would have ended at the steady rate.
    paid_at: Instant,
    /// What its last event was about.
    app: String,
}

impl Bursts {
    /// Counts an event of an app, and returns whether it is part of a burst.
    pub(crate) fn count(&self, namespace: &str, app: &str, now: Instant) -> bool {
        let mut all = self.0.lock();
        let Some(debt) = all.get_mut(namespace) else {
            if all.len() == all.capacity() {
                all.retain(|_, debt| debt.paid_at > now);
            }
            all.insert(namespace.to_owned(), Debt { paid_at: now + STEADY, app: app.to_owned() });
            return false;
        };
        let is_burst = |debt: &Debt| debt.paid_at > now + STEADY * ALLOWANCE;
        // One app on many clusters makes many events, but no queue, so it starts no burst.
        if debt.app != app || is_burst(debt) {
            // The debt is capped, so that a burst ends soon after its last event, but not between two of its batches.
            debt.paid_at = (now.max(debt.paid_at) + STEADY).min(now + STEADY * (ALLOWANCE + ALLOWANCE / 4));
            app.clone_into(&mut debt.app);
        }
        is_burst(debt)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_namespace_that_floods_is_in_a_burst_and_only_until_it_stops() {
        let (bursts, start) = (Bursts::default(), Instant::now());
        let count = |namespace, app: u32, after| bursts.count(namespace, &app.to_string(), start + after);
        assert_eq!((0..1000).filter(|app| !count("busy", *app, Duration::ZERO)).count(), 256);
        assert!(!count("other", 0, Duration::ZERO));
        assert!(count("busy", 0, Duration::from_secs(1)));
        assert!((100..10_000).all(|tick| !count("busy", tick, STEADY * tick)));
    }

    #[test]
    fn apps_that_change_one_after_another_on_many_clusters_are_no_burst() {
        let (bursts, now) = (Bursts::default(), Instant::now());
        assert!((0..10_000).all(|event| !bursts.count("wide", &(event / 100).to_string(), now)));
    }
}
