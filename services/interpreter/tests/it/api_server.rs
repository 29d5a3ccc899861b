//! The built-in rules against a real API server and kubectl. One server serves all of these checks in turn.

use std::path::PathBuf;

use fleetwake_events::{Precondition, Write, semantic::same};
use fleetwake_interpreter::{Counting, Rollup, prune};
use fleetwake_json::{Value, json};
use fleetwake_sandbox::{Api, Fleet, Tool};
use fleetwake_schemas::json::{self, Untyped};
use http::Method;

use crate::{NOW, built_in, daemons, ended, object, pods, reports, stalled};

#[tokio::test]
async fn the_api_server_and_kubectl_agree_with_the_built_in_rules() {
    let fleet = Fleet::builder().start().await.unwrap();
    let api = fleet.hub().api();
    api.ensure_namespace("shop").await.unwrap();
    let kubectl = Kubectl { program: Tool::Kubectl.locate().await.unwrap(), config: fleet.hub().kubeconfig().into() };

    any_mix_of_reports_is_accepted_and_stored_as_computed(api).await;
    rollout_status_ends_with_the_slowest_member(api, &kubectl).await;
    a_copy_can_be_applied_again_after_the_member_filled_it_in(api).await;
    pull_secrets_follow_both_the_template_and_the_member(api).await;
}

