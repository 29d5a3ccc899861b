//! The versioned MessagePack envelope. `docs/log-format.md` describes it, and golden bytes pin it.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use fleetwake_json::{Text, Value};
use fleetwake_schemas::{
    Kind, RefHash, Reference,
    json::{self, Untyped},
};
use jiff::Timestamp;
use serde::{
    Deserialize, Serialize, Serializer,
    de::{DeserializeOwned, IgnoredAny},
    ser::SerializeMap,
};

use crate::{packing, redaction, semantic, urgency::Urgency};

/// The format that this release writes, and the newest that it reads.
pub const VERSION: u32 = 1;

/// How much of its object an event carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Body {
    /// All of it.
    Whole,
    /// All but what may hold a Secret's bytes.
    Redacted,
    /// Metadata only, because the rest is over NATS's payload limit or the stream is full.
    Oversize,
    /// The object is gone. Only a Job or Pod on a member leaves its last state.
    Tombstone,
}

/// All of an event but its object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Header {
    pub v: u32,
    /// When the watcher saw it, in milliseconds since 1970.
    pub at: i64,
    pub api_version: Text,
    pub kind: Text,
    pub namespace: Text,
    pub name: Text,
    pub uid: Text,
    pub resource_version: Text,
    /// A hash of all but the status, so that a reader can skip status changes without decoding them.
    pub content: RefHash,
    pub body: Body,
    /// The key that the object belongs to. Fleet-wide inputs have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Box<Reference>>,
}

/// The latest state of one object. It stays encoded until someone needs it, which keeps views small.
#[derive(Clone, Debug)]
pub struct Event {
    pub header: Header,
    encoding: Encoding,
    urgency: OnceLock<Urgency>,
}

#[derive(Clone, Debug)]
enum Encoding {
    /// The header and the object, as in the log.
    Payload(Bytes),
    /// The packed object alone. Caches hold many of these, and the header is a quarter of a payload.
    Packed(Box<[u8]>),
    /// An object that is about to be used, and is not kept for long.
    Decoded(Value),
}

/// An event that this release cannot read.
#[derive(Debug, thiserror::Error)]
pub enum Undecodable {
    /// The decoder's own message is left out, because it may quote the payload.
    #[error("the payload is not a Fleetwake event")]
    Malformed,
    #[error("the event has format version {0}, and this release reads up to {VERSION}")]
    TooNew(u32),
    #[error("the object does not fit its type: {0}")]
    Mistyped(String),
}

/// The header's fields and the object. `#[serde(flatten)]` would encode all of it twice.
struct Wire<'a>(&'a Header, Option<Carried<'a>>);

/// The two fields in which a payload may have its object.
#[derive(Deserialize)]
struct Either<'a, T> {
    object: Option<T>,
    packed: Option<&'a [u8]>,
}

enum Carried<'a> {
    Plain(&'a Value),
    Packed(Bytes),
}

impl Wire<'_> {
    fn payload(&self) -> Bytes {
        Bytes::copy_from_slice(&encoded(self))
    }
}

impl Serialize for Wire<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let Self(
            Header { v, at, api_version, kind, namespace, name, uid, resource_version, content, body, key },
            object,
        ) = self;
        let mut map = to.serialize_map(Some(10 + usize::from(key.is_some()) + usize::from(object.is_some())))?;
        map.serialize_entry("v", v)?;
        map.serialize_entry("at", at)?;
        let identity = [("apiVersion", api_version), ("kind", kind), ("namespace", namespace), ("name", name)];
        for (field, text) in identity.into_iter().chain([("uid", uid), ("resourceVersion", resource_version)]) {
            map.serialize_entry(field, text)?;
        }
        map.serialize_entry("content", content)?;
        map.serialize_entry("body", body)?;
        key.iter().try_for_each(|key| map.serialize_entry("key", key))?;
        match object {
            Some(Carried::Plain(object)) => map.serialize_entry("object", object)?,
            Some(Carried::Packed(bytes)) => map.serialize_entry("packed", bytes)?,
            None => {}
        }
        map.end()
    }
}

impl Event {
    /// The event to publish for an object: without Secrets, and within `max_bytes`.
    pub fn published(object: &Value, key: Option<&Reference>, now: Timestamp, max_bytes: usize) -> Self {
        let redacted = redaction::without_secrets(object);
        let (shown, body) = redacted.as_ref().map_or((object, Body::Whole), |stub| (stub, Body::Redacted));
        let (header, plain) = (Header::of(shown, key, body, content_of(shown, body), now), encoded(shown));
        let event = if plain.len() < packing::LEAST_BYTES {
            Self::encode(header, Some(Carried::Plain(shown)))
        } else {
            Self::encode(header, Some(Carried::Packed(packing::pack(&plain).into())))
        };
        if event.payload().len().max(plain.len()) <= max_bytes {
            return event;
        }
        let mut stub = redaction::outline(object);
        // Bookkeeping annotations can be large too, and a reader fetches the whole object anyway.
        json::remove(&mut stub, &["metadata", "annotations"]);
        let event = Self::carrying(&stub, key, Body::Oversize, now);
        // Nothing limits the number of labels, owners or finalizers.
        if event.payload().len() <= max_bytes { event } else { Self::bodiless(object, key, now) }
    }

