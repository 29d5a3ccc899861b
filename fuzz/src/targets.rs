//! What must hold for any input: no panic, no write to another object, and nothing written that cannot be read back.
//!
//! Each function says whether its case got as far as a result. The planner's tests run them on `cases/`.

use fleetwake_events::{Action, Context, Decision, Event, Fleet, Service, Settings, View, sync_status::SyncStatuses};
use fleetwake_interpreter::{Counting, Interpreter, Rollup, check_scripts};
use fleetwake_json::{Value, json};
use fleetwake_scheduler::JsonPath;
use fleetwake_schemas::{Reference, binding::ClusterReport, json, json::Untyped, kind};
use jiff::Timestamp;

const POLICIES: &str = "policy.karmada.io/v1alpha1";

/// Renders a `template` through one rule's `overriders`.
pub fn overriders(case: &Value) -> bool {
    let template = template(case);
    let rules = json!({"overrideRules": [{"overriders": case["overriders"]}]});
    let fleet = fleet(&[cluster(&Value::Null), object(POLICIES, "OverridePolicy", "shop", rules)]);
    let resource =
        json!({"apiVersion": template["apiVersion"], "kind": template["kind"], "namespace": "shop", "name": "x"});
    let spec = json!({"resource": resource, "requiredBy": [{"name": "y", "clusters": [{"name": "x"}]}]});
    let mut view = view(&template);
    view.bindings.extend(fleetwake_json::from_value(object(
        "work.karmada.io/v1alpha2",
        "ResourceBinding",
        "shop",
        spec,
    )));
    let works = created(&fleetwake_renderer::SERVICE, &mut view, &fleet);
    for work in works.iter().filter(|work| kind::WORK.describes(work)) {
        assert_eq!(Reference::of(&work["spec"]["workload"]["manifests"][0]), view.key);
    }
    !works.is_empty()
}

/// Matches a `policy` against a `template`, and places the binding on a `cluster`.
pub fn selectors(case: &Value) -> bool {
    let mut policy = object(POLICIES, "PropagationPolicy", "shop", case["policy"].clone());
    json::set(&mut policy, &["metadata", "labels", "propagationpolicy.karmada.io/permanent-id"], "id");
    let (fleet, mut view) = (fleet(&[cluster(&case["cluster"]), policy.clone()]), view(&template(case)));
    let detector = fleetwake_detector::SERVICE;
    if let Some(reconcile) = detector.input_reconciler(&Reference::of(&policy)) {
        let mut own = View { key: Reference::of(&policy), ..View::default() };
        decide(&Service { decide: reconcile, ..detector }, &mut own, &fleet);
    }
    let claim = decide(&detector, &mut view, &fleet);
    for (template, write) in view.template.iter_mut().zip(&claim.writes) {
        for section in ["labels", "annotations"] {
            for (key, value) in write.action.body()["metadata"][section].as_object().into_iter().flatten() {
                json::set(template, &["metadata", section, key], value.clone());
            }
        }
    }
    let bindings = created(&detector, &mut view, &fleet);
    view.bindings.extend(bindings.into_iter().filter_map(|binding| fleetwake_json::from_value(binding).ok()));
    let placed = decide(&fleetwake_scheduler::SERVICE, &mut view, &fleet);
    placed.writes.iter().any(|write| !write.action.body()["spec"]["clusters"].items().is_empty())
}

/// Reads a `status` at a `path`.
pub fn jsonpath(case: &Value) -> bool {
    case["path"].as_str().and_then(JsonPath::parse).and_then(|path| path.text_in(&case["status"])).is_some()
}

