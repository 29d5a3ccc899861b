//! The web console's server: its page on loopback, and a way to the API with the user's credentials.

use std::{net::Ipv4Addr, sync::Arc};

use anyhow::{Context, Result, anyhow};
use axum::{
    Router,
    body::Body,
    extract::State,
    response::{IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use fleetwake_json::json;
use fleetwake_runtime::api::Api;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use tokio::net::TcpListener;

use crate::{client::Client, failure::Failure, model::ROOT};

macro_rules! assets {
    ($($name:literal),* $(,)?) => { &[$((concat!("/", $name), include_str!(concat!("../console/src/", $name)))),*] };
}

const PAGE: &str = include_str!("../console/src/index.html");
/// These hold no data, and so need no token.
const ASSETS: &[(&str, &str)] = assets![
    "api.js",
    "app.js",
    "clusters.js",
    "dom.js",
    "engine.js",
    "fleet.js",
    "history.js",
    "icon.svg",
    "live.js",
    "main.js",
    "parts.js",
    "pods.js",
    "route.js",
    "style.css",
];

const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

/// A console that listens, and has yet to serve.
pub struct Console {
    listener: TcpListener,
    site: Arc<Site>,
}

pub(crate) struct Site {
    pub api: Client,
    pub hub: String,
    /// Where the page looks if the user may not list all namespaces.
    pub namespace: String,
    pub port: u16,
    pub token: String,
}

impl Console {
    /// Listens on loopback. Port 0 takes a free one.
    pub async fn bind(hub: Api, namespace: &str, port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener.with_context(|| format!("cannot listen on 127.0.0.1:{port}"))?;
        let (mut secret, random) = ([0; 24], rustls::crypto::aws_lc_rs::default_provider().secure_random);
        random.fill(&mut secret).map_err(|_| anyhow!("the system gives no random numbers"))?;
        let (port, token) = (listener.local_addr()?.port(), URL_SAFE_NO_PAD.encode(secret));
        let site = Site { hub: hub.address().into(), api: Client::new(hub), namespace: namespace.into(), port, token };
        Ok(Self { listener, site: Arc::new(site) })
    }

    /// The address to open, with its token.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/?token={}", self.site.port, self.site.token)
    }

    pub async fn serve(self) -> std::io::Result<()> {
        axum::serve(self.listener, router(self.site)).await
    }
}

pub(crate) fn router(site: Arc<Site>) -> Router {
    Router::new().fallback(handle).with_state(site)
}

async fn handle(State(site): State<Arc<Site>>, method: Method, uri: Uri, headers: HeaderMap) -> Response {
    let mut response = site.answer(&method, &uri, &headers).await.into_response();
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

impl Site {
    async fn answer(&self, method: &Method, uri: &Uri, headers: &HeaderMap) -> Result<Response, Failure> {
        let text = |name| headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default());
        // Another site can point a name of its own at loopback, but then the browser sends that name.
        let is_own =
            |host: &&str| ["127.0.0.1", "localhost"].iter().any(|name| **host == format!("{name}:{}", self.port));
        let host = text(header::HOST).filter(is_own);
        if host.is_none() || text(header::ORIGIN).is_some_and(|origin| origin.strip_prefix("http://") != host) {
            return Err(Failure::new(StatusCode::FORBIDDEN, "the console answers only its own origin"));
        }
        if method != Method::GET {
            return Err(Failure::new(StatusCode::METHOD_NOT_ALLOWED, "the console is read-only"));
        }
        let typed = |media: &'static str, body: Body| ([(header::CONTENT_TYPE, media)], body).into_response();
        if let Some((name, content)) = ASSETS.iter().find(|(name, _)| *name == uri.path()) {
            let media = match name.rsplit('.').next() {
                Some("js") => "text/javascript; charset=utf-8",
                Some("css") => "text/css; charset=utf-8",
                _ => "image/svg+xml",
            };
            return Ok(typed(media, Body::from(*content)));
        }
        // There is no cookie, because a browser would also send it to every other port of this machine.
        let in_address = uri.query().unwrap_or_default().split('&').find_map(|pair| pair.strip_prefix("token="));
        let token = if uri.path() == "/" {
            in_address
        } else {
            text(header::AUTHORIZATION).and_then(|it| it.strip_prefix("Bearer "))
        };
        // Hashes are compared in constant time.
        if token.is_none_or(|token| blake3::hash(token.as_bytes()) != blake3::hash(self.token.as_bytes())) {
            return Ok((StatusCode::UNAUTHORIZED, "Open the whole address that `fleetwake console` printed.\n")
                .into_response());
        }
        match uri.path() {
            "/" => Ok(typed("text/html; charset=utf-8", PAGE.into())),
            "/session" => {
                Ok(typed("application/json", json!({"hub": self.hub, "namespace": self.namespace}).to_string().into()))
            }
            path if is_of_api(path) => {
                let path = uri.path_and_query().map_or(path, |whole| whole.as_str());
                Ok(typed("application/json", Body::new(self.api.open(path).await?)))
            }
            _ => Err(Failure::not_found("the console has no such path")),
        }
    }
}

/// Whether a path stays within the API however the hub reads it, so that the token opens nothing else.
fn is_of_api(path: &str) -> bool {
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    path.strip_prefix(ROOT).is_some_and(|rest| rest.starts_with('/'))
        && decoded.split('/').all(|segment| segment != "..")
}
