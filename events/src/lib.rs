//! Fleetwake's log format, and what a service sees and decides.
//!
//! ```text
//! API object ──Address──▶ Subject + Event ──fold──▶ View (one key) ─┐
//!                                           └─fold──▶ Fleet (inputs) ─┴─Service::decide─▶ Decision (writes, reasons)
//! ```
//!
//! Nothing here has an effect: the runtime, `plan` and the simulation each drive the same [`Service`] values.

pub mod address;
pub mod decision;
pub mod envelope;
pub mod fleet;
pub mod history;
pub mod link;
pub mod listing;
mod packing;
pub mod promise;
pub mod redaction;
mod selecting;
pub mod semantic;
pub mod service;
pub mod settings;
pub mod subject;
pub mod success;
pub mod unmatchable;
pub mod urgency;
pub mod view;
pub mod write;

pub use address::{Address, Role};
pub use decision::{Alert, Decision, Reason};
pub use envelope::Event;
pub use fleet::{Change, Fleet};
pub use selecting::Selecting;
pub use service::{Context, Interest, Service, Wake};
pub use settings::Settings;
pub use subject::Subject;
pub use view::{Cause, Live, MemberCopy, Refusal, View};
pub use write::{Action, Cascade, Guard, Pace, Query, Target, Write};