    /// The smallest event that tells readers to fetch the object.
    pub fn bodiless(object: &Value, key: Option<&Reference>, now: Timestamp) -> Self {
        let mut stub = json::to_json(&Kind::of(object));
        for field in ["namespace", "name", "uid", "resourceVersion", "deletionTimestamp"] {
            if !object.meta(field).is_empty() {
                json::set(&mut stub, &["metadata", field], object.meta(field));
            }
        }
        Self::carrying(&stub, key, Body::Oversize, now)
    }

    /// An event with the whole object, Secrets too. It is for memory, never for the log.
    pub fn in_memory(object: &Value, key: Option<&Reference>, now: Timestamp) -> Self {
        Self::carrying(object, key, Body::Whole, now)
    }

    /// The same for an API server's answer, which the log's event soon replaces. Encoding it would be wasted.
    pub fn of_answer(object: &Value, now: Timestamp) -> Self {
        let header = Header::of(object, None, Body::Whole, content_of(object, Body::Whole), now);
        Self { header, encoding: Encoding::Decoded(object.clone()), urgency: OnceLock::new() }
    }

    /// The same event in the form that takes least memory, for an answer that has to be kept after all.
    pub fn compacted(self: Arc<Self>) -> Arc<Self> {
        let Encoding::Decoded(object) = &self.encoding else { return self };
        Arc::new(Self::encode(self.header.clone(), Some(Carried::Plain(object))))
    }

    /// Like [`in_memory`](Self::in_memory), for a caller that computes the content hash itself.
    pub fn with_content(object: &Value, content: RefHash, now: Timestamp) -> Self {
        Self::encode(Header::of(object, None, Body::Whole, content, now), Some(Carried::Plain(object)))
    }

    /// An event that carries one of Fleetwake's own records rather than an API object.
    pub fn record(record: &impl Serialize, now: Timestamp) -> Self {
        Self::carrying(&json::to_json(record), None, Body::Whole, now)
    }

    /// An event that carries a record derived from this event's object, under that object's identity.
    pub fn derive(&self, record: &impl Serialize) -> Self {
        let record = json::to_json(record);
        let header = Header { content: semantic::digest(&record), body: Body::Whole, ..self.header.clone() };
        Self::encode(header, Some(Carried::Plain(&record)))
    }

    /// The event that says that the object of `last` is gone.
    pub fn tombstone(last: &Header, now: Timestamp) -> Self {
        Self::encode(Header { v: VERSION, at: now.as_millisecond(), body: Body::Tombstone, ..last.clone() }, None)
    }

    /// A tombstone that carries the object's last state. The log keeps one event a subject, so nothing else would.
    pub fn tombstone_with(object: &Value, key: Option<&Reference>, now: Timestamp) -> Self {
        Self::carrying(object, key, Body::Tombstone, now)
    }

    fn carrying(object: &Value, key: Option<&Reference>, body: Body, now: Timestamp) -> Self {
        Self::encode(Header::of(object, key, body, content_of(object, body), now), Some(Carried::Plain(object)))
    }

    fn encode(header: Header, object: Option<Carried>) -> Self {
        let encoding = Encoding::Payload(Wire(&header, object).payload());
        Self { header, encoding, urgency: OnceLock::new() }
    }

    /// Reads a payload from the log. It is copied, so that it does not pin the buffer that it arrived in.
    pub fn decode(payload: &[u8]) -> Result<Self, Undecodable> {
        #[derive(Deserialize)]
        struct Versioned {
            v: u32,
        }
        match read::<Header>(payload) {
            Ok(header) if header.v <= VERSION => {
                let encoding = match read::<Either<IgnoredAny>>(payload) {
                    Ok(Either { object: None, packed: Some(packed) }) => Encoding::Packed(packed.into()),
                    _ => Encoding::Payload(Bytes::copy_from_slice(payload)),
                };
                Ok(Self { header, encoding, urgency: OnceLock::new() })
            }
            _ => Err(match read::<Versioned>(payload) {
                Ok(Versioned { v }) if v > VERSION => Undecodable::TooNew(v),
                _ => Undecodable::Malformed,
            }),
        }
    }

    /// The bytes for the log.
    pub fn payload(&self) -> Bytes {
        match &self.encoding {
            Encoding::Payload(payload) => payload.clone(),
            Encoding::Packed(packed) => Wire(&self.header, Some(Carried::Packed(packed.clone().into()))).payload(),
            Encoding::Decoded(object) => Wire(&self.header, Some(Carried::Plain(object))).payload(),
        }
    }

    /// The [object](Self::object) as JSON, which costs nothing if it is decoded already.
    pub fn untyped(&self) -> Result<Value, Undecodable> {
        if let Encoding::Decoded(object) = &self.encoding { Ok(object.clone()) } else { self.object() }
    }

