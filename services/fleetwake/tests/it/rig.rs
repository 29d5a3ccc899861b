//! A hub, three members and a NATS for one test at a time.
//!
//! API servers are slow to start, so all tests share one fleet. Each gets a fresh NATS, a namespace of its own, and a
//! hub without the policies, bindings and Works of earlier tests.

pub mod engine;
pub mod objects;
pub mod probes;
pub mod shop;

use std::{collections::BTreeMap, fmt::Debug, process::Output, time::Duration};

use fleetwake_json::{Value, json};
use fleetwake_runtime::report;
use fleetwake_sandbox::{Api, Capacity, Fleet, Nats, NatsBuilder, RequestCounts, Signal, StandIn, eventually, object};
use tokio::sync::{Mutex, MutexGuard, OnceCell};

pub use self::{engine::Engine, objects::*};

pub const BINARY: &str = env!("CARGO_BIN_EXE_fleetwake");
pub const MEMBERS: [&str; 3] = ["member1", "member2", "member3"];
pub const SERVICES: [&str; 6] = ["watcher", "detector", "scheduler", "renderer", "executor", "aggregator"];
/// How long anything may take. It is generous, because no test asserts speed.
pub const PATIENCE: Duration = Duration::from_secs(90);
/// How long nothing must happen to count as quiet: longer than a status write is held for merging, twice over.
pub const STILLNESS: Duration = Duration::from_secs(3);

static TURN: Mutex<()> = Mutex::const_new(());
static FLEET: OnceCell<Fleet> = OnceCell::const_new();

/// Waits until no other test uses servers. For tests that start a fleet of their own.
pub async fn turn() -> MutexGuard<'static, ()> {
    TURN.lock().await
}

pub struct Rig {
    pub fleet: &'static Fleet,
    pub nats: Nats,
    pub stand_in: StandIn,
    /// This test's namespace, which exists on the hub.
    pub ns: String,
    _turn: MutexGuard<'static, ()>,
}

impl Rig {
    /// An initialised hub with three registered members. No service runs yet.
    pub async fn start() -> Self {
        let rig = Self::before_init(Nats::builder()).await;
        rig.init(&[]).await;
        rig
    }

    /// The same with a NATS of this kind, which `init` has not been run on.
    pub async fn before_init(nats: NatsBuilder) -> Self {
        let turn = turn().await;
        let fleet =
            FLEET.get_or_init(async || Fleet::builder().members(3).restorable_hub().start().await.unwrap()).await;
        for cluster in fleet.members.iter().chain([fleet.hub()]) {
            cluster.server.process().signal(Signal::CONT).unwrap();
            cluster.start().await.unwrap();
        }
        let stand_in = StandIn::start(&fleet.members, &Capacity::new("1000", "4000Gi", 100_000)).await.unwrap();
        let ns = format!("test-{:08x}", fastrand::u32(..));
        let rig = Self { fleet, nats: nats.start().await.unwrap(), stand_in, ns, _turn: turn };
        rig.clear_hub().await;
        rig.clear_pods().await;
        rig.hub().ensure_namespace(&rig.ns).await.unwrap();
        rig
    }

    /// Runs `init` with these flags, and registers the members.
    pub async fn init(&self, flags: &[&str]) {
        let is_first = self.hub().collection_path(WORK_API, "Work", "").await.is_err();
        self.stdout(&[&["init"], flags].concat()).await;
        if is_first {
            self.fleet.restart_hub_controllers().unwrap();
        }
        self.fleet.register_members().await.unwrap();
    }

    async fn clear_hub(&self) {
        let hub = self.hub();
        if hub.collection_path(WORK_API, "Work", "").await.is_err() {
            return;
        }
        for mut kind in fleetwake_schemas::crd::installed() {
            let spec = kind["spec"].take();
            let api_version =
                format!("{}/{}", spec["group"].as_str().unwrap(), spec["versions"][0]["name"].as_str().unwrap());
            for left in hub.list(&api_version, spec["names"]["kind"].as_str().unwrap(), "").await.unwrap() {
                self.remove_by_force(&left).await;
            }
        }
        for namespace in hub.list("v1", "Namespace", "").await.unwrap() {
            let skip = fleetwake_schemas::keys::label::SKIP_AUTO_PROPAGATION;
            let name = namespace["metadata"]["name"].as_str().unwrap();
            if name.starts_with("karmada-es-") && !namespace["metadata"]["deletionTimestamp"].is_null() {
                eventually(name, PATIENCE, async || hub.get(&namespace).await.map(|found| found.is_none()))
                    .await
                    .unwrap();
            } else if namespace["metadata"]["labels"][skip].is_null() {
                let _ = hub.patch(&namespace, &json!({"metadata": {"labels": {skip: "true"}}})).await;
            }
        }
    }

