//! One service with what it has read from the log, and the keys that it has yet to decide.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use fleetwake_events::{
    Change, Context, Decision, Fleet, Interest, MemberCopy, Role, Service, Settings, Subject, Target, View, Wake,
    address::INPUT_KINDS,
    envelope::Undecodable,
    listing::{HUB, Listing, Listings, Progress},
};
use fleetwake_schemas::{RefHash, Reference};
use jiff::Timestamp;
use rayon::prelude::*;
use serde_json::Value;

use super::{Entry, transition::Transition};

/// What a service decides in one go.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Unit {
    Tended(Reference),
    /// A key, with its cluster if the service decides each apart.
    Key(Reference, Option<String>),
}

impl Unit {
    pub fn key(&self) -> &Reference {
        let (Self::Tended(key) | Self::Key(key, _)) = self;
        key
    }
}

/// What live reads have found since a unit was woken.
pub type Reads = BTreeMap<Target, Option<Value>>;

type Objects = BTreeMap<RefHash, Arc<Entry>>;

#[derive(Clone, Debug)]
pub struct Consumer {
    pub service: Service,
    pub fleet: Fleet,
    /// Whether propagation policies get their IDs and verdicts, which no placement depends on.
    pub tends_policies: bool,
    /// The sequence up to which it has read the log in a replay, and not as things happened.
    pub replayed: u64,
    listings: Listings,
    keys: HashMap<Reference, Objects>,
    /// The same keys, in an order in which those of one kind are together.
    ordered: BTreeSet<Reference>,
    /// The sequence of the newest entry read, for each input and each link.
    seen: HashMap<RefHash, u64>,
    tended: BTreeSet<Reference>,
    due: HashSet<Unit>,
    /// Matched against the keys once for a whole batch, so that many changes do not each scan them.
    wakes: Vec<Wake>,
    waiting: BTreeSet<Unit>,
    /// The keys that passed over a change of status, and must look again if they turn out to wait.
    unheeded: HashSet<Reference>,
    timers: BTreeMap<Unit, Timestamp>,
}

impl Consumer {
    pub fn new(service: Service) -> Self {
        Self {
            service,
            fleet: Fleet::default(),
            tends_policies: true,
            replayed: 0,
            listings: Listings::complete(),
            keys: HashMap::new(),
            ordered: BTreeSet::new(),
            seen: HashMap::new(),
            tended: BTreeSet::new(),
            due: HashSet::new(),
            wakes: Vec::new(),
            waiting: BTreeSet::new(),
            unheeded: HashSet::new(),
            timers: BTreeMap::new(),
        }
    }

    /// Folds in an object's entry from the log, unless a newer one is there.
    pub fn observe(&mut self, entry: &Arc<Entry>) {
        self.fold(entry, None);
    }

    /// Shows a server's answer in the view of the unit that asked, which its echo through the log then does not wake.
    pub fn overlay(&mut self, unit: &Unit, answer: Option<&Arc<Entry>>) {
        let is_own = |entry: &&Arc<Entry>| match unit {
            Unit::Tended(input) => entry.whole.header.identity() == *input,
            Unit::Key(key, _) => entry.address.as_ref().is_some_and(|address| address.key == *key),
        };
        if let Some(entry) = answer.filter(is_own) {
            self.fold(entry, Some(unit));
        }
    }

    fn fold(&mut self, entry: &Arc<Entry>, busy: Option<&Unit>) {
        let header = &entry.whole.header;
        let is_input =
            INPUT_KINDS.iter().any(|kind| kind.kind == header.kind && kind.api_version == header.api_version);
        if entry.member.is_none() && is_input && self.is_news(entry) {
            self.observe_input(entry);
        }
        let Some(address) = &entry.address else { return };
        let Some(interest) = self.service.interest(address.role) else { return };
        let objects = match self.keys.get_mut(&address.key) {
            Some(objects) => objects,
            None => {
                self.ordered.insert(address.key.clone());
                self.keys.entry(address.key.clone()).or_default()
            }
        };
        if objects.get(&entry.id).is_some_and(|known| known.sequence >= entry.sequence) {
            return;
        }
        let old = objects.insert(entry.id, Arc::clone(entry));
        if old.is_none() && address.role == Role::Template {
            let of = header.object_kind();
            let subject = Subject::listing(HUB, &of);
            self.listings.set(
                subject,
                Some(Listing {
                    source: HUB.to_owned(),
                    of,
                    progress: Progress::Listed,
                    propagated: true,
                    served: Default::default(),
                }),
            );
        }
        let is_edit =
            old.is_none_or(|old| (old.whole.header.content, old.whole.header.body) != (header.content, header.body));
        let wakes = match interest {
            Interest::Everything | Interest::Unhurried => true,
            Interest::Content => is_edit,
            Interest::ContentOrTrouble if is_edit || entry.urgency.is_troubled => true,
            Interest::ContentOrTrouble => {
                self.unheeded.insert(address.key.clone());
                self.waiting.contains(&Unit::Key(address.key.clone(), None))
            }
            Interest::WhileUnbound => false,
        };
        if wakes && (self.service.per_cluster || busy.is_none_or(|unit| *unit.key() != address.key)) {
            let units = self.units_of(&address.key).into_iter().filter(|unit| match unit {
                Unit::Key(_, Some(cluster)) => address.cluster.is_empty() || *cluster == address.cluster,
                _ => true,
            });
            self.due.extend(units.filter(|unit| Some(unit) != busy));
        }
    }

