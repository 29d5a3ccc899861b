//! Secrets stay out of the log, and nobody reaches past their own objects.

mod nats_access;

use std::{
    fs,
    path::Path,
    sync::{Arc, Mutex},
};

use axum::{Router, body::Bytes, extract::DefaultBodyLimit};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use fleetwake_events::{Event, history};
use fleetwake_json::{Value, json};
use fleetwake_runtime::log::{Delivery, Stream};
use fleetwake_schemas::keys::{annotation, label};
use tokio::net::TcpListener;

use crate::rig::*;

#[tokio::test]
async fn no_secret_reaches_the_nats_store_a_log_or_a_span() {
    let rig = Rig::start().await;
    let (collector, spans) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(Mutex::new(Vec::new())));
    let (url, exported) = (format!("http://{}", collector.local_addr().unwrap()), Arc::clone(&spans));
    let collect = async move |body: Bytes| exported.lock().unwrap().extend(body);
    tokio::spawn(
        axum::serve(collector, Router::new().fallback(collect).layer(DefaultBodyLimit::disable())).into_future(),
    );
    let tracing = [("OTEL_EXPORTER_OTLP_ENDPOINT", &*url), ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")];
    let engine = rig.spawn_with(&["all", "--log=debug"], &tracing);
    rig.members_ready().await;

    let values = ["template", "edit", "annotation", "selecting-override", "blanket-override", "member", "refused"];
    let values = values.map(|place| format!("{place}-{:032x}", fastrand::u128(..)));
    let [first, edited, annotated, selected, blanket, drifted, refused] = values.each_ref().map(|v| STANDARD.encode(v));
    let secret = |password: &str| {
        let mut secret = rig.object("v1", "Secret", "visible-name", json!({"data": {"password": password}}));
        let last_applied = json!({"stringData": {"password": values[2]}, "data": {"password": annotated}}).to_string();
        secret["metadata"]["annotations"] = json!({"kubectl.kubernetes.io/last-applied-configuration": last_applied});
        secret
    };
    let overriding = |name: &str, member: &str, selectors: Value, value: &str| {
        let overriders = json!({"plaintext": [{"path": "/data/password", "operator": "replace", "value": value}]});
        let rules = json!([{"targetCluster": {"clusterNames": [member]}, "overriders": overriders}]);
        rig.object(
            POLICY_API,
            "OverridePolicy",
            name,
            json!({"spec": {"resourceSelectors": selectors, "overrideRules": rules}}),
        )
    };
    let (template, secrets) = (secret(&first), json!([{"apiVersion": "v1", "kind": "Secret"}]));
    let overrides =
        [overriding("a", "member2", secrets.clone(), &selected), overriding("b", "member3", json!([]), &blanket)];
    rig.apply(&[&overrides[0], &overrides[1], &rig.policy("secrets", &[&template], on(&MEMBERS)), &template]).await;
    let copies = |on_member1: &str| json!({"member1": on_member1, "member2": selected, "member3": blanket});
    rig.reaches(&template, "/data/password", copies(&first)).await;
    rig.apply(&[&secret(&edited)]).await;
    rig.reaches(&template, "/data/password", copies(&edited)).await;
    rig.member("member1").patch(&template, &json!({"data": {"password": drifted}})).await.unwrap();
    rig.reaches(&template, "/data/password", copies(&edited)).await;
    // It is not base64, so the member refuses it.
    rig.apply(&[&overriding("a", "member2", secrets, &format!("{}!{refused}", values[6]))]).await;
    engine.logs("will retry").await;
    // The member quotes a value that has the wrong shape.
    let mut misshapen = overrides[0].clone();
    misshapen["spec"]["overrideRules"][0]["overriders"]["plaintext"] =
        json!([{"path": "/stringData", "operator": "add", "value": [{"password": values[6]}]}]);
    rig.apply(&[&misshapen]).await;
    engine.logs("SchemaMismatch at stringData").await;
    rig.hub().delete(&template).await.unwrap();
    rig.leaves_nothing(&template).await;
    engine.stop().await;
    // Objects are stored compressed, so the files alone would not show everything. History has every event.
    let mut unpacked = String::new();
    let unpack = |delivery: Delivery| {
        let object = Event::decode(&delivery.payload).and_then(|event| event.object::<Value>());
        unpacked.extend(object.map(|object| object.to_string()));
    };
    rig.log().await.replay(Stream::History, vec![history::EVERYTHING.to_owned()], unpack).await.unwrap();
    rig.nats.stop().await.unwrap();

    let tokens = rig.fleet.members.iter().chain([rig.fleet.hub()]).map(|cluster| cluster.endpoint.token.clone());
    let forms: Vec<_> = values.into_iter().chain(tokens).flat_map(|value| [STANDARD.encode(&value), value]).collect();
    let spans = String::from_utf8_lossy(&spans.lock().unwrap()).into_owned();
    let store = contents(&rig.nats.nodes[0].store);
    for (place, text) in
        [("the NATS store", store), ("its events", unpacked), ("the log", engine.process.log()), ("the spans", spans)]
    {
        assert!(text.contains("visible-name"), "{place} does not even name the Secret");
        let leaked: Vec<_> = forms.iter().filter(|form| text.contains(*form)).collect();
        assert!(leaked.is_empty(), "{place} holds {leaked:?}");
    }
}

