//! Runs a chart's containers as processes, in place of a kubelet.
//!
//! Commands, arguments, variables, probes and mounted files are the chart's. Only paths and addresses change: each Pod
//! gets a directory and loopback ports of its own, and a kubeconfig in place of its mounted ServiceAccount token.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Output, Stdio},
};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use fleetwake_json::Value;
use fleetwake_sandbox::{Cluster, Launch, Port, Process, Tool, Workdir, eventually, object};
use fleetwake_schemas::json::Untyped;
use futures::future::join_all;

use crate::rig::{BINARY, PATIENCE};

/// NATS's monitor, which listens on loopback and so is no port of its Pod.
const MONITOR: u64 = 8222;

pub struct Node<'a> {
    /// The cluster that the chart is installed in.
    host: &'a Cluster,
    namespace: &'a str,
    chart: &'a [Value],
    workdir: Workdir,
    /// By Pod name and the port in the chart.
    ports: BTreeMap<(String, u64), Port>,
}

/// A Pod's main container. It shows its log if the test has failed.
pub struct Pod {
    pub name: String,
    pub process: Process,
    pub env: BTreeMap<String, String>,
    pub ports: BTreeMap<String, u16>,
    probe: Value,
}

/// The names of a workload's Pods: each of a StatefulSet, and else one.
fn pod_names(workload: &Value) -> Vec<String> {
    let name = workload.meta("name");
    match workload.kind() {
        "StatefulSet" => (0..workload["spec"]["replicas"].as_u64().unwrap()).map(|n| format!("{name}-{n}")).collect(),
        "Deployment" | "Job" => vec![name.to_owned()],
        _ => Vec::new(),
    }
}

fn pod_spec(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

async fn program(name: &Value) -> PathBuf {
    let mut tools = Tool::SERVERS.into_iter().chain([Tool::Etcdctl]);
    match name.as_str() {
        Some(name) => tools.find(|tool| tool.name() == name).expect(name).locate().await.unwrap(),
        None => BINARY.into(),
    }
}

/// A client that checks no certificate, as a kubelet's probes do.
pub fn prober() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).tls_info(true).build().unwrap()
}

impl<'a> Node<'a> {
    pub fn new(host: &'a Cluster, namespace: &'a str, chart: &'a [Value]) -> Self {
        let mut ports = BTreeMap::new();
        for workload in chart {
            let declared = pod_spec(workload)["containers"][0]["ports"].items().iter();
            let numbers = declared.map(|port| port["containerPort"].as_u64().unwrap()).chain([MONITOR]);
            for number in numbers {
                ports.extend(pod_names(workload).into_iter().map(|pod| ((pod, number), Port::claim().unwrap())));
            }
        }
        Self { host, namespace, chart, workdir: Workdir::new().unwrap(), ports }
    }

    fn workload(&self, component: &str) -> &Value {
        let name = format!("fleetwake-{component}");
        self.chart.iter().find(|it| it.meta("name") == name && !pod_names(it).is_empty()).expect(component)
    }

    /// Runs the init containers of these components' Pods to their end, and starts the main ones.
    pub async fn start(&self, components: &[&str]) -> Vec<Pod> {
        let workloads = components.iter().map(|component| self.workload(component));
        let pods = workloads.flat_map(|it| pod_names(it).into_iter().map(move |name| (name, pod_spec(it))));
        let start = async |(name, spec): (String, &Value)| {
            self.mount(&name, spec).await;
            for container in spec["initContainers"].items() {
                self.run(&name, spec, container).await.succeeds().await;
            }
            self.run(&name, spec, &spec["containers"][0]).await
        };
        join_all(pods.map(start)).await
    }

    /// The same, and waits until they are ready.
    pub async fn serve(&self, components: &[&str]) -> Vec<Pod> {
        let pods = self.start(components).await;
        join_all(pods.iter().map(Pod::ready)).await;
        pods
    }

