//! Choosing objects by kind, name and labels.

use fleetwake_json::Value;

use crate::{Kind, json::Untyped, kind::group_of, meta::Strings, wildcard};

api_struct! {
    /// Chooses objects by their labels. An empty selector chooses all.
    LabelSelector {
        optional {
            match_labels: Strings,
            match_expressions: Vec<Requirement>,
        }
    }

    /// One test of a label or field.
    Requirement {
        required {
            key: String,
            operator: String,
        }
        optional {
            values: Vec<String>,
        }
    }

    /// Chooses templates: by name if one is given, else by labels, else all of the kind.
    ResourceSelector {
        required {
            api_version: String,
            kind: String,
        }
        optional {
            namespace: String,
            name: String,
            label_selector: Option<LabelSelector>,
        }
    }
}

impl LabelSelector {
    /// Whether the labels that `label` looks up pass every test.
    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.match_labels.iter().all(|(key, value)| label(key) == Some(value))
            && self.match_expressions.iter().all(|test| test.holds(label(&test.key)))
    }
}

impl Requirement {
    /// Whether the operator exists, and has values exactly if it needs them.
    pub fn is_well_formed(&self) -> bool {
        matches!(
            (self.operator.as_str(), self.values.is_empty()),
            ("In" | "NotIn", false) | ("Exists" | "DoesNotExist", true)
        )
    }

    /// Whether a value passes. A malformed test passes nothing.
    pub fn holds(&self, value: Option<&str>) -> bool {
        let listed = value.is_some_and(|value| self.values.iter().any(|wanted| wanted == value));
        match (self.operator.as_str(), self.values.is_empty()) {
            ("In", false) => listed,
            ("NotIn", false) => !listed,
            ("Exists", true) => value.is_some(),
            ("DoesNotExist", true) => value.is_none(),
            _ => false,
        }
    }
}

/// Whether an `apiVersion` in a selector stands for objects that are read in `actual`.
///
/// An object is the same in every version of its group, and a version that a CRD retires must not drop what names it.
/// Kubernetes' oldest groups have served only `v1` for years, apart from `autoscaling`, so any other is a mistake.
pub fn names_version(named: &str, actual: &str) -> bool {
    let group = group_of(named);
    named == actual
        || (group == group_of(actual) && (group.contains('.') || ["autoscaling/v1", "autoscaling/v2"].contains(&named)))
}

/// How closely a selector names an object: Karmada's implicit priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Specificity {
    Wildcard,
    Kind,
    Labels,
    Name,
}

impl ResourceSelector {
    pub fn target_kind(&self) -> Kind {
        Kind::new(&self.api_version, &self.kind)
    }

    pub fn is_wildcard(&self) -> bool {
        self.kind == wildcard::ANY && self.api_version == wildcard::ANY
    }

    /// Whether it can select objects of a kind with this name.
    pub fn covers_kind(&self, kind: &str) -> bool {
        self.kind == kind || self.wildcard_key().is_some()
    }

    /// For a wildcard, a label that all its objects have. Without one it would take all of the hub, so it takes nothing.
    pub fn wildcard_key(&self) -> Option<&str> {
        let labels = self.label_selector.as_ref().filter(|_| self.is_wildcard() && self.name.is_empty())?;
        let tests = labels.match_expressions.iter().filter(|test| ["In", "Exists"].contains(&test.operator.as_str()));
        labels.match_labels.keys().chain(tests.map(|test| &test.key)).next().map(String::as_str)
    }

    /// How closely it names the object, if it matches at all.
    pub fn specificity(&self, object: &Value) -> Option<Specificity> {
        let in_namespace = self.namespace.is_empty() || self.namespace == object.meta("namespace");
        if let Some(labels) = self.wildcard_key().and(self.label_selector.as_ref()) {
            let is_taken = in_namespace && labels.matches(|key| object.label(key));
            return (is_taken && wildcard::exemption(object).is_none()).then_some(Specificity::Wildcard);
        }
        if self.kind != object.kind() || !names_version(&self.api_version, object.api_version()) || !in_namespace {
            return None;
        }
        match &self.label_selector {
            _ if !self.name.is_empty() => (self.name == object.meta("name")).then_some(Specificity::Name),
            Some(labels) => labels.matches(|key| object.label(key)).then_some(Specificity::Labels),
            None => Some(Specificity::Kind),
        }
    }
}

/// The best match among the selectors of a policy in `namespace`, which never reaches outside that namespace.
pub fn best_match(selectors: &[ResourceSelector], namespace: &str, object: &Value) -> Option<Specificity> {
    if !namespace.is_empty() && namespace != object.meta("namespace") {
        return None;
    }
    selectors.iter().filter_map(|selector| selector.specificity(object)).max()
}

/// The API version in which selectors name an object: its own if any does, or else that of the first that matches.
pub fn named_version<'a>(selectors: &'a [ResourceSelector], object: &Value) -> Option<&'a str> {
    let matching =
        selectors.iter().filter(|selector| !selector.is_wildcard() && selector.specificity(object).is_some());
    matching.map(|selector| selector.api_version.as_str()).min_by_key(|version| *version != object.api_version())
}

#[cfg(test)]
mod tests {
    use fleetwake_json::json;

    use super::*;

    fn selector(labels: Value) -> ResourceSelector {
        fleetwake_json::from_value(json!({"apiVersion": "*", "kind": "*", "labelSelector": labels})).unwrap()
    }

    #[test]
    fn wildcard_takes_what_a_release_wrote_and_nothing_that_was_made_from_it() {
        let release = selector(json!({"matchLabels": {"app": "shop"}}));
        for (api_version, kind, name, is_controlled, is_taken) in [
            ("apps/v1", "Deployment", "web", false, true),
            ("a.test/v1", "Pool", "web", false, true),
            ("rbac.authorization.k8s.io/v1", "ClusterRole", "web", false, true),
            ("v1", "Secret", "login", false, true),
            ("v1", "Secret", "sh.helm.release.v1.shop.v1", false, false),
            ("v1", "ConfigMap", "sh.helm.release.v1.shop.v1", false, false),
            ("apps/v1", "ReplicaSet", "web-1", true, false),
            ("v1", "Endpoints", "web", false, false),
            ("policy.karmada.io/v1alpha1", "OverridePolicy", "web", false, false),
        ] {
            let owners = json!([{"controller": is_controlled}]);
            let metadata = json!({"name": name, "labels": {"app": "shop"}, "ownerReferences": owners});
            let object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
            assert_eq!(release.specificity(&object), is_taken.then_some(Specificity::Wildcard), "{kind} {name}");
        }
    }

    #[test]
    fn wildcard_that_requires_no_label_takes_nothing() {
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"labels": {"app": "shop"}}});
        let test = |key: &str, operator: &str| json!({"matchExpressions": [{"key": key, "operator": operator}]});
        for labels in [json!(null), json!({}), test("other", "DoesNotExist")] {
            assert_eq!(selector(labels).specificity(&object), None);
        }
        assert!(selector(test("app", "Exists")).specificity(&object).is_some());
    }
}
