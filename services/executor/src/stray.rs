//! A copy that was kept for a new Work, when its binding left the cluster before that Work was written.

use std::task::{Poll, ready};

use fleetwake_events::{Guard, Target, Write, address::is_foreign_work};
use fleetwake_schemas::{
    condition::{self, SCHEDULED},
    json::Untyped,
    keys::annotation,
    kind, names,
};
use serde_json::Value;

use crate::{demand, manifest::Stamp, step::Step};

/// How often to ask while the Work is still to come. A binding's changes do not wake the executor.
const POLL_SECONDS: i64 = 5;

/// Deletes a copy without a Work, but only if the very template that it came from is now placed on other clusters.
pub fn decide(step: &mut Step, copy: &Value) -> Poll<()> {
    let view = step.view;
    let target = step.target_of(copy);
    let is_ours = Stamp::on(copy).is_some() && !is_foreign_work(&view.key) && !view.key.is_namespace();
    let is_reachable = step.known_cluster().is_some_and(|it| !it.is_lost() && !it.metadata.is_terminating());
    if !is_ours || !is_reachable || copy.is_terminating() || view.refusals.contains_key(&target) {
        return Poll::Ready(());
    }
    let Some(work) = copy.annotation(annotation::WORK_NAME).filter(|name| names::is_object_name(name)) else {
        return Poll::Ready(());
    };
    // A template that is absent, or has another UID, may be part of a restore.
    let template = ready!(step.read(view.template_target(copy.api_version())));
    if template.is_none_or(|template| copy.annotation(annotation::TEMPLATE_UID) != Some(template.meta("uid"))) {
        return Poll::Ready(());
    }
    let Some(binding) = ready!(demand::binding(step, None)) else { return Poll::Ready(()) };
    let (spec, status) = (&binding.spec, &binding.status);
    if spec.placement.is_none() || spec.preserve_resources_on_deletion {
        return Poll::Ready(());
    }
    let is_placed = !spec.clusters.is_empty()
        && status.scheduler_observed_generation == binding.metadata.generation
        && condition::is_true(&status.conditions, SCHEDULED);
    if !is_placed || spec.wants(step.cluster) {
        step.look_again_in(POLL_SECONDS);
        return Poll::Ready(());
    }
    let work = Target::hub(kind::WORK, &names::execution_namespace(step.cluster), work);
    if ready!(step.read(work)).is_none() {
        let why = "it has no Work, and its binding is scheduled to other clusters";
        step.note("Deleting", format!("{target} is deleted, because {why}"));
        step.write(Write { target, ..Write::delete(copy, Guard::Uid, why) });
    }
    Poll::Ready(())
}
