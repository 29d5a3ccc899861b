//! `value["key"]` and `value[0]`.

use std::ops;

use crate::{Map, Text, Value};

/// A key of a map, or a position in a list.
pub trait Index {
    fn find<'a>(&self, within: &'a Value) -> Option<&'a Value>;
    fn find_mut<'a>(&self, within: &'a mut Value) -> Option<&'a mut Value>;
    /// A missing key is added, and null becomes a map for it.
    fn find_or_insert<'a>(&self, within: &'a mut Value) -> Option<&'a mut Value>;
}

impl Index for usize {
    fn find<'a>(&self, within: &'a Value) -> Option<&'a Value> {
        within.as_array()?.get(*self)
    }

    fn find_mut<'a>(&self, within: &'a mut Value) -> Option<&'a mut Value> {
        within.as_array_mut()?.get_mut(*self)
    }

    fn find_or_insert<'a>(&self, within: &'a mut Value) -> Option<&'a mut Value> {
        self.find_mut(within)
    }
}

macro_rules! keys {
    ($($key:ty),*) => {$(
        impl Index for $key {
            fn find<'a>(&self, within: &'a Value) -> Option<&'a Value> {
                within.as_object()?.get(self)
            }

            fn find_mut<'a>(&self, within: &'a mut Value) -> Option<&'a mut Value> {
                within.as_object_mut()?.get_mut(self)
            }

            fn find_or_insert<'a>(&self, within: &'a mut Value) -> Option<&'a mut Value> {
                if within.is_null() {
                    *within = Value::Object(Map::new());
                }
                Some(within.as_object_mut()?.get_or_insert(self))
            }
        }
    )*};
}

keys!(&str, &&str, String, &String, &Text);

impl<I: Index> ops::Index<I> for Value {
    type Output = Self;

    /// Whatever is missing reads as null.
    fn index(&self, index: I) -> &Self {
        index.find(self).unwrap_or(&Self::Null)
    }
}

impl<I: Index> ops::IndexMut<I> for Value {
    /// Panics if the value is of another type, or the list is too short.
    #[track_caller]
    fn index_mut(&mut self, index: I) -> &mut Self {
        let Some(found) = index.find_or_insert(self) else { panic!("the JSON value has no place for this index") };
        found
    }
}
