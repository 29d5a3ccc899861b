//! Fleetwake's own processes die, freeze, or start while what they need is out of reach.

use std::time::Duration;

use fleetwake_events::{Event, Subject};
use fleetwake_json::json;
use fleetwake_runtime::log::Publication;
use fleetwake_sandbox::{Fault, HttpProxy, Mode, SeenRequest, Signal, TcpProxy};
use http::Method;
use tokio::{io::AsyncWriteExt, net::TcpListener};

use crate::rig::{probes::*, shop::Shop, *};

#[tokio::test]
async fn each_service_can_be_killed_amid_edits_and_deletes() {
    let rig = Rig::start().await;
    let mut engines = rig.run_split().await;
    let mut shop = Shop::open(&rig, 3).await;
    // From the end of the pipeline, so that work still reaches each service when its turn comes.
    for (index, service) in SERVICES.into_iter().enumerate().rev() {
        let series = if index == 0 { "fleetwake_events_published_total" } else { "fleetwake_writes_total" };
        let (victim, earlier) = (&engines[index], engines[index].metric(series).await);
        tokio::join!(shop.churn(), async {
            victim.counts_past(series, earlier).await;
            victim.process.kill();
        });
        engines[index] = rig.spawn(&[service]);
    }
    shop.converges().await;
}

#[tokio::test]
async fn replica_frozen_past_its_lease_writes_nothing_that_lasts() {
    let rig = Rig::start().await;
    let member = rig.intercept("member1").await;
    let frozen = rig.run_all().await;
    let mut shop = Shop::open(&rig, 1).await;
    member.inject_for(Method::PATCH, "/deployments/app-0", Fault::Stall);
    member.reset_records();
    shop.churn().await;
    let is_stale_write = |method, path: &str| method == Method::PATCH && path.ends_with("/app-0");
    expect("a write in flight", true, async || {
        member.requests().into_iter().any(|r| is_stale_write(r.method, &r.path))
    })
    .await;
    // A Work that was created late would be mistaken for a restored one, and last for ten minutes.
    rig.placed(&shop.app("round-1"), &["member1", "member2"]).await;
    frozen.process.signal(Signal::STOP).unwrap();

    // The successor goes past the proxy, which holds the frozen replica's write until the successor's newer one is in.
    rig.fleet.register_members().await.unwrap();
    let successor = rig.spawn(&["all"]);
    shop.churn().await;
    shop.converges().await;
    let generation = async || rig.across(&shop.app("app-0"), "/metadata/generation").await["member1"].as_i64().unwrap();
    let repaired = generation().await + 2;
    member.clear_faults();
    expect("the stale write and its repair", repaired, generation).await;

    frozen.process.signal(Signal::CONT).unwrap();
    frozen.counts_past("fleetwake_view_rebuilds_total", 1.0).await;
    share_evenly(&[&frozen, &successor], "executor", 16).await;
    shop.converges().await;
    shop.churn().await;
    shop.converges().await;
}

#[tokio::test]
async fn copy_that_a_frozen_replica_creates_after_its_work_has_gone_is_taken_back() {
    let rig = Rig::start().await;
    let member = rig.intercept("member1").await;
    let frozen = rig.run_all().await;
    let web = rig.deployment("web", 1, "app:1");
    member.inject_for(Method::PATCH, "/deployments/web", Fault::Stall);
    rig.apply(&[&rig.policy("web", &[&web], on(&["member1"])), &web]).await;
    let is_create = |request: SeenRequest| request.method == Method::PATCH && request.path.ends_with("/web");
    expect("a create in flight", true, async || member.requests().into_iter().any(is_create)).await;
    frozen.process.signal(Signal::STOP).unwrap();

    rig.fleet.register_members().await.unwrap();
    let _successor = rig.spawn(&["all"]);
    rig.placed(&web, &["member1"]).await;
    rig.hub().delete(&web).await.unwrap();
    rig.leaves_nothing(&web).await;
    member.clear_faults();
    rig.placed(&web, &["member1"]).await;

    frozen.process.signal(Signal::CONT).unwrap();
    frozen.logs("which this replica created after").await;
    rig.leaves_nothing(&web).await;
}

#[tokio::test]
async fn copy_that_loses_its_work_and_then_its_place_is_not_left_behind() {
    let rig = Rig::start().await;
    let others = rig.spawn(&["watcher", "detector", "scheduler", "executor", "aggregator"]);
    let renderer = rig.spawn(&["renderer"]);
    others.ready().await;
    rig.members_ready().await;
    let web = rig.deployment("web", 1, "app:1");
    rig.apply(&[&rig.policy("web", &[&web], on(&["member1", "member2"])), &web]).await;
    let uids = rig.placed(&web, &["member1", "member2"]).await;
    let stand_ins = async || -> Vec<_> {
        let works = rig
            .works()
            .await
            .into_iter()
            .filter(|work| work["spec"]["workload"]["manifests"][0]["kind"] == "Deployment");
        works.map(|work| work["metadata"]["annotations"]["fleetwake.io/stand-in-for"].is_string()).collect()
    };
    renderer.stop().await;
    for work in rig.works().await {
        rig.hub().delete(&work).await.unwrap();
    }
    expect("stand-ins in place of the Works", vec![true, true], stand_ins).await;
    rig.apply(&[&rig.policy("web", &[&web], on(&["member1"]))]).await;
    expect("the new placement", json!([{"name": "member1", "replicas": 1}]), async || {
        rig.bindings().await[0]["spec"]["clusters"].clone()
    })
    .await;

    let _renderer = rig.spawn(&["renderer"]);
    rig.reaches(&web, UID, json!({"member1": uids["member1"]})).await;
    expect("one ordinary Work", vec![false], stand_ins).await;
}

