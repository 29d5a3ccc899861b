//! Which override policies reach a copy, and in what order.

use fleetwake_events::{Context, Decision, Fleet, Guard, Live, View, Write};
use fleetwake_schemas::{
    Cluster, Object, OverridePolicy, Reference,
    condition::Verdict,
    json::Untyped,
    kind,
    overrides::Overriders,
    placement::ClusterAffinity,
    selector::{Specificity, best_match},
    validation::{self, Problem},
};
use serde::Deserialize;
use serde_json::Value;

use crate::{failure::Failure, overriders};

/// The policies that may match one template.
pub struct Overrides<'a> {
    /// Cluster-wide policies, then those of the template's namespace, each by name.
    layers: [Vec<Candidate<'a>>; 2],
    /// A policy in scope that cannot be read, and so might select anything.
    unreadable: Option<&'a Reference>,
}

struct Candidate<'a> {
    policy: &'a OverridePolicy,
    problems: Vec<Problem>,
}

/// A rule that was applied.
pub struct Applied<'a> {
    pub policy: &'a OverridePolicy,
    pub overriders: &'a Overriders,
}

impl<'a> Overrides<'a> {
    /// Looks up the policies for a template.
    pub fn of(template: &Value, fleet: &'a Fleet) -> Self {
        let namespace = template.meta("namespace");
        let layer = |namespace: &str| {
            let policies = fleet.overrides.candidates(namespace, template).into_iter();
            policies.map(|policy| Candidate { policy, problems: validation::override_problems(policy) }).collect()
        };
        let unreadable = fleet.unreadable.keys().find(|input| {
            input.kind == kind::CLUSTER_OVERRIDE_POLICY.kind
                || (input.kind == kind::OVERRIDE_POLICY.kind && input.namespace == namespace)
        });
        Self { layers: [layer(""), if namespace.is_empty() { Vec::new() } else { layer(namespace) }], unreadable }
    }

    /// Turns the object into this cluster's copy.
    pub fn apply(&self, object: &mut Value, cluster: &Cluster) -> Result<Vec<Applied<'a>>, Failure> {
        if let Some(policy) = self.unreadable {
            let message = format!("{} {} cannot be read; see its Accepted condition", policy.kind, policy.name);
            return Err(Failure::new("OverrideUnreadable", message));
        }
        let (identity, mut applied) = (Reference::of(object), Vec::new());
        for layer in &self.layers {
            let mut matching: Vec<_> = layer.iter().filter_map(|c| Some((specificity(c.policy, object)?, c))).collect();
            matching.sort_by_key(|(specificity, _)| *specificity);
            for (_, candidate) in matching {
                let policy = candidate.policy;
                let fail = |code, cause: String| Failure::new(code, format!("{}: {cause}", title(policy)));
                if candidate.is_invalid_for(cluster) {
                    return Err(fail("OverrideInvalid", validation::summary(&candidate.problems)));
                }
                for (index, (_, rule)) in rules(policy).enumerate().filter(|(_, (to, _))| reaches(*to, cluster)) {
                    let misfit =
                        |cause: &dyn std::fmt::Display| fail("OverrideFailed", format!("rule {index}: {cause}"));
                    overriders::apply(rule, object).map_err(|error| misfit(&error))?;
                    if Reference::of(object) != identity {
                        return Err(misfit(&"the group, kind, namespace and name of an object cannot be overridden"));
                    }
                    applied.push(Applied { policy, overriders: rule });
                }
            }
        }
        Ok(applied)
    }
}

impl Candidate<'_> {
    /// A bad overrider spares the clusters that the policy is not for. After any other mistake nobody can tell which.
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

/// Whether a rule for these clusters applies to this one.
pub fn reaches(clusters: Option<&ClusterAffinity>, cluster: &Cluster) -> bool {
    clusters.is_none_or(|clusters| clusters.matches(cluster))
}

/// The policy's kind and name.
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
pub fn tend(view: &View, ctx: &Context) -> Decision {
    let (key, mut decision) = (&view.key, Decision::default());
    if let Some(error) = ctx.fleet.unreadable.get(key) {
        let target = view.template_target(&kind::OVERRIDE_POLICY.api_version);
        if let Live::Present(stored) = decision.read(view, target)
            && let Ok(policy) = Object::<Value, Verdict>::deserialize(stored)
        {
            decision.write(verdict(&policy, &[error], ctx));
        }
    } else if let Some(policy) = ctx.fleet.overrides.get(&key.namespace, &key.name) {
        decision.write(verdict(policy, &validation::override_problems(policy), ctx));
    }
    decision
}

fn verdict<Spec>(policy: &Object<Spec, Verdict>, problems: &[impl ToString], ctx: &Context) -> Option<Write>
where
    Spec: Clone + serde::Serialize,
{
    let mut judged = policy.clone();
    validation::report(&mut judged.status, problems, &[], policy.metadata.generation, ctx.now);
    Write::update_status(policy, &judged, Guard::Version, "say whether the policy is valid")
}
