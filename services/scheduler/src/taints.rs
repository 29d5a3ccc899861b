//! Keeps a Cluster's taints in line with its conditions, and says when a taint evicts.

use fleetwake_events::{Context, Decision, Guard, View, Write};
use fleetwake_schemas::{
    Cluster,
    condition::{self, READY, Truth},
    taint::{ConditionTest, NO_EXECUTE, NO_SCHEDULE, NOT_READY, Taint, Toleration, UNREACHABLE},
};
use jiff::Timestamp;

/// The taint that the cluster's `Ready` condition calls for.
pub fn automatic(cluster: &Cluster) -> Option<Taint> {
    let key = match condition::find(&cluster.status.conditions, READY).map(|ready| ready.status) {
        Some(Truth::True) => return None,
        Some(Truth::Unknown) => UNREACHABLE,
        Some(Truth::False) | None => NOT_READY,
    };
    Some(Taint { key: key.to_owned(), effect: NO_SCHEDULE.to_owned(), ..Taint::default() })
}

/// When the taint evicts a workload with these tolerations, if ever. A timed toleration waits for `timeAdded`.
pub fn eviction_time(taint: &Taint, tolerations: &[Toleration]) -> Option<Timestamp> {
    if taint.effect != NO_EXECUTE {
        return None;
    }
    match tolerations.iter().find(|toleration| toleration.tolerates(taint)) {
        None => Some(Timestamp::MIN),
        Some(toleration) => match toleration.toleration_seconds? {
            ..=0 => Some(Timestamp::MIN),
            seconds => Some(taint.time_added?.plus_seconds(seconds)),
        },
    }
}

pub fn tend(view: &View, ctx: &Context) -> Decision {
    let mut decision = Decision::default();
    let Some(cluster) = ctx.fleet.clusters.get(&view.key.name).filter(|found| !found.metadata.is_terminating()) else {
        return decision;
    };
    let is_same = |a: &Taint, b: &Taint| a.key == b.key && a.effect == b.effect;
    let mut taints = cluster.spec.taints.clone();
    let add = |taints: &mut Vec<Taint>, new: &Taint| {
        if !taints.iter().any(|taint| is_same(taint, new)) {
            // One that is taken off and put back within this decision keeps its place in time.
            let known = cluster.spec.taints.iter().find(|taint| is_same(taint, new)).cloned();
            taints.push(known.unwrap_or_else(|| Taint { time_added: Some(ctx.now.into()), ..new.clone() }));
        }
    };

    let mut policies: Vec<_> = ctx.fleet.taint_policies.values().filter(|p| !p.metadata.is_terminating()).collect();
    policies.retain(|policy| policy.spec.target_clusters.as_ref().is_none_or(|target| target.matches(cluster)));
    policies.sort_by_key(|policy| policy.metadata.creation_timestamp);
    for policy in policies.iter().map(|policy| &policy.spec) {
        if all_hold(&policy.add_on_conditions, cluster) {
            policy.taints.iter().for_each(|taint| add(&mut taints, taint));
        }
        if all_hold(&policy.remove_on_conditions, cluster) {
            taints.retain(|taint| !policy.taints.iter().any(|named| is_same(named, taint)));
        }
    }
    taints.retain(|taint| taint.effect != NO_SCHEDULE || ![NOT_READY, UNREACHABLE].contains(&taint.key.as_str()));
    automatic(cluster).iter().for_each(|taint| add(&mut taints, taint));
    for taint in taints.iter_mut().filter(|taint| taint.effect == NO_EXECUTE) {
        taint.time_added.get_or_insert(ctx.now.into());
    }

    let before = &cluster.spec.taints;
    let within = |some: &[Taint], all: &[Taint]| some.iter().all(|taint| all.contains(taint));
    if !within(&taints, before) || !within(before, &taints) {
        let names: Vec<_> = taints.iter().map(|taint| format!("{}:{}", taint.key, taint.effect)).collect();
        decision
            .note("TaintsUpdated", format!("its conditions and the taint policies call for [{}]", names.join(", ")));
        let mut after = Cluster::clone(cluster);
        after.spec.taints = taints;
        decision.write(Write::update(cluster.as_ref(), &after, Guard::Version, "update the taints"));
    }
    decision
}

/// An empty list never holds, and neither does a test of a condition that is absent.
fn all_hold(tests: &[ConditionTest], cluster: &Cluster) -> bool {
    let holds = |test: &ConditionTest| {
        condition::find(&cluster.status.conditions, &test.condition_type).is_some_and(|found| {
            let is_listed = test.status_values.contains(&format!("{:?}", found.status));
            test.operator == if is_listed { "In" } else { "NotIn" }
        })
    };
    !tests.is_empty() && tests.iter().all(holds)
}
