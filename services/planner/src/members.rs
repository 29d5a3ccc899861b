//! What a plan takes the members to do, so that it shows where a move or a rollout ends.
//!
//! Old copies, and the dependencies of old pods, go only once the new copies have reported. A plan has no members, so
//! a fake executor reports that all went well, and the real aggregator passes that on.

use fleetwake_events::{Context, Decision, Interest, Precondition, Role, Service, View, Write};
use fleetwake_interpreter::{Interpreter, lifecycle};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    Condition, ReasonCode, Work,
    binding::Health,
    condition::{self, APPLIED, FULLY_APPLIED},
    json::{self, Untyped},
    keys::finalizer,
    kind,
    work::ManifestStatus,
};

/// The services that report on a rendered Work, which other decisions wait for.
pub const SERVICES: [Service; 2] = [
    Service {
        name: "members",
        reads: &[(Role::Work, Interest::Content)],
        reads_secrets: false,
        reads_summaries: false,
        reads_capacity: false,
        per_cluster: false,
        decide: execute,
        input_reconcilers: &[],
        affected: |_, _| Vec::new(),
    },
    Service { decide: aggregate, ..fleetwake_aggregator::SERVICE },
];

fn execute(view: &View, ctx: &Context) -> Decision {
    let mut decision = Decision::default();
    for old in &view.works {
        let mut new = old.clone();
        if old.metadata.is_terminating() {
            new.metadata.set_finalizer(finalizer::WORK, false);
            decision.write(Write::update(old, &new, Precondition::Uid, "the copy is taken to be gone"));
        } else if let Some(manifest) = old.manifest().filter(|_| is_under_way(old)) {
            let applied = Condition::new(APPLIED, true, ReasonCode::Assumed, "").at_generation(old.metadata.generation);
            condition::set(&mut new.status.conditions, applied, ctx.now);
            new.status.manifest_statuses = vec![report(old, manifest, &Interpreter::new(ctx.fleet))];
            decision.write(Write::update_status(old, &new, Precondition::Uid, "the copy is taken to be ready"));
        }
    }
    decision
}

fn is_under_way(work: &Work) -> bool {
    let is_healthy = work.status.manifest_statuses.first().is_some_and(|it| it.health == Some(Health::Healthy));
    let is_done = is_healthy && lifecycle::has_no_old_pods(work);
    !is_done && !work.spec.suspend_dispatching && !work.is_placeholder()
}

fn report(work: &Work, manifest: &Value, interpreter: &Interpreter) -> ManifestStatus {
    let mut report = work.status.manifest_statuses.first().cloned().unwrap_or_default();
    report.health = Some(Health::Healthy);
    // Whether a Job has finished decides whether it may move, so what it has reported stands.
    if !lifecycle::runs_to_completion(manifest) {
        let mut copy = manifest.clone();
        let replicas = interpreter.replicas(manifest).ok().flatten().map_or(1, |replicas| replicas.count);
        json::set(&mut copy, &["metadata", "generation"], 1);
        json::set(&mut copy, &["status"], rolled_out(1, replicas.into()));
        report.status = interpreter.reflect_status(&copy).ok().flatten();
    }
    report
}

/// The status of a workload whose pods are all new and ready, in the fields of each kind that has them.
pub fn rolled_out(generation: i64, replicas: i64) -> Value {
    let counts = "replicas readyReplicas availableReplicas updatedReplicas currentReplicas desiredNumberScheduled \
                  currentNumberScheduled updatedNumberScheduled numberReady numberAvailable";
    let mut status = json!({"observedGeneration": generation});
    counts.split(' ').for_each(|count| json::set(&mut status, &[count], replicas));
    status
}

/// Runs the aggregator but leaves the template's status alone, since that also says whether a Job has finished.
fn aggregate(view: &View, ctx: &Context) -> Decision {
    let mut decision = (fleetwake_aggregator::SERVICE.decide)(view, ctx);
    decision.writes.retain(|write| write.target.identity() != view.key);
    decision
}

/// Takes what was only assumed out of a Work or binding, and puts back what the `stored` one reports.
pub fn restore_reports(object: &mut Value, stored: &Value) {
    let stored = if stored.meta("uid") == object.meta("uid") { &stored["status"] } else { &Value::Null };
    let mut status = json::remove(object, &["status"]).unwrap_or_default();
    if kind::WORK.describes(object) {
        status = stored.clone();
    } else if let Value::Object(fields) = &mut status {
        let is_report = |held: &&Value| held["type"] == FULLY_APPLIED;
        let planned = fields.remove("conditions").unwrap_or_default();
        let planned = planned.items().iter().filter(|held| !is_report(held));
        let conditions = planned.chain(stored["conditions"].items().iter().filter(is_report)).cloned().collect();
        fields.insert("conditions", conditions);
        fields.insert("aggregatedStatus", stored["aggregatedStatus"].items().into());
        fields.retain(|_, field| field.as_array().is_none_or(|items| !items.is_empty()));
    }
    if status.as_object().is_some_and(|fields| !fields.is_empty()) {
        json::set(object, &["status"], status);
    }
}
