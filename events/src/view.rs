//! What a service knows of one key.

use std::collections::BTreeMap;

use fleetwake_json::Value;
use fleetwake_schemas::{Binding, Kind, Reference, Work};
use serde::Deserialize;

use crate::Target;

/// One key's objects, in the roles that the service reads. It may lag: absence from a view proves nothing.
#[derive(Clone, Debug, Default)]
pub struct View {
    pub key: Reference,
    /// For a service that decides each cluster apart: the cluster. Works and copies of others are left out.
    pub cluster: Option<String>,
    pub template: Option<Value>,
    /// By name. There is one, except for a moment after a race for a name.
    pub bindings: Vec<Binding>,
    /// By cluster, then name.
    pub works: Vec<Work>,
    /// By cluster.
    pub copies: Vec<MemberCopy>,
    /// Whether a Work was logged before this process connected. It may then come from a log restored from a backup.
    pub is_replayed: bool,
    /// Whether a copy that existed a moment ago has gone.
    pub has_lost_copy: bool,
    /// The last state of the Jobs and Pods among those copies, where their tombstones carry it.
    pub removed_copies: Vec<MemberCopy>,
    /// What live reads have found during this reconcile; `None` where the object does not exist.
    pub live: BTreeMap<Target, Option<Value>>,
    /// The writes that a server has refused during this reconcile. The runtime retries the key later.
    pub refusals: BTreeMap<Target, Refusal>,
}

/// An object on a member. It keeps its `managedFields`, apart from those of its status.
#[derive(Clone, Debug)]
pub struct MemberCopy {
    pub cluster: String,
    pub object: Value,
}

/// What is known of an object from a live read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Live<'a> {
    Unread,
    Absent,
    Present(&'a Value),
}

impl<'a> Live<'a> {
    /// The object, if it is known to exist.
    pub fn present(self) -> Option<&'a Value> {
        if let Self::Present(object) = self { Some(object) } else { None }
    }

    /// The same, but `None` until it is read.
    pub fn known(self) -> Option<Option<&'a Value>> {
        (self != Self::Unread).then(|| self.present())
    }

    /// Whether it passes the test, or has yet to be read.
    pub fn may_be(self, test: impl FnOnce(&Value) -> bool) -> bool {
        self.known().is_none_or(|found| found.is_some_and(test))
    }
}

/// An API server's refusal of a write, for a reason that sending it again at once would not cure.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    /// The HTTP status.
    pub code: u16,
    /// The server's message, without any Secret's bytes.
    pub message: String,
    pub causes: Vec<Cause>,
}

/// One entry of a refusal's `details.causes`, without its message, which quotes the request's values.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Cause {
    pub reason: String,
    pub field: String,
}

impl Cause {
    /// Kubernetes' reason for a create in a namespace that is being deleted.
    pub const NAMESPACE_TERMINATING: &str = "NamespaceTerminating";
    /// An apply does not fit the kind's schema. Kubernetes says so only in the message.
    pub const SCHEMA_MISMATCH: &str = "SchemaMismatch";
    /// The write is valid, but would exceed a ResourceQuota. Kubernetes says so only in the message.
    pub const QUOTA_EXCEEDED: &str = "QuotaExceeded";
}

impl Refusal {
    /// A refusal that names no cause.
    pub fn new(code: u16, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), causes: Vec::new() }
    }

    pub fn is_for(&self, reason: &str) -> bool {
        self.causes.iter().any(|cause| cause.reason == reason)
    }
}

impl View {
    /// The key's binding: the first that is not being deleted, or else the first.
    pub fn binding(&self) -> Option<&Binding> {
        self.bindings.iter().find(|binding| !binding.metadata.is_terminating()).or(self.bindings.first())
    }

    /// The key's Work in a cluster: the first that is not being deleted, or else the first. Placeholders are skipped.
    pub fn work_in(&self, cluster: &str) -> Option<&Work> {
        let there = self.works.iter().filter(|work| work.cluster() == cluster && !work.is_placeholder());
        there.min_by_key(|work| work.metadata.is_terminating())
    }

    /// What a live read found. A create that meets an object of the same name counts as a read of that object.
    pub fn live(&self, target: &Target) -> Live<'_> {
        match self.live.get(target) {
            None => Live::Unread,
            Some(None) => Live::Absent,
            Some(Some(object)) => Live::Present(object),
        }
    }

    /// The key's template on the hub, in this API version.
    pub fn template_target(&self, api_version: &str) -> Target {
        Target::hub(Kind::new(api_version, &self.key.kind), &self.key.namespace, &self.key.name)
    }
}
