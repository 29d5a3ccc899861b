//! A proxy that sees each request: plain HTTP in front, TLS to the API server behind.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    response::{IntoResponse, Response},
    serve::ListenerExt,
};
use fleetwake_json::json;
use futures::StreamExt;
use http::{Method, StatusCode, header};
use parking_lot::Mutex;
use tokio::{net::TcpListener, sync::watch};

use crate::{
    Api, Endpoint, Port,
    background::{self, Task},
};

/// Well past what an API server accepts.
const BODY_LIMIT: usize = 64 << 20;

/// What an [`HttpProxy`] does to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Answers with this status itself. A 429 carries `Retry-After: 1`.
    Status(u16),
    /// Holds the request until the faults are cleared, then passes it on.
    Stall,
    /// Passes the request on this much later.
    Delay(Duration),
}

/// A request that reached an [`HttpProxy`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SeenRequest {
    pub method: Method,
    /// Its path, without the query.
    pub path: String,
    pub query: String,
}

struct Rule {
    method: Option<Method>,
    text: String,
    fault: Fault,
}

/// An HTTP proxy in front of an API server. Callers' tokens pass through, and watches stream. It ends when dropped.
///
/// kubectl and other Go clients send no token to an `http://` address: give those a [`TcpProxy`](crate::TcpProxy).
pub struct HttpProxy {
    /// The upstream's credentials with the proxy's URL.
    pub endpoint: Endpoint,
    rules: watch::Sender<Vec<Rule>>,
    cuts: watch::Sender<()>,
    traffic: Arc<Mutex<Traffic>>,
    _listener: Task,
    _port: Port,
}

#[derive(Clone)]
struct Shared {
    upstream: Api,
    rules: watch::Receiver<Vec<Rule>>,
    cuts: watch::Receiver<()>,
    traffic: Arc<Mutex<Traffic>>,
}

impl HttpProxy {
    /// Starts passing requests to `upstream`.
    pub fn start(upstream: &Endpoint) -> Result<Self> {
        let (port, traffic) = (Port::claim()?, Arc::<Mutex<Traffic>>::default());
        let (rules, cuts) = (watch::Sender::default(), watch::Sender::default());
        let shared = Shared {
            upstream: upstream.with_token("").api()?,
            rules: rules.subscribe(),
            cuts: cuts.subscribe(),
            traffic: traffic.clone(),
        };
        let listener = background::spawn(serve(port.listen()?, shared))?;
        let endpoint = upstream.via(format!("http://{}", port.address));
        Ok(Self { endpoint, rules, cuts, traffic, _listener: listener, _port: port })
    }

    /// Applies `fault` to requests whose path and query contain `text`; an empty text matches all. Of the faults that
    /// match a request, the newest applies.
    pub fn inject(&self, text: &str, fault: Fault) {
        self.rules.send_modify(|rules| rules.push(Rule { method: None, text: text.to_owned(), fault }));
    }

    /// Like [`inject`](Self::inject), for one method only.
    pub fn inject_for(&self, method: Method, text: &str, fault: Fault) {
        self.rules.send_modify(|rules| rules.push(Rule { method: Some(method), text: text.to_owned(), fault }));
    }

    /// Removes every fault, and lets stalled requests go on.
    pub fn clear_faults(&self) {
        self.rules.send_modify(Vec::clear);
    }

    /// Ends the watches that are open now.
    pub fn end_watches(&self) {
        self.cuts.send_replace(());
    }

    /// The requests so far, in order of arrival.
    pub fn requests(&self) -> Vec<SeenRequest> {
        self.traffic.lock().requests.clone()
    }

    /// For each path, the most requests that awaited the start of their answer at once.
    pub fn peak_in_flight_by_path(&self) -> BTreeMap<String, usize> {
        let traffic = self.traffic.lock();
        traffic.by_path.iter().map(|(path, gauge)| (path.clone(), gauge.peak)).collect()
    }

    /// Forgets the requests and peaks so far.
    pub fn reset_records(&self) {
        let Traffic { requests, by_path } = &mut *self.traffic.lock();
        requests.clear();
        by_path.retain(|_, gauge| gauge.now > 0);
        by_path.values_mut().for_each(|gauge| gauge.peak = gauge.now);
    }
}

