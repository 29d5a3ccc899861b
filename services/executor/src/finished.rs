//! Remembering that a Job or a run-once Pod has finished, so that no repair runs it again.

use std::task::Poll;

use fleetwake_interpreter::{
    Interpreter,
    lifecycle::{has_finished, runs_to_completion},
};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{Reference, Work, binding::Health, condition, json::Untyped, keys::annotation};
use serde::{Deserialize, Serialize};

use crate::{manifest, step::Step};

/// All annotations of a Work together may take 256 KiB, and a Pod's status holds its containers' termination messages.
const MAX_STATUS_BYTES: usize = 32 * 1024;

/// How a copy ended.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub status: Option<Value>,
    pub health: Health,
}

/// The run, if the copy has finished and is gone or going. `Pending` while that is being noted on the Work.
pub fn departed(step: &mut Step, work: &Work, manifest: &Value, interpreter: &Interpreter) -> Poll<Option<Run>> {
    if !runs_to_completion(manifest) {
        return Poll::Ready(None);
    }
    // Another controller's Work may hold several manifests, and then only its status records which have finished.
    let is_alone = work.spec.workload.manifests.len() == 1;
    let recorded: Option<Run> = work.metadata.parsed(annotation::FINISHED).filter(|_| is_alone);
    let (copy, reported) = (step.watched_copy(manifest), reported(work, manifest));
    let is_there = copy.is_some_and(|copy| !copy.is_terminating());
    let was_applied = condition::is_true(&work.status.conditions, condition::APPLIED);
    // A kubelet gives every deleted Pod a final phase. One that an earlier Work deleted was stopped, and has not finished.
    let was_stopped = |copy: &Value| copy.kind() == "Pod" && copy.is_terminating() && !was_applied;
    let copy = copy.or_else(|| last_state(step, manifest, was_applied)).filter(|copy| !was_stopped(copy));
    let seen = copy.filter(|copy| has_finished(&copy["status"]) && !manifest::is_of_another_template(manifest, copy));
    let seen = seen.map(|copy| Run {
        status: interpreter.reflect_status(copy).ok().flatten(),
        health: interpreter.health(copy).unwrap_or(Health::Unknown),
    });
    // A copy that finished before anyone kept this record costs no write while it stays.
    if is_there && (seen.is_none() || (recorded.is_none() && reported.is_some())) {
        return Poll::Ready(None);
    }
    let Some(run) = seen.or(reported).or_else(|| recorded.clone()) else { return Poll::Ready(None) };
    let brief = run.clone().abridged();
    if is_alone && recorded.as_ref() != Some(&brief) && !step.is_refused(work) {
        step.record(work, annotation::FINISHED, &brief, "the copy has finished, and must not run again");
        return Poll::Pending;
    }
    Poll::Ready((!is_there).then_some(run))
}

/// The copy as it was when the member removed it, which may have been before any decision saw it end.
fn last_state<'a>(step: &Step<'a>, manifest: &Value, was_applied: bool) -> Option<&'a Value> {
    // Without a template's UID, only a report tells this Work's copy from that of an earlier Work.
    let is_attributable = manifest.annotation(annotation::TEMPLATE_UID).is_some() || was_applied;
    let mut removed = step.view.removed_copies.iter().map(|copy| &copy.object);
    removed.find(|copy| is_attributable && Reference::of(copy) == Reference::of(manifest))
}

fn reported(work: &Work, manifest: &Value) -> Option<Run> {
    let entry = work.status.manifest_statuses.iter().find(|entry| {
        let about = &entry.identifier;
        (about.kind.as_str(), about.namespace.as_str(), about.name.as_str())
            == (manifest.kind(), manifest.meta("namespace"), manifest.meta("name"))
    })?;
    let status = entry.status.clone().filter(has_finished)?;
    Some(Run { status: Some(status), health: entry.health.unwrap_or(Health::Unknown) })
}

impl Run {
    fn abridged(mut self) -> Self {
        if let Some(status) = self.status.as_mut().filter(|status| status.to_string().len() > MAX_STATUS_BYTES) {
            *status = json!({"phase": status["phase"], "conditions": status["conditions"]});
        }
        self
    }
}
