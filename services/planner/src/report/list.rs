//! A plan as a Kubernetes `List`. Items are decoded a few at a time, so a large plan needs no more memory.

mod item;

use std::io;

use fleetwake_events::Event;
use rayon::prelude::*;
use serde_json::Value;

use self::item::Item;
use crate::Plan;

/// Items that are spelt side by side.
const ABREAST: usize = 256;

pub fn write_json(plan: &Plan, out: &mut dyn io::Write) -> io::Result<()> {
    write!(out, "{{\n  \"apiVersion\": \"v1\",\n  \"kind\": \"List\",\n  \"items\": [")?;
    let mut is_first = true;
    let spell = |event: &Event| event.object().map(|Item(text)| text).map_err(io::Error::other);
    spell_each(&events(plan), spell, |text| {
        out.write_all(if std::mem::take(&mut is_first) { b"\n" } else { b",\n" })?;
        out.write_all(text)
    })?;
    writeln!(out, "{}]\n}}", if is_first { "" } else { "\n  " })
}

pub fn write_yaml(plan: &Plan, out: &mut dyn io::Write) -> io::Result<()> {
    let events = events(plan);
    writeln!(out, "apiVersion: v1\nkind: List\nitems:{}", if events.is_empty() { " []" } else { "" })?;
    let spell = |event: &Event| {
        let mut item: Value = event.object().map_err(io::Error::other)?;
        item::drop_volatile(&mut item["metadata"]);
        serde_saphyr::to_string(&[item].as_slice()).map(String::into_bytes).map_err(io::Error::other)
    };
    spell_each(&events, spell, |text| out.write_all(text))
}

fn spell_each(
    events: &[&Event],
    spell: impl Fn(&Event) -> io::Result<Vec<u8>> + Sync,
    mut write: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    for some in events.chunks(ABREAST) {
        let texts: Vec<_> = some.par_iter().map(|event| spell(event)).collect();
        texts.into_iter().try_for_each(|text| write(&text?))?;
    }
    Ok(())
}

/// Each binding, followed by its Works.
fn events(plan: &Plan) -> Vec<&Event> {
    let entries = plan.outcomes.values().flat_map(|outcome| outcome.binding.iter().chain(outcome.works.values()));
    // Offline, a Secret is the user's own text. Live, it may have come from the hub.
    entries.map(|entry| entry.outline.as_deref().filter(|_| plan.baseline.is_some()).unwrap_or(&entry.whole)).collect()
}
