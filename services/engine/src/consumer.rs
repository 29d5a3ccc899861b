//! One service in one process: the partitions that it owns, and which changes enqueue which of its keys.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use fleetwake_events::{Affected, Change, Interest, Role, Service};
use fleetwake_schemas::{RefHash, Reference};

use crate::{
    cache::Cache,
    clock::Now,
    entry::ChangeType,
    key::{Key, Place},
    queue::Queue,
    request::{Class, Flow, Request, Task},
    trace::Trace,
};

/// How many of a partition's recently changed keys go before the resync at a take-over.
const MOST_RECENT: usize = 32;
/// How lately a key must have changed to be among them.
const RECENT_MS: i64 = 60_000;
/// How long the resync waits after a take-over. Services that start together would otherwise all be busy with theirs
/// just as the changes that they have missed pass from one to the next.
const HEAD_START: Duration = Duration::from_millis(250);
const TAKE_OVER: &str = "a start or take-over";

/// How one service is doing.
#[derive(Debug, Default)]
pub struct Progress {
    pub owned: Vec<u16>,
    /// How many of those partitions cannot be served yet.
    pub replaying: usize,
    pub keys: usize,
    pub queued: usize,
    pub running: usize,
    /// How many keys hold a write back.
    pub holding: usize,
    /// The keys in back-off, with their errors.
    pub failing: Vec<(Task, String)>,
}

#[derive(Clone, Debug)]
pub(crate) struct Consumer {
    pub service: Service,
    pub concurrency: usize,
    pub owned: BTreeSet<u16>,
    pub queue: Queue,
    /// When the resync after the latest take-over may start, until it has.
    pub resync_at: Option<Duration>,
    /// The selections that need a scan of all keys, by namespace. One scan serves all that have come since the last.
    scans: BTreeMap<String, Vec<(Affected, Request)>>,
}

impl Consumer {
    pub fn new(service: Service, concurrency: usize) -> Self {
        Self {
            service,
            concurrency,
            owned: BTreeSet::new(),
            queue: Queue::default(),
            resync_at: None,
            scans: BTreeMap::new(),
        }
    }

    pub fn object_changed(
        &mut self,
        number: u16,
        (hash, key): (RefHash, &Key),
        place: &Place,
        change: ChangeType,
        now: Now,
    ) {
        let (class, only_if_waiting) = match (self.service.interest(place.role), change) {
            (Some(Interest::WhileUnbound) | None, _) | (Some(Interest::Content), ChangeType::Status) => return,
            _ if !self.owned.contains(&number) => return,
            (Some(Interest::ContentOrTrouble), ChangeType::Status) => (Class::Spec, !key.urgency.is_troubled),
            (Some(Interest::LowPriority), _) | (_, ChangeType::Status) => (Class::Status, false),
            (_, ChangeType::Added | ChangeType::Content) => (Class::Spec, false),
        };
        let cluster = self.service.per_cluster.then(|| place.cluster.as_str().into());
        let task = Task { key: hash, cluster, is_input: false };
        if !only_if_waiting || self.queue.is_waiting(&task) {
            let request = Request::new(class, cause_of(place, change), now.monotonic);
            // A new app goes through several changes before it runs, and only its binding tells them from edits.
            let is_new = match self.service.interest(Role::Binding) {
                Some(_) => !key.urgency.is_running,
                None => change == ChangeType::Added,
            };
            self.queue.push(task, request_for(key, is_new, request));
        }
    }

    pub fn input_changed(&mut self, cache: &Cache, input: &Reference, trace: Option<&Trace>, now: Now) {
        if self.service.input_reconciler(input).is_some() {
            let request = Request::new(Class::Spec, input.to_string(), now.monotonic);
            self.push_input(cache, input.hash(), Request { trace: trace.cloned(), ..request });
        }
    }

    pub fn fleet_changed(&mut self, cache: &Cache, change: &Change, request: &Request) {
        // If the service panics while it selects the affected keys, all keys are reconciled, and each fails alone.
        let concerned = catch_unwind(AssertUnwindSafe(|| (self.service.affected)(change, &cache.inputs.fleet)));
        for selection in concerned.unwrap_or_else(|_| vec![Affected::ALL, Affected::Inputs]) {
            self.enqueue(cache, selection, request);
        }
    }

    pub fn enqueue(&mut self, cache: &Cache, selection: Affected, request: &Request) {
        let namespace = match &selection {
            Affected::Waiting => return self.queue.push_waiting(request),
            Affected::Inputs => return self.resync_inputs(cache, None, request),
            Affected::Input(input) => {
                return self.push_input(cache, input.hash(), Request { class: Class::Spec, ..request.clone() });
            }
            Affected::Key(key) => {
                let hash = key.hash();
                if let Some(key) = cache.key(hash).filter(|_| self.owned.contains(&cache.number_of(hash))) {
                    self.push_key(hash, key, &Request { class: Class::Spec, ..request.clone() });
                }
                return;
            }
            Affected::Kind { namespace, .. } | Affected::Namespace(namespace) => namespace.clone(),
            Affected::Cluster(_) => String::new(),
        };
        let scans = self.scans.entry(namespace).or_default();
        if scans.iter().all(|(earlier, _)| *earlier != selection) {
            scans.push((selection, request.clone()));
        }
    }

