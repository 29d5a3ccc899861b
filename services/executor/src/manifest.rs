//! A Work's manifest as it is sent, and the record of it that a copy carries.

use std::fmt;

use base64::{Engine, engine::general_purpose::STANDARD};
use fleetwake_events::{address::is_foreign_work, semantic};
use fleetwake_interpreter::drop_assigned_metadata;
use fleetwake_json::Value;
use fleetwake_schemas::{
    RefHash, Reference, Work,
    json::{self, Untyped},
    keys::{annotation, label},
};

/// An apply with a version conflicts with any object that has another, and still creates one that is missing.
const UNUSED_VERSION: &str = "9223372036854775807";

/// Which manifest a copy was last given: the value of [`annotation::APPLIED`].
#[derive(Clone, Copy)]
pub struct Stamp {
    pub digest: RefHash,
    /// The Work's generation at the time.
    pub generation: i64,
    /// The manifest's [release](crate::release::digest). A stamp from an earlier version of Fleetwake has none.
    pub release: Option<RefHash>,
}

impl Stamp {
    /// The stamp that applying this manifest leaves, but for its release, which may take a script to tell.
    pub fn new(work: &Work, manifest: &Value) -> Self {
        Self { digest: semantic::digest(manifest), generation: work.metadata.generation, release: None }
    }

    pub fn on(copy: &Value) -> Option<Self> {
        let mut parts = copy.annotation(annotation::APPLIED)?.split('/');
        let (digest, generation) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        Some(Self { digest, generation, release: parts.next().and_then(|release| release.parse().ok()) })
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.digest, self.generation)?;
        self.release.iter().try_for_each(|release| write!(f, "/{release}"))
    }
}

/// Whether a manifest says which object it is.
pub fn has_identity(manifest: &Value) -> bool {
    ![manifest.api_version(), manifest.kind(), manifest.meta("name")].contains(&"")
}

/// Whether a Work has a manifest for this object.
pub fn is_in(work: &Work, identity: &Reference) -> bool {
    work.spec.workload.manifests.iter().any(|manifest| Reference::of(manifest) == *identity)
}

/// Whether a member object is the control plane's to change.
pub fn is_managed(copy: &Value) -> bool {
    copy.label(label::MANAGED) == Some("true")
}

/// Whether a copy was made from another template of the same name than the manifest was.
pub fn is_of_another_template(manifest: &Value, copy: &Value) -> bool {
    let uids = copy.annotation(annotation::TEMPLATE_UID).zip(manifest.annotation(annotation::TEMPLATE_UID));
    uids.is_some_and(|(old, new)| old != new)
}

/// Whether a manifest may take the place of an object that is not managed.
pub fn overwrites(work: &Work, manifest: &Value) -> bool {
    let key = annotation::CONFLICT_RESOLUTION;
    manifest.annotation(key).or(work.metadata.annotation(key)).is_some_and(|way| way.eq_ignore_ascii_case("overwrite"))
}

/// What the copy should hold: the manifest, marked so that the watcher sees the copy and files it under `key`.
pub fn prepare(key: &Reference, work: &Work, manifest: &Value) -> Value {
    let mut desired = manifest.clone();
    if let Some(fields) = desired.as_object_mut() {
        // An applied null would claim the field, such as the rules of an aggregated ClusterRole.
        fields.retain(|name, value| name != "status" && !value.is_null());
    }
    // Other controllers may leave it in their manifests.
    drop_assigned_metadata(&mut desired);
    json::set(&mut desired, &["metadata", "labels", label::MANAGED], "true");
    json::annotate(&mut desired, annotation::WORK_NAMESPACE, work.metadata.namespace.as_str());
    json::annotate(&mut desired, annotation::WORK_NAME, work.metadata.name.as_str());
    json::remove(&mut desired, &["metadata", "annotations", annotation::APPLIED]);
    for name in [annotation::BINDING_NAME, annotation::CLUSTER_BINDING_NAME] {
        if is_foreign_work(key) {
            json::remove(&mut desired, &["metadata", "annotations", name]);
        } else if let Some(binding) = work.metadata.annotation(name) {
            json::annotate(&mut desired, name, binding);
        }
    }
    drop_implied(&mut desired);
    if desired.is_secret() {
        encode_string_data(&mut desired);
    }
    desired
}

/// The body of the apply. It lands only on the given copy, or if there is none, only where no object has the name.
pub fn request(mut desired: Value, stamp: Stamp, copy: Option<&Value>) -> Value {
    // A retention script may have copied it from the member.
    drop_assigned_metadata(&mut desired);
    json::annotate(&mut desired, annotation::APPLIED, stamp.to_string());
    let is_adopted = |copy: &Value| {
        copy.annotation(annotation::ADOPTED).is_some()
            || (!is_managed(copy) && copy.annotation(annotation::RELEASED).is_none())
    };
    if copy.is_some_and(is_adopted) {
        json::annotate(&mut desired, annotation::ADOPTED, "true");
    }
    match copy.map(|copy| copy.meta("uid")) {
        None => json::set(&mut desired, &["metadata", "resourceVersion"], UNUSED_VERSION),
        Some("") => {}
        Some(uid) => json::set(&mut desired, &["metadata", "uid"], uid),
    }
    desired
}

/// Removes, whoever set them, the defaults that an older member does not know and the values that a member derives.
fn drop_implied(desired: &mut Value) {
    match (desired.api_version(), desired.kind()) {
        ("batch/v1", "Job") => {
            let default = if desired["spec"]["podFailurePolicy"].is_null() { "TerminatingOrFailed" } else { "Failed" };
            if desired["spec"]["podReplacementPolicy"] == default {
                json::remove(desired, &["spec", "podReplacementPolicy"]);
            }
        }
        ("v1", "Pod") => {
            // Admission takes both from the member's own PriorityClass, and refuses any other value.
            json::remove(desired, &["spec", "priority"]);
            json::remove(desired, &["spec", "preemptionPolicy"]);
            for container in desired.pointer_mut("/spec/containers").and_then(Value::as_array_mut).into_iter().flatten()
            {
                if container["resizePolicy"].items().iter().all(|rule| rule["restartPolicy"] == "NotRequired") {
                    json::remove(container, &["resizePolicy"]);
                }
            }
        }
        _ => {}
    }
}

/// The server stores `stringData` as `data`, where an apply could neither own it nor remove it again.
fn encode_string_data(secret: &mut Value) {
    let Some(entries) = secret["stringData"].as_object() else { return };
    let encoded: Option<Vec<_>> =
        entries.iter().map(|(key, text)| Some((key.clone(), STANDARD.encode(text.as_str()?)))).collect();
    // Anything but text is left for the member to refuse.
    let Some(encoded) = encoded else { return };
    json::remove(secret, &["stringData"]);
    for (key, value) in encoded {
        json::set(secret, &["data", &key], value);
    }
}
