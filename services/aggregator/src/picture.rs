//! Where a binding's copies stand: what each Work says, and whether that is still about the template as it is now.

use std::collections::{BTreeMap, BTreeSet};

use fleetwake_events::{Context, Fleet, View, settings::DuplicatedStatus};
use fleetwake_interpreter::{
    Contribution, Counting, Interpreter, Rollup, has_failed,
    lifecycle::{has_finished, runs_to_completion},
};
use fleetwake_json::Value;
use fleetwake_schemas::{
    Binding, Work,
    binding::{ClusterReport, Health},
    condition::{self, Truth},
    json::Untyped,
    protocol::Scheduled,
    run::{Ending, Finished},
};

use crate::{abridging, run};

/// One binding, and a copy for each cluster that it wants.
pub(crate) struct Picture<'a> {
    pub binding: &'a Binding,
    pub template: Option<&'a Value>,
    /// By cluster name.
    pub copies: Vec<CopyState<'a>>,
    /// The clusters that it no longer wants, and whose copy is still being removed.
    pub leaving: BTreeSet<&'a str>,
    /// For a Job or a run-once Pod: the clusters in which it has finished.
    pub finished: Option<Finished>,
    /// Why the binding's clusters are not yet the whole placement of the template.
    pub unplaced: Option<String>,
}

/// One cluster that should hold a copy.
pub(crate) struct CopyState<'a> {
    pub work: Option<&'a Work>,
    pub report: ClusterReport,
    /// Its share of a workload's replicas.
    pub share: Option<i32>,
    pub is_lost: bool,
    /// Whether its Work is frozen until a replacement works.
    pub is_draining: bool,
    /// Whether it has a Work that was rendered for its share.
    pub has_share: bool,
    /// Whether it has a Work that was rendered from the template as it is now.
    pub has_template: bool,
}

impl<'a> Picture<'a> {
    /// `counted` is the template in the API version that its replicas are read from.
    pub(crate) fn of(view: &'a View, binding: &'a Binding, counted: Option<&Value>, fleet: &Fleet) -> Self {
        let (interpreter, spec) = (Interpreter::new(fleet), &binding.spec);
        let template = view.template.as_ref().filter(|template| !template.is_terminating());
        let counted = counted.filter(|it| !interpreter.is_spared(binding, it));
        let count = counted.map_or(Ok(None), |it| interpreter.replicas(it)).map(|found| found.map(|it| it.count));
        let has_replicas = spec.replicas > 0 || matches!(count, Ok(Some(_)));

        // Later entries win: a cluster that is both draining and wanted again follows the template.
        let draining = spec.draining().map(|task| (task.from_cluster.as_str(), (true, None)));
        let needed = spec.targets().into_iter().map(|target| (target.name.as_str(), (false, None)));
        let scheduled =
            spec.clusters.iter().map(|it| (it.name.as_str(), (false, has_replicas.then(|| spec.running_share(it)))));
        let wanted: BTreeMap<_, _> = draining.chain(needed).chain(scheduled).collect();
        let is_living = |work: &&Work| !work.metadata.is_terminating() && !work.is_placeholder() && !work.is_kept();
        let living = view.works.iter().rev().filter(is_living);
        let works: BTreeMap<_, _> = living.map(|work| (work.cluster(), work)).collect();

        let left = view.works.iter().filter(|work| !wanted.contains_key(work.cluster()) && may_have_pods(work));
        let leaving = left.map(Work::cluster).collect();

        let is_evicting = !spec.graceful_eviction_tasks.is_empty();
        let copy = |(cluster, (is_draining, share)): (&str, (bool, Option<i32>))| {
            let work = works.get(cluster).copied();
            let is_lost = fleet.clusters.get(cluster).is_some_and(|cluster| cluster.is_lost());
            let has_share = work.is_some_and(|work| {
                share.is_none_or(|share| rendered_share(work, interpreter, is_evicting).is_none_or(|it| it == share))
            });
            let has_template = work.is_some_and(|work| template.is_none_or(|it| is_rendered_from(work, it)));
            let report = report(cluster, work, has_share && !is_lost);
            CopyState { work, report, share, is_lost, is_draining, has_share, has_template }
        };
        let copies = wanted.into_iter().map(copy).collect();
        let finished = template.filter(|it| runs_to_completion(it)).map(|it| run::finished(binding, it, &view.works));
        let mut picture = Self { binding, template, copies, leaving, finished, unplaced: None };
        picture.unplaced = count.map_or_else(|error| Some(error.to_string()), |count| picture.awaited(count, fleet));
        picture
    }

