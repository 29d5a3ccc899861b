//! The Works of a binding.

use fleetwake_events::{Context, Decision, Precondition, Target, View, Write, redaction};
use fleetwake_interpreter::{Interpreter, Operation};
use fleetwake_json::Value;
use fleetwake_schemas::{
    Binding, ReasonCode, Reference, Work,
    binding::Hold,
    condition,
    json::{self, Untyped},
    keys::annotation,
    kind,
    rollout::STAGED,
};

use crate::{
    budgets::{BUDGET_RAISED, Budgets},
    completions, data,
    draft::{self, Draft},
    failure::{Failure, Failures},
    overrides::Overrides,
    readiness::{self, Edits},
    removal,
    revision::LAST_APPLIED,
    runs,
    staging::{self, Staging, Turn},
    versions::{self, Versions},
    work,
};

/// The next step for a key whose Works come from a binding.
pub fn decide(decision: &mut Decision, view: &View, ctx: &Context) {
    let binding = match view.binding() {
        None => return removal::without_binding(decision, view, ctx),
        Some(binding) if binding.metadata.is_terminating() => {
            return removal::with_binding(decision, view, ctx, binding);
        }
        Some(binding) => binding,
    };
    removal::release_bindings(decision, view);
    if !view.works.is_empty() {
        decision.write(Write::set_finalizer(binding, binding.scope().finalizer, true, "it has Works"));
    }
    let Some(template) = &view.template else {
        return decision.note(ReasonCode::TemplateMissing, "the template is not there, so the Works stay as they are");
    };
    if removal::of_idle_binding(decision, view, ctx, binding) {
        return;
    }
    let mut failures = Failures::default();
    if runs::is_in_doubt(decision, view, binding, template) {
        return;
    }
    if runs::end_earlier(decision, view, template) || removal::purge_first(decision, view, ctx, binding) {
        return;
    }
    let counted = Interpreter::new(ctx.fleet).template_for(Operation::Replicas, template, view, ctx.now, decision);
    let Some(counted) = counted else { return };
    let edits = readiness::edits(binding, template, counted, ctx);
    if edits == Edits::Wait {
        // The log may lack the policy's latest change, so the key also waits for that.
        decision.waiting = true;
        decision.note(ReasonCode::AwaitingDetector, "the binding has yet to catch up with the template");
    } else if !readiness::is_placement_final(binding, ctx.settings) {
        decision.waiting = true;
        decision.note(ReasonCode::AwaitingScheduler, "the scheduler has yet to place the binding's current spec");
    } else {
        let Some(staging) = Staging::of(decision, view, ctx) else { return };
        removal::unwanted(decision, view, ctx, binding);
        render(decision, &mut failures, view, ctx, (binding, template), edits, staging.as_ref());
        adopt_the_rest(decision, view, binding);
        failures.mention(data::DATA_KEPT, data::condition(view, binding));
        failures.mention(STAGED, staging::beyond_reach(decision, ctx, template));
        failures.report(decision, view, binding, ctx);
        decision.is_last = only_creates_works(decision, view, binding) && !failures.has_remarks(binding);
    }
}

/// Whether every cluster's Work has the manifest that the hub's template gives. It may ask for live reads.
pub fn is_rendered(decision: &mut Decision, view: &View, ctx: &Context, binding: &Binding, template: &Value) -> bool {
    let mut trial = Decision::default();
    render(&mut trial, &mut Failures::default(), view, ctx, (binding, template), Edits::Forward, None);
    decision.reads.extend(trial.reads);
    !trial.waiting && trial.writes.iter().all(|write| write.action.body()["spec"].get("workload").is_none())
}

/// Whether this is a first render in which nothing went wrong, now or earlier.
fn only_creates_works(decision: &Decision, view: &View, binding: &Binding) -> bool {
    view.works.is_empty()
        && !decision.waiting
        && decision.reads.is_empty()
        && decision.writes.iter().all(|write| write.target.kind == kind::WORK)
        && binding.metadata.has_finalizer(binding.scope().finalizer)
        && condition::find(&binding.status.conditions, condition::RENDERED).is_none()
}

