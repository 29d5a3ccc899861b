//! Giving a rule's values one cluster's variables. Paths, keys and container names stay as they are written.

use fleetwake_json::{Text, Value};
use fleetwake_schemas::{
    Cluster,
    limits::MAX_MANIFEST_BYTES,
    names,
    overrides::{Operator, Overriders},
    variables::{self, OPENING, Unfilled},
};

/// Why a rule cannot be used for a cluster.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Unfilled(#[from] Unfilled),
    #[error("with this cluster's variables, the label {0} gets a value that no label can have")]
    NotALabel(String),
}

pub fn fill(rule: &Overriders, cluster: &Cluster) -> Result<Overriders, Error> {
    let (mut rule, mut allowance) = (rule.clone(), MAX_MANIFEST_BYTES);
    let (mut texts, mut strings) = (Vec::new(), Vec::new());
    texts.extend(rule.image_overrider.iter_mut().map(|change| &mut change.value));
    texts.extend(rule.command_overrider.iter_mut().chain(&mut rule.args_overrider).flat_map(|it| &mut it.value));
    let maps = rule.labels_overrider.iter_mut().chain(&mut rule.annotations_overrider);
    texts.extend(maps.flat_map(|change| change.value.values_mut()));
    let embedded = rule.field_overrider.iter_mut().flat_map(|field| field.json.iter_mut().chain(&mut field.yaml));
    let patches = embedded.map(|change| &mut change.value).chain(rule.plaintext.iter_mut().map(|it| &mut it.value));
    patches.flatten().for_each(|value| collect_strings(value, &mut strings));
    for text in texts.into_iter().filter(|text| text.contains(OPENING)) {
        *text = variables::fill(text, cluster, &mut allowance)?;
    }
    for string in strings.into_iter().filter(|string| string.contains(OPENING)) {
        *string = variables::fill(string, cluster, &mut allowance)?.into();
    }
    let mut labels = rule.labels_overrider.iter().filter(|it| it.operator != Operator::Remove).flat_map(|it| &it.value);
    match labels.find(|(_, value)| !names::is_label_value(value)) {
        Some((key, _)) => Err(Error::NotALabel(key.clone())),
        None => Ok(rule),
    }
}

fn collect_strings<'a>(value: &'a mut Value, texts: &mut Vec<&'a mut Text>) {
    match value {
        Value::String(text) => texts.push(text),
        Value::Array(items) => items.iter_mut().for_each(|item| collect_strings(item, texts)),
        Value::Object(fields) => fields.values_mut().for_each(|field| collect_strings(field, texts)),
        _ => {}
    }
}
