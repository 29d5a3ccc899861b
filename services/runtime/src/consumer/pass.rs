//! One turn of one key: decide, act, and decide again until nothing is left to do.

use std::{
    ops::ControlFlow,
    time::{Duration, Instant},
};

use fleetwake_events::{
    Action, Context, Decision, Event, Fleet, Subject, Target, View, Write, envelope,
    history::{self, Record, Sent},
    promise::Promise,
    success,
};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use tracing::{Instrument, Span};

use super::{
    Consumer, Holding,
    alert::{self, Severity},
    gate::{Gate, Trouble},
    queue::{Outcome, Turn},
    snapshot::{Absent, Snapshot},
};
use crate::{Session, log::Publication, telemetry::Trace, view::Place};

/// Far more than any decision needs, so a service that never settles is backed off like any other failure.
const MOST_STEPS: usize = 32;
/// When to look again after a lease has lapsed without being lost.
const LEASE_PAUSE: Duration = Duration::from_millis(500);
/// A key with many clusters has many Events, and each takes a connection to the hub.
const EVENTS_AT_ONCE: usize = 8;

struct Pass<'a> {
    consumer: &'a Consumer,
    session: &'a Session,
    holding: &'a Holding,
    turn: &'a Turn,
    view: View,
    /// What the view was decoded from.
    filled: Vec<(Place, Event)>,
    outcome: Outcome,
    last_writes: Vec<Write>,
    /// The targets and verbs of writes that this pass does not try again.
    futile: Vec<(Target, &'static str)>,
    /// Opened at the first effect, so that a pass which finds nothing to do leaves no span.
    span: Option<(Span, Option<Trace>)>,
}

pub(super) async fn run(consumer: &Consumer, session: &Session, holding: &Holding, turn: &Turn) -> Outcome {
    let view = View { cluster: turn.task.lane.as_deref().map(str::to_owned), ..View::default() };
    let mut pass = Pass {
        consumer,
        session,
        holding,
        turn,
        view,
        filled: Vec::new(),
        outcome: Outcome::default(),
        last_writes: Vec::new(),
        futile: Vec::new(),
        span: None,
    };
    let ended = pass.settle().await;
    let Pass { mut outcome, view, span, .. } = pass;
    match ended {
        Ok(()) => {
            outcome.failure =
                view.refusals.iter().next().map(|(target, refusal)| format!("{target}: {}", refusal.message))
        }
        Err(Trouble::LeaseLapsed) => outcome.due = Some(Instant::now() + LEASE_PAUSE),
        // The breaker has reported the outage once, and wakes the member's keys when it ends.
        Err(Trouble::MemberDown) => outcome.is_waiting = true,
        Err(Trouble::Busy(pause)) => outcome.due = Some(Instant::now() + pause.mul_f64(1.0 + fastrand::f64())),
        Err(Trouble::Failed(message)) => outcome.failure = Some(message),
    }
    if let (Some((span, _)), Some(failure)) = (span, &outcome.failure) {
        span.record("otel.status_description", failure);
    }
    outcome
}

