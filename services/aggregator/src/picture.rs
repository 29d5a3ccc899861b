//! Where a binding's copies stand: what each Work says, and whether that is still about the template as it is now.

use std::collections::BTreeMap;

use fleetwake_events::{Fleet, View};
use fleetwake_interpreter::{Contribution, Interpreter, Rollup, has_failed};
use fleetwake_schemas::{
    Binding, Work,
    binding::{ClusterReport, Health},
    condition::{self, Truth},
    json::Untyped,
    keys::annotation,
};
use jiff::Timestamp;
use serde_json::Value;

/// One binding, and a copy for each cluster that it wants.
pub(crate) struct Picture<'a> {
    pub binding: &'a Binding,
    pub template: Option<&'a Value>,
    /// By cluster name.
    pub copies: Vec<CopyState<'a>>,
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
    pub(crate) fn of(view: &'a View, binding: &'a Binding, fleet: &Fleet) -> Self {
        let (interpreter, spec) = (Interpreter::new(fleet), &binding.spec);
        let template = view.template.as_ref().filter(|template| !template.is_terminating());
        let count = template.map_or(Ok(None), |it| interpreter.replicas(it)).map(|found| found.map(|it| it.count));
        let has_replicas = spec.replicas > 0 || matches!(count, Ok(Some(_)));

        // Later entries win: a cluster that is both draining and wanted again follows the template.
        let draining = spec.draining().map(|task| (task.from_cluster.as_str(), (true, None)));
        let needed = spec.targets().into_iter().map(|target| (target.name.as_str(), (false, None)));
        let scheduled = spec.clusters.iter().map(|it| (it.name.as_str(), (false, has_replicas.then_some(it.replicas))));
        let wanted: BTreeMap<_, _> = draining.chain(needed).chain(scheduled).collect();
        let living = view.works.iter().rev().filter(|work| !work.metadata.is_terminating() && !work.is_stand_in());
        let works: BTreeMap<_, _> = living.map(|work| (work.cluster(), work)).collect();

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
        let unplaced = count.map_or_else(|error| Some(error.to_string()), |count| unplaced(binding, count));
        Self { binding, template, copies: wanted.into_iter().map(copy).collect(), unplaced }
    }

    /// Whether there is anything to say yet. A new binding gets no status until a member has answered.
    pub(crate) fn has_begun(&self) -> bool {
        let status = &self.binding.status;
        !status.aggregated_status.is_empty()
            || condition::find(&status.conditions, condition::FULLY_APPLIED).is_some()
            || self.copies.iter().any(CopyState::is_reported)
    }

    /// Whether the scheduler has divided zero replicas, so that no member is ever going to answer.
    pub(crate) fn needs_no_copy(&self) -> bool {
        let (status, generation) = (&self.binding.status, self.binding.metadata.generation);
        self.copies.is_empty()
            && self.unplaced.is_none()
            && status.scheduler_observed_generation == generation
            && condition::is_true(&status.conditions, condition::SCHEDULED)
    }

    /// Whether every cluster of the placement runs the template as it is now, and is healthy.
    pub(crate) fn is_settled(&self) -> bool {
        self.unplaced.is_none() && self.staying().all(CopyState::is_done)
    }

    /// Whether a failure is not on the binding yet. One that is there already is no reason to hurry other news.
    pub(crate) fn has_bad_news(&self) -> bool {
        let stored = &self.binding.status.aggregated_status;
        self.copies.iter().any(|copy| copy.has_failed() && !stored.contains(&copy.report))
    }

    pub(crate) fn staying(&self) -> impl Iterator<Item = &CopyState<'a>> {
        self.copies.iter().filter(|copy| !copy.is_draining)
    }

    /// What the template's status is made from. A draining copy counts only until its replacement works.
    pub(crate) fn rollup(&self, template: &'a Value, now: Timestamp) -> Rollup<'a> {
        let is_replaced = self.is_settled() && self.staying().next().is_some();
        let counted = self.copies.iter().filter(|copy| !copy.is_draining || (!is_replaced && copy.work.is_some()));
        let copies = counted.map(CopyState::contribution).collect();
        Rollup { template, copies, is_placed: self.unplaced.is_none(), now }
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
            replicas: rendered.or(self.share),
            is_current: self.is_current(),
            is_lost: self.is_lost,
            is_leaving: self.is_draining,
        }
    }
}

/// A cluster's entry on the binding. Its last status stays when its health is in doubt, since failover may need it.
fn report(cluster: &str, work: Option<&Work>, is_trusted: bool) -> ClusterReport {
    let mut report =
        ClusterReport { cluster_name: cluster.to_owned(), health: Some(Health::Unknown), ..ClusterReport::default() };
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
    let recorded = work.metadata.annotation(annotation::SHARE).and_then(|share| share.parse().ok());
    recorded.or_else(|| Some(interpreter.replicas(work.manifest().filter(|_| may_guess)?).ok()??.count))
}

fn is_rendered_from(work: &Work, template: &Value) -> bool {
    let source = |key| work.manifest().and_then(|manifest| manifest.annotation(key));
    let generation = source(annotation::TEMPLATE_GENERATION).and_then(|it| it.parse::<i64>().ok());
    source(annotation::TEMPLATE_UID).is_none_or(|uid| uid == template.meta("uid"))
        && generation.is_none_or(|generation| generation >= template.generation())
}

/// What the detector or the scheduler has yet to do for a template with `count` replicas.
fn unplaced(binding: &Binding, count: Option<i32>) -> Option<String> {
    let spec = &binding.spec;
    if count != Some(0) && spec.targets().is_empty() {
        return Some("no cluster has been chosen".to_owned());
    }
    // An object that goes only where its dependents go is not scheduled.
    let (count, placement) = count.zip(spec.placement.as_ref())?;
    if spec.replicas != count {
        return Some(format!("the binding asks for {} replicas, and the template for {count}", spec.replicas));
    }
    let mut shares = spec.clusters.iter().map(|target| i64::from(target.replicas));
    let wanted = i64::from(count);
    let is_placed = if placement.is_divided() { shares.sum::<i64>() == wanted } else { shares.all(|it| it == wanted) };
    (!is_placed).then(|| format!("the scheduler has not placed {count} replicas"))
}
