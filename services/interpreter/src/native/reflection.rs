//! The part of a copy's status that goes to the hub. The shapes are Karmada's, so either engine can read them.

use fleetwake_json::{Value, json};
use fleetwake_schemas::{ReasonCode, json::Untyped, protocol};

use super::{
    Native,
    counts::{fill_counts, set_optional},
    number,
};

/// In a reflected status: the generation of the template that the copy was made from.
pub(crate) const TEMPLATE_GENERATION: &str = "resourceTemplateGeneration";

pub(crate) fn reflect(observed: &Value) -> Option<Value> {
    let status = observed.get("status").filter(|status| status.is_object())?;
    let Some(kind) = Native::of(observed) else { return Some(status.clone()) };
    let mut reflected = json!({});
    fill_counts(kind, &mut reflected, |field| number(&status[field]));
    let copied: &[&str] = match kind {
        Native::Deployment | Native::StatefulSet | Native::ReplicaSet | Native::DaemonSet => {
            set_optional(&mut reflected, TEMPLATE_GENERATION, protocol::template_generation(observed));
            set_optional(&mut reflected, "generation", observed.generation());
            set_optional(&mut reflected, "conditions", Vec::from_iter(stall(status).cloned()));
            &["observedGeneration"]
        }
        Native::Job => &["conditions", "startTime", "completionTime"],
        Native::DisruptionBudget => &["disruptedPods"],
        Native::Autoscaler => &[],
        Native::Service => {
            let balancer = status.get("loadBalancer").cloned().unwrap_or_else(|| json!({}));
            return (observed["spec"]["type"] == "LoadBalancer").then(|| json!({"loadBalancer": balancer}));
        }
        _ => return Some(status.clone()),
    };
    for field in copied {
        set_optional(&mut reflected, field, status[field].clone());
    }
    Some(reflected)
}

/// The condition by which a Deployment says that its rollout has stalled.
pub(crate) fn stall(status: &Value) -> Option<&Value> {
    let reason = ReasonCode::ProgressDeadlineExceeded;
    status["conditions"].items().iter().find(|it| it["type"] == "Progressing" && it["reason"] == reason.as_str())
}
