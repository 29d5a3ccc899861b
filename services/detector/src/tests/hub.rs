//! Enough of an API server and of the runtime to take decisions to their end.

use std::collections::{BTreeMap, BTreeSet};

use fleetwake_events::{
    Action, Address, Alert, Context, Decision, Fleet, MemberCopy, Role, Settings, Subject, Target, View, Write,
    address::is_input,
    link::Link,
    listing::{HUB, Listing, Listings, Progress},
};
use fleetwake_schemas::{Binding, Kind, Reference, Work, json::Untyped};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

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
    pub listings: Listings,
    pub alerts: Vec<Alert>,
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
        let subject = Subject::listing(source, &of);
        self.listings.set(
            subject,
            Some(Listing {
                source: source.into(),
                of,
                progress: Progress::Listed,
                propagated: true,
                served: Default::default(),
            }),
        );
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
        let mut sent = Vec::new();
        for _ in 0..10 {
            let before = sent.len();
            let key = |object| Address::of(None, object).map_or_else(|| Reference::of(object), |address| address.key);
            let keys: BTreeSet<_> = self.objects.values().map(key).collect();
            keys.iter().for_each(|key| sent.extend(self.run(key)));
            if sent.len() == before {
                return sent;
            }
        }
        panic!("the writes do not end: {sent:#?}")
    }

    /// What a person who asks is told, as `Code: message` lines.
    pub fn explain(&self, object: &Value) -> String {
        let reasons = self.decide(&Reference::of(object), &BTreeMap::new(), true).reasons;
        reasons.iter().map(|reason| format!("{}: {}\n", reason.code, reason.message)).collect()
    }

    fn run(&mut self, key: &Reference) -> Vec<Write> {
        let (mut live, mut sent) = (BTreeMap::new(), Vec::new());
        for _ in 0..10 {
            let decision = self.decide(key, &live, false);
            assert_eq!(decision.writes, self.decide(key, &live, true).writes, "asking why changed the writes");
            if decision.writes.is_empty() && decision.reads.is_empty() {
                return sent;
            }
            live.extend(decision.reads.into_iter().map(|target| (target.clone(), self.read(&target))));
            for write in decision.writes {
                if let (Action::Create(_), Some(taken)) = (&write.action, self.objects.get(&write.target)) {
                    live.insert(write.target, Some(taken.clone()));
                } else {
                    self.send(&write);
                    live.remove(&write.target);
                    sent.push(write);
                }
            }
            self.alerts.extend(decision.alerts);
        }
        panic!("{key} does not come to rest: {sent:#?}")
    }

    /// As in the runtime, a version that is not served gives the one that is.
    fn read(&self, target: &Target) -> Option<Value> {
        let (stored, object) = self.objects.iter().find(|(at, _)| at.identity() == target.identity())?;
        let mut object = object.clone();
        if let Some(spec) = self.conversions.get(&*target.kind.api_version).filter(|_| stored != target) {
            (object["apiVersion"], object["spec"]) = (target.kind.api_version.to_string().into(), spec.clone());
        }
        Some(object)
    }

    fn send(&mut self, write: &Write) {
        match &write.action {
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
    }

    fn store(&mut self, object: Value) {
        self.second += 1;
        let object = with(object, json!({"metadata": {"resourceVersion": self.second.to_string()}}));
        self.objects.insert(Target::of(&object), object);
    }

    fn now(&self) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + self.second).unwrap()
    }

    fn decide(&self, key: &Reference, live: &BTreeMap<Target, Option<Value>>, explain: bool) -> Decision {
        let mut fleet = Fleet::default();
        let mut view = View { key: key.clone(), live: live.clone(), ..View::default() };
        view.copies = self.copies.iter().filter(|copy| Reference::of(&copy.object) == *key).cloned().collect();
        for (_, object) in self.objects.iter().filter(|(target, _)| !self.unlogged.contains(target)) {
            if is_input(object) {
                fleet.set(&Reference::of(object), Some(object));
            }
            let Some(address) = Address::of(None, object) else { continue };
            match address.role {
                Role::Binding => {
                    let binding = Binding::deserialize(object).unwrap();
                    fleet.set_link(&address.key, Link::of(&binding));
                    view.bindings.extend((address.key == *key).then_some(binding));
                }
                _ if address.key != *key => {}
                Role::Work => view.works.push(Work::deserialize(object).unwrap()),
                _ => view.template = Some(object.clone()),
            }
        }
        let settings = Settings::default();
        let ctx = Context { fleet: &fleet, listings: &self.listings, settings: &settings, now: self.now(), explain };
        SERVICE.tender(key).unwrap_or(SERVICE.decide)(&view, &ctx)
    }
}
