//! Deciding keys in parallel, and carrying their decisions out in order, so that the number of cores changes no result.

use std::mem::take;

use fleetwake_engine::{Answer, Effect, Ended, Found, Reconcile};
use fleetwake_events::{Decision, Target};
use rayon::prelude::*;

use super::{Unsettled, World, Written, store::Prepared};

/// A reconcile, its next effect, and what each write of that effect would do.
type Turn = (Reconcile, Effect, Prepared);

impl World {
    /// Runs reconciles to their end in lockstep. With `is_overdue`, any write fails as a key that never settles.
    pub(super) fn run(&mut self, service: usize, batch: Vec<Reconcile>, is_overdue: bool) -> Result<(), Unsettled> {
        let mut turns: Vec<_> = batch.into_iter().map(|reconcile| self.turn(service, reconcile, Vec::new())).collect();
        let mut competes = self.consumers[service].service.name == fleetwake_scheduler::SERVICE.name;
        let (mut ended, mut sent) = (Vec::new(), Vec::new());
        while !turns.is_empty() {
            let mut deciding = Vec::new();
            for (mut reconcile, mut effect, mut prepared) in turns {
                while let Effect::Send(step) = effect {
                    if let Some(write) = step.writes.first().filter(|_| is_overdue) {
                        return Err(unsettled(&reconcile, &write.why));
                    }
                    self.send(service, &mut reconcile, &step, take(&mut prepared));
                    effect = self.next(service, &mut reconcile);
                    if cfg!(debug_assertions) && step.is_last && matches!(effect, Effect::Done(_)) {
                        let runs = self.dry_runs(service, &reconcile.view().key, reconcile.task.cluster.as_deref());
                        assert!(runs.iter().all(|run| run.writes.is_empty()), "{} ended early", reconcile.view().key);
                    }
                    sent.push(step);
                }
                match effect {
                    Effect::Done(Ended { is_unsettled: true, failure: Some(failure), .. }) => {
                        return Err(unsettled(&reconcile, &failure));
                    }
                    Effect::Done(_) => ended.push(reconcile),
                    _ => deciding.push(reconcile),
                }
            }
            turns = if take(&mut competes) { self.compete(service, deciding) } else { self.decide(service, deciding) };
        }
        // Freeing decoded objects is slow, so it is left to a core that the serial steps leave idle.
        rayon::spawn(move || drop((ended, sent)));
        Ok(())
    }

    /// Decides in parallel, and works out each decision's writes while they are in that core's cache.
    ///
    /// An unpaced engine that meets no refusal sends all of them.
    fn decide(&mut self, service: usize, mut batch: Vec<Reconcile>) -> Vec<Turn> {
        let (fleet, store) = (self.consumers[service].engine.fleet(), &self.store);
        let decide =
            |it: &mut Reconcile| it.decide(fleet, store.now).map(|step| store.prepare(step)).unwrap_or_default();
        let prepared: Vec<_> = batch.par_iter_mut().map(decide).collect();
        batch.into_iter().zip(prepared).map(|(reconcile, prepared)| self.turn(service, reconcile, prepared)).collect()
    }

    /// Keys that compete for capacity decide in order, each knowing what the one before it has reserved.
    fn compete(&mut self, service: usize, mut batch: Vec<Reconcile>) -> Vec<Turn> {
        batch.par_iter_mut().for_each(Reconcile::decode);
        let mut turns = Vec::with_capacity(batch.len());
        for mut reconcile in batch {
            reconcile.decide(self.consumers[service].engine.fleet(), self.store.now);
            turns.push(self.turn(service, reconcile, Vec::new()));
        }
        turns.par_iter_mut().for_each(|(_, effect, prepared)| {
            if let Effect::Send(step) = effect {
                *prepared = self.store.prepare(step);
            }
        });
        turns
    }

    fn turn(&mut self, service: usize, mut reconcile: Reconcile, prepared: Prepared) -> Turn {
        let effect = self.next(service, &mut reconcile);
        (reconcile, effect, prepared)
    }

    /// The next effect, apart from reservations, which reach the engine at once.
    pub(super) fn next(&mut self, service: usize, reconcile: &mut Reconcile) -> Effect {
        let engine = &mut self.consumers[service].engine;
        loop {
            match engine.next(reconcile, self.store.now.into()) {
                Effect::Reserve(reservation) => engine.observe_reservation(*reservation),
                effect => return effect,
            }
        }
    }

    /// Answers a step's reads, and stores its `prepared` writes.
    pub(super) fn send(&mut self, service: usize, reconcile: &mut Reconcile, step: &Decision, prepared: Prepared) {
        debug_assert!(step.writes.len() <= prepared.len());
        let now = self.store.now.into();
        for target in &step.reads {
            let answer = Answer::Read(self.find(service, target));
            self.consumers[service].engine.complete(reconcile, target, None, answer, now);
        }
        for (write, transition) in step.writes.iter().zip(prepared) {
            let (target, id, has_intended_status) = (&write.target, transition.id, transition.has_intended_status);
            let before = self.journal.as_ref().and_then(|_| self.store.get(target));
            let answer = if self.store.commit(transition) {
                if let Some(journal) = &mut self.journal {
                    let (key, after) = (reconcile.view().key.clone(), self.store.get(target));
                    journal.push(Written { service: reconcile.service.name, key, write: write.clone(), before, after });
                }
                let stored = self.store.by_id(id).filter(|entry| !entry.whole.is_tombstone());
                let observed = stored.map(|it| it.observed_by(&reconcile.service));
                // Only a reconcile that has read the object live takes it in decoded form.
                let object = reconcile.view().live.contains_key(target).then(|| self.store.get(target)).flatten();
                Answer::Written { left: Found { object, observed }, has_intended_status }
            } else {
                Answer::Conflict(self.find(service, target), String::new())
            };
            self.consumers[service].engine.complete(reconcile, target, Some(write), answer, now);
        }
    }

    fn find(&self, service: usize, target: &Target) -> Found {
        let stored = self.store.entry(target).filter(|entry| !entry.whole.is_tombstone());
        Found { object: self.get(target), observed: stored.map(|it| it.observed_by(&self.consumers[service].service)) }
    }
}

fn unsettled(reconcile: &Reconcile, last_step: &str) -> Unsettled {
    let (service, key) = (reconcile.service.name, Box::new(reconcile.view().key.clone()));
    Unsettled { service, key, last_step: last_step.to_owned() }
}
