//! Parsing an object without its `managedFields`, which are most of its nodes.

use std::fmt;

use fleetwake_json::{Text, Value};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor},
};

/// An object without `metadata.managedFields`.
pub(super) struct Lean(pub Value);

impl<'de> Deserialize<'de> for Lean {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Without(&["metadata", "managedFields"]).deserialize(from).map(Self)
    }
}

/// Reads a map, and skips the field at this path.
struct Without(&'static [&'static str]);

impl<'de> DeserializeSeed<'de> for Without {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Without {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut fields = Vec::with_capacity(16);
        while let Some(name) = entries.next_key::<Text>()? {
            match self.0 {
                [last] if *last == name => _ = entries.next_value::<IgnoredAny>()?,
                [next, rest @ ..] if *next == name => fields.push((name, entries.next_value_seed(Self(rest))?)),
                _ => fields.push((name, entries.next_value()?)),
            }
        }
        Ok(Value::from_iter(fields))
    }
}

#[cfg(test)]
mod tests {
    use fleetwake_json::json;

    use super::*;

    #[test]
    fn only_the_objects_own_managers_are_left_out() {
        let inner = json!({"metadata": {"managedFields": [1]}});
        let object =
            json!({"metadata": {"name": "a", "managedFields": [{"f:x": {}}]}, "managedFields": 1, "spec": inner});
        let lean: Lean = serde_json::from_str(&object.to_string()).unwrap();
        assert_eq!(lean.0, json!({"metadata": {"name": "a"}, "managedFields": 1, "spec": inner}));
    }
}
