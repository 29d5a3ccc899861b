//! Calls interpreter webhooks beside the workers, so that a slow one holds up only the keys that need it.
//!
//! A reconcile whose answer is late ends. The answer is kept, and enqueues the key when it comes.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use fleetwake_engine::{Answer, Found, Interruption};
use fleetwake_events::{
    Affected,
    webhook::{Call, is_successful},
};
use fleetwake_json::Value;
use fleetwake_schemas::{RefHash, Reference};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, timeout},
};

use crate::{api::webhook::Caller, context::Context};

/// How many workers of a process may wait for webhooks, and for how long. Without any waiting, an object that changes
/// faster than its webhook answers would never be decided.
const WAITING: (usize, Duration) = (2, Duration::from_secs(1));
/// How long an answer is kept. A key may need several, one after the other, each from the back of a long queue.
const LIFE: Duration = Duration::from_secs(600);
/// How old a failure must be for the call to be made again.
const FAILURE_LIFE: Duration = Duration::from_secs(2);

pub(super) struct Webhooks {
    context: Arc<Context>,
    caller: Caller,
    seats: Semaphore,
    calls: Mutex<Calls>,
}

struct Calls {
    by_digest: HashMap<RefHash, Record>,
    swept: Instant,
}

#[derive(Default)]
struct Record {
    response: watch::Sender<Option<Value>>,
    /// `None` while the call is under way.
    answered: Option<Instant>,
    /// The keys to enqueue when it ends.
    keys: BTreeSet<Reference>,
}

impl Webhooks {
    pub(super) fn new(context: Arc<Context>) -> Self {
        let calls = Mutex::new(Calls { by_digest: HashMap::new(), swept: Instant::now() });
        Self { context, caller: Caller::default(), seats: Semaphore::new(WAITING.0), calls }
    }

    pub(super) async fn ask(self: &Arc<Self>, key: Reference, call: &Arc<Call>) -> Answer {
        let digest = RefHash::of_parts(&[&call.webhook, &call.revision, &call.request]);
        let mut response = self.start(digest, call);
        if let Ok(_seat) = self.seats.try_acquire() {
            let _ = timeout(WAITING.1, response.wait_for(Option::is_some)).await;
        }
        // Responses are stored under this lock, so the key either sees its response or is enqueued by it.
        let mut calls = self.calls.lock();
        let object = response.borrow().clone();
        if object.is_some() {
            return Answer::Read(Found { object, observed: None });
        }
        calls.by_digest.entry(digest).and_modify(|record| _ = record.keys.insert(key));
        Answer::Interrupted(Interruption::WebhookPending)
    }

    /// Makes the call unless it is under way or answered. A failure stands as the answer while it is tried again.
    fn start(self: &Arc<Self>, digest: RefHash, call: &Arc<Call>) -> watch::Receiver<Option<Value>> {
        let mut calls = self.calls.lock();
        if calls.swept.elapsed() > LIFE / 10 {
            calls.by_digest.retain(|_, record| record.answered.is_none_or(|at| at.elapsed() < LIFE));
            calls.swept = Instant::now();
        }
        let is_new = !calls.by_digest.contains_key(&digest);
        let record = calls.by_digest.entry(digest).or_default();
        let has_failed = record.response.borrow().as_ref().is_some_and(|response| !is_successful(response));
        if is_new || record.answered.take_if(|at| has_failed && at.elapsed() > FAILURE_LIFE).is_some() {
            self.context.tasks.spawn(Arc::clone(self).finish(digest, Arc::clone(call)).map(Ok).boxed());
        }
        record.response.subscribe()
    }

    async fn finish(self: Arc<Self>, digest: RefHash, call: Arc<Call>) {
        let response = self.caller.call(&call).await;
        let keys = self.calls.lock().by_digest.get_mut(&digest).map(|record| {
            record.response.send_replace(Some(response));
            record.answered = Some(Instant::now());
            std::mem::take(&mut record.keys)
        });
        for key in keys.into_iter().flatten().map(Affected::Key) {
            self.context.views.update(|engine, now| engine.enqueue(&key, "a webhook's answer", now));
        }
    }
}
