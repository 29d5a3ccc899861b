//! Capacity node by node, stuck replicas, components and drains.

use fleetwake_events::{
    Affected,
    capacity::{Capacity, Quota, Stuck},
    nodes::{Nodes, Offer, Traits},
    reservation::Reservation,
};
use fleetwake_schemas::{Time, keys::annotation::POD_RULES, taint::DRAINED};
use serde::de::DeserializeOwned;

use super::*;
use crate::{
    available_replicas,
    pod::{Pod, Verdict},
};

fn typed<T: DeserializeOwned + Default>(value: &Value) -> T {
    Option::deserialize(value).unwrap().unwrap_or_default()
}

/// Nodes, each written as what is free on it, with its `labels`, its `taints` and the exclusions `held` there.
fn measured(nodes: Value) -> Capacity {
    let nodes = nodes.as_array().unwrap();
    let traits = |node: &Value| Traits::new(&typed(&node["labels"]), &typed::<Vec<_>>(&node["taints"]));
    let traits: Vec<_> = nodes.iter().map(traits).collect();
    let others = json!({"labels": null, "taints": null, "held": null});
    let offers = nodes.iter().zip(&traits).map(|(node, traits)| Offer {
        traits,
        free: typed(&merged(merged(json!({"pods": 110}), node.clone()), others.clone())),
        count: 1,
        held: node["held"].as_str().into_iter().collect(),
    });
    Capacity { nodes: Nodes::new(&Vec::from_iter(offers), false), ..Capacity::default() }
}

fn cpus(free: &[i64]) -> Capacity {
    measured(free.iter().map(|cpus| json!({"cpu": cpus})).collect())
}

fn needs(requirements: Value) -> Value {
    json!({"spec": {"replicaRequirements": requirements}})
}

fn rules(rules: Value) -> Value {
    json!({"metadata": {"annotations": {POD_RULES: rules.to_string()}}})
}

/// A head of 6 CPUs with two workers of 5.
fn components() -> Value {
    let component = |name, replicas, cpus: i64| json!({"name": name, "replicas": replicas, "replicaRequirements": {"resourceRequest": {"cpu": cpus}}});
    json!({"spec": {"replicaRequirements": null, "components": [component("head", 1, 6), component("workers", 2, 5)]}})
}

fn drained(is_drained: bool) -> Value {
    json!({"spec": {"taints": is_drained.then(|| json!([{"key": DRAINED, "effect": "NoExecute"}]))}})
}

impl Hub {
    fn measure(&mut self, cluster: &str, capacity: Capacity) -> Option<Change> {
        self.fleet.set_capacity(cluster, Some(capacity))
    }

    fn available(&self, cluster: &str) -> i64 {
        available_replicas(&self.typed(), &self.fleet.clusters[cluster], &self.fleet)
    }

    /// From now on the cluster has unschedulable pods beside its `bound` ones, and looks as if it had capacity.
    fn strand(&mut self, cluster: &str, unschedulable: i64, bound: i64) -> Option<Change> {
        let stuck = Stuck { workload: self.typed().reference(), since: vec![(Time(self.now), unschedulable)], bound };
        self.measure(cluster, Capacity { stuck: vec![stuck], ..cpus(&[100]) })
    }

    /// Lets every cluster of the placement report healthy, so that a move ends.
    fn finish_move(&mut self) -> String {
        self.settle();
        let clusters = self.typed().spec.clusters;
        self.after_report(&Vec::from_iter(clusters.iter().map(|it| (it.name.as_str(), "Healthy", it.replicas.into()))))
    }

    /// Makes the template one of a custom kind, which every cluster serves.
    fn become_custom(&mut self, api_version: &str, kind: &str) {
        self.edit(json!({"spec": {"resource": {"apiVersion": api_version, "kind": kind}}}));
        let served = json!([{"groupVersion": api_version, "resources": [{"name": "all", "kind": kind}]}]);
        for name in Vec::from_iter(self.fleet.clusters.keys().cloned()) {
            self.edit_cluster(&name, json!({"status": {"apiEnablements": served}}));
        }
    }

    fn said(&self) -> String {
        Vec::from_iter(self.explain().reasons.into_iter().map(|reason| reason.message)).join("\n")
    }
}

