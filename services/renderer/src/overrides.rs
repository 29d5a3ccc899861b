//! Which override policies reach a copy, and in what order.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use fleetwake_events::{Context, Decision, Fleet, Precondition, View, Write, unmatchable};
use fleetwake_json::Value;
use fleetwake_schemas::{
    Cluster, Object, OverridePolicy, ReasonCode, Reference,
    condition::Verdict,
    json::Untyped,
    kind,
    overrides::Overriders,
    placement::ClusterAffinity,
    selector::{ResourceSelector, Specificity, best_match, named_version},
    validation::{self, Problem, Remarks},
};
use serde::{Deserialize, Serialize};

use crate::{
    failure::Failure,
    overriders::{self, Allowance, variables},
};

/// The policies that may match one template.
pub struct Overrides<'a> {
    fleet: &'a Fleet,
    /// The template's labels, for which the candidates were looked up.
    labels: Value,
    /// Cluster-wide policies, then those of the template's namespace, each with that namespace.
    layers: Vec<(String, Vec<Candidate<'a>>)>,
    /// A policy in scope that cannot be read, and so might select anything.
    unreadable: Option<&'a Reference>,
}

#[derive(Clone)]
struct Candidate<'a> {
    policy: &'a OverridePolicy,
    problems: Vec<Problem>,
}

/// A policy's place among those of its layer.
type Rank<'a> = (Specificity, &'a str);

/// A rule that was applied.
pub struct Applied<'a> {
    pub policy: &'a OverridePolicy,
    /// With the cluster's variables filled in.
    pub overriders: Cow<'a, Overriders>,
}

impl<'a> Overrides<'a> {
    pub fn of(template: &Value, fleet: &'a Fleet) -> Self {
        let namespace = template.meta("namespace");
        let scopes = [""].into_iter().chain(Some(namespace).filter(|namespace| !namespace.is_empty()));
        let layers = scopes.map(|scope| (scope.to_owned(), candidates(fleet, scope, template))).collect();
        let unreadable = unreadable(fleet, namespace);
        Self { fleet, labels: template["metadata"]["labels"].clone(), layers, unreadable }
    }

    /// The API versions for which the policies that reach a cluster name paths into the template.
    pub fn written_for(&self, template: &Value, cluster: &Cluster) -> Vec<&'a str> {
        let candidates = self.layers.iter().flat_map(|(_, layer)| layer).map(|candidate| candidate.policy);
        let with_paths =
            |policy: &&OverridePolicy| rules(policy).any(|(to, rule)| has_paths(rule) && reaches(to, cluster));
        let named = candidates.filter(with_paths).filter_map(|it| named_version(&it.spec.resource_selectors, template));
        let mut versions: Vec<_> = named.collect();
        versions.sort_unstable();
        versions.dedup();
        versions
    }

    /// Turns the object into this cluster's copy.
    pub fn apply(&self, object: &mut Value, cluster: &Cluster) -> Result<Vec<Applied<'a>>, Failure> {
        if let Some(policy) = self.unreadable {
            let message = format!("{} {} cannot be read; see its Accepted condition", policy.kind, policy.name);
            return Err(Failure::new(ReasonCode::OverrideUnreadable, message));
        }
        let (mut applied, mut allowance) = (Vec::new(), Allowance::default());
        for (scope, known) in &self.layers {
            let (mut queue, mut done) = (BTreeMap::<Rank, Candidate>::new(), BTreeSet::new());
            let mut matched_with = None;
            loop {
                // A label that an override has set can bring in further policies, of any rank.
                let labels = &object["metadata"]["labels"];
                if matched_with.as_ref() != Some(labels) {
                    let found =
                        if *labels == self.labels { known.clone() } else { candidates(self.fleet, scope, object) };
                    queue.extend(found.into_iter().filter_map(|candidate| {
                        let rank = (specificity(candidate.policy, object)?, candidate.policy.metadata.name.as_str());
                        (!done.contains(rank.1)).then_some((rank, candidate))
                    }));
                    matched_with = Some(labels.clone());
                }
                let Some((rank, candidate)) = queue.pop_first() else { break };
                if done.insert(rank.1) {
                    applied.extend(candidate.apply(object, cluster, &mut allowance)?);
                }
            }
        }
        Ok(applied)
    }
}

/// A policy that cannot be read, and so might select anything in this namespace.
pub fn unreadable<'a>(fleet: &'a Fleet, namespace: &str) -> Option<&'a Reference> {
    fleet.unreadable.keys().find(|input| {
        input.kind == kind::CLUSTER_OVERRIDE_POLICY.kind
            || (input.kind == kind::OVERRIDE_POLICY.kind && input.namespace == namespace)
    })
}

/// The policies that may reach some copy of a namespaced template, also through a label that one of them sets.
pub fn relevant<'a>(template: &Value, fleet: &'a Fleet) -> Vec<&'a OverridePolicy> {
    let scopes = ["", template.meta("namespace")];
    let candidates = scopes.into_iter().flat_map(|scope| fleet.overrides.candidates(scope, template));
    let matching: Vec<_> = candidates.map(AsRef::as_ref).filter(|it| specificity(it, template).is_some()).collect();
    let sets_labels = |rule: &Overriders| {
        !rule.labels_overrider.is_empty() || rule.plaintext.iter().any(|it| it.path.starts_with("/metadata"))
    };
    if !matching.iter().any(|policy| rules(policy).any(|(_, rule)| sets_labels(rule))) {
        return matching;
    }
    let may_follow = |policy: &&OverridePolicy| {
        let by_label = |it: &ResourceSelector| it.covers_kind(template.kind()) && it.name.is_empty();
        scopes.contains(&policy.metadata.namespace.as_str())
            && (matching.contains(policy) || policy.spec.resource_selectors.iter().any(by_label))
    };
    fleet.overrides.iter().map(AsRef::as_ref).filter(may_follow).collect()
}

