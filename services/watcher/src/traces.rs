//! One trace for each edit. It starts at the watcher, and is repeated on every event that the edit brings about.

use std::collections::HashMap;

use fleetwake_events::envelope::Header;
use fleetwake_runtime::telemetry::Trace;
use fleetwake_schemas::RefHash;
use jiff::Timestamp;
use parking_lot::Mutex;

/// The current trace of each key that was edited lately.
#[derive(Default)]
pub(crate) struct Traces(Mutex<HashMap<RefHash, Trace>>);

impl Traces {
    /// The trace for an event of `key`: a new one for an edit, or for a change that no recent edit explains.
    pub(crate) fn for_event(
        &self,
        key: RefHash,
        header: &Header,
        is_edit: bool,
        is_change: bool,
        now: Timestamp,
    ) -> Option<Trace> {
        let mut traces = self.0.lock();
        let current = traces.get(&key).filter(|trace| trace.is_current(now) && !is_edit).cloned();
        if current.is_some() || !is_change {
            return current;
        }
        let span = tracing::info_span!(parent: None, "watcher", otel.kind = "producer", object = header.identity().to_string());
        let trace = Trace::below(&span, now)?;
        if traces.len() == traces.capacity() {
            traces.retain(|_, trace| trace.is_current(now));
            // Room for as many again keeps these sweeps rare.
            let kept = traces.len();
            traces.reserve(kept);
        }
        traces.insert(key, trace.clone());
        Some(trace)
    }
}
