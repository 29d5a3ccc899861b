//! What each cluster gets of a template that a staged rollout moves.

use std::collections::BTreeSet;

use fleetwake_events::{Context, Decision, Fleet, Precondition, Target, View, Write, rollout_part::Detail};
use fleetwake_interpreter::lifecycle::runs_to_completion;
use fleetwake_json::Value;
use fleetwake_schemas::{
    Condition, ReasonCode, Time, Work,
    json::{self, Untyped},
    keys::{annotation, label},
    kind,
    rollout::{self, ClusterProgress, RolloutStatus, STAGED, StagedRollout, is_configuration},
    validation,
};
use serde::Deserialize;

use crate::{
    data::may_be_withdrawn,
    draft::Draft,
    failure::{Failure, Failures},
    revision::{self, LAST_APPLIED, Revisions},
    rollout::following::configured_clusters,
    work,
};

/// How often to look whether the app has left a cluster in which a deleted ConfigMap or Secret stays.
const SPARED_SECONDS: i64 = 60;

/// A key's rollout and its revisions, as the hub has them now.
pub struct Staging {
    name: String,
    rollout: Found,
    revisions: Revisions,
    /// The admitted clusters whose configuration is in place, though the status does not say so yet.
    configured: BTreeSet<String>,
}

enum Found {
    Missing,
    Invalid,
    Valid(Box<StagedRollout>),
}

/// How to render one cluster's Work. The default is as without a rollout.
#[derive(Default)]
pub struct Turn<'a> {
    /// The template of the cluster's revision, if it differs from the hub's.
    pub older: Option<Value>,
    /// The override policies of that revision.
    pub overrides: Option<&'a Fleet>,
    /// Whether the cluster keeps the manifest that it runs.
    pub holds: bool,
    rollout: Option<&'a str>,
    changed_in: Option<i64>,
    added_after: Option<i64>,
}

impl Staging {
    /// `Some(None)` if no rollout moves the key, and `None` until it is read.
    ///
    /// The rollout is read live, so that a log that lags cannot send a cluster to a revision that it has left.
    pub fn of(decision: &mut Decision, view: &View, ctx: &Context) -> Option<Option<Self>> {
        let of_template = view.template.as_ref().and_then(rollout::named_by);
        let of_works = || view.works.iter().find_map(|work| work.metadata.label(label::ROLLOUT));
        let name = of_template.or_else(of_works).or_else(|| ctx.fleet.rollout_name(&view.key, None));
        let Some(name) = name.filter(|_| !ctx.settings.skips_stages) else { return Some(None) };
        let live = decision.read(view, Target::hub(kind::STAGED_ROLLOUT, &view.key.namespace, name)).known()?;
        let mut configured = BTreeSet::new();
        let (rollout, revisions) = match live.filter(|it| !it.is_terminating()).map(StagedRollout::deserialize) {
            None => (Found::Missing, Revisions::new()),
            Some(Ok(rollout)) if validation::rollout_problems(&rollout.spec).is_empty() => {
                // The log skips a state that is gone before the watcher sees it, and so may never report its end.
                let logged = ctx.fleet.rollout(&view.key.namespace, name);
                if logged.is_none_or(|logged| assignments(&logged.status) != assignments(&rollout.status)) {
                    decision.requeue_by(Time(ctx.now).plus_seconds(2));
                }
                let revisions = revision::read(decision, view, name, rollout.status.in_use())?;
                configured = configured_clusters(decision, view, ctx, (&rollout, &revisions))?;
                (Found::Valid(Box::new(rollout)), revisions)
            }
            Some(_) => (Found::Invalid, Revisions::new()),
        };
        Some(Some(Self { name: name.to_owned(), rollout, revisions, configured }))
    }

    /// The revision that a cluster gets of the key. A Work that has followed its configuration does not turn back.
    fn number(&self, status: &RolloutStatus, view: &View, cluster: &str) -> i64 {
        let has_followed = |it: &&ClusterProgress| {
            let stored = self.revisions.get(&it.revision).and_then(|revision| revision.spec.object(&view.key));
            let rendered = view.work_in(cluster).and_then(|work| work.metadata.parsed::<i64>(annotation::REVISION));
            self.configured.contains(cluster) || stored.is_some_and(|stored| rendered == Some(stored.changed_in))
        };
        let followed = status.cluster(cluster).filter(has_followed);
        followed.map_or_else(|| status.assigned(cluster, is_configuration(&view.key)), |it| it.revision)
    }

