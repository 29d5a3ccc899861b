//! Finishing the deletion of a Work: its copies are deleted, let go or kept, and then its finalizer is released.

use std::task::{Poll, ready};

use fleetwake_events::{Cascade, Precondition, Target, Write, address::is_foreign_work};
use fleetwake_interpreter::lifecycle::{copy_holds_data, holds_data};
use fleetwake_json::Value;
use fleetwake_schemas::{
    Cluster, ReasonCode, Reference, Work,
    json::{self, Untyped},
    keys::{self, annotation, finalizer, label},
    kind,
};
use serde::Deserialize;

use crate::{
    cascade, claims, contents,
    demand::{self, Demand},
    fields, manifest,
    outcome::Failure,
    placeholder, staleness,
    step::Step,
};

/// Decides the next step for a terminating Work.
pub fn decide(step: &mut Step, work: &Work) {
    if !work.metadata.has_finalizer(finalizer::WORK) || (step.view.is_replayed && step.confirm(work).is_pending()) {
        return;
    }
    if let Poll::Ready((code, why)) = settle(step, work) {
        step.write(Write::set_finalizer(work, finalizer::WORK, false, &why));
        step.note(code, why);
    }
}

/// Decides the next step for a copy whose Work has gone without a placeholder. A refused placeholder is retried.
pub fn decide_without_work(step: &mut Step, departed: &Work) {
    if let Poll::Ready((code, why)) = settle(step, departed) {
        step.note(code, why);
    }
}

/// Ready, with the reason, once the Work may go.
fn settle(step: &mut Step, work: &Work) -> Poll<(ReasonCode, String)> {
    // The log may not show yet that the Cluster is leaving, or that its workloads are to stay.
    let cluster = step.read(Target::hub(kind::CLUSTER, "", step.cluster));
    // The demand is asked for before the Cluster is awaited, so that the first reads go out together.
    let demand = demand::of(step, work);
    let abandon = |why: &str| Poll::Ready((ReasonCode::Abandoned, why.to_owned()));
    let Some(cluster) = ready!(cluster) else {
        return abandon("the Cluster is gone, so its copies stay where they are");
    };
    let cluster = Cluster::deserialize(cluster).ok().filter(Cluster::is_push);
    let is_leaving = cluster.as_ref().is_some_and(|cluster| cluster.metadata.is_terminating());
    let asks = |key| cluster.as_ref().is_some_and(|cluster| cluster.metadata.is_set(key));
    let keeps = is_leaving && asks(annotation::KEEP_WORKLOADS);
    if is_leaving && !keeps && !asks(annotation::DELETE_WORKLOADS) {
        return abandon("the Cluster is being deleted, and its copies stay as they are");
    } else if is_leaving && cluster.as_ref().is_some_and(Cluster::is_lost) {
        return abandon("the cluster is leaving and does not answer, so its copies stay");
    }
    let Some(cluster) = cluster.filter(|_| step.known_cluster().is_some()) else {
        step.decision.waiting = true;
        step.note(ReasonCode::UnknownCluster, format!("waiting for the log to show the Cluster {}", step.cluster));
        return Poll::Pending;
    };
    let demand = ready!(demand);
    let why = match demand {
        _ if is_leaving => "its cluster is leaving the fleet",
        Demand::Wanted(why) => {
            let stays = (ReasonCode::StillWanted, format!("the copy stays, because {why}"));
            return placeholder::ensure(step, work, false).map(|()| stays);
        }
        Demand::Moved(why) | Demand::Deleted(why, _) => why,
        Demand::Rerun => "its template was created again, to run again",
    };
    let preserves = work.spec.preserve_resources_on_deletion || keeps;
    let guards_data = !matches!(demand, Demand::Deleted(..)) && !work.metadata.is_set(annotation::DELETE_DATA);
    let may_be_kept = guards_data && !preserves && !is_leaving;
    if may_be_kept && work.manifest().is_some_and(holds_data) {
        return keep(step, work, why);
    }
    if cluster.is_lost() {
        step.decision.waiting = true;
        step.note(ReasonCode::ClusterLost, "waiting for the cluster to answer, to remove the copy");
        return Poll::Pending;
    }
    if let Some(manifest) = work.manifest().filter(|_| may_be_kept && matches!(demand, Demand::Moved(_)))
        && let Some(copy) = ready!(step.copy(manifest)).filter(|it| manifest::is_managed(it) && !it.is_terminating())
        && ready!(claims::go_with(step, copy))
    {
        // The label in the placeholder's manifest tells the other services what only the member has shown.
        let mut labelled = work.clone();
        json::set(&mut labelled.spec.workload.manifests[0], &["metadata", "labels", label::HOLDS_DATA], "true");
        return keep(step, &labelled, why);
    }
    let removal = Removal { work, demand, why, is_leaving, preserves, guards_data };
    let manifests = work.spec.workload.manifests.iter().filter(|manifest| manifest::has_identity(manifest));
    if manifests.filter(|manifest| removal.advance(step, manifest).is_pending()).count() > 0 {
        return Poll::Pending;
    }
    Poll::Ready((ReasonCode::Removed, format!("the member holds nothing more for this Work: {why}")))
}

