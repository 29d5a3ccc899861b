//! A hub that cannot keep up with its watches gets less to do, not more.

use fleetwake_json::json;
use fleetwake_sandbox::{Fault, HttpProxy, Mode, TcpProxy};
use http::Method;

use crate::rig::*;

const LIMIT: &str = "fleetwake_hub_write_limit";

#[tokio::test]
async fn stalled_watch_lowers_the_write_limit() {
    let rig = Rig::start().await;
    let wire = TcpProxy::start(rig.fleet.hub().address()).unwrap();
    let watcher = rig.spawn_via(&rig.fleet.hub().endpoint.via(wire.url()), &["watcher"]);
    let idle = rig.spawn_via(&rig.fleet.hub().endpoint, &["detector"]);
    idle.counts_past(LIMIT, 0.0).await;
    assert_eq!(idle.metric(LIMIT).await, 16.0);
    idle.stop().await;

    let range = |n| rig.object("v1", "LimitRange", &format!("range-{n}"), json!({"spec": {"limits": []}}));
    let templates: Vec<_> = (0..300).map(range).collect();
    rig.apply(&templates.iter().collect::<Vec<_>>()).await;
    rig.apply(&[&rig.policy("all", &[&templates[0]], on(&["member1"]))]).await;
    watcher.logs("LimitRange").await;
    watcher.counts_past("fleetwake_events_published_total", 300.0).await;
    rig.settle().await;

    wire.set_mode(Mode::Hang).await.unwrap();
    let hub = HttpProxy::start(&rig.fleet.hub().endpoint).unwrap();
    // The delay makes the work last. Answers that are all equally slow never lower the limit.
    for method in [Method::PATCH, Method::POST, Method::PUT] {
        hub.inject_for(method, "/", Fault::Delay(STILLNESS / 4));
    }
    let detector = rig.spawn_via(&hub.endpoint, &["detector"]);
    // It cannot rise again while the watch hangs, so this waits for a lasting state.
    expect("the limit on writes", 2.0, async || detector.metric(LIMIT).await).await;
}
