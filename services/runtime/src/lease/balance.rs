//! Who should own what. Every replica works this out alike, and acts on its own part.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

/// Shares the items evenly, and moves as few of them as that allows.
pub(super) fn assign<'a>(
    items: &'a BTreeSet<String>,
    replicas: &[&'a str],
    owners: &BTreeMap<&str, &str>,
) -> BTreeMap<&'a str, &'a str> {
    let held = |replica: &str| -> Vec<&'a str> {
        items.iter().map(String::as_str).filter(|item| owners.get(item) == Some(&replica)).collect()
    };
    let mut shares: Vec<_> = replicas.iter().map(|replica| (*replica, held(replica))).collect();
    let (even, spare) = (items.len() / shares.len().max(1), items.len() % shares.len().max(1));
    // The odd items stay with replicas that hold more than the even share already.
    shares.sort_by_key(|(replica, held)| (Reverse(held.len() > even), *replica));
    let quota = |rank: usize| even + usize::from(rank < spare);

    let mut assigned = BTreeMap::new();
    for (rank, (replica, held)) in shares.iter_mut().enumerate() {
        held.truncate(quota(rank));
        assigned.extend(held.iter().map(|item| (*item, *replica)));
    }
    let mut free: Vec<_> = items.iter().map(String::as_str).filter(|item| !assigned.contains_key(item)).collect();
    for (rank, (replica, held)) in shares.iter().enumerate() {
        assigned.extend(free.drain(..quota(rank) - held.len()).map(|item| (item, *replica)));
    }
    assigned
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_spread_evenly_and_only_the_newcomers_or_leavers_share_moves() {
        let mut random = fastrand::Rng::with_seed(7);
        let names: Vec<String> = (0..24).map(|n| format!("replica-{n}")).collect();
        for _ in 0..100 {
            let items: BTreeSet<String> = (0..random.usize(1..40)).map(|n| n.to_string()).collect();
            let mut replicas = BTreeSet::from([names[0].as_str()]);
            let mut owners = assign(&items, &[&names[0]], &BTreeMap::new());
            for _ in 0..30 {
                let changed = names[random.usize(1..names.len())].as_str();
                if !replicas.insert(changed) {
                    replicas.remove(changed);
                }
                let list: Vec<_> = replicas.iter().copied().collect();
                let next = assign(&items, &list, &owners);
                let counts: Vec<_> =
                    list.iter().map(|replica| next.values().filter(|owner| *owner == replica).count()).collect();
                assert_eq!(next.len(), items.len());
                assert!(counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1, "{counts:?}");
                assert!(
                    next.iter().all(|(item, owner)| [*owner, changed].contains(&owners[item]) || *owner == changed)
                );
                assert_eq!(assign(&items, &list, &next), next, "a balance stays");
                owners = next;
            }
        }
    }
}
