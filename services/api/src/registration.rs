//! The API's place on the hub: what `init` installs, and the APIService that exists only while it can be served.
//!
//! While any APIService is unavailable, Kubernetes finishes deleting no namespace. So `init` does not create it: the
//! replicas do, and it is withdrawn when they stop or stay out of the hub's reach.

use std::{convert::Infallible, str::FromStr, time::Duration};

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use fleetwake_events::{Action, Precondition, Target, Write};
use fleetwake_json::{Value, json};
use fleetwake_runtime::api::{self, Api};
use fleetwake_schemas::{Kind, json::Untyped, kind, names};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::model::{GROUP, ROOT, VERSION};

/// The hub namespace of the Secret. Nothing in it is ever propagated.
const NAMESPACE: &str = "karmada-system";
const NAME: &str = "fleetwake-api";
const RBAC: &str = "rbac.authorization.k8s.io/v1";
/// How often a replica checks its registration and certificates.
pub(crate) const CHECK_EVERY: Duration = Duration::from_secs(5);
/// How long a replica waits before it undoes a withdrawal. It runs, so the hub probably has no way to it.
pub(crate) const RETRY_AFTER_WITHDRAWAL: Duration = Duration::from_secs(300);
const GUARD_EVERY: Duration = Duration::from_secs(10);
/// The APIService is withdrawn at this many failed looks in a row, which a restart of a replica stays below.
const GUARD_PATIENCE: u32 = 3;

/// Where the hub reaches the replicas.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Address {
    /// A Service of the hub's own cluster.
    Service {
        namespace: String,
        name: String,
        port: u16,
    },
    Host {
        host: String,
        port: u16,
    },
}

impl FromStr for Address {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let expected = "expected HOST:PORT, or NAMESPACE/SERVICE:PORT for a Service of the hub";
        let (place, port) = text.rsplit_once(':').context(expected)?;
        let port = port.parse().ok().filter(|port| *port > 0).context(expected)?;
        ensure!(place.splitn(2, '/').all(names::is_object_name), expected);
        Ok(match place.split_once('/') {
            Some((namespace, name)) => Self::Service { namespace: namespace.into(), name: name.into(), port },
            None => Self::Host { host: place.into(), port },
        })
    }
}

impl Address {
    /// The namespace, name and port of the Service that the APIService names.
    fn service(&self) -> (&str, &str, u16) {
        match self {
            Self::Service { namespace, name, port } => (namespace, name, *port),
            Self::Host { port, .. } => (NAMESPACE, NAME, *port),
        }
    }
}

/// What `init` has stored for the replicas.
#[derive(Clone, PartialEq)]
pub struct Wiring {
    pub address: Address,
    /// As PEM. It is self-signed, and the APIService trusts nothing else.
    pub(crate) certificate: String,
    pub(crate) key: String,
}

impl Wiring {
    /// `None` if `init` has not set the API up.
    pub async fn read(hub: &Api) -> Result<Option<Self>, api::Error> {
        let secret = hub.get(&Target::hub(kind::SECRET, NAMESPACE, NAME)).await?.unwrap_or_default();
        let field = |name: &str| String::from_utf8(STANDARD.decode(secret["data"][name].as_str()?).ok()?).ok();
        let address = field("address").and_then(|json| serde_json::from_str(&json).ok());
        let parts = address.zip(field("tls.crt")).zip(field("tls.key"));
        Ok(parts.map(|((address, certificate), key)| Self { address, certificate, key }))
    }
}

fn object(api_version: &str, kind: &str, namespace: &str, name: &str, mut fields: Value) -> Value {
    (fields["apiVersion"], fields["kind"]) = (api_version.into(), kind.into());
    fields["metadata"]["name"] = name.into();
    if !namespace.is_empty() {
        fields["metadata"]["namespace"] = namespace.into();
    }
    fields
}

/// The role that `view` takes in, and through it `edit` and `admin`. It opens the API, and shows nothing by itself.
fn role() -> Value {
    let labels: fleetwake_json::Map = ["view", "edit", "admin"]
        .iter()
        .map(|role| (format!("rbac.authorization.k8s.io/aggregate-to-{role}"), "true".into()))
        .collect();
    let rules = json!([{"apiGroups": [GROUP], "resources": ["*"], "verbs": ["get", "list", "watch"]}]);
    object(RBAC, "ClusterRole", "", "fleetwake-view", json!({"metadata": {"labels": labels}, "rules": rules}))
}

async fn apply(hub: &Api, object: &Value) -> Result<(), api::Error> {
    hub.send(&Write { action: Action::Apply(object.clone()), ..Write::create(object, "") }).await.map(drop)
}