    /// How to render a cluster's Work; `None` if it is to have none.
    pub fn turn(
        &self,
        (decision, failures): (&mut Decision, &mut Failures),
        (view, ctx): (&View, &Context),
        template: &Value,
        cluster: &str,
    ) -> Option<Turn<'_>> {
        let (name, old) = (self.name.as_str(), view.work_in(cluster));
        let is_labelled = rollout::named_by(template).is_some();
        let hold = || old.map(|_| Turn { holds: true, rollout: Some(name), ..Turn::default() });
        let mut freeze = |why: &str| {
            let message = format!("the StagedRollout {name} {why}, so edits are held back");
            failures.add(decision, cluster, Failure::new(ReasonCode::RolloutUnavailable, message));
            hold()
        };
        let status = match &self.rollout {
            Found::Missing if !is_labelled => return Some(Turn::default()),
            Found::Missing => return freeze("does not exist"),
            Found::Invalid => return freeze("is invalid"),
            Found::Valid(rollout) => &rollout.status,
        };
        let number = self.number(status, view, cluster);
        let revision = self.revisions.get(&number);
        if number > 0 && revision.is_none() {
            return freeze(&format!("has lost its revision {number}"));
        }
        if ctx.explain {
            let is_newest = number > 0 && number == status.revision && status.collecting.is_none();
            let code = if is_newest { ReasonCode::OnRevision } else { ReasonCode::AwaitingStage };
            let gets = if number > 0 { format!("gets revision {number}") } else { "keeps what it runs".into() };
            decision.note_on(cluster, code, format!("it {gets}; StagedRollout {name}: {}", status.message()));
        }
        let stored = revision.and_then(|revision| Some((revision, revision.spec.object(&view.key)?)));
        let Some((revision, stored)) = stored else {
            if !is_labelled && (number > 0 || status.stable_revision == 0) {
                return Some(Turn::default());
            }
            // Until the cluster's workloads are back, pods of the failed revision may use the object.
            let is_back = number > 0 && status.cluster(cluster).is_none();
            if let Some(old) = old.filter(|old| is_back && is_added_after(old, template, number)) {
                withdraw(decision, old);
                return None;
            }
            return hold();
        };
        let is_current = revision::content(&stored.template, ctx.fleet) == revision::content(template, ctx.fleet);
        // A Job that was created again under its name must not repeat the run that the older revision holds.
        if !is_current && runs_to_completion(template) && stored.template.meta("uid") != template.meta("uid") {
            return hold();
        }
        let older = (!is_current).then(|| {
            let mut older = revision::brought_up_to_date(&stored.template, template, ctx.fleet);
            let earlier = stored.template.generation().min(template.generation() - 1);
            // The Work may have been rendered from the hub's template after a scale, and that is no reason to write.
            let unchanged = old.filter(|old| old.metadata.parsed(annotation::REVISION) == Some(stored.changed_in));
            let generation = unchanged.and_then(Work::template_generation).unwrap_or(earlier);
            json::set(&mut older, &["metadata", "generation"], generation);
            if let Some(applied) = unchanged.and_then(|old| old.manifest()?.annotation(LAST_APPLIED)) {
                json::annotate(&mut older, LAST_APPLIED, applied);
            }
            older
        });
        let stable = self.revisions.get(&status.stable_revision);
        let is_new = old.is_none() && stable.is_some_and(|stable| stable.spec.object(&view.key).is_none());
        Some(Turn {
            older,
            added_after: is_new.then_some(status.stable_revision),
            ..Turn::at(name, stored.changed_in, &revision.overrides)
        })
    }

    fn holds_deleted(&self, view: &View, ctx: &Context, cluster: &str) -> bool {
        let status = match &self.rollout {
            Found::Missing => return false,
            Found::Invalid => return true,
            Found::Valid(rollout) => &rollout.status,
        };
        let holds = |number| self.revisions.get(&number).is_none_or(|it| it.spec.object(&view.key).is_some());
        let (mut has_users, mut is_placed) = (false, false);
        for part in ctx.fleet.parts.of(&view.key.namespace, &self.name) {
            if let Detail::Binding(binding) = &part.detail {
                has_users |= !is_configuration(&part.key);
                is_placed |= binding.shares.contains_key(cluster) || binding.draining.contains(cluster);
            }
        }
        (is_placed || !has_users) && [true, false].into_iter().any(|first| holds(status.assigned(cluster, first)))
    }
}

