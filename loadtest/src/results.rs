//! The figures of a run, as JSON, a table and a chart.

mod chart;

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result};
use comfy_table::{Cell, CellAlignment, Table, presets::ASCII_MARKDOWN};
use fleetwake_json::{Value, json};
use itertools::Itertools;
use serde::Serialize;

use crate::options::Options;

/// Everything that a run found.
#[derive(Default, Serialize)]
pub struct Results {
    /// Why the run ended early. The figures are then those of the scenarios that had passed.
    pub failure: Option<String>,
    machine: Value,
    options: Value,
    /// What was not measured, and why.
    pub notes: Vec<String>,
    /// The figures of the scenarios that have passed their check.
    pub scenarios: Vec<Sheet>,
}

/// The figures of one scenario on one engine.
#[derive(Serialize)]
pub struct Sheet {
    engine: String,
    scenario: String,
    figures: Vec<Figure>,
}

/// One measurement.
#[derive(Serialize)]
pub struct Figure {
    name: String,
    unit: &'static str,
    /// `None` if it could not be taken.
    value: Option<f64>,
    /// What the value is the sum of.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub parts: BTreeMap<String, f64>,
}

/// One measurement on every engine.
struct Row<'a> {
    scenario: &'a str,
    name: &'a str,
    unit: &'a str,
    /// In the order of the engines; `None` for one that did not run the scenario.
    figures: Vec<Option<&'a Figure>>,
}

impl Sheet {
    /// An empty sheet. Says on standard error that its scenario begins.
    pub fn begin(engine: &str, scenario: &str) -> Self {
        eprintln!("{engine}: {scenario}");
        Self { engine: engine.to_owned(), scenario: scenario.to_owned(), figures: Vec::new() }
    }

    /// Adds a figure, and shows it on standard error.
    pub fn add(&mut self, name: &str, unit: &'static str, value: Option<f64>) -> &mut Figure {
        let value = value.filter(|value| value.is_finite());
        value.inspect(|value| eprintln!("  {name}: {} {unit}", rounded(*value)));
        self.figures.push_mut(Figure { name: name.to_owned(), unit, value, parts: BTreeMap::new() })
    }
}

impl Results {
    pub fn new(options: &Options) -> Self {
        let cores = std::thread::available_parallelism().ok();
        let machine = json!({"cores": cores, "os": std::env::consts::OS, "arch": std::env::consts::ARCH});
        let unoptimised = cfg!(debug_assertions).then(|| "this is a debug build; figures need --release".to_owned());
        Self { machine, options: json!(options), notes: unoptimised.into_iter().collect(), ..Self::default() }
    }

    /// A Markdown table with a column for each engine, then the remarks.
    pub fn table(&self) -> String {
        let mut table = Table::new();
        table.load_style(ASCII_MARKDOWN).set_header(["Scenario", "Figure", "Unit"].into_iter().chain(self.engines()));
        for row in self.rows() {
            let mut line = |labels: [&str; 3], text: &dyn Fn(&Figure) -> String| {
                let values = row.figures.iter().map(|figure| Cell::new(figure.map(text).unwrap_or_default()));
                let values = values.map(|cell| cell.set_alignment(CellAlignment::Right));
                table.add_row(labels.map(Cell::new).into_iter().chain(values).collect::<Vec<_>>());
            };
            line([row.scenario, row.name, row.unit], &|figure| figure.value.map_or("not taken".into(), rounded));
            let parts: BTreeMap<_, _> = row.figures.iter().flatten().flat_map(|figure| &figure.parts).collect();
            for part in parts.into_keys() {
                line(["", &format!("- {part}"), ""], &|figure| rounded(figure.parts.get(part).copied().unwrap_or(0.0)));
            }
        }
        let table = if table.is_empty() { String::new() } else { format!("{table}\n") };
        self.remarks().fold(table, |text, remark| text + &remark + "\n")
    }

