//! Creating and updating a workload.

use fleetwake_events::Pace::{Now, Soon};
use fleetwake_json::{Value, json};

use crate::scene::Scene;

#[test]
fn nothing_is_written_before_a_member_answers_or_without_a_living_binding() {
    assert_eq!(Scene::new().paces(), []);
    let edits: [fn(&mut Value); 3] = [
        |binding| *binding = Value::Null,
        |binding| binding["metadata"]["deletionTimestamp"] = "2025-01-01T00:00:00Z".into(),
        |binding| binding["spec"]["clusters"] = json!([]),
    ];
    for edit in edits {
        let mut scene = Scene::new();
        scene.report("m1", 2);
        edit(&mut scene.binding);
        assert_eq!(scene.paces(), []);
    }
}

#[test]
fn only_the_complete_picture_is_written_at_once() {
    let mut scene = Scene::new();
    scene.report("m1", 2);
    assert_eq!(scene.paces(), [Soon, Soon]);
    assert_eq!(scene.codes(), ["CopyHealthy", "CopyPending", "RollingOut"]);
    scene.report("m2", 1);
    assert_eq!(scene.paces(), [Soon, Soon]);
    scene.report("m2", 2);
    assert_eq!(scene.paces(), [Now, Now]);
    assert_eq!(scene.codes(), ["CopyHealthy", "CopyHealthy", "RolledOut"]);
    assert_eq!(scene.template["status"]["readyReplicas"], 4);
    assert_eq!(scene.fully_applied()["status"], "True");

    scene.template["metadata"]["generation"] = 2.into();
    assert_eq!(scene.paces(), [Soon]);
    scene.render("m1", 2);
    scene.render("m2", 2);
    scene.report("m1", 2);
    assert_eq!(scene.paces(), [Soon]);
    assert_eq!(scene.healths(), ["Healthy", "Unknown"]);
    assert_eq!(scene.template["status"]["observedGeneration"], 1);
    scene.report("m2", 2);
    assert_eq!(scene.paces(), [Now, Now]);
    assert_eq!(scene.template["status"]["observedGeneration"], 2);
}

#[test]
fn first_report_tells_of_the_first_placement_and_of_no_other() {
    let annotations = |placement: &Value| {
        let record = r#"{"at": "2025-01-01T00:00:00Z", "affinity": "primary"}"#;
        json!({"fleetwake.io/scheduled": record, "policy.karmada.io/applied-placement": placement.to_string()})
    };
    for (edit, is_told) in [
        (json!({}), true),
        (json!({"metadata": {"generation": 3}}), false),
        (json!({"metadata": {"annotations": {"fleetwake.io/scheduled": null}}}), false),
        (json!({"spec": {"replicas": 5}}), false),
        (json!({"spec": {"placement": {"clusterAffinity": {"clusterNames": ["m1"]}}}}), false),
        (json!({"status": {"conditions": [{"type": "Scheduled", "status": "False"}]}}), false),
    ] {
        let mut scene = Scene::new();
        (scene.binding["metadata"]["generation"], scene.binding["status"]) = (2.into(), json!({}));
        scene.binding["metadata"]["annotations"] = annotations(&scene.binding["spec"]["placement"]);
        scene.binding.merge(&edit);
        scene.report("m1", 2);
        scene.step();
        let status = &scene.binding["status"];
        let told = ["schedulerObservedGeneration", "lastScheduledTime", "schedulerObservingAffinityName"];
        let expected = if is_told { json!([2, "2025-01-01T00:00:00Z", "primary"]) } else { json!([null, null, null]) };
        assert_eq!(json!(told.map(|field| &status[field])), expected, "{edit}");
        let is_placed = |it: &Value| it["type"] == "Scheduled" && it["status"] == "True";
        assert_eq!(status["conditions"].as_array().unwrap().iter().any(is_placed), is_told, "{edit}");
    }
}

#[test]
fn only_a_change_of_the_conditions_can_conflict_with_another_service() {
    let version = |scene: &mut Scene| scene.step().writes[0].action.body()["metadata"]["resourceVersion"].clone();
    let mut scene = Scene::rolled_out();
    scene.report("m1", 1);
    assert_eq!(version(&mut scene), Value::Null);
    scene.refuse("m1", "no");
    assert_eq!(version(&mut scene), "2");
    assert_eq!(scene.binding["status"]["conditions"][0]["type"], "Scheduled");
}

