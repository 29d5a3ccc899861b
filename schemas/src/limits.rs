//! Limits on what users write, so that one tenant's object cannot take a service from everyone else.

/// How deep a manifest may be nested. Inside a Work, a list and `managedFields` it stays below the parsers' 128.
pub const MAX_DEPTH: usize = 100;
/// The largest request that an API server takes, and so the largest manifest.
pub const MAX_MANIFEST_BYTES: usize = 3 << 20;
/// Entries in each of a policy's lists of selectors, rules, weights, tolerations and dependent overrides, and a
/// rebalancer's workloads.
pub const MAX_ENTRIES: usize = 2000;
/// Kinds that one policy selects. Each is a watch on the hub and on every member.
pub const MAX_KINDS: usize = 256;
/// Groups in `clusterAffinities`, and in each `overflowAffinities`. A placement may have to be worked out for each.
pub const MAX_CLUSTER_GROUPS: usize = 64;
/// Spread constraints of one placement. Each step of the search for clusters checks them all.
pub const MAX_SPREAD_CONSTRAINTS: usize = 16;
