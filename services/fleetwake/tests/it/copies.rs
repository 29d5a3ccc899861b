//! What the executor assumes of real API servers: lists, dry runs, field ownership and preconditions.

use fleetwake_events::{Precondition, Write};
use fleetwake_json::{Value, json};
use fleetwake_runtime::api::{Api, Error};
use fleetwake_sandbox::object;

use crate::rig::*;

const ONE: &str = "member1";
const APP: &str = "/spec/template/spec/containers/0";

/// What a program of this name does with a merge patch on the member.
async fn edit_as(rig: &Rig, manager: &str, copy: &Value, subresource: &str, patch: Value) {
    let path = format!("{}{subresource}?fieldManager={manager}", rig.member(ONE).path_of(copy).await.unwrap());
    let body = Some(("application/merge-patch+json", &patch));
    rig.member(ONE).call(axum::http::Method::PATCH, &path, body).await.unwrap();
}

async fn recreate(rig: &Rig, template: &Value) {
    rig.hub().delete(template).await.unwrap();
    rig.hub().create(template).await.unwrap();
}

#[tokio::test]
async fn copy_reaches_its_template_in_place_whatever_stands_in_an_applys_way() {
    let rig = Rig::start().await;
    let _engine = rig.run_all().await;
    let web = |image: &str, env: Value| {
        let mut web = rig.deployment("web", 1, image);
        web.pointer_mut(APP).unwrap()["env"] = env;
        web
    };
    let (plain, repeated) =
        (json!([{"name": "A", "value": "1"}]), json!([{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]));
    let first = web("app:1", repeated.clone());
    rig.apply(&[&rig.policy("all", &[&first], on(&[ONE]))]).await;
    rig.hub().create(&first).await.unwrap();
    rig.reaches(&first, &format!("{APP}/env"), json!({ONE: repeated})).await;
    let uids = rig.placed(&first, &[ONE]).await;

    let aim = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let scaler = json!({"spec": {"scaleTargetRef": aim, "maxReplicas": 9}});
    rig.member(ONE).create(&rig.object("autoscaling/v2", "HorizontalPodAutoscaler", "web", scaler)).await.unwrap();
    edit_as(&rig, "kube-controller-manager", &first, "/scale", json!({"spec": {"replicas": 5}})).await;
    edit_as(&rig, "injector", &first, "", json!({"spec": {"template": {"spec": {"hostname": "theirs"}}}})).await;
    for (image, env) in [("app:2", &repeated), ("app:3", &plain)] {
        let mut fixed = rig.member(ONE).get(&first).await.unwrap().unwrap().pointer(APP).unwrap().clone();
        fixed["command"] = json!(["sleep"]);
        fixed["env"] = json!([{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}]);
        edit_as(&rig, "kubectl-edit", &first, "", json!({"spec": {"template": {"spec": {"containers": [fixed]}}}}))
            .await;
        rig.reaches(&first, &format!("{APP}/env/0"), json!({ONE: plain[0]})).await;
        rig.hub().patch(&first, &json!({"spec": web(image, env.clone())["spec"]})).await.unwrap();
        rig.reaches(&first, IMAGE, json!({ONE: image})).await;
        let copy = rig.member(ONE).get(&first).await.unwrap().unwrap();
        let (pod, app) = (&copy["spec"]["template"]["spec"], copy.pointer(APP).unwrap());
        assert_eq!(
            json!([app["env"], app["command"], pod["hostname"], copy["spec"]["replicas"]]),
            json!([env, null, "theirs", 5])
        );
    }
    assert_eq!(rig.across(&first, UID).await, uids);
}

#[tokio::test]
async fn member_keeps_the_node_port_that_is_taken_there_and_gives_the_service_another() {
    let rig = Rig::start().await;
    let service = |name: &str, port: Value| {
        rig.object(
            "v1",
            "Service",
            name,
            json!({"spec": {"type": "NodePort", "ports": [{"port": 80, "nodePort": port}]}}),
        )
    };
    let web = rig.hub().create(&service("web", json!(null))).await.unwrap();
    let (_engine, port) = (rig.run_all().await, &web["spec"]["ports"][0]["nodePort"]);
    let local = rig.member(ONE).create(&service("local", port.clone())).await.unwrap();
    rig.apply(&[&rig.policy("all", &[&web], on(&[ONE, "member2"]))]).await;
    rig.placed(&web, &[ONE, "member2"]).await;
    let ports = rig.across(&web, "/spec/ports/0/nodePort").await;
    assert!(ports[ONE] != *port && ports["member2"] == *port, "{ports}");
    rig.hub().patch(&web, &json!({"spec": {"selector": {"app": "b"}}})).await.unwrap();
    rig.reaches(&web, "/spec/selector/app", each(&[ONE, "member2"], "b")).await;
    assert_eq!(rig.across(&web, "/spec/ports/0/nodePort").await, ports);
    rig.member(ONE).delete(&local).await.unwrap();
}

#[tokio::test]
async fn recreated_template_replaces_its_copy_and_a_namespace_goes_only_where_nothing_else_is_in_it() {
    let rig = Rig::start().await;
    let engine = rig.run_all().await;
    let frozen =
        |value: &str| rig.object("v1", "ConfigMap", "frozen", json!({"immutable": true, "data": {"key": value}}));
    rig.apply(&[&rig.policy("all", &[&frozen("old")], on(&MEMBERS)), &frozen("old")]).await;
    rig.placed(&frozen("old"), &MEMBERS).await;
    engine.stop().await;
    recreate(&rig, &frozen("new")).await;
    let _engine = rig.run_all().await;
    rig.reaches(&frozen("new"), "/data/key", each(&MEMBERS, "new")).await;

    let namespace = object("v1", "Namespace", "", &rig.ns);
    rig.member(ONE).create(&rig.config_map("local", "theirs")).await.unwrap();
    rig.member("member2").create(&rig.config_map("kube-root-ca.crt", "")).await.unwrap();
    rig.hub().delete(&namespace).await.unwrap();
    rig.reaches(
        &namespace,
        "/status/phase",
        json!({ONE: "Active", "member2": "Terminating", "member3": "Terminating"}),
    )
    .await;
    let marks = json!({ONE: null, "member2": "true", "member3": "true"});
    rig.reaches(&namespace, "/metadata/labels/karmada.io~1managed", marks).await;
}

#[tokio::test]
async fn late_status_does_not_land_on_a_custom_resource_that_was_created_again() {
    let rig = Rig::start().await;
    let kubeconfig = kube::config::Kubeconfig::read_from(rig.fleet.hub().kubeconfig()).unwrap();
    let hub = Api::new(kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap()).unwrap();
    let work = rig.object(WORK_API, "Work", "w", json!({"spec": {}}));
    let report = async |before: &Value, status: Value| {
        let mut after = before.clone();
        after["status"] = status;
        hub.send(&Write::update_status(before, &after, Precondition::Uid, "").unwrap()).await
    };
    let blank = rig.hub().create(&work).await.unwrap();
    let first = report(&blank, json!({"conditions": []})).await.unwrap();
    // A writer that has not seen the first one's status adds to it.
    let both = report(&blank, json!({"manifestStatuses": []})).await.unwrap();
    assert_eq!(both["status"], json!({"conditions": [], "manifestStatuses": []}));
    assert_eq!(report(&first, json!({})).await.unwrap()["status"], json!({"manifestStatuses": []}));
    recreate(&rig, &work).await;
    for stale in [blank, first] {
        assert!(matches!(report(&stale, json!({"manifestStatuses": []})).await, Err(Error::Conflict(_))));
    }
}

/// A policy that sends this one cluster-scoped object to the first member.
fn cluster_policy(rig: &Rig, template: &Value) -> Value {
    let mut policy = object(POLICY_API, "ClusterPropagationPolicy", "", &rig.ns);
    policy["spec"] = rig.policy("", &[template], on(&[ONE]))["spec"].take();
    policy["spec"]["resourceSelectors"][0]["name"] = template["metadata"]["name"].clone();
    policy
}

#[tokio::test]
async fn recreated_templates_arrive_although_the_old_copies_would_pass_for_them() {
    let rig = Rig::start().await;
    let engine = rig.run_all().await;
    for server in [rig.hub(), rig.member(ONE)] {
        server.apply(&rig.object("v1", "ServiceAccount", "default", json!({}))).await.unwrap();
    }
    let pod = |name: &str, env: &[&str], args: &[&str]| {
        let env: Value = env.iter().map(|name| json!({"name": name, "value": "1"})).collect();
        let containers = json!([{"name": "app", "image": "app:1", "env": env, "args": args}]);
        rig.object(
            "v1",
            "Pod",
            name,
            json!({"spec": {"containers": containers, "automountServiceAccountToken": false}}),
        )
    };
    let service = |address: Value| {
        rig.object("v1", "Service", "web", json!({"spec": {"clusterIP": address, "ports": [{"port": 80}]}}))
    };
    let class = |value: i32| {
        let mut class = object("scheduling.k8s.io/v1", "PriorityClass", "", &rig.ns);
        (class["value"], class["globalDefault"]) = (value.into(), true.into());
        class
    };
    let old = [pod("env", &["A", "B"], &["a"]), pod("args", &["A"], &["a", "b"]), service(json!("None")), class(1)];
    let new = [pod("env", &["A"], &["a"]), pod("args", &["A"], &["a"]), service(json!(null)), class(2)];
    rig.apply(&[&rig.policy("all", &[&old[0], &old[2]], on(&[ONE])), &cluster_policy(&rig, &old[3])]).await;
    for template in &old {
        rig.hub().create(template).await.unwrap();
        rig.placed(template, &[ONE]).await;
    }
    engine.stop().await;
    for template in &new {
        recreate(&rig, template).await;
    }
    let _engine = rig.run_all().await;
    rig.reaches(&new[0], "/spec/containers/0/env", json!({ONE: [{"name": "A", "value": "1"}]})).await;
    rig.reaches(&new[1], "/spec/containers/0/args", json!({ONE: ["a"]})).await;
    let has_address =
        async || rig.across(&new[2], "/spec/clusterIP").await[ONE].as_str().is_some_and(|it| it != "None");
    expect("the Service's address", true, has_address).await;
    rig.reaches(&new[3], "/value", json!({ONE: 2})).await;
    rig.hub().delete(&new[3]).await.unwrap();
    rig.placed(&new[3], &[]).await;
}

#[tokio::test]
async fn job_that_ends_and_is_removed_while_no_executor_runs_does_not_run_again() {
    let rig = Rig::start().await;
    let mut engines = rig.run_split().await;
    let pods = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "app", "image": "app:1"}]}});
    let job = rig.object("batch/v1", "Job", "task", json!({"spec": {"template": pods}}));
    rig.apply(&[&rig.policy("all", &[&job], on(&[ONE])), &job]).await;
    rig.placed(&job, &[ONE]).await;
    engines.remove(SERVICES.iter().position(|name| *name == "executor").unwrap()).stop().await;

    let conditions = ["FailureTarget", "Failed"].map(|name| json!({"type": name, "status": "True"}));
    let status = json!({"status": {"startTime": "2026-01-01T00:00:00Z", "failed": 1, "conditions": conditions}});
    edit_as(&rig, "kube-controller-manager", &job, "/status", status).await;
    let path = format!("{}?propagationPolicy=Background", rig.member(ONE).path_of(&job).await.unwrap());
    rig.member(ONE).call(axum::http::Method::DELETE, &path, None).await.unwrap();
    rig.settle().await;
    let _engine = rig.run_all().await;
    rig.reports(&job, "/status/failed", json!(1)).await;
    rig.settle().await;
    assert_eq!(rig.across(&job, UID).await, json!({}));
}

