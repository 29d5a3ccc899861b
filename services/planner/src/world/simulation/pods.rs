//! The members' own controllers, which take their time, and the pods that they run.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use fleetwake_events::Target;
use fleetwake_interpreter::lifecycle;
use fleetwake_json::{Value, json};
use fleetwake_schemas::json::Untyped;

use super::files::{Need, used_by};
use crate::{World, members::rolled_out};

#[derive(Default)]
pub struct Pods {
    /// Every object on a member.
    pub copies: BTreeMap<Target, Value>,
    /// For each copy of a workload, what its pods use, the old ones included.
    uses: BTreeMap<Target, BTreeSet<Target>>,
    /// The sequence of the last change that was seen.
    seen: u64,
}

impl Pods {
    /// Takes in what has changed on the members, and says whether anything has. New pods start at once.
    pub fn observe(&mut self, world: &World) -> bool {
        let seen = self.seen;
        for entry in world.store.log.iter().filter(|entry| entry.sequence > seen) {
            let (Some(cluster), header) = (&entry.member, &entry.whole.header) else { continue };
            self.seen = entry.sequence;
            let target = Target::hub(header.object_kind(), &header.namespace, &header.name).on(cluster);
            let Some(copy) = entry.object() else {
                self.copies.remove(&target);
                self.uses.remove(&target);
                continue;
            };
            self.uses.entry(target.clone()).or_default().extend(used_by_new_pods(&copy));
            self.copies.insert(target, copy);
        }
        self.seen > seen
    }

    /// What running pods use.
    pub fn needs(&self) -> impl Iterator<Item = Need> {
        self.uses.iter().flat_map(|(copy, used)| {
            let (template, cluster) = (Target { cluster: None, ..copy.clone() }, copy.cluster.as_deref().unwrap());
            used.iter().map(move |object| (template.clone(), object.clone().on(cluster)))
        })
    }

    /// Lets some copies come a step further.
    pub fn creep(&mut self, rng: &mut Rng, world: &mut World) {
        for target in self.copies.keys().filter(|_| rng.u8(..3) == 0).cloned().collect::<Vec<_>>() {
            self.report(&target, rng.bool(), world);
        }
    }

    /// Ends every rollout, and with `ends_jobs` every Job.
    pub fn finish(&mut self, ends_jobs: bool, world: &mut World) {
        for target in self.copies.keys().cloned().collect::<Vec<_>>() {
            self.report(&target, ends_jobs || target.kind.kind != "Job", world);
        }
    }

    fn report(&mut self, target: &Target, is_done: bool, world: &mut World) {
        let Some(copy) = world.get(target) else { return };
        let (spec, mut next) = (&copy["spec"], copy.clone());
        match copy.kind() {
            _ if copy.is_terminating() && is_done => next["metadata"]["finalizers"] = json!([]),
            "PersistentVolumeClaim" => next["status"] = json!({"phase": "Bound"}),
            "Job" if lifecycle::has_finished(&copy["status"]) => {}
            "Job" if is_done => {
                let complete = json!({"type": "Complete", "status": "True"});
                next["status"] = json!({"succeeded": spec["completions"], "conditions": [complete]});
            }
            "Job" => next["status"] = json!({"active": spec["parallelism"]}),
            "Deployment" | "StatefulSet" => {
                let (replicas, current) = (spec["replicas"].as_i64().unwrap(), used_by_new_pods(&copy));
                next["status"] = rolled_out(copy.generation(), replicas);
                // The finalizer stands for pods that take a while to stop.
                next["metadata"]["finalizers"] = json!(["example.com/pods"]);
                let uses = self.uses.entry(target.clone()).or_default();
                if is_done {
                    *uses = current;
                } else if *uses != current {
                    // The new pods are ready, and the last old one has yet to stop.
                    next["status"]["replicas"] = (replicas + 1).into();
                }
            }
            _ => {}
        }
        world.store.replace(target.cluster.as_deref(), &copy, next);
    }
}

fn used_by_new_pods(copy: &Value) -> BTreeSet<Target> {
    used_by(copy).into_iter().filter(|_| copy["spec"]["replicas"] != 0).collect()
}
