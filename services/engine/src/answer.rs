//! An API server's answers to reads and writes.

use std::{sync::Arc, time::Duration};

use fleetwake_events::{Address, Event, Refusal, Target, Write};
use fleetwake_json::Value;
use fleetwake_schemas::{Reference, json::Untyped, keys::label};
use jiff::Timestamp;

use crate::key::Location;

/// The answer to one read or write.
#[derive(Debug)]
pub enum Answer {
    Read(Found),
    Written {
        /// The object as the write has left it, unless that has removed it.
        left: Found,
        /// Whether a status write has left exactly the intended status, so that it holds nobody else's change.
        has_intended_status: bool,
    },
    /// The object differs from the cached one. Holds the object as it is now, and the server's message.
    Conflict(Found, String),
    Refused(Refusal),
    /// The kind has no status subresource to write to.
    Unsupported,
    Interrupted(Interruption),
}

/// Why a reconcile cannot go on.
#[derive(Clone, Debug, PartialEq)]
pub enum Interruption {
    /// The partition's lease has lapsed, though it may not be lost.
    LeaseLapsed,
    /// The caller enqueues the member's keys when it is back.
    MemberDown,
    /// The caller enqueues the key when the interpreter webhook has answered.
    WebhookPending,
    /// The server has answered 429, and asks for this pause.
    Busy(Duration),
    Failed(String),
    /// The service keeps asking for more, which is a fault of its own.
    Unsettled(String),
}

/// What a read has found.
#[derive(Debug, Default)]
pub struct Found {
    /// The object, or the answer to a query. `None` if there is none.
    pub object: Option<Value>,
    pub observed: Option<Observed>,
}

/// An object in the form in which the cache keeps it.
#[derive(Clone, Debug)]
pub struct Observed {
    /// `None` if the log does not carry it under any key.
    pub location: Option<Arc<Location>>,
    pub event: Arc<Event>,
}

impl Answer {
    /// The answer to a write that went through, and left this object.
    pub fn written(write: &Write, object: Option<Value>, now: Timestamp) -> Self {
        let has_intended_status = object.as_ref().is_some_and(|object| write.has_left_its_status(object));
        Self::Written { left: Found::new(&write.target, object, now), has_intended_status }
    }
}

impl Found {
    /// What reading `target` has returned.
    pub fn new(target: &Target, object: Option<Value>, now: Timestamp) -> Self {
        let observed = object.as_ref().filter(|_| target.query.is_none());
        let observe = |object| Observed::with(Event::of_answer(object, now), target.cluster.as_deref(), object);
        Self { observed: observed.map(observe), object }
    }
}

impl Observed {
    /// An object on the hub (`member` is `None`) or on a member, where only managed copies are watched.
    pub fn of(member: Option<&str>, object: &Value, now: Timestamp) -> Self {
        Self::with(Event::in_memory(object, None, now), member, object)
    }

    fn with(event: Event, member: Option<&str>, object: &Value) -> Self {
        let address =
            Address::of(member, object).filter(|_| member.is_none() || object.label(label::MANAGED) == Some("true"));
        let location = address.map(|address| Arc::new(Location::new(address, &Reference::of(object))));
        Self { location, event: Arc::new(event) }
    }
}
