//! The aggregator's decisions, on a Deployment of four replicas that is divided between two clusters.

mod eviction;
mod rollout;
mod scene;
mod waking;
