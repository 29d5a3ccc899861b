//! Adds up the status of Works on bindings and templates.

mod abridging;
mod binding_status;
mod explanation;
mod picture;
mod run;
mod staging;

use fleetwake_events::{
    Affected, Change, Context, Decision, Fleet, Interest, KubeEvent, Pace, Precondition, Role, Service, Target, View,
    Write, redaction::outline,
};
use fleetwake_interpreter::{Error, Interpreter, Operation};
use fleetwake_json::Value;
use fleetwake_schemas::{
    Cluster, ReasonCode,
    json::{self, Untyped},
};

use picture::Picture;
use staging::Staging;

/// Writes each binding's `aggregatedStatus` and `FullyApplied` condition, and its template's status.
pub const SERVICE: Service = Service {
    name: "aggregator",
    reads: &[
        (Role::Template, Interest::LowPriority),
        (Role::Binding, Interest::LowPriority),
        (Role::Work, Interest::LowPriority),
    ],
    reads_secrets: false,
    reads_summaries: false,
    reads_capacity: false,
    per_cluster: false,
    decide,
    input_reconcilers: &[],
    affected,
};

fn decide(view: &View, ctx: &Context) -> Decision {
    let Some(binding) = view.binding().filter(|binding| !binding.metadata.is_terminating()) else {
        return Decision::default();
    };
    let mut decision = Decision::default();
    let (mut counted, mut summed) = (None, None);
    if let Some(template) = view.template.as_ref().filter(|template| !template.is_terminating()) {
        [counted, summed] = [Operation::Replicas, Operation::Aggregation].map(|operation| {
            Interpreter::new(ctx.fleet).template_for(operation, template, view, ctx.now, &mut decision)
        });
        if counted.is_none() || summed.is_none() {
            return decision;
        }
    }
    let picture = Picture::of(view, binding, counted, ctx.fleet);
    // Only waiting keys are enqueued when a lost cluster is back.
    decision.waiting = picture.copies.iter().any(|copy| copy.is_lost);
    decision.is_last = true;
    // The scheduler must learn that a Job has finished before its status shows that to anyone else.
    if let Some(write) =
        picture.template.and_then(|template| run::record(binding, template, picture.finished.as_ref()?))
    {
        decision.is_last = false;
        if run::is_confirmed(&mut decision, view, binding) {
            decision.write(write);
        }
    } else if picture.has_begun() || picture.needs_no_copy() {
        let is_urgent = !picture.has_begun() || picture.is_settled() || picture.has_new_failure();
        let pace = if is_urgent { Pace::Now } else { Pace::Soon };
        let updated = summed
            .zip(view.template.as_ref())
            .map_or(Ok(None), |(summed, it)| update_template(it, summed, &picture, ctx));
        let failure = updated.as_ref().err().map(|error| format!("the template's status stays as it is: {error}"));
        let of_binding = picture.has_begun().then(|| binding_status::update(&picture, failure.as_deref(), ctx.now));
        let writes = [of_binding.flatten(), updated.unwrap_or_default()];
        if failure.is_some() || !may_wait_for_stage(&picture, writes[1].is_some(), ctx) {
            decision.writes.extend(writes.into_iter().flatten().map(|write| write.paced(pace)));
        }
        if let Some((message, template)) = failure.zip(picture.template) {
            decision.note(ReasonCode::AggregationFailed, &message);
            // The Event is raised once for each change of the copies, rather than at every reconcile or restart.
            if !decision.writes.is_empty() {
                let (about, uid) = (Target::of(template), template.meta("uid").to_owned());
                decision.kube_events.push(KubeEvent { about, uid, reason: ReasonCode::AggregationFailed, message });
            }
        }
    }
    if ctx.explain || !decision.writes.is_empty() {
        explanation::tell(&mut decision, &picture, ctx.explain);
    }
    decision
}

/// Whether the statuses have only good news of a staged rollout, which the next cluster's answer will bring along.
fn may_wait_for_stage(picture: &Picture, changes_template: bool, ctx: &Context) -> bool {
    let Some(template) = picture.template else { return false };
    // Release tools must be told at once that a template is not finished, unless its generation says so.
    let is_behind =
        || template["status"]["observedGeneration"].as_i64().is_some_and(|seen| seen < template.generation());
    Staging::of(template, ctx).is_some_and(|staging| staging.awaits_answer())
        && (!changes_template || is_behind())
        && picture.is_as_well_as_shown()
}

/// `summed` is the template in its script's API version. The write does not go through that version, because the hub
/// would then prune the fields of the spec that only a newer one has.
fn update_template(template: &Value, summed: &Value, picture: &Picture, ctx: &Context) -> Result<Option<Write>, Error> {
    let (mut rollup, staging) = (picture.rollup(summed, ctx), Staging::of(template, ctx));
    // A run's status says whether it has ended, which no stage changes.
    staging.iter().filter(|_| picture.finished.is_none()).for_each(|staging| staging.hold_back(&mut rollup));
    let Some(mut status) = Interpreter::new(ctx.fleet).aggregate(rollup)? else { return Ok(None) };
    staging.iter().for_each(|staging| staging.report_failure(template, &mut status, ctx));
    let [before, after] = [template["status"].clone(), status].map(|status| {
        let mut object = outline(template);
        json::set(&mut object, &["status"], status);
        object
    });
    Ok(Write::update_status(&before, &after, Precondition::Uid, "add up the status of its copies"))
}

fn affected(change: &Change, _: &Fleet) -> Vec<Affected> {
    match change {
        Change::Cluster(edit) => match [&edit.old, &edit.new].map(|side| side.as_deref().is_some_and(Cluster::is_lost))
        {
            [false, true] => edit.new.iter().map(|it| Affected::Cluster(it.metadata.name.clone())).collect(),
            [true, false] => vec![Affected::Waiting],
            _ => Vec::new(),
        },
        Change::Rollout(edit) => edit.sides().flat_map(|rollout| rollout.keys()).map(Affected::Key).collect(),
        Change::Customization(edit) => {
            let matters = edit.changes(|it| {
                let scripts = &it.spec.customizations;
                (&it.spec.target, &scripts.status_aggregation, &scripts.replica_resource)
            });
            let mut keys = if matters { Affected::customized(edit) } else { Vec::new() };
            keys.dedup();
            keys
        }
        _ => Affected::reinterpreted(change),
    }
}
