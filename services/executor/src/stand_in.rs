//! Keeping a copy accounted for between a deleted Work and the next one.
//!
//! Only a Work's deletion removes a copy. If the hub lost interest while there was no Work, the copy would run for ever.
//! So a suspended twin takes the deleted Work's place, and is deleted like any Work if the copy is no longer wanted.

use std::task::{Poll, ready};

use fleetwake_events::{Guard, Target, Write};
use fleetwake_schemas::{
    Meta, Reference, Work,
    json::Untyped,
    keys::{annotation, finalizer},
    kind, names,
    work::WorkSpec,
};

use crate::{manifest, step::Step};

/// Where a Work's stand-in would be.
pub fn target(work: &Work) -> Target {
    Target::hub(kind::WORK, &work.metadata.namespace, &names::stand_in_name(&work.metadata.uid))
}

/// Ready once another Work answers for the copy of this deleted one, or the hub will take none.
///
/// The stand-in is marked as kept if the copy stays only for its data.
pub fn ensure(step: &mut Step, work: &Work, is_kept: bool) -> Poll<()> {
    let Some(identity) = work.manifest().map(Reference::of) else { return Poll::Ready(()) };
    if ready!(step.is_held(&identity, |_| true)) {
        return Poll::Ready(());
    }
    let target = target(work);
    match step.view.refusals.get(&target) {
        // As when the execution namespace is being deleted, which would then never end.
        Some(refusal) if refusal.code < 500 => return Poll::Ready(()),
        Some(_) => return Poll::Pending,
        None => {}
    }
    // One that is being deleted in its turn still answers for the copy.
    if ready!(step.read(target.clone())).is_some_and(|twin| !twin["metadata"]["finalizers"].items().is_empty()) {
        return Poll::Ready(());
    }
    let mut metadata = Meta {
        labels: work.metadata.labels.clone(),
        annotations: work.metadata.annotations.clone(),
        ..Meta::named(&target.namespace, &target.name)
    };
    metadata.annotations.entry(annotation::STAND_IN.to_owned()).or_insert_with(|| work.metadata.name.clone());
    metadata.annotate(annotation::KEPT, is_kept.then_some("true"));
    metadata.set_finalizer(finalizer::WORK, true);
    let twin = Work::new(&kind::WORK, metadata, WorkSpec { suspend_dispatching: true, ..work.spec.clone() });
    step.write(Write::create(&twin, "keep the copy accounted for until its next Work is written"));
    Poll::Pending
}

/// Deletes a stand-in once the next Work is there.
pub fn decide(step: &mut Step, twin: &Work) {
    let is_successor = |other: &Work| {
        let holds_copy = twin.manifest().is_some_and(|held| manifest::is_in(other, &Reference::of(held)));
        holds_copy && !other.is_stand_in() && !other.metadata.is_terminating()
    };
    if !step.view.works.iter().any(is_successor) {
        step.explain("StandIn", || {
            "its Work was deleted; the copy stays as it is until the next one is written".into()
        });
    } else if !step.is_refused(twin) {
        step.write(Write::delete(twin, Guard::Uid, "the copy has a Work again"));
    }
}
