//! Asking a server what it would make of a user's write.

use fleetwake_events::{Action, Target};
use http::{Method, header};
use serde_json::Value;

use super::{Api, DEADLINE, Error, JSON, discovery::escape, yaml_safe_json};

impl Api {
    /// The object as it would be after a create, a merge patch or a forced apply by `manager`. Nothing is stored.
    ///
    /// An error holds the server's own words, which may quote the object.
    pub async fn rehearse(&self, target: &Target, action: &Action, manager: &str) -> Result<Value, Error> {
        let resource = self.resource(&target.kind).await?.ok_or_else(|| Error::not_served(&target.kind))?;
        let object = resource.object_path(&target.namespace, &target.name)?;
        let (method, path, media) = match action {
            Action::Create(_) => (Method::POST, format!("{}?", resource.collection_path(&target.namespace)), JSON),
            Action::Apply(_) => (Method::PATCH, format!("{object}?force=true&"), "application/apply-patch+yaml"),
            _ => (Method::PATCH, format!("{object}?"), "application/merge-patch+json"),
        };
        let path = format!("{path}dryRun=All&fieldManager={}", escape(manager));
        let body = yaml_safe_json(action.body()).into_bytes();
        self.parse(&self.exchange(method, &path, (header::CONTENT_TYPE, media), body, DEADLINE).await?)
    }
}
