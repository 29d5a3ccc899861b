//! When each key runs: never twice at once, bursts merged, failures backed off alone, and the urgent ones first.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;

use crate::{
    pace::Load,
    request::{Class, Flow, Request, Task},
    turns::{Rank, Turns},
};

/// The first wait after a failure, and the longest. The first is short, since a namespace or CRD may be on its way.
const BACKOFF: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(15));

/// So many busy clusters each get the full concurrency. More share that many workers, since each worker holds decoded
/// objects and a connection, but every cluster keeps two of its own.
const FULLY_SERVED: usize = 32;

/// How a reconcile ended. Its times are monotonic.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outcome {
    pub failure: Option<String>,
    pub is_waiting: bool,
    /// Whether the hub's watcher has yet to list the key's kind, so that nothing else can help.
    pub is_unlisted: bool,
    pub due: Option<Duration>,
    /// Since when a write has been held back.
    pub held_since: Option<Duration>,
}

#[derive(Clone, Debug, Default)]
struct Pending {
    request: Option<Request>,
    rank: Option<Rank>,
    /// The request to repeat when the timer fires.
    timer: Option<(Duration, Request)>,
    held_since: Option<Duration>,
    /// The last failure, and the back-off that followed it.
    failure: Option<Box<(String, Duration)>>,
}

/// One service's queue. It holds one entry for each key with something pending, however many events there were.
#[derive(Clone, Debug, Default)]
pub(crate) struct Queue {
    pending: BTreeMap<Task, Box<Pending>>,
    /// By cluster.
    turns: BTreeMap<Option<Arc<str>>, Turns>,
    /// The clusters in which a task may be able to start, so that the others cost nothing.
    stirred: BTreeSet<Option<Arc<str>>>,
    /// The load at the last start.
    load: Load,
    timers: BTreeSet<(Duration, Task)>,
    waiting: BTreeMap<Task, Flow>,
    unlisted: BTreeMap<Task, Request>,
    /// For each running task, whether something has happened meanwhile that a waiting task would be enqueued for.
    running: BTreeMap<Task, bool>,
}

impl Queue {
    pub fn push(&mut self, task: Task, request: Request) {
        let pending = self.pending.entry(task.clone()).or_default();
        if pending.request.as_ref().is_some_and(|earlier| earlier.class <= request.class) {
            return;
        }
        if !self.running.contains_key(&task) {
            let turns = self.turns.entry(task.cluster.clone()).or_default();
            self.stirred.insert(task.cluster.clone());
            pending.rank.take().into_iter().for_each(|old| turns.remove(old));
            pending.rank = Some(turns.add(task, &request));
        }
        pending.request = Some(request);
    }

    /// Enqueues every task that ended waiting, or that is running and will.
    pub fn push_waiting(&mut self, request: &Request) {
        self.running.values_mut().for_each(|has_missed| *has_missed = true);
        for (task, flow) in std::mem::take(&mut self.waiting) {
            self.push(task, Request { flow, ..request.clone() });
        }
    }

    /// Enqueues every task that found its kind not listed on the hub. Its request is as urgent as it was.
    pub fn push_unlisted(&mut self) {
        std::mem::take(&mut self.unlisted).into_iter().for_each(|(task, request)| self.push(task, request));
    }

    /// Whether a task ended waiting. If it is running and ends that way, it runs again.
    pub fn is_waiting(&mut self, task: &Task) -> bool {
        self.running.get_mut(task).into_iter().for_each(|has_missed| *has_missed = true);
        self.waiting.contains_key(task)
    }

    /// Enqueues the tasks whose timers end by `until`.
    pub fn fire_timers(&mut self, until: Duration, now: Duration) {
        while self.next_timer().is_some_and(|due| due <= until)
            && let Some((_, task)) = self.timers.pop_first()
        {
            if let Some((_, request)) = self.pending.get_mut(&task).and_then(|pending| pending.timer.take()) {
                self.push(task, Request { since: now, is_timed: true, ..request });
            }
        }
    }

