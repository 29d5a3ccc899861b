//! What the log holds of one kind, and publishing the difference to what the API server says.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    panic::AssertUnwindSafe,
};

use fleetwake_events::{
    Address, Event, Role, Subject, address,
    binding_summary::BindingSummary,
    envelope::{self, Body, Header},
    rollout_part::Part,
    semantic, subject,
    sync_status::SyncStatus,
};
use fleetwake_interpreter::lifecycle::runs_to_completion;
use fleetwake_json::Value;
use fleetwake_runtime::log::{Delivery, Error, Stream};
use fleetwake_schemas::{Binding, Kind, RefHash, Reference, definition, json::Untyped, kind};
use futures::{
    FutureExt,
    future::{OptionFuture, join_all},
};
use jiff::Timestamp;
use serde::Deserialize;

use crate::{
    demand::{self, GroupKind, group_kind},
    source::Source,
    traces,
};

/// The events of one kind that are in the log, by object.
#[derive(Default)]
pub(crate) struct PublishedIndex {
    objects: HashMap<RefHash, Tracked>,
    /// The UIDs that an earlier watcher has reported gone. `None` after a list, which is newer than all that it saw.
    buried: Option<HashSet<String>>,
    /// The sequence of the kind's sync status.
    pub status_sequence: u64,
    /// The sync status that an earlier watcher left.
    pub inherited: Option<SyncStatus>,
    /// NATS's refusal, if it had no space for an object's body.
    pub shortage: Option<Error>,
}

#[derive(Default)]
struct Tracked {
    /// One, and one more for a binding's summary, for a rollout's part and for a PriorityClass or CRD.
    entries: Vec<Entry>,
    needs: Vec<Kind>,
    /// Its last generation, where this watcher has seen one.
    generation: i64,
    /// What the user wrote in a template, which tells an edit from a claim.
    written: Option<RefHash>,
    /// What its tombstone is to carry.
    last_state: Option<Box<Value>>,
}

struct Entry {
    subject: Subject,
    sequence: u64,
    header: Header,
}

/// A source's published indexes, each with a version of its kind.
pub(crate) type PublishedIndexes = BTreeMap<GroupKind, (Kind, PublishedIndex)>;

/// Reads from the log what the hub's watchers have published, under each of these filters.
pub(crate) async fn read(source: &Source, filters: Vec<String>) -> Result<PublishedIndexes, Error> {
    let (mut indexes, mut buried) = (PublishedIndexes::new(), Vec::new());
    let visit = |subject: Subject, sequence, event: Event| {
        if event.is_tombstone() && !subject.is_derived() && !matches!(subject, Subject::SyncStatus { .. }) {
            buried.push((group_kind(&event.header.object_kind()), event.header.uid.to_string()));
        }
        add(&mut indexes, subject, sequence, event);
    };
    replay(source, filters, visit).await?;
    for (kind, uid) in buried {
        indexes.entry(kind).and_modify(|(_, index)| _ = index.buried.get_or_insert_default().insert(uid));
    }
    Ok(indexes)
}

/// Reads from the log what has been published of these members, in one pass.
pub(crate) async fn read_members(
    source: &Source,
    names: &[String],
) -> Result<HashMap<String, PublishedIndexes>, Error> {
    let mut members: HashMap<_, _> = names.iter().map(|name| (name.clone(), PublishedIndexes::new())).collect();
    let only = names.first().filter(|_| names.len() == 1).map(String::as_str);
    let statuses = only.map_or_else(|| subject::SYNC_STATUSES.to_owned(), subject::sync_statuses_of);
    let visit = |subject: Subject, sequence, event| {
        if let Subject::Keyed { cluster, .. } | Subject::SyncStatus { source: cluster, .. } = &subject
            && let Some(indexes) = members.get_mut(cluster)
        {
            add(indexes, subject, sequence, event);
        }
    };
    replay(source, vec![statuses, subject::filter(None, Some(Role::Member), only, None)], visit).await?;
    Ok(members)
}

async fn replay(
    source: &Source,
    filters: Vec<String>,
    mut visit: impl FnMut(Subject, u64, Event),
) -> Result<(), Error> {
    // One filter at a time, because a consumer with several replays slowly.
    for filter in filters {
        let decode = |delivery: Delivery| {
            if let (Ok(subject), Ok(event)) = (delivery.subject.parse(), Event::decode(&delivery.payload)) {
                visit(subject, delivery.sequence, event);
            }
        };
        source.context.log.replay(Stream::State, vec![filter], decode).await?;
    }
    Ok(())
}

