//! A hub and its members in memory, with services that run on them as they do in the runtime.

mod consumer;
mod entry;
mod ownership;
#[cfg(test)]
mod simulation;
mod step;
mod store;
mod transition;
mod versions;

use std::{cmp::Reverse, sync::Arc};

use fleetwake_engine::{Config, Feed, Load, Reconcile};
use fleetwake_events::{
    Decision, Fleet, Query, Reason, Service, Settings, Target, Write, capacity::Capacity, webhook::Call,
};
use fleetwake_json::Value;
use fleetwake_schemas::{ReasonCode, Reference, json, kind};
use jiff::Timestamp;
use rayon::prelude::*;

use consumer::Consumer;
pub(crate) use entry::Entry;
use store::Store;
use versions::Versions;

/// Far more batches than the services need to settle.
const MAX_BATCHES: usize = 500;
/// Far more polls than a service needs while it waits for another's progress.
const MAX_POLLS: usize = 32;
/// How many keys are decided in parallel.
const PARALLEL_KEYS: usize = 256;

/// Gives the `response` of an interpreter webhook.
pub type CallWebhook = fn(&Call) -> Value;

/// API servers in memory, and the services that write to them. Time moves only when told to.
///
/// [`load`](Self::load) objects, [`settle`](Self::settle), then read the objects or the [`journal`](Self::journal).
#[derive(Clone, Debug)]
pub struct World {
    store: Store,
    pub(crate) versions: Versions,
    consumers: Vec<Consumer>,
    settings: Settings,
    journal: Option<Vec<Written>>,
    /// How many changes the services have been shown.
    delivered: usize,
    /// Without it, every call of a webhook fails.
    pub(crate) call_webhook: Option<CallWebhook>,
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
        let settings = Settings { keeps_history: false, skips_stages: true, ..settings };
        let mut store = Store::default();
        store.now = now;
        let (versions, consumers) = Default::default();
        let mut world = Self { store, versions, consumers, settings, journal: None, delivered: 0, call_webhook: None };
        world.start(services);
        world
    }

    /// Starts more services on what the world holds by now.
    pub(crate) fn start(&mut self, services: &[Service]) {
        let running = self.consumers.len();
        let start = |service: &Service| Consumer::new(Config::unpaced(&[*service], self.settings.clone()));
        self.consumers.extend(services.iter().map(start));
        show(&mut self.consumers[running..], &self.store.latest(), self.store.now);
    }

    /// Reads the propagation policies that were just loaded into one fleet, which all services then start from.
    ///
    /// No service reconciles these policies, so they go without their IDs and conditions, which no placement needs.
    pub(crate) fn share_policies(mut self) -> Self {
        let kinds = [kind::PROPAGATION_POLICY, kind::CLUSTER_PROPAGATION_POLICY];
        let is_policy =
            |entry: &mut Arc<Entry>| entry.owners.is_empty() && kinds.contains(&entry.whole.header.object_kind());
        let policies: Vec<_> = self.store.log.extract_if(.., is_policy).collect();
        let mut fleet = Fleet::default();
        for some in policies.chunks(PARALLEL_KEYS) {
            for object in some.par_iter().filter_map(|entry| entry.object()).collect::<Vec<_>>() {
                fleet.set(&Reference::of(&object), Some(&object));
            }
        }
        let consumers = self.consumers.into_iter().map(|consumer| consumer.with_fleet(fleet.clone())).collect();
        Self { consumers, ..self }
    }

    /// Puts an object, as it is, on the hub (`member` is `None`) or on a member.
    pub fn load(&mut self, member: Option<&str>, object: Value) {
        let target = Target { cluster: member.map(str::to_owned), ..Target::of(&object) };
        self.store.commit(self.store.place(&target).load(object));
    }

    /// Puts objects on the hub, of which no two have the same identity.
    pub(crate) fn load_all(&mut self, objects: Vec<Value>) {
        let load = |object: Value| self.store.place(&Target::of(&object)).load(object);
        for transition in objects.into_par_iter().map(load).collect::<Vec<_>>() {
            self.store.commit(transition);
        }
    }

    /// Puts a real hub's objects on the hub. Of one that comes in several API versions, the first is stored.
    pub(crate) fn load_hub(&mut self, objects: Vec<Value>) {
        let firsts = self.versions.sift(objects);
        self.load_all(firsts);
    }

    /// Gives the services that run by now the members' capacity records.
    pub(crate) fn load_capacities(&mut self, capacities: &[(String, Capacity)]) {
        for consumer in self.consumers.iter_mut().filter(|consumer| consumer.service.reads_capacity) {
            for (cluster, capacity) in capacities {
                consumer.engine.observe_capacity(cluster, Some(capacity.clone()), self.store.now.into());
            }
        }
    }

    /// Deletes an object at once, ignoring its finalizers.
    pub(crate) fn remove(&mut self, target: &Target) {
        if let Some(stored) = self.store.get(target) {
            let mut released = stored.clone();
            json::remove(&mut released, &["metadata", "finalizers"]);
            json::set(&mut released, &["metadata", "deletionTimestamp"], self.store.now.to_string());
            self.store.replace(target.cluster.as_deref(), &stored, released);
        }
    }

    /// Changes an object on the hub as a user would, so that its versions move. `edit` gets the stored one, if any.
    pub fn edit(&mut self, target: &Target, edit: impl FnOnce(Option<&Value>) -> Value) {
        match self.store.get(target) {
            Some(before) => self.store.replace(None, &before, edit(Some(&before))),
            None => self.load(None, edit(None)),
        }
    }

    /// One object, in the target's API version.
    pub fn get(&self, target: &Target) -> Option<Value> {
        if let Some(Query::Webhook(call)) = &target.query {
            return self.call_webhook.map(|send| send(call));
        }
        self.store.get(target).map(|object| self.versions.convert(object, target))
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
            let mut batches = (0..self.consumers.len()).map(|service| (service, self.take_batch(service)));
            let Some((service, batch)) = batches.find(|(_, batch)| !batch.is_empty()) else { break };
            let mut batch = batch.into_iter();
            while batch.len() > 0 {
                self.run(service, batch.by_ref().take(PARALLEL_KEYS).collect(), round >= MAX_BATCHES)?;
                self.deliver();
            }
        }
        Ok(())
    }

    /// Settles, and fires the timers of services that wait for each other's progress, until nothing changes.
    ///
    /// The clock stands still, so no deadline passes and no reservation expires.
    pub(crate) fn finish(&mut self) -> Result<(), Unsettled> {
        for _ in 0..MAX_POLLS {
            let delivered = self.delivered;
            self.consumers.iter_mut().for_each(|consumer| consumer.engine.fire_timers(self.store.now.into()));
            self.settle()?;
            if self.delivered == delivered {
                break;
            }
        }
        Ok(())
    }

    /// Moves the clock on, so that timers fire and reservations expire at the next [`settle`](Self::settle).
    pub fn advance(&mut self, now: Timestamp) {
        self.store.now = now;
        for Consumer { engine, .. } in &mut self.consumers {
            engine.expire(Feed::Fleet, now.into());
            engine.expire(Feed::Partition(0), now.into());
        }
    }

    /// Each service's reasons for the state that a key is in. Nothing is written.
    pub fn explain(&mut self, key: &Reference) -> Vec<(&'static str, Reason)> {
        self.deliver();
        let names = self.consumers.iter().map(|consumer| consumer.service.name);
        names.flat_map(|name| self.reasons(name, key).into_iter().map(move |reason| (name, reason))).collect()
    }

    /// One service's reasons, as of the last [`settle`](Self::settle).
    pub(crate) fn reasons(&self, service: &str, key: &Reference) -> Vec<Reason> {
        let index = self.consumers.iter().position(|consumer| consumer.service.name == service);
        let decisions = index.into_iter().flat_map(|index| self.dry_runs(index, key, None));
        decisions.flat_map(|decision| decision.reasons).collect()
    }

    /// The objects that exist, in no order.
    pub(crate) fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.store.entries()
    }

    /// The policies and Clusters, as of the last [`settle`](Self::settle).
    pub(crate) fn fleet(&self) -> Option<&Fleet> {
        self.consumers.first().map(|consumer| consumer.engine.fleet().as_ref())
    }

    /// Starts all that is due: inputs first, then keys by their binding's priority and by name.
    fn take_batch(&mut self, service: usize) -> Vec<Reconcile> {
        let engine = &mut self.consumers[service].engine;
        let mut batch = engine.poll(Load::default(), self.store.now.into());
        batch.sort_by_cached_key(|Reconcile { task, request, .. }| {
            (!task.is_input, Reverse(request.priority), engine.key_of(task).map(|(key, _)| key), task.cluster.clone())
        });
        batch
    }

    /// A service's dry runs for a key; with a `cluster`, only the one for that cluster.
    fn dry_runs(&self, service: usize, key: &Reference, cluster: Option<&str>) -> Vec<Decision> {
        let decide = |mut run: fleetwake_engine::DryRun| loop {
            let decision = run.decide(self.store.now);
            let decision =
                decision.unwrap_or_else(|error| Decision::because(ReasonCode::Unreadable, error.to_string()));
            if decision.reads.is_empty() {
                break decision;
            }
            decision.reads.iter().for_each(|target| run.answer(target.clone(), self.get(target), self.store.now));
        };
        let runs = self.consumers[service].engine.dry_runs(0, key).into_iter();
        runs.filter(|run| cluster.is_none() || run.cluster() == cluster).map(decide).collect()
    }

    fn deliver(&mut self) {
        self.store.collect_garbage();
        let log = std::mem::take(&mut self.store.log);
        self.delivered += log.len();
        show(&mut self.consumers, &log, self.store.now);
    }
}

fn show(consumers: &mut [Consumer], log: &[Arc<Entry>], now: Timestamp) {
    consumers.par_iter_mut().for_each(|consumer| {
        for entry in log {
            consumer.observe(entry, now.into());
            consumer.observe_derived(entry, now.into());
        }
    });
}
