//! Watches of a scripted API server, on a paused clock.

use std::{convert::Infallible, sync::Arc};

use axum::{
    body::Body,
    http::{Request, Response},
};
use fleetwake_json::json;
use fleetwake_schemas::kind;
use futures::{FutureExt, stream};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// What the server does with one watch, step by step. After the last step it cuts the watch off.
#[derive(Clone, Copy)]
enum Step {
    /// Takes these seconds to accept the watch.
    Accept(u32),
    Wait(u32),
    Event(&'static str, &'static str),
}
use Step::{Accept, Event, Wait};

/// The versions that have reached the log.
#[derive(Default)]
struct Published(Vec<String>);

impl Sink for Published {
    async fn publish(&mut self, chunk: Vec<Result<Observed, api::Error>>) -> Result<(), Failure> {
        for observed in chunk {
            self.0.push(observed?.version().to_owned());
        }
        Ok(())
    }

    async fn reached(&mut self, version: &str) -> Result<(), Failure> {
        assert_eq!(version, self.0.last().map_or("1", String::as_str), "a watermark is never ahead of the log");
        Ok(())
    }

    fn may_gather(&self, _: &[Result<Observed, api::Error>]) -> bool {
        false
    }

    async fn audit(&mut self) -> Result<bool, Failure> {
        Ok(false)
    }

    fn list_cost(&self) -> usize {
        1
    }
}

/// Follows a list at version 1 until the next list. Tells the versions that were watched from and published, and when
/// and why it ended. A watch beyond the script is cut off at once.
async fn until_the_next_list(watches: &[&[Step]]) -> String {
    let mut watches = watches.iter().map(|steps| steps.to_vec()).collect::<Vec<_>>().into_iter();
    let from = Arc::new(Mutex::new(Vec::new()));
    let asked = Arc::clone(&from);
    let server = tower::service_fn(move |request: Request<kube::client::Body>| {
        let mut parameters = request.uri().query().unwrap().split('&');
        asked.lock().push(parameters.find_map(|it| it.strip_prefix("resourceVersion=")).unwrap().to_owned());
        let steps = watches.next().unwrap_or_default();
        let accepting = if let Some(Accept(seconds)) = steps.first() { *seconds } else { 0 };
        let lines = stream::iter(steps).filter_map(|step| async move {
            match step {
                Accept(_) => None,
                Wait(seconds) => sleep(SECOND * seconds).map(|()| None).await,
                Event(change, version) => {
                    let event = json!({"type": change, "object": {"metadata": {"resourceVersion": version}}});
                    Some(Ok::<_, Infallible>(format!("{event}\n")))
                }
            }
        });
        sleep(SECOND * accepting).map(|()| Ok::<_, Infallible>(Response::new(Body::from_stream(lines))))
    });
    let listed = Listed {
        api: Api::with_client(kube::Client::new(server, "default"), "hub"),
        resource: Resource {
            kind: kind::WORK,
            plural: "works".into(),
            namespaced: true,
            has_status: true,
            can_watch: true,
        },
        selector: ListParams::default(),
        version: "1".into(),
        age: Duration::ZERO,
    };
    let (mut published, start) = (Published::default(), Instant::now());
    let ended = match listed.watch(&mut published, std::future::pending()).await {
        Ok(()) => "list".to_owned(),
        Err(Failure::Api(api::Error::Refused { code, .. })) => code.to_string(),
        Err(failure) => failure.to_string(),
    };
    let (from, published) = (from.lock().join(" "), published.0.join(" "));
    format!("from [{from}], published [{published}], {ended} after {:?}", start.elapsed())
}

#[tokio::test(start_paused = true)]
async fn watch_that_is_cut_off_in_mid_flow_resumes_from_its_last_version_without_a_list() {
    let told = until_the_next_list(&[
        &[Event("ADDED", "2"), Wait(1), Event("MODIFIED", "3"), Wait(1)],
        &[Accept(1), Wait(60), Event("BOOKMARK", "4")],
        &[Event("DELETED", "5")],
    ]);
    assert_eq!(told.await, "from [1 3 4 5], published [2 3 4 5], list after 63s");
}

#[tokio::test(start_paused = true)]
async fn watch_that_was_silent_for_long_enough_to_hide_a_restore_is_followed_by_a_list() {
    let (news, more) = (Event("ADDED", "2"), Event("ADDED", "3"));
    let cut_after_silence = until_the_next_list(&[&[news, Wait(3)], &[more]]).await;
    assert_eq!(cut_after_silence, "from [1], published [2], list after 3s");
    let never_cut = until_the_next_list(&[&[news, Wait(9999)], &[more]]).await;
    assert_eq!(never_cut, "from [1], published [2], list after 150s");
    let accepted_late = until_the_next_list(&[&[news, Wait(1)], &[Accept(2), more]]).await;
    assert_eq!(accepted_late, "from [1 2], published [2], list after 3s");
}

#[tokio::test(start_paused = true)]
async fn watch_whose_version_is_gone_does_not_resume() {
    let told = until_the_next_list(&[&[Event("ADDED", "2"), Wait(1), Event("ERROR", "")], &[Event("ADDED", "3")]]);
    assert_eq!(told.await, "from [1], published [2], 410 after 1s");
}

#[test]
fn next_list_waits_for_retry_after_and_backs_off_unless_the_last_watch_ran_well() {
    let busy = |seconds| api::Error::Busy { address: String::new(), retry_after: SECOND * seconds };
    let (gone, down) = (|| api::Error::refused(410, ""), || api::Error::Unreachable(String::new()));
    let mut backoff = Backoff::up_to(SECOND * 3);
    for (error, ran_for, millis) in [
        (gone(), 2, None),
        (gone(), 0, Some(75..=125)),
        (down(), 0, Some(150..=250)),
        (busy(7), 0, Some(7000..=7000)),
        (down(), 30, Some(600..=1000)),
        (busy(1), 0, Some(1200..=2000)),
        (down(), 31, Some(75..=125)),
    ] {
        let pause = Failure::Api(error.clone()).pause(SECOND * ran_for, &mut backoff);
        let is_right = match (pause, &millis) {
            (Some(pause), Some(millis)) => millis.contains(&pause.as_millis()),
            (pause, millis) => pause.is_none() && millis.is_none(),
        };
        assert!(is_right, "{error:?} after {ran_for} s: {pause:?}, not {millis:?} ms");
    }
}
