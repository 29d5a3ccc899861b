//! Places bindings on clusters.
