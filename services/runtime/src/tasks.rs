//! The tasks of one session, which all end together.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::log::Error;

/// Starts tasks, and ends them all when one fails.
#[derive(Clone, Default)]
pub struct Tasks {
    pub(crate) ended: CancellationToken,
    failure: Arc<Mutex<Option<Error>>>,
}

impl Tasks {
    /// Ends the session, so that the next one starts from the log.
    pub fn fail(&self, error: Error) {
        self.failure.lock().get_or_insert(error);
        self.ended.cancel();
    }

    /// Wraps a task that is to be spawned, so that a panic in it ends the process. Nothing else would take up its work.
    pub fn supervise<F: Future<Output = ()>>(&self, task: F) -> impl Future<Output = ()> + use<F> {
        let tasks = self.clone();
        AssertUnwindSafe(task).catch_unwind().map(move |ended| ended.unwrap_or_else(|_| tasks.fail(Error::panicked())))
    }

    /// Runs a task until the session ends. If the task fails, so does the session.
    pub(crate) fn spawn(&self, task: impl Future<Output = Result<(), Error>> + Send + 'static) {
        let tasks = self.clone();
        let task = self.supervise(task.map(move |ended| ended.unwrap_or_else(|error| tasks.fail(error))));
        tokio::spawn(self.ended.clone().run_until_cancelled_owned(task));
    }

    /// Waits for the end of the session.
    pub(crate) async fn end(&self) -> Result<(), Error> {
        self.ended.cancelled().await;
        self.failure.lock().take().map_or(Ok(()), Err)
    }
}
