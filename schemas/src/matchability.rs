//! Why a resource selector can match nothing, whatever objects there are.

use crate::{
    Kind,
    selector::{ResourceSelector, names_version},
    validation::{Problem, Unmatchable},
};

/// How the hub serves a kind, in any version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Served {
    #[default]
    Unknown,
    No,
    Namespaced,
    ClusterScoped,
    /// The fleet's settings keep it from being propagated.
    Skipped,
}

/// How many selectors of one policy are explained. Each costs a search of all kinds.
const MAX_EXPLAINED: usize = 5;

/// Checks the selectors of a policy in `namespace`. `known` are kinds that exist, for suggesting one.
pub fn check(
    selectors: &[ResourceSelector],
    namespace: &str,
    served: impl Fn(&Kind) -> Served,
    known: &[Kind],
) -> Unmatchable {
    let (mut problems, mut count) = (Vec::new(), 0);
    for (index, selector) in selectors.iter().enumerate() {
        let kind = selector.target_kind();
        let Some((field, mut message)) = cause(selector, namespace, served(&kind), known) else { continue };
        count += 1;
        if problems.len() < MAX_EXPLAINED {
            if let Some(near) = nearest(&kind, known).filter(|_| ["kind", "apiVersion"].contains(&field)) {
                message += &format!("; the nearest kind is {near}");
            }
            problems.push(Problem { field: format!("spec.resourceSelectors[{index}].{field}"), message });
        }
    }
    Unmatchable { problems, is_all: count > 0 && count == selectors.len() }
}

fn cause(
    selector: &ResourceSelector,
    namespace: &str,
    served: Served,
    known: &[Kind],
) -> Option<(&'static str, String)> {
    let kind = selector.target_kind();
    let mut versions = known.iter().filter(|it| it.kind == kind.kind && it.group() == kind.group()).peekable();
    let lacks_version =
        versions.peek().is_some() && !versions.any(|it| names_version(&kind.api_version, &it.api_version));
    let mut tests =
        selector.label_selector.iter().filter(|_| selector.name.is_empty()).flat_map(|it| &it.match_expressions);
    let (field, message) = if selector.is_wildcard() && selector.wildcard_key().is_none() {
        ("labelSelector", "wildcards need a labelSelector that requires a label, and no name".to_owned())
    } else if !selector.is_wildcard() && (kind.kind.contains('*') || kind.api_version.contains('*')) {
        ("kind", "kinds match exactly, without wildcards, unless both apiVersion and kind are \"*\"".to_owned())
    } else if served == Served::Skipped {
        ("namespace", "objects of this kind, or of the policy's namespace, are never propagated".to_owned())
    } else if served == Served::No && !selector.is_wildcard() {
        ("kind", format!("there is no kind {:?} in {:?}", kind.kind, kind.api_version))
    } else if lacks_version {
        ("apiVersion", format!("{} is not served as {:?}", kind.kind, kind.api_version))
    } else if served == Served::ClusterScoped && !(namespace.is_empty() && selector.namespace.is_empty()) {
        ("namespace", format!("a {} is in no namespace, so only a cluster-wide policy selects it", kind.kind))
    } else if selector.name.contains('*') || selector.namespace.contains('*') {
        ("name", "names and namespaces match exactly, without wildcards; leave one out to match any".to_owned())
    } else if tests.any(|test| !test.is_well_formed()) {
        (
            "labelSelector",
            "In and NotIn need values, Exists and DoesNotExist take none, and there is no other operator".to_owned(),
        )
    } else {
        return None;
    };
    Some((field, message))
}

/// The kind that was most likely meant: one of the same name in another spelling, number or group, or a close one.
fn nearest<'a>(wanted: &Kind, known: &'a [Kind]) -> Option<&'a Kind> {
    // No kind's name is longer, and comparing costs the product of two lengths.
    let name: String = wanted.kind.chars().take(64).flat_map(char::to_lowercase).collect();
    let distance = |kind: &Kind| strsim::damerau_levenshtein(&name, &kind.kind.to_lowercase());
    let near =
        known.iter().filter(|kind| *kind != wanted).map(|kind| (distance(kind), kind.group() != wanted.group(), kind));
    near.filter(|(distance, ..)| *distance <= (name.len() / 3).max(2)).min().map(|(.., kind)| kind)
}

#[cfg(test)]
mod tests {
    use fleetwake_json::json;

    use super::*;

    #[test]
    fn selector_that_can_never_match_names_its_cause_and_the_nearest_kind() {
        let known = [("v1", "ConfigMap"), ("apps/v1", "Deployment"), ("v1", "Node"), ("a.test/v1", "Pool")];
        let known = known.map(|(version, kind)| Kind::new(version, kind));
        let served = |kind: &Kind| match known.iter().find(|it| it.kind == kind.kind && it.group() == kind.group()) {
            None => Served::No,
            Some(node) if node.kind == "Node" => Served::ClusterScoped,
            Some(_) => Served::Namespaced,
        };
        let bad_test = json!({"matchExpressions": [{"key": "a", "operator": "Equals", "values": ["b"]}]});
        for (selector, words) in [
            (json!({"apiVersion": "v1", "kind": "configmap"}), Some("nearest kind is v1 ConfigMap")),
            (json!({"apiVersion": "apps/v1", "kind": "deployments"}), Some("nearest kind is apps/v1 Deployment")),
            (json!({"apiVersion": "v1", "kind": "Deployment"}), Some("nearest kind is apps/v1 Deployment")),
            (json!({"apiVersion": "apps/v1beta1", "kind": "Deployment"}), Some("not served as \"apps/v1beta1\"")),
            (json!({"apiVersion": "v1", "kind": "*"}), Some("wildcards")),
            (json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "web-*"}), Some("wildcards")),
            (json!({"apiVersion": "v1", "kind": "Node"}), Some("cluster-wide")),
            (json!({"apiVersion": "v1", "kind": "ConfigMap", "labelSelector": bad_test}), Some("operator")),
            (json!({"apiVersion": "v1", "kind": "ConfigMap"}), None),
            (json!({"apiVersion": "a.test/v1beta1", "kind": "Pool"}), None),
        ] {
            let found = check(&[fleetwake_json::from_value(selector.clone()).unwrap()], "shop", served, &known);
            assert_eq!(found.is_all, words.is_some(), "{selector}");
            assert!(words.is_none_or(|words| found.problems[0].message.contains(words)), "{found:?}");
        }
    }
}
