//! Chooses how to delete a copy, so that the objects it owns are treated as they would be on a single cluster.
//!
//! An orphan or foreground deletion needs a garbage collector, so a copy that owns nothing gets a background one.

use std::task::{Poll, ready};

use fleetwake_events::{Cascade, Query};
use fleetwake_interpreter::lifecycle::{pod_labels, runs_pods};
use fleetwake_json::Value;
use fleetwake_schemas::{Kind, Reference, Work, json::Untyped, keys::annotation, kind::is_custom};

use crate::step::Step;

/// Whether the copy's template was deleted with `--cascade=orphan`.
pub fn is_orphaned(work: &Work, copy: &Value) -> bool {
    let orphaned = work.metadata.annotation(annotation::ORPHANED);
    orphaned.is_some() && copy.annotation(annotation::TEMPLATE_UID) == orphaned
}

/// `wanted`, unless the copy is known to own nothing.
pub fn choose(step: &mut Step, copy: &Value, wanted: Cascade) -> Poll<Cascade> {
    let is_workload = runs_pods(&Reference::of(copy));
    let matters = match wanted {
        Cascade::Background => false,
        Cascade::Foreground if is_workload => ready!(has_pods(step, copy)),
        _ => (is_workload || is_custom(copy)) && ready!(owns_anything(step, copy)),
    };
    Poll::Ready(if matters { wanted } else { Cascade::Background })
}

/// How to delete a copy that has moved, so that it outlasts its pods.
pub fn for_a_move(step: &mut Step, copy: &Value) -> Poll<Cascade> {
    let is_workload = runs_pods(&Reference::of(copy)) || pod_labels(copy).is_object();
    Poll::Ready(if is_workload && ready!(has_pods(step, copy)) { Cascade::Foreground } else { Cascade::Background })
}

/// Whether a controller runs pods that the workload selects, or the member will not tell.
fn has_pods(step: &mut Step, workload: &Value) -> Poll<bool> {
    if workload.kind() == "Pod" {
        return Poll::Ready(false);
    }
    // The pods of an earlier revision have the selector's labels, but perhaps not the template's.
    let selector = &workload["spec"]["selector"];
    let labels = if selector.get("matchExpressions").is_some() {
        &selector["matchLabels"]
    } else {
        selector.get("matchLabels").unwrap_or(selector)
    };
    let labels = if selector.is_null() { pod_labels(workload) } else { labels };
    let terms = labels.as_object().into_iter().flatten();
    let terms: Vec<_> = terms.filter_map(|(key, value)| Some(format!("{key}={}", value.as_str()?))).collect();
    let pods = step.list(Kind::known("v1", "Pod"), workload.meta("namespace"), Query::Matching(terms.join(",")));
    pods.map(|pods| pods.is_none_or(|pods| pods.iter().any(|pod| !owners(pod).is_empty())))
}

fn owns_anything(step: &mut Step, copy: &Value) -> Poll<bool> {
    if copy.meta("namespace").is_empty() {
        return Poll::Ready(true);
    }
    let is_owned = |object: &Value| owners(object).iter().any(|owner| owner["uid"] == copy.meta("uid"));
    step.contents(copy.meta("namespace")).map(|all| all.is_none_or(|all| all.iter().any(is_owned)))
}

pub fn owners(object: &Value) -> &[Value] {
    object["metadata"]["ownerReferences"].items()
}
