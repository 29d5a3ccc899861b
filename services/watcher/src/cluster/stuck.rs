//! The workloads whose unschedulable pods can be given up by scaling down, without losing a pod that has a node.

use std::collections::{BTreeMap, HashMap};

use fleetwake_events::capacity::Stuck;
use fleetwake_json::Value;
use fleetwake_schemas::{RefHash, Reference, Time, json::Untyped};

/// How many workloads one record lists. Those that have waited longest come first.
const MAX_WORKLOADS: usize = 256;
/// How many different times it lists for each. Later pods count from the time of the last one.
const MAX_TIMES: usize = 8;

/// A pod as a replica of a workload whose controller removes pods in a known order.
pub(super) struct Replica {
    workload: RefHash,
    /// Tells the pods of one template from those of the next.
    revision: RefHash,
    /// A StatefulSet's pods go from the highest ordinal down.
    ordinal: Option<u32>,
    has_node: bool,
    unschedulable: Option<Box<(Reference, Time)>>,
}

impl Replica {
    pub(super) fn read(pod: &Value, has_node: bool, unschedulable_since: Option<Time>) -> Option<Self> {
        let owners = pod["metadata"]["ownerReferences"].items();
        let owner = owners.iter().find(|owner| owner["controller"] == true && owner.api_version() == "apps/v1")?;
        let name = owner["name"].as_str().filter(|_| !pod.is_terminating())?;
        let parent = |label: &str| name.strip_suffix(pod.label(label)?)?.strip_suffix('-');
        let (mut revision, mut ordinal) = (name, None);
        let (api_version, kind, name) = match (owner.kind(), parent("pod-template-hash")) {
            ("ReplicaSet", Some(deployment)) => ("apps/v1", "Deployment", deployment),
            ("ReplicaSet", None) => match parent("rollouts-pod-template-hash") {
                Some(rollout) => ("argoproj.io/v1alpha1", "Rollout", rollout),
                None => ("apps/v1", "ReplicaSet", name),
            },
            ("StatefulSet", _) => {
                revision = pod.label("controller-revision-hash").unwrap_or_default();
                ordinal = Some(pod.meta("name").rsplit('-').next()?.parse().ok()?);
                ("apps/v1", "StatefulSet", name)
            }
            _ => return None,
        };
        let workload = Reference::new(api_version, kind, pod.meta("namespace"), name);
        // A replica with a claim has its data on this member, and would start empty on another.
        let has_data = pod["spec"]["volumes"].items().iter().any(|it| it["persistentVolumeClaim"].is_object());
        Some(Self {
            workload: workload.hash(),
            revision: RefHash::of_bytes(revision.as_bytes()),
            ordinal,
            has_node,
            unschedulable: unschedulable_since.filter(|_| !has_data).map(|since| Box::new((workload, since))),
        })
    }
}

/// The stuck workloads among these pods, in order.
pub(super) fn find<'a>(replicas: impl Iterator<Item = &'a Replica> + Clone) -> Vec<Stuck> {
    let waiting = replicas.clone().filter_map(|it| Some((it.workload, (&it.unschedulable.as_ref()?.0, Vec::new()))));
    let mut workloads: HashMap<_, _> = waiting.collect();
    for replica in replicas {
        workloads.entry(replica.workload).and_modify(|(_, all)| all.push(replica));
    }
    let mut found: Vec<_> = workloads.into_values().filter_map(|(workload, all)| of_workload(workload, &all)).collect();
    found.sort_by(|a, b| (a.since.first(), &a.workload).cmp(&(b.since.first(), &b.workload)));
    found.truncate(MAX_WORKLOADS);
    found.sort_by(|a, b| a.workload.cmp(&b.workload));
    found
}

fn of_workload(workload: &Reference, all: &[&Replica]) -> Option<Stuck> {
    let bound: Vec<_> = all.iter().filter(|replica| replica.has_node).collect();
    // In the middle of a rollout, fewer replicas would let the controller stop more of the old pods.
    if !bound.is_empty() && all.iter().any(|replica| replica.revision != all[0].revision) {
        return None;
    }
    let highest = bound.iter().filter_map(|replica| replica.ordinal).max();
    let mut times = BTreeMap::<Time, i64>::new();
    for replica in all.iter().filter(|replica| replica.ordinal.is_none() || replica.ordinal > highest) {
        replica.unschedulable.iter().for_each(|it| *times.entry(it.1).or_default() += 1);
    }
    let mut since: Vec<_> = times.into_iter().collect();
    let later = since.split_off(since.len().min(MAX_TIMES - 1));
    since.extend(later.into_iter().reduce(|(_, pods), (time, more)| (time, pods + more)));
    // Scaling a StatefulSet down to this many must keep its highest pod, also if a lower one is missing.
    let bound = highest.map_or(bound.len() as i64, |highest| i64::from(highest) + 1);
    (!since.is_empty()).then(|| Stuck { workload: workload.clone(), since, bound })
}

#[cfg(test)]
mod tests {
    use fleetwake_json::json;

    use super::*;

    /// Pods are written as their revision, their ordinal, and `+` with a node or `?` without.
    fn stuck(kind: &str, pods: &str, volumes: Value) -> Vec<(String, i64, i64)> {
        let replica = |pod: &str| {
            let (revision, ordinal, has_node) = (&pod[..1], &pod[1..2], pod.ends_with('+'));
            let name = if kind == "ReplicaSet" { format!("web-{revision}") } else { "web".to_owned() };
            let metadata = json!({
                "name": format!("{name}-{ordinal}"), "namespace": "shop",
                "labels": {"pod-template-hash": revision, "controller-revision-hash": revision},
                "ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": true}],
            });
            let pod = json!({"metadata": metadata, "spec": {"volumes": volumes}});
            Replica::read(&pod, has_node, (!has_node).then(Time::default))
        };
        let replicas: Vec<_> = pods.split(' ').filter_map(replica).collect();
        let told = |it: Stuck| (format!("{} {}", it.workload.kind, it.workload.name), it.since[0].1, it.bound);
        find(replicas.iter()).into_iter().map(told).collect()
    }

    #[test]
    fn only_pods_that_scaling_down_removes_first_are_stuck() {
        for (kind, pods, expected) in [
            ("ReplicaSet", "a0+ a1? a2?", Some(("Deployment web", 2, 1))),
            ("ReplicaSet", "a0+ a1+", None),
            ("ReplicaSet", "a0+ a1+ b0?", None),
            ("ReplicaSet", "a0? b0?", Some(("Deployment web", 2, 0))),
            ("StatefulSet", "a0? a1+ a2?", Some(("StatefulSet web", 1, 2))),
            ("StatefulSet", "a0? a1+", None),
            ("DaemonSet", "a0?", None),
        ] {
            let expected = expected.map(|(workload, count, bound)| (workload.to_owned(), count, bound));
            assert_eq!(stuck(kind, pods, json!([])), Vec::from_iter(expected), "{kind} {pods}");
        }
        for kind in ["StatefulSet", "ReplicaSet"] {
            assert_eq!(stuck(kind, "a0?", json!([{"persistentVolumeClaim": {"claimName": "data"}}])), [], "{kind}");
        }
    }
}
