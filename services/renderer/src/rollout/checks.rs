//! A stage's Prometheus checks.

use fleetwake_events::{Decision, Live, Query, Target, View};
use fleetwake_json::Value;
use fleetwake_schemas::{
    Time,
    json::Untyped,
    kind, names,
    rollout::{Check, Stage},
};
use jiff::Timestamp;

/// The worse of two outcomes is the greater.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Passed,
    Inconclusive(String),
    Failed(String),
    Unread,
}

/// Runs the checks for these healthy clusters, and asks for the next run.
pub fn run(decision: &mut Decision, view: &View, stage: &Stage, clusters: &[&String], now: Timestamp) -> Outcome {
    // A DNS label has no character that means anything in a regular expression or a PromQL string.
    let clusters: Vec<_> = clusters.iter().map(|name| name.as_str()).filter(|name| names::is_dns_label(name)).collect();
    let outcome = |check: &Check| {
        decision.requeue_by(Time(now).plus_seconds(check.interval().into()));
        let query = Query::Prometheus(check.query.replace("$clusters", &clusters.join("|")));
        match decision.read(view, Target::hub(kind::STAGED_ROLLOUT, &view.key.namespace, &view.key.name).asking(query))
        {
            Live::Unread => Outcome::Unread,
            answer => judge(check, answer.present().unwrap_or(&Value::Null)),
        }
    };
    stage.checks.iter().map(outcome).max().unwrap_or(Outcome::Passed)
}

fn judge(Check { name, min, max, .. }: &Check, answer: &Value) -> Outcome {
    let number = |sample: &Value| sample.as_str().and_then(|text| text.parse().ok()).unwrap_or(f64::NAN);
    let samples: Vec<f64> = answer["samples"].items().iter().map(number).collect();
    let is_outside = |sample: &&f64| min.is_some_and(|min| **sample < min) || max.is_some_and(|max| **sample > max);
    match (samples.iter().find(is_outside), answer["error"].as_str()) {
        (Some(sample), _) => Outcome::Failed(format!("{name} is {sample}")),
        (None, Some(error)) => Outcome::Inconclusive(format!("the check {name} got no result: {error}")),
        (None, None) if samples.is_empty() => Outcome::Inconclusive(format!("the check {name} found no series")),
        (None, None) if samples.iter().any(|it| it.is_nan()) => Outcome::Inconclusive(format!("{name} is NaN")),
        (None, None) => Outcome::Passed,
    }
}