#[test]
fn the_generation_is_not_observed_while_any_service_is_behind() {
    let lags: [fn(&mut Scene); 6] = [
        |scene| drop(scene.works.remove("m2")),
        |scene| scene.template["metadata"]["uid"] = "restored".into(),
        |scene| scene.template["spec"]["replicas"] = 3.into(),
        |scene| scene.binding["spec"]["clusters"][1]["replicas"] = 1.into(),
        |scene| scene.binding["spec"]["placement"] = json!({}),
        |scene| scene.binding["spec"]["clusters"] = json!([{"name": "m1", "replicas": 4}]),
    ];
    for (case, lag) in lags.into_iter().enumerate() {
        let mut scene = Scene::new();
        scene.report("m1", 2);
        scene.report("m2", 2);
        lag(&mut scene);
        assert_eq!(scene.paces(), [Soon, Soon], "case {case}");
        assert_eq!(scene.template["status"]["observedGeneration"], Value::Null, "case {case}");
    }
}

#[test]
fn a_refusal_shows_at_once_in_the_members_words() {
    let mut scene = Scene::new();
    scene.refuse("m1", "exceeded quota");
    assert_eq!(scene.paces(), [Now, Now]);
    assert_eq!(scene.binding["status"]["aggregatedStatus"][0]["appliedMessage"], "exceeded quota");
    assert_eq!([&scene.fully_applied()["status"], &scene.fully_applied()["message"]], ["False", "m1: exceeded quota"]);
    assert_eq!(scene.codes()[0], "CopyRefused");
    scene.report("m2", 1);
    assert_eq!(scene.paces(), [Soon, Soon]);
}

#[test]
fn a_binding_that_karmada_aggregated_is_not_written() {
    let mut scene = Scene::new();
    scene.report("m1", 2);
    scene.refuse("m2", "no");
    for work in scene.works.values_mut() {
        work["metadata"]["annotations"].take();
        work["status"]["conditions"][0]["observedGeneration"].take();
    }
    let reflected = scene.works["m1"]["status"]["manifestStatuses"][0]["status"].clone();
    scene.binding["status"] = json!({
        "aggregatedStatus": [
            {"clusterName": "m1", "applied": true, "health": "Healthy", "status": reflected},
            {"clusterName": "m2", "appliedMessage": "no", "health": "Unknown"},
        ],
        "conditions": [{
            "type": "FullyApplied", "status": "False", "reason": "FullyAppliedFailed",
            "message": "Failed to apply all works, see status.aggregatedStatus for details",
            "lastTransitionTime": "2025-01-01T00:00:00Z",
        }],
    });
    assert!(scene.step().writes.iter().all(|write| write.target.kind.kind == "Deployment"));
}

#[test]
fn a_broken_script_leaves_the_template_alone_and_says_so_once() {
    let mut scene = Scene::new();
    scene.customize("statusAggregation", "function AggregateStatus(it)\n error('oops')\nend");
    scene.report("m1", 2);
    let decision = scene.step();
    assert!(decision.kube_events[0].message.ends_with("customization custom: statusAggregation, line 2: oops"));
    assert_eq!((scene.healths().len(), &scene.template["status"]), (2, &json!({})));
    assert_eq!(scene.step().kube_events, []);
    assert_eq!(scene.binding["status"]["conditions"][2]["reason"], "AggregationFailed");
    scene.customize("statusAggregation", "");
    scene.step();
    assert_eq!(scene.binding["status"]["conditions"][2], Value::Null);
}

#[test]
fn a_workload_that_starts_at_zero_replicas_is_rolled_out_once_it_is_scheduled() {
    let mut scene = Scene::new();
    scene.works.clear();
    scene.template["spec"]["replicas"] = 0.into();
    scene.binding["spec"]["replicas"] = 0.into();
    scene.binding["spec"]["clusters"] = json!([]);
    assert_eq!(scene.paces(), []);
    scene.binding["status"]["schedulerObservedGeneration"] = 5.into();
    assert_eq!(scene.paces(), [Now]);
    assert_eq!(scene.template["status"]["observedGeneration"], 1);
}
