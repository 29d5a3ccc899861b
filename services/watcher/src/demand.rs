//! Which kinds the hub's policies, bindings and Works need followed.

use std::collections::BTreeMap;

use fleetwake_events::Settings;
use fleetwake_json::Value;
use fleetwake_schemas::{Kind, json::Untyped, keys::annotation, kind, limits, wildcard};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// The longest group, version and kind together. No server has more, and the sync status might not fit in a message.
const LONGEST_NAME: usize = 253 + 1 + 63 + 63;

/// A kind in any version.
pub(crate) type GroupKind = (String, String);

pub(crate) fn group_kind(kind: &Kind) -> GroupKind {
    (kind.group().to_owned(), kind.kind.to_string())
}

/// Counts the objects that need each kind.
#[derive(Default)]
pub(crate) struct Demand {
    counts: Mutex<BTreeMap<Kind, usize>>,
    pub grew: Notify,
}

impl Demand {
    pub(crate) fn replace(&self, old: &[Kind], new: &[Kind]) {
        if old == new {
            return;
        }
        let mut counts = self.counts.lock();
        for kind in new {
            let count = counts.entry(kind.clone()).or_default();
            *count += 1;
            if *count == 1 {
                self.grew.notify_one();
            }
        }
        for kind in old {
            match counts.get_mut(kind) {
                Some(count) if *count > 1 => *count -= 1,
                _ => _ = counts.remove(kind),
            }
        }
    }

    /// Each needed kind, in one of the versions that name it.
    pub(crate) fn kinds(&self) -> BTreeMap<GroupKind, Kind> {
        self.counts.lock().keys().map(|kind| (group_kind(kind), kind.clone())).collect()
    }
}

/// The kinds that a hub object needs followed.
pub fn needs_of(object: &Value, settings: &Settings) -> Vec<Kind> {
    let (spec, is) = (&object["spec"], |kinds: &[Kind]| kinds.iter().any(|kind| kind.describes(object)));
    let mut needs: Vec<_> = if is(&[kind::PROPAGATION_POLICY, kind::CLUSTER_PROPAGATION_POLICY]) {
        spec["resourceSelectors"].items().iter().map(Kind::of).filter(|kind| !settings.skips_kind(kind)).collect()
    } else if is(&[kind::RESOURCE_BINDING, kind::CLUSTER_RESOURCE_BINDING]) {
        let dependencies: Value =
            serde_json::from_str(object.annotation(annotation::DEPENDENCIES).unwrap_or("[]")).unwrap_or_default();
        dependencies.items().iter().chain([&spec["resource"]]).map(Kind::of).collect()
    } else if is(&[kind::WORK]) {
        spec["workload"]["manifests"].items().iter().map(Kind::of).collect()
    } else {
        Vec::new()
    };
    needs.retain(|kind| kind.kind != wildcard::ANY && kind.api_version.len() + kind.kind.len() <= LONGEST_NAME);
    needs.sort();
    needs.dedup();
    // Each is a watch on every API server. A policy with more is refused.
    needs.truncate(limits::MAX_KINDS);
    needs
}

#[cfg(test)]
mod tests {
    use fleetwake_json::json;

    use super::*;

    #[test]
    fn one_object_needs_only_so_many_kinds_and_none_that_cannot_exist() {
        let needs = |kinds: Vec<String>| {
            let selectors: Vec<_> = kinds.iter().map(|kind| json!({"apiVersion": "a.test/v1", "kind": kind})).collect();
            let mut policy = fleetwake_schemas::json::to_json(&kind::PROPAGATION_POLICY);
            policy["spec"] = json!({"resourceSelectors": selectors});
            needs_of(&policy, &Settings::default())
        };
        assert_eq!(needs(vec!["Pool".into(), "x".repeat(1 << 20)]), [Kind::new("a.test/v1", "Pool")]);
        assert_eq!(needs((0..5000).map(|number| format!("Kind{number}")).collect()).len(), limits::MAX_KINDS);
    }
}