    /// Folds in a binding's link, which travels apart from the binding.
    pub fn observe_link(&mut self, entry: &Entry) {
        let Some(address) = entry.address.as_ref().filter(|address| address.role == Role::Binding) else { return };
        if self.service.reads_across_keys && self.is_news(entry) {
            let change = self.fleet.set_link(&address.key, entry.link.as_deref().cloned());
            self.react(change);
        }
    }

    /// Wakes the units whose time has come.
    pub fn tick(&mut self, now: Timestamp) {
        self.due.extend(self.timers.extract_if(.., |_, moment| *moment <= now).map(|(unit, _)| unit));
        let expired = self.fleet.promises.expire(now);
        self.react(expired.then_some(Change::PromiseExpired));
    }

    /// Wakes every unit that has set a time, whether or not it has come.
    pub fn wake_timers(&mut self) {
        self.due.extend(std::mem::take(&mut self.timers).into_keys());
    }

    /// Takes all units that are due: inputs first, then keys by their binding's priority.
    pub fn take_batch(&mut self) -> Vec<Unit> {
        self.resolve_wakes();
        let mut batch: Vec<_> = std::mem::take(&mut self.due).into_iter().collect();
        batch.par_sort_unstable();
        batch.sort_by_cached_key(|unit| {
            let objects = self.keys.get(unit.key()).into_iter().flat_map(Objects::values);
            let priority =
                objects.filter(|entry| entry.role() == Some(Role::Binding)).map(|entry| entry.urgency.priority).max();
            (matches!(unit, Unit::Key(..)), Reverse(priority.unwrap_or_default()))
        });
        batch
    }

    /// The units of one key: one, or one for each cluster that it has objects in.
    pub fn units_of(&self, key: &Reference) -> Vec<Unit> {
        let Some(objects) = self.keys.get(key) else { return Vec::new() };
        if !self.service.per_cluster {
            return vec![Unit::Key(key.clone(), None)];
        }
        let clusters = objects.values().filter_map(|entry| entry.address.as_ref()).map(|address| &address.cluster);
        let clusters: BTreeSet<_> = clusters.filter(|cluster| !cluster.is_empty()).collect();
        clusters.into_iter().map(|cluster| Unit::Key(key.clone(), Some(cluster.clone()))).collect()
    }

    pub fn decide(&self, unit: &Unit, reads: &Reads, settings: &Settings, now: Timestamp, explain: bool) -> Decision {
        self.decide_from(unit, &self.view(unit, reads), settings, now, explain)
    }

    /// What a unit decides from. It does not depend on the fleet, so it can be made ahead of the decision.
    pub fn view(&self, unit: &Unit, reads: &Reads) -> Result<View, Undecodable> {
        let mut view = View { key: unit.key().clone(), live: reads.clone(), ..View::default() };
        if let Unit::Key(_, cluster) = unit {
            view.cluster.clone_from(cluster);
            self.fill(&mut view)?;
        }
        Ok(view)
    }

    pub fn decide_from(
        &self,
        unit: &Unit,
        view: &Result<View, Undecodable>,
        settings: &Settings,
        now: Timestamp,
        explain: bool,
    ) -> Decision {
        let context = Context { fleet: &self.fleet, listings: &self.listings, settings, now, explain };
        match (unit, view) {
            (_, Err(error)) => Decision::because("Unreadable", error.to_string()),
            (Unit::Tended(input), Ok(view)) => {
                self.service.tender(input).map(|tend| tend(view, &context)).unwrap_or_default()
            }
            (Unit::Key(..), Ok(view)) => (self.service.decide)(view, &context),
        }
    }

