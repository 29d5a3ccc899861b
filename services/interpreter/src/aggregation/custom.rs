//! The status of a custom kind: that of its weakest copy, with the counts and conditions of all.

use fleetwake_json::{Text, Value};
use fleetwake_schemas::{
    ReasonCode,
    json::{self, Untyped},
    keys::RETAINED_REPLICAS,
};

use super::{Contribution, Counting, Rollup};
use crate::{
    conventions::{READINESS, UNOBSERVED, observed_generation},
    custom::Custom,
    lifecycle::{has_failed, has_finished},
    native::{number, reflection::TEMPLATE_GENERATION, text},
};

/// A number is a count of pods if its name is one of these, or ends like one of the next. A port is not added up.
const COUNTS: [&str; 9] =
    ["replicas", "ready", "desired", "active", "pending", "running", "succeeded", "failed", "terminating"];
const COUNT_ENDINGS: [&str; 7] = ["Replicas", "Pods", "Workers", "Scheduled", "Ready", "Available", "Unavailable"];
/// The endings of the conditions that hold for the template only if they hold for every copy.
const OF_ALL: [&str; 7] = ["Ready", "Available", "Healthy", "Synced", "Complete", "Completed", "Succeeded"];
/// The endings of those that hold for it if they hold for any copy.
const OF_ANY: [&str; 6] = ["Reconciling", "Stalled", "Degraded", "Failed", "Failure", "Error"];

pub(crate) fn status(rollup: &Rollup, kind: Custom) -> Option<Value> {
    let any_stays = rollup.staying().any(|copy| copy.status().is_object());
    let mut copies: Vec<_> = rollup.copies.iter().filter(|copy| !copy.is_leaving || !any_stays).collect();
    copies.sort_by_key(|copy| (!has_failed(copy.status()), copy.is_healthy(), has_finished(copy.status())));
    let weakest = copies.iter().map(|copy| copy.status()).find(|status| status.is_object());
    let mut status = weakest.filter(|_| kind.has_status())?.clone();
    // These were added on the way to the hub.
    if json::remove(&mut status, &[TEMPLATE_GENERATION]).is_some() {
        json::remove(&mut status, &["generation"]);
    }
    json::remove(&mut status, &[UNOBSERVED]);
    json::remove(&mut status, &[RETAINED_REPLICAS]);

    add_counts(&mut status, rollup, &copies, kind);
    let conditions = conditions(&copies, rollup);
    if !conditions.is_empty() {
        json::set(&mut status, &["conditions"], conditions);
    }
    let is_observed = rollup.all_staying(has_observed);
    // The template's run has not ended well while a copy has yet to say anything.
    if has_finished(&status) && !has_failed(&status) && !rollup.all_staying(|copy| has_finished(copy.status())) {
        return None;
    }
    date(&mut status, rollup.template, is_observed);
    kind.version.inspect(|version| version.fit_status(&mut status));
    Some(status)
}

/// Whether the member's controller has reported on the template as it is now.
fn has_observed(copy: &Contribution) -> bool {
    let status = copy.status();
    // Karmada's agent sends both generations, and leaves the comparison to the hub.
    let is_behind = status[TEMPLATE_GENERATION].is_number()
        && observed_generation(status).is_some_and(|seen| seen < number(&status["generation"]));
    copy.is_current && status.is_object() && status[UNOBSERVED].is_null() && !is_behind
}