impl<'a> Turn<'a> {
    /// The turn of an object as a revision holds it.
    pub fn at(rollout: &'a str, changed_in: i64, overrides: &'a Fleet) -> Self {
        Self { overrides: Some(overrides), rollout: Some(rollout), changed_in: Some(changed_in), ..Self::default() }
    }

    /// Says on the Work which revision its manifest is from. One that `is_held` still has the old Work's.
    pub fn mark(&self, draft: &mut Draft, old: Option<&Work>, is_held: bool, ctx: &Context) {
        let stored = |key| old.and_then(|old| old.metadata.annotation(key)).map(str::to_owned);
        // A plan leaves the marks as they are, so that it shows no change where the manifests have none.
        let planned = old.and_then(|old| old.metadata.label(label::ROLLOUT)).filter(|_| ctx.settings.skips_stages);
        let Some(rollout) = self.rollout.or(planned) else { return };
        draft.meta.labels.insert(label::ROLLOUT.to_owned(), rollout.to_owned());
        let changed_in = self.changed_in.filter(|_| !is_held).map(|number| number.to_string());
        draft.meta.annotate(annotation::REVISION, changed_in.or_else(|| stored(annotation::REVISION)));
        let added_after = self.added_after.map(|number| number.to_string());
        draft.meta.annotate(annotation::ADDED_AFTER, added_after.or_else(|| stored(annotation::ADDED_AFTER)));
        for record in [annotation::APPLIED_OVERRIDES, annotation::APPLIED_CLUSTER_OVERRIDES] {
            if is_held {
                draft.meta.annotate(record, stored(record));
            }
        }
    }
}

/// All of a rollout's status that its keys are rendered by.
pub fn assignments(status: &RolloutStatus) -> impl PartialEq {
    let clusters = status.clusters.iter();
    let clusters = clusters.map(|it| (it.name.as_str(), it.revision, it.workload_revision, status.is_following(it)));
    (status.stable_revision, clusters.collect::<Vec<_>>())
}

/// The condition that says that the template's label has no effect, if so.
pub fn beyond_reach(decision: &mut Decision, ctx: &Context, template: &Value) -> Option<Condition> {
    let message = "no rollout moves an object without a namespace, so its edits reach every cluster at once";
    let is_beyond_reach = rollout::is_beyond_reach(template);
    if is_beyond_reach && ctx.explain {
        decision.note(ReasonCode::ClusterScoped, message);
    }
    is_beyond_reach.then(|| Condition::new(STAGED, false, ReasonCode::ClusterScoped, message))
}

/// Whether the Work of a deleted ConfigMap or Secret stays, because its cluster's revision holds it or may do so.
pub fn spares(decision: &mut Decision, view: &View, ctx: &Context, work: &Work) -> bool {
    if !is_configuration(&view.key) {
        return false;
    }
    let Some(staging) = Staging::of(decision, view, ctx) else { return true };
    let is_held = staging.is_some_and(|staging| staging.holds_deleted(view, ctx, work.cluster()));
    if is_held {
        decision.note_on(work.cluster(), ReasonCode::AwaitingStage, "the cluster's revision holds the deleted object");
        decision.requeue_by(Time(ctx.now).plus_seconds(SPARED_SECONDS));
    }
    is_held
}

/// Whether only a revision after this one has brought the object, and taking it away again loses nothing.
fn is_added_after(work: &Work, template: &Value, number: i64) -> bool {
    work.metadata.parsed::<i64>(annotation::ADDED_AFTER).is_some_and(|stable| number <= stable)
        && work.manifest().into_iter().chain([template]).all(may_be_withdrawn)
        && !work.spec.suspend_dispatching
}

/// The binding still names the cluster, so the executor has to be told that the copy goes with its Work.
fn withdraw(decision: &mut Decision, old: &Work) {
    let (mut marked, why) = (old.clone(), "the cluster has returned to a revision that lacks the object");
    marked.metadata.annotate(annotation::WITHDRAWN, Some("true"));
    match Write::update(old, &marked, Precondition::Version, why) {
        _ if old.metadata.is_terminating() => {}
        Some(write) => decision.write(write),
        None => work::delete(decision, old, why),
    }
}
