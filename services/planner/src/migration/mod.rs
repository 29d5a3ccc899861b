//! What a switch between Karmada and Fleetwake would do, worked out from a copy of the fleet.

mod extensions;
mod hand_back;
mod kinds;
mod placements;
mod rehearsal;
mod report;
mod safeguards;
mod take_over;

use std::collections::BTreeMap;

use fleetwake_events::{Service, Settings};
use fleetwake_json::Value;
use fleetwake_schemas::{Kind, kind};
use jiff::Timestamp;
use serde::de::DeserializeOwned;

use self::rehearsal::Rehearsal;
pub use self::report::{Finding, PlannedWrite, Report};
use crate::{Unsettled, world::CallWebhook};

/// Kinds that only Karmada's own controllers act on. A [`Survey`] must hold the hub's objects of each.
pub fn karmadas_kinds() -> impl Iterator<Item = Kind> {
    take_over::ADD_ONS.into_iter()
}

/// A fleet as it was read.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub hub: Vec<Value>,
    /// For each push-mode cluster, its copies with their `managedFields`, or why they could not be read.
    pub members: BTreeMap<String, Result<Vec<Value>, String>>,
    /// The names of the hub's CRDs that `fleetwake init` installed.
    pub own_crds: Vec<String>,
    pub call_webhook: Option<CallWebhook>,
}

impl Survey {
    /// What these services would write if they started now, and what they cannot serve.
    pub fn take_over(&self, services: &[Service], settings: Settings, now: Timestamp) -> Result<Report, Unsettled> {
        let rehearsal = Rehearsal::run(self, services, settings, now)?;
        let findings = take_over::findings(self, &rehearsal, services);
        Ok(Report::new(rehearsal.writes, findings))
    }

    /// What Karmada would do differently if it started now.
    pub fn hand_back(&self, services: &[Service], settings: Settings, now: Timestamp) -> Result<Report, Unsettled> {
        let rehearsal = Rehearsal::run(self, services, settings, now)?;
        Ok(Report::new(Vec::new(), hand_back::findings(self, &rehearsal)))
    }

    /// The hub's objects of some kinds, without those that do not fit the type.
    fn all<'a, T: DeserializeOwned>(&'a self, kinds: &'a [Kind]) -> impl Iterator<Item = T> + 'a {
        let objects = self.hub.iter().filter(|object| kinds.iter().any(|kind| kind.describes(object)));
        objects.filter_map(|object| T::deserialize(object).ok())
    }
}

const BINDINGS: &[Kind] = &[kind::RESOURCE_BINDING, kind::CLUSTER_RESOURCE_BINDING];
const WORKS: &[Kind] = &[kind::WORK];
const POLICIES: &[Kind] = &[kind::PROPAGATION_POLICY, kind::CLUSTER_PROPAGATION_POLICY];
const OVERRIDES: &[Kind] = &[kind::OVERRIDE_POLICY, kind::CLUSTER_OVERRIDE_POLICY];
