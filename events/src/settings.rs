//! What an operator can set that changes a decision.

use std::str::FromStr;

use fleetwake_json::Value;
use fleetwake_schemas::{Kind, json::Untyped, keys, names, policy::DEFAULT_SCHEDULER};
use regex_lite::Regex;

/// The namespaces that are skipped unless the operator names others.
pub const DEFAULT_SKIPPED_NAMESPACES: &str = "kube-.*";

/// Settings that all services of one fleet must share.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Bindings that name another scheduler are left to it.
    pub scheduler_name: String,
    pub skipped_namespaces: Vec<NamespacePattern>,
    pub skipped_apis: Vec<ApiPattern>,
    /// Whether anything stores [`Decision::inputs`](crate::Decision::inputs), which cost more than the decision.
    pub keeps_history: bool,
    pub duplicated_status: DuplicatedStatus,
    /// Whether work that succeeds raises Kubernetes Events too.
    pub success_events: bool,
    /// The Prometheus that answers the checks of staged rollouts.
    pub prometheus_url: Option<String>,
    /// Whether to render what staged rollouts end in. A plan does, since it has no clock and no members to open gates.
    pub skips_stages: bool,
    /// How long replicas may be unschedulable on a member before they move. With `None` they stay.
    pub unschedulable_seconds: Option<i64>,
}

/// Which counts the template of a duplicated workload shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DuplicatedStatus {
    /// Those of the weakest copy, which release tools can compare with `spec.replicas`.
    #[default]
    Weakest,
    /// Those of all copies added up, as in Karmada.
    Sum,
}

impl FromStr for DuplicatedStatus {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "weakest" => Ok(Self::Weakest),
            "sum" => Ok(Self::Sum),
            _ => Err("expected weakest or sum"),
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            scheduler_name: DEFAULT_SCHEDULER.to_owned(),
            skipped_namespaces: DEFAULT_SKIPPED_NAMESPACES.parse().into_iter().collect(),
            skipped_apis: Vec::new(),
            keeps_history: true,
            duplicated_status: DuplicatedStatus::default(),
            success_events: false,
            prometheus_url: None,
            skips_stages: false,
            unschedulable_seconds: Some(300),
        }
    }
}

impl Settings {
    /// Whether neither this namespace nor anything in it is propagated.
    pub fn skips_namespace(&self, namespace: &str) -> bool {
        ["karmada-system", keys::CLUSTER_NAMESPACE].contains(&namespace)
            || names::cluster_of_namespace(namespace).is_some()
            || (!namespace.is_empty() && self.skipped_namespaces.iter().any(|pattern| pattern.0.is_match(namespace)))
    }

    /// Whether this Namespace goes to every cluster without a policy.
    pub fn propagates_namespace(&self, namespace: &Value) -> bool {
        let name = namespace.meta("name");
        let opts_out =
            namespace.label(keys::label::SKIP_AUTO_PROPAGATION).is_some_and(|v| v.eq_ignore_ascii_case("true"));
        name != "default" && !opts_out && !namespace.is_terminating() && !self.skips_namespace(name)
    }

    /// Whether objects of this kind are never propagated.
    pub fn skips_kind(&self, kind: &Kind) -> bool {
        const KARMADA_GROUPS: [&str; 8] =
            ["cluster", "policy", "work", "config", "networking", "autoscaling", "remedy", "apps"];
        let group = kind.group();
        group.strip_suffix(".karmada.io").is_some_and(|short| KARMADA_GROUPS.contains(&short))
            || ["fleetwake.io", "events.k8s.io", "coordination.k8s.io"].contains(&group)
            || (group.is_empty() && kind.kind == "Event")
            || self.skipped_apis.iter().any(|pattern| pattern.covers(kind))
    }

    /// Whether no policy may claim this object.
    pub fn skips(&self, object: &Value) -> bool {
        let namespace = object.meta("namespace");
        let is_hubs_trust = namespace == "kube-system" && object.meta("name") == "extension-apiserver-authentication";
        is_hubs_trust || self.skips_namespace(namespace) || self.skips_kind(&Kind::of(object))
    }
}

/// A regular expression that must match a whole namespace name.
#[derive(Clone, Debug)]
pub struct NamespacePattern(Regex);

impl FromStr for NamespacePattern {
    type Err = regex_lite::Error;

    fn from_str(pattern: &str) -> Result<Self, Self::Err> {
        Regex::new(&format!("^(?:{pattern})$")).map(Self)
    }
}

/// `group`, `group/version`, `group/version/Kind,Kind` or `v1/Kind,Kind`.
#[derive(Clone, Debug)]
pub enum ApiPattern {
    Group(String),
    /// No kinds means all.
    Version(String, Vec<String>),
}

impl ApiPattern {
    fn covers(&self, kind: &Kind) -> bool {
        match self {
            Self::Group(group) => kind.group() == group,
            Self::Version(api_version, kinds) => {
                *api_version == kind.api_version && (kinds.is_empty() || kinds.iter().any(|k| *k == kind.kind))
            }
        }
    }
}

impl FromStr for ApiPattern {
    type Err = &'static str;

    fn from_str(pattern: &str) -> Result<Self, Self::Err> {
        let kinds = |list: &str| list.split(',').map(|kind| kind.trim().to_owned()).collect();
        match pattern.trim().split('/').collect::<Vec<_>>()[..] {
            ["v1"] => Ok(Self::Version("v1".into(), Vec::new())),
            ["v1", list] => Ok(Self::Version("v1".into(), kinds(list))),
            [group] if !group.is_empty() => Ok(Self::Group(group.into())),
            [group, version] => Ok(Self::Version(format!("{group}/{version}"), Vec::new())),
            [group, version, list] => Ok(Self::Version(format!("{group}/{version}"), kinds(list))),
            _ => Err("expected GROUP, GROUP/VERSION, GROUP/VERSION/Kind,Kind or v1/Kind,Kind"),
        }
    }
}
