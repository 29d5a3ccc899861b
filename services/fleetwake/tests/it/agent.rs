//! Members that are reached only through their agents.

mod enclave;
mod readers;
mod streams;

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use async_nats::{ConnectOptions, Event, connection::State};
use fleetwake_json::{Value, json};
use fleetwake_runtime::{agent::callout, api::Api, log::Access, members::Members};
use fleetwake_sandbox::{
    AgentPod, Authority, Callout, Launch, Mode, Nats, NatsBuilder, Port, Server, Signal, TcpProxy, Tool, Workdir,
    has_condition, object,
};
use fleetwake_tunnel::callout::{Issuer, REVOKER};
use futures::{FutureExt, StreamExt};

use self::enclave::Enclave;
use crate::rig::*;

const ACCOUNTS: &str = "karmada-cluster";
/// A named account, with users that have only the rights which `docs/reference/agent.md` lists.
const LEAST_RIGHTS: &str = r#"
accounts { APPS { jetstream: enabled, users: [
  {user: services, password: word}
  {user: reader, password: word, permissions: {publish: "fleetwake.tunnel.*.agent.*", subscribe: "fleetwake.tunnel.*.hub.*"}}
  {user: callout, password: word, permissions: {publish: "$SYS._INBOX.>", subscribe: "$SYS.REQ.USER.AUTH"}}
] }, SYS {} }
system_account: SYS
no_auth_user: services
authorization { timeout: 5, auth_callout { issuer: ISSUER, account: APPS, auth_users: [services, reader, callout] } }
"#;

impl Rig {
    /// A hub with no Clusters, and a NATS of this kind.
    async fn for_agents(nats: NatsBuilder) -> Self {
        let rig = Rig::before_init(nats).await;
        rig.init(&[]).await;
        for name in MEMBERS {
            rig.remove_by_force(&cluster(name)).await;
            rig.member(name).delete(&role(name)).await.unwrap();
        }
        rig
    }

    fn admin_of(&self, member: &str) -> String {
        format!("--cluster-kubeconfig={}", self.fleet.member(member).unwrap().kubeconfig().display())
    }

    /// Has `join` install a member's agent, and returns its pod.
    async fn install_agent(&self, member: &str, flags: &[&str]) -> AgentPod {
        self.stdout(&[&["join", member, "--agent", &self.admin_of(member)], flags].concat()).await;
        self.agent_pod(member).await
    }

    async fn agent_pod(&self, member: &str) -> AgentPod {
        AgentPod::of(&self.fleet.member(member).unwrap().endpoint, member, &self.nats.workdir).await.unwrap()
    }

    async fn turns_ready(&self, member: &str, want: bool) {
        let is_ready = async || has_condition(&self.hub().get(&cluster(member)).await.unwrap().unwrap(), "Ready");
        expect(&format!("whether {member} is Ready"), want, is_ready).await;
    }

    /// Waits until the member's Ready condition has these words.
    async fn is_said_of(&self, member: &str, words: &str) {
        let said =
            async || self.hub().get(&cluster(member)).await.unwrap().unwrap()["status"]["conditions"].to_string();
        expect(words, Ok(()), async || Some(said().await).filter(|it| !it.contains(words)).map_or(Ok(()), Err)).await;
    }
}

fn role(member: &str) -> Value {
    object("rbac.authorization.k8s.io/v1", "ClusterRole", "", &format!("fleetwake-agent-{member}"))
}

fn start(pod: &AgentPod) -> Server {
    pod.start(BINARY).unwrap()
}

/// The messages that a subscription has had so far.
fn received(subscription: &mut async_nats::Subscriber) -> impl Iterator<Item = async_nats::Message> {
    std::iter::from_fn(|| tokio::task::unconstrained(subscription.next()).now_or_never().flatten())
}

/// Options with an agent's NATS credential.
fn as_agent(pod: &AgentPod) -> ConnectOptions {
    ConnectOptions::with_user_and_password(pod.env["NATS_USER"].clone(), pod.env["NATS_PASSWORD"].clone())
}

