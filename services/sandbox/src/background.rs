//! The sandbox's own runtime, so that proxies and fake controllers go on while their caller blocks or its runtime ends.

use std::{io, sync::LazyLock};

use tokio::{
    runtime::{Builder, Runtime},
    task::JoinHandle,
};

use crate::{Result, error::Doing};

static RUNTIME: LazyLock<io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).thread_name("sandbox").enable_all().build());

/// Background work that ends when this is dropped.
pub(crate) struct Task(JoinHandle<()>);

impl Task {
    pub(crate) fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Result<Self> {
        let runtime = RUNTIME.as_ref().map_err(|error| io::Error::from(error.kind())).doing("start a thread")?;
        Ok(Self(runtime.spawn(work)))
    }

    /// Ends the work, and returns once it has let go of what it held.
    pub(crate) async fn end(mut self) {
        self.0.abort();
        let _ = (&mut self.0).await;
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
