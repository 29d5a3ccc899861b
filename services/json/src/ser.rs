//! Writing a value in any format, and a Rust type as a value.

use ecow::EcoVec;
use serde::{Serialize, Serializer, ser};

use crate::{Error, Map, Text, Value};

/// A Rust type as a value. It fails on a map whose keys are neither text nor numbers.
pub fn to_value<T: Serialize + ?Sized>(typed: &T) -> Result<Value, Error> {
    typed.serialize(ToValue)
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => to.serialize_unit(),
            Self::Bool(truth) => to.serialize_bool(*truth),
            Self::Number(number) => number.serialize(to),
            Self::String(text) => to.serialize_str(text),
            Self::Array(items) => items.serialize(to),
            Self::Object(fields) => fields.serialize(to),
        }
    }
}

impl Serialize for Map {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self)
    }
}

type Built = Result<Value, Error>;

struct ToValue;

macro_rules! scalars {
    ($($serialize:ident: $scalar:ty as $wide:ty),*) => {$(
        fn $serialize(self, scalar: $scalar) -> Built {
            Ok(<$wide>::from(scalar).into())
        }
    )*};
}

impl Serializer for ToValue {
    type Ok = Value;
    type Error = Error;
    type SerializeSeq = Items;
    type SerializeTuple = Items;
    type SerializeTupleStruct = Items;
    type SerializeTupleVariant = Items;
    type SerializeMap = Fields;
    type SerializeStruct = Fields;
    type SerializeStructVariant = Fields;

    scalars! {
        serialize_i8: i8 as i64, serialize_i16: i16 as i64, serialize_i32: i32 as i64, serialize_i64: i64 as i64,
        serialize_u8: u8 as u64, serialize_u16: u16 as u64, serialize_u32: u32 as u64, serialize_u64: u64 as u64,
        serialize_f32: f32 as f64, serialize_f64: f64 as f64, serialize_bool: bool as bool,
        serialize_char: char as String, serialize_str: &str as Text, serialize_bytes: &[u8] as Vec<u8>
    }

    fn serialize_none(self) -> Built {
        Ok(Value::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Built {
        to_value(value)
    }

    fn serialize_unit(self) -> Built {
        Ok(Value::Null)
    }

    fn serialize_unit_struct(self, _: &str) -> Built {
        Ok(Value::Null)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Built {
        Ok(variant.into())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Built {
        to_value(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(self, _: &str, _: u32, variant: &str, value: &T) -> Built {
        Ok(tagged(Some(variant), to_value(value)?))
    }

    fn serialize_seq(self, len: Option<usize>) -> Result<Items, Error> {
        Ok(Items { variant: None, items: Vec::with_capacity(len.unwrap_or_default()) })
    }

    fn serialize_tuple(self, len: usize) -> Result<Items, Error> {
        self.serialize_seq(Some(len))
    }

    fn serialize_tuple_struct(self, _: &str, len: usize) -> Result<Items, Error> {
        self.serialize_tuple(len)
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, variant: &'static str, len: usize) -> Result<Items, Error> {
        Ok(Items { variant: Some(variant), ..self.serialize_tuple(len)? })
    }

    fn serialize_map(self, len: Option<usize>) -> Result<Fields, Error> {
        Ok(Fields { variant: None, fields: EcoVec::with_capacity(len.unwrap_or_default()), key: Text::default() })
    }

    fn serialize_struct(self, _: &str, len: usize) -> Result<Fields, Error> {
        self.serialize_map(Some(len))
    }

    fn serialize_struct_variant(self, _: &str, _: u32, variant: &'static str, len: usize) -> Result<Fields, Error> {
        Ok(Fields { variant: Some(variant), ..self.serialize_map(Some(len))? })
    }
}

/// An enum's variant is a map with its name as the only key.
fn tagged(variant: Option<&str>, value: Value) -> Value {
    match variant {
        Some(variant) => Value::from_iter([(variant, value)]),
        None => value,
    }
}

struct Items {
    variant: Option<&'static str>,
    items: Vec<Value>,
}

macro_rules! lists {
    ($($list:ident::$push:ident),*) => {$(
        impl ser::$list for Items {
            type Ok = Value;
            type Error = Error;

            fn $push<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<(), Error> {
                to_value(item).map(|item| self.items.push(item))
            }

            fn end(self) -> Built {
                Ok(tagged(self.variant, Value::Array(self.items)))
            }
        }
    )*};
}

lists! {
    SerializeSeq::serialize_element, SerializeTuple::serialize_element,
    SerializeTupleStruct::serialize_field, SerializeTupleVariant::serialize_field
}

struct Fields {
    variant: Option<&'static str>,
    fields: EcoVec<(Text, Value)>,
    /// The key whose value comes next.
    key: Text,
}

impl ser::SerializeMap for Fields {
    type Ok = Value;
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
        self.key = match to_value(key)? {
            Value::String(text) => text,
            Value::Number(number) => number.to_string().into(),
            _ => return Err(ser::Error::custom("key must be a string")),
        };
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        to_value(value).map(|value| self.fields.push((std::mem::take(&mut self.key), value)))
    }

    fn end(self) -> Built {
        Ok(tagged(self.variant, Value::Object(Map::of(self.fields))))
    }
}

macro_rules! structs {
    ($($kind:ident),*) => {$(
        impl ser::$kind for Fields {
            type Ok = Value;
            type Error = Error;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, key: &'static str, value: &T) -> Result<(), Error> {
                ser::SerializeMap::serialize_entry(self, key, value)
            }

            fn end(self) -> Built {
                ser::SerializeMap::end(self)
            }
        }
    )*};
}

structs!(SerializeStruct, SerializeStructVariant);
