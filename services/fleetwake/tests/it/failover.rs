//! Members fail, and come back.

use fleetwake_json::{Value, json};
use fleetwake_sandbox::{Fault, HttpProxy, Mode, TcpProxy, object};
use jiff::{SignedDuration, Timestamp};

use crate::rig::*;

const LOST: &str = "example.com/lost";
const NOT_READY: &str = "cluster.karmada.io/not-ready";

#[tokio::test]
async fn member_that_is_down_hung_or_overloaded_holds_up_no_other() {
    let rig = Rig::start().await;
    let proxy = HttpProxy::start(&rig.fleet.member("member3").unwrap().endpoint).unwrap();
    let wire = TcpProxy::start(proxy.endpoint.url.trim_start_matches("http://").parse().unwrap()).unwrap();
    rig.fleet.register("member3", &proxy.endpoint.via(format!("http://{}", wire.address()))).await.unwrap();
    // There are more keys than workers, so a member that held workers which the others need would stop them.
    let engine = rig.spawn(&["all", "--executor-concurrency=2", "--cluster-failure-threshold=1h"]);
    rig.members_ready().await;
    let maps = |value: &str| (0..6).map(|number| rig.config_map(&format!("map-{number}"), value)).collect::<Vec<_>>();
    let arrives = async |value: &str, on_member3: &str| {
        for map in maps(value) {
            rig.reaches(&map, "/data/key", json!({"member1": value, "member2": value, "member3": on_member3})).await;
        }
    };
    let edit = async |value: &str, on_member3: &str| {
        rig.apply(&maps(value).iter().collect::<Vec<_>>()).await;
        arrives(value, on_member3).await;
    };
    let attempts = || proxy.requests().iter().filter(|request| request.path.contains("/configmaps/")).count();
    rig.apply(&[&rig.policy("maps", &[&maps("")[0]], on(&MEMBERS))]).await;
    edit("well", "well").await;

    proxy.inject("", Fault::Stall);
    proxy.reset_records();
    edit("hung", "well").await;
    expect("requests to the hung member", 2, async || attempts()).await;
    // The first binding of a kind waits for the members to be searched for copies, but not for one that is silent.
    let account = rig.object("v1", "ServiceAccount", "first-of-its-kind", json!({}));
    rig.apply(&[&rig.policy("accounts", &[&account], on(&["member1"])), &account]).await;
    rig.placed(&account, &["member1"]).await;
    proxy.clear_faults();
    arrives("hung", "hung").await;

    proxy.inject("", Fault::Status(429));
    proxy.reset_records();
    edit("busy", "hung").await;
    expect("a request to the busy member", true, async || attempts() > 0).await;
    proxy.clear_faults();
    arrives("busy", "busy").await;

    wire.set_mode(Mode::Refuse).await.unwrap();
    edit("down", "busy").await;
    engine.logs("its Works wait until it answers").await;
    // With no key in backoff there is no timer, so only the member's return can bring the edit there.
    expect("keys in backoff", 0.0, async || engine.metric("fleetwake_failing_keys{service=\"executor\"}").await).await;
    wire.set_mode(Mode::Pass).await.unwrap();
    arrives("down", "down").await;
}

#[tokio::test]
async fn rotated_credentials_are_picked_up_without_a_restart() {
    let rig = Rig::start().await;
    let (member, endpoint) = (rig.member("member1"), &rig.fleet.member("member1").unwrap().endpoint);
    let rights = object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "", &rig.ns);
    // Moves the rights to a new account, and registers its token.
    let rotate = async |suffix: &str| {
        let (name, mut rights) = (format!("{}-{suffix}", rig.ns), rights.clone());
        member.create(&object("v1", "ServiceAccount", "default", &name)).await.unwrap();
        rights["roleRef"] =
            json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"});
        rights["subjects"] = json!([{"kind": "ServiceAccount", "namespace": "default", "name": name}]);
        member.apply(&rights).await.unwrap();
        let token = member.service_account_token("default", &name).await.unwrap();
        rig.fleet.register("member1", &endpoint.with_token(token)).await.unwrap();
    };
    rig.fleet.register("member1", &endpoint.with_token("expired")).await.unwrap();
    // Apart, so that the executor cannot profit from the watcher's reading the Secret.
    let _engines = [rig.spawn(&["watcher", "--cluster-failure-threshold=1s"]), rig.spawn(&SERVICES[1..])];
    expect("Ready", json!("StatusCollectionFailed"), async || reason(&rig, &cluster("member1"), "Ready").await).await;

    rotate("first").await;
    rig.members_ready().await;
    let map = rig.config_map("map", "1");
    rig.apply(&[&rig.policy("map", &[&map], on(&["member1"])), &map]).await;
    rig.placed(&map, &["member1"]).await;

    rotate("second").await;
    rig.apply(&[&rig.config_map("map", "2")]).await;
    rig.reaches(&map, "/data/key", json!({"member1": "2"})).await;
    member.delete(&rights).await.unwrap();
}

