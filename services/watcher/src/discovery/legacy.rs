//! Discovery of a server that has no aggregated form of it, which takes a request for each API version.

use std::collections::BTreeMap;

use fleetwake_json::Value;
use fleetwake_runtime::api::{Api, Error};
use fleetwake_schemas::json::Untyped;
use serde::Deserialize;
use tokio::time::Instant;

use super::{Group, Named, Served, UPGRADE_NOTICED_WITHIN, Version};

/// The resources of each API version, with the moment at which they were read.
#[derive(Default)]
pub(super) struct Legacy(BTreeMap<String, (Instant, Vec<Served>)>);

impl Legacy {
    /// The groups in a server's `index` at `root`. A new version is read at once, and a known one only now and then.
    pub(super) async fn groups(&mut self, api: &Api, root: &str, index: &Value) -> Result<Vec<Group>, Error> {
        self.0.retain(|_, (read_at, _)| read_at.elapsed() < UPGRADE_NOTICED_WITHIN);
        let mut groups = BTreeMap::<String, Vec<Version>>::new();
        for api_version in api_versions(index) {
            if !self.0.contains_key(&api_version) {
                match api.read::<Value>(&format!("{root}/{api_version}")).await {
                    Ok(list) => drop(self.0.insert(api_version.clone(), (Instant::now(), resources(&list)))),
                    Err(error @ (Error::Busy { .. } | Error::Unauthorized(_))) => return Err(error),
                    // The server has just answered, so the failure comes from an aggregated API.
                    Err(_) => {}
                }
            }
            let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
            let resources = self.0.get(&api_version).map(|(_, resources)| resources.clone());
            groups.entry(group.to_owned()).or_default().push(Version {
                version: version.to_owned(),
                freshness: if resources.is_some() { "Current" } else { "Stale" }.to_owned(),
                resources: resources.unwrap_or_default(),
            });
        }
        let group = |(name, versions)| Group { metadata: Named { name, ..Named::default() }, versions };
        Ok(groups.into_iter().map(group).collect())
    }
}

/// Those of `/api` or of `/apis`.
fn api_versions(index: &Value) -> Vec<String> {
    let named = index["groups"].items().iter().flat_map(|group| group["versions"].items());
    let all = index["versions"].items().iter().chain(named.map(|version| &version["groupVersion"]));
    all.filter_map(Value::as_str).map(str::to_owned).collect()
}

fn resources(list: &Value) -> Vec<Served> {
    let served = |resource: &Value| {
        Some(Served {
            resource: resource["name"].as_str().filter(|name| !name.contains('/'))?.to_owned(),
            response_kind: Some(Named { kind: resource.kind().to_owned(), ..Named::default() }),
            verbs: Vec::deserialize(&resource["verbs"]).unwrap_or_default(),
        })
    };
    list["resources"].items().iter().filter_map(served).collect()
}

#[cfg(test)]
mod tests {
    use fleetwake_json::json;

    use super::*;

    #[test]
    fn both_indexes_give_their_versions_and_a_subresource_is_no_kind() {
        assert_eq!(api_versions(&json!({"versions": ["v1"]})), ["v1"]);
        let group = json!({"name": "a", "versions": [{"groupVersion": "a/v2"}, {"groupVersion": "a/v1"}]});
        assert_eq!(api_versions(&json!({"groups": [group]})), ["a/v2", "a/v1"]);
        let list = json!({"resources": [
            {"name": "pools", "kind": "Pool", "verbs": ["watch"]},
            {"name": "pools/scale", "kind": "Scale", "verbs": ["get"]},
        ]});
        let found: Vec<_> = resources(&list).into_iter().map(|served| (served.resource, served.verbs)).collect();
        assert_eq!(found, [("pools".to_owned(), vec!["watch".to_owned()])]);
    }
}