fn add(indexes: &mut PublishedIndexes, subject: Subject, sequence: u64, event: Event) {
    let sync_status = matches!(subject, Subject::SyncStatus { .. }).then(|| event.object::<SyncStatus>());
    let kind = match &sync_status {
        _ if event.is_tombstone() => return,
        Some(Ok(sync_status)) => sync_status.of.clone(),
        Some(Err(_)) => return,
        None => event.header.object_kind(),
    };
    let (_, index) = indexes.entry(group_kind(&kind)).or_insert_with(|| (kind, PublishedIndex::default()));
    if let Some(sync_status) = sync_status {
        (index.status_sequence, index.inherited) = (sequence, sync_status.ok());
    } else {
        let entries = &mut index.objects.entry(event.header.identity().hash()).or_default().entries;
        entries.reserve_exact(1);
        entries.push(Entry { subject, sequence, header: event.header });
    }
}

impl PublishedIndex {
    pub(crate) fn len(&self) -> usize {
        self.objects.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.objects.is_empty()
    }

    pub(crate) fn identities(&self) -> impl Iterator<Item = RefHash> {
        self.objects.keys().copied()
    }

    /// Adds the objects of a later reading of the log that this index lacks.
    pub(crate) fn adopt(&mut self, logged: Self) {
        if self.objects.is_empty() {
            self.buried = logged.buried;
        }
        for (object, tracked) in logged.objects {
            self.objects.entry(object).or_insert(tracked);
        }
    }

    /// Whether a watch from a checkpoint has delivered a state that the log is already past.
    pub(crate) fn is_past(&self, hash: RefHash, object: &Value, is_deleted: bool) -> bool {
        let Some(buried) = &self.buried else { return false };
        let version: u64 = object.meta("resourceVersion").parse().unwrap_or(u64::MAX);
        let entries = self.objects.get(&hash).into_iter().flat_map(|tracked| &tracked.entries);
        // A derived record keeps the version at which it last changed, which may be from before a restore.
        let mut logged = entries.filter(|entry| !entry.subject.is_derived()).map(|entry| &entry.header);
        // An object whose key has changed lives on beside its tombstone.
        let uid = object.meta("uid");
        let is_gone = buried.contains(uid) && logged.clone().all(|header| header.uid != uid);
        logged.any(|header| header.version() > version) || (is_gone && !is_deleted)
    }

    /// Prepares for a watch from a checkpoint, or else for a list.
    pub(crate) fn expect_repeats(&mut self, is_resumed: bool) {
        self.buried = is_resumed.then(|| self.buried.take().unwrap_or_default());
    }

    /// Whether this state edits an object that has been reported on, which is what a person may be waiting for.
    pub(crate) fn is_edit(&self, object: &Value) -> bool {
        let has_status = object["status"].as_object().is_some_and(|status| !status.is_empty());
        self.objects.get(&Reference::of(object).hash()).is_some_and(|known| match object.generation() {
            0 => true,
            generation => has_status && generation != known.generation,
        })
    }

    /// Keeps a deleted copy for its tombstone if it may have run to its end, which nobody may have seen yet.
    pub(crate) fn note_last_state(&mut self, source: &Source, hash: RefHash, mut object: Value) {
        if source.member.is_some() && runs_to_completion(&object) {
            envelope::trim(&mut object, false);
            self.objects.entry(hash).or_default().last_state = Some(Box::new(object));
        }
    }

    /// Brings the log in line with these objects; `None` stands for one that is gone. Each object is tried.
    pub(crate) async fn reconcile(
        &mut self,
        source: &Source,
        objects: BTreeMap<RefHash, Option<Value>>,
    ) -> Result<(), Error> {
        let mut work: Vec<_> = objects
            .into_iter()
            .map(|(hash, object)| (hash, self.objects.remove(&hash).unwrap_or_default(), object))
            .collect();
        // In the order of their versions, as they happened.
        work.sort_by_key(|(.., object)| {
            object.as_ref().map_or(u64::MAX, |object| object.meta("resourceVersion").parse().unwrap_or(0))
        });
        let results =
            join_all(work.iter_mut().map(|(_, tracked, object)| tracked.reconcile_alone(source, object.take()))).await;
        work.retain(|(_, tracked, _)| !tracked.entries.is_empty() || !tracked.needs.is_empty());
        self.objects.extend(work.into_iter().map(|(hash, tracked, _)| (hash, tracked)));
        self.shortage = results.iter().flatten().flatten().next().cloned().or(self.shortage.take());
        results.into_iter().try_for_each(|result| result.map(drop))
    }
}

