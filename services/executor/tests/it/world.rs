//! A hub and one member in memory, for the engine to carry out decisions on.

use std::collections::BTreeMap;

use fleetwake_events::{
    Action, Address, Cascade, Cause, Decision, Pace, Query, Refusal, Target, Write, sync_status::SyncStatuses,
};
use fleetwake_executor::SERVICE;
use fleetwake_fixture::{Fixture, Reply, Server, merged};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    Kind, Reference, Time, Work,
    json::{self, Untyped},
    keys::{annotation, finalizer},
};

pub const MEMBER: &str = "one";
pub const NOTHING: [&str; 0] = [];

pub const REPEATED_KEY: (u16, &str) = (500, "failed to create typed patch object: duplicate entries for key");

pub struct World {
    pub objects: BTreeMap<Target, Value>,
    /// What the log still shows in place of the hub's Work.
    pub stale_work: Option<Value>,
    /// The member's answer to an apply. An object that is not there has no immutable field.
    pub refusal: Option<(u16, &'static str)>,
    /// Whether the member refuses every list.
    pub is_opaque: bool,
    /// The kind whose CRD is being deleted from the hub.
    pub uninstalling: Option<Kind>,
    pub is_replayed: bool,
    /// The last state that a tombstone carries.
    pub removed_copy: Option<Value>,
    /// Which merge patches pass a dry run.
    pub takes_patch: Option<fn(&str) -> bool>,
    pub sync_statuses: SyncStatuses,
    pub now: Time,
    /// Everything that the last `settle` decided.
    pub last: Decision,
    work: Target,
    key: Reference,
}

pub fn settings(data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "default", "name": "web"}, "data": data})
}

pub fn terminating() -> Value {
    json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})
}

pub fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

/// An object of another kind under the same name, made from the template with the UID `first`.
pub fn object(api_version: &str, kind: &str, spec: Value) -> Value {
    let fields = json!({"apiVersion": api_version, "kind": kind, "data": null, "spec": spec});
    with(with(settings(json!({})), fields), annotated(annotation::TEMPLATE_UID, "first"))
}

pub fn with(mut object: Value, patch: Value) -> Value {
    object.merge(&patch);
    object
}

/// Objects as kube-apiserver 1.34 returned them: `manifests` were applied as `fleetwake`, then edited into `copies`.
pub fn recorded() -> Value {
    serde_json::from_str(include_str!("recorded.json")).unwrap()
}

