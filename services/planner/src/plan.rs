//! What a set of files gives, alone or laid over a running fleet.

use std::io;

use fleetwake_events::{Service, Settings};
use fleetwake_schemas::{Kind, Time, json::Untyped, kind};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Input, Invalid, Unsettled, World,
    input::{Checked, defaults, template_kinds},
    live::{self, Baseline},
    members,
    outcome::{Outcomes, outcomes},
    report::{self, list},
};

/// The services that decide what goes where. The others need members.
pub(crate) const PLANNING: [Service; 3] =
    [fleetwake_detector::SERVICE, fleetwake_scheduler::SERVICE, fleetwake_renderer::SERVICE];

/// What a plan depends on besides its objects.
#[derive(Clone, Debug)]
pub struct Options {
    pub settings: Settings,
    /// For namespaced objects that name none.
    pub namespace: String,
    /// For a live plan: the field manager of a server-side apply, in place of the one that each object records.
    pub field_manager: Option<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self { settings: Settings::default(), namespace: "default".to_owned(), field_manager: None }
    }
}

/// Why there is no plan.
#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Unsettled(#[from] Unsettled),
}

/// The bindings and Works that a set of objects leads to.
#[derive(Debug)]
pub struct Plan {
    pub(crate) world: World,
    /// In a live plan, only those that the files name or change.
    pub(crate) outcomes: Outcomes,
    /// The objects as they were given, if the plan has assumed reports from members.
    pub(crate) stored: Option<Outcomes>,
    pub(crate) baseline: Option<Baseline>,
    pub(crate) notes: Vec<String>,
}

impl Plan {
    /// Plans the input alone. The same input gives the same plan, in any order and on any day.
    pub fn offline(input: Input, options: Options) -> Result<Self, PlanError> {
        let Checked { mut objects, mut notes } = input.check(&options.namespace, None)?;
        if !objects.iter().any(|object| kind::CLUSTER.describes(object)) {
            notes.push(
                "The files have no Cluster, so nothing can be placed. Add the output of \
                 `kubectl get clusters -o yaml`, or use --live."
                    .to_owned(),
            );
        }
        let kinds = template_kinds(&objects);
        notes.extend(defaults::assume_status(&mut objects, &kinds));
        // Members' reports are simulated only if the files hold bindings or Works, since nothing else waits for them.
        let is_running = objects.iter().any(|object| Kind::of(object).group() == kind::WORK.group());
        let services = [&PLANNING[..], if is_running { &members::SERVICES } else { &[] }].concat();
        let mut world = World::new(&services, options.settings, moment_after(&objects));
        for object in &mut objects {
            defaults::fill_counts(object);
            defaults::encode_string_data(object);
        }
        world.leave_policies_alone();
        world.load_all(objects);
        let stored = is_running.then(|| outcomes(&world));
        world.finish()?;
        Ok(Self { outcomes: outcomes(&world), world, stored, baseline: None, notes }.with_remarks())
    }

    /// What was assumed, and what looks like a mistake, as printable sentences.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.notes.iter().map(|note| crate::printable(note))
    }

    /// What cannot be placed or rendered as its policy asks, and why, as printable lines.
    pub fn failures(&self) -> Vec<String> {
        report::failures(self).iter().map(|(subject, why)| crate::printable(&format!("{subject}: {why}"))).collect()
    }

    /// Whether this is a live plan that would change anything.
    pub fn has_changes(&self) -> bool {
        self.baseline.as_ref().is_some_and(|baseline| !baseline.edits.is_empty())
    }

    /// Writes the plan for people, with `explain` also every service's reasons. It holds no Secret's data.
    pub fn write_text(&self, out: &mut dyn io::Write, explain: bool) -> io::Result<()> {
        match &self.baseline {
            Some(baseline) => live::changes::write(self, baseline, out)?,
            None => report::table::write(self, out)?,
        }
        report::write_reasons(self, out, explain)
    }

    /// Writes the bindings and Works as a Kubernetes `List`.
    pub fn write_json(&self, out: &mut dyn io::Write) -> io::Result<()> {
        list::write_json(self, out)
    }

    /// The same `List` in YAML.
    pub fn write_yaml(&self, out: &mut dyn io::Write) -> io::Result<()> {
        list::write_yaml(self, out)
    }

    pub(crate) fn with_remarks(mut self) -> Self {
        self.notes.extend(report::remarks::of(&self));
        self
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
