//! A live plan, for people: what would be claimed, moved, changed and deleted.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use fleetwake_interpreter::lifecycle;
use fleetwake_json::Value;
use fleetwake_schemas::{Work, kind};

use super::table::shares;
use crate::{
    live::{are_alike, diff::manifest_diff},
    outcome::{Outcome, key_title, policy_title},
    plan::{Baseline, Plan},
    text::{counted, printable},
};

/// Copies on members, by what would happen to them.
#[derive(Default)]
struct Tally {
    created: usize,
    changed: usize,
    deleted: usize,
    kept: usize,
    /// Of the deleted ones, those that are on their way out without the files too.
    pending: usize,
}

const PENDING: &str = "already pending";

/// What happens to one copy, and the lines of its diff.
type Effect = (String, Vec<String>);

pub fn write(plan: &Plan, baseline: &Baseline, out: &mut dyn io::Write) -> io::Result<()> {
    if baseline.edits.is_empty() {
        return writeln!(out, "No changes.");
    }
    writeln!(out, "On the hub:")?;
    for (target, verb) in &baseline.edits {
        writeln!(out, "  {verb} {}", printable(&target.to_string()))?;
    }
    let (mut tally, nothing) = (Tally::default(), Outcome::default());
    for key in plan.outcomes.keys().chain(baseline.outcomes.keys()).collect::<BTreeSet<_>>() {
        let [before, end] = [&baseline.outcomes, &baseline.ends].map(|all| all.get(key).unwrap_or(&nothing));
        if !plan.outcomes.contains_key(key) && is_at_rest(before, end) {
            continue;
        }
        let after = plan.outcomes.get(key).unwrap_or(end);
        let copies = copies(baseline, [before, end, after], &mut tally);
        let lines = Vec::from_iter(claim(before, after).into_iter().chain(placement(before, after)).chain(copies));
        if !lines.is_empty() {
            writeln!(out, "\n{}:", printable(&key_title(key)))?;
        }
        lines.iter().try_for_each(|line| writeln!(out, "  {}", printable(line)))?;
    }
    let Tally { created, changed, deleted, kept, pending } = tally;
    let pending = if pending > 0 { format!(" ({pending} {PENDING})") } else { String::new() };
    let kept = if kept > 0 { format!(", {kept} to keep for their data") } else { String::new() };
    writeln!(out, "\nCopies on members: {created} to create, {changed} to change, {deleted} to delete{pending}{kept}.")
}

/// Whether no Work is edited, created or deleted from one outcome to a later one.
fn is_at_rest(before: &Outcome, end: &Outcome) -> bool {
    let edits =
        |outcome: &Outcome| -> Vec<_> { outcome.works.values().map(|it| (it.id, it.whole.header.content)).collect() };
    edits(before) == edits(end)
}

fn claim(before: &Outcome, after: &Outcome) -> Option<String> {
    match (before.claimant(), after.claimant()) {
        (old, new) if old == new => None,
        (Some(old), Some(new)) => Some(format!("claimed by {}, from {}", policy_title(&new), policy_title(&old))),
        (Some(old), None) => Some(format!("released by {}", policy_title(&old))),
        (None, new) => new.map(|new| format!("claimed by {}", policy_title(&new))),
    }
}

fn placement(before: &Outcome, after: &Outcome) -> Option<String> {
    let [old, new] = [before, after].map(|outcome| shares(outcome).join(" "));
    let change = if old.is_empty() { format!("placed on {new}") } else { format!("moved from {old} to {new}") };
    (old != new && !new.is_empty()).then_some(change)
}

