//! The Cluster that `join` writes, whichever way the member is reached.

use anyhow::{Context, Result, ensure};
use fleetwake_events::{Precondition, Write};
use fleetwake_runtime::{api::Api, members::identity};
use fleetwake_schemas::{
    Cluster, Meta,
    cluster::{ClusterSpec, SecretReference, SyncMode},
    keys::CLUSTER_NAMESPACE,
    kind, names,
};
use http::Uri;

use crate::enrollment;

/// What the Cluster says of the member. Whatever is left out stays as it is.
#[derive(Default, clap::Args)]
pub struct Description {
    /// Where the services reach the member [default: the kubeconfig's server]
    #[arg(long, env = "FLEETWAKE_API_ENDPOINT", value_name = "URL", hide_env_values = true)]
    pub api_endpoint: Option<String>,
    /// A proxy through which the services reach it: http, https or socks5
    #[arg(long, env = "FLEETWAKE_PROXY_URL", value_name = "URL", hide_env_values = true)]
    pub proxy_url: Option<String>,
    /// Its provider, for affinity and spread constraints
    #[arg(long, env = "FLEETWAKE_PROVIDER", value_name = "NAME", value_parser = label_value)]
    pub provider: Option<String>,
    /// Its region
    #[arg(long, env = "FLEETWAKE_REGION", value_name = "NAME", value_parser = label_value)]
    pub region: Option<String>,
    /// Its zones
    #[arg(long, env = "FLEETWAKE_ZONE", value_name = "NAME,...", value_delimiter = ',', value_parser = label_value)]
    pub zone: Vec<String>,
    /// Labels for its Cluster
    #[arg(long, env = "FLEETWAKE_LABEL", value_name = "KEY=VALUE,...", value_delimiter = ',', value_parser = label)]
    pub label: Vec<(String, String)>,
    /// Give the name and its workloads to this cluster in place of another, as after a member was rebuilt
    #[arg(long, env = "FLEETWAKE_REPLACE")]
    pub replace: bool,
}

fn label_value(text: &str) -> Result<String> {
    ensure!(
        names::is_label_value(text),
        "expected up to 63 letters, digits, '-', '_' and '.', between letters or digits"
    );
    Ok(text.to_owned())
}

fn label(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("expected KEY=VALUE")?;
    ensure!(names::is_label_key(key), "the key is not a valid label key");
    Ok((key.to_owned(), label_value(value)?))
}

/// A URL as a Cluster holds it. The error does not quote it, as it may hold a password.
pub fn stored_url(text: &str, what: &str, schemes: &[&str]) -> Result<String> {
    let is_valid = text.parse::<Uri>().is_ok_and(|url| {
        url.scheme_str().is_some_and(|scheme| schemes.contains(&scheme))
            && url.host().is_some_and(|host| !host.is_empty())
    });
    ensure!(
        is_valid && !text.contains(['@', '?', '#']),
        "{what} must be a URL ({}) with a host, and without a user, query or fragment",
        schemes.join(", ")
    );
    Ok(text.trim_end_matches('/').to_owned())
}

/// The member's identity, unless it is the hub's.
pub async fn identify(hub: &Api, member: &Api) -> Result<String> {
    let id = member.cluster_id().await.context("cannot identify the member")?;
    let is_hub = hub.cluster_id().await.context("cannot identify the hub")? == id;
    ensure!(!is_hub, "{} is the hub itself, where each copy would overwrite its own template", member.address());
    Ok(id)
}

/// The member's Cluster if it has joined before, or why it cannot have this name.
pub fn own_cluster<'a>(
    clusters: &'a [Cluster],
    name: &str,
    id: &str,
    endpoint: &str,
    replaces: bool,
) -> Result<Option<&'a Cluster>> {
    let own = clusters.iter().find(|cluster| cluster.metadata.name == name);
    let secret = enrollment::hub_secret(name);
    for other in clusters.iter().filter(|cluster| cluster.metadata.name != name) {
        let other_name = &other.metadata.name;
        // A duplicate Cluster that the services refuse to use must not keep the original from renewing its token.
        let is_turned_away = own.is_some_and(|own| identity::bar(own).is_none()) && identity::bar(other).is_some();
        ensure!(
            is_turned_away || !enrollment::is_for(other, id, endpoint),
            "this member has already joined as {other_name}"
        );
        ensure!(!enrollment::uses_secret(other, &secret), "{other_name} uses the Secret {CLUSTER_NAMESPACE}/{name}");
    }
    let Some(own) = own else { return Ok(None) };
    // An equal address does not prove that it is the same member: a flag can name any address, and a tunnel can lead to
    // any cluster.
    ensure!(
        replaces || enrollment::is_for(own, id, endpoint),
        "the name {name} belongs to another member than this kubeconfig leads to. Check the kubeconfig and its \
         context; if {name} was rebuilt, or this cluster is to get its workloads, add --replace"
    );
    ensure!(!own.metadata.is_terminating(), "{name} is still leaving; `fleetwake unjoin {name}` waits for that");
    ensure!(own.is_push(), "{name} is in pull mode, where its agent registers it");
    Ok(Some(own))
}

