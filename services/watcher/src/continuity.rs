//! Whether a watch that has ended may be resumed, rather than followed by a list.
//!
//! A busy API server cuts off watches that fall behind, and a list is then the last thing that it needs. But a server that
//! stopped may come back restored, and only a list shows that. So a watch resumes only if there was no time for a restore.

use std::time::Duration;

use tokio::time::Instant;

/// How soon a purged stream is noticed. A mirror that has not woken for much longer was frozen.
pub(crate) const AUDIT_EVERY: Duration = Duration::from_secs(10);
/// The longest time from the last event of one watch to the start of the next.
const LONGEST_GAP: Duration = Duration::from_secs(3);
/// Lists also repair the log, so they stay this frequent.
const LIST_AFTER: Duration = Duration::from_secs(600);

/// What has happened since a list.
pub(crate) struct Continuity {
    listed_at: Instant,
    woke_at: Instant,
    heard_at: Option<Instant>,
    /// Events that are read after a freeze are older than they seem.
    was_frozen: bool,
}

impl Continuity {
    pub(crate) fn new(now: Instant) -> Self {
        Self { listed_at: now, woke_at: now, heard_at: None, was_frozen: false }
    }

    pub(crate) fn woke(&mut self, now: Instant) {
        self.was_frozen |= now - self.woke_at > AUDIT_EVERY + LONGEST_GAP;
        self.woke_at = now;
    }

    pub(crate) fn heard(&mut self, now: Instant) {
        self.woke(now);
        self.heard_at = Some(now);
    }

    pub(crate) fn may_resume(&self, now: Instant) -> bool {
        !self.was_frozen && now - self.listed_at < LIST_AFTER && self.heard_at.is_some_and(|at| now - at < LONGEST_GAP)
    }

    /// Notes that a watch has started, and says whether that was in time. It must bring news before it can resume too.
    pub(crate) fn connected(&mut self, now: Instant) -> bool {
        self.woke(now);
        self.heard_at.take().is_none_or(|at| now - at < LONGEST_GAP)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn watch_resumes_only_where_no_restore_fits_in_between() {
        let every_five = |until| (0..=until).step_by(5).collect();
        for (story, heard, ended, connected, resumes) in [
            ("cut off in mid-flow", vec![1, 5], 6, 6, true),
            ("never any news", vec![], 1, 1, false),
            ("quiet before it ended", vec![1], 9, 9, false),
            ("slow to connect", vec![5], 6, 9, false),
            ("frozen with events unread", vec![1, 60], 60, 60, false),
            ("a list is due", every_five(600), 600, 600, false),
        ] {
            let start = Instant::now();
            let (mut continuity, at) = (Continuity::new(start), |seconds| start + Duration::from_secs(seconds));
            heard.into_iter().for_each(|seconds| continuity.heard(at(seconds)));
            assert_eq!(continuity.may_resume(at(ended)) && continuity.connected(at(connected)), resumes, "{story}");
        }
    }
}
