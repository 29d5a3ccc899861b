use fleetwake_events::{Affected, binding_summary::BindingSummary};
use fleetwake_schemas::keys::annotation::{self, CARRIED_REPLICAS, POD_LABELS};

use super::*;

const UP: &str = "Healthy";
const DOWN: &str = "Unhealthy";

fn running(placement: Value) -> Hub {
    let mut hub = Hub::new(&[20, 20, 20], 4, placement);
    hub.settle();
    hub
}

fn podless(kind: &str, placement: Value) -> Hub {
    let mut hub = Hub::new(&[20, 20, 20], 0, placement);
    hub.edit(json!({"spec": {"resource": {"apiVersion": "v1", "kind": kind}, "replicaRequirements": null}}));
    hub.settle();
    hub
}

fn running_shares(hub: &Hub) -> Vec<i32> {
    ["a", "b", "c"].iter().map(|name| crate::moves::running(&hub.typed().spec, name)).collect()
}

#[test]
fn edit_relabelling_and_rebalance_all_wait_for_the_replacement() {
    let moves: [fn(&mut Hub); 3] = [
        |hub| drop(hub.move_to(on(&["b"]))),
        |hub| {
            hub.edit_cluster("b", json!({"metadata": {"labels": {"live": "yes"}}}));
            hub.edit_cluster("a", json!({"metadata": {"labels": null}}));
        },
        |hub| {
            hub.move_to(groups(&["a", "b"]));
            hub.move_to(groups(&["b", "a"]));
            hub.edit(json!({"spec": {"rescheduleTriggeredAt": "2031-01-01T00:00:00Z"}}));
        },
    ];
    for (case, start) in moves.into_iter().enumerate() {
        let mut hub =
            Hub::new(&[20, 20], 4, json!({"clusterAffinity": {"labelSelector": {"matchLabels": {"live": "yes"}}}}));
        hub.edit_cluster("a", json!({"metadata": {"labels": {"live": "yes"}}}));
        hub.settle();
        start(&mut hub);
        assert_eq!(hub.placed(), "b4 -a", "case {case}");
        assert_eq!(hub.after_report(&[("a", UP, 4), ("b", DOWN, 3)]), "b4 -a", "case {case}");
        assert_eq!(hub.after_report(&[("a", UP, 4), ("b", UP, 4)]), "b4", "case {case}");
        assert!(hub.kube_events.is_empty() && hub.typed().metadata.annotation(annotation::REPLACEMENTS).is_none());
    }
}

#[test]
fn share_that_shrinks_for_another_is_kept_until_that_one_has_grown() {
    let mut hub = running(weighted(&[("a", 3), ("b", 1)]));
    assert_eq!(hub.move_to(weighted(&[("a", 1), ("b", 3)])), "a1 b3 -a");
    assert_eq!(running_shares(&hub), [3, 3, 0]);
    assert_eq!(hub.after_report(&[("a", UP, 3), ("b", DOWN, 1)]), "a1 b3 -a");
    assert_eq!(hub.after_report(&[("a", DOWN, 2), ("b", UP, 3)]), "a1 b3");
}

#[test]
fn scaling_down_is_no_move() {
    let mut hub = running(weighted(&[("a", 3), ("b", 1)]));
    assert_eq!([hub.scale(1), hub.scale(0)], ["a1", "a0"]);
}

#[test]
fn purge_mode_directly_comes_from_cluster_failover_or_else_from_the_applications() {
    let application = |mode| json!({"decisionConditions": {}, "purgeMode": mode});
    for (failover, expected) in [
        (json!({"cluster": {"purgeMode": "Directly"}}), [0, 1, 3]),
        (json!({"application": application("Directly")}), [0, 1, 3]),
        (json!({"cluster": {"purgeMode": "Gracefully"}, "application": application("Directly")}), [2, 2, 3]),
        (json!({"application": application("Never")}), [2, 2, 3]),
    ] {
        let mut hub = running(weighted(&[("a", 1), ("b", 1)]));
        hub.edit(json!({"spec": {"failover": failover}}));
        hub.move_to(weighted(&[("b", 1), ("c", 3)]));
        assert_eq!(running_shares(&hub), expected, "{failover}");
        assert_eq!(hub.after_report(&[("b", UP, 1), ("c", UP, 3)]), "b1 c3");
    }
}