    /// Whether the unit's view has the entry that a transition follows, so that the answer holds no other news.
    pub fn has_read(&self, unit: &Unit, transition: &Transition) -> bool {
        let known = self.keys.get(unit.key()).and_then(|objects| objects.get(&transition.id));
        known.map(|entry| entry.sequence) == transition.after
    }

    /// Remembers when the unit wants to be decided again.
    pub fn rest(&mut self, unit: &Unit, last: &Decision) {
        match last.wake_at {
            Some(moment) => self.timers.insert(unit.clone(), moment),
            None => self.timers.remove(unit),
        };
        if self.unheeded.remove(unit.key()) && last.waiting {
            self.due.insert(unit.clone());
        }
        if last.waiting {
            self.waiting.insert(unit.clone());
        } else {
            self.waiting.remove(unit);
        }
    }

    fn fill(&self, view: &mut View) -> Result<(), Undecodable> {
        let objects = self.keys.get(&view.key).into_iter().flat_map(Objects::values);
        let mut present: Vec<_> = objects
            .filter(|entry| !entry.whole.is_tombstone())
            .filter_map(|entry| Some((entry.address.as_ref()?, entry)))
            .filter(|(address, _)| address.cluster.is_empty() || view.cluster.iter().all(|own| *own == address.cluster))
            .collect();
        present.sort_by_key(|(address, entry)| (&address.cluster, &entry.whole.header.name));
        let is_bound = present.iter().any(|(address, _)| address.role == Role::Binding);
        view.is_replayed = present.iter().any(|(at, entry)| at.role == Role::Work && entry.sequence <= self.replayed);
        for (address, entry) in present {
            let event = entry.outline.as_deref().filter(|_| !self.service.reads_secrets).unwrap_or(&entry.whole);
            match address.role {
                role if is_bound && self.service.interest(role) == Some(Interest::WhileUnbound) => {}
                Role::Template => view.template = Some(event.object()?),
                Role::Binding => view.bindings.push(event.object()?),
                Role::Work => view.works.push(event.object()?),
                Role::Member => {
                    view.copies.push(MemberCopy { cluster: address.cluster.clone(), object: event.object()? })
                }
            }
        }
        Ok(())
    }

    fn is_news(&mut self, entry: &Entry) -> bool {
        let seen = self.seen.entry(entry.id).or_default();
        let is_news = *seen < entry.sequence;
        *seen = entry.sequence.max(*seen);
        is_news
    }

    fn observe_input(&mut self, entry: &Entry) {
        let input = entry.whole.header.identity();
        let change = self.fleet.set(&input, entry.object().as_ref());
        let is_tended = self.tends_policies || !matches!(change, Some(Change::Policy(_)));
        self.react(change);
        if is_tended && self.service.tender(&input).is_some() {
            self.due.insert(Unit::Tended(input.clone()));
            self.tended.insert(input);
        }
    }

    fn react(&mut self, change: Option<Change>) {
        if let Some(change) = change {
            self.wakes.extend((self.service.wake)(&change, &self.fleet));
        }
    }

    fn resolve_wakes(&mut self) {
        let (mut named, mut kinds, mut namespaces) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        let (mut clusters, mut waiting, mut tended) = (BTreeSet::new(), false, false);
        for wake in std::mem::take(&mut self.wakes) {
            match wake {
                Wake::Key(key) => _ = named.insert(key),
                Wake::Kind { kind, namespace } => {
                    kinds.insert(Reference::new(&kind.api_version, &kind.kind, &namespace, ""));
                }
                Wake::Namespace(namespace) => _ = namespaces.insert(namespace),
                Wake::Cluster(cluster) => _ = clusters.insert(cluster),
                Wake::Waiting => waiting = true,
                Wake::Tended => tended = true,
            }
        }
        let mut due: Vec<_> = named.iter().flat_map(|key| self.units_of(key)).collect();
        for first in &kinds {
            let keys = self.ordered.range(first..).take_while(|key| {
                let within = first.namespace.is_empty() || first.namespace == key.namespace;
                within && key.kind == first.kind && key.group == first.group
            });
            due.extend(keys.flat_map(|key| self.units_of(key)));
        }
        if !namespaces.is_empty() || !clusters.is_empty() {
            due.extend(self.keys.keys().flat_map(|key| self.units_of(key)).filter(|unit| {
                let in_cluster = matches!(unit, Unit::Key(_, Some(cluster)) if clusters.contains(cluster));
                in_cluster || namespaces.contains("") || namespaces.contains(&unit.key().namespace)
            }));
        }
        if waiting {
            due.extend(self.waiting.iter().cloned());
        }
        if tended {
            due.extend(self.tended.iter().cloned().map(Unit::Tended));
        }
        self.due.extend(due);
    }
}
