//! What the built-in rules make of several copies.

use fleetwake_interpreter::{Contribution, Counting, Rollup};
use fleetwake_json::{Value, json};
use fleetwake_sandbox::has_condition;
use fleetwake_schemas::{binding::Health, json::Untyped};
use jiff::SignedDuration;

use crate::{NOW, aggregate, built_in, daemons, ended, object, pods, reports, stalled};

/// A template at generation 3, whose generation 2 was rolled out.
fn workload(kind: &str, replicas: i32) -> Value {
    object(
        kind,
        json!({"metadata": {"generation": 3}, "spec": {"replicas": replicas}, "status": {"observedGeneration": 2}}),
    )
}

fn added_up(template: &Value, statuses: &[Value]) -> Value {
    aggregate(template, reports(template, statuses)).unwrap()
}

#[test]
fn the_generation_is_observed_only_when_every_member_has_seen_it() {
    let spoilers: [fn(&mut Contribution); 4] = [
        |copy| copy.report.status = None,
        |copy| copy.is_current = false,
        |copy| copy.report.status.as_mut().unwrap()["resourceTemplateGeneration"] = 2.into(),
        |copy| copy.report.status.as_mut().unwrap()["generation"] = 8.into(),
    ];
    for kind in ["Deployment", "StatefulSet", "ReplicaSet", "DaemonSet"] {
        let ready = if kind == "DaemonSet" { daemons(2, 2, 2) } else { pods(2, 2, 2) };
        let template = workload(kind, 2);
        let copies = reports(&template, &[ready.clone(), ready]);
        assert_eq!(aggregate(&template, copies.clone()).unwrap()["observedGeneration"], 3, "{kind}");
        for spoil in spoilers {
            let mut copies = copies.clone();
            spoil(&mut copies[1]);
            assert_eq!(aggregate(&template, copies.clone()).unwrap()["observedGeneration"], 2, "{kind}");
            copies[1].is_leaving = true;
            assert_eq!(aggregate(&template, copies).unwrap()["observedGeneration"], 3, "{kind} being replaced");
        }
    }
}

#[test]
fn a_lost_clusters_pods_are_not_ready() {
    let template = workload("Deployment", 2);
    let mut copies = reports(&template, &[pods(2, 2, 2), pods(2, 2, 2)]);
    copies[1].is_lost = true;
    let status = aggregate(&template, copies).unwrap();
    let counts = ["replicas", "readyReplicas", "availableReplicas", "unavailableReplicas"].map(|it| &status[it]);
    assert_eq!(counts, [4, 2, 2, 2]);
    assert!(!has_condition(&json!({"status": status}), "Available"));
}

#[test]
fn a_deployment_is_available_when_every_cluster_has_its_minimum() {
    for (strategy, ready, is_available) in [
        (json!({}), 3, true),
        (json!({}), 2, false),
        (json!({"type": "Recreate"}), 3, false),
        (json!({"rollingUpdate": {"maxUnavailable": 2}}), 2, true),
        (json!({"rollingUpdate": {"maxUnavailable": "100%"}}), 0, false),
    ] {
        let mut template = workload("Deployment", 4);
        template["spec"]["strategy"] = strategy;
        let mut copies = reports(&template, &[pods(4, 4, 4), pods(4, 4, 4), pods(4, 4, 4), pods(4, 4, ready)]);
        copies[3].replicas = Some(4);
        template["status"] = aggregate(&template, copies).unwrap();
        assert_eq!(has_condition(&template, "Available"), is_available, "{template}");
    }
}

#[test]
fn a_conditions_time_moves_only_when_the_condition_does() {
    let mut template = workload("Deployment", 2);
    template["status"] = added_up(&template, &[pods(2, 2, 2)]);
    let copies = reports(&template, &[pods(3, 1, 2)]);
    let now = NOW + SignedDuration::from_hours(1);
    let later = built_in()
        .aggregate(Rollup { template: &template, copies, is_placed: true, counting: Counting::Sum, now })
        .unwrap()
        .unwrap();
    let (old, new) = (&template["status"]["conditions"], &later["conditions"]);
    assert_eq!(new[0], old[0]);
    assert_eq!(new[1]["lastTransitionTime"], old[1]["lastTransitionTime"]);
    assert_ne!(new[1]["lastUpdateTime"], old[1]["lastUpdateTime"]);
}

#[test]
fn a_stalled_rollout_names_its_cluster() {
    let status = added_up(&workload("Deployment", 2), &[pods(2, 2, 2), stalled()]);
    assert_eq!(status["conditions"][1]["message"], "m2: timed out");
}

#[test]
fn a_job_ends_when_all_copies_complete_or_one_fails() {
    let job = object("Job", json!({}));
    let outcome = |copies| {
        let status = aggregate(&job, copies).unwrap();
        status["conditions"].items().last().map_or(Value::Null, |it| it["type"].clone())
    };
    let pair = |second: Value| reports(&job, &[ended("Complete", 1), second]);
    assert_eq!(outcome(pair(ended("Complete", 2))), "Complete");
    assert_eq!(outcome(pair(ended("Failed", 2))), "Failed");
    assert_eq!(outcome(pair(json!({"active": 1}))), Value::Null);
    assert_eq!(outcome(pair(Value::Null)), Value::Null);
    assert_eq!(outcome(Vec::new()), Value::Null);

    let mut of_an_earlier_job = pair(ended("Failed", 2));
    of_an_earlier_job[1].is_current = false;
    assert_eq!(outcome(of_an_earlier_job), Value::Null);
    let mut with_an_empty_share = pair(json!({}));
    with_an_empty_share[1].replicas = Some(0);
    assert_eq!(outcome(with_an_empty_share), "Complete");

    let status = aggregate(&job, pair(ended("Complete", 2))).unwrap();
    assert_eq!([&status["startTime"], &status["completionTime"]], ["2025-01-01T10:01:00Z", "2025-01-01T11:02:00Z"]);
    assert_eq!(aggregate(&object("Job", json!({"status": status})), pair(json!({}))), None);
}

