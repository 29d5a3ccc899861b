//! The claims that a StatefulSet has left on a member. Kubernetes made them, so they carry none of Fleetwake's marks.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use fleetwake_events::Target;
use fleetwake_json::Value;
use fleetwake_runtime::api::{Api, Error};
use fleetwake_schemas::{
    Meta, Reference,
    json::Untyped,
    keys::{annotation, label},
    kind, names,
};

use super::matching;

/// The member's claims that are named as a StatefulSet's, and that belong to none there.
pub(super) async fn strays(member: &Api, namespace: &str) -> Result<Vec<Value>> {
    let list = async |kind| member.get(&matching(kind, namespace, "")).await;
    let (Some(claims), Some(sets)) = (list(kind::CLAIM).await?, list(kind::STATEFUL_SET).await?) else {
        return Ok(Vec::new());
    };
    let sets: HashSet<_> = sets.items().iter().map(|set| (set.meta("namespace"), set.meta("name"))).collect();
    let is_stray = |claim: &&Value| {
        let readings = names::claim_readings(claim.meta("name"));
        !readings.is_empty()
            && readings.iter().all(|(_, set)| !sets.contains(&(claim.meta("namespace"), *set)))
            && claim.label(label::MANAGED).is_none()
            && !claim.is_terminating()
            && Meta::of(claim).owner_references.is_empty()
    };
    Ok(claims.items().iter().filter(is_stray).cloned().collect())
}

/// Those of the `strays` whose StatefulSet the hub propagates, and has none of these `works` for.
pub(super) async fn left_behind(hub: &Api, strays: Vec<Value>, works: &[Value]) -> Result<Vec<Value>> {
    let (mut sets, mut left) = (BTreeMap::new(), Vec::new());
    for claim in strays {
        for (_, name) in names::claim_readings(claim.meta("name")) {
            let target = Target::hub(kind::STATEFUL_SET, claim.meta("namespace"), name);
            if !sets.contains_key(&target) {
                let set = match hub.get(&target).await {
                    // An installation that may not read StatefulSets propagates none.
                    Err(Error::Refused { code: 403, .. }) => None,
                    answer => answer?,
                };
                sets.insert(target.clone(), set);
            }
            if sets[&target].as_ref().is_some_and(|set| has_left(set, &claim, works)) {
                left.push(claim.clone());
                break;
            }
        }
    }
    Ok(left)
}

/// Whether the hub's `set` made a claim like this, and is not meant for the cluster with these `works`.
pub(crate) fn has_left(set: &Value, claim: &Value, works: &[Value]) -> bool {
    let (spec, own_works) = (&set["spec"], names::work_names(&Reference::of(set)));
    let is_template = |prefix: &str| spec["volumeClaimTemplates"].items().iter().any(|it| it.meta("name") == prefix);
    // The StatefulSet's controller gives each claim the labels of its selector.
    let mut labels = spec["selector"]["matchLabels"].as_object().into_iter().flatten();
    [annotation::POLICY_NAME, annotation::CLUSTER_POLICY_NAME].iter().any(|key| set.annotation(key).is_some())
        && names::claim_readings(claim.meta("name"))
            .iter()
            .any(|(prefix, name)| *name == set.meta("name") && is_template(prefix))
        && labels.all(|(key, value)| claim.label(key) == value.as_str())
        && works.iter().all(|work| own_works.iter().all(|name| name != work.meta("name")))
}
