//! A Work's status, in one write.

use fleetwake_events::{
    KubeEvent, Pace, Target, Write, address::is_foreign_work, redaction::script_words, semantic::same,
};
use fleetwake_interpreter::{Interpreter, lifecycle::runs_to_completion};
use fleetwake_json::Value;
use fleetwake_schemas::{
    Condition, Kind, ReasonCode, Work,
    binding::Health,
    condition::{self, APPLIED, DISPATCHING, Truth},
    json::{self, Untyped, to_json},
    keys::{RETAINED_REPLICAS, annotation},
    kind,
    work::{ManifestIdentifier, ManifestStatus, WorkStatus},
};

use crate::{
    manifest,
    outcome::{Failure, Gap, Outcome},
    repairs::Streak,
    replicas,
    step::Step,
};

/// On a Work, present only while false: the status and health of its copies can be read.
const INTERPRETED: &str = "Interpreted";

/// Brings the status in line with the outcomes, of which there is one for each manifest.
pub fn decide(step: &mut Step, work: &Work, outcomes: &[Outcome], interpreter: &Interpreter) {
    let (old, now) = (condition::find(&work.status.conditions, APPLIED), step.ctx.now);
    let failures =
        outcomes.iter().filter_map(|it| if let Outcome::Failed(failure) = it { Some(failure) } else { None });
    let failures: Vec<_> = failures.collect();
    let mut status = work.status.clone();
    let manifests = work.spec.workload.manifests.iter().zip(outcomes).enumerate();
    let earlier_reasons = step.decision.reasons.len();
    status.manifest_statuses = manifests
        .map(|(ordinal, (manifest, outcome))| manifest_status(step, work, ordinal, manifest, outcome, interpreter))
        .collect();
    let why = step.decision.reasons[earlier_reasons..].iter().find(|it| it.code == ReasonCode::InterpretFailed);
    let failed = why.map(|why| Condition::new(INTERPRETED, false, ReasonCode::InterpretFailed, &why.message));
    condition::set_or_clear(&mut status.conditions, INTERPRETED, failed, now);
    condition::set(&mut status.conditions, dispatching(work), now);
    let applied = applied(step, work, outcomes, &failures);
    let says_nothing = |it: &Outcome| matches!(it, Outcome::Failed(_) | Outcome::Held(None, _) | Outcome::Kept(None));
    if outcomes.iter().all(says_nothing) && work.status.manifest_statuses.is_empty() {
        status.manifest_statuses.clear();
    }
    if let Some(applied) = applied.clone() {
        condition::set(&mut status.conditions, applied, now);
    }
    // Karmada records no generation. Adding it is not worth a write, except in another controller's Work: nothing else
    // would show a later edit that only removes a field.
    // A staged Work needs it too, or the health of its last manifest would open the gate for the next.
    let is_staged = work.metadata.label(fleetwake_schemas::keys::label::ROLLOUT).is_some();
    let is_implied =
        !is_staged && !is_foreign_work(&step.view.key) && old.is_some_and(|old| old.observed_generation.is_none());
    let mut compared = status.clone();
    for condition in compared.conditions.iter_mut().filter(|condition| is_implied && condition.r#type == APPLIED) {
        condition.observed_generation.take_if(|seen| *seen == work.metadata.generation);
    }
    if same(&to_json(&work.status), &to_json(&compared)) {
        return;
    }

    let is_lasting = failures.iter().any(|failure| failure.is_lasting);
    let is_healthy = status.manifest_statuses.iter().all(|entry| entry.health == Some(Health::Healthy));
    let streak = Streak::of(step, work);
    // A refused repair is reported at once, or its retries would make the copy look contested.
    let is_final =
        is_lasting || if failures.is_empty() { is_healthy || work.spec.suspend_dispatching } else { streak.is_some() };
    let pace = match (is_final, status.conditions == work.status.conditions && tells_only_of_pods(work, &status)) {
        (false, true) => Pace::WhenQuiet,
        (true, true) if is_healthy && is_about_to_finish(work, &status) => Pace::WhenQuiet,
        (false, false) => Pace::Soon,
        (true, _) => Pace::Now,
    };
    let needs_event = |new: &Condition| {
        let was_reported =
            old.is_some_and(|old| old.status == Truth::False && old.reason == new.reason) && work.is_reported();
        !was_reported
            && (new.reason == ReasonCode::AppliedFailed || streak.as_ref().is_some_and(Streak::is_a_new_fight))
    };
    if let Some(applied) = applied.filter(|new| is_lasting && needs_event(new)) {
        let (about, uid) = (Target::of_work(work), work.metadata.uid.clone());
        step.decision.kube_events.push(KubeEvent { about, uid, reason: applied.reason, message: applied.message });
    }
    // Only metadata and status go into the write, so the manifests need not be copied.
    let outline =
        |status: WorkStatus| Work { status, ..Work::new(&kind::WORK, work.metadata.clone(), Default::default()) };
    let (before, after) = (outline(work.status.clone()), outline(status));
    let write = Write::replace_status(&before, &after, "report on the copies");
    let is_secret = work.spec.workload.manifests.iter().any(Untyped::is_secret);
    step.write(write.map(|write| Write { is_secret, ..write.paced(pace) }));
}

