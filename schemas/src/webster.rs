//! Webster (Sainte-Laguë) apportionment, with bounds, in a time that does not grow with the number of seats.

use std::{cmp::Ordering, collections::BinaryHeap};

/// One cluster's part in an apportionment.
#[derive(Clone, Copy, Debug)]
pub struct Party<'a> {
    pub name: &'a str,
    pub weight: i64,
    pub floor: i64,
    pub cap: i64,
    /// What it has now, which only breaks ties.
    pub held: i64,
}

/// Each party's seats, or `None` if the bounds do not allow `total`.
///
/// Ties go to fewer seats, then to whatever moves the least, then by name in the given direction.
pub fn apportion(total: i64, parties: &[Party], descending: bool) -> Option<Vec<i64>> {
    let start = head_start(total, parties);
    let moved = |seats: &Vec<i64>| -> i64 { parties.iter().zip(seats).map(|(p, got)| (p.held - got).max(0)).sum() };
    let plain = hand_out(total, parties, start.clone(), descending, false)?;
    if moved(&plain) == 0 {
        return Some(plain);
    }
    // The opposite direction comes first, so that a placement inherited from Karmada keeps breaking ties its way.
    let others = [(!descending, false), (descending, true)]
        .map(|(descending, favour_held)| hand_out(total, parties, start.clone(), descending, favour_held));
    [plain].into_iter().chain(others.into_iter().flatten()).min_by_key(moved)
}

/// Seats that each party is sure to get, leaving only a few for each to hand out singly.
fn head_start(total: i64, parties: &[Party]) -> Vec<i64> {
    let within = |party: &Party, seats: i64| seats.min(party.cap).max(party.floor);
    let rounded = |party: &Party, scale: f64| (party.weight as f64 * scale + 0.5).min(total as f64 + 1.0) as i64;
    let count = parties.len() as i64;
    let (mut low, mut high) = (0.0, total as f64 + 1.0);
    // Enough halvings to resolve one seat under the largest weight.
    for _ in 0..if total > 2 * count { 128 } else { 0 } {
        let middle = f64::midpoint(low, high);
        let given: i64 = parties.iter().map(|party| within(party, rounded(party, middle))).sum();
        if given > total {
            high = middle;
        } else {
            low = middle;
            if total - given <= count {
                break;
            }
        }
    }
    // One seat is held back, so that rounding errors and ties are settled exactly.
    parties.iter().map(|party| within(party, rounded(party, low) - 1)).collect()
}

fn hand_out(
    total: i64,
    parties: &[Party],
    mut seats: Vec<i64>,
    descending: bool,
    favour_held: bool,
) -> Option<Vec<i64>> {
    let bid = |index: usize, seats: i64| {
        let party = &parties[index];
        let favoured = favour_held && party.held > seats;
        (party.weight > 0 && seats < party.cap).then_some(Bid { party, index, seats, favoured, descending })
    };
    let left = u64::try_from(total - seats.iter().sum::<i64>()).ok()?;
    let mut bids: BinaryHeap<_> = seats.iter().enumerate().filter_map(|(index, seats)| bid(index, *seats)).collect();
    for _ in 0..left {
        let index = bids.pop()?.index;
        seats[index] += 1;
        bids.extend(bid(index, seats[index]));
    }
    Some(seats)
}

/// A party's claim to its next seat. The greatest wins.
struct Bid<'a> {
    party: &'a Party<'a>,
    index: usize,
    seats: i64,
    favoured: bool,
    descending: bool,
}

impl Ord for Bid<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        let crossed = |a: &Self, b: &Self| i128::from(a.party.weight) * i128::from(2 * b.seats + 1);
        let by_name = || {
            let order = self.party.name.cmp(other.party.name);
            if self.descending { order } else { order.reverse() }
        };
        (crossed(self, other), other.seats, self.favoured)
            .cmp(&(crossed(other, self), self.seats, other.favoured))
            .then_with(by_name)
    }
}

impl PartialOrd for Bid<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Bid<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Bid<'_> {}

#[cfg(test)]
mod tests {
    use super::*;

    fn parties(weights: &[i64]) -> Vec<Party<'static>> {
        let party = |(name, weight): (_, &i64)| Party { name, weight: *weight, floor: 0, cap: i64::MAX, held: 0 };
        ["a", "b", "c", "d", "e"].into_iter().zip(weights).map(party).collect()
    }

    #[test]
    fn replicas_follow_the_weights() {
        let table: [(i64, &[i64], &[i64]); 8] = [
            (9, &[1, 2], &[3, 6]),
            (9, &[1, 3], &[2, 7]),
            (2, &[3, 1], &[1, 1]),
            (7, &[2, 1, 1], &[3, 2, 2]),
            (5, &[100, 10], &[5, 0]),
            (6, &[100, 10], &[5, 1]),
            (2_000_000_000, &[3, 1, 0], &[1_500_000_000, 500_000_000, 0]),
            (2_000_000_000, &[i64::MAX, i64::MAX, 1], &[1_000_000_000, 1_000_000_000, 0]),
        ];
        for (total, weights, seats) in table {
            assert_eq!(apportion(total, &parties(weights), false).unwrap(), seats, "{total} over {weights:?}");
        }
    }

    #[test]
    fn tie_goes_to_the_cluster_that_has_the_replica() {
        let mut tied = parties(&[1, 1, 1]);
        assert_eq!(apportion(1, &tied, false).unwrap(), [1, 0, 0]);
        assert_eq!(apportion(1, &tied, true).unwrap(), [0, 0, 1]);
        tied[1].held = 1;
        assert_eq!(apportion(1, &tied, true).unwrap(), [0, 1, 0]);
    }

    #[test]
    fn head_start_gives_what_handing_out_singly_gives() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut all = parties(&[0; 5]);
            for party in &mut all {
                (party.weight, party.floor) = (random.i64(0..12), random.i64(0..3));
                party.cap = if random.bool() { i64::MAX } else { random.i64(2..60) };
            }
            let (total, floors) = (random.i64(0..200), all.iter().map(|party| party.floor).collect());
            assert_eq!(apportion(total, &all, false), hand_out(total, &all, floors, false, false), "{total} {all:?}");
        }
    }
}
