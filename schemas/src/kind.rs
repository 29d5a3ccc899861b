//! Kinds of objects, and the ones that Fleetwake knows by name.

use std::{borrow::Cow, fmt};

use fleetwake_json::Value;
use serde::{Deserialize, Serialize};

use crate::json::Untyped;

/// A kind in one API version.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Kind {
    pub api_version: Cow<'static, str>,
    pub kind: Cow<'static, str>,
}

const POLICY_API: &str = "policy.karmada.io/v1alpha1";

pub const PROPAGATION_POLICY: Kind = Kind::known(POLICY_API, "PropagationPolicy");
pub const CLUSTER_PROPAGATION_POLICY: Kind = Kind::known(POLICY_API, "ClusterPropagationPolicy");
pub const OVERRIDE_POLICY: Kind = Kind::known(POLICY_API, "OverridePolicy");
pub const CLUSTER_OVERRIDE_POLICY: Kind = Kind::known(POLICY_API, "ClusterOverridePolicy");
pub const CLUSTER_TAINT_POLICY: Kind = Kind::known(POLICY_API, "ClusterTaintPolicy");
pub const RESOURCE_BINDING: Kind = Kind::known("work.karmada.io/v1alpha2", "ResourceBinding");
pub const CLUSTER_RESOURCE_BINDING: Kind = Kind::known("work.karmada.io/v1alpha2", "ClusterResourceBinding");
pub const WORK: Kind = Kind::known("work.karmada.io/v1alpha1", "Work");
pub const CLUSTER: Kind = Kind::known("cluster.karmada.io/v1alpha1", "Cluster");
pub const CUSTOMIZATION: Kind = Kind::known("config.karmada.io/v1alpha1", "ResourceInterpreterCustomization");
pub const INTERPRETER_WEBHOOK: Kind =
    Kind::known("config.karmada.io/v1alpha1", "ResourceInterpreterWebhookConfiguration");
pub const REBALANCER: Kind = Kind::known("apps.karmada.io/v1alpha1", "WorkloadRebalancer");
pub const STAGED_ROLLOUT: Kind = Kind::known("fleetwake.io/v1alpha1", "StagedRollout");
pub const ROLLOUT_REVISION: Kind = Kind::known("fleetwake.io/v1alpha1", "RolloutRevision");
pub const PRIORITY_CLASS: Kind = Kind::known("scheduling.k8s.io/v1", "PriorityClass");
pub const CRD: Kind = Kind::known("apiextensions.k8s.io/v1", "CustomResourceDefinition");
pub const NAMESPACE: Kind = Kind::known("v1", "Namespace");
pub const DISRUPTION_BUDGET: Kind = Kind::known("policy/v1", "PodDisruptionBudget");
pub const CLAIM: Kind = Kind::known("v1", "PersistentVolumeClaim");
pub const STATEFUL_SET: Kind = Kind::known("apps/v1", "StatefulSet");
pub const SECRET: Kind = Kind::known("v1", "Secret");

impl Kind {
    /// A kind named in source code.
    pub const fn known(api_version: &'static str, kind: &'static str) -> Self {
        Self { api_version: Cow::Borrowed(api_version), kind: Cow::Borrowed(kind) }
    }

    /// A kind named at run time.
    pub fn new(api_version: &str, kind: &str) -> Self {
        Self { api_version: api_version.to_owned().into(), kind: kind.to_owned().into() }
    }

    pub fn of(object: &Value) -> Self {
        Self::new(object.api_version(), object.kind())
    }

    /// Whether the object is of this kind and version.
    pub fn describes(&self, object: &Value) -> bool {
        object.kind() == self.kind && object.api_version() == self.api_version
    }

    /// The API group; empty for the core group.
    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    /// The version without its group.
    pub fn version(&self) -> &str {
        self.api_version.rsplit('/').next().unwrap_or_default()
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.api_version, self.kind)
    }
}

/// Kubernetes' own groups that end in `.k8s.io`. Others with that ending, such as the Gateway API, come as CRDs.
const BUILT_IN_GROUPS: &str = "admissionregistration apiextensions apiregistration certificates coordination discovery \
    events flowcontrol.apiserver networking node rbac.authorization resource scheduling storage";

/// Whether an object's kind is none of Kubernetes' own.
pub fn is_custom(object: &Value) -> bool {
    !is_built_in(group_of(object.api_version()))
}

/// Whether Kubernetes itself defines the kinds of this group.
pub fn is_built_in(group: &str) -> bool {
    let short = group.strip_suffix(".k8s.io");
    !group.contains('.') || short.is_some_and(|short| BUILT_IN_GROUPS.split(' ').any(|known| known == short))
}

/// The group of an `apiVersion`; empty for the core group.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}
