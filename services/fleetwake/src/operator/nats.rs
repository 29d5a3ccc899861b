//! The bundled NATS: its passwords, and the restarts that a StatefulSet would not do by itself.

use anyhow::{Context, Result};
use fleetwake_events::{Action, Precondition, Target, Write, semantic};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{Kind, json::Untyped};

use super::{
    Operator,
    config::Nats,
    pki,
    secrets::{Data, Wanted},
};

const ISSUER_SEED: &str = "issuer.nk";
const ISSUER: &str = "issuer.pub";
/// On the StatefulSet: the digest of the certificates that its Pods were last started for.
const CERTIFICATES: &str = "fleetwake.io/certificates";
/// On its Pods. Two that differ in it cannot form a route.
const ROUTES: &str = "fleetwake.io/routes";

/// Adds what is missing, and changes nothing that is in use.
fn complete(mut data: Data, passwords: &[String]) -> Result<Data> {
    for key in passwords {
        // NATS would read one that starts with a digit as a number.
        data.entry(key.clone()).or_insert(format!("p{:032x}", u128::from_le_bytes(pki::random()?)));
    }
    let issuer = match data.get(ISSUER_SEED) {
        Some(seed) => nkeys::KeyPair::from_seed(seed.trim())?,
        None => nkeys::KeyPair::new_account(),
    };
    data.extend([(ISSUER_SEED.into(), issuer.seed()?), (ISSUER.into(), issuer.public_key())]);
    Ok(data)
}

impl Operator {
    pub(super) async fn keep_nats(&self, nats: &Nats) -> Result<()> {
        let keys = nats.passwords.iter().map(String::as_str).chain([ISSUER_SEED, ISSUER]).collect();
        let wanted = Wanted { name: &nats.secret, keys, ..Wanted::default() };
        self.keep(wanted, async |old, _| complete(old, &nats.passwords)).await?;

        let restart = async {
            let kind = Kind::new("apps/v1", "StatefulSet");
            let target = Target::hub(kind, &self.config.namespace, &nats.stateful_set);
            let Some(set) = self.cluster.get(&target).await? else { return Ok(()) };
            self.roll_for_new_certificates(&set, &nats.certificates).await?;
            self.restart_strangers(&set).await
        };
        restart.await.context("cannot keep NATS's Pods up to date")
    }

    /// NATS reads its certificates only as it starts.
    async fn roll_for_new_certificates(&self, set: &Value, secrets: &[String]) -> Result<()> {
        let mut certificates = Vec::new();
        for name in secrets {
            // Someone else may have yet to make it, and no Pod starts without.
            let Some(mut data) = self.find(name).await? else { return Ok(()) };
            certificates.push(data.remove(pki::CERT));
        }
        let digest = semantic::digest(&json!(certificates)).to_string();
        let mut patch = json!({"metadata": {"annotations": {CERTIFICATES: digest}}});
        match set.annotation(CERTIFICATES) {
            Some(known) if known == digest => return Ok(()),
            Some(_) => {
                tracing::info!("restarting NATS node by node, for its new certificate");
                patch["spec"] = json!({"template": patch.clone()});
            }
            None => {}
        }
        self.cluster.send(&Write { action: Action::Patch(patch), ..Write::create(set, "") }).await?;
        Ok(())
    }

    /// A rolling update would wait for ever for its first new node, which the old ones do not let in.
    async fn restart_strangers(&self, set: &Value) -> Result<()> {
        // Until the StatefulSet's controller has seen the change, it would bring the same Pods back.
        if set["status"]["observedGeneration"] != set.generation() {
            return Ok(());
        }
        for ordinal in 0..set["spec"]["replicas"].as_u64().unwrap_or_default() {
            let name = format!("{}-{ordinal}", set.meta("name"));
            let pod = self.cluster.get(&Target::hub(Kind::new("v1", "Pod"), set.meta("namespace"), &name)).await?;
            let is_stranger = |pod: &Value| pod.label(ROUTES) != set["spec"]["template"].label(ROUTES);
            if let Some(pod) = pod.filter(|pod| is_stranger(pod) && !pod.is_terminating()) {
                self.cluster.send(&Write::delete(&pod, Precondition::Uid, "")).await?;
                tracing::info!("restarted {name}, which could not form a route with the new nodes");
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_user_gets_a_password_and_the_others_keep_theirs() {
        let first = complete(Data::new(), &["watcher".into()]).unwrap();
        let mut second = complete(first.clone(), &["watcher".into(), "api".into()]).unwrap();
        assert!(second.remove("api").is_some_and(|password| password != first["watcher"]));
        assert_eq!(second, first);
    }
}
