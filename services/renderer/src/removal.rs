//! When Works are deleted. A view can lag, so a live read confirms every reason.

use fleetwake_events::{Address, Context, Decision, Live, Precondition, Target, View, Write};
use fleetwake_interpreter::lifecycle::{holds_data, runs_to_completion};
use fleetwake_json::Value;
use fleetwake_schemas::{
    Binding, Meta, ReasonCode, Time, Work,
    binding::{Handover, Scope, TargetCluster},
    json::{Untyped, to_json},
    keys::{annotation, finalizer, label},
    kind, names,
    policy::{self, PurgeMode},
    protocol::Scheduled,
};
use serde::Deserialize;

use crate::{data, readiness, runs, staging, work};

/// How long a restore may take to bring back the rest of a key's objects.
const RESTORE_SECONDS: i64 = 600;
/// Even with the longest names, this many fit in a Work's annotations beside the records of its overrides.
const MAX_DEPENDENTS: usize = 400;

/// Deletes the Works in clusters that were evicted `Directly`. Says whether any is left, which holds up all others.
pub fn purge_first(decision: &mut Decision, view: &View, ctx: &Context, binding: &Binding) -> bool {
    let purged = view.works.iter().filter(|work| is_purged(binding, work.cluster()) && !data::has_stopped(work));
    let purged: Vec<_> = purged.collect();
    for work in &purged {
        let message = "no other Work is written until this evicted one is gone";
        decision.note_on(work.cluster(), ReasonCode::Purging, message);
        if work.is_kept() {
            // A change of a Work's status does not enqueue the key for the renderer, so it polls.
            decision.requeue_by(Time(ctx.now).plus_seconds(1));
        } else if !work.metadata.is_terminating() {
            leave_if_unwanted(decision, view, ctx, binding, work);
        }
    }
    !purged.is_empty()
}

/// Deletes the Works in clusters that the binding has left, or keeps those that hold data.
pub fn unwanted(decision: &mut Decision, view: &View, ctx: &Context, binding: &Binding) {
    for work in work::bound(view).filter(|work| !binding.spec.wants(work.cluster())) {
        if work.is_kept() && data::must_stay(work, view, binding) {
            data::keep(decision, view, binding, work);
            continue;
        }
        // The new binding of a dependency learns of its dependents one by one.
        let predates =
            work::is_untouched(work) && work.metadata.creation_timestamp < binding.metadata.creation_timestamp;
        let is_filling_up = binding.spec.placement.is_none()
            && (predates || work.is_from_other_binding(binding))
            && !has_waited(decision, binding.metadata.creation_timestamp, ctx);
        if has_left(binding, work.cluster(), ctx) && !is_filling_up {
            leave_if_unwanted(decision, view, ctx, binding, work);
        } else {
            decision.waiting = true;
            decision.note_on(work.cluster(), ReasonCode::WorkKept, "the binding's placement is not yet complete");
        }
    }
}

/// Deletes the binding of a dependency that nothing needs and that has no Work left. Says whether it is one.
pub fn of_idle_binding(decision: &mut Decision, view: &View, ctx: &Context, binding: &Binding) -> bool {
    let (meta, spec) = (&binding.metadata, &binding.spec);
    let is_idle = spec.placement.is_none() && spec.required_by.is_empty() && spec.clusters.is_empty();
    if !is_idle || !view.works.is_empty() || meta.label(label::BINDING_MANAGED_BY).is_some() {
        return false;
    }
    // Nothing would remove a Work that the view has yet to show.
    let (name, mut may_have_work) = (names::work_names(&view.key).remove(0), false);
    for namespace in ctx.fleet.clusters.keys().map(|cluster| names::execution_namespace(cluster)) {
        let stored = decision.read(view, Target::hub(kind::WORK, &namespace, &name));
        may_have_work |= stored.may_be(|work| Address::of(None, work).is_some_and(|it| it.key == view.key));
    }
    if !may_have_work {
        decision.note(ReasonCode::BindingDeleted, "no policy places it, and no workload needs it");
        decision.write(Write::delete(binding, Precondition::Version, "nothing needs the object any more"));
    }
    true
}

