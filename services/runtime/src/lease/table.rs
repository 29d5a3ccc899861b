//! The current contents of the lease bucket.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::liveness::SERVER_HEADER;
use crate::log::{Delivery, Error, LEASES, Log, Stream};

const REPLICAS: &str = "$KV.fleetwake-leases.replica.";

pub(super) fn replica_subject(id: &str) -> String {
    format!("{REPLICAS}{id}")
}

pub(super) fn owner_subject(group: &str, item: &str) -> String {
    format!("$KV.fleetwake-leases.owner.{group}.{item}")
}

/// Which replicas there are, and what each owns.
#[derive(Clone, Default)]
pub struct Table {
    entries: BTreeMap<String, Entry>,
    pub(super) is_complete: bool,
}

#[derive(Clone)]
struct Entry {
    /// A replica's groups, or an item's owner. Empty once given up.
    value: String,
    sequence: u64,
    stored_at: Timestamp,
    /// The NATS server on which a replica answers probes.
    server: Option<String>,
}

impl Table {
    /// Reads the bucket once.
    pub async fn read(log: &Log) -> Result<Self, Error> {
        let mut table = Self::default();
        log.replay(Stream::Leases, vec![LEASES.to_owned()], |delivery| _ = table.fold(&delivery)).await?;
        Ok(table)
    }

    /// The replicas that have joined a group and have neither left nor been fenced, in order.
    pub fn replicas(&self, group: &str) -> Vec<&str> {
        self.under(REPLICAS)
            .filter(|(_, entry)| entry.value.split(',').any(|joined| joined == group))
            .map(|(id, _)| id)
            .collect()
    }

    /// The owner of each item of a group whose owner is one of its replicas.
    pub fn owners(&self, group: &str) -> BTreeMap<&str, &str> {
        let replicas = self.replicas(group);
        let owners = self.under(&owner_subject(group, "")).map(|(item, entry)| (item, entry.value.as_str()));
        owners.filter(|(_, owner)| replicas.contains(owner)).collect()
    }

    /// Stores an entry, and returns whether it was more than the renewal of a heartbeat.
    pub(super) fn fold(&mut self, delivery: &Delivery) -> bool {
        let (value, subject) = (String::from_utf8_lossy(&delivery.payload).into_owned(), delivery.subject.as_str());
        let is_heartbeat = subject.starts_with(REPLICAS);
        let is_renewal = is_heartbeat && self.entries.get(subject).is_some_and(|known| known.value == value);
        if value.is_empty() && is_heartbeat {
            self.entries.remove(subject);
        } else {
            let server = delivery.header(SERVER_HEADER).map(str::to_owned);
            let entry = Entry { value, sequence: delivery.sequence, stored_at: delivery.stored_at, server };
            self.entries.insert(subject.to_owned(), entry);
        }
        !is_renewal
    }

    pub(super) fn sequence(&self, subject: &str) -> u64 {
        self.entries.get(subject).map_or(0, |entry| entry.sequence)
    }

    /// The replicas whose last heartbeat is more than `life` older than that of `observer`, with its sequence.
    pub(super) fn silent(&self, observer: &str, life: Duration) -> impl Iterator<Item = (&str, u64)> {
        let limit = self.entries.get(&replica_subject(observer)).and_then(|own| own.stored_at.checked_sub(life).ok());
        self.under(REPLICAS)
            .filter(move |(_, entry)| Some(entry.stored_at) < limit)
            .map(|(id, entry)| (id, entry.sequence))
    }

    /// The replicas that answer probes on this NATS server, each with its heartbeat's sequence.
    pub(super) fn on_server<'a>(&'a self, server: &'a str) -> impl Iterator<Item = (&'a str, u64)> {
        self.under(REPLICAS)
            .filter(move |(_, entry)| entry.server.as_deref() == Some(server))
            .map(|(id, entry)| (id, entry.sequence))
    }

    fn under<'a>(&'a self, prefix: &str) -> impl Iterator<Item = (&'a str, &'a Entry)> + use<'a> {
        let prefix = prefix.to_owned();
        self.entries
            .range(prefix.clone()..)
            .map_while(move |(subject, entry)| Some((subject.strip_prefix(&prefix)?, entry)))
    }
}
