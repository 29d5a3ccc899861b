//! A toy service that copies `spec.want` to `status.seen`, and an engine that runs it.

use std::{sync::Arc, time::Duration};

use fleetwake_engine::{Answer, Config, Effect, Engine, Feed, Load, Message, Now, Observed, Reconcile, Trace};
use fleetwake_events::{
    Address, Context, Decision, Event, Interest, KubeEvent, Pace, Precondition, Role, Service, Subject, Target, View,
    Write, reservation::Reservation, sync_status::SyncStatuses,
};
use fleetwake_json::{Value, json};
use fleetwake_schemas::Reference;

pub const MS: Duration = Duration::from_millis(1);
/// What a Toy that `reserves` writes when another has the only pod.
pub const NO_CAPACITY: u64 = 99;

pub const TOY: Service = Service {
    name: "toy",
    reads: &[(Role::Template, Interest::Everything)],
    reads_secrets: false,
    reads_summaries: true,
    reads_capacity: true,
    per_cluster: false,
    decide,
    input_reconcilers: &[],
    affected: |_, _| Vec::new(),
};

fn decide(view: &View, ctx: &Context) -> Decision {
    let Some(toy) = &view.template else { return Decision::default() };
    let is = |flag: &str| toy["spec"][flag] == true;
    let (mut decision, mut after) = (Decision { waiting: is("waiting"), ..Decision::default() }, toy.clone());
    after["status"]["seen"] = toy["spec"]["want"].clone();
    if is("reserves") && ctx.fleet.reservations.get(&view.key).is_none() {
        let pod = || fleetwake_json::from_value(json!({"a": {"pods": "1"}})).unwrap();
        let reservation = Reservation { key: view.key.clone(), taken: pod(), room: pod(), ..Reservation::default() };
        match ctx.fleet.reservations.taken_in("a") {
            None => decision.reservation = Some(reservation),
            Some(_) => after["status"]["seen"] = NO_CAPACITY.into(),
        }
    }
    let pace = if is("soon") { Pace::Soon } else { Pace::Now };
    decision.write(Write::update_status(toy, &after, Precondition::Uid, "a test").map(|write| write.paced(pace)));
    if is("alerts") {
        decision.write(Write::create(&json!({"apiVersion": "v1", "kind": "Other"}), "a test"));
        let (uid, reason, message) = Default::default();
        decision.kube_events.push(KubeEvent { about: Target::of(toy), uid, reason, message });
    }
    decision
}

pub fn toy(version: u64, spec: Value, seen: Option<u64>) -> Value {
    let metadata = json!({"name": "top", "uid": "t", "resourceVersion": version.to_string()});
    json!({"apiVersion": "toys.test/v1", "kind": "Toy", "metadata": metadata, "spec": spec, "status": {"seen": seen}})
}

/// A Toy that wants the number of its version.
pub fn wanting(version: u64) -> Value {
    toy(version, json!({"want": version}), None)
}

pub struct Rig {
    pub engine: Engine,
    pub now: Now,
    pub load: Load,
}

impl Rig {
    pub fn new(toy: Value) -> Self {
        Self::of(TOY, toy)
    }

    pub fn of(service: Service, toy: Value) -> Self {
        let config = Config { evictions_per_second: Some(1.0), ..Config::unpaced(&[service], Default::default()) };
        let mut rig = Self {
            engine: Engine::offline(config, SyncStatuses::complete()),
            now: Now::default(),
            load: Load::default(),
        };
        rig.log(&toy);
        rig
    }

    pub fn after(&mut self, millis: u32) -> &mut Self {
        self.now = (self.now.wall + MS * millis).into();
        self
    }

    pub fn log(&mut self, object: &Value) {
        self.engine.load(Observed::of(None, object, self.now.wall), self.now);
    }

    pub fn log_deletion(&mut self, object: &Value) {
        let Observed { location, event } = Observed::of(None, object, self.now.wall);
        self.engine.load(Observed { location, event: Event::tombstone(&event.header, self.now.wall).into() }, self.now);
    }

    pub fn log_traced(&mut self, toy: &Value, trace: Trace) {
        let key = Reference::of(toy);
        let subject = Subject::keyed(&Address::of(None, toy).unwrap(), &key, 1);
        let event = Event::in_memory(toy, Some(&key), self.now.wall);
        let message = Message { sequence: 1, subject, event, trace: Some(trace) };
        self.engine.observe(Feed::Partition(0), message, self.now).unwrap();
    }

    pub fn poll(&mut self) -> Vec<Reconcile> {
        self.engine.poll(self.load, self.now)
    }

    /// The next effect apart from deciding.
    pub fn next(&mut self, reconcile: &mut Reconcile) -> Effect {
        loop {
            match self.engine.next(reconcile, self.now) {
                Effect::Decide(fleet) => _ = reconcile.decide(&fleet, self.now.wall),
                effect => return effect,
            }
        }
    }

    /// Starts the reconcile that is due, and takes it to its first requests.
    pub fn sending(&mut self) -> (Reconcile, Arc<Decision>) {
        let mut reconcile = self.poll().remove(0);
        let Effect::Send(step) = self.next(&mut reconcile) else { panic!("it sends nothing") };
        (reconcile, step)
    }

    pub fn answer(&mut self, reconcile: &mut Reconcile, step: &Decision, answer: Answer) {
        self.engine.complete(reconcile, &step.writes[0].target, Some(&step.writes[0]), answer, self.now);
    }

    /// Checks that a reconcile sends nothing more, and gives its failure.
    pub fn end(&mut self, reconcile: &mut Reconcile) -> Option<String> {
        let Effect::Done(ended) = self.next(reconcile) else { panic!("it goes on") };
        ended.failure
    }

    /// Lets every write of a reconcile go through. Gives the numbers written.
    pub fn carry_out(&mut self, mut reconcile: Reconcile) -> Vec<u64> {
        let mut written = Vec::new();
        while let Effect::Send(step) = self.next(&mut reconcile) {
            let seen = step.writes[0].action.body()["status"]["seen"].as_u64();
            let stored = toy(100, reconcile.view().template.as_ref().unwrap()["spec"].clone(), seen);
            self.answer(&mut reconcile, &step, Answer::written(&step.writes[0], Some(stored.clone()), self.now.wall));
            written.extend(seen);
        }
        written
    }

    /// The same for all reconciles that are due.
    pub fn wanted(&mut self) -> Vec<u64> {
        self.poll().into_iter().flat_map(|reconcile| self.carry_out(reconcile)).collect()
    }
}
