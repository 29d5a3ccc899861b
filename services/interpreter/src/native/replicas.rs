//! How many pods a workload runs, and what one of them needs.

use std::fmt::Display;

use fleetwake_json::Value;
use fleetwake_schemas::{
    Quantity, Resources,
    binding::{NodeClaim, ReplicaRequirements},
    json::{self, Untyped},
    pod_rules::{PodRules, exclusions},
    quantity::add_resources,
};
use serde::de::DeserializeOwned;

use super::Native;
use crate::{Error, Replicas};

/// What the API server fills in for `replicas` and `parallelism`.
const DEFAULT_COUNT: i32 = 1;
/// The resources whose limit may exceed the request.
const OVERCOMMITTED: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];

pub(crate) fn of(object: &Value) -> Result<Option<Replicas>, Error> {
    let Some(kind) = Native::of(object) else { return Ok(None) };
    let count = match (kind, scaled_field(kind)) {
        (Native::Pod, _) => 1,
        (Native::Job, Some(field)) => count(object, field, DEFAULT_COUNT)?.min(count(object, "completions", i32::MAX)?),
        (_, Some(field)) => count(object, field, DEFAULT_COUNT)?,
        (_, None) => return Ok(None),
    };
    let requirements = kind.pod_spec(object).map_or(Ok(None), requirements)?;
    Ok(Some(Replicas { count, requirements }))
}

pub(crate) fn revise(mut object: Value, share: i32) -> Value {
    if let Some(field) = Native::of(&object).and_then(scaled_field) {
        json::set(&mut object, &["spec", field], share);
    }
    object
}

/// What a pod with this spec needs; `None` if any node would do.
pub(crate) fn requirements(pod: &Value) -> Result<Option<ReplicaRequirements>, Error> {
    let mut total = of_containers(pod, requests)?;
    // The pod's own requests replace its containers'. Its limits count only for resources that nothing requests.
    for (name, limit) in field::<Resources>(&pod["resources"], "limits")? {
        total.entry(name).or_insert(limit);
    }
    total.extend(field::<Resources>(&pod["resources"], "requests")?);
    add_resources(&mut total, &field(pod, "overhead")?, 1);
    total.retain(|_, amount| amount.is_positive());

    let affinity = &pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let claim = NodeClaim {
        hard_node_affinity: affinity.is_object().then(|| affinity.clone()),
        node_selector: field(pod, "nodeSelector")?,
        tolerations: field(pod, "tolerations")?,
        ..NodeClaim::default()
    };
    let node_claim = (claim != NodeClaim::default()).then_some(claim);
    let needs = ReplicaRequirements { resource_request: total, node_claim, ..ReplicaRequirements::default() };
    let priority_class_name = field(pod, "priorityClassName")?;
    Ok((needs != ReplicaRequirements::default()).then_some(ReplicaRequirements { priority_class_name, ..needs }))
}

/// The rules of a Pod or pod template. What cannot be read counts for nothing here, since [`requirements`] reports it.
pub(crate) fn rules(template: &Value, namespace: &str) -> PodRules {
    let pod = &template["spec"];
    let requested = requirements(pod).ok().flatten().unwrap_or_default().resource_request;
    let mut limits = of_containers(pod, |container| field(&container["resources"], "limits")).unwrap_or_default();
    limits.extend(field::<Resources>(&pod["resources"], "limits").unwrap_or_default());
    limits.retain(|name, limit| {
        OVERCOMMITTED.contains(&name.as_str()) && *limit > requested.get(name).copied().unwrap_or_default()
    });
    PodRules { limits, exclusions: exclusions(template, namespace), ..PodRules::default() }
}

/// The most that a pod's containers have at any one time. A sidecar runs beside all that start after it.
fn of_containers(pod: &Value, amounts: fn(&Value) -> Result<Resources, Error>) -> Result<Resources, Error> {
    let (mut running, mut peak) = (Resources::new(), Resources::new());
    for container in pod["initContainers"].items() {
        for (name, amount) in amounts(container)? {
            let beside: Quantity = running.get(&name).copied().unwrap_or_default();
            if container["restartPolicy"] == "Always" {
                running.insert(name, beside + amount);
            } else {
                let most = peak.entry(name).or_default();
                *most = (beside + amount).max(*most);
            }
        }
    }
    for container in pod["containers"].items() {
        add_resources(&mut running, &amounts(container)?, 1);
    }
    for (name, amount) in peak {
        let most = running.entry(name).or_default();
        *most = amount.max(*most);
    }
    Ok(running)
}

fn scaled_field(kind: Native) -> Option<&'static str> {
    match kind {
        Native::Deployment | Native::StatefulSet | Native::ReplicaSet => Some("replicas"),
        Native::Job => Some("parallelism"),
        _ => None,
    }
}

fn count(object: &Value, field: &str, default: i32) -> Result<i32, Error> {
    whole(&object["spec"][field], &format_args!("spec.{field}"), default)
}

/// A count of pods, which `field` names in an error.
pub(crate) fn whole(value: &Value, field: &dyn Display, default: i32) -> Result<i32, Error> {
    if value.is_null() {
        return Ok(default);
    }
    let whole = value.as_f64().filter(|it| it.fract() == 0.0 && (0.0..=f64::from(i32::MAX)).contains(it));
    let problem = || Error::malformed(&field.to_string(), "must be a whole number, 0 or more");
    whole.map(|count| count as i32).ok_or_else(problem)
}

/// A container's requests, where a missing one takes the limit.
fn requests(container: &Value) -> Result<Resources, Error> {
    let mut amounts: Resources = field(&container["resources"], "limits")?;
    amounts.extend(field::<Resources>(&container["resources"], "requests")?);
    Ok(amounts)
}

fn field<T: DeserializeOwned + Default>(parent: &Value, name: &str) -> Result<T, Error> {
    let read: Result<Option<T>, _> = serde::Deserialize::deserialize(&parent[name]);
    read.map(Option::unwrap_or_default).map_err(|error| Error::malformed(&format!("the pod's {name}"), error))
}
