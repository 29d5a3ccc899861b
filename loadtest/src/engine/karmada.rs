//! Karmada's control plane on the local fleet, from the user's binaries and CRDs.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use fleetwake_json::{Value, json};
use fleetwake_sandbox::{Fleet, Launch, Port, Process, eventually, object};
use tokio::net::TcpStream;

use super::{Engine, check_running};
use crate::options::Options;

const PROGRAMS: [&str; 4] = ["controller-manager", "scheduler", "webhook", "aggregated-apiserver"];
const NAMESPACE: &str = "karmada-system";
const SERVICE: &str = "karmada-aggregated-apiserver";
const START_LIMIT: Duration = Duration::from_secs(120);

const ANY_WRITE: &[&str] = &["CREATE", "UPDATE"];
/// The admission hooks that a Karmada install has for the objects of this load: path, group, version, plural,
/// operations.
const HOOKS: [(&str, &str, &str, &str, &[&str]); 5] = [
    ("mutate-propagationpolicy", "policy", "v1alpha1", "propagationpolicies", ANY_WRITE),
    ("mutate-resourcebinding", "work", "v1alpha2", "resourcebindings", &["CREATE"]),
    ("mutate-work", "work", "v1alpha1", "works", ANY_WRITE),
    ("validate-propagationpolicy", "policy", "v1alpha1", "propagationpolicies", ANY_WRITE),
    ("validate-resourcebinding", "work", "v1alpha2", "resourcebindings", ANY_WRITE),
];

/// Fails unless the folders hold what a start needs.
pub fn check(options: &Options) -> Result<()> {
    PROGRAMS.iter().try_for_each(|name| program(options, name).map(drop))?;
    definitions(options).map(drop)
}

/// Installs and starts Karmada. With `workers`, each controller gets that many, and no rate limit.
pub async fn start(fleet: &Fleet, options: &Options, workers: Option<usize>) -> Result<Engine> {
    let (hub, kubeconfig) = (fleet.hub().api(), fleet.hub().kubeconfig());
    hub.ensure_namespace(NAMESPACE).await?;
    for definition in definitions(options)? {
        hub.create(&definition).await?;
    }
    let launch = |name| program(options, name).map(|path| Launch::new(path).flag("kubeconfig", kubeconfig));
    let (api_port, hook_port, mut ports) = (Port::claim()?, Port::claim()?, Vec::new());
    let mut probed = |name| -> Result<Launch> {
        let (metrics, health) = (Port::claim()?, Port::claim()?);
        let launch = launch(name)?.flag("metrics-bind-address", metrics.address.to_string());
        let launch = launch.flag("health-probe-bind-address", health.address.to_string());
        ports.extend([metrics, health]);
        Ok(launch)
    };

    // The webhook looks for tls.crt and tls.key.
    let identity = fleet.authority.issue("tls", &[&format!("{SERVICE}.{NAMESPACE}.svc")])?;
    let api_server = launch("aggregated-apiserver")?
        .flag("authentication-kubeconfig", kubeconfig)
        .flag("authorization-kubeconfig", kubeconfig)
        .flag("etcd-servers", fleet.hub().etcd_url())
        .flag("tls-cert-file", &identity.cert)
        .flag("tls-private-key-file", &identity.key);
    let webhook = probed("webhook")?.flag("cert-dir", fleet.workdir.path());
    let (api_server, webhook) = tokio::try_join!(
        serve(fleet, "aggregated-apiserver", api_server, &api_port),
        serve(fleet, "webhook", webhook, &hook_port)
    )?;
    for registration in registrations(&STANDARD.encode(&fleet.authority.pem), &api_port, &hook_port) {
        hub.apply(&registration).await?;
    }
    let clusters = async || hub.list("cluster.karmada.io/v1alpha1", "Cluster", "").await.map(drop);
    eventually("Karmada serves Clusters", START_LIMIT, clusters).await?;

    let (mut manager, mut scheduler) = (probed("controller-manager")?, probed("scheduler")?);
    if let Some(workers) = workers {
        let unlimited = [
            "--kube-api-qps=5000",
            "--kube-api-burst=10000",
            "--rate-limiter-qps=5000",
            "--rate-limiter-bucket-size=10000",
        ];
        let controllers = [
            "resource-template",
            "resourcebinding",
            "clusterresourcebinding",
            "work",
            "dependent-resource",
            "propagation-policy",
        ];
        scheduler = scheduler.args(unlimited);
        manager = manager.args(unlimited).args(["--cluster-api-qps=5000", "--cluster-api-burst=10000"]);
        manager = manager.args(controllers.map(|controller| format!("--concurrent-{controller}-syncs={workers}")));
    }
    let controllers = [("controller-manager", manager), ("scheduler", scheduler)];
    let controllers = controllers.map(|(name, launch)| (name, launch.arg("--leader-elect=false")));
    Engine::start(&fleet.workdir, controllers.into(), vec![api_server, webhook], (ports, api_port, hook_port))
}