/// Logs in as an agent would that ignores its revocation. The result waits until NATS has ended the connection.
async fn logged_in(rig: &Rig, pod: &AgentPod) -> impl Future<Output = ()> + use<> {
    let client = as_agent(pod).connect(rig.nats.url()).await.unwrap();
    async move { expect("the end of a revoked login", true, async || client.connection_state() != State::Connected).await }
}

#[tokio::test]
async fn members_are_served_over_tcp_websocket_and_a_leaf_node_and_catch_up_after_a_cut() {
    let (files, [websocket, leafs, at_leaf]) = (Workdir::new().unwrap(), [(); 3].map(|()| Port::claim().unwrap()));
    let authority = Authority::new(&files).unwrap();
    let tls = authority.issue("nats", &[]).unwrap();
    let Callout { seed, config } = Callout::generate().unwrap();
    let rig = Rig::for_agents(Nats::builder().config(format!(
        "{config}\nwebsocket {{ listen: \"{}\", tls {{ cert_file: {:?}, key_file: {:?} }} }}\nleafnodes {{ listen: \"{}\" }}",
        websocket.address, tls.cert, tls.key, leafs.address
    )))
    .await;
    let key = format!("--agent-issuer-key={}", files.write("issuer.nk", &seed).unwrap().display());
    let _engine = rig.spawn(&["all", &key, "--cluster-failure-threshold=2s"]);

    let link = TcpProxy::start(rig.nats.nodes[0].address()).unwrap();
    let first = rig.install_agent("member1", &[&format!("--agent-nats-url=nats://{}", link.address())]).await;
    rig.is_said_of("member1", "no agent is connected to NATS").await;
    let replicas = [start(&first), start(&first)];

    let flags = [
        format!("--agent-nats-url=wss://{}", websocket.address),
        format!("--agent-nats-ca={}", authority.path.display()),
    ];
    let manifest = rig.stdout(&["join", "member2", "--agent", &flags[0], &flags[1]]).await;
    for object in serde_saphyr::from_multiple::<Value>(&manifest).unwrap() {
        rig.member("member2").apply(&object).await.unwrap();
    }
    let _second = start(&rig.agent_pod("member2").await);

    let third = rig.install_agent("member3", &[&format!("--agent-nats-url=nats://{}", at_leaf.address)]).await;
    let remote = format!("nats://member3:{}@{}", third.env["NATS_PASSWORD"], leafs.address);
    let config = format!("listen: \"{}\"\nleafnodes {{ remotes: [{{url: {remote:?}}}] }}", at_leaf.address);
    let leaf =
        Launch::new(Tool::NatsServer.locate().await.unwrap()).flag("config", files.write("leaf.conf", config).unwrap());
    let (_leaf, _third) = (Server::spawn(&files, "leaf", leaf).unwrap(), start(&third));
    rig.members_ready().await;
    let mut traffic = rig.log().await.client().subscribe("fleetwake.tunnel.>").await.unwrap();
    let at_site = async_nats::connect(at_leaf.address.to_string()).await.unwrap();
    let mut overheard = at_site.subscribe(">").await.unwrap();

    // The status comes back through watches, and the Secret takes many messages.
    let (mut web, word) = (rig.deployment("web", 2, "app:1"), "c2VjcmV0LXdvcmRz".repeat(50_000));
    let secret = rig.object("v1", "Secret", "large", json!({"data": {"key": word}}));
    rig.apply(&[&rig.policy("all", &[&web, &secret], on(&MEMBERS)), &web, &secret]).await;
    rig.rolled_out(&web, 6).await;
    rig.placed(&secret, &MEMBERS).await;
    assert!(rig.across(&secret, "/data/key").await == each(&MEMBERS, &word));
    let seen: Vec<_> = received(&mut traffic).map(|it| it.payload).collect();
    assert!(seen.iter().map(|payload| payload.len()).sum::<usize>() > 3 * word.len());
    assert!(!seen.iter().any(|payload| String::from_utf8_lossy(payload).contains(&word[..16])));
    let overheard: Vec<_> = received(&mut overheard).collect();
    assert!(overheard.len() > 1 && overheard.iter().all(|it| it.subject.starts_with("fleetwake.tunnel.member3-")));
    assert!(at_site.request("$JS.API.INFO", "".into()).await.is_err());
    drop((at_site, traffic));
    let stored = rig.hub().get(&object("v1", "Secret", ACCOUNTS, "member1")).await.unwrap().unwrap();
    let keys: Vec<_> = stored["data"].as_object().unwrap().keys().map(|key| key.as_str()).collect();
    assert!(keys.contains(&"natsPasswordHash") && !keys.contains(&"natsPassword") && !keys.contains(&"token"));
    assert!(!rig.stdout(&["explain", "deploy/web", "-n", &rig.ns]).await.contains("cannot tell"));

    // Each replica serves alone: while the other is frozen, and when it has been stopped.
    let mut update = async |image: &str| {
        *web.pointer_mut(IMAGE).unwrap() = json!(image);
        rig.apply(&[&web]).await;
        web.clone()
    };
    replicas[0].process().signal(Signal::STOP).unwrap();
    rig.reaches(&update("app:2").await, IMAGE, each(&MEMBERS, "app:2")).await;
    replicas[0].process().signal(Signal::CONT).unwrap();
    assert!(replicas[1].process().terminate(PATIENCE).await.unwrap().success());
    let web = update("app:3").await;
    rig.reaches(&web, IMAGE, each(&MEMBERS, "app:3")).await;
    rig.members_ready().await;
    rig.rolled_out(&web, 6).await;

    let (uids, before) = (rig.across(&web, UID).await, rig.settle().await);
    link.set_mode(Mode::Refuse).await.unwrap();
    link.set_delay(Duration::from_millis(200));
    rig.turns_ready("member1", false).await;
    update("app:4").await;
    rig.reaches(&web, IMAGE, json!({"member1": "app:3", "member2": "app:4", "member3": "app:4"})).await;
    link.set_mode(Mode::Pass).await.unwrap();
    rig.reaches(&web, IMAGE, each(&MEMBERS, "app:4")).await;
    rig.members_ready().await;
    rig.rolled_out(&web, 6).await;
    let mut writes = rig.writes_since(&before).await;
    writes.as_object_mut().unwrap().retain(|write, _| write.starts_with("member1") && !write.ends_with("/status"));
    assert_eq!((writes, rig.across(&web, UID).await), (json!({"member1 APPLY deployments": 1}), uids));

    let password = Issuer::new(&seed, "$G", "$SYS").unwrap().revoker_password;
    let revoker = || ConnectOptions::with_user_and_password(REVOKER.into(), password.clone());
    assert!(revoker().connect(rig.nats.url()).await.is_ok());
    let from_outside =
        revoker().add_root_certificates(authority.path.clone()).connect(format!("wss://{}", websocket.address));
    assert!(from_outside.await.unwrap_err().to_string().contains("authorization"));
    let leaves = async || rig.nats.nodes[0].monitor("/leafz").await.unwrap()["leafnodes"].clone();
    assert_eq!(leaves().await, 1);
    rig.stdout(&["unjoin", "member3"]).await;
    expect("the leaf nodes after an unjoin", json!(0), leaves).await;
}

