//! A Cluster's execution namespace, from join to unjoin.

use fleetwake_events::{Context, Decision, Live, Precondition, Target, View, Write};
use fleetwake_json::json;
use fleetwake_schemas::{
    Cluster, ReasonCode,
    json::Untyped,
    keys::{finalizer, label},
    kind, names,
};
use jiff::SignedDuration;

use crate::agent;

/// How often to read a namespace that is being deleted. No event enqueues the Cluster when the namespace is gone.
const POLL: SignedDuration = SignedDuration::from_secs(1);

/// The next step for a Cluster.
pub fn reconcile(view: &View, ctx: &Context) -> Decision {
    let mut decision = Decision::default();
    let Some(cluster) = ctx.fleet.clusters.get(&view.key.name) else { return decision };
    let (name, is_leaving) = (names::execution_namespace(&view.key.name), cluster.metadata.is_terminating());
    if !is_leaving {
        decision.write(Write::set_finalizer(cluster, finalizer::CLUSTER, true, "its Works must go before it does"));
    }
    match decision.read(view, Target::hub(kind::NAMESPACE, "", &name)) {
        Live::Absent if is_leaving => {
            decision.write(Write::set_finalizer(cluster, finalizer::CLUSTER, false, "its Works are gone"))
        }
        Live::Absent => decision.write(create_namespace(&name)),
        Live::Present(namespace) if namespace.is_terminating() => {
            let message = format!("waiting until namespace {name} and its Works are gone");
            decision.note(ReasonCode::NamespaceTerminating, message);
            decision.requeue_by(ctx.now.checked_add(POLL).unwrap_or(ctx.now));
        }
        Live::Present(namespace) if is_leaving => {
            decision.requeue_by(ctx.now.checked_add(POLL).unwrap_or(ctx.now));
            if let Live::Present(stored) = decision.read(view, Target::hub(kind::CLUSTER, "", &view.key.name))
                && stored.is_terminating()
                && (cluster.is_push() || agent::preserve_all(&mut decision, view, stored))
            {
                decision.write(Write::delete(namespace, Precondition::Uid, "the Cluster is being deleted"));
            }
        }
        Live::Present(_) | Live::Unread => {}
    }
    decision
}

/// Creates an execution namespace that a Work has found missing. Deleting it by hand does not enqueue its Cluster.
pub fn restore_namespace(decision: &mut Decision, view: &View, name: &str) {
    if decision.read(view, Target::hub(kind::NAMESPACE, "", name)) == Live::Absent {
        decision.write(create_namespace(name));
    }
}

fn create_namespace(name: &str) -> Write {
    let metadata = json!({"name": name, "labels": {label::SYSTEM: "true"}});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
    Write::create(&namespace, "the cluster needs a place for its Works")
}

/// Whether the Cluster is being deleted while its agent, the only one who could release its Works, is away.
pub fn is_deserted(cluster: &Cluster) -> bool {
    cluster.metadata.is_terminating() && !cluster.is_push() && !cluster.is_ready()
}

/// Lets the key's deleted Works in deserted clusters go, whoever wrote them.
pub fn release_stuck_works(decision: &mut Decision, view: &View, ctx: &Context) {
    for old in view.works.iter().filter(|work| work.metadata.is_terminating()) {
        let Some(cluster) = ctx.fleet.clusters.get(old.cluster()).filter(|cluster| !cluster.is_push()) else {
            continue;
        };
        decision.waiting = true;
        if is_deserted(cluster) {
            let why = "the Cluster is being deleted and its agent is away";
            decision.write(Write::set_finalizer(old, finalizer::WORK, false, why));
        }
    }
}
