//! Bringing a member in line with a live Work.

use std::{
    cell::OnceCell,
    collections::BTreeSet,
    task::{Poll, ready},
};

use fleetwake_events::{Precondition, Target, Write, redaction::script_words};
use fleetwake_interpreter::{Interpreter, lifecycle::runs_to_completion};
use fleetwake_json::Value;
use fleetwake_schemas::{
    Kind, ReasonCode, Reference, Work, condition,
    json::{self, Untyped},
    keys::{annotation, finalizer},
    protocol::Age,
};

use crate::{
    defaults, drift,
    fields::{self, Occasion},
    finished,
    manifest::{self, Stamp},
    outcome::{Failure, Gap, Outcome},
    placeholder,
    recreation::{self, Recreation},
    refused::Refused,
    release, repairs, replicas, report, staleness,
    step::{Step, UNWATCHED_SECONDS},
};

/// How often to read an object that is about to go, and whose changes do not reach this key through the log.
const TERMINATING_SECONDS: i64 = 2;

/// Decides the next step for a Work that is not being deleted.
pub fn decide<'a>(step: &mut Step<'a>, work: &'a Work) {
    if let Some((code, message)) = obstacle(step, work) {
        step.decision.waiting = true;
        return step.note(code, message);
    }
    if !work.metadata.has_finalizer(finalizer::WORK) && !is_dormant(work) {
        let why = "hold the Work until its copies are dealt with";
        return step.write(Write::set_finalizer(work, finalizer::WORK, true, why));
    }
    let interpreter = Interpreter::new(step.ctx.fleet);
    let mut seen = BTreeSet::new();
    let mut outcomes = Vec::new();
    for (ordinal, manifest) in work.spec.workload.manifests.iter().enumerate() {
        let invalid = |problem: &str| {
            let message = format!("manifest {ordinal} {problem}");
            Poll::Ready(Outcome::Failed(Failure::lasting(ReasonCode::InvalidManifest, message)))
        };
        let outcome = if !manifest::has_identity(manifest) {
            invalid("needs an apiVersion, a kind and a metadata.name")
        } else if !seen.insert(Reference::of(manifest)) {
            invalid("names the same object as an earlier one")
        } else {
            let (target, stamp) = (step.target_of(manifest), OnceCell::new());
            Delivery { work, manifest, target, stamp, interpreter: &interpreter }.advance(step)
        };
        if let Poll::Ready(outcome) = outcome {
            outcomes.push(outcome);
        }
    }
    if outcomes.len() == work.spec.workload.manifests.len() {
        let is_in_sync = outcomes.iter().all(|outcome| matches!(outcome, Outcome::InSync(_)));
        if is_in_sync && repairs::is_on_probation(step, work) {
            return step.note(ReasonCode::Contested, "the copy was just repaired; waiting to see whether that lasts");
        }
        report::decide(step, work, &outcomes, &interpreter);
        step.decision.is_last = is_in_sync && step.view.works.len() == 1;
    }
}

/// What has to happen before anything is read or written.
fn obstacle(step: &Step, work: &Work) -> Option<(ReasonCode, String)> {
    if step.known_cluster().is_none() {
        return Some((ReasonCode::UnknownCluster, format!("waiting for a Cluster named {}", step.cluster)));
    }
    let is_earlier_run = |other: &Work| {
        let is_going = other.metadata.is_terminating() && other.metadata.has_finalizer(finalizer::WORK);
        let manifests = other.manifest().zip(work.manifest()).filter(|_| is_going && !other.is_placeholder());
        manifests.is_some_and(|(old, new)| runs_to_completion(old) && manifest::is_of_another_template(new, old))
    };
    if step.view.works.iter().any(is_earlier_run) {
        return Some((ReasonCode::Terminating, "waiting for the copy of the earlier run to go".into()));
    }
    let is_new = !condition::is_true(&work.status.conditions, condition::APPLIED);
    // A run needs the list, since only that tells how a copy which has gone had ended.
    let is_edit = work.report_age() == Age::Stale
        && !work.spec.suspend_dispatching
        && !work.spec.workload.manifests.iter().any(runs_to_completion);
    // Both are worth a live read. A kept copy is only ever looked for in the list.
    if (is_new || is_edit) && !work.is_kept() {
        return None;
    }
    // Until the watcher has listed the kind, every copy would look absent and cost a live read.
    let mut kinds = work.spec.workload.manifests.iter().filter(|m| manifest::has_identity(m)).map(Kind::of);
    let unlisted = kinds.find(|kind| !step.ctx.sync_statuses.is_settled(step.cluster, kind))?;
    Some((ReasonCode::Listing, format!("waiting for the watcher to list {unlisted} on the member")))
}

