//! Interpreter webhooks, served by the test on loopback.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use axum::{Router, routing::post};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use fleetwake_json::{Value, json};
use fleetwake_sandbox::{Authority, Workdir, object};
use tokio::sync::watch;

use crate::{rig::*, traces::collector::Secure};

/// Reads a ConfigMap as a workload whose replicas are in `data.key`.
fn respond(request: &Value) -> Value {
    let count = request["object"]["data"]["key"].as_str().unwrap().parse::<i64>();
    let mut response = match (request["operation"].as_str().unwrap(), count) {
        (_, Err(_)) => json!({"status": {"message": "that is no number"}}),
        ("InterpretReplica", Ok(count)) => json!({"successful": true, "replicas": count}),
        ("InterpretHealth", Ok(count)) => json!({"successful": true, "healthy": count > 2}),
        _ => {
            let patch = json!([{"op": "replace", "path": "/data/key", "value": request["replicas"].to_string()}]);
            json!({"successful": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())})
        }
    };
    response["uid"] = request["uid"].clone();
    json!({"response": response})
}

#[tokio::test]
async fn webhook_interprets_its_kind_and_holds_up_no_other() {
    let rig = Rig::start().await;
    let authority = Authority::new(&Workdir::new().unwrap()).unwrap();
    let listener = Secure::bind(&authority.issue("webhook", &[]).unwrap()).await;
    let url = format!("https://{}/", axum::serve::Listener::local_addr(&listener).unwrap());
    let (open, is_open) = watch::channel(false);
    let (calls, is_broken) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
    let (counted, breaks) = (Arc::clone(&calls), Arc::clone(&is_broken));
    let serve = move |body: String| async move {
        counted.fetch_add(1, Relaxed);
        is_open.clone().wait_for(|is_open| *is_open).await.map(drop).unwrap();
        let context: Value = serde_json::from_str(&body).unwrap();
        if breaks.load(Relaxed) { "garbage".to_owned() } else { respond(&context["request"]).to_string() }
    };
    let server = axum::serve(listener, Router::new().route("/", post(serve)));
    let _server = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(server.into_future()));

    let mut configuration =
        object("config.karmada.io/v1alpha1", "ResourceInterpreterWebhookConfiguration", "", &rig.ns);
    let operations = ["InterpretReplica", "ReviseReplica", "InterpretHealth"];
    configuration["webhooks"] = json!([{
        "name": "counts.example.test", "interpreterContextVersions": ["v1alpha1"], "timeoutSeconds": 30,
        "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(&authority.pem)},
        "rules": [{"operations": operations, "apiGroups": [""], "apiVersions": ["*"], "kinds": ["ConfigMap"]}],
    }]);
    rig.apply(&[&configuration]).await;
    let engine = rig.spawn(&["all", "--concurrency", "4"]);
    engine.ready().await;
    rig.members_ready().await;

    // More keys wait for the webhook than there are workers.
    let (counts, web) = ((0..6).map(|n| rig.config_map(&format!("c{n}"), "6")), rig.deployment("web", 3, "app:1"));
    let counts: Vec<_> = counts.collect();
    let mut policy = rig.policy("all", &[&counts[0], &web], weighted(&[("member1", 2), ("member2", 1)]));
    policy["spec"]["resourceSelectors"][0]["labelSelector"] = json!({"matchLabels": {"counts": "true"}});
    rig.apply(&[&policy]).await;
    for mut count in counts.clone() {
        count["metadata"]["labels"] = json!({"counts": "true"});
        rig.apply(&[&count]).await;
    }
    expect("the calls that hang", true, async || calls.load(Relaxed) >= counts.len()).await;
    rig.apply(&[&web]).await;
    rig.reaches(&web, REPLICAS, json!({"member1": 2, "member2": 1})).await;
    assert_eq!(rig.bindings().await.len(), 1);

    open.send_replace(true);
    for count in &counts {
        rig.reaches(count, "/data/key", json!({"member1": "4", "member2": "2"})).await;
    }
    let binding = object(BINDING_API, "ResourceBinding", &rig.ns, "c0-configmap");
    rig.reports(&binding, "/status/aggregatedStatus/0/health", json!("Healthy")).await;
    rig.reports(&binding, "/status/aggregatedStatus/1/health", json!("Unhealthy")).await;

    // A failure keeps the last good binding, and is tried again without any edit.
    let says =
        async |words: &str| rig.hub().get(&binding).await.unwrap().unwrap()["status"].to_string().contains(words);
    rig.hub().patch(&counts[0], &json!({"data": {"key": "many"}})).await.unwrap();
    expect("the webhook's message", true, async || says("InterpretReplica: that is no number").await).await;
    let explained = rig.cli(&["explain", "configmap/c0", "-n", &rig.ns]).await;
    assert!(String::from_utf8_lossy(&explained.stdout).contains("that is no number"), "{explained:?}");
    is_broken.store(true, Relaxed);
    rig.hub().patch(&counts[0], &json!({"data": {"key": "9"}})).await.unwrap();
    expect("the fault", true, async || says("its answer is not JSON").await).await;
    assert_eq!(rig.across(&counts[0], "/data/key").await, json!({"member1": "4", "member2": "2"}));
    is_broken.store(false, Relaxed);
    rig.reaches(&counts[0], "/data/key", json!({"member1": "6", "member2": "3"})).await;

    rig.settle().await;
    let checked = rig.cli(&["migrate", "check"]).await;
    assert!(checked.status.success(), "{checked:?}");
    rig.hub().delete(&configuration).await.unwrap();
}
