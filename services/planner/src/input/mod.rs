//! The objects in a user's files.

mod built_in;
pub(crate) mod defaults;
mod files;
pub(crate) mod kinds;
mod schema;
pub(crate) mod syntax;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use fleetwake_events::{Address, Role, semantic};
use fleetwake_json::Value;
use fleetwake_schemas::{
    Kind, Reference,
    json::{self, Untyped},
};
use rayon::prelude::*;

use crate::text::{printable, some_of, title};
use kinds::Kinds;
use syntax::MAX_FILE_BYTES;

/// The problems that are shown at once.
const MAX_PROBLEMS: usize = 20;

/// What is wrong with the files. Each problem names its file, document and field.
#[derive(Debug, thiserror::Error)]
pub struct Invalid(Vec<String>);

impl Invalid {
    fn one(problem: String) -> Self {
        Self(vec![problem])
    }

    fn oversize(name: &str) -> Self {
        Self::one(format!("{name}: is over the limit of {} MiB", MAX_FILE_BYTES >> 20))
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines: Vec<_> = self.0.iter().take(MAX_PROBLEMS).map(|problem| printable(problem)).collect();
        if self.0.len() > MAX_PROBLEMS {
            lines.push(format!("and {} more problems", self.0.len() - MAX_PROBLEMS));
        }
        f.write_str(&lines.join("\n"))
    }
}

/// Objects as they were written, with where they were found.
#[derive(Debug, Default)]
pub struct Input {
    documents: Vec<Document>,
}

#[derive(Debug)]
struct Document {
    origin: String,
    object: Value,
}

/// A running hub, as it was read.
#[derive(Debug, Default)]
pub struct Hub {
    /// An object may come in several API versions, the preferred one first.
    pub objects: Vec<Value>,
    /// The kinds that it serves, and whether each has namespaces.
    pub kinds: BTreeMap<Kind, bool>,
}

impl Input {
    /// Reads files, folders, and for `-` standard input.
    pub fn from_paths(paths: &[PathBuf]) -> Result<Self, Invalid> {
        let mut input = Self::default();
        for path in files::find(paths)? {
            if path == Path::new("-") {
                input.read("stdin", io::stdin().lock())?;
                continue;
            }
            let name = path.display().to_string();
            let file = File::open(&path).map_err(|error| Invalid::one(format!("{name}: {error}")))?;
            if file.metadata().is_ok_and(|metadata| metadata.len() > MAX_FILE_BYTES) {
                return Err(Invalid::oversize(&name));
            }
            input.read(&name, file)?;
        }
        if input.documents.is_empty() {
            let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
            return Err(Invalid::one(format!("no objects in {}", some_of(&names))));
        }
        Ok(input)
    }

