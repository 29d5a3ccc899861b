//! What happens to a whole fleet once in a while: an older log, a restored hub, and an outage of every member.

use fleetwake_events::Target;
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    Time,
    json::{self, Untyped},
    keys::annotation,
    kind,
};

use super::{
    STEPS_PER_ROUND, Simulation,
    files::{CLUSTERS, LOST, TOLERATION_SECONDS},
};
use crate::{
    outcome::{metadata, outcomes},
    world::Entry,
};

const STEPS: usize = STEPS_PER_ROUND / 3;

impl Simulation {
    /// NATS comes back from an older store, and every service replays it before the watchers have listed again.
    pub(super) fn older_log(&mut self) -> Result<(), String> {
        self.live(STEPS)?;
        let store = self.faults.back_up();
        self.tell("THE LOG IS BACKED UP");
        self.live(STEPS)?;
        self.faults.restore(store, &mut self.rng, &mut self.world);
        self.tell("THE LOG IS RESTORED");
        self.review()?;
        self.live(STEPS)
    }

    /// The hub's etcd comes back from a snapshot that was taken in the middle of things.
    pub(super) fn restored_hub(&mut self) -> Result<(), String> {
        self.live(STEPS)?;
        let (snapshot, user, finished) = (self.hub_objects(), self.user.clone(), self.invariants.finished.clone());
        self.tell("THE HUB IS BACKED UP");
        self.live(STEPS)?;
        let rendered = super::ending::manifests(&self.world, false);
        for newer in self.hub_objects().iter().map(Target::of) {
            if snapshot.iter().all(|object| Target::of(object) != newer) {
                self.world.remove(&newer);
            }
        }
        self.replace_hub(snapshot, &["resourceVersion"]);
        self.strays.extend(self.pods.copies.values().map(|copy| copy.meta("uid").to_owned()));
        self.invariants.forget(&self.user, &user, finished, &self.pods);
        self.user = user;
        self.tell("THE HUB IS RESTORED");
        self.live(STEPS)?;
        // An executor may apply a forgotten Work before the log tells it of the restore.
        let late = rendered.keys().filter_map(|target| self.pods.copies.get(target));
        self.strays.extend(late.map(|copy| copy.meta("uid").to_owned()));
        Ok(())
    }

    /// A backup tool fills a new hub from one at rest, so that every object has a new UID and no owner.
    pub(super) fn rebuilt_hub(&mut self) -> Result<(), String> {
        self.calm(false)?;
        self.replace_hub(self.hub_objects(), &["resourceVersion", "uid", "creationTimestamp", "ownerReferences"]);
        self.tell("THE HUB IS REBUILT");
        // The user waits for adoption. Before it, a deletion looks like an orphaning one, and a new Job like the
        // restored one.
        for step in 0..10 * STEPS_PER_ROUND {
            self.pass_time((step % 100 == 0).into());
            if self.is_adopted() {
                return self.live(STEPS_PER_ROUND);
            }
            let crashed = self.faults.step(&mut self.rng, &mut self.world);
            self.story.extend(crashed.map(|service| format!("CRASH: {service}")));
            self.review()?;
        }
        Err("the restored bindings and Works are never adopted".to_owned())
    }

    /// Whether every binding has an owner, and every Work of a Job names the binding that it has now.
    fn is_adopted(&self) -> bool {
        outcomes(&self.world).iter().all(|(key, outcome)| {
            let Some(binding) = &outcome.binding else { return true };
            let names_it =
                |work: &Entry| metadata(work).annotation(annotation::BINDING_UID) == Some(&binding.whole.header.uid);
            !binding.owners.is_empty() && (key.kind != "Job" || outcome.works.values().all(|work| names_it(work)))
        })
    }

    /// The hub is cut off from all members for longer than workloads tolerate. They go and return one by one.
    pub(super) fn outage(&mut self) -> Result<(), String> {
        self.live(STEPS)?;
        self.set_reachable(false)?;
        self.drain()?;
        // A taint that the hub has turned down comes only after the back-off.
        self.pass_time(30);
        self.drain()?;
        for name in CLUSTERS {
            let cluster = self.world.get(&Target::hub(kind::CLUSTER, "", name)).unwrap();
            if cluster["spec"]["taints"].items().iter().all(|taint| taint["key"] != LOST) {
                return Err(format!("the outage has not tainted {name}, so it tests no eviction"));
            }
        }
        self.pass_time(2 * TOLERATION_SECONDS);
        self.live(STEPS)?;
        self.set_reachable(true)?;
        self.live(STEPS)
    }

    fn set_reachable(&mut self, is_reachable: bool) -> Result<(), String> {
        let mut clusters = CLUSTERS;
        self.rng.shuffle(&mut clusters);
        for name in clusters {
            let (status, now) = (if is_reachable { "True" } else { "False" }, Time(self.world.store.now));
            self.world.edit(&Target::hub(kind::CLUSTER, "", name), |stored| {
                let mut cluster = stored.unwrap().clone();
                cluster["status"]["conditions"] =
                    json!([{"type": "Ready", "status": status, "lastTransitionTime": now}]);
                cluster
            });
            self.faults.set_reachable(name, is_reachable, &mut self.world);
            self.tell(&format!("CLUSTER {name} IS READY: {status}"));
            let gap = self.rng.usize(..STEPS / 2);
            self.live(gap)?;
        }
        Ok(())
    }

    fn hub_objects(&self) -> Vec<Value> {
        self.world.store.latest().iter().filter(|entry| entry.member.is_none()).filter_map(|it| it.object()).collect()
    }

    fn replace_hub(&mut self, objects: Vec<Value>, lost_fields: &[&str]) {
        for mut object in objects {
            lost_fields.iter().for_each(|field| _ = json::remove(&mut object, &["metadata", field]));
            self.world.load(None, object);
        }
        self.faults.interrupt();
    }
}
