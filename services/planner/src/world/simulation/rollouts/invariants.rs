//! What must hold of a staged rollout, judged by the releases that the objects name and by what the members ran.

use std::collections::{BTreeMap, BTreeSet};

use fleetwake_events::{Address, Event, Target, address::is_input, rollout_part::Part};
use fleetwake_json::Value;
use fleetwake_schemas::{
    Reference, Work,
    json::{Untyped, to_json},
    keys::annotation,
    kind,
    rollout::{ClusterProgress, ClusterState, Phase, Revision, RevisionSpec, RolloutStatus, StagedRollout},
};
use serde::Deserialize;

use super::app::{self, App, CANARY, SECRET_BYTES, release_of};
use crate::{
    World,
    world::{Written, simulation::files::CLUSTERS},
};

#[derive(Default)]
pub struct Invariants {
    /// Each cluster with the releases that have been healthy there.
    pub proven: BTreeSet<(&'static str, String)>,
    /// The revisions that the user has approved.
    pub approved: BTreeSet<i64>,
    /// Each cluster with the releases whose Secret it has had.
    configured: BTreeSet<(String, String)>,
    /// Every revision that was ever stored.
    revisions: BTreeMap<i64, RevisionSpec>,
}

fn ensure(holds: bool, fault: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(fault()) }
}

fn release_in(revision: &RevisionSpec, object: &Target) -> Option<String> {
    revision.object(&object.identity()).map(|it| release_of(&it.template))
}

impl Invariants {
    pub fn check(&mut self, Written { write, before, after, .. }: &Written, world: &World) -> Result<(), String> {
        let Some(after) = after else { return Ok(()) };
        if let Some(cluster) = &write.target.cluster {
            self.configured.extend(after.is_secret().then(|| (cluster.clone(), release_of(after))));
            return Ok(());
        }
        keeps_secrets(after, world)?;
        if let Ok(revision) = Revision::deserialize(after) {
            self.revisions.insert(revision.spec.number, revision.spec);
        } else if kind::WORK.describes(after) {
            let work = Work::deserialize(after).unwrap();
            self.of_work(&work)?;
            self.follows_its_secret(&work, before.as_ref().map(|it| Work::deserialize(it).unwrap()))?;
        } else if let [Some(Ok(old)), Some(Ok(new))] =
            [before.as_ref(), Some(after)].map(|it| it.map(StagedRollout::deserialize))
        {
            self.of_status(&old.status, &new.status, world)?;
        }
        Ok(())
    }

    fn has_run(&self, cluster: &str, release: &str) -> bool {
        self.proven.iter().any(|it| (it.0, it.1.as_str()) == (cluster, release))
    }

    /// A manifest is a render of one revision, and that has passed the gates before this cluster's stage.
    fn of_work(&self, work: &Work) -> Result<(), String> {
        let Some(manifest) = work.manifest().filter(|it| it.kind() != "Namespace" && !work.is_placeholder()) else {
            return Ok(());
        };
        let (key, cluster, release) = (Reference::of(manifest), work.cluster(), release_of(manifest));
        let revision = work.metadata.parsed(annotation::REVISION).and_then(|number: i64| self.revisions.get(&number));
        let revision = revision.ok_or_else(|| format!("{key} on {cluster} is from no stored revision"))?;
        let overridden = |policy: &Value| {
            policy.pointer("/spec/overrideRules/0/overriders/annotationsOverrider/0/value/overridden").cloned()
        };
        let is_overridden = key.kind != "Deployment"
            || revision.overrides.first().and_then(overridden).unwrap_or_default()
                == manifest["metadata"]["annotations"]["overridden"];
        ensure(release_in(revision, &Target::of(manifest)).as_ref() == Some(&release) && is_overridden, || {
            format!("{key} on {cluster} is not what revision {} holds", revision.number)
        })?;
        let position = CLUSTERS.iter().position(|it| *it == cluster).unwrap();
        let has_passed = CLUSTERS[..position.min(2)].iter().all(|earlier| self.has_run(earlier, &release));
        let holds_it = |number| {
            self.revisions.get(number).is_some_and(|it| release_in(it, &app::web()).as_ref() == Some(&release))
        };
        ensure(has_passed && (position < 2 || self.approved.iter().any(holds_it)), || {
            format!("{key} of release {release} has reached {cluster} through a closed gate")
        })
    }

    /// The first two clusters always hold the app, so only an admission or a rollback changes their release.
    fn follows_its_secret(&self, work: &Work, before: Option<Work>) -> Result<(), String> {
        let release = |work: &Work| work.manifest().filter(|it| it.kind() == "Deployment").map(release_of);
        let new = release(work).filter(|new| before.as_ref().and_then(release).as_ref() != Some(new));
        let Some(new) = new.filter(|_| CLUSTERS[..2].contains(&work.cluster())) else { return Ok(()) };
        ensure(self.configured.contains(&(work.cluster().to_owned(), new.clone())), || {
            format!("release {new} has gone to {} before its Secret", work.cluster())
        })
    }

