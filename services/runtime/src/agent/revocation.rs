//! Ending the NATS connections of agents whose credentials are gone. NATS asks the callout only when a client connects.

use std::{collections::HashMap, pin::pin, time::Duration};

use async_nats::Client;
use fleetwake_json::{Value, json};
use fleetwake_schemas::{json::Untyped, keys::CLUSTER_NAMESPACE, kind};
use fleetwake_tunnel::{
    Tunnel,
    callout::{self, CONNECTIONS, Issuer, REVOKER},
    credentials::TUNNEL,
};
use futures::StreamExt;
use tokio::time::{sleep, timeout};

use super::callout::HUB_DEADLINE;
use crate::{
    api::{self, Api, ListParams, Observed, Resource},
    health::Problems,
    log::{self, Access},
    members::entry,
    retry::Backoff,
};

/// A client cannot know how many servers will answer, so it listens until none has for this long.
const LAST_ANSWER: Duration = Duration::from_secs(1);
const TOPIC: &str = "revoking agents";

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("it needs to list and watch the Secrets in {CLUSTER_NAMESPACE}: {0}")]
    Hub(#[from] api::Error),
    #[error("it needs NATS's system account, which --agent-system-account names: {0}")]
    Nats(#[from] log::Error),
}

/// An agent's connection, or that of its leaf node.
struct Login {
    server: String,
    id: u64,
    tunnel: Tunnel,
}

/// The tunnels that agents may use, by the name of their Secret.
#[derive(Default)]
struct Tunnels(HashMap<String, Tunnel>);

impl Tunnels {
    /// Reads them, with the version from which to watch.
    async fn list(hub: &Api, secrets: &Resource) -> Result<(Self, String), api::Error> {
        let (all, mut tunnels) = (ListParams::default(), Self::default());
        let mut lister = hub.lister_in(CLUSTER_NAMESPACE, secrets, &all);
        while let Some(batch) = lister.next().await? {
            batch.objects.into_iter().for_each(|secret| _ = tunnels.observe(&Observed::Changed(secret)));
        }
        Ok((tunnels, lister.resource_version))
    }

    /// Takes in a change of a Secret, and returns whether that has revoked a tunnel.
    fn observe(&mut self, observed: &Observed) -> bool {
        let (name, now) = match observed {
            Observed::Changed(secret) => (secret.meta("name"), entry(secret, TUNNEL).and_then(|it| it.parse().ok())),
            Observed::Deleted(secret) => (secret.meta("name"), None),
            Observed::Bookmark(_) => return false,
        };
        let is_revoked = self.0.remove(name).is_some_and(|before| now.as_ref() != Some(&before));
        self.0.extend(now.map(|tunnel| (name.to_owned(), tunnel)));
        is_revoked
    }
}

/// Compares NATS's connections with the hub's Secrets: now, after each revocation, and whenever a watch ends.
pub(super) async fn enforce(nats: &Access, hub: &Api, issuer: &Issuer) {
    let (mut backoff, problems) = (Backoff::up_to(Duration::from_secs(15)), Problems::default());
    loop {
        // A client that was being let in when its Secret went is connected after this.
        sleep(HUB_DEADLINE).await;
        if let Err(failure) = sweep_and_watch(nats, hub, issuer).await {
            problems.raise(TOPIC, format!("cannot end the connections of revoked agents; {failure}"));
            backoff.wait().await;
        } else {
            problems.clear(TOPIC);
            backoff.reset();
        }
    }
}

async fn sweep_and_watch(nats: &Access, hub: &Api, issuer: &Issuer) -> Result<(), Failure> {
    let secrets = hub.served(&kind::SECRET).await?;
    // The watch goes back to before the sweep, so that it shows a revocation which the sweep comes too early for.
    let (mut tunnels, version) = Tunnels::list(hub, &secrets).await?;
    sweep(nats, hub, &secrets, issuer).await?;
    let mut changes = pin!(hub.watch_in(CLUSTER_NAMESPACE, &secrets, &ListParams::default(), &version).await?);
    while let Some(Ok(observed)) = changes.next().await
        && !tunnels.observe(&observed)
    {}
    Ok(())
}

async fn sweep(nats: &Access, hub: &Api, secrets: &Resource, issuer: &Issuer) -> Result<(), Failure> {
    let client = nats.as_user(REVOKER, &issuer.revoker_password).connect(|options| options).await?;
    // The Secrets are read second, so that they include that of an agent which has only just joined.
    let (logins, (tunnels, _)) = (logins(&client, issuer).await?, Tunnels::list(hub, secrets).await?);
    for Login { server, id, tunnel } in logins.iter().filter(|it| !tunnels.0.values().any(|own| *own == it.tunnel)) {
        let kick = client.request(callout::kick_subject(server), json!({"cid": id}).to_string().into());
        kick.await.map_err(unreachable)?;
        tracing::info!(%tunnel, "ended the connection of a revoked agent to NATS");
    }
    Ok(())
}

async fn logins(client: &Client, issuer: &Issuer) -> Result<Vec<Login>, log::Error> {
    let (inbox, mut logins) = (client.new_inbox(), None::<Vec<_>>);
    let mut answers = client.subscribe(inbox.clone()).await.map_err(unreachable)?;
    let request = json!({"acc": issuer.account, "auth": true, "limit": i32::MAX});
    client.publish_with_reply(CONNECTIONS, inbox, request.to_string().into()).await.map_err(unreachable)?;
    while let Ok(Some(answer)) = timeout(LAST_ANSWER, answers.next()).await
        && let Ok(answer) = serde_json::from_slice::<Value>(&answer.payload)
    {
        if let Some(problem) = answer["error"]["description"].as_str() {
            return Err(unreachable(problem));
        }
        logins.get_or_insert_default().extend(logins_in(&answer, issuer));
    }
    logins.ok_or_else(|| unreachable("no server has listed its connections"))
}

fn logins_in(answer: &Value, issuer: &Issuer) -> impl Iterator<Item = Login> {
    answer["data"]["connections"].items().iter().filter_map(|connection| {
        let tunnel = issuer.tunnel_of(connection["authorized_user"].as_str()?)?;
        Some(Login { server: answer["server"]["id"].as_str()?.to_owned(), id: connection["cid"].as_u64()?, tunnel })
    })
}

fn unreachable(problem: impl ToString) -> log::Error {
    log::Error::Unreachable(problem.to_string())
}

#[cfg(test)]
mod tests {
    use base64::{Engine, engine::general_purpose::STANDARD};

    use super::*;

    #[test]
    fn tunnel_is_revoked_when_its_secret_goes_or_names_another_or_none() {
        let secret = |key: &str, value| json!({"metadata": {"name": "ams"}, "data": {key: STANDARD.encode(value)}});
        let mut tunnels = Tunnels::default();
        for (story, observed, is_revoked) in [
            ("it joins", Observed::Changed(secret(TUNNEL, "ams-1")), false),
            ("it joins again", Observed::Changed(secret(TUNNEL, "ams-1")), false),
            ("new credentials", Observed::Changed(secret(TUNNEL, "ams-2")), true),
            ("it gives up its agent", Observed::Changed(secret("token", "t")), true),
            ("it leaves without one", Observed::Deleted(secret("token", "t")), false),
            ("it returns", Observed::Changed(secret(TUNNEL, "ams-3")), false),
            ("it leaves", Observed::Deleted(secret(TUNNEL, "ams-3")), true),
        ] {
            assert_eq!(tunnels.observe(&observed), is_revoked, "{story}");
        }
    }
}
