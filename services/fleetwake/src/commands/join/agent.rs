//! `fleetwake join --agent`: a tunnel's credentials, the agent's manifest and the Cluster.

use std::{collections::BTreeMap, env, fs, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fleetwake_events::{Action, Target, Write};
use fleetwake_json::{Value, json};
use fleetwake_runtime::{
    api::Api,
    members::{AGENT_SCHEME, entry, has_agent, identity},
};
use fleetwake_schemas::keys::CLUSTER_NAMESPACE;
use fleetwake_tunnel::credentials::{self, Issued, PASSWORD, PASSWORD_HASH, TUNNEL};

use super::registration::{self, Description, stored_url};
use crate::enrollment::{
    self, Enrollment,
    agent::{AgentObjects, AgentSettings},
};

/// The chart's default too. A release is built with the name under which its image is published.
const DEFAULT_IMAGE: &str = match option_env!("FLEETWAKE_RELEASE_IMAGE") {
    Some(image) if !image.is_empty() => image,
    _ => concat!("fleetwake:", env!("CARGO_PKG_VERSION")),
};
/// The keys under which the hub's Secret remembers the agent's settings.
const NATS_URL: &str = "agentNatsURL";
const NATS_CA: &str = "agentNatsCA";
const IMAGE: &str = "agentImage";

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Agent")]
pub struct AgentArgs {
    /// Have the member dial out through an agent. Prints the agent's manifest, or applies it with --cluster-kubeconfig
    #[arg(long, env = "FLEETWAKE_AGENT", conflicts_with_all = ["api_endpoint", "proxy_url"])]
    pub agent: bool,
    /// Where the agent reaches NATS: tls, wss, nats or ws [default: as before, or $NATS_URL without its credentials]
    #[arg(long, env = "FLEETWAKE_AGENT_NATS_URL", value_name = "URL,...", hide_env_values = true, requires = "agent")]
    pub agent_nats_url: Option<String>,
    /// The certificate authority that the agent trusts for NATS [default: as before, or $NATS_CA along with $NATS_URL]
    #[arg(long, env = "FLEETWAKE_AGENT_NATS_CA", value_name = "FILE", requires = "agent")]
    pub agent_nats_ca: Option<PathBuf>,
    /// The agent's image [default: as before, or the image of this release]
    #[arg(long, env = "FLEETWAKE_AGENT_IMAGE", value_name = "IMAGE", requires = "agent")]
    pub agent_image: Option<String>,
    /// Issue new credentials and revoke the old. The member is unreachable until its agent has them
    #[arg(long, requires = "agent")]
    pub new_credentials: bool,
}

/// How a join ended.
pub struct Joined {
    /// What is left to apply on the member.
    pub manifest: Vec<Value>,
    has_new_credentials: bool,
    is_encrypted: bool,
}

pub async fn run(
    hub: &Api,
    name: &str,
    member: Option<kube::Config>,
    description: &Description,
    args: &AgentArgs,
) -> Result<()> {
    let joined = join(hub, name, member.map(Api::new).transpose()?.as_ref(), description, args).await?;
    for object in &joined.manifest {
        print!("---\n{}", serde_saphyr::to_string(object)?);
    }
    let ready = format!("`kubectl get cluster {name}` shows when it is ready");
    match (joined.manifest.is_empty(), joined.has_new_credentials) {
        (true, _) => println!("{name} is in the fleet, and has its agent. {ready}."),
        (false, true) => eprintln!(
            "{name} is in the fleet. Apply this manifest there; {ready}.\n\
             The manifest holds the agent's credentials, which the hub does not keep."
        ),
        (false, false) => eprintln!(
            "{name} is already in the fleet, so this manifest leaves the agent's credentials and rights as they are.\n\
             For a whole manifest, add --new-credentials."
        ),
    }
    if !joined.is_encrypted {
        eprintln!("warning: the agent may send its NATS password in the clear; use a tls:// or wss:// URL");
    }
    Ok(())
}

/// Joins a member through an agent. Nothing is written anywhere until its name and identity are known to be free.
pub async fn join(
    hub: &Api,
    name: &str,
    member: Option<&Api>,
    description: &Description,
    args: &AgentArgs,
) -> Result<Joined> {
    let (clusters, address) = (enrollment::clusters(hub).await?, format!("{AGENT_SCHEME}{name}"));
    let named = clusters.iter().find(|cluster| cluster.metadata.name == name);
    let id = match member {
        Some(member) => Some(registration::identify(hub, member).await?),
        None if description.replace => bail!(
            "--replace needs --cluster-kubeconfig. Without one, use --new-credentials, and then set the Cluster's \
             spec.id as its Ready condition says"
        ),
        None if named.is_some_and(|named| !has_agent(named)) => {
            bail!("{name} has joined without an agent; changing that needs --cluster-kubeconfig")
        }
        None => None,
    };
    // A member that has not been seen is taken for the one that has the name, and for no other.
    let known = named.and_then(|named| identity::recorded(named).or(Some(&named.spec.id)).filter(|id| !id.is_empty()));
    let presumed = id.as_deref().or(known).unwrap_or(&address);
    let stored = registration::own_cluster(&clusters, name, presumed, &address, description.replace)?;

    // A Secret that has outlived its Cluster is no reason to trust the agent that it was for.
    let mut secret = enrollment::hub_secret(name);
    let before = hub.get(&Target::of(&secret)).await?.filter(|_| stored.is_some()).unwrap_or_default();
    let mut data = remembered(&before, args)?;
    let settings = AgentSettings {
        nats_url: data[NATS_URL].clone(),
        nats_ca: data.get(NATS_CA).cloned(),
        image: data.get(IMAGE).map_or(DEFAULT_IMAGE, String::as_str).to_owned(),
    };
    let keeps = !args.new_credentials && !description.replace && is_in_use(&data, name, member).await?;
    let issued = if keeps { None } else { Some(credentials::issue(name)?) };
    data.extend(issued.iter().flat_map(|issued| issued.hub.clone()));

    let objects = AgentObjects::new(name, &data[TUNNEL], &settings);
    // The member's owner may have narrowed the agent's role, or taken it away.
    let with_rights = match member {
        Some(member) if !keeps => member.get(&Target::of(&objects.role)).await?.is_none(),
        _ => !keeps,
    };
    let mut manifest = objects.manifest(with_rights, issued.as_ref().map(|Issued { agent, .. }| agent));
    if let Some(member) = member {
        for object in manifest.drain(..) {
            enrollment::apply(member, &object).await?;
        }
    }
    secret["data"] = enrollment::secret_data(&data);
    enrollment::ensure_namespace(hub).await?;
    enrollment::apply(hub, &secret).await?;
    // An apply leaves a token that someone else has put there.
    let action = Action::Patch(json!({"data": {"token": null}}));
    enrollment::send_unless_gone(hub, &Write { action, ..Write::create(&secret, "") }).await?;

    let mut cluster = registration::described(stored, name, description);
    let spec = &mut cluster.spec;
    (spec.api_endpoint, spec.proxy_url, spec.insecure_skip_tls_verification) = (address, String::new(), false);
    spec.id = id.unwrap_or(spec.id.clone());
    registration::write(hub, stored, &cluster).await?;
    if let Some(member) = member.filter(|_| stored.is_some_and(|stored| !has_agent(stored))) {
        let old = Enrollment::of(name);
        enrollment::revoke(member, &old.objects()).await.context("the hub's old account is still on the member")?;
    }
    let is_tls = |url: &str| url.starts_with("tls:") || url.starts_with("wss:");
    let is_encrypted = settings.nats_ca.is_some() || settings.nats_url.split(',').all(is_tls);
    Ok(Joined { manifest, has_new_credentials: !keeps, is_encrypted })
}

/// Whether the hub has credentials for an agent, and the member, if it can be asked, has their other half.
async fn is_in_use(data: &BTreeMap<String, String>, name: &str, member: Option<&Api>) -> Result<bool> {
    let (Some(hash), true) = (data.get(PASSWORD_HASH), data.contains_key(TUNNEL)) else { return Ok(false) };
    let Some(member) = member else { return Ok(true) };
    let objects = AgentObjects::named(name);
    let secret = member.get(&Target::of(&objects.secret)).await;
    let secret = secret.with_context(|| format!("cannot read the Secret {CLUSTER_NAMESPACE}/{}", objects.name()))?;
    Ok(secret.and_then(|secret| entry(&secret, PASSWORD)).is_some_and(|word| credentials::hash(&word) == *hash))
}

/// What the hub's Secret holds for an agent, with the settings that the flags change. It always has a NATS URL.
fn remembered(secret: &Value, args: &AgentArgs) -> Result<BTreeMap<String, String>> {
    let keys = secret["data"].as_object().filter(|data| data.contains_key(TUNNEL)).into_iter().flatten();
    let mut data: BTreeMap<_, _> = keys.filter_map(|(key, _)| Some((key.to_string(), entry(secret, key)?))).collect();
    let mut authority = args.agent_nats_ca.clone();
    if let Some(urls) = &args.agent_nats_url {
        data.insert(NATS_URL.into(), nats_urls(urls, "--agent-nats-url")?);
    } else if !data.contains_key(NATS_URL) {
        let urls = env::var("NATS_URL").ok().context("--agent-nats-url must say where the agent reaches NATS")?;
        data.insert(NATS_URL.into(), nats_urls(&without_credentials(&urls), "NATS_URL")?);
        authority = authority.or(env::var_os("NATS_CA").map(PathBuf::from));
    }
    if let Some(path) = authority {
        let read = || certificates(&fs::read(&path)?);
        data.insert(NATS_CA.into(), read().with_context(|| format!("cannot use {}", path.display()))?);
    }
    if let Some(image) = &args.agent_image {
        ensure!(!image.is_empty() && image.chars().all(|c| c.is_ascii_graphic()), "--agent-image is not an image");
        data.insert(IMAGE.into(), image.clone());
    }
    Ok(data)
}

fn nats_urls(text: &str, what: &str) -> Result<String> {
    let urls = text.split(',').map(|url| stored_url(url.trim(), what, &["tls", "wss", "nats", "ws"]));
    Ok(urls.collect::<Result<Vec<_>>>()?.join(","))
}

/// The services' credentials must not reach a member. Where they cannot be told from the address, nothing is left.
fn without_credentials(urls: &str) -> String {
    let strip = |url: &str| {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("nats", url.trim()));
        format!("{scheme}://{}", rest.rsplit('@').next().unwrap_or_default())
    };
    let has_comma_in_password =
        urls.contains('@') && urls.split(',').any(|url| !url.contains("://")) && urls.contains(',');
    if has_comma_in_password { String::new() } else { urls.split(',').map(strip).collect::<Vec<_>>().join(",") }
}

