//! What `join` leaves on a member and on the hub, under Karmada's names, and `unjoin` takes away again.

pub mod agent;

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use fleetwake_events::{Action, Precondition, Target, Write};
use fleetwake_json::{Value, json};
use fleetwake_runtime::{
    api::{self, Api},
    members::{entry, identity},
};
use fleetwake_schemas::{
    Cluster, Kind,
    json::{self, Untyped},
    keys::{CLUSTER_NAMESPACE, label},
    kind,
};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

const RBAC: &str = "rbac.authorization.k8s.io";
const RBAC_V1: &str = "rbac.authorization.k8s.io/v1";
/// What a TokenRequest asks for. The member may grant less.
const TOKEN_SECONDS: u32 = 365 * 24 * 3600;

/// A bearer token for a member. It has no `Debug`, so that it cannot be printed by accident.
pub struct Token {
    pub secret: String,
    /// When it stops working, if ever.
    pub expires: Option<String>,
}

/// The objects that give the hub access to one member.
pub struct Enrollment {
    account: Value,
    token_secret: Value,
    role: Value,
    role_binding: Value,
}

impl Enrollment {
    /// The objects for the Cluster with this name.
    pub fn of(cluster: &str) -> Self {
        let (account, role) = (format!("karmada-{cluster}"), format!("karmada-controller-manager:karmada-{cluster}"));
        let [role, role_binding] = full_access(&role, &account);
        let mut all = Self {
            account: system_object("v1", "ServiceAccount", CLUSTER_NAMESPACE, &account),
            token_secret: system_object("v1", "Secret", CLUSTER_NAMESPACE, &account),
            role,
            role_binding,
        };
        all.token_secret["type"] = json!("kubernetes.io/service-account-token");
        all.token_secret["metadata"]["annotations"] = json!({"kubernetes.io/service-account.name": account});
        all
    }

    /// All of them but their namespace, in the order of their creation.
    pub fn objects(&self) -> Vec<&Value> {
        vec![&self.account, &self.token_secret, &self.role, &self.role_binding]
    }

