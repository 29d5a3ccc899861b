//! The watchers' markers, each of which counts as pending until a running watcher has [vouched](crate::vouch) for it.

use std::{collections::BTreeMap, time::Duration};

use fleetwake_events::{
    Subject,
    listing::{Listing, Listings, Progress},
};
use futures::StreamExt;
use tokio::sync::Notify;

use crate::{
    log::{Error, Log},
    retry::Backoff,
    vouch::{self, Vouchers},
};

/// What one unbroken reading of the log knows of its markers.
pub(super) struct Markers {
    /// Tells this reading from the next, for which an earlier answer does not hold.
    reading: u64,
    since: Vouchers,
    /// Whether any watcher has answered, which shows that NATS lets the question through.
    pub(super) is_answered: bool,
    /// The markers of sources that nobody has vouched for, with their sequences.
    held: BTreeMap<Subject, (u64, Listing)>,
}

impl Default for Markers {
    fn default() -> Self {
        Self { reading: fastrand::u64(..), since: Vouchers::new(), is_answered: false, held: BTreeMap::new() }
    }
}

impl Markers {
    /// Takes in a marker, or with `None` its removal.
    pub(super) fn fold(&mut self, shown: &mut Listings, subject: Subject, sequence: u64, marker: Option<Listing>) {
        self.held.remove(&subject);
        let marker = marker.map(|marker| match self.since.get(&marker.source) {
            Some(since) if sequence >= *since => marker,
            since => {
                self.held.extend(since.is_none().then(|| (subject.clone(), (sequence, marker.clone()))));
                Listing { progress: Progress::Pending, ..marker }
            }
        });
        shown.set(subject, marker);
    }

    /// Takes in a watcher's answer to a question that was asked during `reading`.
    pub(super) fn vouch(&mut self, shown: &mut Listings, reading: u64, vouchers: Vouchers) {
        if reading != self.reading {
            return;
        }
        self.is_answered = true;
        for (source, since) in vouchers {
            self.since.entry(source).or_insert(since);
        }
        for (subject, (sequence, marker)) in std::mem::take(&mut self.held) {
            self.fold(shown, subject, sequence, Some(marker));
        }
    }

    /// This reading, if it has markers to ask about.
    pub(super) fn unvouched(&self) -> Option<u64> {
        (!self.held.is_empty()).then_some(self.reading)
    }

    /// Whether a source has markers that nobody has vouched for.
    pub(super) fn awaits(&self, source: &str) -> bool {
        self.held.values().any(|(_, marker)| marker.source == source)
    }
}

/// Asks the watchers for as long as a reading is `unvouched`, and at once when there is `news`.
pub(super) async fn keep_asking(
    log: &Log,
    news: &Notify,
    unvouched: impl Fn() -> Option<u64>,
    take: impl Fn(u64, Vouchers),
) -> Result<(), Error> {
    let client = log.client();
    loop {
        let Some(reading) = unvouched() else {
            news.notified().await;
            continue;
        };
        let (inbox, mut backoff) = (client.new_inbox(), Backoff::up_to(Duration::from_secs(5)));
        let mut answers = client.subscribe(inbox.clone()).await.map_err(|it| Error::Unreachable(it.to_string()))?;
        while unvouched() == Some(reading) {
            let _ = client.publish_with_reply(vouch::SUBJECT, inbox.clone(), Default::default()).await;
            let hear = async {
                while unvouched() == Some(reading) {
                    let Some(answer) = answers.next().await else { return std::future::pending().await };
                    if let Ok(vouchers) = serde_json::from_slice(&answer.payload) {
                        take(reading, vouchers);
                    }
                }
            };
            tokio::select! {
                biased;
                () = hear => {}
                () = news.notified() => {}
                () = backoff.wait() => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use fleetwake_schemas::kind;

    use super::*;

    #[test]
    fn marker_counts_only_from_where_a_watcher_vouches_for_this_reading() {
        let (mut markers, mut shown) = (Markers::default(), Listings::default());
        let store = |markers: &mut Markers, shown: &mut Listings, source: &str, of, sequence| {
            let subject = Subject::listing(source, &of);
            let (progress, served) = (Progress::Listed, Default::default());
            let marker = Listing { source: source.into(), of, progress, propagated: true, served };
            markers.fold(shown, subject, sequence, Some(marker));
        };
        let listed = |shown: &Listings| {
            [("a", kind::SECRET), ("a", kind::WORK), ("b", kind::WORK)].map(|(source, of)| shown.is_listed(source, &of))
        };
        store(&mut markers, &mut shown, "a", kind::SECRET, 4);
        store(&mut markers, &mut shown, "a", kind::WORK, 5);
        store(&mut markers, &mut shown, "b", kind::WORK, 6);
        let (reading, from) = (markers.unvouched().unwrap(), |source: &str, since| [(source.into(), since)].into());

        markers.vouch(&mut shown, reading ^ 1, from("a", 1));
        assert_eq!(listed(&shown), [false; 3], "that answer is from before the replay");
        markers.vouch(&mut shown, reading, from("a", 5));
        assert_eq!((listed(&shown), markers.awaits("a"), markers.awaits("b")), ([false, true, false], false, true));
        // A successor's answer takes nothing back, since this reading has not been broken.
        markers.vouch(&mut shown, reading, from("a", 9));
        store(&mut markers, &mut shown, "a", kind::SECRET, 7);
        markers.vouch(&mut shown, reading, from("b", 6));
        assert_eq!((listed(&shown), markers.unvouched()), ([true; 3], None));
    }
}