    /// Writes the three files.
    pub fn save(&self, folder: &Path) -> Result<()> {
        let chart = chart::draw(&self.engines(), &self.rows(), self.remarks());
        for (name, text) in
            [("json", serde_json::to_string_pretty(self)? + "\n"), ("txt", self.table()), ("svg", chart)]
        {
            let path = folder.join(format!("results.{name}"));
            fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    fn remarks(&self) -> impl Iterator<Item = String> {
        let failure = self.failure.iter().map(|_| "FAILED: the run did not finish; results.json says why".to_owned());
        failure.chain(self.notes.iter().map(|note| format!("Note: {note}")))
    }

    fn engines(&self) -> Vec<&str> {
        self.scenarios.iter().map(|sheet| sheet.engine.as_str()).unique().collect()
    }

    fn rows(&self) -> Vec<Row<'_>> {
        let all = || self.scenarios.iter().flat_map(|sheet| sheet.figures.iter().map(move |figure| (sheet, figure)));
        let labels = all().map(|(sheet, figure)| (sheet.scenario.as_str(), figure.name.as_str(), figure.unit));
        let rows = labels.unique().map(|(scenario, name, unit)| {
            let of =
                |engine| all().find(|(s, figure)| s.engine == engine && s.scenario == scenario && figure.name == name);
            let figures = self.engines().into_iter().map(|engine| of(engine).map(|(_, figure)| figure)).collect();
            Row { scenario, name, unit, figures }
        });
        rows.collect()
    }
}

/// About three digits, since runs differ by more than the fourth.
fn rounded(value: f64) -> String {
    let decimals = match value {
        _ if value.fract() == 0.0 => 0,
        100.0.. => 0,
        10.0.. => 1,
        0.1.. => 2,
        _ => 3,
    };
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_engines() -> Results {
        let mut results = Results::default();
        for (engine, writes, memory) in [("one", 12.5, Some(123.4)), ("two", 50.0, None)] {
            let mut sheet = Sheet::begin(engine, "burst");
            sheet.add("writes", "requests", Some(writes)).parts.insert(format!("by {engine}"), writes);
            sheet.add("memory <peak>", "MiB", memory);
            results.scenarios.push(sheet);
        }
        results
    }

    #[test]
    fn the_table_sets_engines_side_by_side_and_says_what_was_not_taken() {
        let table = two_engines().table();
        let cells = |line: &str| line.split('|').map(str::trim).collect::<Vec<_>>().join(",");
        let rows: Vec<_> = table.lines().skip(2).map(cells).collect();
        let expected = [
            ",burst,writes,requests,12.5,50,",
            ",,- by one,,12.5,0,",
            ",,- by two,,0,50,",
            ",burst,memory <peak>,MiB,123,not taken,",
        ];
        assert_eq!(rows, expected);
    }

    #[test]
    fn the_chart_draws_bars_in_proportion_and_none_for_a_missing_figure() {
        let results = two_engines();
        let svg = chart::draw(&results.engines(), &results.rows(), results.remarks());
        let bars = svg.lines().filter(|line| line.contains("class=\"bar\""));
        let widths: Vec<_> = bars.filter_map(|bar| bar.split("width=\"").nth(1)?.split('"').next()).collect();
        assert_eq!(widths, ["100.0", "400.0", "400.0"]);
        assert!(svg.contains("memory &lt;peak&gt;"));
    }

    #[test]
    fn every_file_of_a_failed_run_says_so() {
        let folder = fleetwake_sandbox::Workdir::new().unwrap();
        Results { failure: Some("web is missing".into()), ..two_engines() }.save(folder.path()).unwrap();
        let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
        assert!(read("results.txt").contains("FAILED") && read("results.svg").contains("FAILED"));
        let json: Value = serde_json::from_str(&read("results.json")).unwrap();
        assert_eq!(json["failure"], "web is missing");
        assert_eq!(json["scenarios"][1]["figures"][1], json!({"name": "memory <peak>", "unit": "MiB", "value": null}));
    }
}
