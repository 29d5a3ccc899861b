//! Namespaces, which go to every cluster without a policy.

use fleetwake_events::{Context, Decision, Live, Precondition, View, Write};
use fleetwake_json::Value;
use fleetwake_schemas::{ReasonCode, Work, json::Untyped, keys::annotation, kind};

use crate::{binding, draft::Draft, failure::Failures, overrides::Overrides, removal, work};

/// The next step for a Namespace's key.
pub fn decide(decision: &mut Decision, view: &View, ctx: &Context) {
    match view.template.as_ref().filter(|namespace| !namespace.is_terminating()) {
        Some(namespace) => {
            disown_predecessor(decision, view, namespace);
            if ctx.settings.propagates_namespace(namespace) {
                return propagate(decision, view, ctx, namespace);
            }
            decision.note(ReasonCode::NotAutoPropagated, "the Namespace is exempt; copies that exist stay");
        }
        None => remove(decision, view, ctx),
    }
    binding::decide(decision, view, ctx);
}

/// A binding adds its settings in the clusters that it names, but can take the Namespace out of none.
fn propagate(decision: &mut Decision, view: &View, ctx: &Context, namespace: &Value) {
    removal::release_bindings(decision, view);
    let binding = view.binding().filter(|binding| !binding.metadata.is_terminating());
    let (overrides, mut failures) = (Overrides::of(namespace, ctx.fleet), Failures::default());
    for name in ctx.fleet.clusters.keys() {
        let outcome = work::ensure(decision, view, ctx, name, |cluster, old| {
            let mut draft = Draft::new(namespace.clone(), &overrides, cluster, old)?;
            if let Some(binding) = binding.filter(|binding| binding.spec.wants(name)) {
                draft.bind(binding, name, namespace.generation());
            }
            if let Some(old) = old.filter(|old| !old.metadata.uid.is_empty()) {
                draft.annotate_work(annotation::WORK_UID, &old.metadata.uid);
            }
            Ok(draft)
        });
        if let Err(failure) = outcome {
            failures.add(decision, name, failure);
        }
    }
    if let Some(binding) = binding {
        failures.report(decision, view, binding, ctx);
    }
}

/// Drops Karmada's owner reference if it is to an earlier Namespace, before the garbage collector acts on it.
fn disown_predecessor(decision: &mut Decision, view: &View, namespace: &Value) {
    for old in view.works.iter().filter(|old| !old.metadata.owner_references.is_empty()) {
        let mut new = old.clone();
        new.metadata.owner_references.retain(|owner| owner.kind != "Namespace" || owner.uid == namespace.meta("uid"));
        decision.write(Write::update(old, &new, Precondition::Version, "its owner is an earlier Namespace"));
    }
}

fn remove(decision: &mut Decision, view: &View, ctx: &Context) {
    let is_automatic = |work: &&Work| !work::is_bound(work) && !work.metadata.is_terminating();
    for work in view.works.iter().filter(is_automatic) {
        let created = work.metadata.creation_timestamp;
        match decision.read(view, view.template_target(&kind::NAMESPACE.api_version)) {
            Live::Present(namespace) if namespace.is_terminating() => {
                work::delete(decision, work, "the Namespace is being deleted");
            }
            // A Work that has seen its Namespace was not restored, so the deletion is real.
            Live::Absent if work::has_seen_template(work) || removal::has_waited(decision, created, ctx) => {
                work::delete(decision, work, "the Namespace was deleted");
            }
            Live::Absent => {
                decision.note_on(work.cluster(), ReasonCode::Unbound, "the Work goes unless its Namespace is restored")
            }
            Live::Present(_) | Live::Unread => {}
        }
    }
}
