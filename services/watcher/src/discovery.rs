//! The kinds that an API server serves, read once for all who wait for one, however many they are.

mod legacy;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use fleetwake_runtime::api::{Api, Error};
use fleetwake_schemas::Kind;
use http::HeaderValue;
use serde::Deserialize;
use tokio::{sync::Mutex, time::Instant};

use self::legacy::Legacy;
use crate::demand::group_kind;

/// How often it is read while a kind is awaited.
pub(crate) const DISCOVER_EVERY: Duration = Duration::from_secs(2);
/// The core group, like the server's version, changes only with an upgrade.
pub(crate) const UPGRADE_NOTICED_WITHIN: Duration = Duration::from_secs(60);

/// Aggregated discovery, which needs one request for all groups. Kubernetes serves it from 1.27 on.
const ACCEPT: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                      application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";

/// The latest readings of one API server.
#[derive(Default)]
pub(crate) struct Discovery {
    core: Latest,
    named: Latest,
}

impl Discovery {
    /// The core group, as of no longer ago than `age`.
    pub(crate) async fn core(&self, api: &Api, age: Duration) -> Result<Arc<Groups>, Error> {
        self.core.within(api, "/api", age).await
    }

    /// The same for all other groups.
    pub(crate) async fn named(&self, api: &Api, age: Duration) -> Result<Arc<Groups>, Error> {
        self.named.within(api, "/apis", age).await
    }

    /// Whether the server had no such kind to watch, no longer ago than `age`. It is no proof, see [`Api::preferred`].
    pub(crate) async fn lacks(&self, api: &Api, kind: &Kind, age: Duration) -> Result<bool, Error> {
        if kind.group().is_empty() {
            return Ok(self.core(api, UPGRADE_NOTICED_WITHIN).await?.lack(kind));
        }
        Ok(self.named(api, DISCOVER_EVERY).await?.lack(kind) && self.named(api, age).await?.lack(kind))
    }
}

type Reading = Result<Arc<Groups>, Error>;

#[derive(Default)]
struct Latest(Mutex<Readings>);

#[derive(Default)]
struct Readings {
    /// With the moment at which it was asked for.
    latest: Option<(Instant, Reading)>,
    legacy: Legacy,
    /// The last aggregated one, with the ETag by which the server can say that it still holds.
    tagged: Option<(HeaderValue, Arc<Groups>)>,
}

impl Latest {
    async fn within(&self, api: &Api, path: &str, age: Duration) -> Reading {
        let called_at = Instant::now();
        let Readings { latest, legacy, tagged } = &mut *self.0.lock().await;
        if let Some((asked_at, reading)) = &*latest
            && *asked_at + if reading.is_ok() { age } else { age.min(DISCOVER_EVERY) } >= called_at
        {
            return reading.clone();
        }
        let asked_at = Instant::now();
        let read = async {
            let known = tagged.as_ref().map(|(tag, _)| tag);
            let Some((mut document, tag)) = api.read_if_changed::<Document>(path, ACCEPT, known).await? else {
                return Ok(tagged.as_ref().map(|(_, groups)| Arc::clone(groups)).unwrap_or_default());
            };
            let tag = tag.filter(|_| !document.items.is_empty());
            document.items.extend(legacy.groups(api, path, &document.index).await?);
            let groups = Arc::new(Groups::from(document));
            *tagged = tag.map(|tag| (tag, Arc::clone(&groups)));
            Ok(groups)
        };
        let reading = read.await;
        latest.insert((asked_at, reading)).1.clone()
    }
}

/// Some of a server's API groups.
#[derive(Default)]
pub(crate) struct Groups {
    /// The plurals and kinds of each API version; `None` where its own server does not answer.
    pub versions: BTreeMap<String, Option<BTreeMap<String, String>>>,
    /// By group, the kinds that can be watched. A group whose server does not answer may have any.
    watchable: BTreeMap<String, Option<BTreeSet<String>>>,
}

impl Groups {
    /// Each kind that can be watched, in one of its versions.
    pub(crate) fn watchable_kinds(&self) -> Vec<Kind> {
        let served = self.versions.iter().filter_map(|(version, kinds)| Some((version, kinds.as_ref()?)));
        let kinds = served.flat_map(|(version, kinds)| kinds.values().map(move |kind| Kind::new(version, kind)));
        let once: BTreeMap<_, _> =
            kinds.filter(|kind| !self.lack(kind)).map(|kind| (group_kind(&kind), kind)).collect();
        once.into_values().collect()
    }

    fn lack(&self, kind: &Kind) -> bool {
        match self.watchable.get(kind.group()) {
            Some(kinds) => kinds.as_ref().is_some_and(|kinds| !kinds.contains(&*kind.kind)),
            None => !self.versions.is_empty(),
        }
    }
}

impl From<Document> for Groups {
    fn from(document: Document) -> Self {
        let mut groups = Self::default();
        for Group { metadata: Named { name: group, .. }, versions } in document.items {
            let mut watchable = Some(BTreeSet::new());
            for Version { version, freshness, resources } in versions {
                let mut kinds = BTreeMap::new();
                for Served { resource, response_kind, verbs } in resources {
                    let Some(Named { kind, .. }) = response_kind.filter(|it| !it.kind.is_empty()) else { continue };
                    if let Some(watchable) = watchable.as_mut().filter(|_| verbs.iter().any(|verb| verb == "watch")) {
                        watchable.insert(kind.clone());
                    }
                    kinds.insert(resource, kind);
                }
                let is_current = freshness != "Stale";
                watchable.take_if(|_| !is_current);
                let api_version = if group.is_empty() { version } else { format!("{group}/{version}") };
                groups.versions.insert(api_version, is_current.then_some(kinds));
            }
            groups.watchable.insert(group, watchable);
        }
        groups
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    items: Vec<Group>,
    /// The whole answer of a server without aggregated discovery.
    #[serde(flatten)]
    index: fleetwake_json::Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    metadata: Named,
    versions: Vec<Version>,
}

#[derive(Clone, Default, Deserialize)]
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

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Served {
    resource: String,
    response_kind: Option<Named>,
    verbs: Vec<String>,
}

#[cfg(test)]
mod tests {
    use fleetwake_json::json;

    use super::*;

    #[test]
    fn kind_is_lacking_only_where_discovery_can_tell() {
        let served =
            |kind: &str, verb: &str| json!({"resource": kind, "responseKind": {"kind": kind}, "verbs": [verb]});
        let document = json!({"items": [
            {"metadata": {"name": "a"}, "versions": [
                {"version": "v2", "resources": [served("Review", "create")]},
                {"version": "v1", "resources": [served("Pool", "watch")]},
            ]},
            {"metadata": {"name": "down"}, "versions": [{"version": "v1", "freshness": "Stale"}]},
        ]});
        let groups = Groups::from(Document::deserialize(&document).unwrap());
        for (api_version, kind, is_lacking) in [
            ("a/v9", "Pool", false),
            ("a/v2", "Review", true),
            ("a/v1", "Thing", true),
            ("b/v1", "Pool", true),
            ("down/v1", "Pool", false),
        ] {
            assert_eq!(groups.lack(&Kind::new(api_version, kind)), is_lacking, "{api_version} {kind}");
        }
        assert!(!Groups::default().lack(&Kind::new("b/v1", "Pool")), "an empty answer says nothing");
    }
}
