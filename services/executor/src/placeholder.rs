//! Keeping a copy accounted for between a deleted Work and the next one.
//!
//! Only a Work's deletion removes a copy, so a copy that becomes unwanted while it has no Work would run for ever.
//! A suspended placeholder Work therefore replaces the deleted one, and is deleted as usual if the copy is unwanted.
//!
//! A terminating execution namespace accepts no placeholder. Until it is back, an annotation on the copy does that job.

use std::task::{Poll, ready};

use fleetwake_events::{Cause, Precondition, Target, Write, address::is_foreign_work};
use fleetwake_interpreter::prune;
use fleetwake_json::Value;
use fleetwake_schemas::{
    Meta, ReasonCode, Reference, Time, Work,
    json::{self, Untyped},
    keys::{annotation, finalizer, label},
    kind, names,
    work::WorkSpec,
};

use crate::{manifest, step::Step};

/// The hub objects that can track a Work's copy: the Work itself, and its placeholder.
pub fn with_work(work: &Work) -> Vec<Target> {
    vec![Target::of_work(work), target(work)]
}

fn target(work: &Work) -> Target {
    Target::hub(kind::WORK, &work.metadata.namespace, &names::placeholder_name(&work.metadata.uid))
}

/// Ready once another Work tracks the copy of this deleted one, or the hub refuses a placeholder.
///
/// The placeholder is marked as kept if the copy stays only for its data.
pub fn ensure(step: &mut Step, work: &Work, is_kept: bool) -> Poll<()> {
    let Some(identity) = work.manifest().map(Reference::of) else { return Poll::Ready(()) };
    if ready!(step.is_held(&identity, |_| true)) {
        return Poll::Ready(());
    }
    let mut target = target(work);
    if is_kept {
        target.name = names::kept_placeholder_name(&step.view.key);
    }
    match step.view.refusals.get(&target) {
        // Holding the Work would keep the namespace from ever coming back.
        Some(refusal) if refusal.is_for(Cause::NAMESPACE_TERMINATING) => return mark(step, work),
        Some(refusal) if refusal.code < 500 => return Poll::Ready(()),
        Some(_) => return Poll::Pending,
        None => {}
    }
    // A placeholder that is itself being deleted still tracks the copy while it has a finalizer. A kept one gets no
    // successor, so its name is waited for.
    let holder = ready!(step.read(target.clone())).filter(|it| !it["metadata"]["finalizers"].items().is_empty());
    match holder {
        Some(holder) if is_kept && holder.is_terminating() => {
            step.keep_looking(work);
            return Poll::Pending;
        }
        Some(_) => return Poll::Ready(()),
        None => {}
    }
    let mut metadata = Meta {
        labels: work.metadata.labels.clone(),
        annotations: work.metadata.annotations.clone(),
        ..Meta::named(&target.namespace, &target.name)
    };
    metadata.annotations.entry(annotation::PLACEHOLDER.to_owned()).or_insert_with(|| work.metadata.name.clone());
    metadata.annotate(annotation::KEPT, is_kept.then_some("true"));
    metadata.set_finalizer(finalizer::WORK, true);
    let placeholder = Work::new(&kind::WORK, metadata, WorkSpec { suspend_dispatching: true, ..work.spec.clone() });
    step.write(Write::create(&placeholder, "keep the copy accounted for until its next Work is written"));
    Poll::Pending
}

/// Deletes a placeholder once the next Work is there.
pub fn decide(step: &mut Step, placeholder: &Work) {
    let is_successor = |other: &Work| {
        let holds_copy = placeholder.manifest().is_some_and(|held| manifest::is_in(other, &Reference::of(held)));
        holds_copy && !other.is_placeholder() && !other.metadata.is_terminating()
    };
    if !step.view.works.iter().any(is_successor) {
        step.explain(ReasonCode::StandIn, || {
            "its Work was deleted; the copy stays as it is until the next one is written".into()
        });
    } else if !step.is_refused(placeholder) {
        step.write(Write::delete(placeholder, Precondition::Uid, "the copy has a Work again"));
    }
}

/// Annotates the copy as having lost its Work, unless no Work would ever delete it. Ready once that is done.
fn mark(step: &mut Step, work: &Work) -> Poll<()> {
    let manifest = work.manifest().filter(|_| !work.spec.preserve_resources_on_deletion);
    let Some((manifest, cluster)) = manifest.zip(step.known_cluster()) else { return Poll::Ready(()) };
    match ready!(step.copy(manifest)).filter(|copy| manifest::is_managed(copy)) {
        Some(copy) => set_mark(step, copy, Some(&cluster.metadata.uid), "keep the copy accounted for without a Work"),
        None => Poll::Ready(()),
    }
}

/// Removes that annotation from a copy that has a Work again. Ready once that is done.
pub fn unmark(step: &mut Step, copy: &Value) -> Poll<()> {
    set_mark(step, copy, None, "the copy has a Work again")
}

fn set_mark(step: &mut Step, copy: &Value, mark: Option<&str>, why: &str) -> Poll<()> {
    if copy.annotation(annotation::AWAITS_WORK) == mark || step.view.refusals.contains_key(&step.target_of(copy)) {
        return Poll::Ready(());
    }
    let mut after = copy.clone();
    json::annotate(&mut after, annotation::AWAITS_WORK, mark);
    step.write(Write::update(copy, &after, Precondition::Uid, why).map(|patch| patch.on(step.cluster)));
    Poll::Pending
}

/// Rebuilds the deleted Work of an annotated copy, as far as the copy's metadata allows.
pub fn departed_work(step: &Step, copy: &Value) -> Option<Work> {
    let is_marked = copy.annotation(annotation::AWAITS_WORK)? == step.known_cluster()?.metadata.uid;
    let name = copy.annotation(annotation::WORK_NAME).filter(|name| is_marked && names::is_object_name(name))?;
    if is_foreign_work(&step.view.key) || copy.is_terminating() {
        return None;
    }
    let mut metadata = Meta {
        uid: copy.meta("uid").to_owned(),
        deletion_timestamp: Some(Time::default()),
        ..Meta::named(&names::execution_namespace(step.cluster), name)
    };
    metadata.labels.insert(label::REFERENCE.to_owned(), step.view.key.hash().to_string());
    for key in [annotation::BINDING_NAME, annotation::BINDING_NAMESPACE, annotation::CLUSTER_BINDING_NAME] {
        metadata.annotate(key, copy.annotation(key));
    }
    let (mut work, mut manifest) = (Work::new(&kind::WORK, metadata, WorkSpec::default()), copy.clone());
    prune(&mut manifest);
    work.spec.workload.manifests.push(manifest);
    Some(work)
}
