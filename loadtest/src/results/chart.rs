//! Horizontal bars as SVG.

use super::{Row, rounded};

const COLOURS: [&str; 3] = ["#0072b2", "#e69f00", "#009e73"];
const WIDTH: usize = 880;
const MARGIN: usize = 16;
const LINE: usize = 16;
/// Where bars begin, and how long the longest is.
const AXIS: usize = 340;
const LONGEST: f64 = 400.0;

/// A bar for each figure that has a unit. Bars of one scenario and unit share a scale.
pub(super) fn draw(engines: &[&str], rows: &[Row], remarks: impl Iterator<Item = String>) -> String {
    let colour = |engine: usize| COLOURS[engine % COLOURS.len()];
    let (mut body, mut y, mut scenario) = (String::new(), MARGIN, "");
    for (index, engine) in engines.iter().enumerate() {
        let x = AXIS + index * 140;
        body += &format!("<rect x=\"{x}\" y=\"{y}\" width=\"12\" height=\"12\" fill=\"{}\"/>\n", colour(index));
        body += &text(x + 18, y, "", engine);
    }
    y += LINE;
    for row in rows.iter().filter(|row| !row.unit.is_empty() && values(row).next().is_some()) {
        if row.scenario != scenario {
            scenario = row.scenario;
            body += &text(MARGIN, y + LINE / 2, "font-weight=\"bold\"", scenario);
            y += LINE * 3 / 2;
        }
        let peers = rows.iter().filter(|peer| (peer.scenario, peer.unit) == (row.scenario, row.unit));
        let largest = peers.flat_map(values).map(|(_, value)| value).fold(f64::MIN_POSITIVE, f64::max);
        body += &text(AXIS - 8, y, "text-anchor=\"end\"", row.name);
        for (engine, value) in values(row) {
            let (length, fill) = ((value / largest * LONGEST).max(1.0), colour(engine));
            body += &format!(
                "<rect class=\"bar\" x=\"{AXIS}\" y=\"{y}\" width=\"{length:.1}\" height=\"13\" fill=\"{fill}\"/>\n"
            );
            body += &text(AXIS + length as usize + 6, y, "", &format!("{} {}", rounded(value), row.unit));
            y += LINE;
        }
        y += LINE / 3;
    }
    for remark in ["Bars of one scenario and unit share a scale.".to_owned()].into_iter().chain(remarks) {
        y += LINE;
        body += &text(MARGIN, y, "", &remark);
    }
    let size = format!("width=\"{WIDTH}\" height=\"{}\"", y + LINE + MARGIN);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" {size} font-family=\"sans-serif\" font-size=\"12\">\n\
         <rect {size} fill=\"white\"/>\n{body}</svg>\n"
    )
}

/// The figures that were taken, each with the number of its engine.
fn values(row: &Row) -> impl Iterator<Item = (usize, f64)> {
    row.figures.iter().enumerate().filter_map(|(engine, figure)| Some((engine, (*figure)?.value?)))
}

fn text(x: usize, top: usize, attributes: &str, content: &str) -> String {
    let content = content.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!("<text x=\"{x}\" y=\"{}\" {attributes}>{content}</text>\n", top + 11)
}
