//! The part of a binding that says which other bindings need its object, and where.

use std::collections::{BTreeMap, BTreeSet};

use fleetwake_events::{Target, binding_summary::BindingSummary};
use fleetwake_json::Value;
use fleetwake_schemas::{
    Binding, Meta, ReasonCode,
    binding::{Dependent, Hold, TargetCluster},
    json::to_json,
    keys::{annotation, label},
    kind, names,
    policy::ConflictResolution,
};
use serde::Deserialize;

use crate::{
    absence,
    binding::{Draft, Standing},
    step::Step,
    usage,
};

/// What has become of a parent that the log does not show as needing the object.
enum Parent {
    /// It has a binding, whose copies may need the object even if its template does not.
    Bound(Box<BindingSummary>),
    /// It keeps its entry as it is.
    Expected,
    Gone,
}

/// Brings the draft's `requiredBy`, and what goes with it, up to date. Returns false while a live read is outstanding.
pub fn attach(draft: &mut Draft, object: &Value, step: &mut Step) -> bool {
    let binding = &mut draft.binding;
    let summaries = step.ctx.fleet.summaries.needing(object);
    if summaries.is_empty() && binding.spec.required_by.is_empty() {
        return true;
    }
    let mut unlisted: BTreeMap<_, _> =
        summaries.into_iter().map(|summary| (summary.binding_name.as_str(), summary)).collect();
    let mut parents = Parents::default();
    let mut is_known = true;
    for entry in &binding.spec.required_by {
        let parent = match unlisted.remove(entry.name.as_str()) {
            Some(summary) => Some(Parent::Bound(Box::new(summary.clone()))),
            None => inquire(entry, &binding.metadata, object, step),
        };
        is_known &= parent.is_some();
        let is_needed = match parent {
            Some(Parent::Bound(summary)) => {
                let clusters = clusters_in_use(&summary, entry, object, step);
                is_known &= clusters.is_some();
                let clusters = clusters.filter(|clusters| !clusters.is_empty() || summary.needs(object));
                clusters.map(|clusters| parents.add(&summary, clusters)).is_some()
            }
            Some(Parent::Expected) => {
                parents.keep(entry, binding);
                true
            }
            Some(Parent::Gone) | None => false,
        };
        if is_known && !is_needed {
            step.note(ReasonCode::NoLongerNeeded, format!("the binding {} does not need it", entry.name));
        }
    }
    // A parent that is placed nowhere needs nothing yet.
    let is_placed = |summary: &&BindingSummary| !summary.clusters.is_empty() || !summary.draining.is_empty();
    unlisted.into_values().filter(is_placed).for_each(|summary| parents.add(summary, wanted_clusters(summary)));

    if step.ctx.explain {
        for entry in &parents.entries {
            let clusters: Vec<_> = entry.clusters.iter().map(|target| target.name.as_str()).collect();
            let why = format!("the binding {} needs it on [{}]", entry.name, clusters.join(", "));
            step.note(ReasonCode::Needed, why);
        }
    }
    let holds = parents.holds(&binding.spec.clusters);
    binding.metadata.annotate(annotation::HELD_ON, (!holds.is_empty()).then(|| to_json(&holds).to_string()));
    binding.metadata.labels.retain(|key, _| !key.starts_with(label::DEPENDED_BY_PREFIX));
    if binding.spec.placement.is_none() {
        draft.conflict = parents.conflict();
        draft.conflict.iter().for_each(|conflict| step.note(ReasonCode::DependencyPolicyConflict, conflict));
        // When the last parent has gone, its settings stay, since they decide how the copies are removed.
        if let Some(resolution) = parents.resolutions.keys().next_back() {
            let stored_resolution = std::mem::replace(&mut binding.spec.conflict_resolution, *resolution);
            let preserves = parents.preservations.contains_key(&true);
            // As in Karmada, `false` is written out, but that alone is no reason to update an existing binding.
            let is_said = preserves || binding.spec.preserve_resources_on_deletion.is_some();
            let is_written = binding.spec.required_by != parents.entries || *resolution != stored_resolution;
            binding.spec.preserve_resources_on_deletion = (is_said || is_written).then_some(preserves);
        }
        let may_delete = parents.may_delete_data(binding);
        binding.metadata.annotate(annotation::DELETE_DATA, may_delete.map(|may| may.to_string()));
        draft.standing = Standing::Current;
    }
    binding.metadata.labels.extend(parents.labels);
    binding.spec.required_by = parents.entries;
    is_known
}

/// Where a parent's binding asks for its dependencies.
fn wanted_clusters(summary: &BindingSummary) -> Vec<TargetCluster> {
    let draining = summary.draining.iter().filter(|name| summary.clusters.iter().all(|target| target.name != **name));
    summary.clusters.iter().cloned().chain(draining.map(|name| TargetCluster::new(name, 0))).collect()
}

/// Where the parent asks for the object, and where it had it and its copy still uses it. `None` until that is read.
fn clusters_in_use(
    summary: &BindingSummary,
    entry: &Dependent,
    object: &Value,
    step: &mut Step,
) -> Option<Vec<TargetCluster>> {
    let mut clusters = if summary.needs(object) { wanted_clusters(summary) } else { Vec::new() };
    let dropped: Vec<_> = entry.clusters.iter().filter(|had| clusters.iter().all(|it| it.name != had.name)).collect();
    clusters.extend(usage::still_used(summary, &dropped, object, step)?);
    Some(clusters)
}