/// Only the certificates of a PEM file, which may hold a key as well.
fn certificates(file: &[u8]) -> Result<String> {
    let mut blocks = pem::parse_many(file).unwrap_or_default();
    blocks.retain(|block| block.tag() == "CERTIFICATE");
    ensure!(!blocks.is_empty(), "it holds no certificate in PEM");
    Ok(pem::encode_many(&blocks).replace('\r', ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_credential_of_the_services_gets_into_a_manifest() {
        for (own, expected) in [
            ("tls://user:p@ss@a:4222, wss://token@b/nats", Some("tls://a:4222,wss://b/nats")),
            ("a:4222", Some("nats://a:4222")),
            ("nats://user:12,34@a:4222", None),
            ("https://a", None),
        ] {
            assert_eq!(nats_urls(&without_credentials(own), "it").ok().as_deref(), expected, "{own}");
        }
        let refusal = nats_urls("tls://user:hunter2@a", "it").unwrap_err().to_string();
        assert!(!refusal.contains("hunter2"), "{refusal}");
        let [key, certificate] = ["PRIVATE KEY", "CERTIFICATE"].map(|tag| pem::encode(&pem::Pem::new(tag, *b"x")));
        assert_eq!(certificates((key.clone() + &certificate).as_bytes()).unwrap(), certificate.replace('\r', ""));
        assert!(certificates(key.as_bytes()).is_err());
    }
}
