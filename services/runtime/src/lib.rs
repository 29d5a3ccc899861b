//! Runs Fleetwake's services against NATS and Kubernetes. Every effect of a decision happens here.
//!
//! ```text
//! log ──tail──▶ view::Inputs ─────┐                 ┌─▶ gate ──▶ API servers
//!     ──tail──▶ view::Partition ──┴─▶ queue ─▶ pass ┤     └─ responses overlay the views
//!     ──tail──▶ lease (who serves which partition)  └─▶ history
//! ```
//!
//! A [`Process`] runs one [`Session`] after another. A session ends when its view of NATS can no longer be trusted,
//! and the next one rebuilds everything from the log.

pub mod api;
mod beat;
mod consumer;
mod crypto;
pub mod health;
mod http;
pub mod lease;
pub mod log;
pub mod members;
mod metrics;
mod process;
pub mod report;
pub mod retry;
mod session;
pub mod shutdown;
pub mod telemetry;
mod view;
pub mod vouch;

pub use beat::doze;
pub use process::{Config, Consume, Process, Source};
pub use session::Session;