#[test]
fn moving_back_works_at_once_even_where_the_old_copy_fills_the_cluster() {
    let mut hub = Hub::new(&[4, 4], 4, merged(dynamic(), on(&["a"])));
    hub.settle();
    hub.edit_cluster("a", json!({"status": {"resourceSummary": {"allocated": {"cpu": 4}}}}));
    hub.move_to(merged(dynamic(), on(&["b"])));
    assert_eq!(hub.after_report(&[("a", UP, 4), ("b", DOWN, 1)]), "b4 -a");
    assert_eq!(hub.move_to(merged(dynamic(), on(&["a"]))), "a4 -b");
    assert_eq!(hub.after_report(&[("a", UP, 4), ("b", DOWN, 1)]), "a4");

    let mut hub = running(on(&["a"]));
    hub.move_to(on(&["b"]));
    assert_eq!(hub.move_to(on(&["a", "b"])), "a4 b4");
}

#[test]
fn going_half_way_back_needs_only_the_new_shares_to_be_ready() {
    let mut hub = running(weighted(&[("a", 1)]));
    hub.move_to(weighted(&[("b", 1)]));
    hub.move_to(weighted(&[("a", 1), ("b", 1)]));
    hub.after_report(&[("a", UP, 4), ("b", DOWN, 1)]);
    assert_eq!(running_shares(&hub), [4, 4, 0]);
    assert_eq!(hub.after_report(&[("a", UP, 4), ("b", DOWN, 2)]), "a2 b2");
}

#[test]
fn only_the_clusters_that_take_over_are_waited_for() {
    let mut hub = running(on(&["a", "b"]));
    hub.move_to(on(&["b", "c"]));
    assert_eq!(hub.after_report(&[("a", UP, 4), ("b", UP, 4), ("c", DOWN, 0)]), "b4 c4 -a");
    assert_eq!(hub.after_report(&[("a", UP, 4), ("b", DOWN, 0), ("c", UP, 4)]), "b4 c4");
    hub.move_to(on(&["b"]));
    assert_eq!(hub.after_report(&[("b", DOWN, 0), ("c", UP, 4)]), "b4 -c", "the only copy that works");
}

#[test]
fn replacement_need_not_be_better_than_the_old_copy() {
    let address = || json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}});
    let none = || json!({"loadBalancer": {}});
    for (mut hub, old, new, at_once, after_grace) in [
        (podless("PersistentVolumeClaim", on(&["a"])), (UP, json!({"phase": "Bound"})), json!({}), "b0", "b0"),
        (podless("Service", on(&["a"])), (DOWN, none()), none(), "b0", "b0"),
        (podless("Service", on(&["a"])), (UP, address()), none(), "b0 -a", "b0"),
        (running(on(&["a"])), (DOWN, json!({"replicas": 4})), json!({}), "b4", "b4"),
        (running(on(&["a"])), (DOWN, json!({"readyReplicas": 1})), json!({}), "b4 -a", "b4 -a"),
        (running(on(&["a"])), ("Unknown", json!({"replicas": 4})), json!({}), "b4 -a", "b4 -a"),
    ] {
        hub.move_to(on(&["b"]));
        assert_eq!(hub.report_statuses(&[("a", old.0, old.1.clone()), ("b", DOWN, new)]), at_once, "{old:?}");
        hub.wait(600);
        assert_eq!(hub.placed(), after_grace, "{old:?}");
    }
}

#[test]
fn suspended_replacement_is_waited_for_unless_nothing_was_ever_sent() {
    let mut hub = running(on(&["a"]));
    hub.edit(json!({"spec": {"suspension": {"dispatching": true}}}));
    hub.move_to(on(&["b"]));
    hub.wait(600);
    assert_eq!(hub.after_report(&[("a", UP, 4)]), "b4 -a");
    assert!(hub.condition("FailoverPossible").message.contains("suspended"));
    hub.edit(json!({"status": {"aggregatedStatus": [{"clusterName": "a"}, {"clusterName": "b"}]}}));
    assert_eq!(hub.placed(), "b4");
}

