//! Leaving out of a manifest what the hub filled in, and each member fills in for itself.
//!
//! The fields are dropped at apply time and not in the Work, so that this changes no manifest and rewrites no copy.

use std::task::{Poll, ready};

use fleetwake_events::{Query, Refusal, address::is_foreign_work};
use fleetwake_json::Value;
use fleetwake_schemas::{
    Work,
    json::{self, Untyped},
};

use crate::{drift::Item, fields, step::Step};

/// By kind, the fields of the spec that either a user sets or a cluster does, each in its own way.
const LOCAL: [(&str, &str, &[&str]); 4] = [
    ("v1", "Service", &["ipFamilies", "ipFamilyPolicy"]),
    ("v1", "Pod", &["priorityClassName", "overhead"]),
    ("v1", "PersistentVolumeClaim", &["storageClassName"]),
    ("networking.k8s.io/v1", "Ingress", &["ingressClassName"]),
];

/// `desired`, with the member's choice in each field that the hub chose and no user or override did.
pub fn localize(step: &mut Step, work: &Work, mut desired: Value, copy: Option<&Value>) -> Poll<Value> {
    let local = LOCAL.iter().find(|(version, kind, _)| (*version, *kind) == (desired.api_version(), desired.kind()));
    let names = local.map(|(.., names)| *names).unwrap_or_default();
    if is_foreign_work(&step.view.key) || names.iter().all(|name| desired["spec"][name].is_null()) {
        return Poll::Ready(desired);
    }
    let asked = step.view.template_target(desired.api_version()).asking(Query::Authorship);
    let Some(template) = ready!(step.read(asked)).map(|list| &list[0]) else { return Poll::Ready(desired) };
    let origin = Origin { work, template, authors: fields::others(template) };
    for name in names {
        if !origin.chose(name, &desired["spec"][name]) {
            continue;
        }
        // A Service keeps its families by itself, unless its new type has none. Other copies would lose the field.
        match copy.filter(|copy| copy.kind() != "Service").and_then(|copy| copy["spec"].get(name)) {
            Some(held) => json::set(&mut desired, &["spec", name], held.clone()),
            None => drop(json::remove(&mut desired, &["spec", name])),
        }
    }
    if desired.kind() == "Service" {
        let is_refused = step.view.refusals.get(&step.target_of(&desired)).is_some_and(is_for_a_node_port);
        origin.drop_node_ports(&mut desired, copy, is_refused);
    }
    Poll::Ready(desired)
}

/// Whether a member refuses a node port, which may be taken there or out of its range.
pub fn is_for_a_node_port(refusal: &Refusal) -> bool {
    let mut fields = refusal.causes.iter().map(|cause| &cause.field);
    fields.any(|field| field.ends_with(".nodePort") || field.ends_with(".healthCheckNodePort"))
}

/// Where a manifest's values came from.
struct Origin<'o> {
    /// Its overrides may set the very value that the hub chose.
    work: &'o Work,
    template: &'o Value,
    /// The fields of each of the template's managers.
    authors: Vec<&'o Value>,
}

impl Origin<'_> {
    /// Whether the hub itself put this value into a field of the spec. What it fills in has no manager.
    fn chose(&self, name: &str, value: &Value) -> bool {
        let is_authored = self.authors.iter().any(|set| set["f:spec"].get(format!("f:{name}")).is_some());
        !value.is_null() && self.template["spec"][name] == *value && !is_authored && !self.work.overrides_mention(name)
    }

    /// The hub's node ports go to every member that can take them, so that they are the same throughout the fleet.
    fn drop_node_ports(&self, desired: &mut Value, copy: Option<&Value>, is_refused: bool) {
        if is_refused && self.chose("healthCheckNodePort", &desired["spec"]["healthCheckNodePort"]) {
            json::remove(desired, &["spec", "healthCheckNodePort"]);
        }
        let records: Vec<_> = self.authors.iter().flat_map(|set| Item::all(&set["f:spec"]["f:ports"])).collect();
        let held = copy.map(|copy| copy["spec"]["ports"].items()).unwrap_or_default();
        for port in desired.pointer_mut("/spec/ports").and_then(Value::as_array_mut).into_iter().flatten() {
            let is_hubs = |own: &Value| {
                own["nodePort"] == port["nodePort"]
                    && !records.iter().any(|record| record.names(own) && record.node.get("f:nodePort").is_some())
            };
            let has_another = held.iter().any(|own| {
                own["name"] == port["name"] && own["nodePort"].is_number() && own["nodePort"] != port["nodePort"]
            });
            if (is_refused || has_another)
                && self.template["spec"]["ports"].items().iter().any(is_hubs)
                && !self.work.overrides_mention("nodePort")
            {
                json::remove(port, &["nodePort"]);
            }
        }
    }
}
