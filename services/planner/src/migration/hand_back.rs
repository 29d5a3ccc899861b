//! What Karmada would do differently on a fleet that Fleetwake runs. At its start it decides everything again.

use fleetwake_json::Value;
use fleetwake_schemas::{
    Binding, Cluster, PropagationPolicy, ReasonCode, Reference, Work,
    condition::RENDERED,
    json::Untyped,
    keys::label,
    kind, names,
    placement::SpreadField,
    policy::Preemption,
    rollout::{Phase, StagedRollout},
};

use super::{
    BINDINGS, Finding, POLICIES, Survey, WORKS, kinds, placements,
    rehearsal::{self, Rehearsal},
    safeguards, take_over,
};
use crate::{
    outcome::{key_title, policy_title},
    text::some_of,
};

pub fn findings(survey: &Survey, rehearsal: &Rehearsal) -> Vec<Finding> {
    let mut found: Vec<_> = rehearsal::unread_members(survey).collect();
    found.extend(own_crds(survey));
    found.extend(super::extensions::findings(survey));
    found.extend(take_over::invalid_policies(survey));
    found.extend(survey.all(POLICIES).flat_map(|policy| of_policy(&policy)));
    let clusters: Vec<Cluster> = survey.all(&[kind::CLUSTER]).collect();
    for binding in survey.all::<Binding>(BINDINGS).filter(|binding| !binding.metadata.is_terminating()) {
        let key = binding.reference();
        if binding.metadata.label(label::REFERENCE).is_some() {
            found.extend(hashed_name(&key, &binding.metadata.name, &names::binding_names(&key)));
        }
        found.extend(placements::findings(&binding, &clusters));
    }
    found.extend(kinds::findings(rehearsal));
    let works = survey.all::<Work>(WORKS).filter(|work| !work.metadata.is_terminating());
    found.extend(works.flat_map(|work| of_work(&work)));
    found.extend(safeguards::findings(rehearsal));
    found.extend(held_back(rehearsal));
    found.extend(survey.all(&[kind::STAGED_ROLLOUT]).filter_map(|rollout| unfinished(&rollout)));
    found
}

/// An edit that the rollout has not seen yet shows among the rehearsal's writes.
fn unfinished(StagedRollout { metadata, status, .. }: &StagedRollout) -> Option<Finding> {
    let is_stable = status.revision == status.stable_revision && status.collecting.is_none();
    let is_over =
        is_stable && status.clusters.is_empty() && status.behind.is_empty() && status.phase != Some(Phase::Halted);
    let message = format!("Karmada would send the hub's content to every cluster at once: {}", status.message());
    let title = format!("StagedRollout {}/{}", metadata.namespace, metadata.name);
    (!is_over).then(|| Finding::blocker(ReasonCode::RolloutUnfinished, title, message))
}

fn own_crds(survey: &Survey) -> Vec<Finding> {
    let (clusters, others): (Vec<_>, Vec<_>) = survey.own_crds.iter().partition(|name| name.starts_with("clusters."));
    let cluster = clusters.first().map(|name| {
        let message = "Karmada serves Cluster from its aggregated API server, which cannot see these Clusters";
        Finding::blocker(ReasonCode::ClusterCrd, format!("CustomResourceDefinition {name}"), message)
    });
    let others = (!others.is_empty()).then(|| {
        let message = format!("Karmada needs its own CRDs in place of {}", some_of(&others));
        Finding::blocker(ReasonCode::OwnCrds, "the hub", message)
    });
    cluster.into_iter().chain(others).collect()
}

