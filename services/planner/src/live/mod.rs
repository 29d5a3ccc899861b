//! What files would change on a running fleet.

pub mod changes;
pub mod diff;
mod overlay;

use std::collections::BTreeSet;

use fleetwake_events::{Address, Target, semantic};
use serde_json::Value;

use crate::{
    Plan, Unsettled, World,
    input::Checked,
    outcome::{Outcome, Outcomes, key_title, outcomes},
    text::some_of,
};

/// The fleet without the files, and what the files do to the hub's own objects.
#[derive(Debug)]
pub struct Baseline {
    pub outcomes: Outcomes,
    /// Each object that the files create or change, and whether it is new.
    pub edits: Vec<(Target, bool)>,
}

pub fn plan(Checked { objects, mut notes }: Checked, hub: Vec<Value>, mut world: World) -> Result<Plan, Unsettled> {
    for object in hub {
        world.load(None, object);
    }
    // What the fleet has yet to do is not the files' doing.
    let stored = outcomes(&world);
    world.settle()?;
    let before = outcomes(&world);
    let lagging =
        before.iter().filter(|(key, now)| stored.get(key).is_none_or(|was| !was.works.keys().eq(now.works.keys())));
    let lagging: Vec<_> = lagging.map(|(key, _)| key_title(key)).collect();
    if !lagging.is_empty() {
        notes.push(format!("The fleet has yet to place or move {}. The plan takes that as done.", some_of(&lagging)));
    }

    let (mut named, mut edits) = (BTreeSet::new(), Vec::new());
    for object in objects {
        let target = Target::of(&object);
        named.extend(Address::of(None, &object).map(|address| address.key));
        world.edit(&target, |stored| {
            let applied = overlay::applied(stored, object);
            if stored.is_none_or(|stored| !semantic::same(stored, &applied)) {
                edits.push((target.clone(), stored.is_none()));
            }
            applied
        });
    }
    world.settle()?;

    let mut after = outcomes(&world);
    for key in before.keys() {
        after.entry(key.clone()).or_default();
    }
    after.retain(|key, outcome| named.contains(key) || before.get(key).is_none_or(|old| !is_untouched(old, outcome)));
    Ok(Plan { world, outcomes: after, baseline: Some(Baseline { outcomes: before, edits }), notes })
}

fn is_untouched(before: &Outcome, after: &Outcome) -> bool {
    let sequences = |outcome: &Outcome| -> Vec<_> {
        outcome
            .template
            .iter()
            .chain(&outcome.binding)
            .chain(outcome.works.values())
            .map(|entry| entry.sequence)
            .collect()
    };
    sequences(before) == sequences(after)
}