/// Ready once a placeholder tracks the copy that stays for its data.
fn keep(step: &mut Step, work: &Work, why: &str) -> Poll<(ReasonCode, String)> {
    // A kept placeholder that is itself deleted gets no successor, or that would go on for ever.
    if !(work.is_placeholder() && work.is_kept()) {
        ready!(placeholder::ensure(step, work, true));
    }
    Poll::Ready((ReasonCode::Kept, format!("the copy stays for the data that it holds, although {why}")))
}

/// A Work whose copies the hub does not want any more.
struct Removal<'w> {
    work: &'w Work,
    demand: Demand,
    why: &'static str,
    is_leaving: bool,
    preserves: bool,
    guards_data: bool,
}

impl Removal<'_> {
    /// Ready once the member holds no copy of this manifest that the Work must remove or wait for.
    fn advance(&self, step: &mut Step, manifest: &Value) -> Poll<()> {
        let (work, why) = (self.work, self.why);
        // A new run's Work must not inherit the old run's copy. But a Work after a placeholder may be a restored one.
        let is_rerun = matches!(self.demand, Demand::Rerun) && !work.is_placeholder();
        if !is_rerun && ready!(step.is_held(&Reference::of(manifest), |other| !other.is_placeholder())) {
            return Poll::Ready(());
        }
        let Some(copy) = ready!(step.copy(manifest)).filter(|copy| manifest::is_managed(copy)) else {
            return Poll::Ready(());
        };
        // Another controller's Work may only describe an object, such as an EndpointSlice that inherited the label.
        let is_bystander = is_foreign_work(&step.view.key)
            && copy.annotation(annotation::WORK_NAME) != Some(work.metadata.name.as_str());
        if is_bystander || ready!(step.rival(work, copy)).is_some() {
            return Poll::Ready(());
        }
        let target = step.target_of(manifest);
        if staleness::is_newer(work, manifest, copy) {
            let message = format!("{target} stays: it was made from a later template than this Work");
            step.note(ReasonCode::NewerCopy, message);
            return Poll::Ready(());
        }
        if copy.is_terminating() {
            if !self.awaits(copy) {
                return Poll::Ready(());
            }
            step.note(ReasonCode::AwaitingRemoval, format!("waiting until {target} and its pods are gone"));
            step.keep_looking(work);
            return Poll::Pending;
        }
        let is_asked_for = self.is_leaving || self.has_lost_template(step);
        if !is_asked_for && ready!(demand::is_uninstalling(step)) {
            let message = format!("{target} stays as it is: one of Fleetwake's CRDs is being deleted");
            step.note(ReasonCode::Uninstalling, message);
            return Poll::Ready(());
        }
        if let Some(refusal) = step.view.refusals.get(&target) {
            if refusal.code == 404 {
                return Poll::Ready(());
            }
            step.note(ReasonCode::Refused, Failure::refused(&target, refusal).message);
        } else if let Some(reason) = ready!(self.reason_to_stay(step, copy)) {
            step.note(ReasonCode::Preserving, format!("{target} stays, no longer managed: {reason}"));
            let mut after = copy.clone();
            json::remove_keys(&mut after["metadata"], keys::is_bookkeeping);
            if contents::is_container(copy) && !fields::is_adopted(copy) {
                json::annotate(&mut after, annotation::RELEASED, "true");
            }
            let patch = Write::update(copy, &after, Precondition::Uid, "leave the copy to the member");
            step.write(patch.map(|patch| Write { target, ..patch }));
        } else {
            let cascade = ready!(self.cascade(step, copy));
            step.note(ReasonCode::Deleting, format!("{target} is deleted, because {why}"));
            step.write(Write { target, cascade, ..Write::delete(copy, Precondition::Uid, why) });
        }
        Poll::Pending
    }

    fn has_lost_template(&self, step: &Step) -> bool {
        matches!(self.demand, Demand::Deleted(..)) && !is_foreign_work(&step.view.key)
    }

    /// Why the copy stays on the member, unmanaged, instead of being deleted; `None` if it is to be deleted.
    fn reason_to_stay(&self, step: &mut Step, copy: &Value) -> Poll<Option<String>> {
        if self.preserves {
            Poll::Ready(Some(self.why.to_owned()))
        } else if self.guards_data
            && (copy_holds_data(copy, &copy["status"]) || (self.is_leaving && ready!(claims::go_with(step, copy))))
        {
            Poll::Ready(Some("it holds data, and its template exists".to_owned()))
        } else if contents::is_container(copy) {
            contents::reason_to_stay(step, self.work, copy, self.is_leaving || self.has_lost_template(step))
        } else {
            Poll::Ready(None)
        }
    }

    /// Whether the Work stays until the copy is gone, because something on the hub waits for that.
    fn awaits(&self, copy: &Value) -> bool {
        let is_awaited =
            matches!(self.demand, Demand::Moved(_) | Demand::Deleted(_, Cascade::Foreground) | Demand::Rerun);
        is_awaited && !self.is_leaving && !kind::NAMESPACE.describes(copy)
    }

    fn cascade(&self, step: &mut Step, copy: &Value) -> Poll<Cascade> {
        match self.demand {
            _ if self.is_leaving => Poll::Ready(Cascade::Background),
            _ if cascade::is_orphaned(self.work, copy) => cascade::choose(step, copy, Cascade::Orphan),
            Demand::Deleted(_, wanted) => cascade::choose(step, copy, wanted),
            Demand::Moved(_) => cascade::for_a_move(step, copy),
            Demand::Rerun | Demand::Wanted(_) => Poll::Ready(Cascade::Background),
        }
    }
}
