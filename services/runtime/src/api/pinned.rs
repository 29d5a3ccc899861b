//! A client whose every connection is first asked which cluster it leads to.
//!
//! A name or a load balancer can turn to another cluster between any two connections. kube's own builder has no hook
//! between connecting and sending, so this one is put together from the same parts.

use std::{
    error::Error as _,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use fleetwake_json::Value;
use futures::{FutureExt, future::BoxFuture};
use http::{HeaderMap, HeaderValue, Request, Response, Uri, Version, header};
use http_body_util::{BodyExt, Either, Empty, Full};
use hyper::rt::{Read, Write};
use hyper_util::{
    client::{
        legacy::{
            Client,
            connect::{
                Connection, HttpConnector,
                proxy::{SocksV5, Tunnel},
            },
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::client::{Body, ConfigExt};
use tokio::time::{sleep, timeout};
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};

use super::{Api, DEADLINE, Error, client::host};

pub(super) const KUBE_SYSTEM: &str = "/api/v1/namespaces/kube-system";
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);

/// The cluster that a client is for.
pub(crate) struct Pin {
    pub identity: String,
    is_suspect: AtomicBool,
}

impl Pin {
    pub(crate) fn new(identity: String) -> Self {
        Self { identity, is_suspect: AtomicBool::new(false) }
    }

    /// Whether the address may lead elsewhere by now.
    pub(crate) fn is_suspect(&self) -> bool {
        self.is_suspect.load(Relaxed)
    }

    pub(crate) fn set_suspect(&self, is_suspect: bool) {
        self.is_suspect.store(is_suspect, Relaxed);
    }

    pub(crate) fn check(&self, seen: &str) -> Result<(), String> {
        if seen == self.identity {
            return Ok(());
        }
        self.set_suspect(true);
        Err("the address has come to lead to another cluster".to_owned())
    }
}

impl Api {
    /// What tells one cluster from another, whatever its address: the UID of `kube-system`.
    pub async fn cluster_id(&self) -> Result<String, Error> {
        let nameless = || Error::Unreachable(format!("{} has no kube-system namespace", self.address));
        match self.read::<Value>(KUBE_SYSTEM).await {
            Err(Error::Missing(_)) => Err(nameless()),
            answer => uid_of(&answer?).map(str::to_owned).ok_or_else(nameless),
        }
    }

    /// The same, but it gives up after `patience` unless `/readyz` shows that the request only waits in a queue.
    pub(crate) async fn cluster_id_unless_silent(&self, patience: Duration) -> Result<String, Error> {
        tokio::select! {
            answer = self.cluster_id() => answer,
            (Err(error), ()) = futures::future::join(self.probe(patience), sleep(patience)) => Err(error),
        }
    }

    /// A client that sends a request only over a connection to the cluster of `pin`, and keeps `most_idle` unused ones.
    pub(crate) fn pinned(config: kube::Config, token: &str, pin: Arc<Pin>, most_idle: usize) -> Result<Self, Error> {
        let plain = Self::new(config.clone())?;
        let client = through_proxy(&config, token, pin, most_idle)
            .map_err(|error| Error::unreachable(&plain.address, &*error))?;
        Ok(Self { client, ..plain })
    }
}

fn uid_of(namespace: &Value) -> Option<&str> {
    namespace["metadata"]["uid"].as_str().filter(|uid| !uid.is_empty())
}

fn through_proxy(
    config: &kube::Config,
    token: &str,
    pin: Arc<Pin>,
    most_idle: usize,
) -> Result<kube::Client, BoxError> {
    let (check, mut tcp) = (Check::new(&config.cluster_url, token, pin)?, HttpConnector::new());
    tcp.enforce_http(false);
    match config.proxy_url.as_ref().map(|proxy| (proxy, proxy.scheme_str())) {
        None => client(config, tcp, check, most_idle),
        Some((proxy, Some("socks5" | "socks5h"))) => client(config, SocksV5::new(proxy.clone(), tcp), check, most_idle),
        Some((proxy, _)) => {
            let mut tunnel = Tunnel::new(proxy.clone(), config.rustls_https_connector_with_connector(tcp)?);
            let parsed = Matcher::builder().all(proxy.to_string()).build().intercept(&config.cluster_url);
            if let Some(login) = parsed.as_ref().and_then(|proxy| proxy.basic_auth()) {
                tunnel = tunnel.with_auth(login.clone());
            }
            client(config, tunnel, check, most_idle)
        }
    }
}

fn client<C>(config: &kube::Config, transport: C, check: Check, most_idle: usize) -> Result<kube::Client, BoxError>
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + Read + Write + Send + Unpin + 'static,
    C::Future: Send + 'static,
    C::Error: Into<BoxError>,
{
    let (tls, headers) = (config.rustls_https_connector_with_connector(transport)?, check.headers.clone());
    let check = Arc::new(check);
    let connector = service_fn(move |address: Uri| {
        let [first, second] = [(); 2].map(|()| tls.clone().oneshot(address.clone()).boxed());
        Arc::clone(&check).connect(first, second).boxed()
    });
    let pool = Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_max_idle_per_host(most_idle)
        .build(connector);
    let send = service_fn(move |mut request: Request<Body>| {
        request.headers_mut().extend(headers.clone());
        pool.request(request).map(|answer| match answer {
            Ok(response) => Ok(response.map(Either::Left)),
            Err(error) => match error.source().and_then(|cause| cause.downcast_ref::<Rebuff>()) {
                Some(Rebuff(response)) => Ok(response.clone().map(|body| Either::Right(Full::new(body)))),
                None => Err(error),
            },
        })
    });
    Ok(kube::Client::new(config.base_uri_layer().layer(send), "default"))
}

/// A 401, 403 or 429 to the identity check. It is returned for the waiting request too, which would fare the same.
#[derive(Debug, thiserror::Error)]
#[error("the server answered {}", .0.status())]
pub(super) struct Rebuff(pub Response<Bytes>);

/// The identity in the answer to a connection's first request.
pub(super) fn identity_in(answer: &Response<Bytes>) -> Result<String, BoxError> {
    if [401, 403, 429].contains(&answer.status().as_u16()) {
        return Err(Box::new(Rebuff(answer.clone())));
    }
    let namespace: Value = serde_json::from_slice(answer.body()).unwrap_or_default();
    Ok(uid_of(&namespace).ok_or_else(|| format!("it answered {} for kube-system", answer.status()))?.to_owned())
}

type Connecting<T> = BoxFuture<'static, Result<T, BoxError>>;

/// The first request on each connection.
struct Check {
    pin: Arc<Pin>,
    host: HeaderValue,
    path: Uri,
    headers: HeaderMap,
}

impl Check {
    fn new(url: &Uri, token: &str, pin: Arc<Pin>) -> Result<Self, BoxError> {
        let mut bearer = HeaderValue::try_from(format!("Bearer {token}"))?;
        bearer.set_sensitive(true);
        let agent = HeaderValue::from_static(fleetwake_schemas::keys::FIELD_MANAGER);
        Ok(Self {
            pin,
            host: host(url).try_into()?,
            path: format!("{}{KUBE_SYSTEM}", url.path().trim_end_matches('/')).try_into()?,
            headers: HeaderMap::from_iter([(header::AUTHORIZATION, bearer), (header::USER_AGENT, agent)]),
        })
    }

    /// Checks the cluster's identity on `first`. If a proxy then closes that connection, `second` is used unchecked,
    /// since the very next connection is the best that can be had.
    async fn connect<T>(self: Arc<Self>, first: Connecting<T>, second: Connecting<T>) -> Result<T, BoxError>
    where
        T: Read + Write + Send + Unpin + 'static,
    {
        let connection = timeout(CONNECT_DEADLINE, first).await??;
        let (answer, connection) = timeout(DEADLINE, self.ask(connection)).await??;
        self.pin.check(&identity_in(&answer)?)?;
        let closes = |how: &HeaderValue| how.as_bytes().eq_ignore_ascii_case(b"close");
        if answer.version() == Version::HTTP_10 || answer.headers().get(header::CONNECTION).is_some_and(closes) {
            return timeout(CONNECT_DEADLINE, second).await?;
        }
        Ok(connection)
    }

    async fn ask<T>(&self, connection: T) -> Result<(Response<Bytes>, T), hyper::Error>
    where
        T: Read + Write + Send + Unpin + 'static,
    {
        let mut request = Request::new(Empty::<Bytes>::new());
        *request.uri_mut() = self.path.clone();
        *request.headers_mut() = self.headers.clone();
        request.headers_mut().insert(header::HOST, self.host.clone());
        let (mut sender, driver) = hyper::client::conn::http1::handshake(connection).await?;
        // Dropping the sender ends the driver, which then hands the connection back.
        let exchange = async move {
            let (head, body) = sender.send_request(request).await?.into_parts();
            let body = body.collect().await?.to_bytes();
            drop(sender);
            Ok(Response::from_parts(head, body))
        };
        let (answer, parts) = futures::future::try_join(exchange, driver.without_shutdown()).await?;
        Ok((answer, parts.io))
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn question_of_identity_waits_for_a_busy_server_and_not_for_a_silent_one() {
        for (readyz_takes, is_identified) in [(0, true), (15, false)] {
            let server = service_fn(move |request: Request<Body>| async move {
                sleep(Duration::from_secs(if request.uri() == "/readyz" { readyz_takes } else { 15 })).await;
                Ok::<_, Infallible>(Response::new(Body::from(br#"{"metadata": {"uid": "x"}}"#.to_vec())))
            });
            let api = Api::with_client(kube::Client::new(server, "default"), "member");
            assert_eq!(api.cluster_id_unless_silent(Duration::from_secs(5)).await.is_ok(), is_identified);
        }
    }
}
