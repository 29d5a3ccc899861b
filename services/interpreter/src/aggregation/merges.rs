//! The kinds whose status is a join of lists, or the worst of several phases.

use fleetwake_json::{Map, Value, json};
use fleetwake_schemas::{
    ReasonCode,
    json::{self, Untyped},
};

use super::{Rollup, conditions::Statement, set_moment};
use crate::native::{Native, counts::set_optional, text};

pub(super) fn cron_job(rollup: &Rollup) -> Value {
    let mut status = rollup.stored();
    set_optional(&mut status, "active", rollup.joined("/active").cloned().collect::<Value>());
    for field in ["lastScheduleTime", "lastSuccessfulTime"] {
        set_moment(&mut status, field, rollup.moments(field).max());
    }
    status
}

/// The load balancer addresses of a Service or an Ingress.
pub(super) fn addresses(rollup: &Rollup, kind: Native) -> Value {
    let mut entries: Vec<Value> = rollup.joined("/loadBalancer/ingress").cloned().collect();
    for entry in &mut entries {
        // The hub fills this in where an older member does not.
        if kind == Native::Service && !text(&entry["ip"]).is_empty() && entry["ipMode"].is_null() {
            json::set(entry, &["ipMode"], "VIP");
        }
    }
    entries.sort_by_cached_key(|it| (text(&it["hostname"]).to_owned(), text(&it["ip"]).to_owned(), it.to_string()));
    entries.dedup();
    let mut status = rollup.stored();
    let stored = status["loadBalancer"]["ingress"].items();
    if stored.len() != entries.len() || !entries.iter().all(|entry| stored.contains(entry)) {
        let mut balancer = json!({});
        set_optional(&mut balancer, "ingress", entries);
        json::set(&mut status, &["loadBalancer"], balancer);
    }
    status
}

pub(super) fn pod(rollup: &Rollup) -> Value {
    let mut status = with_worst_phase(rollup, &["Failed", "Pending", "Running", "Succeeded"]);
    // Helm, Flux and `kubectl wait` go by this condition.
    let holds = status["phase"] == "Running" && rollup.all_staying(|copy| copy.is_current && copy.is_healthy());
    let (reason, message) = if holds {
        (ReasonCode::CopiesReady, "Every copy is ready.")
    } else {
        (ReasonCode::CopiesNotReady, "Not every copy is ready.")
    };
    Statement { r#type: "Ready", holds, reason, message }.record(&mut status, "lastProbeTime", rollup.now);
    // Unless a Pod always restarts, the API server refuses to see a terminated container run again, and it goes by
    // name. So each gets a name of its own, and one that did start again is left out for one write.
    let always_restarts = matches!(text(&rollup.template["spec"]["restartPolicy"]), "" | "Always");
    let has_ended = |container: &Value| container["state"]["terminated"].is_object();
    for list in ["containerStatuses", "initContainerStatuses"] {
        let stored = rollup.template["status"][list].items();
        let mut containers = Vec::new();
        for copy in &rollup.copies {
            for container in copy.status()[list].items() {
                let own_name = || format!("{}/{}", copy.cluster(), text(&container["name"]));
                let name = if always_restarts { String::new() } else { own_name() };
                let had_ended = stored.iter().any(|old| old["name"] == name && has_ended(old));
                if always_restarts || has_ended(container) || !had_ended {
                    containers.push(json!({
                        "name": name, "ready": container["ready"] == true && !copy.is_lost,
                        "state": container["state"].as_object().cloned().unwrap_or_default(),
                        "lastState": {}, "restartCount": 0, "image": "", "imageID": "",
                    }));
                }
            }
        }
        set_optional(&mut status, list, containers);
    }
    status
}

pub(super) fn disruption_budget(rollup: &Rollup) -> Value {
    let mut status = rollup.summed(Native::DisruptionBudget);
    let mut disrupted = Map::new();
    for copy in &rollup.copies {
        let pods = copy.status()["disruptedPods"].as_object().into_iter().flatten();
        disrupted.extend(pods.map(|(pod, since)| (format!("{}/{pod}", copy.cluster()), since.clone())));
    }
    set_optional(&mut status, "disruptedPods", disrupted);
    status
}

/// The stored status with the first of `phases` that any copy is in. A copy that has not said counts as pending.
pub(super) fn with_worst_phase(rollup: &Rollup, phases: &[&str]) -> Value {
    let reported: Vec<_> = rollup.copies.iter().map(|it| it.status()["phase"].as_str().unwrap_or("Pending")).collect();
    let mut status = rollup.stored();
    if let Some(worst) = phases.iter().find(|phase| reported.contains(phase)) {
        json::set(&mut status, &["phase"], *worst);
    }
    status
}
