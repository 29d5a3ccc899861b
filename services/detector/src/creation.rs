//! Creating a binding, which takes up whatever already runs so that nothing moves.

use std::collections::BTreeMap;

use fleetwake_events::{Address, Context, Decision, Live, Target, View, Write};
use fleetwake_interpreter::Interpreter;
use fleetwake_json::Value;
use fleetwake_schemas::{
    Binding, Cluster, Kind, ReasonCode, Work,
    binding::{Dependent, Handover, TargetCluster},
    json::Untyped,
    keys::annotation,
    names,
};

use crate::{binding::Draft, division, step::Step, template::Template};

/// Puts into a blank draft what a deleted binding has left on its Works. Says whether any workload had the object.
///
/// `None` until the Works are read from the hub, since the log can show the binding's deletion before the handover.
pub fn take_handover(draft: &mut Draft, view: &View, decision: &mut Decision) -> Option<bool> {
    let (mut dependents, mut is_known) = (BTreeMap::<String, Vec<TargetCluster>>::new(), true);
    let spec = &mut draft.binding.spec;
    for work in view.works.iter().filter(|work| !work.metadata.is_terminating()) {
        let live = decision.read(view, Target::of_work(work));
        is_known &= live != Live::Unread;
        let Some(handover) = live.present().and_then(Handover::on) else { continue };
        let here = TargetCluster::new(work.cluster(), 0);
        handover.required_by.into_iter().for_each(|name| dependents.entry(name).or_default().push(here.clone()));
        if spec.placement.is_some() {
            spec.clusters = handover.unrendered;
        } else if work.spec.preserve_resources_on_deletion {
            spec.preserve_resources_on_deletion = Some(true);
        }
    }
    let namespace = &view.key.namespace;
    let entry = |(name, clusters)| Dependent { namespace: namespace.clone(), name, clusters, ..Dependent::default() };
    spec.required_by = dependents.into_iter().map(entry).collect();
    is_known.then_some(!spec.required_by.is_empty())
}

/// Creates the drafted binding, once it is known what runs where.
pub fn create(mut draft: Draft, template: &Template, step: &mut Step) {
    let view = step.view;
    let is_placed = draft.binding.spec.placement.is_some();
    let kind = Kind::of(template.object);
    let unsettled = step.ctx.sync_statuses.unsettled(step.ctx.fleet, &kind);
    if let Some(cluster) = unsettled.take_while(|_| is_placed).find(|cluster| is_followed(cluster)) {
        step.decision.waiting = true;
        let why = format!("it is not yet known which {} run there", kind.kind);
        return step.decision.note_on(&cluster.metadata.name, ReasonCode::AwaitingListing, why);
    }
    let had_binding = !view.works.is_empty() || !view.copies.is_empty();
    if had_binding && !template.is_confirmed(view, &mut step.decision) {
        return;
    }
    let Some(name) = free_name(&draft.binding.scope().kind, step) else { return };
    draft.adopt(template, view);
    draft.mark(template, &view.key);
    let has_remark =
        draft.obstacle.is_some() || division::condition(&draft.binding, template, step.ctx.fleet).is_some();
    step.decision.is_last = is_placed && !has_remark && step.decision.writes.is_empty();
    let mut binding = draft.binding;
    binding.metadata.name = name;
    binding.spec.resource.resource_version.clone_from(&template.meta.resource_version);
    if is_placed {
        let mut unrendered = std::mem::replace(&mut binding.spec.clusters, running(view, step.ctx));
        unrendered.retain(|target| binding.spec.clusters.iter().all(|running| running.name != target.name));
        if let Some(rules) = other_rules(view, &binding) {
            binding.metadata.annotations.insert(annotation::RULES.to_owned(), rules.to_owned());
        }
        for target in &binding.spec.clusters {
            let why = "the new binding starts from the copy that is there";
            step.decision.note_on(&target.name, ReasonCode::Resumed, why);
        }
        binding.spec.clusters.extend(unrendered);
    }
    let why = if is_placed { "a policy claims the template" } else { "a workload needs it" };
    step.decision.write(Write::create(&binding, why));
}

/// Whether a watcher can be expected to list the cluster's copies.
pub fn is_followed(cluster: &Cluster) -> bool {
    cluster.is_push() && cluster.spec.secret_ref.is_some() && !cluster.is_lost() && !cluster.metadata.is_terminating()
}

/// The first name that no other reference's binding is known to have.
fn free_name(kind: &Kind, step: &mut Step) -> Option<String> {
    let view = step.view;
    let names = names::binding_names(&view.key);
    for name in &names {
        let Live::Present(taken) = view.live(&Target::hub(kind.clone(), &view.key.namespace, name)) else {
            return Some(name.clone());
        };
        if Address::of(None, taken).is_some_and(|address| address.key == view.key) {
            // It is this key's own, and has not reached the log yet.
            step.look_again();
            return None;
        }
    }
    step.note(ReasonCode::NameTaken, format!("bindings of other objects are named {}", names.join(" and ")));
    step.look_again();
    None
}

/// The rules that the running shares came from, if they are not the binding's. The scheduler then sees an edit.
fn other_rules<'a>(view: &'a View, binding: &Binding) -> Option<&'a str> {
    let living = view.works.iter().filter(|work| is_in_use(work));
    let recorded: Vec<_> = living.filter_map(Work::rules).collect();
    let current = binding.spec.placement.as_ref().filter(|_| !recorded.is_empty())?.clone().with_defaults().digest();
    let other = recorded.iter().copied().find(|rules| *rules != current)?;
    // A Work that an edit did not change keeps the old rules, so a mix shows an unfinished edit only by its sum.
    let running: i64 = binding.spec.clusters.iter().map(|target| i64::from(target.replicas)).sum();
    (!recorded.contains(&current.as_str()) || running != i64::from(binding.spec.replicas)).then_some(other)
}

fn is_in_use(work: &Work) -> bool {
    !work.metadata.is_terminating() && !work.is_kept()
}

/// Where the template runs, going by each cluster's Work or else its copy.
fn running(view: &View, ctx: &Context) -> Vec<TargetCluster> {
    let count = |object: &Value| Some(Interpreter::new(ctx.fleet).replicas(object).ok()??.count);
    let mut shares = BTreeMap::new();
    for copy in view.copies.iter().filter(|copy| !copy.object.is_terminating()) {
        if view.work_in(&copy.cluster).is_none() {
            shares.insert(copy.cluster.as_str(), count(&copy.object));
        }
    }
    for work in view.works.iter().filter(|work| is_in_use(work)) {
        shares.insert(work.cluster(), work.share().or_else(|| count(work.manifest()?)));
    }
    shares.into_iter().map(|(name, share)| TargetCluster::new(name, share.unwrap_or_default().max(0))).collect()
}
