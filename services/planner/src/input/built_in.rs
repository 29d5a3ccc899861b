//! Checking Kubernetes' common kinds against their Rust types, which know each field's name and type.
//!
//! The types are those of the oldest supported Kubernetes. An unknown field is therefore an error only if it looks
//! like a misspelling, and otherwise only gets a note.

use std::{cell::RefCell, fmt};

use fleetwake_json::Value;
use fleetwake_schemas::{Kind, json::Untyped};
use k8s_openapi::{
    Resource,
    api::{apps, batch, core::v1 as core, networking, rbac},
};
use serde::{
    Deserializer,
    de::{self, DeserializeOwned, IntoDeserializer, Visitor, value},
};

use super::schema::suggestion;
use crate::text::closest;

/// What a check found.
#[derive(Default)]
pub struct Findings {
    /// Each as "field: problem". None quotes a value.
    pub problems: Vec<String>,
    /// The paths of fields that may be newer than the types.
    pub unknown: Vec<String>,
}

type Checker = (&'static str, &'static str, fn(Node) -> Result<(), Fault>);

const fn checker<T: Resource + DeserializeOwned>() -> Checker {
    (T::API_VERSION, T::KIND, |node| T::deserialize(node).map(drop))
}

const CHECKERS: [Checker; 18] = [
    checker::<apps::v1::DaemonSet>(),
    checker::<apps::v1::Deployment>(),
    checker::<apps::v1::ReplicaSet>(),
    checker::<apps::v1::StatefulSet>(),
    checker::<batch::v1::CronJob>(),
    checker::<batch::v1::Job>(),
    checker::<core::ConfigMap>(),
    checker::<core::Namespace>(),
    checker::<core::PersistentVolumeClaim>(),
    checker::<core::Pod>(),
    checker::<core::Secret>(),
    checker::<core::Service>(),
    checker::<core::ServiceAccount>(),
    checker::<networking::v1::Ingress>(),
    checker::<rbac::v1::ClusterRole>(),
    checker::<rbac::v1::ClusterRoleBinding>(),
    checker::<rbac::v1::Role>(),
    checker::<rbac::v1::RoleBinding>(),
];

/// The kinds that are checked.
pub fn kinds() -> impl Iterator<Item = Kind> {
    CHECKERS.iter().map(|(api_version, kind, _)| Kind::known(api_version, kind))
}

/// Checks all but the object's own metadata and status. Objects of other kinds pass.
pub fn check(object: &Value) -> Findings {
    let findings = RefCell::<Findings>::default();
    let siblings = CHECKERS.iter().filter(|(api_version, ..)| *api_version == object.api_version());
    let problem = match siblings.clone().find(|(_, kind, _)| *kind == object.kind()) {
        Some((.., check)) => check(Node { value: object, path: String::new(), findings: &findings }).err(),
        None => closest(object.kind(), siblings.map(|(_, kind, _)| *kind))
            .map(|kind| Fault { path: "kind".to_owned(), problem: format!("unknown kind{}", suggestion(kind)) }),
    };
    let mut findings = findings.into_inner();
    findings.problems.extend(problem.map(|fault| fault.to_string()));
    findings
}

#[derive(Debug, thiserror::Error)]
#[error("{path}: {problem}")]
struct Fault {
    path: String,
    problem: String,
}

impl de::Error for Fault {
    /// Drops serde's message, because it may quote a secret value.
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self { path: String::new(), problem: "is not in the form that this field needs".to_owned() }
    }

    fn invalid_type(_: de::Unexpected, wanted: &dyn de::Expected) -> Self {
        let problem = match wanted.to_string().as_str() {
            "i32" | "i64" => "must be a whole number".to_owned(),
            "a sequence" => "must be a list".to_owned(),
            "IntOrString" | "Quantity" => "must be a number or a string".to_owned(),
            "a string" => "must be a string; put it in quotes".to_owned(),
            described if described.starts_with("a ") => format!("must be {described}"),
            "Time" => "must be a time".to_owned(),
            _ => "must be a map".to_owned(),
        };
        Self { path: String::new(), problem }
    }
}

/// A value that knows its path, and compares its keys with the fields of the type that reads it.
struct Node<'a> {
    value: &'a Value,
    path: String,
    findings: &'a RefCell<Findings>,
}

impl<'a> Node<'a> {
    fn fields(&self) -> impl Iterator<Item = (&'a str, Self)> {
        let is_read = |name: &str| !self.path.is_empty() || !["metadata", "status"].contains(&name);
        let fields = self.value.as_object().into_iter().flatten();
        fields.filter(move |(name, value)| !value.is_null() && is_read(name)).map(|(name, value)| {
            let path = if self.path.is_empty() { name.to_string() } else { [self.path.as_str(), name].join(".") };
            (name.as_str(), Self { value, path, findings: self.findings })
        })
    }

    fn items(&self) -> impl Iterator<Item = Self> {
        let items = self.value.items().iter().enumerate().filter(|(_, value)| !value.is_null());
        items.map(|(index, value)| Self { value, path: format!("{}[{index}]", self.path), findings: self.findings })
    }

    fn compare_with(&self, known: &[&str]) {
        for (name, Node { path, .. }) in self.fields().filter(|(name, _)| !known.contains(name)) {
            let mut findings = self.findings.borrow_mut();
            match closest(name, known.iter().copied()) {
                Some(meant) => findings.problems.push(format!("{path}: unknown field{}", suggestion(meant))),
                None => findings.unknown.push(path),
            }
        }
    }
}

impl<'de> Deserializer<'de> for Node<'de> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let read: Result<_, Fault> = match self.value {
            Value::Null => visitor.visit_unit(),
            Value::Bool(truth) => visitor.visit_bool(*truth),
            Value::Number(number) => match number.as_f64().unwrap_or_default() {
                whole if whole.fract() == 0.0 => visitor.visit_i64(whole as i64),
                fraction => visitor.visit_f64(fraction),
            },
            Value::String(text) => visitor.visit_str(text),
            Value::Array(_) => visitor.visit_seq(value::SeqDeserializer::new(self.items())),
            Value::Object(_) => visitor.visit_map(value::MapDeserializer::new(self.fields())),
        };
        read.map_err(|fault| if fault.path.is_empty() { Fault { path: self.path, ..fault } } else { fault })
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, known: &[&str], visitor: V) -> Result<V::Value, Fault> {
        self.compare_with(known);
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map enum identifier ignored_any
    }
}

impl<'de> IntoDeserializer<'de, Fault> for Node<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
