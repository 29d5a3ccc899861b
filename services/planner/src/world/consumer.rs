//! One service, with an engine of its own as in a process of its own.

use std::collections::BTreeSet;

use fleetwake_engine::{Config, Engine, Now};
use fleetwake_events::{
    Role, Service,
    sync_status::{HUB, Progress, SyncStatus, SyncStatuses},
};

use super::Entry;

#[derive(Clone, Debug)]
pub struct Consumer {
    pub service: Service,
    pub engine: Engine,
    /// The API version and kind of each template seen so far.
    kinds: BTreeSet<(String, String)>,
}

impl Consumer {
    /// The configuration names one service.
    pub fn new(config: Config) -> Self {
        Self {
            service: config.services[0].0,
            engine: Engine::offline(config, SyncStatuses::complete()),
            kinds: BTreeSet::new(),
        }
    }

    /// Does what the watcher and the log would for one change of an object.
    pub fn observe(&mut self, entry: &Entry, now: Now) {
        let header = &entry.whole.header;
        if entry.role() == Some(Role::Template) && self.kinds.insert((header.api_version.clone(), header.kind.clone()))
        {
            let (source, of, progress) = (HUB.to_owned(), header.object_kind(), Progress::Listed);
            self.engine.load_sync_status(
                &SyncStatus { source, of, progress, propagated: true, served: Default::default() },
                now,
            );
        }
        self.engine.load(entry.observed_by(&self.service), now);
    }

    /// Delivers a binding summary, which the log carries separately from its binding.
    pub fn observe_summary(&mut self, entry: &Entry, now: Now) {
        if let Some(binding) = entry.location.as_ref().filter(|at| at.place.role == Role::Binding)
            && self.service.reads_across_keys
        {
            self.engine.observe_summary(&binding.key, entry.summary.as_deref().cloned(), None, now);
        }
    }
}