    /// Brings the mounted files of running Pods up to date.
    pub async fn refresh(&self, components: &[&str]) {
        for workload in components.iter().map(|component| self.workload(component)) {
            for name in pod_names(workload) {
                self.mount(&name, pod_spec(workload)).await;
            }
        }
    }

    /// Deletes the volumes of a component whose Pods have ended.
    pub fn lose_volumes(&self, component: &str) {
        for name in pod_names(self.workload(component)) {
            fs::remove_dir_all(self.localize(&name, "/var/lib/")).unwrap();
        }
    }

    /// The loopback address that stands for a Pod's port.
    pub fn address(&self, pod: &str, port: u64) -> String {
        self.ports[&(pod.to_owned(), port)].address.to_string()
    }

    async fn run(&self, pod: &str, spec: &Value, container: &Value) -> Pod {
        let mut env = BTreeMap::new();
        let expand = |value: &Value, env: &BTreeMap<String, String>| {
            let fill = |text: String, (name, known): (&String, &String)| text.replace(&format!("$({name})"), known);
            self.localize(pod, &env.iter().fold(text(value).to_owned(), fill))
        };
        for variable in container["env"].items() {
            let value = match &variable["valueFrom"]["secretKeyRef"] {
                _ if variable["value"].is_string() => expand(&variable["value"], &env),
                Value::Null => pod.to_owned(),
                source => self.data("Secret", text(&source["name"])).await[text(&source["key"])].clone(),
            };
            env.insert(text(&variable["name"]).to_owned(), value);
        }
        if spec["automountServiceAccountToken"] == true {
            let token = self.host.api().service_account_token(self.namespace, text(&spec["serviceAccountName"])).await;
            let kubeconfig = self.host.endpoint.with_token(token.unwrap()).kubeconfig(pod);
            let path = self.workdir.write(&format!("{pod}.kubeconfig"), kubeconfig).unwrap();
            env.insert("KUBECONFIG".into(), path.display().to_string());
        }
        let launch = Launch::new(program(&container["command"][0]).await);
        let launch = launch.args(container["args"].items().iter().map(|arg| expand(arg, &env)));
        let launch = env.iter().fold(launch, |launch, (name, value)| launch.env(name, value));
        let local = |port: &Value| self.ports[&(pod.to_owned(), port.as_u64().unwrap())].number();
        let ports = container["ports"].items().iter();
        Pod {
            name: pod.to_owned(),
            process: self.workdir.spawn(pod, &launch).unwrap(),
            env,
            ports: ports.map(|port| (text(&port["name"]).to_owned(), local(&port["containerPort"]))).collect(),
            probe: self.localize(pod, &container["readinessProbe"].to_string()).parse().unwrap(),
        }
    }

    async fn mount(&self, pod: &str, spec: &Value) {
        let containers = spec["initContainers"].items().iter().chain(spec["containers"].items());
        for mount in containers.flat_map(|container| container["volumeMounts"].items()) {
            let directory = PathBuf::from(self.localize(pod, text(&mount["mountPath"])));
            fs::create_dir_all(&directory).unwrap();
            let Some(volume) = spec["volumes"].items().iter().find(|it| it["name"] == mount["name"]) else { continue };
            let mut files = match volume["secret"]["secretName"].as_str() {
                Some(name) => self.data("Secret", name).await,
                None => self.data("ConfigMap", text(&volume["configMap"]["name"])).await,
            };
            if let Some(items) = volume["secret"]["items"].as_array() {
                files = items.iter().map(|it| (text(&it["path"]).into(), files[text(&it["key"])].clone())).collect();
            }
            for (name, content) in files {
                // A Secret holds no address but those that the operator was given.
                let content = if volume["secret"].is_object() { content } else { self.localize(pod, &content) };
                fs::write(directory.join("..new"), content).unwrap();
                fs::rename(directory.join("..new"), directory.join(name)).unwrap();
            }
        }
    }