/// Tells the Service's fleet where the workload is, and says whether that would enqueue the Service.
fn summary(service: &mut Hub, workload: &mut Hub) -> bool {
    workload.edit(json!({"metadata": {"annotations": {POD_LABELS: "{}"}}}));
    let was_waiting = service.decide().waiting;
    let change = service.fleet.set_summary(&workload.typed().reference(), BindingSummary::of(&workload.typed()));
    was_waiting && change.is_some_and(|change| (SERVICE.affected)(&change, &service.fleet).contains(&Affected::Waiting))
}

#[test]
fn service_leaves_after_the_pods_whichever_is_decided_first() {
    for (is_evicted, service_is_first, purge_mode) in
        [(false, true, "Gracefully"), (false, false, "Directly"), (true, true, "Directly"), (true, false, "Gracefully")]
    {
        let (mut web, mut service) = (running(groups(&["a", "b"])), podless("Service", groups(&["a", "b"])));
        summary(&mut service, &mut web);
        for hub in [&mut web, &mut service] {
            hub.edit(json!({"spec": {"failover": {"cluster": {"purgeMode": purge_mode}}}}));
            if is_evicted {
                hub.edit_cluster("a", tainted("NoExecute"));
            } else {
                hub.edit(json!({"spec": {"placement": groups(&["b"])}}));
            }
        }
        if service_is_first {
            assert_eq!(service.placed(), if is_evicted { "a0" } else { "a0 b0" });
        }
        web.report_current(&[("a", UP, 4)]);
        assert_eq!(web.placed(), "b4 -a");
        assert!(summary(&mut service, &mut web) || !service_is_first);
        service.settle();
        let both = [("a", UP, 0), ("b", UP, 0)];
        assert_eq!(service.after_report(&both), "b0 -a");

        assert_eq!(web.after_report(&[("a", UP, 4), ("b", UP, 4)]), "b4");
        summary(&mut service, &mut web);
        service.wait(3600);
        assert!(service.settle().is_empty() && service.typed().spec.wants("a"), "the old pods are terminating");
        web.report_current(&[("b", UP, 4)]);
        assert!(summary(&mut service, &mut web));
        assert_eq!(service.placed(), "b0");
    }
}

