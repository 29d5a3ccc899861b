//! What one step of a pass decides from.

use std::sync::Arc;

use fleetwake_events::{
    Event, Interest, MemberCopy, Role, Service, Target, View,
    envelope::{Body, Undecodable},
    listing::Listings,
    service::Decide,
};
use fleetwake_schemas::Reference;

use super::queue::Task;
use crate::{
    Session,
    telemetry::Trace,
    view::{Partition, Place, Stamp},
};

/// A key's objects at one moment, still encoded.
pub(super) struct Snapshot {
    pub key: Reference,
    pub decide: Decide,
    pub listings: Arc<Listings>,
    pub trace: Option<Trace>,
    /// The state of each of the key's objects, also of those that the service does not read.
    pub stamps: Vec<(Place, Stamp)>,
    objects: Vec<(Place, Event)>,
    /// The tombstones of the copies that have just gone.
    lost_copies: Vec<(Place, Event)>,
    is_replayed: bool,
}

/// Why there is nothing to decide from.
pub(super) enum Absent {
    /// The key is gone, or the views are being rebuilt and a sweep will follow.
    ForNow,
    /// The key's kind has not been listed.
    Unlisted,
}

impl Snapshot {
    pub(super) fn take(
        session: &Session,
        service: &Service,
        partition: &Partition,
        task: &Task,
    ) -> Result<Self, Absent> {
        let input = {
            let inputs = session.inputs.state.read();
            if !inputs.is_ready {
                return Err(Absent::ForNow);
            }
            inputs.identity(task.key).filter(|_| task.is_input).cloned()
        };
        let state = partition.state.lock();
        let listings = Arc::clone(&state.listings);
        if task.is_input {
            let key = input.ok_or(Absent::ForNow)?;
            let decide = service.tender(&key).ok_or(Absent::ForNow)?;
            let (stamps, objects) = Default::default();
            return Ok(Self {
                key,
                decide,
                listings,
                trace: None,
                stamps,
                objects,
                lost_copies: Vec::new(),
                is_replayed: false,
            });
        }
        let key = state.keys.get(&task.key).filter(|_| state.is_ready).ok_or(Absent::ForNow)?;
        let is_bound = key.objects().any(|(place, _)| place.role == Role::Binding);
        let is_read = |place: &Place| {
            let in_lane = task.lane.as_deref().is_none_or(|lane| place.cluster.is_empty() || place.cluster == lane);
            in_lane
                && service.interest(place.role).is_some_and(|interest| interest != Interest::WhileUnbound || !is_bound)
        };
        let objects: Vec<_> = key
            .objects()
            .filter(|(place, _)| is_read(place))
            .map(|(place, event)| (place.clone(), event.clone()))
            .collect();
        if objects.is_empty() {
            return Err(Absent::ForNow);
        } else if !key.is_listed(&listings) {
            return Err(Absent::Unlisted);
        }
        let began = session.began.as_millisecond();
        Ok(Self {
            is_replayed: objects.iter().any(|(place, event)| place.role == Role::Work && event.header.at < began),
            key: key.reference.clone(),
            decide: service.decide,
            listings,
            trace: key.trace.clone(),
            stamps: key.stamps(),
            objects,
            lost_copies: key
                .vanished()
                .filter(|(place, _)| place.role == Role::Member && is_read(place))
                .map(|(place, event)| (place.clone(), event.clone()))
                .collect(),
        })
    }

    /// The objects whose bodies the service needs and the log left out.
    pub(super) fn withheld(&self, service: &Service) -> Vec<Target> {
        let is_withheld = |place: &Place, body: Body| match body {
            // Only the executor holds members' credentials.
            Body::Oversize => place.role != Role::Member || service.per_cluster,
            Body::Redacted => service.reads_secrets,
            Body::Whole | Body::Tombstone => false,
        };
        let target = |(place, Event { header, .. }): &(Place, Event)| {
            let target = Target::hub(header.object_kind(), &header.namespace, &header.name);
            if place.role == Role::Member { target.on(&place.cluster) } else { target }
        };
        self.objects.iter().filter(|(place, event)| is_withheld(place, event.header.body)).map(target).collect()
    }

    /// Brings a view from the objects that it was `filled` from to these, and keeps what the pass has learnt.
    pub(super) fn fill(&self, view: &mut View, filled: &mut Vec<(Place, Event)>) -> Result<(), Undecodable> {
        view.key.clone_from(&self.key);
        (view.has_lost_copy, view.is_replayed) = (!self.lost_copies.is_empty(), self.is_replayed);
        let last_state = |(place, tombstone): &(Place, Event)| {
            Some(MemberCopy { cluster: place.cluster.clone(), object: tombstone.object().ok()? })
        };
        view.removed_copies = self.lost_copies.iter().filter_map(last_state).collect();
        let earlier = std::mem::take(filled);
        for role in Role::ALL {
            let in_role = |(place, _): &&(Place, Event)| place.role == role;
            let buffer = |(_, event): &(Place, Event)| event.payload().as_ptr();
            let mut objects = self.objects.iter().filter(in_role);
            if objects.clone().map(buffer).eq(earlier.iter().filter(in_role).map(buffer)) {
                continue;
            }
            let copy = |(place, event): &(Place, Event)| {
                Ok(MemberCopy { cluster: place.cluster.clone(), object: event.object()? })
            };
            match role {
                Role::Template => view.template = objects.next_back().map(|(_, event)| event.object()).transpose()?,
                Role::Binding => view.bindings = objects.map(|(_, event)| event.object()).collect::<Result<_, _>>()?,
                Role::Work => view.works = objects.map(|(_, event)| event.object()).collect::<Result<_, _>>()?,
                Role::Member => view.copies = objects.map(copy).collect::<Result<_, _>>()?,
            }
        }
        filled.clone_from(&self.objects);
        view.bindings.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        view.works.sort_by(|a, b| (a.cluster(), &a.metadata.name).cmp(&(b.cluster(), &b.metadata.name)));
        Ok(())
    }
}
