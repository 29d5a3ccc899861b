//! Logs that are older than the fleet, or full.

use std::process::Command;

use fleetwake_json::json;
use fleetwake_sandbox::Nats;

use crate::{outages::state_stream, rig::*};

#[tokio::test]
async fn older_log_is_not_acted_on_whoever_starts_first() {
    let rig = Rig::start().await;
    let (watcher, executor) = (rig.spawn(&["watcher"]), rig.spawn(&["executor"]));
    let others = rig.spawn(&["detector", "scheduler", "renderer", "aggregator"]);
    rig.members_ready().await;
    let (web, gone) = (|image| rig.deployment("web", 1, image), rig.deployment("gone", 1, "app:1"));
    rig.apply(&[&rig.policy("all", &[&gone], on(&["member1"])), &web("app:1")]).await;
    rig.rolled_out(&web(""), 1).await;

    // The snapshot has changes that were on their way.
    executor.stop().await;
    rig.apply(&[&web("app:2"), &gone]).await;
    expect("Works", 2, async || rig.works().await.len()).await;
    rig.settle().await;
    let (store, snapshot) = (&rig.nats.nodes[0].store, rig.nats.workdir.path().join("snapshot"));
    let copy = |from, to| assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
    copy(store, &snapshot);
    let restore = async || {
        rig.nats.stop().await.unwrap();
        std::fs::remove_dir_all(store).unwrap();
        copy(&snapshot, store);
        rig.nats.start().await.unwrap();
    };
    let executor = rig.spawn(&["executor"]);
    rig.placed(&gone, &["member1"]).await;
    rig.hub().delete(&gone).await.unwrap();
    rig.apply(&[&web("app:3")]).await;
    rig.placed(&gone, &[]).await;
    rig.rolled_out(&web(""), 1).await;
    let before = rig.settle().await;

    let rebuilds = executor.metric("fleetwake_view_rebuilds_total").await;
    restore().await;
    executor.counts_past("fleetwake_view_rebuilds_total", rebuilds).await;
    for engine in [&watcher, &executor, &others] {
        engine.ready().await;
    }
    assert_eq!(rig.writes_since(&before).await, json!({}), "while the services run");

    drop((watcher, executor, others));
    restore().await;
    let consumers = rig.spawn(&SERVICES[1..]);
    consumers.complains("no running watcher has vouched").await;
    assert_eq!(rig.writes_since(&before).await, json!({}), "before the watcher");
    let _watcher = rig.spawn(&["watcher"]);
    consumers.ready().await;
    assert_eq!(rig.writes_since(&before).await, json!({}), "with the watcher");
    assert_eq!(rig.across(&web(""), IMAGE).await, json!({"member1": "app:3"}));
}

#[tokio::test]
async fn rolling_update_replaces_a_watcher_that_holds_the_hub_and_does_not_vouch() {
    let users = r#"no_auth_user: new
        authorization { users: [
          {user: new, password: new}
          {user: old, password: old, permissions: {subscribe: {deny: "fleetwake.vouch"}}}
        ] }"#;
    let rig = Rig::before_init(Nats::builder().config(users)).await;
    rig.init(&[]).await;
    let old = rig.spawn_with(&["watcher"], &[("NATS_USER", "old"), ("NATS_PASSWORD", "old")]);
    old.complains("no running watcher has vouched").await;
    let (new, consumers) = (rig.spawn(&["watcher"]), rig.spawn(&SERVICES[1..]));
    new.ready().await;
    consumers.complains("no running watcher has vouched").await;
    old.stop().await;
    consumers.ready().await;
    new.ready().await;
    rig.members_ready().await;
}

#[tokio::test]
async fn watcher_that_starts_on_a_full_log_makes_room_from_what_was_deleted() {
    for nats in [Nats::builder(), Nats::builder().clustered()] {
        let rig = Rig::before_init(nats).await;
        rig.init(&[]).await;
        start_on_a_full_log(&rig).await;
    }
}

async fn start_on_a_full_log(rig: &Rig) {
    let (engine, log) = (rig.run_all().await, rig.log().await);
    let incompressible: String = std::iter::repeat_with(fastrand::alphanumeric).take(100_000).collect();
    let (large, next) = (rig.config_map("large", &incompressible), rig.config_map("next", "1"));
    rig.apply(&[&rig.policy("maps", &[&large], on(&["member1"])), &large]).await;
    rig.placed(&large, &["member1"]).await;
    rig.settle().await;
    engine.stop().await;

    let mut stream = state_stream(&log, "INFO", json!({})).await;
    stream["config"]["max_bytes"] = json!(stream["state"]["bytes"].as_u64().unwrap() + 1);
    state_stream(&log, "UPDATE", stream["config"].clone()).await;
    rig.hub().delete(&large).await.unwrap();
    rig.apply(&[&next]).await;
    let engine = rig.spawn(&["all"]);
    rig.placed(&large, &[]).await;
    rig.placed(&next, &["member1"]).await;
    engine.ready().await;
}
