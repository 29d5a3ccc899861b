//! A plan as a Kubernetes `List`. Items are decoded a few at a time, so a large plan needs no more memory.

use std::io;

use fleetwake_schemas::json;
use rayon::prelude::*;
use serde_json::Value;

use crate::{Plan, world::Entry};

/// Items that are spelt side by side.
const ABREAST: usize = 1024;

pub fn write_json(plan: &Plan, out: &mut dyn io::Write) -> io::Result<()> {
    const AROUND: usize = "[\n  [\n".len();
    write!(out, "{{\n  \"apiVersion\": \"v1\",\n  \"kind\": \"List\",\n  \"items\": [")?;
    let mut is_first = true;
    // Two lists deep, an item is indented as it is in the `List`.
    let spell = |item| {
        let mut text = Vec::with_capacity(8192);
        serde_json::to_writer_pretty(&mut text, &[[item]])?;
        Ok(text)
    };
    each_item(plan, spell, |text| {
        out.write_all(if std::mem::take(&mut is_first) { b"\n" } else { b",\n" })?;
        out.write_all(&text[AROUND..text.len() - AROUND])
    })?;
    writeln!(out, "{}]\n}}", if is_first { "" } else { "\n  " })
}

pub fn write_yaml(plan: &Plan, out: &mut dyn io::Write) -> io::Result<()> {
    writeln!(out, "apiVersion: v1\nkind: List\nitems:{}", if entries(plan).is_empty() { " []" } else { "" })?;
    let spell = |item| serde_saphyr::to_string(&[item].as_slice()).map(String::into_bytes).map_err(io::Error::other);
    each_item(plan, spell, |text| out.write_all(text))
}

fn each_item(
    plan: &Plan,
    spell: impl Fn(Value) -> io::Result<Vec<u8>> + Sync,
    mut write: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    for some in entries(plan).chunks(ABREAST) {
        let texts: Vec<_> = some.par_iter().filter_map(|entry| item(plan, entry).map(&spell)).collect();
        texts.into_iter().try_for_each(|text| write(&text?))?;
    }
    Ok(())
}

/// Each binding, followed by its Works.
fn entries(plan: &Plan) -> Vec<&Entry> {
    let all = plan.outcomes.values().flat_map(|outcome| outcome.binding.iter().chain(outcome.works.values()));
    all.map(AsRef::as_ref).collect()
}

fn item(plan: &Plan, entry: &Entry) -> Option<Value> {
    // Offline, a Secret is the user's own text. Live, it may have come from the hub.
    let event = entry.outline.as_deref().filter(|_| plan.baseline.is_some()).unwrap_or(&entry.whole);
    let mut item: Value = event.object().ok()?;
    for field in ["resourceVersion", "creationTimestamp"] {
        json::remove(&mut item, &["metadata", field]);
    }
    Some(item)
}
