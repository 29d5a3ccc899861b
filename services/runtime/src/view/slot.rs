//! One object as this process knows it: the log's latest event, overlaid by a newer answer of the API server.

use std::time::{Duration, Instant};

use fleetwake_events::{Event, envelope::Body};
use fleetwake_schemas::RefHash;
use jiff::Timestamp;
use serde::de::IgnoredAny;

/// How long an answer stands in for the log. Past that the watcher is not going to publish it, or the hub was restored.
const OVERLAY_LIFE: Duration = Duration::from_secs(60);
/// The same while the log is behind. Its events are then on their way, and forgetting an answer would repeat its write.
const OVERLAY_LIFE_WHILE_BEHIND: Duration = Duration::from_secs(600);
/// How long a tombstone is remembered, so that a late answer cannot bring its object back.
const TOMBSTONE_LIFE: Duration = Duration::from_secs(60);
/// The same for one that carries a last state, which an executor that starts late still needs. The log keeps it as long.
const LAST_STATE_LIFE: Duration = Duration::from_secs(600);

/// How much of an object changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum News {
    Status,
    Content,
}

/// Tells one state of an object from another.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stamp {
    uid: String,
    version: u64,
    pub content: RefHash,
}

#[derive(Default)]
pub(super) struct Slot {
    logged: Option<Event>,
    overlay: Option<Box<(Event, Instant)>>,
}

impl Slot {
    /// The object, unless it is gone.
    pub(super) fn current(&self) -> Option<&Event> {
        self.latest().filter(|event| !event.is_tombstone())
    }

    /// The tombstone, if the object has just gone. The log's comes first, since it may carry the last state.
    pub(super) fn tombstone(&self) -> Option<&Event> {
        let latest = self.latest().filter(|event| event.is_tombstone())?;
        self.logged
            .as_ref()
            .filter(|event| event.is_tombstone() && event.header.uid == latest.header.uid)
            .or(Some(latest))
    }

    pub(super) fn stamp(&self) -> Option<Stamp> {
        self.current().map(|Event { header, .. }| Stamp {
            uid: header.uid.clone(),
            version: header.version(),
            content: header.content,
        })
    }

    /// How long the answer that this event of the log confirms has been waiting for it.
    pub(super) fn delay_of(&self, event: &Event) -> Option<Duration> {
        self.overlay.as_ref().filter(|overlay| overtakes(event, &overlay.0)).map(|overlay| overlay.1.elapsed())
    }

    /// Takes in an event from the log.
    pub(super) fn log(&mut self, event: Event) -> Option<News> {
        self.changing(|slot| {
            let (header, known) = (&event.header, slot.latest().filter(|known| !known.is_tombstone()));
            // A body that was fetched, or came with an answer, outlives the log's bodiless event of the same version.
            let whole = known.filter(|known| {
                let is_same = known.header.uid == header.uid && known.header.version() == header.version();
                is_same && known.header.body == Body::Whole && matches!(header.body, Body::Redacted | Body::Oversize)
            });
            let event = whole.cloned().unwrap_or(event);
            slot.overlay.take_if(|overlay| overtakes(&event, &overlay.0));
            slot.logged = Some(event);
        })
    }

    /// Takes in an API server's answer, or with `None` its word that the object is gone.
    ///
    /// `asked_at` is the stamp from before the request. While it stands the answer is the newer, whatever its version.
    pub(super) fn answer(&mut self, event: Option<Event>, asked_at: Option<&Stamp>) -> Option<News> {
        // The same object in another API version would pass for an edit.
        if event.as_ref().zip(self.current()).is_some_and(|(new, old)| new.header.api_version != old.header.api_version)
        {
            return None;
        }
        self.changing(|slot| {
            let (stamp, is_whole) = (slot.stamp(), slot.current().is_some_and(|it| it.header.body == Body::Whole));
            let overlay = match (event, slot.latest()) {
                (None, _) if stamp.as_ref().map(|now| &now.uid) != asked_at.map(|then| &then.uid) => None,
                (None, _) => slot.current().map(|gone| Event::tombstone(&gone.header, Timestamp::now())),
                (Some(event), Some(known))
                    if !known.is_tombstone() && event.header.version() == known.header.version() =>
                {
                    match &mut slot.overlay {
                        Some(overlay) => overlay.0 = event,
                        // The log's event is the same, in less memory.
                        None if stamp.as_ref().is_some_and(|logged| logged.content == event.header.content)
                            && is_whole => {}
                        None => slot.logged = Some(event),
                    }
                    None
                }
                (Some(event), Some(known)) if event.header.version() <= known.header.version() => {
                    (stamp.is_some() && stamp.as_ref() == asked_at).then_some(event)
                }
                (Some(event), _) => Some(event),
            };
            if let Some(event) = overlay {
                slot.overlay = Some(Box::new((event, Instant::now())));
            }
        })
    }

    /// Drops an overlay that the log has failed to confirm, and an old tombstone.
    pub(super) fn expire(&mut self, now: Timestamp, is_log_behind: bool) -> Option<News> {
        let is_past = |event: &Event, life: Duration| event.header.at < now.as_millisecond() - life.as_millis() as i64;
        self.logged.take_if(|event| {
            event.is_tombstone()
                && is_past(event, TOMBSTONE_LIFE)
                && (is_past(event, LAST_STATE_LIFE) || event.object::<IgnoredAny>().is_err())
        });
        self.overlay.as_ref()?;
        let life = if is_log_behind { OVERLAY_LIFE_WHILE_BEHIND } else { OVERLAY_LIFE };
        self.changing(|slot| drop(slot.overlay.take_if(|overlay| overlay.1.elapsed() > life)))
    }

    pub(super) fn is_vacant(&self) -> bool {
        self.latest().is_none()
    }

