//! Arranges a run as titled tables, which the Markdown and HTML reports and the console all show.

use brownout_model::{Finding, Run, RunResult};
use serde::Serialize;

use crate::words::{headline, printable};
use crate::{outcomes, rows};

#[derive(Serialize)]
pub struct Outline {
    pub(crate) headline: &'static str,
    pub(crate) name: String,
    pub(crate) reason: Option<String>,
    pub(crate) provenance: String,
    pub(crate) sections: Vec<Section>,
}

#[derive(Serialize)]
pub(crate) struct Section {
    pub title: String,
    pub is_alarm: bool,
    /// If there is no heading, each row starts with its label.
    pub heading: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

pub fn outline(run: &Run) -> Outline {
    let mut sections = Vec::from_iter(run.result.iter().flat_map(|result| sections(run, result)));
    sections.push(Section::headed("Agents", &rows::fleet_part_rows(run)));
    sections.push(Section::labelled("Confirmation", &rows::confirmation(run)));
    sections.retain(|section| !section.rows.is_empty());
    Outline {
        headline: headline(run),
        name: printable(&run.scenario.id),
        reason: rows::verdict_reason(run).as_deref().map(printable),
        provenance: printable(&rows::provenance_footer(run)),
        sections,
    }
}

fn sections(run: &Run, result: &RunResult) -> Vec<Section> {
    let warnings =
        Vec::from_iter(result.warnings.iter().map(|words| ["warning".into(), words.clone()]));
    let mut sections = vec![
        Section::labelled("Checks", &outcomes::check_rows(result)),
        Section::labelled("Invariants", &outcomes::condition_rows(result)),
    ];
    sections.extend(result.findings.iter().map(finding));
    sections.extend([
        Section::labelled("Summary", &[rows::summary(run, result), warnings].concat()),
        Section::labelled("Scorecard", &outcomes::scorecard(result)),
        Section::headed("Trials", &rows::trials(result)),
        Section::headed("Faults", &rows::faults(result)),
        Section::headed("Measured", &rows::figure_rows(result)),
    ]);
    sections
}

fn finding(finding: &Finding) -> Section {
    let weight = if finding.fails_run { ", which fails the run" } else { "" };
    let rows = [
        ["seen".into(), outcomes::summary_with_time(finding)],
        [finding.sureness.name().into(), finding.basis.clone()],
        ["fix".into(), finding.fix.clone()],
        ["finding".into(), format!("{}{weight}", finding.id)],
    ];
    let title = format!("{}: {}", finding.kind.name(), finding.place());
    Section { is_alarm: true, ..Section::labelled(&title, &rows) }
}

impl Section {
    fn labelled<const N: usize>(title: &str, rows: &[[String; N]]) -> Self {
        let rows =
            rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
        Self { title: printable(title), is_alarm: false, heading: Vec::new(), rows }
    }

    /// Uses the first row as the heading.
    fn headed<const N: usize>(title: &str, rows: &[[String; N]]) -> Self {
        let heading = rows.first().map(|row| row.to_vec()).unwrap_or_default();
        Self { heading, ..Self::labelled(title, rows.get(1..).unwrap_or_default()) }
    }
}
