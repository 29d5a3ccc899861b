//! Whether a member's Namespace may go, which would take everything in it along.

use std::{
    collections::HashSet,
    task::{Poll, ready},
};

use fleetwake_events::{Address, Target, address::is_foreign_work};
use fleetwake_schemas::{Kind, Work, json::Untyped, keys::annotation, kind, names};
use serde_json::Value;

use crate::{
    cascade::owners,
    fields, manifest,
    step::{Step, UNWATCHED_SECONDS},
};

/// What Kubernetes, OpenShift or Istio put into every namespace.
const FIXTURES: [(&str, &str); 4] = [
    ("ServiceAccount", "default"),
    ("ConfigMap", "kube-root-ca.crt"),
    ("ConfigMap", "openshift-service-ca.crt"),
    ("ConfigMap", "istio-ca-root-cert"),
];

/// Why the Namespace must stay, if it must. `Pending` while copies in it are on their way out.
///
/// `is_emptying` says that the Works of those copies are all going to be deleted, if they have not been yet.
pub fn reason_to_stay(step: &mut Step, work: &Work, namespace: &Value, is_emptying: bool) -> Poll<Option<String>> {
    if fields::is_adopted(namespace) {
        return Poll::Ready(Some("Fleetwake did not create it".into()));
    }
    let Some(contents) = ready!(step.contents(namespace.meta("name"))) else {
        if step.seconds_since_deletion(work) >= UNWATCHED_SECONDS {
            return Poll::Ready(Some("the member cannot list all that is in it".into()));
        }
        return wait(step, work, "the member to list all that is in the Namespace");
    };
    let holding = |object: &Value| Poll::Ready(Some(format!("it holds {} {}", object.kind(), object.meta("name"))));
    let uids: HashSet<_> = contents.iter().chain([namespace]).map(|object| object.meta("uid")).collect();
    let mut copies = Vec::new();
    for object in contents.iter().filter(|object| !object.is_terminating()) {
        if owners(object).is_empty() && is_copy(step, object) {
            copies.push(object);
        } else if !is_incidental(object, contents) && !ready!(follows_its_owners(step, object, &uids)) {
            return holding(object);
        }
    }
    // One copy that is still to go is reason enough to wait. A preserved one shows as foreign once it is let go.
    let Some(copy) = copies.first() else { return Poll::Ready(None) };
    let name = copy.annotation(annotation::WORK_NAME).unwrap_or_default();
    let is_going = match ready!(step.read(Target::hub(kind::WORK, &work.metadata.namespace, name))) {
        Some(its_work) => is_emptying || its_work.is_terminating(),
        // It may have gone with its Work since the list was made.
        None => ready!(step.read(step.target_of(copy))).is_none_or(Untyped::is_terminating),
    };
    if is_going { wait(step, work, &format!("{} to go first", step.target_of(copy))) } else { holding(copy) }
}

fn wait<T>(step: &mut Step, work: &Work, what: &str) -> Poll<T> {
    step.note("AwaitingContents", format!("waiting for {what}"));
    step.keep_looking(work);
    Poll::Pending
}

/// Whether an object was delivered for a template. The Work of another controller does not go with the Namespace.
fn is_copy(step: &Step, object: &Value) -> bool {
    manifest::is_managed(object)
        && object.annotation(annotation::WORK_NAME).is_some_and(names::is_object_name)
        && Address::of(Some(step.cluster), object).is_some_and(|address| !is_foreign_work(&address.key))
}

/// Whether Kubernetes made the object without naming an owner: for the namespace, or for a Service.
fn is_incidental(object: &Value, contents: &[Value]) -> bool {
    let is_its_service = |other: &Value| other.kind() == "Service" && other.meta("name") == object.meta("name");
    let is_by_controller =
        || manifest::is_managed(object) || object.label("endpoints.kubernetes.io/managed-by").is_some();
    object.api_version() == "v1"
        && (FIXTURES.contains(&(object.kind(), object.meta("name")))
            || (object.kind() == "Endpoints" && (is_by_controller() || contents.iter().any(is_its_service))))
}

/// Whether an object has owners, and each is either in the namespace, where it is judged itself, or gone.
fn follows_its_owners(step: &mut Step, object: &Value, uids: &HashSet<&str>) -> Poll<bool> {
    for owner in owners(object).iter().filter(|owner| !uids.contains(owner["uid"].as_str().unwrap_or_default())) {
        let outside = Target::hub(Kind::of(owner), "", owner["name"].as_str().unwrap_or_default()).on(step.cluster);
        if ready!(step.read(outside)).is_some_and(|found| owner["uid"] == found.meta("uid") && !found.is_terminating())
        {
            return Poll::Ready(false);
        }
    }
    Poll::Ready(!owners(object).is_empty())
}
