//! What a reflector does with the events of its watch.

use std::collections::BTreeMap;

use fleetwake_events::{Subject, sync_status::Progress};
use fleetwake_json::Value;
use fleetwake_runtime::{
    api::{self, Observed},
    log::{self, Stream},
};
use fleetwake_schemas::{RefHash, Reference, json::Untyped, keys::annotation};
use tokio::time::Instant;

use super::Reflector;
use crate::watch::{Failure, Sink};

impl Sink for Reflector {
    /// Publishes the last state of each object in a burst.
    async fn publish(&mut self, chunk: Vec<Result<Observed, api::Error>>) -> Result<(), Failure> {
        let (mut objects, mut ended) = (BTreeMap::<RefHash, Option<Value>>::new(), Ok(()));
        for observed in chunk {
            let Ok(observed) = observed.map_err(|error| ended = Err(error)) else { break };
            let (object, is_deleted) = match observed {
                Observed::Changed(object) => (object, false),
                Observed::Deleted(object) => (object, true),
                Observed::Bookmark(_) => continue,
            };
            let hash = Reference::of(&object).hash();
            if self.index.is_past(hash, &object, is_deleted) {
                continue;
            } else if is_deleted {
                self.index.note_last_state(&self.source, hash, object);
                objects.insert(hash, None);
            } else {
                objects.insert(hash, Some(object));
            }
        }
        self.index.reconcile(&self.source, objects).await?;
        Ok(ended?)
    }

    async fn reached(&mut self, version: &str) -> Result<(), Failure> {
        if self.source.shard.is_none() {
            return Ok(());
        }
        if self.status.is_none() && self.source.watermarks.get(&self.kind).is_none() {
            return Err(api::Error::refused(410, "the watch from the checkpoint has started too late").into());
        }
        // This is the first status after a checkpoint. Later it changes only with the kinds that the objects need.
        self.mark(Progress::Listed).await?;
        self.set_watermark(Some(version));
        Ok(())
    }

    fn may_gather(&self, events: &[Result<Observed, api::Error>]) -> bool {
        let (now, is_hub) = (Instant::now(), self.source.member.is_none());
        let may_wait = |event: &Result<Observed, api::Error>| {
            let Ok(Observed::Changed(object) | Observed::Deleted(object)) = event else { return false };
            let namespace = object.annotation(annotation::BINDING_NAMESPACE).unwrap_or(object.meta("namespace"));
            let name = object.annotation(annotation::BINDING_NAME).unwrap_or(object.meta("name"));
            !(is_hub && self.index.is_edit(object)) && self.source.shared.bursts.count(namespace, name, now)
        };
        // Each event has to be counted, also after one that cannot wait.
        !self.is_of_inputs() && events.iter().filter(|event| !may_wait(event)).count() == 0
    }

    async fn audit(&mut self) -> Result<bool, Failure> {
        // NATS does not announce a purge, so a reflector checks that its sync status is still there.
        // On the hub that also shows if another watcher has overwritten it.
        if self.source.shard.is_some() || self.source.shared.is_turn_to_audit() {
            let subject = Subject::sync_status(self.source.name(), &self.kind).to_string();
            match self.source.context.log.last_sequence(Stream::State, &subject).await {
                Ok(sequence) if sequence < self.index.status_sequence => {
                    return Err(log::Error::Lost(Stream::State.name()).into());
                }
                Ok(sequence) if sequence > self.index.status_sequence => self.status = None,
                Err(error @ log::Error::Lost(_)) => return Err(error.into()),
                _ => {}
            }
        }
        // A list is also what puts back the bodies that were left out, once the log has space.
        Ok(self.status.is_none() || self.is_doubted() || self.report_shortage())
    }

    fn list_cost(&self) -> usize {
        // A stray input would stay in force until the next list, so the lists of inputs are never put off.
        if self.is_of_inputs() { 0 } else { self.index.len() }
    }
}