/// What the parents ask of the dependency.
#[derive(Default)]
struct Parents {
    entries: Vec<Dependent>,
    labels: Vec<(String, String)>,
    /// Each value that is asked for, with the first binding that asks for it.
    resolutions: BTreeMap<ConflictResolution, String>,
    preservations: BTreeMap<bool, String>,
    keeps_data: bool,
    /// The clusters in which a parent is suspended, and those in which one is not.
    suspended: BTreeSet<String>,
    dispatched: BTreeSet<String>,
}

impl Parents {
    fn add(&mut self, summary: &BindingSummary, clusters: Vec<TargetCluster>) {
        let (namespace, name) = (summary.key.namespace.clone(), summary.binding_name.clone());
        for target in &clusters {
            let side =
                if summary.suspended.contains(&target.name) { &mut self.suspended } else { &mut self.dispatched };
            side.insert(target.name.clone());
        }
        self.labels.push((names::depended_by_label(&namespace, &name), summary.binding_id.clone()));
        self.resolutions.entry(summary.conflict_resolution).or_insert_with(|| name.clone());
        self.preservations.entry(summary.preserve_resources_on_deletion).or_insert_with(|| name.clone());
        self.keeps_data |= !summary.deletes_data;
        self.entries.push(Dependent { namespace, name, clusters, ..Dependent::default() });
    }

    /// Keeps a parent that has no binding at present. What it asked for is on the dependency's own binding.
    fn keep(&mut self, entry: &Dependent, binding: &Binding) {
        let key = names::depended_by_label(&entry.namespace, &entry.name);
        self.labels.extend(binding.metadata.label(&key).map(|id| (key.clone(), id.to_owned())));
        self.entries.push(entry.clone());
        self.resolutions.entry(binding.spec.conflict_resolution).or_insert_with(|| entry.name.clone());
        let preserves = binding.spec.preserve_resources_on_deletion == Some(true);
        self.preservations.entry(preserves).or_insert_with(|| entry.name.clone());
        self.keeps_data |= !binding.metadata.is_set(annotation::DELETE_DATA);
        let held = binding.holds();
        self.suspended.extend(entry.clusters.iter().map(|it| it.name.clone()).filter(|name| held.contains_key(name)));
    }

    /// Whether every parent asks for data to be deleted on a move. `false` lasts: a parent that did not ask has gone,
    /// and its data is not the others' to delete.
    fn may_delete_data(&self, binding: &Binding) -> Option<bool> {
        let stored = binding.metadata.parsed::<bool>(annotation::DELETE_DATA);
        let has_gone = |old: &Dependent| self.entries.iter().all(|entry| entry.name != old.name);
        let lost_a_keeper = stored.is_none() && binding.spec.required_by.iter().any(has_gone);
        let all_ask = !self.entries.is_empty() && !self.keeps_data;
        if stored == Some(false) || (all_ask && lost_a_keeper) { Some(false) } else { all_ask.then_some(true) }
    }

    /// What is held back in each cluster, given those in which the object's own policy places it.
    fn holds(&self, placed: &[TargetCluster]) -> BTreeMap<&str, Hold> {
        let is_shared =
            |cluster: &String| self.dispatched.contains(cluster) || placed.iter().any(|it| it.name == *cluster);
        let hold = |cluster| if is_shared(cluster) { Hold::Edits } else { Hold::Everything };
        self.suspended.iter().map(|cluster| (cluster.as_str(), hold(cluster))).collect()
    }

    fn conflict(&self) -> Option<String> {
        // Alerts that were written for Karmada look for the words before the colon.
        fn between<T>(field: &str, values: &str, asked: &BTreeMap<T, String>) -> Option<String> {
            let [loser, by] = Vec::from_iter(asked.values())[..] else { return None };
            Some(format!("{field} conflicted ({values}): the binding {by} wins over {loser}"))
        }
        let resolution = between("ConflictResolution", "Overwrite vs Abort", &self.resolutions);
        let preservation = between("PreserveResourcesOnDeletion", "true vs false", &self.preservations);
        resolution.into_iter().chain(preservation).reduce(|first, second| format!("{first}; {second}"))
    }
}

/// Asks the hub about a parent, since its absence from the log proves nothing. `None` until that is read.
fn inquire(entry: &Dependent, own: &Meta, object: &Value, step: &mut Step) -> Option<Parent> {
    if own.namespace.is_empty() {
        // Karmada attaches cluster-scoped objects through bindings in the parent's namespace, never through this one.
        return Some(Parent::Gone);
    }
    let parent = match step.read(Target::hub(kind::RESOURCE_BINDING, &own.namespace, &entry.name)).known()? {
        None if absence::will_return(&own.namespace, &entry.name, step)? => Parent::Expected,
        None => Parent::Gone,
        Some(live) => match Binding::deserialize(live) {
            Ok(parent) if parent.spec.propagate_deps => Parent::Bound(BindingSummary::of_any(&parent).into()),
            Ok(_) => Parent::Gone,
            Err(_) => Parent::Expected,
        },
    };
    if matches!(parent, Parent::Expected) {
        let why = format!("it stays where it is until the binding {} is back", entry.name);
        step.note(ReasonCode::AwaitingParent, why);
    }
    if matches!(&parent, Parent::Expected) || matches!(&parent, Parent::Bound(summary) if summary.needs(object)) {
        step.look_again();
    }
    Some(parent)
}
