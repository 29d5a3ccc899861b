//! Kinds that have several API versions.

use fleetwake_events::Target;
use fleetwake_json::{Value, json};

use crate::hub::*;

const OLD: &str = "a.test/v1beta1";
const NEW: &str = "a.test/v1";

fn pool(version: &str, spec: Value) -> Value {
    json!({"apiVersion": version, "kind": "Pool", "metadata": {"namespace": "shop", "name": "web"}, "spec": spec})
}

/// A hub that logs the new version and converts it to `old`. `a` serves these versions, and `b` only the old one.
fn hub(old: Option<Value>, named: &str, served_by_a: &[&str]) -> Hub {
    let new = pool(NEW, json!({"size": 1}));
    let mut hub = Hub::bound(&new, &[("a", 0), ("b", 0)]);
    hub.edit(&binding(), json!({"spec": {"resource": {"apiVersion": named}}}));
    let mut converted = hub.get(&new).clone();
    if let Some(spec) = old {
        (converted["apiVersion"], converted["spec"]) = (OLD.into(), spec);
    }
    hub.converted.insert(Target::of(&pool(OLD, Value::Null)), converted);
    for (name, versions) in [("a", served_by_a), ("b", &[OLD])] {
        let api = |version| json!({"groupVersion": version, "resources": [{"name": "pools", "kind": "Pool"}]});
        hub.edit(&cluster(name), json!({"status": {"apiEnablements": versions.iter().map(api).collect::<Value>()}}));
    }
    hub
}

fn override_for(version: &str, path: &str) -> Value {
    let mut policy =
        override_policy("shop", "size", json!({"plaintext": [{"path": path, "operator": "add", "value": 9}]}));
    policy["spec"]["resourceSelectors"] = json!([{"apiVersion": version, "kind": "Pool"}]);
    policy
}

#[test]
fn cluster_gets_the_version_of_the_policy_or_else_one_that_it_serves() {
    for (named, want) in [(NEW, [NEW, OLD]), (OLD, [OLD, OLD])] {
        let mut hub = hub(Some(json!({"count": 1})), named, &[NEW, OLD]);
        hub.settle(&pool(NEW, Value::Null));
        assert_eq!(hub.across("/apiVersion"), json!(want));
        assert_eq!(hub.manifest("b")["spec"], json!({"count": 1}));
    }
}

#[test]
fn version_that_the_hub_has_retired_freezes_nothing_and_drops_no_override() {
    let mut hub = hub(None, OLD, &[NEW, OLD]);
    hub.put(override_for(OLD, "/spec/size"));
    hub.settle(&pool(NEW, Value::Null));
    assert_eq!((&hub.manifest("a")["apiVersion"], &hub.manifest("a")["spec"]), (&json!(NEW), &json!({"size": 9})));
}

#[test]
fn paths_of_an_override_are_applied_to_the_version_that_it_names_or_to_one_with_the_same_fields() {
    for (old, served, path, want) in [
        (json!({"count": 1}), &[NEW, OLD][..], "/spec/count", Some((OLD, json!({"count": 9})))),
        (json!({"size": 1}), &[NEW], "/spec/size", Some((NEW, json!({"size": 9})))),
        (json!({"count": 1}), &[NEW], "/spec/count", None),
    ] {
        let mut hub = hub(Some(old), NEW, served);
        hub.put(override_for(OLD, path));
        hub.settle(&pool(NEW, Value::Null));
        match want {
            Some((version, spec)) => {
                assert_eq!((&hub.manifest("a")["apiVersion"], &hub.manifest("a")["spec"]), (&json!(version), &spec))
            }
            None => {
                assert_eq!((hub.clusters(), &hub.rendered()["reason"]), (vec!["b"], &json!("OverrideVersionMismatch")))
            }
        }
    }
}

#[test]
fn field_of_a_newer_version_reaches_the_clusters_that_serve_it_and_the_others_are_named() {
    let mut hub = hub(Some(json!({})), OLD, &[NEW, OLD]);
    hub.settle(&pool(NEW, Value::Null));
    assert_eq!(hub.across("/spec"), json!([{"size": 1}, {}]));
    assert!(hub.condition("FieldsDropped")["message"].as_str().unwrap().contains("on b,"));
}

#[test]
fn copy_is_in_the_version_of_its_scripts_or_in_one_with_the_same_fields() {
    for (old, served, want) in [
        (json!({"count": 1}), &[NEW, OLD][..], Some(OLD)),
        (json!({"size": 1}), &[NEW], Some(NEW)),
        (json!({"count": 1}), &[NEW], None),
    ] {
        let mut hub = hub(Some(old), NEW, served);
        hub.put(json!({
            "apiVersion": "config.karmada.io/v1alpha1", "kind": "ResourceInterpreterCustomization", "metadata": {"name": "c"},
            "spec": {
                "target": {"apiVersion": OLD, "kind": "Pool"},
                "customizations": {"healthInterpretation": {"luaScript": "function InterpretHealth() return true end"}},
            },
        }));
        hub.settle(&pool(NEW, Value::Null));
        match want {
            Some(version) => assert_eq!(hub.manifest("a")["apiVersion"], version),
            None => {
                assert_eq!((hub.clusters(), &hub.rendered()["reason"]), (vec!["b"], &json!("ScriptVersionMismatch")))
            }
        }
    }
}
