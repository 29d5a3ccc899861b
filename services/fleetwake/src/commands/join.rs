//! `fleetwake join`: a member's credentials and its Cluster.

pub mod agent;
mod registration;

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use fleetwake_json::json;
use fleetwake_runtime::{
    api::Api,
    members::{TLS_SERVER_NAME, has_agent},
};
use fleetwake_schemas::{
    cluster::{ClusterSpec, MAX_NAME},
    names,
};

pub use self::registration::Description;
use self::{
    agent::AgentArgs,
    registration::{own_cluster, stored_url},
};
use crate::{
    connection::HubArgs,
    enrollment::{self, Enrollment, Token, agent::AgentObjects},
    kubeconfig,
};

/// A token controller answers in milliseconds; this allows for a busy one.
const TOKEN_CONTROLLER_PATIENCE: Duration = Duration::from_secs(3);

const EXAMPLES: &str = "Examples:
  fleetwake join ams --cluster-kubeconfig ams.kubeconfig --region eu --label env=prod
  fleetwake join fra --cluster-kubeconfig ~/.kube/config --cluster-context fra --api-endpoint https://10.0.8.1:6443
  fleetwake join edge --agent --agent-nats-url wss://nats.example.com > agent.yaml   # then apply it on the member";

/// Add a member to the fleet. Safe to repeat, which renews its token
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The name for its Cluster
    #[arg(value_parser = cluster_name)]
    name: String,
    /// An administrator's kubeconfig for the member. It is used once, to make a ServiceAccount for the hub or the agent
    #[arg(long, env = "FLEETWAKE_CLUSTER_KUBECONFIG", value_name = "FILE", required_unless_present = "agent")]
    cluster_kubeconfig: Option<PathBuf>,
    /// The context to use instead of that kubeconfig's current one
    #[arg(long, env = "FLEETWAKE_CLUSTER_CONTEXT", value_name = "NAME", requires = "cluster_kubeconfig")]
    cluster_context: Option<String>,
    #[command(flatten)]
    description: Description,
    #[command(flatten)]
    agent: AgentArgs,
    #[command(flatten)]
    hub: HubArgs,
}

/// Reads the name of a Cluster.
pub fn cluster_name(text: &str) -> Result<String> {
    ensure!(
        names::is_dns_label(text) && text.len() <= MAX_NAME,
        "expected up to {MAX_NAME} lower-case letters, digits and '-', with no '-' at either end"
    );
    Ok(text.to_owned())
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let Args { name, description, .. } = &args;
    let mut member = None;
    if let Some(path) = &args.cluster_kubeconfig {
        let config = kubeconfig::load(Some(path), args.cluster_context.clone()).await;
        member = Some(config.with_context(|| format!("cannot use {}", path.display()))?);
    }
    let hub = args.hub.connect().await?;
    if args.agent.agent {
        return agent::run(&hub, name, member, description, &args.agent).await.map(|()| ExitCode::SUCCESS);
    }
    let member = member.context("--cluster-kubeconfig is needed without --agent")?;
    let uses_proxy = member.proxy_url.is_some();
    let joined = join(&hub, name, member, description, TOKEN_CONTROLLER_PATIENCE).await?;
    let (spec, verb) =
        (&joined.spec, if joined.is_new || joined.is_replacement { "has joined" } else { "is already in" });
    println!("{name} at {} {verb} the fleet. `kubectl get cluster {name}` shows when it is ready.", spec.api_endpoint);
    if joined.is_replacement {
        println!("It is another cluster than the one that had this name, and gets that one's workloads.");
    }
    if let Some(time) = joined.token_expires {
        println!("It has no token controller, so its token expires at {time}. Repeat this command before then.");
    }
    if spec.insecure_skip_tls_verification {
        eprintln!("warning: the services will not verify its certificate, because its kubeconfig does not");
    }
    if uses_proxy && spec.proxy_url.is_empty() {
        eprintln!("note: this command reached it through a proxy; if the services need one too, add --proxy-url");
    }
    Ok(ExitCode::SUCCESS)
}

