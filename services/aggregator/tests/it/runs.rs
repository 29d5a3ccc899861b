//! Jobs and Pods that end.

use fleetwake_json::{Value, json};
use fleetwake_schemas::{Binding, json::Untyped, run::Finished};

use crate::scene::Scene;

/// A Job of 12 completions, of which each of two clusters has 6.
fn job() -> Scene {
    let mut scene = Scene::new();
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "spec": {"replicas": null, "parallelism": 4, "completions": 12}});
    scene.template.merge(&job);
    scene.binding["spec"]["resource"]["uid"] = "t".into();
    for cluster in ["m1", "m2"] {
        scene.set_ready(cluster, "True");
        scene.render(cluster, 2);
        scene.works.get_mut(cluster).unwrap()["spec"]["workload"]["manifests"][0]["spec"] = json!({"completions": 6});
    }
    scene
}

fn finish(scene: &mut Scene, cluster: &str) {
    scene.report(cluster, 0);
    let status = json!({"succeeded": 6, "conditions": [{"type": "Complete", "status": "True"}]});
    scene.amend(cluster, &json!({"health": "Healthy", "status": status}));
}

fn is_complete(scene: &mut Scene) -> bool {
    scene.step();
    scene.template["status"]["conditions"].items().iter().any(|condition| condition["type"] == "Complete")
}

fn remembered(scene: &Scene) -> Vec<String> {
    Finished::of(&fleetwake_json::from_value::<Binding>(scene.binding.clone()).unwrap()).clusters.into_keys().collect()
}

#[test]
fn a_finished_copy_still_counts_after_a_restore_without_status_or_its_clusters_deletion() {
    let losses: [fn(&mut Scene); 2] = [
        |scene| {
            scene.works.get_mut("m1").unwrap()["status"] = Value::Null;
            scene.binding["metadata"]["uid"] = "restored".into();
            scene.binding["status"] = json!({});
        },
        |scene| {
            scene.fleet.clusters.remove("m1");
            scene.works.remove("m1");
            scene.binding["spec"]["clusters"] = json!([{"name": "m2", "replicas": 2}]);
        },
    ];
    for lose in losses {
        let mut scene = job();
        finish(&mut scene, "m1");
        assert!(!is_complete(&mut scene));
        assert_eq!(remembered(&scene), ["m1"]);
        lose(&mut scene);
        finish(&mut scene, "m2");
        assert!(is_complete(&mut scene));
        assert_eq!(scene.template["status"]["succeeded"], 12);
    }
}

#[test]
fn a_job_is_not_complete_with_completions_missing() {
    let gaps = [json!([{"name": "m1", "replicas": 4}]), json!([{"name": "m1", "replicas": 4}, {"name": "m2"}])];
    for clusters in gaps {
        let mut scene = job();
        scene.binding["spec"]["clusters"] = clusters;
        finish(&mut scene, "m1");
        assert!(!is_complete(&mut scene));
    }
}

#[test]
fn an_earlier_templates_run_finishes_nothing() {
    let mut scene = job();
    finish(&mut scene, "m1");
    finish(&mut scene, "m2");
    assert!(is_complete(&mut scene));
    scene.template["metadata"]["uid"] = "again".into();
    scene.template["status"] = json!({});
    assert!(!is_complete(&mut scene));
    scene.binding["spec"]["resource"]["uid"] = "again".into();
    assert!(!is_complete(&mut scene) && remembered(&scene).is_empty());

    let pod = json!({"apiVersion": "v1", "kind": "Pod", "spec": {"restartPolicy": "Never"}});
    scene.template.merge(&pod);
    ["m1", "m2"].iter().for_each(|cluster| scene.amend(cluster, &json!({"status": {"phase": "Succeeded"}})));
    scene.step();
    assert_eq!(scene.template["status"]["phase"], "Pending");
}

#[test]
fn a_copy_that_finishes_while_its_update_is_refused_or_held_back_is_remembered() {
    let applied = |status, reason, generation| json!({"status": {"conditions": [{"type": "Applied", "status": status, "reason": reason, "observedGeneration": generation}]}});
    for (patch, is_noted, expected) in [
        (applied("False", "AppliedFailed", 9), false, true),
        (applied("True", "AppliedSuccessful", 1), false, true),
        (applied("False", "SuspendDispatching", 9), true, true),
        (applied("False", "SuspendDispatching", 9), false, false),
    ] {
        let mut scene = job();
        finish(&mut scene, "m1");
        let work = scene.works.get_mut("m1").unwrap();
        work.merge(&patch);
        if is_noted {
            work["metadata"]["annotations"]["fleetwake.io/finished"] = "{}".into();
        }
        scene.step();
        assert_eq!(remembered(&scene) == ["m1"], expected, "{patch}");
    }
}
