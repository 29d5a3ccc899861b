//! Deciding keys in parallel, and carrying their decisions out in order, so that the number of cores changes no result.

use fleetwake_engine::{Answer, Effect, Found, Reconcile};
use fleetwake_events::{Decision, Target, Write};
use fleetwake_schemas::kind;
use rayon::prelude::*;

use super::{
    Unsettled, World, Written,
    transition::{Next, Transition},
};

/// What each write of a step would do, and whether it would leave the status that it means to.
pub(super) type Prepared = Vec<(Transition, bool)>;

impl World {
    /// Runs reconciles to their end in lockstep. With `is_overdue`, any write fails as a key that never settles.
    pub(super) fn run(&mut self, service: usize, batch: Vec<Reconcile>, is_overdue: bool) -> Result<(), Unsettled> {
        let mut running: Vec<_> = batch.into_iter().map(|mut it| (self.next(service, &mut it), it)).collect();
        // Keys that compete for capacity decide in order, each knowing what the one before it has reserved.
        let mut competes = self.consumers[service].service.name == fleetwake_scheduler::SERVICE.name;
        let mut ended = Vec::new();
        while !running.is_empty() {
            let prepare = |(effect, reconcile): &mut (Effect, Reconcile)| {
                match effect {
                    Effect::Send(step) => return self.prepare(step),
                    Effect::Decide(_) if competes => reconcile.decode(),
                    Effect::Decide(_) => self.decide(service, reconcile),
                    _ => {}
                }
                Prepared::new()
            };
            let prepared: Vec<_> = running.par_iter_mut().map(prepare).collect();
            for ((effect, mut reconcile), prepared) in std::mem::take(&mut running).into_iter().zip(prepared) {
                let unsettled = |reconcile: &Reconcile, last_step: &str| Unsettled {
                    service: reconcile.service.name,
                    key: Box::new(reconcile.view().key.clone()),
                    last_step: last_step.to_owned(),
                };
                match &effect {
                    Effect::Decide(_) if competes => self.decide(service, &mut reconcile),
                    Effect::Send(step) => match step.writes.first().filter(|_| is_overdue) {
                        Some(write) => return Err(unsettled(&reconcile, &write.why)),
                        None => self.send(service, &mut reconcile, step, prepared),
                    },
                    Effect::Done(end) => match end.failure.as_ref().filter(|_| end.is_unsettled) {
                        Some(failure) => return Err(unsettled(&reconcile, failure)),
                        None => {
                            ended.push(reconcile);
                            continue;
                        }
                    },
                    _ => {}
                }
                let next = self.next(service, &mut reconcile);
                if cfg!(debug_assertions)
                    && matches!((&effect, &next), (Effect::Send(step), Effect::Done(_)) if step.is_last)
                {
                    let runs = self.dry_runs(service, &reconcile.view().key, reconcile.task.cluster.as_deref());
                    assert!(runs.iter().all(|run| run.writes.is_empty()), "{} ended early", reconcile.view().key);
                }
                running.push((next, reconcile));
            }
            competes = false;
        }
        // Freeing the decoded objects takes long enough to be worth all cores.
        ended.into_par_iter().for_each(drop);
        Ok(())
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

    pub(super) fn decide(&self, service: usize, reconcile: &mut Reconcile) {
        let is_policy =
            |name: &str| [kind::PROPAGATION_POLICY, kind::CLUSTER_PROPAGATION_POLICY].iter().any(|it| it.kind == name);
        if !(self.leaves_policies_alone && reconcile.task.is_input && is_policy(&reconcile.view().key.kind)) {
            reconcile.decide(self.consumers[service].engine.fleet(), self.store.now);
        }
    }

    pub(super) fn prepare(&self, step: &Decision) -> Prepared {
        let prepare = |write: &Write| {
            let transition = self.store.place(&write.target).write(&write.action);
            let left = match &transition.next {
                Next::Stored(entry) if step.is_last && write.intended_status.is_some() => entry.object(),
                _ => None,
            };
            (transition, left.is_some_and(|object| write.has_left_its_status(&object)))
        };
        step.writes.iter().map(prepare).collect()
    }

    /// Answers a step's reads, and stores as many of its writes as are `prepared`.
    pub(super) fn send(&mut self, service: usize, reconcile: &mut Reconcile, step: &Decision, prepared: Prepared) {
        let now = self.store.now.into();
        for target in &step.reads {
            let answer = Answer::Read(self.find(service, target));
            self.consumers[service].engine.complete(reconcile, target, None, answer, now);
        }
        for (write, (transition, has_intended_status)) in step.writes.iter().zip(prepared) {
            let (target, id) = (&write.target, transition.id);
            let before = self.journal.as_ref().and_then(|_| self.store.get(target));
            let answer = if self.store.commit(transition) {
                if let Some(journal) = &mut self.journal {
                    let (key, after) = (reconcile.view().key.clone(), self.store.get(target));
                    journal.push(Written { service: reconcile.service.name, key, write: write.clone(), before, after });
                }
                let stored = self.store.by_id(id).filter(|entry| !entry.whole.is_tombstone());
                Answer::Written { object: stored.map(|it| it.observed_by(&reconcile.service)), has_intended_status }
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
