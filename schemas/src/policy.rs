//! PropagationPolicy and ClusterPropagationPolicy.

use fleetwake_json::Value;

use crate::{
    Meta, Object,
    condition::Verdict,
    keys::annotation,
    placement::Placement,
    selector::{ResourceSelector, Specificity, best_match, named_version},
};

/// A PropagationPolicy or, without a namespace, a ClusterPropagationPolicy.
pub type PropagationPolicy = Object<PolicySpec, Verdict>;

/// The scheduler that a policy gets when it names none.
pub const DEFAULT_SCHEDULER: &str = "default-scheduler";

api_enum! {
    /// What happens when a member already has an unmanaged object of the same name.
    ConflictResolution { Abort, Overwrite }

    /// Whether a policy takes templates from policies of lower priority.
    Preemption { Never, Always }

    /// `Lazy` holds a policy's changes until the template next changes.
    Activation { Lazy }

    /// When an evicted copy is removed.
    PurgeMode { Gracefully, Directly, Never }

    /// Where a priority class is looked up.
    PrioritySource { KubePriorityClass }
}

api_struct! {
    /// Which templates to propagate, and where to.
    PolicySpec {
        required {
            #[schemars(length(min = 1))]
            resource_selectors: Vec<ResourceSelector>,
        }
        optional {
            placement: Placement,
            /// The highest priority claims a new template.
            #[schemars(extend("default" = 0))]
            priority: i32,
            #[schemars(extend("default" = "Never"))]
            preemption: Preemption,
            activation_preference: Option<Activation>,
            /// Also propagates the ConfigMaps, Secrets and other objects that a template refers to.
            propagate_deps: bool,
            /// Deprecated by Karmada, and not acted on. Use `propagateDeps`.
            association: bool,
            /// Override policies that must exist before this policy claims anything.
            dependent_overrides: Vec<String>,
            #[schemars(extend("default" = "default-scheduler"))]
            scheduler_name: String,
            schedule_priority: Option<PriorityClassReference>,
            failover: Option<Failover>,
            #[schemars(extend("default" = "Abort"))]
            conflict_resolution: ConflictResolution,
            suspension: Option<PolicySuspension>,
            /// Leaves the copies on the members when the template is deleted.
            preserve_resources_on_deletion: Option<bool>,
        }
    }

    /// The PriorityClass that orders the scheduler's queue.
    PriorityClassReference {
        required {
            priority_class_source: PrioritySource,
            priority_class_name: String,
        }
    }

    /// Holds changes back from members.
    PolicySuspension {
        optional {
            dispatching: bool,
            dispatching_on_clusters: Option<ClusterNames>,
        }
    }

    /// A list of clusters.
    ClusterNames {
        optional {
            cluster_names: Vec<String>,
        }
    }

    /// When and how work leaves a cluster.
    Failover {
        optional {
            application: Option<ApplicationFailover>,
            cluster: Option<ClusterFailover>,
        }
    }

    /// Moves a copy that stays unhealthy.
    ApplicationFailover {
        required {
            decision_conditions: DecisionConditions,
        }
        optional {
            #[schemars(extend("default" = "Gracefully"))]
            purge_mode: Option<PurgeMode>,
            grace_period_seconds: Option<i32>,
            state_preservation: Option<StatePreservation>,
        }
    }

    /// How long a copy may be unhealthy.
    DecisionConditions {
        optional {
            #[schemars(extend("default" = 300))]
            toleration_seconds: Option<i32>,
        }
    }

    /// Moves a copy off a cluster with a `NoExecute` taint.
    ClusterFailover {
        optional {
            #[schemars(extend("default" = "Gracefully"))]
            purge_mode: Option<PurgeMode>,
            state_preservation: Option<StatePreservation>,
        }
    }

    /// Carries parts of an evicted copy's status to its replacement, as labels.
    StatePreservation {
        required {
            rules: Vec<PreservationRule>,
        }
    }

    /// One status field, and the label that receives it.
    PreservationRule {
        required {
            alias_label_name: String,
            json_path: String,
        }
    }
}

impl PropagationPolicy {
    /// How closely the policy names the template, if it matches at all.
    pub fn specificity(&self, template: &Value) -> Option<Specificity> {
        best_match(&self.spec.resource_selectors, &self.metadata.namespace, template)
    }

    /// The API version in which the policy names the template.
    pub fn named_version(&self, template: &Value) -> Option<&str> {
        named_version(&self.spec.resource_selectors, template)
    }
}

impl PolicySpec {
    /// Fills in what Karmada's CRD and webhook would, apart from selector namespaces, which matching implies.
    pub fn with_defaults(mut self) -> Self {
        self.placement = self.placement.with_defaults();
        self.failover = self.failover.map(Failover::with_defaults);
        if self.scheduler_name.is_empty() {
            self.scheduler_name = DEFAULT_SCHEDULER.to_owned();
        }
        self.propagate_deps |= self.resource_selectors.iter().any(|selector| {
            selector.kind == "ServiceImport" && selector.api_version == "multicluster.x-k8s.io/v1alpha1"
        });
        self
    }
}

impl Failover {
    /// Fills in what Karmada's CRD and webhook would.
    pub fn with_defaults(mut self) -> Self {
        if let Some(application) = &mut self.application {
            application.decision_conditions.toleration_seconds.get_or_insert(300);
            if *application.purge_mode.get_or_insert_default() == PurgeMode::Gracefully {
                application.grace_period_seconds.get_or_insert(600);
            }
        }
        if let Some(cluster) = &mut self.cluster {
            cluster.purge_mode.get_or_insert_default();
        }
        self
    }
}

/// The namespace (empty for a cluster-wide policy) and name of the policy that claims a template or binding.
pub fn claimant(meta: &Meta) -> Option<(String, String)> {
    let text = |key| meta.annotation(key).filter(|value| !value.is_empty()).map(str::to_owned);
    let namespaced = text(annotation::POLICY_NAMESPACE).zip(text(annotation::POLICY_NAME));
    namespaced.or_else(|| Some((String::new(), text(annotation::CLUSTER_POLICY_NAME)?)))
}
