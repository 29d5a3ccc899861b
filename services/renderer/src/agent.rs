//! Keeping the copies of a pull-mode cluster that leaves the fleet.
//!
//! Karmada's agent deletes the copy of every Work that goes, unless the Work has `preserveResourcesOnDeletion`.

use fleetwake_events::{Action, Context, Decision, Live, Precondition, Query, Target, View, Write};
use fleetwake_interpreter::lifecycle::{carries_data, holds_data};
use fleetwake_json::Value;
use fleetwake_schemas::{Meta, ReasonCode, Work, json::Untyped, keys::annotation, kind, names};
use serde::Deserialize;

/// The write that a leaving cluster's Work needs before it is deleted, if any.
///
/// Even if the cluster `deletes` its workloads as it leaves, data stays, and so do the Namespaces that may hold it.
pub fn preserve_from_agent(work: &Work, deletes: bool) -> Option<Write> {
    let mut preserved = work.clone();
    preserved.spec.preserve_resources_on_deletion |= must_stay(work, deletes);
    Write::update(work, &preserved, Precondition::Uid, "the cluster is leaving, and its agent must keep the copy")
}

/// Marks all Works of a leaving cluster, whoever wrote them. Says whether its execution namespace may now be deleted.
pub fn preserve_all(decision: &mut Decision, view: &View, cluster: &Value) -> bool {
    let namespace = names::execution_namespace(cluster.meta("name"));
    let listed = match decision.read(view, Target::hub(kind::WORK, &namespace, "").asking(Query::List)) {
        Live::Present(listed) => listed,
        Live::Unread => return false,
        Live::Absent => {
            let message = format!("the Cluster stays until the renderer may list the Works in {namespace}");
            decision.note(ReasonCode::Refused, message);
            return false;
        }
    };
    let unmarked = |work: &Value| preserve_from_agent(&Work::deserialize(work).ok()?, deletes(cluster));
    let mut is_done = true;
    for target in listed.items().iter().filter_map(unmarked).map(|write| write.target) {
        // Each is read by itself, because the answer to its write does not show in the list.
        let stored = decision.read(view, target);
        let write = stored.present().and_then(unmarked);
        is_done &= stored != Live::Unread && write.is_none();
        decision.write(write);
    }
    is_done
}

/// Holds back a key's writes that would cost a leaving cluster its copy. The scheduler moves workloads off such a
/// cluster at once, perhaps before this view shows it leaving, so the hub is asked.
pub fn protect_leaving_copies(decision: &mut Decision, view: &View, ctx: &Context) {
    let is_pull = |work: &&Work| ctx.fleet.clusters.get(work.cluster()).is_some_and(|cluster| !cluster.is_push());
    for work in view.works.iter().filter(is_pull) {
        let (target, is_preserved) = (Target::of_work(work), work.spec.preserve_resources_on_deletion);
        let endangers = |write: &Write| match &write.action {
            _ if write.target != target => false,
            Action::Delete(_) => !is_preserved,
            action => is_preserved && action.body()["spec"].get("preserveResourcesOnDeletion").is_some(),
        };
        if !decision.writes.iter().any(endangers) {
            continue;
        }
        let instead = match decision.read(view, Target::hub(kind::CLUSTER, "", work.cluster())) {
            Live::Unread => None,
            Live::Present(cluster) if cluster.is_terminating() && must_stay(work, deletes(cluster)) => {
                preserve_from_agent(work, deletes(cluster))
            }
            Live::Present(_) | Live::Absent => continue,
        };
        decision.writes.retain(|write| write.target != target);
        decision.write(instead);
    }
}

fn deletes(cluster: &Value) -> bool {
    let meta = Meta::of(cluster);
    meta.is_set(annotation::DELETE_WORKLOADS) && !meta.is_set(annotation::KEEP_WORKLOADS)
}

fn must_stay(work: &Work, deletes: bool) -> bool {
    let keeps_data = !work.metadata.is_set(annotation::DELETE_DATA);
    let manifests = &work.spec.workload.manifests;
    !deletes
        || manifests.iter().any(|manifest| kind::NAMESPACE.describes(manifest))
        || (keeps_data && (carries_data(work) || manifests.iter().any(holds_data)))
}
