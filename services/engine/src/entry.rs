//! One cached object: the log's latest event, and a newer API server answer that is assumed until the log has it.

use std::{sync::Arc, time::Duration};

use fleetwake_events::{Event, envelope::Body};
use fleetwake_json::Value;

use crate::clock::Now;

/// How long an answer is assumed. After that the watcher is not going to publish it, or the hub was restored.
/// A tombstone is kept as long, so that a late answer cannot bring its object back.
pub(crate) const ASSUMED_FOR: Duration = Duration::from_secs(60);
/// How long the cache, like the log, keeps a tombstone with a last state. An executor that starts late needs it.
const LAST_STATE_KEPT_FOR: Duration = Duration::from_secs(600);

/// How much of an object changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ChangeType {
    Status,
    Content,
    Added,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Entry {
    logged: Option<Arc<Event>>,
    /// The API server's answer comes with the monotonic time of its arrival, so that it expires after `ASSUMED_FOR`.
    assumed: Option<(Arc<Event>, Duration)>,
}

impl Entry {
    /// The object, unless it is gone.
    pub fn current(&self) -> Option<&Arc<Event>> {
        self.latest().filter(|event| !event.is_tombstone())
    }

    /// The tombstone, if the object has just gone. The log's comes first, since it may carry the last state.
    pub fn tombstone(&self) -> Option<&Arc<Event>> {
        let latest = self.latest().filter(|event| event.is_tombstone())?;
        self.logged
            .as_ref()
            .filter(|event| event.is_tombstone() && event.header.uid == latest.header.uid)
            .or(Some(latest))
    }

    /// Whether the log has yet to show an answer.
    pub fn is_assumed(&self) -> bool {
        self.assumed.is_some()
    }

    /// Whether it holds anything that [expires](Self::expire).
    pub fn is_transient(&self) -> bool {
        self.is_assumed() || self.logged.as_ref().is_none_or(|event| event.is_tombstone())
    }

    pub fn is_empty(&self) -> bool {
        self.latest().is_none()
    }

    /// Applies a change, and returns how much of the visible object has changed, if any.
    pub fn change(&mut self, change: impl FnOnce(&mut Self)) -> Option<ChangeType> {
        let before = self.current().cloned();
        change(self);
        match (before, self.current()) {
            (None, None) => None,
            (None, Some(_)) => Some(ChangeType::Added),
            (Some(before), Some(after)) if is_same(&before, after) => None,
            (Some(before), Some(after)) if before.header.content == after.header.content => Some(ChangeType::Status),
            _ => Some(ChangeType::Content),
        }
    }

    /// Takes in an event from the log.
    pub fn log(&mut self, event: Arc<Event>) {
        // A body that was fetched, or came with an answer, outlives the log's bodiless event of the same version.
        let whole = self.current().filter(|known| {
            let (known, new) = (&known.header, &event.header);
            matches!((known.body, new.body), (Body::Whole, Body::Redacted | Body::Oversize))
                && (&known.uid, known.version()) == (&new.uid, new.version())
        });
        let event = whole.cloned().map_or(event, Event::compacted);
        self.assumed.take_if(|(assumed, _)| overtakes(&event, assumed));
        self.logged = Some(event);
    }

    /// Stores an API server's answer. `None` means that the server reported the object gone.
    ///
    /// `before` is the object from before the request. While the cache still has that, the answer counts as newer,
    /// whatever its version.
    pub fn answer(&mut self, answer: Option<Arc<Event>>, before: Option<&Event>, now: Now) {
        let (current, latest) = (self.current().cloned(), self.latest().map(|it| it.header.version()));
        let assumed = match (answer, current) {
            (None, Some(gone)) if before.is_some_and(|before| before.header.uid == gone.header.uid) => {
                Some(Arc::new(Event::tombstone(&gone.header, now.wall)))
            }
            (None, _) => None,
            // The same object in another API version would be mistaken for an edit.
            (Some(new), Some(known)) if new.header.api_version != known.header.api_version => None,
            (Some(new), Some(known)) if new.header.version() == known.header.version() => {
                match &mut self.assumed {
                    Some((assumed, _)) => *assumed = new,
                    // The log's event holds the same object in less memory, so it is kept.
                    None if known.header.content == new.header.content && known.header.body == Body::Whole => {}
                    None => self.logged = Some(new.compacted()),
                }
                None
            }
            (Some(new), known) if latest >= Some(new.header.version()) => {
                known.zip(before).is_some_and(|(known, before)| is_same(&known, before)).then_some(new)
            }
            (Some(new), _) => Some(new),
        };
        if let Some(event) = assumed {
            self.assumed = Some((event, now.monotonic));
        }
    }

    /// Drops an assumed object that the log has failed to confirm, and an old tombstone.
    pub fn expire(&mut self, now: Now) {
        self.logged.take_if(|event| {
            let is_past = |life: Duration| event.header.at < now.wall.as_millisecond() - life.as_millis() as i64;
            event.is_tombstone()
                && is_past(ASSUMED_FOR)
                && (is_past(LAST_STATE_KEPT_FOR) || event.object::<Value>().is_err())
        });
        self.assumed.take_if(|(_, since)| now.monotonic > *since + ASSUMED_FOR);
    }

    fn latest(&self) -> Option<&Arc<Event>> {
        self.assumed.as_ref().map(|(assumed, _)| assumed).or(self.logged.as_ref())
    }
}

fn is_same(Event { header: a, .. }: &Event, Event { header: b, .. }: &Event) -> bool {
    (&a.uid, &a.resource_version, a.content) == (&b.uid, &b.resource_version, b.content)
}

