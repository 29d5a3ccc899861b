//! Dividing a Job's completions.

use std::collections::BTreeMap;

use fleetwake_events::View;
use fleetwake_schemas::{binding::BindingSpec, placement::Placement};
use serde_json::Value;

/// Each cluster's completions, in proportion to its replicas. Empty unless this is a divided Job that has any.
pub fn divide<'a>(view: &View, spec: &'a BindingSpec, template: &Value) -> BTreeMap<&'a str, u64> {
    let is_divided_job =
        view.key.kind == "Job" && spec.replicas > 0 && spec.placement.as_ref().is_some_and(Placement::is_divided);
    let Some(total) = of(template).filter(|_| is_divided_job) else { return BTreeMap::new() };
    let targets = spec.targets().into_iter();
    let mut weights: Vec<_> = targets.map(|to| (to.name.as_str(), u64::try_from(to.replicas).unwrap_or(0))).collect();
    weights.sort_unstable();
    let ascending = webster(total, &weights);
    weights.reverse();
    let descending = webster(total, &weights);
    // Karmada breaks ties in either direction, and a running Job's completions cannot change.
    let agreement = |shares: &BTreeMap<&str, u64>| {
        view.works.iter().filter(|work| work.manifest().and_then(of) == shares.get(work.cluster()).copied()).count()
    };
    if agreement(&descending) > agreement(&ascending) { descending } else { ascending }
}

fn of(job: &Value) -> Option<u64> {
    job["spec"]["completions"].as_u64()
}

/// Ties go to fewer seats, then to the earlier entry.
fn webster<'a>(total: u64, weights: &[(&'a str, u64)]) -> BTreeMap<&'a str, u64> {
    let sum = weights.iter().map(|(_, weight)| u128::from(*weight)).sum::<u128>().max(1);
    // Nobody ends below their quota of all but one seat a party, so only the last few seats are dealt singly.
    let sure = u128::from(total.saturating_sub(weights.len() as u64));
    let mut seats: Vec<_> = weights.iter().map(|(_, weight)| sure * u128::from(*weight) / sum).collect();
    let open = (u128::from(total) - seats.iter().sum::<u128>()).min(2 * weights.len() as u128);
    for _ in 0..open {
        let claim = |of: usize, against: usize| u128::from(weights[of].1) * (2 * seats[against] + 1);
        let next = (0..seats.len()).min_by(|&a, &b| claim(b, a).cmp(&claim(a, b)).then(seats[a].cmp(&seats[b])));
        next.into_iter().for_each(|winner| seats[winner] += 1);
    }
    weights.iter().zip(seats).map(|((name, _), seats)| (*name, seats as u64)).collect()
}
