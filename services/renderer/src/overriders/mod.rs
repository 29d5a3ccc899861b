//! The seven kinds of overrider. Their errors name fields and paths, never a value.

mod image;
mod patch;

use fleetwake_schemas::{
    json::{self, Untyped},
    overrides::{ImageOverrider, ListOperator, MapOverrider, Operator, Overriders, WordsOverrider},
};
use serde_json::Value;

pub use patch::Syntax;

/// Why an overrider does not fit an object.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Misfit {
    #[error("{0:?} is not a JSON pointer")]
    NotAPointer(String),
    #[error("the object has no place for {0}")]
    NoPlace(String),
    #[error("the object has no string at {0}")]
    NoString(String),
    #[error("the string at {0} is not one {1:?} document")]
    NotADocument(String, Syntax),
    #[error("an image name cannot be parsed")]
    NotAnImage,
}

/// A [`Misfit`], and the overrider that met it.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{field}[{index}]: {misfit}")]
pub struct Error {
    field: &'static str,
    index: usize,
    misfit: Misfit,
}

/// Applies one rule, in Karmada's order. After an error the object is half changed.
pub fn apply(rule: &Overriders, object: &mut Value) -> Result<(), Error> {
    each("imageOverrider", &rule.image_overrider, |change| images(change, object))?;
    rule.command_overrider.iter().for_each(|change| words(change, "command", object));
    rule.args_overrider.iter().for_each(|change| words(change, "args", object));
    rule.labels_overrider.iter().for_each(|change| entries(change, "labels", object));
    rule.annotations_overrider.iter().for_each(|change| entries(change, "annotations", object));
    each("fieldOverrider", &rule.field_overrider, |change| patch::embedded(change, object))?;
    each("plaintext", &rule.plaintext, |change| patch::at(object, &change.path, change.operator, &change.value))
}

fn each<T>(field: &'static str, all: &[T], mut apply: impl FnMut(&T) -> Result<(), Misfit>) -> Result<(), Error> {
    all.iter().enumerate().try_for_each(|(index, one)| apply(one).map_err(|misfit| Error { field, index, misfit }))
}

/// The containers that overriders reach without a path. As in Karmada, that leaves out init containers and CronJobs.
fn containers(object: &mut Value) -> impl Iterator<Item = &mut Value> {
    let list = match object.kind() {
        "Pod" => object.pointer_mut("/spec/containers"),
        "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet" | "Job" => {
            object.pointer_mut("/spec/template/spec/containers")
        }
        _ => None,
    };
    list.and_then(Value::as_array_mut).into_iter().flatten()
}

fn images(change: &ImageOverrider, object: &mut Value) -> Result<(), Misfit> {
    let rewrite = |name: &mut String| image::rewrite(name, change).map(|new| *name = new).ok_or(Misfit::NotAnImage);
    match &change.predicate {
        Some(predicate) => rewrite(patch::string_at(object, &predicate.path)?),
        None => containers(object).try_for_each(|container| match container.get_mut("image") {
            Some(Value::String(name)) => rewrite(name),
            _ => Ok(()),
        }),
    }
}

fn words(change: &WordsOverrider, field: &str, object: &mut Value) {
    for container in containers(object).filter(|container| container["name"] == change.container_name) {
        let mut list = container[field].items().to_vec();
        match change.operator {
            ListOperator::Add => list.extend(change.value.iter().cloned().map(Value::from)),
            ListOperator::Remove => list.retain(|word| !change.value.iter().any(|unwanted| word == unwanted)),
        }
        json::set(container, &[field], list);
    }
}

fn entries(change: &MapOverrider, section: &str, object: &mut Value) {
    for (key, value) in &change.value {
        let path = ["metadata", section, key];
        match change.operator {
            Operator::Remove => drop(json::remove(object, &path)),
            Operator::Replace if object["metadata"][section].get(key).is_none() => {}
            Operator::Add | Operator::Replace => json::set(object, &path, value.as_str()),
        }
    }
}
