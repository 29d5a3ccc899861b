//! A simulated API server: discovery, and reading, watching and writing objects, over plain HTTP on loopback.
//!
//! It has no admission, no validation, no defaults and no deletion. A request that it cannot serve fails the run.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use axum::{
    Router,
    body::{Body, Bytes},
    extract::State,
    response::{IntoResponse, Response},
    serve::ListenerExt,
};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{Kind, crd, json::Untyped, kind};
use futures::{StreamExt, stream};
use http::{Method, StatusCode, header, request::Parts};
use parking_lot::Mutex;
use tokio::{net::TcpListener, task::JoinSet};

use super::store::{Change, Collection, Name, parse};

pub const DEPLOYMENT: Kind = Kind::known("apps/v1", "Deployment");
pub const CONFIG_MAP: Kind = Kind::known("v1", "ConfigMap");
pub const NODE: Kind = Kind::known("v1", "Node");

/// With the kinds that matter, these bring a member's discovery to the size of a bare Kubernetes: 20 groups of 3 kinds.
const OTHER_KINDS: (usize, usize) = (20, 3);
const VERBS: [&str; 5] = ["get", "list", "watch", "create", "patch"];
const ETAG: &str = "\"1\"";
const BOOKMARK_EVERY: Duration = Duration::from_secs(60);

/// One API server.
pub struct Server {
    pub url: String,
    /// The UID of its `kube-system`.
    pub identity: String,
    collections: Vec<Collection>,
    pub writes: AtomicUsize,
    is_down: AtomicBool,
    unexpected: Mutex<BTreeSet<String>>,
}

