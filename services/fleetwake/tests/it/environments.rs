//! Other people's NATS servers, kubeconfigs and Kubernetes versions.

mod kubeconfigs;
mod nats;
mod two_hubs;
mod versions;

use std::process::Output;

use fleetwake_runtime::log::{Log, Stream};
use fleetwake_sandbox::object;
use serde_json::{Value, json};

use crate::rig::Rig;

/// What a command that must fail wrote to stderr.
fn refusal(output: Output) -> String {
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success(), "it succeeded: {said}");
    said
}

/// Calls the JetStream API about a stream.
async fn manage(log: &Log, action: &str, stream: Stream, request: &Value) -> Value {
    let subject = format!("$JS.API.STREAM.{action}.{}", stream.name());
    let answer = log.client().request(subject, request.to_string().into()).await.unwrap();
    let answer: Value = serde_json::from_slice(&answer.payload).unwrap();
    assert!(answer["error"].is_null(), "{answer}");
    answer
}

#[tokio::test]
async fn hub_serves_the_webhook_configurations_that_karmadas_agent_waits_for_and_says_that_it_calls_none() {
    let rig = Rig::start().await;
    let (api_version, kind) = ("config.karmada.io/v1alpha1", "ResourceInterpreterWebhookConfiguration");
    let mut configuration = object(api_version, kind, "", &rig.ns);
    configuration["webhooks"] = json!([{"name": "a.example.test", "interpreterContextVersions": ["v1alpha1"]}]);
    rig.apply(&[&configuration]).await;
    let listed = rig.hub().list(api_version, kind, "").await.unwrap();
    rig.hub().delete(&configuration).await.unwrap();
    assert_eq!(listed[0]["webhooks"], configuration["webhooks"]);
    assert_eq!(listed[0]["status"]["conditions"][0]["reason"], "NotSupported");
}
