//! Other ways to a manifest whose apply the member has refused.

use std::task::{Poll, ready};

use fleetwake_events::{Cascade, Cause, Guard, Query, Refusal, Target, Write};
use fleetwake_interpreter::lifecycle::{holds_data, runs_to_completion};
use fleetwake_schemas::{
    Work,
    json::{self, Untyped},
    kind,
};
use serde_json::Value;

use crate::{
    cascade, defaults, manifest,
    outcome::{self, Failure},
    replacement, stand_in,
    step::Step,
};

const UNLIKE_AN_APPLY: &str = "the member refuses a server-side apply, but takes the whole object";

/// An apply that was refused.
pub struct Refused<'r> {
    pub work: &'r Work,
    pub manifest: &'r Value,
    /// The body of the apply.
    pub request: Value,
    pub target: &'r Target,
    pub refusal: &'r Refusal,
}

impl Refused<'_> {
    /// The failure to report, or `Pending` while another way is being tried.
    pub fn decide(&self, step: &mut Step, copy: Option<&Value>) -> Poll<Failure> {
        let failure = Failure::refused(self.target, self.refusal);
        if outcome::is_passing(self.refusal) {
            return Poll::Ready(failure);
        }
        let is_its_trial = |target: &Target| {
            matches!(target.query, Some(Query::WouldCreate(_))) && target.identity() == self.target.identity()
        };
        // A quota has nothing to do with the way of writing, nor with the copy that is there.
        if self.refusal.is_for(Cause::QUOTA_EXCEEDED) {
            return Poll::Ready(failure);
        }
        let other_way = match copy {
            Some(copy) => ready!(self.update(step, copy)),
            None => ready!(self.create(step)),
        };
        if let Some(write) = other_way {
            step.note("Replacing", format!("{}: {}", self.target, write.why));
            step.write(write.on(step.cluster));
            return Poll::Pending;
        }
        match copy {
            Some(copy) if self.may_replace(copy) && ready!(self.would_be_created(step, copy)) => {
                self.delete(step, copy)
            }
            // The refusal was about the copy that has now been deleted. The retry creates the new one.
            None if step.view.live.iter().any(|(target, answer)| is_its_trial(target) && answer.is_some()) => {
                Poll::Pending
            }
            _ => Poll::Ready(failure),
        }
    }

    /// A patch that replaces the copy's content in place, if a dry run finds one that the member would take.
    fn update(&self, step: &mut Step, copy: &Value) -> Poll<Option<Write>> {
        for after in replacement::candidates(&self.request, copy, self.refusal) {
            let Some(write) = Write::update(copy, &after, Guard::Version, UNLIKE_AN_APPLY) else { continue };
            // The answer holds for a copy whose status has moved on meanwhile.
            let mut trial = write.action.body().clone();
            json::remove(&mut trial, &["metadata", "resourceVersion"]);
            if ready!(step.read(self.target.clone().asking(Query::WouldPatch(trial.to_string())))).is_some() {
                return Poll::Ready(Some(write));
            }
        }
        Poll::Ready(None)
    }

    /// A plain create, if that could make a difference and the member would take it.
    fn create(&self, step: &mut Step) -> Poll<Option<Write>> {
        if !self.refusal.is_for(Cause::SCHEMA_MISMATCH) && !defaults::is_for_a_node_port(self.refusal) {
            return Poll::Ready(None);
        }
        let mut new = self.request.clone();
        json::remove(&mut new, &["metadata", "resourceVersion"]);
        let answer = ready!(step.read(self.target.clone().asking(Query::WouldCreate(new.to_string()))));
        let write =
            || Write { made_for: stand_in::with_work(self.work), ..Write::create_untyped(new, UNLIKE_AN_APPLY) };
        Poll::Ready(answer.is_some().then(write))
    }

    /// Only a template that was deleted and created again with other content asks for a new object.
    fn may_replace(&self, copy: &Value) -> bool {
        let keeps_claims = copy.kind() == "StatefulSet" && self.orphans(copy);
        manifest::is_managed(copy)
            && manifest::is_of_another_template(self.manifest, copy)
            && manifest::is_release(self.manifest, copy)
            && !self.work.spec.preserve_resources_on_deletion
            && !kind::NAMESPACE.describes(copy)
            // A new run comes with a new Work.
            && !runs_to_completion(copy)
            && (!holds_data(copy) || keeps_claims)
    }

    /// A StatefulSet that would take its claims along hands them, and its pods, to a successor that selects the same.
    fn orphans(&self, copy: &Value) -> bool {
        cascade::is_orphaned(self.work, copy)
            || (holds_data(copy) && copy["spec"]["selector"] == self.manifest["spec"]["selector"])
    }

    fn would_be_created(&self, step: &mut Step, copy: &Value) -> Poll<bool> {
        let new = manifest::prepare(&step.view.key, self.work, self.manifest);
        let mut new = ready!(defaults::localize(step, self.work, new, None));
        if new.kind() == "Service" {
            // The node ports of the copy that is in the way become free with it.
            let held: Vec<_> = copy["spec"]["ports"].items().iter().map(|port| &port["nodePort"]).collect();
            let ports = new.pointer_mut("/spec/ports").and_then(Value::as_array_mut).into_iter().flatten();
            ports
                .filter(|port| held.contains(&&port["nodePort"]))
                .for_each(|port| drop(json::remove(port, &["nodePort"])));
            json::remove(&mut new, &["spec", "healthCheckNodePort"]);
        }
        step.read(self.target.clone().asking(Query::WouldCreate(new.to_string()))).map(|answer| answer.is_some())
    }

    fn delete<T>(&self, step: &mut Step, copy: &Value) -> Poll<T> {
        ready!(step.confirm(self.work));
        let cascade = if self.orphans(copy) { Cascade::Orphan } else { Cascade::Background };
        let cascade = ready!(cascade::choose(step, copy, cascade));
        let why = "its template was re-created, and the member cannot make the change in place";
        step.note("Recreating", format!("{}: {why}", self.target));
        step.write(Write { cascade, ..Write::delete(copy, Guard::Uid, why).on(step.cluster) });
        Poll::Pending
    }
}
