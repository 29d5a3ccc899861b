//! A small Kubernetes client for untyped JSON objects.

use std::{collections::HashMap, sync::Arc};

use fleetwake_json::{Value, json};
use fleetwake_schemas::json::Untyped;
use futures::{AsyncBufReadExt, StreamExt, stream::BoxStream};
use http::{Method, Request, header::CONTENT_TYPE};
use parking_lot::Mutex;
use tokio::runtime::{self, Handle};

use crate::RequestCounts;

const JSON: &str = "application/json";

type Result<T> = std::result::Result<T, ApiError>;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{request} was answered with {code}: {message}")]
    Refused { request: String, code: u16, message: String },
    /// HTTP clients keep the useful words, such as "Connection refused", at the bottom of their errors.
    #[error("{request} got no answer: {}", cause.root_cause())]
    Unanswered { request: String, cause: anyhow::Error },
    #[error("the server has no kind {kind} in {api_version}")]
    UnknownKind { api_version: String, kind: String },
    #[error("the object has no {0}")]
    Incomplete(&'static str),
    #[error("not a valid request: {0}")]
    Request(#[from] http::Error),
    #[error("the answer is not JSON: {0}")]
    Answer(#[from] serde_json::Error),
}

impl ApiError {
    /// The HTTP status, if the server refused the request.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    fn from_kube(request: String, error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused { request, code: status.code, message: status.message },
            other => Self::Unanswered { request, cause: other.into() },
        }
    }
}

#[derive(Clone, Debug)]
pub struct WatchEvent {
    pub is_deleted: bool,
    /// The object afterwards, or as it last was.
    pub object: Value,
}

/// The least that names an object. An empty `namespace` is left out.
pub fn object(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
    if !namespace.is_empty() {
        object["metadata"]["namespace"] = namespace.into();
    }
    object
}

/// Whether the object's status has this condition, with the status `True`.
pub fn has_condition(object: &Value, condition: &str) -> bool {
    object["status"]["conditions"].items().iter().any(|found| found["type"] == condition && found["status"] == "True")
}

/// A client for one cluster; clones share connections. Methods that take an object find it by its `apiVersion`,
/// `kind`, name and namespace (`default` when it has none). No request is retried.
#[derive(Clone)]
pub struct Api {
    config: Arc<kube::Config>,
    /// Connections die with the runtime that opened them, and each test has a runtime of its own.
    clients: Arc<Mutex<HashMap<runtime::Id, kube::Client>>>,
    resources: Arc<Mutex<HashMap<(String, String), Resource>>>,
}

struct Resource {
    plural: String,
    namespaced: bool,
}

impl Api {
    pub fn new(config: kube::Config) -> Self {
        Self { config: Arc::new(config), clients: Arc::default(), resources: Arc::default() }
    }

    /// The underlying client, for the current runtime.
    pub async fn client(&self) -> Result<kube::Client> {
        let (mut clients, runtime) = (self.clients.lock(), Handle::current().id());
        if let Some(client) = clients.get(&runtime) {
            return Ok(client.clone());
        }
        crate::select_tls_provider();
        let client = kube::Client::try_from(kube::Config::clone(&self.config))
            .map_err(|error| ApiError::from_kube(self.config.cluster_url.to_string(), error))?;
        clients.insert(runtime, client.clone());
        Ok(client)
    }

    /// Sends any request, with a content type and a body if given, and returns the answer's text.
    pub async fn raw(&self, method: Method, path: &str, body: Option<(&str, &Value)>) -> Result<String> {
        let (name, request) = (format!("{method} {path}"), Request::builder().method(method).uri(path));
        let request = match body {
            Some((content_type, body)) => request.header(CONTENT_TYPE, content_type).body(serde_json::to_vec(body)?)?,
            None => request.body(Vec::new())?,
        };
        self.client().await?.request_text(request).await.map_err(|error| ApiError::from_kube(name, error))
    }

    /// Like [`raw`](Self::raw), for an answer in JSON.
    pub async fn call(&self, method: Method, path: &str, body: Option<(&str, &Value)>) -> Result<Value> {
        Ok(serde_json::from_str(&self.raw(method, path, body).await?)?)
    }

    /// The path of a kind's objects in one namespace, or in all when `namespace` is empty.
    pub async fn collection_path(&self, api_version: &str, kind: &str, namespace: &str) -> Result<String> {
        let root = format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" });
        let key = (api_version.to_owned(), kind.to_owned());
        if !self.resources.lock().contains_key(&key) {
            self.discover(&root, api_version).await?;
        }
        match self.resources.lock().get(&key) {
            Some(Resource { plural, namespaced: true }) if !namespace.is_empty() => {
                Ok(format!("{root}/namespaces/{namespace}/{plural}"))
            }
            Some(Resource { plural, .. }) => Ok(format!("{root}/{plural}")),
            None => Err(ApiError::UnknownKind { api_version: key.0, kind: key.1 }),
        }
    }

    async fn discover(&self, root: &str, api_version: &str) -> Result<()> {
        let listing = found(self.call(Method::GET, root, None).await)?.unwrap_or_default();
        for entry in listing["resources"].items() {
            if let (Some(plural), Some(kind)) = (entry["name"].as_str(), entry["kind"].as_str())
                && !plural.contains('/')
            {
                let resource = Resource { plural: plural.to_owned(), namespaced: entry["namespaced"] == true };
                self.resources.lock().insert((api_version.to_owned(), kind.to_owned()), resource);
            }
        }
        Ok(())
    }