#[test]
fn replicas_are_counted_on_the_nodes_that_pass_every_filter() {
    let nodes = json!([
        {"cpu": "1500m", "labels": {"/name": "n1", "zone": "x", "cores": "8"}},
        {"cpu": 2, "labels": {"/name": "n2", "zone": "y", "cores": "16"}, "taints": [{"key": "a", "effect": "PreferNoSchedule"}]},
        {"cpu": 40, "pods": 4, "labels": {"/name": "n3", "zone": "y"}},
        {"cpu": 8, "gpu": 2, "labels": {"/name": "n4"}, "taints": [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]},
    ]);
    let claim = |claim: Value| json!({"nodeClaim": claim});
    let terms = |terms: Value| claim(json!({"hardNodeAffinity": {"nodeSelectorTerms": terms}}));
    let test = |key, operator, values: &[&str]| json!([{"key": key, "operator": operator, "values": values}]);
    let term = |key, operator, values| json!({"matchExpressions": test(key, operator, values)});
    let tolerant = claim(json!({"tolerations": [{"key": "gpu", "operator": "Exists"}]}));
    for (requirements, expected) in [
        (json!({}), 7),
        (json!({"resourceRequest": {"cpu": "41"}}), 0),
        (claim(json!({"nodeSelector": {"zone": "y"}})), 6),
        (claim(json!({"nodeSelector": {"disk": "ssd"}})), 0),
        (terms(json!([term("zone", "NotIn", &["y"])])), 1),
        (terms(json!([term("cores", "Gt", &["8"]), term("cores", "DoesNotExist", &[])])), 6),
        (terms(json!([{"matchFields": test("metadata.name", "In", &["n2"])}])), 2),
        (terms(json!([{}])), 0),
        (claim(json!({"tolerations": [{"key": "gpu", "value": "no"}]})), 7),
        (tolerant.clone(), 15),
        (json!({"resourceRequest": {"gpu": "1"}}), 0),
        (merged(tolerant, json!({"resourceRequest": {"gpu": "1"}})), 2),
    ] {
        let mut hub = Hub::new(&[1000], 1, dynamic());
        hub.measure("a", measured(nodes.clone()));
        hub.edit(needs(requirements.clone()));
        assert_eq!(hub.available("a"), expected, "{requirements}");
    }
}

#[test]
fn placement_follows_the_nodes_and_says_which_constraint_left_how_many() {
    let mut hub = Hub::new(&[1000, 10], 2, dynamic());
    hub.edit(needs(json!({"resourceRequest": {"cpu": "4"}, "nodeClaim": {"nodeSelector": {"disk": "ssd"}}})));
    hub.measure("a", measured(json!([{"cpu": 900}, {"cpu": 3, "labels": {"disk": "ssd"}}])));
    hub.measure("b", measured(json!([{"cpu": 9, "labels": {"disk": "ssd"}}])));
    let said = hub.said();
    assert!(said.contains("of 2 nodes, the nodeSelector leaves 1, free cpu leaves 0, with capacity for 0"), "{said}");
    assert_eq!(hub.placed(), "b2");
    assert_eq!(hub.condition("FieldsIgnored").message, "");
}

#[test]
fn first_record_of_a_cluster_moves_nothing_and_one_of_another_cluster_counts_for_nothing() {
    for placement in [dynamic(), aggregated(), spread(json!({}), 1, 1)] {
        let mut hub = Hub::new(&[10, 5], 6, placement);
        let before = hub.placed();
        hub.measure("a", cpus(&[]));
        hub.measure("b", cpus(&[100]));
        assert_eq!(hub.placed(), before);
    }
    let mut hub = Hub::new(&[10], 6, dynamic());
    hub.measure("a", Capacity { cluster_uid: "earlier".into(), ..cpus(&[]) });
    assert_eq!(hub.placed(), "a6");
}