fn add_counts(status: &mut Value, rollup: &Rollup, staying: &[&Contribution], kind: Custom) {
    let is_count = |name: &&Text| COUNTS.contains(&name.as_str()) || ends_in(name, &COUNT_ENDINGS);
    let names = rollup.copies.iter().filter_map(|copy| copy.status().as_object()).flat_map(|fields| fields.keys());
    let named = names.filter(is_count).filter(|name| *name != RETAINED_REPLICAS && *name != "minAvailable");
    let mut paths: Vec<_> = named.map(|name| vec![name.as_str()]).chain(kind.running_path()).collect();
    paths.sort();
    paths.dedup();
    // Tools compare the counts of a kind that has replicas with the template's own number.
    let shows_weakest = rollup.counting == Counting::Weakest && kind.has_replicas(rollup.template);
    for path in paths {
        let name = path.last().map(|name| name.to_lowercase()).unwrap_or_default();
        let is_bad = name.contains("unavailable") || name.contains("failed");
        let is_serving = !is_bad && (name.contains("ready") || name.contains("available"));
        let count = |copy: &Contribution| match json::at(copy.status(), &path).as_i64() {
            Some(_) if copy.is_lost && is_serving => Some(0),
            count => count.map(|count| count.clamp(0, i32::MAX.into())),
        };
        let Some(sum) = rollup.copies.iter().filter_map(count).reduce(|sum, count| sum + count) else { continue };
        let each = staying.iter().map(|copy| count(copy).unwrap_or(0));
        let shown = match (shows_weakest, is_bad) {
            (false, _) => Some(sum),
            (true, false) => each.min(),
            (true, true) => each.max(),
        };
        json::set(status, &path, shown.unwrap_or(0).min(i32::MAX.into()));
    }
}

/// For each type, the condition of the copy that is worst off. `copies` has the weakest first.
fn conditions(copies: &[&Contribution], rollup: &Rollup) -> Vec<Value> {
    let own = |copy: &Contribution| copy.status()["conditions"].items().to_vec();
    // One copy's list stays as it is, since some kinds keep a history there.
    let mut merged = copies.iter().find(|copy| copy.status().is_object()).map(|copy| own(copy)).unwrap_or_default();
    for condition in copies.iter().flat_map(|copy| own(copy)) {
        let r#type = text(&condition["type"]);
        let is_merged = ends_in(r#type, &OF_ALL) || ends_in(r#type, &OF_ANY);
        if is_merged && merged.iter().all(|known| known["type"] != r#type) {
            merged.push(condition);
        }
    }
    merged.retain_mut(|condition| {
        let r#type = text(&condition["type"]).to_owned();
        let is_of_all = ends_in(&r#type, &OF_ALL);
        if !is_of_all && !ends_in(&r#type, &OF_ANY) {
            return true;
        }
        let of = |copy: &Contribution| own(copy).into_iter().rfind(|it| it["type"] == r#type);
        let said = |truth: &str| copies.iter().find_map(|it| Some((it, of(it).filter(|it| it["status"] == truth)?)));
        if let Some((copy, worst)) = said(if is_of_all { "False" } else { "True" }).or_else(|| said("Unknown")) {
            *condition = worst;
            if let Some(message) = condition["message"].as_str().filter(|_| copies.len() > 1) {
                condition["message"] = format!("{}: {message}", copy.cluster()).into();
            }
            return true;
        }
        if !READINESS.contains(&r#type.as_str()) {
            return !is_of_all || copies.iter().all(|copy| of(copy).is_some());
        }
        let doubt = match copies.iter().find(|copy| copy.is_lost || !has_observed(copy) || of(copy).is_none()) {
            Some(copy) if copy.is_lost => format!("{} does not answer", copy.cluster()),
            Some(copy) => format!("{} has yet to report on the current spec", copy.cluster()),
            None if !rollup.is_placed => "it is not fully placed yet".to_owned(),
            None => return true,
        };
        json::set(condition, &["status"], "Unknown");
        json::set(condition, &["reason"], ReasonCode::CopiesNotReady.as_str());
        json::set(condition, &["message"], doubt);
        true
    });
    merged
}

/// Puts the template's generation wherever the status has a copy's, or an earlier one while a copy is behind.
fn date(status: &mut Value, template: &Value, is_observed: bool) {
    let (stored, generation) = (&template["status"], template.generation());
    let dated = stored["conditions"].items().iter().filter_map(observed_generation).min();
    let earlier = observed_generation(stored).or(dated).filter(|seen| *seen <= generation);
    let seen = if is_observed { generation } else { earlier.unwrap_or(generation - 1).max(0) };
    let set = |holder: &mut Value| match holder.get_mut("observedGeneration") {
        Some(field) if field.is_string() => *field = seen.to_string().into(),
        Some(field) => *field = seen.into(),
        None => {}
    };
    set(status);
    status.get_mut("conditions").and_then(Value::as_array_mut).into_iter().flatten().for_each(set);
}

fn ends_in(name: &str, endings: &[&str]) -> bool {
    endings.iter().any(|ending| name.ends_with(ending))
}
