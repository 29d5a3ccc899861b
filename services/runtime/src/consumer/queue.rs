//! When each key runs: never twice at once, bursts merged, failures backed off alone, new changes before sweeps.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use fleetwake_schemas::RefHash;

use crate::{retry::Backoff, telemetry::Trace};

const LONGEST_BACKOFF: Duration = Duration::from_secs(15);
/// One turn in this many goes to the sweep, so that a flood of changes cannot starve it.
const SWEEP_TURN: u64 = 8;

/// One unit of work.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Task {
    pub key: RefHash,
    /// The cluster, for a service that decides each apart. Each lane has workers of its own.
    pub lane: Option<Arc<str>>,
    /// Whether the key is that of a fleet-wide input which the service tends.
    pub is_input: bool,
}

/// Why a task should run.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub is_sweep: bool,
    pub priority: i32,
    pub cause: Arc<str>,
    /// The trace of the fleet-wide input that is the cause, if one is.
    pub trace: Option<Trace>,
    pub since: Instant,
}

impl Call {
    pub(crate) fn change(cause: impl Into<Arc<str>>) -> Self {
        Self { is_sweep: false, priority: 0, cause: cause.into(), trace: None, since: Instant::now() }
    }

    pub(crate) fn sweep(cause: impl Into<Arc<str>>) -> Self {
        Self { is_sweep: true, ..Self::change(cause) }
    }
}

/// How a pass ended.
#[derive(Debug, Default)]
pub(crate) struct Outcome {
    pub failure: Option<String>,
    pub is_waiting: bool,
    pub due: Option<Instant>,
    /// Since when a write has been held back for merging.
    pub held_since: Option<Instant>,
}

/// A task that may run now.
pub(crate) struct Turn {
    pub task: Task,
    pub call: Call,
    pub held_since: Option<Instant>,
}

type Rank = (bool, Reverse<i32>, u64);

#[derive(Default)]
struct Entry {
    call: Option<Call>,
    rank: Option<Rank>,
    is_running: bool,
    /// The call to repeat when the timer fires.
    timer: Option<(Instant, Call)>,
    held_since: Option<Instant>,
    failure: Option<Box<(String, Backoff)>>,
}

#[derive(Default)]
struct Lane {
    ready: BTreeMap<Rank, Task>,
    running: usize,
    turns: u64,
}

/// It holds one entry for each key with something pending, however many events there were.
#[derive(Default)]
pub(crate) struct Queue {
    /// While it is set, only changes start.
    pub is_sweep_held: bool,
    entries: HashMap<Task, Entry>,
    lanes: HashMap<Option<Arc<str>>, Lane>,
    timers: BTreeSet<(Instant, Task)>,
    waiting: BTreeSet<Task>,
    /// Counts the calls of `wake_waiting`, and for each running task the count when it started.
    waiting_wakes: u64,
    started_at: HashMap<Task, u64>,
    arrivals: u64,
}

impl Queue {
    pub(crate) fn push(&mut self, task: Task, call: Call) {
        let entry = self.entries.entry(task.clone()).or_default();
        if entry.call.as_ref().is_some_and(|pending| call.is_sweep || !pending.is_sweep) {
            return;
        }
        self.arrivals += 1;
        let rank = (call.is_sweep, Reverse(call.priority), self.arrivals);
        entry.call = Some(call);
        if !entry.is_running {
            let lane = self.lanes.entry(task.lane.clone()).or_default();
            entry.rank.replace(rank).inspect(|old| drop(lane.ready.remove(old)));
            lane.ready.insert(rank, task);
        }
    }

    /// Calls every task that ended waiting, or that is running and will.
    pub(crate) fn wake_waiting(&mut self, call: &Call) {
        self.waiting_wakes += 1;
        for task in std::mem::take(&mut self.waiting) {
            self.push(task, call.clone());
        }
    }

    /// Whether a task ended waiting. If it is running and ends that way, it runs again.
    pub(crate) fn is_waiting(&mut self, task: &Task) -> bool {
        if let Some(started_at) = self.started_at.get_mut(task) {
            *started_at = u64::MAX;
        }
        self.waiting.contains(task)
    }

