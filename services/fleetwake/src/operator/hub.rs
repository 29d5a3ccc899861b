//! The chart's own hub: what is installed on it, and the services' tokens for it.

use anyhow::{Context, Result, ensure};
use fleetwake_api::registration;
use fleetwake_events::{Action, Target, Write};
use fleetwake_json::{Value, json};
use fleetwake_runtime::api::Api;
use fleetwake_schemas::{json::Untyped, kind};
use rcgen::{KeyPair, PublicKeyData};

use super::{
    Operator,
    config::{Account, Hub},
    pki,
    secrets::{Data, Wanted},
};
use crate::commands::init;

const SIGNING_KEY: &str = "sa.key";
const VERIFYING_KEY: &str = "sa.pub";
const KUBECONFIG: &str = "kubeconfig";

/// The key that signs ServiceAccounts' tokens.
fn signing_key(old: &Data) -> Result<Data> {
    let key = old.get(SIGNING_KEY).map_or_else(KeyPair::generate, |pem| KeyPair::from_pem(pem))?;
    let public = pem::encode(&pem::Pem::new("PUBLIC KEY", key.subject_public_key_info()));
    Ok([(SIGNING_KEY.into(), key.serialize_pem()), (VERIFYING_KEY.into(), public)].into())
}

impl Operator {
    /// A tool that only renders the chart cannot see that a release had this cluster as its hub. Without the Secrets,
    /// no new Pod starts, and the old ones run on.
    pub(super) async fn refuse_to_replace_this_cluster(&self, hub: &Hub) -> Result<()> {
        let is_settled = hub.is_chosen || self.find(&hub.admin_secret).await?.is_some();
        ensure!(
            is_settled || self.cluster.preferred(&kind::WORK).await?.is_none(),
            "this cluster is or was a hub, so no empty one is started in its place; set hub.mode=cluster to keep it, \
             or hub.mode=own for a hub of the chart's own"
        );
        Ok(())
    }

    pub(super) async fn keep_hub(&self, hub: &Hub) -> Result<()> {
        let wanted =
            Wanted { name: &hub.signing_key_secret, keys: vec![SIGNING_KEY, VERIFYING_KEY], ..Wanted::default() };
        let signing = self.keep(wanted, async |old, _| signing_key(&old)).await?;
        let admin = self.read(&hub.admin_secret).await?;
        let api = pki::client(&hub.url, &admin).await?;
        let account_uids = install(&api, hub).await.context("cannot set the hub up")?;

        // It names the token's file, which a service reads again when it changes.
        let kubeconfig = pki::kubeconfig(&hub.url, &admin, json!({"tokenFile": "token"}))?;
        let wanted = Wanted {
            name: &hub.token_secret,
            keys: hub.accounts.keys().map(String::as_str).chain([KUBECONFIG]).collect(),
            // A token is void once its account is another object, as on a hub that was restored from elsewhere.
            inputs: json!([account_uids, signing[VERIFYING_KEY], kubeconfig]),
            life: Some(pki::LIFE),
        };
        let issue = async |_, _| {
            let mut data = Data::from([(KUBECONFIG.into(), kubeconfig.clone())]);
            for (key, account) in &hub.accounts {
                data.insert(key.clone(), token(&api, account).await?);
            }
            Ok(data)
        };
        self.keep(wanted, issue).await.map(drop)
    }
}

/// Returns the UIDs of the ServiceAccounts.
async fn install(api: &Api, hub: &Hub) -> Result<Vec<String>> {
    let mut account_uids = Vec::new();
    for manifest in serde_saphyr::from_multiple::<Value>(&hub.manifests)? {
        let write = Write { action: Action::Apply(manifest.clone()), ..Write::create(&manifest, "") };
        let stored = api.send(&write).await.with_context(|| format!("cannot apply the {}", Target::of(&manifest)))?;
        account_uids.extend((manifest.kind() == "ServiceAccount").then(|| stored.meta("uid").to_owned()));
    }
    init::prepare_hub(api).await?;
    if let Some(address) = &hub.api_address {
        registration::install(api, &address.parse()?).await?;
    }
    Ok(account_uids)
}

async fn token(api: &Api, Account { namespace, name }: &Account) -> Result<String> {
    let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
    let answer = api.post(&path, &json!({"spec": {"expirationSeconds": pki::LIFE.as_secs()}})).await?;
    answer["status"]["token"].as_str().map(str::to_owned).with_context(|| format!("the hub gave {name} no token"))
}
