//! A placement of the past, decided again from the inputs that history has kept.

use anyhow::Result;
use fleetwake_events::{
    Reason,
    history::{self, Record},
};
use fleetwake_json::Value;
use fleetwake_planner::key_title;
use fleetwake_runtime::log::{Log, Stream};
use fleetwake_schemas::{ReasonCode, Reference};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::result::Intent;
use crate::{
    failure::Failure,
    moment::{self, Moment},
};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Replay {
    #[schemars(with = "Value")]
    pub object: Reference,
    #[schemars(with = "String")]
    pub decided_at: Timestamp,
    pub cause: String,
    pub trace_id: Option<String>,
    /// What the scheduler did then.
    pub recorded: Vec<String>,
    /// Whether this release decides the same from the same inputs.
    pub reproduced: bool,
    #[schemars(with = "Vec<Value>")]
    pub reasons: Vec<Reason>,
    pub writes: Vec<Intent>,
}

/// Replays the last placement that the hub accepted by `moment`.
pub async fn decide_again(log: &Log, key: Reference, moment: Moment) -> Result<Replay> {
    let (mut found, mut next) = (None, None);
    log.replay(Stream::History, vec![history::decision_subject(key.hash())], |delivery| {
        let Ok(record) = Record::decode(&delivery.payload) else { return };
        let is_placement =
            record.inputs.is_some() || record.reasons.iter().any(|reason| reason.code == ReasonCode::Placed);
        if is_placement && record.writes.iter().all(|sent| sent.error.is_none()) {
            match moment::from_millis(record.at) {
                at if at <= moment.last => found = Some((record, delivery.trace())),
                at => next = next.or(Some(at)),
            }
        }
    })
    .await?;
    let title = key_title(&key);
    let Some((record, trace)) = found else {
        let hint = next.map(|at| format!("; the first is from {}", moment::to_second(at))).unwrap_or_default();
        let absent = format!("history holds no placement of {title:?} up to {}{hint}", moment::to_second(moment.last));
        return Err(Failure::not_found(absent).into());
    };
    let Some(inputs) = &record.inputs else {
        let lost = "the inputs of that placement were too large to keep; `fleetwake history` has its reasons";
        return Err(Failure::not_found(lost).into());
    };
    let decision = fleetwake_scheduler::replay(inputs)?;
    let recorded: Vec<_> = record.writes.into_iter().map(|sent| sent.why).collect();
    Ok(Replay {
        object: key,
        decided_at: moment::from_millis(record.at),
        cause: record.cause,
        trace_id: trace.map(|trace| trace.id().to_owned()),
        reproduced: decision.writes.iter().map(|write| &write.why).eq(&recorded),
        recorded,
        reasons: decision.reasons,
        writes: decision.writes.into_iter().map(Intent::from).collect(),
    })
}
