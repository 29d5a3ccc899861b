//! The next step for one key.

use fleetwake_events::{Context, Decision, Live, Precondition, Target, View, Write, sync_status::HUB};
use fleetwake_json::json;
use fleetwake_schemas::{
    Binding, Meta, ReasonCode,
    json::Untyped,
    keys::{finalizer, label},
};

use crate::{
    binding::{self, Draft},
    choice::{self, Choice, Claim},
    claim::{self, PolicyName},
    creation, dependents, division, lazy, obstacle, pods, pruned,
    step::Step,
    template::Template,
    versions,
};

pub fn decide(view: &View, ctx: &Context) -> Decision {
    if let Some(add_on) = view.bindings.iter().find_map(|binding| binding.metadata.label(label::BINDING_MANAGED_BY)) {
        return Decision::because(ReasonCode::LeftToAddOn, format!("its binding is managed by {add_on}"));
    }
    let mut step = Step { view, ctx, decision: Decision::default() };
    // Each dependency notices by itself that a deleted parent has gone, so Karmada's finalizer for that can go.
    for binding in view.bindings.iter().filter(|binding| binding.metadata.is_terminating()) {
        let why = "release the deleted binding";
        step.decision.write(Write::set_finalizer(binding, finalizer::DEPENDENCIES, false, why));
    }
    if view.template.as_ref().is_none_or(Untyped::is_terminating) {
        view.bindings.iter().for_each(|binding| pruned::let_go(binding, &mut step));
    }
    let decision = &mut step.decision;
    match &view.template {
        None => view.bindings.iter().for_each(|binding| collect(binding, &mut step)),
        Some(object) if object.is_terminating() => decision.note(ReasonCode::Deleting, "the template is being deleted"),
        Some(object) if ctx.settings.skips(object) => {
            decision.note(ReasonCode::Skipped, "its kind or namespace is not propagated")
        }
        Some(object) => match object.label(label::CLAIMED_BY).filter(|by| !by.is_empty()) {
            Some(add_on) => decision.note(ReasonCode::LeftToAddOn, format!("the template is claimed by {add_on}")),
            None => {
                let Some(template) = Template::of(object, view, ctx, decision) else { return step.decision };
                remove_duplicates(view, decision);
                propagate(&template, &mut step);
            }
        },
    }
    step.decision
}

fn propagate(template: &Template, step: &mut Step) {
    let (view, ctx) = (step.view, step.ctx);
    let stored = view.binding().filter(|binding| !binding.metadata.is_terminating());

    // The binding remembers a claim that `kubectl replace` has wiped from the template.
    let recorded =
        PolicyName::recorded_on(&template.meta).or_else(|| PolicyName::recorded_on(&view.binding()?.metadata));
    let Some(choice) = choice::choose(template.object, recorded.as_ref(), step) else { return };
    let claim_write = write_claim(template, &choice, recorded.is_some());
    let mut draft = Draft::new(stored, choice, template, step);
    if let Some(write) = claim_write {
        step.decision.write(write);
        // With no binding to carry a condition, this is the one write that can carry an Event.
        if let (Some(obstacle), None) = (&draft.obstacle, stored) {
            obstacle.kube_event(template.object, &mut step.decision);
        }
        return;
    }

    let handover = if view.bindings.is_empty() {
        creation::take_handover(&mut draft, view, &mut step.decision)
    } else {
        Some(false)
    };
    let Some(was_needed) = handover else { return };
    if !versions::record(&mut draft.binding, template.object, view, ctx.fleet, &mut step.decision)
        || !dependents::attach(&mut draft, template.object, step)
    {
        return;
    }
    pods::record_users(&mut draft.binding, template.object, ctx.fleet);
    pods::record_shares(&mut draft.binding, template.object, ctx.fleet);
    match stored {
        Some(stored) => {
            let (obstacle, conflict) = (draft.obstacle.take(), draft.conflict.take());
            if binding::update(stored, draft, template, view, &mut step.decision) {
                let whole = division::condition(stored, template, ctx.fleet);
                obstacle::report(stored, obstacle.as_ref(), conflict, whole, step);
            }
        }
        // Only a binding removes the Works that no workload needs any more.
        None if !draft.is_wanted() && !was_needed => {}
        None if view.bindings.is_empty() => creation::create(draft, template, step),
        None => step.note(ReasonCode::AwaitingOldBinding, "a new binding is created once the deleted one is gone"),
    }
}

fn write_claim(template: &Template, choice: &Choice, was_claimed: bool) -> Option<Write> {
    let policy = match choice.claim {
        Claim::By(policy) => Some(policy),
        Claim::Nobody => None,
        Claim::Frozen => return None,
    };
    let mut meta = template.meta.clone();
    claim::record(&mut meta, policy);
    lazy::mark(&mut meta, template, policy, was_claimed);
    if meta == template.meta {
        return None;
    }
    let why = policy.map_or("end the claim".to_owned(), |policy| format!("claim for {}", PolicyName::of(policy)));
    let (api_version, kind) = (template.object.api_version(), template.object.kind());
    let object = |meta: &Meta| json!({"apiVersion": api_version, "kind": kind, "metadata": meta});
    Write::update(&object(&template.meta), &object(&meta), Precondition::Version, why)
}

/// Deletes the binding of a deleted template, as the garbage collector would a little later.
fn collect(binding: &Binding, step: &mut Step) {
    if binding.metadata.is_terminating() {
        return;
    }
    if binding.spec.resource.namespace != step.view.key.namespace {
        // Karmada attaches such dependencies. The template's absence from this namespace says nothing about them.
        let why = "the binding's object is outside its namespace, so it is left as it is";
        return step.note(ReasonCode::NoTemplate, why);
    }
    if !binding.metadata.owner_references.iter().any(|owner| owner.names(&step.view.key)) {
        let why = "the binding has no template and no owner, so it is left as it is";
        return step.note(ReasonCode::NoTemplate, why);
    }
    let target = step.view.template_target(&binding.spec.resource.api_version);
    if !step.ctx.sync_statuses.is_listed(HUB, &target.kind) {
        step.decision.waiting = true;
        return step.note(ReasonCode::AwaitingListing, format!("{} is not yet listed on the hub", target.kind));
    }
    match step.read(target) {
        Live::Unread => {}
        Live::Present(_) => step.look_again(),
        Live::Absent => {
            step.note(ReasonCode::NoTemplate, "the template was deleted");
            step.decision.write(Write::delete(binding, Precondition::Version, "its template was deleted"));
        }
    }
}

/// After a race for a name, keeps the binding that every service reads.
fn remove_duplicates(view: &View, decision: &mut Decision) {
    let mut living = view.bindings.iter().filter(|binding| !binding.metadata.is_terminating());
    let Some(kept) = living.next() else { return };
    for duplicate in living {
        if matches!(decision.read(view, Target::of_binding(kept)), Live::Present(live) if !live.is_terminating()) {
            let why = format!("{} binds the template", kept.metadata.name);
            decision.write(Write::delete(duplicate, Precondition::Version, why));
        }
    }
}
