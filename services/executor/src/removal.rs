//! Finishing the deletion of a Work: its copies are deleted, let go or kept, and then its finalizer is released.

use std::task::{Poll, ready};

use fleetwake_events::{Guard, Target, Write, address::is_foreign_work};
use fleetwake_schemas::{
    Cluster, Reference, Work,
    json::Untyped,
    keys::{self, annotation, finalizer},
    kind,
};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    demand::{self, Demand},
    manifest,
    outcome::Failure,
    stand_in,
    step::Step,
};

/// Decides the next step for a terminating Work.
pub fn decide<'a>(step: &mut Step<'a>, work: &'a Work) {
    if !work.metadata.has_finalizer(finalizer::WORK) {
        return;
    }
    if let Poll::Ready((code, why)) = settle(step, work) {
        step.set_finalizer(work, false, &why);
        step.note(code, why);
    }
}

/// Ready, with the reason, once the Work may go.
fn settle<'a>(step: &mut Step<'a>, work: &'a Work) -> Poll<(&'static str, String)> {
    // The log may not show yet that the Cluster is leaving, or that its workloads are to stay.
    let cluster = step.read(Target::hub(kind::CLUSTER, "", step.cluster));
    // Asked now, so that the first reads go out together.
    let demand = demand::of(step, work);
    let Some(cluster) = ready!(cluster) else {
        return Poll::Ready(("Abandoned", "the Cluster is gone, so its copies stay where they are".into()));
    };
    let cluster = Cluster::deserialize(cluster).ok().filter(Cluster::is_push);
    let is_leaving = cluster.as_ref().is_some_and(|cluster| cluster.metadata.is_terminating());
    if is_leaving && cluster.as_ref().is_some_and(Cluster::is_lost) {
        return Poll::Ready(("Abandoned", "the cluster is leaving and does not answer, so its copies stay".into()));
    }
    let Some(cluster) = cluster.filter(|_| step.known_cluster().is_some()) else {
        step.decision.waiting = true;
        step.note("UnknownCluster", format!("waiting for the log to show the Cluster {}", step.cluster));
        return Poll::Pending;
    };
    let why = match if is_leaving { Demand::Unwanted("its cluster is leaving the fleet") } else { ready!(demand) } {
        Demand::Wanted(why) => {
            return stand_in::ensure(step, work).map(|()| ("StillWanted", format!("the copy stays, because {why}")));
        }
        Demand::Unwanted(why) => why,
    };
    if cluster.is_lost() {
        step.decision.waiting = true;
        step.note("ClusterLost", "waiting for the cluster to answer, to remove the copy");
        return Poll::Pending;
    }
    let preserves = work.spec.preserve_resources_on_deletion
        || (is_leaving && cluster.metadata.annotation(annotation::KEEP_WORKLOADS) == Some("true"));
    let manifests = work.spec.workload.manifests.iter().filter(|manifest| manifest::has_identity(manifest));
    let unfinished = manifests.filter(|manifest| remove(step, work, manifest, preserves, why).is_pending()).count();
    if unfinished > 0 {
        return Poll::Pending;
    }
    Poll::Ready(("Removed", format!("the member holds nothing more for this Work: {why}")))
}

/// Ready once the member holds no copy of this manifest that is the Work's to remove.
fn remove<'a>(step: &mut Step<'a>, work: &Work, manifest: &Value, preserves: bool, why: &str) -> Poll<()> {
    let identity = Reference::of(manifest);
    if ready!(step.is_held(&identity, |other| !other.is_stand_in())) {
        return Poll::Ready(());
    }
    let copy = ready!(step.copy(manifest));
    let Some(copy) = copy.filter(|copy| manifest::is_managed(copy) && !copy.is_terminating()) else {
        return Poll::Ready(());
    };
    // Another controller's Work may only describe an object, such as an EndpointSlice that inherited the label.
    let is_bystander =
        is_foreign_work(&step.view.key) && copy.annotation(annotation::WORK_NAME) != Some(work.metadata.name.as_str());
    if is_bystander || ready!(step.rival(work, copy)).is_some() {
        return Poll::Ready(());
    }
    let target = step.target_of(manifest);
    match step.view.refusals.get(&target) {
        Some(refusal) if refusal.code == 404 => return Poll::Ready(()),
        Some(refusal) => step.note("Refused", Failure::refused(&target, refusal).message),
        None if preserves => {
            step.note("Preserving", format!("{target} stays, no longer managed: {why}"));
            let patch = Write::update(copy, &unmarked(copy), Guard::Uid, "leave the copy to the member");
            step.write(patch.map(|patch| Write { target, ..patch }));
        }
        None => {
            step.note("Deleting", format!("{target} is deleted, because {why}"));
            step.write(Write { target, ..Write::delete(copy, Guard::Uid, why) });
        }
    }
    Poll::Pending
}

/// The copy without the control plane's labels and annotations.
fn unmarked(copy: &Value) -> Value {
    let mut copy = copy.clone();
    for section in ["/metadata/labels", "/metadata/annotations"] {
        if let Some(Value::Object(entries)) = copy.pointer_mut(section) {
            entries.retain(|key, _| !keys::is_bookkeeping(key));
        }
    }
    copy
}