async fn serve(listener: std::net::TcpListener, shared: Shared) {
    let Ok(listener) = TcpListener::from_std(listener) else { return };
    let mut owner = shared.cuts.clone();
    // Connections are tasks of their own; this closes them once the proxy is dropped.
    let dropped = async move { while owner.changed().await.is_ok() {} };
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    let _ =
        axum::serve(listener, Router::new().fallback(handle).with_state(shared)).with_graceful_shutdown(dropped).await;
}

async fn handle(State(mut shared): State<Shared>, request: Request) -> Response {
    let _flight = Flight::begin(&shared.traffic, &request);
    let (method, target) = (request.method().clone(), request.uri().to_string());
    let fault_of = |rules: &Vec<Rule>| {
        let matches =
            |rule: &&Rule| target.contains(&rule.text) && rule.method.as_ref().is_none_or(|only| *only == method);
        rules.iter().rev().find(matches).map(|rule| rule.fault)
    };
    let unstalled =
        shared.rules.wait_for(|rules| fault_of(rules) != Some(Fault::Stall)).await.map(|rules| fault_of(&rules));
    match unstalled {
        Err(_) => return failure(502, "the proxy has ended"),
        Ok(Some(Fault::Status(code))) => return failure(code, "a fault injected by the proxy"),
        Ok(Some(Fault::Delay(delay))) => tokio::time::sleep(delay).await,
        Ok(Some(Fault::Stall) | None) => {}
    }
    forward(shared, request).await.unwrap_or_else(|error| failure(502, &error.to_string()))
}

async fn forward(shared: Shared, request: Request) -> Result<Response, axum::BoxError> {
    let Shared { upstream, mut cuts, .. } = shared;
    cuts.mark_unchanged();
    let (mut head, body) = request.into_parts();
    let is_watch = head.uri.query().is_some_and(|query| query.split('&').any(|p| p == "watch=true" || p == "watch=1"));
    for hop_only in [header::HOST, header::CONNECTION, header::TRANSFER_ENCODING] {
        head.headers.remove(hop_only);
    }
    let request = http::Request::from_parts(head, to_bytes(body, BODY_LIMIT).await?.into());
    let response = upstream.client().await?.send(request).await?.map(Body::new);
    if !is_watch {
        return Ok(response);
    }
    let cut = async move { cuts.changed().await };
    Ok(response.map(|body| Body::from_stream(body.into_data_stream().take_until(cut))))
}

/// An answer in the form that an API server gives its own failures.
fn failure(code: u16, message: &str) -> Response {
    let status = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let reason = status.canonical_reason().unwrap_or_default().replace(' ', "");
    let body = json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure",
        "code": status.as_u16(), "reason": reason, "message": message,
    });
    let retry = (status == StatusCode::TOO_MANY_REQUESTS).then_some([(header::RETRY_AFTER, "1")]);
    (status, retry, [(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}

#[derive(Default)]
struct Traffic {
    requests: Vec<SeenRequest>,
    by_path: BTreeMap<String, Gauge>,
}

#[derive(Default)]
struct Gauge {
    now: usize,
    peak: usize,
}

/// Counts a request as in flight until it is answered or its client gives up.
struct Flight {
    traffic: Arc<Mutex<Traffic>>,
    path: String,
}

impl Flight {
    fn begin(traffic: &Arc<Mutex<Traffic>>, request: &Request) -> Self {
        let (path, query) = (request.uri().path().to_owned(), request.uri().query().unwrap_or_default().to_owned());
        let mut records = traffic.lock();
        records.requests.push(SeenRequest { method: request.method().clone(), path: path.clone(), query });
        let gauge = records.by_path.entry(path.clone()).or_default();
        gauge.now += 1;
        gauge.peak = gauge.peak.max(gauge.now);
        Self { traffic: traffic.clone(), path }
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.traffic.lock().by_path.entry(self.path.clone()).and_modify(|gauge| gauge.now -= 1);
    }
}
