//! A Job, or a Pod that ends: which copies have finished, remembered for when their Works no longer say so.

use fleetwake_events::{Decision, Live, Precondition, Target, View, Write};
use fleetwake_interpreter::lifecycle::{has_failed, has_finished};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    Binding, ReasonCode, Work,
    condition::{self, APPLIED},
    json::{Untyped, to_json},
    keys::annotation,
    kind,
    run::{Ending, Finished, RunId},
};

/// What the binding remembers of this template's run, and what the Works add to it.
pub(crate) fn finished(binding: &Binding, template: &Value, works: &[Work]) -> Finished {
    let mut clusters = if is_bound(binding, template) { Finished::of(binding).clusters } else { Default::default() };
    let current =
        |work: &&Work| !work.metadata.is_terminating() && reports_its_own_copy(work) && work.may_be_from(template);
    for work in works.iter().filter(current) {
        if let Some(status) = work.reported_status().filter(|status| has_finished(status)) {
            let is_failure = |it: &Value| it["status"] == "True" && it["type"] == "FailureTarget";
            clusters.entry(work.cluster().to_owned()).or_insert(Ending {
                failed: has_failed(status) || status["conditions"].items().iter().any(is_failure),
                succeeded: status["succeeded"].as_i64().unwrap_or(0),
                completions: completions(work),
            });
        }
    }
    Finished { run: RunId::of(binding), clusters }
}

/// Whether the Work's status is that of the copy it made, which runs on while an update is refused or held back.
fn reports_its_own_copy(work: &Work) -> bool {
    let Some(applied) = condition::find(&work.status.conditions, APPLIED) else { return false };
    // A suspended Work also shows what an earlier run has left, but the executor notes only this run's end on it.
    let is_certain =
        applied.reason != ReasonCode::SuspendDispatching || work.metadata.annotation(annotation::FINISHED).is_some();
    work.is_applied() || (is_certain && !work.is_kept())
}

/// Records the finished copies on the binding, where the scheduler reads them.
pub(crate) fn record(binding: &Binding, template: &Value, finished: &Finished) -> Option<Write> {
    let text = (!finished.clusters.is_empty()).then(|| to_json(finished).to_string());
    if binding.metadata.annotation(annotation::FINISHED) == text.as_deref() || !is_bound(binding, template) {
        return None;
    }
    let mut after = binding.clone();
    after.metadata.annotate(annotation::FINISHED, text);
    Write::update(binding, &after, Precondition::Uid, "remember where it has finished")
}

/// Whether a record may name the binding's run. One that pairs a restored binding with the template from before the
/// restore would later read as an earlier run's, so the hub is asked first.
pub(crate) fn is_confirmed(decision: &mut Decision, view: &View, binding: &Binding) -> bool {
    let is_same = |template: &Value| matches!(decision.read(view, Target::of(template)), Live::Present(live) if is_bound(binding, live));
    Finished::of(binding).run == RunId::of(binding) || view.template.as_ref().is_some_and(is_same)
}

/// Whether the run is of a custom kind. Its status cannot be made up from an ending, and its operator may run it again.
pub(crate) fn is_custom(template: &Value) -> bool {
    !kind::is_built_in(kind::group_of(template.api_version()))
}

/// The status that a copy with this ending had.
pub(crate) fn status(ending: Ending, template: &Value) -> Value {
    if template.kind() == "Pod" {
        return json!({"phase": if ending.failed { "Failed" } else { "Succeeded" }});
    }
    let outcome = if ending.failed { "Failed" } else { "Complete" };
    json!({"succeeded": ending.succeeded, "conditions": [{"type": outcome, "status": "True"}]})
}

pub(crate) fn completions(work: &Work) -> Option<i64> {
    work.manifest()?["spec"]["completions"].as_i64()
}

/// Whether the detector has brought the binding to this template. Until then nothing tells a restore from a new run.
fn is_bound(binding: &Binding, template: &Value) -> bool {
    let uid = &binding.spec.resource.uid;
    uid.is_empty() || uid == template.meta("uid")
}
