//! A user who edits, deletes and restores things at random.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use fleetwake_events::{Precondition, Target, Write};
use fleetwake_json::Value;
use fleetwake_schemas::{json::Untyped, kind};

use super::files::{Files, NAMESPACE, Shape, some_clusters};
use crate::World;

/// An object from its creation to its deletion, named by its first UID. A restore changes the UID but not the life.
pub type Life = String;

#[derive(Clone)]
pub struct User {
    pub files: Files,
    /// The objects that the hub has now.
    pub lives: BTreeMap<Target, Life>,
    /// What the hub has been given.
    applied: Vec<Value>,
}

impl User {
    pub fn new(rng: &mut Rng, world: &mut World) -> Self {
        let mut user = Self { files: Files::new(rng), lives: BTreeMap::new(), applied: Vec::new() };
        user.apply(world);
        user
    }

    /// Does one thing, and says what.
    pub fn act(&mut self, rng: &mut Rng, world: &mut World) -> String {
        let index = rng.usize(..self.files.apps.len());
        let before = self.describe(index);
        let app = &mut self.files.apps[index];
        let (workload, is_job) = (Target::of(&app.workload()), app.shape == Shape::Job);
        match rng.u8(..20) {
            0 => app.exists = !app.exists,
            1..=4 => app.clusters = some_clusters(rng),
            5 => app.suspended = if app.suspended.is_empty() { some_clusters(rng) } else { Vec::new() },
            6 | 7 => return self.restore(rng, world),
            8 => {
                let name = format!("{}-{}", app.name, workload.kind.kind.to_lowercase());
                return delete(world, &Target::hub(kind::RESOURCE_BINDING, NAMESPACE, &name));
            }
            9 => return delete(world, &workload.on(app.clusters[0])),
            // The rest of a Job cannot be edited.
            10..=12 if is_job => {
                self.applied.retain(|object| Target::of(object) != workload);
                world.remove(&workload);
                self.apply(world);
                return format!("delete {workload} and at once create it again");
            }
            _ if is_job => return delete(world, &workload.on(app.clusters[app.clusters.len() - 1])),
            10 => app.replicas = 12 * rng.u32(1..4),
            11 => app.release += 1,
            12 => app.settings = 1 - app.settings,
            13 => app.configs = *app.configs.start()..=app.configs.end() + 1,
            // Helm and Flux prune the old ConfigMap with the release that renames it.
            14 => app.configs = app.configs.end() + 1..=app.configs.end() + 1,
            15 => app.divided = !app.divided,
            16 => app.mirrored = !app.mirrored,
            17 => self.files.revisions[app.settings] += 1,
            18 => app.has_claim = !app.has_claim,
            _ => app.mounts_claim = !app.mounts_claim,
        }
        self.apply(world);
        let after = self.describe(index);
        let changed = after.lines().filter(|line| !before.lines().any(|old| old == *line));
        format!("edit {}: {}", workload.name, changed.collect::<Vec<_>>().join(", "))
    }

    /// One line for each setting of an app.
    fn describe(&self, index: usize) -> String {
        let settings = format!("{:?}, revisions: {:?}", self.files.apps[index], self.files.revisions);
        settings.replace("\", \"", " ").replace(", ", "\n")
    }

    /// Brings the hub in line with the files.
    pub fn apply(&mut self, world: &mut World) {
        let objects = self.files.objects();
        let targets: BTreeSet<_> = objects.iter().map(Target::of).collect();
        for object in objects.iter().filter(|object| !self.applied.contains(object)) {
            let (target, mut is_new) = (Target::of(object), false);
            world.edit(&target, |stored| {
                is_new = stored.is_none();
                let mut next = stored.unwrap_or(object).clone();
                for field in ["spec", "data"].into_iter().filter(|field| !object[field].is_null()) {
                    next[field] = object[field].clone();
                }
                next
            });
            if is_new {
                self.lives.insert(target.clone(), world.get(&target).unwrap().meta("uid").to_owned());
            }
        }
        for target in self.applied.iter().map(Target::of).filter(|target| !targets.contains(target)) {
            world.remove(&target);
            self.lives.remove(&target);
        }
        self.applied = objects;
    }

    /// Creates a template or policy again with a new UID: from a backup, with its claims, or from the file.
    ///
    /// Jobs are left out, because a new UID would be a new run.
    fn restore(&self, rng: &mut Rng, world: &mut World) -> String {
        let files = self.applied.iter().filter(|file| file.meta("namespace") == NAMESPACE && file.kind() != "Job");
        let file = rng.choice(files.collect::<Vec<_>>()).unwrap();
        let target = Target::of(file);
        let stored = world.get(&target).unwrap();
        world.remove(&target);
        let from_backup = rng.bool();
        send(world, &Write::create(if from_backup { &stored } else { file }, "restore"));
        format!("restore {target}, from a backup: {from_backup}")
    }
}

fn delete(world: &mut World, target: &Target) -> String {
    if let Some(object) = world.get(target) {
        send(world, &Write { target: target.clone(), ..Write::delete(&object, Precondition::Uid, "the user's wish") });
    }
    format!("delete {target}")
}

fn send(world: &mut World, write: &Write) {
    world.store.commit(world.store.place(&write.target).write(write));
}