#[test]
fn what_others_are_about_to_use_displaces_only_the_replicas_that_need_it_most() {
    let mut hub = Hub::new(&[1000], 1, dynamic());
    let nodes = json!([{"cpu": 30, "gpu": 2}, {"cpu": 10}, {"cpu": 10}, {"cpu": 10}]);
    hub.measure("a", Capacity { pending: typed(&json!({"cpu": 5, "pods": 1})), ..measured(nodes) });
    let taken = [("a".to_owned(), typed(&json!({"cpu": 5, "pods": 20})))].into();
    hub.fleet.reservations.offer(Reservation { taken, ..Reservation::default() });
    hub.edit(needs(json!({"resourceRequest": {"cpu": "12"}})));
    assert_eq!(hub.available("a"), 1);
    hub.edit(needs(json!({"resourceRequest": {"cpu": "1", "gpu": "1"}})));
    assert_eq!(hub.available("a"), 2);
}

#[test]
fn two_workloads_do_not_both_get_the_last_node_or_the_rest_of_a_quota() {
    let quota = Quota { namespace: "shop".into(), left: typed(&json!({"cpu": 30})), ..Quota::default() };
    for capacity in [cpus(&[30, 10, 10, 10]), Capacity { quotas: vec![quota], ..cpus(&[1000]) }] {
        let mut hub = Hub::new(&[1000], 2, dynamic());
        hub.edit(needs(json!({"resourceRequest": {"cpu": "12"}})));
        hub.measure("a", capacity);
        let first = hub.decide().reservation.unwrap();
        hub.edit(json!({"spec": {"resource": {"name": "other"}}}));
        let second = hub.decide().reservation.unwrap();
        assert!(hub.fleet.reservations.offer(first) && !hub.fleet.reservations.offer(second));
        assert_eq!(hub.placed(), "");
    }
}

#[test]
fn quota_limits_the_pods_of_its_namespace_and_scope() {
    let gold = json!([{"key": "PriorityClass", "operator": "In", "values": ["gold"]}]);
    for (namespace, scopes, class, expected) in [
        ("shop", json!([]), "", 3),
        ("other", json!([]), "", 10),
        ("shop", json!([{"key": "BestEffort", "operator": "Exists"}]), "", 10),
        ("shop", gold.clone(), "", 10),
        ("shop", gold, "gold", 3),
    ] {
        let left = json!({"cpu": "3500m", "memory": 0, "pods": 5});
        let quota = typed(&json!({"namespace": namespace, "name": "team", "left": left, "scopes": scopes}));
        let mut hub = Hub::new(&[10], 1, dynamic());
        hub.edit(needs(json!({"priorityClassName": class})));
        hub.measure("a", Capacity { quotas: vec![quota], ..cpus(&[10]) });
        assert_eq!(hub.available("a"), expected, "{namespace} {scopes} {class}");
        assert_eq!(hub.said().contains("the ResourceQuota team admits 3"), expected == 3);
    }
}

#[test]
fn declared_nodes_count_until_they_exist() {
    let mut hub = Hub::new(&[0], 5, dynamic());
    hub.edit(needs(json!({"nodeClaim": {"nodeSelector": {"pool": "gpu"}}})));
    hub.measure("a", cpus(&[]));
    assert_eq!(hub.placed(), "");
    let groups = json!([{"maxNodes": 3, "allocatable": {"cpu": "2500m"}, "labels": {"pool": "gpu"}}]).to_string();
    let change = hub.edit_cluster("a", json!({"metadata": {"annotations": {"fleetwake.io/node-groups": groups}}}));
    assert_eq!((SERVICE.affected)(&change, &hub.fleet), [Affected::Waiting]);
    assert_eq!(hub.available("a"), 6);
    assert_eq!(hub.placed(), "a5");
    hub.fleet.reservations = Default::default();
    let full = measured(json!([{"cpu": 0, "labels": {"pool": "gpu"}}]));
    hub.measure("a", Capacity { unschedulable: typed(&json!({"cpu": 3, "pods": 3})), ..full });
    assert_eq!(hub.available("a"), 1);
}

#[test]
fn pod_churn_wakes_only_those_that_wait_or_are_stuck() {
    let mut hub = Hub::new(&[10], 1, dynamic());
    hub.measure("a", cpus(&[10]));
    assert!(hub.measure("a", cpus(&[10])).is_none());
    let change = hub.measure("a", cpus(&[9])).unwrap();
    assert_eq!((SERVICE.affected)(&change, &hub.fleet), [Affected::Waiting]);
    let change = hub.strand("a", 1, 0).unwrap();
    assert_eq!((SERVICE.affected)(&change, &hub.fleet), [Affected::Key(hub.typed().reference()), Affected::Waiting]);
}

