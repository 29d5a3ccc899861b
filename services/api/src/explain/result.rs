//! What `explain` finds.

use std::collections::BTreeMap;

use fleetwake_events::{Reason, Target, Write};
use fleetwake_json::Value;
use fleetwake_schemas::{Condition, Reference};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    #[schemars(with = "Value")]
    pub object: Reference,
    pub exists: bool,
    /// In the order of the pipeline.
    pub services: Vec<ServiceResult>,
    /// The conditions of the binding, or of the object itself if it is a policy or a Cluster.
    #[schemars(with = "Vec<Value>")]
    pub conditions: Vec<Condition>,
    #[schemars(with = "Vec<Value>")]
    pub waiting: Vec<Reason>,
    /// Why the pods of each unhealthy copy are not ready, in the member's words.
    #[schemars(with = "Vec<Value>")]
    pub pods: Vec<Reason>,
    /// What to do about each of these reasons, by its code.
    pub remedies: BTreeMap<String, String>,
}

/// One service's reasons and pending writes for the object.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ServiceResult {
    pub service: String,
    #[schemars(with = "Vec<Value>")]
    pub reasons: Vec<Reason>,
    /// The writes that it would send now.
    pub writes: Vec<Intent>,
}

/// A write without its body, which may hold a Secret.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Intent {
    pub verb: String,
    #[schemars(with = "Value")]
    pub target: Target,
    pub why: String,
}

impl From<Write> for Intent {
    fn from(Write { target, action, why, .. }: Write) -> Self {
        Self { verb: action.verb().into(), target, why }
    }
}