    /// The tasks to start, so that no lane runs more than `concurrency`.
    pub(crate) fn start(&mut self, concurrency: usize, now: Instant) -> Vec<Turn> {
        while self.timers.first().is_some_and(|(due, _)| *due <= now) {
            let Some((_, task)) = self.timers.pop_first() else { break };
            if let Some((_, call)) = self.entries.get_mut(&task).and_then(|entry| entry.timer.take()) {
                self.push(task, Call { since: now, ..call });
            }
        }
        let mut turns = Vec::new();
        for lane in self.lanes.values_mut() {
            while lane.running < concurrency {
                let sweep = lane
                    .ready
                    .range((true, Reverse(i32::MAX), 0)..)
                    .next()
                    .filter(|_| lane.turns % SWEEP_TURN == SWEEP_TURN - 1 && !self.is_sweep_held);
                let first =
                    lane.ready.first_key_value().filter(|((is_sweep, ..), _)| !(*is_sweep && self.is_sweep_held));
                let Some(rank) = sweep.or(first).map(|(rank, _)| *rank) else { break };
                let Some((task, entry)) =
                    lane.ready.remove(&rank).and_then(|task| Some((task.clone(), self.entries.get_mut(&task)?)))
                else {
                    break;
                };
                let Some(call) = entry.call.take() else { continue };
                if let Some((due, _)) = entry.timer.take() {
                    self.timers.remove(&(due, task.clone()));
                }
                (entry.is_running, entry.rank) = (true, None);
                (lane.running, lane.turns) = (lane.running + 1, lane.turns + 1);
                self.waiting.remove(&task);
                self.started_at.insert(task.clone(), self.waiting_wakes);
                turns.push(Turn { task, call, held_since: entry.held_since });
            }
        }
        self.lanes.retain(|_, lane| lane.running > 0 || !lane.ready.is_empty());
        turns
    }

    /// Ends a turn. Returns whether its failure, if any, is news.
    pub(crate) fn finish(&mut self, Turn { task, call, .. }: Turn, outcome: Outcome, now: Instant) -> bool {
        let Some(mut entry) = self.entries.remove(&task) else { return false };
        self.lanes.entry(task.lane.clone()).and_modify(|lane| lane.running -= 1);
        let is_new_failure =
            outcome.failure.is_some() && outcome.failure.as_ref() != entry.failure.as_ref().map(|failure| &failure.0);
        let backoff = entry.failure.take().map(|failure| failure.1);
        entry.failure = outcome
            .failure
            .map(|message| Box::new((message, backoff.unwrap_or_else(|| Backoff::up_to(LONGEST_BACKOFF)))));
        let retry = entry.failure.as_mut().map(|failure| now + failure.1.delay());
        (entry.is_running, entry.held_since) = (false, outcome.held_since);

        let missed_wake = self.started_at.remove(&task) != Some(self.waiting_wakes) && outcome.is_waiting;
        let again = entry.call.take().or_else(|| missed_wake.then(|| call.clone()));
        if outcome.is_waiting {
            self.waiting.insert(task.clone());
        }
        if let Some(due) = outcome.due.into_iter().chain(retry).min() {
            // A held write is still the effect of its cause; a timer that the service set is a cause of its own.
            let is_own_timer = retry.is_none() && outcome.held_since.is_none();
            entry.timer = Some((
                due,
                if is_own_timer { Call { priority: call.priority, ..Call::change("a timer") } } else { call },
            ));
            self.timers.insert((due, task.clone()));
            self.entries.insert(task.clone(), entry);
        }
        if let Some(call) = again {
            self.push(task, call);
        }
        is_new_failure
    }

    pub(crate) fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    /// Tasks that could run now, not counting those in backoff.
    pub(crate) fn depth(&self) -> usize {
        self.lanes.values().map(|lane| lane.ready.len()).sum()
    }