#[test]
fn stuck_replicas_move_after_five_minutes_once_and_do_not_go_back() {
    let mut hub = Hub::new(&[10, 10], 8, dynamic());
    assert_eq!(hub.placed(), "a4 b4");
    hub.strand("a", 3, 1);
    assert_eq!(hub.decide().requeue_at, Some(hub.now + SignedDuration::from_mins(5)));
    hub.wait(299);
    assert_eq!(hub.placed(), "a4 b4");
    hub.wait(1);
    assert_eq!(hub.placed(), "a1 b7");
    hub.wait(600);
    assert_eq!(hub.placed(), "a1 b7", "an old record moves no running pod");
    hub.measure("a", cpus(&[100]));
    hub.strand("b", 3, 4);
    hub.wait(300);
    assert_eq!(hub.placed(), "a1 b7");
    assert!(hub.decide().waiting && hub.said().contains("no other cluster can take them"));
}

#[test]
fn only_as_many_stuck_replicas_move_as_fit_elsewhere_and_are_not_running() {
    for (placement, free, ready, expected) in [
        (dynamic(), 2, 0, "a2 b6"),
        (dynamic(), 0, 0, "a4 b4"),
        (dynamic(), 9, 0, "b8"),
        (dynamic(), 9, 3, "a3 b5"),
        (weighted(&[("a", 1), ("b", 1)]), 9, 0, "a4 b4"),
    ] {
        let mut hub = Hub::new(&[10, 10], 8, placement);
        hub.placed();
        hub.report_current(&[("a", "Unhealthy", ready), ("b", "Healthy", 4)]);
        hub.strand("a", 4, 0);
        hub.measure("b", cpus(&[free]));
        hub.wait(300);
        assert_eq!(hub.placed(), expected, "{free} free, {ready} ready");
    }
    let mut hub = Hub::new(&[20, 10], 8, spread(dynamic(), 1, 1));
    assert_eq!(hub.placed(), "a8");
    hub.strand("a", 2, 6);
    hub.wait(300);
    assert_eq!(hub.placed(), "a8", "its running pods would have to move too");
}

#[test]
fn components_go_only_where_all_fit_together_and_then_stay() {
    for placement in [json!({}), dynamic(), spread(dynamic(), 1, 1)] {
        let mut hub = Hub::new(&[100, 100], 0, placement);
        hub.edit(components());
        // Each component fits on its own, and the totals suffice.
        hub.measure("a", cpus(&[10, 4, 4]));
        hub.measure("b", cpus(&[]));
        assert_eq!(hub.placed(), "");
        assert_eq!(hub.condition("Scheduled").reason.as_str(), "Unschedulable");
        hub.measure("b", cpus(&[11, 5]));
        assert_eq!(hub.placed(), "b0");
        assert_eq!(json!(hub.fleet.reservations.taken_in("b")), json!({"cpu": "16", "pods": "3"}));
        hub.measure("b", cpus(&[0, 0]));
        assert_eq!(hub.placed(), "b0");
    }
}

#[test]
fn undrain_brings_back_what_the_drain_moved_under_every_strategy() {
    let thirds = weighted(&[("a", 1), ("b", 1), ("c", 1)]);
    for placement in [thirds, dynamic(), aggregated(), json!({}), spread(json!({}), 1, 1), groups(&["a", "b"])] {
        let mut hub = Hub::new(&[30, 20, 10], 6, placement.clone());
        let before = hub.finish_move();
        hub.edit_cluster("a", drained(true));
        assert!(!hub.finish_move().contains('a'), "{placement}");
        // A fresh placement would now prefer the others.
        hub.put(&cluster("a", 7));
        hub.fleet.reservations = Default::default();
        assert_eq!(hub.finish_move(), before, "{placement}");
        assert!(!hub.binding.to_string().contains("drained"));
    }
}

