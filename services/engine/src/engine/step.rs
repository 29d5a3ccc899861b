//! Taking a reconcile from one effect to the next.

use std::{sync::Arc, time::Duration};

use fleetwake_events::{Decision, Role, Target, Write, sync_status::HUB};

use super::Engine;
use crate::{
    answer::{Answer, Found, Interruption, Observed},
    clock::Now,
    key::{Location, Place},
    pace::Waits,
    queue::Outcome,
    reconcile::{Effect, Ended, Phase, Reconcile},
    snapshot::Snapshot,
};

/// Far more than any decision needs, so a service that never settles is backed off like any other failure.
const MOST_STEPS: usize = 32;
/// When to look again after a lease has lapsed without being lost.
const LEASE_PAUSE: Duration = Duration::from_millis(500);
/// Keeps a key from being reconciled in a tight loop when its deadline has just passed.
const SHORTEST_TIMER: Duration = Duration::from_millis(50);

impl Engine {
    /// What the caller has to do next for this reconcile.
    pub fn next(&mut self, reconcile: &mut Reconcile, now: Now) -> Effect {
        let effect = match std::mem::replace(&mut reconcile.phase, Phase::Starting) {
            _ if reconcile.interruption.is_some() => None,
            Phase::Starting => {
                reconcile.held_since = self.consumers[reconcile.consumer].queue.begin(&reconcile.task);
                self.begin_step(reconcile, now)
            }
            Phase::Deciding(decision) => self.act(reconcile, decision, now),
            Phase::Reserving(mut decision) => match decision.reservation.take() {
                // Another key got the capacity first.
                Some(ours) if self.fleet().reservations.get(&ours.key) != Some(&ours) => {
                    self.begin_step(reconcile, now)
                }
                _ => Some(self.send(reconcile, *decision, now)),
            },
            Phase::Sending(step)
                if step.is_last && step.reads.is_empty() && reconcile.as_intended == step.writes.len() =>
            {
                None
            }
            Phase::Sending(_) => self.begin_step(reconcile, now),
        };
        effect.unwrap_or_else(|| Effect::Done(self.finish(reconcile, now)))
    }

    /// Takes in the answer to a read of `target`, or to a `write` of it.
    ///
    /// The object is assumed in the cache at once, so that its event through the log enqueues nothing.
    pub fn complete(
        &mut self,
        reconcile: &mut Reconcile,
        target: &Target,
        write: Option<&Write>,
        answer: Answer,
        now: Now,
    ) {
        let is_same_content = match &answer {
            Answer::Read(Found { observed, .. })
            | Answer::Conflict(Found { observed, .. }, _)
            | Answer::Written { left: Found { observed, .. }, .. }
                if target.query.is_none() =>
            {
                self.assume(reconcile, target, observed.as_ref(), now)
            }
            _ => false,
        };
        reconcile.take_in(target, write, answer, is_same_content);
    }

    fn begin_step(&mut self, reconcile: &mut Reconcile, now: Now) -> Option<Effect> {
        (reconcile.steps, reconcile.outcome) = (reconcile.steps + 1, Outcome::default());
        let is_owned = self.consumers[reconcile.consumer].owned.contains(&self.cache.number_of(reconcile.task.key));
        if reconcile.steps > MOST_STEPS {
            let why = reconcile.last_writes.as_ref().map_or("a read", |step| &step.writes[0].why);
            reconcile.interrupt(Interruption::Unsettled(format!("no rest after {MOST_STEPS} steps ({why})")));
            return None;
        } else if !is_owned || !self.cache.inputs.sync.is_ready {
            return None;
        }
        let snapshot = Snapshot::take(&self.cache, &reconcile.service, &reconcile.task, self.began)?;
        if !snapshot.is_listed() {
            reconcile.outcome.is_unlisted = true;
            return None;
        }
        let snapshot = reconcile.snapshot.insert(snapshot);
        reconcile.view.key.clone_from(&snapshot.key);
        let reads = snapshot.withheld(&reconcile.service, self.fleet());
        if !reads.is_empty() {
            return Some(self.send(reconcile, Decision { reads, ..Decision::default() }, now));
        }
        reconcile.phase = Phase::Deciding(Box::default());
        Some(Effect::Decide(Arc::clone(self.fleet())))
    }

    fn act(&mut self, reconcile: &mut Reconcile, mut decision: Box<Decision>, now: Now) -> Option<Effect> {
        let Reconcile { outcome, futile, held_since, .. } = reconcile;
        outcome.is_waiting = decision.waiting;
        outcome.due = decision.requeue_at.and_then(|moment| {
            let wait = Duration::try_from(moment.duration_since(now.wall)).unwrap_or_default();
            now.monotonic.checked_add(wait.max(SHORTEST_TIMER))
        });
        let share = self.consumers[reconcile.consumer].owned.len() as f64 / f64::from(self.cache.count);
        let since = held_since.unwrap_or(now.monotonic);
        let is_quiet = held_since.is_some() && reconcile.request.is_timed;
        let waits = Waits { since, now: now.monotonic, is_quiet, write_latency: self.load.write_latency };
        let wanted = decision.writes.len();
        decision.writes.retain(|write| {
            if futile.iter().any(|(target, verb)| *target == write.target && *verb == write.action.verb()) {
                return false;
            }
            let until = self.pacer.as_mut().and_then(|pacer| pacer.hold(write, &waits, share, &mut self.rng));
            outcome.held_since = outcome.held_since.or(until.map(|_| since));
            outcome.due = outcome.due.into_iter().chain(until).min();
            until.is_none()
        });
        if decision.writes.len() < wanted {
            (decision.kube_events, decision.reservation, decision.is_last) = Default::default();
        }
        let is_repeated =
            |write: &&Write| reconcile.last_writes.as_ref().is_some_and(|last| last.writes.contains(write));
        if let Some(Write { target, why, .. }) = decision.writes.iter().find(is_repeated) {
            reconcile.interrupt(Interruption::Unsettled(format!("{target} does not take the write ({why})")));
            return None;
        }
        if let Some(reservation) = decision.reservation.clone() {
            self.continue_trace(reconcile, now);
            reconcile.phase = Phase::Reserving(decision);
            return Some(Effect::Reserve(Box::new(reservation)));
        }
        (!decision.writes.is_empty() || !decision.reads.is_empty()).then(|| self.send(reconcile, *decision, now))
    }

