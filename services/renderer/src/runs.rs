//! Jobs, and Pods that end: each runs once for each time that its template was created.

use fleetwake_events::{Decision, Live, Target, View};
use fleetwake_interpreter::lifecycle::{self, runs_to_completion};
use fleetwake_schemas::{Binding, Work, json::Untyped, keys::annotation, run::Finished};
use serde_json::Value;

use crate::{removal, work};

/// On a frozen Work that a restored binding has adopted: the UID that its template has since the restore.
pub const RESTORED_AS: &str = "fleetwake.io/restored-as";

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
    let Some(manifest) = work.manifest().filter(|manifest| runs_to_completion(manifest)) else { return false };
    let source = work.metadata.annotation(RESTORED_AS).or(manifest.annotation(annotation::TEMPLATE_UID));
    let renderer = work.metadata.annotation(annotation::BINDING_UID);
    source.is_some_and(|uid| uid != template.meta("uid"))
        && (removal::is_witness(work) || view.bindings.iter().any(|binding| renderer == Some(&binding.metadata.uid)))
}

/// Deletes the Works of an earlier run. Says whether there are any, since none may be rendered for the new one.
pub fn end_earlier(decision: &mut Decision, view: &View, template: &Value) -> bool {
    let earlier: Vec<_> = work::bound(view).filter(|work| is_of_earlier_run(work, view, template)).collect();
    for work in &earlier {
        // It may be the view's template that is the earlier one.
        if let Live::Present(live) = decision.read(view, Target::of(template))
            && is_of_earlier_run(work, view, live)
        {
            removal::delete(decision, work, CREATED_AGAIN);
        }
    }
    !earlier.is_empty()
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

/// Records that a Work which is not of an earlier run is this template's, whichever UID its manifest names.
pub fn attribute(work: &mut Work, template: &Value) {
    let source = work.manifest().and_then(|manifest| manifest.annotation(annotation::TEMPLATE_UID));
    if runs_to_completion(template) && source != Some(template.meta("uid")) {
        work.metadata.annotate(RESTORED_AS, Some(template.meta("uid")));
    }
}
