//! The aggregator's part of a binding's status: `aggregatedStatus`, `FullyApplied` and `Aggregated`.

use fleetwake_events::{Precondition, Write};
use fleetwake_schemas::{
    Condition, ReasonCode,
    binding::ClusterReport,
    condition::{self, FULLY_APPLIED},
};
use jiff::Timestamp;

use crate::{
    abridging::MAX_BYTES,
    picture::{Picture, unknown},
};

// Karmada's wording, so that a binding that it aggregated needs no write.
const ALL_APPLIED: &str = "All works have been successfully applied";
const NOT_ALL_APPLIED: &str = "Failed to apply all works, see status.aggregatedStatus for details";

/// Present, and false, only while the template's status cannot be worked out.
const AGGREGATED: &str = "Aggregated";
/// Present, and true, only while `aggregatedStatus` leaves out some of what the copies report.
const ABRIDGED: &str = "StatusAbridged";

pub(crate) fn update(picture: &Picture, failure: Option<&str>, now: Timestamp) -> Option<Write> {
    let before = picture.binding;
    let mut after = before.clone();
    after.report_first_placement(now);
    let is_abridged;
    (after.status.aggregated_status, is_abridged) = picture.reports();
    let mut verdict = fully_applied(picture, &after.status.aggregated_status);
    // These entries tell objects that must outlast a copy's pods, such as a Service, that the pods may still run.
    let reports = &mut after.status.aggregated_status;
    reports.extend(picture.leaving.iter().map(|cluster| unknown(cluster)));
    reports.sort_by(|a, b| a.cluster_name.cmp(&b.cluster_name));
    // The scheduler ends a move on this: it says that the health in the list is about the new shares.
    if before.is_moving() && has_rendered_shares(picture) {
        verdict = verdict.at_generation(before.metadata.generation);
    }
    let failed = failure.map(|message| Condition::new(AGGREGATED, false, ReasonCode::AggregationFailed, message));
    let abridged = is_abridged.then(|| {
        let message = format!("the copies report more than {} KiB; their Works have all of it", MAX_BYTES >> 10);
        Condition::new(ABRIDGED, true, ReasonCode::TooLarge, message)
    });
    for (kind, wanted) in [(FULLY_APPLIED, Some(verdict)), (AGGREGATED, failed), (ABRIDGED, abridged)] {
        condition::set_or_clear(&mut after.status.conditions, kind, wanted, now);
    }
    // A patch replaces the list whole, and other services own entries of it.
    let precondition =
        if after.status.conditions == before.status.conditions { Precondition::Uid } else { Precondition::Version };
    Write::update_status(before, &after, precondition, "report the state of its copies")
}

fn fully_applied(picture: &Picture, reports: &[ClusterReport]) -> Condition {
    if !picture.copies.is_empty() && picture.copies.iter().all(|copy| copy.report.applied) {
        return Condition::new(FULLY_APPLIED, true, ReasonCode::FullyAppliedSuccess, ALL_APPLIED);
    }
    let stored = &picture.binding.status;
    let is_inherited = stored.aggregated_status == reports
        && condition::find(&stored.conditions, FULLY_APPLIED).is_some_and(|old| old.message == NOT_ALL_APPLIED);
    let refused = reports.iter().filter(|report| !report.applied_message.is_empty());
    let refusals: Vec<_> = refused.map(|it| format!("{}: {}", it.cluster_name, it.applied_message)).collect();
    let message = if refusals.is_empty() || is_inherited { NOT_ALL_APPLIED.to_owned() } else { refusals.join("; ") };
    Condition::new(FULLY_APPLIED, false, ReasonCode::FullyAppliedFailed, message)
}

fn has_rendered_shares(picture: &Picture) -> bool {
    let scheduled = &picture.binding.spec.clusters;
    let mut behind = picture.staying().filter(|copy| !copy.has_share);
    !behind.any(|copy| scheduled.iter().any(|target| target.name == copy.report.cluster_name))
}
