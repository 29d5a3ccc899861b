//! A log belongs to one hub. A member's API server plays the other.

use fleetwake_json::{Value, json};
use fleetwake_runtime::log::{Log, Stream};
use fleetwake_sandbox::{Cluster, TcpProxy, object};
use fleetwake_schemas::{crd, json::Untyped};

use super::{manage, refusal};
use crate::rig::*;

async fn uid(cluster: &Cluster) -> String {
    let namespace = cluster.api().get(&object("v1", "Namespace", "", "kube-system")).await.unwrap().unwrap();
    namespace.meta("uid").to_owned()
}

async fn state(log: &Log) -> Value {
    manage(log, "INFO", Stream::State, &json!({})).await
}

async fn edit_metadata(log: &Log, edit: impl FnOnce(&mut fleetwake_json::Map)) {
    let mut config = state(log).await["config"].take();
    edit(config["metadata"].as_object_mut().unwrap());
    manage(log, "UPDATE", Stream::State, &config).await;
}

#[tokio::test]
async fn another_hub_is_refused_by_name_even_if_the_log_has_recorded_no_owner() {
    let rig = Rig::start().await;
    let (log, other) = (rig.log().await, rig.fleet.member("member3").unwrap());
    let (uids, kubeconfig) = ([uid(rig.fleet.hub()).await, uid(other).await], other.kubeconfig().to_str().unwrap());
    rig.run_all().await.stop().await;
    let is_refused = async || {
        let leases = async || manage(&log, "INFO", Stream::Leases, &json!({})).await["state"]["last_seq"].take();
        let written = async || (leases().await, state(&log).await["state"]["last_seq"].take());
        let before = written().await;
        for command in ["init", "init --only=streams", "run all", "status", "history cm/a", "explain cm/a"] {
            let args: Vec<_> = command.split(' ').chain(["--kubeconfig", kubeconfig]).collect();
            let said = refusal(rig.cli(&args).await);
            assert!(
                uids.iter().all(|uid| said.contains(uid)) && said.contains(&other.endpoint.url),
                "{command}: {said}"
            );
        }
        assert_eq!(written().await, before);
        assert_eq!(other.api().get(&crd::all()[0]).await.unwrap(), None, "init left its CRDs");
    };
    is_refused().await;
    edit_metadata(&log, |metadata| metadata.retain(|key, _| !key.starts_with("fleetwake.hub"))).await;
    is_refused().await;

    // Its own hub claims it, from all services at once, and is then known at any address.
    let engines = rig.run_split().await;
    assert_eq!(state(&log).await["config"]["metadata"]["fleetwake.hub.uid"], uids[0]);
    let proxy = TcpProxy::start(rig.fleet.hub().address()).unwrap();
    rig.spawn_via(&rig.fleet.hub().endpoint.via(proxy.url()), &["aggregator"]).ready().await;
    let said = refusal(rig.cli(&["init", "--only=streams", "--take-over-log", "--kubeconfig", kubeconfig]).await);
    assert!(said.contains("stop that hub's services"), "{said}");
    engines[0].ready().await;
}

#[tokio::test]
async fn rebuilt_hub_gets_the_log_by_itself_in_place_and_with_one_command_elsewhere() {
    let rig = Rig::start().await;
    let (log, settings) = (rig.log().await, rig.config_map("settings", "1"));
    let engine = rig.run_all().await;
    rig.apply(&[&rig.policy("settings", &[&settings], on(&["member1"])), &settings]).await;
    let copy = rig.placed(&settings, &["member1"]).await;

    edit_metadata(&log, |metadata| metadata.insert("fleetwake.hub.uid", json!("before-the-rebuild"))).await;
    let sessions = engine.metric("fleetwake_view_rebuilds_total").await;
    rig.stdout(&["init"]).await;
    assert_eq!(state(&log).await["config"]["metadata"]["fleetwake.hub.uid"], uid(rig.fleet.hub()).await);
    engine.counts_past("fleetwake_view_rebuilds_total", sessions).await;
    engine.ready().await;
    engine.stop().await;

    let elsewhere = |metadata: &mut fleetwake_json::Map| {
        metadata.insert("fleetwake.hub.uid", json!("before-the-rebuild"));
        metadata.insert("fleetwake.hub.route", json!("elsewhere"));
    };
    edit_metadata(&log, elsewhere).await;
    assert!(refusal(rig.cli(&["run", "all"]).await).contains("`fleetwake init --take-over-log`"));
    rig.stdout(&["init", "--take-over-log"]).await;
    assert_eq!(state(&log).await["state"]["messages"], 0);
    let _engine = rig.run_all().await;
    rig.apply(&[&rig.config_map("settings", "2")]).await;
    rig.reaches(&settings, "/data/key", json!({"member1": "2"})).await;
    assert_eq!(rig.across(&settings, UID).await, copy);
}