#[tokio::test]
async fn definition_goes_only_from_members_that_have_no_objects_of_their_own() {
    let rig = Rig::start().await;
    let _engine = rig.run_all().await;
    let (group, members) = (format!("{}.example.com", rig.ns), [ONE, "member2"]);
    let mut definition = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &format!("pools.{group}"));
    definition["spec"] = json!({
        "group": group, "scope": "Namespaced", "names": {"kind": "Pool", "plural": "pools"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}],
    });
    let mut policy = cluster_policy(&rig, &definition);
    policy["spec"]["placement"] = on(&members);
    rig.apply(&[&policy, &definition]).await;
    rig.placed(&definition, &members).await;
    let pool = |name: &str| rig.object(&format!("{group}/v1"), "Pool", name, json!({}));
    for (server, name) in [(rig.member(ONE), "local"), (rig.hub(), "sent")] {
        expect("a Pool", true, async || server.create(&pool(name)).await.is_ok()).await;
    }
    rig.apply(&[&rig.policy("all", &[&pool("sent")], on(&members))]).await;
    for member in members {
        expect("a copy", true, async || matches!(rig.member(member).get(&pool("sent")).await, Ok(Some(_)))).await;
    }

    rig.hub().delete(&definition).await.unwrap();
    rig.reaches(&definition, "/metadata/labels/karmada.io~1managed", json!({ONE: null})).await;
    assert!(rig.member(ONE).get(&pool("local")).await.unwrap().is_some());
    rig.member(ONE).delete(&definition).await.unwrap();
}

