use fleetwake_events::binding_summary::BindingSummary;
use fleetwake_schemas::keys::annotation::APPLIED_PLACEMENT;

use super::*;

#[test]
fn each_strategy_gives_its_shares() {
    let overflow = json!({"clusterAffinities": [{
        "affinityName": "own", "clusterNames": ["b"], "overflowAffinities": [{"affinityName": "rented", "clusterNames": ["a"]}],
    }]});
    for (replicas, placement, expected) in [
        (3, json!({}), "a3 b3 c3"),
        (9, weighted(&[("a", 1), ("b", 2)]), "a3 b6"),
        (600, weighted(&[("c", 1)]), "c600"),
        (10, dynamic(), "a6 b3 c1"),
        (50, aggregated(), "a50"),
        (90, aggregated(), "a60 b30"),
        (101, dynamic(), ""),
        (20, merged(dynamic(), overflow.clone()), "b20"),
        (35, merged(dynamic(), overflow), "a5 b30"),
        (20, merged(dynamic(), groups(&["c", "b", "a"])), "b20"),
    ] {
        assert_eq!(Hub::new(&[60, 30, 10], replicas, placement.clone()).placed(), expected, "{placement}");
    }
}

#[test]
fn min_groups_outranks_nine_to_one_under_every_strategy() {
    for placement in [weighted(&[("a", 9), ("b", 1)]), dynamic(), aggregated()] {
        let mut hub = Hub::new(&[90, 10], 3, spread(placement, 2, 2));
        assert_eq!(hub.placed(), "a2 b1");
        assert_eq!(hub.scale(1), "a1");
        assert_eq!(hub.condition("SpreadSatisfied").reason, "FewerReplicasThanGroups");
        assert_eq!(hub.scale(2), "a1 b1");
        assert_eq!(hub.condition("SpreadSatisfied").reason, "");
    }
}

#[test]
fn resource_model_counts_each_node_at_its_grades_lower_bound() {
    let model = json!({
        "spec": {"resourceModels": [
            {"grade": 0, "ranges": [{"name": "cpu", "min": "0", "max": "4"}]},
            {"grade": 1, "ranges": [{"name": "cpu", "min": "4", "max": "8"}]},
        ]},
        "status": {"resourceSummary": {"allocatableModelings": [{"grade": 0, "count": 9}, {"grade": 1, "count": 2}]}},
    });
    for (replicas, expected) in [(8, "a8"), (9, "")] {
        let mut hub = Hub::new(&[40], replicas, dynamic());
        hub.edit_cluster("a", model.clone());
        assert_eq!(hub.placed(), expected);
    }
}

#[test]
fn status_of_a_first_placement_waits_for_the_aggregator_and_a_new_generation_costs_one_write() {
    let mut hub = Hub::new(&[9, 9], 2, dynamic());
    assert_eq!(paces(&hub.settle()), [("patch", Pace::Now), ("status", Pace::WhenQuiet)]);
    hub.wait(60);
    hub.edit(json!({"spec": {"resource": {"resourceVersion": "8"}}}));
    let writes = hub.settle();
    assert_eq!(paces(&writes), [("status", Pace::Soon)]);
    assert_eq!(
        *writes[0].action.body(),
        json!({"metadata": {"uid": "u"}, "status": {"schedulerObservedGeneration": 3}})
    );
}

#[test]
fn aggregated_shrinks_into_the_first_listed_of_equal_clusters() {
    let mut hub = Hub::new(&[9, 9], 18, aggregated());
    assert_eq!(hub.placed(), "a9 b9");
    hub.edit(json!({"spec": {"clusters": [{"name": "b", "replicas": 9}, {"name": "a", "replicas": 9}]}}));
    assert_eq!(hub.scale(4), "b4");
}

#[test]
fn scaling_to_zero_keeps_the_clusters() {
    let mut hub = Hub::new(&[9, 9, 0], 4, dynamic());
    hub.settle();
    assert_eq!(hub.scale(0), "a0 b0");
    assert_eq!(hub.scale(4), "a2 b2");
}

