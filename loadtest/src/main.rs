//! Measures Fleetwake, or Karmada, from the outside.

fn main() {}
