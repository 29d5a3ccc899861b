//! Objects as kubectl names them: `deploy/web`, `deployment web`, `deployments.apps/web`.

use anyhow::{Context, Result, bail};
use fleetwake_events::{Address, Target, envelope::Header};
use fleetwake_json::Value;
use fleetwake_planner::{closest, printable};
use fleetwake_runtime::api::{Api, VIEW_GROUP};
use fleetwake_schemas::{Kind, json::Untyped, kind, names};
use futures::future::join_all;

use crate::connection::HubArgs;

#[derive(clap::Args)]
pub struct ObjectArgs {
    /// The object, as kubectl names it: deploy/web, deployments.apps/web, or a kind followed by a name
    #[arg(value_name = "KIND/NAME")]
    object: String,
    /// The name, if it is not joined to the kind
    name: Option<String>,
    /// The object's namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
}

/// An object as the user has spelt it.
#[derive(Debug, PartialEq)]
pub struct Spelling {
    /// A kind, plural or short name, in lower case.
    resource: String,
    /// Nothing, the start of a group, or `version.group`.
    qualifier: String,
    pub namespace: String,
    pub name: String,
}

impl ObjectArgs {
    /// An object that was named as `KIND/NAME`.
    pub fn of(object: &str) -> Self {
        Self { object: object.into(), name: None, namespace: None }
    }

    /// The hub, and the object on it.
    pub async fn locate(&self, hub: &HubArgs) -> Result<(Api, Target)> {
        let config = hub.config().await?;
        let (spelling, hub) = (self.spelling(&config.default_namespace)?, Api::new(config)?);
        let target = spelling.on_hub(&hub).await?;
        Ok((hub, target))
    }

    /// Checks the arguments. `usual_namespace` is the context's.
    pub fn spelling(&self, usual_namespace: &str) -> Result<Spelling> {
        let (kind, name) = match (self.object.split_once('/'), &self.name) {
            (Some(parts), None) => parts,
            (None, Some(name)) => (self.object.as_str(), name.as_str()),
            _ => ("", ""),
        };
        if kind.is_empty() || name.is_empty() || name.contains('/') {
            bail!("name one object, as in `deploy/web -n shop` or `deployment web -n shop`");
        }
        let namespace = self.namespace.as_deref().filter(|named| !named.is_empty()).unwrap_or(usual_namespace);
        if !names::is_dns_label(namespace) {
            bail!("{namespace:?} cannot be the name of a namespace");
        }
        let kind = kind.to_lowercase();
        let (resource, qualifier) = kind.split_once('.').unwrap_or((&kind, ""));
        Ok(Spelling {
            resource: resource.to_owned(),
            qualifier: qualifier.to_owned(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        })
    }
}

impl Spelling {
    /// The object on the hub, which need not exist. A binding or a Work stands for its template.
    pub async fn on_hub(&self, hub: &Api) -> Result<Target> {
        let target = self.discover(hub).await?;
        let derived = [kind::RESOURCE_BINDING, kind::CLUSTER_RESOURCE_BINDING, kind::WORK];
        if derived.contains(&target.kind)
            && let Some(object) = hub.get(&target).await?
            && let Some(Address { key, .. }) = Address::of(None, &object).filter(|at| at.key != target.identity())
        {
            let spec = &object["spec"];
            let template = spec.get("resource").unwrap_or(&spec["workload"]["manifests"][0]);
            return Ok(Target::hub(Kind::new(template.api_version(), &key.kind), &key.namespace, &key.name));
        }
        Ok(target)
    }