    async fn collection_of(&self, object: &Value) -> Result<String> {
        let field = |name| object[name].as_str().ok_or(ApiError::Incomplete(name));
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
        self.collection_path(field("apiVersion")?, field("kind")?, namespace).await
    }

    pub async fn path_of(&self, object: &Value) -> Result<String> {
        let name = object["metadata"]["name"].as_str().ok_or(ApiError::Incomplete("metadata.name"))?;
        // RBAC objects may be called nearly anything.
        let escape = |byte: u8| match byte {
            b'-' | b'.' | b':' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
            _ => format!("%{byte:02X}"),
        };
        Ok(format!("{}/{}", self.collection_of(object).await?, name.bytes().map(escape).collect::<String>()))
    }

    /// The object as stored, or `None`.
    pub async fn get(&self, object: &Value) -> Result<Option<Value>> {
        found(self.call(Method::GET, &self.path_of(object).await?, None).await)
    }

    /// A kind's objects in one namespace, or in all when `namespace` is empty.
    pub async fn list(&self, api_version: &str, kind: &str, namespace: &str) -> Result<Vec<Value>> {
        let mut list = self.call(Method::GET, &self.collection_path(api_version, kind, namespace).await?, None).await?;
        let mut items = list.get_mut("items").and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default();
        for item in items.iter_mut().filter_map(Value::as_object_mut) {
            item.extend([("apiVersion".to_owned(), api_version.into()), ("kind".to_owned(), kind.into())]);
        }
        Ok(items)
    }

    pub async fn create(&self, object: &Value) -> Result<Value> {
        self.call(Method::POST, &self.collection_of(object).await?, Some((JSON, object))).await
    }

    /// Applies the object on the server, with force, as the field manager `sandbox`.
    pub async fn apply(&self, object: &Value) -> Result<Value> {
        let path = self.path_of(object).await? + "?fieldManager=sandbox&force=true";
        self.call(Method::PATCH, &path, Some(("application/apply-patch+yaml", object))).await
    }

    /// Sends a JSON merge patch.
    pub async fn patch(&self, object: &Value, patch: &Value) -> Result<Value> {
        self.merge(&self.path_of(object).await?, patch).await
    }

    /// Sends a JSON merge patch to a subresource, such as `status` or `scale`.
    pub async fn patch_subresource(&self, object: &Value, subresource: &str, patch: &Value) -> Result<Value> {
        self.merge(&format!("{}/{subresource}", self.path_of(object).await?), patch).await
    }

    async fn merge(&self, path: &str, patch: &Value) -> Result<Value> {
        self.call(Method::PATCH, &format!("{path}?fieldManager=sandbox"), Some(("application/merge-patch+json", patch)))
            .await
    }

    /// Asks for the object's deletion, and tells whether it was there.
    pub async fn delete(&self, object: &Value) -> Result<bool> {
        Ok(found(self.raw(Method::DELETE, &self.path_of(object).await?, None).await)?.is_some())
    }

    /// Yields each present object of a kind (in all namespaces when `namespace` is empty), then every change, until the
    /// server ends the watch or goes away.
    pub async fn watch(
        &self,
        api_version: &str,
        kind: &str,
        namespace: &str,
    ) -> Result<BoxStream<'static, Result<WatchEvent>>> {
        let path = self.collection_path(api_version, kind, namespace).await? + "?watch=true&timeoutSeconds=86400";
        let (name, request) = (format!("GET {path}"), Request::get(path).body(Vec::new())?);
        let opened = self.client().await?.request_stream(request).await;
        let body = opened.map_err(|error| ApiError::from_kube(name.clone(), error))?;
        let events = body.lines().map(move |line| match line {
            Ok(line) => watch_event(&name, &line),
            Err(error) => Err(ApiError::Unanswered { request: name.clone(), cause: error.into() }),
        });
        Ok(events.boxed())
    }

    pub async fn ensure_namespace(&self, name: &str) -> Result<()> {
        self.apply(&object("v1", "Namespace", "", name)).await.map(drop)
    }

    /// A token for an existing ServiceAccount, good for a day.
    pub async fn service_account_token(&self, namespace: &str, name: &str) -> Result<String> {
        let path = self.path_of(&object("v1", "ServiceAccount", namespace, name)).await? + "/token";
        let request = json!({"spec": {"expirationSeconds": 86400}});
        let answer = self.call(Method::POST, &path, Some((JSON, &request))).await?;
        answer["status"]["token"].as_str().map(str::to_owned).ok_or(ApiError::Incomplete("status.token"))
    }

    /// Requests for resources since the server started, from anyone, by its own metrics.
    pub async fn requests(&self) -> Result<RequestCounts> {
        Ok(RequestCounts::parse(&self.raw(Method::GET, "/metrics", None).await?))
    }

    /// Short for [`requests`](Self::requests), then [`RequestCounts::writes`].
    pub async fn writes(&self) -> Result<RequestCounts> {
        Ok(self.requests().await?.writes())
    }
}

fn found<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.code() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

fn watch_event(request: &str, line: &str) -> Result<WatchEvent> {
    let mut event: Value = serde_json::from_str(line)?;
    let object = event.get_mut("object").map(Value::take).unwrap_or_default();
    if let Some(change @ ("ADDED" | "MODIFIED" | "DELETED")) = event["type"].as_str() {
        return Ok(WatchEvent { is_deleted: change == "DELETED", object });
    }
    let code = object["code"].as_u64().and_then(|code| code.try_into().ok()).unwrap_or(500);
    let message = object["message"].as_str().unwrap_or_default().to_owned();
    Err(ApiError::Refused { request: request.to_owned(), code, message })
}
