//! The life of a release with no values but those for agents: from `helm install` to the loss of its volumes.
//!
//! It is one test, because its servers take long to start. The third member stands for the cluster that it is in.

use std::{collections::BTreeMap, path::PathBuf, process::Output};

use async_nats::{ConnectOptions, Event};
use fleetwake_json::{Value, json};
use fleetwake_sandbox::{AgentPod, Api, Launch, Nats, Port, Server, Tool, Workdir, eventually, has_condition, object};
use fleetwake_schemas::json::Untyped;
use http::Method;
use kube::config::{KubeConfigOptions, Kubeconfig};

use super::{
    helm,
    node::{Node, Pod, prober},
};
use crate::rig::*;

const HOST: &str = "member3";
/// The Cluster's name, and the member behind it.
const JOINED: [(&str, &str); 2] = [("by-websocket", "member1"), ("by-leaf", "member2")];
const VALUES: &str = "--set=nats.agents.webSocket.enabled=true,nats.agents.leafNodes.enabled=true,\
    nats.agents.hosts={nats.example},log.partitions=2,hub.etcd.extraArgs={--unsafe-no-fsync}";
const HUB: [&str; 2] = ["hub", "hub-controllers"];
const ALL_SERVICES: [&str; 7] = ["watcher", "detector", "scheduler", "renderer", "executor", "aggregator", "api"];
const RENEW_AFTER: &str = "fleetwake.io/renew-after";

/// What a user's chart may hold that would harm the hub if it acted there. `NAME` is also its namespace.
const TEMPLATES: &str = r#"
{apiVersion: v1, kind: Namespace, metadata: {name: NAME}}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.NAME.example}
spec:
  {group: NAME.example, version: v1, groupPriorityMinimum: 100, versionPriority: 100, insecureSkipTLSVerify: true,
   service: {namespace: NAME, name: metrics, port: 4443}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: NAME}
webhooks:
  - name: guard.NAME.example
    clientConfig: {service: {namespace: NAME, name: guard}}
    rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: NAME}}
    admissionReviewVersions: [v1]
    sideEffects: None
---
{apiVersion: v1, kind: ResourceQuota, metadata: {namespace: NAME, name: none}, spec: {hard: {pods: "0"}}}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: NAME}, value: 7}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: NAME}
rules: [{apiGroups: [""], resources: [nodes], verbs: [delete]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: NAME}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: NAME}
subjects: [{kind: ServiceAccount, namespace: NAME, name: web}]
"#;

struct Release<'a> {
    rig: &'a Rig,
    node: &'a Node<'a>,
    files: Workdir,
    /// The administrator's, as `kubectl port-forward` would make it work.
    kubeconfig: PathBuf,
    hub: Api,
}

async fn api_of(kubeconfig: &std::path::Path) -> Api {
    let kubeconfig = Kubeconfig::read_from(kubeconfig).unwrap();
    Api::new(kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap())
}

fn succeeded(output: Output) -> Vec<u8> {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[tokio::test]
async fn release_runs_a_hub_of_its_own_through_upgrade_renewal_and_the_loss_of_its_volumes() {
    let rig = Rig::before_init(Nats::builder()).await;
    let host = rig.fleet.member(HOST).unwrap();
    helm(host, &rig.ns, &format!("install fleetwake chart --create-namespace {VALUES}")).await.unwrap();
    let manifest = helm(host, &rig.ns, "get manifest fleetwake").await.unwrap();
    let chart: Vec<Value> = serde_saphyr::from_multiple(&manifest).unwrap();
    let node = Node::new(host, &rig.ns, &chart);

    let mut operator = node.start(&["operator"]).await.remove(0);
    let (nats, etcd) = tokio::join!(node.serve(&["nats"]), node.serve(&["etcd"]));
    let mut hub = node.serve(&HUB).await;
    operator.ready().await;
    let services = node.serve(&ALL_SERVICES).await;
    let release = Release::new(&rig, &node).await;
    let _agents = release.join_members().await;

    let web = release.templates_reach_the_members_and_leave_the_hub_working().await;
    release.commands_work(&services[0]).await;
    release.each_user_has_only_its_own_rights(&nats, &services).await;
    operator = release.upgrade_and_rollback_keep_every_secret(operator).await;
    operator = release.certificates_are_renewed_while_the_hub_runs(operator).await;

    let (copies, later) = (rig.across(&web, "/metadata").await, rig.config_map("later", "1"));
    let backup = release.files.write("backup", succeeded(operator.exec(&["operator", "backup"], None).await)).unwrap();
    let uid = release.hub.get(&web).await.unwrap().unwrap()["metadata"]["uid"].take();
    release.hub.create(&later).await.unwrap();
    let refusal = operator.exec(&["operator", "restore"], Some(&backup)).await;
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("still runs"), "{refusal:?}");
    assert!(release.hub.get(&later).await.unwrap().is_some());

    hub.clear();
    drop((etcd, nats));
    node.lose_volumes("etcd");
    node.lose_volumes("nats");
    let _stores = node.serve(&["etcd", "nats"]).await;
    succeeded(operator.exec(&["operator", "restore"], Some(&backup)).await);
    hub = node.serve(&HUB).await;
    assert_eq!(release.hub.get(&web).await.unwrap().unwrap()["metadata"]["uid"], uid);
    assert_eq!(release.hub.get(&later).await.unwrap(), None);
    release.hub.patch(&web, &json!({"spec": {"replicas": 3}})).await.unwrap();
    rig.reaches(&web, "/spec/replicas", each(&MEMBERS[..2], 3)).await;
    for (_, member) in JOINED {
        let (old, new) = (&copies[member], &rig.across(&web, "/metadata").await[member]);
        assert_eq!(new["uid"], old["uid"]);
    }
    succeeded(release.cli(&["unjoin", JOINED[1].0]).await);
    let ended = async || services[0].process.log().contains("ended the connection of a revoked agent");
    expect("the end of the leaf node's login", true, ended).await;
    drop((hub, services));
    release.tidy_up().await;
}