#[tokio::test]
async fn autoscaled_count_of_a_cluster_that_is_left_is_added_to_the_copy_that_stays() {
    let rig = Rig::start().await;
    let _engine = rig.run_all().await;
    let web = rig.deployment("web", 4, "app:1");
    let aim = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let scaler = json!({"spec": {"scaleTargetRef": aim, "maxReplicas": 30}});
    let scaler = rig.object("autoscaling/v2", "HorizontalPodAutoscaler", "web", scaler);
    rig.apply(&[&rig.policy("all", &[&web], weighted(&[(ONE, 1), ("member2", 1)])), &web]).await;
    rig.reaches(&web, "/spec/replicas", json!({ONE: 2, "member2": 2})).await;
    for (name, count) in [(ONE, 7), ("member2", 9)] {
        let member = rig.member(name);
        member.create(&scaler).await.unwrap();
        let path = format!("{}/scale?fieldManager=kube-controller-manager", member.path_of(&web).await.unwrap());
        let patch = json!({"spec": {"replicas": count}});
        member.call(axum::http::Method::PATCH, &path, Some(("application/merge-patch+json", &patch))).await.unwrap();
    }
    let binding = async |pointer: &str| rig.bindings().await[0].pointer(pointer).cloned();
    for (at, count) in [7, 9].into_iter().enumerate() {
        let pointer = format!("/status/aggregatedStatus/{at}/status/retainedReplicas");
        expect("the retained count", Some(json!(count)), async || binding(&pointer).await).await;
    }

    rig.apply(&[&rig.policy("all", &[&web], weighted(&[(ONE, 1)]))]).await;
    rig.reaches(&web, "/spec/replicas", json!({ONE: 16})).await;
    expect("the carried count", None, async || binding("/metadata/annotations/fleetwake.io~1carried-replicas").await)
        .await;
    rig.hub().patch(&web, &json!({"spec": rig.deployment("web", 4, "app:2")["spec"]})).await.unwrap();
    rig.reaches(&web, IMAGE, json!({ONE: "app:2"})).await;
    assert_eq!(rig.across(&web, "/spec/replicas").await, json!({ONE: 16}));

    edit_as(&rig, "kube-controller-manager", &web, "/scale", json!({"spec": {"replicas": 10}})).await;
    let receipt = "/metadata/annotations/fleetwake.io~1initial-replicas";
    expect("the copy's record", None, async || {
        rig.member(ONE).get(&web).await.unwrap().unwrap().pointer(receipt).cloned()
    })
    .await;
    assert_eq!(rig.across(&web, "/spec/replicas").await, json!({ONE: 10}));
}
