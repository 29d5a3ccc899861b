//! The time and memory that one call of a script may take.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

const TIME_LIMIT: Duration = Duration::from_millis(250);

/// A script ran for too long.
#[derive(Debug, thiserror::Error)]
#[error("the script ran for more than {} ms", TIME_LIMIT.as_millis())]
pub(super) struct OutOfTime;

/// A stopwatch that ignores its longest pause, so that one stall of a busy machine does not fail a quick script.
pub(super) struct Budget {
    last_check: Cell<Instant>,
    longest_pause: Cell<Duration>,
    spent: Cell<Duration>,
    most_bytes: usize,
    is_outgrown: Cell<bool>,
}

impl Budget {
    /// A budget that ends early if the script is seen to use more than `most_bytes`.
    pub(super) fn new(most_bytes: usize) -> Self {
        let (longest_pause, spent, is_outgrown) = Default::default();
        Self { last_check: Instant::now().into(), longest_pause, spent, most_bytes, is_outgrown }
    }

    pub(super) fn start(&self) {
        self.last_check.set(Instant::now());
    }

    pub(super) fn note_memory(&self, bytes: usize) {
        self.is_outgrown.set(self.is_outgrown() || bytes > self.most_bytes);
    }

    pub(super) fn is_outgrown(&self) -> bool {
        self.is_outgrown.get()
    }

    /// Fails once the time is used up, and from then on.
    pub(super) fn check(&self) -> mlua::Result<()> {
        let now = Instant::now();
        let pause = now - self.last_check.replace(now);
        let longest = self.longest_pause.replace(pause.max(self.longest_pause.get()));
        self.spent.set(self.spent.get() + pause.min(longest));
        if self.is_spent() || self.is_outgrown() { Err(mlua::Error::external(OutOfTime)) } else { Ok(()) }
    }

    pub(super) fn is_spent(&self) -> bool {
        self.spent.get() > TIME_LIMIT
    }
}
