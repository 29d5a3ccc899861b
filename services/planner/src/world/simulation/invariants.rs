//! What no single write may do, however stale the events that it was decided from.
//!
//! A deletion that is already on its way cannot be called back. So a need counts if it has lasted since the fleet was
//! last at rest, or if nothing has let go of that copy since.

use std::collections::{BTreeMap, BTreeSet};

use fleetwake_events::{Action, Target};
use fleetwake_interpreter::lifecycle;
use fleetwake_json::Value;
use fleetwake_schemas::{json::Untyped, keys::annotation, kind, names};

use super::{
    files::{Need, holds_data},
    pods::Pods,
    user::{Life, User},
};
use crate::{World, Written};

#[derive(Default)]
pub struct Invariants {
    /// What the user's files have asked for without a break since the fleet was at rest.
    wanted: BTreeSet<Need>,
    /// What the files ask for or running pods use, and which of that has had no break.
    held: BTreeSet<Need>,
    unbroken: BTreeSet<Need>,
    /// The copies that a workload has let go of since the fleet was at rest.
    released: BTreeSet<Target>,
    /// The life that each UID belongs to.
    lives: BTreeMap<String, Life>,
    lives_at_rest: BTreeMap<Target, Life>,
    /// Lives that began after the backup from which the hub was restored.
    forgotten: BTreeSet<Life>,
    /// The runs of Jobs that have had a copy, and those that were over when the fleet was at rest.
    pub started: BTreeSet<Life>,
    ended: BTreeSet<Life>,
    /// The runs and clusters whose end a Work has reported.
    pub finished: BTreeSet<(Life, String)>,
}

impl Invariants {
    /// Starts afresh from a fleet that is at rest.
    pub fn renew(&mut self, user: &User, pods: &Pods, world: &World) {
        self.wanted = user.files.needs();
        self.follow(user, pods, world);
        self.unbroken.clone_from(&self.held);
        self.released.clear();
        self.lives_at_rest.clone_from(&user.lives);
        let has_ended = |job: &Target| world.get(job).is_some_and(|job| lifecycle::has_finished(&job["status"]));
        self.ended.extend(user.lives.iter().filter(|(job, _)| has_ended(job)).map(|(_, life)| life.clone()));
    }

    /// Starts before anything runs. Until a workload has been seen to need a shared object, that may go with another.
    pub fn begin(&mut self, user: &User, pods: &Pods, world: &World) {
        self.renew(user, pods, world);
        self.wanted.retain(|(template, copy)| template.identity() == copy.identity());
        self.unbroken.clone_from(&self.wanted);
    }

    /// Takes in a change of the files or of the pods.
    pub fn follow(&mut self, user: &User, pods: &Pods, world: &World) {
        let mut held = user.files.needs();
        self.wanted.retain(|need| held.contains(need));
        // As on one cluster, a deletion in the background waits for no pod. Only a pruned ConfigMap does.
        let exists = |target: &Target| user.lives.contains_key(&Target { cluster: None, ..target.clone() });
        let is_owed = |copy: &Target| exists(copy) || copy.kind.kind == "ConfigMap";
        held.extend(pods.needs().filter(|(template, copy)| exists(template) && is_owed(copy)));
        self.released.extend(self.held.difference(&held).map(|(_, copy)| copy.clone()));
        self.unbroken.retain(|need| held.contains(need));
        self.held = held;
        for (target, life) in &user.lives {
            let uid = world.store.entry(target).map(|entry| entry.whole.header.uid.to_string());
            self.lives.extend(uid.map(|uid| (uid, life.clone())));
        }
    }

    /// Records that the hub was restored from a backup. `then` and `finished` are the user and the Jobs at that backup.
    pub fn forget(&mut self, now: &User, then: &User, finished: BTreeSet<(Life, String)>, pods: &Pods) {
        let newer = now.lives.iter().filter(|(target, life)| then.lives.get(target) != Some(life));
        self.forgotten.extend(newer.map(|(_, life)| life.clone()));
        self.released.extend(pods.needs().map(|(_, copy)| copy));
        self.finished = finished;
        // The copy of a later run may be taken for this one's.
        self.started.extend(then.lives.values().cloned());
    }

    /// Why this write is a fault, if it is one. `pods` are as they were before it.
    pub fn check(&mut self, written: &Written, user: &User, pods: &Pods) -> Result<(), String> {
        let target = &written.write.target;
        match (&target.cluster, &written.before, &written.after) {
            (Some(_), Some(copy), _) if matches!(written.write.action, Action::Delete(_)) => {
                self.check_deletion(target, copy, user, pods)
            }
            (Some(cluster), None, Some(job)) if job.kind() == "Job" => {
                let life = self.life_of(job).ok_or_else(|| format!("{target} is of no known template"))?;
                if self.ended.contains(&life) || self.finished.contains(&(life.clone(), cluster.clone())) {
                    return Err(format!("{target} was started again after it had finished"));
                }
                self.started.insert(life);
                Ok(())
            }
            (None, _, Some(work)) if target.kind == kind::WORK => {
                let manifest = &work["spec"]["workload"]["manifests"][0];
                let cluster = names::cluster_of_namespace(&target.namespace).unwrap();
                let copy = pods.copies.get(&Target::of(manifest).on(cluster));
                let [reported, real] = [work["status"]["manifestStatuses"].get(0), copy]
                    .map(|it| it.is_some_and(|it| lifecycle::has_finished(&it["status"])));
                let life =
                    copy.and_then(|copy| self.life_of(copy)).filter(|it| Some(it) == self.life_of(manifest).as_ref());
                self.finished.extend(life.filter(|_| reported && real).map(|life| (life, cluster.to_owned())));
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn check_deletion(&self, target: &Target, copy: &Value, user: &User, pods: &Pods) -> Result<(), String> {
        if self.wanted.iter().any(|(_, wanted)| wanted == target) {
            return Err(format!("{target} was deleted while it was wanted"));
        }
        if kind::NAMESPACE.describes(copy) {
            return Err(format!("{target} was deleted with every claim in it"));
        }
        let (template, life) = (Target::of(copy), self.life_of(copy));
        if holds_data(copy) {
            let now = user.lives.get(&template);
            if now.is_some() && (now == life.as_ref() || now == self.lives_at_rest.get(&template)) {
                return Err(format!("{target} was deleted with its data while its template exists"));
            }
            if life.is_some_and(|life| self.forgotten.contains(&life)) {
                return Err(format!("{target} was deleted with its data by a hub that has never heard of it"));
            }
        }
        let counts =
            |need: &Need| self.unbroken.contains(need) || (self.held.contains(need) && !self.released.contains(target));
        match pods.needs().find(|need| need.1 == *target && counts(need)) {
            Some((workload, _)) => Err(format!("{target} was deleted while pods of {workload} use it")),
            None => Ok(()),
        }
    }

    fn life_of(&self, copy: &Value) -> Option<Life> {
        self.lives.get(copy.annotation(annotation::TEMPLATE_UID)?).cloned()
    }
}
