//! The custom kinds that Karmada would read by other rules than Fleetwake.

use fleetwake_interpreter::{Interpreter, Operation, lifecycle::runs_to_completion};
use fleetwake_json::Value;
use fleetwake_schemas::{Binding, Kind, ReasonCode, kind::is_built_in};

use super::{Finding, rehearsal::Rehearsal};
use crate::outcome::key_title;

/// The kinds that Karmada has scripts for, each in one API version.
const KINDS: &[(&str, &[&str])] = &[
    ("apps.kruise.io/v1alpha1", &["AdvancedCronJob", "BroadcastJob", "CloneSet", "DaemonSet"]),
    ("apps.kruise.io/v1alpha1", &["SidecarSet", "UnitedDeployment"]),
    ("apps.kruise.io/v1beta1", &["StatefulSet"]),
    ("argoproj.io/v1alpha1", &["Workflow"]),
    ("batch.volcano.sh/v1alpha1", &["Job"]),
    ("flink.apache.org/v1beta1", &["FlinkDeployment"]),
    ("helm.toolkit.fluxcd.io/v2beta1", &["HelmRelease"]),
    ("kubeflow.org/v1", &["Notebook", "PyTorchJob", "TFJob"]),
    ("kubeflow.org/v2beta1", &["MPIJob"]),
    ("kustomize.toolkit.fluxcd.io/v1", &["Kustomization"]),
    ("kyverno.io/v1", &["ClusterPolicy", "Policy"]),
    ("ray.io/v1", &["RayCluster", "RayJob", "RayService"]),
    ("source.toolkit.fluxcd.io/v1", &["GitRepository"]),
    ("source.toolkit.fluxcd.io/v1beta2", &["Bucket", "HelmChart", "HelmRepository", "OCIRepository"]),
    ("sparkoperator.k8s.io/v1beta2", &["SparkApplication"]),
];

pub fn findings(rehearsal: &Rehearsal) -> Vec<Finding> {
    let Some(interpreter) = rehearsal.world.fleet().map(Interpreter::new) else { return Vec::new() };
    let custom = rehearsal.outcomes.iter().filter(|(key, _)| !is_built_in(&key.group));
    let found = custom.filter_map(|(key, outcome)| {
        let (binding, template) = (outcome.binding()?, outcome.template.as_ref()?.object()?);
        let (blocks, message) = difference(&binding, &template, interpreter)?;
        let finding = if blocks { Finding::blocker } else { Finding::note };
        Some(finding(ReasonCode::BundledScript, key_title(key), message))
    });
    found.collect()
}

/// What Karmada would do otherwise, and whether that changes what members run.
fn difference(binding: &Binding, template: &Value, interpreter: Interpreter) -> Option<(bool, &'static str)> {
    let (spec, kind) = (&binding.spec, Kind::new(&binding.spec.resource.api_version, &binding.spec.resource.kind));
    let is_bundled = KINDS.iter().any(|(version, kinds)| *version == kind.api_version && kinds.contains(&&*kind.kind));
    let divides = spec.is_divided() && interpreter.infers_size(template);
    let is_taught = |operation| interpreter.is_taught(template, operation);
    let has_status = template["status"].is_object();
    if divides && !is_bundled && spec.replicas > 0 {
        Some((true, "Karmada cannot read this kind's replicas, and would give every cluster all of them"))
    } else if divides && is_bundled && spec.replicas == 0 && interpreter.may_be_custom_workload(template) {
        Some((true, "Karmada's bundled script may divide what now runs whole in each cluster"))
    } else if runs_to_completion(template) {
        Some((false, "Karmada does not know that this kind runs once, and runs it again where its copy is gone"))
    } else if is_taught(Operation::Health) && (is_taught(Operation::Aggregation) || !has_status) {
        None
    } else if is_bundled {
        Some((false, "Karmada would read this kind's health, status and dependencies with its bundled script"))
    } else {
        has_status.then_some((false, "without scripts, Karmada calls every copy healthy and writes no status"))
    }
}