fn render(
    decision: &mut Decision,
    failures: &mut Failures,
    view: &View,
    ctx: &Context,
    (binding, template): (&Binding, &Value),
    edits: Edits,
    staging: Option<&Staging>,
) {
    let (spec, overrides) = (&binding.spec, Overrides::of(template, ctx.fleet));
    let interpreter = spec.is_workload().then(|| Interpreter::new(ctx.fleet));
    let completions = completions::divide(view, spec, template);
    let budgets = Budgets::of(&view.key, binding, template);
    let raised = budgets.condition();
    raised.iter().filter(|_| ctx.explain).for_each(|raised| decision.note(ReasonCode::BudgetRaised, &raised.message));
    failures.mention(BUDGET_RAISED, raised);
    let (holds, carried) = (binding.holds(), binding.carried_replicas());
    let versions = Versions::new(view, ctx, binding, template);
    let rules = binding.applied_placement().map(|placement| placement.digest());
    let script_failed = |error| Failure::new(ReasonCode::InterpreterFailed, redaction::script_words(&error, template));
    let mut owners = binding.metadata.owner_references.iter();
    let is_predecessors = owners.any(|owner| owner.names(&view.key) && owner.uid != template.meta("uid"));
    let mut on_older_version = Vec::new();
    for target in spec.targets() {
        // A Work created now would be taken for the new template's own, and would outlast this binding for ever.
        if is_predecessors && view.work_in(&target.name).is_none() {
            let why = "the binding belongs to an earlier template; a new Work waits until it is adopted or replaced";
            decision.note_on(&target.name, ReasonCode::AwaitingDetector, why);
            continue;
        }
        let (share, hold) = (spec.running_share(target), holds.get(&target.name));
        if readiness::awaits_first_share(binding, template, view.work_in(&target.name), share, ctx) {
            decision.note_on(&target.name, ReasonCode::AwaitingScheduler, "the whole copy stays until it has a share");
            continue;
        }
        if ctx.explain && hold.is_some() {
            decision.note_on(&target.name, ReasonCode::HeldForDependent, "a workload that needs it is suspended here");
        }
        let turn = staging.map(|it| it.turn((decision, failures), (view, ctx), template, &target.name));
        let Some(turn) = turn.unwrap_or_else(|| Some(Turn::default())) else { continue };
        let older = turn.older.as_ref();
        let staged_overrides = turn.overrides.map(|policies| Overrides::of(older.unwrap_or(template), policies));
        let staged_numbers = older.map(|it| (completions::divide(view, spec, it), Budgets::of(&view.key, binding, it)));
        let overrides = staged_overrides.as_ref().unwrap_or(&overrides);
        let (completions, budgets) = staged_numbers.as_ref().map_or((&completions, &budgets), |it| (&it.0, &it.1));
        let source = match ctx.fleet.clusters.get(&target.name) {
            Some(cluster) => versions.for_copy(decision, cluster, overrides),
            None => Some(Ok(template)),
        };
        let Some(source) = source else { continue };
        if source.as_ref().is_ok_and(|source| versions::has_fewer_fields(source, template)) {
            on_older_version.push(target.name.as_str());
        }
        let mut is_held = false;
        let outcome = work::ensure(decision, view, ctx, &target.name, |cluster, old| {
            let mut object = in_version_of(source?, older)?.clone();
            if let Some(interpreter) = &interpreter {
                object = interpreter.revise_replicas(object, share).map_err(script_failed)?;
            }
            let completions = completions.get(target.name.as_str());
            if let Some(share) = completions {
                json::set(&mut object, &["spec", "completions"], *share);
            }
            budgets.apply(&mut object, &target.name);
            if Reference::of(&object) != view.key {
                return Err(Failure::new(ReasonCode::InterpreterFailed, "ReviseReplica changed the object's identity"));
            }
            let mut draft = Draft::new(object, overrides, cluster, old)?;
            budgets.keep_rolling(&mut draft.manifest);
            draft.bind(binding, &target.name, older.unwrap_or(template).generation());
            draft.spec.suspend_dispatching |= hold.is_some_and(|hold| is_held_for_dependent(*hold, old))
                || runs::would_repeat(view, binding, template, &target.name, completions.is_some());
            if spec.is_workload() {
                draft.annotate_work(annotation::SHARE, &share.to_string());
                draft.meta.annotate(annotation::INITIAL_REPLICAS, carried.get(&target.name).map(i32::to_string));
                rules.iter().for_each(|rules| draft.annotate_work(annotation::RULES, rules));
            }
            let held = old.filter(|old| turn.holds || (edits == Edits::Hold && !old.is_kept()));
            if let Some(running) = held.and_then(Work::manifest) {
                is_held = hold_back(&mut draft, running, interpreter.as_ref(), turn.holds).map_err(script_failed)?;
            }
            turn.mark(&mut draft, old, is_held, ctx);
            data::spare_claims(&mut draft, binding, old);
            Ok(draft)
        });
        let held = (is_held && edits == Edits::Hold)
            .then(|| Failure::new(ReasonCode::Unclaimed, "no policy claims the template, so its edits are held back"));
        if let Some(failure) = outcome.err().or(held) {
            failures.add(decision, &target.name, failure);
        }
    }
    if decision.reads.is_empty() {
        failures.mention(versions::FIELDS_DROPPED, versions::condition(&on_older_version, template));
    }
    for task in spec.draining().filter(|_| ctx.explain) {
        let message = "the Work keeps its replicas until the eviction ends";
        decision.note_on(&task.from_cluster, ReasonCode::Draining, message);
    }
}

