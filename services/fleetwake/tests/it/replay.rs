//! A long replay takes another way through NATS than a short one, and must end in the same view.

use std::collections::BTreeMap;

use fleetwake_runtime::log::{Access, Item, Layout, Log, Publication, Start, Stream};
use fleetwake_sandbox::Nats;
use futures::{FutureExt, StreamExt, stream};
use tokio::sync::Notify;

use crate::rig::{PATIENCE, turn};

const SUBJECTS: usize = 2_000;
const MARKER: &str = "fw.marker.0";

fn subject(index: usize) -> String {
    format!("fw.{}.{index}", ["first", "second", "unread"][index % 3])
}

async fn store(log: &Log, subjects: impl Iterator<Item = String>) -> BTreeMap<String, u64> {
    let publish = async |subject: String| (subject.clone(), log.publish(Publication::new(subject, "")).await.unwrap());
    stream::iter(subjects).map(publish).buffered(64).collect().await
}

/// A log with every subject in it, and their sequences.
async fn filled_log(nats: &Nats) -> (Log, BTreeMap<String, u64>) {
    let log = Log::connect(&Access { url: nats.urls().join(","), ..Access::default() }).await.unwrap();
    log.ensure_streams(Layout::default()).await.unwrap();
    let stored = store(&log, (0..SUBJECTS).map(subject)).await;
    (log, stored)
}

#[tokio::test]
async fn long_replay_amid_overwrites_misses_nothing_and_no_marker_overtakes_its_events() {
    let _turn = turn().await;
    for builder in [Nats::builder(), Nats::builder().clustered()] {
        let nats = builder.start().await.unwrap();
        let (log, mut stored) = filled_log(&nats).await;
        let filters = ["first", "empty", "second", "marker"].map(|name| format!("fw.{name}.*"));
        let mut consumer = log.consume(Stream::State, filters.to_vec(), Start::Beginning).await.unwrap();

        let (mut seen, mut random) = (BTreeMap::new(), fastrand::Rng::with_seed(1));
        let (mut is_caught_up, mut rounds) = (false, 0);
        while !is_caught_up || !seen.contains_key(MARKER) {
            match tokio::time::timeout(PATIENCE, consumer.next()).await.unwrap().unwrap() {
                Item::Message(delivery) => {
                    let earlier = seen.insert(delivery.subject.to_string(), delivery.sequence);
                    assert!(earlier <= Some(delivery.sequence), "{} went back", delivery.subject);
                    assert!(seen.len() > 1 || delivery.pending > 1_300, "what is pending leaves out some filters");
                    if delivery.subject.as_str() == MARKER {
                        stored.retain(|subject, _| !subject.contains("unread"));
                        assert_eq!(seen, stored);
                    }
                }
                Item::CaughtUp => {
                    is_caught_up = true;
                    let missing =
                        stored.keys().find(|subject| !subject.contains("unread") && !seen.contains_key(*subject));
                    assert_eq!(missing, None);
                }
                Item::Restart => (seen, is_caught_up) = (BTreeMap::new(), false),
            }
            // Ten times during the replay, subjects that have been read and others that have not move to the end.
            if rounds < 10 && seen.len() > 100 * (rounds + 1) {
                rounds += 1;
                let some = random.choose_multiple(0..SUBJECTS, 20).into_iter().map(subject);
                stored.extend(store(&log, some).await);
                stored.extend(store(&log, (rounds == 10).then(|| MARKER.to_owned()).into_iter()).await);
            }
        }
    }
}

#[tokio::test]
async fn reader_that_goes_on_from_a_shared_pass_has_what_was_overwritten_during_it() {
    let _turn = turn().await;
    for builder in [Nats::builder(), Nats::builder().clustered()] {
        let nats = builder.start().await.unwrap();
        let (log, mut stored) = filled_log(&nats).await;
        let filters = ["first", "empty", "second"].map(|name| format!("fw.{name}.*"));

        let (mut seen, begun) = (BTreeMap::new(), Notify::new());
        let pass = log.read_stored(Stream::State, &filters, |delivery| {
            seen.insert(delivery.subject.to_string(), delivery.sequence);
            begun.notify_one();
        });
        let overwrite = begun.notified().then(|()| store(&log, (0..SUBJECTS).step_by(10).map(subject)));
        let (position, overwritten) = tokio::join!(pass, overwrite);
        stored.extend(overwritten);
        stored.retain(|subject, _| !subject.contains("unread"));
        assert_ne!(seen, stored, "the pass leaves out what came after its start");

        let mut consumer =
            log.consume_after(Stream::State, filters.to_vec(), position.unwrap().unwrap()).await.unwrap();
        while let Item::Message(delivery) = consumer.next().await.unwrap() {
            let earlier = seen.insert(delivery.subject.to_string(), delivery.sequence);
            assert!(earlier < Some(delivery.sequence), "{} came twice, or went back", delivery.subject);
        }
        assert_eq!(seen, stored);
    }
}
