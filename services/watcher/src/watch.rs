//! Following a kind's changes after a list, and when to list again.

use std::{pin::pin, time::Duration};

use fleetwake_runtime::{
    api::{self, Api, ListParams, Observed, Resource},
    flush, log,
    retry::Backoff,
};
use futures::StreamExt;
use tokio::time::{Instant, interval_at, timeout_at};

use crate::continuity::{AUDIT_EVERY, Continuity};

/// Publishes in flight at once.
pub(crate) const CHUNK: usize = 128;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Api(#[from] api::Error),
    #[error(transparent)]
    Log(#[from] log::Error),
}

impl Failure {
    /// The wait before the next list. `None` if nothing is wrong: the server has only forgotten the watch's version.
    pub(crate) fn pause(&self, ran_for: Duration, backoff: &mut Backoff) -> Option<Duration> {
        let least = match self {
            Self::Api(api::Error::Refused { code: 410, .. }) if ran_for > Duration::from_secs(1) => return None,
            Self::Api(api::Error::Busy { retry_after, .. }) => *retry_after,
            _ => Duration::ZERO,
        };
        if ran_for > Duration::from_secs(30) {
            backoff.reset();
        }
        Some(backoff.delay().max(least))
    }
}

/// Where a watch's events go.
pub(crate) trait Sink {
    async fn publish(&mut self, chunk: Vec<Result<Observed, api::Error>>) -> Result<(), Failure>;
    /// Notes that a watch is open, and that every change up to this version is published.
    async fn reached(&mut self, version: &str) -> Result<(), Failure>;
    /// Whether these events may wait for the next flush.
    fn may_gather(&self, events: &[Result<Observed, api::Error>]) -> bool;
    /// Checks the log, and returns whether it needs a list.
    async fn audit(&mut self) -> Result<bool, Failure>;
    /// The number of objects for whose sake a routine list may be put off.
    fn list_cost(&self) -> usize;
}

/// Where a watch takes up after a list.
pub(crate) struct Listed {
    pub api: Api,
    pub resource: Resource,
    pub selector: ListParams,
    pub version: String,
    /// How long ago the list was, if an earlier watcher made it.
    pub age: Duration,
}

impl Listed {
    /// Watches until a list is due, or the server has `recovered` from an outage. A watch that was only cut off resumes.
    pub(crate) async fn watch(self, sink: &mut impl Sink, recovered: impl Future<Output = ()>) -> Result<(), Failure> {
        let Self { api, resource, selector, mut version, age } = self;
        let (mut continuity, mut recovered) = (Continuity::new(Instant::now()).aged(age), pin!(recovered));
        loop {
            let mut chunks = pin!(api.watch(&resource, &selector, &version).await?.ready_chunks(CHUNK));
            if !continuity.connected(Instant::now()) {
                return Ok(());
            }
            sink.reached(&version).await?;
            let mut audits = interval_at(flush::next() + AUDIT_EVERY, AUDIT_EVERY);
            loop {
                let mut chunk = tokio::select! {
                    chunk = chunks.next() => match chunk {
                        Some(chunk) => chunk,
                        None if continuity.may_resume(Instant::now(), sink.list_cost()) => break,
                        None => return Ok(()),
                    },
                    _ = audits.tick() => {
                        continuity.ran(Instant::now());
                        if sink.audit().await? {
                            return Ok(());
                        }
                        continue;
                    }
                    () = &mut recovered => return Ok(()),
                };
                let (mut may_gather, deadline) = (sink.may_gather(&chunk), flush::next());
                while may_gather
                    && chunk.len() < CHUNK
                    && let Ok(Some(more)) = timeout_at(deadline, chunks.next()).await
                {
                    may_gather = sink.may_gather(&more);
                    chunk.extend(more);
                }
                // It may be the bookmark that a server sends just before a watch's time is up.
                if let Some(last) = chunk.iter().flatten().next_back() {
                    last.version().clone_into(&mut version);
                    continuity.heard(Instant::now());
                }
                sink.publish(chunk).await?;
                sink.reached(&version).await?;
            }
            tracing::debug!("resuming the watch of {}", resource.kind);
        }
    }
}

#[cfg(test)]
mod tests;
