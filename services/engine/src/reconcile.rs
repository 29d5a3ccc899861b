//! One reconcile of one key: decide, act, and decide again until nothing is left to do.

use std::{sync::Arc, time::Duration};

use fleetwake_events::{
    Action, Decision, Fleet, KubeEvent, Service, Settings, Target, View, Write, reservation::Reservation,
};
use jiff::Timestamp;

use crate::{
    answer::{Answer, Found, Interruption},
    queue::Outcome,
    request::{Request, Task},
    snapshot::{Objects, Snapshot},
    trace::Trace,
};

/// What the caller has to do for a reconcile, before it asks for the [`next`](crate::Engine::next) effect.
#[derive(Debug)]
pub enum Effect {
    /// Call [`Reconcile::decide`]. That needs no access to the engine, so many can decide in parallel.
    Decide(Arc<Fleet>),
    /// Publish this, and wait until the engine has observed it.
    Reserve(Box<Reservation>),
    /// Send these reads and writes together, and [`complete`](crate::Engine::complete) each.
    Send(Arc<Decision>),
    /// Nothing: the reconcile is over.
    Done(Ended),
}

/// How a reconcile ended. A key that failed is retried after a back-off.
#[derive(Debug, Default)]
pub struct Ended {
    pub failure: Option<String>,
    /// Whether the reconcile before it did not fail in the same way.
    pub is_new_failure: bool,
    /// Whether it failed because the service kept asking for more.
    pub is_unsettled: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Phase {
    Starting,
    /// The caller decides, unless only withheld bodies are to be read.
    Deciding(Box<Decision>),
    Reserving(Box<Decision>),
    Sending(Arc<Decision>),
}

/// A reconcile that has been started, and must be driven until it is [`Effect::Done`].
#[derive(Debug)]
pub struct Reconcile {
    pub service: Service,
    pub task: Task,
    pub request: Request,
    /// The index of its service in the [`Config`](crate::Config).
    pub consumer: usize,
    pub(crate) settings: Arc<Settings>,
    pub(crate) phase: Phase,
    pub(crate) steps: usize,
    pub(crate) snapshot: Option<Snapshot>,
    pub(crate) view: View,
    pub(crate) decoded: Objects,
    /// The trace that its writes continue, from the first effect on.
    pub(crate) trace: Option<Trace>,
    /// Since when an earlier reconcile has held a write back.
    pub(crate) held_since: Option<Duration>,
    pub(crate) outcome: Outcome,
    pub(crate) interruption: Option<Interruption>,
    /// The latest step that had writes.
    pub(crate) last_writes: Option<Arc<Decision>>,
    /// The targets and verbs of writes that were refused, and that this reconcile does not try again.
    pub(crate) futile: Vec<(Target, &'static str)>,
    /// How many of this step's writes went through, and how many of their answers showed no change but their own.
    pub(crate) written: usize,
    pub(crate) as_intended: usize,
    /// How many of them were for a status subresource that their kind lacks.
    pub(crate) unsupported: usize,
}

impl Reconcile {
    pub(crate) fn new(
        consumer: usize,
        service: Service,
        settings: Arc<Settings>,
        task: Task,
        request: Request,
    ) -> Self {
        Self {
            view: View { cluster: task.cluster.as_deref().map(str::to_owned), ..View::default() },
            service,
            task,
            request,
            consumer,
            settings,
            phase: Phase::Starting,
            steps: 0,
            snapshot: None,
            decoded: Vec::new(),
            trace: None,
            held_since: None,
            outcome: Outcome::default(),
            interruption: None,
            last_writes: None,
            futile: Vec::new(),
            written: 0,
            as_intended: 0,
            unsupported: 0,
        }
    }

    /// What the service sees.
    pub fn view(&self) -> &View {
        &self.view
    }

    /// The trace of the edit that caused its writes: the key's own, or that of a policy or Cluster if that is later.
    pub fn trace(&self) -> Option<&Trace> {
        self.trace.as_ref()
    }

    /// Decodes the objects for [`decide`](Self::decide), for a caller that decodes in parallel and decides in order.
    pub fn decode(&mut self) {
        if let Some(Err(error)) = self.snapshot.as_ref().map(|it| it.fill(&mut self.view, &mut self.decoded)) {
            self.interrupt(Interruption::Failed(error.to_string()));
        }
    }

    /// Runs the service. Returns its decision, before any write is held back.
    pub fn decide(&mut self, fleet: &Fleet, now: Timestamp) -> Option<&mut Decision> {
        self.decode();
        let (Some(snapshot), Phase::Deciding(decision), None) = (&self.snapshot, &mut self.phase, &self.interruption)
        else {
            return None;
        };
        **decision = snapshot.decide(&self.view, fleet, &self.settings, now, false);
        Some(decision)
    }

    /// Ends the reconcile at the next effect.
    pub fn interrupt(&mut self, why: Interruption) {
        self.interruption = Some(why);
    }

    /// The Kubernetes Events to raise for the step that was just sent. There are none if one of its writes has failed.
    pub fn kube_events(&self) -> &[KubeEvent] {
        match &self.phase {
            Phase::Sending(step) if self.written > 0 && self.written + self.unsupported == step.writes.len() => {
                &step.kube_events
            }
            _ => &[],
        }
    }

    /// Lets the service see an answer. `is_same_content` says whether the object is as it was decided from, status aside.
    pub(crate) fn take_in(&mut self, target: &Target, write: Option<&Write>, answer: Answer, is_same_content: bool) {
        let futile = write.iter().map(|write| (target.clone(), write.action.verb()));
        match answer {
            Answer::Read(Found { object, .. }) | Answer::Conflict(Found { object, .. }, _) => {
                self.view.live.insert(target.clone(), object);
            }
            Answer::Written { left: Found { object, observed }, has_intended_status } => {
                let action = write.map(|write| &write.action);
                let is_as_intended =
                    matches!(action, Some(Action::Create(_))) || (is_same_content && has_intended_status);
                self.written += 1;
                self.as_intended += usize::from(is_as_intended && observed.is_some());
                // A refused apply needs no retry once another kind of write has done its job.
                if target.cluster.is_some() && !matches!(action, Some(Action::Delete(_))) {
                    self.view.refusals.remove(target);
                }
                if let Some(live) = self.view.live.get_mut(target) {
                    *live = object;
                }
            }
            Answer::Refused(refusal) => {
                self.futile.extend(futile);
                self.view.refusals.insert(target.clone(), refusal);
            }
            Answer::Unsupported => {
                self.futile.extend(futile);
                self.unsupported += 1;
            }
            Answer::Interrupted(why) => self.interrupt(why),
        }
    }
}
