//! Letting agents into NATS. The server asks at each connection, and the answer comes from the member's Secret on the
//! hub. So creating or deleting that Secret is all it takes to issue or revoke a credential.

use std::time::{Duration, SystemTime};

use async_nats::{Client, Message};
use fleetwake_events::Target;
use fleetwake_json::Value;
use fleetwake_schemas::{keys::CLUSTER_NAMESPACE, kind, names};
use fleetwake_tunnel::{
    Tunnel,
    callout::{Applicant, Grant, Issuer, SUBJECT},
    credentials::{self, PASSWORD_HASH, TUNNEL},
};
use futures::StreamExt;
use tokio::time::timeout;

use super::revocation;
use crate::{
    api::Api,
    log::{Access, Error, reconnect_delay},
    members::entry,
    retry::Backoff,
};

/// Anyone who reaches NATS can cause a request, so this bounds what they can ask of the hub.
const AT_ONCE: usize = 16;
/// A request that finds this many waiting is dropped, as NATS would have given up on it before its turn.
const BACKLOG: usize = 1024;
/// NATS waits for 2 s by default.
pub(super) const HUB_DEADLINE: Duration = Duration::from_secs(2);

/// Answers NATS's auth callout, sharing that with other replicas, and ends revoked connections. It never returns.
pub async fn answer(nats: Access, hub: Api, issuer: Issuer) {
    tokio::join!(keep_answering(&nats, &hub, &issuer), revocation::enforce(&nats, &hub, &issuer));
}

async fn keep_answering(nats: &Access, hub: &Api, issuer: &Issuer) {
    let mut backoff = Backoff::up_to(Duration::from_secs(2));
    loop {
        if let Err(error) = answer_on_one_client(nats, hub, issuer).await {
            // The process says the same of its connection to the log.
            tracing::debug!("cannot let agents in: {error}");
        }
        backoff.wait().await;
    }
}

async fn answer_on_one_client(nats: &Access, hub: &Api, issuer: &Issuer) -> Result<(), Error> {
    let connecting =
        nats.connect(|options| options.reconnect_delay_callback(reconnect_delay).subscription_capacity(BACKLOG));
    let client = connecting.await?;
    let requests = client.queue_subscribe(SUBJECT, "fleetwake".to_owned()).await;
    let requests = requests.map_err(|error| Error::Unreachable(error.to_string()))?;
    tracing::info!("answering NATS's auth callout for agents");
    requests.for_each_concurrent(AT_ONCE, |request| reply(&client, nats, hub, issuer, request)).await;
    Ok(())
}

async fn reply(client: &Client, nats: &Access, hub: &Api, issuer: &Issuer, request: Message) {
    let (Some(applicant), Some(reply)) = (Applicant::parse(&request.payload), request.reply) else {
        return tracing::warn!("cannot read a request of NATS's auth callout; it must not have an xkey");
    };
    // The ports for agents face the internet, so the revoker may use one only if the services do.
    let verdict = match issuer.is_revoker(&applicant) && (applicant.is_standard || nats.url.starts_with("ws")) {
        true => Ok(Grant::Revoker),
        false => match secret_of(hub, &applicant.user).await {
            Ok(secret) => judge(secret.as_ref(), &applicant.password).map(Grant::Agent),
            Err(problem) => Err(format!("the hub cannot be asked: {problem}")),
        },
    };
    if let Err(why) = &verdict {
        // A name that is no Cluster's may be a password in the wrong field.
        let is_known = why != UNKNOWN;
        tracing::info!(cluster = is_known.then_some(applicant.user.as_str()), "refused a client of NATS: {why}");
    }
    if let Ok(answer) = issuer.answer(&applicant, verdict, SystemTime::now()) {
        let _ = client.publish(reply, answer.into()).await;
    }
}

async fn secret_of(hub: &Api, user: &str) -> Result<Option<Value>, &'static str> {
    if !names::is_dns_label(user) {
        return Ok(None);
    }
    match timeout(HUB_DEADLINE, hub.get(&Target::hub(kind::SECRET, CLUSTER_NAMESPACE, user))).await {
        Ok(Ok(secret)) => Ok(secret),
        Ok(Err(crate::api::Error::Refused { .. } | crate::api::Error::Unauthorized(_))) => {
            Err("this process may not get the Secrets of Clusters")
        }
        _ => Err("it does not answer"),
    }
}

const UNKNOWN: &str = "no agent has joined under its user name";

fn judge(secret: Option<&Value>, password: &str) -> Result<Tunnel, String> {
    let entries = secret.and_then(|secret| entry(secret, PASSWORD_HASH).zip(entry(secret, TUNNEL)));
    let (hash, tunnel) = entries.ok_or(UNKNOWN)?;
    if hash != credentials::hash(password) {
        return Err("its password is wrong, or was replaced".to_owned());
    }
    tunnel.parse().map_err(|error: fleetwake_tunnel::Error| error.to_string())
}

#[cfg(test)]
mod tests {
    use base64::{Engine, engine::general_purpose::STANDARD};
    use fleetwake_json::json;

    use super::*;

    #[test]
    fn only_the_current_password_opens_a_tunnel() {
        let hash = credentials::hash("right");
        let secret = |tunnel| json!({"data": {PASSWORD_HASH: STANDARD.encode(&hash), TUNNEL: STANDARD.encode(tunnel)}});
        assert_eq!(judge(Some(&secret("ams-1")), "right"), Ok("ams-1".parse().unwrap()));
        for (secret, password) in [
            (Some(secret("ams-1")), "wrong"),
            (Some(secret("ams-1")), ""),
            (Some(secret("ams-1")), &hash),
            (Some(secret("*")), "right"),
            (Some(json!({"data": {"token": STANDARD.encode("right")}})), "right"),
            (None, ""),
        ] {
            assert!(judge(secret.as_ref(), password).is_err(), "{secret:?} {password}");
        }
    }
}
