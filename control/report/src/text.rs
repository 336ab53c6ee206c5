//! Writes the report for a terminal: the verdict first, and then the evidence for it.

use brownout_model::{Run, Status};
use console::{Alignment, Style, measure_text_width, pad_str};

use crate::rows::{confirmation, faults, measured, parts, provenance, reason, summary, trials};
use crate::words::{headline, printable};
use crate::{chart, outcomes};

pub fn text(run: &Run, colour: bool) -> String {
    let style = match run.status {
        Status::Passed => Style::new().green(),
        Status::Failed => Style::new().red(),
        _ => Style::new().yellow(),
    };
    let mut sections = vec![format!(
        "{}  {}\n",
        style.bold().force_styling(colour).apply_to(headline(run)),
        printable(&run.scenario.id)
    )];
    if let Some(reason) = reason(run) {
        sections[0] += &format!("  {}\n", printable(&reason));
    }
    sections.extend([table(&confirmation(run)), table(&parts(run))]);
    if let Some(result) = &run.result {
        sections.extend([
            outcomes::findings(result),
            table(&outcomes::checks(result)),
            table(&outcomes::conditions(result)),
            table(&trials(result)),
            table(&outcomes::scorecard(result)),
            table(&summary(run, result)),
            table(&faults(result)),
            table(&measured(result)),
        ]);
        if result.measured != Default::default() {
            sections.push(table(&chart::rows(result)));
        }
    }
    sections.push(format!("  {}\n", provenance(run)));
    // The first section holds our own colour codes, and its text was made printable above.
    for section in &mut sections[1..] {
        *section = printable(section);
    }
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

/// Formats rows as aligned columns.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells: Vec<_> = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| pad_str(cell, width, Alignment::Left, None))
            .collect();
        format!("  {}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}
