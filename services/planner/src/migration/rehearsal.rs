//! The real services, run on a copy of the fleet.

use fleetwake_events::{Action, Reason, Service, Settings, redaction};
use fleetwake_json::Value;
use fleetwake_schemas::{
    ReasonCode, Reference, Time,
    json::{self, Untyped},
    kind, names,
};
use jiff::Timestamp;

use super::{Finding, PlannedWrite, Survey};
use crate::{
    Unsettled, World, Written,
    live::diff::{line_diff, manifest_diff},
    outcome::{Outcomes, outcomes},
};

/// How far ahead to look for what a timer would do to members, such as removing a Work that nothing wants.
const HORIZON_SECONDS: i64 = 3600;

/// The fleet once the services have nothing more to write.
pub struct Rehearsal {
    pub world: World,
    pub outcomes: Outcomes,
    pub writes: Vec<PlannedWrite>,
    /// Every service's reasons for the state of every key.
    pub reasons: Vec<(Reference, Reason)>,
}

impl Rehearsal {
    pub fn run(survey: &Survey, services: &[Service], settings: Settings, now: Timestamp) -> Result<Self, Unsettled> {
        let mut world = World::new(services, settings, now);
        world.call_webhook = survey.call_webhook;
        let mut hub = survey.hub.clone();
        // The copies of an unread member would look missing, so mark it as pull-mode, which the executor skips.
        for cluster in hub.iter_mut().filter(|it| kind::CLUSTER.describes(it) && !is_read(survey, it.meta("name"))) {
            json::set(cluster, &["spec", "syncMode"], "Pull");
        }
        world.load_hub(hub);
        for (member, copies) in &survey.members {
            copies.iter().flatten().for_each(|copy| world.load(Some(member), copy.clone()));
        }
        let executes = services.iter().any(|service| service.per_cluster);
        let mut settle = |moment| {
            world.start_journal();
            world.advance(moment);
            world.settle()?;
            let journal = world.journal().iter().filter(|written| is_possible(survey, written));
            Ok(journal.map(|written| planned(survey, written, executes)).collect::<Vec<_>>())
        };
        let mut writes = settle(now)?;
        for mut late in settle(Time(now).plus_seconds(HORIZON_SECONDS))? {
            late.reason = format!("after a timer: {}", late.reason);
            writes.extend(late.reaches_member.then_some(late));
        }
        let (outcomes, mut reasons) = (outcomes(&world), Vec::new());
        for key in outcomes.keys() {
            reasons.extend(world.explain(key).into_iter().map(|(_, reason)| (key.clone(), reason)));
        }
        Ok(Self { world, outcomes, writes, reasons })
    }
}

/// The members about which the rehearsal can say nothing.
pub fn unread_members(survey: &Survey) -> impl Iterator<Item = Finding> {
    survey.members.iter().filter_map(|(name, copies)| {
        let message = format!("its copies could not be compared: {}", copies.as_ref().err()?);
        Some(Finding::blocker(ReasonCode::MemberUnread, format!("Cluster {name}"), message))
    })
}

fn is_read(survey: &Survey, member: &str) -> bool {
    survey.members.get(member).is_some_and(Result::is_ok)
}

/// Karmada's own CRDs give policies and customizations no status, so the runtime sends none.
fn is_possible(survey: &Survey, Written { write, .. }: &Written) -> bool {
    let is_configuration = ["policy.karmada.io", "config.karmada.io"].contains(&write.target.kind.group());
    !(is_configuration && matches!(write.action, Action::PatchStatus(_)) && survey.own_crds.is_empty())
}

fn planned(survey: &Survey, written: &Written, executes: bool) -> PlannedWrite {
    let Written { service, write, .. } = written;
    let [before, after] = [&written.before, &written.after].map(|object| object.as_ref().unwrap_or(&Value::Null));
    let target = &write.target;
    let is_deletion = matches!(write.action, Action::Delete(_));
    let is_carried = match names::cluster_of_namespace(&target.namespace).filter(|_| target.kind == kind::WORK) {
        Some(member) => {
            let changes = is_deletion || before["spec"]["workload"] != after["spec"]["workload"];
            changes && !(executes && is_read(survey, member))
        }
        None => !executes && before["spec"]["clusters"] != after["spec"]["clusters"],
    };
    PlannedWrite {
        service,
        verb: write.action.verb(),
        target: target.clone(),
        reaches_member: target.cluster.is_some() || is_carried,
        reason: write.why.clone(),
        diff: if is_deletion { Vec::new() } else { diff(before, after) },
    }
}

/// The diff of all that holds no Secret, then the masked diff of each Secret.
fn diff(before: &Value, after: &Value) -> Vec<String> {
    let shown = |object: &Value| {
        let mut object = redaction::without_secrets(object).unwrap_or_else(|| object.clone());
        for field in ["managedFields", "resourceVersion", "generation"] {
            json::remove(&mut object, &["metadata", field]);
        }
        object
    };
    let mut lines = line_diff(&shown(before), &shown(after));
    let manifests = after["spec"]["workload"]["manifests"].items().iter().enumerate();
    let manifests = manifests.map(|(index, manifest)| (&before["spec"]["workload"]["manifests"][index], manifest));
    for (before, after) in manifests.chain([(before, after)]).filter(|(_, after)| after.is_secret()) {
        lines.extend(manifest_diff(before, after));
    }
    lines
}
