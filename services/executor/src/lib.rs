//! Applies Works to member clusters and reports on them.
