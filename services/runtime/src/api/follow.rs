//! LIST and WATCH, for watchers and for commands. No consumer uses them.

use std::time::Duration;

use fleetwake_schemas::json::{self, Untyped};
use futures::{AsyncBufReadExt, Stream, StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{Api, DEADLINE, Error, Resource, discovery::escape, lean::Lean};

/// Small enough that a page of large objects stays a few megabytes.
const PAGE_SIZE: usize = 200;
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
    /// Nothing up to this version.
    Bookmark(String),
}

impl Observed {
    /// Where a watch can take up after this.
    pub fn version(&self) -> &str {
        match self {
            Self::Changed(object) | Self::Deleted(object) => object.meta("resourceVersion"),
            Self::Bookmark(version) => version,
        }
    }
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
        let mut objects: Vec<_> =
            list.items.iter().flatten().filter_map(|item| parse_object(item, resource, self.is_lean)).collect();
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
        let (address, resource, is_lean) = (self.address.clone(), resource.clone(), self.is_lean);
        Ok(lines.filter_map(move |line| {
            let line = line.map_err(|error| Error::unreachable(&address, &error));
            std::future::ready(line.and_then(|line| parse_line(&line, &resource, is_lean)).transpose())
        }))
    }
}

#[derive(Deserialize)]
struct Line<'a, T> {
    r#type: &'a str,
    object: T,
}

fn parse_line(line: &str, resource: &Resource, is_lean: bool) -> Result<Option<Observed>, Error> {
    let parsed = if is_lean {
        serde_json::from_str(line).map(|line: Line<Lean>| (line.r#type, line.object.into()))
    } else {
        serde_json::from_str(line).map(|line: Line<Value>| (line.r#type, line.object))
    };
    let (change, object) = match parsed {
        Ok(parsed) => parsed,
        // Either the line is cut off, or only its object is too deep.
        Err(_) => {
            let line: Line<&RawValue> =
                serde_json::from_str(line).map_err(|_| Error::Unreachable("a watch broke off".into()))?;
            let Some(object) = parse_object(line.object, resource, is_lean) else { return Ok(None) };
            (line.r#type, object)
        }
    };
    match change {
        "ADDED" | "MODIFIED" => Ok(Some(Observed::Changed(object))),
        "DELETED" => Ok(Some(Observed::Deleted(object))),
        "BOOKMARK" => Ok(Some(Observed::Bookmark(object.meta("resourceVersion").to_owned()))),
        _ => Err(Error::refused(410, object["message"].as_str().unwrap_or(object.kind()))),
    }
}

/// An object nested too deeply for the parser is passed over, so that it cannot stop the rest of its kind.
fn parse_object(raw: &RawValue, resource: &Resource, is_lean: bool) -> Option<Value> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Named {
        metadata: Option<Box<Named>>,
        namespace: String,
        name: String,
    }
    let text = raw.get();
    let parsed = if is_lean { serde_json::from_str::<Lean>(text).map(Value::from) } else { serde_json::from_str(text) };
    parsed
        .inspect_err(|_| {
            let named = serde_json::from_str::<Named>(text).ok().and_then(|object| object.metadata).unwrap_or_default();
            let kind = &resource.kind.kind;
            tracing::warn!(
                namespace = named.namespace,
                name = named.name,
                "passing over a {kind} nested deeper than 127 levels"
            );
        })
        .ok()
}

#[cfg(test)]
mod tests {
    use fleetwake_schemas::kind;

    use super::*;

    #[test]
    fn watch_can_take_up_after_a_bookmark_as_after_a_change() {
        let resource =
            Resource { kind: kind::WORK, plural: "works".into(), namespaced: true, has_status: true, can_watch: true };
        for change in ["ADDED", "MODIFIED", "DELETED", "BOOKMARK"] {
            let line = format!(r#"{{"type": "{change}", "object": {{"metadata": {{"resourceVersion": "7"}}}}}}"#);
            for is_lean in [false, true] {
                assert_eq!(parse_line(&line, &resource, is_lean).unwrap().unwrap().version(), "7", "{change}");
            }
        }
    }
}
