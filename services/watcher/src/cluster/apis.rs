//! The kinds that a member serves.

use std::collections::BTreeMap;

use fleetwake_runtime::api::{Api, Error};
use fleetwake_schemas::{
    Condition,
    cluster::{ApiEnablement, ApiResource, ClusterStatus},
    condition,
};
use jiff::Timestamp;
use serde::Deserialize;

/// Aggregated discovery, which needs one request for all groups. Kubernetes serves it from 1.27 on.
const ACCEPT: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                      application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList";
const COMPLETE: &str = "CompleteAPIEnablements";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Groups {
    items: Vec<Group>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    metadata: Named,
    versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Version {
    version: String,
    freshness: String,
    resources: Vec<Served>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Served {
    resource: String,
    response_kind: Option<Named>,
}

/// Refreshes the API list. A group whose server is down keeps its last entry, so that nothing is rescheduled for it.
pub(super) async fn refresh(api: &Api, status: &mut ClusterStatus) -> Result<(), Error> {
    let (mut found, mut stale) = (BTreeMap::new(), Vec::new());
    for root in ["/api", "/apis"] {
        for Group { metadata, versions } in api.read_as::<Groups>(root, ACCEPT).await?.items {
            for Version { version, freshness, resources } in versions {
                let group_version =
                    if metadata.name.is_empty() { version } else { format!("{}/{version}", metadata.name) };
                if freshness == "Stale" {
                    let last = status.api_enablements.iter().find(|last| last.group_version == group_version);
                    found.extend(last.map(|last| (group_version.clone(), last.clone())));
                    stale.push(group_version);
                    continue;
                }
                let named = |served: Served| {
                    Some(ApiResource { name: served.resource, kind: served.response_kind?.kind, ..Default::default() })
                };
                let mut resources: Vec<_> =
                    resources.into_iter().filter_map(named).filter(|resource| !resource.kind.is_empty()).collect();
                resources.sort_by(|a, b| a.name.cmp(&b.name));
                found.insert(group_version.clone(), ApiEnablement { group_version, resources, ..Default::default() });
            }
        }
    }
    if found.is_empty() {
        return Err(Error::Unreachable(format!(
            "{} has no aggregated discovery; Fleetwake needs Kubernetes 1.27 or later",
            api.address()
        )));
    }
    status.api_enablements = found.into_values().collect();
    let complete = if stale.is_empty() {
        Condition::new(COMPLETE, true, "Complete", "collected complete APIEnablements from the cluster")
    } else {
        Condition::new(COMPLETE, false, "Partial", format!("no answer from {}", stale.join(", ")))
    };
    condition::set(&mut status.conditions, complete, Timestamp::now());
    Ok(())
}
