//! One version of one object.

use std::sync::Arc;

use fleetwake_engine::{Location, Observed};
use fleetwake_events::{Address, Event, Role, Service, binding_summary::BindingSummary, redaction, rollout_part::Part};
use fleetwake_json::Value;
use fleetwake_schemas::{Binding, RefHash, Reference, json::Untyped};
use jiff::Timestamp;
use serde::Deserialize;

/// An object as the log would carry it. It stays encoded, in a tenth of the memory.
#[derive(Debug)]
pub struct Entry {
    pub id: RefHash,
    /// Its place among all changes, once it is stored.
    pub sequence: u64,
    /// The member that holds it; `None` for the hub.
    pub member: Option<String>,
    pub location: Option<Arc<Location>>,
    /// Its header's `content` counts the edits, which costs less than a digest.
    pub whole: Arc<Event>,
    pub is_terminating: bool,
    /// The UIDs of its owners.
    pub owners: Vec<String>,
    /// What a service that does not read Secrets gets instead.
    pub outline: Option<Arc<Event>>,
    pub summary: Option<Box<BindingSummary>>,
    pub part: Option<Box<Part>>,
    /// Whether this or an earlier version of the object was part of a staged rollout.
    pub has_had_part: bool,
}

impl Entry {
    pub(super) fn new(id: RefHash, member: Option<&str>, object: &Value, content: RefHash, now: Timestamp) -> Self {
        let address = Address::of(member, object);
        let binding = address.as_ref().filter(|address| address.role == Role::Binding).map(|_| object);
        let summarized = binding.filter(|binding| BindingSummary::is_possible(binding));
        let summary = summarized.and_then(|binding| BindingSummary::of(&Binding::deserialize(binding).ok()?));
        let owners = object["metadata"]["ownerReferences"].items().iter().filter_map(|owner| owner["uid"].as_str());
        let part = member.is_none().then(|| Part::of(object, fleetwake_interpreter::has_spec_failed)).flatten();
        let whole = Arc::new(Event::with_content(object, content, now));
        // Entries are made in parallel, whereas the engines that need the urgency take them in one by one.
        binding.inspect(|_| _ = whole.urgency());
        Self {
            id,
            has_had_part: part.is_some(),
            part: part.map(Box::new),
            sequence: 0,
            member: member.map(str::to_owned),
            location: address.map(|address| Arc::new(Location::new(address, &Reference::of(object)))),
            whole,
            is_terminating: object.is_terminating(),
            owners: owners.map(str::to_owned).collect(),
            outline: redaction::without_secrets(object).map(|stub| Arc::new(Event::with_content(&stub, content, now))),
            summary: summary.map(Box::new),
        }
    }

    /// The entry that says that this object is gone.
    pub(super) fn tombstone(&self, now: Timestamp) -> Self {
        Self {
            id: self.id,
            sequence: 0,
            member: self.member.clone(),
            location: self.location.clone(),
            whole: Arc::new(Event::tombstone(&self.whole.header, now)),
            is_terminating: true,
            owners: Vec::new(),
            outline: None,
            summary: None,
            part: None,
            has_had_part: false,
        }
    }

    /// The object; `None` for a tombstone.
    pub fn object(&self) -> Option<Value> {
        (!self.whole.is_tombstone()).then(|| self.whole.object().ok())?
    }

    pub fn role(&self) -> Option<Role> {
        self.location.as_ref().map(|location| location.place.role)
    }

    /// The object as this service gets it.
    pub(super) fn observed_by(&self, service: &Service) -> Observed {
        let event = self.outline.as_ref().filter(|_| !service.reads_secrets).unwrap_or(&self.whole);
        Observed { location: self.location.clone(), event: Arc::clone(event) }
    }
}
