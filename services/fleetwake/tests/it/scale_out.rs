//! Several replicas of each service.

use std::{collections::BTreeMap, time::Instant};

use fleetwake_json::json;
use fleetwake_runtime::log::Log;
use fleetwake_sandbox::{Capacity, HttpProxy, SeenRequest};
use http::Method;

use crate::rig::{probes::*, shop::Shop, *};

const PARTITIONS: usize = 16;
/// The hub's three shards, and three members.
const SOURCES: usize = 6;

#[tokio::test]
async fn replicas_share_the_work_evenly_and_hand_it_over() {
    let rig = Rig::start().await;
    let (log, member) = (rig.log().await, rig.intercept("member1").await);
    let hub = HttpProxy::start(&rig.fleet.hub().endpoint).unwrap();
    let consumers = || rig.spawn_via(&hub.endpoint, &SERVICES[1..]);
    let (watcher, first) = (rig.spawn(&["watcher"]), consumers());
    rig.members_ready().await;
    let mut shop = Shop::open(&rig, 3).await;
    let keys = async |replica: &Engine| replica.metric("fleetwake_keys{service=\"executor\"}").await;
    let (writes, all_keys) = (rig.settle().await, keys(&first).await);

    assert!(member.requests().iter().any(is_list_or_watch), "the proxy sees those of the watcher");
    member.reset_records();
    let second = consumers();
    let before = balance(&log, &[&first, &second]).await;
    let third = consumers();
    let after = balance(&log, &[&first, &second, &third]).await;
    assert_eq!(moved_to(&before, &after), vec![third.process.pid(); 5 * 5], "only the newcomer's share moves");
    expect("the keys of all replicas", all_keys, async || {
        keys(&first).await + keys(&second).await + keys(&third).await
    })
    .await;

    let began = Instant::now();
    third.stop().await;
    let left = owners(&log, "executor").await;
    assert!(!left.values().any(|pid| *pid == third.process.pid()), "it gives up its leases before it exits");
    share_evenly(&[&first, &second], "executor", PARTITIONS).await;
    println!("partitions are served again {:?} after SIGTERM", began.elapsed());
    assert_eq!(moved_to(&after, &balance(&log, &[&first, &second]).await).len(), 5 * 5);

    let began = Instant::now();
    second.process.kill();
    share_evenly(&[&first], "executor", PARTITIONS).await;
    println!("partitions are served again {:?} after SIGKILL", began.elapsed());
    let lists: Vec<_> = hub.requests().into_iter().chain(member.requests()).filter(is_list_or_watch).collect();
    assert_eq!(lists, []);

    let before = owners(&log, "watcher").await;
    let successor = rig.spawn(&["watcher"]);
    expect("a shard and a member", 2.0, async || successor.metric("fleetwake_leases").await).await;
    successor.ready().await;
    assert_eq!(moved_to(&before, &owners(&log, "watcher").await), [successor.process.pid(); 2]);
    let (began, published) = (Instant::now(), successor.metric("fleetwake_events_published_total").await);
    watcher.stop().await;
    successor.counts_past("fleetwake_events_published_total", published).await;
    share_evenly(&[&successor], "watcher", SOURCES).await;
    println!("sources are followed again {:?} after SIGTERM", began.elapsed());

    assert_eq!(rig.writes_since(&writes).await, json!({}), "no hand-over writes anything");
    shop.churn().await;
    shop.converges().await;
}

#[tokio::test]
async fn burst_across_two_schedulers_gives_no_room_away_twice() {
    let rig = Rig::start().await;
    for member in MEMBERS {
        // Ten replicas fit. No Pod is made, so the resource summaries never show any capacity as used.
        rig.stand_in.resize(member, &Capacity::new("1", "4Gi", 100)).await.unwrap();
        rig.stand_in.hold(member, &rig.ns).unwrap();
    }
    let (first, second) = (rig.run_all().await, rig.spawn(&["scheduler"]));
    share_evenly(&[&first, &second], "scheduler", PARTITIONS).await;
    let apps: Vec<_> = (0..24).map(|number| rig.deployment(&format!("app-{number}"), 2, "app:1")).collect();
    rig.apply(&apps.iter().collect::<Vec<_>>()).await;
    let packed = json!({"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Aggregated"});
    rig.apply(&[&rig.policy("packed", &[&apps[0]], json!({"replicaScheduling": packed}))]).await;

    let verdicts = async || {
        let (mut replicas, mut refused) = (BTreeMap::<String, i64>::new(), 0);
        for binding in rig.bindings().await {
            for target in binding["spec"]["clusters"].as_array().into_iter().flatten() {
                *replicas.entry(target["name"].as_str().unwrap().into()).or_default() +=
                    target["replicas"].as_i64().unwrap();
            }
            let mut conditions = binding["status"]["conditions"].as_array().into_iter().flatten();
            refused += usize::from(conditions.any(|found| found["type"] == "Scheduled" && found["status"] == "False"));
        }
        (json!(replicas), refused)
    };
    expect("replicas by member, and bindings that do not fit", (each(&MEMBERS, 10), 24 - 15), verdicts).await;
    for scheduler in [&first, &second] {
        scheduler.counts_past("fleetwake_writes_total{service=\"scheduler\"", 0.0).await;
    }
}

/// Waits until the replicas share every consumer's partitions, and returns the owners by service and partition.
async fn balance(log: &Log, replicas: &[&Engine]) -> BTreeMap<String, u32> {
    let mut all = BTreeMap::new();
    for service in &SERVICES[1..] {
        share_evenly(replicas, service, PARTITIONS).await;
        all.extend(owners(log, service).await.into_iter().map(|(item, pid)| (format!("{service} {item}"), pid)));
    }
    all
}

/// The new owner of each item that changed hands.
fn moved_to(before: &BTreeMap<String, u32>, after: &BTreeMap<String, u32>) -> Vec<u32> {
    after.iter().filter(|(item, pid)| before.get(*item) != Some(pid)).map(|(_, pid)| *pid).collect()
}

/// Whether the path names a kind but no object.
fn is_list_or_watch(request: &SeenRequest) -> bool {
    let segments: Vec<_> = request.path.split('/').skip(1).collect();
    let below_version = match &segments[..] {
        ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => rest,
        _ => &[],
    };
    request.method == Method::GET && matches!(below_version, [_] | ["namespaces", _, _])
}
