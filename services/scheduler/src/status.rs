//! The scheduler's part of a binding's status.

use fleetwake_events::{Decision, Pace, Precondition, Write};
use fleetwake_schemas::{
    Binding, Condition, Meta, ReasonCode,
    binding::{BindingSpec, BindingStatus},
    condition::{self, SCHEDULED},
    protocol,
};

use crate::{memory::Scheduling, request::Request, spread};

/// Present, and false, only while the placement is not spread as its constraints ask.
const SPREAD: &str = "SpreadSatisfied";
/// Present, and false, only while a failover is held up or could not be carried out.
const FAILOVER: &str = "FailoverPossible";

/// The reason and message of a false condition.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub reason: ReasonCode,
    pub message: String,
}

/// The binding's identity alone. A patch is worked out from copies of it, so that the rest is never serialised.
pub fn outline(binding: &Binding) -> Binding {
    let Meta { name, namespace, uid, resource_version, .. } = &binding.metadata;
    let meta = Meta { uid: uid.clone(), resource_version: resource_version.clone(), ..Meta::named(namespace, name) };
    Binding::new(&binding.scope().kind, meta, BindingSpec::default())
}

/// Brings the status in line with a spec that needs no change.
pub fn report(
    decision: &mut Decision,
    request: &Request,
    last: &Scheduling,
    failure: Option<Problem>,
    failover: Option<Problem>,
) {
    let (binding, now) = (request.binding, request.ctx.now);
    let old = &binding.status;
    let before = BindingStatus {
        conditions: old.conditions.clone(),
        scheduler_observed_generation: old.scheduler_observed_generation,
        scheduler_observing_affinity_name: old.scheduler_observing_affinity_name.clone(),
        last_scheduled_time: old.last_scheduled_time,
        ..BindingStatus::default()
    };
    let mut after = before.clone();
    after.last_scheduled_time = last.at;
    after.scheduler_observing_affinity_name.clone_from(&last.affinity);

    let is_new = |kind: &str, problem: &Problem| {
        condition::find(&old.conditions, kind).is_none_or(|known| known.reason != problem.reason)
    };
    if let Some(problem) = &failure {
        let failed = Condition::new(SCHEDULED, false, problem.reason.clone(), &problem.message);
        if is_new(SCHEDULED, problem) {
            decision.warn(binding, ReasonCode::ScheduleBindingFailed, &failed.message);
        }
        decision.note(problem.reason.clone(), &failed.message);
        decision.waiting = true;
        condition::set(&mut after.conditions, failed.at_generation(binding.metadata.generation), now);
    } else {
        after.scheduler_observed_generation = binding.metadata.generation;
        if !condition::is_true(&old.conditions, SCHEDULED) {
            condition::set(&mut after.conditions, protocol::placed(), now);
        }
    }
    if let Some(problem) = failover.as_ref().filter(|problem| is_new(FAILOVER, problem)) {
        let blocked = Condition::new(FAILOVER, false, problem.reason.clone(), &problem.message);
        decision.warn(binding, blocked.reason, blocked.message);
    }
    let spread = if failure.is_none() { spread_problem(request) } else { None };
    for (kind, problem) in [(SPREAD, spread), (FAILOVER, failover)] {
        problem.iter().for_each(|problem| decision.note(problem.reason.clone(), &problem.message));
        let wanted = problem.map(|problem| Condition::new(kind, false, problem.reason, problem.message));
        condition::set_or_clear(&mut after.conditions, kind, wanted, now);
    }
    condition::note_ignored(&mut after.conditions, &ignored_fields(request), now);
    if after != before {
        // Karmada's aggregator does not tell of a placement, and a run must be known as placed before it can end.
        let is_left_to_aggregator = request.fails_over
            && last.run.is_none()
            && failure.is_none()
            && after.conditions.len() == 1
            && binding.has_unreported_first_placement();
        // Other services own entries of the same list.
        let (precondition, pace) = if after.conditions == before.conditions {
            (Precondition::Uid, Pace::Soon)
        } else {
            (Precondition::Version, if is_left_to_aggregator { Pace::WhenQuiet } else { Pace::Now })
        };
        let [before, after] = [before, after].map(|status| Binding { status, ..outline(binding) });
        let write = Write::update_status(&before, &after, precondition, "record how scheduling went");
        decision.write(write.map(|write| write.paced(pace)));
    }
}

/// Whether each field is set where Karmada would act on it.
fn ignored_fields(request: &Request) -> [(bool, &'static str); 3] {
    let (binding, spec, fleet) = (request.binding, &request.binding.spec, request.ctx.fleet);
    let mut clusters = spec.clusters.iter().filter_map(|target| fleet.clusters.get(&target.name));
    let goes_by_totals = (request.looks_at_capacity() || spec.is_placed_whole())
        && clusters.any(|cluster| fleet.capacities.of(cluster).measured.is_none());
    let needs = || spec.components.iter().flat_map(|it| &it.replica_requirements).chain(&spec.replica_requirements);
    let is_foreign = |namespace: &str| !namespace.is_empty() && namespace != binding.metadata.namespace;
    // Every binding names its own namespace there, which asks for nothing.
    let names_quota = needs().any(|needs| is_foreign(&needs.namespace) || !needs.priority_class_name.is_empty());
    let has_foreign_dependency = binding.dependencies().iter().any(|dependency| is_foreign(&dependency.namespace));
    let claim = "replicaRequirements.nodeClaim (on clusters whose nodes are not known)";
    let quota = "replicaRequirements.namespace and priorityClassName (on clusters whose quotas are not known)";
    [
        (goes_by_totals && needs().any(|needs| needs.node_claim.is_some()), claim),
        (goes_by_totals && names_quota, quota),
        (has_foreign_dependency, "dependencies in other namespaces (they are not propagated)"),
    ]
}

fn spread_problem(request: &Request) -> Option<Problem> {
    let (rules, replicas) = (&request.placement.spread_constraints, request.most_clusters());
    if rules.is_empty() || replicas == 0 {
        return None;
    }
    let holders = request.binding.spec.clusters.iter().filter(|target| target.replicas > 0 || replicas == usize::MAX);
    let clusters = holders.filter_map(|target| request.ctx.fleet.clusters.get(&target.name)).map(AsRef::as_ref);
    if let Some((rule, groups)) = spread::breach(request, clusters) {
        let rule = spread::describe(rule);
        let message = format!("the spread must be {rule}, but is {groups}; the next change or a rebalance corrects it");
        return Some(Problem { reason: ReasonCode::SpreadViolated, message });
    }
    let rule = rules.iter().find(|rule| spread::bounds(rule).0 > replicas)?;
    let message = format!("the spread must be {}, but there are only {replicas} replicas", spread::describe(rule));
    Some(Problem { reason: ReasonCode::FewerReplicasThanGroups, message })
}
