//! A plan as a Kubernetes `List`. Items are decoded one at a time, so a large plan needs no more memory.

use std::io;

use fleetwake_schemas::json;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::Plan;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct List<'a> {
    api_version: &'static str,
    kind: &'static str,
    #[serde(serialize_with = "serialize_items")]
    items: &'a Plan,
}

impl<'a> List<'a> {
    pub fn of(plan: &'a Plan) -> Self {
        Self { api_version: "v1", kind: "List", items: plan }
    }
}

pub fn write_yaml(plan: &Plan, out: &mut dyn io::Write) -> io::Result<()> {
    let mut items = items(plan).peekable();
    writeln!(out, "apiVersion: v1\nkind: List\nitems:{}", if items.peek().is_none() { " []" } else { "" })?;
    items.try_for_each(|item| {
        out.write_all(serde_saphyr::to_string(&[item].as_slice()).map_err(io::Error::other)?.as_bytes())
    })
}

fn serialize_items<S: Serializer>(plan: &Plan, to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(items(plan))
}

/// Each binding, followed by its Works.
pub fn items(plan: &Plan) -> impl Iterator<Item = Value> {
    let entries = plan.outcomes.values().flat_map(|outcome| outcome.binding.iter().chain(outcome.works.values()));
    entries.filter_map(|entry| {
        // Offline, a Secret is the user's own text. Live, it may have come from the hub.
        let event = entry.outline.as_deref().filter(|_| plan.baseline.is_some()).unwrap_or(&entry.whole);
        let mut item: Value = event.object().ok()?;
        for field in ["resourceVersion", "creationTimestamp"] {
            json::remove(&mut item, &["metadata", field]);
        }
        Some(item)
    })
}
