//! Writes a trial's Markdown: the brief for a coding agent, and the winner's pull request.

use brownout_model::text::{escape, markdown_table};

use super::options::TrialOptions;
use super::report::{CandidateResult, CaseResult, TrialReport};
use crate::campaign::Campaign;
use crate::evidence::reproducer;
use crate::record::Outcome;
use crate::secrets::redact;

const MAX_QUOTED_CHARS: usize = 8_000;

/// The block is indented instead of fenced, so that nothing in the text can end it.
fn code_block(text: &str) -> String {
    let shown: String = text.chars().take(MAX_QUOTED_CHARS).collect();
    format!("    {}", shown.trim_end().replace('\n', "\n    "))
}

fn describe_result(result: &CaseResult) -> String {
    let findings: String =
        result.attempt.findings().map(|finding| format!("\n  - {}", finding.describe())).collect();
    format!("- `{}` {}{findings}", result.case, result.attempt.verdict())
}

pub(super) fn repair_brief(
    campaign: &Campaign,
    options: &TrialOptions,
    report: &TrialReport,
    earlier: Option<&CandidateResult>,
) -> String {
    let allowed = if options.allow.is_empty() {
        String::new()
    } else {
        format!("\n- Change only these paths: {}.", options.allow.join(", "))
    };
    let mut blocks = vec![
        "# Repair this service".into(),
        "The service in this folder mishandles failures of its dependencies. Edit its files so that the failures below pass.".into(),
        format!(
            "## Rules\n\n- This must still pass: `{}`.\n- Do not edit or remove existing tests, or Brownout's plan, policy and scenarios.\n\
             - Scenarios that pass now must still pass.{allowed}\n- Of the sound repairs, the one that fixes most wins, and then the smallest.",
            options.test_command),
        "## The failures".into(),
    ];
    for result in
        report.base_results.iter().filter(|result| result.attempt.outcome == Outcome::Failed)
    {
        blocks.push(describe_result(result));
        if let Some(case) = campaign.cases.iter().find(|case| case.name == result.case) {
            let scenario = code_block(&reproducer(&case.scenario, None));
            blocks.push(format!("Its scenario:\n\n{scenario}"));
        }
    }
    match earlier {
        Some(earlier) => blocks.extend(revision_section(earlier)),
        None if report.attempts.is_empty() => {}
        None => blocks.extend(already_tried_section(&report.attempts)),
    }
    blocks.join("\n\n") + "\n"
}

fn revision_section(earlier: &CandidateResult) -> Vec<String> {
    let reasons: Vec<_> = earlier.reasons.iter().map(|reason| format!("- {reason}")).collect();
    let mut blocks = vec![
        "## What verification found".into(),
        "Your candidate is applied in this folder. It lost, and this is its one revision.".into(),
        reasons.join("\n"),
    ];
    for result in &earlier.cases {
        if !result.attempt.has_passed() {
            blocks.push(describe_result(result));
        }
    }
    if !earlier.test_output.is_empty() {
        let output = code_block(&redact(&earlier.test_output));
        blocks.push(format!("The end of the tests' output:\n\n{output}"));
    }
    blocks
}

fn already_tried_section(candidates: &[CandidateResult]) -> Vec<String> {
    let mut blocks =
        vec!["## Already tried\n\nTake a different approach from each of these.".into()];
    for candidate in candidates.iter().filter(|candidate| !candidate.patch.is_empty()) {
        let patch = code_block(&encoding_rs::UTF_8.decode(&candidate.patch).0);
        blocks.push(format!("{}:\n\n{patch}", candidate.name));
    }
    blocks
}

pub(super) fn pull_request(
    campaign: &Campaign,
    report: &TrialReport,
    winner: &CandidateResult,
) -> String {
    let cell = |result: &CaseResult| {
        let counts = result.attempt.run.as_ref().map(|run| format!(" ({})", run.describe_counts()));
        redact(&(result.attempt.verdict() + &counts.unwrap_or_default()))
    };
    let mut evidence = Vec::new();
    let mut fixed_findings = Vec::new();
    for (before, after) in report.base_results.iter().zip(&winner.cases) {
        evidence.push([before.case.clone(), cell(before), cell(after)]);
        if !winner.fixed.contains(&after.case) {
            continue;
        }
        for finding in before.attempt.findings() {
            let text = format!("{}, {}. {}", finding.kind, finding.place, finding.fix);
            let line = format!("\n- {}", escape(&redact(&text)));
            if !fixed_findings.contains(&line) {
                fixed_findings.push(line);
            }
        }
    }
    let attempts: Vec<_> =
        report.rows().into_iter().map(|row| row.map(|cell| redact(&cell))).collect();
    let others = match campaign.cases.len() - report.base_results.len() {
        0 => "no other scenario regresses".into(),
        left_out => {
            format!("no case below regresses. The plan's other {left_out} were not replayed")
        }
    };
    format!(
        "# Survive {}\n\nThis fixes {} of the {} failures that were reproduced on {}. The existing tests pass, and {others}.\n{}\n\n\
         Changed: {}.\n\n## Before and after\n\n{}\n\n## What else was tried\n\n{}\n",
        escape(&winner.fixed.join(", ")),
        winner.fixed.len(),
        report.reproduced.len(),
        report.base.chars().take(12).collect::<String>(),
        fixed_findings.concat(),
        escape(&winner.files.join(", ")),
        markdown_table(&["Case", "Before", "After"], &evidence),
        markdown_table(&TrialReport::HEADING, &attempts),
    )
}
