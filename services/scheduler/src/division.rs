//! Sharing replicas among chosen clusters.

use std::cmp::Reverse;

use fleetwake_schemas::webster::{Party, apportion};

use crate::{
    candidate::Candidate,
    request::{Mode, Request},
    strategy::Strategy,
};

/// The clusters that get something, with their shares; `None` if they cannot hold all replicas.
pub fn divide<'a>(request: &Request, mut chosen: Vec<Candidate<'a>>) -> Option<Vec<Candidate<'a>>> {
    let mut left = request.replicas();
    if request.strategy == Strategy::Copies {
        for candidate in &mut chosen {
            // A placement that was seeded after a restore may lack its counts.
            let is_capped = candidate.closed.is_some() && (candidate.held > 0 || request.was_scheduled);
            candidate.share = if is_capped { left.min(candidate.held) } else { left };
        }
        return Some(chosen);
    }
    chosen.sort_by_key(|candidate| candidate.tier);
    let overflows = request.overflows();
    let mut reserved: i64 = chosen.iter().map(|candidate| candidate.floor).sum();
    for tier in chosen.chunk_by_mut(|a, b| a.tier == b.tier) {
        reserved -= tier.iter().map(|candidate| candidate.floor).sum::<i64>();
        let available = tier.iter().map(|candidate| candidate.available().max(candidate.floor)).sum();
        let amount = if overflows { (left - reserved).min(available) } else { left };
        if request.strategy == Strategy::Static {
            by_weight(request, tier, amount)?;
        } else {
            by_capacity(request, tier, amount)?;
        }
        left -= amount;
    }
    chosen.retain(|candidate| candidate.share > 0);
    (left == 0).then_some(chosen)
}

fn by_weight(request: &Request, chosen: &mut [Candidate], amount: i64) -> Option<()> {
    if chosen.iter().all(|candidate| candidate.weight == 0) {
        chosen.iter_mut().for_each(|candidate| candidate.weight = 1);
    }
    let party = |c: &Candidate<'_>| (c.weight, c.floor, Strategy::Static.limit(c), c.held);
    let mut parties = parties(chosen, party);
    let mut seats = apportion(amount, &parties, request.descending)?;
    if request.mode == Mode::Steady && parties.iter().zip(&seats).any(|(party, seats)| party.held > *seats) {
        // Growth takes nothing from a cluster. When shrinking, these floors cannot be met.
        for party in parties.iter_mut().filter(|party| party.weight > 0) {
            party.floor = party.floor.max(party.held);
        }
        seats = apportion(amount, &parties, request.descending).unwrap_or(seats);
    }
    chosen.iter_mut().zip(seats).for_each(|(candidate, seats)| candidate.share = seats);
    Some(())
}

fn by_capacity(request: &Request, chosen: &mut [Candidate], amount: i64) -> Option<()> {
    let is_fresh = request.mode == Mode::Fresh;
    let grows = !is_fresh && chosen.iter().map(|c| c.held.max(c.floor)).sum::<i64>() <= amount;
    let base = |candidate: &Candidate| if grows { candidate.held } else { 0 };
    for candidate in &mut *chosen {
        candidate.weight = match (is_fresh, grows) {
            (true, _) => candidate.available(),
            (_, true) => candidate.free,
            _ => candidate.held,
        };
    }
    let amount = amount - chosen.iter().map(base).sum::<i64>();
    if request.strategy == Strategy::Aggregated {
        // Among clusters that hold as many, shrinking keeps the one that the binding lists first.
        let shrinks = !is_fresh && !grows;
        let place = |name: &str| request.binding.spec.clusters.iter().position(|target| target.name == name);
        chosen.sort_by_key(|c| (c.floor == 0, base(c) == 0, Reverse(c.weight), shrinks.then(|| place(c.name()))));
        let mut covered = 0;
        for candidate in &mut *chosen {
            if covered >= amount && candidate.floor == 0 {
                candidate.weight = 0;
            }
            covered += candidate.weight;
        }
    }
    let parties = parties(chosen, |c| (c.weight, (c.floor - base(c)).max(0), c.weight, c.held - base(c)));
    let seats = apportion(amount, &parties, request.descending)?;
    chosen.iter_mut().zip(seats).for_each(|(candidate, seats)| candidate.share = base(candidate) + seats);
    Some(())
}

fn parties<'a>(chosen: &[Candidate<'a>], terms: impl Fn(&Candidate) -> (i64, i64, i64, i64)) -> Vec<Party<'a>> {
    let party = |candidate: &Candidate<'a>| {
        let (weight, floor, cap, held) = terms(candidate);
        Party { name: candidate.name(), weight, floor, cap, held }
    };
    chosen.iter().map(party).collect()
}