    /// Adds the objects of a YAML or JSON stream. Messages call it `name`.
    pub fn read(&mut self, name: &str, stream: impl Read) -> Result<(), Invalid> {
        let (mut bytes, mut stream) = (Vec::new(), stream.take(MAX_FILE_BYTES + 1));
        stream.read_to_end(&mut bytes).map_err(|error| Invalid::one(format!("{name}: {error}")))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(Invalid::oversize(name));
        }
        for (document, number) in syntax::documents(&bytes).into_iter().zip(1_u64..) {
            let (line, object) =
                document.map_err(|error| Invalid::one(format!("{name}, document {number}: {error}")))?;
            self.add(format!("{name}:{line}, document {number}"), object);
        }
        Ok(())
    }

    fn add(&mut self, origin: String, mut object: Value) {
        let item_kind = object.kind().strip_suffix("List").map(str::to_owned);
        let is_list = object.is_array() || (item_kind.is_some() && object.get("items").is_some());
        if !is_list || object.get("items").is_some_and(|items| !items.is_array() && !items.is_null()) {
            return self.documents.push(Document { origin, object });
        }
        let api_version = object.api_version().to_owned();
        let Value::Array(items) = json::remove(&mut object, &["items"]).unwrap_or(object) else { return };
        for (index, mut item) in items.into_iter().enumerate() {
            // The API leaves out the kind of a typed list's items.
            if let Some(kind) = item_kind.as_deref().filter(|kind| !kind.is_empty())
                && item.is_object()
                && item.kind().is_empty()
            {
                json::set(&mut item, &["apiVersion"], api_version.as_str());
                json::set(&mut item, &["kind"], kind);
            }
            self.add(format!("{origin}, items[{index}]"), item);
        }
    }

    /// The kinds of template that the objects are, select or may depend on: what a live plan must read from the hub.
    pub fn template_kinds(&self) -> BTreeSet<Kind> {
        template_kinds(self.documents.iter().map(|document| &document.object))
    }

    /// Checks the objects and puts them in their namespaces. The `hub` tells the scope of the kinds that it serves.
    /// Returns the objects in order of identity, and notes on what was assumed about them.
    pub(crate) fn check(self, namespace: &str, hub: Option<&Hub>) -> Result<(Vec<Value>, Vec<String>), Invalid> {
        let (written, stored) = (self.documents.iter().map(|it| &it.object), hub.iter().flat_map(|hub| &hub.objects));
        let kinds = Kinds::of(written.chain(stored), hub.map(|hub| &hub.kinds));
        let (mut found, mut problems) = (BTreeMap::<Reference, Document>::new(), Vec::new());
        let (mut unscoped, mut unserved, mut unknown) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        let mut unmatchable = Vec::new();
        let examine = |Document { origin, mut object }| {
            let is_named = !object.kind().is_empty() && !object.meta("name").is_empty();
            let named =
                if is_named { format!(" ({})", title(object.kind(), "", object.meta("name"))) } else { String::new() };
            let is_unscoped = is_named && !put_in_scope(&mut object, &kinds, namespace);
            let (mut faults, built_in) = (kinds.problems(&object), built_in::check(&object));
            faults.extend(built_in.problems);
            let causes = if faults.is_empty() { kinds.unmatchable(&object) } else { Vec::new() };
            (Document { origin, object }, named, is_unscoped, faults, built_in.unknown, causes)
        };
        let examined: Vec<_> = self.documents.into_par_iter().map(examine).collect();
        for (Document { origin, object }, named, is_unscoped, faults, fields, causes) in examined {
            if is_unscoped {
                unscoped.insert(object.kind().to_owned());
            }
            unknown.extend(fields.iter().map(|field| format!("{origin}{named}: {field}")));
            if !faults.is_empty() {
                problems.extend(faults.into_iter().map(|fault| format!("{origin}{named}: {fault}")));
                continue;
            }
            unmatchable.extend(causes.iter().map(|cause| format!("{origin}{named}: {cause}. It can never match.")));
            if kinds.is_unserved(&object) {
                unserved.insert(object.kind().to_owned());
            }
            match found.get(&Reference::of(&object)) {
                Some(first) if semantic::same(&first.object, &object) => {}
                Some(first) => problems.push(format!("{origin}{named}: is defined differently in {}", first.origin)),
                None => _ = found.insert(Reference::of(&object), Document { origin, object }),
            }
        }
        if !problems.is_empty() {
            return Err(Invalid(problems));
        }
        let notes = unscoped
            .difference(&unserved)
            .map(|kind| format!("{kind} is taken to be namespaced. If it is not, add its CRD."));
        let notes = notes.chain(unserved.iter().map(|kind| format!("Fleetwake does not act on {kind}.")));
        let unknown = unknown.iter().take(MAX_PROBLEMS);
        let notes = notes
            .chain(unknown.map(|field| format!("{field}: unknown here; right only if the field is new.")))
            .chain(unmatchable.into_iter().take(MAX_PROBLEMS))
            .collect();
        Ok((found.into_values().map(|document| document.object).collect(), notes))
    }
}

/// Gives an object its namespace or takes it away, and says whether the scope of its kind is known.
fn put_in_scope(object: &mut Value, kinds: &Kinds, namespace: &str) -> bool {
    let is_namespaced = kinds.is_namespaced(object);
    if is_namespaced == Some(false) {
        json::remove(object, &["metadata", "namespace"]);
    } else if object["metadata"]["namespace"].is_null() || object["metadata"]["namespace"] == "" {
        json::set(object, &["metadata", "namespace"], namespace);
    }
    is_namespaced.is_some()
}

pub(crate) fn template_kinds<'a>(objects: impl IntoIterator<Item = &'a Value>) -> BTreeSet<Kind> {
    let mut kinds = BTreeSet::new();
    for object in objects {
        if Address::of(None, object).is_some_and(|address| address.role == Role::Template) {
            kinds.insert(Kind::of(object));
        } else {
            kinds.extend(object["spec"]["resourceSelectors"].items().iter().map(Kind::of));
        }
        if object["spec"]["propagateDeps"] == true {
            let usual = ["ConfigMap", "Secret", "ServiceAccount", "PersistentVolumeClaim"];
            kinds.extend(usual.map(|kind| Kind::known("v1", kind)));
        }
    }
    kinds.retain(|kind| !kind.api_version.is_empty() && !kind.kind.is_empty());
    kinds
}
