//! Staged rollouts, as Helm, Prometheus and the `rollout` commands meet them.

use std::fs;

use fleetwake_json::{Value, json};
use fleetwake_sandbox::{Launch, Port, Tool};

use crate::rig::*;

const PHASE: &str = "/status/phase";

fn staged(mut object: Value) -> Value {
    object["metadata"]["labels"] = json!({"fleetwake.io/rollout": "shop"});
    object
}

fn rollout(rig: &Rig, spec: Value) -> Value {
    rig.object("fleetwake.io/v1alpha1", "StagedRollout", "shop", json!({"spec": spec}))
}

/// A Deployment that mounts a ConfigMap with this name, and that ConfigMap.
fn app(rig: &Rig, image: &str, settings: &str) -> [Value; 2] {
    let mut web = rig.deployment("web", 2, image);
    web["spec"]["template"]["spec"]["volumes"] = json!([{"name": "settings", "configMap": {"name": settings}}]);
    [web, rig.config_map(settings, image)].map(staged)
}

fn policy(rig: &Rig, templates: &[&Value]) -> Value {
    let mut policy = rig.policy("app", templates, on(&MEMBERS));
    policy["spec"]["propagateDeps"] = true.into();
    policy
}

fn images(canary: &str, rest: &str) -> Value {
    json!({"member1": canary, "member2": rest, "member3": rest})
}

async fn steer(rig: &Rig, words: &[&str]) -> String {
    rig.stdout(&[&["rollout"], words, &["shop", "-n", &rig.ns]].concat()).await
}

#[tokio::test]
async fn helm_waits_for_the_last_stage_and_fails_with_the_canary() {
    let rig = Rig::start().await;
    let _engine = rig.run_all().await;
    rig.stand_in.fail_images(&["app:bad".into()]);
    let stages =
        json!([{"name": "canary", "clusters": {"clusterNames": ["member1"]}}, {"name": "rest", "approval": true}]);
    let shop = rollout(
        &rig,
        json!({"release": "{{ .Values.tag }}", "settleSeconds": 1, "onFailure": "Rollback", "stages": stages}),
    );
    let [web, settings] = app(&rig, "app:{{ .Values.tag }}", "settings-{{ .Values.tag }}");
    rig.apply(&[&policy(&rig, &[&web])]).await;
    let chart = rig.nats.workdir.path().join("shop");
    fs::create_dir_all(chart.join("templates")).unwrap();
    fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: shop, version: 1.0.0}").unwrap();
    fs::write(chart.join("templates/all.yaml"), [&shop, &web, &settings].map(Value::to_string).join("\n---\n"))
        .unwrap();
    let program = Tool::Helm.locate().await.unwrap();
    let upgrade = |tag: &str| {
        let mut helm = tokio::process::Command::new(&program);
        helm.args(["upgrade", "--install", "shop"]).arg(&chart).args(["--namespace", &rig.ns]);
        helm.args(["--wait", "--timeout", "80s", "--set-string", &format!("tag={tag}")]);
        tokio::spawn(helm.env("KUBECONFIG", rig.fleet.hub().kubeconfig()).kill_on_drop(true).output())
    };

    for (tag, held) in [("1", json!({"member1": "app:1"})), ("2", images("app:2", "app:1"))] {
        let helm = upgrade(tag);
        rig.reaches(&web, IMAGE, held.clone()).await;
        rig.reports(&shop, PHASE, json!("AwaitingApproval")).await;
        rig.settle().await;
        assert!(!helm.is_finished(), "Helm has not waited for the approval");
        assert_eq!(rig.across(&web, IMAGE).await, held);
        steer(&rig, &["approve"]).await;
        let ended = helm.await.unwrap().unwrap();
        assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
        assert_eq!(rig.across(&web, IMAGE).await, each(&MEMBERS, format!("app:{tag}")));
        assert_eq!(rig.across(&web, "/status/readyReplicas").await, each(&MEMBERS, 2));
    }

    let failed = upgrade("bad").await.unwrap().unwrap();
    let words = String::from_utf8_lossy(&failed.stderr);
    assert!(!failed.status.success() && words.contains("Failed") && !words.contains("context deadline"), "{words}");
    rig.reports(&shop, "/status/failure/reason", json!("CopyFailed")).await;
    // Helm has deleted the old ConfigMap from the hub, and the canary gets it back.
    rig.reaches(&web, IMAGE, each(&MEMBERS, "app:2")).await;
    rig.reaches(&rig.config_map("settings-2", ""), "/data/key", each(&MEMBERS, "app:2")).await;
    rig.placed(&rig.config_map("settings-bad", ""), &[]).await;
    let waited = rig.cli(&["rollout", "status", "shop", "-n", &rig.ns, "--wait"]).await;
    let page = String::from_utf8_lossy(&waited.stdout);
    assert!(waited.status.code() == Some(1) && page.contains("Deployment web has failed on member1"), "{page}");
    let check = rig.cli(&["migrate", "check", "--back"]).await;
    assert!(String::from_utf8_lossy(&check.stdout).contains("RolloutUnfinished"), "{check:?}");
}

