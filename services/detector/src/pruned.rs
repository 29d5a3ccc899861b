//! A dependency whose template was deleted while older copies of a workload still use it.
//!
//! Helm and Flux delete a ConfigMap as soon as the newest template stops naming it. Its deleted binding therefore goes
//! on listing the clusters in which a copy is held back, draining or still rolling, and the renderer spares those.

use fleetwake_events::{
    Context, Live, Precondition, Target, Write,
    binding_summary::{self, BindingSummary},
};
use fleetwake_interpreter::Interpreter;
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    Binding, Kind, Reference,
    binding::{Dependent, TargetCluster},
    json::Untyped,
    keys::annotation,
    kind,
};
use serde::Deserialize;

use crate::{absence, step::Step, usage};

/// Takes out of a deleted binding's `requiredBy` each cluster that has to do without the object from now on.
pub fn let_go(binding: &Binding, step: &mut Step) {
    let (meta, resource) = (&binding.metadata, &binding.spec.resource);
    let is_used = !binding.spec.required_by.is_empty() || meta.annotation(annotation::USED_BY).is_some();
    if !meta.is_terminating() || !is_used || !step.decision.writes.is_empty() {
        return;
    }
    if step.read(step.view.template_target(&resource.api_version)).may_be(|template| !template.is_terminating()) {
        return;
    }
    let metadata = json!({"namespace": meta.namespace, "name": resource.name});
    let object = json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata});
    let listed = binding.spec.required_by.iter().cloned().chain(users(binding, step.ctx));
    let entries: Vec<_> = listed.map(|entry| remaining(&entry, &object, step)).collect();
    let Some(mut entries) = entries.into_iter().collect::<Option<Vec<_>>>() else { return };
    entries.retain(|entry| !entry.clusters.is_empty());
    let mut next = binding.clone();
    next.spec.required_by = entries;
    next.metadata.annotations.remove(annotation::USED_BY);
    let why = "say which copies still use the deleted object";
    step.decision.write(Write::update(binding, &next, Precondition::Version, why));
}

/// Entries for the workloads that use the object where its own policy has placed it.
fn users(binding: &Binding, ctx: &Context) -> Vec<Dependent> {
    let draining = binding.spec.draining().map(|task| TargetCluster::new(&task.from_cluster, 0));
    let clusters: Vec<_> = binding.spec.clusters.iter().cloned().chain(draining).collect();
    let keys: Vec<Reference> = binding.metadata.parsed(annotation::USED_BY).unwrap_or_default();
    let entry = |summary: &BindingSummary| {
        let held = clusters.iter().filter(|target| summary.holders().any(|it| it == target.name));
        let (namespace, name) = (summary.key.namespace.clone(), summary.binding_name.clone());
        Dependent { namespace, name, clusters: held.cloned().collect(), ..Default::default() }
    };
    keys.iter().filter_map(|key| ctx.fleet.summaries.get(key)).map(|summary| entry(summary)).collect()
}

/// The entry with only the clusters that keep the object. `None` until that is read.
fn remaining(entry: &Dependent, object: &Value, step: &mut Step) -> Option<Dependent> {
    let (namespace, mut remaining) = (&step.view.key.namespace, Dependent { clusters: Vec::new(), ..entry.clone() });
    if namespace.is_empty() {
        return Some(remaining);
    }
    let parent = match step.read(Target::hub(kind::RESOURCE_BINDING, namespace, &entry.name)) {
        Live::Unread => return None,
        Live::Absent if absence::will_return(namespace, &entry.name, step)? => {
            step.look_again();
            return Some(entry.clone());
        }
        Live::Absent => return Some(remaining),
        Live::Present(parent) => Binding::deserialize(parent).unwrap_or_default(),
    };
    // The workload's edit and this deletion come together, so its binding may not show the edit yet.
    let resource = &parent.spec.resource;
    let workload = Target::hub(Kind::new(&resource.api_version, &resource.kind), namespace, &resource.name);
    let workload = step.read(workload).known()?.filter(|workload| !workload.is_terminating());
    let needs = workload.and_then(|workload| Interpreter::new(step.ctx.fleet).dependencies(workload).ok());
    let is_still_named = needs.is_some_and(|needs| binding_summary::is_among(&needs, namespace, object));
    let summary = BindingSummary::of_any(&parent);
    let is_current = |cluster: &String| {
        summary.clusters.iter().any(|it| it.name == *cluster) && !summary.suspended.contains(cluster)
    };
    // If the newest template still names the object, up-to-date copies lose it at once, as they would on one cluster.
    let behind: Vec<_> = entry.clusters.iter().filter(|had| !(is_still_named && is_current(&had.name))).collect();
    remaining.clusters = usage::still_used(&summary, &behind, object, step)?;
    Some(remaining)
}