    /// The tasks to start, so that no cluster's queue runs more than `concurrency`.
    pub fn start(&mut self, concurrency: usize, load: &Load) -> Vec<(Task, Request)> {
        let share = concurrency.saturating_mul(FULLY_SERVED) / self.turns.len().max(1);
        let (concurrency, mut started) = (concurrency.min(share.max(2)), Vec::new());
        let last = std::mem::replace(&mut self.load, *load);
        if (last.is_at_limit && !load.is_at_limit) || (last.is_replaying && !load.is_replaying) {
            self.stirred.extend(self.turns.keys().cloned());
        }
        while let Some(cluster) = self.stirred.pop_first() {
            let Some(turns) = self.turns.get_mut(&cluster) else { continue };
            while let Some((task, is_sparse)) = turns.start(concurrency, load)
                && let Some(pending) = self.pending.get_mut(&task)
                && let Some(request) = pending.request.take()
            {
                if let Some((due, _)) = pending.timer.take() {
                    self.timers.remove(&(due, task.clone()));
                }
                pending.rank = None;
                self.waiting.remove(&task);
                self.unlisted.remove(&task);
                self.running.insert(task.clone(), false);
                started.push((task, Request { is_sparse, ..request }));
            }
            if turns.is_idle() {
                self.turns.remove(&cluster);
            }
        }
        started
    }

    /// Drops the pending request of a started task that is about to read the cache, since it will see those changes.
    ///
    /// Returns since when one of its writes has been held back.
    pub fn begin(&mut self, task: &Task) -> Option<Duration> {
        self.running.insert(task.clone(), false);
        let pending = self.pending.get_mut(task)?;
        pending.request = None;
        pending.held_since
    }

    /// Ends a reconcile. Returns whether it has failed in a new way.
    pub fn finish(&mut self, task: &Task, request: &Request, outcome: Outcome, now: Duration, rng: &mut Rng) -> bool {
        let Some(mut pending) = self.pending.remove(task) else { return false };
        self.turns.entry(task.cluster.clone()).and_modify(|turns| turns.finish(request));
        self.stirred.insert(task.cluster.clone());
        let last = pending.failure.take();
        let is_new_failure =
            outcome.failure.as_ref().is_some_and(|new| last.as_ref().is_none_or(|last| last.0 != *new));
        let backoff = last.map_or(BACKOFF.0, |last| (last.1 * 2).min(BACKOFF.1));
        let retry = outcome.failure.is_some().then(|| now + backoff.mul_f64(0.75 + rng.f64() / 2.0));
        pending.failure = outcome.failure.map(|message| Box::new((message, backoff)));
        pending.held_since = outcome.held_since;

        let has_missed = self.running.remove(task) == Some(true) && outcome.is_waiting;
        let again = pending.request.take().or_else(|| has_missed.then(|| request.clone()));
        if outcome.is_waiting {
            self.waiting.insert(task.clone(), request.flow);
        } else if outcome.is_unlisted {
            self.unlisted.insert(task.clone(), request.clone());
        }
        if let Some(due) = outcome.due.into_iter().chain(retry).min() {
            let request = match (retry, outcome.held_since) {
                (Some(_), _) => request.clone(),
                // A held write keeps its original cause, but is no more urgent than a status change.
                (None, Some(_)) => Request { class: request.class.max(Class::Status), ..request.clone() },
                (None, None) => Request {
                    priority: request.priority,
                    flow: request.flow,
                    ..Request::new(Class::Spec, "a timer", now)
                },
            };
            pending.timer = Some((due, request));
            self.timers.insert((due, task.clone()));
            self.pending.insert(task.clone(), pending);
        }
        if let Some(request) = again {
            self.push(task.clone(), request);
        }
        is_new_failure
    }

    pub fn next_timer(&self) -> Option<Duration> {
        self.timers.first().map(|(due, _)| *due)
    }

    /// How many tasks could run now, not counting those in back-off.
    pub fn depth(&self) -> usize {
        self.turns.values().map(Turns::depth).sum()
    }

    pub fn holding(&self) -> usize {
        self.pending.values().filter(|pending| pending.held_since.is_some()).count()
    }

    pub fn running(&self) -> impl Iterator<Item = &Task> {
        self.running.keys()
    }

