//! Making a value from Rust's types, and comparing it with them.

use std::borrow::Cow;

use crate::{Map, Number, Text, Value};

macro_rules! from {
    ($($($source:ty),* => |$it:ident| $value:expr;)*) => {$($(
        impl From<$source> for Value {
            fn from($it: $source) -> Self {
                $value
            }
        }
    )*)*};
}

from! {
    bool => |truth| Self::Bool(truth);
    i32, i64, u8, u16, u32, u64, usize => |number| Self::Number(number.into());
    Number => |number| Self::Number(number);
    f64 => |number| Number::from_f64(number).into();
    &str, String, Cow<'_, str> => |text| Self::String(text.into());
    Text => |text| Self::String(text);
    Map => |fields| Self::Object(fields);
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Self {
        Self::from_iter(items)
    }
}

impl<T: Into<Value> + Clone> From<&[T]> for Value {
    fn from(items: &[T]) -> Self {
        items.iter().cloned().collect()
    }
}

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }
}

impl<K: Into<Text>, V: Into<Value>> FromIterator<(K, V)> for Value {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(fields: I) -> Self {
        Self::Object(fields.into_iter().map(|(key, value)| (key, value.into())).collect())
    }
}

macro_rules! equals {
    ($($($other:ty),* => |$value:ident, $it:ident| $test:expr;)*) => {$($(
        impl PartialEq<$other> for Value {
            fn eq(&self, $it: &$other) -> bool {
                let $value = self;
                $test
            }
        }
    )*)*};
}

equals! {
    bool => |value, truth| value.as_bool() == Some(*truth);
    i32, i64, u16, u32, u64, usize => |value, number| value.as_number() == Some(&Number::from(*number));
    f64 => |value, number| value.as_f64() == Some(*number);
    str, &str, String => |value, text| value.as_str() == Some(AsRef::<str>::as_ref(text));
}

impl PartialEq<i32> for &Value {
    fn eq(&self, number: &i32) -> bool {
        **self == *number
    }
}
