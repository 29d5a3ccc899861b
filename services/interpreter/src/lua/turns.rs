//! How many scripts run at once in this process, which bounds the memory that they take together.

use std::sync::{Condvar, Mutex, PoisonError};

const AT_ONCE: usize = 4;
/// Fewer, so that a script which always runs into its time limit leaves room for those of other kinds.
const AT_ONCE_OF_ONE_CUSTOMIZATION: usize = 2;

/// The customization of each script that runs.
static RUNNING: Mutex<Vec<String>> = Mutex::new(Vec::new());
static ENDED: Condvar = Condvar::new();

/// The right to run one script. A script waits for nothing, so every turn ends within the time limit.
pub(super) struct Turn<'a>(&'a str);

impl<'a> Turn<'a> {
    pub(super) fn wait(customization: &'a str) -> Self {
        let is_full = |running: &mut Vec<String>| {
            running.len() >= AT_ONCE
                || running.iter().filter(|name| *name == customization).count() >= AT_ONCE_OF_ONE_CUSTOMIZATION
        };
        let running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
        ENDED.wait_while(running, is_full).unwrap_or_else(PoisonError::into_inner).push(customization.to_owned());
        Self(customization)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(place) = running.iter().position(|name| name == self.0) {
            running.swap_remove(place);
        }
        ENDED.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::{thread, time::Duration};

    use super::*;

    #[test]
    fn neither_the_process_nor_one_customization_runs_more_than_its_share() {
        let run = |name| {
            let _turn = Turn::wait(name);
            thread::sleep(Duration::from_millis(2));
            let running = RUNNING.lock().unwrap().clone();
            assert!(running.len() <= AT_ONCE, "{running:?}");
            assert!(running.iter().filter(|it| *it == name).count() <= AT_ONCE_OF_ONE_CUSTOMIZATION, "{running:?}");
        };
        thread::scope(|scope| {
            for name in ["a", "a", "a", "b", "c", "d"].repeat(8) {
                scope.spawn(move || run(name));
            }
        });
        assert!(RUNNING.lock().unwrap().is_empty());
    }
}
