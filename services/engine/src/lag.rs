//! How far the log is behind each API server.
//!
//! A watch delivers one kind in the order of its versions. So it is enough to follow one write of each kind at a time:
//! the log has caught up with that write when it shows any object of the kind at that version or a later one.

use std::{collections::BTreeMap, time::Duration};

use fleetwake_events::envelope::Header;
use fleetwake_json::Text;

use crate::{clock::Now, entry::ASSUMED_FOR};

/// By server, where the hub has the empty name.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lag(BTreeMap<String, Vec<Awaited>>);

#[derive(Clone, Debug)]
struct Awaited {
    kind: Text,
    version: u64,
    since: Duration,
}

impl Lag {
    /// Notes a write that the log has yet to show.
    pub fn wrote(&mut self, server: &str, answer: &Header, now: Now) {
        let awaited = self.0.entry(server.to_owned()).or_default();
        if awaited.iter().all(|earlier| earlier.kind != answer.kind) {
            awaited.push(Awaited { kind: answer.kind.clone(), version: answer.version(), since: now.monotonic });
        }
    }

    pub fn logged(&mut self, server: &str, event: &Header) {
        if let Some(awaited) = self.0.get_mut(server) {
            awaited.retain(|write| write.kind != event.kind || write.version > event.version());
        }
    }

    /// Gives up on the writes that the log is not going to show.
    pub fn expire(&mut self, now: Now) {
        self.0.retain(|_, awaited| {
            awaited.retain(|write| now.monotonic <= write.since + ASSUMED_FOR);
            !awaited.is_empty()
        });
    }

    pub fn of(&self, server: &str, now: Now) -> Duration {
        let oldest = self.0.get(server).and_then(|awaited| awaited.first());
        oldest.map_or(Duration::ZERO, |write| now.monotonic.saturating_sub(write.since))
    }
}
