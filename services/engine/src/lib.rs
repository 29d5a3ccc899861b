//! The one state machine that runs Fleetwake's services. It performs no I/O, reads no clock and imports no service.
//!
//! ```text
//! log ─observe─▶ cache ─▶ queue ─poll─▶ Reconcile ─next─▶ Decide, Reserve, Send or Done
//!                  ▲                                                        │
//!                  └──────────────── complete ◀── the API server's answer ──┘
//! ```
//!
//! The runtime drives it with NATS and real API servers. `plan`, `explain`, the simulation and the services' tests
//! drive it with objects in memory.

mod answer;
mod cache;
mod clock;
mod consumer;
mod dry_run;
mod engine;
mod entry;
mod inputs;
mod key;
mod lag;
mod pace;
mod partition;
mod queue;
mod reconcile;
mod request;
mod snapshot;
mod sync;
mod trace;
mod turns;
mod webhooks;

pub use answer::{Answer, Found, Interruption, Observed};
pub use cache::Feed;
pub use clock::Now;
pub use consumer::Progress;
pub use dry_run::DryRun;
pub use engine::{Config, Engine, Message, Notice};
pub use key::{Location, Place};
pub use pace::Load;
pub use reconcile::{Effect, Ended, Reconcile};
pub use request::{Request, Task};
pub use sync::Vouchers;
pub use trace::Trace;
