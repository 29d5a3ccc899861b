//! What goes into the binding's entries, and into scripts.

use fleetwake_json::{Value, json};
use fleetwake_schemas::json::Untyped;
use jiff::Timestamp;

use crate::scene::Scene;

#[test]
fn statuses_of_all_copies_together_stay_within_a_limit_and_keep_their_counts() {
    let is_abridged =
        |scene: &Scene| scene.binding["status"]["conditions"].items().iter().any(|it| it["type"] == "StatusAbridged");
    for bulk in [json!("x".repeat(300 << 10)), json!(vec![i64::MAX; 20_000]), json!("<".repeat(60 << 10))] {
        let mut scene = Scene::rolled_out();
        scene.amend("m1", &json!({"status": {"bulk": bulk, "phase": "Up"}}));
        scene.step();
        assert!(!is_abridged(&scene) && scene.binding["status"]["aggregatedStatus"][0]["status"]["bulk"] == bulk);
        scene.amend("m2", &json!({"status": {"bulk": bulk}}));
        scene.step();
        let reports = &scene.binding["status"]["aggregatedStatus"];
        assert!(is_abridged(&scene) && reports.to_string().len() < 1000);
        assert_eq!((&reports[0]["status"]["readyReplicas"], &reports[0]["status"]["phase"]), (&json!(2), &json!("Up")));
        assert_eq!(scene.template["status"]["readyReplicas"], 4);
        scene.amend("m2", &json!({"status": {"bulk": null}}));
        scene.step();
        assert!(!is_abridged(&scene));
    }
}

#[test]
fn report_names_its_generation_while_a_count_is_carried() {
    let mut scene = Scene::rolled_out();
    assert_eq!(scene.fully_applied()["observedGeneration"], Value::Null);
    scene.binding["metadata"]["annotations"] = json!({"fleetwake.io/carried-replicas": r#"{"m1":9}"#});
    scene.step();
    assert_eq!(scene.fully_applied()["observedGeneration"], 5);
}

#[test]
fn status_is_worked_out_in_the_scripts_version_and_written_in_the_templates() {
    let mut scene = Scene::rolled_out();
    scene.template["apiVersion"] = "a.test/v2".into();
    let script = "function AggregateStatus(object) object.status = {seen = object.spec.count} return object end";
    scene.set_input(&json!({
        "apiVersion": "config.karmada.io/v1alpha1", "kind": "ResourceInterpreterCustomization", "metadata": {"name": "c"},
        "spec": {
            "target": {"apiVersion": "a.test/v1", "kind": "Deployment"},
            "customizations": {"statusAggregation": {"luaScript": script}},
        },
    }));
    let first = scene.decide(false, Timestamp::UNIX_EPOCH);
    assert!(first.writes.is_empty() && first.reads[0].kind.api_version == "a.test/v1");
    let mut old = scene.template.clone();
    (old["apiVersion"], old["spec"]) = ("a.test/v1".into(), json!({"count": 4}));
    scene.converted = Some(old);
    let write = scene.decide(false, Timestamp::UNIX_EPOCH).writes.pop().unwrap();
    assert_eq!((&*write.target.kind.api_version, &write.action.body()["status"]["seen"]), ("a.test/v2", &json!(4)));
}
