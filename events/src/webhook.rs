//! Questions to interpreter webhooks, and their answers, as values.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::{Arc, Mutex, PoisonError},
};

use fleetwake_json::{Value, json};

/// One request to one webhook.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Call {
    /// As `configuration/webhook`.
    pub webhook: String,
    /// The configuration's `resourceVersion`, so that no answer outlasts an edit of it.
    pub revision: String,
    pub url: String,
    pub ca_bundle: String,
    pub timeout_seconds: u64,
    /// The `request` of a ResourceInterpreterContext as JSON, without its `uid`.
    pub request: String,
}

/// Leaves out the request, which may hold a Secret.
impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a call of {}", self.webhook)
    }
}

/// What stands for a webhook's `response` when it gave none.
pub fn failure(problem: impl fmt::Display) -> Value {
    json!({"successful": false, "status": {"message": problem.to_string()}})
}

pub fn is_successful(response: &Value) -> bool {
    response["successful"] == true
}

/// The responses that one decision may use, and the calls that it turned out to need.
#[derive(Debug, Default)]
pub struct Responses {
    known: BTreeMap<Arc<Call>, Value>,
    needed: Mutex<BTreeSet<Arc<Call>>>,
}

impl Responses {
    pub fn new(known: BTreeMap<Arc<Call>, Value>) -> Self {
        Self { known, needed: Mutex::default() }
    }

    /// The recorded response. Without one the decision is void, and is made again once the webhook has answered.
    pub fn to(&self, call: Call) -> Option<&Value> {
        let response = self.known.get(&call);
        self.needed.lock().unwrap_or_else(PoisonError::into_inner).insert(Arc::new(call));
        response
    }

    /// Each call that was needed, with its response if there is one.
    pub fn needed(&self) -> Vec<(Arc<Call>, Option<&Value>)> {
        let needed = self.needed.lock().unwrap_or_else(PoisonError::into_inner);
        needed.iter().map(|call| (Arc::clone(call), self.known.get(call))).collect()
    }
}