#[test]
fn service_outlasts_the_work_of_a_workload_whose_binding_is_gone_for_a_moment() {
    let (mut web, mut service) = (running(on(&["a"])), podless("Service", on(&["a"])));
    summary(&mut service, &mut web);
    assert_eq!(service.move_to(on(&["b"])), "a0 b0");
    let key = web.typed().reference();
    service.fleet.set_summary(&key, None);
    service.settle();
    service.report_current(&[("a", UP, 0), ("b", UP, 0)]);
    let target = service.decide().reads.remove(0);
    let work = json!({
        "apiVersion": "work.karmada.io/v1alpha1", "kind": "Work",
        "metadata": {
            "namespace": target.namespace, "name": target.name,
            "annotations": {"resourcebinding.karmada.io/name": "web-deployment", "resourcebinding.karmada.io/namespace": "shop"},
        },
        "spec": {"workload": {"manifests": [
            {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": "shop", "name": "web"}},
        ]}},
    });
    let decision = service.decide_after(Canned::Finds(work));
    assert!(decision.writes.is_empty() && decision.requeue_at.is_some(), "{decision:?}");
    assert_eq!(service.placed(), "b0");
    assert_eq!(service.typed().metadata.annotation(annotation::OUTLASTS), None);
}

#[test]
fn service_stays_placed_where_its_workload_cannot_leave() {
    let placement = merged(dynamic(), on(&["a", "b"]));
    let (mut web, mut service) = (Hub::new(&[4, 0], 4, placement.clone()), podless("Service", placement));
    web.settle();
    summary(&mut service, &mut web);
    for hub in [&mut web, &mut service] {
        hub.edit_cluster("a", tainted("NoExecute"));
    }
    assert_eq!([web.placed(), service.placed()], ["a4", "a0 b0"]);
}

#[test]
fn autoscaled_count_goes_to_the_new_clusters_until_the_template_is_scaled() {
    let scaled = |count| json!({"readyReplicas": count, "retainedReplicas": count});
    let carried = |hub: &Hub| hub.typed().metadata.parsed::<Value>(CARRIED_REPLICAS);
    for (from, to, expected) in [
        (on(&["a"]), on(&["b"]), Some(json!({"b": 9}))),
        (on(&["a"]), on(&["a", "b"]), None),
        (weighted(&[("a", 1)]), weighted(&[("b", 3), ("c", 1)]), Some(json!({"b": 7, "c": 3}))),
    ] {
        let mut hub = running(from);
        hub.report_statuses(&[("a", UP, scaled(9))]);
        hub.move_to(to);
        assert_eq!(carried(&hub), expected);
        hub.scale(8);
        assert_eq!(carried(&hub), None);
    }
    let mut hub = running(on(&["a"]));
    hub.report_statuses(&[("a", UP, scaled(9))]);
    hub.move_to(on(&["b"]));
    hub.move_to(on(&["c"]));
    assert_eq!(carried(&hub), Some(json!({"c": 9})), "it passes through a cluster that never reported");
}

#[test]
fn drain_adds_the_autoscaled_count_to_clusters_that_have_a_copy_until_it_has_arrived() {
    let status = |count: Option<i64>| json!({"readyReplicas": count.unwrap_or(2), "retainedReplicas": count});
    let carried = |hub: &Hub| hub.typed().metadata.parsed::<Value>(CARRIED_REPLICAS);
    for (on_a, on_b, expected) in
        [(Some(9), Some(7), Some(16)), (Some(9), None, Some(11)), (None, Some(7), Some(9)), (None, None, None)]
    {
        let mut hub = running(weighted(&[("a", 1), ("b", 1)]));
        hub.report_statuses(&[("a", UP, status(on_a)), ("b", UP, status(on_b))]);
        hub.edit_cluster("a", tainted("NoExecute"));
        assert_eq!(hub.placed(), "b4 -a");
        let expected = expected.map(|count| json!({"b": count}));
        assert_eq!(carried(&hub), expected);
        hub.report_statuses(&[("a", UP, status(on_a)), ("b", DOWN, status(on_b))]);
        assert_eq!(carried(&hub), expected);
        assert_eq!(hub.report_statuses(&[("a", UP, status(on_a)), ("b", UP, status(Some(16)))]), "b4");
        assert_eq!(carried(&hub), None);
    }
}

#[test]
fn count_from_a_deleted_cluster_is_not_ended_by_a_report_from_before() {
    let mut hub = running(weighted(&[("a", 1), ("b", 1)]));
    hub.report_statuses(&[("a", UP, json!({"retainedReplicas": 9})), ("b", UP, json!({}))]);
    hub.fleet.clusters.remove("a");
    assert_eq!(hub.placed(), "b4");
    assert_eq!(hub.typed().metadata.annotation(CARRIED_REPLICAS), Some(r#"{"b":11}"#));
    hub.after_report(&[("b", UP, 11)]);
    assert_eq!(hub.typed().metadata.annotation(CARRIED_REPLICAS), None);
}

#[test]
fn no_series_of_edits_takes_replicas_away_before_any_replacement_is_ready() {
    for seed in 0..60 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let mut rules = || {
            let names: Vec<_> = ["a", "b", "c"].into_iter().filter(|_| random.bool()).collect();
            let weights: Vec<_> = names.iter().map(|name| (*name, random.i64(1..5))).collect();
            if seed % 2 == 0 { on(&names) } else { weighted(&weights) }
        };
        let mut hub = running(rules());
        let first = running_shares(&hub);
        for _ in 0..4 {
            hub.move_to(rules());
            assert!(running_shares(&hub).iter().zip(&first).all(|(now, then)| now >= then), "seed {seed}");
        }
        hub.after_report(&[("a", UP, 4), ("b", UP, 4), ("c", UP, 4)]);
        assert!(hub.typed().spec.graceful_eviction_tasks.is_empty(), "seed {seed}");
    }
}