#[test]
fn what_runs_stays_when_nothing_fits_and_the_failure_is_told_once() {
    let mut hub = Hub::new(&[9, 9], 4, dynamic());
    hub.edit_cluster("b", tainted("NoSchedule"));
    hub.settle();
    assert_eq!(hub.scale(50), "a4");
    let failed = hub.condition("Scheduled");
    assert_eq!(
        failed.message,
        "not enough capacity for 50 replicas in a (b: has the untolerated taint repair:NoSchedule)"
    );
    assert_eq!(failed.observed_generation, Some(hub.typed().metadata.generation));
    hub.put(&cluster("a", 12));
    assert!(hub.settle().is_empty() && hub.decide().waiting);
    assert_eq!(hub.kube_events.len(), 1);
    hub.put(&cluster("a", 50));
    assert_eq!((hub.placed().as_str(), hub.condition("Scheduled").observed_generation), ("a50", None));
}

#[test]
fn cluster_in_trouble_keeps_what_it_has_and_gets_no_more() {
    for trouble in [tainted("NoSchedule"), ready("False"), json!({"status": {"conditions": null}})] {
        for (placement, expected) in
            [(weighted(&[("a", 1), ("b", 1)]), "a2 b6"), (dynamic(), "a2 b6"), (json!({}), "a4 b8")]
        {
            let mut hub = Hub::new(&[20, 20], 4, placement);
            hub.settle();
            hub.edit_cluster("a", trouble.clone());
            assert!(hub.settle().is_empty());
            assert_eq!(hub.scale(8), expected, "{trouble}");
        }
    }
}

#[test]
fn cluster_is_dropped_only_once_the_hub_says_that_it_is_gone() {
    let mut hub = Hub::new(&[9, 9], 4, dynamic());
    hub.settle();
    hub.fleet.clusters.remove("a");
    assert!(hub.decide().writes.is_empty() && hub.decide_after(Canned::Finds(cluster("a", 9))).writes.is_empty());
    assert_eq!(hub.placed(), "b4");
}

