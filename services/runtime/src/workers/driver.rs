//! Carrying out the effects of one reconcile, with its span, metrics, Events and history.

use std::{panic::AssertUnwindSafe, time::Duration};

use fleetwake_engine::{Answer, Effect, Ended, Interruption, Reconcile, Trace};
use fleetwake_events::{
    Action, Decision, Event, Fleet, Subject, Write, envelope,
    history::{self, Record, Sent},
    reservation::Reservation,
    success,
};
use fleetwake_schemas::{Work, keys::label};
use futures::{FutureExt, StreamExt, stream};
use jiff::Timestamp;
use tokio::time::{Instant, timeout};
use tracing::{Instrument, Span};

use super::{gate::Gate, kube_event};
use crate::{log::Publication, telemetry};

/// Requests of one step that are in flight at once, which bounds the connections of a key with many clusters.
const FAN_OUT: usize = 8;

pub(super) struct Driver {
    gate: Gate,
    reconcile: Box<Reconcile>,
    /// Opened at the first effect, so that a reconcile which finds nothing to do leaves no span.
    span: Option<(Span, Option<Trace>)>,
    has_written: bool,
}

impl Driver {
    pub(super) fn new(gate: Gate, reconcile: Box<Reconcile>) -> Self {
        Self { gate, reconcile, span: None, has_written: false }
    }

    pub(super) async fn run(mut self) {
        let ended = loop {
            let effect = self.gate.context.views.update(|engine, now| engine.next(&mut self.reconcile, now));
            // One object that trips a fault must not stop the others.
            match AssertUnwindSafe(self.carry_out(effect)).catch_unwind().await {
                Ok(Some(ended)) => break ended,
                Ok(None) => {}
                Err(_) => self.reconcile.interrupt(Interruption::Failed("the decision panicked".into())),
            }
        };
        let Some(error) = ended.failure else { return };
        let (context, Reconcile { service, task, .. }) = (&self.gate.context, &*self.reconcile);
        context.metrics.retried(service.name);
        self.span.inspect(|(span, _)| _ = span.record("otel.status_description", &error));
        if ended.is_new_failure {
            let trace = context.views.read(|engine| engine.key_of(task)?.1.cloned());
            let (key, trace_id) = (self.reconcile.view().key.to_string(), trace.as_ref().map(Trace::id));
            let cluster = task.cluster.as_deref();
            tracing::warn!(service = service.name, key, cluster, trace_id, error, "will retry");
        }
    }

    async fn carry_out(&mut self, effect: Effect) -> Option<Ended> {
        match effect {
            Effect::Decide(fleet) => self.decide(&fleet),
            Effect::Reserve(reservation) => {
                let span = self.span();
                if let Err(problem) = self.reserve(&reservation).instrument(span).await {
                    self.reconcile.interrupt(Interruption::Failed(problem));
                }
            }
            Effect::Send(step) => {
                let span = self.span();
                self.send(&step).instrument(span).await;
            }
            Effect::Done(ended) => return Some(ended),
        }
        None
    }

    fn decide(&mut self, fleet: &Fleet) {
        let (started, kind) = (Instant::now(), &self.reconcile.view().key.kind);
        let is_scripted = fleet.customizations.values().any(|scripts| scripts.spec.target.kind == *kind);
        let mut decide = || self.reconcile.decide(fleet, Timestamp::now()).map(|decision| decision.writes.is_empty());
        // A user's script can run up to its time limit, and must not hold a thread of the runtime meanwhile.
        if let Some(is_idle) = if is_scripted { tokio::task::block_in_place(decide) } else { decide() } {
            let wrote_nothing = is_idle && !self.has_written;
            self.gate.context.metrics.decided(self.reconcile.service.name, started.elapsed(), wrote_nothing);
        }
    }

    /// Publishes a reservation, and waits for it to come back through the log, whose order says who got the capacity.
    async fn reserve(&self, reservation: &Reservation) -> Result<(), String> {
        let (context, now) = (&self.gate.context, Timestamp::now());
        let ttl =
            Duration::try_from(reservation.expires.duration_since(now)).unwrap_or_default() + Duration::from_secs(1);
        let payload = Event::record(reservation, now).payload();
        let publication = Publication::new(Subject::Reservation(reservation.key.hash()), payload);
        let published = context.log.publish(Publication { ttl: Some(ttl), ..publication }).await;
        let sequence = published.map_err(|error| format!("cannot reserve capacity: {error}"))?;
        let mut observed = context.views.observed.subscribe();
        let delivered = timeout(Duration::from_secs(10), observed.wait_for(|observed| *observed >= sequence)).await;
        delivered.map(drop).map_err(|_| "the log did not deliver a reservation of capacity".into())
    }