/// Whether a copy that is known to be unhealthy has nothing new but its counts, as at each step of a rollout.
fn tells_only_of_pods(work: &Work, status: &WorkStatus) -> bool {
    let ([old], [new]) = (&work.status.manifest_statuses[..], &status.manifest_statuses[..]) else { return false };
    let words = |entry: &ManifestStatus| {
        let fields = entry.status.as_ref().and_then(Value::as_object).into_iter().flatten();
        fields
            .filter(|(_, value)| !value.is_number())
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect::<Vec<_>>()
    };
    old.health == Some(Health::Unhealthy)
        && new.health != Some(Health::Unknown)
        && !work.is_kept()
        && words(old) == words(new)
}

/// Whether a Deployment's new pods are ready and only its last old ones are left, which go within a moment.
fn is_about_to_finish(work: &Work, status: &WorkStatus) -> bool {
    let count = |name: &str| status.manifest_statuses.first().and_then(|entry| entry.status.as_ref()?[name].as_i64());
    work.manifest().is_some_and(|it| it.kind() == "Deployment" && it["spec"]["paused"] != true)
        && count("replicas") > count("updatedReplicas")
}

fn dispatching(work: &Work) -> Condition {
    let (reason, message) = if work.spec.suspend_dispatching {
        (ReasonCode::SuspendDispatching, "Changes are held back from the member.")
    } else {
        (ReasonCode::Dispatching, "Changes go to the member.")
    };
    restate(work, Condition::new(DISPATCHING, !work.spec.suspend_dispatching, reason, message))
}

/// The `Applied` condition, unless a suspended Work has nothing to say yet.
fn applied(step: &Step, work: &Work, outcomes: &[Outcome], failures: &[&Failure]) -> Option<Condition> {
    let (old, generation) = (condition::find(&work.status.conditions, APPLIED), work.metadata.generation);
    if !failures.is_empty() {
        let is_conflict = failures.iter().all(|failure| failure.code == ReasonCode::Conflict);
        let karmadas = old.filter(|old| old.status == Truth::False && old.observed_generation.is_none());
        if let Some(old) = karmadas.filter(|old| is_conflict && old.message.contains("already exist")) {
            return Some(old.clone());
        }
        let messages: Vec<_> = failures.iter().map(|failure| failure.message.as_str()).collect();
        // These two reasons are kept apart, because the pacing of repairs must know that no write failed.
        let is_shared = |code: &ReasonCode| failures.iter().all(|failure| failure.code == *code);
        let shared = [ReasonCode::Contested, ReasonCode::Terminating].into_iter().find(is_shared);
        let reason = shared.unwrap_or(ReasonCode::AppliedFailed);
        return Some(Condition::new(APPLIED, false, reason, messages.join("; ")).at_generation(generation));
    }
    let is_absent = |(manifest, outcome): (&Value, &Outcome)| {
        matches!(outcome, Outcome::Kept(None)) && step.ctx.sync_statuses.is_listed(step.cluster, &Kind::of(manifest))
    };
    // Others wait for this copy's pods to stop, and would wait for ever.
    if !work.spec.suspend_dispatching && work.spec.workload.manifests.iter().zip(outcomes).any(is_absent) {
        let message = "The cluster was left, and has no copy to stop.";
        return Some(Condition::new(APPLIED, true, ReasonCode::Kept, message).at_generation(generation));
    }
    if outcomes.iter().any(|outcome| matches!(outcome, Outcome::Kept(_))) {
        let kept = Condition::new(APPLIED, true, ReasonCode::Kept, "The cluster was left, and its data stays.");
        return old.map(|old| if old.status == Truth::True { old.clone() } else { kept.at_generation(0) });
    }
    let held = work.spec.workload.manifests.iter().zip(outcomes).filter_map(|(manifest, outcome)| match outcome {
        Outcome::Held(_, gap) => Some((manifest, gap)),
        _ => None,
    });
    let Some((manifest, gap)) = held.min_by_key(|(_, gap)| matches!(gap, Gap::Outdated)) else {
        let applied = Condition::new(APPLIED, true, ReasonCode::AppliedSuccessful, "The member holds every manifest.");
        return Some(restate(work, applied).at_generation(generation));
    };
    let old = old?;
    if matches!(gap, Gap::Outdated) && old.status == Truth::True {
        // An earlier generation was applied, and still runs.
        let earlier = generation.saturating_sub(1);
        return Some(old.clone().at_generation(old.observed_generation.map_or(earlier, |seen| seen.min(earlier))));
    }
    let message = suspended(gap, &step.target_of(manifest));
    Some(Condition::new(APPLIED, false, ReasonCode::SuspendDispatching, message).at_generation(generation))
}

