//! The log, folded into what the lists need. All its maps are persistent, so each request works on a copy of its own.

use std::{ops::Bound, sync::Arc};

use fleetwake_events::{Event, Role, Subject, sync_status::SyncStatuses};
use fleetwake_schemas::{Binding, Cluster, Reference, keys, kind, meta::Strings, rollout::StagedRollout};
use imbl::{OrdMap, OrdSet, Vector};
use serde::Deserialize;

use crate::{room::Room, row::Row};

/// How many deleted apps are remembered for watches that start from an earlier version.
const REMEMBERED_DELETIONS: usize = 1024;

/// A template's key, in the order of a list: namespace, name, kind and group.
pub(crate) type Id = Arc<[String; 4]>;
/// A namespace, and the name of a binding or a rollout in it.
type Named = (String, String);

pub(crate) fn id_of(key: &Reference) -> Id {
    Arc::new([&key.namespace, &key.name, &key.kind, &key.group].map(String::clone))
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stored {
    pub row: Arc<Row>,
    /// The log's sequence when the app last changed, which includes its labels, clusters, rollout and dependencies.
    pub sequence: u64,
    /// Counts those changes, so that a diff of two stores finds them.
    touches: u64,
}

#[derive(Clone, Default)]
pub struct Store {
    pub clusters: OrdMap<String, Arc<Cluster>>,
    pub(crate) apps: OrdMap<Id, Stored>,
    /// The clusters that were probed and do not answer.
    pub(crate) lost: OrdSet<String>,
    pub(crate) labels: OrdMap<Id, Arc<Strings>>,
    pub(crate) rooms: OrdMap<String, Room>,
    rollouts: OrdMap<Named, Arc<StagedRollout>>,
    /// It also has the deleted apps that are remembered.
    by_binding: OrdMap<Named, Id>,
    /// By the binding of the workload that needs them.
    dependencies: OrdMap<Named, OrdSet<Id>>,
    /// When the grace of an app's copy ends.
    deadlines: OrdSet<(i64, Id)>,
    pub(crate) deleted: Vector<Stored>,
    /// A watch from before this sequence may have missed a deletion.
    pub(crate) oldest: u64,
    pub(crate) sequence: u64,
    pub(crate) sync_statuses: Arc<SyncStatuses>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Labelled {
    metadata: Labels,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Labels {
    labels: Strings,
}

impl Store {
    /// Takes in one event of the state stream.
    pub(crate) fn observe(&mut self, sequence: u64, subject: Subject, event: &Event) {
        // A replay reads one filter after another, so events come out of order. If their apps took the newest sequence,
        // a watch from that version would be sent the whole fleet.
        let newest = self.sequence.max(sequence);
        self.sequence = sequence.max(self.oldest);
        let (header, exists) = (&event.header, !event.is_tombstone());
        match (&subject, &header.key) {
            (Subject::Keyed { role: Role::Binding, .. }, Some(key)) if !exists => {
                self.remove(&id_of(key), &header.name)
            }
            (Subject::Keyed { role: Role::Binding, .. }, Some(key)) => {
                let earlier = self.apps.get(&id_of(key)).map(|it| &*it.row);
                let row = match event.object::<Binding>() {
                    Ok(binding) => Row::of(&binding, header.at, earlier),
                    Err(_) => Row::unread(key, &header.name, earlier),
                };
                self.insert(row);
            }
            (Subject::Keyed { role: Role::Template, .. }, _) => {
                let labelled = event.object::<Labelled>().ok().filter(|_| exists);
                self.label(id_of(&header.identity()), labelled.unwrap_or_default().metadata.labels);
            }
            (Subject::Input(_), _) if header.object_kind() == kind::CLUSTER => {
                self.set_cluster(&header.name, event.object().ok());
            }
            (Subject::Input(_), _) if header.object_kind() == kind::STAGED_ROLLOUT => {
                let named = (header.namespace.to_string(), header.name.to_string());
                match event.object() {
                    Ok(rollout) => self.rollouts.insert(named, Arc::new(rollout)),
                    Err(_) => self.rollouts.remove(&named),
                };
                self.touch_all(&header.namespace, |row| row.rollout.as_deref() == Some(&header.name));
            }
            (Subject::Capacity(cluster), _) => {
                match event.object() {
                    Ok(capacity) => self.rooms.insert(cluster.clone(), Room::of(capacity)),
                    Err(_) => self.rooms.remove(cluster),
                };
            }
            (Subject::SyncStatus { .. }, _) => Arc::make_mut(&mut self.sync_statuses).set(subject, event.object().ok()),
            _ => {}
        }
        self.sequence = newest;
    }

    pub(crate) fn is_due(&self, now: i64) -> bool {
        self.deadlines.get_min().is_some_and(|(at, _)| *at <= now)
    }

    /// Fails the copies whose grace has ended.
    pub(crate) fn expire(&mut self, now: i64) {
        while self.is_due(now) {
            let stored = self.deadlines.remove_min().and_then(|(_, id)| self.apps.get(&id));
            if let Some(mut row) = stored.map(|stored| Row::clone(&stored.row)) {
                row.expire(now);
                self.insert(row);
            }
        }
    }

    /// The apps of one namespace, or with an empty one all.
    pub(crate) fn within<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (&'a Id, &'a Stored)> {
        let first: Id = Arc::new([namespace.into(), String::new(), String::new(), String::new()]);
        let from = self.apps.range::<_, Id>((Bound::Included(first), Bound::Unbounded));
        from.take_while(move |(id, _)| namespace.is_empty() || id[0] == namespace)
    }

    /// The workloads that need this app.
    pub(crate) fn parents<'a>(&'a self, row: &'a Row) -> impl Iterator<Item = &'a Row> {
        let ids =
            row.needed_by.iter().filter_map(|name| self.by_binding.get(&(row.key.namespace.clone(), name.clone())));
        ids.filter_map(|id| Some(&*self.apps.get(id)?.row))
    }

    /// What this app needs.
    pub(crate) fn dependencies(&self, row: &Row) -> impl Iterator<Item = &Row> + use<'_> {
        let ids = (!self.dependencies.is_empty())
            .then(|| self.dependencies.get(&(row.key.namespace.clone(), row.binding.clone())));
        ids.flatten().into_iter().flatten().filter_map(|id| Some(&*self.apps.get(id)?.row))
    }

    /// The rollout that releases this app, if it exists.
    pub(crate) fn rollout(&self, row: &Row) -> Option<&StagedRollout> {
        let name = row.rollout.clone()?;
        self.rollouts.get(&(row.key.namespace.clone(), name)).map(AsRef::as_ref)
    }

    /// The apps of a namespace that a service's words name: by their binding, or as in `Deployment.apps shop/web`.
    ///
    /// No decision reads the apps of another namespace. To look there would let a user's own text probe for them.
    pub(crate) fn named_in(&self, namespace: &str, text: &str) -> Vec<Reference> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-./:".contains(c));
        let words: Vec<_> = words.map(|word| word.trim_end_matches(['.', ':'])).collect();
        let own =
            |word: &str| word.strip_prefix(namespace).and_then(|it| it.strip_prefix('/')).unwrap_or(word).to_owned();
        let bindings = words.iter().filter(|word| word.contains('-'));
        let mut ids: Vec<_> = bindings.filter_map(|word| self.by_binding.get(&(namespace.into(), own(word)))).collect();
        for pair in words.windows(2).filter(|pair| pair[0].starts_with(|c: char| c.is_ascii_uppercase())) {
            let kind = pair[0].split('.').next().unwrap_or_default();
            let first: Id = Arc::new([namespace.into(), own(pair[1]), kind.into(), String::new()]);
            let from = self.apps.range::<_, Id>((Bound::Included(Arc::clone(&first)), Bound::Unbounded));
            ids.extend(from.map(|(id, _)| id).take_while(|id| id[..3] == first[..3]));
        }
        let key = |id: &Id| {
            let [namespace, name, kind, group] = (**id).clone();
            Reference { group, kind, namespace, name }
        };
        ids.into_iter().map(key).collect()
    }

    /// The apps whose visibility decides what a caller is shown of this one.
    pub(crate) fn concerns(&self, row: &Row) -> Vec<Reference> {
        let mut keys: Vec<_> = self.parents(row).map(|parent| parent.key.clone()).collect();
        for shown in self.dependencies(row).chain([row]) {
            let problem = shown.problem.as_ref().map(|problem| problem.message.as_str());
            for text in problem.into_iter().chain(self.rollout(shown).map(|rollout| rollout.status.message())) {
                keys.extend(self.named_in(&row.key.namespace, text));
            }
            keys.push(shown.key.clone());
        }
        keys
    }

    fn insert(&mut self, row: Row) {
        let id = id_of(&row.key);
        let earlier = self.apps.get(&id).cloned();
        if let Some(earlier) = &earlier {
            if *earlier.row == row {
                return;
            }
            self.unlink(&id, &earlier.row);
        }
        let named = |name: &String| (row.key.namespace.clone(), name.clone());
        if let Some(renamed) = earlier.as_ref().filter(|earlier| earlier.row.binding != row.binding) {
            self.by_binding.remove(&named(&renamed.row.binding));
        }
        self.by_binding.insert(named(&row.binding), id.clone());
        for parent in &row.needed_by {
            self.dependencies.entry(named(parent)).or_default().insert(id.clone());
        }
        self.deadlines.extend(row.fails_at().map(|at| (at, id.clone())));
        let touches = earlier.map_or(0, |earlier| earlier.touches);
        self.apps.insert(id.clone(), Stored { row: Arc::new(row), sequence: self.sequence, touches });
        self.touch_with_relatives(&id);
    }

    fn remove(&mut self, id: &Id, binding: &str) {
        // After a race for a name, a key has two bindings for a moment.
        let Some(stored) = self.apps.get(id).filter(|stored| stored.row.binding == binding).cloned() else { return };
        self.unlink(id, &stored.row);
        self.apps.remove(id);
        self.deleted.push_back(Stored { sequence: self.sequence, ..stored });
        if self.deleted.len() > REMEMBERED_DELETIONS
            && let Some(Stored { row, sequence, .. }) = self.deleted.pop_front()
        {
            self.oldest = sequence;
            let named = (row.key.namespace.clone(), row.binding.clone());
            if self.by_binding.get(&named).is_some_and(|id| !self.apps.contains_key(id)) {
                self.by_binding.remove(&named);
            }
        }
    }

    fn unlink(&mut self, id: &Id, row: &Row) {
        self.touch_with_relatives(id);
        let named = |name: &String| (row.key.namespace.clone(), name.clone());
        for parent in row.needed_by.iter().map(named) {
            let left = self.dependencies.remove(&parent).unwrap_or_default().without(id);
            self.dependencies.extend((!left.is_empty()).then_some((parent, left)));
        }
        if let Some(at) = row.fails_at() {
            self.deadlines.remove(&(at, id.clone()));
        }
    }

    fn label(&mut self, id: Id, mut labels: Strings) {
        labels.retain(|key, _| !keys::is_bookkeeping(key) || key.starts_with("fleetwake.io/"));
        let labels = (!labels.is_empty()).then(|| Arc::new(labels));
        if self.labels.get(&id) != labels.as_ref() {
            self.touch(&id);
            match labels {
                Some(labels) => self.labels.insert(id, labels),
                None => self.labels.remove(&id),
            };
        }
    }

    fn set_cluster(&mut self, name: &str, cluster: Option<Cluster>) {
        let is_lost = cluster.as_ref().is_some_and(Cluster::is_lost);
        if is_lost != self.lost.contains(name) {
            let _ = if is_lost { self.lost.insert(name.into()) } else { self.lost.remove(name) };
            self.touch_all("", |row| row.copies.iter().any(|copy| copy.cluster == name));
        }
        match cluster {
            Some(cluster) => self.clusters.insert(name.into(), Arc::new(cluster)),
            None => self.clusters.remove(name),
        };
    }

    /// A workload shows its dependencies' states, and a dependency is listed apart only while it has no workload.
    fn touch_with_relatives(&mut self, id: &Id) {
        let Some(row) = self.apps.get(id).map(|stored| Arc::clone(&stored.row)) else { return };
        let relatives: Vec<_> = self.parents(&row).chain(self.dependencies(&row)).map(|it| id_of(&it.key)).collect();
        relatives.iter().chain([id]).for_each(|id| self.touch(id));
    }

    fn touch_all(&mut self, namespace: &str, test: impl Fn(&Row) -> bool) {
        let ids: Vec<_> = self.within(namespace).filter(|(_, it)| test(&it.row)).map(|(id, _)| id.clone()).collect();
        ids.iter().for_each(|id| self.touch_with_relatives(id));
    }

    fn touch(&mut self, id: &Id) {
        if let Some(stored) = self.apps.get_mut(id) {
            (stored.sequence, stored.touches) = (self.sequence, stored.touches + 1);
        }
    }
}