pub fn cluster() -> Value {
    json!({
        "apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": MEMBER, "uid": "c"},
        "spec": {"syncMode": "Push"}, "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    })
}

pub fn work(name: &str, manifests: Vec<Value>) -> Value {
    json!({
        "apiVersion": "work.karmada.io/v1alpha1", "kind": "Work", "spec": {"workload": {"manifests": manifests}},
        "metadata": {"namespace": "karmada-es-one", "name": name, "uid": "w", "generation": 1, "finalizers": [finalizer::WORK]},
    })
}

impl World {
    /// A Work that was rendered from a template.
    pub fn rendered(manifest: Value) -> Self {
        let binding = if manifest.meta("namespace").is_empty() {
            annotation::CLUSTER_BINDING_NAME
        } else {
            annotation::BINDING_NAME
        };
        Self::of(with(work("web-1", vec![manifest]), json!({"metadata": {"annotations": {binding: "web-binding"}}})))
    }

    pub fn of(work: Value) -> Self {
        Self {
            work: Target::of(&work),
            key: Address::of(None, &work).unwrap().key,
            objects: [work, cluster()].into_iter().map(|object| (Target::of(&object), object)).collect(),
            stale_work: None,
            refusal: None,
            is_opaque: false,
            uninstalling: None,
            is_replayed: false,
            removed_copy: None,
            takes_patch: None,
            sync_statuses: SyncStatuses::complete(),
            now: fleetwake_json::from_value(json!("2026-01-01T00:01:00Z")).unwrap(),
            last: Decision::default(),
        }
    }

    pub fn settled(mut self) -> Self {
        self.settle();
        self
    }

    pub fn put(&mut self, object: Value) {
        self.objects.insert(Target::of(&object), object);
    }

    pub fn plant(&mut self, object: Value) {
        self.objects.insert(Target::of(&object).on(MEMBER), object);
    }

    pub fn raw_work(&self) -> Value {
        self.objects[&self.work].clone()
    }

    pub fn work(&self) -> Work {
        fleetwake_json::from_value(self.raw_work()).unwrap()
    }

    /// The member's object for the first manifest; null if there is none.
    pub fn copy(&self) -> Value {
        self.objects.get(&Target::of(self.work().manifest().unwrap()).on(MEMBER)).cloned().unwrap_or_default()
    }

    pub fn edit_work(&mut self, patch: Value) {
        let mut work = self.raw_work();
        work["metadata"]["generation"] = (work.generation() + i64::from(patch.get("spec").is_some())).into();
        self.put(with(work, patch));
    }

    /// Edits the manifest. One that names a template's UID is rendered from such a template.
    pub fn edit_manifest(&mut self, patch: Value) {
        if let Some(uid) = patch.annotation(annotation::TEMPLATE_UID) {
            self.put(with(self.work().manifest().unwrap().clone(), json!({"metadata": {"uid": uid}})));
        }
        let manifest = with(self.work().manifest().unwrap().clone(), patch);
        self.edit_work(json!({"spec": {"workload": {"manifests": [manifest]}}}));
    }

    pub fn edit_copy(&mut self, patch: Value) {
        self.plant(with(self.copy(), patch));
    }

    /// Someone on the member takes these fields over.
    pub fn edit_as(&mut self, manager: &str, subresource: &str, patch: Value) {
        let mut managers = self.copy()["metadata"]["managedFields"].items().to_vec();
        for known in &mut managers {
            disown(&mut known["fieldsV1"], &patch);
        }
        managers.push(with(entry(manager, "Update", &patch), json!({"subresource": subresource})));
        self.edit_copy(with(patch, json!({"metadata": {"managedFields": managers}})));
    }

    pub fn remove_copy(&mut self) {
        self.objects.remove(&Target::of(self.work().manifest().unwrap()).on(MEMBER));
    }

    pub fn pass(&mut self, seconds: i64) {
        self.now = Time(self.now.plus_seconds(seconds));
    }

    /// How the last `settle` deleted the copy, if it did.
    pub fn cascade(&self) -> Option<Cascade> {
        let is_deletion = |write: &&Write| matches!(write.action, Action::Delete(_)) && write.target.cluster.is_some();
        self.last.writes.iter().find(is_deletion).map(|write| write.cascade)
    }

    /// The copy's status, as the Work reports it.
    pub fn reported(&self) -> Value {
        self.raw_work()["status"]["manifestStatuses"][0]["status"].clone()
    }

    /// The `Applied` condition.
    pub fn applied(&self) -> Value {
        let work = self.raw_work();
        work["status"]["conditions"].items().iter().find(|c| c["type"] == "Applied").cloned().unwrap_or_default()
    }

    pub fn health(&self) -> Value {
        self.raw_work()["status"]["manifestStatuses"][0]["health"].clone()
    }

    /// The message of the last reason with this code.
    pub fn said(&self, code: &str) -> &str {
        let reason = self.last.reasons.iter().rfind(|reason| reason.code == code);
        &reason.unwrap_or_else(|| panic!("no {code} in {:?}", self.last.reasons)).message
    }

    /// Reconciles the key. Gives each write as its verb and kind, and whether it may wait.
    pub fn settle(&mut self) -> Vec<String> {
        let mut log = Fixture {
            now: self.now.0,
            logged: self.objects.clone(),
            removed: self.removed_copy.iter().map(|copy| (Target::of(copy).on(MEMBER), copy.clone())).collect(),
            is_replayed: self.is_replayed,
            sync_statuses: self.sync_statuses.clone(),
            ..Fixture::default()
        };
        log.logged.extend(self.stale_work.clone().map(|work| (self.work.clone(), work)));
        self.last = merged(log.start(SERVICE, &self.key).finish(self).into_iter().map(|step| step.explained));
        let words = |(index, write): (usize, &Write)| {
            assert!(!self.last.writes[..index].contains(write), "sent twice: {write:?}");
            let soon = match write.pace {
                Pace::Soon => " soon",
                Pace::WhenQuiet => " when quiet",
                Pace::Now | Pace::Eviction => "",
            };
            format!("{} {}{soon}", write.action.verb(), write.target.kind.kind)
        };
        self.last.writes.iter().enumerate().map(words).collect()
    }
}

impl Server for World {
    fn read(&self, target: &Target) -> Option<Value> {
        let Some(query) = &target.query else { return self.objects.get(target).cloned() };
        let there = self.objects.iter().filter(|(at, _)| {
            at.cluster == target.cluster && (at.namespace == target.namespace || target.namespace.is_empty())
        });
        let of_kind = there.clone().filter(|(at, _)| at.kind == target.kind).map(|(_, object)| object.clone());
        match query {
            Query::WouldCreate(new) if new.contains("\"globalDefault\":true") => None,
            Query::WouldCreate(_) => {
                let is_valid = self.refusal.is_none_or(|(_, words)| words.contains("immutable"));
                (is_valid || self.refusal == Some(REPEATED_KEY)).then(|| true.into())
            }
            Query::WouldPatch(patch) => self.takes_patch.is_some_and(|takes| takes(patch)).then(|| true.into()),
            Query::Authorship => self.objects.get(&Target { query: None, ..target.clone() }).map(|it| json!([it])),
            Query::Prometheus(_) => None,
            Query::Uninstalling => Some((self.uninstalling.as_ref() == Some(&target.kind)).into()),
            _ if self.is_opaque => None,
            Query::Webhook(_) => None,
            Query::Contents => Some(there.map(|(_, object)| object.clone()).collect()),
            Query::List | Query::Outlines => Some(of_kind.collect()),
            Query::Matching(labels) => {
                let terms = || labels.split(',').filter_map(|term| term.split_once('='));
                Some(of_kind.filter(|object| terms().all(|(key, value)| object.label(key) == Some(value))).collect())
            }
        }
    }

    fn write(&mut self, write: &Write) -> Reply {
        let old = self.objects.get(&write.target).cloned();
        let refusal = self.refusal.filter(|(_, words)| old.is_some() || !words.contains("immutable"));
        let new = match (&write.action, refusal) {
            (Action::Apply(_), Some((code, words))) => return refused(code, words),
            (Action::Apply(body), None) => Some(apply(body, &old.unwrap_or_default())),
            (Action::Patch(patch) | Action::PatchStatus(patch), _) => Some(with(old.unwrap(), patch.clone())),
            (Action::Delete(precondition), _) => {
                assert_eq!(precondition["uid"], old.as_ref().unwrap().meta("uid"));
                old.filter(|_| write.cascade != Cascade::Background).map(|old| with(old, terminating()))
            }
            (Action::Create(_), Some((code, words))) if write.target.cluster.is_none() => return refused(code, words),
            (Action::Create(work), _) => Some(with(work.clone(), json!({"metadata": {"uid": "twin"}}))),
        };
        match new.clone() {
            Some(new) => self.objects.insert(write.target.clone(), new),
            None => self.objects.remove(&write.target),
        };
        Reply::Written(new)
    }
}

fn refused(code: u16, words: &str) -> Reply {
    let reasons = [("typed patch object", Cause::SCHEMA_MISMATCH), ("being terminated", Cause::NAMESPACE_TERMINATING)];
    let reasons = reasons.into_iter().filter(|(sign, _)| words.contains(sign));
    let causes = reasons.map(|(_, reason)| Cause { reason: reason.into(), ..Cause::default() });
    let field = words.starts_with("spec.").then(|| Cause { field: words.into(), ..Cause::default() });
    let causes = causes.chain(field).collect();
    Reply::Refused(Refusal { causes, ..Refusal::new(code, words) })
}

/// An apply by the only writer, with every list atomic.
fn apply(body: &Value, old: &Value) -> Value {
    assert_eq!(body.meta("uid"), old.meta("uid"), "an apply must name the copy that it was decided for");
    assert_eq!(body.meta("resourceVersion").is_empty(), !old.is_null(), "a create must not land on another object");
    let uid = if old.is_null() { "new" } else { old.meta("uid") };
    let metadata = json!({"uid": uid, "resourceVersion": null, "generation": old.generation() + 1, "managedFields": [entry("fleetwake", "Apply", body)]});
    let mut new = with(body.clone(), json!({"metadata": metadata}));
    json::set(&mut new, &["status"], old["status"].clone());
    new
}

/// The `managedFields` entry of a manager that wrote these fields.
pub fn entry(manager: &str, operation: &str, written: &Value) -> Value {
    fn fields(value: &Value) -> Value {
        let children = value.as_object().into_iter().flatten();
        Value::Object(children.map(|(name, child)| (format!("f:{name}"), fields(child))).collect())
    }
    json!({"manager": manager, "operation": operation, "fieldsV1": fields(written)})
}

fn disown(fields: &mut Value, written: &Value) {
    for (name, value) in written.as_object().into_iter().flatten() {
        let name = format!("f:{name}");
        match fields.get_mut(&name) {
            Some(inner) if value.is_object() => disown(inner, value),
            _ => drop(json::remove(fields, &[&name])),
        }
    }
}
