//! The watchers' sync statuses. Each counts as pending until a running watcher has vouched for it, because a log that
//! NATS has restored from a backup holds statuses that were true once.

use std::{collections::BTreeMap, sync::Arc};

use fleetwake_events::{
    Role, Subject,
    sync_status::{Progress, SyncStatus, SyncStatuses},
};

/// For each [lease](SyncStatus::lease), the first sequence of the log from which its sync statuses count.
pub type Vouchers = BTreeMap<String, u64>;

/// What one unbroken reading of the log knows of the watchers' progress.
#[derive(Clone, Debug, Default)]
pub(crate) struct SyncState {
    pub sync_statuses: Arc<SyncStatuses>,
    /// Whether the reading has reached the end of the log once.
    pub is_replayed: bool,
    /// Whether it is replayed, and the core kinds that the process reads are listed.
    pub is_ready: bool,
    /// Identifies this reading, since a watcher's answer holds only for the one that asked. `None` trusts the log.
    reading: Option<u64>,
    vouchers: Vouchers,
    /// Whether any watcher has answered, which shows that NATS lets the question through.
    pub is_answered: bool,
    /// The statuses of sources that nobody has vouched for, with their sequences.
    held: BTreeMap<Subject, (u64, SyncStatus)>,
}

impl SyncState {
    pub fn reading(number: u64) -> Self {
        Self { reading: Some(number), ..Self::default() }
    }

    /// For a caller that sends no writes to a real server, and so may believe the log.
    pub fn trusting(sync_statuses: SyncStatuses) -> Self {
        Self { sync_statuses: Arc::new(sync_statuses), is_replayed: true, is_ready: true, ..Self::default() }
    }

    /// Takes in a sync status, or with `None` its removal.
    pub fn fold(&mut self, subject: Subject, sequence: u64, sync_status: Option<SyncStatus>) {
        self.held.remove(&subject);
        let sync_status = sync_status.map(|sync_status| match self.vouchers.get(sync_status.lease()) {
            since if self.reading.is_none() || since.is_some_and(|since| sequence >= *since) => sync_status,
            since => {
                self.held.extend(since.is_none().then(|| (subject.clone(), (sequence, sync_status.clone()))));
                SyncStatus { progress: Progress::Pending, ..sync_status }
            }
        });
        Arc::make_mut(&mut self.sync_statuses).set(subject, sync_status);
    }

    /// Whether a watcher's answer says more than the earlier ones have.
    pub fn is_news(&self, vouchers: &Vouchers) -> bool {
        !self.is_answered || vouchers.keys().any(|source| !self.vouchers.contains_key(source))
    }

    /// Takes in a watcher's answer to a question that was asked during `reading`.
    pub fn vouch(&mut self, reading: u64, vouchers: Vouchers) {
        if Some(reading) != self.reading {
            return;
        }
        self.is_answered = true;
        for (source, since) in vouchers {
            self.vouchers.entry(source).or_insert(since);
        }
        for (subject, (sequence, sync_status)) in std::mem::take(&mut self.held) {
            self.fold(subject, sequence, Some(sync_status));
        }
    }

    /// Works out whether it is ready, for a process that `reads` these roles.
    pub fn refresh(&mut self, reads: impl Fn(Role) -> bool) {
        self.is_ready = self.is_replayed && self.sync_statuses.missing_for(reads).is_none();
    }

    /// This reading, if it has statuses to ask the watchers about.
    pub fn unvouched(&self) -> Option<u64> {
        self.reading.filter(|_| self.is_replayed && !self.held.is_empty())
    }

    /// Whether a source has statuses that nobody has vouched for.
    pub fn awaits(&self, source: &str) -> bool {
        self.is_replayed && self.held.values().any(|(_, sync_status)| sync_status.source == source)
    }
}

#[cfg(test)]
mod tests {
    use fleetwake_schemas::kind;

    use super::*;

    #[test]
    fn status_counts_only_from_where_a_watcher_vouches_for_this_reading() {
        let sync = &mut SyncState { is_replayed: true, ..SyncState::reading(2) };
        let store = |sync: &mut SyncState, source: &str, of, sequence| {
            let subject = Subject::sync_status(source, &of);
            sync.fold(subject, sequence, Some(SyncStatus::listed(source, of)));
        };
        let listed = |sync: &SyncState| {
            [("a", kind::SECRET), ("a", kind::WORK), ("b", kind::WORK)]
                .map(|(it, of)| sync.sync_statuses.is_listed(it, &of))
        };
        store(sync, "a", kind::SECRET, 4);
        store(sync, "a", kind::WORK, 5);
        store(sync, "b", kind::WORK, 6);
        let from = |source: &str, since| [(source.into(), since)].into();

        sync.vouch(1, from("a", 1));
        assert_eq!((listed(sync), sync.unvouched()), ([false; 3], Some(2)), "that answer is from before the replay");
        sync.vouch(2, from("a", 5));
        assert_eq!((listed(sync), sync.awaits("a"), sync.awaits("b")), ([false, true, false], false, true));
        // A later watcher's answer invalidates no status, since this reading has not been broken.
        sync.vouch(2, from("a", 9));
        store(sync, "a", kind::SECRET, 7);
        sync.vouch(2, from("b", 6));
        assert_eq!((listed(sync), sync.unvouched()), ([true; 3], None));
    }
}
