//! The api as a process of its own: who may connect, leftovers, and what its absence holds up.

use std::time::Duration;

use fleetwake_json::json;
use fleetwake_sandbox::{Kubelet, Port, Signal, object};
use jiff::Timestamp;

use super::{ROOT, User};
use crate::rig::*;

#[tokio::test]
async fn only_the_hub_connects_prune_deletes_what_is_named_and_a_dead_api_holds_up_nothing() {
    let (rig, port) = (Rig::start().await, Port::claim().unwrap());
    let (hub, ns, admin) = (rig.hub(), &rig.ns, User(rig.fleet.hub().kubeconfig().into()));
    let _pipeline = rig.run_all().await;
    admin.is_refused("get apps", "init --api-address").await;
    assert!(String::from_utf8_lossy(&rig.cli(&["run", "api"]).await.stderr).contains("init --api-address"));
    for _ in 0..2 {
        rig.stdout(&["init", "--api-address", &port.address.to_string()]).await;
    }
    let api = rig.spawn(&["api"]);
    api.ready().await;
    admin.sees("get clusters", &["member3"]).await;

    let direct = |port: &Port, name: Option<&str>| {
        let mut config = kube::Config::new(format!("https://{}", port.address).parse().unwrap());
        config.accept_invalid_certs = true;
        for (header, value) in [("x-remote-user", "admin"), ("x-remote-group", "system:masters")] {
            config.headers.push((header.parse().unwrap(), value.parse().unwrap()));
        }
        let file = |ending| name.map(|name| format!("{}/{name}.{ending}", rig.fleet.workdir.path().display()));
        (config.auth_info.client_certificate, config.auth_info.client_key) = (file("crt"), file("key"));
        fleetwake_sandbox::Api::new(config)
    };
    // The hub's authority also signs its users' certificates.
    rig.fleet.authority.issue("a-user", &[]).unwrap();
    for (name, connects) in [(None, false), (Some("a-user"), false), (Some("hub.front-proxy"), true)] {
        let answer = direct(&port, name).raw(http::Method::GET, ROOT, None).await;
        assert_eq!(answer.is_ok(), connects, "{name:?}: {answer:?}");
    }

    let mut kubelet = Kubelet::start(rig.fleet, &[]).await.unwrap();
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let (claim, web) =
        (rig.object("v1", "PersistentVolumeClaim", "data", json!({"spec": spec})), rig.deployment("web", 1, "app:1"));
    rig.apply(&[
        &claim,
        &web,
        &rig.policy("web", &[&web], on(&MEMBERS[..2])),
        &rig.policy("data", &[&claim], on(&["member1"])),
    ])
    .await;
    rig.placed(&claim, &["member1"]).await;
    admin.sees(&format!("logs deploy/web -n {ns}"), &["[member1/", "[member2/"]).await;
    let frozen = rig.fleet.member("member2").unwrap().server.process();
    frozen.signal(Signal::STOP).unwrap();
    admin.starts(&format!("logs deploy/web -n {ns} -f")).until(&["[member1/"]).await;
    assert!(admin.is_refused(&format!("get pods deploy/web -n {ns}"), "warning: member2").await.contains("Running"));
    frozen.signal(Signal::CONT).unwrap();

    // A log that breaks off twice goes on without a gap or a repeat, also while NATS is down.
    let mut log = admin.starts(&format!("logs deploy/web -n {ns} -f --cluster member1"));
    let (mut watch, mut lines) = (admin.starts(&format!("get -n {ns} -w apps")), log.until(&["request"]).await);
    watch.until(&["deployment/web"]).await;
    rig.nats.stop().await.unwrap();
    for _ in 0..2 {
        drop(kubelet);
        tokio::time::sleep(Duration::from_secs(2)).await;
        kubelet = Kubelet::start(rig.fleet, &[]).await.unwrap();
        let later = Timestamp::now() + Duration::from_secs(1);
        while lines.lines().last().and_then(|line| line.split(' ').nth(1)?.parse().ok()) < Some(later) {
            lines += &log.until(&["request"]).await;
        }
    }
    let is_in_turn = |(number, line): (usize, &str)| line.ends_with(&format!("(request {number})"));
    assert!(lines.lines().enumerate().skip(1).all(is_in_turn), "{lines}");
    drop((log, kubelet));
    admin.is_refused(&format!("get apps -n {ns}"), "cannot read the log").await;
    api.ready().await;
    rig.nats.start().await.unwrap();
    hub.patch(&web, &json!({"spec": {"replicas": 2}})).await.unwrap();
    watch.until(&["deployment/web", "4/4"]).await;

    // One replica gives the page that follows another's.
    let other_port = Port::claim().unwrap();
    let other = rig.spawn(&["api", "--api-listen", &other_port.address.to_string()]);
    other.ready().await;
    let apps = format!("{ROOT}/namespaces/{ns}/fleetapps");
    let first = hub.call(http::Method::GET, &format!("{apps}?limit=1"), None).await.unwrap();
    let rest = format!("{apps}?continue={}", first["metadata"]["continue"].as_str().unwrap());
    let rest = direct(&other_port, Some("hub.front-proxy")).call(http::Method::GET, &rest, None).await.unwrap();
    assert_eq!([&first, &rest].map(|page| page["items"][0]["template"]["name"].clone()), ["data", "web"]);
    drop((other, watch));

    rig.apply(&[&rig.policy("data", &[&claim], on(&["member3"]))]).await;
    // These are copies as a restored hub finds them: of a kind that no policy names.
    let [lost, spared] = ["lost", "spared"].map(|name| {
        let mut copy = rig.config_map(name, "x");
        copy["metadata"]["labels"] = json!({"karmada.io/managed": "true"});
        copy["metadata"]["annotations"] =
            json!({"work.karmada.io/name": name, "resourcebinding.karmada.io/name": name});
        copy
    });
    // A StatefulSet that now runs on member3 has left the first claim, and the second is the member's own.
    let mut db = rig.deployment("db", 1, "db:1");
    (db["kind"], db["spec"]["serviceName"]) = ("StatefulSet".into(), "db".into());
    db["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "disk"}, "spec": spec}]);
    let [disk, foreign] = ["disk-db-0", "disk-other-0"].map(|name| {
        let mut claim = rig.object("v1", "PersistentVolumeClaim", name, json!({"spec": spec}));
        claim["metadata"]["labels"] = db["spec"]["selector"]["matchLabels"].clone();
        claim
    });
    rig.apply(&[&db, &rig.policy("db", &[&db], on(&["member3"])), &rig.config_map("spared", "x")]).await;
    for copy in [&lost, &spared, &disk, &foreign] {
        rig.member("member2").create(copy).await.unwrap();
    }
    let words = ["persistentvolumeclaim/data", "DataKept", "configmap/lost", "NoWork", "disk-db-0"];
    assert_eq!(admin.sees(&format!("get leftovers -n {ns} --no-headers"), &words).await.lines().count(), 4);
    for (line, words) in [
        ("cm/lost", "needs --yes"),
        ("--yes", "name the leftovers"),
        ("cm/lost deploy/web --yes", "not among the leftovers"),
        ("--all --cluster member1 --yes", "only by name"),
    ] {
        admin.is_refused(&format!("prune {line} -n {ns}"), words).await;
    }
    assert_eq!(
        admin.tries(&format!("prune pvc/data pvc/disk-db-0 -n {ns} --yes")).await.1.matches(" deleted\n").count(),
        2
    );
    // The hub has a template for one of the two, whose policy may be the next thing to be restored.
    admin.is_refused(&format!("prune --all -n {ns} --yes"), "spared on member2 stays: the hub has its template").await;
    let after =
        [(&lost, &[][..]), (&disk, &[]), (&spared, &["member2"]), (&foreign, &["member2"]), (&claim, &["member3"])];
    for (copy, members) in after {
        rig.placed(copy, members).await;
    }

    // Kubernetes finishes deleting no namespace while an APIService is unavailable, so the watcher withdraws it.
    api.process.kill();
    let (registration, doomed) =
        (object("apiregistration.k8s.io/v1", "APIService", "", "v1alpha1.view.fleetwake.io"), format!("{ns}-doomed"));
    rig.reports(&registration, "/status/conditions/0/status", json!("False")).await;
    hub.ensure_namespace(&doomed).await.unwrap();
    let doomed = object("v1", "Namespace", "", &doomed);
    hub.delete(&doomed).await.unwrap();
    let settings = rig.config_map("settings", "x");
    rig.apply(&[&settings, &rig.policy("settings", &[&settings], on(&["member1"]))]).await;
    rig.placed(&settings, &["member1"]).await;
    hub.delete(&settings).await.unwrap();
    rig.placed(&settings, &[]).await;
    expect("the APIService", None, async || hub.get(&registration).await.unwrap()).await;
    expect("the namespace", None, async || hub.get(&doomed).await.unwrap()).await;

    let api = rig.spawn(&["api"]);
    admin.sees(&format!("get apps -n {ns}"), &["deployment/web"]).await;
    let (port, registered) =
        (fleetwake_sandbox::Port::claim().unwrap(), hub.get(&registration).await.unwrap().unwrap());
    let spare = rig.spawn(&["api", &format!("--api-listen={}", port.address)]);
    spare.ready().await;
    spare.stop().await;
    let kept = hub.get(&registration).await.unwrap().unwrap();
    assert_eq!(kept["metadata"]["uid"], registered["metadata"]["uid"], "the hub still reaches a replica");
    assert!(api.process.terminate(PATIENCE).await.unwrap().success());
    assert_eq!(hub.get(&registration).await.unwrap(), None);
    hub.delete(&object("v1", "Secret", "karmada-system", "fleetwake-api")).await.unwrap();
}