impl<'a> Release<'a> {
    async fn new(rig: &'a Rig, node: &'a Node<'a>) -> Self {
        let (files, admin) = (Workdir::new().unwrap(), node.data("Secret", "fleetwake-hub-admin").await);
        let forwarded = admin["kubeconfig"].replace("127.0.0.1:6443", &node.address("fleetwake-hub", 6443));
        assert_eq!(forwarded, admin["kubeconfig-in-cluster"]);
        let kubeconfig = files.write("hub.kubeconfig", forwarded).unwrap();
        files.write("nats-ca.crt", &node.data("Secret", "fleetwake-nats-tls").await["ca.crt"]).unwrap();
        Self { rig, node, files, hub: api_of(&kubeconfig).await, kubeconfig }
    }

    async fn cli(&self, args: &[&str]) -> Output {
        Launch::new(BINARY).args(args).env("KUBECONFIG", &self.kubeconfig).output().await.unwrap()
    }

    fn nats_ca(&self) -> PathBuf {
        self.files.path().join("nats-ca.crt")
    }

    async fn join_members(&self) -> Vec<Server> {
        let (at_site, mut servers) = (Port::claim().unwrap(), Vec::new());
        let websocket = format!("--agent-nats-url=wss://{}", self.node.address("fleetwake-nats-1", 8443));
        let ways = [
            vec![websocket, format!("--agent-nats-ca={}", self.nats_ca().display())],
            vec![format!("--agent-nats-url=nats://{}", at_site.address)],
        ];
        let mut password = String::new();
        for ((name, member), way) in JOINED.into_iter().zip(&ways) {
            let member = self.rig.fleet.member(member).unwrap();
            let join = ["join", name, "--agent", "--cluster-kubeconfig", member.kubeconfig().to_str().unwrap()];
            succeeded(self.cli(&join.into_iter().chain(way.iter().map(String::as_str)).collect::<Vec<_>>()).await);
            let agent = AgentPod::of(&member.endpoint, name, &self.files).await.unwrap();
            servers.push(agent.start(BINARY).unwrap());
            password = agent.env["NATS_PASSWORD"].clone();
        }
        let url = format!("tls://{}:{password}@{}", JOINED[1].0, self.node.address("fleetwake-nats-2", 7422));
        let remote = format!("{{url: {url:?}, tls: {{ca_file: {:?}}}}}", self.nats_ca());
        let config = format!("listen: \"{}\"\nleafnodes {{ remotes: [{remote}] }}", at_site.address);
        let leaf = Launch::new(Tool::NatsServer.locate().await.unwrap());
        let leaf = leaf.flag("config", self.files.write("leaf.conf", config).unwrap());
        servers.push(Server::spawn(&self.files, "leaf", leaf).unwrap());
        for (name, _) in JOINED {
            let is_ready = async || has_condition(&self.hub.get(&cluster(name)).await.unwrap().unwrap(), "Ready");
            expect(name, true, is_ready).await;
        }
        servers
    }

    fn templates(&self) -> Vec<Value> {
        serde_saphyr::from_multiple(&TEMPLATES.replace("NAME", &self.rig.ns)).unwrap()
    }