    /// Decodes the object or record.
    pub fn object<T: DeserializeOwned>(&self) -> Result<T, Undecodable> {
        let mistyped = |error: rmp_serde::decode::Error| Undecodable::Mistyped(error.to_string());
        let packed = match &self.encoding {
            Encoding::Decoded(object) => {
                return T::deserialize(object).map_err(|it| Undecodable::Mistyped(it.to_string()));
            }
            Encoding::Packed(packed) => packed,
            Encoding::Payload(payload) => match read(payload).map_err(mistyped)? {
                Either { object: Some(object), .. } => return Ok(object),
                Either { packed, .. } => packed.ok_or_else(|| Undecodable::Mistyped("the event has none".into()))?,
            },
        };
        read(&packing::unpack(packed).ok_or(Undecodable::Malformed)?).map_err(mistyped)
    }

    /// The urgency of the binding that this event carries. It is decoded once, however many caches hold the event.
    pub fn urgency(&self) -> Urgency {
        *self.urgency.get_or_init(|| self.object().unwrap_or_default())
    }

    pub fn is_tombstone(&self) -> bool {
        self.header.body == Body::Tombstone
    }
}

/// As deep as the JSON parser lets an object be, and far from the end of a thread's stack.
const MAX_DEPTH: usize = 132;

fn encoded(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(8192);
    // Writing JSON values to memory cannot fail.
    let _ = rmp_serde::encode::write_named(&mut bytes, value);
    bytes
}

fn content_of(object: &Value, body: Body) -> RefHash {
    // The omitted part may change with any version, so the version is hashed too. A hash of that part itself would let
    // a reader test guesses.
    if body == Body::Whole { semantic::content_digest(object) } else { semantic::digest(object) }
}

pub(crate) fn read<'a, T: Deserialize<'a>>(payload: &'a [u8]) -> Result<T, rmp_serde::decode::Error> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(payload);
    decoder.set_max_depth(MAX_DEPTH);
    T::deserialize(&mut decoder)
}

/// Removes `managedFields`, which events do not carry. A member's copy keeps those outside its status, because they
/// distinguish drift from the member's own defaults.
pub fn trim(object: &mut Value, is_copy: bool) {
    match object.pointer_mut("/metadata/managedFields") {
        Some(Value::Array(managers)) if is_copy => managers.retain(|manager| manager["subresource"] != "status"),
        _ => drop(json::remove(object, &["metadata", "managedFields"])),
    }
}

impl Header {
    fn of(object: &Value, key: Option<&Reference>, body: Body, content: RefHash, now: Timestamp) -> Self {
        let meta = |field: &str| Text::from(object.meta(field));
        Self {
            v: VERSION,
            at: now.as_millisecond(),
            api_version: object.api_version().into(),
            kind: object.kind().into(),
            namespace: meta("namespace"),
            name: meta("name"),
            uid: meta("uid"),
            resource_version: meta("resourceVersion"),
            content,
            body,
            key: key.cloned().map(Box::new),
        }
    }

    pub fn object_kind(&self) -> Kind {
        Kind::new(&self.api_version, &self.kind)
    }

    /// The object's own identity, which for a binding, Work or copy need not be its key.
    pub fn identity(&self) -> Reference {
        Reference::new(&self.api_version, &self.kind, &self.namespace, &self.name)
    }

    /// The `resourceVersion` as a number. Those of one kind in one cluster grow with time.
    pub fn version(&self) -> u64 {
        self.resource_version.parse().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use fleetwake_json::json;

    use super::*;

    #[test]
    fn whatever_is_published_fits_and_reads_back() {
        let object =
            |metadata: Value, spec: Value| json!({"apiVersion": "v1", "kind": "A", "metadata": metadata, "spec": spec});
        let deepest = (1..127).fold(json!(1), |inner, _| json!([inner]));
        let labels: Value = (0..1000).map(|number| (format!("label-{number}"), "x")).collect();
        for (object, body) in [
            (object(json!({"name": "a"}), deepest.clone()), Body::Whole),
            (object(json!({"name": "a", "annotations": {"a": "x".repeat(600)}}), deepest), Body::Whole),
            (object(json!({"name": "a"}), json!("x".repeat(5000))), Body::Oversize),
            (object(json!({"name": "a", "labels": labels}), json!({})), Body::Oversize),
        ] {
            let published = Event::published(&object, None, Timestamp::now(), 4096);
            let read = Event::decode(&published.payload()).unwrap();
            assert!(published.payload().len() <= 4096);
            assert_eq!((read.header.body, read.header.name.as_str()), (body, "a"));
            assert_eq!(read.object::<Value>().unwrap() == object, body == Body::Whole);
            assert_eq!(read.payload(), published.payload());
        }
    }

    #[test]
    fn answer_reads_as_its_event_in_the_log_will() {
        let object =
            json!({"apiVersion": "v1", "kind": "A", "metadata": {"name": "a", "uid": "u"}, "spec": {"n": [1.5]}});
        let now = Timestamp::now();
        let (answer, logged) = (Event::of_answer(&object, now), Event::published(&object, None, now, usize::MAX));
        assert_eq!((&answer.header, answer.payload()), (&logged.header, logged.payload()));
        assert_eq!((answer.untyped().unwrap(), answer.object::<Value>().unwrap()), (object.clone(), object));
    }
}
