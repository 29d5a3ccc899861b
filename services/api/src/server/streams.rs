//! Answers that stay open, and the limit on how many one user may have.

use std::{collections::HashMap, convert::Infallible, sync::Arc};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use fleetwake_json::json;
use futures::{StreamExt, stream};
use http::{StatusCode, header};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::{sync::mpsc, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{failure::Failure, model::HEARTBEAT};

/// The watches, logs and requests that read members or the log, which one user may have open on one replica.
pub(super) const MOST_PER_USER: usize = 32;
/// The lines that may wait for a slow reader. Its source is read no faster than that.
const BUFFERED: usize = 256;

#[derive(Clone, Default)]
pub(crate) struct Slots(Arc<Mutex<HashMap<String, usize>>>);

/// One of a user's slots, until it is dropped.
pub(crate) struct Slot(Slots, String);

impl Slots {
    pub fn take(&self, user: &str) -> Result<Slot, Failure> {
        let mut counts = self.0.lock();
        let count = counts.entry(user.into()).or_default();
        if *count >= MOST_PER_USER {
            let message = format!("you have {MOST_PER_USER} streams open, which is the limit; close one first");
            return Err(Failure::new(StatusCode::TOO_MANY_REQUESTS, message));
        }
        *count += 1;
        Ok(Slot(self.clone(), user.into()))
    }

    pub fn in_use(&self) -> usize {
        self.0.lock().values().sum()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut counts = self.0.0.lock();
        if let Some(count) = counts.remove(&self.1).filter(|count| *count > 1) {
            counts.insert(self.1.clone(), count - 1);
        }
    }
}

/// Sends each value that `produce` makes as a line of JSON, and its failure as the last. It ends with the connection.
pub(crate) fn respond<T, F>(slot: Slot, produce: impl FnOnce(mpsc::Sender<T>) -> F) -> Response
where
    T: Serialize + Send + 'static,
    F: Future<Output = Result<(), Failure>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(BUFFERED);
    let producer = AbortOnDropHandle::new(tokio::spawn(produce(sender)));
    let lines = stream::unfold(receiver, |mut receiver| async move {
        let mut values = Vec::new();
        let text = match timeout(HEARTBEAT, receiver.recv_many(&mut values, BUFFERED)).await {
            Ok(0) => return None,
            Ok(_) => values.iter().map(|it| serde_json::to_string(it).unwrap_or_default() + "\n").collect(),
            // An empty line keeps proxies from closing the connection, and lets the reader tell quiet from dead.
            Err(_) => "\n".to_owned(),
        };
        Some((text, receiver))
    });
    let ending = stream::once(async move {
        let failure = producer.await.unwrap_or_else(|_| Err(Failure::unavailable("the stream broke off"))).err();
        drop(slot);
        failure.map(|it| format!("{}\n", json!({"type": "ERROR", "object": it.status()}))).unwrap_or_default()
    });
    // The hub passes the head of an answer on only with its first bytes.
    let body = stream::iter(["\n".to_owned()]).chain(lines).chain(ending).map(Ok::<String, Infallible>);
    ([(header::CONTENT_TYPE, "application/json")], Body::from_stream(body)).into_response()
}