#[tokio::test]
async fn namespaced_policy_and_override_cannot_reach_another_namespace() {
    let rig = Rig::start().await;
    let _engine = rig.run_all().await;
    let other = format!("{}-other", rig.ns);
    rig.hub().ensure_namespace(&other).await.unwrap();
    let elsewhere = |mut object: Value| {
        object["metadata"]["namespace"] = json!(other);
        object
    };
    let (placed, private) = (rig.config_map("placed", "mine"), rig.config_map("private", "mine"));
    let mut own_policy = rig.policy("own", &[&placed], on(&["member1"]));
    own_policy["spec"]["resourceSelectors"][0]["name"] = json!("placed");

    let selectors = json!([
        {"apiVersion": "v1", "kind": "ConfigMap"},
        {"apiVersion": "v1", "kind": "ConfigMap", "namespace": rig.ns},
        {"apiVersion": "v1", "kind": "ConfigMap", "namespace": rig.ns, "name": "private"},
    ]);
    let overriding = |name: &str, selectors: &Value, path: &str, value: &str| {
        let rules = json!([{"overriders": {"plaintext": [{"path": path, "operator": "replace", "value": value}]}}]);
        let spec = json!({"resourceSelectors": selectors, "overrideRules": rules});
        elsewhere(rig.object(POLICY_API, "OverridePolicy", name, json!({"spec": spec})))
    };
    // Each on its own, so that the refusal of one does not hide what another would do.
    for (index, selector) in selectors.as_array().unwrap().iter().enumerate() {
        let mut policy = elsewhere(rig.policy(&format!("grab-{index}"), &[], on(&["member2"])));
        (policy["spec"]["resourceSelectors"], policy["spec"]["priority"]) = (json!([selector]), json!(100));
        for attempt in [policy, overriding(&format!("grab-{index}"), &json!([selector]), "/data/key", "theirs")] {
            assert!(rig.hub().apply(&attempt).await.err().is_none_or(|refusal| refusal.code() == Some(422)));
        }
    }
    let (control, mover) = (elsewhere(rig.config_map("control", "")), elsewhere(rig.config_map("mover", "")));
    let only_mover = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "mover"}]);
    rig.apply(&[&overriding("move", &only_mover, "/metadata/namespace", &rig.ns)]).await;
    rig.apply(&[&own_policy, &placed, &private, &control, &mover]).await;

    rig.reaches(&control, "/data/key", json!({"member2": "theirs"})).await;
    rig.placed(&placed, &["member1"]).await;
    rig.settle().await;
    assert_eq!(rig.across(&placed, "/data/key").await, json!({"member1": "mine"}));
    for absent in [private, rig.config_map("mover", "")] {
        assert_eq!(rig.across(&absent, UID).await, json!({}));
    }
}

#[tokio::test]
async fn forged_annotations_on_a_member_redirect_neither_a_write_nor_a_status() {
    let rig = Rig::start().await;
    let _engine = rig.run_all().await;
    let (victim, neighbour) = (rig.deployment("victim", 2, "app:1"), rig.deployment("neighbour", 5, "other:1"));
    rig.apply(&[&rig.policy("all", &[&victim], on(&["member1"])), &victim, &neighbour]).await;
    rig.rolled_out(&victim, 2).await;
    rig.rolled_out(&neighbour, 5).await;
    let copy = rig.member("member1").get(&victim).await.unwrap().unwrap();
    let marks = json!({"labels": copy["metadata"]["labels"], "annotations": copy["metadata"]["annotations"]});
    assert!(marks["labels"][label::MANAGED] == "true" && marks["annotations"][annotation::WORK_NAME].is_string());

    // The victim's marks go on a stranger beside it, on a namesake in another cluster, and on another managed copy.
    let forgeries = [("member1", "stranger"), ("member2", "victim")].map(|(member, name)| {
        let mut forgery = rig.deployment(name, 7, "forged:1");
        forgery["metadata"].as_object_mut().unwrap().extend(marks.as_object().unwrap().clone());
        (rig.member(member), forgery)
    });
    for (member, forgery) in &forgeries {
        member.create(forgery).await.unwrap();
    }
    rig.member("member1").patch(&neighbour, &json!({"metadata": marks})).await.unwrap();
    rig.settle().await;
    rig.rolled_out(&victim, 2).await;
    rig.rolled_out(&neighbour, 5).await;
    assert_eq!(rig.member("member1").get(&victim).await.unwrap(), Some(copy));

    rig.apply(&[&rig.deployment("victim", 3, "app:2")]).await;
    rig.rolled_out(&victim, 3).await;
    rig.hub().delete(&victim).await.unwrap();
    rig.reaches(&victim, IMAGE, json!({"member2": "forged:1"})).await;
    expect("Works", 1, async || rig.works().await.len()).await;
    assert_eq!(rig.across(&neighbour, IMAGE).await, json!({"member1": "other:1"}));
    for (member, forgery) in &forgeries {
        assert_eq!(member.get(forgery).await.unwrap().unwrap()["metadata"]["generation"], 1);
    }
}

/// Every file below a directory, as text.
fn contents(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| contents(&entry.unwrap().path())).collect(),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned(),
    }
}
