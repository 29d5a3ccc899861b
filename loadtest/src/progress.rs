//! Waiting, with progress on standard error.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const POLL: Duration = Duration::from_millis(50);
/// How often a line stands in for the bar where there is no terminal.
const LINE_EVERY: Duration = Duration::from_secs(10);

/// Waits until `done` reaches `total`. Fails once it has stood still for `patience`.
pub async fn until(what: &str, total: usize, patience: Duration, done: impl Fn() -> Result<usize>) -> Result<()> {
    let style = ProgressStyle::with_template("  {msg} {wide_bar} {pos}/{len} {elapsed}")?;
    let bar = ProgressBar::new(total as u64).with_style(style).with_finish(ProgressFinish::AndClear);
    bar.set_message(what.to_owned());
    let (mut moved, mut printed) = (Instant::now(), Instant::now());
    loop {
        let done = done()?;
        if done >= total {
            return Ok(());
        }
        if done as u64 != bar.position() {
            moved = Instant::now();
        }
        bar.set_position(done as u64);
        ensure!(moved.elapsed() < patience, "{what}: stuck at {done} of {total} for {patience:?}");
        if bar.is_hidden() && printed.elapsed() > LINE_EVERY {
            eprintln!("  {what} {done}/{total}");
            printed = Instant::now();
        }
        tokio::time::sleep(POLL).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_wait_that_stands_still_fails_and_says_where() {
        let error = until("ready", 5, Duration::from_millis(10), || Ok(3)).await.unwrap_err();
        assert_eq!(error.to_string(), "ready: stuck at 3 of 5 for 10ms");
    }
}