    /// Waits for a Secret or ConfigMap, as a Pod that needs it does.
    pub async fn data(&self, kind: &str, name: &str) -> BTreeMap<String, String> {
        let wanted = object("v1", kind, self.namespace, name);
        let stored = eventually(name, PATIENCE, async || self.host.api().get(&wanted).await.unwrap()).await.unwrap();
        let decode = |value: &Value| match kind {
            "Secret" => String::from_utf8(STANDARD.decode(text(value)).unwrap()).unwrap(),
            _ => text(value).to_owned(),
        };
        stored["data"].as_object().unwrap().iter().map(|(key, value)| (key.to_string(), decode(value))).collect()
    }

    fn localize(&self, pod: &str, text: &str) -> String {
        let root = self.workdir.path().join(pod);
        let mut text = text.replace("--bind-address=0.0.0.0", "--bind-address=LOOPBACK");
        for directory in ["/etc/", "/var/lib/"] {
            text = text.replace(directory, &format!("{}{directory}", root.display()));
        }
        for ((owner, port), local) in &self.ports {
            // The placeholder keeps a port that was put in from being taken for one of the chart's.
            let (set, address) = (owner.rsplit_once('-').unwrap().0, format!("LOOPBACK:{}", local.number()));
            for host in [format!("{owner}.{set}"), owner.clone()] {
                text = text.replace(&format!("{host}.{}.svc:{port}", self.namespace), &address);
            }
            if owner == pod {
                text =
                    text.replace(&format!("0.0.0.0:{port}"), &address).replace(&format!("127.0.0.1:{port}"), &address);
                text = text.replace(&format!("--secure-port={port}"), &format!("--secure-port={}", local.number()));
            }
        }
        assert!(!text.contains("0.0.0.0") && !text.contains(".svc:"), "{pod} would leave loopback");
        text.replace("LOOPBACK", "127.0.0.1")
    }
}

impl Pod {
    pub async fn succeeds(&self) {
        assert!(self.process.wait(PATIENCE).await.unwrap().success(), "{} failed", self.name);
    }

    /// Waits until the chart's readiness probe passes.
    pub async fn ready(&self) {
        let probe = async || {
            assert_eq!(self.process.exit_status(), None, "{} has ended", self.name);
            match self.probe["exec"]["command"].items() {
                [] if self.probe.is_null() => Ok(()),
                [] => self.get(text(&self.probe["httpGet"]["path"])).await.map(drop).map_err(|it| it.to_string()),
                [first, .., url] if first == "wget" => fetch(text(url)).await.map(drop).map_err(|it| it.to_string()),
                [first, args @ ..] => {
                    let args: Vec<_> = args.iter().map(text).collect();
                    let output = self.run(&program(first).await, &args, None).await;
                    output.status.success().then_some(()).ok_or_else(|| format!("{output:?}"))
                }
            }
        };
        eventually(&self.name, PATIENCE, probe).await.unwrap();
    }

    /// The text at a path on the probe's port.
    pub async fn get(&self, path: &str) -> reqwest::Result<String> {
        let probe = &self.probe["httpGet"];
        let scheme = probe["scheme"].as_str().unwrap_or("http");
        fetch(&format!("{scheme}://127.0.0.1:{}{path}", self.ports[text(&probe["port"])])).await
    }

    /// Runs `fleetwake` as `kubectl exec` would.
    pub async fn exec(&self, args: &[&str], input: Option<&Path>) -> Output {
        self.run(Path::new(BINARY), args, input).await
    }

    async fn run(&self, program: &Path, args: &[&str], input: Option<&Path>) -> Output {
        let mut command = tokio::process::Command::new(program);
        command.args(args).envs(&self.env).stdin(input.map_or(Stdio::null(), |path| File::open(path).unwrap().into()));
        tokio::time::timeout(PATIENCE, command.kill_on_drop(true).output()).await.expect("it ends").unwrap()
    }
}

async fn fetch(url: &str) -> reqwest::Result<String> {
    prober().get(url).send().await?.error_for_status()?.text().await
}

impl Drop for Pod {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.name, self.process.log_tail(10));
        }
    }
}