    /// As in kubectl, the first match in the server's order of groups wins, and a full name beats a short one.
    pub async fn discover(&self, hub: &Api) -> Result<Target> {
        let groups: Value = hub.read("/apis").await.context("cannot ask the hub for its kinds")?;
        let versions = groups["groups"].items().iter().filter(|group| group["name"] != VIEW_GROUP).flat_map(|group| {
            let others = group["versions"].items().iter().filter(|version| **version != group["preferredVersion"]);
            [&group["preferredVersion"]].into_iter().chain(others).filter_map(|it| it["groupVersion"].as_str())
        });
        let versions = ["v1"].into_iter().chain(versions).filter(|version| self.allows(&Kind::new(version, "")));
        // One aggregated API that is down must not hide the others.
        let lists = join_all(versions.map(async |version| {
            let path = if version == "v1" { "/api/v1".to_owned() } else { format!("/apis/{version}") };
            (version, hub.read::<Value>(&path).await.unwrap_or_default())
        }))
        .await;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let served =
            lists.iter().flat_map(|(version, list)| list["resources"].items().iter().map(move |it| (version, it)));
        let served: Vec<_> = served.filter(|(_, resource)| !text(&resource["name"]).contains('/')).collect();
        let is_typed = |name: &Value| text(name).eq_ignore_ascii_case(&self.resource);
        let by_name =
            served.iter().find(|(_, it)| ["name", "singularName", "kind"].iter().any(|key| is_typed(&it[key])));
        let found = by_name.or_else(|| served.iter().find(|(_, it)| it["shortNames"].items().iter().any(is_typed)));
        let Some((version, resource)) = found else {
            let guess = closest(&self.resource, served.iter().filter_map(|(_, it)| it["kind"].as_str()));
            let hint = guess.map(|kind| format!("; did you mean {}?", printable(kind))).unwrap_or_default();
            let typed = format!("{}.{}", self.resource, self.qualifier);
            bail!("the hub has no kind called {:?}{hint}", typed.trim_end_matches('.'));
        };
        let namespace = if resource["namespaced"] == true { &self.namespace } else { "" };
        Ok(Target::hub(Kind::new(version, &text(&resource["kind"])), namespace, &self.name))
    }

    /// Whether an event is of this object, judged without a server: by its kind, or by the usual plural of that.
    pub fn describes(&self, header: &Header) -> bool {
        self.names(&header.object_kind())
    }

    /// The same for a kind.
    pub fn names(&self, of: &Kind) -> bool {
        let kind = of.kind.to_lowercase();
        let plurals = [format!("{kind}s"), format!("{kind}es"), format!("{}ies", kind.trim_end_matches('y'))];
        (kind == self.resource || plurals.contains(&self.resource)) && self.allows(of)
    }

    fn allows(&self, kind: &Kind) -> bool {
        let versioned = format!("{}.{}", kind.version(), kind.group());
        format!("{}.", kind.group()).starts_with(&format!("{}.", self.qualifier))
            || ["", &versioned, versioned.trim_end_matches('.')].contains(&self.qualifier.as_str())
    }
}

#[cfg(test)]
mod tests {
    use fleetwake_events::Event;
    use fleetwake_json::json;

    use super::*;

    fn spelt(object: &str, name: Option<&str>) -> Result<Spelling> {
        ObjectArgs { object: object.to_owned(), name: name.map(str::to_owned), namespace: None }.spelling("shop")
    }

    #[test]
    fn kind_is_recognised_without_a_server_in_each_of_its_long_spellings() {
        let object = json!({"apiVersion": "net.example.com/v2", "kind": "Proxy", "metadata": {"name": "a"}});
        let header = Event::in_memory(&object, None, jiff::Timestamp::UNIX_EPOCH).header;
        for kind in ["Proxy", "proxies", "proxy.net", "proxies.net.example.com", "proxies.v2.net.example.com"] {
            assert!(spelt(kind, Some("a")).unwrap().describes(&header), "{kind}");
        }
        for kind in ["prox", "proxy.ne", "proxies.apps", "proxies.v1.net.example.com"] {
            assert!(!spelt(kind, Some("a")).unwrap().describes(&header), "{kind}");
        }
    }

    #[test]
    fn exactly_one_object_must_be_named() {
        assert_eq!(spelt("deploy/web", None).unwrap(), spelt("Deploy", Some("web")).unwrap());
        for (object, name) in [("web", None), ("deploy/", None), ("deploy/shop/web", None), ("deploy/a", Some("b"))] {
            assert!(spelt(object, name).is_err(), "{object}");
        }
    }
}