    pub(crate) fn holding(&self) -> usize {
        self.entries.values().filter(|entry| entry.held_since.is_some()).count()
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = &Task> {
        self.started_at.keys()
    }

    pub(crate) fn failing(&self) -> impl Iterator<Item = (&Task, &str)> {
        self.entries.iter().filter_map(|(task, entry)| Some((task, entry.failure.as_ref()?.0.as_str())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn task(key: u128, lane: Option<&str>) -> Task {
        Task { key: RefHash(key), lane: lane.map(Arc::from), is_input: false }
    }

    fn keys(turns: &[Turn]) -> Vec<u128> {
        turns.iter().map(|turn| turn.task.key.0).collect()
    }

    #[test]
    fn burst_during_a_pass_becomes_one_more_pass() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        queue.push(task(1, None), Call::change(""));
        let first = queue.start(8, now).remove(0);
        (0..5).for_each(|_| queue.push(task(1, None), Call::change("")));
        assert!(queue.start(8, now).is_empty());
        queue.finish(first, Outcome::default(), now);
        let second = queue.start(8, now).remove(0);
        queue.finish(second, Outcome::default(), now);
        assert!(queue.start(8, now).is_empty() && queue.entries.is_empty());
    }

    #[test]
    fn changes_go_before_the_sweep_and_by_priority() {
        let mut queue = Queue::default();
        (1..=3).for_each(|key| queue.push(task(key, None), Call::sweep("")));
        queue.push(task(3, None), Call::change(""));
        queue.push(task(4, None), Call { priority: 9, ..Call::change("") });
        assert_eq!(keys(&queue.start(8, Instant::now())), [4, 3, 1, 2]);
    }

    #[test]
    fn held_sweep_lets_only_changes_start() {
        let mut queue = Queue { is_sweep_held: true, ..Queue::default() };
        queue.push(task(0, None), Call::sweep(""));
        (1..=9).for_each(|key| queue.push(task(key, None), Call::change("")));
        assert_eq!(keys(&queue.start(16, Instant::now())), [1, 2, 3, 4, 5, 6, 7, 8, 9]);
        queue.is_sweep_held = false;
        assert_eq!(keys(&queue.start(16, Instant::now())), [0]);
    }

    #[test]
    fn full_lane_holds_up_no_other() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        (1..=9).for_each(|key| queue.push(task(key, Some("hung")), Call::change("")));
        assert_eq!(queue.start(2, now).len(), 2);
        queue.push(task(1, Some("well")), Call::change(""));
        assert_eq!(keys(&queue.start(2, now)), [1]);
    }

    #[test]
    fn failing_key_backs_off_alone_and_ever_longer() {
        let (mut queue, mut now) = (Queue::default(), Instant::now());
        queue.push(task(1, None), Call::change(""));
        let mut delays = Vec::new();
        for attempt in 0..4 {
            let turn = queue.start(1, now).remove(0);
            assert_eq!(
                queue.finish(turn, Outcome { failure: Some("no".into()), ..Outcome::default() }, now),
                attempt == 0
            );
            queue.push(task(2, None), Call::change(""));
            let other = queue.start(1, now).remove(0);
            assert_eq!(other.task.key.0, 2);
            queue.finish(other, Outcome::default(), now);
            delays.push(queue.next_timer().unwrap() - now);
            now = queue.next_timer().unwrap();
        }
        assert!(delays.is_sorted() && queue.failing().count() == 1, "{delays:?}");
    }

    #[test]
    fn news_for_a_waiting_key_reruns_a_running_one_only_if_it_ends_waiting() {
        for is_waiting in [false, true] {
            let (mut queue, now) = (Queue::default(), Instant::now());
            queue.push(task(1, None), Call::change(""));
            let turn = queue.start(1, now).remove(0);
            assert!(!queue.is_waiting(&turn.task));
            queue.finish(turn, Outcome { is_waiting, ..Outcome::default() }, now);
            assert_eq!(queue.start(1, now).len(), usize::from(is_waiting));
        }
    }

    #[test]
    fn wake_that_comes_while_a_key_decides_to_wait_is_not_lost() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        queue.push(task(1, None), Call::change(""));
        let turn = queue.start(1, now).remove(0);
        queue.wake_waiting(&Call::sweep(""));
        queue.finish(turn, Outcome { is_waiting: true, ..Outcome::default() }, now);
        assert_eq!(keys(&queue.start(1, now)), [1]);
    }
}
