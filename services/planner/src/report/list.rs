//! A plan as a Kubernetes `List`. Items are decoded a few at a time, so a large plan needs no more memory.

mod item;

use std::{io, sync::Arc};

use fleetwake_events::Event;
use fleetwake_json::Value;
use jiff::Timestamp;
use rayon::prelude::*;

use self::item::Item;
use crate::{members, plan::Plan, world::Entry};

/// How many items are serialized in parallel.
const PARALLEL_ITEMS: usize = 256;

impl Plan {
    /// Writes the bindings and Works as a Kubernetes `List`.
    pub fn write_json(&self, out: &mut dyn io::Write) -> io::Result<()> {
        write!(out, "{{\n  \"apiVersion\": \"v1\",\n  \"kind\": \"List\",\n  \"items\": [")?;
        let mut is_first = true;
        let spell = |event: &Event| event.object().map(|Item(text)| text).map_err(io::Error::other);
        spell_each(self, &items(self), spell, |text| {
            out.write_all(if std::mem::take(&mut is_first) { b"\n" } else { b",\n" })?;
            out.write_all(text)
        })?;
        writeln!(out, "{}]\n}}", if is_first { "" } else { "\n  " })
    }

    /// The same `List` in YAML.
    pub fn write_yaml(&self, out: &mut dyn io::Write) -> io::Result<()> {
        let items = items(self);
        writeln!(out, "apiVersion: v1\nkind: List\nitems:{}", if items.is_empty() { " []" } else { "" })?;
        let spell = |event: &Event| {
            let mut item: Value = event.object().map_err(io::Error::other)?;
            item::drop_volatile(&mut item["metadata"]);
            serde_saphyr::to_string(&[item].as_slice()).map(String::into_bytes).map_err(io::Error::other)
        };
        spell_each(self, &items, spell, |text| out.write_all(text))
    }
}

fn spell_each(
    plan: &Plan,
    items: &[Listed],
    spell: impl Fn(&Event) -> io::Result<Vec<u8>> + Sync,
    mut write: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let spell = |(entry, stored): &Listed| {
        // A live plan redacts Secrets, which may have come from the hub. Offline, they are the user's own text.
        let event = entry.outline.as_deref().filter(|_| plan.baseline.is_some()).unwrap_or(&entry.whole);
        if plan.stored.is_none() {
            return spell(event);
        }
        let mut object = event.object().map_err(io::Error::other)?;
        members::restore_reports(&mut object, &stored.and_then(|entry| entry.object()).unwrap_or_default());
        spell(&Event::with_content(&object, event.header.content, Timestamp::UNIX_EPOCH))
    };
    for some in items.chunks(PARALLEL_ITEMS) {
        let texts: Vec<_> = some.par_iter().map(spell).collect();
        texts.into_iter().try_for_each(|text| write(&text?))?;
    }
    Ok(())
}

/// An object as it is planned, and as it was given.
type Listed<'a> = (&'a Arc<Entry>, Option<&'a Arc<Entry>>);

/// Each binding, followed by its Works.
fn items(plan: &Plan) -> Vec<Listed<'_>> {
    let mut items = Vec::new();
    for (key, outcome) in &plan.outcomes {
        let stored = plan.stored.as_ref().and_then(|stored| stored.get(key));
        items.extend(outcome.binding.iter().map(|binding| (binding, stored.and_then(|it| it.binding.as_ref()))));
        items.extend(outcome.works.iter().map(|(cluster, work)| (work, stored.and_then(|it| it.works.get(cluster)))));
    }
    items
}