    fn latest(&self) -> Option<&Event> {
        self.overlay.as_ref().map(|overlay| &overlay.0).or(self.logged.as_ref())
    }

    fn changing(&mut self, change: impl FnOnce(&mut Self)) -> Option<News> {
        let before = self.stamp();
        change(self);
        match (before, self.stamp()) {
            (before, after) if before == after => None,
            (Some(before), Some(after)) if before.content == after.content => Some(News::Status),
            _ => Some(News::Content),
        }
    }
}

/// Whether the log has reached what an overlay knew. The exact echo may have been overwritten, so any later event does.
fn overtakes(logged: &Event, overlay: &Event) -> bool {
    match (logged.header.uid == overlay.header.uid, logged.is_tombstone(), overlay.is_tombstone()) {
        (true, true, _) => true,
        // The deletion's version is not known, and the object's last updates may still be on their way.
        (true, false, true) => false,
        _ => logged.header.version() >= overlay.header.version(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn secret(uid: &str, version: u64, spec: u64) -> Value {
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"uid": uid, "resourceVersion": version.to_string()}, "data": spec})
    }

    fn event(uid: &str, version: u64, spec: u64) -> Event {
        Event::in_memory(&secret(uid, version, spec), None, Timestamp::now())
    }

    fn version(slot: &Slot) -> Option<u64> {
        slot.current().map(|event| event.header.version())
    }

    #[test]
    fn own_write_shows_at_once_and_its_echo_is_no_news() {
        let mut slot = Slot::default();
        slot.log(event("a", 1, 1));
        let asked_at = slot.stamp();
        assert_eq!(slot.answer(Some(event("a", 5, 2)), asked_at.as_ref()), Some(News::Content));
        assert_eq!((slot.log(event("a", 3, 1)), version(&slot)), (None, Some(5)));
        assert_eq!(slot.log(event("a", 5, 2)), None);
        assert_eq!((slot.log(event("a", 6, 2)), version(&slot)), (Some(News::Status), Some(6)));
    }

    #[test]
    fn answer_in_another_api_version_is_not_shown() {
        let mut slot = Slot::default();
        slot.log(event("a", 1, 1));
        for version in [1, 2] {
            let (mut other, asked_at) = (secret("a", version, 1), slot.stamp());
            other["apiVersion"] = json!("v2");
            assert_eq!(slot.answer(Some(Event::in_memory(&other, None, Timestamp::now())), asked_at.as_ref()), None);
            assert_eq!(slot.current().unwrap().header.api_version, "v1");
        }
    }

    #[test]
    fn late_answer_undoes_neither_an_update_nor_a_deletion() {
        let mut slot = Slot::default();
        slot.log(event("a", 7, 1));
        assert_eq!(slot.answer(Some(event("a", 5, 2)), None), None);
        slot.log(Event::tombstone(&event("a", 8, 1).header, Timestamp::now()));
        assert_eq!((slot.answer(Some(event("a", 7, 1)), None), version(&slot)), (None, None));
        slot.log(event("b", 9, 1));
        assert_eq!((slot.answer(None, None), version(&slot)), (None, Some(9)));
    }

    #[test]
    fn deleted_object_stays_gone_while_its_last_updates_arrive() {
        let mut slot = Slot::default();
        slot.log(event("a", 1, 1));
        let asked_at = slot.stamp();
        slot.answer(None, asked_at.as_ref());
        assert_eq!((slot.log(event("a", 2, 2)), version(&slot)), (None, None));
        assert_eq!((slot.log(event("b", 4, 2)), version(&slot)), (Some(News::Content), Some(4)));
    }

    #[test]
    fn tombstone_with_a_last_state_is_remembered_for_as_long_as_the_log_has_it() {
        for (age, has_state, is_kept) in [(30, false, true), (90, false, false), (90, true, true), (700, true, false)] {
            let (mut slot, then) = (Slot::default(), Timestamp::now() - Duration::from_secs(age));
            let full = Event::tombstone_with(&secret("a", 1, 1), None, then);
            slot.log(if has_state { full } else { Event::tombstone(&full.header, then) });
            slot.expire(Timestamp::now(), false);
            assert_eq!((slot.tombstone().is_some(), version(&slot)), (is_kept, None), "after {age} s");
        }
    }

    #[test]
    fn restored_hub_is_believed_although_its_versions_are_lower() {
        let mut slot = Slot::default();
        slot.log(event("a", 9, 1));
        let asked_at = slot.stamp();
        slot.answer(Some(event("a", 4, 2)), asked_at.as_ref());
        assert_eq!(version(&slot), Some(4));
    }

    #[test]
    fn unconfirmed_answer_lasts_longer_while_the_log_is_behind_but_not_for_ever() {
        for (age, is_log_behind, shown) in [(30, false, 5), (90, false, 1), (90, true, 5), (700, true, 1)] {
            let mut slot = Slot::default();
            slot.log(event("a", 1, 1));
            slot.overlay = Some(Box::new((event("a", 5, 2), Instant::now() - Duration::from_secs(age))));
            slot.expire(Timestamp::now(), is_log_behind);
            assert_eq!(version(&slot), Some(shown), "after {age} s");
        }
    }

    #[test]
    fn secret_is_fetched_once_for_each_version() {
        let published = |version| Event::published(&secret("a", version, 1), None, Timestamp::now(), usize::MAX);
        let mut slot = Slot::default();
        slot.answer(Some(event("a", 1, 1)), None);
        slot.log(published(1));
        assert_eq!(slot.current().unwrap().header.body, Body::Whole);
        assert_eq!(slot.log(published(2)), Some(News::Content));
        assert_eq!(slot.current().unwrap().header.body, Body::Redacted);
    }
}
