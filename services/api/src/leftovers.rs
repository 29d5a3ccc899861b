//! Copies that no Work accounts for, and those that were kept for their data.
//!
//! Both sides are read live. The log would not do: no watcher follows a kind that the hub has forgotten.

pub(crate) mod claims;

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};
use fleetwake_events::{Query, Target};
use fleetwake_json::Value;
use fleetwake_runtime::api::Api;
use fleetwake_schemas::{
    Cluster, Kind, Meta, Reference,
    json::Untyped,
    keys::{annotation, label},
    kind, names,
};
use futures::{StreamExt, TryStreamExt, stream};

use crate::model::{API_VERSION, Finding, Leftover, Metadata, ObjectName, app_name};

const KINDS_AT_ONCE: usize = 8;

/// One member's leftovers in a namespace, or with an empty one everywhere.
pub async fn find(hub: &Api, member: &Api, cluster: &Cluster, namespace: &str) -> Result<Vec<Leftover>> {
    let mut kinds = BTreeMap::new();
    for kind in cluster.kinds().filter(|kind| kind.kind != "Event") {
        kinds.entry((kind.group().to_owned(), kind.kind.clone())).or_insert(kind);
    }
    ensure!(!kinds.is_empty(), "its kinds are not known yet");
    let kinds: Vec<_> = kinds.into_values().collect();
    let copies =
        stream::iter(kinds).map(|kind| copies_of(member, kind, namespace)).buffered(KINDS_AT_ONCE).try_concat().await?;
    let strays = claims::strays(member, namespace).await?;
    if copies.is_empty() && strays.is_empty() {
        return Ok(Vec::new());
    }
    // The Works are read second, so that a copy which was made a moment ago is not taken for a leftover.
    let works = matching(kind::WORK, &names::execution_namespace(&cluster.metadata.name), "");
    let works = hub.get(&works).await?.context("the hub refuses to list its Works")?;
    let (name, why) =
        (&cluster.metadata.name, "its StatefulSet has left this cluster, and Kubernetes keeps the claims");
    let left = claims::left_behind(hub, strays, works.items()).await?;
    let left = left.iter().map(|claim| Leftover::of(name, claim, "DataKept", why));
    Ok(unaccounted(cluster, &copies, works.items()).into_iter().chain(left).collect())
}

fn matching(kind: Kind, namespace: &str, selector: &str) -> Target {
    Target { query: Some(Query::Matching(selector.into())), ..Target::hub(kind, namespace, "") }
}

async fn copies_of(member: &Api, kind: Kind, namespace: &str) -> Result<Vec<Value>> {
    // An aggregated API of the member may be down. It holds no copies that the other kinds should wait for.
    let served = member.resource(&kind).await.ok().flatten();
    if !served.is_some_and(|it| it.can_watch && (it.namespaced || namespace.is_empty())) {
        return Ok(Vec::new());
    }
    let found = member.get(&matching(kind, namespace, &format!("{}=true", label::MANAGED))).await?;
    Ok(found.unwrap_or_default().items().to_vec())
}

pub(crate) fn unaccounted(cluster: &Cluster, copies: &[Value], works: &[Value]) -> Vec<Leftover> {
    let mut is_kept = HashMap::new();
    for work in works {
        let name = work.annotation(annotation::PLACEHOLDER).unwrap_or(work.meta("name"));
        *is_kept.entry(name).or_insert(true) &= work.annotation(annotation::KEPT) == Some("true");
    }
    let leftover = |copy: &Value| {
        let (meta, key) = (Meta::of(copy), Reference::of(copy));
        // What a member's controllers make of a copy, such as a ReplicaSet, inherits its labels and annotations.
        let is_derived = meta.owner_references.iter().any(|owner| owner.controller);
        let awaits_work = meta.annotation(annotation::AWAITS_WORK) == Some(cluster.metadata.uid.as_str());
        let is_accounted = is_derived || awaits_work || meta.is_terminating();
        let named = meta.annotation(annotation::WORK_NAME).filter(|_| !is_accounted)?;
        let candidates = names::work_names(&key).into_iter().chain([named.to_owned()]);
        let (code, message) = match candidates.filter_map(|name| is_kept.get(name.as_str()).copied()).min() {
            Some(false) => return None,
            Some(true) => ("DataKept", "its app has left this cluster, and it was kept for its data"),
            None => ("NoWork", "the hub has no Work for it, as after a restore or a forced unjoin"),
        };
        Some(Leftover::of(&cluster.metadata.name, copy, code, message))
    };
    copies.iter().filter_map(leftover).collect()
}

impl Leftover {
    fn of(cluster: &str, copy: &Value, code: &str, message: &str) -> Self {
        let (meta, key) = (Meta::of(copy), Reference::of(copy));
        let remedy = Some("Delete it with `fleetwake prune` if it is not needed.".into());
        Self {
            api_version: API_VERSION.into(),
            kind: "Leftover".into(),
            metadata: Metadata {
                name: format!("{cluster}:{}", app_name(&key)),
                namespace: meta.namespace,
                creation_timestamp: meta.creation_timestamp,
                labels: meta.labels,
                ..Metadata::default()
            },
            cluster: cluster.into(),
            object: ObjectName { api_version: copy.api_version().into(), kind: key.kind, name: key.name },
            uid: meta.uid,
            reason: Finding { code: code.into(), cluster: Some(cluster.into()), message: message.into(), remedy },
        }
    }

    /// The copy, on its member.
    pub fn target(&self) -> Target {
        let ObjectName { api_version, kind, name } = &self.object;
        Target::hub(Kind::new(api_version, kind), &self.metadata.namespace, name).on(&self.cluster)
    }
}
