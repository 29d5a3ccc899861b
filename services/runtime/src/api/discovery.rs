//! From a kind to its URL.

use std::collections::HashMap;

use fleetwake_events::{Action, Target};
use fleetwake_json::Value;
use fleetwake_schemas::{Kind, json::Untyped};
use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIGroupList, APIResource, APIResourceList};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Api, DEADLINE, Error, JSON};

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
pub(super) struct Catalog {
    served: Mutex<HashMap<Kind, Resource>>,
    /// By group and kind. They name CRDs, and so are kept when discovery has forgotten them.
    plurals: Mutex<HashMap<(String, String), String>>,
}

impl Catalog {
    pub(super) fn forget(&self, kind: &Kind) {
        if let Some(resource) = self.served.lock().remove(kind) {
            self.plurals.lock().insert((kind.group().to_owned(), kind.kind.to_string()), resource.plural);
        }
    }

    /// Takes in the kinds of one API version, and returns `kind` if it is among them.
    fn learn(&self, kind: &Kind, list: &APIResourceList) -> Option<Resource> {
        let mut catalog = self.served.lock();
        for served in list.resources.iter().filter(|served| !served.name.contains('/')) {
            let resource = Resource::of(&kind.api_version, served, list);
            catalog.insert(resource.kind.clone(), resource);
        }
        catalog.get(kind).cloned()
    }

    /// The plural that the kind had here, or else the usual one.
    fn plural(&self, kind: &Kind) -> String {
        let known = self.plurals.lock().get(&(kind.group().to_owned(), kind.kind.to_string())).cloned();
        let usual = || kube::core::ApiResource::from_gvk(&kube::core::GroupVersionKind::gvk("", "", &kind.kind)).plural;
        known.unwrap_or_else(usual)
    }
}

impl Api {
    /// How the server serves this kind in this version, if it does.
    pub async fn resource(&self, kind: &Kind) -> Result<Option<Resource>, Error> {
        if let Some(known) = self.catalog.served.lock().get(kind) {
            return Ok(Some(known.clone()));
        }
        let Some(list) = self.discover::<APIResourceList>(&root(kind)).await? else { return Ok(None) };
        Ok(self.catalog.learn(kind, &list))
    }

    /// The same, asked afresh.
    pub async fn rediscover(&self, kind: &Kind) -> Result<Option<Resource>, Error> {
        self.catalog.forget(kind);
        self.resource(kind).await
    }

    /// Like [`resource`](Self::resource), where a kind that is not served is a refusal.
    pub(crate) async fn served(&self, kind: &Kind) -> Result<Resource, Error> {
        self.resource(kind).await?.ok_or_else(|| Error::refused(404, format!("the cluster does not serve {kind}")))
    }

    /// How the server serves this kind in the version that it prefers. `None` only when it is sure to serve none.
    pub async fn preferred(&self, kind: &Kind) -> Result<Option<Resource>, Error> {
        if kind.group().is_empty() {
            return self.resource(&Kind::new("v1", &kind.kind)).await;
        }
        let group = self.discover::<APIGroup>(&format!("/apis/{}", escape(kind.group()))).await?.unwrap_or_default();
        let mut without = Vec::new();
        for version in group.preferred_version.iter().chain(&group.versions).map(|it| it.group_version.as_str()) {
            if without.contains(&version) {
                continue;
            }
            let candidate = Kind::new(version, &kind.kind);
            self.catalog.forget(&candidate);
            let Some(list) = self.discover(&root(&candidate)).await? else { continue };
            match self.catalog.learn(&candidate, &list) {
                Some(resource) => return Ok(Some(resource)),
                None => without.push(version),
            }
        }
        self.confirm_unserved(kind, &without).await.map(|()| None)
    }

    /// How the server serves this kind in each version of its group, the preferred one first.
    pub async fn versions(&self, kind: &Kind) -> Result<Vec<Resource>, Error> {
        let group = self.discover::<APIGroup>(&format!("/apis/{}", escape(kind.group()))).await?.unwrap_or_default();
        let mut found = Vec::new();
        for version in group.versions {
            found.extend(self.resource(&Kind::new(&version.group_version, &kind.kind)).await?);
        }
        Ok(found)
    }

