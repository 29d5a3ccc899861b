//! What a caller may see. The hub answers every question, through SubjectAccessReviews.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use fleetwake_json::json;
use fleetwake_runtime::api::Api;
use fleetwake_schemas::{Kind, Reference};
use futures::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde::Serialize;
use tokio::time::Instant;

use crate::failure::Failure;

/// How long an answer of the hub is used, as in Kubernetes' own aggregated servers.
const ANSWER_LIFE: Duration = Duration::from_secs(10);
const REVIEWS_AT_ONCE: usize = 16;
/// The most objects of several namespaces that are asked about by name, for a role with `resourceNames`.
const MOST_NAMED_REVIEWS: usize = 200;

/// A user, as the hub has authenticated them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Caller {
    pub user: String,
    groups: Vec<String>,
    extra: BTreeMap<String, Vec<String>>,
}

impl Caller {
    /// Reads the headers that the hub sets. Only the hub gets through the TLS handshake.
    pub fn of(headers: &HeaderMap) -> Result<Self, Failure> {
        let mut caller = Self::default();
        for (name, value) in headers {
            let value = String::from_utf8_lossy(value.as_bytes()).into_owned();
            match (name.as_str(), name.as_str().strip_prefix("x-remote-extra-")) {
                ("x-remote-user", _) => caller.user = value,
                ("x-remote-group", _) => caller.groups.push(value),
                (_, Some(key)) => {
                    caller.extra.entry(percent_decode_str(key).decode_utf8_lossy().into()).or_default().push(value)
                }
                _ => {}
            }
        }
        let anonymous = || Failure::new(StatusCode::UNAUTHORIZED, "the hub has named no user");
        Some(caller).filter(|caller| !caller.user.is_empty()).ok_or_else(anonymous)
    }
}

/// One right. An empty namespace or name stands for all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Right {
    pub verb: &'static str,
    pub group: String,
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
}

impl Right {
    /// `resource` may name a subresource, as in `pods/log`.
    pub fn new(verb: &'static str, group: &str, resource: &str, namespace: &str) -> Self {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let [group, resource, subresource, namespace] = [group, resource, subresource, namespace].map(String::from);
        Self { verb, group, resource, subresource, namespace, name: String::new() }
    }
}

/// The templates, among those that were asked about, that a caller may get.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sight {
    pub is_unrestricted: bool,
    /// By kind and then group: the namespaces, where an empty one stands for all.
    kinds: HashMap<String, HashMap<String, HashSet<String>>>,
    objects: HashSet<Reference>,
}

impl Sight {
    pub fn unrestricted() -> Self {
        Self { is_unrestricted: true, ..Self::default() }
    }

    pub fn sees(&self, key: &Reference) -> bool {
        let namespaces = || self.kinds.get(&key.kind)?.get(&key.group);
        self.is_unrestricted
            || namespaces().is_some_and(|allowed| allowed.contains("") || allowed.contains(&key.namespace))
            || self.objects.contains(key)
    }

    pub fn allow(&mut self, group: &str, kind: &str, namespace: &str) {
        self.kinds.entry(kind.into()).or_default().entry(group.into()).or_default().insert(namespace.into());
    }
}

/// What the hub has lately answered. It is forgotten all at once, which also bounds its size.
struct Answers {
    since: Instant,
    rights: HashMap<(Arc<Caller>, Right), bool>,
    plurals: HashMap<(String, String), String>,
}

pub(crate) struct Authorizer {
    hub: Api,
    answers: Mutex<Answers>,
}

impl Authorizer {
    pub fn new(hub: Api) -> Self {
        Self {
            hub,
            answers: Mutex::new(Answers { since: Instant::now(), rights: HashMap::new(), plurals: HashMap::new() }),
        }
    }

