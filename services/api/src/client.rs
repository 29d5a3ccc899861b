//! The API as the commands use it: through the hub, with the user's kubeconfig.

use std::{fmt::Display, time::Duration};

use fleetwake_events::Target;
use fleetwake_json::Value;
use fleetwake_planner::printable;
use fleetwake_runtime::api::{Api, escape};
use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use http::StatusCode;
use http_body_util::BodyExt;
use kube::client::Body;
use serde::de::DeserializeOwned;

use crate::{
    failure::Failure,
    model::{HEARTBEAT, List, ROOT, app_name},
};

const PROBE_DEADLINE: Duration = Duration::from_secs(5);
/// A stream is dead after this many. They are counted one by one, so that a suspended command gets to read again.
const MISSED_HEARTBEATS: u32 = 6;
const UNREGISTERED: &str =
    "the hub has no api service: it is not running, or `fleetwake init --api-address` has not been run";

/// A path below the API's root, with its parameters.
#[derive(Clone)]
pub struct Request {
    path: String,
    query: String,
}

impl Request {
    /// A resource's objects in one namespace, or with an empty one in all.
    pub fn list(resource: &str, namespace: &str) -> Self {
        let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{}", escape(namespace)) };
        Self { path: format!("{scope}/{resource}"), query: String::new() }
    }

    /// A subresource of the app of this template.
    pub fn part(template: &Target, subresource: &str) -> Self {
        Self::list(&format!("fleetapps/{}/{subresource}", escape(&app_name(&template.identity()))), &template.namespace)
    }

    pub fn status() -> Self {
        Self::list("fleetstatuses/fleet", "")
    }

    #[must_use]
    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        self.query +=
            &format!("{}{name}={}", if self.query.is_empty() { '?' } else { '&' }, escape(&value.to_string()));
        self
    }

    #[must_use]
    pub fn with_some(self, name: &str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |request, value| request.with(name, value))
    }

    /// The same as a watch. Only with this prefix does the hub let a request for one object run past a minute.
    #[must_use]
    pub fn watched(self) -> Self {
        Self { path: format!("/watch{}", self.path), ..self }
    }
}

#[derive(Clone)]
pub struct Client {
    hub: Api,
}

impl Client {
    pub fn new(hub: Api) -> Self {
        Self { hub }
    }

    /// Whether the hub has the API, and a replica answers.
    pub async fn probe(&self) -> Result<(), Failure> {
        let answer = tokio::time::timeout(PROBE_DEADLINE, self.open(ROOT)).await;
        answer.map_err(|_| Failure::unavailable("the api service gives no answer"))?.map(drop)
    }

    pub async fn get<T: DeserializeOwned>(&self, Request { path, query }: Request) -> Result<T, Failure> {
        let body = self.open(&format!("{ROOT}{path}{query}")).await?.collect_bytes().await.map_err(broken)?;
        serde_json::from_slice(&body).map_err(unreadable)
    }

    /// All pages of a list, as one.
    pub async fn list<T: DeserializeOwned>(&self, request: Request) -> Result<List<T>, Failure> {
        let mut all: List<T> = self.get(request.clone()).await?;
        while !all.metadata.r#continue.is_empty() {
            let page: List<T> = self.get(request.clone().with("continue", &all.metadata.r#continue)).await?;
            all.metadata = page.metadata;
            all.items.extend(page.items);
            all.warnings.extend(page.warnings);
        }
        Ok(all)
    }

    /// The values of a watch or a log, one for each line.
    pub async fn stream<T: DeserializeOwned + Send + 'static>(
        &self,
        Request { path, query }: Request,
    ) -> Result<BoxStream<'static, Result<T, Failure>>, Failure> {
        let parse = |line: Result<String, Failure>| {
            let value: Value = line?.parse().map_err(unreadable)?;
            match value["type"].as_str() {
                Some("ERROR") => {
                    Err(of_status(&value["object"]).unwrap_or_else(|| Failure::unavailable("the stream failed")))
                }
                _ => T::deserialize(&value).map_err(unreadable),
            }
        };
        let lines = until_silent(lines(self.open(&format!("{ROOT}{path}{query}")).await?, usize::MAX));
        Ok(lines.try_filter(|line| std::future::ready(!line.is_empty())).map(parse).boxed())
    }

    pub(crate) async fn open(&self, path: &str) -> Result<Body, Failure> {
        open(&self.hub, path).await.map_err(|failure| match (failure.code, failure.message.as_str()) {
            (StatusCode::NOT_FOUND, "404 page not found" | "the server could not find the requested resource") => {
                Failure::unavailable(UNREGISTERED)
            }
            (StatusCode::SERVICE_UNAVAILABLE, "service unavailable") => {
                Failure::unavailable("the hub cannot reach the api service")
            }
            _ => failure,
        })
    }
}

/// The body of a successful GET, unread.
pub(crate) async fn open(server: &Api, path: &str) -> Result<Body, Failure> {
    let (head, body) = server.fetch(path).await?.into_parts();
    if head.status.is_success() {
        return Ok(body);
    }
    let body = body.collect_bytes().await.map_err(broken)?;
    let plain = || Failure::new(head.status, printable(String::from_utf8_lossy(&body[..body.len().min(500)]).trim()));
    Err(of_status(&serde_json::from_slice(&body).unwrap_or_default()).unwrap_or_else(plain))
}

/// Splits a body into lines of about `longest` bytes at most. Bytes that are not UTF-8 are replaced.
pub(crate) fn lines(body: Body, longest: usize) -> BoxStream<'static, Result<String, Failure>> {
    let start = (body.into_data_stream().fuse(), Vec::new());
    let chunks = stream::try_unfold(start, move |(mut chunks, mut rest)| async move {
        let whole = match chunks.try_next().await.map_err(broken)? {
            Some(chunk) => {
                let end = chunk.iter().rposition(|byte| *byte == b'\n').map(|at| rest.len() + at + 1);
                rest.extend_from_slice(&chunk);
                end.unwrap_or(if rest.len() > longest { rest.len() } else { 0 })
            }
            None if rest.is_empty() => return Ok(None),
            None => rest.len(),
        };
        let lines: Vec<_> = String::from_utf8_lossy(&rest[..whole]).lines().map(|line| Ok(line.to_owned())).collect();
        rest.drain(..whole);
        Ok::<_, Failure>(Some((stream::iter(lines), (chunks, rest))))
    });
    chunks.try_flatten().boxed()
}

/// Fails once the heartbeats stop, since a connection that has died on the way never ends by itself.
pub(crate) fn until_silent<T: Send>(
    values: impl Stream<Item = Result<T, Failure>> + Send + Unpin,
) -> impl Stream<Item = Result<T, Failure>> + Send {
    stream::try_unfold(values, |mut values| async move {
        for _ in 0..MISSED_HEARTBEATS {
            if let Ok(next) = tokio::time::timeout(HEARTBEAT, values.try_next()).await {
                return next.map(|value| value.map(|value| (value, values)));
            }
        }
        Err(Failure::unavailable("the hub has gone silent"))
    })
}

fn of_status(status: &Value) -> Option<Failure> {
    let code = StatusCode::from_u16(status["code"].as_u64()?.try_into().ok()?).ok()?;
    Some(Failure::new(code, printable(status["message"].as_str()?)))
}

fn broken(error: kube::Error) -> Failure {
    Failure::unavailable(format!("the connection broke: {error}"))
}

fn unreadable(error: serde_json::Error) -> Failure {
    Failure::new(StatusCode::BAD_GATEWAY, format!("the api service's answer cannot be read: {error}"))
}
