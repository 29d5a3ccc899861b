//! The rules for Kubernetes' own kinds.

pub(crate) mod api_service;
pub(crate) mod counts;
pub(crate) mod dependencies;
pub(crate) mod health;
pub(crate) mod prune;
pub(crate) mod reflection;
pub(crate) mod replicas;
pub(crate) mod retention;

use fleetwake_json::Value;
use fleetwake_schemas::{json::Untyped, kind::group_of};

/// The labels that the API server puts on the pods of a Job without a manual selector.
const GENERATED_JOB_LABELS: [&str; 4] =
    ["controller-uid", "batch.kubernetes.io/controller-uid", "job-name", "batch.kubernetes.io/job-name"];
const TOKEN_SECRET: &str = "kubernetes.io/service-account-token";

/// A kind that has at least one built-in rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Native {
    Deployment,
    StatefulSet,
    ReplicaSet,
    DaemonSet,
    Job,
    CronJob,
    Pod,
    Service,
    Ingress,
    Claim,
    Volume,
    DisruptionBudget,
    Autoscaler,
    ServiceAccount,
    Secret,
    ClusterRole,
    ServiceImport,
}

impl Native {
    /// The fields that the rules read are the same in every version that a supported Kubernetes serves.
    pub(crate) fn of(object: &Value) -> Option<Self> {
        Some(match (group_of(object.api_version()), object.kind()) {
            ("apps", "Deployment") => Self::Deployment,
            ("apps", "StatefulSet") => Self::StatefulSet,
            ("apps", "ReplicaSet") => Self::ReplicaSet,
            ("apps", "DaemonSet") => Self::DaemonSet,
            ("batch", "Job") => Self::Job,
            ("batch", "CronJob") => Self::CronJob,
            ("", "Pod") => Self::Pod,
            ("", "Service") => Self::Service,
            ("networking.k8s.io", "Ingress") => Self::Ingress,
            ("", "PersistentVolumeClaim") => Self::Claim,
            ("", "PersistentVolume") => Self::Volume,
            ("policy", "PodDisruptionBudget") => Self::DisruptionBudget,
            ("autoscaling", "HorizontalPodAutoscaler") => Self::Autoscaler,
            ("", "ServiceAccount") => Self::ServiceAccount,
            ("", "Secret") => Self::Secret,
            ("rbac.authorization.k8s.io", "ClusterRole") => Self::ClusterRole,
            ("multicluster.x-k8s.io", "ServiceImport") => Self::ServiceImport,
            _ => return None,
        })
    }

    /// The spec of the pods that the object runs, if it runs any.
    fn pod_spec(self, object: &Value) -> Option<&Value> {
        let spec = &object["spec"];
        match self {
            Self::Pod => Some(spec),
            Self::CronJob => Some(&spec["jobTemplate"]["spec"]["template"]["spec"]),
            Self::Deployment | Self::StatefulSet | Self::ReplicaSet | Self::DaemonSet | Self::Job => {
                Some(&spec["template"]["spec"])
            }
            _ => None,
        }
    }
}

/// A number that Kubernetes leaves out when it is zero.
pub(crate) fn number(value: &Value) -> i64 {
    value.as_i64().unwrap_or_default()
}

/// A string that Kubernetes leaves out when it is empty.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Whether a status has a true condition of this type.
pub(crate) fn holds(status: &Value, condition: &str) -> bool {
    status["conditions"].items().iter().any(|it| it["type"] == condition && it["status"] == "True")
}
