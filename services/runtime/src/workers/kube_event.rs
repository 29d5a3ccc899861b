//! Kubernetes Events.

use fleetwake_events::{KubeEvent, Write};
use fleetwake_json::json;
use fleetwake_schemas::{Time, json::Untyped};
use jiff::Timestamp;

use crate::api::Api;

/// The API's limit for an Event's message.
const MAX_MESSAGE_BYTES: usize = 1024;

/// Creates an Event of the type `severity`. A lost one is not retried: conditions and history say the same.
pub(super) async fn raise(hub: &Api, service: &str, severity: &str, kube_event: &KubeEvent) {
    let (about, now) = (&kube_event.about, Time::from(Timestamp::now()));
    // `kubectl describe` finds an object's Events by its UID.
    let found = if kube_event.uid.is_empty() { hub.get(about).await.ok().flatten() } else { None };
    let uid = found.as_ref().map_or(kube_event.uid.as_str(), |object| object.meta("uid"));
    let namespace = if about.namespace.is_empty() { "default" } else { &about.namespace };
    let event = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"namespace": namespace, "name": format!("fleetwake.{}.{:x}", about.identity().hash(), fastrand::u64(..))},
        "involvedObject": {
            "apiVersion": about.kind.api_version, "kind": about.kind.kind,
            "namespace": about.namespace, "name": about.name, "uid": uid,
        },
        "type": severity,
        "reason": kube_event.reason,
        "message": kube_event.message[..kube_event.message.floor_char_boundary(MAX_MESSAGE_BYTES)],
        "source": {"component": format!("fleetwake-{service}")},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    let error = hub.send(&Write::create(&event, "")).await.err().map(|error| error.to_string());
    // A namespace that is being deleted takes no new Events, and has nobody left to read them.
    if let Some(error) = error.filter(|error| !error.contains("being terminated")) {
        tracing::warn!(about = about.to_string(), error, "cannot create an Event");
    }
}
