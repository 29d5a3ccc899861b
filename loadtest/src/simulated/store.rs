//! The objects of one simulated API server: versions, preconditions, patches and watches, and no more.

use std::{
    collections::BTreeMap,
    ops::Bound::{Excluded, Unbounded},
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use axum::body::Bytes;
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    Kind, Time,
    json::{self, Untyped},
    keys::FIELD_MANAGER,
};
use http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// All simulated servers share one counter, as if they shared an etcd.
static VERSION: AtomicU64 = AtomicU64::new(2);

/// A namespace and a name.
pub type Name = (String, String);
/// Is told of each write, with the object before and after it.
type Witness = Box<dyn Fn(&Value, &Value) + Send + Sync>;

/// The objects of one kind.
pub struct Collection {
    pub kind: Kind,
    pub plural: String,
    pub is_namespaced: bool,
    witness: OnceLock<Witness>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each with its version, and as text, which takes a tenth of the memory of a parsed value.
    objects: BTreeMap<Name, (u64, Bytes)>,
    watches: Vec<UnboundedSender<Bytes>>,
}

/// A write request's body.
pub enum Change {
    Create(Value),
    /// A server-side apply by the object's only manager.
    Apply(Value),
    /// A merge patch or a JSON patch.
    Patch(Value),
    PatchStatus(Value),
    PutStatus(Value),
}

impl Collection {
    pub fn new(kind: Kind, plural: &str, is_namespaced: bool) -> Self {
        Self { kind, plural: plural.to_owned(), is_namespaced, witness: OnceLock::new(), state: Mutex::default() }
    }

    /// Has a function called for each write from now on. A collection takes only one.
    pub fn witness(&self, witness: impl Fn(&Value, &Value) + Send + Sync + 'static) {
        self.witness.get_or_init(|| Box::new(witness));
    }

    /// Stores an object as it is, as if it had always been there.
    pub fn seed(&self, object: &Value) {
        self.state.lock().objects.insert(name_of(object), (1, text(object)));
    }

    pub fn get(&self, name: &Name) -> Option<Bytes> {
        self.state.lock().objects.get(name).map(|(_, text)| text.clone())
    }

    /// Every object, one at a time.
    pub fn all(&self) -> impl Iterator<Item = Value> + use<> {
        let texts: Vec<_> = self.state.lock().objects.values().map(|(_, text)| text.clone()).collect();
        texts.into_iter().map(|text| parse(&text))
    }

