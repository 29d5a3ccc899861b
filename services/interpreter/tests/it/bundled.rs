//! The bundled rules, on objects in the shape of each project's examples. `bundled.yaml` says what a case holds.

use fleetwake_interpreter::{
    Counting, Rollup, has_failed,
    lifecycle::{has_finished, holds_data, installs_data, runs_to_completion},
};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    binding::{Health, ReplicaRequirements},
    json::{self, Untyped, to_json},
};

use crate::{NOW, built_in, reports};

fn cases() -> Vec<(Value, Value)> {
    let cases: Vec<Value> = serde_saphyr::from_str(include_str!("bundled.yaml")).unwrap();
    let with_object = |case: Value| {
        let (api_version, kind) = case["kind"].as_str().unwrap().split_once(' ').unwrap();
        let metadata = json!({"namespace": "shop", "name": "web", "generation": 7});
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": case["spec"]});
        (case, object)
    };
    cases.into_iter().map(with_object).collect()
}

fn sized(name: &str, count: i32, needs: &Option<ReplicaRequirements>) -> Value {
    let requests = needs.iter().flat_map(|needs| &needs.resource_request);
    let requests = requests.map(|(name, amount)| format!(" {name}={}", to_json(amount).as_str().unwrap()));
    format!("{name} {count}{}", requests.collect::<String>()).into()
}

#[test]
fn each_kind_has_its_pods_and_dependencies() {
    for (case, object) in cases() {
        let (replicas, components) = (built_in().replicas(&object).unwrap(), built_in().components(&object).unwrap());
        let pods = replicas.iter().map(|it| sized("replicas", it.count, &it.requirements));
        let pods = pods.chain(components.iter().map(|it| sized(&it.name, it.replicas, &it.replica_requirements)));
        assert_eq!(pods.collect::<Vec<_>>(), case["pods"].items(), "{}", case["kind"]);
        assert_eq!(to_json(&built_in().pod_rules(&object)).items(), case["rules"].items(), "{}", case["kind"]);
        assert_eq!(holds_data(&object), case["holdsData"] == true, "{}", case["kind"]);
        let revised = built_in().revise_replicas(object.clone(), 2).unwrap();
        assert!(if replicas.is_some() { revised["spec"]["replicas"] == 2 } else { revised == object }, "{revised}");
        let needs = built_in().dependencies(&object).unwrap().into_iter().map(|it| format!("{} {}", it.kind, it.name));
        assert_eq!(needs.map(Value::from).collect::<Vec<_>>(), case["needs"].items(), "{}", case["kind"]);
    }
}

#[test]
fn flux_would_delete_data_only_if_it_has_installed_some_and_uninstalls() {
    let (helm, kustomize) = ("helm.toolkit.fluxcd.io/v2 HelmRelease", "kustomize.toolkit.fluxcd.io/v1 Kustomization");
    let (claim, set, namespace) = ("shop_data__PersistentVolumeClaim", "shop_db_apps_StatefulSet", "_shop__Namespace");
    for (kind, spec, ids, holds) in [
        (helm, json!({}), vec![claim], true),
        (helm, json!({}), vec!["_pools.example.com_apiextensions.k8s.io_CustomResourceDefinition"], true),
        (helm, json!({}), vec![set, namespace], true),
        (helm, json!({}), vec![set, "shop_data_example.com_PersistentVolumeClaim"], false),
        (helm, json!({}), vec![namespace, "shop_web_apps_Deployment"], false),
        (helm, json!({}), vec![], false),
        (kustomize, json!({"prune": true}), vec![claim], true),
        (kustomize, json!({"prune": true, "deletionPolicy": "Orphan"}), vec![claim], false),
        (kustomize, json!({"prune": false, "deletionPolicy": "MirrorPrune"}), vec![claim], false),
        (kustomize, json!({"prune": false, "deletionPolicy": "Delete"}), vec![claim], true),
        ("example.com/v1 HelmRelease", json!({}), vec![claim], false),
    ] {
        let (api_version, kind) = kind.split_once(' ').unwrap();
        let release = json!({"apiVersion": api_version, "kind": kind, "spec": spec});
        let entries: Vec<_> = ids.iter().map(|id| json!({"id": id, "v": "v1"})).collect();
        assert_eq!(installs_data(&release, &json!({"inventory": {"entries": entries}})), holds, "{release} {ids:?}");
    }
}

#[test]
fn each_kind_has_its_health_and_its_end() {
    for (case, template) in cases() {
        assert_eq!(runs_to_completion(&template), case["succeeded"].is_object(), "{}", case["kind"]);
        assert!(case["healthy"].is_object() && case["unhealthy"].is_object(), "{}", case["kind"]);
        for (state, expected) in [
            ("healthy", (true, false)),
            ("healthyToo", (true, false)),
            ("unhealthy", (false, false)),
            ("succeeded", (true, true)),
            ("failed", (false, true)),
        ] {
            let Some(status) = case.get(state) else { continue };
            let mut copy = template.clone();
            json::set(&mut copy, &["status"], status.clone());
            let is_healthy = built_in().health(&copy) == Ok(Health::Healthy);
            assert_eq!((is_healthy, has_finished(status)), expected, "{} when {state}", case["kind"]);
            assert!(!expected.1 || has_failed(status) == (state == "failed"), "{} when {state}", case["kind"]);
        }
    }
}

#[test]
fn template_shows_one_copys_status_and_ends_only_with_every_copy() {
    for (case, template) in cases() {
        let shown = |states: &[&str]| {
            let copies = reports(&template, &states.iter().map(|state| case[state].clone()).collect::<Vec<_>>());
            let rollup = Rollup { template: &template, copies, is_placed: true, counting: Counting::Weakest, now: NOW };
            built_in().aggregate(rollup).unwrap().unwrap_or_default()
        };
        assert_eq!(shown(&["healthy"]), case["healthy"], "{}", case["kind"]);
        if runs_to_completion(&template) {
            let others = ["succeeded", "healthy", "silent"].map(|other| has_finished(&shown(&["succeeded", other])));
            assert_eq!(others, [true, false, false], "{}", case["kind"]);
            assert!(has_failed(&shown(&["succeeded", "failed"])), "{}", case["kind"]);
        }
    }
}
