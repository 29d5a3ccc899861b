//! Whether the hub still wants the copy of a terminating Work, by live reads alone.

use std::task::{Poll, ready};

use fleetwake_events::{Cascade, Query, Target, address::is_foreign_work};
use fleetwake_interpreter::lifecycle::runs_to_completion;
use fleetwake_json::Value;
use fleetwake_schemas::{
    Binding, Kind, ReasonCode, Work,
    binding::Scope,
    json::Untyped,
    keys::{annotation, finalizer, label},
    kind, names,
};
use serde::Deserialize;

use crate::step::{Step, UNWATCHED_SECONDS};

/// How long a deletion waits for a new binding's placement. Keeping the copy at once could strand it.
const SCHEDULING_SECONDS: i64 = 5;

/// The kinds whose objects keep a copy wanted. Deleting one's CRD deletes them all, but must not delete the copies.
const REQUIRED_KINDS: [Kind; 7] = [
    kind::CLUSTER,
    kind::PROPAGATION_POLICY,
    kind::CLUSTER_PROPAGATION_POLICY,
    kind::CUSTOMIZATION,
    kind::RESOURCE_BINDING,
    kind::CLUSTER_RESOURCE_BINDING,
    kind::WORK,
];

/// The verdict on a copy, and the reason for it.
pub enum Demand {
    Wanted(&'static str),
    /// The template exists, but not for this cluster.
    Moved(&'static str),
    /// The template is gone, or is going in this way.
    Deleted(&'static str, Cascade),
    /// The template of a Job or a run-once Pod was deleted and created again, so it must run again.
    Rerun,
}

/// Decides from live reads of the template and its binding whether the copy is still wanted.
pub fn of(step: &mut Step, work: &Work) -> Poll<Demand> {
    let key = &step.view.key;
    let Some(manifest) = work.manifest().filter(|_| !is_foreign_work(key)) else {
        return Poll::Ready(Demand::Deleted("its Work was deleted", Cascade::Background));
    };
    let template = ready!(step.read(step.view.template_target(manifest.api_version())));
    let Some(template) = template.filter(|template| !template.is_terminating()) else {
        let finalizers = template.map(|it| it["metadata"]["finalizers"].items()).unwrap_or_default();
        let cascades = [(finalizer::FOREGROUND, Cascade::Foreground), ("orphan", Cascade::Orphan)];
        let cascade =
            cascades.into_iter().find_map(|(name, cascade)| finalizers.contains(&name.into()).then_some(cascade));
        return Poll::Ready(Demand::Deleted("its template was deleted", cascade.unwrap_or(Cascade::Background)));
    };
    if work.metadata.is_set(annotation::WITHDRAWN) {
        return Poll::Ready(Demand::Moved("the cluster has returned to a revision that lacks it"));
    }
    // After a restore the renderer updates a Work. It deletes one only for a new run.
    if runs_to_completion(manifest)
        && manifest.annotation(annotation::TEMPLATE_UID).is_some_and(|uid| uid != template.meta("uid"))
    {
        return Poll::Ready(Demand::Rerun);
    }
    if key.is_namespace() && step.ctx.settings.propagates_namespace(template) {
        return Poll::Ready(Demand::Wanted("its Namespace goes to every cluster"));
    }
    let is_claimed = [label::POLICY_ID, label::CLUSTER_POLICY_ID].iter().any(|id| template.label(id).is_some());
    Poll::Ready(match ready!(binding(step, work)) {
        Some(binding) if binding.spec.wants(step.cluster) => Demand::Wanted("its binding still names this cluster"),
        Some(binding) if binding.has_scheduling_result() => Demand::Moved("its binding no longer names this cluster"),
        Some(_) => {
            let since = work.metadata.deletion_timestamp.unwrap_or_default();
            if step.ctx.now < since.plus_seconds(SCHEDULING_SECONDS) {
                step.note(ReasonCode::AwaitingPlacement, "waiting for the new binding to say whether the copy stays");
                step.look_again_in(1);
                return Poll::Pending;
            }
            Demand::Wanted("its binding has not been scheduled yet")
        }
        None if is_claimed => Demand::Wanted("a policy still claims its template"),
        None => Demand::Moved("nothing propagates its template any more"),
    })
}

/// Whether Fleetwake is being uninstalled from the hub, in whole or in part.
pub fn is_uninstalling(step: &mut Step) -> Poll<bool> {
    let answers = REQUIRED_KINDS.map(|kind| step.read(Target::hub(kind, "", "").asking(Query::Uninstalling)));
    for answer in answers {
        match ready!(answer).and_then(Value::as_bool) {
            Some(false) => {}
            Some(true) => return Poll::Ready(true),
            None => {
                let message = "the hub refuses to show Fleetwake's CRDs, so the copy is not deleted yet";
                step.note(ReasonCode::Refused, message);
                step.look_again_in(UNWATCHED_SECONDS);
                return Poll::Pending;
            }
        }
    }
    Poll::Ready(false)
}

/// The key's binding, unless it is absent or being deleted. After a restore it may have another of its names.
fn binding(step: &mut Step, work: &Work) -> Poll<Option<Binding>> {
    let key = &step.view.key;
    let scope = Scope::of(&key.namespace);
    let recorded = work.metadata.annotation(scope.name_annotation).filter(|name| names::is_object_name(name));
    for name in recorded.map(str::to_owned).into_iter().chain(names::binding_names(key)) {
        let found = ready!(step.read(Target::hub(scope.kind.clone(), &key.namespace, &name)));
        let found = found.and_then(|binding| Binding::deserialize(binding).ok());
        if let Some(binding) = found.filter(|binding| binding.reference() == *key && !binding.metadata.is_terminating())
        {
            return Poll::Ready(Some(binding));
        }
    }
    Poll::Ready(None)
}
