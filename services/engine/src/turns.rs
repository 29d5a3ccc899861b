//! Whose turn it is among the tasks that are ready: by class, then by priority, and then flow by flow.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::{
    pace::Load,
    request::{Class, Flow, Request, Task},
};

/// Status changes get at least one in this many starts, and a resync half as many. At the write limit, status changes
/// get at most one in this many workers, and as many are kept free of bursts.
const SHARE: usize = 4;

/// Edits of running apps overlap while the hub is busy, and so many of them are no burst yet.
const OVERLAPPING_EDITS: usize = 4;

/// Whether a flow with so many tasks is no burst.
fn is_sparse(class: Class, flow: Flow, tasks: usize) -> bool {
    tasks <= if class == Class::Spec && !flow.is_new { OVERLAPPING_EDITS } else { 1 }
}

/// A task's place in the order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    class: Class,
    priority: Reverse<i32>,
    /// Each flow has one task in each round, or all of them in the present one while it is sparse.
    round: u64,
    arrival: u64,
    flow: Flow,
}

#[derive(Clone, Debug, Default)]
struct Backlog {
    /// Those that are ready or running.
    tasks: usize,
    next_round: u64,
}

/// The tasks of one cluster, or all tasks of a service that does not decide clusters apart.
#[derive(Clone, Debug, Default)]
pub(crate) struct Turns {
    ready: BTreeMap<Rank, Task>,
    flows: BTreeMap<(Class, Flow), Backlog>,
    /// The round that is being served in each class, at each priority.
    rounds: BTreeMap<(Class, i32), u64>,
    /// How many tasks of each class run.
    running: [usize; 3],
    arrivals: u64,
    starts: usize,
}

impl Turns {
    pub fn add(&mut self, task: Task, &Request { class, flow, priority, .. }: &Request) -> Rank {
        let backlog = self.flows.entry((class, flow)).or_default();
        let present = self.rounds.get(&(class, priority)).copied().unwrap_or_default();
        let round = if is_sparse(class, flow, backlog.tasks + 1) { present } else { backlog.next_round.max(present) };
        *backlog = Backlog { tasks: backlog.tasks + 1, next_round: backlog.next_round.max(round + 1) };
        self.arrivals += 1;
        let rank = Rank { class, priority: Reverse(priority), round, arrival: self.arrivals, flow };
        self.ready.insert(rank, task);
        rank
    }

    /// Takes out a task that has not started.
    pub fn remove(&mut self, rank: Rank) {
        self.ready.remove(&rank);
        self.leave(rank.class, rank.flow);
    }

    /// Starts the next task if a worker is free for it, and says whether its flow is sparse.
    pub fn start(&mut self, concurrency: usize, load: &Load) -> Option<(Task, bool)> {
        let running: usize = self.running.iter().sum();
        if self.ready.is_empty() || running >= concurrency {
            return None;
        }
        let first = |class: Class| {
            let least = Rank { class, priority: Reverse(i32::MAX), round: 0, arrival: 0, flow: Flow::default() };
            let (rank, _) = self.ready.range(least..).next().filter(|(rank, _)| rank.class == class)?;
            Some((*rank, is_sparse(class, rank.flow, self.flows.get(&(class, rank.flow))?.tasks)))
        };
        let may_start = |(rank, is_sparse): &(Rank, bool)| match rank.class {
            Class::Resync if load.is_replaying => false,
            _ if *is_sparse || !load.is_at_limit => true,
            Class::Status if self.running[Class::Status as usize] >= concurrency.div_ceil(SHARE) => false,
            // More workers would only wait for the limit, while an urgent change found none free.
            _ => running < concurrency - concurrency / SHARE,
        };
        let favoured = match self.starts + 1 {
            start if start % (2 * SHARE) == 0 => Class::Resync,
            start if start % SHARE == 2 => Class::Status,
            _ => Class::Spec,
        };
        let (rank, is_sparse) =
            [favoured, Class::Spec, Class::Status, Class::Resync].into_iter().filter_map(first).find(may_start)?;
        self.rounds.insert((rank.class, rank.priority.0), rank.round);
        self.running[rank.class as usize] += 1;
        self.starts += 1;
        Some((self.ready.remove(&rank)?, is_sparse))
    }

    pub fn finish(&mut self, request: &Request) {
        self.running[request.class as usize] -= 1;
        self.leave(request.class, request.flow);
    }

    /// How many tasks wait for a worker.
    pub fn depth(&self) -> usize {
        self.ready.len()
    }

    pub fn is_idle(&self) -> bool {
        self.flows.is_empty()
    }

    fn leave(&mut self, class: Class, flow: Flow) {
        match self.flows.get_mut(&(class, flow)) {
            Some(backlog) if backlog.tasks > 1 => backlog.tasks -= 1,
            _ => _ = self.flows.remove(&(class, flow)),
        }
    }
}
