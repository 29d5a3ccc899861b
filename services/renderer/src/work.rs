//! Turning a draft into the least write that makes a cluster's Work match it.

use std::collections::BTreeSet;

use fleetwake_events::{Address, Context, Decision, Live, Precondition, Target, View, Write};
use fleetwake_interpreter::lifecycle::runs_to_completion;
use fleetwake_json::{Text, Value};
use fleetwake_schemas::{
    Binding, Cluster, Meta, ReasonCode, RefHash, Work,
    json::{self, Untyped},
    keys::{annotation, finalizer, label},
    kind, names,
    work::WorkSpec,
};
use serde::Deserialize;

use crate::{
    cluster::restore_namespace,
    draft::{self, Draft},
    failure::Failure,
};

/// Keys of a Work that Karmada needs to be right.
const SHARED_KEYS: [&str; 7] = [
    label::BINDING_ID,
    label::CLUSTER_BINDING_ID,
    label::WORK_ID,
    annotation::BINDING_NAME,
    annotation::BINDING_NAMESPACE,
    annotation::CLUSTER_BINDING_NAME,
    annotation::CONFLICT_RESOLUTION,
];

/// The other keys that a render sets or removes.
const OWN_KEYS: [&str; 16] = [
    label::ROLLOUT,
    annotation::REVISION,
    annotation::ADDED_AFTER,
    annotation::WITHDRAWN,
    annotation::DELETE_DATA,
    annotation::HANDOVER,
    annotation::INITIAL_REPLICAS,
    annotation::KEPT,
    annotation::ORPHANED,
    annotation::TOTAL_REPLICAS,
    annotation::RESTORED_AS,
    annotation::APPLIED_OVERRIDES,
    annotation::APPLIED_CLUSTER_OVERRIDES,
    annotation::BINDING_UID,
    annotation::SHARE,
    annotation::WORK_UID,
];

/// Makes the key's Work in a cluster match what `render` gives for that cluster and its current Work.
pub fn ensure(
    decision: &mut Decision,
    view: &View,
    ctx: &Context,
    name: &str,
    render: impl FnOnce(&Cluster, Option<&Work>) -> Result<Draft, Failure>,
) -> Result<(), Failure> {
    let Some(cluster) = ctx.fleet.clusters.get(name).filter(|cluster| !cluster.metadata.is_terminating()) else {
        decision.waiting = true;
        decision.note_on(name, ReasonCode::ClusterMissing, "the Cluster does not exist or is being deleted");
        return Ok(());
    };
    let found;
    let work = match view.work_in(name) {
        Some(work) => work,
        None => {
            found = find_place(view, name)?;
            &found
        }
    };
    let old = work.manifest().map(|_| work);
    if work.metadata.is_terminating() {
        decision.note_on(name, ReasonCode::WorkTerminating, "the old Work is being deleted; a new one follows");
        return Ok(());
    }
    if old.is_none() && view.template.as_ref().is_some_and(Untyped::is_terminating) {
        return Ok(());
    }
    if let Some(refusal) = view.refusals.get(&Target::of_work(work)) {
        if refusal.code == 404 {
            restore_namespace(decision, view, &work.metadata.namespace);
        }
        return Err(Failure::refused(refusal));
    }
    let mut draft = render(cluster, old)?;
    let policies = std::mem::take(&mut draft.policies);
    let write = write_for(view, work, draft);
    if write.is_some() || ctx.explain {
        let overrides = if policies.is_empty() { "no overrides".to_owned() } else { policies.join(", then ") };
        decision.note_on(name, ReasonCode::Rendered, format!("Work {} with {overrides}", work.metadata.name));
    }
    decision.write(write);
    Ok(())
}

/// Whether the Work had its current UID while its template existed, so a missing template is not awaiting a restore.
pub fn has_seen_template(work: &Work) -> bool {
    work.metadata.annotation(annotation::WORK_UID) == Some(work.metadata.uid.as_str())
}

