//! Clusters that lead to the wrong place, or to a member that another has.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{ConnectInfo, Request},
};
use fleetwake_json::{Value, json};
use fleetwake_sandbox::{Fault, Mode, TcpProxy, object};
use tokio::net::TcpListener;

use super::ready_reason;
use crate::rig::*;

/// An address that can be turned to another API server, and is let in by each. A connection stays where it first led.
struct Switch {
    wire: TcpProxy,
    routes: Arc<Mutex<(kube::Client, HashMap<SocketAddr, kube::Client>)>>,
}

impl Switch {
    async fn to(server: &fleetwake_sandbox::Api) -> Self {
        let routes = Arc::new(Mutex::new((server.client().await.unwrap(), HashMap::new())));
        let shared = Arc::clone(&routes);
        let forward = async move |ConnectInfo(peer): ConnectInfo<SocketAddr>, request: Request| {
            let client: kube::Client = {
                let (current, by_peer) = &mut *shared.lock().unwrap();
                by_peer.entry(peer).or_insert_with(|| current.clone()).clone()
            };
            let (mut head, body) = request.into_parts();
            head.headers.remove(http::header::HOST);
            let request = http::Request::from_parts(head, to_bytes(body, usize::MAX).await.unwrap().into());
            client.send(request).await.unwrap().map(Body::new)
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let wire = TcpProxy::start(listener.local_addr().unwrap()).unwrap();
        let service = Router::new().fallback(forward).into_make_service_with_connect_info::<SocketAddr>();
        tokio::spawn(axum::serve(listener, service).into_future());
        Self { wire, routes }
    }

    /// As when a name is given to another server.
    async fn reconnect_to(&self, server: &fleetwake_sandbox::Api) {
        self.wire.set_mode(Mode::Refuse).await.unwrap();
        self.divert_to(server).await;
        self.wire.set_mode(Mode::Pass).await.unwrap();
    }

    /// As an HTTP proxy does, whose clients keep their connections.
    async fn divert_to(&self, server: &fleetwake_sandbox::Api) {
        let client = server.client().await.unwrap();
        *self.routes.lock().unwrap() = (client, HashMap::new());
    }
}

#[tokio::test]
async fn address_that_comes_to_lead_elsewhere_is_not_written_to() {
    let rig = Rig::start().await;
    let switch = Switch::to(rig.member("member1")).await;
    let endpoint = rig.fleet.member("member1").unwrap().endpoint.via(format!("http://{}", switch.wire.address()));
    rig.fleet.register("member1", &endpoint).await.unwrap();
    let (watcher, _consumers) = (rig.spawn(&["watcher"]), rig.spawn(&SERVICES[1..]));
    rig.members_ready().await;
    let map = |value| rig.config_map("map", value);
    rig.apply(&[&rig.policy("map", &[&map("")], on(&["member1"])), &map("1")]).await;
    rig.placed(&map(""), &["member1"]).await;
    drop(watcher);

    // Nobody keeps the status now, so the executor has only itself to go by.
    let watcher = rig.spawn(&["watcher", "--no-cluster-status"]);
    watcher.ready().await;
    switch.reconnect_to(rig.member("member2")).await;
    rig.apply(&[&map("2")]).await;
    let is_noticed = async || rig.stdout(&["status"]).await.contains("leads to the member of the Cluster member2");
    expect("the executor to notice", true, is_noticed).await;
    assert_eq!(rig.across(&map(""), "/data/key").await, json!({"member1": "1"}));
    drop(watcher);

    // A new watcher has only the record.
    let _watcher = rig.spawn(&["watcher"]);
    assert!(ready_reason(&rig, "member1", "WrongMember").await.contains("member2"));
    switch.divert_to(rig.member("member1")).await;
    ready_reason(&rig, "member1", "ClusterReady").await;
    rig.reaches(&map(""), "/data/key", json!({"member1": "2"})).await;

    rig.settle().await;
    switch.divert_to(rig.hub()).await;
    ready_reason(&rig, "member1", "MemberIsHub").await;
    let before = rig.hub().get(&map("")).await.unwrap().unwrap();
    let asked = json!({"metadata": {"annotations": {"fleetwake.io/delete-workloads": "true"}}});
    rig.hub().patch(&cluster("member1"), &asked).await.unwrap();
    leave(&rig, "member1").await;
    assert_eq!(rig.hub().get(&map("")).await.unwrap().unwrap()["metadata"]["uid"], before["metadata"]["uid"]);
    assert_eq!(rig.across(&map(""), "/data/key").await, json!({"member1": "2"}));
}

#[tokio::test]
async fn second_cluster_for_a_member_does_nothing_until_the_first_has_left() {
    let rig = Rig::start().await;
    let register = async |name| rig.fleet.register(name, &rig.fleet.member("member1").unwrap().endpoint).await.unwrap();
    // It comes with the others, before any has a record.
    register("twin").await;
    let _engines = [rig.spawn(&["watcher"]), rig.spawn(&SERVICES[1..])];
    rig.members_ready().await;
    assert!(ready_reason(&rig, "twin", "MemberTaken").await.contains("as member1"));
    let map = |value| rig.config_map("map", value);
    rig.apply(&[&rig.policy("map", &[&map("")], on(&["member1", "twin", "renamed"])), &map("1")]).await;
    let uids = rig.placed(&map(""), &["member1"]).await;

    let before = rig.settle().await;
    let asked = json!({"metadata": {"annotations": {"fleetwake.io/delete-workloads": "true"}}});
    rig.hub().patch(&cluster("twin"), &asked).await.unwrap();
    leave(&rig, "twin").await;
    assert_eq!(rig.writes().await[1..], before[1..]);

    register("renamed").await;
    rig.stdout(&["unjoin", "member1"]).await;
    ready_reason(&rig, "renamed", "ClusterReady").await;
    rig.apply(&[&map("2")]).await;
    rig.reaches(&map(""), "/data/key", json!({"member1": "2"})).await;
    assert_eq!(rig.across(&map(""), UID).await, uids);
}

#[tokio::test]
async fn rebuilt_member_comes_back_with_one_join() {
    let rig = Rig::start().await;
    rig.remove_by_force(&cluster("member2")).await;
    let switch = Switch::to(rig.member("member1")).await;
    let address = format!("http://{}", switch.wire.address());
    rig.fleet.register("member1", &rig.fleet.member("member1").unwrap().endpoint.via(&address)).await.unwrap();
    let _engine = rig.spawn(&["all"]);
    let map = rig.config_map("map", "1");
    rig.apply(&[&rig.policy("map", &[&map], on(&["member1"])), &map]).await;
    rig.placed(&map, &["member1"]).await;

    switch.reconnect_to(rig.member("member2")).await;
    assert!(ready_reason(&rig, "member1", "WrongMember").await.contains("`fleetwake join member1 --replace`"));
    rig.placed(&map, &["member1"]).await;
    let rebuilt = rig.fleet.member("member2").unwrap().kubeconfig().to_str().unwrap();
    let join = ["join", "member1", "--cluster-kubeconfig", rebuilt, "--api-endpoint", &address, "--replace"];
    // Nothing tells a rebuilt member from the wrong kubeconfig.
    let secret = async || rig.hub().get(&object("v1", "Secret", "karmada-cluster", "member1")).await.unwrap();
    let before = secret().await;
    assert!(String::from_utf8(rig.cli(&join[..6]).await.stderr).unwrap().contains("add --replace"));
    assert_eq!(secret().await, before);
    let said = rig.stdout(&join).await;
    assert!(said.contains("another cluster than the one that had this name"), "{said}");
    ready_reason(&rig, "member1", "ClusterReady").await;
    rig.placed(&map, &["member1", "member2"]).await;
}

#[tokio::test]
async fn busy_member_stays_ready_and_one_without_its_secret_does_not() {
    let rig = Rig::start().await;
    let proxy = rig.intercept("member1").await;
    let _engine = rig.spawn(&["all", "--cluster-failure-threshold=1s"]);
    rig.members_ready().await;
    let stored = async || -> Value { rig.hub().get(&cluster("member1")).await.unwrap().unwrap() };
    let before = stored().await;
    for path in ["/api", "/version"] {
        proxy.inject(path, Fault::Status(429));
    }
    proxy.reset_records();
    let probes = || proxy.requests().iter().filter(|request| request.path == "/readyz").count();
    expect("probes past a survey and the threshold", true, async || probes() >= 6).await;
    assert_eq!(stored().await, before);

    // An edit of the Cluster has its Secret read at once, rather than within a minute.
    proxy.clear_faults();
    let secret = object("v1", "Secret", "karmada-cluster", "member1");
    rig.hub().delete(&secret).await.unwrap();
    rig.hub().patch(&cluster("member1"), &json!({"spec": {"region": "eu"}})).await.unwrap();
    assert!(ready_reason(&rig, "member1", "CredentialsMissing").await.contains("karmada-cluster/member1"));
    rig.fleet.register("member1", &proxy.endpoint).await.unwrap();
    rig.members_ready().await;
}

#[tokio::test]
async fn member_whose_requests_queue_stays_ready() {
    let rig = Rig::start().await;
    let proxy = rig.intercept("member1").await;
    let engine = rig.run_all().await;
    rig.settle().await;
    engine.stop().await;
    let stored = async || rig.hub().get(&cluster("member1")).await.unwrap();
    let before = stored().await;
    for path in ["/api", "/version"] {
        proxy.inject(path, Fault::Stall);
    }
    // A new process has no connection that is already checked.
    let engine = rig.spawn(&["all", "--cluster-failure-threshold=0s", "--log=info,fleetwake_watcher=debug"]);
    engine.logs("too busy to survey").await;
    assert_eq!(stored().await, before);
    proxy.inject("/readyz", Fault::Status(503));
    ready_reason(&rig, "member1", "ClusterNotReachable").await;
}

async fn leave(rig: &Rig, name: &str) {
    rig.hub().delete(&cluster(name)).await.unwrap();
    expect(name, None, async || rig.hub().get(&cluster(name)).await.unwrap()).await;
}
