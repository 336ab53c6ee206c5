//! Arranges a run as an outline.

use brownout_model::{Finding, Run, RunResult};

use crate::outline::{Outline, Section};
use crate::words::{headline, printable};
use crate::{exploration, outcomes, rows};

pub fn outline(run: &Run) -> Outline {
    if let Some(exploration) = run.exploration() {
        return exploration::outline(exploration, Some(&run.id));
    }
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