impl Tracked {
    /// Skips an object that causes a panic, since it would end every process that followed its kind.
    async fn reconcile_alone(&mut self, source: &Source, object: Option<Value>) -> Result<Option<Error>, Error> {
        let identity = object.as_ref().map(Reference::of);
        AssertUnwindSafe(self.reconcile(source, object)).catch_unwind().await.unwrap_or_else(|_| {
            let object = identity.as_ref().map(ToString::to_string);
            tracing::error!(object, "the log stays as it was for an object that caused a panic");
            Ok(None)
        })
    }

    /// Returns NATS's refusal of the object's body, if the object went without it.
    async fn reconcile(&mut self, source: &Source, mut object: Option<Value>) -> Result<Option<Error>, Error> {
        let (now, is_hub) = (Timestamp::now(), source.member.is_none());
        let (mut wanted, mut is_edit) = (Vec::new(), true);
        let needs = object.as_ref().filter(|_| is_hub).map(|object| demand::needs_of(object, &source.context.settings));
        source.demand.replace(&self.needs, needs.as_deref().unwrap_or_default());
        self.needs = needs.unwrap_or_default();
        if let Some(object) = &mut object {
            envelope::trim(object, !is_hub);
            self.generation = object.generation();
            // A copy has only one event, so a list need not encode those that are unchanged.
            if let (false, [Entry { header, .. }]) = (is_hub, &self.entries[..])
                && (header.uid.as_str(), header.resource_version.as_str())
                    == (object.meta("uid"), object.meta("resourceVersion"))
                && header.content == semantic::content_digest(object)
            {
                return Ok(None);
            }
            wanted = events_of(source, object, now);
            if let Some((_, event)) = wanted.first().filter(|(subject, _)| is_authored(subject)) {
                let is_same = self.entries.iter().any(|entry| entry.header.content == event.header.content);
                let written = self.written.filter(|_| is_same).unwrap_or_else(|| semantic::template_digest(object));
                is_edit = self.written.replace(written) != Some(written) && !is_same;
            }
        }
        let last_state = self.last_state.take().filter(|_| object.is_none());
        if let Some(last_state) = &last_state {
            for (subject, event) in events_of(source, last_state, now) {
                let tombstone = Event::tombstone_with(last_state, event.header.key.as_deref(), now);
                if tombstone.payload().len() <= source.context.log.max_event_bytes() {
                    wanted.push((subject, tombstone));
                }
            }
        }
        let gone = self.entries.iter().filter(|entry| wanted.iter().all(|(subject, _)| *subject != entry.subject));
        let gone: Vec<_> = gone.map(|entry| (entry.subject.clone(), Event::tombstone(&entry.header, now))).collect();
        let mut shortage = None;
        for (subject, mut event) in wanted.into_iter().chain(gone) {
            let known = self.entries.iter().position(|entry| entry.subject == subject);
            let last = known.map(|index| &self.entries[index]);
            if last.is_some_and(|last| says_the_same(&subject, &last.header, &event.header)) {
                continue;
            }
            let is_change = event.is_tombstone() || last.is_none_or(|last| last.header.content != event.header.content);
            let key = event.header.key.as_deref().map_or_else(|| event.header.identity().hash(), Reference::hash);
            let is_edit = is_edit && is_change && is_authored(&subject);
            let inputs = object.as_ref().filter(|_| is_hub && is_change).map(traces::inputs_of).unwrap_or_default();
            let (traces, about) = (&source.shared.traces, (key, &inputs[..]));
            let trace =
                is_hub.then(|| traces.for_event(&source.context, about, &event.header, (is_edit, is_change), now));
            let trace = OptionFuture::from(trace).await.flatten();
            let after = last.map_or(0, |last| last.sequence);
            let has_body = !event.is_tombstone() && !subject.is_derived();
            let sequence = match (source.publish(&subject, &event, after, trace.as_ref()).await, &object) {
                // A full stream takes only overwrites that are smaller. Without this, the deletions that would free
                // space could not get through, since an object grows when it is marked for deletion.
                (Err(refusal @ Error::Refused(_)), Some(object)) if has_body => {
                    (event, shortage) = (Event::bodiless(object, event.header.key.as_deref(), now), Some(refusal));
                    if last.is_some_and(|last| says_the_same(&subject, &last.header, &event.header)) {
                        continue;
                    }
                    source.publish(&subject, &event, after, None).await?
                }
                (Err(Error::Refused(_)), None) if last_state.is_some() => {
                    event = Event::tombstone(&event.header, now);
                    source.publish(&subject, &event, after, None).await?
                }
                (stored, _) => stored?,
            };
            source.remember(&subject, &event, trace.as_ref());
            known.inspect(|index| drop(self.entries.remove(*index)));
            if !event.is_tombstone() {
                self.entries.reserve_exact(1);
                self.entries.push(Entry { subject, sequence, header: event.header });
            }
        }
        Ok(shortage)
    }
}

