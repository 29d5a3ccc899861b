//! Whether a member's Namespace or CRD may be deleted, which also deletes every object in it or of its kind.

use std::{
    collections::HashSet,
    task::{Poll, ready},
};

use fleetwake_events::{Address, Query, Target, address::is_foreign_work};
use fleetwake_json::Value;
use fleetwake_schemas::{Kind, ReasonCode, Work, json::Untyped, keys::annotation, kind, names};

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

/// Whether deleting an object deletes others that it does not own.
pub fn is_container(object: &Value) -> bool {
    kind::NAMESPACE.describes(object) || kind::CRD.describes(object)
}

/// Why the Namespace or CRD must stay, if it must. `Pending` while copies in it are on their way out.
///
/// `is_emptying` says that the Works of those copies are all going to be deleted, if they have not been yet.
pub fn reason_to_stay(step: &mut Step, work: &Work, container: &Value, is_emptying: bool) -> Poll<Option<String>> {
    if fields::is_adopted(container) {
        return Poll::Ready(Some("Fleetwake did not create it".into()));
    }
    let Some(contents) = ready!(list(step, container)) else {
        if step.seconds_since_deletion(work) >= UNWATCHED_SECONDS {
            return Poll::Ready(Some("the member cannot list all that is in it".into()));
        }
        return wait(step, work, &format!("the member to list all that is in the {}", container.kind()));
    };
    let holding = |object: &Value| Poll::Ready(Some(format!("it holds {} {}", object.kind(), object.meta("name"))));
    let uids: HashSet<_> = contents.iter().chain([container]).map(|object| object.meta("uid")).collect();
    let mut copies = Vec::new();
    for object in contents.iter().filter(|object| !object.is_terminating()) {
        if owners(object).is_empty() && is_copy(step, object) {
            copies.push(object);
        } else if !is_incidental(object, contents) && !ready!(follows_its_owners(step, object, &uids)) {
            return holding(object);
        }
    }
    // One copy that awaits deletion is enough to wait. A preserved copy counts as foreign once it is unmanaged.
    let Some(copy) = copies.first() else { return Poll::Ready(None) };
    let name = copy.annotation(annotation::WORK_NAME).unwrap_or_default();
    let is_going = match ready!(step.read(Target::hub(kind::WORK, &work.metadata.namespace, name))) {
        Some(its_work) => is_emptying || its_work.is_terminating(),
        // It may have gone with its Work since the list was made.
        None => ready!(step.read(step.target_of(copy))).is_none_or(Untyped::is_terminating),
    };
    if is_going { wait(step, work, &format!("{} to go first", step.target_of(copy))) } else { holding(copy) }
}

/// The metadata of every object that would be deleted with the container; `None` if the member cannot list them.
fn list<'a>(step: &mut Step<'a>, container: &Value) -> Poll<Option<&'a [Value]>> {
    if kind::NAMESPACE.describes(container) {
        return step.contents(container.meta("name"));
    }
    let (spec, text) = (&container["spec"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
    // The stored version needs no conversion webhook, which may have gone with its operator.
    let served = spec["versions"].items().iter().filter(|version| version["served"] == true);
    let Some(version) = served.max_by_key(|version| version["storage"] == true) else { return Poll::Ready(None) };
    let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
    step.list(Kind::new(&api_version, &text(&spec["names"]["kind"])), "", Query::Matching(String::new()))
}

fn wait<T>(step: &mut Step, work: &Work, what: &str) -> Poll<T> {
    step.note(ReasonCode::AwaitingContents, format!("waiting for {what}"));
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

/// Whether an object has owners, and each is either among the contents, where it is judged itself, or gone.
fn follows_its_owners(step: &mut Step, object: &Value, uids: &HashSet<&str>) -> Poll<bool> {
    for owner in owners(object).iter().filter(|owner| !uids.contains(owner["uid"].as_str().unwrap_or_default())) {
        // A reference does not say whether its kind is cluster-scoped.
        let answers = ["", object.meta("namespace")].map(|namespace| {
            let name = owner["name"].as_str().unwrap_or_default();
            step.read(Target::hub(Kind::of(owner), namespace, name).on(step.cluster))
        });
        for answer in answers {
            if ready!(answer).is_some_and(|found| owner["uid"] == found.meta("uid") && !found.is_terminating()) {
                return Poll::Ready(false);
            }
        }
    }
    Poll::Ready(!owners(object).is_empty())
}
