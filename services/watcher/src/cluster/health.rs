//! From probes to the Ready condition, which flips only when the probes keep disagreeing with it.

use std::time::Duration;

use fleetwake_runtime::{
    api::Error,
    members::{Unusable, identity},
};
use fleetwake_schemas::{
    Condition, ReasonCode,
    condition::{READY, Truth},
};
use tokio::time::Instant;

/// The longest that a member which is back has to prove itself, and that a Secret may take to be replaced.
const SHORT_THRESHOLD: Duration = Duration::from_secs(4);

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
        probed: Result<(), Unusable>,
        current: Option<&Condition>,
        now: Instant,
    ) -> Option<Condition> {
        // A 429 shows that a server is there, but neither which cluster it is nor that it is ready.
        if current.is_some() && matches!(probed, Err(Unusable::Api(Error::Busy { .. }))) {
            self.streak = self.streak.map(|(is_healthy, _)| (is_healthy, now));
            return None;
        }
        let is_healthy = probed.is_ok();
        let (_, since) =
            *self.streak.insert(self.streak.filter(|(was, _)| *was == is_healthy).unwrap_or((is_healthy, now)));
        let threshold = match &probed {
            Err(Unusable::Fault(fault)) if identity::is_bar(&fault.reason) => Duration::ZERO,
            Ok(()) | Err(Unusable::Fault(_)) => SHORT_THRESHOLD.min(self.failure_threshold),
            Err(Unusable::Api(_)) => self.failure_threshold,
        };
        // An outage's message varies from probe to probe, and is not worth a write each time.
        let has_steady_words = matches!(probed, Err(Unusable::Fault(_)));
        let found = condition_for(probed);
        let is_due = current.is_none_or(|current| match (current.status == Truth::True, is_healthy) {
            (true, true) => false,
            (false, false) => current.reason != found.reason || (has_steady_words && current.message != found.message),
            _ => now.duration_since(since) >= threshold,
        });
        is_due.then_some(found)
    }
}

fn condition_for(probed: Result<(), Unusable>) -> Condition {
    match probed {
        Ok(()) => {
            Condition::new(READY, true, ReasonCode::ClusterReady, "cluster is healthy and ready to accept workloads")
        }
        Err(Unusable::Fault(fault)) => Condition::new(READY, false, fault.reason, fault.message),
        Err(Unusable::Api(error @ (Error::Unauthorized(_) | Error::Refused { code: 403, .. }))) => {
            Condition::new(READY, false, ReasonCode::StatusCollectionFailed, error.to_string())
        }
        Err(error) => Condition::new(READY, false, ReasonCode::ClusterNotReachable, error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use fleetwake_runtime::members::Fault;

    use super::*;

    /// Each step is a second, what the probe found, and the reason that must then stand.
    fn check(steps: &[(u64, &'static str, &str)]) {
        let (mut health, start) = (Health::new(Duration::from_secs(30)), Instant::now());
        let mut current: Option<Condition> = None;
        for (second, found, reason) in steps {
            let probed = match *found {
                "up" => Ok(()),
                "down" => Err(Error::Unreachable("down".into()).into()),
                "busy" => Err(Error::Busy { address: String::new(), retry_after: Duration::ZERO }.into()),
                reason => Err(Unusable::Fault(Fault { reason: reason.into(), message: String::new() })),
            };
            current = health.judge(probed, current.as_ref(), start + Duration::from_secs(*second)).or(current);
            assert_eq!(current.as_ref().unwrap().reason, *reason, "at {second} s");
        }
    }

    const WELL: &str = "ClusterReady";
    const LOST: &str = "ClusterNotReachable";

    #[test]
    fn ready_flips_only_when_the_probes_keep_saying_so() {
        check(&[
            (0, "up", WELL),
            (2, "down", WELL),
            (31, "down", WELL),
            (32, "up", WELL),
            (34, "down", WELL),
            (63, "down", WELL),
            (64, "down", LOST),
            (66, "up", LOST),
            (70, "up", WELL),
        ]);
    }

    #[test]
    fn busy_member_stays_as_it_is() {
        check(&[(0, "up", WELL), (2, "down", WELL), (4, "busy", WELL), (99, "busy", WELL), (101, "down", WELL)]);
        check(&[(0, "WrongMember", "WrongMember"), (2, "busy", "WrongMember"), (99, "busy", "WrongMember")]);
    }

    #[test]
    fn wrong_member_shows_at_once_and_a_secret_may_be_replaced() {
        check(&[
            (0, "up", WELL),
            (2, "WrongMember", "WrongMember"),
            (4, "down", LOST),
            (6, "MemberIsHub", "MemberIsHub"),
        ]);
        let gone = "CredentialsMissing";
        check(&[(0, "up", WELL), (2, gone, WELL), (4, "up", WELL), (6, gone, WELL), (10, gone, gone)]);
    }
}
