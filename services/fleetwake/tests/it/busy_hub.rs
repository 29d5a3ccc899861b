//! A hub that cannot keep up with its watches gets less to do, not more.

use fleetwake_sandbox::{Fault, HttpProxy, Mode, TcpProxy};
use http::Method;
use serde_json::json;

use crate::rig::*;

#[tokio::test]
async fn watch_that_is_cut_off_in_mid_flow_goes_on_without_a_list() {
    let rig = Rig::start().await;
    let hub = HttpProxy::start(rig.fleet.hub().endpoint()).unwrap();
    let _engine = rig.spawn_via(hub.endpoint(), &["all"]);
    rig.members_ready().await;
    let map = rig.config_map("settings", "0");
    rig.apply(&[&rig.policy("maps", &[&map], on(&["member1"])), &map]).await;
    rig.placed(&map, &["member1"]).await;

    let was_listed = async || {
        let value = fastrand::u64(..).to_string();
        for step in ["before", "after"] {
            rig.apply(&[&rig.config_map("settings", &format!("{step} {value}"))]).await;
            rig.reaches(&map, "/data/key", json!({"member1": format!("{step} {value}")})).await;
            if step == "before" {
                hub.reset_records();
                hub.end_watches();
            }
        }
        let reads = hub.requests().into_iter().filter(|request| request.path == "/api/v1/configmaps");
        reads.map(|request| request.query.contains("limit=")).collect::<Vec<_>>()
    };
    // A slow machine may take so long between the edit and the cut that a list is right.
    expect("one watch and no list", vec![false], was_listed).await;
}

#[tokio::test]
async fn writes_to_a_slow_hub_are_throttled_while_the_log_is_behind() {
    let rig = Rig::start().await;
    let wire = TcpProxy::start(rig.fleet.hub().address()).unwrap();
    let watcher = rig.spawn_via(&rig.fleet.hub().endpoint().via(wire.url()), &["watcher"]);
    let range = |n| rig.object("v1", "LimitRange", &format!("range-{n}"), json!({"spec": {"limits": []}}));
    let templates: Vec<_> = (0..600).map(range).collect();
    rig.apply(&templates.iter().collect::<Vec<_>>()).await;
    rig.apply(&[&rig.policy("all", &[&templates[0]], on(&["member1"]))]).await;
    watcher.logs("LimitRange").await;
    watcher.counts_past("fleetwake_events_published_total", 600.0).await;
    rig.settle().await;

    wire.set_mode(Mode::Hang).await.unwrap();
    let hub = HttpProxy::start(rig.fleet.hub().endpoint()).unwrap();
    for method in [Method::PATCH, Method::POST] {
        hub.inject_for(method, "/", Fault::Delay(STILLNESS / 4));
    }
    let _detector = rig.spawn_via(hub.endpoint(), &["detector", "--concurrency=32"]);
    expect("all workers write at once", true, async || hub.peak_in_flight() >= 32).await;
    expect("a write is answered", true, async || !rig.bindings().await.is_empty()).await;
    tokio::time::sleep(STILLNESS).await;
    wire.set_mode(Mode::Pass).await.unwrap();

    let peak_of_the_next_writes = async || {
        hub.reset_records();
        expect("more writes", true, async || hub.requests().len() >= 32).await;
        hub.peak_in_flight()
    };
    expect("writes in flight", 16, peak_of_the_next_writes).await;
}