impl Server {
    /// Starts a hub, with Fleetwake's kinds. It runs as long as `tasks` do.
    pub async fn hub(tasks: &mut JoinSet<()>) -> Result<Arc<Self>> {
        let own = crd::installed().into_iter().map(|definition| {
            let (spec, text) = (&definition["spec"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
            let version = format!("{}/{}", text(&spec["group"]), text(&spec["versions"][0]["name"]));
            let kind = Kind::new(&version, spec["names"].kind());
            Collection::new(kind, &text(&spec["names"]["plural"]), spec["scope"] == "Namespaced")
        });
        Self::start("hub", own.collect(), tasks).await
    }

    /// Starts a member. Each Deployment that it gets turns ready in one more write.
    pub async fn member(name: &str, tasks: &mut JoinSet<()>) -> Result<Arc<Self>> {
        let other = |number: usize| {
            let kind = Kind::new(&format!("group{}.k8s.io/v1", number / OTHER_KINDS.1), &format!("Other{number}"));
            Collection::new(kind, &format!("others{number}"), true)
        };
        Self::start(name, (0..OTHER_KINDS.0 * OTHER_KINDS.1).map(other).collect(), tasks).await
    }

    async fn start(name: &str, more: Vec<Collection>, tasks: &mut JoinSet<()>) -> Result<Arc<Self>> {
        let built_in = [
            (DEPLOYMENT, "deployments", true),
            (CONFIG_MAP, "configmaps", true),
            (kind::SECRET, "secrets", true),
            (kind::NAMESPACE, "namespaces", false),
            (NODE, "nodes", false),
            (Kind::known("v1", "Pod"), "pods", true),
            (Kind::known("v1", "Event"), "events", true),
            (Kind::known("v1", "ResourceQuota"), "resourcequotas", true),
            (Kind::known("coordination.k8s.io/v1", "Lease"), "leases", true),
            (kind::PRIORITY_CLASS, "priorityclasses", false),
            (kind::CRD, "customresourcedefinitions", false),
        ];
        let built_in = built_in.map(|(kind, plural, is_namespaced)| Collection::new(kind, plural, is_namespaced));
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let server = Arc::new(Self {
            url: format!("http://{}", listener.local_addr()?),
            identity: format!("simulated-{name}"),
            collections: built_in.into_iter().chain(more).collect(),
            writes: AtomicUsize::default(),
            is_down: AtomicBool::default(),
            unexpected: Mutex::default(),
        });
        let (router, marked) = (Router::new().fallback(handle).with_state(Arc::clone(&server)), Arc::clone(&server));
        let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
        tasks.spawn(async move { drop(axum::serve(listener, router).await) });
        tasks.spawn(async move {
            loop {
                tokio::time::sleep(BOOKMARK_EVERY).await;
                marked.collections.iter().for_each(Collection::bookmark);
            }
        });
        Ok(server)
    }

    /// The objects of a kind that it serves.
    pub fn of(&self, kind: &Kind) -> &Collection {
        self.collections.iter().find(|it| it.kind == *kind).unwrap_or_else(|| panic!("{kind} is not simulated"))
    }

    /// Creates an object, as a user would.
    pub fn create(&self, object: Value) -> Result<()> {
        let created = self.of(&Kind::of(&object)).write(None, Change::Create(object));
        created.map(drop).map_err(|code| anyhow::anyhow!("a simulated server answered {code}"))
    }

    /// Ends its watches, and answers 503 from now on.
    pub fn fail(&self) {
        self.is_down.store(true, Relaxed);
        self.collections.iter().for_each(Collection::end_watches);
    }

    /// The requests that only a real server could have served.
    pub fn faults(&self) -> Vec<String> {
        self.unexpected.lock().iter().map(|request| format!("{request} is not simulated")).collect()
    }

    fn answer(&self, request: &Parts, body: &[u8]) -> Result<Response, StatusCode> {
        let segments: Vec<_> = request.uri.path().split('/').skip(1).collect();
        let text = |value: Value| Ok(value.to_string().into_response());
        let (version, rest) = match segments[..] {
            _ if self.is_down.load(Relaxed) => return Err(StatusCode::SERVICE_UNAVAILABLE),
            ["readyz"] => return Ok("ok".into_response()),
            ["version"] => return text(json!({"gitVersion": "v1.34.0-simulated"})),
            ["api" | "apis"] if request.headers.contains_key(header::IF_NONE_MATCH) => {
                return Ok(StatusCode::NOT_MODIFIED.into_response());
            }
            [root @ ("api" | "apis")] => {
                return Ok(([(header::ETAG, ETAG)], self.groups(root == "api").to_string()).into_response());
            }
            ["apis", group] => {
                let known = self.collections.iter().find(|it| it.kind.group() == group).ok_or(StatusCode::NOT_FOUND)?;
                let version = json!({"groupVersion": known.kind.api_version, "version": known.kind.version()});
                return text(json!({"name": group, "versions": [version], "preferredVersion": version}));
            }
            ["api", "v1", "namespaces", "kube-system"] => return text(json!({"metadata": {"uid": self.identity}})),
            ["api", version, ref rest @ ..] => (version.to_owned(), rest),
            ["apis", group, version, ref rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return Err(StatusCode::NOT_IMPLEMENTED),
        };
        let mut served = self.collections.iter().filter(|it| it.kind.api_version == version).peekable();
        served.peek().ok_or(StatusCode::NOT_FOUND)?;
        let (namespace, plural, rest) = match rest {
            [] => {
                let resources: Vec<_> = served.flat_map(resources).collect();
                return text(json!({"groupVersion": version, "resources": resources}));
            }
            ["namespaces", namespace, plural, rest @ ..] if *plural != "status" => (*namespace, plural, rest),
            [plural, rest @ ..] => ("", plural, rest),
        };
        let objects = served.find(|it| it.plural == *plural).ok_or(StatusCode::NOT_IMPLEMENTED)?;
        let name = rest.first().map(|name| (namespace.to_owned(), (*name).to_owned()));
        let is_apply = request.headers.get(header::CONTENT_TYPE).is_some_and(|it| it == "application/apply-patch+yaml");
        let change = match (&request.method, &name, rest.len()) {
            (&Method::GET, Some(name), 1) => {
                return Ok(objects.get(name).ok_or(StatusCode::NOT_FOUND)?.into_response());
            }
            (&Method::GET, None, _) if namespace.is_empty() => return Ok(follow(objects, request)),
            (&Method::POST, None, _) => Change::Create(parse(body)),
            (&Method::PATCH, _, 1) if is_apply => Change::Apply(parse(body)),
            (&Method::PATCH, _, 1) => Change::Patch(parse(body)),
            (&Method::PATCH, _, 2) => Change::PatchStatus(parse(body)),
            (&Method::PUT, _, 2) => Change::PutStatus(parse(body)),
            _ => return Err(StatusCode::NOT_IMPLEMENTED),
        };
        self.writes.fetch_add(1, Relaxed);
        let written = objects.write(name.clone(), change)?;
        if is_apply && objects.kind == DEPLOYMENT {
            report_ready(objects, name, &parse(&written))?;
        }
        Ok(written.into_response())
    }

    /// Aggregated discovery, of the core group or of all others.
    fn groups(&self, is_core: bool) -> Value {
        let mut groups = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for Collection { kind, plural, .. } in
            self.collections.iter().filter(|it| it.kind.group().is_empty() == is_core)
        {
            let resource = json!({"resource": plural, "responseKind": {"kind": kind.kind}, "verbs": VERBS});
            groups.entry(kind.group()).or_default().entry(kind.version()).or_default().push(resource);
        }
        let items = groups.into_iter().map(|(group, versions)| {
            let versions = versions.into_iter().map(|(version, all)| json!({"version": version, "resources": all}));
            json!({"metadata": {"name": group}, "versions": versions.collect::<Value>()})
        });
        json!({"items": items.collect::<Value>()})
    }
}

fn resources(of: &Collection) -> [Value; 2] {
    [of.plural.clone(), format!("{}/status", of.plural)].map(|name| {
        json!({"name": name, "singularName": "", "kind": of.kind.kind, "namespaced": of.is_namespaced, "verbs": VERBS})
    })
}

/// A list or a watch. Selectors are not needed, since a simulated member holds nothing but copies.
fn follow(objects: &Collection, request: &Parts) -> Response {
    let query: HashMap<_, _> = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes()).collect();
    let number = |name: &str| query.get(name).and_then(|text| text.parse::<u64>().ok());
    if !query.contains_key("watch") {
        let limit = number("limit").map_or(usize::MAX, |limit| limit as usize);
        return objects.page(limit, query.get("continue").map_or("", |token| token)).into_response();
    }
    let lines = stream::unfold(objects.watch(number("resourceVersion").unwrap_or(0)), async |mut watch| {
        let mut lines = Vec::new();
        (watch.recv_many(&mut lines, 64).await > 0).then(|| (Ok::<_, Infallible>(lines.concat()), watch))
    });
    let end = tokio::time::sleep(Duration::from_secs(number("timeoutSeconds").unwrap_or(3600)));
    Body::from_stream(lines.take_until(end)).into_response()
}

fn report_ready(deployments: &Collection, name: Option<Name>, deployment: &Value) -> Result<Bytes, StatusCode> {
    let count = &deployment["spec"]["replicas"];
    let status = json!({
        "observedGeneration": deployment.generation(),
        "replicas": count, "updatedReplicas": count, "readyReplicas": count, "availableReplicas": count,
    });
    deployments.write(name, Change::PatchStatus(json!({"status": status})))
}

async fn handle(State(server): State<Arc<Server>>, request: Parts, body: Bytes) -> Response {
    server.answer(&request, &body).unwrap_or_else(|code| {
        if code == StatusCode::NOT_IMPLEMENTED {
            server.unexpected.lock().insert(format!("{} {}", request.method, request.uri.path()));
        }
        let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
        let name = request.uri.path().trim_end_matches("/status").rsplit('/').next();
        let status = json!({
            "kind": "Status", "status": "Failure", "code": code.as_u16(), "reason": reason, "message": reason,
            "details": {"name": name},
        });
        (code, status.to_string()).into_response()
    })
}
