//! The subjects of the state stream. Users' text enters a subject only as a hash or as a checked cluster name.

use std::{fmt, str::FromStr};

use fleetwake_schemas::{Kind, RefHash, Reference};

use crate::{Address, Role};

/// The token that stands for the hub, or for no cluster. No cluster can have this name.
const NO_CLUSTER: &str = "_";

/// Matches the whole state stream.
pub const EVERYTHING: &str = "fw.>";
/// Matches all fleet-wide subjects.
pub const FLEET_WIDE: &str = "fw.g.>";
/// Matches every [`Subject::Input`].
pub const INPUTS: &str = "fw.g.input.>";
/// Matches every [`Subject::BindingSummary`].
pub const BINDING_SUMMARIES: &str = "fw.g.link.>";
/// Matches every [`Subject::Part`].
pub const PARTS: &str = "fw.g.part.>";
/// Matches every [`Subject::Capacity`].
pub const CAPACITIES: &str = "fw.g.capacity.>";
/// Matches every [`Subject::SyncStatus`].
pub const SYNC_STATUSES: &str = "fw.g.listed.>";

/// Where the latest event of one thing is kept. An empty cluster or source stands for the hub.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    /// A template, binding, Work or member copy.
    Keyed { partition: u16, role: Role, cluster: String, key: RefHash, object: RefHash },
    /// A policy, Cluster or other fleet-wide input.
    Input(RefHash),
    /// What other keys need to know of a binding.
    BindingSummary(RefHash),
    /// What a staged rollout needs to know of a template, binding or Work.
    Part(RefHash),
    /// How far a watcher has come with one kind.
    SyncStatus { source: String, kind: RefHash },
    /// Capacity reserved for a key.
    Reservation(RefHash),
    /// A member's nodes and quotas.
    Capacity(String),
}

impl Subject {
    pub fn keyed(address: &Address, object: &Reference, partitions: u16) -> Self {
        let (key, cluster) = (address.key.hash(), address.cluster.clone());
        Self::Keyed { partition: key.partition(partitions), role: address.role, cluster, key, object: object.hash() }
    }

    /// Whether its events are records made from an object, which has a subject of its own.
    pub fn is_derived(&self) -> bool {
        matches!(self, Self::BindingSummary(_) | Self::Part(_))
    }

    /// The subject of a source's sync status for a kind, in any version.
    pub fn sync_status(source: &str, kind: &Kind) -> Self {
        Self::SyncStatus { source: source.to_owned(), kind: Self::kind_token(kind) }
    }

    pub(crate) fn kind_token(kind: &Kind) -> RefHash {
        RefHash::of_parts(&[kind.group(), &kind.kind])
    }
}

/// Matches keyed subjects. `None` stands for any.
pub fn filter(partition: Option<u16>, role: Option<Role>, cluster: Option<&str>, key: Option<RefHash>) -> String {
    let or_any = |token: Option<String>| token.unwrap_or_else(|| "*".into());
    let (partition, key) = (or_any(partition.map(|p| p.to_string())), or_any(key.map(String::from)));
    format!("fw.{partition}.{}.{}.{key}.*", role.map_or("*", Role::as_str), cluster.map_or("*", token))
}

/// Matches one source's sync statuses.
pub fn sync_statuses_of(source: &str) -> String {
    format!("fw.g.listed.{}.*", token(source))
}

/// Where the watcher of one shard of the hub leaves its checkpoint. No service reads it.
pub fn checkpoint(shard: &str) -> String {
    format!("fw.checkpoint.{shard}")
}

fn token(cluster: &str) -> &str {
    if cluster.is_empty() { NO_CLUSTER } else { cluster }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Keyed { partition, role, cluster, key, object } => {
                write!(f, "fw.{partition}.{}.{}.{key}.{object}", role.as_str(), token(cluster))
            }
            Self::Input(object) => write!(f, "fw.g.input.{object}"),
            Self::BindingSummary(object) => write!(f, "fw.g.link.{object}"),
            Self::Part(object) => write!(f, "fw.g.part.{object}"),
            Self::SyncStatus { source, kind } => write!(f, "fw.g.listed.{}.{kind}", token(source)),
            Self::Capacity(cluster) => write!(f, "fw.g.capacity.{cluster}"),
            Self::Reservation(key) => write!(f, "fw.g.promise.{key}"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("not a subject of the state stream")]
pub struct UnknownSubject;

impl FromStr for Subject {
    type Err = UnknownSubject;

    fn from_str(text: &str) -> Result<Self, UnknownSubject> {
        let hash = |token: &str| token.parse().map_err(|_| UnknownSubject);
        let name = |token: &str| if token == NO_CLUSTER { String::new() } else { token.to_owned() };
        Ok(match text.split('.').collect::<Vec<_>>()[..] {
            ["fw", "g", "input", object] => Self::Input(hash(object)?),
            ["fw", "g", "link", object] => Self::BindingSummary(hash(object)?),
            ["fw", "g", "part", object] => Self::Part(hash(object)?),
            ["fw", "g", "capacity", cluster] => Self::Capacity(cluster.to_owned()),
            ["fw", "g", "promise", key] => Self::Reservation(hash(key)?),
            ["fw", "g", "listed", source, kind] => Self::SyncStatus { source: name(source), kind: hash(kind)? },
            ["fw", partition, role, cluster, key, object] => Self::Keyed {
                partition: partition.parse().map_err(|_| UnknownSubject)?,
                role: Role::ALL.into_iter().find(|known| known.as_str() == role).ok_or(UnknownSubject)?,
                cluster: name(cluster),
                key: hash(key)?,
                object: hash(object)?,
            },
            _ => return Err(UnknownSubject),
        })
    }
}
