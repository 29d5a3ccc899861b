//! What Helm last applied. Without server-side apply it removes the fields that its previous manifest had.

use std::io::Read;

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::read::GzDecoder;
use fleetwake_json::Value;
use fleetwake_schemas::{Reference, json::Untyped, names};

use crate::{
    input::syntax::{self, MAX_FILE_BYTES},
    outcome::key_title,
};

/// A Helm release.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release {
    namespace: String,
    name: String,
}

impl Release {
    /// The release that an object belongs to.
    pub(super) fn of(object: &Value) -> Option<Self> {
        let name = object.annotation("meta.helm.sh/release-name").filter(|name| names::is_object_name(name))?;
        let namespace = object.annotation("meta.helm.sh/release-namespace").filter(|it| names::is_dns_label(it))?;
        Some(Self { namespace: namespace.to_owned(), name: name.to_owned() })
    }

    /// The API path that lists the Secret of its deployed revision.
    pub fn path(&self) -> String {
        let Self { namespace, name } = self;
        format!("/api/v1/namespaces/{namespace}/secrets?labelSelector=owner%3Dhelm,status%3Ddeployed,name%3D{name}")
    }

    /// The objects of the newest revision in a list of its Secrets, each with its identity.
    pub(super) fn objects(&self, list: &Value) -> Option<Vec<(Reference, Value)>> {
        let secret = list["items"].items().iter().max_by_key(|it| it.label("version")?.parse::<u64>().ok())?;
        let packed = STANDARD.decode(STANDARD.decode(secret["data"]["release"].as_str()?).ok()?).ok()?;
        let mut text = Vec::new();
        GzDecoder::new(&packed[..]).take(MAX_FILE_BYTES).read_to_end(&mut text).ok()?;
        let record: Value = serde_json::from_slice(&text).ok()?;
        let documents = syntax::documents(record["manifest"].as_str()?.as_bytes());
        documents.into_iter().map(|document| document.ok().map(|(_, it)| (Reference::of(&it), it))).collect()
    }

    /// A note that names the `objects` of its manifest which an upgrade to these files deletes.
    pub(super) fn pruning(&self, objects: &[(Reference, Value)], files: &[Reference]) -> Option<String> {
        let pruned = objects.iter().filter(|(written, object)| {
            let stays = written.name.is_empty() || object.annotation("helm.sh/resource-policy") == Some("keep");
            !stays && !files.iter().any(|file| self.names(written, file))
        });
        let pruned: Vec<_> = pruned.map(|(written, _)| key_title(written)).collect();
        let (Self { namespace, name }, pruned) = (self, pruned.join(", "));
        (!pruned.is_empty()).then_some(format!(
            "If the files are the whole of the Helm release {namespace}/{name}, the upgrade also deletes {pruned} on \
             the hub. The plan does not count those copies."
        ))
    }

    /// Whether an identity in its manifest, which may leave the namespace out, is this object's.
    pub(super) fn names(&self, written: &Reference, object: &Reference) -> bool {
        let is_implied = written.namespace.is_empty() && object.namespace == self.namespace;
        (&written.group, &written.kind, &written.name) == (&object.group, &object.kind, &object.name)
            && (is_implied || object.namespace.is_empty() || written.namespace == object.namespace)
    }
}