#[tokio::test]
async fn lost_cluster_is_tainted_and_left_unless_most_are_lost() {
    let rig = Rig::start().await;
    let wires = [rig.wire("member1").await, rig.wire("member2").await];
    let run = || rig.spawn(&["all", "--cluster-failure-threshold=1s"]);
    let engine = run();
    rig.members_ready().await;
    let [eager, patient] = ["eager", "patient"].map(|name| rig.deployment(name, 4, "app:1"));
    let an_hour = json!([{"key": LOST, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 3600}]);
    for (app, tolerations) in [(&eager, json!([])), (&patient, an_hour)] {
        let name = app["metadata"]["name"].as_str().unwrap();
        let mut policy = rig.policy(name, &[app], weighted(&[("member1", 1), ("member3", 1)]));
        policy["spec"]["resourceSelectors"][0]["name"] = json!(name);
        policy["spec"]["placement"]["clusterTolerations"] = tolerations;
        rig.apply(&[&policy, app]).await;
        rig.rolled_out(app, 4).await;
    }

    for (wire, member) in wires.iter().zip(MEMBERS) {
        wire.set_mode(Mode::Refuse).await.unwrap();
        expect(member, vec![NOT_READY.to_owned()], async || taint_keys(&rig, member).await).await;
    }
    assert_eq!(reason(&rig, &cluster("member1"), "Ready").await, "ClusterNotReachable");
    let mut policy = object(POLICY_API, "ClusterTaintPolicy", "", "leave-lost-clusters");
    let ready = |operator| json!([{"conditionType": "Ready", "operator": operator, "statusValues": ["True"]}]);
    let taints = json!([{"key": LOST, "effect": "NoExecute"}]);
    policy["spec"] = json!({"addOnConditions": ready("NotIn"), "removeOnConditions": ready("In"), "taints": taints});
    rig.apply(&[&policy]).await;
    let binding = |name: &str| object(BINDING_API, "ResourceBinding", &rig.ns, &format!("{name}-deployment"));
    let obstacle = async || reason(&rig, &binding("eager"), "FailoverPossible").await;
    expect("FailoverPossible", json!("EvictionsPaused"), obstacle).await;
    assert_eq!(rig.across(&eager, REPLICAS).await, json!({"member1": 2, "member3": 2}));

    wires[1].set_mode(Mode::Pass).await.unwrap();
    rig.reaches(&eager, REPLICAS, json!({"member1": 2, "member3": 4})).await;
    assert_eq!(rig.across(&patient, REPLICAS).await, json!({"member1": 2, "member3": 2}));

    // Nearly all of the hour passes while nothing runs. A timer that began again would outlast the test.
    engine.stop().await;
    let mut lost = rig.hub().get(&cluster("member1")).await.unwrap().unwrap();
    let (mut taints, mut conditions) = (lost["spec"]["taints"].take(), lost["status"]["conditions"].take());
    let due = Timestamp::from_second(Timestamp::now().as_second() + 4).unwrap();
    for taint in taints.as_array_mut().unwrap() {
        taint["timeAdded"] = json!(due - SignedDuration::from_hours(1));
    }
    for condition in conditions.as_array_mut().unwrap() {
        condition["lastTransitionTime"] = json!(due - SignedDuration::from_hours(1));
    }
    rig.hub().patch(&lost, &json!({"spec": {"taints": taints}})).await.unwrap();
    rig.hub().patch_subresource(&lost, "status", &json!({"status": {"conditions": conditions}})).await.unwrap();
    let _engine = run();
    rig.reaches(&patient, REPLICAS, json!({"member1": 2, "member3": 4})).await;
    assert!(Timestamp::now() >= due, "it left before its toleration ran out");

    wires[0].set_mode(Mode::Pass).await.unwrap();
    expect("member1", Vec::new(), async || taint_keys(&rig, "member1").await).await;
    for app in [&eager, &patient] {
        rig.reaches(app, REPLICAS, json!({"member3": 4})).await;
    }
}

/// The reason of a condition of a hub object.
async fn reason(rig: &Rig, object: &Value, condition: &str) -> Value {
    let stored = rig.hub().get(object).await.unwrap().unwrap_or_default();
    let mut conditions = stored["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|found| found["type"] == condition).map(|found| found["reason"].clone()).unwrap_or_default()
}

async fn taint_keys(rig: &Rig, member: &str) -> Vec<String> {
    let stored = rig.hub().get(&cluster(member)).await.unwrap().unwrap();
    let taints = stored["spec"]["taints"].as_array().into_iter().flatten();
    taints.map(|taint| taint["key"].as_str().unwrap().to_owned()).collect()
}
