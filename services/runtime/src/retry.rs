//! Waiting longer after each failure. The only user of the `backoff` crate, which is unmaintained.

use std::time::Duration;

use backoff::{ExponentialBackoff, ExponentialBackoffBuilder, backoff::Backoff as _};

/// Short enough that a race with a namespace or CRD that is just being created costs little.
const FIRST: Duration = Duration::from_millis(100);

/// Delays that double, with jitter, and never give up.
#[derive(Debug)]
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    /// Delays that level off around `longest`.
    pub fn up_to(longest: Duration) -> Self {
        let mut builder = ExponentialBackoffBuilder::new();
        builder.with_initial_interval(FIRST).with_multiplier(2.0).with_randomization_factor(0.25);
        Self(builder.with_max_interval(longest).with_max_elapsed_time(None).build())
    }

    /// The next delay.
    pub fn delay(&mut self) -> Duration {
        self.0.next_backoff().unwrap_or(self.0.max_interval)
    }

    /// Sleeps for the next delay.
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.delay()).await;
    }

    /// Starts again from the shortest delay.
    pub fn reset(&mut self) {
        self.0.reset();
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn waits_double_until_they_level_off_and_are_short_again_after_a_reset() {
        let mut backoff = Backoff::up_to(Duration::from_secs(1));
        for _ in 0..2 {
            for millis in [100, 200, 400, 800, 1000, 1000, 1000] {
                let start = Instant::now();
                backoff.wait().await;
                // The timer rounds up to a whole millisecond.
                let (waited, jittered) = (start.elapsed().as_millis(), millis * 3 / 4..=millis * 5 / 4 + 1);
                assert!(jittered.contains(&waited), "{waited} ms instead of about {millis}");
            }
            backoff.reset();
        }
    }
}
