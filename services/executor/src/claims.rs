//! Whether a member would delete volume claims along with a custom resource. Only the member can tell: its operator
//! made the claims, and the manifest does not mention them.

use std::{
    collections::{BTreeSet, HashSet},
    task::{Poll, ready},
};

use fleetwake_events::Query;
use fleetwake_interpreter::lifecycle::{is_understood, uninstalls};
use fleetwake_schemas::{Kind, json::Untyped, keys::label, kind::group_of};
use serde_json::Value;

use crate::{cascade::owners, manifest::is_custom, step::Step};

const CLAIM: Kind = Kind::known("v1", "PersistentVolumeClaim");
const STATEFUL_SET: Kind = Kind::known("apps/v1", "StatefulSet");

/// Whether the copy owns a claim or has installed one, directly or through other objects, or may well have.
pub fn go_with(step: &mut Step, copy: &Value) -> Poll<bool> {
    if !is_custom(copy) || copy.label(label::HOLDS_DATA) == Some("false") {
        return Poll::Ready(false);
    }
    search(step, copy).map(|found| found.unwrap_or_else(|| !is_understood(copy)))
}

/// Follows the owners of all claims upwards, one level in each step. `None` if the member refuses a list.
fn search(step: &mut Step, copy: &Value) -> Poll<Option<bool>> {
    // An owner is in the namespace of what it owns, whereas Flux installs into any.
    let namespace = if uninstalls(copy) { "" } else { copy.meta("namespace") };
    let Some(mut owned) = ready!(list(step, [CLAIM], namespace)) else { return Poll::Ready(None) };
    if owned.is_empty() || owned.iter().any(|claim| is_installed_by(claim, copy)) {
        return Poll::Ready(Some(!owned.is_empty()));
    }
    // Kubernetes leaves the claims of a StatefulSet without an owner, but many operators delete them with their own kind.
    if !is_understood(copy) {
        let Some(sets) = ready!(list(step, [STATEFUL_SET], namespace)) else { return Poll::Ready(None) };
        let with_claims: HashSet<_> = owned.iter().flat_map(|claim| possible_sets(claim)).collect();
        owned.extend(sets.into_iter().filter(|set| with_claims.contains(&(set.meta("namespace"), set.meta("name")))));
    }
    let mut seen = HashSet::new();
    while !owned.is_empty() {
        // A claim that a Pod owns is an ephemeral volume, which would go with that Pod in any case.
        let references = owned.iter().flat_map(|object| owners(object)).filter(|owner| owner["kind"] != "Pod");
        let references: Vec<_> = references.filter(|owner| seen.insert(uid(owner))).collect();
        let uids: HashSet<_> = references.iter().map(|owner| uid(owner)).collect();
        if uids.contains(copy.meta("uid")) {
            return Poll::Ready(Some(true));
        }
        let kinds: BTreeSet<_> = references.into_iter().map(Kind::of).collect();
        let Some(candidates) = ready!(list(step, kinds, namespace)) else { return Poll::Ready(None) };
        owned = candidates.into_iter().filter(|object| uids.contains(object.meta("uid"))).collect();
        if owned.iter().any(|object| is_installed_by(object, copy)) {
            return Poll::Ready(Some(true));
        }
    }
    Poll::Ready(Some(false))
}

/// The metadata of the objects of these kinds that are not being deleted. All lists are asked for together.
fn list<'a>(
    step: &mut Step<'a>,
    kinds: impl IntoIterator<Item = Kind>,
    namespace: &str,
) -> Poll<Option<Vec<&'a Value>>> {
    let answers: Vec<_> =
        kinds.into_iter().map(|kind| step.list(kind, namespace, Query::Matching(String::new()))).collect();
    let mut objects = Vec::new();
    for answer in answers {
        let Some(listed) = ready!(answer) else { return Poll::Ready(None) };
        objects.extend(listed.iter().filter(|object| !object.is_terminating()));
    }
    Poll::Ready(Some(objects))
}

fn uid(owner: &Value) -> &str {
    owner["uid"].as_str().unwrap_or_default()
}

/// The namespace and name of each StatefulSet that would call a claim so: TEMPLATE-SET-ORDINAL.
fn possible_sets(claim: &Value) -> impl Iterator<Item = (&str, &str)> {
    let numbered = claim.meta("name").rsplit_once('-').filter(|(_, ordinal)| ordinal.parse::<u32>().is_ok());
    let stem = numbered.map_or("", |(stem, _)| stem);
    stem.match_indices('-').map(move |(at, _)| (claim.meta("namespace"), &stem[at + 1..]))
}

/// Flux sets no owner on what it installs. It names the release in two labels of the release's API group.
fn is_installed_by(object: &Value, release: &Value) -> bool {
    let group = group_of(release.api_version());
    let names_it = |field: &str| object.label(&format!("{group}/{field}")) == Some(release.meta(field));
    uninstalls(release) && names_it("name") && names_it("namespace")
}
