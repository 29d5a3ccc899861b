//! Overload control: an adaptive limit on concurrent writes to one API server.
//!
//! Writes beyond what a server can work on only queue there. They delay every other request, and starve its watches
//! until the log falls behind by minutes. So the limit rises while answers are fast. It is halved while writes queue in
//! the server, on a 429, on a request that gets no answer, and while the log is late.

use std::{collections::HashMap, pin::pin, time::Duration};

use fleetwake_engine::Load;
use fleetwake_schemas::Kind;
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout},
};

use crate::api::Error;

/// The lowest limit, and the one to start with. The latter keeps a server busy without starving its watches.
const LIMIT: (usize, usize) = (2, 16);
/// How many writes that are no part of a burst may go beyond the limit.
const EXPRESS: usize = 4;
/// The log is late when a write takes this long to show in it. It is also how long a write counts against the limit,
/// so that a few which hang in an admission webhook do not stop the rest, and the least time between two halvings.
const LATE: Duration = Duration::from_secs(2);
/// Writes queue in the server if all of a round took this much longer than the fastest of their sort. Jitter and a slow
/// webhook delay only some.
const QUEUEING: Duration = Duration::from_millis(10);
/// The fewest answers in a round. Otherwise it has as many as the limit.
const ROUND: usize = 8;
/// A delay that the lowest limit has not ended after this long is not this process's doing, and becomes the new normal.
const NEW_NORMAL: Duration = Duration::from_secs(10);

/// Writes that take about equally long: those with one verb to one kind.
pub(crate) type Sort = (&'static str, Kind);

pub(crate) struct Limit {
    permits: Semaphore,
    express: Semaphore,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    limit: usize,
    /// The permits that are in use beyond the limit, and are not to be given out again.
    excess: usize,
    fastest: HashMap<Sort, Duration>,
    round: Round,
    lowered_at: Option<Instant>,
    /// Since when writes have queued in the server although the limit is at its lowest.
    helpless_since: Option<Instant>,
    /// What the writes since the last quiet spell have usually taken, with their wait for a permit, and when.
    latency: Option<(Duration, Instant)>,
}

/// The answers since the limit was last judged.
#[derive(Default)]
struct Round {
    answers: usize,
    has_fast_answer: bool,
    was_at_limit: bool,
}

struct Permit<'a>(&'a Limit, Option<SemaphorePermit<'a>>);

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        if let Some(permit) = self.1.take().filter(|_| state.excess > 0) {
            state.excess -= 1;
            permit.forget();
        }
    }
}

impl Default for Limit {
    fn default() -> Self {
        let state = Mutex::new(State { limit: LIMIT.1, ..State::default() });
        Self { permits: Semaphore::new(LIMIT.1), express: Semaphore::new(EXPRESS), state }
    }
}

impl Limit {
    /// Sends a write once the limit allows it. One of a flow that `is_sparse` does not wait behind a burst. `lag` says how far the
    /// log is behind this server.
    pub(crate) async fn send<T>(
        &self,
        (sort, is_sparse): (Sort, bool),
        write: impl Future<Output = Result<T, Error>>,
        lag: impl FnOnce() -> Duration,
    ) -> Result<T, Error> {
        let queued = Instant::now();
        let mut permit = Some(tokio::select! {
            biased;
            permit = self.permits.acquire() => (Some(Permit(self, permit.ok())), None),
            permit = self.express.acquire(), if is_sparse => (None, permit.ok()),
        });
        let (sent, mut write) = (Instant::now(), pin!(write));
        let answer = match timeout(LATE, &mut write).await {
            Ok(answer) => answer,
            Err(_) => {
                permit.take();
                write.await
            }
        };
        let is_overloaded = matches!(answer, Err(Error::Busy { .. } | Error::Unreachable(_))) || lag() > LATE;
        self.adapt(sort, queued, sent, is_overloaded, answer.is_ok());
        drop(permit);
        answer
    }

