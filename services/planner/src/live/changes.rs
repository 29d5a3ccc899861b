//! A live plan, for people: what would be claimed, moved, changed and deleted.

use std::{collections::BTreeMap, io};

use fleetwake_schemas::Work;
use serde_json::Value;

use super::{Baseline, diff::manifest_diff};
use crate::{
    Plan,
    outcome::{Outcome, key_title, policy_title},
    report::table::shares,
    text::printable,
    world::Entry,
};

/// Copies on members, by what would happen to them.
#[derive(Default)]
struct Tally {
    created: usize,
    changed: usize,
    deleted: usize,
}

pub fn write(plan: &Plan, baseline: &Baseline, out: &mut dyn io::Write) -> io::Result<()> {
    if baseline.edits.is_empty() {
        return writeln!(out, "No changes.");
    }
    writeln!(out, "On the hub:")?;
    for (target, is_new) in &baseline.edits {
        writeln!(out, "  {} {}", if *is_new { "create" } else { "change" }, printable(&target.to_string()))?;
    }
    let (mut tally, nothing) = (Tally::default(), Outcome::default());
    for (key, after) in &plan.outcomes {
        let before = baseline.outcomes.get(key).unwrap_or(&nothing);
        let lines = [claim(before, after), placement(before, after), copies(before, after, &mut tally)].concat();
        if !lines.is_empty() {
            writeln!(out, "\n{}:", printable(&key_title(key)))?;
        }
        lines.iter().try_for_each(|line| writeln!(out, "  {}", printable(line)))?;
    }
    let Tally { created, changed, deleted } = tally;
    writeln!(out, "\nCopies on members: {created} to create, {changed} to change, {deleted} to delete.")
}

fn claim(before: &Outcome, after: &Outcome) -> Vec<String> {
    match (before.claimant(), after.claimant()) {
        (old, new) if old == new => Vec::new(),
        (Some(old), Some(new)) => vec![format!("claimed by {}, from {}", policy_title(&new), policy_title(&old))],
        (Some(old), None) => vec![format!("released by {}", policy_title(&old))],
        (None, new) => new.iter().map(|new| format!("claimed by {}", policy_title(new))).collect(),
    }
}

fn placement(before: &Outcome, after: &Outcome) -> Vec<String> {
    let [old, new] = [before, after].map(|outcome| shares(outcome).join(" "));
    if old == new || new.is_empty() {
        Vec::new()
    } else if old.is_empty() {
        vec![format!("placed on {new}")]
    } else {
        vec![format!("moved from {old} to {new}")]
    }
}

/// What happens on each cluster. Clusters on which the same happens are named together.
fn copies(before: &Outcome, after: &Outcome, tally: &mut Tally) -> Vec<String> {
    let work = |entry: &Entry| entry.whole.object::<Work>().unwrap_or_default().spec;
    let mut effects = BTreeMap::<(&str, Vec<String>), Vec<&str>>::new();
    for (cluster, new) in &after.works {
        let old = before.works.get(cluster);
        if old.is_some_and(|old| old.sequence == new.sequence) {
            continue;
        }
        let (old, new) = (old.map(|old| work(old)), work(new));
        let manifest = |manifests: &[Value], index| manifests.get(index).cloned().unwrap_or_default();
        let diff: Vec<_> = (old.iter())
            .flat_map(|old| {
                let (old, new) = (&old.workload.manifests, &new.workload.manifests);
                (0..old.len().max(new.len()))
                    .flat_map(|index| manifest_diff(&manifest(old, index), &manifest(new, index)))
            })
            .collect();
        let verb = match old {
            Some(old) if old.suspend_dispatching && !new.suspend_dispatching => "resume dispatching",
            Some(old) if diff.is_empty() && old.suspend_dispatching == new.suspend_dispatching => continue,
            _ if new.suspend_dispatching => "hold back",
            Some(_) => "change",
            None => "create",
        };
        tally.created += usize::from(verb == "create");
        tally.changed += usize::from(verb != "create" && !new.suspend_dispatching);
        effects.entry((verb, diff)).or_default().push(cluster);
    }
    for (cluster, old) in before.works.iter().filter(|(cluster, _)| !after.works.contains_key(*cluster)) {
        let stays = work(old).preserve_resources_on_deletion;
        tally.deleted += usize::from(!stays);
        effects.entry((if stays { "leave unmanaged" } else { "delete" }, Vec::new())).or_default().push(cluster);
    }
    let lines = effects.into_iter().flat_map(|((verb, diff), clusters)| {
        let diff = diff.into_iter().map(|line| format!("  {line}"));
        std::iter::once(format!("{verb} on {}", clusters.join(", "))).chain(diff)
    });
    lines.collect()
}
