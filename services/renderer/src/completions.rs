//! Dividing a Job's completions.

use std::collections::BTreeMap;

use fleetwake_events::View;
use fleetwake_schemas::{
    binding::BindingSpec,
    placement::Placement,
    webster::{Party, apportion},
};
use serde_json::Value;

/// Each cluster's completions, in proportion to its replicas. Empty unless this is a divided Job that has any.
pub fn divide<'a>(view: &View, spec: &'a BindingSpec, template: &Value) -> BTreeMap<&'a str, i64> {
    let is_divided_job =
        view.key.kind == "Job" && spec.replicas > 0 && spec.placement.as_ref().is_some_and(Placement::is_divided);
    let Some(total) = of(template).filter(|_| is_divided_job) else { return BTreeMap::new() };
    // A running Job's completions cannot change, so ties stay as they were broken.
    let held = |cluster| view.work_in(cluster).and_then(|work| of(work.manifest()?)).unwrap_or(0);
    let party = |name, weight| Party { name, weight, floor: 0, cap: total, held: held(name) };
    let parties: Vec<_> = spec.targets().into_iter().map(|to| party(&to.name, to.replicas.into())).collect();
    // Ties fall the same way as those between its replicas did.
    let descending = view.key.hash().0 >> 127 == 1;
    let seats = apportion(total, &parties, descending).unwrap_or_else(|| vec![0; parties.len()]);
    parties.iter().map(|party| party.name).zip(seats).collect()
}

fn of(job: &Value) -> Option<i64> {
    job["spec"]["completions"].as_i64().filter(|completions| (0..=i64::from(i32::MAX)).contains(completions))
}