    /// Chooses the reconcile's trace at its first effect, which is when the caller opens its span.
    fn continue_trace(&mut self, reconcile: &mut Reconcile, now: Now) {
        if reconcile.trace.is_some() {
            return;
        }
        let key = self.cache.key_mut(reconcile.task.key);
        let (own, input) = (key.as_ref().and_then(|key| key.trace.as_ref()), reconcile.request.trace.as_ref());
        let own = own.filter(|own| own.is_current(now.wall) && input.is_none_or(|input| own.is_newer_than(input)));
        reconcile.trace = own.or(input).cloned();
        // The answers to its writes enqueue other services of this process before the log brings the trace.
        if let Some(key) = key.filter(|_| reconcile.trace.is_some()) {
            key.trace.clone_from(&reconcile.trace);
        }
    }

    fn send(&mut self, reconcile: &mut Reconcile, decision: Decision, now: Now) -> Effect {
        self.continue_trace(reconcile, now);
        let step = Arc::new(decision);
        if !step.writes.is_empty() {
            reconcile.last_writes = Some(Arc::clone(&step));
        }
        (reconcile.written, reconcile.unsupported, reconcile.as_intended) = (0, 0, 0);
        reconcile.phase = Phase::Sending(Arc::clone(&step));
        Effect::Send(step)
    }

    /// Returns whether the object's content is what the step was decided from.
    fn assume(&mut self, reconcile: &Reconcile, target: &Target, answer: Option<&Observed>, now: Now) -> bool {
        let Some(snapshot) = &reconcile.snapshot else { return false };
        if let Some(before) = &snapshot.input {
            if target.identity() == snapshot.key {
                let event = answer.map(|answer| Arc::clone(&answer.event));
                self.change_input(&snapshot.key, None, now, |entry| entry.answer(event, Some(before), now));
            }
            return false;
        }
        let own =
            answer.and_then(|it| Some((it.location.as_deref().filter(|at| at.hash == reconcile.task.key)?, &it.event)));
        let (object, member) =
            (own.map_or_else(|| target.identity().hash(), |(at, _)| at.place.object), target.cluster.as_deref());
        let is_target =
            |place: &Place| place.object == object && (place.role == Role::Member).then_some(&*place.cluster) == member;
        let known = snapshot.objects.iter().chain(&snapshot.others).find(|(place, _)| is_target(place));
        let (location, event) = match (own, known) {
            (Some((location, event)), _) => (location, Some(event)),
            (None, Some((place, _))) => {
                (&Location { key: snapshot.key.clone(), hash: reconcile.task.key, place: place.clone() }, None)
            }
            (None, None) => return false,
        };
        let before = known.map(|(_, event)| event.as_ref());
        let number = self.cache.number_of(location.hash);
        // The log would never confirm an object in a role that this process does not follow.
        if self.reads(location.place.role)
            && let Some(partition) = self.cache.partitions.get_mut(&number)
        {
            let (is_ready, key, mut is_assumed) = (partition.sync.is_ready, partition.key(location), false);
            let change = key.change(&location.place, |entry| {
                entry.answer(event.cloned(), before, now);
                is_assumed = entry.is_assumed();
            });
            // The service that asked decides again anyway.
            for (index, consumer) in self.consumers.iter_mut().enumerate() {
                if let Some(change) = change.filter(|_| is_ready && index != reconcile.consumer) {
                    consumer.object_changed(number, (location.hash, key), &location.place, change, now);
                }
            }
            if let Some(event) = event.filter(|_| is_assumed) {
                self.lag.wrote(member.unwrap_or(HUB), &event.header, now);
            }
        }
        before.zip(event).is_some_and(|(old, new)| old.header.content == new.header.content)
    }

    fn finish(&mut self, reconcile: &mut Reconcile, now: Now) -> Ended {
        let mut outcome = std::mem::take(&mut reconcile.outcome);
        let is_unsettled = matches!(reconcile.interruption, Some(Interruption::Unsettled(_)));
        match reconcile.interruption.take() {
            None => {
                let refusal = reconcile.view.refusals.iter().next();
                outcome.failure = refusal.map(|(target, refusal)| format!("{target}: {}", refusal.message));
            }
            Some(Interruption::LeaseLapsed) => outcome.due = Some(now.monotonic + LEASE_PAUSE),
            Some(Interruption::MemberDown) => outcome.is_waiting = true,
            Some(Interruption::WebhookPending) => outcome.held_since = reconcile.held_since,
            Some(Interruption::Busy(pause)) => outcome.due = Some(now.monotonic + pause.mul_f64(1.0 + self.rng.f64())),
            Some(Interruption::Failed(message) | Interruption::Unsettled(message)) => outcome.failure = Some(message),
        }
        let (failure, queue) = (outcome.failure.clone(), &mut self.consumers[reconcile.consumer].queue);
        let is_new_failure = queue.finish(&reconcile.task, &reconcile.request, outcome, now.monotonic, &mut self.rng);
        Ended { failure, is_new_failure, is_unsettled }
    }
}