/// Gives a `template` to every operation, each of which has `script` as the body of a function of `a` and `b`.
pub fn lua(case: &Value) -> bool {
    let (template, body) = (template(case), case["script"].as_str().unwrap_or_default());
    let script = |function: &str| json!({"luaScript": format!("function {function}(a, b)\n{body}\nend")});
    let scripts = json!({
        "replicaResource": script("GetReplicas"), "componentResource": script("GetComponents"),
        "replicaRevision": script("ReviseReplica"), "retention": script("Retain"),
        "statusReflection": script("ReflectStatus"), "statusAggregation": script("AggregateStatus"),
        "healthInterpretation": script("InterpretHealth"), "dependencyInterpretation": script("GetDependencies"),
    });
    let spec =
        json!({"target": {"apiVersion": template["apiVersion"], "kind": template["kind"]}, "customizations": scripts});
    let fleet = fleet(&[object("config.karmada.io/v1alpha1", "ResourceInterpreterCustomization", "", spec)]);
    if fleet.customizations.values().any(|scripts| !check_scripts(scripts).is_empty()) {
        return false;
    }
    let interpreter = Interpreter::new(&fleet);
    let copies = vec![ClusterReport::default().into()];
    let now = Timestamp::UNIX_EPOCH;
    let rollup = Rollup { template: &template, copies, is_placed: true, counting: Counting::Sum, now };
    let values = [
        interpreter.revise_replicas(template.clone(), 3).ok(),
        interpreter.retain(template.clone(), &template).ok(),
        interpreter.reflect_status(&template).ok().flatten(),
        interpreter.aggregate(rollup).ok().flatten(),
    ];
    // Each result is read back as a Work's manifest, because that is where it is nested most deeply.
    values.iter().flatten().for_each(|value| read_back(&json!({"spec": {"workload": {"manifests": [value]}}})));
    let typed = [
        interpreter.replicas(&template).is_ok(),
        interpreter.components(&template).is_ok(),
        interpreter.health(&template).is_ok(),
        interpreter.dependencies(&template).is_ok(),
    ];
    typed.contains(&true) || values.iter().any(Option::is_some)
}

fn object(api_version: &str, kind: &str, namespace: &str, spec: Value) -> Value {
    let metadata = json!({"namespace": namespace, "name": "x", "uid": kind, "resourceVersion": "1", "generation": 1});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
}

/// The case's template, with the metadata that an API server guarantees.
fn template(case: &Value) -> Value {
    let given = &case["template"];
    let mut template = given.clone();
    let named = object(given.api_version(), given.kind(), "shop", Value::Null);
    ["apiVersion", "kind", "metadata"]
        .iter()
        .for_each(|field| json::set(&mut template, &[field], named[field].clone()));
    for section in ["labels", "annotations"] {
        for (key, text) in given["metadata"][section].as_object().into_iter().flatten() {
            json::set(&mut template, &["metadata", section, key], text.as_str().unwrap_or_default());
        }
    }
    template
}

fn cluster(given: &Value) -> Value {
    let mut cluster = object("cluster.karmada.io/v1alpha1", "Cluster", "", given["spec"].clone());
    json::set(&mut cluster, &["spec", "syncMode"], "Push");
    json::set(&mut cluster, &["metadata", "labels"], given["labels"].as_object().cloned().unwrap_or_default());
    let apis = json!([{"groupVersion": "apps/v1", "resources": [{"name": "deployments", "kind": "Deployment"}]}]);
    cluster["status"] = json!({"conditions": [{"type": "Ready", "status": "True"}], "apiEnablements": apis});
    cluster
}

fn fleet(inputs: &[Value]) -> Fleet {
    let mut fleet = Fleet::default();
    inputs.iter().for_each(|input| _ = fleet.set(&Reference::of(input), Some(input)));
    fleet
}

fn view(template: &Value) -> View {
    View { key: Reference::of(template), template: Some(template.clone()), ..View::default() }
}

/// The service's next writes. Its reads find the template, and nothing else.
fn decide(service: &Service, view: &mut View, fleet: &Fleet) -> Decision {
    let (sync_statuses, settings) = (&SyncStatuses::complete(), &Settings::default());
    let context = Context { fleet, sync_statuses, settings, now: Timestamp::UNIX_EPOCH, explain: true };
    loop {
        let decision = (service.decide)(view, &context);
        if decision.reads.iter().all(|target| view.live.contains_key(target)) {
            decision.writes.iter().for_each(|write| read_back(write.action.body()));
            return decision;
        }
        for target in decision.reads {
            let found = view.template.clone().filter(|_| target.identity() == view.key);
            view.live.insert(target, found);
        }
    }
}

fn created(service: &Service, view: &mut View, fleet: &Fleet) -> Vec<Value> {
    let writes = decide(service, view, fleet).writes.into_iter();
    writes.filter(|write| matches!(write.action, Action::Create(_))).map(|write| write.action.body().clone()).collect()
}

/// Checks that the object can be read inside a list, as the watcher gets it, and from the log, as services do.
fn read_back(object: &Value) {
    serde_json::from_str::<Value>(&json!({"items": [object]}).to_string()).expect("a list that holds it is readable");
    let event = Event::published(object, None, Timestamp::UNIX_EPOCH, usize::MAX);
    Event::decode(&event.payload()).and_then(|event| event.object::<Value>()).expect("its event is readable");
}
