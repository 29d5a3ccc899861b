//! Lists as kubectl prints them: its flags, its formats, and tables that grow while they are watched.

use anyhow::{Result, ensure};
use console::measure_text_width;
use fleetwake_api::client::Client;
use fleetwake_json::json;
use fleetwake_planner::printable;
use fleetwake_runtime::api::Api;
use fleetwake_schemas::{Time, names};
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    connection::HubArgs,
    terminal::{self, Cell, Page, Tone},
};

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Output {
    #[default]
    Text,
    Wide,
    Json,
    Yaml,
}

#[derive(Clone, Copy, Default, clap::Args)]
pub struct ListArgs {
    /// How to print the result; JSON and YAML are a List, or with -w one object for each change
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    pub output: Output,
    /// Keep printing what changes
    #[arg(short, long)]
    pub watch: bool,
    /// Leave out the names of the columns
    #[arg(long)]
    no_headers: bool,
}

#[derive(clap::Args)]
pub struct ScopeArgs {
    /// The namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Every namespace, and what is in none
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// Only objects with these labels, such as app=web,tier!=cache
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    pub selector: Option<String>,
}

impl ScopeArgs {
    /// For a list of objects that are in no namespace.
    pub fn everywhere(selector: Option<String>) -> Self {
        Self { namespace: None, all_namespaces: true, selector }
    }

    /// The API, and the namespace to ask about; an empty one for all.
    pub async fn connect(&self, hub: &HubArgs) -> Result<(Client, String)> {
        let config = hub.config().await?;
        let named = self.namespace.clone().filter(|it| !it.is_empty()).unwrap_or(config.default_namespace.clone());
        ensure!(names::is_dns_label(&named), "{named:?} cannot be the name of a namespace");
        Ok((Client::new(Api::new(config)?), if self.all_namespaces { String::new() } else { named }))
    }
}

/// How a list's table is laid out.
#[derive(Clone, Copy)]
pub struct Layout {
    pub is_wide: bool,
    pub has_namespaces: bool,
}

/// A cell with the name of its column.
pub type Row = Vec<(&'static str, Cell)>;

/// An item of a list.
pub trait Listed: Serialize + Sized {
    /// What tells it from the others while it changes.
    fn id(&self) -> String;
    /// How a watch shows that it has left the list, if at all.
    fn gone(self) -> Option<Self>;
    /// Its row, and those that fold under it.
    fn rows(&self, layout: Layout) -> Vec<Row>;
}

/// Prints a list, and then its changes in the same columns.
pub struct Printer {
    args: ListArgs,
    layout: Layout,
    widths: Vec<usize>,
}

impl Printer {
    pub fn new(args: ListArgs, has_namespaces: bool) -> Self {
        Self { args, layout: Layout { is_wide: args.output == Output::Wide, has_namespaces }, widths: Vec::new() }
    }

    /// Prints these items, and says whether anyone still reads them.
    pub fn print<T: Listed>(&mut self, items: &[&T]) -> Result<bool> {
        let mut text = String::new();
        let documents = || match self.args.watch {
            true => items.iter().map(|item| json!(item)).collect(),
            false => vec![json!({"apiVersion": "v1", "kind": "List", "metadata": {}, "items": items})],
        };
        match self.args.output {
            Output::Text | Output::Wide => {
                text = self.table(items.iter().flat_map(|item| item.rows(self.layout)).collect())
            }
            Output::Json => {
                for document in documents() {
                    text += &(serde_json::to_string_pretty(&document)? + "\n");
                }
            }
            Output::Yaml => {
                for document in documents() {
                    text.extend([if self.args.watch { "---\n" } else { "" }, &serde_saphyr::to_string(&document)?]);
                }
            }
        }
        Ok(terminal::emit(&text)?)
    }

    /// Says on stderr that a table is empty, as kubectl does.
    pub fn note_empty(&self, message: &str) {
        if matches!(self.args.output, Output::Text | Output::Wide) {
            eprintln!("{}", printable(message));
        }
    }

    fn table(&mut self, rows: Vec<Row>) -> String {
        let names = rows.first().filter(|_| self.widths.is_empty() && !self.args.no_headers);
        let names = names.map(|row| row.iter().map(|(name, _)| Tone::Strong.of(name)).collect());
        let rows: Vec<Vec<Cell>> =
            names.into_iter().chain(rows.into_iter().map(|row| row.into_iter().map(|it| it.1).collect())).collect();
        for row in &rows {
            self.widths.resize(row.len(), 0);
            self.widths
                .iter_mut()
                .zip(row)
                .for_each(|(width, cell)| *width = measure_text_width(cell.text()).max(*width));
        }
        let mut page = Page::for_stdout();
        page.rows_at_least(&self.widths, 0, rows);
        page.text
    }
}

/// Plain text, or a dash so that every row has all its columns.
pub fn or_dash(text: impl ToString) -> Cell {
    Some(text.to_string()).filter(|text| !text.is_empty()).map_or(Tone::Faint.of("-"), |text| Tone::Plain.of(text))
}

/// How long ago, as in `45s`, `12m`, `5h` or `3d`.
pub fn age(time: Option<Time>) -> Cell {
    let seconds = time.map(|time| (Timestamp::now().as_second() - time.0.as_second()).max(0));
    or_dash(seconds.map_or_else(String::new, |seconds| {
        let (size, unit) = [(86_400, "d"), (3600, "h"), (60, "m")]
            .into_iter()
            .find(|(size, _)| seconds >= 2 * size)
            .unwrap_or((1, "s"));
        format!("{}{unit}", seconds / size)
    }))
}

pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| eprintln!("warning: {}", printable(warning)));
}
