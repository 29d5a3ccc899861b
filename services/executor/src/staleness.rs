//! Keeps an outdated Work from being acted on: one from an older log, a restored hub, or a replica that was frozen.

use std::task::{Poll, ready};

use fleetwake_events::{Precondition, Write, address::is_foreign_work};
use fleetwake_interpreter::lifecycle::holds_data;
use fleetwake_json::Value;
use fleetwake_schemas::{
    ReasonCode, Time, Work,
    condition::{self, APPLIED, Truth},
    json::Untyped,
    keys::annotation,
};
use serde::Deserialize;

use crate::{
    demand::{self, Demand},
    fields,
    manifest::{self, Stamp},
    step::{Step, UNWATCHED_SECONDS},
};

/// No replica takes over from another in less than a second, and both times are cut to whole seconds.
const LATE_SECONDS: i64 = 2;

/// Ready once nothing suggests that this apply would roll a copy back or revive one. It reads the hub only if in doubt.
pub fn rule_out(step: &mut Step, work: &Work, manifest: &Value, stamp: Stamp, copy: Option<&Value>) -> Poll<()> {
    let is_in_doubt = match copy {
        Some(copy) => {
            Stamp::on(copy).is_some_and(|held| held.generation > stamp.generation && held.digest != stamp.digest)
        }
        // The copy may be gone because its Work is.
        None => condition::is_true(&work.status.conditions, APPLIED),
    };
    if is_in_doubt || step.view.is_replayed {
        ready!(step.confirm(work));
    }
    let is_current = match copy.filter(|copy| manifest::is_managed(copy)) {
        _ if is_foreign_work(&step.view.key) => true,
        Some(copy) if manifest::is_of_another_template(manifest, copy) => {
            let template = ready!(step.read(step.view.template_target(manifest.api_version())));
            template.is_some_and(|it| {
                !it.is_terminating() && copy.annotation(annotation::TEMPLATE_UID) != Some(it.meta("uid"))
            })
        }
        None if arrived_late(work) => match ready!(demand::of(step, work)) {
            Demand::Wanted(_) => true,
            Demand::Deleted(..) => {
                step.write(Write::delete(work, Precondition::Uid, "it was created after its template had gone"));
                false
            }
            Demand::Moved(_) | Demand::Rerun => false,
        },
        _ => true,
    };
    if is_current {
        return Poll::Ready(());
    }
    step.note(ReasonCode::StaleWork, "the Work does not follow the hub's template, so it is not applied");
    step.look_again_in(UNWATCHED_SECONDS);
    Poll::Pending
}

/// Whether a copy was made from a later template than a deleted Work knows of, as when the hub has been restored.
///
/// A copy of an earlier template, which the Work never got to update, is still that Work's to remove.
pub fn is_newer(work: &Work, manifest: &Value, copy: &Value) -> bool {
    if !manifest::is_of_another_template(manifest, copy) {
        return false;
    }
    // Deleting a Work raises its generation by one.
    let was_delivered = condition::find(&work.status.conditions, APPLIED).is_some_and(|applied| {
        applied.status == Truth::True && applied.observed_generation == Some(work.metadata.generation - 1)
    });
    let times = [&copy["metadata"]["creationTimestamp"], fields::applied_at(copy)];
    let written = times.into_iter().filter_map(|time| Time::deserialize(time).ok()).max();
    let deleted = work.metadata.deletion_timestamp;
    (was_delivered && !work.is_kept()) || written > deleted || (written == deleted && holds_data(copy))
}

fn arrived_late(work: &Work) -> bool {
    let sent = work.metadata.annotation(annotation::SENT_AT).and_then(|time| time.parse().ok()).map(Time);
    let times = sent.zip(work.metadata.creation_timestamp);
    !work.is_reported() && times.is_some_and(|(sent, made)| made.0 >= sent.plus_seconds(LATE_SECONDS))
}