    pub fn failing(&self) -> impl Iterator<Item = (&Task, &str)> {
        self.pending.iter().filter_map(|(task, pending)| Some((task, pending.failure.as_ref()?.0.as_str())))
    }
}

#[cfg(test)]
mod tests {
    use fleetwake_schemas::RefHash;

    use super::{Class::*, *};

    const NOW: Duration = Duration::ZERO;

    fn task(key: u128) -> Task {
        Task { key: RefHash(key), cluster: None, is_input: false }
    }

    fn push(queue: &mut Queue, keys: impl IntoIterator<Item = u128>, class: Class) {
        keys.into_iter().for_each(|key| queue.push(task(key), Request::new(class, "", NOW)));
    }

    fn start(queue: &mut Queue, concurrency: usize, load: Load) -> Vec<u128> {
        queue.start(concurrency, &load).iter().map(|(task, _)| task.key.0).collect()
    }

    fn start_all(queue: &mut Queue) -> Vec<u128> {
        start(queue, usize::MAX, Load::default())
    }

    fn finish(queue: &mut Queue, key: u128, outcome: Outcome) -> bool {
        queue.finish(&task(key), &Request::new(Spec, "", NOW), outcome, NOW, &mut Rng::with_seed(1))
    }

    #[test]
    fn burst_during_a_reconcile_becomes_one_more_and_a_burst_before_it_none() {
        for (has_begun, again) in [(true, vec![1]), (false, vec![])] {
            let queue = &mut Queue::default();
            push(queue, [1], Spec);
            start_all(queue);
            push(queue, [1; 5], Spec);
            (!has_begun).then(|| queue.begin(&task(1)));
            assert!(start_all(queue).is_empty());
            finish(queue, 1, Outcome::default());
            assert_eq!(start_all(queue), again);
            finish(queue, 1, Outcome::default());
            assert!(start_all(queue).is_empty() && queue.pending.is_empty());
        }
    }

    #[test]
    fn changes_go_before_a_resync_and_by_priority() {
        let queue = &mut Queue::default();
        push(queue, 1..=3, Resync);
        push(queue, [3], Spec);
        queue.push(task(4), Request { priority: 9, ..Request::new(Spec, "", NOW) });
        assert_eq!(start_all(queue), [4, 3, 1, 2]);
    }

    #[test]
    fn flood_of_spec_changes_leaves_status_changes_and_a_resync_their_share() {
        let queue = &mut Queue::default();
        [(200, Resync), (100, Status), (0, Spec)]
            .into_iter()
            .for_each(|(first, class)| push(queue, first..first + 50, class));
        assert_eq!(start(queue, 8, Load::default()), [0, 100, 1, 2, 3, 101, 4, 200]);
    }

    #[test]
    fn status_changes_get_a_quarter_of_the_workers_at_the_limit_and_a_resync_waits_for_replays() {
        let queue = &mut Queue::default();
        push(queue, [0], Resync);
        push(queue, 1..=5, Status);
        assert_eq!(start(queue, 8, Load { is_at_limit: true, is_replaying: true, ..Load::default() }), [1, 2]);
        assert_eq!(start(queue, 8, Load::default()), [3, 4, 5, 0]);
    }

    #[test]
    fn edit_and_another_namespace_overtake_a_burst_and_find_a_worker_free() {
        let (queue, at_limit) = (&mut Queue::default(), Load { is_at_limit: true, ..Load::default() });
        let push = |queue: &mut Queue, keys: std::ops::Range<u128>, namespace, is_new| {
            let request = Request { flow: Flow::new(namespace, is_new), ..Request::new(Spec, "", NOW) };
            keys.for_each(|key| queue.push(task(key), request.clone()));
        };
        push(queue, 0..100, "busy", true);
        // A task that passes its flow by priority must not move the others' rounds on to the end of the burst.
        queue.push(task(999), Request { flow: Flow::new("busy", true), priority: 1, ..Request::new(Spec, "", NOW) });
        assert_eq!(start(queue, 8, at_limit), [999, 0, 1, 2, 3, 4]);
        push(queue, 100..101, "busy", false);
        push(queue, 200..201, "other", true);
        let started = queue.start(8, &at_limit);
        let started: Vec<_> = started.iter().map(|(task, request)| (task.key.0, request.is_sparse)).collect();
        assert_eq!(started, [(100, true), (200, true)]);

        push(queue, 300..303, "third", true);
        assert_eq!(start(queue, 16, Load::default()), [300, 5, 301, 6, 302, 7, 8, 9], "two bursts take turns");
    }

