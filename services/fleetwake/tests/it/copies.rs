//! What the executor assumes of real API servers: lists, dry runs, field ownership and preconditions.

use fleetwake_events::{Guard, Write};
use fleetwake_runtime::api::{Api, Error};
use fleetwake_sandbox::object;
use serde_json::{Value, json};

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
        hub.send(&Write::update_status(before, &after, Guard::Uid, "").unwrap()).await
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