/// The template of an older revision in place of the hub's. Only the hub converts between versions, and only its own.
fn in_version_of<'a>(source: &'a Value, older: Option<&'a Value>) -> Result<&'a Value, Failure> {
    let Some(older) = older.filter(|older| older.api_version() != source.api_version()) else {
        return Ok(older.unwrap_or(source));
    };
    let (stored, needed) = (older.api_version(), source.api_version());
    let message =
        format!("its revision is stored as {stored}, but the cluster gets {needed}, so the Work stays as it is");
    Err(Failure::new(ReasonCode::RolloutUnavailable, message))
}

/// Where another workload needs the dependency too, its first copy must still arrive.
fn is_held_for_dependent(hold: Hold, old: Option<&Work>) -> bool {
    hold == Hold::Everything || old.is_some_and(|old| condition::is_true(&old.status.conditions, condition::APPLIED))
}

/// Puts the running manifest, at the new replica count, in place of an edited one. Says whether there was an edit.
fn hold_back(
    draft: &mut Draft,
    running: &Value,
    interpreter: Option<&Interpreter>,
    is_staged: bool,
) -> Result<bool, fleetwake_interpreter::Error> {
    let mut kept = running.clone();
    data::retain_claims_like(&mut kept, &draft.manifest);
    if let Some(interpreter) = interpreter {
        let count = |manifest| interpreter.replicas(manifest).map(|replicas| replicas.map(|replicas| replicas.count));
        if let Some(new) = count(&draft.manifest)?
            && count(running)? != Some(new)
        {
            kept = interpreter.revise_replicas(kept, new)?;
        }
    }
    let no_edit =
        [annotation::TEMPLATE_GENERATION, annotation::TEMPLATE_UID, annotation::WORK_NAME, annotation::WORK_NAMESPACE];
    // Adding a rollout's label with `kubectl apply` changes this annotation, and nothing that runs.
    let no_edit: Vec<_> = no_edit.into_iter().chain(is_staged.then_some(LAST_APPLIED)).collect();
    let is_edited = !draft::are_alike(&kept, &draft.manifest, &no_edit);
    if is_edited {
        draft.manifest = kept;
    }
    Ok(is_edited)
}

/// Looks after the wanted Works that were not rendered, because they are draining or their render failed.
fn adopt_the_rest(decision: &mut Decision, view: &View, binding: &Binding) {
    let preserves = binding.spec.preserve_resources_on_deletion == Some(true);
    let is_behind =
        |old: &&Work| old.is_from_other_binding(binding) || old.spec.preserve_resources_on_deletion != preserves;
    for old in work::bound(view).filter(is_behind).filter(|old| binding.spec.wants(old.cluster())) {
        if !decision.writes.iter().any(|write| write.target == Target::of_work(old)) {
            let mut new = old.clone();
            work::follow_binding(&mut new, view, binding);
            decision.write(Write::update(old, &new, Precondition::Uid, "the Work follows its binding"));
        }
    }
}
