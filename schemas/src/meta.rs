//! What every Kubernetes object has.

use std::collections::BTreeMap;

use fleetwake_json::Value;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Reference;

/// Labels or annotations.
pub type Strings = BTreeMap<String, String>;

api_struct! {
    /// Object metadata.
    Meta {
        optional {
            name: String,
            namespace: String,
            uid: String,
            resource_version: String,
            generation: i64,
            creation_timestamp: Option<Time>,
            deletion_timestamp: Option<Time>,
            labels: Strings,
            annotations: Strings,
            finalizers: Vec<String>,
            owner_references: Vec<OwnerReference>,
        }
    }

    /// The object whose deletion takes this one along.
    OwnerReference {
        required {
            api_version: String,
            kind: String,
            name: String,
        }
        optional {
            uid: String,
            controller: bool,
            block_owner_deletion: bool,
        }
    }
}

impl OwnerReference {
    /// Whether it names this object of the same namespace, under any UID.
    pub fn names(&self, object: &Reference) -> bool {
        self.name == object.name && self.kind == object.kind && crate::kind::group_of(&self.api_version) == object.group
    }
}

impl Meta {
    /// Reads the metadata of an untyped object. Metadata that is not valid reads as empty.
    pub fn of(object: &Value) -> Self {
        Self::deserialize(&object["metadata"]).unwrap_or_default()
    }

    /// Metadata with only a name. `namespace` is empty for a cluster-scoped object.
    pub fn named(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned(), ..Self::default() }
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    /// Whether an annotation has the value `true`.
    pub fn is_set(&self, key: &str) -> bool {
        self.annotation(key) == Some("true")
    }

    /// An annotation that holds JSON. One that is garbled reads as absent.
    pub fn parsed<T: serde::de::DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.annotation(key)?).ok()
    }

    /// Sets an annotation, or with `None` removes it.
    pub fn annotate(&mut self, key: &str, value: Option<impl Into<String>>) {
        match value {
            Some(value) => self.annotations.insert(key.to_owned(), value.into()),
            None => self.annotations.remove(key),
        };
    }

    /// Whether the object has been deleted and waits for finalizers.
    pub fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|held| held == finalizer)
    }

    pub fn set_finalizer(&mut self, finalizer: &str, wanted: bool) {
        if !wanted {
            self.finalizers.retain(|held| held != finalizer);
        } else if !self.has_finalizer(finalizer) {
            self.finalizers.push(finalizer.to_owned());
        }
    }
}

/// An API object with a typed spec and status.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[serde(bound(
    serialize = "Spec: Serialize, Status: Serialize + Default + PartialEq",
    deserialize = "Spec: Deserialize<'de>, Status: Deserialize<'de> + Default"
))]
pub struct Object<Spec, Status> {
    pub api_version: String,
    pub kind: String,
    pub metadata: Meta,
    pub spec: Spec,
    #[serde(default, skip_serializing_if = "crate::model::is_empty", deserialize_with = "crate::model::null_as_empty")]
    pub status: Status,
}

impl<Spec, Status: Default> Object<Spec, Status> {
    pub fn new(kind: &crate::Kind, metadata: Meta, spec: Spec) -> Self {
        let (api_version, kind) = (kind.api_version.to_string(), kind.kind.to_string());
        Self { api_version, kind, metadata, spec, status: Status::default() }
    }
}

/// A moment as Kubernetes stores it: in whole seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[schemars(with = "String", description = "", extend("format" = "date-time"))]
pub struct Time(pub Timestamp);

impl From<Timestamp> for Time {
    fn from(moment: Timestamp) -> Self {
        Self(Timestamp::from_second(moment.as_second()).unwrap_or(moment))
    }
}

impl Time {
    /// The moment `seconds` later, or the end of time.
    pub fn plus_seconds(self, seconds: i64) -> Timestamp {
        let end = if seconds < 0 { Timestamp::MIN } else { Timestamp::MAX };
        Timestamp::from_second(self.0.as_second().saturating_add(seconds)).unwrap_or(end)
    }
}
