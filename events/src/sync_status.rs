//! The watchers' sync statuses. An object's absence from the log means something only once its kind is listed.

use std::sync::Arc;

use fleetwake_schemas::{Cluster, Kind, RefHash, kind, matchability::Served};
use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use crate::{Fleet, Role, Subject, address::INPUT_KINDS};

/// The source name of the hub.
pub const HUB: &str = "";

/// The kinds that the hub's watcher always follows. A service writes nothing before those that it reads are listed.
pub fn core_kinds() -> impl Iterator<Item = Kind> {
    INPUT_KINDS.into_iter().chain([kind::RESOURCE_BINDING, kind::CLUSTER_RESOURCE_BINDING, kind::WORK, kind::NAMESPACE])
}

/// The kinds of the hub that one replica of the watcher follows, under one lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HubShard {
    /// What users write: templates, policies, Clusters and the other inputs.
    Authored,
    Bindings,
    Works,
}

impl HubShard {
    pub const ALL: [Self; 3] = [Self::Authored, Self::Bindings, Self::Works];

    /// The shard of a kind, in any version.
    pub fn of(kind: &Kind) -> Self {
        let is = |known: Kind| known.kind == kind.kind && known.group() == kind.group();
        if is(kind::WORK) {
            Self::Works
        } else if is(kind::RESOURCE_BINDING) || is(kind::CLUSTER_RESOURCE_BINDING) {
            Self::Bindings
        } else {
            Self::Authored
        }
    }

    /// Its name among the watcher's leases. No cluster can have it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Authored => "_hub",
            Self::Bindings => "_bindings",
            Self::Works => "_works",
        }
    }

    /// The shard of this name, unless that is a member's.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|shard| shard.name() == name)
    }

    /// The role of its keyed objects.
    pub fn role(self) -> Role {
        match self {
            Self::Authored => Role::Template,
            Self::Bindings => Role::Binding,
            Self::Works => Role::Work,
        }
    }
}

/// How far a watcher has come with one kind of one source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SyncStatus {
    /// A member's name, or [`HUB`].
    pub source: String,
    pub of: Kind,
    pub progress: Progress,
    /// Whether members may hold copies of this kind, so that their watchers follow it too.
    pub propagated: bool,
    #[serde(default, skip_serializing_if = "fleetwake_schemas::is_empty")]
    pub served: Served,
    /// For bindings and Works: the kinds that they name, and that whoever follows the templates must follow too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<Kind>,
}

impl SyncStatus {
    /// The status of a kind that is listed, and of which members may hold copies.
    pub fn listed(source: &str, of: Kind) -> Self {
        let (source, progress) = (source.to_owned(), Progress::Listed);
        Self { source, of, progress, propagated: true, served: Served::default(), needs: Vec::new() }
    }

    /// The name of the lease whose holder writes it.
    pub fn lease(&self) -> &str {
        if self.source == HUB { HubShard::of(&self.of).name() } else { &self.source }
    }
}

/// Whether the log holds every object of a kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", content = "problem", rename_all = "lowercase")]
pub enum Progress {
    Pending,
    Listed,
    Failed(String),
}

/// The sync statuses that a reader has seen, in the order of its own events.
#[derive(Clone, Debug, Default)]
pub struct SyncStatuses {
    /// The map is persistent, because running decisions keep their copy while thousands of members report.
    statuses: OrdMap<Subject, Arc<SyncStatus>>,
    /// By kind, the sources that have settled it. Each new binding asks this of every member.
    settled: OrdMap<RefHash, OrdSet<String>>,
    assumed: bool,
}

impl SyncStatuses {
    /// For objects held in memory, where nothing is missing.
    pub fn complete() -> Self {
        Self { assumed: true, ..Self::default() }
    }

    /// Records a sync status, or with `None` its removal.
    pub fn set(&mut self, subject: Subject, sync_status: Option<SyncStatus>) {
        if let Subject::SyncStatus { source, kind } = &subject {
            let settled = self.settled.entry(*kind).or_default();
            match sync_status.as_ref().is_some_and(|it| it.progress != Progress::Pending) {
                true => settled.insert(source.clone()),
                false => settled.remove(source),
            };
        }
        match sync_status {
            Some(sync_status) => self.statuses.insert(subject, Arc::new(sync_status)),
            None => self.statuses.remove(&subject),
        };
    }

    pub fn iter(&self) -> impl Iterator<Item = &SyncStatus> {
        self.statuses.values().map(AsRef::as_ref)
    }

