//! Watchers that share the hub, and hand their shards of it on.

use std::collections::BTreeSet;

use fleetwake_json::{Value, json};
use fleetwake_sandbox::{Fault, HttpProxy};
use http::Method;

use crate::rig::{probes::*, *};

/// Which of the kinds that grow with the fleet have been listed through the proxy.
fn large_lists(hub: &HttpProxy) -> BTreeSet<&'static str> {
    let lists: Vec<_> =
        hub.requests().into_iter().filter(|it| it.method == Method::GET && it.query.contains("limit=")).collect();
    let large = ["deployments", "resourcebindings", "works"].into_iter();
    large.filter(|plural| lists.iter().any(|list| list.path.ends_with(&format!("/{plural}")))).collect()
}

#[tokio::test]
async fn next_watcher_takes_up_the_watches_and_lists_only_after_a_longer_gap() {
    let rig = Rig::start().await;
    let hub = HttpProxy::start(&rig.fleet.hub().endpoint).unwrap();
    let (watcher, log) = (|| rig.spawn_via(&hub.endpoint, &["watcher"]), rig.log().await);
    let (first, _consumers) = (watcher(), rig.spawn(&SERVICES[1..]));
    rig.members_ready().await;
    let (web, gone) = (|image| rig.deployment("web", 1, image), rig.deployment("gone", 1, "app:1"));
    rig.apply(&[&rig.policy("all", &[&gone], on(&["member1"])), &web("app:1"), &gone]).await;
    rig.rolled_out(&web(""), 1).await;
    rig.settle().await;

    hub.reset_records();
    let second = watcher();
    let holders = async || {
        let shards = owners(&log, "watcher").await.into_iter().filter(|(item, _)| item.starts_with('_'));
        shards.map(|(_, pid)| pid).collect::<BTreeSet<_>>().len()
    };
    expect("the watchers that follow the hub", 2, holders).await;
    second.ready().await;
    rig.apply(&[&web("app:2")]).await;
    rig.reaches(&web(""), IMAGE, json!({"member1": "app:2"})).await;
    rig.rolled_out(&web(""), 1).await;
    let history = rig.stdout(&["history", "deploy/web", "-n", &rig.ns, "-o", "json"]).await;
    let history: Value = serde_json::from_str(&history).unwrap();
    let trace = |role: &str| {
        let is_edit = |it: &&Value| it["role"] == role && it["changes"].to_string().contains("app:2");
        history["entries"].as_array().unwrap().iter().find(is_edit).unwrap()["traceId"].as_str().unwrap().to_owned()
    };
    assert_eq!(trace("work"), trace("template"), "the trace passes from one watcher to the other");

    // These changes come while nobody follows the templates.
    first.process.kill();
    rig.hub().delete(&gone).await.unwrap();
    rig.apply(&[&web("app:3")]).await;
    rig.reaches(&web(""), IMAGE, json!({"member1": "app:3"})).await;
    rig.placed(&gone, &[]).await;
    assert_eq!(large_lists(&hub), [].into());

    second.stop().await;
    tokio::time::sleep(STILLNESS).await;
    let third = watcher();
    third.ready().await;
    assert_eq!(large_lists(&hub), ["deployments", "resourcebindings", "works"].into(), "the hub may be a restored one");
}

#[tokio::test]
async fn list_of_works_that_hangs_holds_up_no_placement() {
    let rig = Rig::start().await;
    let hub = HttpProxy::start(&rig.fleet.hub().endpoint).unwrap();
    let engines = [rig.spawn_via(&hub.endpoint, &["watcher"]), rig.spawn(&["scheduler"])];
    let others = rig.spawn(&["detector", "renderer", "executor", "aggregator"]);
    rig.members_ready().await;
    let web = rig.deployment("web", 1, "app:1");
    rig.apply(&[&rig.policy("all", &[&web], weighted(&[("member1", 1)])), &web]).await;
    rig.rolled_out(&web, 1).await;
    others.stop().await;
    engines[0].stop().await;
    tokio::time::sleep(STILLNESS).await;

    hub.inject("/works?", Fault::Stall);
    let watcher = rig.spawn_via(&hub.endpoint, &["watcher"]);
    watcher.complains("still listing Work").await;
    let binding = rig.bindings().await.remove(0);
    rig.hub().patch(&binding, &json!({"spec": {"replicas": 3}})).await.unwrap();
    rig.reports(&binding, "/spec/clusters/0/replicas", json!(3)).await;
}