    pub async fn allows(&self, caller: &Arc<Caller>, right: Right) -> Result<bool, Failure> {
        let question = (Arc::clone(caller), right);
        if let Some(known) = self.recall(|answers| answers.rights.get(&question).copied()) {
            return Ok(known);
        }
        let mut spec = json!(**caller);
        spec["resourceAttributes"] = json!(question.1);
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
        let answer = self.hub.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review).await;
        let answer = answer.map_err(|error| Failure::unavailable(format!("cannot check your rights: {error}")))?;
        let is_allowed = answer["status"]["allowed"] == true;
        self.recall(|answers| answers.rights.insert(question, is_allowed));
        Ok(is_allowed)
    }

    /// Refuses in Kubernetes' words, which depend on nothing but the request.
    pub async fn demand(&self, caller: &Arc<Caller>, right: Right) -> Result<(), Failure> {
        if self.allows(caller, right.clone()).await? {
            return Ok(());
        }
        let Right { verb, group, resource, subresource, namespace, .. } = right;
        let resource = if subresource.is_empty() { resource } else { format!("{resource}/{subresource}") };
        let scope = if namespace.is_empty() {
            "at the cluster scope".into()
        } else {
            format!("in the namespace {namespace:?}")
        };
        let message = format!(
            "forbidden: User {:?} cannot {verb} resource {resource:?} in API group {group:?} {scope}",
            caller.user
        );
        Err(Failure::new(StatusCode::FORBIDDEN, message))
    }

    /// The right to get one object of the hub.
    pub async fn right_to_get(&self, key: &Reference) -> Right {
        // Kubernetes judges a request for a Namespace as one within it.
        let namespace = if key.is_namespace() { &key.name } else { &key.namespace };
        let plural = self.plural(&key.group, &key.kind).await;
        Right { name: key.name.clone(), ..Right::new("get", &key.group, &plural, namespace) }
    }

    pub async fn sees_everything(&self, caller: &Arc<Caller>) -> Result<bool, Failure> {
        self.allows(caller, Right::new("get", "*", "*", "")).await
    }

    /// Asks about these templates: for each kind in all namespaces, then in each namespace, and last by name.
    pub async fn sight<'a>(&self, caller: &Arc<Caller>, keys: Vec<&'a Reference>) -> Result<Sight, Failure> {
        let mut sight = Sight { is_unrestricted: self.sees_everything(caller).await?, ..Sight::default() };
        if sight.is_unrestricted {
            return Ok(sight);
        }
        let mut hidden = keys;
        for is_by_namespace in [false, true] {
            let scope =
                |key: &'a Reference| (&key.group, &key.kind, if is_by_namespace { key.namespace.as_str() } else { "" });
            // Many keys share few scopes, and `collect` would sort them all.
            let mut scopes = BTreeSet::new();
            scopes.extend(hidden.iter().copied().map(scope));
            let mut rights = Vec::new();
            for (group, kind, namespace) in &scopes {
                rights.push(Right::new("get", group, &self.plural(group, kind).await, namespace));
            }
            for ((group, kind, namespace), is_allowed) in scopes.into_iter().zip(self.review(caller, rights).await?) {
                is_allowed.then(|| sight.allow(group, kind, namespace));
            }
            hidden.retain(|key| !sight.sees(key));
        }
        if hidden.iter().any(|key| key.namespace != hidden[0].namespace) {
            hidden.truncate(MOST_NAMED_REVIEWS);
        }
        let hidden = BTreeSet::from_iter(hidden);
        let mut rights = Vec::new();
        for key in &hidden {
            rights.push(self.right_to_get(key).await);
        }
        let answers = hidden.into_iter().zip(self.review(caller, rights).await?);
        sight.objects.extend(answers.filter(|(_, is_allowed)| *is_allowed).map(|(key, _)| key.clone()));
        Ok(sight)
    }

    async fn review(&self, caller: &Arc<Caller>, rights: Vec<Right>) -> Result<Vec<bool>, Failure> {
        stream::iter(rights).map(|right| self.allows(caller, right)).buffered(REVIEWS_AT_ONCE).try_collect().await
    }

    /// For a kind that the hub does not serve it is `*`, so that only a wildcard rule shows what is left of it.
    async fn plural(&self, group: &str, kind: &str) -> String {
        let question = (group.to_owned(), kind.to_owned());
        if let Some(known) = self.recall(|answers| answers.plurals.get(&question).cloned()) {
            return known;
        }
        // One broken API group must neither fail every list nor be named to a caller who may not see it.
        let served = self.hub.preferred(&any_version(group, kind)).await.ok().flatten();
        let plural = served.map_or_else(|| "*".to_owned(), |resource| resource.plural);
        self.recall(|answers| answers.plurals.insert(question, plural.clone()));
        plural
    }

    fn recall<T>(&self, visit: impl FnOnce(&mut Answers) -> T) -> T {
        let mut answers = self.answers.lock();
        if answers.since.elapsed() > ANSWER_LIFE {
            *answers = Answers { since: Instant::now(), rights: HashMap::new(), plurals: HashMap::new() };
        }
        visit(&mut answers)
    }
}

/// A kind for [`Api::preferred`], which ignores the version.
pub(crate) fn any_version(group: &str, kind: &str) -> Kind {
    Kind::new(format!("{group}/v1").trim_start_matches('/'), kind)
}
