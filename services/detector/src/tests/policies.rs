use fleetwake_events::{Affected, Fleet};
use fleetwake_schemas::{
    OverridePolicy, Reference,
    json::Untyped,
    keys::label::POLICY_ID,
    validation::{override_problems, summary},
};
use serde::Deserialize;

use super::*;
use crate::SERVICE;

fn verdict(object: Value) -> Value {
    Hub::running([object.clone()]).get(&object)["status"]["conditions"][0].clone()
}

#[test]
fn invalid_policy_names_the_field() {
    let placement = |fields: Value| json!({"placement": with(json!({"clusterAffinity": null}), fields)});
    let overflowing =
        json!([{"affinityName": "a", "clusterNames": ["a"], "overflowAffinities": [{"affinityName": "b"}]}]);
    let by_city = json!({"fieldSelector": {"matchExpressions": [{"key": "city", "operator": "In"}]}});
    let group = json!({"groupByLabelKey": "app"});
    let failover =
        |fields: Value| json!({"failover": {"application": with(json!({"decisionConditions": {}}), fields)}});
    for (spec, field) in [
        (selecting(json!({"namespace": "bank"})), "spec.resourceSelectors[0].namespace"),
        (with(selecting(json!({})), json!({"preemption": "Always"})), "spec.resourceSelectors[0].name"),
        (json!({"placement": {"clusterAffinities": [{"affinityName": "a"}]}}), "spec.placement.clusterAffinities:"),
        (placement(json!({"clusterAffinities": [{"affinityName": "a"}, {"affinityName": "a"}]})), "[1].affinityName"),
        (placement(json!({"clusterAffinities": overflowing})), "[0].overflowAffinities"),
        (placement(json!({"clusterAffinity": by_city})), "matchExpressions[0].key"),
        (placement(json!({"spreadConstraints": [{"minGroups": 3, "maxGroups": 2}]})), "[0].maxGroups"),
        (placement(json!({"spreadConstraints": [{}, {"spreadByField": "cluster"}]})), "[1].spreadByField"),
        (placement(json!({"spreadConstraints": vec![json!({"spreadByLabel": "a"}); 17]})), "must have at most 16"),
        (placement(json!({"clusterTolerations": [{"operator": "Lt"}]})), "clusterTolerations[0].operator"),
        (placement(json!({"workloadAffinity": {"affinity": group, "antiAffinity": group}})), "workloadAffinity"),
        (failover(json!({})), "spec.propagateDeps"),
        (failover(json!({"purgeMode": "Directly", "gracePeriodSeconds": 5})), "gracePeriodSeconds"),
    ] {
        let verdict = verdict(policy("a", spec));
        assert!(verdict["status"] == "False" && verdict["message"].to_string().contains(field), "{field}: {verdict}");
    }
}

#[test]
fn invalid_override_names_the_field() {
    let rule = |overriders: Value| json!({"overrideRules": [{"overriders": overriders}]});
    let embedded = |fields: Value| rule(json!({"fieldOverrider": [with(json!({"fieldPath": "/data/a"}), fields)]}));
    for (spec, field) in [
        (with(rule(json!({})), json!({"targetCluster": {}})), "spec.targetCluster"),
        (rule(json!({"labelsOverrider": [{"operator": "add", "value": {"a": "no spaces"}}]})), "labelsOverrider[0]"),
        (embedded(json!({})), "exactly one of json and yaml"),
        (embedded(json!({"json": [{"subPath": "a", "operator": "remove"}]})), "json[0].subPath"),
        (embedded(json!({"yaml": [{"subPath": "/a", "operator": "add"}]})), "yaml[0].value"),
    ] {
        let problems = override_problems(&OverridePolicy::deserialize(&policy("o", spec)).unwrap());
        assert!(problems.len() == 1 && summary(&problems).contains(field), "{field}: {problems:?}");
    }
}

#[test]
fn policy_has_a_condition_only_when_there_is_something_to_say() {
    let spread = json!({"placement": {"spreadConstraints": [{"spreadByField": "zone", "minGroups": 2}, {"spreadByLabel": "rack"}]}});
    assert_eq!(verdict(policy("a", spread)), Value::Null);
    let ignored = verdict(policy("a", json!({"association": true})));
    assert_eq!((&ignored["status"], &ignored["reason"]), (&json!("True"), &json!("FieldIgnored")));
}

#[test]
fn customization_that_does_not_compile_is_not_accepted() {
    assert_eq!(verdict(customization(&web(), "function GetReplicas("))["status"], "False");
}

#[test]
fn policy_keeps_karmadas_id_and_loses_its_finalizer_when_deleted() {
    let karmadas = json!({"labels": {POLICY_ID: "kept"}, "finalizers": ["karmada.io/propagation-policy-controller"]});
    let mut hub = Hub::running([with(plain("a"), json!({"metadata": karmadas})), web()]);
    assert_eq!(hub.get(&web()).label(POLICY_ID), Some("kept"));
    hub.change(&plain("a"), json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}));
    assert!(hub.get(&plain("a"))["metadata"]["finalizers"].is_null());
}

#[test]
fn policy_change_enqueues_only_the_templates_that_it_concerns() {
    let key = |name| Affected::Key(Reference::of(&deployment(name)));
    let labelled = Hub::running([plain("a")]).get(&plain("a"))["metadata"]["labels"].clone();
    for (edit, woken) in [
        (json!({"metadata": {"labels": labelled}}), vec![]),
        (json!({"status": {"conditions": [{"type": "Accepted", "status": "True"}]}}), vec![]),
        (json!({"spec": on("b")}), vec![key("web")]),
        (json!({"spec": selecting(json!({"name": "api"}))}), vec![key("web"), key("api")]),
    ] {
        let (mut fleet, name) = (Fleet::default(), Reference::of(&plain("a")));
        fleet.set(&name, Some(&plain("a")));
        let change = fleet.set(&name, Some(&with(plain("a"), edit))).unwrap();
        assert_eq!((SERVICE.affected)(&change, &fleet), woken);
    }
}

#[test]
fn template_is_compared_only_with_the_policies_that_could_select_it() {
    let mut fleet = Fleet::default();
    for name in ["a", "b", "web"] {
        let by_label = selecting(json!({"labelSelector": {"matchLabels": {"team": name}}}));
        let by_name = selecting(json!({"name": name}));
        for policy in [policy(&format!("team-{name}"), by_label), policy(&format!("named-{name}"), by_name)] {
            fleet.set(&Reference::of(&policy), Some(&policy));
        }
    }
    let compared: Vec<_> = fleet.policies.candidates("shop", &web()).iter().map(|p| p.metadata.name.as_str()).collect();
    assert_eq!(compared, ["named-web", "team-a"]);
}

#[test]
fn override_that_comes_or_goes_enqueues_the_templates_that_depend_on_it() {
    let (mut fleet, needy) = (Fleet::default(), policy("a", json!({"dependentOverrides": ["o"]})));
    fleet.set(&Reference::of(&needy), Some(&needy));
    let needed = with(plain("o"), json!({"kind": "OverridePolicy"}));
    for (state, woken) in [(Some(&needed), Affected::Waiting), (None, Affected::Key(Reference::of(&web())))] {
        let change = fleet.set(&Reference::of(&needed), state).unwrap();
        assert_eq!((SERVICE.affected)(&change, &fleet), [woken]);
    }
}
