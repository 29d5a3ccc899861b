//! How many scripts run at once in this process, which bounds the memory that they take together.

use std::{
    panic,
    rc::Rc,
    sync::{Condvar, Mutex, PoisonError},
    thread,
};

use super::budget::Budget;

/// Usual scripts need a tenth of this.
const MODEST_BYTES: usize = 1 << 20;
const AT_ONCE: usize = 4;
/// This is below `AT_ONCE`, so that a script which always runs into its time limit does not block other kinds.
const AT_ONCE_OF_ONE_CUSTOMIZATION: usize = 2;

/// The customization of each script that runs.
static RUNNING: Mutex<Vec<String>> = Mutex::new(Vec::new());
static ENDED: Condvar = Condvar::new();

/// Runs one script of a customization, as soon as both limits allow it.
///
/// The allocator keeps the memory that a thread has freed until that thread ends. So a script that turns out to need
/// much of it is stopped, and runs again on a thread of its own.
pub(super) fn run<T: Send>(customization: &str, script: impl Fn(&Rc<Budget>) -> T + Sync) -> T {
    let (_turn, modest) = (Turn::wait(customization), Rc::new(Budget::new(MODEST_BYTES)));
    let result = script(&modest);
    if !modest.is_outgrown() {
        return result;
    }
    let again = || script(&Rc::new(Budget::new(usize::MAX)));
    thread::scope(|scope| scope.spawn(again).join()).unwrap_or_else(|panic| panic::resume_unwind(panic))
}

/// The right to run one script. A script waits for nothing, so every turn ends within the time limit.
struct Turn<'a>(&'a str);

impl<'a> Turn<'a> {
    fn wait(customization: &'a str) -> Self {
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
    use std::time::Duration;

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
