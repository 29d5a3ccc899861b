//! Logs and traces.

mod export;

use std::{
    collections::HashMap,
    io::IsTerminal,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use async_nats::HeaderMap;
pub use fleetwake_engine::Trace;
use fleetwake_events::history::TRACE_HEADER;
use jiff::Timestamp;
use opentelemetry::{
    Context, global,
    propagation::TextMapPropagator,
    trace::{Span as _, TraceContextExt, Tracer, TracerProvider},
};
use opentelemetry_sdk::{Resource, propagation::TraceContextPropagator, trace::SdkTracerProvider};
use tracing::{Level, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{EnvFilter, Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

/// The header that says when a trace began, in milliseconds since 1970.
pub(crate) const BEGAN_HEADER: &str = "Fleetwake-Began";
/// Libraries log each failed request, or whole messages with their credentials. The runtime reports failures itself.
const QUIET_LIBRARIES: [&str; 8] = ["kube_client", "async_nats", "hyper", "h2", "rustls", "tower", "tonic", "reqwest"];

static IS_EXPORTING: AtomicBool = AtomicBool::new(false);

/// Whether spans go to a collector. If not, those that give no id to logs or history are not worth making.
pub(crate) fn is_exporting() -> bool {
    IS_EXPORTING.load(Relaxed)
}

/// How a process reports.
pub struct Options {
    /// The `service.name` of its spans, unless the environment sets one.
    pub service_name: String,
    /// In the syntax of `RUST_LOG`.
    pub log_filter: String,
    pub log_as_json: bool,
}

/// Keeps the exporter alive, and gives it a moment to flush at the end.
pub struct Telemetry(Option<SdkTracerProvider>);

/// A setting cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("invalid log filter: {0}")]
    Filter(#[from] tracing_subscriber::filter::ParseError),
    #[error("invalid OTEL_* setting: {0}")]
    Exporter(#[from] opentelemetry_otlp::ExporterBuildError),
    #[error("invalid OTEL_* setting: {0}")]
    Setting(String),
}

/// Sets up logs on stderr and, if an OTLP endpoint is named, the export of spans. Call it once, inside the runtime.
pub fn install(options: &Options) -> Result<Telemetry, Error> {
    crate::crypto::install();
    let variable = |name: &str| std::env::var(name).unwrap_or_default();
    let is_off = variable("OTEL_SDK_DISABLED").eq_ignore_ascii_case("true")
        || variable("OTEL_TRACES_EXPORTER").eq_ignore_ascii_case("none");
    // These variables are often set for a whole machine or cluster, so no value of theirs may stop a command.
    let mut warnings = Vec::new();
    let exporter = if is_off { Ok(None) } else { export::Exporter::from_environment(&mut warnings) };
    let exporter = exporter.map_err(|error| warnings.push(format!("no spans are exported: {error}"))).ok().flatten();
    let provider = exporter.map(|exporter| {
        IS_EXPORTING.store(true, Relaxed);
        let is_named =
            !variable("OTEL_SERVICE_NAME").is_empty() || variable("OTEL_RESOURCE_ATTRIBUTES").contains("service.name=");
        let resource = Resource::builder();
        let resource = if is_named { resource } else { resource.with_service_name(options.service_name.clone()) };
        SdkTracerProvider::builder().with_resource(resource.build()).with_batch_exporter(exporter).build()
    });
    let spans = provider.as_ref().map(|provider| {
        global::set_tracer_provider(provider.clone());
        let spans = tracing_opentelemetry::layer().with_tracer(provider.tracer("fleetwake"));
        let spans = spans.with_location(false).with_threads(false).with_tracked_inactivity(false).with_target(false);
        spans.with_filter(Targets::new().with_target("fleetwake", Level::INFO))
    });

    let filter = EnvFilter::try_new(format!("{},{}=off", options.log_filter, QUIET_LIBRARIES.join("=off,")))?;
    let logs = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let logs = if options.log_as_json {
        logs.json().flatten_event(true).with_span_list(false).boxed()
    } else {
        logs.with_ansi(std::io::stderr().is_terminal() && variable("NO_COLOR").is_empty()).boxed()
    };
    tracing_subscriber::registry().with(logs.with_filter(filter)).with(spans).init();
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    Ok(Telemetry(provider))
}

/// Logs where a panic happened in place of its message, which may quote a Secret.
pub fn log_panics() {
    std::panic::set_hook(Box::new(|panic| {
        // A literal message is safe to log, because it cannot quote a value.
        let literal = panic.payload().downcast_ref::<&str>().copied();
        tracing::error!(location = panic.location().map(tracing::field::display), what = literal, "panicked");
    }));
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        // A dead collector must not hold up the exit.
        let _ = self.0.as_ref().map(|provider| provider.shutdown_with_timeout(Duration::from_secs(1)));
    }
}

/// The trace that continues below this span, which has this `parent` or begins a trace.
pub fn trace_below(span: &Span, parent: Option<&Trace>, began: Timestamp) -> Option<Trace> {
    let began = began.as_millisecond();
    // Spans that are not exported need no ids of their own, but logs and history still show the trace's.
    if !is_exporting() {
        let unsampled = || format!("00-{:032x}-{:016x}-00", fastrand::u128(1..), fastrand::u64(1..));
        return Some(Trace { parent: parent.map_or_else(unsampled, |trace| trace.parent.clone()), began });
    }
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut carrier);
    Some(Trace { parent: carrier.remove(TRACE_HEADER)?, began })
}

/// The headers that carry a trace in a NATS message.
pub fn headers(trace: Option<&Trace>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    if let Some(trace) = trace {
        headers.insert(TRACE_HEADER, trace.parent.as_str());
        headers.insert(BEGAN_HEADER, trace.began.to_string());
    }
    headers
}

/// Makes a span that has not been entered a part of a trace, after a span for the time that it has `waited`.
pub(crate) fn continue_trace(span: &Span, trace: &Trace, waited: Duration) {
    if is_exporting() {
        let _ = span.set_parent(context_of(trace));
        let (tracer, end) = (global::tracer("fleetwake"), std::time::SystemTime::now());
        let builder = tracer.span_builder("queue wait").with_start_time(end - waited);
        builder.start_with_context(&tracer, &context_of(trace)).end_with_timestamp(end);
    }
}

/// Notes on a span that this trace is among its causes.
pub(crate) fn link(span: &Span, cause: &Trace) {
    span.add_link(context_of(cause).span().span_context().clone());
}

fn context_of(trace: &Trace) -> Context {
    let carrier = HashMap::from([(TRACE_HEADER.to_owned(), trace.parent.clone())]);
    TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier)
}