#[test]
fn lists_are_joined_phases_take_the_worst_and_other_fields_stay() {
    let phase = |phase: &str| json!({"phase": phase});
    let hosts = |hosts: &[&str]| json!({"loadBalancer": {"ingress": Value::from_iter(hosts.iter().map(|it| json!({"hostname": it})))}});
    let ran = |active: Value, day| json!({"active": active, "lastScheduleTime": format!("2025-01-0{day}T00:00:00Z")});
    let budget = |healthy, disrupted: Value| json!({"currentHealthy": healthy, "desiredHealthy": 0, "expectedPods": 0, "disruptionsAllowed": 0, "disruptedPods": disrupted});
    let scale = |replicas| json!({"currentReplicas": replicas, "desiredReplicas": replicas});
    for (kind, first, second, mut expected) in [
        ("Service", hosts(&["b", "a"]), hosts(&["a"]), hosts(&["a", "b"])),
        ("Ingress", hosts(&["b"]), hosts(&["a"]), hosts(&["a", "b"])),
        ("CronJob", ran(json!(["a"]), 2), ran(json!(["b"]), 1), ran(json!(["a", "b"]), 2)),
        ("Pod", phase("Succeeded"), phase("Running"), phase("Running")),
        ("Pod", phase("Running"), Value::Null, phase("Pending")),
        ("PersistentVolume", phase("Bound"), phase("Available"), phase("Available")),
        ("PersistentVolumeClaim", phase("Pending"), phase("Bound"), phase("Pending")),
        ("PersistentVolumeClaim", phase("Lost"), phase("Pending"), phase("Lost")),
        ("PodDisruptionBudget", budget(1, json!({})), budget(2, json!({"p": "t"})), budget(3, json!({"m2/p": "t"}))),
        ("HorizontalPodAutoscaler", scale(1), scale(2), scale(3)),
    ] {
        let template = object(kind, json!({"spec": {"type": "LoadBalancer"}, "status": {"other": 1}}));
        expected["other"] = 1.into();
        let mut status = added_up(&template, &[first, second]);
        status.as_object_mut().unwrap().remove("conditions");
        assert_eq!(status, expected, "{kind}");
    }
    for kind in ["Service", "ConfigMap"] {
        let template = object(kind, json!({}));
        assert_eq!(aggregate(&template, reports(&template, &[json!({"a": 1})])), None, "{kind}");
    }
}

#[test]
fn health_asks_for_no_more_updated_pods_than_the_strategy_gives() {
    let partition = json!({"updateStrategy": {"rollingUpdate": {"partition": 2}}});
    let on_delete = json!({"updateStrategy": {"type": "OnDelete"}});
    for (kind, spec, status, is_healthy) in [
        ("StatefulSet", &json!({}), pods(3, 2, 3), false),
        ("StatefulSet", &partition, pods(3, 1, 3), true),
        ("StatefulSet", &partition, pods(3, 0, 3), false),
        ("StatefulSet", &partition, pods(3, 1, 2), false),
        ("StatefulSet", &on_delete, pods(3, 0, 3), true),
        ("StatefulSet", &on_delete, pods(3, 0, 2), false),
        ("DaemonSet", &json!({}), daemons(3, 0, 3), false),
        ("DaemonSet", &on_delete, daemons(3, 0, 3), true),
        ("DaemonSet", &on_delete, daemons(3, 0, 2), false),
        ("Deployment", &json!({"paused": true}), pods(3, 0, 3), true),
        ("Deployment", &json!({"paused": true}), pods(3, 0, 2), false),
    ] {
        let mut template = object(kind, json!({"spec": spec}));
        template["spec"]["replicas"] = 3.into();
        let health = reports(&template, std::slice::from_ref(&status))[0].report.health;
        assert_eq!(health == Some(Health::Healthy), is_healthy, "{kind} {spec} {status}");
    }
}

#[test]
fn a_built_in_rule_holds_for_every_version_of_its_kind() {
    let template = json!({"apiVersion": "autoscaling/v1", "kind": "HorizontalPodAutoscaler"});
    let scale = json!({"currentReplicas": 2, "desiredReplicas": 2});
    assert_eq!(added_up(&template, &[scale.clone(), scale])["currentReplicas"], 4);
}

#[test]
fn a_pod_is_ready_when_every_copy_is() {
    let running = |ready| json!({"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]});
    for (second, is_ready) in [(running("True"), true), (running("False"), false), (Value::Null, false)] {
        let status = added_up(&object("Pod", json!({})), &[running("True"), second]);
        assert_eq!(has_condition(&json!({"status": status}), "Ready"), is_ready);
    }
}
