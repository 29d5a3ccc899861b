use super::{input_reconcilers::reconcile, *};

fn thirds() -> Value {
    weighted(&[("a", 1), ("b", 1), ("c", 1)])
}

/// Six replicas under the taint policy that the docs advise.
fn guarded(clusters: usize, seconds: Option<i64>, is_removed: bool) -> Hub {
    let toleration = seconds.map(|seconds| json!({"key": "lost", "operator": "Exists", "tolerationSeconds": seconds}));
    let placement = merged(thirds(), json!({"clusterTolerations": Vec::from_iter(toleration)}));
    let mut hub = Hub::new(&vec![20; clusters], 6, placement);
    let when = |operator| json!([{"conditionType": "Ready", "operator": operator, "statusValues": ["True"]}]);
    hub.put(&json!({
        "apiVersion": "policy.karmada.io/v1alpha1", "kind": "ClusterTaintPolicy", "metadata": {"name": "p"},
        "spec": {
            "taints": [{"key": "lost", "effect": "NoExecute"}],
            "addOnConditions": when("NotIn"), "removeOnConditions": is_removed.then(|| when("In")),
        },
    }));
    hub.settle();
    hub
}

/// Changes these clusters' readiness a second apart. The binding is decided both before and after the taints follow.
fn turn(hub: &mut Hub, names: &[&str], status: &str) -> String {
    for name in names {
        let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": hub.now});
        hub.edit_cluster(name, json!({"status": {"conditions": [ready]}}));
        hub.settle();
        for cluster in hub.fleet.clusters.clone().values() {
            reconcile(hub, to_json(cluster));
            hub.settle();
        }
        hub.wait(1);
    }
    hub.placed()
}

#[test]
fn outage_of_every_cluster_moves_nothing_in_whichever_order_it_begins_and_ends() {
    for seed in 0..24 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let mut names = ["a", "b", "c"][..random.usize(2..=3)].to_vec();
        let mut hub = guarded(names.len(), [None, Some(0), Some(20)][random.usize(..3)], random.bool());
        let before = hub.placed();
        random.shuffle(&mut names);
        turn(&mut hub, &names, "False");
        hub.wait(3600);
        assert_eq!(hub.condition("FailoverPossible").reason, "EvictionsPaused", "seed {seed}");
        random.shuffle(&mut names);
        turn(&mut hub, &names, "True");
        hub.wait(3600);
        assert_eq!(
            (hub.placed(), hub.condition("FailoverPossible").reason),
            (before, Default::default()),
            "seed {seed}"
        );
    }
}

#[test]
fn cluster_that_stays_lost_is_left_a_whole_toleration_after_the_pause() {
    let mut hub = guarded(3, Some(60), true);
    turn(&mut hub, &["a", "b", "c"], "False");
    hub.wait(3600);
    turn(&mut hub, &["a", "b"], "True");
    hub.wait(58);
    assert_eq!(hub.placed(), "a2 b2 c2");
    hub.now = hub.decide().requeue_at.unwrap();
    assert_eq!(hub.placed(), "a3 b3 -c");
}

#[test]
fn drains_toleration_goes_on_where_the_pause_stopped_it() {
    for (before, during, left) in [(40, "a2 b2 c2", 20), (100, "b2 c2 -a", 0)] {
        let toleration = json!({"key": "repair", "operator": "Exists", "tolerationSeconds": 60});
        let mut hub = Hub::new(&[9, 9, 9], 2, json!({"clusterTolerations": [toleration]}));
        hub.settle();
        hub.edit_cluster("a", tainted("NoExecute"));
        turn(&mut hub, &["b"], "False");
        hub.wait(before - 1);
        hub.settle();
        turn(&mut hub, &["c"], "False");
        hub.wait(3600);
        assert_eq!(turn(&mut hub, &["c", "b"], "True"), during);
        hub.wait(left - 3);
        assert_eq!(hub.placed(), during);
        hub.wait(1);
        assert_eq!(hub.placed(), "b2 c2 -a");
    }
}

#[test]
fn pause_stops_the_timer_of_an_unhealthy_copy_too() {
    let mut hub = Hub::new(&[9, 9, 9], 2, groups(&["a", "b"]));
    hub.edit(json!({"spec": {"failover": {"application": {"decisionConditions": {"tolerationSeconds": 60}}}}}));
    hub.settle();
    hub.after_report(&[("a", "Unhealthy", 0)]);
    turn(&mut hub, &["b", "c"], "False");
    hub.wait(3600);
    assert_eq!(turn(&mut hub, &["b", "c"], "True"), "a2");
    hub.wait(60);
    assert_eq!(hub.placed(), "b2 -a");
}

#[test]
fn weights_given_while_a_cluster_is_lost_are_applied_when_it_returns_but_scaling_is_not_undone() {
    let mut hub = Hub::new(&[20, 20, 20], 6, thirds());
    hub.settle();
    turn(&mut hub, &["c"], "False");
    assert_eq!(hub.move_to(weighted(&[("a", 1), ("b", 1), ("c", 4)])), "a2 b2 c2");
    assert_eq!(turn(&mut hub, &["c"], "True"), "a1 b1 c4 -a -b");

    let mut hub = Hub::new(&[20, 20, 20], 6, thirds());
    hub.settle();
    turn(&mut hub, &["c"], "False");
    assert_eq!(hub.scale(12), "a5 b5 c2");
    assert_eq!(turn(&mut hub, &["c"], "True"), "a5 b5 c2");
}