#[test]
fn undrain_waits_for_capacity_and_leaves_other_drained_clusters_empty() {
    let mut hub = Hub::new(&[10, 10, 10], 6, dynamic());
    hub.finish_move();
    for name in ["a", "b"] {
        hub.edit_cluster(name, drained(true));
        hub.finish_move();
    }
    hub.fleet.reservations = Default::default();
    hub.measure("a", cpus(&[1]));
    hub.edit_cluster("a", drained(false));
    assert_eq!((hub.finish_move().as_str(), hub.decide().waiting), ("c6", true));
    hub.measure("a", cpus(&[2]));
    assert_eq!(hub.placed(), "a2 c4 -c");
    hub.finish_move();
    hub.edit_cluster("b", drained(false));
    assert_eq!(hub.finish_move(), "a2 b2 c2");
}

#[test]
fn undrain_moves_nothing_once_the_policy_has_ruled_the_cluster_out() {
    let mut hub = Hub::new(&[10, 10, 10], 6, merged(dynamic(), on(&["a", "b"])));
    hub.finish_move();
    hub.edit_cluster("a", drained(true));
    hub.finish_move();
    hub.move_to(merged(dynamic(), on(&["b", "c"])));
    hub.edit_cluster("a", drained(false));
    assert_eq!(hub.finish_move(), "b6");
}

#[test]
fn count_of_all_rows_at_once_is_that_of_each_node_by_whole_numbers() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (cpu, memory) = (rng.i64(1..5000), rng.i64(1..2 << (seed % 40)));
        // An amount that is one off a multiple of the need is where a rounding error would show.
        let mut near = |need: i64| (need * rng.i64(0..500) + rng.i64(-1..=1)).max(0);
        let node = |_| json!({"cpu": format!("{}m", near(cpu)), "memory": near(memory), "pods": near(1)});
        let nodes = measured((0..seed % 23).map(node).collect()).nodes;
        let pod =
            Pod::new(Some(&typed(&json!({"resourceRequest": {"cpu": format!("{cpu}m"), "memory": memory}}))), &[]);
        let fits = |row: &crate::pod::Row| if let Verdict::Fits(times) = row.verdict { times * row.size } else { 0 };
        assert_eq!(pod.count(&nodes).total(), pod.judge(&nodes).iter().map(fits).sum::<i64>(), "seed {seed}");
    }
}

#[test]
fn pods_that_exclude_each_other_get_one_node_or_zone_each_where_none_runs_yet() {
    let node = |cpus: i64, zone: &str, held: Option<&str>| json!({"cpu": cpus, "labels": {"zone": zone}, "held": held});
    let nodes = json!([
        node(9, "x", Some("80/TCP")),
        node(9, "x", None),
        node(9, "y", Some("web")),
        node(9, "y", None),
        node(9, "y", None),
        node(0, "z", None),
    ]);
    for (exclusions, expected) in [
        (json!([]), 45),
        (json!([{"id": "443/TCP"}]), 5),
        (json!([{"id": "80/TCP"}]), 4),
        (json!([{"id": "80/TCP"}, {"id": "web"}]), 3),
        (json!([{"id": "db", "topologyKey": "zone"}]), 2),
        (json!([{"id": "web", "topologyKey": "zone"}]), 1),
    ] {
        let mut hub = Hub::new(&[1000], 1, dynamic());
        hub.measure("a", measured(nodes.clone()));
        hub.edit(rules(json!([{"exclusions": exclusions}])));
        assert_eq!(hub.available("a"), expected, "{exclusions}");
        assert_eq!(hub.said().contains("host ports and anti-affinity leave 5"), expected == 4, "{}", hub.said());
    }
    let mut hub = Hub::new(&[100], 0, json!({}));
    let port = json!([{"id": "80/TCP"}]);
    hub.edit(components());
    hub.edit(rules(["head", "workers"].map(|name| json!({"component": name, "exclusions": port})).to_vec().into()));
    hub.measure("a", cpus(&[50, 50]));
    assert_eq!(hub.placed(), "");
    hub.measure("a", cpus(&[50, 50, 5]));
    assert_eq!(hub.placed(), "a0");
}

