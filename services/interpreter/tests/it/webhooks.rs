//! What webhooks are asked, and what is made of their responses.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use fleetwake_events::{
    Fleet,
    webhook::{Call, Responses},
};
use fleetwake_interpreter::{Counting, Error, Interpreter, Rollup};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{Reference, binding::Health, json::to_json};

use crate::{NOW, object, reports, scripted};

fn with_webhooks(mut fleet: Fleet) -> Fleet {
    let webhook = |name: &str, kind: &str| {
        json!({
            "name": name, "interpreterContextVersions": ["v1alpha1"],
            "clientConfig": {"service": {"namespace": "tools", "name": name, "path": "/ask"}},
            "rules": [{"operations": ["*"], "apiGroups": ["*"], "apiVersions": ["v1"], "kinds": [kind]}],
        })
    };
    let configuration = json!({
        "apiVersion": "config.karmada.io/v1alpha1", "kind": "ResourceInterpreterWebhookConfiguration",
        "metadata": {"name": "all"}, "webhooks": [webhook("c", "*"), webhook("b", "Pool"), webhook("a", "Queue")],
    });
    fleet.set(&Reference::of(&configuration), Some(&configuration)).unwrap();
    fleet
}

/// Runs an operation to learn its call, and again with this response.
fn answered<T>(mut response: Value, run: impl Fn(Interpreter) -> Result<T, Error>) -> (Arc<Call>, Result<T, String>) {
    let unanswered = Arc::new(Responses::default());
    let mut fleet = Fleet { responses: Some(Arc::clone(&unanswered)), ..with_webhooks(Fleet::default()) };
    assert!(run(Interpreter::new(&fleet)).is_err());
    let call = unanswered.needed().remove(0).0;
    response["successful"] = response.get("successful").cloned().unwrap_or(true.into());
    fleet.responses = Some(Responses::new([(Arc::clone(&call), response)].into()).into());
    (call, run(Interpreter::new(&fleet)).map_err(|error| error.to_string()))
}

fn patching(path: &str, value: Value) -> Value {
    let patch = json!([{"op": "add", "path": path, "value": value}]);
    json!({"patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())})
}

#[test]
fn first_matching_webhook_gets_karmadas_request_for_each_operation() {
    let pool = &object("Pool", json!({"spec": {}}));
    let request = |call: &Call| serde_json::from_str::<Value>(&call.request).unwrap();
    let (call, retained) = answered(patching("/spec/a", json!(1)), |it| it.retain(pool.clone(), pool));
    assert_eq!((call.url.as_str(), call.timeout_seconds), ("https://b.tools.svc:443/ask", 10));
    let expected = json!({
        "kind": {"group": "example.com", "version": "v1", "kind": "Pool"}, "namespace": "shop", "name": "web",
        "operation": "Retain", "object": pool, "observedObject": pool,
    });
    assert_eq!((request(&call), &retained.unwrap()["spec"]), (expected, &json!({"a": 1})));

    let (call, status) = answered(patching("/status", json!({"up": 2})), |it| {
        let copies = reports(pool, &[json!({"up": 2})]);
        it.aggregate(Rollup { template: pool, copies, is_placed: true, counting: Counting::Sum, now: NOW })
    });
    assert_eq!(request(&call)["aggregatedStatus"][0]["clusterName"], "m1");
    assert_eq!(status, Ok(Some(json!({"up": 2}))));
    let (_, reflected) = answered(json!({"rawStatus": {"up": 1}}), |it| it.reflect_status(pool));
    assert_eq!(reflected, Ok(Some(json!({"up": 1}))));
    let components = json!([{"name": "head", "replicas": 1}]);
    assert_eq!(to_json(&answered(json!({"components": components}), |it| it.components(pool)).1.unwrap()), components);
    let needs = json!([{"apiVersion": "v1", "kind": "Secret", "name": "login"}]);
    assert_eq!(to_json(&answered(json!({"dependencies": needs}), |it| it.dependencies(pool)).1.unwrap()), needs);
}

#[test]
fn script_wins_and_a_bad_response_is_an_error() {
    let pool = &object("Pool", json!({"spec": {}}));
    let fleet =
        with_webhooks(scripted("Pool", &[("healthInterpretation", "function InterpretHealth() return false end")]));
    assert_eq!(Interpreter::new(&fleet).health(pool), Ok(Health::Unhealthy));

    let (_, negative) = answered(json!({"replicas": -1}), |it| it.replicas(pool));
    assert_eq!(negative.unwrap_err(), "webhook all/b: InterpretReplica: it must answer with replicas, 0 or more");
    for (path, problem) in [("/metadata/name", "keeps the kind"), ("/no/such", "fits the object")] {
        let (_, revised) = answered(patching(path, json!("x")), |it| it.revise_replicas(pool.clone(), 1));
        assert!(revised.unwrap_err().contains(problem));
    }
    let refusal = json!({"successful": false, "status": {"message": "hunter2"}});
    let (_, withheld) = answered(refusal, |it| it.health(&object("Secret", json!({}))));
    assert!(withheld.unwrap_err().ends_with("withheld for a Secret"));
}
