//! The seven kinds of overrider. Their errors name fields and paths, never a value.

mod allowance;
mod image;
mod patch;
pub mod variables;

use std::collections::BTreeSet;

use fleetwake_json::{Text, Value};
use fleetwake_schemas::{
    json::{self, Untyped},
    limits::MAX_DEPTH,
    overrides::{ImageOverrider, ListOperator, MapOverrider, Operator, Overriders, WordsOverrider},
};

pub use allowance::Allowance;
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
    #[error("the result would be nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("the overrides of one copy may make at most {} changes", allowance::MAX_CHANGES)]
    TooManyChanges,
    #[error("the overrides of one copy may read and write at most {} MiB", allowance::MAX_BYTES >> 20)]
    TooMuchText,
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
pub fn apply(rule: &Overriders, object: &mut Value, left: &mut Allowance) -> Result<(), Error> {
    each("imageOverrider", &rule.image_overrider, left, |change, left| images(change, object, left))?;
    each("commandOverrider", &rule.command_overrider, left, |change, left| words(change, "command", object, left))?;
    each("argsOverrider", &rule.args_overrider, left, |change, left| words(change, "args", object, left))?;
    each("labelsOverrider", &rule.labels_overrider, left, |change, left| entries(change, "labels", object, left))?;
    let annotations = &rule.annotations_overrider;
    each("annotationsOverrider", annotations, left, |change, left| entries(change, "annotations", object, left))?;
    each("fieldOverrider", &rule.field_overrider, left, |change, left| patch::embedded(change, object, left))?;
    each("plaintext", &rule.plaintext, left, |it, left| patch::at(object, &it.path, it.operator, &it.value, left))
}

fn each<T>(
    field: &'static str,
    all: &[T],
    left: &mut Allowance,
    mut apply: impl FnMut(&T, &mut Allowance) -> Result<(), Misfit>,
) -> Result<(), Error> {
    all.iter().enumerate().try_for_each(|(index, one)| {
        left.count_change().and_then(|()| apply(one, left)).map_err(|misfit| Error { field, index, misfit })
    })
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

fn images(change: &ImageOverrider, object: &mut Value, left: &mut Allowance) -> Result<(), Misfit> {
    let mut rewrite = |name: &mut Text| {
        left.spend(name.len() + change.value.len())?;
        image::rewrite(name, change).map(|new| *name = new.into()).ok_or(Misfit::NotAnImage)
    };
    match &change.predicate {
        Some(predicate) => rewrite(patch::string_at(object, &predicate.path)?),
        None => containers(object).try_for_each(|container| match container.get_mut("image") {
            Some(Value::String(name)) => rewrite(name),
            _ => Ok(()),
        }),
    }
}

fn words(change: &WordsOverrider, field: &str, object: &mut Value, left: &mut Allowance) -> Result<(), Misfit> {
    let given: BTreeSet<_> = change.value.iter().map(String::as_str).collect();
    for container in containers(object).filter(|container| container["name"] == change.container_name) {
        left.spend(json::size(&container[field]) + change.value.iter().map(|word| word.len() + 3).sum::<usize>())?;
        let mut list = container[field].items().to_vec();
        match change.operator {
            ListOperator::Add => list.extend(change.value.iter().cloned().map(Value::from)),
            ListOperator::Remove => list.retain(|word| word.as_str().is_none_or(|word| !given.contains(word))),
        }
        json::set(container, &[field], list);
    }
    Ok(())
}

fn entries(change: &MapOverrider, section: &str, object: &mut Value, left: &mut Allowance) -> Result<(), Misfit> {
    for (key, value) in &change.value {
        left.spend(key.len() + value.len())?;
        let path = ["metadata", section, key];
        match change.operator {
            Operator::Remove => drop(json::remove(object, &path)),
            Operator::Replace if object["metadata"][section].get(key).is_none() => {}
            Operator::Add | Operator::Replace => json::set(object, &path, value.as_str()),
        }
    }
    Ok(())
}
