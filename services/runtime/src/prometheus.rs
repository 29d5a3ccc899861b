//! Asking the operator's Prometheus for a rollout's checks.

use std::time::Duration;

use fleetwake_json::{Value, json};
use fleetwake_schemas::json::Untyped;
use reqwest::{Client, Url, redirect::Policy};

const DEADLINE: Duration = Duration::from_secs(10);
/// A check needs a few samples. A query that selects every series must not fill the memory.
const MAX_ANSWER_BYTES: usize = 1 << 20;

/// The answer to a [`Query::Prometheus`](fleetwake_events::Query::Prometheus).
pub(crate) async fn query(address: Option<&str>, expression: &str) -> Value {
    let answer = match address {
        Some(address) => fetch(address, expression).await.and_then(|answer| samples(&answer)),
        None => Err("the renderer has no --prometheus-url".into()),
    };
    answer.map_or_else(|error| json!({"error": error}), |samples| json!({"samples": samples}))
}

/// Tenants read the errors, so none names the address, which may hold a password.
async fn fetch(address: &str, expression: &str) -> Result<Value, String> {
    let mut url = Url::parse(&format!("{}/api/v1/query", address.trim_end_matches('/')))
        .map_err(|_| "--prometheus-url is not a URL")?;
    url.query_pairs_mut().append_pair("query", expression);
    crate::crypto::install();
    let client = Client::builder().timeout(DEADLINE).redirect(Policy::none());
    // An image without root certificates can still speak plain HTTP.
    let client = if url.scheme() == "http" { client.tls_certs_only([]) } else { client };
    let unreachable = |error: reqwest::Error| {
        tracing::warn!(error = ?error.without_url(), "cannot query Prometheus");
        "Prometheus does not answer"
    };
    let mut response = client.build().map_err(unreachable)?.get(url).send().await.map_err(unreachable)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        body.extend(chunk);
        if body.len() > MAX_ANSWER_BYTES {
            return Err(format!("the result is over {} MiB", MAX_ANSWER_BYTES >> 20));
        }
    }
    serde_json::from_slice(&body).map_err(|_| format!("Prometheus answered {}", response.status()))
}

fn samples(answer: &Value) -> Result<Vec<Value>, String> {
    let result = &answer["data"]["result"];
    match answer["data"]["resultType"].as_str() {
        Some("scalar") => Ok(vec![result[1].clone()]),
        Some("vector") => Ok(result.items().iter().map(|series| series["value"][1].clone()).collect()),
        Some(_) => Err("the result is neither a scalar nor an instant vector".into()),
        None => Err(answer["error"].as_str().unwrap_or("the answer has no result").chars().take(300).collect()),
    }
}