pub fn delete(decision: &mut Decision, work: &Work, why: &str) {
    decision.note_on(work.cluster(), ReasonCode::WorkDeleted, why);
    decision.write(Write::delete(work, Precondition::Uid, why));
}

/// Whether Karmada wrote the Work, and Fleetwake has had no reason to touch it.
pub fn is_untouched(work: &Work) -> bool {
    work.metadata.label(label::REFERENCE).is_none()
}

/// Whether a binding rendered the Work. The others carry Namespaces.
pub fn is_bound(work: &Work) -> bool {
    let keys = [annotation::BINDING_NAME, annotation::CLUSTER_BINDING_NAME];
    keys.iter().any(|key| work.metadata.annotation(key).is_some())
}

/// Updates a Work that is not rendered again with what its deletion depends on: its binding and the preserve flag.
pub fn follow_binding(work: &mut Work, view: &View, binding: &Binding) {
    work.spec.preserve_resources_on_deletion = binding.spec.preserve_resources_on_deletion == Some(true);
    work.metadata.annotations.remove(annotation::HANDOVER);
    if work.is_from_other_binding(binding) {
        work.metadata.annotate(annotation::BINDING_UID, Some(&binding.metadata.uid));
        view.template.iter().for_each(|template| attribute(work, template));
    }
}

/// Records that a Work which is not of an earlier run is this template's, whichever UID its manifest names.
pub fn attribute(work: &mut Work, template: &Value) {
    if runs_to_completion(template) && work.template_uid() != Some(template.meta("uid")) {
        work.metadata.annotate(annotation::RESTORED_AS, Some(template.meta("uid")));
    }
}

/// The key's Works that a binding rendered and that are not being deleted.
pub fn bound(view: &View) -> impl Iterator<Item = &Work> {
    view.works.iter().filter(|work| is_bound(work) && !work.metadata.is_terminating())
}

/// An empty Work under the first name that no other key holds, or this key's Work if the view has yet to show it.
fn find_place(view: &View, cluster: &str) -> Result<Work, Failure> {
    let namespace = names::execution_namespace(cluster);
    let place = names::work_names(&view.key).into_iter().find_map(|name| {
        let blank = Work::new(&kind::WORK, Meta::named(&namespace, &name), WorkSpec::default());
        let Live::Present(holder) = view.live(&Target::of_work(&blank)) else { return Some(blank) };
        Address::of(None, holder).filter(|address| address.key == view.key).and_then(|_| Work::deserialize(holder).ok())
    });
    place.ok_or_else(|| {
        Failure::new(ReasonCode::NameTaken, format!("other Works in {namespace} hold all names of this one"))
    })
}

fn write_for(view: &View, old: &Work, mut draft: Draft) -> Option<Write> {
    stamp(view, old, &mut draft);
    let keeps_manifest = old.manifest().is_some_and(|manifest| draft::are_alike(manifest, &draft.manifest, &[]));
    let (suspends, preserves) = (draft.spec.suspend_dispatching, draft.spec.preserve_resources_on_deletion);
    // Like a manifest's informational keys, the rules are updated with the next real change and never cause a write.
    let rules = draft.meta.annotations.remove_entry(annotation::RULES);
    let mut metadata = merged(&old.metadata, draft.meta);
    // A patch from an outdated view could pair one revision's manifest with another's number, which opens gates.
    let is_staged = [&old.metadata, &metadata].iter().any(|meta| meta.label(label::ROLLOUT).is_some());
    let precondition = if is_staged { Precondition::Version } else { Precondition::Uid };
    // Only the binding's UID on its Work tells a Job that is created again from one that is restored.
    let may_stay_untouched = is_untouched(old) && !is_staged && !runs_to_completion(&draft.manifest);
    if keeps_manifest
        && (old.spec.suspend_dispatching, old.spec.preserve_resources_on_deletion) == (suspends, preserves)
        && (metadata == old.metadata || (may_stay_untouched && suits_karmada(&old.metadata, &metadata)))
    {
        return None;
    }
    metadata.annotations.extend(rules);
    let mut new = Work { metadata, ..old.clone() };
    (new.spec.suspend_dispatching, new.spec.preserve_resources_on_deletion) = (suspends, preserves);
    if keeps_manifest {
        return Write::update(old, &new, precondition, "the Work's flags or bookkeeping changed");
    }
    list_managed_keys(&mut draft.manifest);
    if old.manifest().is_none() {
        let mut new = json::to_json(&new);
        json::set(&mut new, &["spec", "workload", "manifests"], Value::Array(vec![draft.manifest]));
        let create = Write::create_untyped(new, "the cluster needs a copy");
        return Some(Write { made_for: vec![source_of(view)], ..create });
    }
    new.spec.workload.manifests = vec![draft.manifest];
    Write::update(old, &new, precondition, "the rendered manifest changed")
}