/// Deals with the Works of a binding that is being deleted, and then lets it go.
pub fn with_binding(decision: &mut Decision, view: &View, ctx: &Context, binding: &Binding) {
    if !view.works.iter().any(work::is_bound) {
        return release_bindings(decision, view);
    }
    let target = view.template_target(&binding.spec.resource.api_version);
    let Some(template) = decision.read(view, target).known() else { return };
    let (written, mut is_used) = (decision.writes.len(), false);
    match template.filter(|template| !template.is_terminating()) {
        Some(template) => outlive_or_follow(decision, view, ctx, binding, template),
        None => {
            let is_ours = |work: &&Work| {
                work::has_seen_template(work)
                    || view.bindings.iter().any(|binding| !work.is_from_other_binding(binding))
            };
            // The detector goes on listing the clusters in which an older copy of a workload uses the object.
            let needed = || binding.spec.required_by.iter().flat_map(|dependent| &dependent.clusters);
            let is_undecided = binding.metadata.annotation(annotation::USED_BY).is_some();
            let is_add_ons = binding.metadata.label(label::BINDING_MANAGED_BY).is_some();
            for work in work::bound(view).filter(is_ours) {
                if !is_add_ons && (is_undecided || needed().any(|target| target.name == work.cluster())) {
                    let message = "a workload may still use the deleted object here";
                    decision.note_on(work.cluster(), ReasonCode::WorkKept, message);
                    is_used = true;
                } else if staging::spares(decision, view, ctx, work) {
                    is_used = true;
                } else {
                    work::delete(decision, work, "the template was deleted");
                }
            }
        }
    }
    if is_used || decision.writes.len() > written {
        return;
    }
    // The garbage collector keeps the template for as long as this binding exists.
    let is_awaited = template.is_some_and(|it| Meta::of(it).has_finalizer(finalizer::FOREGROUND));
    let going: Vec<_> = view.works.iter().filter(|work| is_awaited && work.metadata.is_terminating()).collect();
    for work in &going {
        let message = "the template's foreground deletion waits for the copy";
        decision.note_on(work.cluster(), ReasonCode::WorkTerminating, message);
    }
    if going.is_empty() {
        if work::bound(view).next().is_some() {
            decision.note(ReasonCode::WorkKept, "the binding goes, and its Works wait for the next one");
        }
        release_bindings(decision, view);
    }
}

/// Deals with the Works of a deleted binding whose template lives.
fn outlive_or_follow(decision: &mut Decision, view: &View, ctx: &Context, binding: &Binding, template: &Value) {
    let is_dismissed = is_owned_by(binding, template)
        && binding.spec.required_by.is_empty()
        // Deleting a namespace deletes the policy and binding of a protected template, whose copies must stay.
        && template.label(label::DELETION_PROTECTED) != Some("Always")
        && policy::claimant(&Meta::of(template)).is_none()
        && !is_selected(template, ctx);
    for work in work::bound(view) {
        if runs::is_of_earlier_run(work, view, template) {
            work::delete(decision, work, runs::CREATED_AGAIN);
        } else if !is_dismissed {
            decision.write(mark_as_outliving(work, handed_over(work, view, binding, template), template));
        } else if data::must_stay(work, view, binding) {
            decision.write(mark_as_outliving(work, data::kept(work), template));
        } else if data::permit_removal(decision, work, binding) {
            work::delete(decision, work, "the binding was deleted and nothing claims the template");
        }
    }
}

/// Lets the bindings go that are being deleted.
pub fn release_bindings(decision: &mut Decision, view: &View) {
    for binding in view.bindings.iter().filter(|binding| binding.metadata.is_terminating()) {
        decision.write(Write::set_finalizer(binding, binding.scope().finalizer, false, "its Works are dealt with"));
    }
}

/// Deletes Works whose template is gone, or was replaced by one that nothing claims, once a restore has had its time.
pub fn without_binding(decision: &mut Decision, view: &View, ctx: &Context) {
    let Some(known) = view.template.as_ref().or_else(|| work::bound(view).find_map(Work::manifest)) else { return };
    let seems_deleted = view.template.as_ref().is_none_or(Untyped::is_terminating);
    let is_due = |work: &&Work| {
        (seems_deleted && work::has_seen_template(work)) || has_waited(decision, work.metadata.creation_timestamp, ctx)
    };
    let due: Vec<_> = work::bound(view).filter(is_due).collect();
    if work::bound(view).next().is_some() {
        decision.note(ReasonCode::Unbound, "the Works have no binding; they go if no template or policy takes them up");
    }
    for work in work::bound(view).filter(|work| work.is_kept() && ctx.explain) {
        decision.note_on(work.cluster(), ReasonCode::DataKept, data::why(work));
    }
    if due.is_empty() {
        return;
    }
    let template = decision.read(view, view.template_target(known.api_version()));
    if may_have_binding(decision, view) {
        return;
    }
    match template {
        Live::Unread => {}
        Live::Present(template) if !template.is_terminating() => {
            // Nothing may be watching a kind that has neither policy nor binding.
            decision.requeue_by(Time(ctx.now).plus_seconds(RESTORE_SECONDS));
            let born = Meta::of(template).creation_timestamp;
            // A Work that is younger than the template is its own, or came from a backup. The UID in the manifest does
            // not tell: the old binding may have rendered the new template before it went.
            let is_left_over = |work: &&Work| {
                work.is_placeholder() || work.metadata.creation_timestamp.is_some_and(|made| Some(made) < born)
            };
            if !is_selected(template, ctx) && has_waited(decision, born, ctx) {
                for work in due.into_iter().filter(is_left_over) {
                    if work.manifest().is_some_and(holds_data) {
                        decision.write(mark_as_outliving(work, data::kept(work), template));
                    } else {
                        work::delete(decision, work, "the template was replaced by one that nothing claims");
                    }
                }
            }
        }
        _ => {
            for work in due {
                if !staging::spares(decision, view, ctx, work) {
                    work::delete(decision, work, "neither template nor binding exists");
                }
            }
        }
    }
}

