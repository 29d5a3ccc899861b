//! Telling the namespaces that are in a burst, whose events may be published in batches.
//!
//! Waking NATS and every service for each event costs more than the event itself. In a burst nobody gains by that, since
//! the writes that an event causes only join a queue.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

/// A namespace may have one event in this time for ever without counting as in a burst.
const STEADY: Duration = Duration::from_millis(20);
/// How many more it may have at once. Installing a chart of a dozen objects on three members takes fewer.
const ALLOWANCE: u32 = 256;
/// A burst also takes this many names within this time. One app on many clusters makes many events, but no queue.
const CROWD: (usize, Duration) = (32, Duration::from_secs(2));

#[derive(Debug, Default)]
pub(crate) struct Bursts(Mutex<HashMap<String, Debt>>);

#[derive(Debug)]
struct Debt {
    /// When the namespace's events so far would have ended at the steady rate.
    paid_at: Instant,
    /// The names that its latest events were about, and when each came up.
    names: VecDeque<(String, Instant)>,
}

impl Bursts {
    /// Counts an event about the object or binding of this name, and returns whether it is part of a burst.
    pub(crate) fn count(&self, namespace: &str, name: &str, now: Instant) -> bool {
        let mut all = self.0.lock();
        let Some(Debt { paid_at, names }) = all.get_mut(namespace) else {
            if all.len() == all.capacity() {
                all.retain(|_, debt| debt.paid_at > now);
            }
            all.insert(namespace.to_owned(), Debt { paid_at: now + STEADY, names: VecDeque::new() });
            return false;
        };
        // The debt is capped, so that a burst ends soon after its last event, but not between two of its batches.
        *paid_at = (now.max(*paid_at) + STEADY).min(now + STEADY * (ALLOWANCE + ALLOWANCE / 4));
        if names.iter().all(|(known, _)| known != name) {
            names.truncate(CROWD.0 - 1);
            names.push_front((name.to_owned(), now));
        }
        let is_crowded = names.get(CROWD.0 - 1).is_some_and(|(_, since)| now < *since + CROWD.1);
        is_crowded && *paid_at > now + STEADY * ALLOWANCE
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
        for app in 0..100 {
            let count = |event: u32| bursts.count("wide", &format!("{app}-{}", event % 5), now + CROWD.1 / 4 * app);
            assert!(!(0..1000).any(count), "app {app}");
        }
    }
}