    /// What the detector or the scheduler has yet to do for a template with `count` replicas.
    fn awaited(&self, count: Option<i32>, fleet: &Fleet) -> Option<String> {
        let spec = &self.binding.spec;
        if count != Some(0) && spec.targets().is_empty() && self.ended_in_deleted_clusters(fleet).next().is_none() {
            return Some("no cluster has been chosen".to_owned());
        }
        // An object that goes only where its dependents go is not scheduled.
        let (count, placement) = count.zip(spec.placement.as_ref())?;
        if spec.replicas != count {
            return Some(format!("the binding asks for {} replicas, and the template for {count}", spec.replicas));
        }
        // A run's shares stop following the template, as each finished copy keeps its own.
        if self.finished.is_some() {
            let total = self.template?["spec"]["completions"].as_i64().filter(|_| placement.is_divided())?;
            let of_copy = |copy: &CopyState| {
                self.ending(copy).and_then(|it| it.completions).or(copy.work.and_then(run::completions))
            };
            let of_deleted = self.ended_in_deleted_clusters(fleet).filter_map(|(_, ending)| ending.completions);
            let given = self.staying().filter_map(of_copy).chain(of_deleted).fold(0, i64::saturating_add);
            return (given < total).then(|| format!("only {given} of its {total} completions have a cluster"));
        }
        (!spec.shares_fit()).then(|| format!("the scheduler has not placed {count} replicas"))
    }

    fn ending(&self, copy: &CopyState) -> Option<Ending> {
        self.finished.as_ref()?.clusters.get(&copy.report.cluster_name).copied()
    }

    fn ended_in_deleted_clusters(&self, fleet: &Fleet) -> impl Iterator<Item = (&String, &Ending)> {
        let ended = self.finished.iter().flat_map(|finished| &finished.clusters);
        ended.filter(|(name, _)| fleet.is_gone(name) && self.copies.iter().all(|it| it.report.cluster_name != **name))
    }

    /// Whether there is anything to say yet. A new binding gets no status until a member has answered.
    pub(crate) fn has_begun(&self) -> bool {
        let status = &self.binding.status;
        !status.aggregated_status.is_empty()
            || condition::find(&status.conditions, condition::FULLY_APPLIED).is_some()
            || self.copies.iter().any(CopyState::is_reported)
            || !self.binding.spec.graceful_eviction_tasks.is_empty()
            || self.finished.as_ref().is_some_and(|finished| !finished.clusters.is_empty())
    }

    /// Whether the scheduler has divided zero replicas, so that no member is ever going to answer.
    pub(crate) fn needs_no_copy(&self) -> bool {
        self.copies.is_empty() && self.unplaced.is_none() && self.binding.scheduled() == Scheduled::Current
    }

    /// Whether every cluster of the placement runs the template as it is now, and is healthy.
    pub(crate) fn is_settled(&self) -> bool {
        self.unplaced.is_none() && self.staying().all(CopyState::is_done)
    }

    /// Whether a copy has a failure that the binding does not show yet. One that it shows makes no write urgent.
    pub(crate) fn has_new_failure(&self) -> bool {
        let stored = &self.binding.status.aggregated_status;
        if !self.copies.iter().any(CopyState::has_failed) {
            return false;
        }
        let (reports, _) = self.reports();
        let is_new = |cluster: &String| reports.iter().any(|it| it.cluster_name == *cluster && !stored.contains(it));
        self.copies.iter().any(|copy| copy.has_failed() && is_new(&copy.report.cluster_name))
    }

    /// Whether the binding shows the same copies, all healthy and of the same size, and none has said otherwise since.
    pub(crate) fn is_as_well_as_shown(&self) -> bool {
        let shown = &self.binding.status.aggregated_status;
        let size = |report: &ClusterReport| report.status.as_ref().and_then(|status| status["replicas"].as_i64());
        let is_as_well = |(shown, copy): (&ClusterReport, &CopyState)| {
            (&shown.cluster_name, shown.health, size(shown))
                == (&copy.report.cluster_name, Some(Health::Healthy), size(&copy.report))
                && copy.has_share
                && !copy.has_failed()
                && (copy.report.health == Some(Health::Healthy) || !copy.is_reported())
        };
        self.binding.spec.graceful_eviction_tasks.is_empty()
            && self.finished.is_none()
            && self.unplaced.is_none()
            && self.leaving.is_empty()
            && shown.len() == self.copies.len()
            && shown.iter().zip(&self.copies).all(is_as_well)
    }

    /// The binding's entries for the copies that have a Work, and whether they had to be cut to fit.
    pub(crate) fn reports(&self) -> (Vec<ClusterReport>, bool) {
        let mut reports: Vec<_> =
            self.copies.iter().filter(|it| it.work.is_some()).map(|it| it.report.clone()).collect();
        let is_abridged = abridging::abridge(&mut reports);
        (reports, is_abridged)
    }

