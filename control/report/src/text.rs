//! Writes the report for a terminal: the verdict first, and then the evidence for it.

use brownout_model::{Exploration, Run, Status};
use console::{Alignment, Style, measure_text_width, pad_str};

use crate::outline::Section;
use crate::rows::{
    confirmation, faults, figure_rows, fleet_part_rows, provenance_footer, summary, trials,
    verdict_reason,
};
use crate::words::{headline, printable};
use crate::{chart, exploration, outcomes};

pub fn text(run: &Run, colour: bool) -> String {
    if let Some(exploration) = run.exploration() {
        return exploration_text(exploration, colour);
    }
    let mut sections = vec![title(run.status, headline(run), &run.scenario.id, colour)];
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

pub fn exploration_text(exploration: &Exploration, colour: bool) -> String {
    let outline = exploration::outline(exploration, exploration.run.as_deref());
    let mut text = title(exploration.verdict.into(), outline.headline, &outline.name, colour);
    text.extend(outline.reason.iter().map(|reason| format!("  {reason}\n")));
    for Section { title, is_alarm, heading, rows } in &outline.sections {
        let style = if *is_alarm { Style::new().red().bold() } else { Style::new().bold() };
        let all_rows = Vec::from_iter(
            std::iter::once(heading).filter(|heading| !heading.is_empty()).chain(rows),
        );
        text += &format!("\n{}\n{}", style.force_styling(colour).apply_to(title), table(&all_rows));
    }
    text + &format!("\n  {}\n", outline.provenance)
}

fn title(status: Status, headline: &str, name: &str, colour: bool) -> String {
    let style = match status {
        Status::Passed => Style::new().green(),
        Status::Failed => Style::new().red(),
        _ => Style::new().yellow(),
    };
    format!("{}  {}\n", style.bold().force_styling(colour).apply_to(headline), printable(name))
}

/// Formats rows as aligned columns.
pub fn table(rows: &[impl AsRef<[String]>]) -> String {
    let mut widths: Vec<usize> = Vec::new();
    for row in rows.iter().map(AsRef::as_ref) {
        widths.resize(widths.len().max(row.len()), 0);
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = measure_text_width(cell).max(*width);
        }
    }
    let line = |row: &[String]| {
        let cells: Vec<_> = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| pad_str(cell, *width, Alignment::Left, None))
            .collect();
        format!("  {}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(|row| line(row.as_ref())).collect()
}
