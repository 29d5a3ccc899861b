//! What an edit of one Cluster, such as a drain, would move.

use fleetwake_events::{Settings, Target, capacity::Capacity};
use fleetwake_interpreter::lifecycle::holds_data;
use fleetwake_json::Value;
use fleetwake_schemas::{
    Cluster, ReasonCode, Reference, Work,
    binding::TargetCluster,
    json::{Untyped, to_json},
    policy::PurgeMode,
};
use jiff::Timestamp;

use crate::{
    members,
    outcome::{Outcome, is_kept, outcomes},
    plan::PLANNING,
    world::{Unsettled, World},
};

/// The scheduler's reasons for leaving a copy where it is, other than that it has nowhere to go.
const REASONS_TO_STAY: [ReasonCode; 6] = [
    ReasonCode::EvictionPending,
    ReasonCode::StaysWithWorkload,
    ReasonCode::RunFinished,
    ReasonCode::Draining,
    ReasonCode::OtherScheduler,
    ReasonCode::SchedulingSuspended,
];
/// The same where a failover is blocked.
const OBSTACLES: [ReasonCode; 3] =
    [ReasonCode::NowhereToGo, ReasonCode::EvictionsPaused, ReasonCode::StateNotPreserved];

/// What becomes of one object on the cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    /// It leaves or arrives. These are its clusters before and after, and whether its policy removes before it replaces.
    Moves { from: String, to: String, stops_first: bool },
    /// It should leave, and this is why it cannot.
    Stranded(String),
    /// It is not asked to leave, for this reason.
    Stays(String),
    /// This data of it stays behind.
    LeavesData(String),
    /// Its data is deleted from the cluster, as its policy asks.
    LosesData,
}

/// The fate of each object that the `edited` Cluster has before the edit, or gets by it.
pub fn rehearse(
    hub: Vec<Value>,
    capacities: &[(String, Capacity)],
    edited: &Cluster,
    settings: Settings,
    now: Timestamp,
) -> Result<Vec<(Reference, Fate)>, Unsettled> {
    let (name, mut world) = (&edited.metadata.name, World::new(&PLANNING, settings, now));
    world.load_hub(hub);
    world.load_capacities(capacities);
    let before = outcomes(&world);
    let edited = to_json(edited);
    world.edit(&Target::of(&edited), |_| edited.clone());
    // No copy is taken to be healthy before the edit has been decided on, since that may call a move off.
    world.finish()?;
    world.start(&members::SERVICES);
    world.finish()?;

    let (mut fates, nothing) = (Vec::new(), Outcome::default());
    for (key, after) in outcomes(&world).iter().filter(|(key, _)| !key.is_namespace()) {
        let before = before.get(key).unwrap_or(&nothing);
        let runs_there = |outcome: &Outcome| outcome.works.get(name).is_some_and(|work| !is_kept(work));
        let purge_mode = || before.binding()?.spec.failover.as_ref()?.cluster.as_ref()?.purge_mode;
        let stops_first = purge_mode() == Some(PurgeMode::Directly);
        let moves = || Fate::Moves { from: shares(before), to: shares(after), stops_first };
        let fate = match (runs_there(before), runs_there(after)) {
            (false, false) => continue,
            (false, true) => vec![moves()],
            (true, false) => [moves()].into_iter().chain(data(before, after, name)).collect(),
            (true, true) if !is_placed(before, name) && is_placed(after, name) => vec![moves()],
            (true, true) => vec![why_it_stays(&world, key, after, name)],
        };
        fates.extend(fate.into_iter().map(|fate| (key.clone(), fate)));
    }
    Ok(fates)
}

fn is_placed(outcome: &Outcome, cluster: &str) -> bool {
    outcome.binding().is_some_and(|binding| binding.spec.targets().iter().any(|target| target.name == cluster))
}

fn shares(outcome: &Outcome) -> String {
    let Some(binding) = outcome.binding() else { return String::new() };
    let share = |target: &TargetCluster| match binding.spec.clusters.contains(target) && target.replicas > 0 {
        true => format!("{} {}", target.name, target.replicas),
        false => target.name.clone(),
    };
    let mut shares: Vec<_> = binding.spec.targets().into_iter().map(share).collect();
    shares.sort();
    shares.join(", ")
}

/// What becomes of the data of a copy that leaves.
fn data(before: &Outcome, after: &Outcome, cluster: &str) -> Option<Fate> {
    let work: Work = before.works.get(cluster)?.whole.object().ok()?;
    let manifest = work.manifest()?;
    let claims = manifest["spec"]["volumeClaimTemplates"].items().iter().map(|claim| claim.meta("name"));
    let claims = claims.collect::<Vec<_>>().join(", ");
    match (after.works.contains_key(cluster), holds_data(manifest)) {
        (false, true) => Some(Fate::LosesData),
        // Other kinds with such templates, such as a Workflow, take their claims along.
        _ if !claims.is_empty() && manifest.kind() == "StatefulSet" => {
            Some(Fate::LeavesData(format!("the claims of its pods ({claims})")))
        }
        (true, _) => Some(Fate::LeavesData("it is kept as it is, with its data and any pods".to_owned())),
        (false, false) => None,
    }
}

fn why_it_stays(world: &World, key: &Reference, outcome: &Outcome, cluster: &str) -> Fate {
    let mut reasons = world.reasons(fleetwake_scheduler::SERVICE.name, key);
    reasons.retain(|reason| reason.cluster.as_ref().is_none_or(|named| named == cluster));
    let said = |codes: &[ReasonCode]| reasons.iter().find(|it| codes.contains(&it.code)).map(|it| it.message.clone());
    let otherwise = || match outcome.binding() {
        None => "another controller wrote its Work",
        Some(binding) if binding.spec.suspends(cluster) => "dispatching to the cluster is suspended",
        Some(binding) if binding.spec.clusters.iter().any(|it| it.name == cluster) => "its policy tolerates the drain",
        Some(_) => "a workload that stays needs it",
    };
    match said(&OBSTACLES) {
        Some(why) => Fate::Stranded(why),
        None => Fate::Stays(said(&REASONS_TO_STAY).unwrap_or_else(|| otherwise().to_owned())),
    }
}
