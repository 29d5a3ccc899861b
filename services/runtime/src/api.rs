//! One Kubernetes API server, spoken to in untyped JSON.

mod client;
mod discovery;
mod error;
mod follow;
mod lean;
mod nesting;
mod pinned;
mod query;
#[cfg(test)]
mod tests;
mod token_file;
mod tunneled;
pub mod webhook;

use std::{sync::Arc, time::Duration};

use fleetwake_events::{Action, StatusForm, Target, Write};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{Kind, keys::FIELD_MANAGER};
use http::{Method, Request, StatusCode, header, request, response};
pub use kube::api::ListParams;
use kube::client::Body;
use serde::de::DeserializeOwned;
use tracing::Instrument;

pub(crate) use self::pinned::Pin;
pub use self::{
    discovery::{Resource, escape},
    error::Error,
    follow::{Batch, Lister, Observed},
};

/// Longer than an admission webhook's default of 10 s, so that the server's own message arrives.
const DEADLINE: Duration = Duration::from_secs(20);
const JSON: &str = "application/json";

/// The group of Fleetwake's own aggregated API. It stores nothing, so no search for objects needs to wait for it.
pub const VIEW_GROUP: &str = "view.fleetwake.io";

/// A client of one API server. Clones share connections and discovery.
#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    /// For `/readyz`, which a busy server answers at once while it queues the identity check of a pinned connection.
    unpinned: kube::Client,
    address: Arc<str>,
    route: Arc<str>,
    catalog: Arc<discovery::Catalog>,
    is_lean: bool,
}

impl Api {
    /// Speaks through `client`, which may be any tower service. `address` names the server in errors.
    pub fn with_client(client: kube::Client, address: &str) -> Self {
        let (address, route, catalog) = (address.into(), "".into(), Arc::default());
        Self { unpinned: client.clone(), client, address, route, catalog, is_lean: false }
    }

    /// The same client, but the objects that it lists, watches or has written come without `managedFields`.
    pub(crate) fn lean(self) -> Self {
        Self { is_lean: true, ..self }
    }

    /// The server's URL, without credentials.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Whether the server says that it is ready.
    pub async fn probe(&self, deadline: Duration) -> Result<(), Error> {
        let unpinned = Self { client: self.unpinned.clone(), ..self.clone() };
        unpinned.exchange(Method::GET, "/readyz", (header::ACCEPT, "*/*"), Vec::new(), deadline).await.map(drop)
    }