/// What happens on each cluster, given the `end` without the files. Clusters with the same effect are named together.
fn copies(baseline: &Baseline, [before, end, after]: [&Outcome; 3], tally: &mut Tally) -> Vec<String> {
    let template = |outcome: &Outcome| outcome.template.as_ref().map(|entry| entry.whole.header.uid.clone());
    let is_recreated = template(before).zip(template(after)).is_some_and(|(old, new)| old != new);
    let mut effects = BTreeMap::<(Effect, bool), Vec<&str>>::new();
    for cluster in before.works.keys().chain(after.works.keys()).collect::<BTreeSet<_>>() {
        let [old, new] = [before, after].map(|outcome| outcome.works.get(cluster));
        if old.map(|entry| entry.sequence) == new.map(|entry| entry.sequence) {
            continue;
        }
        let (is_pending, deleted_so_far) = (are_alike(end.works.get(cluster), new) && !is_recreated, tally.deleted);
        let [old, new] = [old, new].map(|entry| entry.and_then(|entry| entry.whole.object::<Work>().ok()));
        let deleted = old.as_ref().and_then(|old| baseline.deleted.get(&old.metadata.uid));
        let is_replaced = is_recreated && new.as_ref().is_some_and(|new| !new.spec.suspend_dispatching);
        let mut found = Vec::new();
        match (deleted.or(old.as_ref()), &new) {
            (Some(old), Some(new)) if deleted.is_none() && !is_replaced => {
                found.extend(update(old, new, tally));
                found.extend(lost_claims(old, new));
            }
            (Some(old), Some(new)) if deleted.is_some() && old.spec.preserve_resources_on_deletion => {
                found.extend(update(old, new, tally));
            }
            (Some(old), Some(_)) => {
                (tally.deleted, tally.created) = (tally.deleted + 1, tally.created + 1);
                found.push((format!("{} and create again", deletion(old)), Vec::new()));
            }
            (Some(old), None) if old.spec.preserve_resources_on_deletion => {
                found.push(("leave unmanaged".to_owned(), Vec::new()));
            }
            (Some(old), None) => {
                tally.deleted += 1;
                found.push((deletion(old).to_owned(), Vec::new()));
            }
            (None, Some(new)) if new.spec.suspend_dispatching => found.push(("hold back".to_owned(), Vec::new())),
            (None, _) => {
                tally.created += 1;
                found.push(("create".to_owned(), Vec::new()));
            }
        }
        tally.pending += usize::from(is_pending && tally.deleted > deleted_so_far);
        found.into_iter().for_each(|effect| effects.entry((effect, is_pending)).or_default().push(cluster));
    }
    let lines = effects.into_iter().flat_map(|(((verb, diff), is_pending), clusters)| {
        let remark = if is_pending { format!(" ({PENDING})") } else { String::new() };
        let diff = diff.into_iter().map(|line| format!("  {line}"));
        std::iter::once(format!("{verb} on {}{remark}", clusters.join(", "))).chain(diff)
    });
    lines.collect()
}

/// What happens to a copy that stays, if anything.
fn update(old: &Work, new: &Work, tally: &mut Tally) -> Option<Effect> {
    let (was_held, is_held) = (old.spec.suspend_dispatching, new.spec.suspend_dispatching);
    let (old_manifests, new_manifests) = (&old.spec.workload.manifests, &new.spec.workload.manifests);
    let manifest = |manifests: &[Value], index| manifests.get(index).cloned().unwrap_or_default();
    let diff: Vec<_> = (0..old_manifests.len().max(new_manifests.len()))
        .flat_map(|index| manifest_diff(&manifest(old_manifests, index), &manifest(new_manifests, index)))
        .collect();
    let verb = match (old.is_kept(), new.is_kept()) {
        (true, true) => return None,
        (false, true) => {
            tally.kept += 1;
            let verb = if is_held { "keep the data" } else { "stop the pods and keep the data" };
            return Some((verb.to_owned(), Vec::new()));
        }
        (true, false) => "use the kept data",
        _ if was_held && !is_held => "resume dispatching",
        _ if diff.is_empty() && was_held == is_held => return None,
        _ if is_held => "hold back",
        _ => "change",
    };
    tally.changed += usize::from(!is_held);
    Some((verb.to_owned(), diff))
}

fn deletion(work: &Work) -> &'static str {
    match work.manifest() {
        _ if lifecycle::carries_data(work) => "delete with its data",
        Some(manifest) if kind::NAMESPACE.describes(manifest) => "delete, if Fleetwake made it and all that is in it,",
        _ => "delete",
    }
}

/// A member deletes the claims of the replicas that a StatefulSet loses, if its retention policy says so.
fn lost_claims(old: &Work, new: &Work) -> Option<Effect> {
    let next =
        new.manifest().filter(|it| lifecycle::deletes_claims(it, "whenScaled") && !new.spec.suspend_dispatching)?;
    let lost = old.manifest()?["spec"]["replicas"].as_u64()?.checked_sub(next["spec"]["replicas"].as_u64()?)?;
    (lost > 0).then(|| (format!("delete the claims of {}", counted(lost as usize, "replica")), Vec::new()))
}
