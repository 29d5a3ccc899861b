//! From a kind to its URL.

use std::{collections::HashMap, fmt::Write as _};

use fleetwake_schemas::Kind;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList};
use parking_lot::Mutex;

use super::{Api, Error};

/// How a server serves one kind.
#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    pub kind: Kind,
    pub plural: String,
    pub namespaced: bool,
    pub has_status: bool,
    pub can_watch: bool,
}

/// The kinds found so far. A kind that was not found is asked for again, so kinds installed later are noticed.
#[derive(Default)]
pub(super) struct Catalog(Mutex<HashMap<Kind, Resource>>);

impl Catalog {
    pub(super) fn forget(&self, kind: &Kind) {
        self.0.lock().remove(kind);
    }
}

impl Api {
    /// How the server serves this kind in this version, if it does.
    pub async fn resource(&self, kind: &Kind) -> Result<Option<Resource>, Error> {
        if let Some(known) = self.catalog.0.lock().get(kind) {
            return Ok(Some(known.clone()));
        }
        let Some(list) = self.discover::<APIResourceList>(&root(kind)).await? else { return Ok(None) };
        let mut catalog = self.catalog.0.lock();
        for served in list.resources.iter().filter(|served| !served.name.contains('/')) {
            let status = format!("{}/status", served.name);
            let resource = Resource {
                kind: Kind::new(&kind.api_version, &served.kind),
                plural: served.name.clone(),
                namespaced: served.namespaced,
                has_status: list.resources.iter().any(|other| other.name == status),
                can_watch: served.verbs.iter().any(|verb| verb == "watch"),
            };
            catalog.insert(resource.kind.clone(), resource);
        }
        Ok(catalog.get(kind).cloned())
    }

    /// The same, asked afresh.
    pub async fn rediscover(&self, kind: &Kind) -> Result<Option<Resource>, Error> {
        self.catalog.forget(kind);
        self.resource(kind).await
    }

    /// How the server serves this kind in the version that it prefers, if in any.
    pub async fn preferred(&self, kind: &Kind) -> Result<Option<Resource>, Error> {
        if kind.group().is_empty() {
            return self.resource(&Kind::new("v1", &kind.kind)).await;
        }
        let Some(group) = self.discover::<APIGroup>(&format!("/apis/{}", escape(kind.group()))).await? else {
            return Ok(None);
        };
        for version in group.preferred_version.iter().chain(&group.versions) {
            if let Some(resource) = self.rediscover(&Kind::new(&version.group_version, &kind.kind)).await? {
                return Ok(Some(resource));
            }
        }
        Ok(None)
    }

    async fn discover<T: serde::de::DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Error> {
        match self.read(path).await {
            // Only an API server's 404 means "not served". A proxy in front of a dead one may answer 404 to everything.
            Err(Error::Refused { code: 404, .. } | Error::Missing(_)) => {
                self.read::<APIResourceList>("/api/v1").await.map(|_| None)
            }
            answer => answer.map(Some),
        }
    }
}

impl Resource {
    /// The path of its objects in one namespace, or with an empty one in all.
    pub(super) fn collection_path(&self, namespace: &str) -> String {
        let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{}", escape(namespace)) };
        format!("{}{scope}/{}", root(&self.kind), self.plural)
    }

    pub(super) fn object_path(&self, namespace: &str, name: &str) -> Result<String, Error> {
        let problem = match (self.namespaced, namespace.is_empty()) {
            _ if ["", ".", ".."].contains(&name) || name.contains('/') => "needs a valid name",
            (true, true) => "needs a namespace",
            (false, false) => "cannot be in a namespace",
            _ => return Ok(format!("{}/{}", self.collection_path(namespace), escape(name))),
        };
        Err(Error::refused(400, format!("a {} {problem}", self.kind.kind)))
    }
}

fn root(kind: &Kind) -> String {
    match kind.group() {
        "" => format!("/api/{}", escape(kind.version())),
        group => format!("/apis/{}/{}", escape(group), escape(kind.version())),
    }
}

/// Keeps users' text one segment of a path, or one value of a query.
pub(super) fn escape(text: &str) -> String {
    let only_dots = text.bytes().all(|byte| byte == b'.');
    text.bytes().fold(String::with_capacity(text.len()), |mut escaped, byte| {
        if byte.is_ascii_alphanumeric() || (b"-_.~".contains(&byte) && !only_dots) {
            escaped.push(byte.into());
        } else {
            let _ = write!(escaped, "%{byte:02X}");
        }
        escaped
    })
}
