//! LIST and WATCH, for watchers and for commands. No consumer uses them.

use std::time::Duration;

use fleetwake_schemas::json::{self, Untyped};
use futures::{AsyncBufReadExt, Stream, StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{Api, DEADLINE, Error, Resource, discovery::escape};

/// Small enough that a page of large objects stays a few megabytes.
const PAGE_SIZE: usize = 250;
/// A server sends a bookmark each minute. A watch that is silent for longer has lost its connection.
const SILENCE: Duration = Duration::from_secs(150);
/// A range, so that the lists which follow the watches do not all come at once.
const WATCH_SECONDS: std::ops::Range<u64> = 600..900;

/// Narrows a list or watch.
#[derive(Clone, Debug, Default)]
pub struct Selector(String);

impl Selector {
    /// Chooses by labels. An empty selector chooses all.
    pub fn labels(selector: &str) -> Self {
        Self(if selector.is_empty() { String::new() } else { format!("&labelSelector={}", escape(selector)) })
    }

    /// Chooses by fields.
    pub fn fields(selector: &str) -> Self {
        Self(format!("&fieldSelector={}", escape(selector)))
    }
}

/// A part of a list.
pub struct Page {
    pub objects: Vec<Value>,
    /// Asks for the next page; empty on the last.
    pub next: String,
    /// Where a watch takes up.
    pub resource_version: String,
}

/// What a watch saw.
pub enum Observed {
    Changed(Value),
    Deleted(Value),
    /// Nothing, but the connection is alive.
    Bookmark,
}

impl Api {
    /// Reads one page of a kind, in all namespaces.
    pub async fn page(&self, resource: &Resource, selector: &Selector, next: &str) -> Result<Page, Error> {
        #[derive(Deserialize)]
        struct List {
            metadata: Value,
            items: Option<Vec<Box<RawValue>>>,
        }
        let path =
            format!("{}?limit={PAGE_SIZE}&continue={}{}", resource.collection_path(""), escape(next), selector.0);
        let list: List = self.read(&path).await?;
        let mut objects: Vec<_> = list.items.iter().flatten().filter_map(|item| parse_object(item, resource)).collect();
        for object in &mut objects {
            json::set(object, &["apiVersion"], &*resource.kind.api_version);
            json::set(object, &["kind"], &*resource.kind.kind);
        }
        let field = |name: &str| list.metadata[name].as_str().unwrap_or_default().to_owned();
        Ok(Page { objects, next: field("continue"), resource_version: field("resourceVersion") })
    }

    /// Follows a kind from a version. It ends within a quarter of an hour, or when the server falls silent.
    pub async fn watch(
        &self,
        resource: &Resource,
        selector: &Selector,
        from: &str,
    ) -> Result<impl Stream<Item = Result<Observed, Error>> + Send + use<>, Error> {
        let seconds = fastrand::u64(WATCH_SECONDS);
        let query = format!(
            "watch=1&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={}{}",
            escape(from),
            selector.0
        );
        let request = http::Request::get(format!("{}?{query}", resource.collection_path(""))).body(Vec::new());
        let request = request.map_err(|error| Error::unreachable(&self.address, &error))?;
        let body = tokio::time::timeout(DEADLINE, self.client.request_stream(request)).await;
        let body = body.map_err(|error| Error::unreachable(&self.address, &error))?;
        let lines = Box::pin(body.map_err(|error| Error::unreachable(&self.address, &error))?.lines());
        let lines = stream::unfold(lines, |mut lines| async move {
            Some((tokio::time::timeout(SILENCE, lines.next()).await.ok()??, lines))
        });
        let (address, resource) = (self.address.clone(), resource.clone());
        Ok(lines.filter_map(move |line| {
            let line = line.map_err(|error| Error::unreachable(&address, &error));
            std::future::ready(line.and_then(|line| parse_line(&line, &resource)).transpose())
        }))
    }
}

fn parse_line(line: &str, resource: &Resource) -> Result<Option<Observed>, Error> {
    #[derive(Deserialize)]
    struct Line<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    let line: Line = serde_json::from_str(line).map_err(|_| Error::Unreachable("a watch broke off".into()))?;
    let Some(object) = parse_object(line.object, resource) else { return Ok(None) };
    match line.r#type {
        "ADDED" | "MODIFIED" => Ok(Some(Observed::Changed(object))),
        "DELETED" => Ok(Some(Observed::Deleted(object))),
        "BOOKMARK" => Ok(Some(Observed::Bookmark)),
        _ => Err(Error::Refused { code: 410, message: object["message"].as_str().unwrap_or(object.kind()).to_owned() }),
    }
}

/// An object nested too deeply for the parser is passed over, so that it cannot stop the rest of its kind.
fn parse_object(raw: &RawValue, resource: &Resource) -> Option<Value> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Named {
        metadata: Option<Box<Named>>,
        namespace: String,
        name: String,
    }
    serde_json::from_str(raw.get())
        .inspect_err(|_| {
            let named =
                serde_json::from_str::<Named>(raw.get()).ok().and_then(|object| object.metadata).unwrap_or_default();
            let kind = &resource.kind.kind;
            tracing::warn!(
                namespace = named.namespace,
                name = named.name,
                "passing over a {kind} nested deeper than 127 levels"
            );
        })
        .ok()
}