    /// Reads a path as JSON.
    pub async fn read<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.read_as(path, JSON).await
    }

    /// Reads a path in a given JSON media type.
    pub async fn read_as<T: DeserializeOwned>(&self, path: &str, accept: &str) -> Result<T, Error> {
        self.parse(&self.exchange(Method::GET, path, (header::ACCEPT, accept), Vec::new(), DEADLINE).await?)
    }

    /// The same with the answer's ETag, unless that is the `known` one. The server then sends no body.
    pub async fn read_if_changed<T: DeserializeOwned>(
        &self,
        path: &str,
        accept: &str,
        known: Option<&header::HeaderValue>,
    ) -> Result<Option<(T, Option<header::HeaderValue>)>, Error> {
        let request = Request::get(path).header(header::ACCEPT, accept);
        let request = known.into_iter().fold(request, |request, tag| request.header(header::IF_NONE_MATCH, tag));
        let (head, body) = self.round_trip(request, Vec::new(), DEADLINE).await?;
        if head.status == StatusCode::NOT_MODIFIED {
            return Ok(None);
        }
        Ok(Some((self.parse(&body)?, head.headers.get(header::ETAG).cloned())))
    }

    /// Sends a GET, and returns the answer unread, whatever its status. Only its head has a deadline.
    pub async fn fetch(&self, path: &str) -> Result<http::Response<Body>, Error> {
        let request = Request::get(path).body(Body::empty()).map_err(|error| Error::refused(400, error.to_string()))?;
        let response = self.within(3 * DEADLINE, self.client.send(request)).await?;
        response.map_err(|error| Error::unreachable(&self.address, &error))
    }

    /// Posts JSON to a path, for a subresource such as a ServiceAccount's `token`.
    pub async fn post(&self, path: &str, body: &Value) -> Result<Value, Error> {
        let body = body.to_string().into_bytes();
        self.parse(&self.exchange(Method::POST, path, (header::CONTENT_TYPE, JSON), body, DEADLINE).await?)
    }

    /// Puts JSON to a path, for a subresource that takes no patch, such as a Namespace's `finalize`.
    pub async fn put(&self, path: &str, body: &Value) -> Result<Value, Error> {
        let body = body.to_string().into_bytes();
        self.parse(&self.exchange(Method::PUT, path, (header::CONTENT_TYPE, JSON), body, DEADLINE).await?)
    }

    /// Reads a path as text.
    pub async fn read_text(&self, path: &str) -> Result<String, Error> {
        let body = self.exchange(Method::GET, path, (header::ACCEPT, "text/plain"), Vec::new(), DEADLINE).await?;
        Ok(String::from_utf8_lossy(&body).into_owned())
    }

    /// Reads an object. `None` only when the server itself says that there is none in any version.
    ///
    /// A target with a query gets that query's answer instead.
    pub async fn get(&self, target: &Target) -> Result<Option<Value>, Error> {
        if let Some(query) = &target.query {
            return Box::pin(self.answer(target, query)).instrument(span("query", target)).await;
        }
        let mut kind = target.kind.clone();
        for _ in 0..2 {
            if let Some(resource) = self.resource(&kind).await? {
                let Ok(path) = resource.object_path(&target.namespace, &target.name) else { return Ok(None) };
                match self.read(&path).instrument(span("get", target)).await {
                    Err(Error::Missing(_)) => return Ok(None),
                    Err(Error::Refused { code: 404, .. }) => self.catalog.forget(&kind),
                    answer => return answer.map(Some),
                }
            }
            // An upgrade can retire the version that a binding names. Its template has not been deleted.
            let Some(preferred) = self.preferred(&kind).await? else { return Ok(None) };
            kind = preferred.kind;
        }
        Err(Error::Unreachable(format!("{} lists {kind} but does not serve it", self.address)))
    }

    /// Reads all objects of a kind; none if it is not served. An empty selector chooses all.
    pub async fn list(&self, kind: &Kind, label_selector: &str) -> Result<Vec<Value>, Error> {
        let Some(resource) = self.resource(kind).await? else { return Ok(Vec::new()) };
        let (selector, mut objects) = (ListParams::default().labels(label_selector), Vec::new());
        let mut lister = self.lister(&resource, &selector);
        while let Some(batch) = lister.next().await? {
            objects.extend(batch.objects);
        }
        Ok(objects)
    }

    /// Sends one write, and returns the server's answer.
    pub async fn send(&self, write: &Write) -> Result<Value, Error> {
        let Write { target, action, .. } = write;
        nesting::check(action.body())?;
        let (method, path, media) = self.served(&target.kind).await?.request_for(target, action)?;
        // To warn of unknown fields the server would parse each body twice, and nobody reads those warnings.
        let path = format!("{path}fieldManager={FIELD_MANAGER}&fieldValidation=Ignore");
        let sent = async {
            let (method, media, body) = match (&write.status_form, action) {
                (Some(StatusForm::JsonPatches(patches)), _) => return self.first_that_applies(&path, patches).await,
                (Some(StatusForm::Replacement(object)), _) => (Method::PUT, JSON, text(object)),
                (None, Action::Delete(preconditions)) => {
                    (method, media, text(&json!({"propagationPolicy": write.cascade, "preconditions": preconditions})))
                }
                (None, Action::Apply(manifest)) => (method, media, yaml_safe_json(manifest)),
                (None, _) => (method, media, text(action.body())),
            };
            self.exchange(method, &path, (header::CONTENT_TYPE, media), body.into_bytes(), DEADLINE).await
        };
        match sent.instrument(span(action.verb(), target)).await {
            Ok(answer) if self.is_lean => self.parse(&answer).map(|lean::Lean(object)| object),
            Ok(answer) => self.parse(&answer),
            Err(error) if write.is_secret => Err(error.without_words()),
            Err(error) => Err(error),
        }
    }

    /// The object as it would be after a create, a merge patch or a forced apply by `manager`. Nothing is stored.
    ///
    /// An error holds the server's own message, which may quote the object.
    pub async fn rehearse(&self, target: &Target, action: &Action, manager: &str) -> Result<Value, Error> {
        let (method, path, media) = self.served(&target.kind).await?.request_for(target, action)?;
        let path = format!("{path}dryRun=All&fieldManager={}", discovery::escape(manager));
        let body = yaml_safe_json(action.body()).into_bytes();
        self.parse(&self.exchange(method, &path, (header::CONTENT_TYPE, media), body, DEADLINE).await?)
    }

    async fn first_that_applies(&self, path: &str, patches: &[Value]) -> Result<bytes::Bytes, Error> {
        for patch in patches {
            let media = (header::CONTENT_TYPE, "application/json-patch+json");
            match self.exchange(Method::PATCH, path, media, text(patch).into_bytes(), DEADLINE).await {
                // Unlike an object that is invalid, a patch that does not apply has no causes.
                Err(Error::Refused { code: 422, causes, .. }) if causes.is_empty() => {}
                answer => return answer,
            }
        }
        Err(Error::Conflict("the object is not the one that was read".into()))
    }

    async fn exchange(
        &self,
        method: Method,
        path: &str,
        (name, value): (header::HeaderName, &str),
        body: Vec<u8>,
        deadline: Duration,
    ) -> Result<bytes::Bytes, Error> {
        let request = Request::builder().method(method).uri(path).header(name, value);
        self.round_trip(request, body, deadline).await.map(|(_, body)| body)
    }

    async fn round_trip(
        &self,
        request: request::Builder,
        body: Vec<u8>,
        deadline: Duration,
    ) -> Result<(response::Parts, bytes::Bytes), Error> {
        let request = request.body(body).map_err(|error| Error::refused(400, error.to_string()))?;
        let answer = async {
            let (head, body) = self.open(request).await?;
            Ok((head, self.collect(body).await?))
        };
        self.within(deadline, answer).await?
    }

    /// Sends a request, and returns a success with its body unread. kube's `Client::request` would log a body that it
    /// cannot parse, and that may be a Secret.
    async fn open(&self, request: Request<Vec<u8>>) -> Result<(response::Parts, Body), Error> {
        let is_conditional = request.headers().contains_key(header::IF_NONE_MATCH);
        let response = self.client.send(request.map(Body::from)).await;
        let (head, body) = response.map_err(|error| Error::unreachable(&self.address, &error))?.into_parts();
        if head.status.is_success() || (is_conditional && head.status == StatusCode::NOT_MODIFIED) {
            return Ok((head, body));
        }
        Err(Error::of_response(&self.address, &head, &self.collect(body).await?))
    }

    async fn collect(&self, body: Body) -> Result<bytes::Bytes, Error> {
        body.collect_bytes().await.map_err(|error| Error::unreachable(&self.address, &error))
    }

    async fn within<T>(&self, deadline: Duration, answer: impl Future<Output = T>) -> Result<T, Error> {
        let silence = |_| Error::Unreachable(format!("{} gave no answer within {deadline:?}", self.address));
        tokio::time::timeout(deadline, answer).await.map_err(silence)
    }

    fn parse<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T, Error> {
        // The parser's own message may quote a value.
        let unreadable = |at| format!("{} sent an answer that cannot be read (at byte {at})", self.address);
        // The parser would check each string for UTF-8, which is slower than checking the whole text once.
        let whole = str::from_utf8(body).ok().and_then(|body| serde_json::from_str(body).ok());
        let parsed = whole.map_or_else(|| serde_json::from_slice(&nesting::cut(body)), Ok);
        parsed.map_err(|error| Error::Unreachable(unreadable(error.column())))
    }
}

fn span(verb: &'static str, target: &Target) -> tracing::Span {
    if !crate::telemetry::is_exporting() {
        return tracing::Span::none();
    }
    let name = format!("{verb} {}", target.kind.kind);
    tracing::info_span!("request", otel.name = name, otel.kind = "client", object = %target)
}

/// Unlike `to_string`, it does not pass each token through a formatter.
fn text(value: &Value) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// The server reads an apply as YAML, which refuses or folds some characters that JSON leaves bare.
fn yaml_safe_json(manifest: &Value) -> String {
    let is_unsafe =
        |c: char| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    let json = text(manifest);
    // Most manifests are ASCII, and looking at each character takes longer than writing the JSON did.
    if (json.is_ascii() && !json.contains('\u{7f}')) || !json.contains(is_unsafe) {
        return json;
    }
    json.chars().map(|c| if is_unsafe(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}
