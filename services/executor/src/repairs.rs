//! Slowing the repair of a copy that someone on the member keeps changing or deleting.

use std::task::Poll;

use fleetwake_events::Target;
use fleetwake_json::Value;
use fleetwake_schemas::{
    ReasonCode, Time, Work,
    condition::{self, Truth},
    keys::annotation,
    protocol::Age,
};
use serde::{Deserialize, Serialize};

use crate::{
    fields,
    outcome::{Failure, Gap},
    step::{Step, UNWATCHED_SECONDS},
};

/// One repair undoes a person's mistake, and a second their retry. A third means that a controller contests the copy.
const CONTESTED_FROM: u32 = 3;
/// A copy is no longer contested once a repair has lasted this long, so that its status does not flap.
const STANDING_SECONDS: i64 = 3;

/// The repairs of one generation of a Work that followed each other closely.
#[derive(Serialize, Deserialize)]
pub struct Streak {
    generation: i64,
    count: u32,
    last: Time,
}

impl Streak {
    /// The Work's streak, unless a new manifest or a long time without repairs has ended it.
    pub fn of(step: &Step, work: &Work) -> Option<Self> {
        work.metadata.parsed(annotation::REPAIRS).filter(|streak: &Self| {
            streak.generation == work.metadata.generation
                && step.ctx.now.duration_since(streak.last.0).as_secs().abs() < 4 * UNWATCHED_SECONDS
        })
    }

    /// Whether the pause between repairs is still growing. After that, a contested copy causes no more Events.
    pub fn is_a_new_fight(&self) -> bool {
        self.pause() < UNWATCHED_SECONDS
    }

    /// The seconds between the last repair and the next.
    fn pause(&self) -> i64 {
        2_i64.saturating_pow(self.count.saturating_sub(1)).min(UNWATCHED_SECONDS)
    }

    /// Whether less than this long has passed since the last repair. If so, the key is enqueued when it has.
    fn is_within(&self, seconds: i64, step: &mut Step) -> bool {
        step.decision.waits_until(self.last.plus_seconds(seconds), step.ctx.now)
    }
}

/// Lets a write through and counts it, if it is a repair. Each one waits twice as long as the last.
///
/// While it waits, the answer is `Pending`, or the failure to report if the copy is contested.
pub fn admit(step: &mut Step, work: &Work, target: &Target, gap: &Gap, copy: Option<&Value>) -> Poll<Option<Failure>> {
    if !is_repair(step, work, gap) {
        return Poll::Ready(None);
    }
    let streak = Streak::of(step, work);
    let count = streak.as_ref().map_or(0, |streak| streak.count);
    if !streak.is_some_and(|streak| streak.is_within(streak.pause(), step)) {
        let next =
            Streak { generation: work.metadata.generation, count: count.saturating_add(1), last: step.ctx.now.into() };
        step.record(work, annotation::REPAIRS, &next, "count the repair, so that repeated repairs slow down");
        return Poll::Ready(None);
    }
    if count < CONTESTED_FROM {
        let (code, why) = gap.describe(target);
        step.note(code, format!("{why}; it was only just repaired, so the next repair waits a moment"));
        return Poll::Pending;
    }
    let deed = match (gap, copy) {
        (Gap::Drifted(field), Some(copy)) => match fields::manager_of(copy, &format!(".{field}")) {
            Some(manager) => format!("the field manager {manager:?} keeps changing {field} of"),
            None => format!("someone keeps removing {field} from"),
        },
        (_, Some(_)) => "someone keeps removing or changing Fleetwake's label or annotations on".to_owned(),
        _ => "someone keeps deleting".to_owned(),
    };
    let message = format!("{}: {deed} {target}, so repairs are slowed", ReasonCode::Contested);
    Poll::Ready(Some(Failure::lasting(ReasonCode::Contested, message)))
}

/// Whether closing this gap undoes what someone did on the member.
fn is_repair(step: &Step, work: &Work, gap: &Gap) -> bool {
    let applied = condition::find(&work.status.conditions, condition::APPLIED);
    // A write that keeps being refused is backed off like any other failure.
    let is_failing = applied.is_some_and(|applied| {
        applied.status != Truth::True && ![ReasonCode::Contested, ReasonCode::Terminating].contains(&applied.reason)
    });
    !is_failing
        && match gap {
            Gap::Drifted(_) => true,
            Gap::Missing => step.view.has_lost_copy || work.is_reported(),
            // This very manifest was delivered, so the copy has lost the marks that say so.
            Gap::Outdated | Gap::Unmanaged => work.report_age() == Age::Current,
        }
}

/// Whether a contested copy, now in sync, was repaired too recently to say that the fight is over.
pub fn is_on_probation(step: &mut Step, work: &Work) -> bool {
    condition::find(&work.status.conditions, condition::APPLIED).is_some_and(|it| it.reason == ReasonCode::Contested)
        && Streak::of(step, work).is_some_and(|streak| streak.is_within(STANDING_SECONDS, step))
}
