//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::{Router, extract::State, routing::get};
use http::{StatusCode, header};

use crate::report::Report;

/// What the routes show.
pub(crate) trait Probed: Send + Sync {
    fn report(&self) -> Report;
    fn scrape(&self) -> String;
}

pub(crate) fn router(process: Arc<dyn Probed>) -> Router {
    // Liveness ignores NATS and the API servers: a restart would not bring them back.
    let router = Router::new().route("/healthz", get(async || "ok\n"));
    router.route("/readyz", get(readiness)).route("/metrics", get(metrics)).with_state(process)
}

async fn readiness(State(process): State<Arc<dyn Probed>>) -> (StatusCode, String) {
    match process.report().problems {
        problems if problems.is_empty() => (StatusCode::OK, "ok\n".into()),
        problems => (StatusCode::SERVICE_UNAVAILABLE, format!("{}\n", problems.join("\n"))),
    }
}

async fn metrics(State(process): State<Arc<dyn Probed>>) -> ([(header::HeaderName, &'static str); 1], String) {
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], process.scrape())
}
