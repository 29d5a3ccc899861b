//! NATS and the hub fail, lose data or run out of space while the services run.

use base64::{Engine as _, engine::general_purpose::STANDARD};
use fleetwake_json::{Value, json};
use fleetwake_runtime::log::{Log, Publication, Stream};
use fleetwake_sandbox::{Fault, HttpProxy, Nats};

use crate::rig::{shop::Shop, *};

const REBUILDS: &str = "fleetwake_view_rebuilds_total";

#[tokio::test]
async fn nats_can_restart_and_lose_everything_without_a_write() {
    let rig = Rig::before_init(Nats::builder()).await;
    rig.init(&["--partitions", "4"]).await;
    let engines = [rig.spawn(&SERVICES[..2]), rig.spawn(&SERVICES[2..])];
    rig.members_ready().await;
    let mut shop = Shop::open(&rig, 2).await;

    let (_, restarted) = tokio::join!(shop.churn(), rig.nats.restart());
    restarted.unwrap();
    shop.converges().await;

    let writes = rig.settle().await;
    let rebuilds = [engines[0].metric(REBUILDS).await, engines[1].metric(REBUILDS).await];
    let keys = engines[1].metric("fleetwake_keys{service=\"executor\"}").await;
    rig.nats.wipe().await.unwrap();
    for (engine, earlier) in engines.iter().zip(rebuilds) {
        engine.counts_past(REBUILDS, earlier).await;
        engine.ready().await;
    }
    // Tombstones are not published again, so the key of the deleted Deployment is gone.
    engines[1].counts_past("fleetwake_keys{service=\"executor\"}", keys - 2.0).await;
    assert_eq!(rig.writes_since(&writes).await, json!({}));
    assert_eq!(rig.log().await.partitions().await.unwrap(), 4, "the streams come back as they were");
    shop.churn().await;
    shop.converges().await;
}

#[tokio::test]
async fn one_nats_node_of_three_can_be_killed_under_load() {
    let rig = Rig::before_init(Nats::builder().clustered()).await;
    rig.init(&["--partitions", "4"]).await;
    let _engines = [rig.run_all().await, rig.spawn(&["all"])];
    let mut shop = Shop::open(&rig, 2).await;
    let state = state_stream(&rig.log().await, "INFO", json!({})).await;
    assert_eq!(state["config"]["num_replicas"], 3);
    let leader: usize = state["cluster"]["leader"].as_str().unwrap().trim_start_matches("nats").parse().unwrap();

    shop.churn().await;
    rig.nats.nodes[leader - 1].server.kill();
    let began = std::time::Instant::now();
    shop.churn().await;
    shop.converges().await;
    println!("converged {:?} after the loss of the stream's leader", began.elapsed());
}

#[tokio::test]
async fn full_stream_and_undecodable_event_lose_no_change() {
    let rig = Rig::start().await;
    let (engine, log) = (rig.run_all().await, rig.log().await);
    let incompressible: String = std::iter::repeat_with(fastrand::alphanumeric).take(200_000).collect();
    let (small, large) = (rig.config_map("small", "1"), rig.config_map("large", &incompressible));
    rig.apply(&[&rig.policy("maps", &[&small], on(&["member1"])), &small]).await;
    let uids = rig.placed(&small, &["member1"]).await;

    let key = fleetwake_schemas::Reference::of(&small);
    let address = fleetwake_events::Address::of(None, &small).unwrap();
    log.publish(Publication::new(fleetwake_events::Subject::keyed(&address, &key, 16), "not an event")).await.unwrap();
    engine.counts_past("fleetwake_events_undecodable_total", 0.0).await;
    rig.apply(&[&rig.config_map("small", "2")]).await;
    rig.reaches(&small, "/data/key", json!({"member1": "2"})).await;

    let mut stream = state_stream(&log, "INFO", json!({})).await;
    stream["config"]["max_bytes"] = json!(stream["state"]["bytes"].as_u64().unwrap() + 100_000);
    state_stream(&log, "UPDATE", stream["config"].clone()).await;
    rig.apply(&[&large]).await;
    engine.complains("maximum bytes exceeded").await;
    // It goes without its body, which readers fetch.
    rig.placed(&large, &["member1"]).await;
    rig.apply(&[&rig.config_map("small", "3")]).await;
    rig.reaches(&small, "/data/key", json!({"member1": "3"})).await;

    stream["config"]["max_bytes"] = json!(-1);
    state_stream(&log, "UPDATE", stream["config"].clone()).await;
    engine.ready().await;
    assert_eq!(rig.across(&small, UID).await, uids);
    rig.hub().delete(&large).await.unwrap();
    rig.placed(&large, &[]).await;
}