/// Whether the time for a restore has passed since this moment. If not, the key is enqueued when it has.
pub fn has_waited(decision: &mut Decision, since: Option<Time>, ctx: &Context) -> bool {
    since.is_some_and(|since| !decision.waits_until(since.plus_seconds(RESTORE_SECONDS), ctx.now))
}

/// The Work with what the next binding must know of this one.
fn handed_over(work: &Work, view: &View, binding: &Binding, template: &Value) -> Work {
    let here = binding.spec.required_by.iter().filter(|it| it.clusters.iter().any(|it| it.name == work.cluster()));
    let handover = Handover {
        required_by: here.map(|dependent| dependent.name.clone()).take(MAX_DEPENDENTS).collect(),
        unrendered: runs::unrendered(view, binding, template),
        ..Handover::default()
    };
    let mut new = work.clone();
    let text = (handover != Handover::default()).then(|| to_json(&handover).to_string());
    new.metadata.annotate(annotation::HANDOVER, text);
    if !runs_to_completion(template) && has_unrendered_move(view, binding) {
        // The next binding starts from the Works' shares, and divides them anew only if they came from other rules.
        new.metadata.annotate(annotation::RULES, Some("superseded"));
    }
    new
}

/// Whether the Works have all the replicas, but not in the clusters to which the binding has last given them.
fn has_unrendered_move(view: &View, binding: &Binding) -> bool {
    let share = |work: &Work| work.share().filter(|_| !work.is_kept()).map_or(0, i64::from);
    let is_short = |target: &TargetCluster| view.work_in(&target.name).map_or(0, share) < target.replicas.into();
    binding.spec.is_divided()
        && work::bound(view).map(share).sum::<i64>() == i64::from(binding.spec.replicas)
        && binding.spec.clusters.iter().any(is_short)
}

/// Marks a Work that outlives its binding. The template may go next, as it does when a namespace is emptied.
fn mark_as_outliving(old: &Work, mut new: Work, template: &Value) -> Option<Write> {
    work::attribute(&mut new, template);
    new.metadata.annotations.insert(annotation::WORK_UID.to_owned(), old.metadata.uid.clone());
    // An older version of the Work may not show that it is of an earlier run.
    let precondition = if runs_to_completion(template) { Precondition::Version } else { Precondition::Uid };
    Write::update(old, &new, precondition, "the Work outlives its binding")
}

fn leave_if_unwanted(decision: &mut Decision, view: &View, ctx: &Context, binding: &Binding, work: &Work) {
    if let Live::Present(stored) = decision.read(view, Target::of_binding(binding))
        && let Ok(live) = Binding::deserialize(stored)
        && live.metadata.uid == binding.metadata.uid
        && has_left(&live, work.cluster(), ctx)
    {
        if data::must_stay(work, view, &live) {
            data::keep(decision, view, binding, work);
        } else if data::permit_removal(decision, work, &live) {
            work::delete(decision, work, "the binding no longer includes the cluster");
        }
    }
}

fn is_purged(binding: &Binding, cluster: &str) -> bool {
    let mut tasks = binding.spec.graceful_eviction_tasks.iter();
    tasks.any(|task| task.from_cluster == cluster && task.purge_mode == Some(PurgeMode::Directly))
        && !binding.spec.wants(cluster)
}

/// Whether the binding leaves the cluster out on purpose. One that was never placed, or found no place, proves nothing.
fn has_left(binding: &Binding, cluster: &str, ctx: &Context) -> bool {
    let spec = &binding.spec;
    let is_placed = spec.placement.is_none() || !spec.clusters.is_empty() || binding.scheduled() == Scheduled::Current;
    is_purged(binding, cluster)
        || (!spec.wants(cluster) && is_placed && readiness::is_placement_final(binding, ctx.settings))
}

fn is_owned_by(binding: &Binding, template: &Value) -> bool {
    match &binding.metadata.owner_references[..] {
        [] => binding.spec.resource.uid == template.meta("uid"),
        owners => owners.iter().any(|owner| owner.uid == template.meta("uid")),
    }
}

/// Whether a policy matches the template, so that a binding is only a matter of time.
pub fn is_selected(template: &Value, ctx: &Context) -> bool {
    let scopes = ["", template.meta("namespace")].into_iter();
    let mut candidates = scopes.flat_map(|namespace| ctx.fleet.policies.candidates(namespace, template));
    candidates.any(|policy| !policy.metadata.is_terminating() && policy.specificity(template).is_some())
}

/// Whether the hub has a binding for the key, or has yet to be asked.
fn may_have_binding(decision: &mut Decision, view: &View) -> bool {
    let namespace = &view.key.namespace;
    let mut may_have = false;
    for name in names::binding_names(&view.key) {
        let stored = decision.read(view, Target::hub(Scope::of(namespace).kind, namespace, &name));
        may_have |= stored.may_be(|it| Binding::deserialize(it).ok().is_none_or(|live| live.reference() == view.key));
    }
    may_have
}