    /// How many writes may be in flight.
    pub(crate) fn current(&self) -> usize {
        self.state.lock().limit
    }

    pub(crate) fn load(&self) -> Load {
        let write_latency = self.state.lock().latency.map(|(usual, _)| usual).unwrap_or_default();
        Load { write_latency, is_at_limit: self.permits.available_permits() == 0, ..Load::default() }
    }

    fn adapt(&self, sort: Sort, queued: Instant, sent: Instant, is_overloaded: bool, is_done: bool) {
        let (state, now) = (&mut *self.state.lock(), Instant::now());
        state.note_latency(queued, now);
        let limit = match (is_overloaded, is_done) {
            (true, _) => state.after_overload(now),
            (false, true) => state.after_answer(sort, sent, self.permits.available_permits() == 0),
            // A refusal comes sooner than any write can, and would make all of them look slow.
            (false, false) => state.limit,
        };
        let (cut, more) = (state.limit.saturating_sub(limit), limit.saturating_sub(state.limit));
        if cut > 0 {
            state.excess += cut - self.permits.forget_permits(cut);
            (state.round, state.lowered_at) = (Round::default(), Some(Instant::now()));
        }
        self.permits.add_permits(more);
        state.limit = limit;
    }
}

impl State {
    fn note_latency(&mut self, queued: Instant, now: Instant) {
        let usual = self.latency.filter(|(_, at)| queued < *at + LATE).map_or(Duration::ZERO, |(usual, _)| usual);
        // Each sample is capped, because one request that hangs says little about the rest.
        self.latency = Some(((usual * 15 + (now - queued).min(LATE / 2)) / 16, now));
    }

    fn halved(&self) -> usize {
        (self.limit / 2).max(LIMIT.0)
    }

    /// The limit after a sign of overload.
    fn after_overload(&self, now: Instant) -> usize {
        if self.lowered_at.is_none_or(|at| now >= at + LATE) { self.halved() } else { self.limit }
    }

