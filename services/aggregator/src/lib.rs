//! Adds up the status of Works on bindings and templates.

mod binding_status;
mod explanation;
mod picture;
mod run;

use fleetwake_events::{
    Alert, Change, Context, Decision, Fleet, Guard, Interest, Pace, Role, Service, Target, View, Wake, Write,
    redaction::outline,
};
use fleetwake_interpreter::Interpreter;
use fleetwake_schemas::{
    Cluster, Kind,
    json::{self, Untyped},
};
use serde_json::Value;

use picture::Picture;

/// Writes each binding's `aggregatedStatus` and `FullyApplied` condition, and its template's status.
pub const SERVICE: Service = Service {
    name: "aggregator",
    reads: &[
        (Role::Template, Interest::Unhurried),
        (Role::Binding, Interest::Unhurried),
        (Role::Work, Interest::Unhurried),
    ],
    reads_secrets: false,
    reads_across_keys: false,
    per_cluster: false,
    decide,
    tends: &[],
    wake,
};

fn decide(view: &View, ctx: &Context) -> Decision {
    let Some(binding) = view.binding().filter(|binding| !binding.metadata.is_terminating()) else {
        return Decision::default();
    };
    let picture = Picture::of(view, binding, ctx.fleet);
    // Waiting is how this key alone hears that its lost cluster is back.
    let waiting = picture.copies.iter().any(|copy| copy.is_lost);
    let mut decision = Decision { waiting, is_last: true, ..Decision::default() };
    // Nobody may read that a Job is complete before the scheduler can.
    if let Some(write) =
        picture.template.and_then(|template| run::record(binding, template, picture.finished.as_ref()?))
    {
        decision.is_last = false;
        decision.write(write);
    } else if picture.has_begun() {
        let pace = if picture.is_settled() || picture.has_bad_news() { Pace::Now } else { Pace::Soon };
        decision.write(binding_status::update(&picture, ctx.now).map(|write| write.paced(pace)));
        if let Some(template) = picture.template {
            update_template(&mut decision, template, &picture, ctx, pace);
        }
    } else if let Some(template) = picture.template.filter(|_| picture.needs_no_copy()) {
        update_template(&mut decision, template, &picture, ctx, Pace::Now);
    }
    if ctx.explain || !decision.writes.is_empty() {
        explanation::tell(&mut decision, &picture, ctx.explain);
    }
    decision
}

fn update_template(decision: &mut Decision, template: &Value, picture: &Picture, ctx: &Context, pace: Pace) {
    match Interpreter::new(ctx.fleet).aggregate(picture.rollup(template, ctx)) {
        Ok(None) => {}
        Ok(Some(status)) => {
            let [before, after] = [template["status"].clone(), status].map(|status| {
                let mut object = outline(template);
                json::set(&mut object, &["status"], status);
                object
            });
            let write = Write::update_status(&before, &after, Guard::Uid, "add up the status of its copies");
            decision.write(write.map(|write| write.paced(pace)));
        }
        Err(error) => {
            const REASON: &str = "AggregationFailed";
            let message = format!("the template's status stays as it is: {error}");
            decision.note(REASON, &message);
            // Once for each change of the copies, rather than at every look or restart.
            if !decision.writes.is_empty() {
                let (about, uid) = (Target::of(template), template.meta("uid").to_owned());
                decision.alerts.push(Alert { about, uid, reason: REASON.to_owned(), message });
            }
        }
    }
}

fn wake(change: &Change, _: &Fleet) -> Vec<Wake> {
    match change {
        Change::Cluster(edit) => match [&edit.old, &edit.new].map(|side| side.as_deref().is_some_and(Cluster::is_lost))
        {
            [false, true] => vec![Wake::ALL],
            [true, false] => vec![Wake::Waiting],
            _ => Vec::new(),
        },
        Change::Customization(edit) => {
            let matters = edit.changes(|it| {
                let scripts = &it.spec.customizations;
                (&it.spec.target, &scripts.status_aggregation, &scripts.replica_resource)
            });
            let kinds = edit.sides().map(|it| Kind::new(&it.spec.target.api_version, &it.spec.target.kind));
            let mut keys: Vec<_> =
                kinds.filter(|_| matters).map(|kind| Wake::Kind { kind, namespace: String::new() }).collect();
            keys.dedup();
            keys
        }
        _ => Vec::new(),
    }
}
