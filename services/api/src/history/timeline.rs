//! One key's messages in the history stream, as entries in the order in which things happened.

use std::collections::BTreeMap;

use fleetwake_events::{
    Event, Reason, Target,
    envelope::Body,
    history::{CLUSTER_HEADER, Record, Sent},
};
use fleetwake_json::Value;
use fleetwake_runtime::log::Delivery;
use fleetwake_schemas::{Reference, Time, json::Untyped};
use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::changes::{self, FieldChange};
use crate::moment;

/// An object that is older than this at its first event in history is shown as "seen", and not as "created".
const NEW_FOR: SignedDuration = SignedDuration::from_secs(30);

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub trace_id: Option<String>,
    #[serde(flatten)]
    pub what: What,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum What {
    Event {
        /// `template`, `binding`, `work`, `member` or `input`.
        role: String,
        cluster: Option<String>,
        #[schemars(with = "Value")]
        object: Reference,
        /// `created`, `seen`, `changed` or `deleted`.
        verb: String,
        changes: Vec<FieldChange>,
        /// Whether the log leaves out a part that may have changed too.
        withheld: bool,
    },
    Decision {
        service: String,
        cause: String,
        #[schemars(with = "Vec<Value>")]
        reasons: Vec<Reason>,
        #[schemars(with = "Vec<Value>")]
        writes: Vec<Sent>,
        /// Whether `explain --at` can decide it again.
        replayable: bool,
    },
}

pub(super) struct Timeline {
    since: Option<Timestamp>,
    shows_all: bool,
    /// The latest event of each object, by role, cluster and identity.
    latest: BTreeMap<(String, Option<String>, Reference), Event>,
    /// The error of each write that failed the last time that it was sent.
    failing: BTreeMap<(Target, String), String>,
    /// The last sequence number added. A stream consumer that loses its place starts over, and repeats are skipped.
    sequence: u64,
    entries: Vec<Entry>,
}

impl Timeline {
    pub(super) fn new(since: Option<Timestamp>, shows_all: bool) -> Self {
        Self { since, shows_all, latest: BTreeMap::new(), failing: BTreeMap::new(), sequence: 0, entries: Vec::new() }
    }

    /// Whether no message has been added.
    pub(super) fn is_blank(&self) -> bool {
        self.sequence == 0
    }

    pub(super) fn add(&mut self, delivery: &Delivery) {
        if delivery.sequence <= self.sequence {
            return;
        }
        self.sequence = delivery.sequence;
        let read = match delivery.subject.rsplit('.').next().unwrap_or_default() {
            "decision" => Record::decode(&delivery.payload).map(|record| (record.at, self.decision(record))),
            role => Event::decode(&delivery.payload)
                .map(|event| (event.header.at, self.event(role, delivery.header(CLUSTER_HEADER), event))),
        };
        match read {
            Ok((at, what)) => {
                let (at, trace_id) = (moment::from_millis(at), delivery.trace().map(|it| it.id().to_owned()));
                self.entries.extend(what.map(|what| Entry { at, trace_id, what }));
            }
            Err(error) => tracing::warn!("skipping entry {} of history: {error}", delivery.sequence),
        }
    }

    /// The entries since the last call. A decision is stored after its writes, but has the time from before them.
    pub(super) fn take(&mut self) -> Vec<Entry> {
        self.entries.sort_by_key(|entry| entry.at);
        std::mem::take(&mut self.entries)
    }

    fn is_too_early(&self, millis: i64) -> bool {
        self.since.is_some_and(|since| millis < since.as_millisecond())
    }

    fn decision(&mut self, Record { at, service, cause, reasons, writes, inputs, .. }: Record) -> Option<What> {
        if self.is_too_early(at) {
            return None;
        }
        let mut is_shown = self.shows_all;
        for Sent { verb, target, error, .. } in &writes {
            let request = (target.clone(), verb.clone());
            is_shown |= match error {
                Some(error) => self.failing.insert(request, error.clone()).as_ref() != Some(error),
                // A successful status write is hidden, because the event that follows it shows the same change.
                None => self.failing.remove(&request).is_some() || verb != "status",
            };
        }
        is_shown.then(|| What::Decision { service, cause, reasons, writes, replayable: inputs.is_some() })
    }

    fn event(&mut self, role: &str, cluster: Option<&str>, event: Event) -> Option<What> {
        let (role, cluster, object) = (role.to_owned(), cluster.map(str::to_owned), event.header.identity());
        let last = self.latest.insert((role.clone(), cluster.clone(), object.clone()), event.clone());
        let header = &event.header;
        if self.is_too_early(header.at) {
            return None;
        }
        let (mut changes, mut withheld, now) = (Vec::new(), false, event.object::<Value>().unwrap_or_default());
        let verb = match last.filter(|last| !last.is_tombstone() && last.header.uid == header.uid) {
            _ if event.is_tombstone() => "deleted",
            None => {
                let born = fleetwake_json::from_value::<Time>(now["metadata"]["creationTimestamp"].clone());
                let is_new = born.is_ok_and(|born| moment::from_millis(header.at).duration_since(born.0) < NEW_FOR);
                if is_new { "created" } else { "seen" }
            }
            Some(last) => {
                let before = last.object::<Value>().unwrap_or_default();
                let bodies = [last.header.body, header.body];
                if bodies[0] == bodies[1] || !bodies.contains(&Body::Oversize) {
                    changes = changes::between(&before, &now, &role, self.shows_all);
                }
                // A Secret has no generation, so any new version that nothing else accounts for may be an edit.
                let may_be_edit = match now.generation() {
                    0 => before["metadata"]["labels"] == now["metadata"]["labels"],
                    generation => generation != before.generation(),
                };
                let is_new = last.header.resource_version != header.resource_version;
                withheld = bodies != [Body::Whole; 2] && is_new && may_be_edit;
                if changes.is_empty() && !withheld {
                    return None;
                }
                "changed"
            }
        };
        Some(What::Event { role, cluster, object, verb: verb.into(), changes, withheld })
    }
}
