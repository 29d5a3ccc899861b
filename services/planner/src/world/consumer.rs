//! One service, with an engine of its own as in a process of its own.

use std::collections::BTreeSet;

use fleetwake_engine::{Config, Engine, Now};
use fleetwake_events::{
    Fleet, Role, Service,
    sync_status::{HUB, SyncStatus, SyncStatuses},
};
use fleetwake_schemas::Kind;

use super::Entry;

#[derive(Clone, Debug)]
pub struct Consumer {
    pub service: Service,
    pub engine: Engine,
    /// The kinds of the templates seen so far.
    kinds: BTreeSet<Kind>,
}

impl Consumer {
    /// The configuration names one service.
    pub fn new(config: Config) -> Self {
        let service = config.services[0].0;
        Self { service, engine: Engine::offline(config, SyncStatuses::complete()), kinds: BTreeSet::new() }
    }

    pub fn with_fleet(self, fleet: Fleet) -> Self {
        Self { engine: self.engine.with_fleet(fleet), ..self }
    }

    /// Does what the watcher and the log would for one change of an object.
    pub fn observe(&mut self, entry: &Entry, now: Now) {
        let header = &entry.whole.header;
        if entry.role() == Some(Role::Template) && self.kinds.insert(header.object_kind()) {
            self.engine.load_sync_status(&SyncStatus::listed(HUB, header.object_kind()), now);
        }
        self.engine.load(entry.observed_by(&self.service), now);
    }

    /// Delivers a binding summary and a rollout's part, which the log carries separately from their object.
    pub fn observe_derived(&mut self, entry: &Entry, now: Now) {
        if entry.has_had_part && self.service.reads_parts() {
            self.engine.observe_part(entry.id, entry.part.as_deref().cloned(), None, now);
        }
        if let Some(binding) = entry.location.as_ref().filter(|at| at.place.role == Role::Binding)
            && self.service.reads_summaries
        {
            self.engine.observe_summary(&binding.key, entry.summary.as_deref().cloned(), None, now);
        }
    }
}
