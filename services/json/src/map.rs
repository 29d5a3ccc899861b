//! A JSON object.

use std::{
    collections::{BTreeMap, btree_map},
    fmt, ops, slice,
    sync::Arc,
};

use ecow::EcoVec;
use either::Either::{self, Left, Right};

use crate::{Text, Value};

/// Up to this many keys, comparing their lengths one by one is faster than a binary search.
const FEW: usize = 16;
/// Adding or removing a field of a list moves those after it. With more than this, a loop of that would be too slow.
const MOST_MOVED: usize = 128;

type Field = (Text, Value);

/// Fields in the order of their keys. A clone shares them until either side changes.
#[derive(Clone)]
pub struct Map(Fields);

#[derive(Clone)]
enum Fields {
    List(EcoVec<Field>),
    /// A long list becomes this when it first gains or loses a key.
    Tree(Arc<BTreeMap<Text, Value>>),
}

impl Map {
    pub const fn new() -> Self {
        Self(Fields::List(EcoVec::new()))
    }

    /// Sorts the fields. Of those with the same key, the last counts.
    pub(crate) fn of(mut list: EcoVec<Field>) -> Self {
        if !list.is_sorted_by(|a, b| a.0 < b.0) {
            list.make_mut().sort_by(|a, b| a.0.cmp(&b.0));
            if list.windows(2).any(|pair| pair[0].0 == pair[1].0) {
                list = list.chunk_by(|a, b| a.0 == b.0).filter_map(<[_]>::last).cloned().collect();
            }
        }
        Self(Fields::List(list))
    }

    pub fn len(&self) -> usize {
        self.iter().len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether one is an unchanged clone of the other, which makes comparing them needless.
    pub fn is_shared_with(&self, other: &Self) -> bool {
        matches!((&self.0, &other.0), (Fields::List(a), Fields::List(b)) if std::ptr::eq(a.as_slice(), b.as_slice()))
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.get_key_value(key).map(|(_, value)| value)
    }

    pub fn get_key_value(&self, key: &str) -> Option<(&Text, &Value)> {
        match &self.0 {
            Fields::List(list) => position(list, key).map(|at| (&list[at].0, &list[at].1)),
            Fields::Tree(tree) => tree.get_key_value(key),
        }
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Value> {
        match &mut self.0 {
            Fields::List(list) => position(list, key).map(|at| &mut list.make_mut()[at].1),
            Fields::Tree(tree) => Arc::make_mut(tree).get_mut(key),
        }
    }

    /// A field, which is added as null if it is missing.
    pub fn get_or_insert(&mut self, key: &str) -> &mut Value {
        match self.resizable() {
            Fields::List(list) => {
                let at = position(list, key).unwrap_or_else(|| {
                    let at = list.partition_point(|(other, _)| other.as_str() < key);
                    list.insert(at, (key.into(), Value::Null));
                    at
                });
                &mut list.make_mut()[at].1
            }
            Fields::Tree(tree) => Arc::make_mut(tree).entry(key.into()).or_default(),
        }
    }

    pub fn insert(&mut self, key: impl AsRef<str>, value: Value) {
        *self.get_or_insert(key.as_ref()) = value;
    }

    pub fn remove(&mut self, key: &str) -> Option<Value> {
        match self.resizable() {
            Fields::List(list) => position(list, key).map(|at| list.remove(at).1),
            Fields::Tree(tree) => Arc::make_mut(tree).remove(key),
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str, &mut Value) -> bool) {
        match &mut self.0 {
            Fields::List(list) => list.retain(|(key, value)| keep(key, value)),
            Fields::Tree(tree) => Arc::make_mut(tree).retain(|key, value| keep(key, value)),
        }
    }

    pub fn iter(&self) -> Iter<'_> {
        Iter(match &self.0 {
            Fields::List(list) => Left(list.iter()),
            Fields::Tree(tree) => Right(tree.iter()),
        })
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&Text, &mut Value)> {
        match &mut self.0 {
            Fields::List(list) => Left(list.make_mut().iter_mut().map(|(key, value)| (&*key, value))),
            Fields::Tree(tree) => Right(Arc::make_mut(tree).iter_mut()),
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &Text> + Clone {
        self.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl Iterator<Item = &Value> + Clone {
        self.iter().map(|(_, value)| value)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        self.iter_mut().map(|(_, value)| value)
    }

    /// The fields, in a form in which adding or removing one is quick.
    fn resizable(&mut self) -> &mut Fields {
        if let Fields::List(list) = &mut self.0
            && list.len() > MOST_MOVED
        {
            self.0 = Fields::Tree(Arc::new(std::mem::take(list).into_iter().collect()));
        }
        &mut self.0
    }
}

fn position(list: &[Field], key: &str) -> Option<usize> {
    if list.len() <= FEW {
        return list.iter().position(|(other, _)| other.as_str() == key);
    }
    list.binary_search_by(|(other, _)| other.as_str().cmp(key)).ok()
}

/// The fields of a [`Map`].
#[derive(Clone)]
pub struct Iter<'a>(Either<slice::Iter<'a, Field>, btree_map::Iter<'a, Text, Value>>);

impl<'a> Iterator for Iter<'a> {
    type Item = (&'a Text, &'a Value);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.as_mut().either(|list| list.next().map(|(key, value)| (key, value)), Iterator::next)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        either::for_both!(&self.0, fields => fields.size_hint())
    }
}

impl ExactSizeIterator for Iter<'_> {}

impl Default for Map {
    fn default() -> Self {
        Self::new()
    }
}

impl PartialEq for Map {
    fn eq(&self, other: &Self) -> bool {
        self.is_shared_with(other) || (self.len() == other.len() && self.iter().eq(other))
    }
}

impl Eq for Map {}

impl fmt::Debug for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self).finish()
    }
}

impl ops::Index<&str> for Map {
    type Output = Value;

    /// A field that is missing reads as null.
    fn index(&self, key: &str) -> &Value {
        self.get(key).unwrap_or(&Value::Null)
    }
}

impl<K: Into<Text>> FromIterator<(K, Value)> for Map {
    fn from_iter<I: IntoIterator<Item = (K, Value)>>(fields: I) -> Self {
        Self::of(fields.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }
}

impl<K: AsRef<str>> Extend<(K, Value)> for Map {
    fn extend<I: IntoIterator<Item = (K, Value)>>(&mut self, more: I) {
        more.into_iter().for_each(|(key, value)| self.insert(key, value));
    }
}

impl IntoIterator for Map {
    type Item = Field;
    type IntoIter = Either<ecow::vec::IntoIter<Field>, btree_map::IntoIter<Text, Value>>;

    fn into_iter(self) -> Self::IntoIter {
        match self.0 {
            Fields::List(list) => Left(list.into_iter()),
            Fields::Tree(tree) => Right(Arc::unwrap_or_clone(tree).into_iter()),
        }
    }
}

impl<'a> IntoIterator for &'a Map {
    type Item = (&'a Text, &'a Value);
    type IntoIter = Iter<'a>;

    fn into_iter(self) -> Iter<'a> {
        self.iter()
    }
}
