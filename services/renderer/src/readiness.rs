//! Whether the detector and the scheduler have caught up. Rendering sooner would send members a mix of old and new.

use fleetwake_events::{Context, Settings, semantic};
use fleetwake_interpreter::Interpreter;
use fleetwake_json::Value;
use fleetwake_schemas::{
    Binding, PropagationPolicy, Work,
    json::Untyped,
    keys::label,
    placement::Placement,
    policy::{self, Failover},
    protocol::Scheduled,
};

/// What to do with the template as it stands.
#[derive(Clone, Copy, PartialEq)]
pub enum Edits {
    Forward,
    /// The detector is about to change the binding.
    Wait,
    /// No policy claims the template, so its edits are held back.
    Hold,
}

/// Whether the template may be rendered with this binding. `counted` is the version that its replicas are read from.
pub fn edits(binding: &Binding, template: &Value, counted: &Value, ctx: &Context) -> Edits {
    let (meta, spec) = (&binding.metadata, &binding.spec);
    let digest = binding.template_digest();
    let is_same_template = spec.resource.uid.is_empty() || spec.resource.uid == template.meta("uid");
    if is_same_template && digest.is_some_and(|seen| seen == semantic::template_digest(template).to_string()) {
        return Edits::Forward;
    }
    // Only the adopted binding says whether the earlier template was deleted with `--cascade=orphan`.
    if !is_same_template && meta.label(label::BINDING_MANAGED_BY).is_none() {
        return Edits::Wait;
    }
    let Some((namespace, name)) = policy::claimant(meta) else {
        let is_wanted = !spec.required_by.is_empty() || meta.label(label::BINDING_MANAGED_BY).is_some();
        return if is_wanted { Edits::Forward } else { Edits::Hold };
    };
    let policy = ctx.fleet.policies.get(&namespace, &name);
    let policy_agrees = if digest.is_none() && is_same_template {
        let in_force = policy.filter(|policy| policy.spec.activation_preference.is_none());
        in_force.is_none_or(|policy| follows(binding, policy, template))
    } else {
        policy.is_some_and(|policy| policy.specificity(template).is_some() && follows(binding, policy, template))
    };
    let replicas_agree = || {
        let replicas = Interpreter::new(ctx.fleet).replicas(counted);
        replicas.is_ok_and(|replicas| replicas.map_or(0, |replicas| replicas.count) == spec.replicas)
    };
    if policy_agrees && replicas_agree() { Edits::Forward } else { Edits::Wait }
}

/// Whether the policy would leave the binding as it is.
fn follows(binding: &Binding, policy: &PropagationPolicy, template: &Value) -> bool {
    let mut now = binding.spec.clone();
    now.placement = now.placement.map(Placement::with_defaults);
    now.failover = now.failover.map(Failover::with_defaults);
    now.scheduler_name = binding.spec.scheduler().to_owned();
    let mut then = now.clone();
    then.follow(&policy.spec, template);
    if binding.template_digest().is_none() {
        // Karmada's detector fills these in only behind a feature gate.
        then.workload_affinity_groups.clone_from(&now.workload_affinity_groups);
    }
    now == then
}

/// Whether the binding's clusters are the final placement for its current spec.
pub fn is_placement_final(binding: &Binding, settings: &Settings) -> bool {
    let spec = &binding.spec;
    let Some(placement) = &spec.placement else { return true };
    let is_someone_elses = binding.spec.scheduler() != settings.scheduler_name && !spec.clusters.is_empty();
    // The clusters of a run that has finished fit its successor too, but that is placed afresh.
    let may_be_run_before = ["Job", "Pod"].contains(&spec.resource.kind.as_str()) && binding.was_ever_scheduled();
    spec.suspension.scheduling
        || is_someone_elses
        || matches!(binding.scheduled(), Scheduled::Current | Scheduled::Failed)
        || (spec.shares_fit()
            && !may_be_run_before
            && binding.applied_placement() == Some(placement.clone().with_defaults()))
}

/// Whether a copy that ran whole has no share yet, as when its first division found no room. It must not get 0 for that.
pub fn awaits_first_share(binding: &Binding, template: &Value, old: Option<&Work>, share: i32, ctx: &Context) -> bool {
    share == 0
        && !binding.spec.shares_fit()
        && old.is_some_and(|old| old.share().is_none())
        && Interpreter::new(ctx.fleet).infers_size(template)
}
