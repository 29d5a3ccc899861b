//! Asking a service why a key is as it is. Its reads are answered, and its writes are only listed.

use std::sync::Arc;

use fleetwake_events::{Decision, Event, Fleet, Service, Settings, Target, View, envelope::Undecodable};
use fleetwake_json::Value;
use jiff::Timestamp;

use crate::snapshot::{Objects, Snapshot, target_of};

/// One service's next step for one key, or for one cluster of it.
pub struct DryRun {
    pub(crate) service: Service,
    pub(crate) snapshot: Snapshot,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) view: View,
    pub(crate) decoded: Objects,
}

impl DryRun {
    /// The cluster, for a service that decides each apart.
    pub fn cluster(&self) -> Option<&str> {
        self.view.cluster.as_deref()
    }

    /// The decision so far. If it has `reads`, [`answer`](Self::answer) them and ask again.
    pub fn decide(&mut self, now: Timestamp) -> Result<Decision, Undecodable> {
        let reads = self.snapshot.withheld(&self.service, &self.fleet);
        if !reads.is_empty() {
            return Ok(Decision { reads, ..Decision::default() });
        }
        self.snapshot.fill(&mut self.view, &mut self.decoded)?;
        let mut decision = self.snapshot.decide(&self.view, &self.fleet, &self.settings, now, true);
        decision.reads.retain(|target| !self.view.live.contains_key(target));
        Ok(decision)
    }

    /// Takes in what a read has found.
    pub fn answer(&mut self, target: Target, object: Option<Value>, now: Timestamp) {
        if self.snapshot.withheld(&self.service, &self.fleet).contains(&target) {
            self.snapshot.objects.retain_mut(|(place, event)| match &object {
                _ if target_of(place, event) != target => true,
                Some(object) => {
                    *event = Arc::new(Event::in_memory(object, None, now));
                    true
                }
                None => false,
            });
        }
        self.view.live.insert(target, object);
    }
}
