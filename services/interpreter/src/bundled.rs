//! The third-party kinds that Karmada has scripts for, and Fleetwake has not.

use fleetwake_schemas::Kind;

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

/// Whether Karmada interprets this kind with a script of its own. On Fleetwake it needs a customization to match.
pub fn needs_bundled_script(kind: &Kind) -> bool {
    KINDS.iter().any(|(api_version, kinds)| *api_version == kind.api_version && kinds.contains(&kind.kind.as_ref()))
}
