//! Why a cluster's Work does not follow the template, and the condition that says so.

use fleetwake_events::{Alert, Context, Decision, Guard, Pace, Refusal, Target, View, Write};
use fleetwake_schemas::{
    Binding, Condition,
    condition::{self, RENDERED},
};

/// One cluster's trouble. It never quotes an object's content or an override's value.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub code: &'static str,
    pub message: String,
    /// Whether it will probably pass by itself.
    is_transient: bool,
}

impl Failure {
    /// Trouble that lasts until someone acts.
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), is_transient: false }
    }

    /// The hub's "no" to a Work. A new cluster's execution namespace is missing for a moment.
    pub fn refused(refusal: &Refusal) -> Self {
        let message = format!("the hub refused the Work: {}", refusal.message);
        Self { code: "WorkRefused", message, is_transient: matches!(refusal.code, 404 | 409 | 429 | 500..) }
    }
}

/// The failures of one step, each with its cluster.
#[derive(Default)]
pub struct Failures(Vec<(String, Failure)>);

impl Failures {
    /// Records a failure, also among the decision's reasons.
    pub fn add(&mut self, decision: &mut Decision, cluster: &str, failure: Failure) {
        decision.note_on(cluster, failure.code, &failure.message);
        // Nobody knows what an unreadable policy selects, so its cure wakes those who wait.
        decision.waiting = true;
        self.0.push((cluster.to_owned(), failure));
    }

    /// Sets or removes the binding's `Rendered` condition.
    ///
    /// Only the last step knows every outcome. An earlier one would call a write cured that is about to be refused again.
    pub fn report(&self, decision: &mut Decision, view: &View, binding: &Binding, ctx: &Context) {
        let old = condition::find(&binding.status.conditions, RENDERED);
        let is_last_step =
            decision.reads.is_empty() && decision.writes.iter().all(|write| view.refusals.contains_key(&write.target));
        if !is_last_step || (old.is_none() && self.0.is_empty()) {
            return;
        }
        let mut reported = binding.clone();
        let Some((_, first)) = self.0.first() else {
            condition::clear(&mut reported.status.conditions, RENDERED);
            return decision.write(Write::update_status(binding, &reported, Guard::Version, "rendering works again"));
        };
        let new = Condition::new(RENDERED, false, first.code, self.summary());
        if old.is_none_or(|old| old.reason != new.reason) {
            let meta = &binding.metadata;
            let about = Target::hub(binding.scope().kind, &meta.namespace, &meta.name);
            if !view.refusals.contains_key(&about) {
                let (reason, message) = (new.reason.clone(), new.message.clone());
                decision.alerts.push(Alert { about, uid: meta.uid.clone(), reason, message });
            }
        }
        condition::set(&mut reported.status.conditions, new.at_generation(binding.metadata.generation), ctx.now);
        let pace = if self.0.iter().all(|(_, failure)| failure.is_transient) { Pace::Soon } else { Pace::Now };
        let write = Write::update_status(binding, &reported, Guard::Version, "say why rendering failed");
        decision.write(write.map(|write| write.paced(pace)));
    }

    /// Each message once, after the clusters that it is about.
    fn summary(&self) -> String {
        let mut groups: Vec<(Vec<&str>, &str)> = Vec::new();
        for (cluster, failure) in &self.0 {
            match groups.iter_mut().find(|(_, message)| *message == failure.message) {
                Some((clusters, _)) => clusters.push(cluster),
                None => groups.push((vec![cluster], &failure.message)),
            }
        }
        groups
            .iter()
            .map(|(clusters, message)| format!("{}: {message}", clusters.join(", ")))
            .collect::<Vec<_>>()
            .join("; ")
    }
}
