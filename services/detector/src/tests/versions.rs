use fleetwake_events::{Affected, Fleet};
use fleetwake_schemas::{Kind, Reference, json::Untyped, keys::annotation::SHARED_VERSIONS};

use super::*;
use crate::SERVICE;

const OLD: &str = "a.test/v1";
const NEW: &str = "a.test/v2";

fn kind(version: &str) -> Value {
    json!({"apiVersion": version, "kind": "Pool"})
}

fn member(versions: &[&str]) -> Value {
    let api = |version| json!({"groupVersion": version, "resources": [{"name": "pools", "kind": "Pool"}]});
    json!({
        "apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": "a"},
        "spec": {"syncMode": "Push"}, "status": {"apiEnablements": versions.iter().map(api).collect::<Value>()},
    })
}

/// The binding of a Pool that the hub prefers in the new version, and may serve in the old.
fn bound(named: &str, serves_old: bool, other: Value) -> Value {
    let mut hub = Hub::running([policy("a", selecting(kind(named))), other]);
    hub.conversions.extend(serves_old.then(|| (OLD, json!({"count": 5}))));
    hub.add(with(web(), kind(NEW)));
    hub.get(&binding_named("web-pool")).clone()
}

#[test]
fn binding_lists_the_versions_that_the_hub_shares_with_members_that_differ() {
    for (named, serves_old, served, expected) in [
        (NEW, true, &[OLD, NEW][..], None),
        (NEW, true, &[], None),
        (NEW, true, &[OLD], Some(json!([OLD, NEW]))),
        (NEW, true, &["a.test/v3"], Some(json!([NEW]))),
        (OLD, true, &[NEW], Some(json!([NEW]))),
        (OLD, false, &[OLD], Some(json!([NEW]))),
    ] {
        let binding = bound(named, serves_old, member(served));
        assert_eq!(binding.annotation(SHARED_VERSIONS), expected.map(|it| it.to_string()).as_deref(), "{served:?}");
    }
}

#[test]
fn member_that_gains_a_version_enqueues_its_kind() {
    let (mut fleet, key) = (Fleet::default(), Reference::of(&member(&[])));
    fleet.set(&key, Some(&member(&[OLD])));
    let change = fleet.set(&key, Some(&member(&[OLD, NEW]))).unwrap();
    assert_eq!(
        (SERVICE.affected)(&change, &fleet),
        [Affected::Kind { kind: Kind::new(NEW, "Pool"), namespace: String::new() }]
    );
}

#[test]
fn script_gets_the_template_in_the_version_that_it_targets_for_as_long_as_the_hub_serves_that() {
    let script = "function GetReplicas(object) return object.spec.count or object.spec.replicas, nil end";
    for (serves_old, replicas) in [(true, 5), (false, 2)] {
        assert_eq!(bound(NEW, serves_old, customization(&kind(OLD), script))["spec"]["replicas"], replicas);
    }
}
