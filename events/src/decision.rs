//! What a service wants done for one key, and why.

use fleetwake_json::Value;
use fleetwake_schemas::{Binding, ReasonCode, Time, json::Untyped};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Live, Target, View, Write, reservation::Reservation};

/// The next step for one key.
///
/// Its reads and writes are sent together. Their results enter the view, and the service decides again until it wants
/// nothing. A write that depends on another therefore belongs in the next step.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Decision {
    /// At most one for each target.
    pub writes: Vec<Write>,
    /// Objects to read from their API server.
    pub reads: Vec<Target>,
    /// Whether nothing is left once the writes have gone through, which spares the step that would find that out.
    ///
    /// It counts only if every write is a create or a status write, and its answer shows nobody else's change.
    pub is_last: bool,
    pub reasons: Vec<Reason>,
    /// Kubernetes Events, raised once the writes have gone through. Only failures and evictions get one.
    pub kube_events: Vec<KubeEvent>,
    /// When to decide again even if nothing changes.
    pub requeue_at: Option<Timestamp>,
    /// Whether to decide again on [`Affected::Waiting`](crate::Affected::Waiting), and when a sync status changes.
    pub waiting: bool,
    /// Capacity to reserve before the writes are sent. If another key got it first, the service decides again instead.
    pub reservation: Option<Reservation>,
    /// What history keeps so that the decision can be made again later.
    pub inputs: Option<Value>,
}

/// One step of a service's reasoning, in the user's terms.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reason {
    pub code: ReasonCode,
    /// The cluster that it is about, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    pub message: String,
}

/// A warning for `kubectl describe`.
#[derive(Clone, Debug, PartialEq)]
pub struct KubeEvent {
    /// An object on the hub.
    pub about: Target,
    pub uid: String,
    pub reason: ReasonCode,
    pub message: String,
}

impl Decision {
    /// A decision to do nothing, with its reason.
    pub fn because(code: ReasonCode, message: impl Into<String>) -> Self {
        let mut decision = Self::default();
        decision.note(code, message);
        decision
    }

    pub fn note(&mut self, code: ReasonCode, message: impl Into<String>) {
        self.reasons.push(Reason { code, cluster: None, message: message.into() });
    }

    pub fn note_on(&mut self, cluster: &str, code: ReasonCode, message: impl Into<String>) {
        self.reasons.push(Reason { code, cluster: Some(cluster.to_owned()), message: message.into() });
    }

    /// Raises a Kubernetes Event on a binding.
    pub fn warn(&mut self, binding: &Binding, reason: ReasonCode, message: impl Into<String>) {
        let (about, uid) = (Target::of_binding(binding), binding.metadata.uid.clone());
        self.kube_events.push(KubeEvent { about, uid, reason, message: message.into() });
    }

    /// Adds a write, if there is one.
    pub fn write(&mut self, write: impl Into<Option<Write>>) {
        self.writes.extend(write.into());
    }

    /// What a live read of `target` found. If there has been none, this asks for one, and the next step has the answer.
    pub fn read<'a>(&mut self, view: &'a View, target: Target) -> Live<'a> {
        let found = view.live(&target);
        if found == Live::Unread && !self.reads.contains(&target) {
            self.reads.push(target);
        }
        found
    }

    /// The logged `template` in one API version, unless the hub no longer serves that. `None` until it is read.
    pub fn read_version<'a>(
        &mut self,
        view: &'a View,
        template: &'a Value,
        version: &str,
        now: Timestamp,
    ) -> Option<Option<&'a Value>> {
        if version == template.api_version() {
            return Some(Some(template));
        }
        let revision = |object: &Value| object.meta("resourceVersion").parse::<u64>().unwrap_or_default();
        let is_as_logged = |live: &Value| {
            live.meta("uid") == template.meta("uid")
                && live.generation() == template.generation()
                && revision(live) >= revision(template)
        };
        match self.read(view, view.template_target(version)) {
            Live::Unread => None,
            Live::Present(live) if live.api_version() != version => Some(None),
            Live::Present(live) if is_as_logged(live) => Some(Some(live)),
            // The rest of the view has been checked only against the template that the log has.
            Live::Present(_) | Live::Absent => {
                self.requeue_by(Time(now).plus_seconds(1));
                self.waiting = true;
                None
            }
        }
    }

    /// Whether `end` has yet to come. If so, this asks to decide again then.
    pub fn waits_until(&mut self, end: Timestamp, now: Timestamp) -> bool {
        if now < end {
            self.requeue_by(end);
        }
        now < end
    }

    /// Asks to decide again no later than this.
    pub fn requeue_by(&mut self, moment: Timestamp) {
        self.requeue_at = Some(self.requeue_at.map_or(moment, |earlier| earlier.min(moment)));
    }
}
