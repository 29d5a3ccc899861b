//! A request's path and parameters.

use std::{collections::HashMap, str::FromStr};

use fleetwake_json::Value;
use fleetwake_schemas::names;
use http::Uri;
use percent_encoding::percent_decode_str;

use crate::{
    apps::{Filter, Paging},
    failure::Failure,
    model::{ROOT, State},
    moment::Moment,
    selector,
};

const USUAL_PAGE: usize = 500;
const LARGEST_PAGE: usize = 5000;

/// What a request asks for, split as Kubernetes does it. What the path leaves out is empty.
#[derive(Debug, Default)]
pub(super) struct Params {
    pub is_watch: bool,
    pub namespace: String,
    pub resource: String,
    pub name: String,
    pub subresource: String,
    query: HashMap<String, String>,
}

impl Params {
    pub fn of(uri: &Uri) -> Result<Self, Failure> {
        let unknown = || Failure::not_found("the API has no such path");
        let path = uri.path().strip_prefix(ROOT).and_then(|path| path.strip_prefix('/')).ok_or_else(unknown)?;
        let (is_watch, path) = path.strip_prefix("watch/").map_or((false, path), |path| (true, path));
        let (namespace, path) = match path.strip_prefix("namespaces/").and_then(|path| path.split_once('/')) {
            Some((namespace, _)) if !names::is_dns_label(namespace) => return Err(unknown()),
            scoped => scoped.unwrap_or(("", path)),
        };
        let mut parts = path.splitn(3, '/').map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned());
        let [resource, name, subresource] = std::array::from_fn(|_| parts.next().unwrap_or_default());
        let query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        let mut params = Self { is_watch, namespace: namespace.into(), resource, name, subresource, query };
        params.is_watch |= params.name.is_empty() && params.flag("watch")?;
        if params.text("fieldSelector").is_some() {
            return Err(Failure::bad_request("field selectors are not supported"));
        }
        Ok(params)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, Failure> {
        let parsed = self.text(name).map(str::parse).transpose();
        parsed.map_err(|_| Failure::bad_request(format!("{name} must be a number of 0 or more")))
    }

    pub fn flag(&self, name: &str) -> Result<bool, Failure> {
        match self.text(name) {
            None | Some("false" | "0") => Ok(false),
            Some("true" | "1") => Ok(true),
            _ => Err(Failure::bad_request(format!("{name} must be true or false"))),
        }
    }

    pub fn moment(&self, name: &str) -> Result<Option<Moment>, Failure> {
        self.text(name).map(Moment::parse).transpose().map_err(|error| Failure::bad_request(format!("{name}: {error}")))
    }

    pub fn filter(&self) -> Result<Filter, Failure> {
        let state = |name: &str| {
            fleetwake_json::from_value::<State>(Value::from(name))
                .map_err(|_| Failure::bad_request(format!("{name:?} is no state")))
        };
        Ok(Filter {
            namespace: self.namespace.clone(),
            cluster: self.text("cluster").map(Into::into),
            labels: selector::parse(self.text("labelSelector").unwrap_or_default())?,
            search: self.text("search").unwrap_or_default().to_lowercase(),
            states: self
                .text("state")
                .into_iter()
                .flat_map(|list| list.split(','))
                .map(state)
                .collect::<Result<_, _>>()?,
        })
    }

    pub fn paging(&self) -> Result<Paging, Failure> {
        let is_worst_first = match self.text("order") {
            None | Some("name") => false,
            Some("state") => true,
            _ => return Err(Failure::bad_request("order must be name or state")),
        };
        let limit = self.number("limit")?.filter(|limit| *limit > 0).unwrap_or(USUAL_PAGE).min(LARGEST_PAGE);
        Ok(Paging { limit, after: self.text("continue").map(Into::into), is_worst_first })
    }
}
