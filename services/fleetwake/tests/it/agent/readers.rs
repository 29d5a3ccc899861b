//! What reads a member besides the pipeline, with the agent and the services on different nodes of a NATS cluster.

use std::time::Duration;

use fleetwake_json::json;
use fleetwake_sandbox::{Callout, Kubelet, Nats, Port, object};

use super::{received, start};
use crate::rig::*;

#[tokio::test]
async fn pods_logs_prune_and_check_go_through_an_agent_and_unjoin_ends_every_connection() {
    let (Callout { seed, config }, port) = (Callout::generate().unwrap(), Port::claim().unwrap());
    let rig = Rig::for_agents(Nats::builder().clustered().config(config)).await;
    let (ns, urls) = (&rig.ns, rig.nats.urls());
    rig.stdout(&["init", "--api-address", &port.address.to_string()]).await;
    let key = format!("--agent-issuer-key={}", rig.nats.workdir.write("issuer.nk", seed).unwrap().display());
    let on_node = |node: usize, args: &[&str]| rig.spawn_with(args, &[("NATS_URL", &urls[node])]);
    let (_watcher, _consumers, api) =
        (on_node(0, &["watcher", &key]), on_node(1, &SERVICES[1..]), on_node(0, &["api"]));
    let _agent = start(&rig.install_agent("member1", &[&format!("--agent-nats-url={}", urls[2])]).await);

    let kubelet = Kubelet::start(rig.fleet, &[]).await.unwrap();
    let web = rig.deployment("web", 1, "app:1");
    rig.apply(&[&web, &rig.policy("web", &[&web], on(&["member1"]))]).await;
    let prints = async |line: &str, words: &str| {
        let attempt = async || {
            let output = rig.cli(&line.split(' ').collect::<Vec<_>>()).await;
            let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            if output.status.success() && text.contains(words) { Ok(()) } else { Err(text) }
        };
        expect(line, Ok(()), attempt).await;
    };
    prints(&format!("get pods deploy/web -n {ns}"), "Running").await;
    prints(&format!("logs deploy/web -n {ns}"), "[member1/").await;
    drop(kubelet);

    let mut lost = rig.config_map("lost", "x");
    lost["metadata"]["labels"] = json!({"karmada.io/managed": "true"});
    lost["metadata"]["annotations"] =
        json!({"work.karmada.io/name": "lost", "resourcebinding.karmada.io/name": "lost"});
    rig.member("member1").create(&lost).await.unwrap();
    prints(&format!("prune cm/lost -n {ns} --yes"), "on member1 deleted").await;
    rig.placed(&lost, &[]).await;
    prints("check --only nats,services,members", "answers this command too").await;

    // The agent runs on, and NATS has not ended its session. An open connection would send heartbeats.
    rig.stdout(&["unjoin", "member1"]).await;
    let client = rig.log().await.client().clone();
    let heard = async || {
        let mut traffic = client.subscribe("fleetwake.tunnel.>").await.unwrap();
        tokio::time::sleep(Duration::from_secs(4)).await;
        received(&mut traffic).count()
    };
    expect("messages in the revoked tunnel", 0, heard).await;
    assert!(api.process.terminate(PATIENCE).await.unwrap().success());
    rig.hub().delete(&object("v1", "Secret", "karmada-system", "fleetwake-api")).await.unwrap();
}
