//! Fleetwake's log format, and what a service sees and decides.
//!
//! ```text
//! API object ──Address──▶ Subject + Event ──fold──▶ View (one key) ─┐
//!                                           └─fold──▶ Fleet (inputs) ─┴─Service::decide─▶ Decision (writes, reasons)
//! ```
//!
//! Nothing here has an effect: the runtime, `plan` and the simulation each drive the same [`Service`] values.

pub mod address;
pub mod binding_summary;
pub mod capacity;
pub mod decision;
pub mod envelope;
pub mod fleet;
pub mod history;
pub mod nodes;
mod packing;
pub mod redaction;
pub mod reservation;
pub mod rollout_part;
mod selecting;
pub mod semantic;
pub mod service;
pub mod settings;
pub mod subject;
pub mod success;
pub mod sync_status;
pub mod unmatchable;
pub mod urgency;
pub mod view;
pub mod webhook;
pub mod write;

pub use address::{Address, Role};
pub use decision::{Decision, KubeEvent, Reason};
pub use envelope::Event;
pub use fleet::{Change, Fleet};
pub use selecting::Selecting;
pub use service::{Affected, Context, Interest, Service};
pub use settings::Settings;
pub use subject::Subject;
pub use view::{Cause, Live, MemberCopy, Refusal, View};
pub use write::{Action, Cascade, Pace, Precondition, Query, StatusForm, Target, Write};