    /// A server that is starting answers 404 for custom kinds until it has filled its discovery, and only `/readyz`
    /// waits for that. Behind a load balancer another server may answer, so the stored objects are asked too: `/apis`
    /// is made from the APIServices. `without` are the versions that are known to lack the kind.
    async fn confirm_unserved(&self, kind: &Kind, without: &[&str]) -> Result<(), Error> {
        let unsure = || Error::Unreachable(format!("{} has {kind} but does not serve it yet", self.address));
        match self.probe(DEADLINE).await {
            // The checks below still work for a caller who may not read `/readyz`.
            Ok(()) | Err(Error::Refused { code: 403 | 404, .. }) => {}
            Err(error) => return Err(error),
        }
        let groups = self.read::<APIGroupList>("/apis").await?.groups;
        let mut versions = groups.iter().filter(|group| group.name == kind.group()).flat_map(|group| &group.versions);
        if versions.any(|version| !without.contains(&version.group_version.as_str())) {
            return Err(unsure());
        }
        match self.read::<Value>(&definition_path(&self.catalog.plural(kind), kind)).await {
            Ok(definition) if serves(&definition, kind) => Err(unsure()),
            Ok(_) | Err(Error::Missing(_) | Error::Refused { code: 400 | 403, .. }) => Ok(()),
            Err(error) => Err(error),
        }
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
    /// One entry of the `list` of an API version's resources.
    pub(super) fn of(api_version: &str, served: &APIResource, list: &APIResourceList) -> Self {
        let status = format!("{}/status", served.name);
        Self {
            kind: Kind::new(api_version, &served.kind),
            plural: served.name.clone(),
            namespaced: served.namespaced,
            has_status: list.resources.iter().any(|other| other.name == status),
            can_watch: served.verbs.iter().any(|verb| verb == "watch"),
        }
    }

    /// The path of its objects in one namespace, or with an empty one in all.
    pub(super) fn collection_path(&self, namespace: &str) -> String {
        let is_scoped = self.namespaced && !namespace.is_empty();
        let scope = if is_scoped { format!("/namespaces/{}", escape(namespace)) } else { String::new() };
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

    /// The method, the URL up to its next parameter, and the media type of a write. `kube::core::Request` cannot ask
    /// for `fieldValidation` in a create, and serializes an apply as JSON that the server may misread as YAML.
    pub(super) fn request_for(
        &self,
        target: &Target,
        action: &Action,
    ) -> Result<(Method, String, &'static str), Error> {
        let (object, merge) = (self.object_path(&target.namespace, &target.name)?, "application/merge-patch+json");
        Ok(match action {
            Action::Create(_) => (Method::POST, format!("{}?", self.collection_path(&target.namespace)), JSON),
            Action::Patch(_) => (Method::PATCH, format!("{object}?"), merge),
            Action::PatchStatus(_) => (Method::PATCH, format!("{object}/status?"), merge),
            Action::Apply(_) => (Method::PATCH, format!("{object}?force=true&"), "application/apply-patch+yaml"),
            Action::Delete(_) => (Method::DELETE, format!("{object}?"), JSON),
        })
    }
}

/// Whether a CRD has the kind served in some version.
fn serves(definition: &Value, kind: &Kind) -> bool {
    let is_established = |it: &Value| it["type"] == "Established" && it["status"] == "True";
    definition["spec"]["names"]["kind"] == *kind.kind
        && definition["spec"]["versions"].items().iter().any(|version| version["served"] == true)
        && definition["status"]["conditions"].items().iter().any(is_established)
}

/// The path of the CRD of a kind with this plural.
pub(super) fn definition_path(plural: &str, kind: &Kind) -> String {
    let name = escape(&format!("{plural}.{}", kind.group()));
    format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}")
}

fn root(kind: &Kind) -> String {
    match kind.group() {
        "" => format!("/api/{}", escape(kind.version())),
        group => format!("/apis/{}/{}", escape(group), escape(kind.version())),
    }
}

/// Keeps users' text one segment of a path, or one value of a query.
pub fn escape(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    let only_dots = text.bytes().all(|byte| byte == b'.');
    utf8_percent_encode(text, if only_dots { NON_ALPHANUMERIC } else { RESERVED }).to_string()
}
