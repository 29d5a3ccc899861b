//! All five services on a log that lags, reorders, repeats and drops events, with crashes between writes.
//!
//! `FLEETWAKE_SIMULATION_SEEDS=0..5000` runs other or more seeds than the quick default.

mod faults;
mod user;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use fleetwake_events::{Action, Role, Settings, Target};
use fleetwake_schemas::{Time, json::Untyped};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{Input, Options, Plan, World, manifest_diff, outcome::outcomes, plan::PLANNING};
use faults::Faults;
use user::{Need, User};

const ROUNDS: usize = 3;
const STEPS_PER_ROUND: usize = 2500;

#[test]
fn fleet_ends_in_what_plan_gives_and_never_loses_a_wanted_copy() {
    // Among these, an old binding renders a re-created template in seed 129.
    let seeds = std::env::var("FLEETWAKE_SIMULATION_SEEDS").unwrap_or_else(|_| "124..130".to_owned());
    let (first, end) = seeds.split_once("..").expect("seeds are given as FIRST..END");
    let (mut faults, mut last_story) = (Vec::new(), Vec::new());
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let mut simulation = Simulation::new(seed);
        if let Err(fault) = (0..ROUNDS).try_for_each(|_| simulation.round()) {
            faults.push(format!("seed {seed}: {fault}"));
            last_story = simulation.story;
        }
    }
    assert!(faults.is_empty(), "the story of the last fault:\n{}\n\n{}", last_story.join("\n"), faults.join("\n"));
}

struct Simulation {
    rng: Rng,
    world: World,
    faults: Faults,
    user: User,
    /// What the user has needed without a break since the fleet was last at rest.
    protected: BTreeSet<Need>,
    story: Vec<String>,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let services = [&PLANNING[..], &[fleetwake_executor::SERVICE, fleetwake_aggregator::SERVICE]].concat();
        let mut world = World::new(&services, Settings::default(), Timestamp::from_second(1_700_000_000).unwrap());
        world.start_journal();
        let mut rng = Rng::with_seed(seed);
        let user = User::new(&mut rng, &mut world);
        // No service runs before the watchers have listed everything once.
        world.deliver();
        let mut faults = Faults::new(&world);
        faults.resume(&world);
        // Until an app has been seen to need a shared object, that object may go with another app.
        let protected = user.needs().into_iter().filter(|(_, copy)| copy.kind.kind == "Deployment").collect();
        Self { rng, faults, world, protected, user, story: Vec::new() }
    }

    fn round(&mut self) -> Result<(), String> {
        for _ in 0..STEPS_PER_ROUND {
            match self.rng.u16(..1000) {
                0..4 => {
                    self.pass_time(1);
                    self.story.push(format!("USER: {}", self.user.act(&mut self.rng, &mut self.world)));
                    self.protected = &self.protected & &self.user.needs();
                }
                4..9 => self.pass_time(1),
                9..12 => self.report_ready(),
                _ => {
                    let crashed = self.faults.step(&mut self.rng, &mut self.world);
                    self.story.extend(crashed.map(|service| format!("CRASH: {service}")));
                }
            }
            self.review_writes()?;
        }
        self.story.push("FAULTS END".to_owned());
        self.faults.heal(&mut self.rng, &mut self.world);
        for _ in 0..5 {
            let settled = self.world.settle();
            self.review_writes()?;
            settled.map_err(|fault| fault.to_string())?;
            self.report_ready();
            // Long enough for the waits that give a restore its time.
            self.pass_time(300);
        }
        self.compare_with_plan()?;
        self.faults.resume(&self.world);
        self.protected = self.user.needs();
        Ok(())
    }

    fn pass_time(&mut self, seconds: i64) {
        self.world.advance(Time(self.world.store.now).plus_seconds(seconds));
    }

    /// Plays the members' Deployment controllers.
    fn report_ready(&mut self) {
        for (target, copy) in self.copies().into_iter().filter(|(_, copy)| copy.kind() == "Deployment") {
            let (mut ready, count) = (copy.clone(), &copy["spec"]["replicas"]);
            ready["status"] = json!({
                "observedGeneration": copy.generation(),
                "replicas": count, "readyReplicas": count, "availableReplicas": count, "updatedReplicas": count,
            });
            self.world.store.replace(target.cluster.as_deref(), &copy, ready);
        }
    }

    fn review_writes(&mut self) -> Result<(), String> {
        for written in self.world.journal.replace(Vec::new()).unwrap_or_default() {
            let (service, write) = (written.service, written.write);
            self.story.push(format!("  {service}: {} {}: {}", write.action.verb(), write.target, write.why));
            if matches!(write.action, Action::Delete(_)) && self.protected.iter().any(|(_, copy)| *copy == write.target)
            {
                return Err(format!("{} was deleted while it was wanted", write.target));
            }
        }
        Ok(())
    }

    fn copies(&self) -> BTreeMap<Target, Value> {
        let copies = self.world.entries().filter(|entry| entry.role() == Some(Role::Member));
        let copies = copies.filter_map(|entry| Some((entry.member.as_deref()?, entry.object()?)));
        let copies = copies.filter(|(_, copy)| copy.kind() != "Namespace");
        copies.map(|(cluster, copy)| (Target::of(&copy).on(cluster), copy)).collect()
    }

    fn compare_with_plan(&self) -> Result<(), String> {
        let mut input = Input::default();
        input.read("files", Value::from(self.user.objects()).to_string().as_bytes()).unwrap();
        let planned = manifests(&Plan::offline(input, Options::default()).unwrap().world);
        let needed: BTreeSet<_> = self.user.needs().into_iter().map(|(_, copy)| copy).collect();
        assert!(planned.keys().eq(&needed), "plan gives {:?}, and the user needs {needed:?}", planned.keys());

        let content = |object: &Value| json!({"spec": object["spec"], "data": object["data"]});
        for (place, found) in [("Works", manifests(&self.world)), ("members", self.copies())] {
            for target in planned.keys().chain(found.keys()) {
                let [want, got] = [&planned, &found].map(|all| all.get(target).map(content).unwrap_or_default());
                if want != got {
                    let diff = if want.is_null() || got.is_null() { Vec::new() } else { manifest_diff(&want, &got) };
                    let presence = format!("planned: {}, found: {}", !want.is_null(), !got.is_null());
                    return Err(format!("the {place} differ from the plan in {target} ({presence}) {diff:?}"));
                }
            }
        }
        if let Some(stuck) = self.world.entries().find(|entry| entry.is_terminating) {
            return Err(format!("the deletion of {} never ends", stuck.whole.header.identity()));
        }
        for template in self.user.objects().iter().filter(|object| object.kind() == "Deployment").map(Target::of) {
            let copies = planned.iter().filter(|(copy, _)| copy.identity() == template.identity());
            let running: i64 = copies.filter_map(|(_, copy)| copy["spec"]["replicas"].as_i64()).sum();
            let reported = &self.world.get(&template).unwrap()["status"]["readyReplicas"];
            if *reported != running {
                return Err(format!("{template} reports {reported} ready replicas of {running}"));
            }
        }
        Ok(())
    }
}

fn manifests(world: &World) -> BTreeMap<Target, Value> {
    let works =
        outcomes(world).into_iter().filter(|(key, _)| !key.is_namespace()).flat_map(|(_, outcome)| outcome.works);
    let manifests =
        works.filter_map(|(cluster, work)| Some((cluster, work.object()?["spec"]["workload"]["manifests"][0].take())));
    manifests.map(|(cluster, manifest)| (Target::of(&manifest).on(&cluster), manifest)).collect()
}
