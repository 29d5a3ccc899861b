//! The client against a scripted API server, on a paused clock.

use std::{convert::Infallible, pin::pin};

use futures::{StreamExt, stream};
use http::Response;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{follow::tests::works, *};

const SECOND: Duration = Duration::from_secs(1);
const NEVER: u32 = 100_000;

/// An answer's head comes after some seconds, and then each part of its body after some more.
type Answer = (u32, Response<Vec<(u32, &'static str)>>);

fn answer(after: u32, code: u16, parts: &[(u32, &'static str)]) -> Answer {
    (after, Response::builder().status(code).body(parts.to_vec()).unwrap())
}

/// A server that gives these answers in turn, and the URLs that it was asked for.
fn server(answers: Vec<Answer>) -> (Api, Arc<Mutex<Vec<String>>>) {
    let (urls, mut answers) = (Arc::<Mutex<Vec<String>>>::default(), answers.into_iter());
    let asked = Arc::clone(&urls);
    let service = tower::service_fn(move |request: Request<Body>| {
        asked.lock().push(request.uri().to_string());
        let (after, response) = answers.next().expect("one request too many");
        let send = |(after, text): (u32, &'static str)| async move {
            sleep(SECOND * after).await;
            Ok::<_, Infallible>(text)
        };
        async move {
            sleep(SECOND * after).await;
            Ok::<_, Infallible>(response.map(|parts| axum::body::Body::from_stream(stream::iter(parts).then(send))))
        }
    });
    (Api::with_client(kube::Client::new(service, "default"), "hub"), urls)
}

#[tokio::test(start_paused = true)]
async fn busy_server_is_not_asked_again_and_its_retry_after_is_passed_on_within_bounds() {
    for (header, seconds) in [("7", 7), ("0", 1), ("3600", 30), ("soon", 1)] {
        let mut busy = answer(0, 429, &[]);
        busy.1.headers_mut().insert(header::RETRY_AFTER, header.parse().unwrap());
        let ((api, urls), start) = (server(vec![busy.clone(), busy]), Instant::now());
        let wanted = Some(Error::Busy { address: "hub".into(), retry_after: SECOND * seconds });
        assert_eq!(api.read::<Value>("/api").await.err(), wanted);
        assert_eq!(api.watch(&works(), &ListParams::default(), "1").await.err(), wanted);
        assert_eq!((urls.lock().len(), start.elapsed()), (2, Duration::ZERO));
    }
}

#[tokio::test(start_paused = true)]
async fn late_answer_counts_until_the_deadline_which_covers_head_and_body_together() {
    let silence = Err(Error::Unreachable("hub gave no answer within 20s".into()));
    for (head, body, wanted, seconds) in
        [(10, 9, Ok(json!({})), 19), (21, 0, silence.clone(), 20), (10, 11, silence, 20)]
    {
        let ((api, _), start) = (server(vec![answer(head, 200, &[(body, "{}")])]), Instant::now());
        assert_eq!((api.read::<Value>("/api").await, start.elapsed()), (wanted, SECOND * seconds));
    }
}

#[tokio::test(start_paused = true)]
async fn list_may_take_long_while_it_flows_and_fails_when_it_stalls() {
    let first = [(15, r#"{"metadata": {"continue": "a+b="}, "items": ["#), (15, r#"{"metadata": {}}"#), (15, "]}")];
    let (api, urls) = server(vec![answer(15, 200, &first), answer(0, 200, &[(0, r#"{"items": ["#), (NEVER, "")])]);
    let (resource, selector, start) = (works(), ListParams::default().labels("a in (b)"), Instant::now());
    let mut lister = api.lister(&resource, &selector);
    assert_eq!(lister.next().await.unwrap().unwrap().objects.len(), 1);
    assert!(matches!(lister.next().await, Err(Error::Unreachable(_))));
    assert_eq!(start.elapsed(), SECOND * 60 + DEADLINE);
    assert!(urls.lock()[1].ends_with("labelSelector=a+in+%28b%29&limit=200&continue=a%2Bb%3D"), "{urls:?}");
}

#[tokio::test(start_paused = true)]
async fn watch_outlasts_the_pause_between_bookmarks_and_ends_after_a_longer_silence() {
    let bookmark = "{\"type\": \"BOOKMARK\", \"object\": {}}\n";
    let (api, urls) = server(vec![answer(0, 200, &[(120, bookmark), (120, bookmark), (NEVER, bookmark)])]);
    let (selector, start) = (ListParams::default().fields("a!=b"), Instant::now());
    let seen = api.watch(&works(), &selector, "7").await.unwrap().count().await;
    assert_eq!((seen, start.elapsed()), (2, SECOND * (240 + 150)));
    assert!(urls.lock()[0].ends_with("fieldSelector=a%21%3Db&allowWatchBookmarks=true&resourceVersion=7"), "{urls:?}");
}

#[tokio::test(start_paused = true)]
async fn version_that_is_too_old_is_a_410_whether_it_comes_as_a_status_or_as_an_event() {
    let event = "{\"type\": \"ERROR\", \"object\": {\"code\": 410, \"message\": \"too old\"}}\n";
    let (api, _) = server(vec![answer(0, 410, &[(0, r#"{"message": "too old"}"#)]), answer(0, 200, &[(5, event)])]);
    let (resource, all, gone) = (works(), ListParams::default(), Some(Error::refused(410, "too old")));
    assert_eq!(api.watch(&resource, &all, "1").await.err(), gone);
    assert_eq!(pin!(api.watch(&resource, &all, "1").await.unwrap()).next().await.unwrap().err(), gone);
}

#[tokio::test(start_paused = true)]
async fn list_of_claims_that_fails_has_no_answer_only_if_it_is_forbidden() {
    let served = r#"{"groupVersion": "v1", "resources": [
        {"name": "persistentvolumeclaims", "singularName": "", "kind": "PersistentVolumeClaim", "namespaced": true, "verbs": ["list"]}
    ]}"#;
    let claims = Target::hub(fleetwake_schemas::kind::CLAIM, "shop", "").asking(fleetwake_events::Query::Outlines);
    for (code, wanted) in [(200, Some(Some(json!([])))), (403, Some(None)), (500, None), (503, None), (429, None)] {
        let (api, _) = server(vec![answer(0, 200, &[(0, served)]), answer(0, code, &[(0, r#"{"items": []}"#)])]);
        assert_eq!(api.get(&claims).await.ok(), wanted, "{code}");
    }
}

#[test]
fn name_stays_one_segment_of_a_path() {
    for (name, escaped) in [("a-b_c.d~", "a-b_c.d~"), ("..", "%2E%2E"), ("a/b?c#%é", "a%2Fb%3Fc%23%25%C3%A9")] {
        assert_eq!(discovery::escape(name), escaped);
    }
}
