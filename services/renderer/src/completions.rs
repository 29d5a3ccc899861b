//! Dividing a Job's completions. Those that a cluster has been given stay its own.

use fleetwake_events::View;
use fleetwake_json::Value;
use fleetwake_schemas::{Work, binding::BindingSpec, json::Untyped};

use crate::{
    runs,
    shares::{self, Shares},
};

/// The completions of each cluster that does not get the template's.
pub fn divide<'a>(view: &'a View, spec: &'a BindingSpec, template: &Value) -> Shares<'a> {
    let Some(total) = of(template).filter(|_| view.key.kind == "Job") else { return Shares::new() };
    let targets: Shares = spec.targets().into_iter().map(|to| (to.name.as_str(), to.replicas.into())).collect();
    let is_of_this_run =
        |work: &Work| !work.metadata.is_terminating() || work.template_uid() == Some(template.meta("uid"));
    let counts =
        |work: &&Work| is_of_this_run(work) && (targets.contains_key(work.cluster()) || runs::has_finished(work));
    let held = view.works.iter().filter(counts).filter_map(|work| Some((work.cluster(), of(work.manifest()?)?)));
    let mut given: Shares = held.collect();

    // Only an Indexed Job's completions can be edited, and only together with its parallelism.
    let is_elastic = template["spec"]["completionMode"] == "Indexed" && template["spec"]["parallelism"] == total;
    if !spec.is_divided() {
        given.retain(|_, share| *share < total && !is_elastic);
        return given;
    }
    let is_whole = targets.keys().all(|cluster| given.contains_key(cluster));
    if is_elastic && is_whole && given.values().sum::<i64>() != total {
        given.clear();
    }
    let rest = (total - given.values().sum::<i64>()).max(0);
    let mut newcomers: Shares = targets.into_iter().filter(|(cluster, _)| !given.contains_key(cluster)).collect();
    // A Job at parallelism 0 is paused, and its completions must not get lost meanwhile.
    if newcomers.values().all(|replicas| *replicas == 0) {
        newcomers.values_mut().for_each(|weight| *weight = 1);
    }
    given.extend(shares::divide(&view.key, rest, &newcomers));
    given
}

fn of(job: &Value) -> Option<i64> {
    shares::count(&job["spec"]["completions"])
}
