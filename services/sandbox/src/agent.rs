//! Agents as processes, and a NATS that lets them in.

use std::{collections::BTreeMap, fs, path::PathBuf};

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use fleetwake_json::Value;
use fleetwake_schemas::{json::Untyped, keys::CLUSTER_NAMESPACE};

use crate::{Endpoint, Launch, Server, Workdir, object};

/// An auth callout for a [`Nats`](crate::Nats). A client without credentials still gets every right.
pub struct Callout {
    /// The issuer's seed, for `--agent-issuer-key`.
    pub seed: String,
    /// For [`NatsBuilder::config`](crate::NatsBuilder::config).
    pub config: String,
}

impl Callout {
    pub fn generate() -> Result<Self> {
        let issuer = nkeys::KeyPair::new_account();
        let callout = format!("auth_callout {{ issuer: {}, auth_users: [local_user] }}", issuer.public_key());
        let users = "users: [{user: local_user, password: local}]";
        let config = format!("no_auth_user: local_user\nauthorization {{ timeout: 5, {users}, {callout} }}");
        Ok(Self { seed: issuer.seed()?, config })
    }
}

/// What a kubelet would make of an agent's Deployment: its arguments and variables, with its volumes as directories
/// and its ServiceAccount as a kubeconfig.
pub struct AgentPod {
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    name: String,
    workdir: Workdir,
}

impl AgentPod {
    /// Reads the agent of the Cluster with this name from its member.
    pub async fn of(member: &Endpoint, cluster: &str, workdir: &Workdir) -> Result<Self> {
        let api = member.api()?;
        let get = async |api_version: &str, kind: &str, name: &Value| {
            let wanted = object(api_version, kind, CLUSTER_NAMESPACE, name.as_str().unwrap_or_default());
            api.get(&wanted).await?.with_context(|| format!("{cluster} has no {kind} {name}"))
        };
        let deployment = get("apps/v1", "Deployment", &format!("fleetwake-agent-{cluster}").into()).await?;
        let (pod, name) =
            (&deployment["spec"]["template"]["spec"], format!("agent-{cluster}-{:04x}", fastrand::u16(..)));
        let (container, root) = (&pod["containers"][0], workdir.path().join(&name));
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let decoded = |value: &Value| anyhow::Ok(String::from_utf8(STANDARD.decode(text(value))?)?);

        for mount in container["volumeMounts"].items() {
            let volume = pod["volumes"].items().iter().find(|volume| volume["name"] == mount["name"]);
            let source = match volume.context("a mount has no volume")? {
                volume if volume["secret"].is_object() => get("v1", "Secret", &volume["secret"]["secretName"]).await?,
                volume => get("v1", "ConfigMap", &volume["configMap"]["name"]).await?,
            };
            let directory = root.join(text(&mount["mountPath"]).trim_start_matches('/'));
            fs::create_dir_all(&directory)?;
            for (key, value) in source["data"].as_object().into_iter().flatten() {
                fs::write(directory.join(key), if source.kind() == "Secret" { decoded(value)? } else { text(value) })?;
            }
        }
        let local = |value: &Value| {
            text(value).replace("/etc/", &format!("{}/etc/", root.display())).replace("0.0.0.0:8080", "127.0.0.1:0")
        };
        let mut env = BTreeMap::new();
        for variable in container["env"].items() {
            let value = match &variable["valueFrom"]["secretKeyRef"] {
                Value::Null => local(&variable["value"]),
                from => decoded(&get("v1", "Secret", &from["name"]).await?["data"][text(&from["key"])])?,
            };
            env.insert(text(&variable["name"]), value);
        }
        let token = api.service_account_token(CLUSTER_NAMESPACE, &text(&pod["serviceAccountName"])).await?;
        let kubeconfig = workdir.write(&format!("{name}.kubeconfig"), member.with_token(token).kubeconfig(cluster))?;
        env.insert("FLEETWAKE_CLUSTER_KUBECONFIG".into(), kubeconfig.display().to_string());
        Ok(Self { args: container["args"].items().iter().map(local).collect(), env, name, workdir: workdir.clone() })
    }

    /// Starts one replica with this `fleetwake` binary.
    pub fn start(&self, binary: impl Into<PathBuf>) -> Result<Server> {
        self.start_with(Launch::new(binary))
    }

    /// The same, where the pod's arguments follow those of `launch`.
    pub fn start_with(&self, launch: Launch) -> Result<Server> {
        let launch = self.env.iter().fold(launch.args(&self.args), |launch, (name, value)| launch.env(name, value));
        Server::spawn(&self.workdir, &self.name, launch)
    }
}