/// Some controllers keep data in Works that are suspended from the start. Those need nothing from the member.
fn is_dormant(work: &Work) -> bool {
    work.spec.suspend_dispatching && work.report_age() == Age::Absent
}

/// One manifest on its way to the member.
struct Delivery<'a, 'i> {
    work: &'a Work,
    manifest: &'a Value,
    target: Target,
    stamp: OnceCell<Stamp>,
    interpreter: &'i Interpreter<'i>,
}

impl<'a> Delivery<'a, '_> {
    /// The outcome, or `Pending` while there is nothing new to report in the Work's status.
    fn advance(&self, step: &mut Step<'a>) -> Poll<Outcome<'a>> {
        if let Some(run) = ready!(finished::departed(step, self.work, self.manifest, self.interpreter)) {
            return Poll::Ready(Outcome::Finished(run));
        }
        let watched = step.watched_copy(self.manifest);
        let is_watched = watched.is_some();
        if self.work.is_kept() {
            return match watched.filter(|copy| !copy.is_terminating() && !self.work.spec.suspend_dispatching) {
                Some(copy) => self.stop_pods(step, copy),
                None => Poll::Ready(Outcome::Kept(watched)),
            };
        }
        if is_dormant(self.work) && !is_watched {
            return Poll::Ready(Outcome::Held(None, Gap::Missing));
        }
        let copy = ready!(step.copy(self.manifest));
        let desired = manifest::prepare(&step.view.key, self.work, self.manifest);
        let Some(copy) = copy else {
            let desired = ready!(defaults::localize(step, self.work, desired, None));
            return self.close(step, Gap::Missing, replicas::start(self.work, desired, self.interpreter), None);
        };
        ready!(placeholder::unmark(step, copy));
        if !is_watched {
            step.look_again_in(if copy.is_terminating() { TERMINATING_SECONDS } else { UNWATCHED_SECONDS });
        }
        if let Some(failure) = ready!(self.barrier(step, copy)) {
            return Poll::Ready(Outcome::Failed(failure));
        }
        // Retention may run a script and only brings a manifest closer to its copy, so a copy in sync skips it.
        if self.work.initial_replicas().is_none() && self.gap(&desired, copy).is_none() {
            return Poll::Ready(Outcome::InSync(copy));
        }
        let desired = ready!(defaults::localize(step, self.work, desired, Some(copy)));
        let desired = match self.retain(desired, copy) {
            Ok(retained) => retained,
            Err(problem) => {
                let message = format!("cannot tell which fields of {} to keep: {problem}", self.target);
                return Poll::Ready(Outcome::Failed(Failure::lasting(ReasonCode::RetainFailed, message)));
            }
        };
        let desired = ready!(replicas::share(step, self.work, self.manifest, desired, copy, self.interpreter));
        match self.gap(&desired, copy) {
            None => Poll::Ready(Outcome::InSync(copy)),
            Some(gap) => self.close(step, gap, desired, Some(copy)),
        }
    }

    /// Scales a kept StatefulSet down and changes nothing else: the rest of its manifest may be held back or invalid.
    fn stop_pods(&self, step: &mut Step<'a>, copy: &'a Value) -> Poll<Outcome<'a>> {
        let mut after = copy.clone();
        for path in [&["spec", "replicas"][..], &["spec", "persistentVolumeClaimRetentionPolicy", "whenScaled"]] {
            // A member that is too old for retention policies drops the field, and deletes no claim.
            let [wanted, held] = [self.manifest, copy].map(|object| json::at(object, path));
            if !wanted.is_null() && !held.is_null() {
                json::set(&mut after, path, wanted.clone());
            }
        }
        if after == *copy {
            return Poll::Ready(Outcome::InSync(copy));
        } else if let Some(refusal) = step.view.refusals.get(&self.target) {
            return Poll::Ready(Outcome::Failed(Failure::refused(&self.target, refusal)));
        }
        ready!(step.confirm(self.work));
        let gap = Gap::Drifted("spec.replicas".into());
        if let Some(fight) = ready!(repairs::admit(step, self.work, &self.target, &gap, Some(copy))) {
            return Poll::Ready(Outcome::Failed(fight));
        }
        // Without its stamp, the copy gets the current manifest when the app returns to this cluster.
        json::remove(&mut after, &["metadata", "annotations", annotation::APPLIED]);
        let why = "its cluster was left, so its pods stop and its claims stay";
        step.note(ReasonCode::Kept, format!("{}: {why}", self.target));
        step.write(Write::update(copy, &after, Precondition::Uid, why).map(|patch| patch.on(step.cluster)));
        Poll::Pending
    }

    fn stamp(&self) -> Stamp {
        *self.stamp.get_or_init(|| Stamp::new(self.work, self.manifest))
    }

    fn request(&self, desired: Value, copy: Option<&Value>) -> Value {
        let release = Some(release::digest(self.manifest, self.interpreter));
        manifest::request(desired, Stamp { release, ..self.stamp() }, copy)
    }

    /// Why the object that is there must not be written.
    fn barrier(&self, step: &mut Step<'a>, copy: &'a Value) -> Poll<Option<Failure>> {
        let target = &self.target;
        if copy.is_terminating() {
            let message = format!("{target} is being deleted; it is created again once it has gone");
            return Poll::Ready(Some(Failure { code: ReasonCode::Terminating, message, is_lasting: false }));
        }
        if !manifest::is_managed(copy) {
            let may_adopt =
                manifest::overwrites(self.work, self.manifest) || copy.annotation(annotation::RELEASED).is_some();
            return Poll::Ready((!may_adopt).then(|| {
                let advice = "delete it there, or set conflictResolution: Overwrite in the policy to adopt it";
                Failure::lasting(ReasonCode::Conflict, format!("{target} already exists and is not managed; {advice}"))
            }));
        }
        let Some(rival) = ready!(step.rival(self.work, copy)) else { return Poll::Ready(None) };
        step.look_again_in(UNWATCHED_SECONDS);
        let message = format!("{target} belongs to Work {rival}; remove it from one of the two Works");
        Poll::Ready(Some(Failure::lasting(ReasonCode::OwnedByAnotherWork, message)))
    }

    fn retain(&self, desired: Value, copy: &Value) -> Result<Value, String> {
        let mut retained = self.interpreter.retain(desired, copy).map_err(|error| script_words(&error, copy))?;
        if let Some(recreation) = Recreation::of(self.work, self.manifest, copy, self.interpreter) {
            recreation.undo_retention(&mut retained);
        }
        let is_marked = retained.annotation(annotation::WORK_NAME) == Some(self.work.metadata.name.as_str());
        if Target::of(&retained) == Target::of(self.manifest) && manifest::is_managed(&retained) && is_marked {
            Ok(retained)
        } else {
            Err("Retain must keep the object's identity, its managed label and its Work annotations".into())
        }
    }

    /// Whether Karmada last wrote this copy. If Fleetwake managed it before that, it may still carry an old stamp.
    fn is_inherited(&self, copy: &Value) -> bool {
        manifest::is_managed(copy)
            && match Stamp::on(copy) {
                Some(stamp) => stamp.digest != self.stamp().digest && fields::has_karmadas(copy),
                None => fields::ours(copy).is_none() || fields::has_karmadas(copy),
            }
    }

    fn gap(&self, desired: &Value, copy: &Value) -> Option<Gap> {
        if !manifest::is_managed(copy) {
            return Some(Gap::Unmanaged);
        }
        if self.is_inherited(copy) {
            // After an edit that only removes a field, the copy still contains the whole manifest,
            // so only the Work's last status shows that there was an edit.
            let is_edited = match self.work.report_age() {
                Age::Absent | Age::Undated => false,
                Age::Stale | Age::Current | Age::Ahead => !self.work.is_surely_applied(),
            };
            return (is_edited || drift::missing_field(desired, copy).is_some()).then_some(Gap::Outdated);
        }
        let is_current = Stamp::on(copy).is_some_and(|stamp| stamp.digest == self.stamp().digest)
            && copy.annotation(annotation::INITIAL_REPLICAS) == desired.annotation(annotation::INITIAL_REPLICAS)
            && copy.annotation(annotation::WORK_NAME) == Some(self.work.metadata.name.as_str());
        if is_current { drift::changed_field(desired, copy).map(Gap::Drifted) } else { Some(Gap::Outdated) }
    }

    /// Takes the next step towards closing a gap.
    fn close(&self, step: &mut Step<'a>, gap: Gap, desired: Value, copy: Option<&'a Value>) -> Poll<Outcome<'a>> {
        if self.work.spec.suspend_dispatching {
            return Poll::Ready(Outcome::Held(copy.filter(|copy| manifest::is_managed(copy)), gap));
        }
        let recreation = copy.and_then(|copy| Recreation::of(self.work, self.manifest, copy, self.interpreter));
        if let Some(refusal) = step.view.refusals.get(&self.target) {
            let request = self.request(desired, copy);
            let refused = Refused { work: self.work, recreation, request, target: &self.target, refusal };
            return refused.decide(step, copy).map(Outcome::Failed);
        }
        ready!(staleness::rule_out(step, self.work, self.manifest, self.stamp(), copy));
        let occasion = match (&gap, copy) {
            (Gap::Unmanaged, _) => Occasion::Adoption,
            (Gap::Outdated, Some(copy)) if release::is_new(self.manifest, &desired, copy, self.interpreter) => {
                Occasion::Release
            }
            _ => Occasion::Other,
        };
        if let Some((copy, after)) = copy.and_then(|copy| Some((copy, fields::hand_over(copy, occasion)?))) {
            let why = "take over the fields of earlier writers, so that those the manifest lacks are removed";
            let patch = Write::update(copy, &after, Precondition::Version, why);
            step.note(ReasonCode::TakingOver, format!("{}: {why}", self.target));
            step.write(patch.map(|patch| Write { target: self.target.clone(), ..patch }));
            return Poll::Pending;
        }
        if copy.is_some_and(|copy| recreation::would_stay_headless(&desired, copy, recreation.is_some())) {
            if let Some(recreation) = recreation {
                ready!(recreation.replace(step));
            }
            step.look_again_in(UNWATCHED_SECONDS);
            let message = format!("{} is headless, and only a new Service can have a cluster IP", self.target);
            return Poll::Ready(Outcome::Failed(Failure::lasting(ReasonCode::Refused, message)));
        }
        if let Some(fight) = ready!(repairs::admit(step, self.work, &self.target, &gap, copy)) {
            return Poll::Ready(Outcome::Failed(fight));
        }
        let (code, why) = gap.describe(&self.target);
        let write = Write::apply(step.cluster, self.request(desired, copy), &why);
        let made_for = if copy.is_none() { placeholder::with_work(self.work) } else { Vec::new() };
        step.write(Write { made_for, ..write });
        step.note(code, why);
        Poll::Pending
    }
}