    /// Enqueues the keys that the pending selections cover.
    pub fn scan(&mut self, cache: &Cache) {
        let scans = std::mem::take(&mut self.scans);
        let owned = self.owned.iter().take_while(|_| !scans.is_empty()).filter_map(|it| cache.partitions.get(it));
        for (hash, key) in owned.flat_map(|partition| &partition.keys) {
            let candidates = [key.reference.namespace.as_str(), ""].into_iter().filter_map(|it| scans.get(it));
            for (selection, request) in candidates.flatten() {
                let cluster = if let Affected::Cluster(name) = selection { Some(name.as_str()) } else { None };
                if cluster.map_or_else(|| selection.covers(&key.reference), |name| key.is_in(name)) {
                    let is_there = |task: &Task| task.cluster.as_deref().zip(cluster).is_none_or(|(own, it)| own == it);
                    for task in tasks(&self.service, *hash, key).filter(is_there) {
                        self.queue.push(task, request_for(key, false, request.clone()));
                    }
                }
            }
        }
    }

    /// Enqueues everything in one owned partition, or in all.
    pub fn resync(&mut self, cache: &Cache, only: Option<u16>, now: Now) {
        let request = Request::new(Class::Resync, TAKE_OVER, now.monotonic);
        self.resync_at = Some(now.monotonic + HEAD_START);
        self.resync_inputs(cache, only, &request);
        let recently = now.wall.as_millisecond() - RECENT_MS;
        for (number, partition) in cache.partitions.iter().filter(|(number, _)| only.is_none_or(|it| it == **number)) {
            if !partition.sync.is_ready || !self.owned.contains(number) {
                continue;
            }
            let mut keys: Vec<_> = partition.keys.iter().map(|(hash, key)| (key.changed_at(), *hash, key)).collect();
            keys.sort_by_key(|(changed_at, ..)| Reverse(*changed_at));
            for (rank, (changed_at, hash, key)) in keys.into_iter().enumerate() {
                // The previous owner may have missed the latest changes, so they do not wait for the resync.
                let class = if changed_at >= recently && rank < MOST_RECENT { Class::Spec } else { Class::Resync };
                self.push_key(hash, key, &Request { class, ..request.clone() });
            }
        }
    }

    pub fn progress(&self, cache: &Cache) -> Progress {
        let partitions = || self.owned.iter().filter_map(|number| cache.partitions.get(number));
        Progress {
            owned: self.owned.iter().copied().collect(),
            replaying: partitions().filter(|partition| !partition.sync.is_ready).count(),
            keys: partitions().map(|partition| partition.keys.len()).sum(),
            queued: self.queue.depth(),
            running: self.queue.running().count(),
            holding: self.queue.holding(),
            failing: self.queue.failing().map(|(task, error)| (task.clone(), error.to_owned())).collect(),
        }
    }

    fn resync_inputs(&mut self, cache: &Cache, only: Option<u16>, request: &Request) {
        for (hash, input) in cache.inputs.iter() {
            if only.is_none_or(|number| cache.number_of(hash) == number)
                && self.service.input_reconciler(input).is_some()
            {
                self.push_input(cache, hash, Request { class: Class::Spec, ..request.clone() });
            }
        }
    }

    fn push_input(&mut self, cache: &Cache, key: RefHash, request: Request) {
        if self.owned.contains(&cache.number_of(key)) {
            self.queue.push(Task { key, cluster: None, is_input: true }, request);
        }
    }

    fn push_key(&mut self, hash: RefHash, key: &Key, request: &Request) {
        for task in tasks(&self.service, hash, key) {
            self.queue.push(task, request_for(key, false, request.clone()));
        }
    }
}

/// The tasks of one key: one, or one for each cluster that it has objects in.
pub(crate) fn tasks<'a>(service: &Service, hash: RefHash, key: &'a Key) -> impl Iterator<Item = Task> + use<'a> {
    let places = key.objects().map(|(place, _)| place).filter(|place| service.interest(place.role).is_some());
    let clusters: BTreeSet<_> = places.map(|place| service.per_cluster.then_some(place.cluster.as_str())).collect();
    clusters.into_iter().map(move |cluster| Task { key: hash, cluster: cluster.map(Arc::from), is_input: false })
}

fn request_for(key: &Key, is_new: bool, request: Request) -> Request {
    Request { priority: key.urgency.priority, flow: Flow::new(&key.reference.namespace, is_new), ..request }
}

fn cause_of(place: &Place, change: ChangeType) -> String {
    let part = if change == ChangeType::Status { "the status of " } else { "" };
    match place.role {
        Role::Template => format!("{part}the template"),
        Role::Binding => format!("{part}the binding"),
        Role::Work => format!("{part}the Work for {}", place.cluster),
        Role::Member => format!("{part}the copy on {}", place.cluster),
    }
}
