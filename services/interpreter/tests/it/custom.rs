//! Kinds that have neither a rule nor a script.

use fleetwake_events::Fleet;
use fleetwake_interpreter::{Contribution, Counting, Interpreter, Rollup};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{Reference, binding::Health, definition::Definition};

use crate::{NOW, built_in, object, reports, scripted};

fn with_crd(mut fleet: Fleet, schema: Value) -> Fleet {
    let scale = json!({"specReplicasPath": ".spec.workers", "statusReplicasPath": ".status.workers"});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "pools.example.com"},
        "spec": {"group": "example.com", "names": {"kind": "Pool"}, "versions": [{
            "name": "v1", "subresources": {"status": {}, "scale": scale},
            "schema": {"openAPIV3Schema": {"properties": {"status": schema}}},
        }]},
    });
    fleet.set(&Reference::of(&crd), Some(&crd)).unwrap();
    fleet
}

fn pool(status: Value) -> Value {
    object("Pool", json!({"metadata": {"generation": 3}, "spec": {"workers": 6}, "status": status}))
}

fn saying(r#type: &str, truth: &str) -> Value {
    json!([{"type": r#type, "status": truth, "message": "so"}])
}

fn rolled_up(fleet: &Fleet, copies: Vec<Contribution>, counting: Counting) -> Value {
    let template = &pool(json!({"observedGeneration": 2}));
    Interpreter::new(fleet)
        .aggregate(Rollup { template, copies, is_placed: true, counting, now: NOW })
        .unwrap()
        .unwrap()
}

#[test]
fn replicas_come_from_the_scale_subresource_unless_a_script_says_otherwise() {
    let (fleet, template) = (with_crd(Fleet::default(), Value::Null), pool(Value::Null));
    let interpreter = Interpreter::new(&fleet);
    assert_eq!(interpreter.replicas(&template).unwrap().unwrap().count, 6);
    assert_eq!(interpreter.revise_replicas(template.clone(), 4).unwrap()["spec"], json!({"workers": 4}));
    assert_eq!(interpreter.replicas(&object("Pool", json!({"spec": {}}))), Ok(None));
    let garbled = interpreter.replicas(&object("Pool", json!({"spec": {"workers": "six"}})));
    assert_eq!(garbled.unwrap_err().to_string(), "spec.workers: must be a whole number, 0 or more");
    assert_eq!(built_in().replicas(&template), Ok(None));

    let script = ("replicaResource", "function GetReplicas() return 2, nil end");
    let fleet = with_crd(scripted("Pool", &[script]), Value::Null);
    assert_eq!(Interpreter::new(&fleet).replicas(&template).unwrap().unwrap().count, 2);
    assert_eq!(Interpreter::new(&fleet).revise_replicas(template.clone(), 1).unwrap(), template);
}

#[test]
fn health_follows_the_conventions() {
    let scalable = with_crd(Fleet::default(), Value::Null);
    let stalled = json!([{"type": "Ready", "status": "True"}, {"type": "Stalled", "status": "True"}]);
    for (status, plain, with_scale) in [
        (Value::Null, true, false),
        (json!({"workers": 6}), true, true),
        (json!({"workers": 6, "readyReplicas": 5}), true, false),
        (json!({"observedGeneration": 3, "conditions": saying("Ready", "True")}), true, true),
        (json!({"workers": 3, "conditions": saying("Available", "True")}), true, false),
        (json!({"observedGeneration": 2, "conditions": saying("Ready", "True")}), false, false),
        (json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 2}]}), false, false),
        (json!({"workers": 6, "conditions": saying("Ready", "Unknown")}), false, false),
        (json!({"conditions": saying("Available", "False")}), false, false),
        (json!({"conditions": saying("Reconciling", "True")}), false, false),
        (json!({"conditions": stalled}), false, false),
    ] {
        let healthy =
            [built_in(), Interpreter::new(&scalable)].map(|it| it.health(&pool(status.clone())) == Ok(Health::Healthy));
        assert_eq!(healthy, [plain, with_scale], "{status}");
    }
}

#[test]
fn silent_copy_is_not_healthy_if_its_crd_shows_that_ready_is_to_come() {
    let column = json!({"name": "Ready", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"});
    let versions = json!([{"name": "v1", "subresources": {"status": {}}, "additionalPrinterColumns": [column]}]);
    let crd = json!({"spec": {"group": "example.com", "names": {"kind": "Pool"}, "versions": versions}});
    let mut fleet = Fleet::default();
    fleet.definitions.insert("pools.example.com".into(), Definition::of(&crd).into());
    let health = |status| Interpreter::new(&fleet).health(&pool(status)).unwrap();
    assert_eq!(health(Value::Null), Health::Unhealthy);
    assert_eq!(health(json!({"conditions": saying("Ready", "True")})), Health::Healthy);
}

#[test]
fn one_copys_status_is_the_templates_in_the_templates_generation() {
    let conditions = |seen| json!([{"type": "Ready", "status": "True", "observedGeneration": seen}]);
    let own =
        |seen| json!({"observedGeneration": seen, "url": "https://a", "workers": 6, "conditions": conditions(seen)});
    let status = |seen| rolled_up(&Fleet::default(), reports(&pool(Value::Null), &[own(seen)]), Counting::Weakest);
    assert_eq!(status(7), own(3));
    let behind = status(6);
    assert_eq!((&behind["observedGeneration"], &behind["conditions"][0]["status"]), (&json!(2), &json!("Unknown")));
    assert_eq!(behind.as_object().unwrap().len(), 4, "{behind}");
}

#[test]
fn several_copies_show_their_counts_and_the_weakest_conditions() {
    let fleet = with_crd(Fleet::default(), Value::Null);
    let own = |workers, ready| json!({"workers": workers, "readyReplicas": workers, "port": 80, "conditions": saying("Ready", ready)});
    let copies = |second| reports(&pool(Value::Null), &[own(4, "True"), second]);
    let unready = json!([{"type": "Ready", "status": "False", "message": "m2: so"}]);
    let divided = rolled_up(&fleet, copies(own(2, "False")), Counting::Shares);
    assert_eq!(divided, json!({"workers": 6, "readyReplicas": 6, "port": 80, "conditions": unready}));
    assert_eq!(rolled_up(&fleet, copies(own(2, "True")), Counting::Weakest), own(2, "True"));
    assert_eq!(rolled_up(&fleet, copies(Value::Null), Counting::Shares)["conditions"][0]["status"], "Unknown");

    let mut one_lost = copies(own(2, "True"));
    one_lost[1].is_lost = true;
    let status = rolled_up(&fleet, one_lost, Counting::Shares);
    assert_eq!(
        (&status["readyReplicas"], &status["conditions"][0]["message"]),
        (&json!(4), &json!("m2 does not answer"))
    );

    let strict = with_crd(Fleet::default(), json!({"properties": {"workers": {"type": "integer"}}}));
    assert_eq!(rolled_up(&strict, copies(own(2, "True")), Counting::Shares), json!({"workers": 6}));
}
