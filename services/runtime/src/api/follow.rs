//! LIST and WATCH, for watchers and for commands. No consumer uses them.

use std::time::Duration;

use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    Reference,
    json::{self, Untyped},
};
use futures::{AsyncBufReadExt, Stream, StreamExt, TryStreamExt, stream};
use http_body_util::BodyExt;
use kube::{api::WatchParams, client::Body, core::Request};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::{
    Api, DEADLINE, Error, JSON, ListParams, Resource,
    lean::Lean,
    nesting::{self, Splitter},
};

/// Objects in one request. Each may be over a megabyte, so a page is read as it arrives.
pub(super) const PAGE_SIZE: u32 = 200;
/// A batch ends with the object that takes its text past this.
const BATCH_BYTES: usize = 1 << 20;
/// A server sends a bookmark each minute. A watch that is silent for longer has lost its connection.
const SILENCE: Duration = Duration::from_secs(150);
/// A range, so that the lists which follow the watches do not all come at once.
const WATCH_SECONDS: std::ops::Range<u32> = 600..900;

/// A part of a list.
#[derive(Default)]
pub struct Batch {
    pub objects: Vec<Value>,
    /// Objects that exist, but are no JSON that can be read.
    pub unreadable: Vec<Reference>,
}

/// A list in progress.
pub struct Lister<'a> {
    api: &'a Api,
    namespace: &'a str,
    resource: &'a Resource,
    selector: &'a ListParams,
    page: Option<(Body, Splitter)>,
    /// Asks for the next page; `None` after the last.
    next: Option<String>,
    /// Where a watch takes up, once the list has ended.
    pub resource_version: String,
}

impl Lister<'_> {
    /// The next objects; `None` when all have been read.
    pub async fn next(&mut self) -> Result<Option<Batch>, Error> {
        let Self { api, namespace, resource, selector, .. } = *self;
        let (mut body, mut splitter) = match (self.page.take(), &self.next) {
            (Some(page), _) => page,
            (None, Some(next)) => {
                let params = selector.clone().limit(PAGE_SIZE).continue_token(next);
                (
                    api.start(Request::new(resource.collection_path(namespace)).list(&params)?).await?,
                    Splitter::default(),
                )
            }
            (None, None) => return Ok(None),
        };
        let (mut batch, mut bytes) = (Batch::default(), 0);
        while bytes < BATCH_BYTES {
            let Some(frame) = api.within(DEADLINE, body.frame()).await? else {
                #[derive(Deserialize)]
                struct List {
                    metadata: Value,
                }
                let list: List = api.parse(&splitter.rest)?;
                let field = |name: &str| list.metadata[name].as_str().unwrap_or_default().to_owned();
                self.next = Some(field("continue")).filter(|next| !next.is_empty());
                self.resource_version = field("resourceVersion");
                return Ok(Some(batch));
            };
            let frame = frame.map_err(|error| Error::unreachable(&api.address, &error))?;
            for item in splitter.feed(&frame.into_data().unwrap_or_default()) {
                bytes += item.len();
                match parse_object(&item, resource, api.is_lean) {
                    Ok(object) => batch.objects.push(object),
                    Err(named) => batch.unreadable.push(Reference::of(&named)),
                }
            }
        }
        self.page = Some((body, splitter));
        Ok(Some(batch))
    }
}

/// What a watch saw.
pub enum Observed {
    Changed(Value),
    Deleted(Value),
    /// Nothing else has changed up to this version.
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
    /// Lists a kind in all namespaces, holding only a batch of it at a time.
    pub fn lister<'a>(&'a self, resource: &'a Resource, selector: &'a ListParams) -> Lister<'a> {
        self.lister_in("", resource, selector)
    }

    pub(crate) fn lister_in<'a>(
        &'a self,
        namespace: &'a str,
        resource: &'a Resource,
        selector: &'a ListParams,
    ) -> Lister<'a> {
        let (next, resource_version) = (Some(String::new()), String::new());
        Lister { api: self, namespace, resource, selector, page: None, next, resource_version }
    }

    /// Follows a kind from a version. It ends within a quarter of an hour, or when the server falls silent.
    pub async fn watch(
        &self,
        resource: &Resource,
        selector: &ListParams,
        from: &str,
    ) -> Result<impl Stream<Item = Result<Observed, Error>> + Send + use<>, Error> {
        self.watch_in("", resource, selector, from).await
    }

    pub(crate) async fn watch_in(
        &self,
        namespace: &str,
        resource: &Resource,
        selector: &ListParams,
        from: &str,
    ) -> Result<impl Stream<Item = Result<Observed, Error>> + Send + use<>, Error> {
        let ListParams { label_selector, field_selector, .. } = selector.clone();
        let params = WatchParams { label_selector, field_selector, ..Default::default() };
        let params = params.timeout(fastrand::u32(WATCH_SECONDS));
        let body = self.start(Request::new(resource.collection_path(namespace)).watch(&params, from)?).await?;
        let lines = Box::pin(body.into_data_stream().map_err(std::io::Error::other).into_async_read().lines());
        let lines = stream::unfold(lines, |mut lines| async move {
            let line = timeout(SILENCE, lines.next()).await.ok()??;
            Some((line, lines))
        });
        let (address, resource, is_lean) = (self.address.clone(), resource.clone(), self.is_lean);
        Ok(lines.map(move |line| {
            parse_line(&line.map_err(|error| Error::unreachable(&address, &error))?, &resource, is_lean)
        }))
    }

    /// Starts a request for a collection, and returns its body unread.
    async fn start(&self, mut request: http::Request<Vec<u8>>) -> Result<Body, Error> {
        request.headers_mut().insert(http::header::ACCEPT, http::HeaderValue::from_static(JSON));
        self.within(DEADLINE, self.open(request)).await?.map(|(_, body)| body)
    }
}

