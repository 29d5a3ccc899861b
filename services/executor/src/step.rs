//! One decision in the making, and the look-ups that applying and removing share.

use std::task::{Poll, ready};

use fleetwake_events::{Context, Decision, Precondition, Query, Target, View, Write};
use fleetwake_json::Value;
use fleetwake_schemas::{
    Cluster, Kind, ReasonCode, Reference, Time, Work, json::Untyped, keys::annotation, kind, names,
};
use serde::{Deserialize, Serialize};

use crate::manifest;

/// How often to read an object whose changes do not reach this key through the log.
pub const UNWATCHED_SECONDS: i64 = 30;

/// The inputs of a decision for one key on one cluster, and what has been decided so far.
///
/// A look-up gives [`Poll::Pending`] once it has asked for the live read that it needs.
pub struct Step<'a> {
    pub view: &'a View,
    pub ctx: &'a Context<'a>,
    pub cluster: &'a str,
    pub decision: Decision,
}

impl<'a> Step<'a> {
    /// The Cluster, if the log has it.
    pub fn known_cluster(&self) -> Option<&'a Cluster> {
        self.ctx.fleet.clusters.get(self.cluster).map(AsRef::as_ref)
    }

    pub fn note(&mut self, code: ReasonCode, message: impl Into<String>) {
        self.decision.note_on(self.cluster, code, message);
    }

    /// Adds a reason only when the decision is being explained.
    pub fn explain(&mut self, code: ReasonCode, message: impl FnOnce() -> String) {
        if self.ctx.explain {
            self.note(code, message());
        }
    }

    /// Decides again after some seconds, for a change that no event would bring.
    pub fn look_again_in(&mut self, seconds: i64) {
        self.decision.requeue_by(Time(self.ctx.now).plus_seconds(seconds));
    }

    /// Decides again for what a deleted Work waits for: soon at first, and less often as the wait drags on.
    pub fn keep_looking(&mut self, work: &Work) {
        self.look_again_in((self.seconds_since_deletion(work) / 4).clamp(1, UNWATCHED_SECONDS));
    }

    pub fn seconds_since_deletion(&self, work: &Work) -> i64 {
        self.ctx.now.as_second() - work.metadata.deletion_timestamp.unwrap_or_default().0.as_second()
    }

    /// Adds a write. A second one for the same object waits for the next step.
    pub fn write(&mut self, write: impl Into<Option<Write>>) {
        let write = write.into().filter(|new| self.decision.writes.iter().all(|other| other.target != new.target));
        self.decision.write(write);
    }

    /// Notes something on a Work, where it outlives the copy, this process and a restore that drops status.
    pub fn record(&mut self, work: &Work, key: &str, value: &impl Serialize, why: &str) {
        let mut after = work.clone();
        after.metadata.annotate(key, serde_json::to_string(value).ok());
        self.write(Write::update(work, &after, Precondition::Uid, why));
    }

    /// Whether the hub has refused a write to this Work.
    pub fn is_refused(&self, work: &Work) -> bool {
        self.view.refusals.contains_key(&Target::of_work(work))
    }

    /// The member's objects in a namespace that a query asks for; `None` if the member will not tell.
    pub fn list(&mut self, kind: Kind, namespace: &str, query: Query) -> Poll<Option<&'a [Value]>> {
        let found = self.read(Target::hub(kind, namespace, "").on(self.cluster).asking(query));
        found.map(|list| list.map(Untyped::items))
    }

    /// The metadata of everything in one of the member's namespaces; `None` if the member will not tell.
    pub fn contents(&mut self, namespace: &str) -> Poll<Option<&'a [Value]>> {
        self.list(kind::NAMESPACE, namespace, Query::Contents)
    }

    /// An object as its API server has it now.
    pub fn read(&mut self, target: Target) -> Poll<Option<&'a Value>> {
        self.decision.read(self.view, target).known().map_or(Poll::Pending, Poll::Ready)
    }

    /// Where a manifest goes.
    pub fn target_of(&self, manifest: &Value) -> Target {
        Target::of(manifest).on(self.cluster)
    }

    /// A manifest's copy in the log. Only identity counts, since anyone on the member can edit an annotation.
    pub fn watched_copy(&self, manifest: &Value) -> Option<&'a Value> {
        let identity = Reference::of(manifest);
        self.view.copies.iter().map(|copy| &copy.object).find(|copy| Reference::of(copy) == identity)
    }

    /// The member's object of a manifest's name, managed or not, in the manifest's API version.
    pub fn copy(&mut self, manifest: &Value) -> Poll<Option<&'a Value>> {
        match self.watched_copy(manifest) {
            Some(copy) if copy.api_version() == manifest.api_version() => Poll::Ready(Some(copy)),
            _ => self.read(self.target_of(manifest)),
        }
    }

    /// The name of the other live Work that a copy belongs to, if there is one.
    pub fn rival(&mut self, work: &Work, copy: &'a Value) -> Poll<Option<&'a str>> {
        let Some(name) = copy.annotation(annotation::WORK_NAME).filter(|name| *name != work.metadata.name) else {
            return Poll::Ready(None);
        };
        // The annotation is anyone's text, and must not shape a request's path.
        if !names::is_object_name(name) {
            return Poll::Ready(None);
        }
        self.read(Target::hub(kind::WORK, &work.metadata.namespace, name)).map(|other| {
            let other = Work::deserialize(other?).ok()?;
            (!other.metadata.is_terminating() && manifest::is_in(&other, &Reference::of(copy))).then_some(name)
        })
    }

    /// Whether the hub confirms that a Work which `counts` holds this object and is not being deleted.
    pub fn is_held(&mut self, identity: &Reference, counts: impl Fn(&Work) -> bool) -> Poll<bool> {
        let living = self.view.works.iter().filter(|other| !other.metadata.is_terminating());
        for other in living.filter(|other| counts(other) && manifest::is_in(other, identity)) {
            if ready!(self.read(Target::of_work(other))).is_some_and(|live| !live.is_terminating()) {
                return Poll::Ready(true);
            }
        }
        Poll::Ready(false)
    }

    /// Ready once a live read shows that the view has the Work's current spec. Otherwise it waits for the log.
    pub fn confirm(&mut self, work: &Work) -> Poll<()> {
        let is_current = |live: &Value| {
            live.meta("uid") == work.metadata.uid
                && live.generation() == work.metadata.generation
                && live.is_terminating() == work.metadata.is_terminating()
        };
        if ready!(self.read(Target::of_work(work))).is_some_and(is_current) {
            return Poll::Ready(());
        }
        self.note(ReasonCode::StaleView, "the Work has changed on the hub; waiting for the log to catch up");
        Poll::Pending
    }
}