    pub(crate) fn staying(&self) -> impl Iterator<Item = &CopyState<'a>> {
        self.copies.iter().filter(|copy| !copy.is_draining)
    }

    /// What the template's status is made from. A draining copy counts only until its replacement works.
    pub(crate) fn rollup(&self, template: &'a Value, ctx: &Context) -> Rollup<'a> {
        let is_replaced = self.is_settled() && self.staying().next().is_some();
        let counted = self.copies.iter().filter(|copy| !copy.is_draining || (!is_replaced && copy.work.is_some()));
        let remembered =
            self.ended_in_deleted_clusters(ctx.fleet).filter(|_| !run::is_custom(template)).map(|(cluster, ending)| {
                Contribution::from(ClusterReport { status: Some(run::status(*ending, template)), ..unknown(cluster) })
            });
        let copies = counted.map(|copy| self.contribution(copy, template)).chain(remembered).collect();
        let counting = match ctx.settings.duplicated_status {
            DuplicatedStatus::Sum => Counting::Sum,
            DuplicatedStatus::Weakest if self.binding.spec.is_divided() => Counting::Shares,
            DuplicatedStatus::Weakest => Counting::Weakest,
        };
        Rollup { template, copies, is_placed: self.unplaced.is_none(), counting, now: ctx.now }
    }

    fn contribution(&self, copy: &CopyState, template: &Value) -> Contribution {
        let mut part = copy.contribution();
        if self.finished.is_none() {
            return part;
        }
        if copy.work.is_some_and(|work| !work.may_be_from(template)) {
            part.report.status = None;
        }
        if let Some(ending) = self.ending(copy) {
            part.is_current = true;
            if !part.report.status.as_ref().is_some_and(has_finished) && !run::is_custom(template) {
                part.report.status = Some(run::status(ending, template));
            }
        }
        // A copy that is paused with completions left is waited for.
        if copy.work.and_then(run::completions).is_some_and(|completions| completions > 0) {
            part.replicas = part.replicas.filter(|replicas| *replicas > 0);
        }
        part
    }
}

impl CopyState<'_> {
    pub(crate) fn is_reported(&self) -> bool {
        self.work.is_some_and(Work::is_reported)
    }

    /// Whether the member has refused the Work as it is now.
    pub(crate) fn is_refused(&self) -> bool {
        self.is_reported() && !self.report.applied
    }

    pub(crate) fn is_done(&self) -> bool {
        self.is_current() && self.report.health == Some(Health::Healthy)
    }

    fn is_current(&self) -> bool {
        self.has_template && self.has_share && self.is_reported() && !self.is_refused()
    }

    fn has_failed(&self) -> bool {
        let has_given_up = self.is_current() && self.report.status.as_ref().is_some_and(has_failed);
        (self.is_lost && self.work.is_some()) || self.is_refused() || has_given_up
    }

    fn contribution(&self) -> Contribution {
        // An override may have replaced the share.
        let manifest = self.work.filter(|_| self.has_share).and_then(Work::manifest);
        let rendered = manifest.and_then(|it| i32::try_from(it["spec"]["replicas"].as_i64()?).ok());
        Contribution {
            report: self.report.clone(),
            share: self.share,
            replicas: rendered.or(self.share),
            strategy: manifest.and_then(|it| it["spec"].get("strategy")).cloned(),
            is_current: self.is_current(),
            is_lost: self.is_lost,
            is_leaving: self.is_draining,
        }
    }
}

/// Whether a Work in a cluster that was left may still have pods. One that keeps data has none once it is scaled down.
fn may_have_pods(work: &Work) -> bool {
    let has_pods = || work.reported_status().is_some_and(|status| status["replicas"].as_i64().is_some_and(|n| n > 0));
    work.metadata.is_terminating()
        || !work.is_kept()
        || (!work.spec.suspend_dispatching && (!work.is_reported() || has_pods()))
}

/// The entry of a cluster of which nothing is known.
pub(crate) fn unknown(cluster: &str) -> ClusterReport {
    ClusterReport { cluster_name: cluster.to_owned(), health: Some(Health::Unknown), ..ClusterReport::default() }
}

/// A cluster's entry on the binding. Its last status stays when its health is in doubt, since failover may need it.
fn report(cluster: &str, work: Option<&Work>, is_trusted: bool) -> ClusterReport {
    let mut report = unknown(cluster);
    let Some(work) = work else { return report };
    let Some(applied) = condition::find(&work.status.conditions, condition::APPLIED) else { return report };
    report.applied = applied.status == Truth::True;
    if !report.applied {
        report.applied_message.clone_from(&applied.message);
    }
    if let Some(reflected) = work.status.manifest_statuses.iter().find(|it| it.identifier.ordinal == 0) {
        report.status.clone_from(&reflected.status);
        let is_current = is_trusted && report.applied && work.is_reported();
        report.health = reflected.health.filter(|_| is_current).or(report.health);
    }
    report
}

/// The share that a Work was rendered for.
///
/// A Work from Karmada does not say. Its manifest is a guess, as overrides change it, and only an eviction needs one.
fn rendered_share(work: &Work, interpreter: Interpreter, may_guess: bool) -> Option<i32> {
    work.share().or_else(|| Some(interpreter.replicas(work.manifest().filter(|_| may_guess)?).ok()??.count))
}

fn is_rendered_from(work: &Work, template: &Value) -> bool {
    work.may_be_from(template)
        && work.template_generation().is_none_or(|generation| generation >= template.generation())
}
