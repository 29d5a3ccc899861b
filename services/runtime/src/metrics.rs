//! Prometheus metrics. Every label comes from a closed set, or is the name of a Cluster.

use std::time::Duration;

use fleetwake_engine::Trace;
use jiff::Timestamp;
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::report::{Report, ServiceReport};

type ByService = [(&'static str, &'static str); 1];

/// How a write ended.
#[derive(Clone, Copy)]
pub(crate) enum WriteResult {
    Done,
    Conflict,
    Refused,
    Failed,
}

/// What is counted as it happens. Gauges are read from the [`Report`] at each scrape.
pub struct Metrics {
    pub events_published: Counter,
    pub(crate) events_read: Counter,
    pub(crate) events_undecodable: Counter,
    pub(crate) hub_write_limit: Gauge,
    pub(crate) sessions: Counter,
    decisions: Family<ByService, Histogram, fn() -> Histogram>,
    writes: Family<[(&'static str, &'static str); 3], Counter>,
    writes_skipped: Family<ByService, Counter>,
    retries: Family<ByService, Counter>,
    edit_to_applied: Histogram,
}

impl Metrics {
    pub(crate) fn new(services: impl Iterator<Item = &'static str>) -> Self {
        let metrics = Self {
            events_read: Counter::default(),
            events_undecodable: Counter::default(),
            events_published: Counter::default(),
            hub_write_limit: Gauge::default(),
            sessions: Counter::default(),
            decisions: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.000_025, 4.0, 9))),
            writes: Family::default(),
            writes_skipped: Family::default(),
            retries: Family::default(),
            edit_to_applied: Histogram::new(exponential_buckets(0.01, 2.0, 14)),
        };
        // A rate needs the zero before the first increment.
        for service in services {
            metrics.writes_skipped.get_or_create_owned(&[("service", service)]);
            metrics.retries.get_or_create_owned(&[("service", service)]);
        }
        metrics
    }

    pub(crate) fn decided(&self, service: &'static str, took: Duration, wrote_nothing: bool) {
        self.decisions.get_or_create(&[("service", service)]).observe(took.as_secs_f64());
        self.writes_skipped.get_or_create(&[("service", service)]).inc_by(wrote_nothing.into());
    }

    pub(crate) fn wrote(&self, service: &'static str, verb: &'static str, result: WriteResult) {
        let result = match result {
            WriteResult::Done => "done",
            WriteResult::Conflict => "conflict",
            WriteResult::Refused => "refused",
            WriteResult::Failed => "failed",
        };
        self.writes.get_or_create(&[("service", service), ("verb", verb), ("result", result)]).inc();
    }

    pub(crate) fn retried(&self, service: &'static str) {
        self.retries.get_or_create(&[("service", service)]).inc();
    }

    pub(crate) fn applied(&self, trace: &Trace, now: Timestamp) {
        if trace.is_current(now) {
            self.edit_to_applied.observe(trace.age(now).as_secs_f64());
        }
    }

    /// The text of a scrape. `clusters` gives each Cluster's name and whether it is ready.
    pub(crate) fn scrape(&self, report: &Report, clusters: Vec<(String, bool)>) -> String {
        let mut registry = Registry::with_prefix("fleetwake");
        registry.register("events_read", "Events read from the log", self.events_read.clone());
        registry.register(
            "events_undecodable",
            "Events skipped because they could not be read",
            self.events_undecodable.clone(),
        );
        registry.register(
            "events_published",
            "Events that the watcher stored in the log",
            self.events_published.clone(),
        );
        registry.register("view_rebuilds", "Times that all views were built from the log", self.sessions.clone());
        registry.register("decision_seconds", "Time to decode a view and decide", self.decisions.clone());
        registry.register("writes", "Write requests sent", self.writes.clone());
        registry.register(
            "writes_skipped",
            "Decisions that found everything as it should be",
            self.writes_skipped.clone(),
        );
        registry.register(
            "hub_write_limit",
            "Writes to the hub that may be in flight at once",
            self.hub_write_limit.clone(),
        );
        registry.register("retries", "Reconciles that failed and were backed off", self.retries.clone());
        registry.register(
            "edit_to_applied_seconds",
            "From the watcher seeing an edit to a member accepting it",
            self.edit_to_applied.clone(),
        );

        let mut gauge = |name: &str, help: &str, label: &'static str, values: Vec<(String, i64)>| {
            let family = Family::<[(&str, String); 1], Gauge>::default();
            for (value, reading) in values {
                family.get_or_create(&[(label, value)]).set(reading);
            }
            registry.register(name, help, family);
        };
        let each = |read: fn(&ServiceReport) -> usize| {
            report.services.iter().map(|service| (service.name.clone(), read(service) as i64)).collect()
        };
        let consumers = report.services.iter().filter(|service| service.concurrency > 0);
        let concurrency = consumers.map(|service| (service.name.clone(), service.concurrency as i64)).collect();
        gauge(
            "concurrency",
            "Keys that may be in flight at once; for the executor, in each cluster",
            "service",
            concurrency,
        );
        gauge("in_flight", "Keys being worked on", "service", each(|service| service.in_flight));
        gauge(
            "queue_depth",
            "Keys that are ready to run, not counting those in backoff",
            "service",
            each(|service| service.queued),
        );
        gauge("lag_events", "Events that NATS has yet to deliver", "service", each(|service| service.lag as usize));
        gauge("failing_keys", "Keys in backoff", "service", each(|service| service.failing));
        gauge("keys", "Keys held in memory", "service", each(|service| service.keys));
        gauge("leases", "Partitions or sources owned", "service", each(|service| service.owned.len()));
        let ready =
            report.services.iter().map(|service| (service.name.clone(), report.problems.is_empty().into())).collect();
        gauge("ready", "Whether the process answers 200 on /readyz", "service", ready);
        let clusters = clusters.into_iter().map(|(name, is_ready)| (name, is_ready.into())).collect();
        gauge("cluster_ready", "Whether a Cluster's Ready condition is true", "cluster", clusters);

        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = encode(&mut text, &registry);
        text
    }
}