/// How a join ended.
pub struct Joined {
    is_new: bool,
    is_replacement: bool,
    spec: ClusterSpec,
    token_expires: Option<String>,
}

/// Joins a member. Nothing is written anywhere until its name and identity are known to be free.
pub async fn join(
    hub: &Api,
    name: &str,
    config: kube::Config,
    description: &Description,
    patience: Duration,
) -> Result<Joined> {
    let schemes = ["https", "http"];
    let server = stored_url(&config.cluster_url.to_string(), "the kubeconfig's server", &schemes)?;
    let endpoint =
        description.api_endpoint.as_ref().map(|url| stored_url(url, "--api-endpoint", &schemes)).transpose()?;
    let proxy = description.proxy_url.as_ref().map(|url| stored_url(url, "--proxy-url", &["http", "https", "socks5"]));
    let proxy = proxy.transpose()?;

    let (clusters, member) = (enrollment::clusters(hub).await?, Api::new(config.clone())?);
    let id = registration::identify(hub, &member).await?;
    let address = endpoint.as_ref().unwrap_or(&server);
    let stored = own_cluster(&clusters, name, &id, address, description.replace)?;
    let is_replacement = stored.is_some_and(|stored| !enrollment::is_for(stored, &id, address));
    let had_agent = stored.is_some_and(has_agent);
    ensure!(
        !had_agent || endpoint.is_some(),
        "{name} has joined through an agent. Add --agent to keep it so, or --api-endpoint to reach it directly"
    );
    let mut cluster = registration::described(stored, name, description);
    let spec = &mut cluster.spec;
    spec.id = id;
    let takes_server = stored.is_none() || description.replace;
    spec.api_endpoint = endpoint.unwrap_or_else(|| if takes_server { &server } else { &spec.api_endpoint }.clone());
    spec.proxy_url = proxy.unwrap_or(spec.proxy_url.clone());
    spec.insecure_skip_tls_verification = config.accept_invalid_certs;
    // As with kubectl's --server, the name in the certificate goes with the kubeconfig's own address.
    let server_name = config.tls_server_name.as_deref().filter(|_| spec.api_endpoint == server);

    let token = Enrollment::of(name).grant(&member, patience).await?;
    store_credentials(hub, name, &config, server_name, &token).await?;
    registration::write(hub, stored, &cluster).await?;
    if had_agent {
        enrollment::revoke(&member, &AgentObjects::named(name).all()).await.context("its agent is still there")?;
    }
    Ok(Joined { is_new: stored.is_none(), is_replacement, spec: cluster.spec, token_expires: token.expires })
}

/// Stores the token on the hub, once the member has shown that it accepts it.
async fn store_credentials(
    hub: &Api,
    name: &str,
    config: &kube::Config,
    server_name: Option<&str>,
    token: &Token,
) -> Result<()> {
    let mut as_hub = config.clone();
    as_hub.auth_info = kube::config::AuthInfo { token: Some(token.secret.clone().into()), ..Default::default() };
    let tried = Api::new(as_hub)?.read::<serde::de::IgnoredAny>("/api").await;
    tried.context("the member's address does not take ServiceAccount tokens, as happens behind a login proxy")?;

    let mut secret = enrollment::hub_secret(name);
    secret["data"] = json!({"token": STANDARD.encode(&token.secret)});
    if let Some(server_name) = server_name {
        secret["data"][TLS_SERVER_NAME] = json!(STANDARD.encode(server_name));
    }
    if let Some(authorities) = &config.root_cert {
        let bundle: Vec<_> = authorities.iter().map(|der| pem::Pem::new("CERTIFICATE", der.as_slice())).collect();
        secret["data"]["caBundle"] = json!(STANDARD.encode(pem::encode_many(&bundle).replace('\r', "")));
    }
    enrollment::ensure_namespace(hub).await?;
    enrollment::apply(hub, &secret).await
}
