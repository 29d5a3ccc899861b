//! JSON patches, on an object or on a document inside one of its strings.

use fleetwake_json::{Text, Value};
use fleetwake_schemas::{
    json,
    limits::MAX_DEPTH,
    overrides::{FieldOverrider, Operator},
};
use json_patch::jsonptr::Pointer;

use super::{Allowance, Misfit};

/// The language of an embedded document.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Syntax {
    Json,
    Yaml,
}

impl Syntax {
    /// The language in which an overrider reads its field.
    pub fn of(change: &FieldOverrider) -> Self {
        if change.yaml.is_empty() { Self::Json } else { Self::Yaml }
    }

    /// Reads a document. The parser's complaint is dropped, because it quotes the text.
    pub fn parse(self, text: &str) -> Option<Value> {
        match self {
            Self::Json => serde_json::from_str(text).ok(),
            // Kubernetes tools read `0644` as octal, and keep the last of two equal keys.
            Self::Yaml => {
                let options = serde_saphyr::options! {
                    legacy_octal_numbers: true,
                    duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
                };
                serde_saphyr::from_str_with_options(text, options).ok()
            }
        }
    }

    fn print(self, document: &Value) -> Option<String> {
        match self {
            Self::Json => Some(document.to_string()),
            Self::Yaml => serde_saphyr::to_string(document).ok(),
        }
    }
}

/// Applies one operation of RFC 6902.
pub fn at(
    document: &mut Value,
    path: &str,
    operator: Operator,
    value: &Option<Value>,
    left: &mut Allowance,
) -> Result<(), Misfit> {
    if path.matches('/').count() + value.as_ref().map_or(0, json::depth) > MAX_DEPTH {
        return Err(Misfit::TooDeep);
    }
    left.spend(path.len() + value.as_ref().map_or(0, json::size))?;
    let pointer = from_the_front(document, path, operator);
    Pointer::parse(&pointer).map_err(|_| Misfit::NotAPointer(path.to_owned()))?;
    let value = value.clone().unwrap_or_default();
    let done = match operator {
        Operator::Add => document.add_at(&pointer, value),
        Operator::Replace => document.pointer_mut(&pointer).map(|place| *place = value),
        Operator::Remove => document.remove_at(&pointer).map(drop),
    };
    done.ok_or_else(|| Misfit::NoPlace(path.to_owned()))
}

/// Patches the document in a string field.
pub fn embedded(change: &FieldOverrider, object: &mut Value, left: &mut Allowance) -> Result<(), Misfit> {
    let syntax = Syntax::of(change);
    let unreadable = || Misfit::NotADocument(change.field_path.clone(), syntax);
    let text = string_at(object, &change.field_path)?;
    left.spend(text.len())?;
    let mut document = syntax.parse(text).ok_or_else(unreadable)?;
    // Aliases can make a document much larger than its text.
    left.spend(json::size(&document).saturating_sub(text.len()))?;
    for operation in change.yaml.iter().chain(&change.json) {
        left.count_change()?;
        at(&mut document, &operation.sub_path, operation.operator, &operation.value, left)?;
    }
    *text = syntax.print(&document).ok_or_else(unreadable)?.into();
    left.spend(text.len())
}

pub fn string_at<'a>(object: &'a mut Value, path: &str) -> Result<&'a mut Text, Misfit> {
    match object.pointer_mut(path) {
        Some(Value::String(text)) => Ok(text),
        _ => Err(Misfit::NoString(path.to_owned())),
    }
}

/// Rewrites negative list indexes, which Karmada accepts. `-1` is the last item, or for `add` the place after it.
fn from_the_front(document: &Value, path: &str, operator: Operator) -> String {
    let mut steps = path.split('/').peekable();
    let mut pointer = steps.next().unwrap_or_default().to_owned();
    while let Some(step) = steps.next() {
        let is_insertion = operator == Operator::Add && steps.peek().is_none();
        let index = step.strip_prefix('-').and_then(|back| {
            let places = document.pointer(&pointer)?.as_array()?.len() + usize::from(is_insertion);
            places.checked_sub(back.parse().ok()?)
        });
        pointer.push('/');
        pointer.push_str(&index.map_or_else(|| step.to_owned(), |index| index.to_string()));
    }
    pointer
}
