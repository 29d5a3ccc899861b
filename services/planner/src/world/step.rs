//! Deciding units side by side, and carrying their decisions out in order, so that the cores change no result.

use fleetwake_events::{Decision, Target, Write};
use rayon::prelude::*;

use super::{
    Unsettled, World, Written,
    consumer::{Reads, Unit},
    store::Store,
    transition::Transition,
};

/// A decision whose writes have been worked out but not stored.
pub(super) struct Step {
    /// Without its writes.
    decision: Decision,
    /// The write itself is kept only for the journal.
    writes: Vec<(Target, Transition, Option<Write>)>,
    first_why: Option<String>,
    /// Whether its promise has been offered already, and refused.
    is_outbid: bool,
    /// Whether it asks for nothing at all.
    is_final: bool,
}

impl World {
    /// Takes units to their end in lockstep.
    pub(super) fn run(&mut self, service: usize, units: &[Unit], max_steps: usize) -> Result<(), Unsettled> {
        let mut turns: Vec<_> = units.iter().map(|unit| (unit, Reads::new())).collect();
        for number in 0.. {
            let steps = if number == 0 && self.consumers[service].service.name == fleetwake_scheduler::SERVICE.name {
                self.compete(service, units)
            } else {
                turns.par_iter().map(|(unit, reads)| self.prepare(self.decide(service, unit, reads))).collect()
            };
            for ((unit, mut reads), step) in std::mem::take(&mut turns).into_iter().zip(steps) {
                if number == max_steps && !step.is_final {
                    let last_step = step.first_why.unwrap_or_else(|| "a read".to_owned());
                    let service = self.consumers[service].service.name;
                    return Err(Unsettled { service, key: Box::new(unit.key().clone()), last_step });
                }
                let is_final = step.is_final;
                if self.carry_out(service, unit, &mut reads, step) {
                    turns.push((unit, reads));
                } else {
                    debug_assert!(
                        is_final || asks_nothing(&self.decide(service, unit, &reads)),
                        "{unit:?} ended early"
                    );
                }
            }
            if turns.is_empty() {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn decide(&self, service: usize, unit: &Unit, reads: &Reads) -> Decision {
        self.consumers[service].decide(unit, reads, &self.settings, self.store.now, false)
    }

    /// The first steps of keys that compete for room. Each is decided knowing what the one before it was promised.
    fn compete(&mut self, service: usize, units: &[Unit]) -> Vec<Step> {
        let consumer = &mut self.consumers[service];
        let views: Vec<_> = units.par_iter().map(|unit| consumer.view(unit, &Reads::new())).collect();
        let mut decided = Vec::with_capacity(units.len());
        for (unit, view) in units.iter().zip(views) {
            let mut decision = consumer.decide_from(unit, &view, &self.settings, self.store.now, false);
            let is_admitted = decision.promise.take().map(|promise| consumer.fleet.promises.offer(promise));
            decided.push((view, decision, is_admitted));
        }
        // The views come along so that they are freed on all cores too.
        let prepare = |(_view, decision, is_admitted)| {
            let step = self.prepare(decision);
            Step {
                is_final: step.is_final && Option::is_none(&is_admitted),
                is_outbid: is_admitted == Some(false),
                ..step
            }
        };
        decided.into_par_iter().map(prepare).collect()
    }

    pub(super) fn prepare(&self, mut decision: Decision) -> Step {
        let (is_final, first_why) = (asks_nothing(&decision), decision.writes.first().map(|write| write.why.clone()));
        let prepare = |write: Write| {
            let kept = self.journal.as_ref().map(|_| write.clone());
            let transition = self.store.place(&write.target).write(write.action);
            (write.target, transition, kept)
        };
        let writes = std::mem::take(&mut decision.writes).into_iter().map(prepare).collect();
        decision.reasons = Vec::new();
        Step { decision, writes, first_why, is_outbid: false, is_final }
    }

    /// Sends one step's reads and writes, and says whether the service must decide again.
    pub(super) fn carry_out(&mut self, service: usize, unit: &Unit, reads: &mut Reads, step: Step) -> bool {
        let Step { mut decision, writes, is_outbid, is_final, .. } = step;
        let consumer = &mut self.consumers[service];
        if is_outbid || decision.promise.take().is_some_and(|promise| !consumer.fleet.promises.offer(promise)) {
            return true;
        }
        let read = |store: &Store, target: &Target| store.get(target).map(|it| self.versions.convert(it, target));
        let mut is_done = is_final || (decision.is_last && decision.reads.is_empty());
        for target in std::mem::take(&mut decision.reads) {
            consumer.overlay(unit, self.store.entry(&target));
            reads.insert(target.clone(), read(&self.store, &target));
        }
        for (target, transition, kept) in writes {
            let before = kept.as_ref().and_then(|_| self.store.get(&target));
            is_done = is_done && consumer.has_read(unit, &transition);
            let id = transition.id;
            let is_accepted = self.store.commit(transition);
            is_done &= is_accepted;
            if !is_accepted || reads.contains_key(&target) {
                reads.insert(target.clone(), read(&self.store, &target));
            }
            consumer.overlay(unit, self.store.by_id(id));
            if let (Some(journal), Some(write), true) = (&mut self.journal, kept, is_accepted) {
                let after = self.store.get(&target);
                journal.push(Written { service: consumer.service.name, key: unit.key().clone(), write, before, after });
            }
        }
        if is_done {
            consumer.rest(unit, &decision);
        }
        !is_done
    }
}

fn asks_nothing(decision: &Decision) -> bool {
    decision.writes.is_empty() && decision.reads.is_empty() && decision.promise.is_none()
}