    #[test]
    fn few_edits_that_overlap_all_pass_a_burst() {
        for (edits, is_new, passing) in [(4, false, 4), (5, false, 0), (1, true, 1), (2, true, 0)] {
            let (queue, at_limit) = (&mut Queue::default(), Load { is_at_limit: true, ..Load::default() });
            let request = |flow| Request { flow, ..Request::new(Spec, "", NOW) };
            (100..200).for_each(|key| queue.push(task(key), request(Flow::new("busy", true))));
            assert_eq!(start(queue, 16, at_limit).len(), 12);
            (0..edits).for_each(|key| queue.push(task(key), request(Flow::new("shop", is_new))));
            let sparse: Vec<_> = queue.start(16, &at_limit).iter().map(|(_, request)| request.is_sparse).collect();
            assert_eq!(sparse, vec![true; passing], "{edits} {is_new}");
        }
    }

    #[test]
    fn full_queue_of_one_cluster_holds_up_no_other() {
        let queue = &mut Queue::default();
        for (keys, cluster, started) in [(1..10, "hung", 2), (1..2, "well", 1)] {
            keys.for_each(|key| {
                queue.push(Task { cluster: Some(cluster.into()), ..task(key) }, Request::new(Spec, "", NOW))
            });
            assert_eq!(start(queue, 2, Load::default()).len(), started);
        }
    }

    #[test]
    fn many_busy_clusters_share_the_workers_but_each_keeps_two() {
        for (clusters, each) in [(32, 16), (64, 8), (1000, 2)] {
            let queue = &mut Queue::default();
            for (cluster, key) in (0..clusters).flat_map(|cluster| (0..20).map(move |key| (cluster, key))) {
                let task = Task { cluster: Some(cluster.to_string().into()), ..task(key) };
                queue.push(task, Request::new(Spec, "", NOW));
            }
            assert_eq!(start(queue, 16, Load::default()).len(), clusters * each);
        }
    }

    #[test]
    fn failing_key_backs_off_alone_and_twice_as_long_each_time_up_to_a_limit() {
        let queue = &mut Queue::default();
        push(queue, [1], Spec);
        for (attempt, millis) in [100, 200, 400, 800, 1600, 3200, 6400, 12_800, 15_000, 15_000].into_iter().enumerate()
        {
            assert_eq!(start_all(queue), [1]);
            assert_eq!(finish(queue, 1, Outcome { failure: Some("no".into()), ..Outcome::default() }), attempt == 0);
            let delay = queue.next_timer().unwrap();
            assert!((millis * 3 / 4..=millis * 5 / 4).contains(&delay.as_millis()), "{delay:?} for {millis} ms");
            push(queue, [2], Spec);
            queue.fire_timers(delay - Duration::from_nanos(1), NOW);
            assert_eq!(start_all(queue), [2]);
            finish(queue, 2, Outcome::default());
            queue.fire_timers(delay, NOW);
        }
        assert_eq!(queue.failing().count(), 1);
    }

    #[test]
    fn change_for_waiting_keys_reruns_a_running_one_only_if_it_ends_waiting() {
        for (is_for_all, is_waiting) in [(false, false), (false, true), (true, false), (true, true)] {
            let queue = &mut Queue::default();
            push(queue, [1], Spec);
            start_all(queue);
            if is_for_all {
                queue.push_waiting(&Request::new(Resync, "", NOW))
            } else {
                assert!(!queue.is_waiting(&task(1)))
            }
            finish(queue, 1, Outcome { is_waiting, ..Outcome::default() });
            assert_eq!(start_all(queue).len(), usize::from(is_waiting));
        }
    }
}
