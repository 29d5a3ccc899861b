//! Reading the hub whole, for the commands that reason about it without writing.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use fleetwake_events::{Settings, envelope, sync_status::core_kinds};
use fleetwake_json::Value;
use fleetwake_runtime::api::Api;
use fleetwake_schemas::{Kind, json::Untyped, kind};

/// All inputs, bindings, Works and Namespaces, and the templates of the kinds that they or `extra_kinds` name.
///
/// A template comes in every version that the hub serves, the preferred one first.
pub async fn hub_objects(hub: &Api, extra_kinds: impl IntoIterator<Item = Kind>) -> Result<Vec<Value>> {
    let mut listed: BTreeSet<_> = core_kinds().collect();
    let mut objects = Vec::new();
    for kind in &listed {
        objects.extend(list(hub, kind).await?);
    }
    let settings = Settings::default();
    let needed: BTreeSet<_> =
        objects.iter().flat_map(|object| fleetwake_watcher::needs_of(object, &settings)).chain(extra_kinds).collect();
    let mut versions = BTreeMap::new();
    for kind in &needed {
        let Some(resource) =
            hub.preferred(kind).await?.filter(|resource| resource.can_watch && listed.insert(resource.kind.clone()))
        else {
            continue;
        };
        let found = list(hub, &resource.kind).await?;
        let may_have_versions = !found.is_empty() && !kind.group().is_empty();
        objects.extend(found);
        if !may_have_versions {
            continue;
        }
        if !versions.contains_key(kind.group()) {
            let group: Value = hub.read(&format!("/apis/{}", resource.kind.group())).await?;
            versions.insert(kind.group(), group["versions"].items().to_vec());
        }
        for version in versions[kind.group()].iter().filter_map(|version| version["groupVersion"].as_str()) {
            let other = Kind::new(version, &kind.kind);
            match listed.insert(other.clone()).then(|| list(hub, &other)) {
                Some(others) if needed.contains(&other) => objects.extend(others.await?),
                // A broken conversion webhook must not stop the plan of those who do not use that version.
                Some(others) => objects.extend(others.await.unwrap_or_default()),
                None => {}
            }
        }
    }
    Ok(objects)
}

/// Lists a kind. Objects that users write keep their `managedFields`, which show how they were applied.
async fn list(hub: &Api, kind: &Kind) -> Result<Vec<Value>> {
    let mut objects = hub.list(kind, "").await.with_context(|| format!("cannot list {kind} on the hub"))?;
    objects.iter_mut().for_each(|object| envelope::trim(object, kind.group() != kind::WORK.group()));
    Ok(objects)
}
