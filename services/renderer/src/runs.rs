//! Jobs, and Pods that end: each runs once for each time that its template was created.

use fleetwake_events::{Decision, Target, View};
use fleetwake_interpreter::lifecycle::{self, runs_to_completion};
use fleetwake_json::Value;
use fleetwake_schemas::{Binding, Meta, Work, binding::TargetCluster, json::Untyped, keys::annotation, run::Finished};

use crate::work;

/// Why the Work of an earlier run is deleted.
pub const CREATED_AGAIN: &str = "the template was created again, so it runs again";

/// Whether the Work's copy has done its work, well or badly.
pub fn has_finished(work: &Work) -> bool {
    work.manifest().is_some_and(runs_to_completion) && work.reported_status().is_some_and(lifecycle::has_finished)
}

/// Whether the Work is for a template that was deleted and then created again as this one.
///
/// A restore changes the template's UID too. But it also replaces the binding and the Work, whereas after a deletion
/// one of them has seen both templates.
pub fn is_of_earlier_run(work: &Work, view: &View, template: &Value) -> bool {
    let source = work.metadata.annotation(annotation::RESTORED_AS).or(work.template_uid());
    let renderer = work.binding_uid();
    work.manifest().is_some_and(runs_to_completion)
        && source.is_some_and(|uid| uid != template.meta("uid"))
        && (work::has_seen_template(work)
            || view.bindings.iter().any(|binding| renderer == Some(&binding.metadata.uid)))
}

/// Deletes the Works of an earlier run. Says whether there are any, since none may be rendered for the new one.
pub fn end_earlier(decision: &mut Decision, view: &View, template: &Value) -> bool {
    let earlier: Vec<_> = work::bound(view).filter(|work| is_of_earlier_run(work, view, template)).collect();
    earlier.iter().for_each(|work| work::delete(decision, work, CREATED_AGAIN));
    !earlier.is_empty()
}

/// Whether Works pass to another run or binding, and live reads have yet to confirm them, the binding and the template.
///
/// A view that shows one of them from before a restore and another from after it mistakes a restore for a new run, or
/// a new run for a restore.
pub fn is_in_doubt(decision: &mut Decision, view: &View, binding: &Binding, template: &Value) -> bool {
    let changes_hands = |work: &&Work| is_of_earlier_run(work, view, template) || work.is_from_other_binding(binding);
    let works: Vec<_> = work::bound(view).filter(|work| runs_to_completion(template) && changes_hands(work)).collect();
    if works.is_empty() {
        return false;
    }
    let of_template = Meta::of(template);
    let of_works = works.into_iter().map(|work| (Target::of_work(work), &work.metadata));
    let sources = [(Target::of(template), &of_template), (Target::of_binding(binding), &binding.metadata)];
    let differs = |(target, seen): &(Target, &Meta)| {
        decision.read(view, target.clone()).present().is_none_or(|live| {
            live.meta("uid") != seen.uid
                || live.annotation(annotation::BINDING_UID) != seen.annotation(annotation::BINDING_UID)
        })
    };
    // Counting them all sends the reads together.
    of_works.chain(sources).filter(differs).count() > 0
}

/// The clusters that are to get a part of a divided Job's completions, and have no Work for it yet.
pub fn unrendered(view: &View, binding: &Binding, template: &Value) -> Vec<TargetCluster> {
    let (spec, finished) = (&binding.spec, Finished::of(binding).clusters);
    // During a move, the copy that is being replaced still has those completions.
    let has_parts = runs_to_completion(template) && spec.is_divided() && spec.graceful_eviction_tasks.is_empty();
    let has_work = |cluster: &str| {
        work::bound(view).any(|work| work.cluster() == cluster && !is_of_earlier_run(work, view, template))
    };
    let waits = |target: &&TargetCluster| has_parts && !has_work(&target.name) && !finished.contains_key(&target.name);
    spec.clusters.iter().filter(waits).cloned().collect()
}

/// Whether a copy that the cluster does not have yet would repeat work that is done.
///
/// Its Work is then suspended rather than left out, so that a copy which is there after all is still accounted for.
pub fn would_repeat(view: &View, binding: &Binding, template: &Value, cluster: &str, is_share: bool) -> bool {
    if !runs_to_completion(template) || view.work_in(cluster).is_some_and(|old| !old.spec.suspend_dispatching) {
        return false;
    }
    let has_moved = |work: &Work| binding.spec.clusters.iter().all(|target| target.name != work.cluster());
    lifecycle::has_finished(&template["status"])
        || Finished::of(binding).clusters.contains_key(cluster)
        || (!is_share && work::bound(view).any(|work| has_finished(work) && has_moved(work)))
}