/// The object without which the key would have no Works: its binding, or a Namespace itself.
fn source_of(view: &View) -> Target {
    match view.binding().filter(|_| !view.key.is_namespace()) {
        Some(binding) => Target::of_binding(binding),
        None => view.template_target(&kind::NAMESPACE.api_version),
    }
}

/// Adds the keys that lead from a copy back to its Work and its template.
fn stamp(view: &View, work: &Work, draft: &mut Draft) {
    let (meta, hash) = (&work.metadata, view.key.hash().to_string());
    // A derived ID lets a restore without Works arrive at the same manifest.
    let derived = || RefHash::of_parts(&["work", &hash, work.cluster()]).as_uuid();
    draft.label_both(label::WORK_ID, &meta.label(label::WORK_ID).map_or_else(derived, str::to_owned));
    draft.label_both(label::REFERENCE, &hash);
    draft.annotate_both(annotation::OWNER, &view.key.to_string());
    json::annotate(&mut draft.manifest, annotation::WORK_NAMESPACE, meta.namespace.as_str());
    json::annotate(&mut draft.manifest, annotation::WORK_NAME, meta.name.as_str());
}

/// The metadata with our keys replaced, and everyone else's as they were.
fn merged(old: &Meta, mut wanted: Meta) -> Meta {
    // Karmada orders the keys of these records differently.
    for key in [annotation::APPLIED_OVERRIDES, annotation::APPLIED_CLUSTER_OVERRIDES] {
        let parse = |record: &str| serde_json::from_str::<Value>(record).ok();
        if let (Some(stored), Some(record)) = (old.annotation(key), wanted.annotations.get_mut(key))
            && stored != record
            && parse(stored) == parse(record)
        {
            stored.clone_into(record);
        }
    }
    let mut meta = old.clone();
    for (entries, wanted) in [(&mut meta.labels, wanted.labels), (&mut meta.annotations, wanted.annotations)] {
        entries.retain(|key, _| !SHARED_KEYS.contains(&key.as_str()) && !OWN_KEYS.contains(&key.as_str()));
        entries.extend(wanted);
    }
    meta.set_finalizer(finalizer::WORK, true);
    meta
}

fn suits_karmada(old: &Meta, wanted: &Meta) -> bool {
    let agrees = |key| old.label(key) == wanted.label(key) && old.annotation(key) == wanted.annotation(key);
    old.finalizers == wanted.finalizers && SHARED_KEYS.into_iter().all(agrees)
}

/// Writes the two lists exactly as Karmada's webhook would, so that it changes nothing.
fn list_managed_keys(manifest: &mut Value) {
    let lists = [annotation::MANAGED_LABELS, annotation::MANAGED_ANNOTATIONS];
    for (section, list, own) in [("labels", lists[0], &[][..]), ("annotations", lists[1], &lists[..])] {
        let present = manifest["metadata"][section].as_object().into_iter().flat_map(|entries| entries.keys());
        let keys: BTreeSet<_> = present.map(Text::as_str).chain(own.iter().copied()).collect();
        let joined = Vec::from_iter(keys).join(",");
        json::annotate(manifest, list, joined);
    }
}