/// Installs the role, the way to the replicas and their certificate. A certificate that fits is kept.
pub async fn install(hub: &Api, address: &Address) -> Result<()> {
    let mut objects = vec![role()];
    if hub.get(&Target::hub(kind::NAMESPACE, "", NAMESPACE)).await?.is_none() {
        objects.push(object("v1", "Namespace", "", NAMESPACE, json!({})));
    }
    if let Address::Host { host, .. } = address {
        let spec = json!({"spec": {"type": "ExternalName", "externalName": host}});
        objects.push(object("v1", "Service", NAMESPACE, NAME, spec));
    }
    if Wiring::read(hub).await?.is_none_or(|wiring| wiring.address != *address) {
        // The hub asks for the Service's name, wherever that leads.
        let (namespace, name, _) = address.service();
        let made = rcgen::generate_simple_self_signed([format!("{name}.{namespace}.svc")])?;
        let [address, certificate, key] =
            [json!(address).to_string(), made.cert.pem(), made.signing_key.serialize_pem()]
                .map(|text| STANDARD.encode(text));
        let data =
            json!({"type": "kubernetes.io/tls", "data": {"address": address, "tls.crt": certificate, "tls.key": key}});
        objects.push(object("v1", "Secret", NAMESPACE, NAME, data));
    }
    for object in &objects {
        apply(hub, object).await.with_context(|| format!("cannot install the {}", Target::of(object)))?;
    }
    Ok(())
}

fn api_service() -> Target {
    Target::hub(Kind::new("apiregistration.k8s.io/v1", "APIService"), "", &format!("{VERSION}.{GROUP}"))
}

/// The APIService, if there is one.
pub(crate) async fn read(hub: &Api) -> Result<Option<Value>, api::Error> {
    hub.get(&api_service()).await
}

pub(crate) fn is_unavailable(api_service: &Value) -> bool {
    api_service["status"]["conditions"].items().iter().any(|it| it["type"] == "Available" && it["status"] != "True")
}

/// Creates the APIService, or corrects the `stored` one.
pub(crate) async fn register(hub: &Api, wiring: &Wiring, stored: Option<&Value>) -> Result<(), api::Error> {
    let (namespace, name, port) = wiring.address.service();
    let spec = json!({
        "group": GROUP, "version": VERSION, "groupPriorityMinimum": 100, "versionPriority": 15,
        "service": {"namespace": namespace, "name": name, "port": port},
        "caBundle": STANDARD.encode(&wiring.certificate),
    });
    if stored.is_some_and(|stored| stored["spec"] == spec) {
        return Ok(());
    }
    let target = api_service();
    let mut wanted = object(&target.kind.api_version, &target.kind.kind, "", &target.name, json!({"spec": spec}));
    // The chart's role has the Service's name. As the owner, it takes the APIService along at `helm uninstall`.
    if let Ok(Some(role)) = hub.get(&Target::hub(Kind::new(RBAC, "ClusterRole"), "", name)).await {
        wanted["metadata"]["ownerReferences"] =
            json!([{"apiVersion": RBAC, "kind": "ClusterRole", "name": name, "uid": role.meta("uid")}]);
    }
    apply(hub, &wanted).await?;
    tracing::info!("registered {GROUP} with the hub");
    Ok(())
}

/// Deletes the APIService if it passes the test. A replica that runs creates it again.
async fn withdraw(hub: &Api, test: fn(&Value) -> bool) -> Result<bool, api::Error> {
    let Some(stored) = read(hub).await?.filter(test) else { return Ok(false) };
    hub.send(&Write::delete(&stored, Precondition::Version, "nothing serves it")).await.map(|_| true)
}

/// For a replica that has stopped listening: withdraws the APIService unless the hub still reaches another.
pub(crate) async fn withdraw_unless_served(hub: &Api) -> Result<bool, api::Error> {
    for _ in 0..GUARD_PATIENCE {
        // The hub needs a moment to give up its connections to this replica.
        sleep(Duration::from_millis(200)).await;
        if hub.fetch(ROOT).await.is_ok_and(|answer| answer.status().is_success()) {
            return Ok(false);
        }
    }
    withdraw(hub, |_| true).await
}

/// Withdraws the APIService when the hub has not reached a replica for half a minute. Every watcher runs this.
pub async fn guard(hub: Api) -> Infallible {
    let mut failures = 0;
    loop {
        sleep(GUARD_EVERY).await;
        let is_down = hub.fetch(ROOT).await.is_ok_and(|answer| answer.status() == StatusCode::SERVICE_UNAVAILABLE);
        failures = if is_down { failures + 1 } else { 0 };
        if failures >= GUARD_PATIENCE {
            match withdraw(&hub, is_unavailable).await {
                Ok(true) => tracing::warn!(
                    "the hub cannot reach the api service; withdrew {GROUP}, so that namespaces can be deleted"
                ),
                Ok(false) => {}
                Err(error) => tracing::warn!("cannot withdraw {GROUP}, which is unavailable: {error}"),
            }
            failures = 0;
        }
    }
}