    /// Creates them on the member, and returns a token: its token controller's if that comes within `patience`.
    pub async fn grant(&self, member: &Api, patience: Duration) -> Result<Token> {
        ensure_namespace(member).await?;
        for object in self.objects() {
            apply(member, object).await?;
        }
        let deadline = Instant::now() + patience;
        loop {
            let stored = member.get(&Target::of(&self.token_secret)).await?.unwrap_or_default();
            if let Some(secret) = entry(&stored, "token") {
                return Ok(Token { secret, expires: None });
            } else if Instant::now() >= deadline {
                return self.request_token(member).await;
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn request_token(&self, member: &Api) -> Result<Token> {
        let path =
            format!("/api/v1/namespaces/{CLUSTER_NAMESPACE}/serviceaccounts/{}/token", self.account.meta("name"));
        let answer = member.post(&path, &json!({"spec": {"expirationSeconds": TOKEN_SECONDS}})).await;
        let answer = answer.context("the member has no token controller, and a TokenRequest failed")?;
        let text = |field: &str| answer["status"][field].as_str().map(str::to_owned);
        let secret = text("token").context("the member answered a TokenRequest without a token")?;
        Ok(Token { secret, expires: text("expirationTimestamp") })
    }
}

/// A ClusterRole that allows everything, and its binding to a ServiceAccount.
fn full_access(name: &str, account: &str) -> [Value; 2] {
    let [mut role, mut binding] =
        ["ClusterRole", "ClusterRoleBinding"].map(|kind| system_object(RBAC_V1, kind, "", name));
    role["rules"] = json!([
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]},
        {"nonResourceURLs": ["*"], "verbs": ["get"]},
    ]);
    binding["roleRef"] = json!({"apiGroup": RBAC, "kind": "ClusterRole", "name": name});
    binding["subjects"] = json!([{"kind": "ServiceAccount", "namespace": CLUSTER_NAMESPACE, "name": account}]);
    [role, binding]
}

/// Deletes from a member what `join` made there. Their namespace stays, since it may hold another hub's.
pub async fn revoke(member: &Api, objects: &[&Value]) -> Result<()> {
    for object in objects.iter().rev() {
        delete(member, object).await?;
    }
    Ok(())
}

/// The command that does the same by hand.
pub fn revoke_command(objects: &[&Value]) -> String {
    let names: Vec<_> = objects.iter().map(|it| format!("{}/{}", it.kind().to_lowercase(), it.meta("name"))).collect();
    format!("kubectl -n {CLUSTER_NAMESPACE} delete --ignore-not-found {}", names.join(" "))
}

/// Texts as the `data` of a Secret.
pub fn secret_data(entries: &BTreeMap<String, String>) -> Value {
    entries.iter().map(|(key, text)| (key.clone(), STANDARD.encode(text))).collect()
}

/// The hub's Secret for a member's credentials, with no data yet.
///
/// It has no owner: after a restore gives the Cluster a new UID, the garbage collector would delete it.
pub fn hub_secret(cluster: &str) -> Value {
    system_object("v1", "Secret", CLUSTER_NAMESPACE, cluster)
}

/// Whether a Cluster takes its credentials from this Secret.
pub fn uses_secret(cluster: &Cluster, secret: &Value) -> bool {
    let named = cluster.spec.secret_ref.as_ref();
    named.is_some_and(|named| named.namespace == secret.meta("namespace") && named.name == secret.meta("name"))
}

pub async fn clusters(hub: &Api) -> Result<Vec<Cluster>> {
    let served = hub.resource(&kind::CLUSTER).await?;
    served.with_context(|| format!("the hub at {} does not serve Clusters; run `fleetwake init`", hub.address()))?;
    let read = |object: &Value| {
        Cluster::deserialize(object).with_context(|| format!("cannot read the Cluster {}", object.meta("name")))
    };
    hub.list(&kind::CLUSTER, "").await.context("cannot list the hub's Clusters")?.iter().map(read).collect()
}

/// Whether a Cluster is that of the member with this identity, which is at this address.
pub fn is_for(cluster: &Cluster, id: &str, address: &str) -> bool {
    // A Cluster that was made by hand may have no id, or an id that is not a UID.
    let is_uid = cluster.spec.id.len() == 36 && cluster.spec.id.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    let is_at_address = cluster.spec.api_endpoint.trim_end_matches('/') == address;
    cluster.spec.id == id || identity::recorded(cluster).map_or(!is_uid && is_at_address, |known| known == id)
}

/// Creates the namespace for accounts or credentials, unless it is there.
pub async fn ensure_namespace(api: &Api) -> Result<()> {
    let namespace = namespace();
    if api.get(&Target::of(&namespace)).await?.is_some() {
        return Ok(());
    }
    apply(api, &namespace).await
}

fn namespace() -> Value {
    system_object("v1", "Namespace", "", CLUSTER_NAMESPACE)
}

pub async fn apply(api: &Api, object: &Value) -> Result<()> {
    let write = Write { action: Action::Apply(object.clone()), ..Write::create(object, "") };
    api.send(&write).await.map(drop).with_context(|| format!("cannot write {} at {}", write.target, api.address()))
}

/// Deletes an object, if it is still there.
pub async fn delete(api: &Api, object: &Value) -> Result<()> {
    send_unless_gone(api, &Write::delete(object, Precondition::Uid, "")).await
}

/// Sends a write for which a missing object is as good as success.
pub async fn send_unless_gone(api: &Api, write: &Write) -> Result<()> {
    match api.send(write).await {
        Ok(_) | Err(api::Error::Missing(_)) => Ok(()),
        Err(error) => Err(error).with_context(|| format!("cannot {} {}", write.action.verb(), write.target)),
    }
}

fn system_object(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    let mut object = json::to_json(&Kind::new(api_version, kind));
    object["metadata"] = json!({"name": name, "labels": {label::SYSTEM: "true"}});
    if !namespace.is_empty() {
        object["metadata"]["namespace"] = json!(namespace);
    }
    object
}
