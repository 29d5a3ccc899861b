//! One key's cached objects at one moment, and the view that a service gets of them.

use std::sync::Arc;

use fleetwake_events::{
    Context, Decision, Event, Fleet, Interest, MemberCopy, Role, Service, Settings, Target, View,
    envelope::{Body, Undecodable},
    service::Decide,
    sync_status::{HUB, SyncStatuses},
};
use fleetwake_schemas::{Kind, Reference};
use jiff::Timestamp;

use crate::{cache::Cache, key::Place, request::Task, webhooks};

pub(crate) type Objects = Vec<(Place, Arc<Event>)>;

/// The objects are still encoded, so a snapshot costs little to take.
#[derive(Clone, Debug)]
pub(crate) struct Snapshot {
    pub key: Reference,
    /// The objects that the service reads.
    pub objects: Objects,
    /// The key's other objects, which an answer is compared with too.
    pub others: Objects,
    /// The input itself, if the key is that of one.
    pub input: Option<Arc<Event>>,
    decide: Decide,
    sync_statuses: Arc<SyncStatuses>,
    /// The tombstones of the copies that have just gone.
    lost_copies: Objects,
    is_replayed: bool,
}

impl Snapshot {
    /// A Work that was logged before `began`, when this process connected, sets `is_replayed`, since it may come from a
    /// restored log. Returns `None` if the key is gone, or if the cache is being rebuilt and a resync will follow.
    pub fn take(cache: &Cache, service: &Service, task: &Task, began: Timestamp) -> Option<Self> {
        let partition = cache.partitions.get(&cache.number_of(task.key))?;
        let empty = |key: &Reference, decide| Self {
            key: key.clone(),
            objects: Vec::new(),
            others: Vec::new(),
            input: None,
            decide,
            sync_statuses: Arc::clone(&partition.sync.sync_statuses),
            lost_copies: Vec::new(),
            is_replayed: false,
        };
        if task.is_input {
            let (input, event) = cache.inputs.get(task.key)?;
            let decide = service.input_reconciler(input)?;
            return Some(Self { input: Some(Arc::clone(event)), ..empty(input, decide) });
        }
        let key = partition.keys.get(&task.key).filter(|_| partition.sync.is_ready)?;
        let is_bound = key.objects().any(|(place, _)| place.role == Role::Binding);
        let is_near = |place: &Place| place.cluster.is_empty() || task.cluster.iter().all(|it| **it == place.cluster);
        let is_read =
            |place: &Place| service.interest(place.role).is_some_and(|it| it != Interest::WhileUnbound || !is_bound);
        let own = |(place, event): (&Place, &Arc<Event>)| (place.clone(), Arc::clone(event));
        let near = key.objects().filter(|(place, _)| is_near(place));
        let (objects, others): (Objects, _) = near.map(own).partition(|(place, _)| is_read(place));
        if objects.is_empty() {
            return None;
        }
        let is_old = |event: &Event| event.header.at < began.as_millisecond();
        let is_lost_copy = |place: &Place| place.role == Role::Member && is_near(place) && is_read(place);
        Some(Self {
            is_replayed: objects.iter().any(|(place, event)| place.role == Role::Work && is_old(event)),
            lost_copies: key.tombstones().filter(|(place, _)| is_lost_copy(place)).map(own).collect(),
            objects,
            others,
            ..empty(&key.reference, service.decide)
        })
    }

    /// Whether the hub's watcher has listed the template's kind.
    pub fn is_listed(&self) -> bool {
        let Reference { group, kind, .. } = &self.key;
        let kind = Kind::new(&if group.is_empty() { String::new() } else { format!("{group}/") }, kind);
        self.input.is_some() || self.sync_statuses.is_listed(HUB, &kind)
    }

    /// The objects whose bodies the service needs and the log left out.
    pub fn withheld(&self, service: &Service, fleet: &Fleet) -> Vec<Target> {
        // Waiting for a member that will never answer would also stop the decisions that need nothing from it.
        let may_answer =
            |name: &str| fleet.clusters.get(name).is_some_and(|it| !it.metadata.is_terminating() || it.is_ready());
        let is_withheld = |(place, event): &&(Place, Arc<Event>)| {
            let is_needed = match event.header.body {
                // Only the executor holds members' credentials.
                Body::Oversize => place.role != Role::Member || service.per_cluster,
                Body::Redacted => service.reads_secrets,
                Body::Whole | Body::Tombstone => false,
            };
            is_needed && (place.role != Role::Member || may_answer(&place.cluster))
        };
        self.objects.iter().filter(is_withheld).map(|(place, event)| target_of(place, event)).collect()
    }

    /// Brings a view up to date, and keeps its live reads. Objects that it was `decoded` from are not decoded again.
    pub fn fill(&self, view: &mut View, decoded: &mut Objects) -> Result<(), Undecodable> {
        view.key.clone_from(&self.key);
        (view.has_lost_copy, view.is_replayed) = (!self.lost_copies.is_empty(), self.is_replayed);
        let copy = |(place, event): &(Place, Arc<Event>)| {
            Ok(MemberCopy { cluster: place.cluster.clone(), object: event.untyped()? })
        };
        view.removed_copies = self.lost_copies.iter().flat_map(copy).collect();
        let earlier = std::mem::take(decoded);
        for role in Role::ALL {
            let in_role = |(place, _): &&(Place, Arc<Event>)| place.role == role;
            let identity = |(_, event): &(Place, Arc<Event>)| Arc::as_ptr(event);
            let mut objects = self.objects.iter().filter(in_role);
            if objects.clone().map(identity).eq(earlier.iter().filter(in_role).map(identity)) {
                continue;
            }
            match role {
                Role::Template => view.template = objects.next_back().map(|(_, event)| event.untyped()).transpose()?,
                Role::Binding => view.bindings = objects.map(|(_, event)| event.object()).collect::<Result<_, _>>()?,
                Role::Work => view.works = objects.map(|(_, event)| event.object()).collect::<Result<_, _>>()?,
                Role::Member => view.copies = objects.map(copy).collect::<Result<_, _>>()?,
            }
        }
        decoded.clone_from(&self.objects);
        view.bindings.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        view.works.sort_by(|a, b| (a.cluster(), &a.metadata.name).cmp(&(b.cluster(), &b.metadata.name)));
        Ok(())
    }

    pub fn decide(&self, view: &View, fleet: &Fleet, settings: &Settings, now: Timestamp, explain: bool) -> Decision {
        let ctx = Context { fleet, sync_statuses: &self.sync_statuses, settings, now, explain };
        webhooks::decide(self.decide, view, &ctx)
    }
}

pub(crate) fn target_of(place: &Place, Event { header, .. }: &Event) -> Target {
    let target = Target::hub(header.object_kind(), &header.namespace, &header.name);
    if place.role == Role::Member { target.on(&place.cluster) } else { target }
}
