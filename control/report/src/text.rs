//! Writes the report for a terminal: the verdict first, and then the evidence for it.

use brownout_model::{Run, Status};
use console::{Alignment, Style, measure_text_width, pad_str};

use crate::rows::{
    confirmation, faults, figure_rows, fleet_part_rows, provenance_footer, summary, trials,
    verdict_reason,
};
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
    if let Some(reason) = verdict_reason(run) {
        sections[0] += &format!("  {}\n", printable(&reason));
    }
    sections.extend([table(&confirmation(run)), table(&fleet_part_rows(run))]);
    if let Some(result) = &run.result {
        sections.extend([
            outcomes::findings(result),
            table(&outcomes::check_rows(result)),
            table(&outcomes::condition_rows(result)),
            table(&trials(result)),
            table(&outcomes::scorecard(result)),
            table(&summary(run, result)),
            table(&faults(result)),
            table(&figure_rows(result)),
        ]);
        if result.measured != Default::default() {
            sections.push(table(&chart::sparkline_rows(result)));
        }
    }
    sections.push(format!("  {}\n", provenance_footer(run)));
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
