//! The simulated fleet: Clusters, and bindings as the detector would write them.

use std::collections::BTreeSet;

use fleetwake_json::{Value, json};
use fleetwake_schemas::{Reference, json::Untyped, keys::label};

/// The clusters that each binding must be placed on.
pub const COPIES: usize = 3;
const NAMESPACES: usize = 100;

/// A ready Cluster. Clusters differ in size, and each has the capacity for the whole load.
pub fn cluster(index: usize) -> Value {
    let cpus = 10_000_000 + index * 10;
    let served = json!({"groupVersion": "apps/v1", "resources": [{"name": "deployments", "kind": "Deployment"}]});
    json!({
        "apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster",
        "metadata": {"name": cluster_name(index), "uid": uid(0, index), "resourceVersion": "1", "generation": 1},
        "spec": {"syncMode": "Push", "region": format!("region-{}", index % 10)},
        "status": {
            "conditions": [{"type": "Ready", "status": "True"}], "apiEnablements": [served],
            "resourceSummary": {"allocatable": {"cpu": cpus.to_string(), "memory": format!("{}Gi", cpus * 4), "pods": "1G"}},
        },
    })
}

/// The key of a binding's template.
pub fn key(index: usize) -> Reference {
    Reference::new("apps/v1", "Deployment", &format!("team-{}", index % NAMESPACES), &format!("app-{index}"))
}

/// The number of the binding with this name.
pub fn index_of(name: &str) -> Option<usize> {
    name.strip_prefix("app-")?.strip_suffix("-deployment")?.parse().ok()
}

/// An unplaced binding that asks for six replicas on the three clusters with the most available capacity.
pub fn binding(index: usize) -> Value {
    let Reference { namespace, name, .. } = key(index);
    let owner = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "name": name, "uid": uid(2, index),
        "controller": true, "blockOwnerDeletion": true,
    });
    json!({
        "apiVersion": "work.karmada.io/v1alpha2", "kind": "ResourceBinding",
        "metadata": {
            "namespace": namespace, "name": format!("{name}-deployment"), "uid": uid(1, index), "resourceVersion": "1",
            "generation": 1, "creationTimestamp": "2025-01-01T00:00:00Z", "ownerReferences": [owner],
            "finalizers": ["karmada.io/binding-controller"],
            "labels": {label::POLICY_ID: uid(3, index % NAMESPACES), "resourcebinding.karmada.io/permanent-id": uid(4, index)},
            "annotations": {"propagationpolicy.karmada.io/name": "all", "propagationpolicy.karmada.io/namespace": namespace},
        },
        "spec": {
            "resource": {"apiVersion": "apps/v1", "kind": "Deployment", "namespace": namespace, "name": name, "uid": uid(2, index)},
            "replicas": 2 * COPIES, "replicaRequirements": {"resourceRequest": {"cpu": "100m", "memory": "64Mi"}},
            "schedulerName": "default-scheduler", "conflictResolution": "Abort",
            "placement": placement(),
        },
    })
}

/// Divides the replicas between the three clusters with the most available capacity.
pub fn placement() -> Value {
    let weights = json!({"dynamicWeight": "AvailableReplicas"});
    json!({
        "spreadConstraints": [{"spreadByField": "cluster", "minGroups": COPIES, "maxGroups": COPIES}],
        "replicaScheduling": {"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Weighted", "weightPreference": weights},
    })
}

/// The Deployment of a binding.
pub fn template(index: usize) -> Value {
    let Reference { namespace, name, .. } = key(index);
    let labels = json!({"app": name});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": "app:1"}]}});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": namespace, "name": name, "uid": uid(2, index), "resourceVersion": "1", "labels": labels},
        "spec": {"replicas": 2 * COPIES, "selector": {"matchLabels": labels}, "template": pod},
    })
}

/// A binding whose copies have reported. If it `fails`, the first has no ready replica.
pub fn running(index: usize, clusters: usize, fails: bool) -> Value {
    let (mut binding, name) = (binding(index), |copy: usize| cluster_name((index / 7 + copy) % clusters));
    let report = |copy: usize| {
        let (health, ready) = if fails && copy == 0 { ("Unhealthy", 0) } else { ("Healthy", 2) };
        json!({"clusterName": name(copy), "applied": true, "health": health, "status": {"replicas": 2, "readyReplicas": ready}})
    };
    binding["spec"]["clusters"] = (0..COPIES).map(|copy| json!({"name": name(copy), "replicas": 2})).collect();
    binding["status"] = json!({
        "schedulerObservedGeneration": 1,
        "conditions": [{"type": "Scheduled", "status": "True"}, {"type": "FullyApplied", "status": "True"}],
        "aggregatedStatus": (0..COPIES).map(report).collect::<Value>(),
    });
    binding
}

/// Whether the scheduler says that it has dealt with the binding as it is now.
pub fn is_settled(binding: &Value) -> bool {
    binding["status"]["schedulerObservedGeneration"] == binding["metadata"]["generation"]
        && fleetwake_sandbox::has_condition(binding, "Scheduled")
}

/// The names of the first `count` Clusters.
pub fn cluster_names(count: usize) -> BTreeSet<String> {
    (0..count).map(cluster_name).collect()
}

/// What is wrong with a binding that should be placed by now.
pub fn fault(binding: &Value, clusters: &BTreeSet<String>) -> Option<String> {
    let (targets, name) = (binding["spec"]["clusters"].items(), binding.meta("name"));
    let used = targets.iter().filter(|target| target["replicas"].as_i64() > Some(0));
    let used: BTreeSet<_> = used.filter_map(|target| clusters.get(target["name"].as_str()?)).collect();
    let replicas: i64 = targets.iter().filter_map(|target| target["replicas"].as_i64()).sum();
    if used.len() != COPIES || targets.len() != COPIES || binding["spec"]["replicas"] != replicas {
        return Some(format!("{name} is placed on {}", binding["spec"]["clusters"]));
    }
    (!is_settled(binding)).then(|| format!("{name} is not reported as scheduled"))
}

pub fn cluster_name(index: usize) -> String {
    format!("cluster-{index}")
}

fn uid(family: u8, index: usize) -> String {
    format!("{family:08x}-0000-4000-8000-{index:012x}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_all_replicas_on_three_known_clusters_count_as_placed() {
        let is_right = |targets: &[(usize, i64)], observed: i64| {
            let mut binding = binding(0);
            let target =
                |(cluster, replicas): &(usize, i64)| json!({"name": cluster_name(*cluster), "replicas": replicas});
            binding["spec"]["clusters"] = targets.iter().map(target).collect();
            binding["status"] = json!({"schedulerObservedGeneration": observed, "conditions": [{"type": "Scheduled", "status": "True"}]});
            fault(&binding, &cluster_names(4)).is_none()
        };
        assert!(is_right(&[(0, 3), (1, 2), (3, 1)], 1));
        assert!(!is_right(&[(0, 3), (1, 2), (3, 1)], 0));
        for wrong in
            [[(0, 2), (1, 2), (2, 1)], [(0, 3), (1, 3), (2, 0)], [(0, 2), (0, 2), (1, 2)], [(0, 2), (1, 2), (9, 2)]]
        {
            assert!(!is_right(&wrong, 1), "{wrong:?}");
        }
    }
}