    async fn send(&mut self, step: &Decision) {
        let Self { gate, reconcile, .. } = self;
        let (context, service) = (&gate.context, reconcile.service.name);
        // Taken before the writes, so that history can put a decision ahead of the events that it causes.
        let at = Timestamp::now().as_millisecond();
        let requests =
            step.reads.iter().map(|it| (it, None)).chain(step.writes.iter().map(|it| (&it.target, Some(it))));
        let request = |(target, write)| gate.request(target, write).map(move |answer| (target, write, answer));
        let mut answers = stream::iter(requests.map(request).collect::<Vec<_>>()).buffer_unordered(FAN_OUT);
        let (mut sent, mut written) = (Vec::new(), Vec::new());
        while let Some((target, write, answer)) = answers.next().await {
            if let Some((write, (result, error))) = write.zip(result_of(&answer)) {
                let (verb, why) = (write.action.verb(), write.why.clone());
                context.metrics.wrote(service, verb, result);
                tracing::debug!(object = target.to_string(), why, error, "{verb}");
                written.extend(error.is_none().then_some(write));
                sent.push(Sent { verb: verb.to_owned(), target: target.clone(), why, error });
            }
            context.views.update(|engine, now| engine.complete(reconcile, target, write, answer, now));
        }
        drop(answers);
        self.has_written |= !step.writes.is_empty();
        self.report(&written).await;
        if !sent.is_empty() {
            self.record(step, sent, at);
        }
    }

    /// Raises the Events for the writes that went through, and measures how long an edit took to reach its member.
    async fn report(&self, written: &[&Write]) {
        let (context, view, service) = (&self.gate.context, self.reconcile.view(), self.reconcile.service.name);
        let now = Timestamp::now();
        let trace = self.reconcile.trace().filter(|trace| trace.is_current(now));
        // Only Works that are not yet applied count, because a repair of drift is not caused by an edit.
        // A staged Work is late on purpose.
        let counts = |work: &Work| !work.is_surely_applied() && work.metadata.label(label::ROLLOUT).is_none();
        if let Some(trace) = trace.filter(|_| view.works.iter().any(counts)) {
            let applies = written.iter().filter(|write| matches!(write.action, Action::Apply(_)));
            applies.for_each(|_| context.metrics.edit_to_applied.observe(trace.age(now).as_secs_f64()));
        }
        for kube_event in self.reconcile.kube_events() {
            kube_event::raise(&context.hub, service, "Warning", kube_event).await;
        }
        if context.settings.success_events {
            let events = success::events(written.iter().copied(), view, &context.views.fleet());
            let raise = |event| kube_event::raise(&context.hub, service, "Normal", event);
            stream::iter(&events).for_each_concurrent(FAN_OUT, raise).await;
        }
    }

    fn record(&self, step: &Decision, writes: Vec<Sent>, at: i64) {
        let (context, Reconcile { service, task, request, .. }) = (&self.gate.context, &*self.reconcile);
        let (key, trace) =
            (self.reconcile.view().key.clone(), self.span.as_ref().and_then(|(_, trace)| trace.as_ref()));
        tracing::debug!(
            service = service.name,
            key = key.to_string(),
            trace_id = trace.map(Trace::id),
            reasons = step.reasons.iter().map(|reason| reason.code.as_str()).collect::<Vec<_>>().join(","),
            writes = writes.len(),
            "decided"
        );
        let (service, cause) = (service.name.to_owned(), request.cause.to_string());
        let (reasons, inputs) = (step.reasons.clone(), step.inputs.clone());
        let record = Record { v: envelope::VERSION, at, service, key, cause, reasons, writes, inputs };
        let mut payload = record.encode();
        if payload.len() > context.log.max_event_bytes() {
            payload = Record { inputs: None, ..record }.encode();
        }
        context.history.add(history::decision_subject(task.key), telemetry::headers(trace), payload.into());
    }

    fn span(&mut self) -> Span {
        let (reconcile, now) = (&*self.reconcile, self.gate.context.views.now());
        let (span, _) = self.span.get_or_insert_with(|| {
            let span = tracing::info_span!(
                parent: None,
                "pass",
                otel.name = reconcile.service.name,
                otel.status_description = tracing::field::Empty,
                key = reconcile.view().key.to_string(),
                cluster = reconcile.view().cluster,
                cause = &*reconcile.request.cause,
                trace_id = tracing::field::Empty,
            );
            if let Some(parent) = reconcile.trace() {
                telemetry::continue_trace(&span, parent, now.monotonic.saturating_sub(reconcile.request.since));
            }
            if let Some(input) = reconcile.request.trace.as_ref().filter(|it| reconcile.trace() != Some(it)) {
                telemetry::link(&span, input);
            }
            let trace = telemetry::trace_below(&span, reconcile.trace(), now.wall);
            span.record("trace_id", trace.as_ref().map(Trace::id));
            (span, trace)
        });
        span.clone()
    }
}

/// A write's `result` in the metrics, and its error, unless it was never sent.
fn result_of(answer: &Answer) -> Option<(&'static str, Option<String>)> {
    Some(match answer {
        Answer::Written { .. } => ("done", None),
        Answer::Conflict(_, message) => ("conflict", Some(message.clone())),
        Answer::Refused(refusal) => ("refused", Some(refusal.message.clone())),
        Answer::Interrupted(Interruption::Failed(message)) => ("failed", Some(message.clone())),
        Answer::Read(_) | Answer::Unsupported | Answer::Interrupted(_) => return None,
    })
}
