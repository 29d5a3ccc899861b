//! Whose count of replicas a copy runs: the manifest's, or that of an autoscaler on the member.

use std::task::{Poll, ready};

use fleetwake_events::Query;
use fleetwake_interpreter::Interpreter;
use fleetwake_json::Value;
use fleetwake_schemas::{
    Kind, ReasonCode, Work,
    json::{self, Untyped},
    keys::{annotation, label},
    kind::group_of,
};

use crate::{
    fields,
    manifest::Stamp,
    step::{Step, UNWATCHED_SECONDS},
};

const HORIZONTAL: Kind = Kind::known("autoscaling/v2", "HorizontalPodAutoscaler");
/// KEDA scales to and from zero by itself, and has no HorizontalPodAutoscaler while it is paused.
const KEDA: Kind = Kind::known("keda.sh/v1alpha1", "ScaledObject");

/// A new copy's manifest, with the count that an autoscaler had reached on the cluster that it moves from.
pub fn start(work: &Work, desired: Value, interpreter: &Interpreter) -> Value {
    match work.initial_replicas() {
        Some(count) if desired["spec"]["replicas"] != 0 => {
            let receipt = receipt(count, &desired);
            with_receipt(with_count(desired, count, interpreter), &receipt)
        }
        _ => desired,
    }
}

/// `desired`, with the member's count left alone if it is the member's to set.
pub fn share(
    step: &mut Step,
    work: &Work,
    manifest: &Value,
    mut desired: Value,
    copy: &Value,
    interpreter: &Interpreter,
) -> Poll<Value> {
    let path = fields::scale_path(copy);
    let (wanted, held) = (count(manifest, &path), count(copy, &path));
    if wanted == Some(0) {
        // With the retain-replicas label only a new manifest scales to 0, so an upgrade or a take-over stops no pod.
        let is_new = Stamp::on(copy).is_some_and(|stamp| stamp.digest != Stamp::new(work, manifest).digest);
        if is_new || manifest.label(label::RETAIN_REPLICAS).is_none() {
            json::set(&mut desired, &path, 0);
        }
        return Poll::Ready(desired);
    }
    let running = || held.or_else(|| Some(interpreter.replicas(copy).ok()??.count)).filter(|count| *count > 0);
    let given = copy.annotation(annotation::INITIAL_REPLICAS);
    if let Some(initial) = work.initial_replicas() {
        let receipt = receipt(initial, manifest);
        desired = with_receipt(desired, &receipt);
        // The initial count is applied only once, so that an autoscaler can change it afterwards.
        if given != Some(receipt.as_str()) && running() < Some(initial) {
            return Poll::Ready(with_count(desired, initial, interpreter));
        }
    }
    let manager = fields::manager_of(copy, &format!(".{}", path.join(".")));
    let is_theirs = match manager {
        // Scaling to zero by hand switches an autoscaler off.
        Some(manager) if count(&desired, &path).is_some_and(|count| Some(count) != held) => {
            let by_hand = manager.starts_with("kubectl");
            !(by_hand && held == Some(0)) && (work.initial_replicas().is_some() || ready!(is_autoscaled(step, copy)))
        }
        _ => false,
    };
    if is_theirs {
        // An apply without the field cannot undo a step that the autoscaler takes meanwhile.
        json::remove(&mut desired, &path);
        step.explain(ReasonCode::Autoscaled, || "an autoscaler on the member sets the copy's replicas".into());
    } else if let Some(initial) = work.initial_replicas() {
        desired = with_count(desired, running().unwrap_or(initial), interpreter);
    } else if let Some(count) = given.and_then(|_| running())
        && let Some(given) = given.filter(|given| given.starts_with(&format!("{count}/")))
        && ready!(is_autoscaled(step, copy))
    {
        // An autoscaler that agrees with the carried count never writes it, and so does not become its manager.
        desired = with_receipt(with_count(desired, count, interpreter), given);
    }
    Poll::Ready(desired)
}

/// The count that a copy runs in place of its manifest's.
pub fn retained(manifest: &Value, copy: &Value) -> Option<i32> {
    let path = fields::scale_path(copy);
    let wanted = count(manifest, &path)?;
    count(copy, &path).filter(|held| *held != wanted)
}

/// Whether the count of a copy that is not in sync is the member's, rather than that of an earlier manifest.
pub fn is_members(copy: &Value) -> bool {
    let manager = fields::manager_of(copy, &format!(".{}", fields::scale_path(copy).join(".")));
    copy.annotation(annotation::INITIAL_REPLICAS).is_some()
        || (manager.is_some_and(|manager| !manager.starts_with("kubectl")) && !fields::has_karmadas(copy))
}

/// What a copy records of a count carried over from another cluster: that count, and the manifest's that it replaces.
fn receipt(count: i32, manifest: &Value) -> String {
    format!("{count}/{}", manifest["spec"]["replicas"].as_i64().unwrap_or_default())
}

fn with_receipt(mut desired: Value, receipt: &str) -> Value {
    json::annotate(&mut desired, annotation::INITIAL_REPLICAS, receipt);
    desired
}

fn is_autoscaled(step: &mut Step, copy: &Value) -> Poll<bool> {
    let is_aimed_at_copy = |scaler: &Value| {
        let aim = &scaler["spec"]["scaleTargetRef"];
        // KEDA's reference may leave the kind and the version to these defaults.
        let kind = aim["kind"].as_str().unwrap_or("Deployment");
        let group = aim["apiVersion"].as_str().map_or("apps", group_of);
        aim["name"] == copy.meta("name") && kind == copy.kind() && group == group_of(copy.api_version())
    };
    for kind in [HORIZONTAL, KEDA] {
        if ready!(step.list(kind, copy.meta("namespace"), Query::List)).unwrap_or_default().iter().any(is_aimed_at_copy)
        {
            // No event of this key tells when the autoscaler goes.
            step.look_again_in(UNWATCHED_SECONDS);
            return Poll::Ready(true);
        }
    }
    Poll::Ready(false)
}

fn count(object: &Value, path: &[&str]) -> Option<i32> {
    json::at(object, path).as_i64()?.try_into().ok()
}

fn with_count(mut desired: Value, count: i32, interpreter: &Interpreter) -> Value {
    if desired["spec"]["replicas"].is_number() {
        json::set(&mut desired, &["spec", "replicas"], count);
        return desired;
    }
    let has_replicas = interpreter.replicas(&desired).is_ok_and(|found| found.is_some_and(|found| found.count > 0));
    let revised = has_replicas.then(|| interpreter.revise_replicas(desired.clone(), count).ok());
    revised.flatten().unwrap_or(desired)
}
