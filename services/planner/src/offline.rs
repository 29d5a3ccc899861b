//! What a set of files gives without a hub.

use fleetwake_json::Value;
use fleetwake_schemas::{Time, json::Untyped, kind};
use jiff::Timestamp;
use serde::Deserialize;

use crate::{
    input::{Input, Invalid, defaults, template_kinds},
    members,
    outcome::outcomes,
    plan::{Options, PLANNING, Plan},
    world::{Unsettled, World},
};

/// Why there is no plan.
#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Unsettled(#[from] Unsettled),
}

impl Plan {
    /// Plans the input alone. The same input gives the same plan, in any order and on any day.
    pub fn offline(input: Input, options: Options) -> Result<Self, PlanError> {
        let (mut objects, mut notes) = input.check(&options.namespace, None)?;
        if !objects.iter().any(|object| kind::CLUSTER.describes(object)) {
            let advice = "Add the output of `kubectl get clusters -o yaml`, or use --live";
            notes.push(format!("The files have no Cluster, so nothing can be placed. {advice}."));
        }
        let kinds = template_kinds(&objects);
        notes.extend(defaults::assume_status(&mut objects, &kinds));
        // Members' reports are simulated only if the files hold bindings or Works, since nothing else waits for them.
        let is_running = objects.iter().any(|object| kind::group_of(object.api_version()) == kind::WORK.group());
        let services = [&PLANNING[..], if is_running { &members::SERVICES } else { &[] }].concat();
        let mut world = World::new(&services, options.settings, moment_after(&objects));
        for object in &mut objects {
            defaults::fill_counts(object);
            defaults::encode_string_data(object);
        }
        world.load_all(objects);
        let mut world = world.share_policies();
        let stored = is_running.then(|| outcomes(&world));
        world.finish()?;
        Ok(Self { outcomes: outcomes(&world), world, stored, baseline: None, notes }.with_remarks())
    }
}

/// The clock of an offline plan: just after the last thing that the objects record, so it is the same on any day.
fn moment_after(objects: &[Value]) -> Timestamp {
    let times = objects.iter().flat_map(|object| {
        let conditions = object["status"]["conditions"].items().iter().map(|held| &held["lastTransitionTime"]);
        let taints = object["spec"]["taints"].items().iter().map(|taint| &taint["timeAdded"]);
        conditions
            .chain(taints)
            .chain([&object["metadata"]["creationTimestamp"], &object["status"]["lastScheduledTime"]])
    });
    let times = times.filter(|time| time.is_string()).filter_map(|time| Time::deserialize(time).ok());
    times.max().unwrap_or_default().plus_seconds(1)
}