    /// Pods that an earlier test's kubelet has made would take capacity from this test.
    async fn clear_pods(&self) {
        for member in MEMBERS.map(|name| self.member(name)) {
            for pod in member.list("v1", "Pod", "").await.unwrap() {
                let path = member.path_of(&pod).await.unwrap() + "?gracePeriodSeconds=0";
                member.raw(http::Method::DELETE, &path, None).await.unwrap();
            }
        }
    }

    /// Deletes a hub object without its finalizers, as the loss of the hub would.
    pub async fn remove_by_force(&self, object: &Value) {
        let _ = self.hub().patch(object, &json!({"metadata": {"finalizers": null}})).await;
        self.hub().delete(object).await.unwrap();
    }

    pub fn hub(&self) -> &Api {
        self.fleet.hub().api()
    }

    pub fn member(&self, name: &str) -> &Api {
        self.fleet.member(name).unwrap().api()
    }

    /// Runs a command against this hub and NATS.
    pub async fn cli(&self, args: &[&str]) -> Output {
        let mut command = tokio::process::Command::new(BINARY);
        command.args(args).env("KUBECONFIG", self.fleet.hub().kubeconfig()).env("NATS_URL", self.nats.urls().join(","));
        tokio::time::timeout(PATIENCE, command.kill_on_drop(true).output()).await.expect("the command ends").unwrap()
    }

