//! The log, folded. Services that run in one process share these views.

mod inputs;
mod markers;
mod partition;
mod slot;

use fleetwake_events::{Event, Subject};

pub(crate) use self::{
    inputs::Inputs,
    partition::{Key, Partition, Place, State as PartitionState},
    slot::{News, Stamp},
};
use crate::{log::Delivery, metrics::Metrics};

/// Reads a message of the state stream. One that cannot be read is counted and skipped.
fn decode(delivery: &Delivery, metrics: &Metrics) -> Option<(Subject, Event)> {
    let decoded = match (delivery.subject.parse::<Subject>(), Event::decode(&delivery.payload)) {
        (Ok(subject), Ok(event)) => Ok((subject, event)),
        (Err(error), _) => Err(error.to_string()),
        (_, Err(error)) => Err(error.to_string()),
    };
    metrics.events_read.inc();
    decoded.inspect_err(|problem| skip(delivery, metrics, problem)).ok()
}

fn skip(delivery: &Delivery, metrics: &Metrics, problem: &dyn std::fmt::Display) {
    metrics.events_undecodable.inc();
    tracing::warn!(subject = ?delivery.subject.as_str(), sequence = delivery.sequence, "skipping an event: {problem}");
}