#[derive(Deserialize)]
struct Line<'a, T> {
    r#type: &'a str,
    object: T,
}

fn parse_line(line: &str, resource: &Resource, is_lean: bool) -> Result<Observed, Error> {
    let parsed = if is_lean {
        serde_json::from_str(line).map(|line: Line<Lean>| (line.r#type, line.object.0))
    } else {
        serde_json::from_str(line).map(|line: Line<Value>| (line.r#type, line.object))
    };
    let (change, object) = match parsed {
        Ok(parsed) => parsed,
        // Either the line is cut off, or only its object is at fault.
        Err(_) => {
            let line: Line<&RawValue> =
                serde_json::from_str(line).map_err(|_| Error::Unreachable("a watch broke off".into()))?;
            match parse_object(line.object.get().as_bytes(), resource, is_lean) {
                Err(named) if line.r#type != "DELETED" => ("BOOKMARK", named),
                Ok(object) | Err(object) => (line.r#type, object),
            }
        }
    };
    match change {
        "ADDED" | "MODIFIED" => Ok(Observed::Changed(object)),
        "DELETED" => Ok(Observed::Deleted(object)),
        "BOOKMARK" => Ok(Observed::Bookmark(object.meta("resourceVersion").to_owned())),
        _ => Err(Error::refused(410, object["message"].as_str().unwrap_or(object.kind()))),
    }
}

/// An object, or failing that only its name and version, so that one object cannot stop the rest of its kind.
fn parse_object(text: &[u8], resource: &Resource, is_lean: bool) -> Result<Value, Value> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Named {
        metadata: Option<Box<Named>>,
        namespace: String,
        name: String,
        resource_version: String,
    }
    let parse = |text: &[u8]| {
        if is_lean { serde_json::from_slice(text).map(|Lean(object)| object) } else { serde_json::from_slice(text) }
    };
    let mut parsed = parse(text).or_else(|_| {
        let Named { namespace, name, resource_version, .. } =
            *serde_json::from_slice::<Named>(text).ok().and_then(|object| object.metadata).unwrap_or_default();
        let (kind, cut) = (&resource.kind.kind, parse(&nesting::cut(text)));
        let problem = if cut.is_ok() { "is nested too deeply to be propagated" } else { "cannot be read" };
        tracing::warn!(namespace, name, "a {kind} {problem}");
        cut.map_err(
            |_| json!({"metadata": {"namespace": namespace, "name": name, "resourceVersion": resource_version}}),
        )
    });
    let (Ok(object) | Err(object)) = &mut parsed;
    json::set(object, &["apiVersion"], &*resource.kind.api_version);
    json::set(object, &["kind"], &*resource.kind.kind);
    parsed
}

#[cfg(test)]
pub(super) mod tests {
    use fleetwake_schemas::kind;

    use super::*;

    pub(in crate::api) fn works() -> Resource {
        Resource { kind: kind::WORK, plural: "works".into(), namespaced: true, has_status: true, can_watch: true }
    }

    #[test]
    fn watch_can_take_up_after_a_bookmark_as_after_a_change() {
        for change in ["ADDED", "MODIFIED", "DELETED", "BOOKMARK"] {
            let line = format!(r#"{{"type": "{change}", "object": {{"metadata": {{"resourceVersion": "7"}}}}}}"#);
            for is_lean in [false, true] {
                assert_eq!(parse_line(&line, &works(), is_lean).unwrap().version(), "7", "{change}");
            }
        }
    }

    #[test]
    fn object_that_the_parser_refuses_ends_no_watch_and_is_deleted_only_when_it_is() {
        let deep = format!("{}{}", "[".repeat(500), "]".repeat(500));
        for (spec, is_read) in [(deep.as_str(), true), (r#""\ud800""#, false), ("1e999", false)] {
            let object = format!(r#"{{"metadata": {{"name": "a", "resourceVersion": "7"}}, "spec": {spec}}}"#);
            let observe =
                |change| parse_line(&format!(r#"{{"type": "{change}", "object": {object}}}"#), &works(), true);
            let modified = observe("MODIFIED").unwrap();
            assert_eq!((modified.version(), matches!(modified, Observed::Changed(_))), ("7", is_read));
            assert!(!matches!(modified, Observed::Deleted(_)));
            let Ok(Observed::Deleted(gone)) = observe("DELETED") else { panic!("{spec}") };
            assert_eq!(Reference::of(&gone), Reference::new(&kind::WORK.api_version, "Work", "", "a"));
        }
    }
}