    /// Runs a command that must succeed, and returns what it printed.
    pub async fn stdout(&self, args: &[&str]) -> String {
        let output = self.cli(args).await;
        assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Starts `run all`, and waits until it serves and every member is ready for work.
    pub async fn run_all(&self) -> Engine {
        let engine = self.spawn(&["all"]);
        engine.ready().await;
        self.members_ready().await;
        engine
    }

    /// The same with one process for each service, in the order of [`SERVICES`].
    pub async fn run_split(&self) -> Vec<Engine> {
        let engines: Vec<_> = SERVICES.iter().map(|service| self.spawn(&[service])).collect();
        for engine in &engines {
            engine.ready().await;
        }
        self.members_ready().await;
        engines
    }

    /// Waits until every member is Ready, untainted, measured, and holds this test's namespace.
    pub async fn members_ready(&self) {
        for name in MEMBERS {
            let is_usable = |cluster: Value| {
                let is_measured = cluster["status"]["resourceSummary"].is_object();
                fleetwake_sandbox::has_condition(&cluster, "Ready")
                    && cluster["spec"]["taints"].is_null()
                    && is_measured
            };
            expect(name, true, async || self.hub().get(&cluster(name)).await.unwrap().is_some_and(is_usable)).await;
        }
        self.placed(&object("v1", "Namespace", "", &self.ns), &MEMBERS).await;
    }

    /// Applies objects to the hub, in order.
    pub async fn apply(&self, objects: &[&Value]) {
        for object in objects {
            self.hub().apply(object).await.unwrap();
        }
    }

    /// The field at this JSON pointer in each member's copy, as `{member: value}`. Members without one are left out.
    pub async fn across(&self, object: &Value, pointer: &str) -> Value {
        let mut found = BTreeMap::new();
        for name in MEMBERS {
            if let Ok(Some(copy)) =
                tokio::time::timeout(Duration::from_secs(10), self.member(name).get(object)).await.unwrap()
            {
                found.insert(name, copy.pointer(pointer).cloned().unwrap_or_default());
            }
        }
        json!(found)
    }

    /// Waits until exactly the members in `want` hold the object, with these values.
    pub async fn reaches(&self, object: &Value, pointer: &str, want: Value) {
        expect(&format!("{pointer} of {}", object["metadata"]), want, async || self.across(object, pointer).await)
            .await;
    }

    /// Waits until exactly these members hold the object, and returns the UIDs of their copies.
    pub async fn placed(&self, object: &Value, members: &[&str]) -> Value {
        self.reaches(object, "/metadata/name", each(members, &object["metadata"]["name"])).await;
        self.across(object, UID).await
    }

    /// Waits until the hub's object shows this value.
    pub async fn reports(&self, object: &Value, pointer: &str, want: Value) {
        let read = async || self.hub().get(object).await.ok().flatten()?.pointer(pointer).cloned();
        expect(&format!("the hub's {pointer} of {}", object["metadata"]), Some(want), read).await;
    }

    /// Waits until the hub's Deployment reports its current generation, with this many replicas ready in all.
    pub async fn rolled_out(&self, deployment: &Value, ready: i64) {
        let progress = async || {
            let stored = self.hub().get(deployment).await.ok().flatten()?;
            let is_current = stored["status"]["observedGeneration"] == stored["metadata"]["generation"];
            let count = |of: &Value| of["status"]["readyReplicas"].as_i64().unwrap_or(0);
            if count(&stored) == ready || stored["spec"]["replicas"] != count(&stored) {
                return Some((is_current, count(&stored)));
            }
            // A duplicated Deployment shows one copy's count, and its binding has those of all.
            let bindings = self.hub().list(BINDING_API, "ResourceBinding", stored["metadata"]["namespace"].as_str()?);
            let bindings = bindings.await.ok()?;
            let binding = bindings.iter().find(|it| it["spec"]["resource"]["uid"] == stored["metadata"]["uid"])?;
            Some((is_current, binding["status"]["aggregatedStatus"].as_array()?.iter().map(count).sum()))
        };
        expect(&format!("the rollout of {}", deployment["metadata"]), Some((true, ready)), progress).await;
    }

    /// This namespace's bindings.
    pub async fn bindings(&self) -> Vec<Value> {
        self.hub().list(BINDING_API, "ResourceBinding", &self.ns).await.unwrap()
    }

    /// The Works that carry an object of this namespace.
    pub async fn works(&self) -> Vec<Value> {
        let mut works = self.hub().list(WORK_API, "Work", "").await.unwrap();
        works.retain(|work| work["spec"]["workload"]["manifests"][0]["metadata"]["namespace"] == self.ns);
        works
    }

    /// Waits until the template has no copy, and this namespace has no binding or Work at all.
    pub async fn leaves_nothing(&self, template: &Value) {
        self.placed(template, &[]).await;
        expect("bindings and Works", (0, 0), async || (self.bindings().await.len(), self.works().await.len())).await;
    }

    /// The write requests that the hub and each member have served so far.
    pub async fn writes(&self) -> Vec<RequestCounts> {
        let mut counts = Vec::new();
        for cluster in [self.fleet.hub()].into_iter().chain(&self.fleet.members) {
            counts.push(cluster.api().writes().await.unwrap());
        }
        counts
    }

    /// Waits for a spell without writes, and returns the counts so far.
    pub async fn settle(&self) -> Vec<RequestCounts> {
        let log = self.log().await;
        let (mut before, deadline) = (self.writes().await, tokio::time::Instant::now() + PATIENCE);
        loop {
            // On a busy machine a write is held for merging longer than the spell lasts.
            let reports = report::gather(&log, usize::MAX, STILLNESS).await.unwrap();
            let is_holding = reports.iter().flat_map(|report| &report.services).any(|service| service.holding > 0);
            let now = self.writes().await;
            if now == before && !is_holding {
                return now;
            }
            assert!(tokio::time::Instant::now() < deadline, "writes never stop: {:?}", difference(&now, &before));
            before = now;
        }
    }

    /// Settles, and returns the writes since an earlier count as `{"hub PATCH works/status": 2}`.
    pub async fn writes_since(&self, earlier: &[RequestCounts]) -> Value {
        json!(difference(&self.settle().await, earlier))
    }
}

fn difference(now: &[RequestCounts], earlier: &[RequestCounts]) -> BTreeMap<String, u64> {
    let mut writes = BTreeMap::new();
    for (name, (now, earlier)) in ["hub"].into_iter().chain(MEMBERS).zip(now.iter().zip(earlier)) {
        for (request, count) in now.since(earlier).iter() {
            *writes.entry(format!("{name} {} {}", request.verb, request.resource)).or_default() += count;
        }
    }
    writes
}

/// Waits until `probe` returns `want`.
pub async fn expect<T: PartialEq + Debug>(what: &str, want: T, probe: impl AsyncFn() -> T) {
    let deadline = tokio::time::Instant::now() + PATIENCE;
    loop {
        let got = probe().await;
        if got == want {
            return;
        }
        assert!(tokio::time::Instant::now() < deadline, "{what}: wanted {want:?}, got {got:?}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
