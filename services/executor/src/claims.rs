//! Whether a member would delete volume claims along with a custom resource. Only the member can tell: its operator
//! made the claims, and the manifest does not mention them.

use std::{
    collections::{BTreeSet, HashSet},
    task::{Poll, ready},
};

use fleetwake_events::Query;
use fleetwake_interpreter::lifecycle::{is_understood, runs_to_completion, uninstalls};
use fleetwake_json::Value;
use fleetwake_schemas::{
    Kind, Reference,
    json::Untyped,
    keys::label,
    kind::{self, group_of, is_custom},
    names,
};

use crate::{cascade::owners, step::Step};

const FLUX_RELEASES: [Kind; 2] = [
    Kind::known("helm.toolkit.fluxcd.io/v2", "HelmRelease"),
    Kind::known("kustomize.toolkit.fluxcd.io/v1", "Kustomization"),
];

/// An object whose deletion takes another along.
struct Parent<'a> {
    kind: Kind,
    /// Where it is, unless its kind is cluster-scoped.
    namespace: &'a str,
    name: &'a str,
}

impl Parent<'_> {
    fn identities(&self) -> [Reference; 2] {
        [self.namespace, ""].map(|it| Reference::new(&self.kind.api_version, &self.kind.kind, it, self.name))
    }
}

/// Whether the copy owns a claim or has installed one, directly or through other objects, or may well have.
pub fn go_with(step: &mut Step, copy: &Value) -> Poll<bool> {
    // A run that moves starts anew, so its scratch space is of no use, and keeping it would do the work twice.
    if !is_custom(copy) || runs_to_completion(copy) || copy.label(label::HOLDS_DATA) == Some("false") {
        return Poll::Ready(false);
    }
    search(step, copy).map(|found| found.unwrap_or_else(|| !is_understood(copy)))
}

/// Follows the parents of all claims upwards, one level in each step. `None` if the member forbids a list.
fn search(step: &mut Step, copy: &Value) -> Poll<Option<bool>> {
    let Some(reaches_far) = ready!(reaches_other_namespaces(step, copy)) else { return Poll::Ready(None) };
    let namespace = if reaches_far { "" } else { copy.meta("namespace") };
    let parents_of = |object| {
        owners_of(object).chain(containers_of(object).chain(installers_of(object)).filter(move |_| reaches_far))
    };
    let Some(claims) = ready!(list(step, [kind::CLAIM], namespace)) else { return Poll::Ready(None) };
    let mut parents: Vec<_> = claims.iter().copied().flat_map(parents_of).collect();
    // Kubernetes and Helm leave the claims of a StatefulSet, but many operators delete them with their own kind.
    if !claims.is_empty() && !is_understood(copy) {
        let Some(sets) = ready!(list(step, [kind::STATEFUL_SET], namespace)) else { return Poll::Ready(None) };
        let with_claims: HashSet<_> = claims.iter().copied().flat_map(possible_sets).collect();
        let sets = sets.into_iter().filter(|set| with_claims.contains(&(set.meta("namespace"), set.meta("name"))));
        parents.extend(sets.flat_map(owners_of));
    }
    let mut seen = HashSet::new();
    while !parents.is_empty() {
        let named: HashSet<_> = parents.iter().flat_map(Parent::identities).collect();
        if named.contains(&Reference::of(copy)) {
            return Poll::Ready(Some(true));
        }
        let kinds: BTreeSet<_> = parents.into_iter().map(|parent| parent.kind).collect();
        let Some(objects) = ready!(list(step, kinds, namespace)) else { return Poll::Ready(None) };
        let is_named = |object: &Value| named.contains(&Reference::of(object)) || named.contains(&as_container(object));
        let is_next = |object: &&Value| is_named(object) && seen.insert(Reference::of(object));
        parents = objects.into_iter().filter(is_next).flat_map(parents_of).collect();
    }
    Poll::Ready(Some(false))
}

/// An owner is in the namespace of what it owns, unless it has none. Flux installs into any, also for a release's owner.
fn reaches_other_namespaces(step: &mut Step, copy: &Value) -> Poll<Option<bool>> {
    let namespace = copy.meta("namespace");
    if is_understood(copy) || uninstalls(copy) || namespace.is_empty() {
        return Poll::Ready(Some(!is_understood(copy)));
    }
    list(step, FLUX_RELEASES, namespace).map(|releases| Some(releases?.into_iter().any(|it| !owners(it).is_empty())))
}

/// The metadata of the objects of these kinds that are not being deleted. All lists are asked for together.
fn list<'a>(
    step: &mut Step<'a>,
    kinds: impl IntoIterator<Item = Kind>,
    namespace: &str,
) -> Poll<Option<Vec<&'a Value>>> {
    let answers: Vec<_> = kinds.into_iter().map(|kind| step.list(kind, namespace, Query::Outlines)).collect();
    let mut objects = Vec::new();
    for answer in answers {
        let Some(listed) = ready!(answer) else { return Poll::Ready(None) };
        objects.extend(listed.iter().filter(|object| !object.is_terminating()));
    }
    Poll::Ready(Some(objects))
}

/// A claim that a Pod owns is an ephemeral volume, which would go with that Pod in any case.
fn owners_of(object: &Value) -> impl Iterator<Item = Parent<'_>> {
    owners(object).iter().filter(|owner| owner["kind"] != "Pod").filter_map(|owner| {
        Some(Parent { kind: Kind::of(owner), namespace: object.meta("namespace"), name: owner["name"].as_str()? })
    })
}

/// The Namespace that an object is in, and the CRD of its kind. Metadata tells no more of that CRD than its group.
fn containers_of(object: &Value) -> impl Iterator<Item = Parent<'_>> {
    let group = if is_custom(object) { group_of(object.api_version()) } else { "" };
    let named = [(kind::NAMESPACE, object.meta("namespace")), (kind::CRD, group)];
    named.into_iter().filter(|(_, name)| !name.is_empty()).map(|(kind, name)| Parent { kind, namespace: "", name })
}

/// The identity by which [`containers_of`] would name this object.
fn as_container(object: &Value) -> Reference {
    match object.meta("name").split_once('.').filter(|_| kind::CRD.describes(object)) {
        Some((_, group)) => Reference { name: group.to_owned(), ..Reference::of(object) },
        None => Reference::of(object),
    }
}

/// Flux sets no owner on what it installs. It names the release in two labels of the release's API group.
fn installers_of(object: &Value) -> impl Iterator<Item = Parent<'_>> {
    FLUX_RELEASES.into_iter().filter_map(|kind| {
        let [namespace, name] = ["namespace", "name"].map(|field| object.label(&format!("{}/{field}", kind.group())));
        Some(Parent { namespace: namespace?, name: name?, kind })
    })
}

/// The namespace and name of each StatefulSet that would give a claim this name.
fn possible_sets(claim: &Value) -> impl Iterator<Item = (&str, &str)> {
    names::claim_readings(claim.meta("name")).into_iter().map(|(_, set)| (claim.meta("namespace"), set))
}
