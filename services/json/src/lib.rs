//! Untyped Kubernetes objects, as JSON trees whose copies share what they have in common.
//!
//! A service decodes an object, copies it for each cluster, changes a few fields and drops it all again. That is
//! costly with `serde_json::Value`, where each map takes over 600 bytes and each key an allocation.
//! This [`Value`] has the same interface and the same order of keys. `serde_json` still reads and writes all text.

mod convert;
mod de;
mod index;
mod literal;
mod map;
mod patch;
mod ser;
mod value;

/// A string that needs no allocation up to 24 bytes, which holds for most keys and values.
pub use compact_str::CompactString as Text;
pub use serde_json::{Error, Number};

pub use self::{de::from_value, index::Index, map::Map, ser::to_value, value::Value};
