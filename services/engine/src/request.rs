//! What a worker reconciles, and why.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
    time::Duration,
};

use fleetwake_schemas::RefHash;

use crate::trace::Trace;

/// What one worker reconciles.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Task {
    pub key: RefHash,
    /// For a service that decides each cluster apart. Each cluster has a queue and workers of its own.
    pub cluster: Option<Arc<str>>,
    /// Whether the key is that of a policy, a Cluster or another fleet-wide input.
    pub is_input: bool,
}

/// What a request is for, the most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    Spec,
    Status,
    Resync,
}

/// Requests that wait for each other. The flows of one class take turns, so a long one delays no other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Flow {
    namespace: u64,
    /// A namespace's new objects are a flow of their own, so that an edit of a running app overtakes them.
    pub is_new: bool,
}

impl Flow {
    pub fn new(namespace: &str, is_new: bool) -> Self {
        Self { namespace: BuildHasherDefault::<DefaultHasher>::new().hash_one(namespace), is_new }
    }
}

/// Why a task should be reconciled.
#[derive(Clone, Debug)]
pub struct Request {
    pub(crate) class: Class,
    pub(crate) flow: Flow,
    /// The binding's `schedulePriority`.
    pub priority: i32,
    pub cause: Arc<str>,
    /// The trace of the fleet-wide input that is the cause, if one is.
    pub trace: Option<Trace>,
    /// The monotonic time at which it was made.
    pub since: Duration,
    /// Whether a timer made it, so that nothing has changed since the task last ran.
    pub(crate) is_timed: bool,
    /// Whether its flow had so few requests when it started that it is no part of a burst.
    pub is_sparse: bool,
}

impl Request {
    pub(crate) fn new(class: Class, cause: impl Into<Arc<str>>, since: Duration) -> Self {
        let (flow, cause) = (Flow::default(), cause.into());
        Self { class, flow, priority: 0, cause, trace: None, since, is_timed: false, is_sparse: false }
    }
}
