//! One trace for each edit. It starts at the watcher, and is repeated on every event that the edit brings about.

use std::collections::HashMap;

use fleetwake_events::envelope::Header;
use fleetwake_json::Value;
use fleetwake_runtime::{
    Context,
    log::Error,
    telemetry::{Trace, trace_below},
};
use fleetwake_schemas::{
    Kind, Meta, RefHash, Reference, json::Untyped, keys::annotation, kind, policy::claimant, protocol,
};
use futures::StreamExt;
use jiff::Timestamp;
use parking_lot::Mutex;

/// Where a watcher tells those that follow other shards of the hub of a trace that it has begun.
const SUBJECT: &str = "fleetwake.trace";

/// The current trace of each key that was edited lately.
#[derive(Default)]
pub(crate) struct Traces(Mutex<HashMap<RefHash, Trace>>);

impl Traces {
    /// The trace for an event of `key`: a new one for an edit, or for a change that no recent edit explains.
    ///
    /// A change continues the latest edit of the key itself or of one of its `inputs`.
    pub(crate) async fn for_event(
        &self,
        context: &Context,
        (key, inputs): (RefHash, &[RefHash]),
        header: &Header,
        (is_edit, is_change): (bool, bool),
        now: Timestamp,
    ) -> Option<Trace> {
        let trace = match self.latest([&key].into_iter().chain(inputs), now).filter(|_| !is_edit) {
            latest if !is_change => return latest,
            Some(latest) => latest,
            None => {
                let object = header.identity().to_string();
                trace_below(&tracing::info_span!(parent: None, "watcher", otel.kind = "producer", object), None, now)?
            }
        };
        if self.note(key, trace.clone(), now) && !context.witness.follows_whole_hub() {
            let news = serde_json::to_vec(&(key, &trace.parent, trace.began)).unwrap_or_default();
            let _ = context.log.client().publish(SUBJECT, news.into()).await;
        }
        Some(trace)
    }

    /// Takes in the traces that other watchers begin.
    pub(crate) async fn listen(&self, context: &Context) -> Result<(), Error> {
        let mut all = context.log.subscribe(SUBJECT.into()).await?;
        while let Some(news) = all.next().await {
            if let Ok((key, parent, began)) = serde_json::from_slice(&news.payload) {
                let (trace, now) = (Trace { parent, began }, Timestamp::now());
                if self.latest([&key].into_iter(), now).is_none_or(|own| trace.is_newer_than(&own)) {
                    self.note(key, trace, now);
                }
            }
        }
        std::future::pending().await
    }

    fn latest<'a>(&self, keys: impl Iterator<Item = &'a RefHash>, now: Timestamp) -> Option<Trace> {
        let traces = self.0.lock();
        let current = keys.filter_map(|key| traces.get(key)).filter(|trace| trace.is_current(now));
        current.reduce(|latest, other| if latest.is_newer_than(other) { latest } else { other }).cloned()
    }

    /// Returns whether the key had another trace.
    fn note(&self, key: RefHash, trace: Trace, now: Timestamp) -> bool {
        let mut traces = self.0.lock();
        if traces.len() == traces.capacity() {
            traces.retain(|_, trace| trace.is_current(now));
            // Doubling the capacity keeps this clean-up rare.
            let kept = traces.len();
            traces.reserve(kept);
        }
        traces.insert(key, trace.clone()).is_none_or(|old| old != trace)
    }
}

/// The policies and Clusters that a binding or Work names as having shaped it.
pub(crate) fn inputs_of(object: &Value) -> Vec<RefHash> {
    let input = |kind: &Kind, namespace: &str, name: Option<&str>| {
        Some(Reference::new(&kind.api_version, &kind.kind, namespace, name?).hash())
    };
    let mut inputs = Vec::new();
    if kind::WORK.describes(object) {
        let namespace = object.annotation(annotation::BINDING_NAMESPACE).unwrap_or_default();
        inputs.extend(input(&kind::STAGED_ROLLOUT, namespace, fleetwake_schemas::rollout::named_by(object)));
        for (key, kind, namespace) in [
            (annotation::APPLIED_OVERRIDES, kind::OVERRIDE_POLICY, namespace),
            (annotation::APPLIED_CLUSTER_OVERRIDES, kind::CLUSTER_OVERRIDE_POLICY, ""),
        ] {
            let names = protocol::override_policies(object.annotation(key));
            inputs.extend(names.iter().filter_map(|name| input(&kind, namespace, Some(name))));
        }
    } else if kind::RESOURCE_BINDING.describes(object) || kind::CLUSTER_RESOURCE_BINDING.describes(object) {
        if let Some((namespace, name)) = claimant(&Meta::of(object)) {
            let kind = if namespace.is_empty() { kind::CLUSTER_PROPAGATION_POLICY } else { kind::PROPAGATION_POLICY };
            inputs.extend(input(&kind, &namespace, Some(&name)));
        }
        let evictions = object["spec"]["gracefulEvictionTasks"].items().iter();
        inputs.extend(evictions.filter_map(|task| input(&kind::CLUSTER, "", task["fromCluster"].as_str())));
    }
    inputs
}