    fn of_status(&self, old: &RolloutStatus, new: &RolloutStatus, world: &World) -> Result<(), String> {
        let is_admitted = |it: &&ClusterProgress| it.revision == new.revision && !it.stage.is_empty();
        let is_new = |it: &ClusterProgress| old.cluster(&it.name).is_none_or(|was| !is_admitted(&was));
        // A cluster that the app is leaving keeps its last state, and holds up nobody.
        let wanted = world.get(&Target::hub(kind::RESOURCE_BINDING, "shop", "web-deployment")).unwrap_or_default();
        let is_placed =
            |it: &&ClusterProgress| wanted["spec"]["clusters"].items().iter().any(|target| target["name"] == *it.name);
        let admitted = || new.clusters.iter().filter(is_admitted);
        let unhealthy = admitted().filter(is_placed).filter(|it| it.state != Some(ClusterState::Healthy)).count();
        ensure(unhealthy <= 1 || !admitted().any(is_new), || "an admission exceeds maxConcurrent".into())?;
        for cluster in CLUSTERS {
            let number = new.assigned(cluster, false);
            let Some(revision) = self.revisions.get(&number) else { continue };
            let is_healthy = admitted().any(|it| it.name == cluster && it.state == Some(ClusterState::Healthy));
            let runs_pods =
                world.get(&app::web().on(cluster)).is_some() && new.cluster(cluster).is_some_and(|it| it.replicas > 0);
            ensure(
                !is_healthy
                    || !runs_pods
                    || release_in(revision, &app::web()).is_some_and(|it| self.has_run(cluster, &it)),
                || format!("{cluster} counts as healthy at revision {number}, which has never been so there"),
            )?;
            let secret = world.get(&app::secret().on(cluster)).map(|it| release_of(&it));
            let moves = old.assigned(cluster, false) != number && (cluster == CANARY || cluster == CLUSTERS[1]);
            ensure(!moves || secret == release_in(revision, &app::secret()), || {
                format!("the workload on {cluster} moves to revision {number} before its Secret")
            })?;
        }
        Ok(())
    }
}

/// Neither the event of an object nor its part holds the Secret's bytes.
fn keeps_secrets(object: &Value, world: &World) -> Result<(), String> {
    let is_logged = is_input(object) || Address::of(None, object).is_some();
    let event =
        is_logged.then(|| Event::published(object, None, world.store.now, usize::MAX).object::<Value>().unwrap());
    let logged = to_json(&(event, Part::of(object, fleetwake_interpreter::has_spec_failed))).to_string();
    ensure(!logged.contains(SECRET_BYTES), || format!("{} brings a Secret into the log", Reference::of(object)))
}

/// Each cluster holds the whole stable revision at its share, which after `Complete` is what the hub has.
pub fn at_rest(world: &World, app: &App, phase: Phase) -> Result<(), String> {
    let status = app::rollout(world).status;
    ensure(status.phase == Some(phase) && status.clusters.is_empty(), || {
        format!("it has not stayed {phase:?}: {status:?}")
    })?;
    let stable = world.get(&Target::hub(kind::ROLLOUT_REVISION, "shop", &format!("shop-{}", status.stable_revision)));
    let stable = Revision::deserialize(&stable.ok_or("the stable revision is gone")?).unwrap().spec;
    let release = release_in(&stable, &app::web()).unwrap();
    ensure((release == app.release) == (phase == Phase::Complete), || {
        format!("{phase:?} has ended on release {release}")
    })?;
    let settings = app::settings_of(&stable.object(&app::web().identity()).unwrap().template);
    for cluster in CLUSTERS {
        let copies = world.entries().filter(|it| it.member.as_deref() == Some(cluster)).filter_map(|it| it.object());
        let held: BTreeMap<_, _> =
            copies.filter(|it| it.kind() != "Namespace").map(|it| (Target::of(&it), release_of(&it))).collect();
        let wanted = [app::web(), app::secret(), settings.clone()].map(|it| (it, release.clone()));
        let wanted: BTreeMap<_, _> = wanted.into_iter().filter(|_| app.clusters.contains(&cluster)).collect();
        ensure(held == wanted, || format!("{cluster} holds {held:?} instead of {wanted:?}"))?;
        let share = world.get(&app::web().on(cluster)).map(|it| it["spec"]["replicas"].clone());
        ensure(share.is_none_or(|it| it == app.share), || format!("{cluster} does not have its share"))?;
    }
    let stored = world.entries().filter(|it| it.whole.header.object_kind() == kind::ROLLOUT_REVISION).count();
    ensure(stored == status.kept().len(), || format!("{stored} revisions are stored for {:?}", status.kept()))
}