#[tokio::test]
async fn running_app_is_adopted_and_prometheus_and_the_commands_steer_its_releases() {
    let rig = Rig::start().await;
    let (port, workdir) = (Port::claim().unwrap(), &rig.nats.workdir);
    // Prometheus scrapes itself as each of two members, so `up` has one series for each.
    let job = |name: &str| json!({"job_name": name, "static_configs": [{"targets": [port.address], "labels": {"cluster": name}}]});
    let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job("member1"), job("member2")]});
    let launch = Launch::new(Tool::Prometheus.locate().await.unwrap())
        .flag("config.file", workdir.write("prometheus.yaml", config.to_string()).unwrap())
        .flag("storage.tsdb.path", workdir.path().join("prometheus-data"))
        .flag("web.listen-address", port.address.to_string());
    let _prometheus = workdir.spawn("prometheus", &launch).unwrap();
    let engine = rig.spawn(&["all", "--prometheus-url", &format!("http://{}", port.address)]);
    engine.ready().await;
    rig.members_ready().await;

    let stage = json!({"name": "a"});
    for spec in [
        json!({"stages": []}),
        json!({"stages": [stage, stage]}),
        json!({"stages": [{"name": "a", "soakSeconds": -1}]}),
    ] {
        assert_eq!(rig.hub().create(&rollout(&rig, spec)).await.unwrap_err().code(), Some(422));
    }
    let checked = |query: &str, deadline: i32| {
        let check = json!({"name": "up", "query": query, "min": 1, "max": 1, "intervalSeconds": 1});
        let canary =
            json!({"name": "canary", "clusters": {"clusterNames": ["member1"]}, "soakSeconds": 1, "checks": [check]});
        let stages = json!([canary, {"name": "rest", "maxConcurrent": 2}]);
        rollout(
            &rig,
            json!({"settleSeconds": 1, "deadlineSeconds": deadline, "onFailure": "Rollback", "stages": stages}),
        )
    };
    let (shop, [web, mut settings]) =
        (checked(r#"sum(up{cluster=~"$clusters"})"#, 600), app(&rig, "app:1", "settings"));
    let mut plain = web.clone();
    (plain["metadata"]["labels"], settings["metadata"]["labels"]) = (json!({}), json!({}));
    rig.apply(&[&policy(&rig, &[&web]), &plain, &settings]).await;
    rig.rolled_out(&web, 6).await;
    let generations = rig.across(&web, "/metadata/generation").await;
    rig.apply(&[&checked("absent_series", 600), &web]).await;
    assert!(steer(&rig, &["status", "--wait"]).await.contains("ConfigMap settings"));
    assert_eq!(rig.across(&web, "/metadata/generation").await, generations);

    let release = async |shop: &Value, image: &str| {
        let [web, settings] = app(&rig, image, "settings");
        rig.apply(&[shop, &web, &settings]).await;
        rig.cli(&["rollout", "status", "shop", "-n", &rig.ns, "--wait"]).await.status.success()
    };
    assert!(release(&shop, "app:2").await && release(&shop, "app:3").await);
    assert_eq!(rig.across(&web, IMAGE).await, each(&MEMBERS, "app:3"));
    steer(&rig, &["undo"]).await;
    rig.reaches(&web, IMAGE, each(&MEMBERS, "app:2")).await;
    rig.reaches(&settings, "/data/key", each(&MEMBERS, "app:2")).await;

    assert!(!release(&checked("2 * up", 600), "app:4").await);
    rig.reports(&shop, "/status/failure", json!({"reason": "CheckFailed", "message": "up is 2", "rolledBack": true}))
        .await;
    rig.reaches(&web, IMAGE, each(&MEMBERS, "app:2")).await;
    assert_eq!(engine.metric(r#"fleetwake_rollouts{phase="RolledBack"}"#).await, 1.0);

    rig.apply(&[&checked("absent_series", 600)]).await;
    steer(&rig, &["resume"]).await;
    rig.reports(&shop, PHASE, json!("Soaking")).await;
    rig.apply(&[&checked("absent_series", 1)]).await;
    rig.reports(&shop, "/status/failure/reason", json!("CheckInconclusive")).await;
    assert_eq!(rig.across(&web, IMAGE).await, images("app:4", "app:2"));
    assert!(rig.stdout(&["explain", "deployment/web", "-n", &rig.ns]).await.contains("AwaitingStage"));
    assert!(rig.stdout(&["history", "stagedrollout/shop", "-n", &rig.ns]).await.contains("RolledBack"));

    rig.apply(&[&shop]).await;
    steer(&rig, &["abort"]).await;
    rig.reaches(&web, IMAGE, each(&MEMBERS, "app:2")).await;
    steer(&rig, &["pause"]).await;
    let [web, settings] = app(&rig, "app:5", "settings");
    rig.apply(&[&web, &settings]).await;
    rig.reports(&shop, PHASE, json!("Paused")).await;
    steer(&rig, &["resume"]).await;
    steer(&rig, &["status", "--wait"]).await;
    assert_eq!(rig.across(&web, IMAGE).await, each(&MEMBERS, "app:5"));

    // The edit comes before the suspension that is meant to hold it back, and still reaches no cluster.
    let (mut suspended, [_, edited]) = (policy(&rig, &[&web]), app(&rig, "app:6", "settings"));
    suspended["spec"]["suspension"] = json!({"dispatchingOnClusters": {"clusterNames": ["member1"]}});
    rig.apply(&[&edited, &suspended]).await;
    rig.reports(&shop, PHASE, json!("AwaitingApproval")).await;
    assert_eq!(rig.across(&edited, "/data/key").await, each(&MEMBERS, "app:5"));
}

#[tokio::test]
async fn hub_without_the_crds_propagates_and_takes_rollouts_up_after_init() {
    let rig = Rig::start().await;
    for plural in ["stagedrollouts", "rolloutrevisions"] {
        let name = format!("{plural}.fleetwake.io");
        let definition = fleetwake_sandbox::object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &name);
        rig.hub().delete(&definition).await.unwrap();
        expect(&name, None, async || rig.hub().get(&definition).await.unwrap()).await;
    }
    let _engine = rig.run_all().await;
    let (plain, web) = (rig.deployment("plain", 1, "app:1"), staged(rig.deployment("web", 1, "app:1")));
    rig.apply(&[&policy(&rig, &[&web]), &web, &plain]).await;
    rig.placed(&plain, &MEMBERS).await;
    assert_eq!(rig.across(&web, IMAGE).await, json!({}));

    rig.init(&[]).await;
    rig.apply(&[&rollout(&rig, json!({"settleSeconds": 0, "stages": [{"name": "all"}]}))]).await;
    rig.placed(&web, &MEMBERS).await;
}
