//! JSON pointers and patches.

use std::borrow::Cow;

use crate::{Map, Value};

impl Value {
    /// What a JSON pointer (RFC 6901) names.
    pub fn pointer(&self, pointer: &str) -> Option<&Self> {
        steps(pointer)?.try_fold(self, |node, step| match node {
            Self::Array(items) => items.get(position(&step)?),
            _ => node.get(&*step),
        })
    }

    pub fn pointer_mut(&mut self, pointer: &str) -> Option<&mut Self> {
        steps(pointer)?.try_fold(self, |node, step| match node {
            Self::Array(items) => items.get_mut(position(&step)?),
            _ => node.get_mut(&*step),
        })
    }

    /// The operation `add` of a JSON patch (RFC 6902). `None` if the pointer names no place for it.
    pub fn add_at(&mut self, pointer: &str, value: Self) -> Option<()> {
        let Some((parent, last)) = pointer.rsplit_once('/') else { return pointer.is_empty().then(|| *self = value) };
        match self.pointer_mut(parent)? {
            Self::Object(fields) => fields.insert(unescaped(last), value),
            Self::Array(items) if last == "-" => items.push(value),
            Self::Array(items) => items.insert(position(last).filter(|at| *at <= items.len())?, value),
            _ => return None,
        }
        Some(())
    }

    /// The operation `remove`, which returns what was there.
    pub fn remove_at(&mut self, pointer: &str) -> Option<Self> {
        let (parent, last) = pointer.rsplit_once('/')?;
        match self.pointer_mut(parent)? {
            Self::Object(fields) => fields.remove(&unescaped(last)),
            Self::Array(items) => Some(items.remove(position(last).filter(|at| *at < items.len())?)),
            _ => None,
        }
    }

    /// Applies a JSON merge patch (RFC 7386).
    pub fn merge(&mut self, patch: &Self) {
        let Self::Object(changes) = patch else { return self.clone_from(patch) };
        let mut fields = if let Self::Object(fields) = self.take() { fields } else { Map::new() };
        for (key, change) in changes {
            if change.is_null() {
                fields.remove(key);
            } else {
                fields.get_or_insert(key).merge(change);
            }
        }
        *self = Self::Object(fields);
    }
}

fn steps(pointer: &str) -> Option<impl Iterator<Item = Cow<'_, str>>> {
    let mut steps = pointer.split('/');
    steps.next().filter(|before_the_root| before_the_root.is_empty())?;
    Some(steps.map(unescaped))
}

fn unescaped(step: &str) -> Cow<'_, str> {
    if step.contains('~') { step.replace("~1", "/").replace("~0", "~").into() } else { step.into() }
}

/// A pointer writes a position without a sign or a leading zero.
fn position(step: &str) -> Option<usize> {
    step.parse().ok().filter(|_| step == "0" || !step.starts_with(['+', '0']))
}
