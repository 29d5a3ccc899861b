//! What is asked of the hub and of members alike.

use std::{fmt, time::Duration};

use fleetwake_json::{Value, json};
use fleetwake_runtime::api::{Api, Error};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};

use super::judge::Clock;

const PROBE_DEADLINE: Duration = Duration::from_secs(10);
const REVIEWS_AT_ONCE: usize = 8;

/// What a server that is ready, and accepts the credentials, says of itself.
pub struct Greeting {
    /// The UID of its `kube-system` namespace.
    pub identity: String,
    pub version: String,
    pub clock: Option<Clock>,
}

pub async fn greet(api: &Api) -> Result<Greeting, Error> {
    api.probe(PROBE_DEADLINE).await?;
    let (identity, version) = tokio::try_join!(api.cluster_id(), api.read::<Value>("/version"))?;
    let asked = Timestamp::now();
    let answer = api.fetch("/version").await?;
    let date = answer.headers().get(http::header::DATE).and_then(|it| DateTimeParser::new().parse_timestamp(it).ok());
    let clock = date.map(|told| Clock::read(asked, told, Timestamp::now()));
    Ok(Greeting { identity, version: version["gitVersion"].as_str().unwrap_or_default().to_owned(), clock })
}

/// A verb on a resource, in one namespace or with an empty one in all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Right {
    /// As kubectl takes it: `works.work.karmada.io`.
    resource: String,
    namespace: String,
    verb: &'static str,
}

impl Right {
    pub fn each(verbs: &[&'static str], resource: &str, namespace: &str) -> Vec<Self> {
        verbs.iter().map(|verb| Self { resource: resource.into(), namespace: namespace.into(), verb }).collect()
    }

    pub fn everything() -> Vec<Self> {
        Self::each(&["*"], "*.*", "")
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { resource, namespace, verb } = self;
        write!(f, "{verb} {resource}{}{namespace}", if namespace.is_empty() { "" } else { " in " })
    }
}

/// Those of these rights that the client lacks, in words.
pub async fn lacking(api: &Api, rights: impl IntoIterator<Item = Right>) -> Result<Vec<String>, Error> {
    let review = async |right: Right| {
        let (resource, group) = right.resource.split_once('.').unwrap_or((&right.resource, ""));
        let asked = json!({"verb": right.verb, "group": group, "resource": resource, "namespace": right.namespace});
        let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        let answer = api.post(path, &json!({"spec": {"resourceAttributes": asked}})).await?;
        Ok::<_, Error>((answer["status"]["allowed"] != true).then(|| right.to_string()))
    };
    let reviews: Vec<_> = stream::iter(rights).map(review).buffered(REVIEWS_AT_ONCE).try_collect().await?;
    Ok(reviews.into_iter().flatten().collect())
}

/// The items of a list, as far as its path asks for them.
pub async fn items(api: &Api, path: &str) -> Result<Vec<Value>, Error> {
    Ok(fleetwake_json::from_value(api.read::<Value>(path).await?["items"].take()).unwrap_or_default())
}

pub async fn has_nodes(api: &Api) -> Result<bool, Error> {
    Ok(!items(api, "/api/v1/nodes?limit=1").await?.is_empty())
}

pub async fn api_services(api: &Api) -> Result<Vec<Value>, Error> {
    items(api, "/apis/apiregistration.k8s.io/v1/apiservices").await
}
