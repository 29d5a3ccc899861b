//! Runs Fleetwake's services against NATS and Kubernetes. Every effect of a decision happens here.
//!
//! ```text
//! log ──feed──▶ views (the engine) ──▶ workers ──▶ gate ──▶ API servers
//!     ──read──▶ lease (who serves which partition)  └─────▶ history
//! ```
//!
//! A [`Process`] runs one session after another. A session ends when its view of NATS can no longer be trusted, and
//! the next one rebuilds everything from the log.

pub mod agent;
pub mod api;
mod causes;
mod context;
mod crypto;
mod feed;
pub mod flush;
pub mod health;
pub mod http;
pub mod lease;
mod limit;
pub mod log;
pub mod members;
mod metrics;
mod process;
mod prometheus;
pub mod retry;
mod session;
pub mod shutdown;
mod tasks;
pub mod telemetry;
mod views;
pub mod vouch;
mod workers;

pub use context::{Context, Source};
pub use log::report;
pub use process::{Config, Consume, Process};