#[test]
fn karmadas_placement_is_adopted_without_a_write_and_its_breach_waits_for_a_change() {
    let inherit = |placement: Value, applied: &str, clusters: Value| {
        let mut hub = Hub::new(&[9, 9, 9], 4, placement);
        hub.edit(json!({
            "metadata": {"annotations": {APPLIED_PLACEMENT: applied}}, "spec": {"clusters": clusters},
            "status": {
                "schedulerObservedGeneration": 2, "lastScheduledTime": "2029-01-01T00:00:00Z",
                "conditions": [{"type": "Scheduled", "status": "True", "reason": "Success", "message": "Theirs."}],
            },
        }));
        hub
    };
    let divided = r#""replicaScheduling":{"replicaSchedulingType":"Divided","replicaDivisionPreference":"Weighted"}"#;
    let clusters = json!([{"name": "c", "replicas": 1}, {"name": "b", "replicas": 2}, {"name": "a", "replicas": 1}]);
    assert!(inherit(json!({"replicaScheduling": {}}), &format!("{{{divided}}}"), clusters.clone()).settle().is_empty());

    let applied =
        format!(r#"{{"spreadConstraints":[{{"spreadByField":"cluster","maxGroups":2,"minGroups":1}}],{divided}}}"#);
    let mut hub = inherit(spread(json!({"replicaScheduling": {}}), 1, 2), &applied, clusters);
    assert_eq!(
        (hub.placed().as_str(), hub.condition("SpreadSatisfied").reason.as_str()),
        ("a1 b2 c1", "SpreadViolated")
    );
    assert_eq!((hub.scale(6).as_str(), hub.condition("SpreadSatisfied").reason.as_str()), ("a3 b3 -c", ""));
}

#[test]
fn restored_binding_stays_where_its_copies_run() {
    for placement in [weighted(&[("a", 9), ("b", 1)]), aggregated(), groups(&["a", "b"]), spread(json!({}), 1, 1)] {
        let mut hub = Hub::new(&[90, 10], 4, placement);
        hub.edit(json!({"spec": {"clusters": [{"name": "b", "replicas": 4}]}}));
        assert_eq!(hub.placed(), "b4");
    }
}

#[test]
fn group_that_works_is_kept_and_one_that_fails_starts_the_search_again() {
    let mut hub = Hub::new(&[2, 5, 50], 4, merged(dynamic(), groups(&["a", "b", "c"])));
    assert_eq!(hub.placed(), "b4");
    hub.put(&cluster("a", 50));
    assert_eq!(hub.scale(5), "b5");
    assert_eq!(hub.scale(40), "a40 -b");
    assert_eq!(hub.typed().status.scheduler_observing_affinity_name, "a");
}

#[test]
fn bindings_that_are_not_ours_to_place_are_left_alone() {
    for spec in
        [json!({"schedulerName": "other"}), json!({"suspension": {"scheduling": true}}), json!({"placement": null})]
    {
        let mut hub = Hub::new(&[9], 1, json!({}));
        hub.edit(json!({"spec": spec}));
        assert!(hub.settle().is_empty());
    }
}

#[test]
fn refused_placement_is_told_in_the_hubs_words() {
    let hub = Hub::new(&[9], 1, json!({}));
    let decision = hub.decide_after(Canned::Refuses(Refusal::new(403, "FederatedResourceQuota(shop/q) exceeded")));
    assert_eq!(decision.writes[0].action.body()["status"]["conditions"][0]["reason"], "QuotaExceeded");
}

fn neighbour(of: &Hub, replicas: i64, placement: Value) -> Hub {
    let mut hub = Hub { fleet: of.fleet.clone(), ..Hub::new(&[], replicas, placement) };
    hub.edit(json!({"spec": {"resource": {"name": "other"}}}));
    hub
}

#[test]
fn reserved_capacity_is_not_given_twice_and_is_freed_soon_after_the_replicas_exist() {
    let mut first = Hub::new(&[10, 8], 7, aggregated());
    assert_eq!(first.placed(), "a7");
    assert_eq!(neighbour(&first, 7, aggregated()).placed(), "b7");
    assert_eq!(first.scale(19), "a7", "its own promise counts too");
    first.scale(7);
    first.report(&[("a", "Unhealthy", 7)], None);
    assert!(first.settle().is_empty() && first.decide().reservation.is_none());
    first.wait(15);
    assert!(first.fleet.reservations.expire(first.now));

    first.edit(json!({"spec": {"replicas": 8, "replicaRequirements": null}}));
    assert_eq!(first.decide().reservation, None, "nothing is promised without requests");
}

#[test]
fn replicas_that_will_not_run_take_no_room_from_others() {
    let suspended = json!({"spec": {"suspension": {"dispatching": true}}});
    let refused = json!({"status": {"aggregatedStatus": [{"clusterName": "a", "appliedMessage": "denied"}]}});
    for (replicas, at_first, later, expected) in [
        (9, &json!({}), &json!({}), ""),
        (1_000_000, &json!({}), &json!({}), "a7"),
        (9, &suspended, &json!({}), "a7"),
        (9, &json!({}), &suspended, "a7"),
        (9, &json!({}), &refused, "a7"),
    ] {
        let mut first = Hub::new(&[10], replicas, weighted(&[("a", 1)]));
        for edit in [at_first, later] {
            first.edit(edit.clone());
            first.settle();
        }
        assert_eq!(neighbour(&first, 7, dynamic()).placed(), expected, "{replicas} {at_first} {later}");
    }
}

#[test]
fn cluster_qualifies_only_with_a_version_that_the_hub_serves_too() {
    for (version, shared, expected) in [
        ("apps/v1", None, "a1"),
        ("apps/v2", None, ""),
        ("apps/v2", Some(r#"["apps/v1","apps/v2"]"#), "a1"),
        ("apps/v3", Some(r#"["apps/v1","apps/v2"]"#), ""),
        ("apps/v1", Some(r#"["apps/v2"]"#), ""),
    ] {
        let mut hub = Hub::new(&[9], 1, json!({}));
        hub.edit(json!({"metadata": {"annotations": {"fleetwake.io/shared-versions": shared}}}));
        let served = json!([{"groupVersion": version, "resources": [{"name": "deployments", "kind": "Deployment"}]}]);
        hub.edit_cluster("a", json!({"status": {"apiEnablements": served}}));
        assert_eq!(hub.placed(), expected);
    }
}

#[test]
fn workload_affinity_holds_before_and_after_the_binding_summary_arrives() {
    for (group, expected) in [("affinityGroup", "b1"), ("antiAffinityGroup", "a1 c1")] {
        let member = json!({"spec": {"workloadAffinityGroups": {group: "app=db"}}});
        let mut first = Hub::new(&[9, 9, 9], 1, groups(&["b"]));
        first.edit(member.clone());
        first.settle();
        for _ in 0..2 {
            let mut second = neighbour(&first, 1, json!({}));
            second.edit(member.clone());
            assert_eq!(second.placed(), expected);
            first.fleet.reservations.expire(Timestamp::MAX);
            first.fleet.set_summary(&first.typed().reference(), BindingSummary::of(&first.typed()));
        }
    }
}

#[test]
fn explanation_has_every_clusters_verdict_also_when_nothing_changes() {
    let mut hub = Hub::new(&[9, 9, 9], 3, weighted(&[("a", 2), ("b", 1)]));
    hub.edit_cluster("c", ready("False"));
    let told = |hub: &Hub| -> Vec<_> {
        let reasons = hub.explain().reasons.into_iter().skip(1);
        reasons
            .map(|reason| format!("{} {}: {}", reason.code, reason.cluster.unwrap_or_default(), reason.message))
            .collect()
    };
    let verdicts = [
        "Chosen a: gets 2 of 3 replicas; weight 2; capacity for 9 more",
        "Chosen b: gets 1 of 3 replicas; weight 1; capacity for 9 more",
        "ClusterNotReady c: is not ready",
    ];
    assert_eq!(told(&hub)[0], "Division : 3 replicas by static weight: a 2 (weight 2) + b 1 (weight 1)");
    assert_eq!(told(&hub)[1..], verdicts);
    hub.settle();
    hub.fleet.reservations.expire(Timestamp::MAX);
    assert_eq!(told(&hub)[1..], verdicts);
    assert!(hub.decide().reasons.is_empty());
}

#[test]
fn deleted_binding_gives_its_reserved_capacity_back() {
    let mut first = Hub::new(&[10, 8], 7, aggregated());
    assert_eq!(first.placed(), "a7");
    first.edit(json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}));
    let given_up = first.decide().reservation.unwrap();
    assert!(first.fleet.reservations.offer(given_up));
    assert_eq!(first.decide().reservation, None);
    assert_eq!(neighbour(&first, 7, aggregated()).placed(), "a7");
}

#[test]
fn field_that_is_not_acted_on_is_named_only_where_it_would_matter() {
    let claim = json!({"spec": {"replicaRequirements": {"nodeClaim": {"nodeSelector": {"disk": "ssd"}}}}});
    let quota = json!({"spec": {"replicaRequirements": {"priorityClassName": "gold"}}});
    let own_namespace = json!({"spec": {"replicaRequirements": {"namespace": "shop"}}});
    let abroad = json!([{"apiVersion": "v1", "kind": "ConfigMap", "namespace": "elsewhere", "name": "c"}]).to_string();
    let dependency = json!({"metadata": {"annotations": {"resourcebinding.karmada.io/dependencies": abroad}}});
    for (placement, patch, named) in [
        (dynamic(), &claim, Some("nodeClaim")),
        (weighted(&[("a", 1)]), &claim, None),
        (dynamic(), &own_namespace, None),
        (dynamic(), &quota, Some("priorityClassName")),
        (weighted(&[("a", 1)]), &dependency, Some("other namespaces")),
    ] {
        let mut hub = Hub::new(&[10], 2, placement);
        hub.edit(patch.clone());
        assert_eq!(hub.placed(), "a2");
        let said = hub.typed().status.conditions.into_iter().find(|condition| condition.r#type == "FieldsIgnored");
        assert_eq!(said.map(|condition| condition.message.contains(named.unwrap())), named.map(|_| true));
    }
}
