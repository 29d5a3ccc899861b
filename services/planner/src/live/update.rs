//! One object of the files that the hub has already, and what applying it would make of the stored one.

use fleetwake_events::{Action, Target, semantic};
use fleetwake_json::Value;
use fleetwake_schemas::{
    json::{self, Untyped},
    keys::FIELD_MANAGER,
};

use super::{
    helm::Release,
    overlay::{self, LAST_APPLIED},
};

/// Parts of the keys of the labels and annotations that release tools add to whatever they apply.
const STAMPS: [&str; 7] = [
    "app.kubernetes.io/managed-by",
    "applyset.kubernetes.io/",
    "argocd.argoproj.io/installation-id",
    "argocd.argoproj.io/tracking-id",
    "config.k8s.io/owning-inventory",
    "meta.helm.sh/",
    ".toolkit.fluxcd.io/name",
];

/// How an object is applied, which decides whether a field that its file drops is removed.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Applier {
    /// Under this field manager.
    ServerSide(String),
    /// By a comparison with this earlier manifest.
    ClientSide(Value),
    /// By a comparison with the manifest in this release's Secret.
    Helm(Release),
    Unknown,
}

/// What the hub says to an update in a dry run.
#[derive(Clone, Debug)]
pub enum Answer {
    /// The object as it would store it.
    Accepted(Value),
    /// It accepts the object only as a new one, for this reason.
    Immutable(String),
    Refused(String),
    /// Why it could not be asked.
    Unknown(String),
}

/// An object of the files, and the stored one of its name in the same API version.
#[derive(Debug)]
pub struct Update {
    pub written: Value,
    pub(super) stored: Value,
    pub(super) applier: Applier,
    /// The result of the dry run. Without one, the plan merges as kubectl would.
    pub answer: Option<Answer>,
}

impl Update {
    /// `stored` must still have its `managedFields`, which show how it was applied.
    pub(super) fn new(mut written: Value, mut stored: Value, field_manager: Option<&str>) -> Self {
        overlay::drop_servers_fields(&mut written);
        json::remove(&mut written, &["status"]);
        let applier = field_manager.map_or_else(|| Applier::of(&stored), |name| Applier::ServerSide(name.to_owned()));
        json::remove(&mut stored, &["metadata", "managedFields"]);
        Self { written, stored, applier, answer: None }
    }

    /// The object.
    pub fn target(&self) -> Target {
        Target::of(&self.written)
    }

    /// The write that applies it, with its field manager; `None` if there is sure to be no change.
    pub fn request(&self) -> Option<(Action, &str)> {
        let Applier::ServerSide(manager) = &self.applier else {
            return self.patch().map(|patch| (Action::Patch(patch), "kubectl-client-side-apply"));
        };
        let mut manifest = self.written.clone();
        for section in ["labels", "annotations"] {
            for (key, value) in self.stored["metadata"][section].as_object().into_iter().flatten() {
                if STAMPS.iter().any(|stamp| key.contains(stamp)) && manifest["metadata"][section][key].is_null() {
                    json::set(&mut manifest, &["metadata", section, key], value.clone());
                }
            }
        }
        Some((Action::Apply(manifest), manager))
    }

    /// What changes in the stored object, as a merge patch.
    pub(super) fn patch(&self) -> Option<Value> {
        let after = match (&self.answer, &self.applier) {
            (Some(Answer::Accepted(after)), _) => after.clone(),
            (_, Applier::ClientSide(last)) => overlay::applied(&self.stored, last.clone(), self.written.clone()),
            _ => overlay::applied(&self.stored, Value::Null, self.written.clone()),
        };
        let [before, after] = [self.stored.clone(), after].map(|mut object| {
            overlay::drop_servers_fields(&mut object);
            json::remove(&mut object, &["status"]);
            object
        });
        semantic::merge_patch(&before, &after)
    }

    /// Why a field that the file drops would not show as removed, if it would not.
    pub(super) fn doubt(&self) -> Option<String> {
        match (&self.applier, &self.answer) {
            (Applier::ServerSide(_), Some(Answer::Unknown(why))) => Some(format!("the dry run failed ({why})")),
            (Applier::Helm(_), _) => Some("the Secret of the Helm release cannot be read".to_owned()),
            (Applier::Unknown, _) => Some("nothing records what was last applied".to_owned()),
            _ => None,
        }
    }
}

impl Applier {
    /// A controller may apply a field or two as well. The user's tool is the manager that owns the most.
    fn of(stored: &Value) -> Self {
        let entries = stored["metadata"]["managedFields"].items().iter();
        let mut entries: Vec<_> =
            entries.filter(|entry| entry["subresource"].is_null() && entry["manager"] != FIELD_MANAGER).collect();
        entries.sort_by_cached_key(|entry| std::cmp::Reverse(entry["fieldsV1"].to_string().len()));
        let server_side = |entry: &&Value| {
            let manager = entry["manager"].as_str().filter(|_| entry["operation"] == "Apply")?;
            Some(Self::ServerSide(manager.to_owned()))
        };
        let recorded = || serde_json::from_str(stored.annotation(LAST_APPLIED)?).ok().filter(Value::is_object);
        (entries.first().and_then(server_side))
            .or_else(|| recorded().map(Self::ClientSide))
            .or_else(|| Release::of(stored).map(Self::Helm))
            .or_else(|| entries.iter().find_map(server_side))
            .unwrap_or(Self::Unknown)
    }
}
