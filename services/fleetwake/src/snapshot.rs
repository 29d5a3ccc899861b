//! Reading the hub whole, for the commands that reason about it without writing.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use fleetwake_events::{Settings, envelope, listing::core_kinds};
use fleetwake_runtime::api::Api;
use fleetwake_schemas::Kind;
use serde_json::Value;

/// All inputs, bindings, Works and Namespaces, and the templates of the kinds that they or `extra_kinds` name.
pub async fn hub_objects(hub: &Api, extra_kinds: impl IntoIterator<Item = Kind>) -> Result<Vec<Value>> {
    let mut listed: BTreeSet<_> = core_kinds().collect();
    let mut objects = Vec::new();
    for kind in &listed {
        objects.extend(list(hub, kind).await?);
    }
    let settings = Settings::default();
    let needed: BTreeSet<_> =
        objects.iter().flat_map(|object| fleetwake_watcher::needs_of(object, &settings)).chain(extra_kinds).collect();
    for kind in needed {
        if let Some(resource) =
            hub.preferred(&kind).await?.filter(|resource| resource.can_watch && listed.insert(resource.kind.clone()))
        {
            objects.extend(list(hub, &resource.kind).await?);
        }
    }
    Ok(objects)
}

async fn list(hub: &Api, kind: &Kind) -> Result<Vec<Value>> {
    let mut objects = hub.list(kind, "").await.with_context(|| format!("cannot list {kind} on the hub"))?;
    objects.iter_mut().for_each(|object| envelope::trim(object, false));
    Ok(objects)
}
