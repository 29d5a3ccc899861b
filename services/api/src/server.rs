//! One replica of the service.

mod context;
mod openapi;
mod params;
mod routes;
mod streams;
mod tls;
mod watch;
mod withholding;

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use fleetwake_events::{Service, Settings};
use fleetwake_runtime::{api::Api, health::Problems, log::Access};
use prometheus_client::{
    encoding::text::encode,
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use tokio::{
    net::TcpListener,
    sync::watch::{Receiver, Sender, channel},
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use self::context::Context;
#[cfg(test)]
pub(crate) use self::{
    openapi::document,
    streams::{Slots, respond},
    withholding::withhold,
};
use crate::{
    apps::Lens,
    feed::{self, Phase},
    registration::{self, Address, CHECK_EVERY, RETRY_AFTER_WITHDRAWAL, Wiring},
};

/// What a replica runs against.
pub struct Config {
    pub hub: Api,
    pub nats: Access,
    pub settings: Settings,
    /// The consumers that `explain` and `status` are about.
    pub services: &'static [Service],
    /// By default it is the port that `init` was given: on loopback if that names it, and else on every address.
    pub listen: Option<SocketAddr>,
}

/// Serves until `stop`, with `/healthz`, `/readyz` and `/metrics` on `probes`.
pub async fn run(config: Config, wiring: Wiring, probes: Option<TcpListener>, stop: CancellationToken) -> Result<()> {
    let address = config.listen.unwrap_or_else(|| match &wiring.address {
        Address::Host { host, port } if ["127.0.0.1", "localhost"].contains(&host.as_str()) => {
            ([127, 0, 0, 1], *port).into()
        }
        Address::Host { port, .. } | Address::Service { port, .. } => ([0, 0, 0, 0], *port).into(),
    });
    let listener = TcpListener::bind(address).await.with_context(|| format!("the api cannot listen on {address}"))?;
    let (trust, trusted) = channel(tls::Trust::read(&config.hub, &wiring).await?);
    tracing::info!("serving the api to the hub on {address}");
    let (phase, phases) = channel(Phase::default());
    let context = Arc::new(Context::new(&config, phases));
    let (probed, scraped) = (Arc::clone(&context), Arc::clone(&context));
    let probe_routes = fleetwake_runtime::http::router(move || problems(&probed), move || scrape(&scraped));
    let probes = async {
        match probes {
            Some(listener) => axum::serve(listener, probe_routes).await,
            None => std::future::pending().await,
        }
    };
    let serving = axum::serve(tls::Listener::new(listener, trusted), routes::router(Arc::clone(&context)));
    tokio::select! {
        ended = serving.with_graceful_shutdown(stop.clone().cancelled_owned()).into_future() => ended?,
        ended = probes => ended?,
        never = feed::follow(&config.nats, &config.hub, &phase) => match never {},
        never = stay_registered(&config.hub, phase.subscribe(), &trust) => match never {},
        never = forget_former_members(&context) => match never {},
        () = stop.cancelled() => {}
    }
    // Behind a Service, other replicas are sure to run. Elsewhere this may be the last Fleetwake process of all.
    if matches!(wiring.address, Address::Host { .. }) {
        let _ = timeout(Duration::from_secs(2), registration::withdraw_unless_served(&config.hub)).await;
    }
    Ok(())
}

/// Without this, the connection to a member's agent would outlast `unjoin`.
async fn forget_former_members(context: &Context) -> Infallible {
    loop {
        sleep(CHECK_EVERY).await;
        if let Ok(live) = context.now() {
            context.members.retain(|name| live.store.clusters.contains_key(name));
        }
    }
}

/// Keeps the APIService in place, and takes up new certificates.
async fn stay_registered(hub: &Api, mut phase: Receiver<Phase>, trust: &Sender<tls::Trust>) -> Infallible {
    // Until it is ready, no Service leads to this replica.
    let _ = phase.wait_for(|phase| !matches!(phase, Phase::Starting)).await.is_ok();
    let (problems, mut unavailable_at) = (Problems::default(), None::<Instant>);
    loop {
        let check = async {
            let wiring = Wiring::read(hub).await?.context("its Secret is gone; run `fleetwake init --api-address`")?;
            trust.send_replace(tls::Trust::read(hub, &wiring).await?);
            let stored = registration::read(hub).await?;
            match &stored {
                Some(stored) => unavailable_at = registration::is_unavailable(stored).then(Instant::now),
                None if unavailable_at.is_some_and(|at| at.elapsed() < RETRY_AFTER_WITHDRAWAL) => {
                    anyhow::bail!(
                        "the hub could not reach it at the address that `fleetwake init --api-address` was given"
                    );
                }
                None => {}
            }
            anyhow::Ok(registration::register(hub, &wiring, stored.as_ref()).await?)
        };
        match check.await {
            Ok(()) => problems.clear("the api's registration"),
            Err(error) => problems.raise("the api's registration", format!("cannot register the api: {error:#}")),
        }
        sleep(CHECK_EVERY).await;
    }
}

/// A replica that has lost NATS, or reads the log again, stays ready. All do so at once, and the hub needs one that
/// answers discovery to go on deleting namespaces.
fn problems(context: &Context) -> Vec<String> {
    matches!(*context.phase.borrow(), Phase::Starting).then(|| "replaying the log".to_owned()).into_iter().collect()
}

fn scrape(context: &Context) -> String {
    let (mut registry, mut text) = (Registry::with_prefix("fleetwake"), String::new());
    let (apps, streams) = (Family::<[(&str, &str); 1], Gauge>::default(), Gauge::<i64>::default());
    if let Ok(live) = context.now() {
        let tally = Lens::unrestricted(&live.store).tally();
        let states = ["failing", "progressing", "draining", "suspended", "healthy"];
        for (state, count) in
            states.into_iter().zip([tally.failing, tally.progressing, tally.draining, tally.suspended, tally.healthy])
        {
            apps.get_or_create(&[("state", state)]).set(count as i64);
        }
    }
    streams.set(context.slots.in_use() as i64);
    registry.register("apps", "Apps in the whole fleet, by state", apps);
    registry.register("api_streams", "Open watches, logs and requests that read members", streams);
    let _ = encode(&mut text, &registry);
    text
}
