//! Enough of an API server for the engine to take decisions to their end.

use std::collections::{BTreeMap, BTreeSet};

use fleetwake_events::{
    Action, Address, KubeEvent, MemberCopy, Target, Write,
    binding_summary::BindingSummary,
    sync_status::{HUB, SyncStatuses},
};
use fleetwake_fixture::{Fixture, Reply, Run, Server};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{Binding, Kind, Reference, json::Untyped, keys::label};
use jiff::Timestamp;
use serde::Deserialize;

use super::with;
use crate::SERVICE;

#[derive(Default)]
pub struct Hub {
    objects: BTreeMap<Target, Value>,
    /// Objects that a live read finds but the log lacks.
    pub unlogged: BTreeSet<Target>,
    /// The `spec` of each template in its other API versions.
    pub conversions: BTreeMap<&'static str, Value>,
    pub copies: Vec<MemberCopy>,
    pub sync_statuses: SyncStatuses,
    pub kube_events: Vec<KubeEvent>,
    /// The writes that have gone through since the last `settle` began.
    sent: Vec<Write>,
    /// It advances with every write, and serves as resource version too.
    second: i64,
}

impl Hub {
    /// A hub that got these objects in this order, after the detector has run.
    pub fn running(objects: impl IntoIterator<Item = Value>) -> Self {
        let mut hub = Self::default();
        hub.list(HUB, Kind::new("apps/v1", "Deployment"));
        objects.into_iter().for_each(|object| hub.create(object));
        hub.settle();
        hub
    }

    pub fn list(&mut self, source: &str, of: Kind) {
        fleetwake_fixture::list(&mut self.sync_statuses, source, of);
    }

    pub fn find(&self, object: &Value) -> Option<&Value> {
        self.objects.get(&Target::of(object))
    }

    pub fn get(&self, object: &Value) -> &Value {
        self.find(object).unwrap()
    }

    pub fn bindings(&self) -> Vec<&Value> {
        self.objects.values().filter(|object| object.kind().ends_with("ResourceBinding")).collect()
    }

    pub fn create(&mut self, object: Value) {
        let born = json!({"uid": format!("uid-{}", self.second), "creationTimestamp": self.now()});
        self.store(with(object, json!({"metadata": born})));
    }

    pub fn edit(&mut self, object: &Value, patch: Value) {
        self.store(with(self.get(object).clone(), patch));
    }

    /// Edits an object and lets the detector run.
    pub fn change(&mut self, object: &Value, patch: Value) -> Vec<Write> {
        self.edit(object, patch);
        self.settle()
    }

    /// Creates an object and lets the detector run.
    pub fn add(&mut self, object: Value) -> Vec<Write> {
        self.create(object);
        self.settle()
    }

    /// Removes an object whatever its finalizers.
    pub fn remove(&mut self, object: &Value) -> Value {
        self.objects.remove(&Target::of(object)).unwrap()
    }

    /// Decides every key until nothing is written. Returns the writes that went through.
    pub fn settle(&mut self) -> Vec<Write> {
        for _ in 0..10 {
            let before = self.sent.len();
            let key = |object| Address::of(None, object).map_or_else(|| Reference::of(object), |address| address.key);
            for key in self.objects.values().map(key).collect::<BTreeSet<_>>() {
                let steps = self.start(&key).finish(self).into_iter().map(|step| step.decision);
                self.kube_events.extend(steps.filter(|step| !step.writes.is_empty()).flat_map(|step| step.kube_events));
            }
            if self.sent.len() == before {
                return std::mem::take(&mut self.sent);
            }
        }
        panic!("the writes do not end: {:#?}", self.sent)
    }

    /// What a person who asks is told, as `Code: message` lines.
    pub fn explain(&self, object: &Value) -> String {
        let reasons = self.start(&Reference::of(object)).decide().unwrap().explained.reasons;
        reasons.iter().map(|reason| format!("{}: {}\n", reason.code, reason.message)).collect()
    }

    fn start(&self, key: &Reference) -> Run {
        let mut log = Fixture {
            now: self.now(),
            logged: self.objects.clone(),
            sync_statuses: self.sync_statuses.clone(),
            ..Fixture::default()
        };
        log.logged.retain(|target, _| !self.unlogged.contains(target));
        let bindings = log.logged.values().filter(|object| object.kind().ends_with("ResourceBinding"));
        for binding in bindings.map(|binding| Binding::deserialize(binding).unwrap()) {
            log.fleet.set_summary(&binding.reference(), BindingSummary::of(&binding));
        }
        for MemberCopy { cluster, object } in &self.copies {
            let managed = with(object.clone(), json!({"metadata": {"labels": {label::MANAGED: "true"}}}));
            log.logged.insert(Target::of(object).on(cluster), managed);
        }
        log.start(SERVICE, key)
    }

    fn store(&mut self, object: Value) {
        self.second += 1;
        let object = with(object, json!({"metadata": {"resourceVersion": self.second.to_string()}}));
        self.objects.insert(Target::of(&object), object);
    }

    fn now(&self) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + self.second).unwrap()
    }
}

impl Server for Hub {
    /// As in the runtime, a version that is not served gives the one that is.
    fn read(&self, target: &Target) -> Option<Value> {
        let (stored, object) = self.objects.iter().find(|(at, _)| at.identity() == target.identity())?;
        let mut object = object.clone();
        if let Some(spec) = self.conversions.get(&*target.kind.api_version).filter(|_| stored != target) {
            (object["apiVersion"], object["spec"]) = (target.kind.api_version.to_string().into(), spec.clone());
        }
        Some(object)
    }

    fn write(&mut self, write: &Write) -> Reply {
        match &write.action {
            Action::Create(_) if self.objects.contains_key(&write.target) => return Reply::Conflict,
            Action::Create(object) => self.create(object.clone()),
            Action::Patch(patch) | Action::PatchStatus(patch) => {
                let stored = self.objects[&write.target].clone();
                assert_eq!(patch.meta("uid"), stored.meta("uid"));
                assert!(["", stored.meta("resourceVersion")].contains(&patch.meta("resourceVersion")));
                self.edit(&stored, patch.clone());
            }
            Action::Delete(_) => drop(self.objects.remove(&write.target)),
            Action::Apply(_) => panic!("the detector wrote to a member"),
        }
        self.sent.push(write.clone());
        Reply::Written(self.read(&write.target))
    }
}
