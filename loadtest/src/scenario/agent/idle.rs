//! Many agents with nothing to do. Their tunnels are real; their API servers repeat the answers of one real server.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::body::{Body, Bytes};
use fleetwake_json::{Value, json};
use fleetwake_runtime::{agent::Agent, api::Api, log::Access, members::entry};
use fleetwake_sandbox::{Capacity, Fleet, Process, StandIn, has_condition};
use fleetwake_tunnel::{Credentials, credentials::PASSWORD};
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::{task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    engine::{Fleetwake, check_running, peak_mib},
    options::Options,
    results::Sheet,
};

/// Longer than the watcher's surveys are apart, twice over.
const REST: Duration = Duration::from_secs(15);

pub async fn run(options: &Options, sheet: &mut Sheet) -> Result<()> {
    let fleet = Fleet::builder().members(1).start().await?;
    let _stand_in = StandIn::start(&fleet.members, &Capacity::default()).await?;
    let model = Arc::new(Model { client: fleet.members[0].api().client().await?, answers: Mutex::default() });
    let fleetwake = super::install(&fleet, options).await?;
    let services: Vec<_> = options.processes().iter().map(|it| fleetwake.spawn(it, &[])).collect::<Result<_>>()?;
    let cpu_seconds = || services.iter().map(Process::cpu_seconds).sum::<Option<f64>>();
    let (mut agents, mut peaks) = (JoinSet::new(), Vec::new());
    // The first agent bears what the services spend once, whatever the number.
    for total in [1, 1 + options.idle_agents] {
        while agents.len() < total {
            let agent = join(&fleetwake, &format!("idle-{}", agents.len()), &model).await?;
            agents.spawn(agent.run(None, CancellationToken::new()));
        }
        let are_ready = async || {
            services.iter().try_for_each(check_running)?;
            let clusters = fleet.hub().api().list("cluster.karmada.io/v1alpha1", "Cluster", "").await?;
            let ready = clusters.iter().filter(|cluster| has_condition(cluster, "Ready")).count();
            if ready < total {
                sleep(Duration::from_secs(1)).await;
                anyhow::bail!("{ready} of {total} are");
            }
            Ok(())
        };
        fleetwake_sandbox::eventually("every member is ready", options.patience(), are_ready).await?;
        let before = cpu_seconds();
        sleep(REST).await;
        are_ready().await.context("members did not stay ready")?;
        peaks.push((services.iter().map(peak_mib).sum(), cpu_seconds().zip(before).map(|(now, before)| now - before)));
    }
    let each = |few: Option<f64>, many: Option<f64>| Some((many? - few?) / options.idle_agents as f64);
    sheet.add("idle agents", "", Some(options.idle_agents as f64));
    sheet.add("services' peak memory per idle agent", "MiB", each(peaks[0].0, peaks[1].0));
    let millicores = each(peaks[0].1, peaks[1].1).map(|seconds| seconds * 1000.0 / REST.as_secs_f64());
    sheet.add("services' CPU per idle agent", "millicores", millicores);
    Ok(())
}

async fn join(fleetwake: &Fleetwake, name: &str, model: &Arc<Model>) -> Result<Agent> {
    let manifest: Vec<Value> = serde_saphyr::from_multiple(&fleetwake.command(&["join", name, "--agent"]).await?)?;
    let secret = manifest.iter().find(|object| object["kind"] == "Secret").context("the manifest has no Secret")?;
    let user_and_password = entry(secret, PASSWORD).map(|password| (name.to_owned(), password));
    let (model, identity) = (Arc::clone(model), Arc::<str>::from(name));
    let server = tower::service_fn(move |request| Arc::clone(&model).answer(Arc::clone(&identity), request));
    Ok(Agent {
        nats: Access { url: fleetwake.nats.url(), user_and_password, ..Access::default() },
        credentials: Credentials::read(|key| entry(secret, key))?,
        member: Api::with_client(kube::Client::new(server, "default"), name),
    })
}

/// A real member, and its answers so far by URI and media type.
struct Model {
    client: kube::Client,
    answers: Mutex<HashMap<String, Response<Bytes>>>,
}

impl Model {
    /// Answers as the real member did, but with an identity of its own, watches that stay quiet, and no writes.
    async fn answer(
        self: Arc<Self>,
        identity: Arc<str>,
        request: Request<kube::client::Body>,
    ) -> Result<Response<Body>> {
        if request.method() != Method::GET {
            return Ok(Response::builder().status(StatusCode::METHOD_NOT_ALLOWED).body(Body::empty())?);
        } else if request.uri().path() == "/api/v1/namespaces/kube-system" {
            return Ok(Response::new(json!({"metadata": {"uid": &*identity}}).to_string().into()));
        } else if request.uri().query().is_some_and(|query| query.contains("watch=true")) {
            return Ok(Response::new(Body::from_stream(futures::stream::pending::<Result<Bytes, Infallible>>())));
        }
        let headers = [header::ACCEPT, header::IF_NONE_MATCH].map(|name| request.headers().get(name).cloned());
        let key = format!("{} {headers:?}", request.uri());
        if let Some(answer) = self.answers.lock().get(&key) {
            return Ok(answer.clone().map(Body::from));
        }
        let (head, body) = self.client.send(request).await?.into_parts();
        let answer = Response::from_parts(head, body.collect().await?.to_bytes());
        self.answers.lock().insert(key, answer.clone());
        Ok(answer.map(Body::from))
    }
}
