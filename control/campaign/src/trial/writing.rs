//! A trial in words: the brief for a coding agent, the table of attempts and the pull request.

use brownout_model::text::{escape, markdown_table};

use super::{CaseResult, Entry, Report, Terms};
use crate::Matrix;
use crate::evidence::reproducer;
use crate::record::Outcome;
use crate::scan::redact;

const MAX_QUOTED_CHARS: usize = 8_000;

impl Report {
    pub const HEADING: [&str; 5] = ["attempt", "tests", "fixed", "lines", "result"];

    pub fn rows(&self) -> Vec<[String; 5]> {
        self.attempts.iter().map(|entry| self.row(entry)).collect()
    }

    fn row(&self, entry: &Entry) -> [String; 5] {
        let has_won = entry.reasons.is_empty() && self.undecided.is_none();
        [
            entry.name.clone(),
            entry.tests_passed.map_or("-", |passed| if passed { "pass" } else { "FAIL" }).into(),
            format!("{} of {}", entry.fixed.len(), self.reproduced.len()),
            entry.lines.to_string(),
            if has_won { "wins".into() } else { entry.reasons.join("; ") },
        ]
    }
}

/// Indented, so that nothing in it can end the block.
fn quoted(text: &str) -> String {
    let shown: String = text.chars().take(MAX_QUOTED_CHARS).collect();
    format!("    {}", shown.trim_end().replace('\n', "\n    "))
}

fn what_was_seen(result: &CaseResult) -> String {
    let findings: String =
        result.attempt.findings().map(|finding| format!("\n  - {}", finding.line())).collect();
    format!("- `{}` {}{findings}", result.case, result.attempt.verdict())
}

pub(super) fn brief(
    matrix: &Matrix,
    terms: &Terms,
    report: &Report,
    earlier: Option<&Entry>,
) -> String {
    let allowed = if terms.allow.is_empty() {
        String::new()
    } else {
        format!("\n- Change only these paths: {}.", terms.allow.join(", "))
    };
    let mut parts = vec![
        "# Repair this service".into(),
        "The service in this folder mishandles failures of its dependencies. Edit its files so that the failures below pass.".into(),
        format!(
            "## Rules\n\n- This must still pass: `{}`.\n- Do not edit or remove existing tests, or Brownout's plan, policy and scenarios.\n\
             - Scenarios that pass now must still pass.{allowed}\n- Of the sound repairs, the one that fixes most wins, and then the smallest.",
            terms.test
        ),
        "## The failures".into(),
    ];
    for result in report.before.iter().filter(|result| result.attempt.outcome == Outcome::Failed) {
        let case = matrix.cases.iter().find(|case| case.name == result.case);
        parts.push(what_was_seen(result));
        parts.extend(
            case.map(|case| {
                format!("Its scenario:\n\n{}", quoted(&reproducer(&case.scenario, None)))
            }),
        );
    }
    match earlier {
        Some(earlier) => {
            let reasons: Vec<_> =
                earlier.reasons.iter().map(|reason| format!("- {reason}")).collect();
            parts.push("## What verification found".into());
            parts.push(
                "Your candidate is applied in this folder. It lost, and this is its one revision."
                    .into(),
            );
            parts.push(reasons.join("\n"));
            parts.extend(
                earlier
                    .cases
                    .iter()
                    .filter(|result| !result.attempt.has_passed())
                    .map(what_was_seen),
            );
            if !earlier.test_output.is_empty() {
                parts.push(format!(
                    "The end of the tests' output:\n\n{}",
                    quoted(&redact(&earlier.test_output))
                ));
            }
        }
        None if report.attempts.is_empty() => {}
        None => {
            parts.push("## Already tried\n\nTake a different approach from each of these.".into());
            let tried = report.attempts.iter().filter(|entry| !entry.patch.is_empty());
            parts.extend(tried.map(|entry| {
                format!("{}:\n\n{}", entry.name, quoted(&String::from_utf8_lossy(&entry.patch)))
            }));
        }
    }
    parts.join("\n\n") + "\n"
}

pub(super) fn pull_request(matrix: &Matrix, report: &Report, winner: &Entry) -> String {
    let cell = |result: &CaseResult| {
        let counts = result.attempt.run.as_ref().map(|run| format!(" ({})", run.counts()));
        redact(&(result.attempt.verdict() + &counts.unwrap_or_default()))
    };
    let pairs = || report.before.iter().zip(&winner.cases);
    let evidence: Vec<_> =
        pairs().map(|(before, after)| [before.case.clone(), cell(before), cell(after)]).collect();
    let mut mended: Vec<String> = Vec::new();
    for finding in pairs()
        .filter(|(_, after)| winner.fixed.contains(&after.case))
        .flat_map(|(before, _)| before.attempt.findings())
    {
        let line = format!(
            "\n- {}",
            escape(&redact(&format!("{}, {}. {}", finding.kind, finding.place, finding.fix)))
        );
        mended.extend((!mended.contains(&line)).then_some(line));
    }
    let attempts: Vec<_> =
        report.rows().into_iter().map(|row| row.map(|cell| redact(&cell))).collect();
    let others = match matrix.cases.len() - report.before.len() {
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
        mended.concat(),
        escape(&winner.files.join(", ")),
        markdown_table(&["Case", "Before", "After"], &evidence),
        markdown_table(&Report::HEADING, &attempts),
    )
}
