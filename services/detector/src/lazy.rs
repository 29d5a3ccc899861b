//! Lazy activation. What is pending is read from the objects alone, so a restart activates nothing.

use fleetwake_schemas::{Binding, Meta, PropagationPolicy, json::Untyped, keys::annotation, policy::Activation};

use crate::{claim, template::Template};

/// Whether the policy's changes wait for a change of the template.
pub fn is_lazy(policy: &PropagationPolicy) -> bool {
    policy.spec.activation_preference == Some(Activation::Lazy)
}

/// Sets or removes [`annotation::HELD_AT`] in the metadata that is written with a claim.
///
/// A Secret never gets it: its digest is its `resourceVersion`, which that very write would change.
pub fn mark(meta: &mut Meta, template: &Template, policy: Option<&PropagationPolicy>, was_claimed: bool) {
    let came_later = |policy: &PropagationPolicy| {
        let times = policy.metadata.creation_timestamp.zip(template.meta.creation_timestamp);
        times.is_some_and(|(policy, template)| policy > template)
    };
    let waits =
        policy.is_some_and(|policy| is_lazy(policy) && (is_marked(template) || !was_claimed && came_later(policy)));
    if waits && !template.object.is_secret() {
        meta.annotations.insert(annotation::HELD_AT.to_owned(), template.digest.clone());
    } else {
        meta.annotations.remove(annotation::HELD_AT);
    }
}

/// Whether the template is unchanged since the lazy policy last acted, so that the binding must stay as it is.
///
/// `replicas` is what the template asks for now, if that is known.
pub fn holds(
    policy: &PropagationPolicy,
    template: &Template,
    binding: Option<&Binding>,
    replicas: Option<i32>,
) -> bool {
    if !is_lazy(policy) {
        return false;
    }
    let placed = binding.filter(|binding| binding.spec.placement.is_some());
    is_marked(template)
        || placed.is_some_and(|binding| match binding.template_digest() {
            Some(digest) => digest == template.digest || (template.object.is_secret() && claim_moved(policy, binding)),
            // Karmada records no digest, but it would have carried a new replica count over.
            None => replicas.is_none_or(|replicas| replicas == binding.spec.replicas),
        })
}

/// Whether a lazy policy found the template waiting, and it has not changed since.
pub fn is_marked(template: &Template) -> bool {
    template.meta.annotation(annotation::HELD_AT) == Some(&template.digest)
}

/// Whether the template has just been given a claim that its binding lacks.
fn claim_moved(policy: &PropagationPolicy, binding: &Binding) -> bool {
    let mut claimed = binding.metadata.clone();
    claim::record(&mut claimed, Some(policy));
    claimed != binding.metadata
}
