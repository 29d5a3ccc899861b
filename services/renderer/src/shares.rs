//! Dividing a number among clusters as their replicas are divided.

use std::collections::BTreeMap;

use fleetwake_schemas::{
    Reference,
    webster::{Party, apportion},
};

/// A number for each cluster.
pub type Shares<'a> = BTreeMap<&'a str, i64>;

/// Each cluster's part of `total`, in proportion to its weight. All get none if none has any weight.
pub fn divide<'a>(key: &Reference, total: i64, weights: &Shares<'a>) -> Shares<'a> {
    let party = |(name, weight): (&&'a str, &i64)| Party { name, weight: *weight, floor: 0, cap: total, held: 0 };
    let parties: Vec<_> = weights.iter().map(party).collect();
    // Ties fall the same way as those between replicas do.
    let descending = key.hash().0 >> 127 == 1;
    let seats = apportion(total, &parties, descending).unwrap_or_else(|| vec![0; parties.len()]);
    weights.keys().copied().zip(seats).collect()
}

/// A JSON number that can be a count of pods.
pub fn count(value: &fleetwake_json::Value) -> Option<i64> {
    value.as_i64().filter(|count| (0..=i64::from(i32::MAX)).contains(count))
}
