//! Runs one app on many Kubernetes clusters, through Karmada's API.

fn main() {}