/// Whether users, rather than services, write the objects on this subject.
fn is_authored(subject: &Subject) -> bool {
    matches!(subject, Subject::Input(_) | Subject::Keyed { role: Role::Template, .. })
}

/// Whether the log has this state already. Versions are compared for equality, since a restore lowers them.
fn says_the_same(subject: &Subject, logged: &Header, new: &Header) -> bool {
    // A derived record is published again only when its content changes, not for each version of its object.
    let same_version =
        subject.is_derived() || (logged.uid == new.uid && logged.resource_version == new.resource_version);
    same_version && logged.content == new.content && new.body != Body::Tombstone
}

/// The subjects on which an object belongs, with their events.
fn events_of(source: &Source, object: &Value, now: Timestamp) -> Vec<(Subject, Event)> {
    let (context, identity) = (&source.context, Reference::of(object));
    let event = |key| Event::published(object, key, now, context.log.max_event_bytes());
    let mut events = Vec::new();
    if source.member.is_none() && address::is_input(object) {
        let outline = kind::CRD.describes(object).then(|| definition::outline(object));
        let input = Event::published(outline.as_ref().unwrap_or(object), None, now, context.log.max_event_bytes());
        events.push((Subject::Input(identity.hash()), input));
    }
    let is_followed =
        |address: &Address| address.role != Role::Template || !context.settings.skips_namespace(&identity.namespace);
    if let Some(address) = Address::of(source.member.as_deref(), object).filter(is_followed) {
        let keyed = event(Some(&address.key));
        let summary = (address.role == Role::Binding && BindingSummary::is_possible(object))
            .then(|| BindingSummary::of(&Binding::deserialize(object).ok()?))
            .flatten();
        let summary = summary.map(|summary| (Subject::BindingSummary(identity.hash()), keyed.derive(&summary)));
        let part = source.member.is_none().then(|| Part::of(object, fleetwake_interpreter::has_spec_failed)).flatten();
        let part = part.map(|part| (Subject::Part(identity.hash()), keyed.derive(&part)));
        events.push((Subject::keyed(&address, &identity, context.partitions), keyed));
        events.extend(summary.into_iter().chain(part));
    }
    // The names in a hand-made binding or Work are unbounded, and NATS's client takes such a message for an outage.
    if events.extract_if(.., |(_, event)| event.payload().len() > context.log.max_event_bytes()).count() > 0 {
        tracing::warn!("{identity} names objects that do not fit in a message, and is skipped");
    }
    events
}

#[cfg(test)]
mod tests {
    use fleetwake_json::json;

    use super::*;

    #[test]
    fn watch_from_a_checkpoint_skips_only_what_the_log_is_past() {
        let object = |version: u64| {
            let metadata = json!({"name": "web", "uid": "u", "resourceVersion": version.to_string()});
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
        };
        let hash = Reference::of(&object(0)).hash();
        let (own, derived) = (Subject::Input(hash), Subject::Part(hash));
        for (story, logged, is_buried, is_deleted, is_past) in [
            ("an older state", vec![(&own, 9)], false, false, true),
            ("a newer state", vec![(&own, 3)], false, false, false),
            ("a part from before a restore", vec![(&own, 3), (&derived, 9000)], false, true, false),
            ("a state of an object that has gone since", vec![], true, false, true),
            ("a tombstone under an earlier key", vec![(&own, 3)], true, false, false),
        ] {
            let entry = |(subject, version): (&Subject, u64)| {
                let header = Event::published(&object(version), None, Timestamp::default(), usize::MAX).header;
                Entry { subject: subject.clone(), sequence: 1, header }
            };
            let tracked = Tracked { entries: logged.into_iter().map(entry).collect(), ..Tracked::default() };
            let buried = Some(is_buried.then(|| "u".to_owned()).into_iter().collect());
            let index = PublishedIndex { objects: [(hash, tracked)].into(), buried, ..PublishedIndex::default() };
            assert_eq!(index.is_past(hash, &object(5), is_deleted), is_past, "{story}");
        }
    }
}
