//! Other ways to write a manifest when the member has refused its server-side apply.

use std::task::{Poll, ready};

use fleetwake_events::{Cause, Precondition, Query, Refusal, Target, Write};
use fleetwake_json::Value;
use fleetwake_schemas::{ReasonCode, Work, json};

use crate::{
    defaults,
    outcome::{self, Failure},
    placeholder,
    recreation::Recreation,
    replacement,
    step::Step,
};

const UNLIKE_AN_APPLY: &str = "the member refuses a server-side apply, but takes the whole object";

/// An apply that was refused.
pub struct Refused<'r> {
    pub work: &'r Work,
    pub recreation: Option<Recreation<'r>>,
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
            step.note(ReasonCode::Replacing, format!("{}: {}", self.target, write.why));
            step.write(write.on(step.cluster));
            return Poll::Pending;
        }
        if let Some(recreation) = &self.recreation {
            ready!(recreation.replace(step));
        }
        // The refusal was about the copy that has now been deleted. The retry creates the new one.
        if copy.is_none() && step.view.live.iter().any(|(target, answer)| is_its_trial(target) && answer.is_some()) {
            return Poll::Pending;
        }
        Poll::Ready(failure)
    }

    /// A patch that replaces the copy's content in place, if a dry run finds one that the member would take.
    fn update(&self, step: &mut Step, copy: &Value) -> Poll<Option<Write>> {
        for after in replacement::candidates(&self.request, copy, self.refusal, self.recreation.is_some()) {
            let Some(write) = Write::update(copy, &after, Precondition::Version, UNLIKE_AN_APPLY) else { continue };
            // The dry run omits the version, so that its answer still holds if the copy's status changes meanwhile.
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
            || Write { made_for: placeholder::with_work(self.work), ..Write::create_untyped(new, UNLIKE_AN_APPLY) };
        Poll::Ready(answer.is_some().then(write))
    }
}
