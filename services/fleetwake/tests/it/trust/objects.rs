//! Objects that are too deep or too large to be read in the usual way.

use fleetwake_json::{Value, json};

use crate::rig::*;

#[tokio::test]
async fn object_that_is_too_deep_or_too_wide_keeps_its_copy_and_stops_no_other() {
    let rig = Rig::start().await;
    rig.install_pools_everywhere().await;
    let engine = rig.run_all().await;
    let pool = |name, spec: Value| rig.pool("v1beta1", name, spec);
    let (deep, plain) = (pool("deep", json!({"size": 1})), pool("plain", json!({"size": 1})));
    rig.apply(&[&rig.policy("all", &[&deep], on(&["member1"])), &deep, &plain]).await;
    let spec = async |pool: &Value| rig.member("member1").get(pool).await.unwrap().map(|mut it| it["spec"].take());
    expect("the copy", Some(json!({"size": 1})), async || spec(&deep).await).await;

    let patch = json!({"spec": {"size": 2, "nest": (0..200).fold(json!(1), |inner, _| json!([inner]))}});
    let path = rig.hub().path_of(&deep).await.unwrap();
    rig.hub().raw(http::Method::PATCH, &path, Some(("application/merge-patch+json", &patch))).await.unwrap();
    // Its metadata alone is over NATS's payload limit.
    let mut wide = pool("wide", json!({}));
    wide["metadata"]["labels"] = (0..8400).map(|number| (format!("k{number:062}"), "v".repeat(63))).collect();
    rig.hub().create(&wide).await.unwrap();

    let mut engine = engine;
    for size in [2, 3] {
        rig.apply(&[&pool("plain", json!({"size": size}))]).await;
        expect("the other's edit", Some(json!({"size": size})), async || spec(&plain).await).await;
        engine.logs("nested too deeply").await;
        assert_eq!(spec(&deep).await, Some(json!({"size": 1})));
        assert_eq!(engine.metric("fleetwake_view_rebuilds_total").await, 1.0);
        // The next watcher meets both in its list, once it is too late to resume from the checkpoint.
        if size == 2 {
            engine.stop().await;
            tokio::time::sleep(STILLNESS).await;
            engine = rig.run_all().await;
        }
    }
    rig.hub().delete(&wide).await.unwrap();
    rig.hub().raw(http::Method::DELETE, &path, None).await.unwrap();
    expect("the copy of the deleted template", None, async || spec(&deep).await).await;
}

#[tokio::test]
async fn list_of_large_objects_is_not_held_in_memory() {
    const COUNT: u64 = 60;
    let rig = Rig::start().await;
    let watcher = rig.spawn(&["watcher"]);
    watcher.ready().await;
    let text = "x".repeat((1 << 20) - 100);
    // The kind is this test's own, so that no later test lists these.
    rig.install_pools_everywhere().await;
    let pools: Vec<_> = (0..COUNT).map(|n| rig.pool("v1beta1", &format!("p{n}"), json!({"text": text}))).collect();
    for pool in &pools {
        rig.hub().create(pool).await.unwrap();
    }
    let series = "fleetwake_events_published_total";
    let (before, published) = (watcher.process.peak_rss_bytes().unwrap(), watcher.metric(series).await);
    rig.apply(&[&rig.policy("all", &[&pools[0]], on(&[]))]).await;
    watcher.counts_past(series, published + COUNT as f64).await;
    let grown = (watcher.process.peak_rss_bytes().unwrap() - before) >> 20;
    println!("listing {COUNT} MiB took the watcher {grown} MiB");
    let all = rig.hub().collection_path(pools[0]["apiVersion"].as_str().unwrap(), "Pool", &rig.ns).await.unwrap();
    rig.hub().raw(http::Method::DELETE, &all, None).await.unwrap();
    assert!(grown < COUNT, "{grown} MiB");
}

#[tokio::test]
async fn scripts_that_fill_their_memory_share_one_bound() {
    const COUNT: usize = 24;
    let rig = Rig::start().await;
    rig.install_pools_everywhere().await;
    let engine = rig.run_all().await;
    let pools: Vec<_> = (0..COUNT).map(|n| rig.pool("v1beta1", &format!("p{n}"), json!({}))).collect();
    let policy = rig.policy("all", &pools.iter().collect::<Vec<_>>(), on(&["member1"]));
    rig.apply(&pools.iter().chain([&policy]).collect::<Vec<_>>()).await;
    rig.placed(&pools[COUNT - 1], &["member1"]).await;
    let before = engine.process.peak_rss_bytes().unwrap();
    let script = r#"function InterpretHealth()
        local all, text = {}, string.rep("x", 2 ^ 20)
        for i = 1, 1e9 do all[i] = text .. i end
    end"#;
    let customization = json!({
        "apiVersion": "config.karmada.io/v1alpha1", "kind": "ResourceInterpreterCustomization", "metadata": {"name": rig.ns},
        "spec": {
            "target": {"apiVersion": pools[0]["apiVersion"], "kind": "Pool"},
            "customizations": {"healthInterpretation": {"luaScript": script}},
        },
    });
    rig.apply(&[&customization]).await;
    let failed = async || {
        let works = rig.works().await;
        works.iter().filter(|work| work["status"]["manifestStatuses"][0]["health"] == "Unknown").count()
    };
    expect("the copies whose script has failed", COUNT, failed).await;
    let grown = (engine.process.peak_rss_bytes().unwrap() - before) >> 20;
    rig.hub().delete(&customization).await.unwrap();
    println!("the scripts took {grown} MiB");
    assert!(grown < 4 * 64, "{grown} MiB");
}
