use super::*;

fn even() -> Value {
    weighted(&[("a", 1), ("b", 1)])
}

fn running(placement: Value, failover: Value) -> Hub {
    let mut hub = Hub::new(&[20, 20, 20], 4, placement);
    hub.edit(json!({"spec": {"failover": failover}}));
    hub.settle();
    hub
}

fn application(purge_mode: &str) -> Value {
    json!({"application": {"decisionConditions": {"tolerationSeconds": 10}, "purgeMode": purge_mode}})
}

#[test]
fn eviction_is_one_paced_write_and_ends_only_on_current_health() {
    let mut hub = running(even(), json!(null));
    hub.report_current(&[("a", "Healthy", 2), ("b", "Healthy", 2)]);
    hub.edit_cluster("a", tainted("NoExecute"));
    assert_eq!(paces(&hub.reconcile()[0]), [("patch", Pace::Eviction)]);
    assert_eq!((hub.typed().spec.clusters[0].replicas, hub.kube_events.len()), (4, 1));
    hub.wait(86_400);
    assert_eq!(hub.placed(), "b4 -a");
    assert_eq!(hub.condition("FailoverPossible").reason, "ReplacementNotHealthy");
    hub.report_current(&[("b", "Unhealthy", 2)]);
    assert_eq!(hub.placed(), "b4 -a");
    hub.report_current(&[("b", "Healthy", 4)]);
    assert_eq!((hub.placed().as_str(), hub.condition("FailoverPossible").reason.as_str()), ("b4", ""));
}

#[test]
fn behind_karmadas_aggregator_the_counts_must_cover_the_share() {
    let mut hub = running(even(), json!(null));
    hub.report(&[("b", "Healthy", 2)], None);
    hub.edit_cluster("a", tainted("NoExecute"));
    hub.settle();
    hub.now = hub.decide().requeue_at.unwrap();
    assert_eq!(hub.placed(), "b4 -a");
    hub.report(&[("b", "Healthy", 4)], None);
    assert_eq!(hub.placed(), "b4");
}

#[test]
fn with_nowhere_to_go_nothing_is_evicted_and_scheduling_goes_on() {
    let mut hub = running(groups(&["a"]), json!(null));
    hub.edit_cluster("a", tainted("NoExecute"));
    assert_eq!(hub.placed(), "a4");
    assert_eq!(hub.condition("FailoverPossible").reason, "NowhereToGo");
    assert_eq!(hub.condition("Scheduled").reason, "Success");
    assert!(hub.decide().waiting);
}

#[test]
fn toleration_runs_from_the_taints_own_time() {
    let tolerant = json!({"clusterTolerations": [{"key": "repair", "operator": "Exists", "tolerationSeconds": 60}]});
    let mut hub = running(merged(groups(&["a", "b"]), tolerant), json!(null));
    hub.edit_cluster(
        "a",
        json!({"spec": {"taints": [{"key": "repair", "effect": "NoExecute", "timeAdded": hub.now}]}}),
    );
    hub.wait(59);
    assert_eq!(hub.placed(), "a4");
    hub.now = hub.decide().requeue_at.unwrap();
    assert_eq!(hub.placed(), "b4 -a");
}

#[test]
fn binding_without_a_policy_stays_put_but_still_fails_over() {
    let mut hub = running(json!({}), json!(null));
    hub.edit(json!({"metadata": {"labels": null}}));
    hub.put(&cluster("d", 9));
    assert!(hub.settle().is_empty());
    hub.edit_cluster("a", tainted("NoExecute"));
    assert_eq!(hub.placed(), "b4 c4 d4 -a");
}

#[test]
fn replacement_that_is_tainted_in_turn_hands_back_to_the_recovered_cluster() {
    let mut hub = running(groups(&["a", "b"]), json!(null));
    hub.edit_cluster("a", tainted("NoExecute"));
    hub.settle();
    hub.put(&cluster("a", 20));
    assert_eq!(hub.placed(), "b4 -a");
    hub.edit_cluster("b", tainted("NoExecute"));
    assert_eq!(hub.placed(), "a4 -b");
}

fn fail_on(hub: &mut Hub, cluster: &str) -> String {
    hub.report_current(&[(cluster, "Unhealthy", 0)]);
    hub.settle();
    hub.wait(10);
    hub.placed()
}

#[test]
fn unhealthy_application_moves_after_its_toleration_and_does_not_bounce_back() {
    let mut hub = running(groups(&["a", "b"]), application("Gracefully"));
    for health in ["Unhealthy", "Healthy", "Unhealthy"] {
        hub.report_current(&[("a", health, 0)]);
        hub.settle();
        hub.wait(9);
        assert_eq!(hub.placed(), "a4", "recovery resets the timer");
    }
    hub.now = hub.decide().requeue_at.unwrap();
    assert_eq!(hub.placed(), "b4 -a");
    hub.report_current(&[("b", "Healthy", 4)]);
    assert_eq!(hub.placed(), "b4");
    assert_eq!(fail_on(&mut hub, "b"), "b4");
    hub.wait(3600);
    assert_eq!(hub.placed(), "a4 -b");
}

#[test]
fn purge_mode_never_waits_for_a_person_and_directly_for_no_one() {
    let mut hub = running(groups(&["a", "b"]), application("Never"));
    fail_on(&mut hub, "a");
    hub.report_current(&[("b", "Healthy", 4)]);
    assert_eq!(hub.placed(), "b4 -a");
    hub.binding["spec"]["gracefulEvictionTasks"][0]["suppressDeletion"] = false.into();
    assert_eq!(hub.placed(), "b4");

    let mut hub = running(groups(&["a", "b"]), application("Directly"));
    fail_on(&mut hub, "a");
    assert!(!hub.typed().spec.wants("a"));
    hub.wait(600);
    assert_eq!(hub.placed(), "b4");
}

#[test]
fn state_is_carried_over_or_the_copy_stays() {
    for (path, expected, reason) in [
        ("{.job.id}", "b4 -a", ""),
        ("{.job.name}", "a4", "StateNotPreserved"),
        ("{.job}", "a4", "StateNotPreserved"),
        ("{..id}", "a4", "UnsupportedJsonPath"),
        (&format!("{{{}}}", ".a".repeat(600)), "a4", "UnsupportedJsonPath"),
    ] {
        let rules =
            json!({"application": {"statePreservation": {"rules": [{"aliasLabelName": "job", "jsonPath": path}]}}});
        let mut hub = running(groups(&["a", "b"]), merged(application("Directly"), rules));
        assert_eq!(
            (fail_on(&mut hub, "a").as_str(), hub.condition("FailoverPossible").reason.as_str()),
            (expected, reason)
        );
        assert!(hub.typed().spec.graceful_eviction_tasks.iter().all(|task| task.preserved_label_state["job"] == "j7"));
    }
}