    /// The limit after the answer to a write that was `sent` then.
    fn after_answer(&mut self, sort: Sort, sent: Instant, is_at_limit: bool) -> usize {
        // A write that was sent under a higher limit says nothing about this one.
        if self.lowered_at > Some(sent) {
            return self.limit;
        }
        let took = sent.elapsed();
        let fastest = self.fastest.entry(sort).and_modify(|fastest| *fastest = took.min(*fastest)).or_insert(took);
        self.round.has_fast_answer |= took < *fastest + QUEUEING.max(*fastest / 4);
        self.round.was_at_limit |= is_at_limit;
        self.round.answers += 1;
        if self.round.answers < self.limit.max(ROUND) {
            return self.limit;
        }
        let Round { has_fast_answer, was_at_limit, .. } = std::mem::take(&mut self.round);
        let is_helpless = !has_fast_answer && self.limit == LIMIT.0;
        self.helpless_since = is_helpless.then(|| self.helpless_since.unwrap_or(sent));
        if self.helpless_since.take_if(|since| since.elapsed() > NEW_NORMAL).is_some() {
            self.fastest.clear();
        }
        if has_fast_answer { self.limit + usize::from(was_at_limit) } else { self.halved() }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::future::{FutureExt, join, join_all};
    use tokio::time::sleep;

    use super::*;

    const MS: Duration = Duration::from_millis(1);
    const BULK: (Sort, bool) = (("create", fleetwake_schemas::kind::WORK), false);

    /// Writes from 64 workers for some seconds, and returns the most that were in flight during the last second.
    /// `latency` depends on how many are in flight.
    async fn flood(
        limit: &Limit,
        seconds: u32,
        latency: fn(u32) -> u32,
        answer: fn() -> Result<(), Error>,
        lag: Duration,
    ) -> u32 {
        let (in_flight, peak, end) = (Cell::new(0), Cell::new(0), Instant::now() + MS * 1000 * seconds);
        let write = async || {
            in_flight.set(in_flight.get() + 1);
            if Instant::now() + MS * 1000 > end {
                peak.set(peak.get().max(in_flight.get()));
            }
            sleep(MS * latency(in_flight.get())).await;
            in_flight.set(in_flight.get() - 1);
            answer()
        };
        let worker = async |_| {
            while Instant::now() < end {
                let _ = limit.send(BULK, write(), || lag).await;
            }
        };
        join_all((0..64).map(worker)).await;
        peak.get()
    }

    #[tokio::test(start_paused = true)]
    async fn limit_rises_while_answers_are_fast_however_far_away_the_server_is() {
        for latency in [|_| 50, |_| 300, |_| if fastrand::bool() { 5 } else { 200 }] {
            fastrand::seed(1);
            let limit = Limit::default();
            assert_eq!(flood(&limit, 30, latency, || Ok(()), Duration::ZERO).await, 64);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn limit_falls_until_few_writes_queue_in_the_server() {
        let limit = Limit::default();
        let peak = flood(&limit, 20, |in_flight| 10 + 5 * in_flight.saturating_sub(4), || Ok(()), Duration::ZERO).await;
        assert!((4..=8).contains(&peak), "the server works on four at once, and got {peak}");
        assert!(limit.load().write_latency > MS * 100, "the wait for a permit counts: {:?}", limit.load());
    }

    #[tokio::test(start_paused = true)]
    async fn server_that_has_become_slower_for_good_gets_its_limit_back() {
        let limit = Limit::default();
        flood(&limit, 1, |_| 5, || Ok(()), Duration::ZERO).await;
        assert_eq!(flood(&limit, 8, |_| 50, || Ok(()), Duration::ZERO).await, 2);
        assert_eq!(flood(&limit, 20, |_| 50, || Ok(()), Duration::ZERO).await, 64);
    }

    #[tokio::test(start_paused = true)]
    async fn lone_writes_pass_a_burst_but_only_a_few_at_once() {
        let (limit, start) = (Limit::default(), Instant::now());
        let burst = join_all((0..20).map(|_| limit.send(BULK, sleep(MS * 1000).map(Ok), || Duration::ZERO)));
        let lone = async |_| {
            limit
                .send((BULK.0, true), async { Ok(sleep(MS * 10).map(|()| start.elapsed()).await) }, || Duration::ZERO)
                .await
                .unwrap()
        };
        assert_eq!(join(burst, join_all((0..5).map(lone))).await.1, [10, 10, 10, 10, 20].map(|it| MS * it));
    }

    #[tokio::test(start_paused = true)]
    async fn busy_server_silence_and_a_stalled_watch_each_halve_the_limit_until_they_end() {
        let busy: fn() -> _ = || Err(Error::Busy { address: String::new(), retry_after: MS });
        let silent: fn() -> _ = || Err(Error::Unreachable(String::new()));
        for (answer, lag) in [(busy, Duration::ZERO), (silent, Duration::ZERO), (|| Ok(()), LATE + MS)] {
            let limit = Limit::default();
            flood(&limit, 1, |_| 10, answer, lag).await;
            assert_eq!(limit.current(), 8);
            assert_eq!(flood(&limit, 9, |_| 10, answer, lag).await, 2);
            assert_eq!(flood(&limit, 2, |_| 10, || Ok(()), Duration::ZERO).await, 64);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn writes_that_hang_hold_up_the_others_only_briefly() {
        let (limit, start) = (Limit::default(), Instant::now());
        let after = |wait| limit.send(BULK, sleep(wait).map(Ok), || Duration::ZERO);
        let next = async { after(Duration::ZERO).await.map(|()| start.elapsed()) };
        assert_eq!(join(join_all((0..16).map(|_| after(LATE * 10))), next).await.1.unwrap(), LATE);
    }
}