#[tokio::test]
async fn agents_credentials_reach_one_tunnel_and_one_member_until_they_are_replaced_or_revoked() {
    let issuer = nkeys::KeyPair::new_account();
    let rig = Rig::for_agents(Nats::builder().config(LEAST_RIGHTS.replace("ISSUER", &issuer.public_key()))).await;
    let hub = kube::config::Kubeconfig::read_from(rig.fleet.hub().kubeconfig()).unwrap();
    let hub = Api::new(kube::Config::from_custom_kubeconfig(hub, &Default::default()).await.unwrap()).unwrap();
    let user = |name: &str| Access {
        url: rig.nats.url(),
        user_and_password: Some((name.into(), "word".into())),
        ..Access::default()
    };
    let issuer = Issuer::new(&issuer.seed().unwrap(), "APPS", "SYS").unwrap();
    tokio::spawn(callout::answer(user("callout"), hub.clone(), issuer));
    let engine = rig.spawn(&["all", "--cluster-failure-threshold=2s"]);
    let (first, second) = (rig.install_agent("member1", &[]).await, rig.install_agent("member2", &[]).await);
    let agent = start(&first);
    rig.turns_ready("member1", true).await;

    let tunnel_of = async |member| {
        let secret = rig.hub().get(&object("v1", "Secret", ACCOUNTS, member)).await.unwrap().unwrap();
        format!("fleetwake.tunnel.{}", fleetwake_runtime::members::entry(&secret, "tunnel").unwrap())
    };
    let (own, other, (report, mut refusals)) =
        (tunnel_of("member1").await, tunnel_of("member2").await, tokio::sync::mpsc::unbounded_channel());
    let options = as_agent(&first).event_callback(move |event| {
        let _ = matches!(event, Event::ServerError(_)) && report.send(event.to_string().to_lowercase()).is_ok();
        std::future::ready(())
    });
    let client = options.connect(rig.nats.url()).await.unwrap();
    let others = ["fw.g.input.x", "$JS.API.STREAM.LIST", "$KV.fleetwake-leases.x", "$SYS.REQ.USER.AUTH", "_INBOX.x"];
    let tunnels = [format!("{other}.hub.x"), format!("{other}.agent.open")];
    for subject in others.map(String::from).into_iter().chain(tunnels) {
        client.publish(subject.clone(), "".into()).await.unwrap();
        let _subscription = client.subscribe(subject.clone()).await.unwrap();
        for verb in ["publish", "subscription"] {
            let refusal = tokio::time::timeout(PATIENCE, refusals.recv()).await.expect(&subject).unwrap();
            assert!(
                refusal.contains(&format!("violation for {verb}")) && refusal.contains(&subject.to_lowercase()),
                "{refusal}"
            );
        }
    }
    drop(client);

    // An agent in the wrong cluster gets no write, and neither does its own cluster's Cluster move there.
    let mut misplaced = rig.agent_pod("member1").await;
    let elsewhere = "FLEETWAKE_CLUSTER_KUBECONFIG";
    misplaced.env.insert(elsewhere.into(), second.env[elsewhere].clone());
    agent.kill();
    let misplaced = start(&misplaced);
    rig.is_said_of("member1", "WrongMember").await;
    drop(misplaced);
    agent.revive().unwrap();
    rig.turns_ready("member1", true).await;

    // The member's owner decides what the agent may do, and a repeated join changes neither that nor its credentials.
    let rules = json!([
        {"apiGroups": ["*"], "resources": ["namespaces", "nodes", "pods"], "verbs": ["*"]},
        {"nonResourceURLs": ["*"], "verbs": ["get"]},
    ]);
    rig.member("member1").patch(&role("member1"), &json!({"rules": rules})).await.unwrap();
    let repeated = rig.install_agent("member1", &["--agent-image=fleetwake:next"]).await;
    let printed = rig.stdout(&["join", "member1", "--agent"]).await;
    assert!(
        printed.contains("fleetwake:next") && !printed.contains("kind: Secret") && !printed.contains("ClusterRole")
    );
    assert_eq!(repeated.env["NATS_PASSWORD"], first.env["NATS_PASSWORD"]);
    let members = Members::new(hub).with_nats(user("reader"));
    let stored = fleetwake_json::from_value(rig.hub().get(&cluster("member1")).await.unwrap().unwrap()).unwrap();
    let api = members.api(&stored).await.unwrap();
    api.read::<Value>("/api/v1/nodes").await.unwrap();
    let refusal = api.read::<Value>("/api/v1/secrets").await.unwrap_err().to_string();
    assert!(refusal.contains("fleetwake-agent-member1\" cannot list"), "{refusal}");
    let direct = rig.cli(&["join", "member1", &rig.admin_of("member1")]).await;
    assert!(String::from_utf8_lossy(&direct.stderr).contains("has joined through an agent"));

    let (ended, bystander) = (logged_in(&rig, &first).await, as_agent(&second).connect(rig.nats.url()).await.unwrap());
    let renewed = rig.install_agent("member1", &["--new-credentials"]).await;
    ended.await;
    assert!(as_agent(&first).connect(rig.nats.url()).await.is_err());
    assert_ne!(tunnel_of("member1").await, own);
    assert_eq!(rig.member("member1").get(&role("member1")).await.unwrap().unwrap()["rules"], rules);
    agent.kill();
    rig.turns_ready("member1", false).await;
    let _agent = start(&renewed);
    rig.turns_ready("member1", true).await;

    let ended = logged_in(&rig, &renewed).await;
    let said = rig.stdout(&["unjoin", "member1", &rig.admin_of("member1")]).await;
    assert!(said.contains("no longer accepts"), "{said}");
    ended.await;
    assert_eq!(bystander.statistics().connects.load(Relaxed), 1, "another member's agent was cut off");
    assert!(as_agent(&renewed).connect(rig.nats.url()).await.is_err());
    assert!(as_agent(&second).connect(rig.nats.url()).await.is_ok());
    assert_eq!(rig.member("member1").get(&role("member1")).await.unwrap(), None);

    // A member can give up its agent and take one again, and each time loses the account that it no longer needs.
    let (member, account) =
        (rig.fleet.member("member2").unwrap(), object("v1", "ServiceAccount", ACCOUNTS, "karmada-member2"));
    rig.stdout(&["join", "member2", &rig.admin_of("member2"), "--api-endpoint", &member.endpoint.url]).await;
    rig.turns_ready("member2", true).await;
    assert!(as_agent(&second).connect(rig.nats.url()).await.is_err());
    assert_eq!(member.api().get(&role("member2")).await.unwrap(), None);
    rig.install_agent("member2", &[]).await;
    assert_eq!(member.api().get(&account).await.unwrap(), None);
    rig.turns_ready("member2", false).await;
    let said = rig.stdout(&["unjoin", "member2", "--force"]).await;
    assert!(said.contains("deployment/fleetwake-agent-member2"), "{said}");
    for log in [engine.process.log(), agent.process().log()] {
        assert!(!log.contains(&first.env["NATS_PASSWORD"]) && !log.contains("PRIVATE KEY"));
    }

    match Enclave::new(&rig.nats.workdir).await {
        Ok(enclave) => member_with_no_way_in_is_served(&rig, &enclave).await,
        Err(why) => eprintln!("not checked: a member in a network namespace, which needs root on Linux ({why})"),
    }
}

