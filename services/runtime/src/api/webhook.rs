//! Sending a ResourceInterpreterContext to an interpreter webhook.

use std::{collections::HashMap, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use fleetwake_events::webhook::{self, Call};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{RefHash, json, kind::INTERPRETER_WEBHOOK};
use parking_lot::Mutex;
use reqwest::{Certificate, Client, header::CONTENT_TYPE, redirect::Policy};
use tokio::sync::Semaphore;
use tower::BoxError;

/// Room for a patch, in base64, that replaces the largest manifest.
const MAX_RESPONSE_BYTES: usize = 5 << 20;
const CALLS_AT_ONCE: usize = 16;

/// Calls webhooks, each over connections of its own.
#[derive(Default)]
pub struct Caller {
    servers: Mutex<HashMap<String, Arc<Server>>>,
}

struct Server {
    ca_bundle: String,
    client: Client,
    turns: Semaphore,
}

impl Caller {
    /// The webhook's `response`, or a [`failure`](webhook::failure).
    pub async fn call(&self, call: &Call) -> Value {
        self.send(call).await.unwrap_or_else(|error| {
            // The outer errors only say that a request failed.
            let causes = std::iter::successors(Some(&*error as &dyn std::error::Error), |error| error.source());
            webhook::failure(causes.last().map(ToString::to_string).unwrap_or_default())
        })
    }

    /// The same for code that cannot await, on whatever thread.
    pub fn call_blocking(call: &Call) -> Value {
        let run = || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime.block_on(Self::default().call(call)),
            Err(error) => webhook::failure(error),
        };
        std::thread::scope(|scope| scope.spawn(run).join()).unwrap_or_else(|_| webhook::failure("the call panicked"))
    }

    async fn send(&self, call: &Call) -> Result<Value, BoxError> {
        if !call.url.starts_with("https://") {
            return Err("its clientConfig needs a service, or a url that starts with https://".into());
        }
        let server = self.server(call)?;
        let _turn = server.turns.acquire().await?;
        let uid = RefHash(fastrand::u128(..)).as_uuid();
        let mut request: Value = serde_json::from_str(&call.request)?;
        json::set(&mut request, &["uid"], uid.as_str());
        let context = json!({
            "apiVersion": INTERPRETER_WEBHOOK.api_version, "kind": "ResourceInterpreterContext", "request": request,
        });
        let post = server.client.post(&call.url).header(CONTENT_TYPE, "application/json").body(context.to_string());
        let body = tokio::time::timeout(Duration::from_secs(call.timeout_seconds), read(post)).await;
        let body = body.map_err(|_| format!("no answer within {} s", call.timeout_seconds))??;
        let mut context: Value = serde_json::from_slice(&body).map_err(|_| "its answer is not JSON")?;
        match json::remove(&mut context, &["response"]) {
            Some(response) if response["uid"] == uid => Ok(response),
            _ => Err("its answer has no response with the request's uid".into()),
        }
    }

    fn server(&self, call: &Call) -> Result<Arc<Server>, BoxError> {
        let mut servers = self.servers.lock();
        if let Some(server) = servers.get(&call.webhook).filter(|server| server.ca_bundle == call.ca_bundle) {
            return Ok(Arc::clone(server));
        }
        crate::crypto::install();
        let mut client = Client::builder().redirect(Policy::none()).no_proxy();
        if !call.ca_bundle.is_empty() {
            let pem = BASE64_STANDARD.decode(&call.ca_bundle).unwrap_or_default();
            let authorities = Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
            client = client.tls_certs_only(authorities.ok_or("its caBundle is not PEM certificates in base64")?);
        }
        let (ca_bundle, turns) = (call.ca_bundle.clone(), Semaphore::new(CALLS_AT_ONCE));
        let server = Arc::new(Server { ca_bundle, client: client.build()?, turns });
        servers.insert(call.webhook.clone(), Arc::clone(&server));
        Ok(server)
    }
}

async fn read(post: reqwest::RequestBuilder) -> Result<Vec<u8>, BoxError> {
    // A URL may hold credentials.
    let mut answer = post.send().await.map_err(reqwest::Error::without_url)?;
    if !answer.status().is_success() {
        return Err(format!("it answered {}", answer.status()).into());
    }
    let mut body = Vec::new();
    while let Some(chunk) = answer.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend(chunk);
        if body.len() > MAX_RESPONSE_BYTES {
            return Err(format!("its answer takes more than {} MiB", MAX_RESPONSE_BYTES >> 20).into());
        }
    }
    Ok(body)
}
