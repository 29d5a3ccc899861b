//! The agent: it runs on a member, and passes what comes through its tunnel to the member's API server.

pub mod callout;
mod revocation;

use std::{sync::Arc, time::Duration};

use async_nats::{Client, Event};
use fleetwake_tunnel::{Credentials, Listener, callout::SESSION_LIFE};
use tokio::{net::TcpListener, time::sleep};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    api::Api,
    health::Problems,
    http,
    log::{Access, Error},
    retry::Backoff,
};

/// How long a connection to NATS stays after the next has taken over. No watch lasts longer, so none is cut.
const OVERLAP: Duration = Duration::from_secs(16 * 60);
/// How long the requests under way may take once the agent is told to stop.
const GRACE: Duration = Duration::from_secs(2);
/// The topics of what keeps an agent from being ready.
const START: &str = "start";
const NATS: &str = "NATS";

/// One replica of a member's agent.
pub struct Agent {
    pub nats: Access,
    pub credentials: Credentials,
    /// The member's API server, with the agent's own account.
    pub member: Api,
}

impl Agent {
    /// Serves until `stop`. Outages and refusals are waited out; it fails only on settings that cannot work.
    pub async fn run(self, http: Option<TcpListener>, stop: CancellationToken) -> Result<(), Error> {
        let problems = Arc::new(Problems::default());
        problems.raise_quietly(START, "not connected to NATS yet");
        let _http = http.map(|listener| serve_probes(listener, &problems));
        let mut current: Option<Arc<Listener<Api>>> = None;
        while let Some(next) = stop.run_until_cancelled(self.listen(&problems)).await {
            if let Some(previous) = current.replace(next?) {
                tokio::spawn(async move { previous.stop(OVERLAP).await });
            }
            // NATS ends each connection when its rights expire. Agents that started together do not renew together.
            let renew_in = (SESSION_LIFE - OVERLAP).mul_f64(0.8 + 0.2 * fastrand::f64());
            stop.run_until_cancelled(sleep(renew_in)).await;
        }
        if let Some(listener) = current {
            listener.stop(GRACE).await;
        }
        Ok(())
    }

    async fn listen(&self, problems: &Arc<Problems>) -> Result<Arc<Listener<Api>>, Error> {
        let client = self.connect(problems).await?;
        let listener = Listener::start(client, self.credentials.clone(), self.member.clone()).await;
        problems.forget(START);
        tracing::info!("serving the tunnel {} through NATS at {}", self.credentials.tunnel, self.nats);
        listener.map_err(|error| Error::Unusable(error.to_string()))
    }

    /// A connection that reconnects by itself, and keeps `problems` up to date.
    async fn connect(&self, problems: &Arc<Problems>) -> Result<Client, Error> {
        let mut backoff = Backoff::up_to(Duration::from_secs(5));
        loop {
            let noted = Arc::clone(problems);
            let note = move |event| {
                match event {
                    Event::Connected => noted.clear(NATS),
                    Event::Disconnected => noted.raise(NATS, "the connection to NATS broke"),
                    Event::ClientError(error) => noted.raise(NATS, format!("cannot reach NATS: {error}")),
                    Event::ServerError(error) => tracing::warn!("NATS reports: {error}"),
                    _ => {}
                }
                std::future::ready(())
            };
            // The addresses that the servers know each other by are seldom reachable from a member.
            let connecting = self.nats.connect(|options| options.ignore_discovered_servers().event_callback(note));
            match connecting.await {
                Err(Error::Unreachable(problem)) => problems.raise(NATS, problem),
                ended => return ended.inspect(|_| problems.clear(NATS)),
            }
            backoff.wait().await;
        }
    }
}

fn serve_probes(listener: TcpListener, problems: &Arc<Problems>) -> AbortOnDropHandle<std::io::Result<()>> {
    let (probed, scraped) = (Arc::clone(problems), Arc::clone(problems));
    let scrape = move || {
        let (name, value) = ("fleetwake_agent_connected", u8::from(scraped.list().is_empty()));
        format!("# HELP {name} Whether the agent is connected to NATS.\n# TYPE {name} gauge\n{name} {value}\n# EOF\n")
    };
    AbortOnDropHandle::new(tokio::spawn(
        axum::serve(listener, http::router(move || probed.list(), scrape)).into_future(),
    ))
}