    /// Those of one source.
    pub fn of_source(&self, source: &str) -> impl Iterator<Item = &SyncStatus> + use<'_> {
        let [first, last] =
            [0, u128::MAX].map(|kind| Subject::SyncStatus { source: source.to_owned(), kind: RefHash(kind) });
        self.statuses.range(first..=last).map(|(_, sync_status)| sync_status.as_ref())
    }

    /// Whether the log holds every object of this kind, in any version.
    pub fn is_listed(&self, source: &str, kind: &Kind) -> bool {
        self.assumed || self.progress(source, kind) == Some(&Progress::Listed)
    }

    /// Whether the sync status on this subject says that its kind is listed.
    pub fn says_listed(&self, status: &Subject) -> bool {
        self.statuses.get(status).is_some_and(|sync_status| sync_status.progress == Progress::Listed)
    }

    /// A source's sync status for this kind, in any version.
    pub fn get(&self, source: &str, kind: &Kind) -> Option<&SyncStatus> {
        self.statuses.get(&Subject::sync_status(source, kind)).map(AsRef::as_ref)
    }

    /// How a source served this kind when it was last listed.
    pub fn served(&self, source: &str, kind: &Kind) -> Served {
        self.get(source, kind).map_or(Served::Unknown, |sync_status| sync_status.served)
    }

    /// Whether there is no use in waiting: the kind is listed, or listing it has failed.
    pub fn is_settled(&self, source: &str, kind: &Kind) -> bool {
        self.assumed || self.progress(source, kind).is_some_and(|progress| *progress != Progress::Pending)
    }

    /// Those of the Clusters that have yet to [settle](Self::is_settled) the kind.
    pub fn unsettled<'a>(&'a self, fleet: &'a Fleet, kind: &Kind) -> impl Iterator<Item = &'a Cluster> + use<'a> {
        // Both are in the order of their names, so one walk does.
        let mut settled = self.settled.get(&Subject::kind_token(kind)).into_iter().flatten().peekable();
        let clusters = fleet.clusters.iter().take_while(|_| !self.assumed);
        clusters.filter_map(move |(name, cluster)| {
            while settled.next_if(|source| *source < name).is_some() {}
            settled.next_if_eq(&name).is_none().then_some(&**cluster)
        })
    }

    /// Why some service may not write yet, if so.
    pub fn missing_core(&self) -> Option<String> {
        self.missing_for(|_| true)
    }

    /// Why a service that `reads` these roles may not write yet, if so. Each needs the inputs.
    pub fn missing_for(&self, reads: impl Fn(Role) -> bool) -> Option<String> {
        let is_read = |shard: HubShard| shard == HubShard::Authored || reads(shard.role());
        // A hub without the CRD of staged rollouts, or a watcher that does not know them, must not stop all other apps.
        let is_spared =
            |kind: &Kind| *kind == kind::STAGED_ROLLOUT && self.progress(HUB, kind) != Some(&Progress::Pending);
        let kind =
            core_kinds().find(|kind| is_read(HubShard::of(kind)) && !self.is_listed(HUB, kind) && !is_spared(kind))?;
        Some(match self.progress(HUB, &kind) {
            Some(Progress::Failed(problem)) => format!("the watcher cannot list {} on the hub: {problem}", kind.kind),
            Some(_) => format!("the watcher is still listing {} on the hub", kind.kind),
            None => format!("no watcher has listed {} on the hub yet", kind.kind),
        })
    }

    fn progress(&self, source: &str, kind: &Kind) -> Option<&Progress> {
        self.get(source, kind).map(|sync_status| &sync_status.progress)
    }
}

#[cfg(test)]
mod tests {
    use fleetwake_schemas::Meta;

    use super::*;

    #[test]
    fn unsettled_clusters_are_those_that_are_not_settled_after_any_changes() {
        let (mut fleet, mut statuses) = (Fleet::default(), SyncStatuses::default());
        let (names, kinds) = ([HUB, "a", "ab", "b", "gone", "z"], [kind::SECRET, kind::NAMESPACE]);
        for name in ["a", "ab", "b", "z"] {
            fleet
                .clusters
                .insert(name.into(), Arc::new(Cluster { metadata: Meta::named("", name), ..Cluster::default() }));
        }
        let progresses = [None, Some(Progress::Pending), Some(Progress::Listed), Some(Progress::Failed(String::new()))];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let (source, of) = (random.choice(names).unwrap(), random.choice(&kinds).unwrap());
            let with = |progress| SyncStatus { progress, ..SyncStatus::listed(source, of.clone()) };
            statuses.set(Subject::sync_status(source, of), random.choice(&progresses).unwrap().clone().map(with));
            let expected: Vec<_> = fleet.clusters.keys().filter(|name| !statuses.is_settled(name, of)).collect();
            assert_eq!(statuses.unsettled(&fleet, of).map(|it| &it.metadata.name).collect::<Vec<_>>(), expected);
        }
    }
}