impl Pass<'_> {
    async fn settle(&mut self) -> Result<(), Trouble> {
        for _ in 0..MOST_STEPS {
            self.outcome = Outcome::default();
            let snapshot =
                match Snapshot::take(self.session, &self.consumer.service, &self.holding.partition, &self.turn.task) {
                    Ok(snapshot) => snapshot,
                    Err(absent) => {
                        self.outcome.is_waiting = matches!(absent, Absent::Unlisted);
                        return Ok(());
                    }
                };
            let Some(decision) = self.next_step(&snapshot)? else { return Ok(()) };
            let span = self.span(&snapshot);
            if self.act(&snapshot, decision).instrument(span).await?.is_break() {
                return Ok(());
            }
        }
        Err(Trouble::Failed(format!("no rest after {MOST_STEPS} steps")))
    }

    /// What to do now; `None` when there is nothing.
    fn next_step(&mut self, snapshot: &Snapshot) -> Result<Option<Decision>, Trouble> {
        let mut reads = snapshot.withheld(&self.consumer.service);
        // Waiting for a member that is down would also stop the decisions that need nothing from it.
        reads.retain(|target| target.cluster.as_deref().is_none_or(|cluster| !self.session.is_abandoned(cluster)));
        if !reads.is_empty() {
            return Ok(Some(Decision { reads, ..Decision::default() }));
        }
        let (started, now) = (Instant::now(), Timestamp::now());
        snapshot.fill(&mut self.view, &mut self.filled).map_err(|error| Trouble::Failed(error.to_string()))?;
        let mut decision = self.decide(snapshot, now);
        let is_idle = decision.writes.is_empty() && self.last_writes.is_empty();
        self.session.metrics().decided(self.consumer.service.name, started.elapsed(), is_idle);

        self.outcome.is_waiting = decision.waiting;
        self.outcome.due = decision.wake_at.and_then(|moment| {
            // A floor keeps a deadline that has just passed from spinning.
            let wait = Duration::try_from(moment.duration_since(now)).unwrap_or_default();
            started.checked_add(wait.max(Duration::from_millis(50)))
        });
        let wanted = decision.writes.len();
        decision.writes.retain(|write| {
            !self.futile.iter().any(|(target, verb)| *target == write.target && *verb == write.action.verb())
        });
        self.session.pacer.hold(&mut decision.writes, self.turn.held_since, self.consumer.share(), &mut self.outcome);
        if decision.writes.len() < wanted {
            (decision.alerts, decision.promise, decision.is_last) = Default::default();
        }
        if let Some(write) = decision.writes.iter().find(|write| self.last_writes.contains(write)) {
            return Err(Trouble::Failed(format!("{} does not take the write ({})", write.target, write.why)));
        }
        let is_done = decision.writes.is_empty() && decision.reads.is_empty() && decision.promise.is_none();
        Ok((!is_done).then_some(decision))
    }

    fn decide(&self, snapshot: &Snapshot, now: Timestamp) -> Decision {
        let decide = |fleet: &Fleet| {
            let context =
                Context { fleet, listings: &snapshot.listings, settings: self.session.settings(), now, explain: false };
            (snapshot.decide)(&self.view, &context)
        };
        let inputs = self.session.inputs.state.read();
        if !inputs.fleet.customizations.values().any(|scripts| scripts.spec.target.kind == snapshot.key.kind) {
            return decide(&inputs.fleet);
        }
        // A user's script can run up to its time limit. Meanwhile it must hold neither the inputs nor a runtime thread.
        let fleet = inputs.fleet.clone();
        drop(inputs);
        tokio::task::block_in_place(|| decide(&fleet))
    }

    async fn act(&mut self, snapshot: &Snapshot, mut decision: Decision) -> Result<ControlFlow<()>, Trouble> {
        if let Some(promise) = decision.promise.take()
            && !self.reserve(promise).await?
        {
            return Ok(ControlFlow::Continue(()));
        }
        let (session, service) = (self.session, &self.consumer.service);
        let trace = self.span.as_ref().and_then(|(_, trace)| trace.as_ref());
        let gate = Gate { session, service, holding: self.holding, snapshot, is_input: self.turn.task.is_input };
        // Taken before the writes, so that history can put a decision ahead of the events that it causes.
        let at = Timestamp::now().as_millisecond();
        let passed = gate.pass(&decision.reads, &decision.writes, &mut self.view).await;
        let all_written = passed.all_written();
        if all_written {
            for alert in &decision.alerts {
                alert::raise(session.hub(), service.name, Severity::Warning, alert).await;
            }
        }
        if session.settings().success_events {
            self.report_success(&decision.writes, &passed.sent).await;
        }
        if !passed.sent.is_empty() {
            tracing::debug!(
                service = service.name,
                key = snapshot.key.to_string(),
                trace_id = trace.map(Trace::id),
                reasons = decision.reasons.iter().map(|reason| reason.code.as_str()).collect::<Vec<_>>().join(","),
                writes = passed.sent.len(),
                "decided"
            );
            let record = Record {
                v: envelope::VERSION,
                at,
                service: service.name.to_owned(),
                key: snapshot.key.clone(),
                cause: self.turn.call.cause.to_string(),
                reasons: decision.reasons,
                writes: passed.sent,
                inputs: decision.inputs,
            };
            let mut payload = record.encode();
            if payload.len() > session.log.max_event_bytes() {
                payload = Record { inputs: None, ..record }.encode();
            }
            session.remember(history::decision_subject(self.turn.task.key), Trace::headers(trace), payload.into());
        }
        self.futile.extend(passed.futile);
        let is_done = decision.is_last && decision.reads.is_empty() && passed.as_intended == decision.writes.len();
        let has_applied = all_written && decision.writes.iter().all(|write| matches!(write.action, Action::Apply(_)));
        // Not twice in a row, so that an apply which never sticks is still found out.
        if has_applied
            && self.turn.held_since.is_none()
            && decision.reads.is_empty()
            && session.pacer.awaits_news(&mut self.outcome)
        {
            return Ok(ControlFlow::Break(()));
        }
        if !decision.writes.is_empty() {
            self.last_writes = decision.writes;
        }
        passed.trouble.map_or(Ok(if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }), Err)
    }

    async fn report_success(&self, writes: &[Write], sent: &[Sent]) {
        let went_through = |write: &&Write| sent.iter().any(|it| it.target == write.target && it.error.is_none());
        let (session, service) = (self.session, self.consumer.service.name);
        let events =
            success::events(writes.iter().filter(went_through), &self.view, &session.inputs.state.read().fleet);
        let raise = |event| alert::raise(session.hub(), service, Severity::Normal, event);
        stream::iter(&events).for_each_concurrent(EVENTS_AT_ONCE, raise).await;
    }

    /// Publishes a promise, and says whether it was admitted.
    async fn reserve(&self, promise: Promise) -> Result<bool, Trouble> {
        let now = Timestamp::now();
        let ttl = Duration::try_from(promise.expires.duration_since(now)).unwrap_or_default() + Duration::from_secs(1);
        let publication =
            Publication::new(Subject::Promise(promise.key.hash()), Event::record(&promise, now).payload().clone());
        let published = self.session.log.publish(Publication { ttl: Some(ttl), ..publication }).await;
        let sequence = published.map_err(|error| Trouble::Failed(format!("cannot reserve capacity: {error}")))?;
        let mut folded = self.session.inputs.folded.subscribe();
        if tokio::time::timeout(Duration::from_secs(10), folded.wait_for(|folded| *folded >= sequence)).await.is_err() {
            return Err(Trouble::Failed("the log did not deliver a reservation of capacity".into()));
        }
        Ok(self.session.inputs.state.read().fleet.promises.get(&promise.key) == Some(&promise))
    }

    fn span(&mut self, snapshot: &Snapshot) -> Span {
        let (service, call, now) = (self.consumer.service.name, &self.turn.call, Timestamp::now());
        let (span, _) = self.span.get_or_insert_with(|| {
            let span = tracing::info_span!(
                parent: None,
                "pass",
                otel.name = service,
                otel.status_description = tracing::field::Empty,
                key = snapshot.key.to_string(),
                cluster = self.view.cluster,
                cause = &*call.cause,
                trace_id = tracing::field::Empty,
            );
            // Of the key's own edit and that of the policy or Cluster which woke it, the later is the cause.
            let is_latest = |own: &&Trace| call.trace.as_ref().is_none_or(|input| own.is_newer_than(input));
            let own = snapshot.trace.as_ref().filter(|own| own.is_current(now));
            let parent = own.filter(is_latest).or(call.trace.as_ref());
            if own != parent
                && let Some(key) = self.holding.partition.state.lock().keys.get_mut(&self.turn.task.key)
            {
                // Services of this process are woken by the answers to these writes, before the log brings the trace.
                key.trace = parent.cloned();
            }
            if let Some(parent) = parent {
                parent.adopt(&span);
                parent.record_wait("queue wait", call.since.elapsed());
            }
            call.trace.iter().filter(|cause| parent != Some(cause)).for_each(|cause| cause.link_from(&span));
            let trace = Trace::below(&span, now);
            span.record("trace_id", trace.as_ref().map(Trace::id));
            (span, trace)
        });
        span.clone()
    }
}