/// The stored Cluster or a new one, with the description and the Secret that `join` writes.
pub fn described(stored: Option<&Cluster>, name: &str, description: &Description) -> Cluster {
    let mut cluster = stored.cloned().unwrap_or_else(|| {
        let spec = ClusterSpec { sync_mode: SyncMode::Push, ..ClusterSpec::default() };
        Cluster::new(&kind::CLUSTER, Meta::named("", name), spec)
    });
    cluster.metadata.labels.extend(description.label.iter().cloned());
    let spec = &mut cluster.spec;
    for (field, given) in [(&mut spec.provider, &description.provider), (&mut spec.region, &description.region)] {
        if let Some(given) = given {
            field.clone_from(given);
        }
    }
    if !description.zone.is_empty() {
        (spec.zone, spec.zones) = (String::new(), description.zone.clone());
    }
    let secret = SecretReference { namespace: CLUSTER_NAMESPACE.into(), name: name.into(), ..Default::default() };
    spec.secret_ref = Some(secret);
    cluster
}

/// Creates the Cluster, or patches what differs.
pub async fn write(hub: &Api, stored: Option<&Cluster>, cluster: &Cluster) -> Result<()> {
    let write = match stored {
        Some(stored) => Write::update(stored, cluster, Precondition::Uid, ""),
        None => Some(Write::create(cluster, "")),
    };
    if let Some(write) = write {
        hub.send(&write).await.with_context(|| format!("cannot write the Cluster {}", cluster.metadata.name))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use fleetwake_json::json;

    use super::*;

    const ID: &str = "11111111-1111-1111-1111-111111111111";
    const OTHER_ID: &str = "22222222-2222-2222-2222-222222222222";

    #[test]
    fn a_name_or_a_member_is_never_taken_over() {
        let secret = json!({"namespace": CLUSTER_NAMESPACE, "name": "ams"});
        for (name, spec, expected) in [
            ("ams", json!({"id": ID, "apiEndpoint": "https://old"}), Ok(true)),
            ("ams", json!({"apiEndpoint": "https://here/"}), Ok(true)),
            ("fra", json!({"id": OTHER_ID}), Ok(false)),
            ("ams", json!({"id": OTHER_ID, "apiEndpoint": "https://here"}), Err("add --replace")),
            ("ams", json!({"id": OTHER_ID, "apiEndpoint": "https://there"}), Err("belongs to another member")),
            ("ams", json!({"apiEndpoint": "https://there"}), Err("belongs to another member")),
            ("ams", json!({"id": ID, "syncMode": "Pull"}), Err("pull mode")),
            ("fra", json!({"id": ID}), Err("already joined as fra")),
            ("fra", json!({"id": "fra", "apiEndpoint": "https://here"}), Err("already joined as fra")),
            ("fra", json!({"id": OTHER_ID, "secretRef": secret}), Err("fra uses the Secret")),
        ] {
            let mut spec = spec;
            spec["syncMode"] = spec.get("syncMode").cloned().unwrap_or(json!("Push"));
            let clusters =
                [Cluster::new(&kind::CLUSTER, Meta::named("", name), fleetwake_json::from_value(spec).unwrap())];
            match (own_cluster(&clusters, "ams", ID, "https://here", false), expected) {
                (Ok(own), Ok(is_known)) => assert_eq!(own.is_some(), is_known),
                (Err(error), Err(words)) => assert!(error.to_string().contains(words), "{error}"),
                (found, expected) => panic!("expected {expected:?}, got {found:?}"),
            }
        }
    }

    #[test]
    fn a_hand_made_cluster_is_known_by_its_record_and_replacing_takes_no_others_member() {
        let mut cluster = Cluster::new(&kind::CLUSTER, Meta::named("", "fra"), ClusterSpec::default());
        cluster.status.conditions.push(identity::record(ID));
        let (clusters, here) = ([cluster], "https://here");
        assert!(own_cluster(&clusters, "fra", ID, here, false).unwrap().is_some());
        assert!(own_cluster(&clusters, "ams", ID, here, true).unwrap_err().to_string().contains("joined as fra"));
        assert!(own_cluster(&clusters, "fra", OTHER_ID, here, false).is_err());
        assert!(own_cluster(&clusters, "fra", OTHER_ID, here, true).unwrap().is_some());
    }

    #[test]
    fn an_address_with_a_password_is_refused_without_being_shown() {
        assert_eq!(stored_url("https://[::1]:6443/k8s/", "it", &["https"]).unwrap(), "https://[::1]:6443/k8s");
        for url in ["https://me:hunter2@host", "https://host?hunter2", "https://host#x", "host:6443", "ftp://host", ""]
        {
            assert!(!stored_url(url, "it", &["https"]).unwrap_err().to_string().contains("hunter2"));
        }
    }
}
