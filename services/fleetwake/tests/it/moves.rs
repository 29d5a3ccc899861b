//! Moving a whole app, and releasing one with Helm.

use std::fs;

use fleetwake_json::{Value, json};
use fleetwake_sandbox::{Tool, object};

use crate::rig::*;

#[tokio::test]
async fn move_takes_nothing_away_before_its_replacement_works_and_repeats_no_job() {
    let rig = Rig::start().await;
    let _engine = rig.run_all().await;
    let web = rig.deployment("web", 4, "app:1");
    let ports = json!({"spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}});
    let service = rig.object("v1", "Service", "web", ports);
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "task", "image": "task:1"}]}});
    let job = rig.object("batch/v1", "Job", "migrate", json!({"spec": {"template": pod}}));
    let policy = |weights: &[(&str, i64)]| rig.policy("app", &[&web, &service, &job], weighted(weights));
    rig.apply(&[&policy(&[("member1", 1)]), &web, &service, &job]).await;
    rig.rolled_out(&web, 4).await;
    let first_run = rig.placed(&job, &["member1"]).await;
    let ended = json!({"status": {
        "succeeded": 1, "startTime": "2025-01-01T10:00:00Z", "completionTime": "2025-01-01T10:05:00Z",
        "conditions": [{"type": "SuccessCriteriaMet", "status": "True"}, {"type": "Complete", "status": "True"}],
    }});
    rig.member("member1").patch_subresource(&job, "status", &ended).await.unwrap();
    rig.reports(&job, "/status/conditions/1/type", json!("Complete")).await;

    for (weights, during, after) in [
        (&[("member1", 1), ("member2", 1)][..], json!({"member1": 4, "member2": 2}), each(&MEMBERS[..2], 2)),
        (&[("member2", 1)], json!({"member1": 2, "member2": 4}), json!({"member2": 4})),
    ] {
        rig.stand_in.hold("member2", &rig.ns).unwrap();
        rig.apply(&[&policy(weights)]).await;
        rig.reaches(&web, REPLICAS, during.clone()).await;
        rig.settle().await;
        assert_eq!(rig.across(&web, REPLICAS).await, during);
        assert_eq!(rig.across(&service, "/spec/ports/0/port").await, each(&MEMBERS[..2], 80));
        rig.stand_in.release("member2", &rig.ns).unwrap();
        rig.reaches(&web, REPLICAS, after).await;
    }
    rig.placed(&service, &["member2"]).await;
    assert_eq!(rig.across(&job, UID).await, first_run);
}

#[tokio::test]
async fn helm_waits_for_the_weakest_copy_and_rolls_back_only_a_release_that_failed() {
    let rig = Rig::start().await;
    let _engine = rig.run_all().await;
    let web = rig.deployment("web", 2, "{{ .Values.image }}");
    let mut store = rig.object("apps/v1", "StatefulSet", "store", json!({"spec": web["spec"]}));
    store["spec"]["serviceName"] = "store".into();
    let mut agent = rig.object("apps/v1", "DaemonSet", "agent", json!({"spec": web["spec"]}));
    agent["spec"].as_object_mut().unwrap().remove("replicas");
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let limits = json!({"spec": {"scaleTargetRef": target, "maxReplicas": 9}});
    let scaler = rig.object("autoscaling/v2", "HorizontalPodAutoscaler", "web", limits);
    let templates = [&web, &store, &agent, &scaler];
    rig.apply(&[&rig.policy("app", &templates, on(&MEMBERS))]).await;

    let description = rig.nats.workdir.write("Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}").unwrap();
    let chart = description.with_file_name("shop");
    fs::create_dir_all(chart.join("templates")).unwrap();
    fs::rename(description, chart.join("Chart.yaml")).unwrap();
    fs::write(chart.join("templates/all.yaml"), templates.map(Value::to_string).join("\n---\n")).unwrap();
    let release = async |image: &str, timeout: &str| {
        let mut helm = tokio::process::Command::new(Tool::Helm.locate().await.unwrap());
        helm.args(["upgrade", "--install", "shop"]).arg(&chart).args(["--namespace", &rig.ns]);
        helm.args(["--wait", "--rollback-on-failure", "--timeout", timeout, "--set", &format!("image={image}")]);
        let output = helm.env("KUBECONFIG", rig.fleet.hub().kubeconfig()).kill_on_drop(true).output().await.unwrap();
        if output.status.success() { Ok(()) } else { Err(String::from_utf8(output.stderr).unwrap()) }
    };

    release("app:1", "90s").await.unwrap();
    assert_eq!(rig.across(&web, "/status/readyReplicas").await, each(&MEMBERS, 2));

    rig.placed(&scaler, &MEMBERS).await;
    rig.settle().await;
    let scale = json!({"spec": {"replicas": 5}});
    rig.member("member1").patch_subresource(&web, "scale?fieldManager=kube-controller-manager", &scale).await.unwrap();
    let binding = object(BINDING_API, "ResourceBinding", &rig.ns, "web-deployment");
    rig.reports(&binding, "/status/aggregatedStatus/0/status/readyReplicas", json!(5)).await;
    release("app:2", "90s").await.unwrap();
    assert_eq!(rig.across(&web, IMAGE).await, each(&MEMBERS, "app:2"));
    assert_eq!(rig.across(&web, "/status/readyReplicas").await, json!({"member1": 5, "member2": 2, "member3": 2}));

    rig.stand_in.hold("member3", &rig.ns).unwrap();
    let refusal = release("app:3", "4s").await.unwrap_err();
    assert!(refusal.contains("not ready"), "{refusal}");
    rig.reaches(&web, IMAGE, each(&MEMBERS, "app:2")).await;
}