async fn any_mix_of_reports_is_accepted_and_stored_as_computed(api: &Api) {
    let workload = || vec![pods(0, 0, 0), pods(2, 2, 2), pods(3, 1, 0), pods(1, 2, 3)];
    let at = |entry: Value| json!({"loadBalancer": {"ingress": [entry]}});
    let addresses = || vec![at(json!({"ip": "192.0.2.1"})), at(json!({"hostname": "lb.example.com"}))];
    let phases = |phases: &[&str]| phases.iter().map(|phase| json!({"phase": phase})).collect::<Vec<_>>();
    let run = |phase, state| json!({"phase": phase, "containerStatuses": [{"name": "app", "state": state}]});
    let (moment, exited) = ("2025-01-01T12:00:00Z", json!({"terminated": {"exitCode": 0}}));
    let cases = [
        ("Deployment", [workload(), vec![stalled()]].concat()),
        ("StatefulSet", workload()),
        ("ReplicaSet", workload()),
        ("DaemonSet", vec![daemons(0, 0, 0), daemons(2, 1, 1), daemons(2, 2, 2)]),
        ("Job", vec![ended("Complete", 1), ended("Complete", 2), json!({"active": 1, "startTime": moment})]),
        ("Job", vec![ended("Failed", 1), json!({"active": 1, "succeeded": 1, "failed": 1})]),
        ("CronJob", vec![json!({"active": [{"name": "run"}], "lastScheduleTime": moment})]),
        ("Service", addresses()),
        ("Ingress", addresses()),
        ("Pod", vec![run("Running", json!({"running": {"startedAt": moment}})), run("Succeeded", exited)]),
        ("PersistentVolumeClaim", phases(&["Bound", "Lost"])),
        ("PersistentVolume", phases(&["Bound", "Available", "Released"])),
        ("PodDisruptionBudget", vec![json!({"currentHealthy": 2, "disruptedPods": {"p": moment}})]),
        ("HorizontalPodAutoscaler", vec![json!({"currentReplicas": 2, "desiredReplicas": 3})]),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for (case, (kind, mut statuses)) in cases.into_iter().enumerate() {
        statuses.extend([Value::Null, json!({})]);
        for round in 0..5 {
            let mut template = api.create(&valid(kind, &format!("mix-{case}-{round}"))).await.unwrap();
            for step in 0..6 {
                // The last mix is the same on every member, so that Jobs also complete.
                let mut pick =
                    || if step == 5 { statuses[0].clone() } else { random.choice(&statuses).unwrap().clone() };
                template =
                    settle(api, template, &[pick(), pick()], [Counting::Sum, Counting::Weakest][round % 2]).await;
            }
        }
    }
}

async fn rollout_status_ends_with_the_slowest_member(api: &Api, kubectl: &Kubectl) {
    let (whole, rolling) = (json!({"type": "RollingUpdate"}), Value::Null);
    let partitioned = json!({"type": "RollingUpdate", "rollingUpdate": {"partition": 1}});
    for (case, (kind, strategy, unfinished, finished)) in [
        ("Deployment", &rolling, vec![pods(0, 0, 0), pods(2, 2, 1), pods(3, 2, 3)], pods(2, 2, 2)),
        ("StatefulSet", &rolling, vec![pods(1, 1, 1), pods(2, 1, 2)], pods(2, 2, 2)),
        ("StatefulSet", &whole, vec![pods(2, 1, 2)], pods(2, 2, 2)),
        ("StatefulSet", &partitioned, vec![pods(2, 0, 2)], pods(2, 1, 2)),
        ("DaemonSet", &rolling, vec![daemons(2, 1, 2), daemons(2, 2, 1)], daemons(2, 2, 2)),
    ]
    .into_iter()
    .enumerate()
    {
        let mut template = valid(kind, &format!("rollout-{case}"));
        if !strategy.is_null() {
            template["spec"]["updateStrategy"] = strategy.clone();
        }
        template = api.create(&template).await.unwrap();
        for slowest in unfinished {
            template = settle(api, template, &[finished.clone(), slowest], Counting::Sum).await;
            assert!(kubectl.rollout(&template).starts_with("Waiting"), "{template}");
        }
        template = settle(api, template, &[finished.clone(), finished], Counting::Sum).await;
        let verdict = kubectl.rollout(&template);
        assert!(verdict.contains("successfully") || verdict.contains("complete"), "{verdict}");
        if kind == "Deployment" {
            assert!(kubectl.run(&template, &["wait", "--for=condition=Available", "--timeout=0"]).contains("met"));
            template = settle(api, template, &[pods(2, 2, 2), stalled()], Counting::Sum).await;
            assert!(kubectl.rollout(&template).contains("exceeded its progress deadline"));
        }
    }
}

async fn a_copy_can_be_applied_again_after_the_member_filled_it_in(api: &Api) {
    let tolerations = json!([{"key": "mine", "operator": "Exists"}]);
    for (kind, owned) in [("Job", "selector"), ("Service", "clusterIP"), ("Pod", "tolerations")] {
        // A dry run stands in for the hub: it fills in the same fields, with values of its own.
        let mut template = valid(kind, "again");
        let collection = api.collection_path(template.api_version(), kind, "shop").await.unwrap();
        let body = Some(("application/json", &template));
        template = api.call(Method::POST, &format!("{collection}?dryRun=All"), body).await.unwrap();
        prune(&mut template);
        if kind == "Pod" {
            template["spec"]["tolerations"] = tolerations.clone();
        }
        let first = apply(api, &template).await;
        json::set(&mut template, &["metadata", "labels", "edited"], "yes");
        let second = apply(api, &template).await;
        assert_eq!((second.label("edited"), &second["spec"][owned]), (Some("yes"), &first["spec"][owned]), "{kind}");
    }
}

async fn pull_secrets_follow_both_the_template_and_the_member(api: &Api) {
    let account = |names: &[&str]| {
        let secrets: Value = names.iter().map(|name| json!({"name": name})).collect();
        object("ServiceAccount", json!({"imagePullSecrets": secrets}))
    };
    apply(api, &account(&["old"])).await;
    api.patch(&account(&[]), &account(&["old", "local"])).await.unwrap();
    let steps: [(&[&str], &[&str]); 3] =
        [(&["old"], &["old", "local"]), (&["new"], &["new", "local"]), (&[], &["local"])];
    for (wanted, expected) in steps {
        assert_eq!(apply(api, &account(wanted)).await["imagePullSecrets"], account(expected)["imagePullSecrets"]);
    }
}

/// Writes the template's status until none is wanted, and checks that the server stores each as it was computed.
async fn settle(api: &Api, mut template: Value, statuses: &[Value], counting: Counting) -> Value {
    // A Pod whose container started again takes two writes.
    for _ in 0..if template.kind() == "Pod" { 3 } else { 2 } {
        let mut wanted = template.clone();
        let rollup =
            Rollup { template: &template, copies: reports(&template, statuses), is_placed: true, counting, now: NOW };
        built_in().aggregate(rollup).unwrap().into_iter().for_each(|status| wanted["status"] = status);
        let Some(write) = Write::update_status(&template, &wanted, Precondition::Uid, "") else { return template };
        let stored = api.patch_subresource(&template, "status", write.action.body()).await;
        template = stored.unwrap_or_else(|error| panic!("{error}\n{}", wanted["status"]));
        if template.kind() != "PersistentVolume" {
            assert!(same(&template["status"], &wanted["status"]), "{}\n{}", template["status"], wanted["status"]);
        }
    }
    panic!("the status never settles: {template}");
}

/// Applies a manifest as the executor does.
async fn apply(api: &Api, manifest: &Value) -> Value {
    let manifest = match api.get(manifest).await.unwrap() {
        Some(observed) => built_in().retain(manifest.clone(), &observed).unwrap(),
        None => manifest.clone(),
    };
    let path = api.path_of(&manifest).await.unwrap() + "?fieldManager=fleetwake&force=true";
    api.call(Method::PATCH, &path, Some(("application/apply-patch+yaml", &manifest))).await.unwrap()
}

fn valid(kind: &str, name: &str) -> Value {
    let (labels, containers) = (json!({"app": "web"}), json!([{"name": "app", "image": "app:1"}]));
    let (selector, task) =
        (json!({"matchLabels": labels}), json!({"restartPolicy": "Never", "containers": containers}));
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
    let (modes, size) = (json!(["ReadWriteOnce"]), json!({"storage": "1Gi"}));
    let spec = match kind {
        "Deployment" | "StatefulSet" | "ReplicaSet" => {
            json!({"replicas": 2, "selector": selector, "template": template})
        }
        "DaemonSet" => json!({"selector": selector, "template": template}),
        "Job" => json!({"template": {"spec": task}}),
        "CronJob" => json!({"schedule": "@daily", "jobTemplate": {"spec": {"template": {"spec": task}}}}),
        "Pod" => task,
        "Service" => json!({"type": "LoadBalancer", "allocateLoadBalancerNodePorts": false, "ports": [{"port": 80}]}),
        "Ingress" => json!({"defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}}),
        "PersistentVolumeClaim" => json!({"accessModes": modes, "resources": {"requests": size}}),
        "PersistentVolume" => json!({"accessModes": modes, "capacity": size, "hostPath": {"path": "/data"}}),
        "PodDisruptionBudget" => json!({"minAvailable": 1, "selector": selector}),
        _ => {
            json!({"maxReplicas": 3, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}})
        }
    };
    let mut object = object(kind, json!({"spec": spec}));
    object["metadata"] = json!({"name": name, "namespace": (kind != "PersistentVolume").then_some("shop")});
    object
}

struct Kubectl {
    program: PathBuf,
    config: PathBuf,
}

impl Kubectl {
    fn rollout(&self, workload: &Value) -> String {
        self.run(workload, &["rollout", "status", "--watch=false"])
    }

    fn run(&self, object: &Value, arguments: &[&str]) -> String {
        let mut command = std::process::Command::new(&self.program);
        command.args(arguments).arg(format!("{}/{}", object.kind(), object.meta("name"))).arg("--namespace=shop");
        command.env("KUBECONFIG", &self.config).env("KUBECACHEDIR", self.config.with_extension("cache"));
        let output = command.output().unwrap();
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
    }
}
