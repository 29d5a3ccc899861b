//! Which API versions of a template's kind the hub shares with members. The scheduler chooses no member without one.

use std::collections::BTreeSet;

use fleetwake_events::{Affected, Decision, Fleet, Live, View, fleet::Edit};
use fleetwake_json::Value;
use fleetwake_schemas::{
    Binding, Cluster,
    json::{Untyped, to_json},
    keys::annotation::SHARED_VERSIONS,
};

/// Records them, unless every member that has the kind serves it as the hub does. False until the hub has answered.
pub fn record(binding: &mut Binding, template: &Value, view: &View, fleet: &Fleet, decision: &mut Decision) -> bool {
    let (key, logged) = (&view.key, template.api_version());
    if binding.spec.placement.is_none() || !has_several(&key.group) {
        return true;
    }
    let named = Some(binding.spec.resource.api_version.as_str()).filter(|named| !named.is_empty()).unwrap_or(logged);
    let differing = fleet.clusters.values().filter(|it| !it.serves(logged, &key.kind) || !it.serves(named, &key.kind));
    let mut versions: BTreeSet<_> = differing.flat_map(|it| it.versions_of(&key.group, &key.kind)).collect();
    let (is_uniform, mut is_known) = (versions.is_empty(), true);
    versions.remove(logged);
    versions.retain(|version| {
        let found = decision.read(view, view.template_target(version));
        is_known &= found != Live::Unread;
        // The answer for a version that is not served is in one that is.
        let is_served = matches!(found, Live::Present(live) if live.api_version() == *version);
        decision.waiting |= !is_served;
        is_served
    });
    versions.insert(logged);
    let text = (!is_uniform).then(|| to_json(&versions).to_string());
    binding.metadata.annotate(SHARED_VERSIONS, text);
    is_known
}

/// The kinds of which a cluster has gained or lost a version.
pub fn concerned(edit: &Edit<Cluster>) -> Vec<Affected> {
    if !edit.changes(|cluster| &cluster.status.api_enablements) {
        return Vec::new();
    }
    let mut affected = Vec::new();
    for (one, other) in [(&edit.old, &edit.new), (&edit.new, &edit.old)] {
        let kinds = one.iter().flat_map(|cluster| cluster.kinds()).filter(|kind| has_several(kind.group()));
        let differing = kinds.filter(|kind| other.as_ref().is_none_or(|it| !it.serves(&kind.api_version, &kind.kind)));
        affected.extend(differing.map(Affected::all_of));
    }
    affected
}

/// Whether a group can have several versions. Of Kubernetes' groups without a dot, only one does.
fn has_several(group: &str) -> bool {
    group.contains('.') || group == "autoscaling"
}