#[tokio::test]
async fn objects_over_the_payload_limit_are_propagated_edited_and_deleted() {
    let rig = Rig::start().await;
    let _engine = rig.run_all().await;
    // Kubernetes accepts 1 MiB of data, which is 1.4 MB in base64.
    let objects = |byte: u8| {
        let data = json!({"blob": STANDARD.encode(vec![byte; (1 << 20) - 16])});
        [("Secret", "data"), ("ConfigMap", "binaryData")]
            .map(|(kind, field)| (rig.object("v1", kind, "large", json!({field: data})), field))
    };
    let [(secret, _), (map, _)] = objects(1);
    rig.apply(&[&rig.policy("large", &[&secret, &map], on(&["member1"]))]).await;
    for (object, field) in [objects(1), objects(2)].into_iter().flatten() {
        rig.apply(&[&object]).await;
        let is_copied =
            async || rig.member("member1").get(&object).await.unwrap().is_some_and(|copy| copy[field] == object[field]);
        expect(field, true, is_copied).await;
    }
    for object in [&secret, &map] {
        rig.hub().delete(object).await.unwrap();
    }
    rig.placed(&secret, &[]).await;
    rig.leaves_nothing(&map).await;
}

#[tokio::test]
async fn hub_can_restart_compact_and_go_back_in_time_without_losing_a_workload() {
    let rig = Rig::start().await;
    let hub = HttpProxy::start(&rig.fleet.hub().endpoint).unwrap();
    let engine = rig.spawn_via(&hub.endpoint, &["all"]);
    rig.members_ready().await;
    let [older, newer] = ["older", "newer"].map(|name| rig.deployment(name, 1, "app:1"));
    rig.apply(&[&rig.policy("all", &[&older], on(&["member1"])), &older]).await;
    rig.rolled_out(&older, 1).await;
    let older_uids = rig.across(&older, UID).await;

    // Taking the snapshot restarts the hub, which then has no history to resume a watch from.
    rig.fleet.hub().compact_history().await.unwrap();
    let snapshot = rig.fleet.snapshot_hub().await.unwrap();
    rig.apply(&[&rig.deployment("older", 1, "app:2"), &newer]).await;
    rig.reaches(&older, IMAGE, json!({"member1": "app:2"})).await;
    rig.rolled_out(&newer, 1).await;
    let newer_uids = rig.across(&newer, UID).await;

    // The worst order: the log learns that the binding and the Work are gone while it still shows their template.
    hub.inject("/v1/deployments?", Fault::Status(503));
    rig.fleet.restore_hub(&snapshot).await.unwrap();
    let only_templates_are_missing = async || {
        let (_, problems) = engine.get("/readyz").await;
        problems.lines().map(|line| line.contains("Deployment")).collect::<Vec<_>>()
    };
    expect("/readyz", vec![true], only_templates_are_missing).await;
    rig.settle().await;
    assert_eq!(rig.works().await.len(), 1, "a Work was made for a template that the hub does not have");
    hub.clear_faults();
    rig.reaches(&older, IMAGE, json!({"member1": "app:1"})).await;
    rig.rolled_out(&older, 1).await;
    assert_eq!(rig.across(&older, UID).await, older_uids);

    rig.apply(&[&rig.deployment("newer", 1, "app:3")]).await;
    rig.reaches(&newer, IMAGE, json!({"member1": "app:3"})).await;
    assert_eq!(rig.across(&newer, UID).await, newer_uids, "it kept running, and was adopted");
}

/// Calls the JetStream API about the state stream.
pub async fn state_stream(log: &Log, action: &str, request: Value) -> Value {
    let subject = format!("$JS.API.STREAM.{action}.{}", Stream::State.name());
    let answer = log.client().request(subject, request.to_string().into()).await.unwrap();
    let answer: Value = serde_json::from_slice(&answer.payload).unwrap();
    assert_eq!(answer["error"], Value::Null);
    answer
}