    /// Returns a Deployment that runs on both members.
    async fn templates_reach_the_members_and_leave_the_hub_working(&self) -> Value {
        let (rig, hub, mut templates) = (self.rig, &self.hub, self.templates());
        templates.push(rig.deployment("web", 2, "app:1"));
        for template in &mut templates {
            template["metadata"]["labels"] = json!({"release": rig.ns});
            hub.apply(template).await.unwrap();
        }
        let selector = json!({"apiVersion": "*", "kind": "*", "labelSelector": {"matchLabels": {"release": rig.ns}}});
        let mut policy = object(POLICY_API, "ClusterPropagationPolicy", "", "release");
        policy["spec"] = json!({"resourceSelectors": [selector], "placement": on(&JOINED.map(|(name, _)| name))});
        hub.apply(&policy).await.unwrap();
        // The third member has the release itself in a namespace of this name.
        for template in &templates[1..] {
            rig.placed(template, &MEMBERS[..2]).await;
        }
        assert_eq!(rig.across(&templates[1], "/spec").await, each(&MEMBERS[..2], &templates[1]["spec"]));
        let web = templates.pop().unwrap();
        expect("ready replicas", json!(2), async || {
            hub.get(&web).await.unwrap().unwrap()["status"]["readyReplicas"].take()
        })
        .await;

        let spec = json!({"priorityClassName": rig.ns, "containers": [{"name": "app", "image": "app:1"}]});
        let pod = hub.create(&rig.object("v1", "Pod", "unhindered", json!({"spec": spec}))).await.unwrap();
        assert!(pod["spec"]["priority"].is_null() && pod["spec"]["tolerations"].is_null(), "{pod}");
        assert_eq!(hub.list("apps/v1", "ReplicaSet", "").await.unwrap(), Vec::<Value>::new());

        let mut doomed = object("v1", "Namespace", "", &format!("{}-doomed", rig.ns));
        doomed["metadata"]["labels"] = json!({fleetwake_schemas::keys::label::SKIP_AUTO_PROPAGATION: "true"});
        let mut claim = object("v1", "PersistentVolumeClaim", doomed.meta("name"), "data");
        claim["spec"] = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        for object in [&doomed, &claim] {
            hub.create(object).await.unwrap();
        }
        hub.delete(&doomed).await.unwrap();
        expect("the namespace", None, async || hub.get(&doomed).await.unwrap()).await;
        web
    }

    async fn commands_work(&self, watcher: &Pod) {
        for (command, words) in [
            ("get apps -A", "deployment/web"),
            ("status", "watcher"),
            ("history deploy/web -n NAME", "Placed"),
            ("explain deploy/web -n NAME", "by-leaf"),
            ("get leftovers -A", ""),
        ] {
            let command = command.replace("NAME", &self.rig.ns);
            let args: Vec<_> = command.split(' ').collect();
            let shows = |output: Output| {
                let is_shown = output.status.success() && String::from_utf8_lossy(&output.stdout).contains(words);
                is_shown.then_some(()).ok_or_else(|| format!("{output:?}"))
            };
            expect(&command, Ok(()), async || shows(self.cli(&args).await)).await;
            expect(&command, Ok(()), async || shows(watcher.exec(&args, None).await)).await;
        }
    }

    async fn each_user_has_only_its_own_rights(&self, nats: &[Pod], services: &[Pod]) {
        for pod in nats.iter().chain(services) {
            let log = pod.process.log();
            let is_refusal = |line: &&str| line.contains("Violation") || line.contains("system:serviceaccount:");
            assert_eq!(log.lines().find(is_refusal), None, "{} lacks a right", pod.name);
        }
        let (scheduler, (sender, mut refusals)) = (&services[2], tokio::sync::mpsc::unbounded_channel());
        let login =
            || ConnectOptions::with_user_and_password("scheduler".into(), scheduler.env["NATS_PASSWORD"].clone());
        let options = login().add_root_certificates(self.nats_ca()).event_callback(move |event| {
            if let Event::ServerError(error) = event {
                let _ = sender.send(error.to_string().to_lowercase());
            }
            std::future::ready(())
        });
        let client = options.connect(self.node.address("fleetwake-nats-0", 4222)).await.unwrap();
        let mut is_refused = async |subject: &str| {
            let refusal = tokio::time::timeout(PATIENCE, refusals.recv()).await.expect(subject).unwrap();
            assert!(refusal.contains(&subject.to_lowercase()), "{subject}: {refusal}");
        };
        for subject in [
            "fw.g.input.a",
            "$JS.API.STREAM.PURGE.FLEETWAKE_STATE",
            "$KV.fleetwake-leases.owner.executor.0",
            "fleetwake.tunnel.a.agent.open",
        ] {
            client.publish(subject, "".into()).await.unwrap();
            is_refused(subject).await;
        }
        for subject in ["_INBOX.watcher.>", "$SYS.REQ.USER.AUTH", "fleetwake.tunnel.>"] {
            let _subscription = client.subscribe(subject).await.unwrap();
            is_refused(subject).await;
        }
        let from_outside = format!("wss://{}", self.node.address("fleetwake-nats-0", 8443));
        let refusal = login().add_root_certificates(self.nats_ca()).connect(from_outside).await.unwrap_err();
        assert!(refusal.to_string().contains("authorization"), "{refusal}");

        let as_scheduler = api_of(scheduler.env["KUBECONFIG"].as_ref()).await;
        let refusal = as_scheduler.get(&object("v1", "Secret", "karmada-cluster", JOINED[0].0)).await.unwrap_err();
        assert!(refusal.to_string().contains("system:serviceaccount:karmada-system:fleetwake-scheduler"), "{refusal}");
        let anonymous = prober().get(format!("https://{}/version", self.node.address("fleetwake-hub", 6443)));
        assert_eq!(anonymous.send().await.unwrap().status(), 401);
        let stranger = prober().get(format!("https://{}/health", self.node.address("fleetwake-etcd-0", 2379)));
        assert!(stranger.send().await.is_err(), "etcd serves a client without a certificate");
    }