#[tokio::test]
async fn deleted_policy_that_a_frozen_watcher_publishes_late_does_not_stay_in_force() {
    let rig = Rig::start().await;
    let hub = HttpProxy::start(&rig.fleet.hub().endpoint).unwrap();
    let _engine = rig.spawn_via(&hub.endpoint, &["all"]);
    rig.members_ready().await;
    let map = rig.config_map("map", "current");
    rig.apply(&[&rig.policy("map", &[&map], on(&["member1"])), &map]).await;

    let rules = json!([{"overriders": {"labelsOverrider": [{"operator": "add", "value": {"stale": "yes"}}]}}]);
    let deleted = rig.object(POLICY_API, "OverridePolicy", "deleted", json!({"spec": {"overrideRules": rules}}));
    let event = Event::published(&deleted, None, jiff::Timestamp::now(), usize::MAX);
    let late = Publication::new(Subject::Input(event.header.identity().hash()), event.payload());
    rig.log().await.publish(late).await.unwrap();
    rig.reaches(&map, "/metadata/labels/stale", json!({"member1": "yes"})).await;
    // As the hub does within a quarter of an hour. A watch that has just had a bookmark resumes, but not twice.
    hub.end_watches();
    tokio::time::sleep(STILLNESS).await;
    hub.end_watches();
    rig.reaches(&map, "/metadata/labels/stale", json!({"member1": null})).await;
}

#[tokio::test]
async fn no_member_is_written_while_a_list_fails_or_stalls_at_start() {
    let rig = Rig::start().await;
    let engine = rig.run_all().await;
    let web = rig.deployment("web", 2, "app:1");
    rig.apply(&[&rig.policy("web", &[&web], on(&["member1", "member2"])), &web]).await;
    rig.rolled_out(&web, 4).await;
    engine.stop().await;
    let before = rig.writes().await;
    // From here on a service that went ahead would edit, delete and create a copy.
    rig.apply(&[&rig.policy("web", &[&web], on(&["member2", "member3"])), &rig.deployment("web", 2, "app:2")]).await;

    let hub = HttpProxy::start(&rig.fleet.hub().endpoint).unwrap();
    let mut engine = engine;
    for (has_old_log, list, fault, complaint) in [
        (true, "/deployments?", Fault::Status(500), "Deployment\" on the hub: a fault injected"),
        (true, "/propagationpolicies?", Fault::Stall, "still listing PropagationPolicy"),
        (true, "/clusters?", Fault::Status(403), "cannot list Cluster on the hub: a fault injected"),
        (false, "/clusters?", Fault::Stall, "still listing Cluster on"),
        (false, "/overridepolicies?", Fault::Status(500), "cannot list OverridePolicy on the hub: a fault injected"),
        (false, "/deployments?", Fault::Stall, "still listing Deployment"),
    ] {
        engine.stop().await;
        if !has_old_log {
            rig.nats.wipe().await.unwrap();
        }
        hub.clear_faults();
        hub.inject(list, fault);
        engine = rig.spawn_via(&hub.endpoint, &["all"]);
        engine.complains(complaint).await;
        tokio::time::sleep(Duration::from_millis(1500)).await;
        assert_eq!(rig.writes().await[1..], before[1..], "{fault:?} on {list}");
    }
    hub.clear_faults();
    engine.ready().await;
    rig.reaches(&web, IMAGE, each(&MEMBERS[1..], "app:2")).await;
}

#[tokio::test]
async fn unreachable_nats_and_hub_are_named_and_retried() {
    let rig = Rig::start().await;
    let hub = TcpProxy::start(rig.fleet.hub().address()).unwrap();
    hub.set_mode(Mode::Refuse).await.unwrap();
    rig.nats.stop().await.unwrap();
    let engine = rig.spawn_via(&rig.fleet.hub().endpoint.via(hub.url()), &["all"]);
    let names = async |message: String| {
        engine.complains(&message).await;
        engine.logs(&message).await;
        assert_eq!(engine.get("/healthz").await.0, 200, "a restart would not help");
    };
    names(format!("cannot reach {}", hub.url())).await;
    hub.set_mode(Mode::Pass).await.unwrap();
    names(format!("cannot reach NATS at {}", rig.nats.nodes[0].address())).await;
    rig.nats.start().await.unwrap();
    engine.ready().await;
    rig.members_ready().await;

    let old = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = old.local_addr().unwrap();
    let refused = rig.spawn_with(&["all"], &[("NATS_URL", &format!("nats://{address}"))]);
    let (mut connection, _) = tokio::time::timeout(PATIENCE, old.accept()).await.unwrap().unwrap();
    let info = json!({"server_id": "old", "version": "2.12.5", "proto": 1, "headers": true, "max_payload": 1 << 20});
    connection.write_all(format!("INFO {info}\r\nPONG\r\n").as_bytes()).await.unwrap();
    assert_eq!(refused.process.wait(PATIENCE).await.unwrap().code(), Some(1));
    refused.logs(&format!("{address} runs nats-server 2.12.5; Fleetwake needs 2.12.6 or later")).await;
}