#[test]
fn first_cluster_back_does_not_keep_all_that_was_waiting() {
    for (placement, expected) in [(thirds(), "a2 b2 c2"), (dynamic(), "a2 b2 c2"), (groups(&["c", "a"]), "c6")] {
        for gap in [3, 300] {
            let mut hub = Hub::new(&[20, 20, 20], 6, placement.clone());
            ["a", "b", "c"].iter().for_each(|name| drop(hub.edit_cluster(name, ready("False"))));
            assert_eq!(hub.placed(), "");
            assert_eq!(turn(&mut hub, &["a"], "True"), "");
            hub.wait(gap);
            assert_eq!(hub.placed(), if gap == 3 { "" } else { "a6" });
            let end = turn(&mut hub, &["c", "b"], "True");
            assert_eq!(end, format!("{expected}{}", if gap == 3 { "" } else { " -a" }), "{placement}");
        }
    }
}

#[test]
fn first_of_two_back_does_not_keep_all_that_was_waiting() {
    for clusters in [2, 5] {
        let mut hub = Hub::new(&vec![20; clusters], 6, merged(dynamic(), on(&["a", "b"])));
        ["a", "b"].iter().for_each(|name| drop(hub.edit_cluster(name, ready("False"))));
        assert_eq!(hub.placed(), "");
        turn(&mut hub, &["a"], "True");
        hub.wait(300);
        assert_eq!(hub.placed(), "a6");
        assert_eq!(turn(&mut hub, &["b"], "True"), "a3 b3 -a", "in a fleet of {clusters}");
    }
}

#[test]
fn what_waited_only_for_capacity_stays_when_the_other_of_two_returns() {
    let mut hub = Hub::new(&[1, 20], 6, dynamic());
    hub.edit_cluster("b", ready("False"));
    assert_eq!(hub.placed(), "");
    hub.put(&cluster("a", 20));
    assert_eq!(hub.placed(), "a6");
    assert_eq!(turn(&mut hub, &["b"], "True"), "a6");
}

fn delete_policy(hub: &mut Hub) {
    hub.fleet.taint_policies.clear();
}

#[test]
fn taint_policy_that_is_deleted_or_edited_during_an_outage_evicts_nothing_afterwards() {
    let edits = [
        None,
        Some(json!({"taints": [{"key": "renamed", "effect": "NoExecute"}]})),
        Some(json!({"targetClusters": {"clusterNames": ["c"]}})),
        Some(json!({"addOnConditions": null, "removeOnConditions": null})),
    ];
    for edit in edits {
        let mut hub = guarded(3, Some(60), true);
        turn(&mut hub, &["a", "b", "c"], "False");
        match &edit {
            Some(spec) => drop(hub.put(&merged(to_json(&hub.fleet.taint_policies["p"]), json!({"spec": spec})))),
            None => delete_policy(&mut hub),
        }
        hub.wait(3600);
        turn(&mut hub, &["a", "b", "c"], "True");
        hub.edit_cluster("c", json!({"spec": {"taints": null}}));
        hub.wait(3600);
        assert_eq!(
            (hub.placed().as_str(), hub.kube_events.iter().any(|it| it.reason == "Evicted")),
            ("a2 b2 c2", false),
            "{edit:?}"
        );
    }
}

#[test]
fn key_of_an_outages_taint_drains_again_once_that_taint_was_removed() {
    let mut hub = guarded(3, None, false);
    turn(&mut hub, &["a"], "False");
    delete_policy(&mut hub);
    turn(&mut hub, &["a"], "True");
    hub.edit_cluster("a", json!({"spec": {"taints": null}}));
    assert_eq!(turn(&mut hub, &["a"], "True"), "a2 b2 c2");
    hub.edit_cluster("a", json!({"spec": {"taints": [{"key": "lost", "effect": "NoExecute"}]}}));
    assert_eq!(hub.placed(), "b3 c3 -a");
}

#[test]
fn second_outage_is_tolerated_for_as_long_as_the_first() {
    for is_deleted in [false, true] {
        let mut hub = guarded(3, Some(60), false);
        turn(&mut hub, &["c"], "False");
        if is_deleted {
            delete_policy(&mut hub);
        }
        turn(&mut hub, &["c"], "True");
        hub.wait(3600);
        turn(&mut hub, &["c"], "False");
        hub.wait(58);
        assert_eq!(hub.placed(), "a2 b2 c2");
        hub.wait(1);
        assert_eq!(hub.placed(), "a3 b3 -c");
    }
}

#[test]
fn weights_are_applied_to_a_cluster_that_returns_with_a_taint_that_they_tolerate() {
    let mut hub = guarded(3, Some(600), false);
    turn(&mut hub, &["c"], "False");
    hub.edit(json!({"spec": {"placement": weighted(&[("a", 1), ("b", 1), ("c", 4)])}}));
    assert_eq!(hub.placed(), "a2 b2 c2");
    assert_eq!(turn(&mut hub, &["c"], "True"), "a1 b1 c4 -a -b");
}
