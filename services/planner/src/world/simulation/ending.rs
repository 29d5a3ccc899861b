//! What must hold once the fleet has come to rest.

use std::collections::{BTreeMap, BTreeSet};

use fleetwake_events::Target;
use fleetwake_interpreter::lifecycle;
use fleetwake_json::{Value, json};
use fleetwake_schemas::{Reference, json::Untyped};

use super::{
    Simulation,
    files::{Shape, holds_data},
};
use crate::{
    Input, Options, Plan, World, manifest_diff,
    outcome::{is_kept, outcomes},
};

impl Simulation {
    /// Compares the Works and the members with an offline plan of the user's files.
    pub(super) fn compare_with_plan(&self) -> Result<(), String> {
        let mut input = Input::default();
        input.read("files", Value::from(self.user.files.objects()).to_string().as_bytes()).unwrap();
        let planned = manifests(&Plan::offline(input, Options::default()).unwrap().world, false);
        let needed: BTreeSet<_> = self.user.files.needs().into_iter().map(|(_, copy)| copy).collect();
        assert!(planned.keys().eq(&needed), "plan gives {:?}, and the user needs {needed:?}", planned.keys());

        let (kept, mut copies) = (manifests(&self.world, true), self.pods.copies.clone());
        for (target, manifest) in &kept {
            if !self.user.lives.contains_key(&Target::of(manifest)) || !holds_data(manifest) {
                return Err(format!("{target} is kept for no reason"));
            }
            if copies.remove(target).is_some_and(|copy| copy["spec"]["replicas"].as_i64() > Some(0)) {
                return Err(format!("{target} is kept with its pods"));
            }
        }
        copies.retain(|target, copy| {
            let is_stray = self.strays.contains(copy.meta("uid")) && !planned.contains_key(target);
            let is_run = copy.kind() == "Job" && self.user.lives.contains_key(&Target::of(copy));
            !is_stray && !is_run && copy.kind() != "Namespace"
        });
        let content = |object: &Value| json!({"spec": object["spec"], "data": object["data"]});
        for (place, found) in [("Works", manifests(&self.world, false)), ("members", copies)] {
            for target in planned.keys().chain(found.keys()) {
                let [want, got] = [&planned, &found].map(|all| all.get(target).map(content).unwrap_or_default());
                if want != got {
                    let diff = if want.is_null() || got.is_null() { Vec::new() } else { manifest_diff(&want, &got) };
                    let presence = format!("planned: {}, found: {}", !want.is_null(), !got.is_null());
                    let why = self.reasons(&target.identity());
                    return Err(format!("the {place} differ from the plan in {target} ({presence}) {diff:?}{why}"));
                }
            }
        }
        Ok(())
    }

    /// What the services say of a key, a line each.
    fn reasons(&self, key: &Reference) -> String {
        let names = self.world.consumers.iter().map(|consumer| consumer.service.name);
        let all = names.flat_map(|name| self.world.reasons(name, key).into_iter().map(move |it| (name, it)));
        all.map(|(service, it)| format!("\n    {service} {}: {}", it.cluster.unwrap_or_default(), it.message)).collect()
    }

    /// Checks that nothing is left half done on the hub, and that templates tell the truth.
    pub(super) fn check_hub(&self, have_jobs_ended: bool) -> Result<(), String> {
        if let Some(stuck) = self.world.entries().filter(|entry| entry.is_terminating).min_by_key(|it| it.sequence) {
            return Err(format!("the deletion of {} never ends", stuck.whole.header.identity()));
        }
        for (key, outcome) in outcomes(&self.world) {
            let Some(spec) = outcome.binding().map(|binding| binding.spec) else { continue };
            if spec.placement.is_none() && outcome.works.is_empty() {
                return Err(format!("the binding of {key} stays, though nothing needs it"));
            }
            if !spec.graceful_eviction_tasks.is_empty() && (have_jobs_ended || key.kind != "Job") {
                return Err(format!("the move of {key} never ends{}", self.reasons(&key)));
            }
        }
        for app in self.user.files.apps.iter().filter(|app| app.exists) {
            let template = Target::of(&app.workload());
            let status = &self.world.get(&template).unwrap()["status"];
            if app.shape != Shape::Job {
                if status["readyReplicas"] != app.replicas {
                    return Err(format!(
                        "{template} reports {} ready replicas of {}",
                        status["readyReplicas"], app.replicas
                    ));
                }
            } else if !self.invariants.started.contains(&self.user.lives[&template]) {
                return Err(format!("{template} was created and never ran"));
            } else if have_jobs_ended && !lifecycle::has_finished(status) {
                return Err(format!("{template} never finishes: {status}"));
            }
        }
        Ok(())
    }
}

/// The manifests of the Works that are `kept`, or of the others, without Namespaces and Jobs.
pub(super) fn manifests(world: &World, kept: bool) -> BTreeMap<Target, Value> {
    let outcomes = outcomes(world).into_iter().filter(|(key, _)| !key.is_namespace() && key.kind != "Job");
    let works = outcomes.flat_map(|(_, outcome)| outcome.works).filter(|(_, work)| is_kept(work) == kept);
    let manifests =
        works.filter_map(|(cluster, work)| Some((cluster, work.object()?["spec"]["workload"]["manifests"][0].take())));
    manifests.map(|(cluster, manifest)| (Target::of(&manifest).on(&cluster), manifest)).collect()
}