fn suspended(gap: &Gap, target: &Target) -> String {
    format!("dispatching is suspended, and {}", gap.describe(target).1)
}

/// Keeps the wording of a condition that already says the same.
fn restate(work: &Work, new: Condition) -> Condition {
    let old = condition::find(&work.status.conditions, &new.r#type);
    old.filter(|old| old.status == new.status && old.reason == new.reason).cloned().unwrap_or(new)
}

fn manifest_status(
    step: &mut Step,
    work: &Work,
    ordinal: usize,
    manifest: &Value,
    outcome: &Outcome,
    interpreter: &Interpreter,
) -> ManifestStatus {
    let target = step.target_of(manifest);
    let mut out_of_sync = if let Outcome::Held(copy, _) = outcome { *copy } else { None };
    let (reflected, health) = match outcome {
        Outcome::InSync(copy) => (interpreter.reflect_status(copy), interpreter.health(copy)),
        Outcome::Held(copy, gap) => {
            step.explain(ReasonCode::Suspended, || suspended(gap, &target));
            (copy.map_or(Ok(None), |copy| interpreter.reflect_status(copy)), Ok(Health::Unknown))
        }
        Outcome::Kept(copy) => {
            step.explain(ReasonCode::Kept, || match copy {
                Some(_) => format!("{target} stays for the data that it holds, until its template is deleted"),
                None => format!("{target} was kept for its data, and is not on the member any more"),
            });
            (copy.map_or(Ok(None), |copy| interpreter.reflect_status(copy)), Ok(Health::Unknown))
        }
        Outcome::Finished(run) => {
            step.explain(ReasonCode::Finished, || {
                format!("{target} has finished and was removed; it is not created again")
            });
            (Ok(run.status.clone()), Ok(run.health))
        }
        Outcome::Failed(failure) => {
            step.note(failure.code.clone(), &failure.message);
            // A copy whose update was refused goes on running, and its pods still count.
            let is_ours = |copy: &&Value| copy.annotation(annotation::WORK_NAME) == Some(work.metadata.name.as_str());
            // The end of an earlier run says nothing of this one.
            let is_earlier =
                |copy: &Value| runs_to_completion(copy) && manifest::is_of_another_template(manifest, copy);
            let running = step.watched_copy(manifest).filter(is_ours).filter(|copy| !is_earlier(copy));
            out_of_sync = running;
            (running.map_or(Ok(None), |copy| interpreter.reflect_status(copy)), Ok(Health::Unknown))
        }
    };
    if let Some(error) = reflected.as_ref().err().or(health.as_ref().err()) {
        let message = format!("cannot read the status of {target}: {}", script_words(error, manifest));
        step.note(ReasonCode::InterpretFailed, message);
    }
    let health = health.unwrap_or(Health::Unknown);
    if matches!(outcome, Outcome::InSync(_)) {
        step.explain(ReasonCode::InSync, || format!("{target} holds the current manifest; its health is {health:?}"));
    }

    let kind = Kind::of(manifest);
    let identifier = ManifestIdentifier {
        ordinal: ordinal as i64,
        group: kind.group().into(),
        version: kind.version().into(),
        kind: manifest.kind().into(),
        namespace: target.namespace,
        name: target.name,
        ..ManifestIdentifier::default()
    };
    let old = work.status.manifest_statuses.iter().find(|old| old.identifier == identifier);
    let has_content = |status: &Value| status.as_object().is_some_and(|fields| !fields.is_empty());
    // An empty status and none mean the same, so whichever is there stays.
    let empty = || old.and_then(|old| old.status.clone()).filter(|status| !has_content(status));
    let mut status = reflected.ok().flatten().filter(has_content).or_else(empty);
    let was_retained = old.and_then(|old| old.status.as_ref()).is_some_and(|old| old[RETAINED_REPLICAS].is_number());
    let scaled = match outcome {
        Outcome::InSync(copy) => Some(*copy),
        _ => out_of_sync.filter(|copy| was_retained || replicas::is_members(copy)),
    };
    if let Some(copy) = scaled
        && let Some(count) = replicas::retained(manifest, copy)
    {
        json::set(status.get_or_insert_default(), &[RETAINED_REPLICAS], count);
    }
    let unknown = old.map(|old| old.unknown.clone()).unwrap_or_default();
    ManifestStatus { identifier, status, health: Some(health), unknown }
}
