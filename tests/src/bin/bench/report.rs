//! Puts a run into `docs/`: its ten headline rows and their plot on one page, and the others on another.

use std::{fmt::Write, fs};

use lifeboat_tests::{Context, Result, repository};

use crate::row::{Figure, HEADER, Row, Target};

const BEGIN: &str = "<!-- measured -->\n";
const END: &str = "<!-- /measured -->";
const WIDTH: f64 = 760.0;
const ROW_HEIGHT: f64 = 62.0;
/// The longest bar leaves room for its label.
const BAR: f64 = 560.0;
const STYLE: &str = "text{font:13px system-ui,sans-serif;fill:#1f2933} .name{font-weight:600} .ground{fill:#fff} \
                     .ours{fill:#e4572e} .theirs{fill:#9aa5b1} \
                     @media(prefers-color-scheme:dark){text{fill:#e4e7eb} .ground{fill:#12181f} .theirs{fill:#616e7c}}";

pub fn write(machine: &str, rows: Vec<Row>) -> Result<()> {
    let (headlines, others): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| row.is_headline);
    fill("docs/benchmarks.md", &format!("On {machine}:\n\n"), &headlines)?;
    fill("docs/measuring.md", "", &others)?;
    Ok(fs::write(repository("docs/benchmarks.svg"), plot(&headlines)?)?)
}

fn fill(page: &str, preface: &str, rows: &[Row]) -> Result<()> {
    let path = repository(page);
    let page = fs::read_to_string(&path)?;
    let ((before, _), (_, after)) = page.split_once(BEGIN).zip(page.split_once(END)).context("the marks are gone")?;
    let table: Vec<_> = rows.iter().map(Row::to_string).collect();
    Ok(fs::write(path, format!("{before}{BEGIN}{preface}{HEADER}\n{}\n{END}{after}", table.join("\n")))?)
}

/// A pair of bars for each row that is meant to be many times faster, to the scale of the longer one.
fn plot(rows: &[Row]) -> Result<String> {
    let races = rows.iter().filter(|row| matches!(row.target, Target::TimesFaster(_)));
    let mut shapes = String::new();
    let mut top = 12.0;
    for (row, (peer, theirs)) in races.filter_map(|row| Some((row, row.beside?))) {
        let name = row.name.replace('`', "");
        let times = theirs.value / row.ours.value;
        writeln!(shapes, r#"<text class="name" x="12" y="{}">{name}: {times:.0}× faster</text>"#, top + 14.0)?;
        let mut bar = |class: &str, who: &str, figure: Figure, y: f64| {
            let length = BAR * figure.value / theirs.value.max(row.ours.value);
            write!(shapes, r#"<rect class="{class}" x="12" y="{y}" width="{length:.1}" height="12"/>"#)?;
            writeln!(
                shapes,
                r#"<text x="{:.1}" y="{}">{figure}, {}</text>"#,
                length + 18.0,
                y + 11.0,
                who.replace('`', "")
            )
        };
        bar("ours", "Lifeboat", row.ours, top + 21.0)?;
        bar("theirs", peer, theirs, top + 36.0)?;
        top += ROW_HEIGHT;
    }
    Ok(format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{top}\" viewBox=\"0 0 {WIDTH} {top}\">\n\
         <style>{STYLE}</style>\n<rect class=\"ground\" width=\"100%\" height=\"100%\"/>\n{shapes}</svg>\n"
    ))
}