async fn serve(fleet: &Fleet, name: &str, launch: Launch, port: &Port) -> Result<Arc<Process>> {
    let launch = launch.arg("--bind-address=127.0.0.1").flag("secure-port", port.number().to_string());
    let process = fleet.workdir.spawn(name, &launch)?;
    let is_settled = async || process.exit_status().is_some() || TcpStream::connect(port.address).await.is_ok();
    eventually(&format!("{name} listens"), START_LIMIT, is_settled).await?;
    check_running(&process)?;
    Ok(Arc::new(process))
}

/// What makes the hub call the aggregated API server and the webhook.
fn registrations(ca: &str, api_port: &Port, hook_port: &Port) -> [Value; 4] {
    let mut service = object("v1", "Service", NAMESPACE, SERVICE);
    service["spec"] = json!({"type": "ExternalName", "externalName": "localhost"});
    let mut api = object("apiregistration.k8s.io/v1", "APIService", "", "v1alpha1.cluster.karmada.io");
    api["spec"] = json!({
        "group": "cluster.karmada.io", "version": "v1alpha1", "groupPriorityMinimum": 2000, "versionPriority": 10,
        "caBundle": ca, "service": {"namespace": NAMESPACE, "name": SERVICE, "port": api_port.number()},
    });
    let hooks = |kind: &str, verb: &str| {
        let hooks = HOOKS.iter().filter(|hook| hook.0.starts_with(verb)).map(|(path, group, version, plural, operations)| {
            let group = format!("{group}.karmada.io");
            json!({
                "name": format!("{path}.karmada.io"), "sideEffects": "None", "admissionReviewVersions": ["v1"], "timeoutSeconds": 30,
                "rules": [{"apiGroups": [group], "apiVersions": [version], "resources": [plural], "operations": operations}],
                "clientConfig": {"url": format!("https://{}/{path}", hook_port.address), "caBundle": ca},
            })
        });
        let mut configuration = object("admissionregistration.k8s.io/v1", kind, "", verb);
        configuration["webhooks"] = hooks.collect();
        configuration
    };
    [service, api, hooks("MutatingWebhookConfiguration", "mutate"), hooks("ValidatingWebhookConfiguration", "validate")]
}

fn program(options: &Options, name: &str) -> Result<PathBuf> {
    let folder = options.karmada_bin.as_ref().context("Karmada needs --karmada-bin and --karmada-crds")?;
    let found = [name.to_owned(), format!("karmada-{name}")]
        .map(|name| folder.join(name))
        .into_iter()
        .find(|path| path.is_file());
    found.with_context(|| format!("{} has neither {name} nor karmada-{name}", folder.display()))
}

fn definitions(options: &Options) -> Result<Vec<Value>> {
    let folder = options.karmada_crds.as_ref().context("Karmada needs --karmada-crds")?;
    let mut definitions = documents(folder)?;
    // A kustomize patch has the kind, but no names.
    definitions.retain(|found| found["kind"] == "CustomResourceDefinition" && found["spec"]["names"].is_object());
    ensure!(!definitions.is_empty(), "{} holds no CRD", folder.display());
    Ok(definitions)
}

fn documents(folder: &Path) -> Result<Vec<Value>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_type()?.is_dir() {
            found.extend(documents(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml") {
            let read = || anyhow::Ok(serde_saphyr::from_multiple::<Value>(&fs::read_to_string(&path)?)?);
            found.extend(read().with_context(|| format!("cannot read {}", path.display()))?);
        }
    }
    Ok(found)
}
