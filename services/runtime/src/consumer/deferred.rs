//! Calls that wait while the hub is swamped, so that one decision answers a key's whole way through the pipeline.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::queue::{Call, Task};

/// An edit is followed by news from the members, which would wake the key anyway.
const AFTER_AN_EDIT: Duration = Duration::from_secs(20);
/// One member's news is soon followed by the others'.
const AFTER_A_STATUS: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Deferred(HashMap<Task, (Instant, Call)>);

impl Deferred {
    /// A later call can bring a task forward, but never puts it off.
    pub(super) fn add(&mut self, task: Task, call: Call, is_report: bool) {
        let due = call.since + if is_report { AFTER_A_STATUS } else { AFTER_AN_EDIT };
        if self.0.get(&task).is_none_or(|(earlier, _)| due < *earlier) {
            self.0.insert(task, (due, call));
        }
    }

    /// Takes out the calls that are due: all of them, once the hub has caught up.
    pub(super) fn take_due(&mut self, now: Instant, is_swamped: bool) -> Vec<(Task, Call)> {
        let due = self.0.extract_if(|_, (due, _)| !is_swamped || *due <= now);
        due.map(|(task, (_, call))| (task, call)).collect()
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }
}

#[cfg(test)]
mod tests {
    use fleetwake_schemas::RefHash;

    use super::*;

    #[test]
    fn call_waits_only_while_the_hub_is_swamped_and_a_report_shortens_the_wait() {
        let (mut deferred, now) = (Deferred::default(), Instant::now());
        for (key, is_report) in [(1, false), (2, false), (2, true), (2, false)] {
            deferred.add(Task { key: RefHash(key), lane: None, is_input: false }, Call::change(""), is_report);
        }
        let mut due = |after, is_swamped| -> Vec<_> {
            deferred.take_due(now + after, is_swamped).into_iter().map(|(task, _)| task.key.0).collect()
        };
        assert_eq!(due(Duration::ZERO, true), [0; 0]);
        assert_eq!(due(AFTER_A_STATUS * 2, true), [2]);
        assert_eq!(due(AFTER_A_STATUS * 2, false), [1]);
    }
}