fn of_policy(policy: &PropagationPolicy) -> Vec<Finding> {
    let (meta, spec) = (&policy.metadata, &policy.spec);
    let (object, mut found) = (policy_title(&(meta.namespace.clone(), meta.name.clone())), Vec::new());
    let id = if meta.namespace.is_empty() { label::CLUSTER_POLICY_ID } else { label::POLICY_ID };
    if meta.label(id).is_none_or(str::is_empty) {
        let message = "Karmada's webhook would refuse every update of it; run Fleetwake's detector, which adds the ID";
        found.push(Finding::blocker(ReasonCode::PolicyWithoutId, &object, message));
    }
    let placement = spec.placement.clone().with_defaults();
    if placement != spec.placement {
        let message = "its placement lacks the defaults of Karmada's webhook, so Karmada would schedule it again; \
                       with the webhook running, any update adds them";
        found.push(Finding::blocker(ReasonCode::PolicyWithoutDefaults, &object, message));
    }
    let fields: Vec<_> = placement.spread_constraints.iter().filter_map(|rule| rule.spread_by_field).collect();
    if !fields.is_empty() && !fields.contains(&SpreadField::Cluster) {
        let message = "Karmada's webhook refuses a spread by region, zone or provider without one by cluster";
        found.push(Finding::blocker(ReasonCode::InvalidPolicy, &object, message));
    }
    let gates = [
        (spec.preemption == Preemption::Always, "PropagationPolicyPreemption"),
        (placement.workload_affinity.is_some(), "WorkloadAffinity"),
        (spec.failover.as_ref().is_some_and(|failover| failover.cluster.is_some()), "Failover"),
    ];
    for (_, gate) in gates.into_iter().filter(|(is_used, _)| *is_used) {
        let message = format!("under Karmada it needs the feature gate {gate}");
        found.push(Finding::note(ReasonCode::FeatureGate, &object, message));
    }
    found
}

/// The last of a reference's names is the hashed one.
fn hashed_name(key: &Reference, name: &str, candidates: &[String]) -> Option<Finding> {
    let message = "Karmada's name for its binding or Work is invalid or taken, so Karmada cannot keep it up to date";
    (candidates.last()? == name).then(|| Finding::blocker(ReasonCode::HashedName, key_title(key), message))
}

/// Only a Work that Fleetwake has rendered can differ from Karmada's render.
fn of_work(work: &Work) -> Vec<Finding> {
    let Some(manifest) = work.manifest().filter(|_| work.metadata.label(label::REFERENCE).is_some()) else {
        return Vec::new();
    };
    let key = Reference::of(manifest);
    let mut found = Vec::from_iter(hashed_name(&key, &work.metadata.name, &names::work_names(&key)));
    if work.overrides_mention("\"imageOverrider\"") && has_tag_and_digest(manifest) {
        let message = "Karmada's image override drops the digest of tag@digest, which restarts the pods";
        found.push(Finding::blocker(ReasonCode::DigestDropped, key_title(&key), message));
    }
    if work.overrides_mention("\"fieldOverrider\"") {
        let message = "Karmada may lay out the overridden JSON or YAML document differently";
        found.push(Finding::note(ReasonCode::DocumentRewritten, key_title(&key), message));
    }
    found
}

/// Whether an `image` field at any depth has both.
fn has_tag_and_digest(value: &Value) -> bool {
    let named = value["image"].as_str().and_then(|image| image.split_once('@'));
    let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
    named.and_then(|(name, _)| name.rsplit('/').next()).is_some_and(|last| last.contains(':'))
        || fields.chain(value.items()).any(has_tag_and_digest)
}

/// What Fleetwake keeps from members, or has yet to send them.
fn held_back(rehearsal: &Rehearsal) -> Vec<Finding> {
    let lazy = rehearsal.reasons.iter().filter(|(_, reason)| reason.code == ReasonCode::LazyPending);
    let message = "Karmada activates its lazy policy's change as it starts";
    let mut found: Vec<_> =
        lazy.map(|(key, _)| Finding::blocker(ReasonCode::LazyPending, key_title(key), message)).collect();
    for (key, outcome) in &rehearsal.outcomes {
        let failures = outcome.failures().into_iter();
        let held =
            failures.filter(|failure| [RENDERED, fleetwake_detector::REFRESHED].contains(&failure.r#type.as_str()));
        found.extend(held.map(|failure| {
            let message = format!("Karmada may send what Fleetwake holds back: {}", failure.message);
            Finding::blocker(ReasonCode::HeldBack, key_title(key), message)
        }));
    }
    found.extend(rehearsal.writes.iter().filter(|write| write.reaches_member).map(|write| {
        let message = format!("Fleetwake has yet to {} it: {}", write.verb, write.reason);
        Finding::blocker(ReasonCode::Unfinished, &write.target, message)
    }));
    found
}