fn candidates<'a>(fleet: &'a Fleet, scope: &str, object: &Value) -> Vec<Candidate<'a>> {
    let policies = fleet.overrides.candidates(scope, object).into_iter();
    policies.map(|policy| Candidate { policy, problems: validation::override_problems(policy) }).collect()
}

impl<'a> Candidate<'a> {
    fn apply(
        &self,
        object: &mut Value,
        cluster: &Cluster,
        allowance: &mut Allowance,
    ) -> Result<Vec<Applied<'a>>, Failure> {
        let policy = self.policy;
        let fail = |code, cause: String| Failure::new(code, format!("{}: {cause}", title(policy)));
        if self.is_invalid_for(cluster) {
            return Err(fail(ReasonCode::OverrideInvalid, validation::summary(&self.problems)));
        }
        let (identity, mut applied) = (Reference::of(object), Vec::new());
        for (index, (_, rule)) in rules(policy).enumerate().filter(|(_, (to, _))| reaches(*to, cluster)) {
            let misfit =
                |cause: &dyn std::fmt::Display| fail(ReasonCode::OverrideFailed, format!("rule {index}: {cause}"));
            let rule = match policy.has_variables() {
                true => Cow::Owned(variables::fill(rule, cluster).map_err(|error| misfit(&error))?),
                false => Cow::Borrowed(rule),
            };
            overriders::apply(&rule, object, allowance).map_err(|error| misfit(&error))?;
            if Reference::of(object) != identity {
                return Err(misfit(&"the group, kind, namespace and name of an object cannot be overridden"));
            }
            applied.push(Applied { policy, overriders: rule });
        }
        Ok(applied)
    }

    /// An invalid overrider fails only the policy's target clusters. Other mistakes leave those unknown, so all fail.
    fn is_invalid_for(&self, cluster: &Cluster) -> bool {
        let is_concerned = || rules(self.policy).any(|(to, _)| reaches(to, cluster));
        self.problems.iter().any(|problem| !problem.field.contains("].overriders") || is_concerned())
    }
}

/// A policy's rules: the clusters that each is for, and its changes.
pub fn rules(policy: &OverridePolicy) -> impl Iterator<Item = (Option<&ClusterAffinity>, &Overriders)> {
    let spec = &policy.spec;
    let listed = spec.override_rules.iter().map(|rule| (rule.target_cluster.as_ref(), &rule.overriders));
    listed.chain(spec.override_rules.is_empty().then_some((spec.target_cluster.as_ref(), &spec.overriders)))
}

fn has_paths(rule: &Overriders) -> bool {
    !rule.plaintext.is_empty()
        || !rule.field_overrider.is_empty()
        || rule.image_overrider.iter().any(|image| image.predicate.is_some())
}

/// Whether a rule for these clusters applies to this one.
pub fn reaches(clusters: Option<&ClusterAffinity>, cluster: &Cluster) -> bool {
    clusters.is_none_or(|clusters| clusters.matches(cluster))
}

/// Whether an edit of a Cluster changes what the policy's variables give.
pub fn fills_differently(policy: &OverridePolicy, old: &Cluster, new: &Cluster) -> bool {
    policy.has_variables() && rules(policy).any(|(_, rule)| variables::fill(rule, old) != variables::fill(rule, new))
}

pub fn title(policy: &OverridePolicy) -> String {
    format!("{} {}", policy.kind, policy.metadata.name)
}

fn specificity(policy: &OverridePolicy, object: &Value) -> Option<Specificity> {
    match &policy.spec.resource_selectors[..] {
        [] => Some(Specificity::Kind),
        selectors => best_match(selectors, &policy.metadata.namespace, object),
    }
}

/// Keeps an override policy's `Accepted` condition true to its spec.
pub fn reconcile(view: &View, ctx: &Context) -> Decision {
    let (key, mut decision) = (&view.key, Decision::default());
    if let Some(error) = ctx.fleet.unreadable.get(key) {
        let target = view.template_target(&kind::OVERRIDE_POLICY.api_version);
        if let Some(Ok(policy)) = decision.read(view, target).present().map(Object::<Value, Verdict>::deserialize) {
            decision.write(verdict(&policy, Remarks::of(&[error]), ctx));
        }
    } else if let Some(policy) = ctx.fleet.overrides.get(&key.namespace, &key.name) {
        let problems = validation::override_problems(policy);
        let selectors = if problems.is_empty() { &policy.spec.resource_selectors[..] } else { &[] };
        let unmatchable = unmatchable::selectors(selectors, &key.namespace, ctx, &mut decision);
        decision.write(verdict(policy, Remarks { unmatchable, ..Remarks::of(&problems) }, ctx));
    }
    decision
}

fn verdict<Spec: Clone + Serialize>(policy: &Object<Spec, Verdict>, remarks: Remarks, ctx: &Context) -> Option<Write> {
    let judged = remarks.recorded_on(policy, ctx.now);
    Write::update_status(policy, &judged, Precondition::Version, "say whether the policy is valid")
}
