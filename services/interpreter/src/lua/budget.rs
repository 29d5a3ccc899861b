//! The time that one call of a script may take.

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
}

impl Budget {
    pub(super) fn start() -> Self {
        Self { last_check: Instant::now().into(), longest_pause: Cell::default(), spent: Cell::default() }
    }

    /// Fails once the time is used up, and from then on.
    pub(super) fn check(&self) -> mlua::Result<()> {
        let now = Instant::now();
        let pause = now - self.last_check.replace(now);
        let longest = self.longest_pause.replace(pause.max(self.longest_pause.get()));
        self.spent.set(self.spent.get() + pause.min(longest));
        if self.is_spent() { Err(mlua::Error::external(OutOfTime)) } else { Ok(()) }
    }

    pub(super) fn is_spent(&self) -> bool {
        self.spent.get() > TIME_LIMIT
    }
}
