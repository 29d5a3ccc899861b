//! A hub and its members in memory, with services that run on them as they do in the runtime.

mod consumer;
mod ownership;
#[cfg(test)]
mod simulation;
mod store;

use std::sync::Arc;

use fleetwake_events::{Decision, Fleet, Reason, Service, Settings, Target, Write};
use fleetwake_schemas::Reference;
use jiff::Timestamp;
use serde_json::Value;

use crate::parallel;
use consumer::{Consumer, Reads, Unit};
pub(crate) use store::Entry;
use store::Store;

/// Far more steps than any service takes for one key.
const MAX_STEPS: usize = 32;
/// Far more turns than the services take in answering each other.
const MAX_BATCHES: usize = 500;
/// Units that are decided side by side.
const ABREAST: usize = 128;

/// API servers in memory, and the services that write to them. Time moves only when told to.
///
/// [`load`](Self::load) objects, [`settle`](Self::settle), then read the objects or the [`journal`](Self::journal).
#[derive(Debug)]
pub struct World {
    store: Store,
    consumers: Vec<Consumer>,
    settings: Settings,
    journal: Option<Vec<Written>>,
}

/// A write that went through.
#[derive(Clone, Debug)]
pub struct Written {
    pub service: &'static str,
    pub key: Reference,
    pub write: Write,
    /// `None` where the object did not exist.
    pub before: Option<Value>,
    pub after: Option<Value>,
}

/// A service keeps wanting more for one key.
#[derive(Debug, thiserror::Error)]
#[error("the {service} never settles on {key}; this is a fault in Fleetwake (its last step: {last_step})")]
pub struct Unsettled {
    pub service: &'static str,
    pub key: Box<Reference>,
    pub last_step: String,
}

impl World {
    /// An empty world. Of the services that have something to do, the first goes first.
    pub fn new(services: &[Service], settings: Settings, now: Timestamp) -> Self {
        let settings = Settings { keeps_history: false, ..settings };
        let mut store = Store::default();
        store.now = now;
        Self { store, consumers: services.iter().copied().map(Consumer::new).collect(), settings, journal: None }
    }

    /// Puts an object, as it is, on the hub (`member` is `None`) or on a member.
    pub fn load(&mut self, member: Option<&str>, object: Value) {
        self.store.load(member, object);
    }

    /// Changes an object on the hub as a user would, so that its versions move. `edit` gets the stored one, if any.
    pub fn edit(&mut self, target: &Target, edit: impl FnOnce(Option<&Value>) -> Value) {
        match self.store.get(target) {
            Some(before) => self.store.replace(None, &before, edit(Some(&before))),
            None => self.store.load(None, edit(None)),
        }
    }

    /// One object.
    pub fn get(&self, target: &Target) -> Option<Value> {
        self.store.get(target)
    }

    /// From now on, keeps every write with the object before and after. What was kept so far is dropped.
    pub fn start_journal(&mut self) {
        self.journal = Some(Vec::new());
    }

    /// The writes since [`start_journal`](Self::start_journal), in order.
    pub fn journal(&self) -> &[Written] {
        self.journal.as_deref().unwrap_or_default()
    }

    /// Runs the services until none wants anything.
    pub fn settle(&mut self) -> Result<(), Unsettled> {
        for round in 0.. {
            self.deliver();
            let mut batches = self.consumers.iter_mut().map(Consumer::take_batch).enumerate();
            let Some((service, batch)) = batches.find(|(_, batch)| !batch.is_empty()) else { break };
            // The scheduler's keys compete for room, so each must see what the one before it was promised.
            let is_serial = self.consumers[service].service.name == fleetwake_scheduler::SERVICE.name;
            for units in batch.chunks(if is_serial { 1 } else { ABREAST }) {
                self.run(service, units, if round < MAX_BATCHES { MAX_STEPS } else { 0 })?;
                self.deliver();
            }
        }
        Ok(())
    }

    /// Moves the clock on, so that timers fire and promises expire at the next [`settle`](Self::settle).
    pub fn advance(&mut self, now: Timestamp) {
        self.store.now = now;
        self.consumers.iter_mut().for_each(|consumer| consumer.tick(now));
    }

