//! Whether a watch that has ended may be resumed, rather than followed by a list.
//!
//! A busy API server cuts off watches that fall behind, and a list would add to its load. But a server that stopped may
//! come back restored, and only a list shows that. So a watch resumes only if there was no time for a restore.

use std::time::Duration;

use tokio::time::Instant;

/// How soon a purged stream is noticed. A reflector that has not run for much longer was frozen.
pub(crate) const AUDIT_EVERY: Duration = Duration::from_secs(10);
/// The longest time from the last event or bookmark of one watch to the start of the next.
pub(crate) const LONGEST_GAP: Duration = Duration::from_secs(3);
/// Lists also repair the log. A kind with many objects gets a second for each, so lists cost the same at any size.
const LIST_AFTER: (Duration, Duration) = (Duration::from_secs(600), Duration::from_secs(6 * 3600));

/// What has happened since a list.
pub(crate) struct Continuity {
    listed_at: Instant,
    earlier: Duration,
    ran_at: Instant,
    heard_at: Option<Instant>,
    /// Events that are read after a freeze are older than they seem.
    was_frozen: bool,
}

impl Continuity {
    pub(crate) fn new(now: Instant) -> Self {
        Self { listed_at: now, earlier: Duration::ZERO, ran_at: now, heard_at: None, was_frozen: false }
    }

    /// The same after a list that an earlier watcher made this long ago.
    pub(crate) fn aged(self, by: Duration) -> Self {
        Self { earlier: by, ..self }
    }

    pub(crate) fn ran(&mut self, now: Instant) {
        self.was_frozen |= now - self.ran_at > AUDIT_EVERY + LONGEST_GAP;
        self.ran_at = now;
    }

    pub(crate) fn heard(&mut self, now: Instant) {
        self.ran(now);
        self.heard_at = Some(now);
    }

    pub(crate) fn may_resume(&self, now: Instant, objects: usize) -> bool {
        let list_after = Duration::from_secs(objects as u64).clamp(LIST_AFTER.0, LIST_AFTER.1);
        !self.was_frozen
            && now - self.listed_at + self.earlier < list_after
            && self.heard_at.is_some_and(|at| now - at < LONGEST_GAP)
    }

    /// Notes that a watch has started, and returns whether that was in time. It can resume only after its first event.
    pub(crate) fn connected(&mut self, now: Instant) -> bool {
        self.ran(now);
        self.heard_at.take().is_none_or(|at| now - at < LONGEST_GAP)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn watch_resumes_only_where_no_restore_fits_in_between() {
        let every_five = |until| (0..=until).step_by(5).collect();
        for (story, objects, heard, ended, connected, resumes) in [
            ("cut off in mid-flow", 1, vec![1, 5], 6, 6, true),
            ("never any news", 1, vec![], 1, 1, false),
            ("quiet before it ended", 1, vec![1], 9, 9, false),
            ("slow to connect", 1, vec![5], 6, 9, false),
            ("frozen with events unread", 1, vec![1, 60], 60, 60, false),
            ("a list is due", 1, every_five(600), 600, 600, false),
            ("a long list can wait", 3_000, every_five(600), 600, 600, true),
            ("but not for ever", 1_000_000, every_five(21_600), 21_600, 21_600, false),
        ] {
            let start = Instant::now();
            let (mut continuity, at) = (Continuity::new(start), |seconds| start + Duration::from_secs(seconds));
            heard.into_iter().for_each(|seconds| continuity.heard(at(seconds)));
            assert_eq!(
                continuity.may_resume(at(ended), objects) && continuity.connected(at(connected)),
                resumes,
                "{story}"
            );
        }
    }
}
