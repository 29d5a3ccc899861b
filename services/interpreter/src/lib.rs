//! What each Kubernetes kind means to Fleetwake.
