//! History, for people.

use console::truncate_str;
use fleetwake_api::history::{Entry, FieldChange, What};
use fleetwake_events::{Target, history::Sent};
use fleetwake_json::Value;
use fleetwake_planner::{key_title, printable};
use fleetwake_schemas::{Reference, kind, names};

use crate::{
    reasons,
    terminal::{Cell, Page, Tone},
};

/// Where the lines under an entry start: after the time.
const DETAIL_INDENT: usize = 16;
/// Longer values are cut, and so are longer lists of changes. `-o json` has them whole.
const LONGEST_VALUE: usize = 200;
const MOST_CHANGES: usize = 20;

/// Prints entries, with a heading wherever the day or the trace changes.
pub(super) struct Narrator {
    key: Reference,
    chapter: Option<(String, Option<String>)>,
}

impl Narrator {
    pub(super) fn new(key: &Reference) -> Self {
        Self { key: key.clone(), chapter: None }
    }

    pub(super) fn tell(&mut self, entries: &[Entry], page: &mut Page) {
        if entries.is_empty() && self.chapter.is_none() {
            page.rows(
                0,
                [vec![Tone::Faint.of(format!("Nothing has happened to {} in that time.", key_title(&self.key)))]],
            );
            self.chapter = Some(Default::default());
        }
        for Entry { at, trace_id, what } in entries {
            // A member's events carry no trace, so they are printed under the current trace's heading.
            let trace = trace_id.clone().or_else(|| self.chapter.as_ref()?.1.clone());
            let chapter = (at.strftime("%Y-%m-%d UTC").to_string(), trace);
            if self.chapter.as_ref() != Some(&chapter) {
                page.text.extend(self.chapter.as_ref().map(|_| '\n'));
                let trace = chapter.1.as_ref().map(|id| format!("trace {id}")).unwrap_or_default();
                page.rows(0, [vec![Tone::Strong.of(&chapter.0), Tone::Faint.of(trace)]]);
                self.chapter = Some(chapter);
            }
            let (headline, details) = self.describe(what);
            page.rows(0, [vec![Tone::Faint.of(at.strftime("%H:%M:%S%.3f")), headline]]);
            details.into_iter().for_each(|row| page.rows(DETAIL_INDENT, [row]));
        }
    }

    fn describe(&self, what: &What) -> (Cell, Vec<Vec<Cell>>) {
        match what {
            What::Event { role, cluster, object, verb, changes, withheld } => {
                let (subject, tone) = match (role.as_str(), cluster.as_deref().unwrap_or_default()) {
                    ("binding", _) => ("binding".to_owned(), Tone::Plain),
                    ("work", cluster) => (format!("Work for {cluster}"), Tone::Plain),
                    ("member", cluster) => (format!("copy on {cluster}"), Tone::Plain),
                    _ => (key_title(object), Tone::Strong),
                };
                let mut details: Vec<_> = changes.iter().take(MOST_CHANGES).map(change_row).collect();
                let untold = changes.len().saturating_sub(MOST_CHANGES);
                details.extend((untold > 0).then(|| vec![Tone::Faint.of(format!("and {untold} more fields"))]));
                details.extend(withheld.then(|| vec![Tone::Faint.of("(its content is not kept in the log)")]));
                (tone.of(format!("{subject} {}", verb.replace("seen", "first seen"))), details)
            }
            What::Decision { service, cause, reasons, writes, .. } => {
                let mut writes: Vec<_> = writes.iter().collect();
                writes.sort_by_key(|sent| &sent.target);
                let unsaid = reasons.iter().filter(|reason| writes.iter().all(|sent| sent.why != reason.message));
                let details = unsaid.map(reasons::row).chain(writes.iter().map(|sent| self.write_row(sent)));
                (Tone::Actor.of(format!("{service} decided, triggered by {cause}")), details.collect())
            }
        }
    }

    fn write_row(&self, Sent { verb, target, why, error }: &Sent) -> Vec<Cell> {
        let why = why.replace(&target.to_string(), "it");
        let request = format!("{} {}: {why}", verb.replace("status", "update the status of"), self.short(target));
        match error {
            None => vec![Tone::Faint.of(">"), Tone::Plain.of(request)],
            Some(error) => vec![Tone::Bad.of("!"), Tone::Bad.of(format!("{request}; failed: {error}"))],
        }
    }

    /// Names a write's target as the lines for events do, such as "Work for member1".
    fn short(&self, target: &Target) -> String {
        match (&target.cluster, names::cluster_of_namespace(&target.namespace)) {
            (Some(cluster), _) if target.identity() == self.key => format!("copy on {cluster}"),
            (None, Some(cluster)) if target.kind == kind::WORK => format!("Work for {cluster}"),
            _ if [kind::RESOURCE_BINDING, kind::CLUSTER_RESOURCE_BINDING].contains(&target.kind) => {
                "binding".to_owned()
            }
            _ => target.to_string(),
        }
    }
}

fn change_row(FieldChange { path, old, new }: &FieldChange) -> Vec<Cell> {
    let (sign, text) = match (old, new) {
        (Value::Null, _) => (Tone::Good.of("+"), shown(new, 0)),
        (_, Value::Null) => (Tone::Bad.of("-"), shown(old, 0)),
        _ => {
            // A long text is shown from just before its first difference.
            let (a, b) = (old.as_str().unwrap_or_default(), new.as_str().unwrap_or_default());
            let common = a.chars().zip(b.chars()).take_while(|(a, b)| a == b).count();
            let skip = if a.len().max(b.len()) > LONGEST_VALUE { common.saturating_sub(30) } else { 0 };
            (Tone::Doubtful.of("~"), format!("{} -> {}", shown(old, skip), shown(new, skip)))
        }
    };
    vec![sign, Tone::Plain.of(format!("{path}: {text}"))]
}

fn shown(value: &Value, skip: usize) -> String {
    let text = value.as_str().filter(|text| !text.is_empty()).map_or_else(|| value.to_string(), str::to_owned);
    let rest = printable(&text.chars().skip(skip).take(LONGEST_VALUE + 1).collect::<String>());
    format!("{}{}", if skip > 0 { "..." } else { "" }, truncate_str(&rest, LONGEST_VALUE, "..."))
}
