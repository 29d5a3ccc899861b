//! The objects that run an agent on a member.

use std::collections::BTreeMap;

use fleetwake_json::{Value, json};
use fleetwake_schemas::{json::Untyped, keys::CLUSTER_NAMESPACE};
use fleetwake_tunnel::credentials::PASSWORD;

use super::{full_access, secret_data, system_object};

const CREDENTIALS_PATH: &str = "/etc/fleetwake/credentials";
const NATS_PATH: &str = "/etc/fleetwake/nats";
const NATS_CA: &str = "ca.crt";

/// How an agent runs. The hub's Secret remembers it, so that a repeated `join` changes only what its flags name.
#[derive(Default)]
pub struct AgentSettings {
    pub nats_url: String,
    /// PEM, if NATS's certificate is not from a public authority.
    pub nats_ca: Option<String>,
    pub image: String,
}

/// The objects of one member's agent.
pub struct AgentObjects {
    account: Value,
    pub role: Value,
    role_binding: Value,
    pub secret: Value,
    nats_ca: Value,
    deployment: Value,
    budget: Value,
}

impl AgentObjects {
    /// The objects for the Cluster with this name. Their Secret has no data yet.
    pub fn new(cluster: &str, tunnel: &str, settings: &AgentSettings) -> Self {
        let name = format!("fleetwake-agent-{cluster}");
        let object = |api_version, kind| system_object(api_version, kind, CLUSTER_NAMESPACE, &name);
        let [role, role_binding] = full_access(&name, &name);
        let mut all = Self {
            account: object("v1", "ServiceAccount"),
            role,
            role_binding,
            secret: object("v1", "Secret"),
            nats_ca: object("v1", "ConfigMap"),
            deployment: object("apps/v1", "Deployment"),
            budget: object("policy/v1", "PodDisruptionBudget"),
        };
        if let Some(pem) = &settings.nats_ca {
            all.nats_ca["data"] = json!({NATS_CA: pem});
        }
        let labels = json!({"app.kubernetes.io/name": "fleetwake-agent", "app.kubernetes.io/instance": cluster});
        let selector = json!({"matchLabels": labels});
        all.deployment["spec"] = json!({
            "replicas": 2,
            "selector": selector,
            // A replica is ready once NATS has let it in, so wrong settings replace no replica that works.
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
            "template": {
                // New credentials come with a new tunnel, whose name here restarts the pods.
                "metadata": {"labels": labels, "annotations": {"fleetwake.io/tunnel": tunnel}},
                "spec": pod(cluster, &name, &selector, settings),
            },
        });
        all.budget["spec"] =
            json!({"selector": selector, "maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
        all
    }

    /// The same for a command that needs only their names.
    pub fn named(cluster: &str) -> Self {
        Self::new(cluster, "", &AgentSettings::default())
    }

    /// The objects to apply, in order. The Secret is among them if there are `credentials` for it.
    pub fn manifest(self, with_rights: bool, credentials: Option<&BTreeMap<String, String>>) -> Vec<Value> {
        let Self { account, role, role_binding, mut secret, nats_ca, deployment, budget } = self;
        let mut objects = if with_rights { vec![super::namespace(), account, role, role_binding] } else { Vec::new() };
        if let Some(credentials) = credentials {
            secret["data"] = secret_data(credentials);
            objects.push(secret);
        }
        objects.extend(Some(nats_ca).filter(|map| !map["data"].is_null()));
        objects.extend([deployment, budget]);
        objects
    }

    /// All of them but their namespace, in the order of their creation.
    pub fn all(&self) -> Vec<&Value> {
        vec![&self.account, &self.role, &self.role_binding, &self.secret, &self.nats_ca, &self.deployment, &self.budget]
    }

    pub fn name(&self) -> &str {
        self.deployment.meta("name")
    }
}

fn pod(cluster: &str, name: &str, selector: &Value, settings: &AgentSettings) -> Value {
    let mut env = vec![
        json!({"name": "NATS_URL", "value": settings.nats_url}),
        json!({"name": "NATS_USER", "value": cluster}),
        json!({"name": "NATS_PASSWORD", "valueFrom": {"secretKeyRef": {"name": name, "key": PASSWORD}}}),
        // The default is a thread for each core of the node, and each thread holds memory.
        json!({"name": "TOKIO_WORKER_THREADS", "value": "1"}),
        // Huge pages would add a quarter to its memory, and the allocator takes the first before `main` runs.
        json!({"name": "MIMALLOC_ALLOW_THP", "value": "0"}),
    ];
    let mut volumes = vec![json!({"name": "credentials", "secret": {"secretName": name}})];
    let mut mounts = vec![json!({"name": "credentials", "mountPath": CREDENTIALS_PATH, "readOnly": true})];
    if settings.nats_ca.is_some() {
        env.push(json!({"name": "NATS_CA", "value": format!("{NATS_PATH}/{NATS_CA}")}));
        volumes.push(json!({"name": "nats", "configMap": {"name": name}}));
        mounts.push(json!({"name": "nats", "mountPath": NATS_PATH, "readOnly": true}));
    }
    json!({
        "serviceAccountName": name,
        "enableServiceLinks": false,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "topologySpreadConstraints": [{
            "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": selector,
        }],
        "containers": [{
            "name": "agent",
            "image": settings.image,
            "args": ["agent", format!("--credentials={CREDENTIALS_PATH}"), "--http-addr=0.0.0.0:8080"],
            "env": env,
            "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
            "readinessProbe": {"httpGet": {"path": "/readyz", "port": "http"}},
            "livenessProbe": {"httpGet": {"path": "/healthz", "port": "http"}, "timeoutSeconds": 5},
            "resources": {"requests": {"cpu": "20m", "memory": "32Mi"}, "limits": {"memory": "256Mi"}},
            "securityContext": {
                "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]},
            },
            "volumeMounts": mounts,
        }],
        "volumes": volumes,
    })
}
