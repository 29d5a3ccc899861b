//! What the selector `{apiVersion: "*", kind: "*"}` leaves alone.

use fleetwake_json::Value;

use crate::{Kind, json::Untyped};

/// Stands for any API version and kind.
pub const ANY: &str = "*";

/// Whether a wildcard takes objects of this kind at all.
pub fn takes_kind(kind: &Kind) -> bool {
    let group = kind.group();
    let is_policy = group.ends_with(".karmada.io") || group == "fleetwake.io" || group.ends_with(".fleetwake.io");
    // Namespaces go everywhere by themselves. Endpoints inherit their Service's labels without naming it as their owner.
    let is_the_hubs_own = group.is_empty() && ["Namespace", "Node", "Endpoints"].contains(&&*kind.kind);
    !is_policy && !is_the_hubs_own
}

/// Why a wildcard leaves this object alone whatever its labels, if it does.
pub fn exemption(object: &Value) -> Option<&'static str> {
    let is_helms = object.api_version() == "v1"
        && ["Secret", "ConfigMap"].contains(&object.kind())
        && (object["type"] == "helm.sh/release.v1" || object.meta("name").starts_with("sh.helm.release."));
    if !takes_kind(&Kind::of(object)) {
        Some("objects of this kind")
    } else if is_helms {
        Some("Helm's release records")
    } else {
        let mut owners = object["metadata"]["ownerReferences"].items().iter();
        owners.any(|owner| owner["controller"] == true).then_some("objects that a controller owns")
    }
}