/// Whether the log has reached an assumed object. Its own event may have been overwritten, so any later one counts.
fn overtakes(logged: &Event, assumed: &Event) -> bool {
    match (logged.header.uid == assumed.header.uid, logged.is_tombstone(), assumed.is_tombstone()) {
        (true, true, _) => true,
        // The deletion's version is not known, and the object's last updates may still be on their way.
        (true, false, true) => false,
        _ => logged.header.version() >= assumed.header.version(),
    }
}

#[cfg(test)]
mod tests {
    use fleetwake_json::json;
    use jiff::Timestamp;

    use super::{ChangeType::*, *};

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn secret(uid: &str, version: u64, data: u64) -> Value {
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"uid": uid, "resourceVersion": version.to_string()}, "data": data})
    }

    fn event(uid: &str, version: u64, data: u64) -> Event {
        Event::in_memory(&secret(uid, version, data), None, NOW)
    }

    fn logged(event: Event) -> Entry {
        Entry { logged: Some(event.into()), assumed: None }
    }

    /// What a reader sees of the event, and the version afterwards.
    fn log(entry: &mut Entry, event: Event) -> (Option<ChangeType>, Option<u64>) {
        (entry.change(|entry| entry.log(event.into())), entry.current().map(|it| it.header.version()))
    }

    /// The same for an answer. One that `is_late` was asked for when the object did not exist.
    fn answer(entry: &mut Entry, event: Option<Event>, is_late: bool) -> (Option<ChangeType>, Option<u64>) {
        let before = entry.current().filter(|_| !is_late).cloned();
        let change = entry.change(|entry| entry.answer(event.map(Arc::new), before.as_deref(), NOW.into()));
        (change, entry.current().map(|it| it.header.version()))
    }

    #[test]
    fn own_write_shows_at_once_and_its_watch_event_changes_nothing() {
        let entry = &mut logged(event("a", 1, 1));
        assert_eq!(answer(entry, Some(event("a", 5, 2)), false), (Some(Content), Some(5)));
        assert_eq!(log(entry, event("a", 3, 1)), (None, Some(5)));
        assert_eq!(log(entry, event("a", 5, 2)), (None, Some(5)));
        assert_eq!(log(entry, event("a", 6, 2)), (Some(Status), Some(6)));
    }

    #[test]
    fn answer_in_another_api_version_is_not_shown() {
        let entry = &mut logged(event("a", 1, 1));
        for version in [1, 2] {
            let mut other = secret("a", version, 1);
            other["apiVersion"] = json!("v2");
            assert_eq!(answer(entry, Some(Event::in_memory(&other, None, NOW)), false), (None, Some(1)));
            assert_eq!(entry.current().unwrap().header.api_version, "v1");
        }
    }

    #[test]
    fn late_answer_undoes_neither_an_update_nor_a_deletion() {
        let entry = &mut logged(event("a", 7, 1));
        assert_eq!(answer(entry, Some(event("a", 5, 2)), true), (None, Some(7)));
        log(entry, Event::tombstone(&event("a", 8, 1).header, NOW));
        assert_eq!(answer(entry, Some(event("a", 7, 1)), true), (None, None));
        log(entry, event("b", 9, 1));
        assert_eq!(answer(entry, None, true), (None, Some(9)));
    }

    #[test]
    fn deleted_object_stays_gone_while_its_last_updates_arrive() {
        let entry = &mut logged(event("a", 1, 1));
        answer(entry, None, false);
        assert_eq!(log(entry, event("a", 2, 2)), (None, None));
        assert_eq!(log(entry, event("b", 4, 2)), (Some(ChangeType::Added), Some(4)));
    }

    #[test]
    fn tombstone_with_a_last_state_is_remembered_for_as_long_as_the_log_has_it() {
        for (age, has_state, is_kept) in [(30, false, true), (90, false, false), (90, true, true), (700, true, false)] {
            let full = Event::tombstone_with(&secret("a", 1, 1), None, NOW);
            let mut entry = logged(if has_state { full } else { Event::tombstone(&full.header, NOW) });
            entry.expire(Timestamp::from_second(age).unwrap().into());
            assert_eq!((entry.tombstone().is_some(), entry.current().is_none()), (is_kept, true), "after {age} s");
        }
    }

    #[test]
    fn restored_hub_is_believed_although_its_versions_are_lower() {
        assert_eq!(answer(&mut logged(event("a", 9, 1)), Some(event("a", 4, 2)), false), (Some(Content), Some(4)));
    }

    #[test]
    fn answer_that_the_log_never_confirms_is_dropped() {
        for (seconds, shown) in [(30, 5), (90, 1)] {
            let entry = &mut logged(event("a", 1, 1));
            answer(entry, Some(event("a", 5, 2)), false);
            entry.expire(Timestamp::from_second(seconds).unwrap().into());
            assert_eq!(entry.current().unwrap().header.version(), shown, "after {seconds} s");
        }
    }

    #[test]
    fn secret_is_fetched_once_for_each_version() {
        let published = |version| Event::published(&secret("a", version, 1), None, NOW, usize::MAX);
        let entry = &mut Entry::default();
        answer(entry, Some(event("a", 1, 1)), true);
        log(entry, published(1));
        assert_eq!(entry.current().unwrap().header.body, Body::Whole);
        assert_eq!(log(entry, published(2)), (Some(Content), Some(2)));
        assert_eq!(entry.current().unwrap().header.body, Body::Redacted);
    }
}
