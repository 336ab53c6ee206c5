//! The report for a terminal: the verdict first, then what it rests on.

use brownout_model::{Run, Status};
use console::{Alignment, Style, measure_text_width, pad_str};

use crate::rows::{confirmation, faults, measured, parts, provenance, reason, summary, trials};
use crate::words::{headline, printable};
use crate::{chart, judgement};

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
            judgement::findings(result),
            table(&judgement::checks(result)),
            table(&judgement::conditions(result)),
            table(&trials(result)),
            table(&judgement::scorecard(result)),
            table(&summary(run, result)),
            table(&faults(result)),
            table(&measured(result)),
        ]);
        sections
            .extend((result.measured != Default::default()).then(|| table(&chart::rows(result))));
    }
    sections.push(format!("  {}\n", provenance(run)));
    sections[1..].iter_mut().for_each(|section| *section = printable(section));
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

/// Aligned columns.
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