    /// The operator's Secrets, by name.
    async fn secrets(&self) -> BTreeMap<String, Value> {
        let secrets = self.rig.member(HOST).list("v1", "Secret", &self.rig.ns).await.unwrap().into_iter();
        secrets.filter(|it| it["type"] == "Opaque").map(|it| (it.meta("name").to_owned(), it)).collect()
    }

    /// A new operator begins with a round, which spares the wait for the next.
    async fn restart(&self, operator: Pod) -> Pod {
        drop(operator);
        self.node.serve(&["operator"]).await.remove(0)
    }

    async fn upgrade_and_rollback_keep_every_secret(&self, mut operator: Pod) -> Pod {
        let (host, before) = (self.rig.fleet.member(HOST).unwrap(), self.secrets().await);
        let upgrade = format!("upgrade fleetwake chart {VALUES} --set=hub.highAvailability=true");
        for (command, api_servers) in [(&*upgrade, 2), ("rollback fleetwake 1", 1)] {
            helm(host, &self.rig.ns, command).await.unwrap();
            let hub = host.api().get(&object("apps/v1", "Deployment", &self.rig.ns, "fleetwake-hub")).await.unwrap();
            assert_eq!(hub.unwrap()["spec"]["replicas"], api_servers);
            operator = self.restart(operator).await;
            assert!(self.secrets().await == before, "{command} changed a Secret");
        }
        operator
    }

    async fn certificates_are_renewed_while_the_hub_runs(&self, operator: Pod) -> Pod {
        let (host, before) = (self.rig.member(HOST), self.secrets().await);
        let nats = object("apps/v1", "StatefulSet", &self.rig.ns, "fleetwake-nats");
        let nats_pods = async || host.get(&nats).await.unwrap().unwrap()["spec"]["template"].take();
        let old_pods = nats_pods().await;
        let due = json!({"metadata": {"annotations": {RENEW_AFTER: "2020-01-01T00:00:00Z"}}});
        for secret in before.values().filter(|secret| secret.annotation(RENEW_AFTER).is_some()) {
            host.patch(secret, &due).await.unwrap();
        }
        let operator = self.restart(operator).await;
        let after = self.secrets().await;
        let kept: Vec<_> = before.keys().filter(|name| after[*name]["data"] == before[*name]["data"]).collect();
        assert_eq!(kept, ["fleetwake-hub-signing-key", "fleetwake-nats-users"]);
        assert_ne!(nats_pods().await, old_pods, "NATS is to restart");

        self.node.refresh(&[&HUB[..], &ALL_SERVICES, &["etcd"]].concat()).await;
        let renewed = pem::parse(&self.node.data("Secret", "fleetwake-hub-tls").await["tls.crt"]).unwrap();
        let is_served = async || {
            let url = format!("https://{}/livez", self.node.address("fleetwake-hub", 6443));
            let answer = prober().get(url).send().await.ok()?;
            let tls = answer.extensions().get::<reqwest::tls::TlsInfo>()?;
            (tls.peer_certificate()? == renewed.contents()).then_some(())
        };
        eventually("the hub's new certificate", PATIENCE, is_served).await.unwrap();
        // The kubeconfig that the administrator fetched before goes on working.
        api_of(&self.kubeconfig).await.raw(Method::GET, "/apis/view.fleetwake.io/v1alpha1", None).await.unwrap();
        operator
    }

    /// Other tests use these members.
    async fn tidy_up(&self) {
        for (name, member) in JOINED {
            let agent = object("apps/v1", "Deployment", "karmada-cluster", &format!("fleetwake-agent-{name}"));
            for object in self.templates().iter().skip(1).chain([&agent]) {
                self.rig.member(member).delete(object).await.unwrap();
            }
        }
    }
}
