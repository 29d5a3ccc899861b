//! One item of a `List` as JSON text, written straight from its event. Parsing it first would double the cost.

use std::{fmt, io};

use fleetwake_json::Value;
use serde::{
    Deserialize, Deserializer, Serializer,
    de::{DeserializeSeed, Error, MapAccess, Visitor},
    ser::SerializeMap,
};
use serde_json::ser::{Formatter, PrettyFormatter};
use serde_transcode::Transcoder;

/// The text, indented for its place in the `List`.
pub struct Item(pub Vec<u8>);

/// Takes out the metadata that would make two plans differ.
pub fn drop_volatile(metadata: &mut Value) {
    if let Value::Object(fields) = metadata {
        fields.retain(|name, _| name != "resourceVersion" && name != "creationTimestamp");
    }
}

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Speller)
    }
}

struct Speller;

impl<'de> Visitor<'de> for Speller {
    type Value = Item;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Item, A::Error> {
        let (mut text, mut formatter) = (Vec::with_capacity(8192), PrettyFormatter::new());
        text.extend(b"    ");
        (0..2).try_for_each(|_| formatter.begin_array(&mut io::sink())).map_err(Error::custom)?;
        let mut serializer = serde_json::Serializer::with_formatter(&mut text, formatter);
        let mut map = serializer.serialize_map(None).map_err(Error::custom)?;
        while let Some(name) = fields.next_key::<String>()? {
            map.serialize_key(&name).map_err(Error::custom)?;
            if name == "metadata" {
                let mut metadata = fields.next_value()?;
                drop_volatile(&mut metadata);
                map.serialize_value(&metadata).map_err(Error::custom)?;
            } else {
                fields.next_value_seed(NextValueOf(&mut map))?;
            }
        }
        map.end().map_err(Error::custom)?;
        Ok(Item(text))
    }
}

struct NextValueOf<'a, M>(&'a mut M);

impl<'de, M: SerializeMap> DeserializeSeed<'de> for NextValueOf<'_, M> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        self.0.serialize_value(&Transcoder::new(from)).map_err(Error::custom)
    }
}
