//! No write without a change of meaning, counted at the API servers.

use fleetwake_json::json;
use fleetwake_sandbox::Capacity;

use crate::rig::*;

#[tokio::test]
async fn respelling_reapplying_unrelated_changes_and_restarts_write_nothing() {
    let rig = Rig::start().await;
    let engines = rig.run_split().await;
    let (web, script) = (rig.deployment("web", 4, "app:1"), rig.config_map("script", "echo one\n\n"));
    let secret = rig.object("v1", "Secret", "token", json!({"data": {"key": "c2VjcmV0Cg=="}}));
    let service = rig.object("v1", "Service", "web", json!({"spec": {"ports": [{"port": 80}]}}));
    // The member stores this request as 500m, and adds a protocol to this port.
    let patches = json!([
        {"operator": "replace", "path": "/spec/template/spec/containers/0/resources/requests/cpu", "value": "0.5"},
        {"operator": "add", "path": "/spec/template/spec/containers/0/ports", "value": [{"containerPort": 80}]},
    ]);
    let rule = json!({"resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment"}], "overrideRules": [{"overriders": {"plaintext": patches}}]});
    let overrides = rig.object(POLICY_API, "OverridePolicy", "small", json!({"spec": rule}));
    let mut divided = rig.policy("web", &[&web], weighted(&[("member1", 1), ("member2", 1)]));
    let copied = rig.policy("rest", &[&script, &secret, &service], on(&MEMBERS));
    rig.apply(&[&overrides, &divided, &copied, &web, &script, &secret, &service]).await;
    rig.rolled_out(&web, 4).await;
    for template in [&script, &secret, &service] {
        rig.placed(template, &MEMBERS).await;
    }

    let before = rig.settle().await;
    divided["spec"]["placement"]["replicaScheduling"]["replicaDivisionPreference"] = json!("Weighted");
    divided["spec"]["conflictResolution"] = json!("Abort");
    rig.apply(&[&overrides, &divided, &web, &script, &secret]).await;
    // The same Work again, as text with a trailing newline and its keys in another order.
    let work = rig.works().await.remove(0);
    let text = format!(
        "{{\"spec\": {:#},\n\"metadata\": {}, \"kind\": \"Work\", \"apiVersion\": \"{WORK_API}\"}}\n",
        work["spec"], work["metadata"]
    );
    let request =
        http::Request::put(rig.hub().path_of(&work).await.unwrap()).header("content-type", "application/json");
    rig.hub().client().await.unwrap().request_text(request.body(text.into_bytes()).unwrap()).await.unwrap();
    rig.hub().create(&rig.object("v1", "ServiceAccount", "unrelated", json!({}))).await.unwrap();
    rig.hub().patch(&cluster("member3"), &json!({"metadata": {"labels": {"unrelated": "yes"}}})).await.unwrap();
    rig.member("member1").patch(&script, &json!({"metadata": {"annotations": {"local": "note"}}})).await.unwrap();
    let ours = json!({
        "hub APPLY configmaps": 1, "hub APPLY deployments": 1, "hub APPLY overridepolicies": 1, "hub APPLY propagationpolicies": 1,
        "hub APPLY secrets": 1, "hub PATCH clusters": 1, "hub POST serviceaccounts": 1, "hub PUT works": 1, "member1 PATCH configmaps": 1,
    });
    assert_eq!(rig.writes_since(&before).await, ours);

    rig.stand_in.resize("member2", &Capacity::new("900", "4000Gi", 100_000)).await.unwrap();
    let before = rig.writes().await;
    rig.reports(&cluster("member2"), "/status/resourceSummary/allocatable/cpu", json!("900")).await;
    assert_eq!(rig.writes_since(&before).await, json!({"hub PATCH clusters/status": 1}));

    let before = rig.writes().await;
    drop(engines);
    let engine = rig.run_all().await;
    for service in SERVICES[1..].iter() {
        let swept =
            async || engine.metric(&format!("fleetwake_writes_skipped_total{{service=\"{service}\"}}")).await >= 4.0;
        expect(&format!("{service} to have looked at every key"), true, swept).await;
    }
    assert_eq!(rig.writes_since(&before).await, json!({}));
}
