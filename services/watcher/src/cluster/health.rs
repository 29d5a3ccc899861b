//! From probes to the Ready condition, which flips only when the probes keep disagreeing with it.

use std::time::{Duration, Instant};

use fleetwake_runtime::api::Error;
use fleetwake_schemas::{
    Condition,
    condition::{READY, Truth},
};

/// The longest that a member which is back has to prove itself. Coming back moves nothing, so it can be short.
const SUCCESS_THRESHOLD: Duration = Duration::from_secs(4);

pub(super) struct Health {
    failure_threshold: Duration,
    /// The latest probe's verdict, and since when the probes have agreed on it.
    streak: Option<(bool, Instant)>,
}

impl Health {
    pub(super) fn new(failure_threshold: Duration) -> Self {
        Self { failure_threshold, streak: None }
    }

    pub(super) fn is_failing(&self) -> bool {
        self.streak.is_some_and(|(is_healthy, _)| !is_healthy)
    }

    /// The new condition, if it is time for one. A cluster that has none is taken at face value.
    pub(super) fn judge(
        &mut self,
        probed: Result<(), Error>,
        current: Option<&Condition>,
        now: Instant,
    ) -> Option<Condition> {
        let is_healthy = probed.is_ok();
        let (_, since) =
            *self.streak.insert(self.streak.filter(|(was, _)| *was == is_healthy).unwrap_or((is_healthy, now)));
        let threshold = if is_healthy { SUCCESS_THRESHOLD.min(self.failure_threshold) } else { self.failure_threshold };
        if current.is_some_and(|current| {
            (current.status == Truth::True) == is_healthy || now.duration_since(since) < threshold
        }) {
            return None;
        }
        Some(match probed {
            Ok(()) => Condition::new(READY, true, "ClusterReady", "cluster is healthy and ready to accept workloads"),
            Err(error @ (Error::Unauthorized(_) | Error::Refused { code: 403, .. })) => {
                Condition::new(READY, false, "StatusCollectionFailed", error.to_string())
            }
            Err(error) => Condition::new(READY, false, "ClusterNotReachable", error.to_string()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ready_flips_only_when_the_probes_keep_saying_so() {
        let (mut health, start) = (Health::new(Duration::from_secs(30)), Instant::now());
        let mut current: Option<Condition> = None;
        for (second, answers, ready) in [
            (0, true, true),
            (2, false, true),
            (31, false, true),
            (32, true, true),
            (34, false, true),
            (63, false, true),
            (64, false, false),
            (66, true, false),
            (70, true, true),
        ] {
            let probed = if answers { Ok(()) } else { Err(Error::Unreachable("down".into())) };
            current = health.judge(probed, current.as_ref(), start + Duration::from_secs(second)).or(current);
            assert_eq!(current.as_ref().unwrap().status == Truth::True, ready, "at {second} s");
        }
    }
}