    /// One page of a list. All pages name the version of the first, from which a watch repeats what has changed since.
    pub fn page(&self, limit: usize, token: &str) -> Bytes {
        let state = self.state.lock();
        let (version, after) = serde_json::from_str::<(u64, Name)>(token)
            .map_or_else(|_| (VERSION.load(Relaxed), Unbounded), |(version, name)| (version, Excluded(name)));
        let items: Vec<_> = state.objects.range((after, Unbounded)).take(limit).collect();
        let next = items.last().filter(|_| items.len() == limit).map(|(name, _)| json!([version, name]).to_string());
        let head =
            format!(r#"{{"metadata":{},"items":["#, json!({"resourceVersion": version.to_string(), "continue": next}));
        let items: Vec<_> = items.iter().map(|(_, (_, text))| &text[..]).collect();
        [head.as_bytes(), &items.join(&b','), b"]}"].concat().into()
    }

    /// The lines of a watch from this version.
    pub fn watch(&self, from: u64) -> UnboundedReceiver<Bytes> {
        let (mut state, (sender, receiver)) = (self.state.lock(), unbounded_channel());
        let mut missed: Vec<_> = state.objects.values().filter(|(version, _)| *version > from).collect();
        missed.sort_by_key(|(version, _)| *version);
        missed.into_iter().for_each(|(_, text)| drop(sender.send(line("MODIFIED", text))));
        state.watches.push(sender);
        receiver
    }

    /// Tells each watch that it has missed nothing so far.
    pub fn bookmark(&self) {
        let mut state = self.state.lock();
        let mark = text(&json!({"metadata": {"resourceVersion": VERSION.load(Relaxed).to_string()}}));
        state.watches.retain(|watch| watch.send(line("BOOKMARK", &mark)).is_ok());
    }

    pub fn end_watches(&self) {
        self.state.lock().watches.clear();
    }

    /// Carries out a write, and returns the object as it then is. A create names its object in its body.
    pub fn write(&self, name: Option<Name>, change: Change) -> Result<Bytes, StatusCode> {
        let (Change::Create(body)
        | Change::Apply(body)
        | Change::Patch(body)
        | Change::PatchStatus(body)
        | Change::PutStatus(body)) = &change;
        let (name, mut state) = (name.unwrap_or_else(|| name_of(body)), self.state.lock());
        let stored = state.objects.get(&name).map(|(_, text)| text.clone());
        let old = stored.as_deref().map(parse).unwrap_or_default();
        let mut new = changed(&old, change)?;
        if let Some(stored) = stored.filter(|_| new == old) {
            return Ok(stored);
        }
        let version = VERSION.fetch_add(1, Relaxed) + 1;
        let generation = old.generation() + i64::from(new["spec"] != old["spec"]);
        let metadata = &mut new["metadata"];
        metadata["resourceVersion"] = version.to_string().into();
        if old.is_null() {
            metadata["uid"] = format!("00000000-0000-4000-8000-{version:012x}").into();
            metadata["creationTimestamp"] = json!(Time::from(jiff::Timestamp::now()));
        }
        if generation > 0 {
            metadata["generation"] = generation.into();
        }
        let text = text(&new);
        state.watches.retain(|watch| watch.send(line("MODIFIED", &text)).is_ok());
        state.objects.insert(name, (version, text.clone()));
        self.witness.get().inspect(|witness| witness(&old, &new));
        Ok(text)
    }
}

/// The object after a change, before it gets its new version. A missing object is null.
fn changed(old: &Value, change: Change) -> Result<Value, StatusCode> {
    let is_status = matches!(change, Change::PatchStatus(_));
    match change {
        Change::Create(new) if old.is_null() => Ok(new),
        Change::Create(_) => Err(StatusCode::CONFLICT),
        Change::Apply(mut new) => {
            let manager = json!({
                "manager": FIELD_MANAGER, "operation": "Apply", "apiVersion": new["apiVersion"],
                "fieldsType": "FieldsV1", "fieldsV1": fields(&new),
            });
            new["metadata"]["managedFields"] = json!([manager]);
            for field in ["uid", "creationTimestamp", "generation", "resourceVersion"] {
                old["metadata"].get(field).into_iter().for_each(|kept| new["metadata"][field] = kept.clone());
            }
            old.get("status").into_iter().for_each(|kept| new["status"] = kept.clone());
            Ok(new)
        }
        _ if old.is_null() => Err(StatusCode::NOT_FOUND),
        Change::PutStatus(put) if put.meta("resourceVersion") != old.meta("resourceVersion") => {
            Err(StatusCode::CONFLICT)
        }
        Change::PutStatus(mut put) => {
            let mut new = old.clone();
            new["status"] = put["status"].take();
            Ok(new)
        }
        Change::Patch(mut patch) | Change::PatchStatus(mut patch) if patch.is_object() => {
            let differs = |field: &str| patch["metadata"].get(field).is_some_and(|it| *it != old["metadata"][field]);
            if differs("resourceVersion") || differs("uid") {
                return Err(StatusCode::CONFLICT);
            }
            patch.as_object_mut().into_iter().for_each(|it| it.retain(|field, _| (field == "status") == is_status));
            let mut new = old.clone();
            new.merge(&patch);
            Ok(new)
        }
        Change::Patch(patch) | Change::PatchStatus(patch) => {
            let patch: json_patch::Patch = fleetwake_json::from_value(patch).map_err(|_| StatusCode::BAD_REQUEST)?;
            let mut new = serde_json::json!(old);
            // Kubernetes lets a patch test a missing field for null.
            new["status"] = new["status"].take();
            json_patch::patch(&mut new, &patch).map_err(|_| StatusCode::UNPROCESSABLE_ENTITY)?;
            Ok(json::to_json(&new))
        }
    }
}

/// The fields that an apply of this value owns. Every list counts as one field.
fn fields(value: &Value) -> Value {
    let owned = value.as_object().into_iter().flatten();
    Value::Object(owned.map(|(name, field)| (format!("f:{name}"), fields(field))).collect())
}

pub fn name_of(object: &Value) -> Name {
    (object.meta("namespace").to_owned(), object.meta("name").to_owned())
}

/// Text that is no JSON reads as null.
pub fn parse(text: &[u8]) -> Value {
    serde_json::from_slice(text).unwrap_or_default()
}

fn text(object: &Value) -> Bytes {
    Bytes::copy_from_slice(&serde_json::to_vec(object).unwrap_or_default())
}

fn line(change: &str, object: &[u8]) -> Bytes {
    [br#"{"type":""#, change.as_bytes(), br#"","object":"#, object, b"}\n"].concat().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paged_list_and_the_watch_after_it_miss_no_change_and_a_stale_patch_is_refused() {
        let all = Collection::new(Kind::new("v1", "Pod"), "pods", true);
        let name = |name: &str| Some(("ns".to_owned(), name.to_owned()));
        for name in ["a", "b", "c"] {
            all.write(None, Change::Create(json!({"metadata": {"namespace": "ns", "name": name}, "spec": 1}))).unwrap();
        }
        let first = parse(&all.page(2, ""));
        let patch = json!({"metadata": {"resourceVersion": first["items"][0].meta("resourceVersion")}, "spec": 2});
        assert_eq!(parse(&all.write(name("a"), Change::Patch(patch.clone())).unwrap()).generation(), 2);
        assert_eq!(all.write(name("a"), Change::Patch(patch)), Err(StatusCode::CONFLICT));
        let last = parse(&all.page(2, first.meta("continue")));
        assert_eq!((last["items"].items().len(), last["items"][0].meta("name"), last.meta("continue")), (1, "c", ""));
        let mut watch = all.watch(last.meta("resourceVersion").parse().unwrap());
        assert_eq!(parse(&watch.try_recv().unwrap())["object"]["spec"], 2);
        assert!(watch.is_empty());
    }
}
