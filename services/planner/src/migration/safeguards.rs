//! What Fleetwake keeps or holds on members by default, and Karmada would not.

use fleetwake_interpreter::lifecycle;
use fleetwake_json::Value;
use fleetwake_schemas::{
    Binding, ReasonCode, Work,
    json::Untyped,
    keys::{RETAINED_REPLICAS, annotation, label},
    placement::Placement,
};

use super::{Finding, rehearsal::Rehearsal};
use crate::outcome::key_title;

/// The counts that are divided as replicas are.
const BUDGETS: [&str; 5] = [
    "/spec/strategy/rollingUpdate/maxUnavailable",
    "/spec/strategy/rollingUpdate/maxSurge",
    "/spec/updateStrategy/rollingUpdate/maxUnavailable",
    "/spec/maxUnavailable",
    "/spec/minAvailable",
];

pub fn findings(rehearsal: &Rehearsal) -> Vec<Finding> {
    let mut found = Vec::new();
    for (key, reason) in rehearsal.reasons.iter().filter(|(_, reason)| reason.code == ReasonCode::StillInUse) {
        let cluster = reason.cluster.as_deref().unwrap_or_default();
        let message = format!("Karmada would delete it from {cluster}, where {}", reason.message);
        found.push(Finding::blocker(ReasonCode::StillInUse, key_title(key), message));
    }
    for (key, outcome) in &rehearsal.outcomes {
        let (object, binding) = (key_title(key), outcome.binding());
        let works = outcome.works.values().filter_map(|entry| entry.whole.object::<Work>().ok());
        found.extend(works.filter_map(|work| of_work(&object, &work, binding.as_ref())));
        let template = outcome.template.as_ref().and_then(|entry| entry.object());
        if binding.zip(template).is_some_and(|(binding, template)| has_divided_budget(&binding, &template)) {
            let message = "Karmada would give each cluster the whole budget, in place of its share";
            found.push(Finding::note(ReasonCode::BudgetMultiplied, &object, message));
        }
    }
    found
}

fn of_work(object: &str, work: &Work, binding: Option<&Binding>) -> Option<Finding> {
    let (cluster, manifest) = (work.cluster(), work.manifest()?);
    let is_autoscaled = work.reported_status().is_some_and(|status| !status[RETAINED_REPLICAS].is_null());
    if work.is_kept() {
        let loses_data = lifecycle::holds_data(manifest) && !work.spec.preserve_resources_on_deletion;
        let message = format!("Karmada would delete the Work that keeps its copy on {cluster}");
        Some(Finding { blocks: loses_data, ..Finding::note(ReasonCode::KeptData, object, message) })
    } else if work.spec.suspend_dispatching && binding.is_some_and(|binding| !binding.spec.suspends(cluster)) {
        let message = format!("Karmada would send {cluster} what Fleetwake holds back from it");
        Some(Finding::blocker(ReasonCode::HeldBack, object, message))
    } else if is_autoscaled && manifest.label(label::RETAIN_REPLICAS) != Some("true") {
        let key = label::RETAIN_REPLICAS;
        let message = format!("Karmada would undo the autoscaler's count on {cluster}; add the label {key}=true");
        Some(Finding::blocker(ReasonCode::ReplicasReset, object, message))
    } else {
        None
    }
}

fn has_divided_budget(binding: &Binding, template: &Value) -> bool {
    let spec = &binding.spec;
    let is_divided = binding.metadata.annotation(annotation::POD_SHARES).is_some()
        || (spec.is_workload() && spec.placement.as_ref().is_some_and(Placement::is_divided));
    let is_count = |pointer: &&str| template.pointer(pointer).and_then(Value::as_i64).is_some_and(|count| count > 0);
    is_divided && spec.clusters.len() > 1 && BUDGETS.iter().any(is_count)
}
