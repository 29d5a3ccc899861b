//! The aggregator's decisions, on a Deployment of four replicas that is divided between two clusters.

mod affected;
mod counts;
mod eviction;
mod reports;
mod rollout;
mod runs;
mod scene;
