//! Taints, tolerations, and the policy that sets taints from a Cluster's conditions.

use crate::{Object, Time, condition::Verdict, placement::ClusterAffinity};

/// Set while a Cluster's `Ready` condition is false or missing.
pub const NOT_READY: &str = "cluster.karmada.io/not-ready";
/// Set while a Cluster's `Ready` condition is unknown.
pub const UNREACHABLE: &str = "cluster.karmada.io/unreachable";
/// The effect that keeps new work away.
pub const NO_SCHEDULE: &str = "NoSchedule";
/// The effect that also evicts.
pub const NO_EXECUTE: &str = "NoExecute";

/// A ClusterTaintPolicy.
pub type TaintPolicy = Object<TaintPolicySpec, Verdict>;

api_struct! {
    /// Keeps work that does not tolerate it away from a cluster.
    Taint {
        required {
            key: String,
            #[schemars(extend("enum" = ["NoSchedule", "NoExecute"]))]
            effect: String,
        }
        optional {
            value: String,
            time_added: Option<Time>,
        }
    }

    /// Lets work run in spite of a taint.
    Toleration {
        optional {
            key: String,
            operator: String,
            value: String,
            effect: String,
            /// How long a `NoExecute` taint is borne; without it, for ever.
            toleration_seconds: Option<i64>,
        }
    }

    /// Adds and removes taints as a Cluster's conditions change.
    TaintPolicySpec {
        required {
            #[schemars(length(min = 1))]
            taints: Vec<Taint>,
        }
        optional {
            target_clusters: Option<ClusterAffinity>,
            add_on_conditions: Vec<ConditionTest>,
            remove_on_conditions: Vec<ConditionTest>,
        }
    }

    /// A test of one condition's status.
    ConditionTest {
        required {
            condition_type: String,
            #[schemars(extend("enum" = ["In", "NotIn"]))]
            operator: String,
            status_values: Vec<String>,
        }
    }
}

impl Toleration {
    /// Whether this covers the taint.
    pub fn tolerates(&self, taint: &Taint) -> bool {
        let value_fits = match self.operator.as_str() {
            "" | "Equal" => self.value == taint.value,
            operator => operator == "Exists",
        };
        value_fits
            && (self.key.is_empty() || self.key == taint.key)
            && (self.effect.is_empty() || self.effect == taint.effect)
    }
}