    /// Each service's reasons for the state that a key is in. Nothing is written.
    pub fn explain(&mut self, key: &Reference) -> Vec<(&'static str, Reason)> {
        self.deliver();
        self.consumers.iter().flat_map(|consumer| self.reasons(consumer.service.name, key)).collect()
    }

    /// One service's reasons, as of the last [`settle`](Self::settle).
    pub(crate) fn reasons(&self, service: &str, key: &Reference) -> Vec<(&'static str, Reason)> {
        let mut reasons = Vec::new();
        for consumer in self.consumers.iter().filter(|consumer| consumer.service.name == service) {
            for unit in consumer.units_of(key) {
                let mut reads = Reads::new();
                let decision = loop {
                    let decision = consumer.decide(&unit, &reads, &self.settings, self.store.now, true);
                    if decision.reads.iter().all(|target| reads.contains_key(target)) {
                        break decision;
                    }
                    reads.extend(decision.reads.into_iter().map(|target| (target.clone(), self.store.get(&target))));
                };
                reasons.extend(decision.reasons.into_iter().map(|reason| (consumer.service.name, reason)));
            }
        }
        reasons
    }

    /// The objects that exist, in no order.
    pub(crate) fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.store.entries()
    }

    /// The policies and Clusters, as of the last [`settle`](Self::settle).
    pub(crate) fn fleet(&self) -> Option<&Fleet> {
        self.consumers.first().map(|consumer| &consumer.fleet)
    }

    fn deliver(&mut self) {
        self.store.collect_garbage();
        for entry in std::mem::take(&mut self.store.log) {
            for consumer in &mut self.consumers {
                consumer.observe(&entry);
                consumer.observe_link(&entry);
            }
        }
    }

    /// Takes units to their end in lockstep. Their writes go out in order, so the number of cores changes no result.
    fn run(&mut self, service: usize, units: &[Unit], max_steps: usize) -> Result<(), Unsettled> {
        let mut turns: Vec<_> = units.iter().map(|unit| (unit, Reads::new())).collect();
        for step in 0.. {
            let decisions = parallel::map(&turns, |(unit, reads)| self.decide(service, unit, reads));
            for ((unit, mut reads), decision) in std::mem::take(&mut turns).into_iter().zip(decisions) {
                if step == max_steps && !is_final(&decision) {
                    let last_step = decision.writes.first().map_or("a read", |write| &write.why).to_owned();
                    let service = self.consumers[service].service.name;
                    return Err(Unsettled { service, key: Box::new(unit.key().clone()), last_step });
                }
                if self.carry_out(service, unit, &mut reads, decision) {
                    turns.push((unit, reads));
                }
            }
            if turns.is_empty() {
                break;
            }
        }
        Ok(())
    }

    fn decide(&self, service: usize, unit: &Unit, reads: &Reads) -> Decision {
        self.consumers[service].decide(unit, reads, &self.settings, self.store.now, false)
    }

    /// Sends one step's reads and writes, and says whether the service must decide again.
    fn carry_out(&mut self, service: usize, unit: &Unit, reads: &mut Reads, decision: Decision) -> bool {
        let consumer = &mut self.consumers[service];
        if is_final(&decision) {
            consumer.rest(unit, &decision);
            return false;
        }
        if decision.promise.is_some_and(|promise| !consumer.fleet.promises.offer(promise)) {
            return true;
        }
        for target in decision.reads {
            consumer.overlay(unit, self.store.entry(&target));
            reads.insert(target.clone(), self.store.get(&target));
        }
        for write in decision.writes {
            let target = &write.target;
            let before = self.journal.as_ref().and_then(|_| self.store.get(target));
            let is_accepted = self.store.send(&write);
            if !is_accepted || reads.contains_key(target) {
                reads.insert(target.clone(), self.store.get(target));
            }
            consumer.overlay(unit, self.store.entry(target));
            if let Some(journal) = self.journal.as_mut().filter(|_| is_accepted) {
                let after = self.store.get(target);
                journal.push(Written { service: consumer.service.name, key: unit.key().clone(), write, before, after });
            }
        }
        true
    }
}

fn is_final(decision: &Decision) -> bool {
    decision.writes.is_empty() && decision.reads.is_empty() && decision.promise.is_none()
}
