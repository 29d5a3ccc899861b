//! The part of a binding that says which other bindings need its object, and where.

use std::collections::{BTreeMap, BTreeSet};

use fleetwake_events::{Context, Decision, Live, Target, View, link::Link, listing::HUB};
use fleetwake_schemas::{
    Binding, Meta, Reference,
    binding::{Dependent, TargetCluster},
    json::Untyped,
    keys::label,
    kind, names,
    policy::ConflictResolution,
};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    binding::{Draft, Standing},
    choice,
    claim::PolicyName,
    look_again,
};

/// What has become of a parent that the log does not show as needing the object.
enum Parent {
    Needs(Box<Link>),
    /// It keeps its entry as it is.
    Expected,
    Gone,
    Unread,
}

/// Brings the draft's `requiredBy`, and what goes with it, up to date. Returns false while a live read is outstanding.
pub fn attach(draft: &mut Draft, object: &Value, view: &View, ctx: &Context, decision: &mut Decision) -> bool {
    let binding = &mut draft.binding;
    let links = ctx.fleet.links.needing(object);
    if links.is_empty() && binding.spec.required_by.is_empty() {
        return true;
    }
    let mut unlisted: BTreeMap<_, _> = links.into_iter().map(|link| (link.binding_name.as_str(), link)).collect();
    let mut parents = Parents::default();
    let mut is_known = true;
    for entry in &binding.spec.required_by {
        if let Some(link) = unlisted.remove(entry.name.as_str()) {
            parents.add(link);
            continue;
        }
        match inquire(entry, &binding.metadata, object, view, ctx, decision) {
            Parent::Needs(link) => parents.add(&link),
            Parent::Expected => parents.keep(entry, binding),
            Parent::Gone => decision.note("NoLongerNeeded", format!("the binding {} does not need it", entry.name)),
            Parent::Unread => is_known = false,
        }
    }
    // A parent that is placed nowhere needs nothing yet.
    let is_placed = |link: &&Link| !link.clusters.is_empty() || !link.draining.is_empty();
    unlisted.into_values().filter(is_placed).for_each(|link| parents.add(link));

    if ctx.explain {
        for entry in &parents.entries {
            let clusters: Vec<_> = entry.clusters.iter().map(|target| target.name.as_str()).collect();
            decision.note("Needed", format!("the binding {} needs it on [{}]", entry.name, clusters.join(", ")));
        }
    }
    binding.metadata.labels.retain(|key, _| !key.starts_with(label::DEPENDED_BY_PREFIX));
    binding.metadata.labels.extend(parents.labels);
    binding.spec.required_by = parents.entries;
    if binding.spec.placement.is_none() {
        if parents.resolutions.len() > 1 || parents.preservations.len() > 1 {
            let why = "its dependents disagree; Overwrite and preserveResourcesOnDeletion: true win";
            decision.note("DependencyPolicyConflict", why);
        }
        binding.spec.conflict_resolution = parents.resolutions.last().copied().unwrap_or_default();
        binding.spec.preserve_resources_on_deletion = parents.preservations.contains(&true);
        draft.standing = Standing::Current;
    }
    is_known
}

/// What the parents ask of the dependency.
#[derive(Default)]
struct Parents {
    entries: Vec<Dependent>,
    labels: Vec<(String, String)>,
    resolutions: BTreeSet<ConflictResolution>,
    preservations: BTreeSet<bool>,
}

impl Parents {
    fn add(&mut self, link: &Link) {
        let (namespace, name) = (link.key.namespace.clone(), link.binding_name.clone());
        let draining = link.draining.iter().filter(|name| link.clusters.iter().all(|target| target.name != **name));
        let clusters = link.clusters.iter().cloned().chain(draining.map(|name| without_share(name))).collect();
        self.labels.push((names::depended_by_label(&namespace, &name), link.binding_id.clone()));
        self.entries.push(Dependent { namespace, name, clusters, ..Dependent::default() });
        self.resolutions.insert(link.conflict_resolution);
        self.preservations.insert(link.preserve_resources_on_deletion);
    }

    fn keep(&mut self, entry: &Dependent, binding: &Binding) {
        let key = names::depended_by_label(&entry.namespace, &entry.name);
        self.labels.extend(binding.metadata.label(&key).map(|id| (key.clone(), id.to_owned())));
        self.entries.push(entry.clone());
        self.resolutions.insert(binding.spec.conflict_resolution);
        self.preservations.insert(binding.spec.preserve_resources_on_deletion);
    }
}

fn without_share(cluster: &str) -> TargetCluster {
    TargetCluster { name: cluster.to_owned(), ..TargetCluster::default() }
}

/// Asks the hub about a parent, since its absence from the log proves nothing.
fn inquire(
    entry: &Dependent,
    own: &Meta,
    object: &Value,
    view: &View,
    ctx: &Context,
    decision: &mut Decision,
) -> Parent {
    if own.namespace.is_empty() {
        // Karmada attaches cluster-scoped objects through bindings in the parent's namespace, never through this one.
        return Parent::Gone;
    }
    let parent = match decision.read(view, Target::hub(kind::RESOURCE_BINDING, &own.namespace, &entry.name)) {
        Live::Unread => Parent::Unread,
        Live::Absent => inquire_template(&own.namespace, &entry.name, view, ctx, decision),
        Live::Present(live) => match Binding::deserialize(live) {
            Ok(parent) => Link::of(&parent)
                .filter(|link| link.needs(object))
                .map_or(Parent::Gone, |link| Parent::Needs(link.into())),
            Err(_) => Parent::Expected,
        },
    };
    if matches!(parent, Parent::Expected) {
        decision.note("AwaitingParent", format!("it stays where it is until the binding {} is back", entry.name));
    }
    if matches!(parent, Parent::Expected | Parent::Needs(_)) {
        look_again(decision, ctx);
    }
    parent
}

/// A parent without a binding is expected back while its template lives under a policy.
fn inquire_template(namespace: &str, binding: &str, view: &View, ctx: &Context, decision: &mut Decision) -> Parent {
    let name = binding.rsplit_once('-').map_or(binding, |(name, _)| name);
    let kinds = ctx.listings.iter().filter(|listing| listing.source == HUB).map(|listing| &listing.of);
    let is_named_so = |key: Reference| names::binding_names(&key).iter().any(|candidate| candidate == binding);
    let mut parent = Parent::Gone;
    for target in
        kinds.filter(|kind| !ctx.settings.skips_kind(kind)).map(|kind| Target::hub(kind.clone(), namespace, name))
    {
        if !is_named_so(target.identity()) {
            continue;
        }
        match decision.read(view, target) {
            Live::Unread => parent = Parent::Unread,
            Live::Present(template) if !template.is_terminating() && is_governed(template, ctx) => {
                return Parent::Expected;
            }
            Live::Present(_) | Live::Absent => {}
        }
    }
    parent
}

fn is_governed(template: &Value, ctx: &Context) -> bool {
    PolicyName::recorded_on(&Meta::of(template)).is_some() || !choice::contenders(ctx.fleet, template).is_empty()
}
