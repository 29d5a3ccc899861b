//! What stays on a cluster that a binding leaves, because deleting it would lose data or repeat finished work.

use fleetwake_events::{Decision, Precondition, View, Write};
use fleetwake_interpreter::lifecycle::{self, carries_data, deletes_claims, holds_data};
use fleetwake_json::Value;
use fleetwake_schemas::{
    Binding, Condition, ReasonCode, Work,
    json::{self, Untyped},
    keys::{annotation, label},
    kind::is_custom,
};

use crate::{draft::Draft, runs, work};

/// On a binding, present only while true: a cluster that it has left still holds its copy.
pub const DATA_KEPT: &str = "DataKept";

const WHEN_SCALED: [&str; 3] = ["spec", "persistentVolumeClaimRetentionPolicy", "whenScaled"];

/// Whether the Work has to stay for as long as its template exists.
pub fn must_stay(work: &Work, view: &View, binding: &Binding) -> bool {
    let may_go = binding.metadata.is_set(annotation::DELETE_DATA);
    // A Work that is being left is not rendered again, so it may lack a label that the template has gained.
    runs::has_finished(work) || ((carries_data(work) || view.template.iter().any(holds_data)) && !may_go)
}

/// The Work as it stays behind. A StatefulSet gives up its pods, and anything else is no longer written.
pub fn kept(old: &Work) -> Work {
    let mut new = old.clone();
    new.metadata.annotate(annotation::KEPT, Some("true"));
    new.metadata.annotations.remove(annotation::DELETE_DATA);
    let is_stopping = old.is_kept() && !old.spec.suspend_dispatching;
    let may_stop = is_stopping || !(old.spec.preserve_resources_on_deletion || old.is_placeholder());
    let running = new.spec.workload.manifests.first_mut().filter(|it| may_stop && deletes_claims(it, "whenDeleted"));
    new.spec.suspend_dispatching = running.is_none();
    if let Some(stateful_set) = running {
        json::set(stateful_set, &["spec", "replicas"], 0);
        json::set(stateful_set, &WHEN_SCALED, "Retain");
    }
    new
}

/// Keeps a Work in a cluster that its binding has left.
pub fn keep(decision: &mut Decision, view: &View, binding: &Binding, old: &Work) {
    let mut new = kept(old);
    work::follow_binding(&mut new, view, binding);
    decision.note_on(old.cluster(), ReasonCode::DataKept, why(old));
    let why = "the copy stays on the cluster that its binding has left";
    decision.write(Write::update(old, &new, Precondition::Uid, why));
}

/// Whether a kept Work has no pods left to wait for.
pub fn has_stopped(work: &Work) -> bool {
    work.is_kept() && (work.spec.suspend_dispatching || lifecycle::has_no_old_pods(work))
}

/// Tells the executor that the policy asks for the data to go. Returns whether the Work may be deleted now.
pub fn permit_removal(decision: &mut Decision, old: &Work, binding: &Binding) -> bool {
    // Only the executor can tell whether a custom resource has claims.
    let may_carry_data = carries_data(old)
        || (old.manifest().is_some_and(is_custom) && binding.metadata.is_set(annotation::DELETE_DATA));
    if !may_carry_data || old.metadata.is_set(annotation::DELETE_DATA) {
        return true;
    }
    let mut new = old.clone();
    new.metadata.annotate(annotation::DELETE_DATA, Some("true"));
    decision.write(Write::update(old, &new, Precondition::Uid, "the policy asks for the data to be deleted"));
    false
}

/// Stops a StatefulSet from deleting the claims of replicas that only move to another cluster.
///
/// Its `whenScaled: Delete` is in force when a share shrinks by no more than the template did. After a move it stays
/// off until the next such scale-down, because the member reads it only as each pod ends.
pub fn spare_claims(draft: &mut Draft, binding: &Binding, old: Option<&Work>) {
    if !deletes_claims(&draft.manifest, "whenScaled") || binding.metadata.is_set(annotation::DELETE_DATA) {
        return;
    }
    let total = i64::from(binding.spec.replicas);
    draft.annotate_work(annotation::TOTAL_REPLICAS, &total.to_string());
    let Some((old, running)) = old.filter(|old| !old.is_kept()).and_then(|old| Some((old, old.manifest()?))) else {
        return;
    };
    let replicas = |manifest: &Value| manifest["spec"]["replicas"].as_i64().unwrap_or(1);
    let earlier_total = old.metadata.parsed::<i64>(annotation::TOTAL_REPLICAS);
    let (lost_here, lost_in_all) =
        (replicas(running) - replicas(&draft.manifest), earlier_total.unwrap_or(total) - total);
    let was_spared = earlier_total.is_some() && !deletes_claims(running, "whenScaled");
    if lost_here > lost_in_all.max(0) || (was_spared && lost_here <= 0) {
        json::set(&mut draft.manifest, &WHEN_SCALED, "Retain");
    }
}

/// Makes an older StatefulSet retain the claims that the newer one does, since scaling and deletion wait for no stage.
pub fn retain_claims_like(older: &mut Value, newer: &Value) {
    for when in ["whenScaled", "whenDeleted"] {
        if deletes_claims(older, when) && !deletes_claims(newer, when) {
            json::set(older, &["spec", "persistentVolumeClaimRetentionPolicy", when], "Retain");
        }
    }
}

/// Whether a rollback may take away an object that the release has added.
///
/// Nobody is asked before a rollback, and an operator may drop a whole database along with its custom resource.
pub fn may_be_withdrawn(object: &Value) -> bool {
    let is_understood = !is_custom(object) || object.label(label::HOLDS_DATA) == Some("false");
    is_understood && !holds_data(object) && !lifecycle::runs_to_completion(object)
}

/// The condition that names the clusters with a kept copy, if there are any.
pub fn condition(view: &View, binding: &Binding) -> Option<Condition> {
    let kept = work::bound(view).filter(|work| work.is_kept() && !binding.spec.wants(work.cluster()));
    let mut clusters: Vec<_> = kept.map(Work::cluster).collect();
    clusters.dedup();
    (!clusters.is_empty()).then(|| {
        let message = format!("a copy stays on {} until the template is deleted", clusters.join(", "));
        Condition::new(DATA_KEPT, true, ReasonCode::ClusterLeft, message)
    })
}

/// Why a Work stays, and what ends that.
pub fn why(work: &Work) -> String {
    let kind = work.manifest().map_or("copy", Untyped::kind);
    if runs::has_finished(work) {
        return format!("the {kind} has finished here, and stays until its template is deleted");
    }
    format!(
        "the {kind} holds data, so it stays until its template is deleted or the policy has the annotation {}: \"true\"",
        annotation::DELETE_DATA
    )
}
