//! Limits the work that the overrides of one copy may cause, so that one policy cannot monopolize the renderer.

use super::Misfit;

/// Far more than a fleet's own overrides make, and few enough to take a moment on the largest object.
pub const MAX_CHANGES: usize = 2000;
/// Enough to rewrite the largest object that a hub stores several times.
pub const MAX_BYTES: usize = 8 << 20;

/// What the overrides of one copy have used so far.
#[derive(Default)]
pub struct Allowance {
    changes: usize,
    bytes: usize,
}

impl Allowance {
    pub fn count_change(&mut self) -> Result<(), Misfit> {
        self.changes += 1;
        if self.changes > MAX_CHANGES { Err(Misfit::TooManyChanges) } else { Ok(()) }
    }

    /// Counts text that is read or written.
    pub fn spend(&mut self, bytes: usize) -> Result<(), Misfit> {
        self.bytes = self.bytes.saturating_add(bytes);
        if self.bytes > MAX_BYTES { Err(Misfit::TooMuchText) } else { Ok(()) }
    }
}
