//! A JSON object.

use std::{fmt, iter, ops, slice};

use ecow::EcoVec;

use crate::{Text, Value};

/// Up to this many keys, comparing their lengths one by one is faster than a binary search.
const FEW: usize = 16;

type Field = (Text, Value);

/// Fields in the order of their keys. A clone shares them until either side changes.
///
/// An insertion or removal moves the fields after it, so use `collect`, `extend` and `retain` for many.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Map(EcoVec<Field>);

impl Map {
    pub const fn new() -> Self {
        Self(EcoVec::new())
    }

    /// Sorts the fields. Of those with the same key, the last counts.
    pub(crate) fn of(fields: EcoVec<Field>) -> Self {
        let mut map = Self(fields);
        if !map.0.is_sorted_by(|a, b| a.0 < b.0) {
            map.0.make_mut().sort_by(|a, b| a.0.cmp(&b.0));
            if map.0.windows(2).any(|pair| pair[0].0 == pair[1].0) {
                map.0 = map.0.chunk_by(|a, b| a.0 == b.0).filter_map(<[_]>::last).cloned().collect();
            }
        }
        map
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether one is an unchanged clone of the other, which makes comparing them needless.
    pub fn is_shared_with(&self, other: &Self) -> bool {
        std::ptr::eq(self.0.as_slice(), other.0.as_slice())
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.position(key).is_some()
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.position(key).map(|at| &self.0[at].1)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Value> {
        self.position(key).map(|at| &mut self.0.make_mut()[at].1)
    }

    /// A field, which is added as null if it is missing.
    pub fn get_or_insert(&mut self, key: &str) -> &mut Value {
        let at = self.position(key).unwrap_or_else(|| {
            let at = self.0.partition_point(|(other, _)| other.as_str() < key);
            self.0.insert(at, (key.into(), Value::Null));
            at
        });
        &mut self.0.make_mut()[at].1
    }

    pub fn insert(&mut self, key: impl AsRef<str>, value: Value) {
        *self.get_or_insert(key.as_ref()) = value;
    }

    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.position(key).map(|at| self.0.remove(at).1)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str, &mut Value) -> bool) {
        self.0.retain(|(key, value)| keep(key, value));
    }

    pub fn iter(&self) -> <&Self as IntoIterator>::IntoIter {
        self.into_iter()
    }

    pub fn iter_mut(&mut self) -> <&mut Self as IntoIterator>::IntoIter {
        self.into_iter()
    }

    pub fn keys(&self) -> impl DoubleEndedIterator<Item = &Text> + Clone {
        self.0.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = &Value> + Clone {
        self.0.iter().map(|(_, value)| value)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        self.iter_mut().map(|(_, value)| value)
    }

    fn position(&self, key: &str) -> Option<usize> {
        if self.0.len() <= FEW {
            return self.0.iter().position(|(other, _)| other.as_str() == key);
        }
        self.0.binary_search_by(|(other, _)| other.as_str().cmp(key)).ok()
    }
}

impl fmt::Debug for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self).finish()
    }
}

impl ops::Index<&str> for Map {
    type Output = Value;

    /// A field that is missing reads as null.
    fn index(&self, key: &str) -> &Value {
        self.get(key).unwrap_or(Value::NULL)
    }
}

impl<K: Into<Text>> FromIterator<(K, Value)> for Map {
    fn from_iter<I: IntoIterator<Item = (K, Value)>>(fields: I) -> Self {
        Self::of(fields.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }
}

impl<K: Into<Text>> Extend<(K, Value)> for Map {
    fn extend<I: IntoIterator<Item = (K, Value)>>(&mut self, more: I) {
        let mut fields = std::mem::take(&mut self.0);
        fields.extend(more.into_iter().map(|(key, value)| (key.into(), value)));
        *self = Self::of(fields);
    }
}

impl IntoIterator for Map {
    type Item = Field;
    type IntoIter = ecow::vec::IntoIter<Field>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a> IntoIterator for &'a Map {
    type Item = (&'a Text, &'a Value);
    type IntoIter = iter::Map<slice::Iter<'a, Field>, fn(&'a Field) -> Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter().map(|(key, value)| (key, value))
    }
}

impl<'a> IntoIterator for &'a mut Map {
    type Item = (&'a Text, &'a mut Value);
    type IntoIter = iter::Map<slice::IterMut<'a, Field>, fn(&'a mut Field) -> Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.make_mut().iter_mut().map(|(key, value)| (&*key, value))
    }
}