#[test]
fn quota_on_limits_counts_the_limits() {
    let quota: Quota = typed(&json!({"namespace": "shop", "left": {"limits.cpu": 9, "limits.memory": "4Gi"}}));
    for (limits, expected) in [(json!({}), 9), (json!({"cpu": 4}), 2), (json!({"memory": "1Gi"}), 4)] {
        let mut hub = Hub::new(&[100], 2, dynamic());
        hub.edit(rules(json!([{"limits": limits}])));
        hub.measure("a", Capacity { quotas: vec![quota.clone()], ..cpus(&[100]) });
        assert_eq!((hub.available("a"), hub.placed().as_str()), (expected, "a2"), "{limits}");
    }
}

#[test]
fn replica_that_is_a_group_fits_only_with_all_its_pods() {
    let leader = json!({"count": 1, "requirements": {"resourceRequest": {"cpu": 6}}});
    // The second has the CPUs for three groups, but a leader leaves no room for a worker beside it.
    for (group, expected) in [(json!([{"count": 3}]), 3), (json!([leader, {"count": 2}]), 2)] {
        let mut hub = Hub::new(&[1000], 1, dynamic());
        hub.edit(needs(json!({"resourceRequest": {"cpu": 4}})));
        hub.edit(rules(group.clone()));
        hub.measure("a", cpus(&[9; 5]));
        assert_eq!((hub.available("a"), hub.placed().as_str()), (expected, "a1"), "{group}");
        assert_eq!(json!(hub.fleet.reservations.taken_in("a"))["pods"], "3");
        assert_eq!(hub.available("a"), expected - 1, "{group}");
    }
}

#[test]
fn first_division_reuses_the_capacity_that_the_whole_copies_fill() {
    let mut hub = Hub::new(&[6, 6], 0, dynamic());
    hub.become_custom("apps.kruise.io/v1alpha1", "CloneSet");
    hub.edit(needs(Value::Null));
    assert_eq!(hub.placed(), "a0 b0");
    hub.report_current(&[("a", "Healthy", 6), ("b", "Healthy", 6)]);
    ["a", "b"].iter().for_each(|cluster| _ = hub.measure(cluster, cpus(&[0])));
    hub.edit(needs(json!({"resourceRequest": {"cpu": 1}})));
    assert_eq!(hub.scale(6), "a3 b3");
}

#[test]
fn capacity_for_components_stays_reserved_until_their_copy_is_healthy() {
    let mut hub = Hub::new(&[100], 0, json!({}));
    hub.edit(components());
    hub.placed();
    for (health, seconds) in [("Unhealthy", 300), ("Healthy", 15)] {
        hub.after_report(&[("a", health, 0)]);
        let own = hub.fleet.reservations.get(&hub.typed().reference()).unwrap();
        assert_eq!(own.expires, hub.now + SignedDuration::from_secs(seconds), "{health}");
    }
}

#[test]
fn drain_waits_for_a_custom_copy_to_say_what_the_old_one_says() {
    let mut hub = Hub::new(&[20, 10], 1, spread(json!({}), 1, 1));
    hub.become_custom("a.test/v1", "Queue");
    hub.placed();
    hub.edit_cluster("a", drained(true));
    hub.placed();
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    for (new, expected) in [(Value::Null, "b1 -a"), (ready.clone(), "b1")] {
        assert_eq!(hub.report_statuses(&[("a", "Healthy", ready.clone()), ("b", "Healthy", new)]), expected);
    }
}

#[test]
fn undrain_moves_components_only_back_and_only_if_they_fit_and_are_no_run() {
    for (kind, end) in [("RayCluster", "a0"), ("RayJob", "b0")] {
        let mut hub = Hub::new(&[100, 90, 80], 0, spread(json!({}), 1, 1));
        hub.become_custom("ray.io/v1", kind);
        hub.edit(components());
        assert_eq!(hub.finish_move(), "a0");
        hub.edit_cluster("a", drained(true));
        assert_eq!(hub.finish_move(), "b0");
        ["a", "b"].iter().for_each(|cluster| _ = hub.measure(cluster, cpus(&[1])));
        hub.edit_cluster("a", drained(false));
        assert_eq!(hub.finish_move(), "b0", "{kind}");
        hub.measure("a", cpus(&[100]));
        assert_eq!(hub.finish_move(), end, "{kind}");
    }
}