/// Moves a member's API server into a network namespace, where only its agent can reach it.
async fn member_with_no_way_in_is_served(rig: &Rig, enclave: &Enclave) {
    let (member, pod) = (rig.fleet.member("member3").unwrap(), rig.install_agent("member3", &[]).await);
    let etcd = member.etcd_url().trim_start_matches("http://").parse().unwrap();
    let _ways_out = [etcd, rig.nats.nodes[0].address()].map(|address| enclave.let_out(address));
    let command = std::fs::read_to_string(format!("/proc/{}/cmdline", member.server.process().pid())).unwrap();
    member.server.kill();
    let inside = Server::spawn(&rig.nats.workdir, "enclosed", enclave.launch().args(command.split_terminator('\0')));
    let (inside, _agent) = (inside.unwrap(), pod.start_with(enclave.launch().arg(BINARY)).unwrap());

    rig.turns_ready("member3", true).await;
    let note = rig.config_map("note", "hello");
    rig.apply(&[&rig.policy("note", &[&note], on(&["member3"])), &note]).await;
    expect("the note is applied", true, async || {
        rig.bindings().await.iter().any(|it| has_condition(it, "FullyApplied"))
    })
    .await;
    assert!(tokio::net::TcpStream::connect(member.address()).await.is_err());

    drop(inside);
    member.start().await.unwrap();
    rig.reaches(&note, "/data/key", json!({"member3": "hello"})).await;
}

#[tokio::test]
async fn dev_runs_its_sample_through_agents() {
    let (_turn, logs) = (turn().await, Workdir::new().unwrap());
    let process = logs.spawn("dev", &Launch::new(BINARY).args(["dev", "--once", "--agents", "--log=info"])).unwrap();
    let (status, said) = (process.wait(PATIENCE * 3).await.unwrap(), process.log());
    assert!(status.success() && said.contains("auth callout") && said.contains("web is ready on the hub"), "{said}");
}
