//! Other people's NATS servers, kubeconfigs and Kubernetes versions.

mod kubeconfigs;
mod nats;
mod two_hubs;
mod versions;

use std::process::Output;

use fleetwake_json::Value;
use fleetwake_runtime::log::{Log, Stream};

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
