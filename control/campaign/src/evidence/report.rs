//! Writes `report.md`, the evidence's front page.

use std::collections::BTreeMap;
use std::time::Duration;

use brownout_model::text::{escape, markdown_table};
use brownout_policy::{counted, show_duration};

use super::blockers::find_blockers;
use super::contents::EvidenceContents;
use super::format::{AttemptReceipt, EvidenceState, Manifest, PlanRecord};
use crate::plan::KnownIssue;
use crate::record::{Outcome, SoakRecord};

pub(super) fn render(manifest: &Manifest, contents: &EvidenceContents) -> String {
    let plan = &contents.plan;
    let mut blocks = vec![
        format!("# Campaign {}: {}", escape(&plan.name), manifest.state.name()),
        format!(
            "Candidate {}, in {}. Plan version {}.",
            escape(&manifest.candidate.to_string()),
            escape(&plan.environment),
            escape(&plan.version)
        ),
    ];
    if manifest.state != EvidenceState::Final {
        let blockers: String = find_blockers(manifest, contents)
            .iter()
            .map(|reason| format!("\n- {}", escape(reason)))
            .collect();
        blocks.push(format!(
            "This is no release evidence until `brownout campaign finalize` accepts it.\n{blockers}"
        ));
    }
    let attempts: Vec<_> = contents.receipts.iter().map(attempt_row).collect();
    blocks.extend([
        "## Attempts".into(),
        markdown_table(
            &["No.", "Case", "Began (UTC)", "Outcome", "Counts", "Recovery", "Incident"],
            &attempts,
        ),
    ]);
    if let Some(soak) = contents.current_soak().and_then(|receipt| receipt.attempt.soak.as_ref()) {
        blocks.extend(soak_section(soak, plan));
    }
    if manifest.state == EvidenceState::Final {
        blocks.extend(["## Known issues".into(), known_issues_table(&contents.known_issues)]);
    }
    blocks.join("\n\n") + "\n"
}

fn known_issues_table(issues: &[KnownIssue]) -> String {
    if issues.is_empty() {
        return "None.".into();
    }
    let mut rows = Vec::new();
    for issue in issues {
        rows.push(
            [&issue.title, issue.severity.name(), &issue.owner, &issue.disposition]
                .map(String::from),
        );
    }
    markdown_table(&["Issue", "Severity", "Owner", "Disposition"], &rows)
}

fn attempt_row(receipt: &AttemptReceipt) -> [String; 7] {
    let attempt = &receipt.attempt;
    [
        receipt.number.to_string(),
        receipt.case_name().into(),
        attempt.began.to_string(),
        attempt.verdict(),
        attempt.run.as_ref().map(|run| run.describe_counts()).unwrap_or_default(),
        attempt.recovery_ms.map(|ms| format!("{ms} ms")).unwrap_or_default(),
        if attempt.outcome == Outcome::Failed {
            receipt.incident_name("md")
        } else {
            String::new()
        },
    ]
}

fn soak_section(soak: &SoakRecord, plan: &PlanRecord) -> Vec<String> {
    let show_millis = |ms| show_duration(Duration::from_millis(ms));
    let mut canaries = Vec::new();
    for (canary, passes) in plan.canaries.iter().zip(&soak.canary_passes) {
        let every = show_millis(canary.every_ms);
        canaries.push([
            canary.name.clone(),
            every,
            passes.to_string(),
            canary.min_count.to_string(),
        ]);
    }
    let metrics = metric_rows(soak);
    let mut blocks = vec![
        "## Soak".into(),
        format!(
            "Measured {} of {}, in {}.",
            show_millis(soak.measured_ms),
            show_millis(plan.soak_ms),
            counted(soak.samples.len() as u64, "sample")
        ),
        markdown_table(&["Canary", "Every", "Passes", "Needed"], &canaries),
    ];
    if !metrics.is_empty() {
        blocks.push(markdown_table(&["Metric", "First", "Last", "Highest"], &metrics));
    }
    blocks
}

/// Each row has a metric's name and its first, last and highest values.
fn metric_rows(soak: &SoakRecord) -> Vec<[String; 4]> {
    let mut metrics = BTreeMap::new();
    for (name, &value) in soak.samples.iter().flat_map(|sample| &sample.metrics) {
        let [_, last, highest] = metrics.entry(name).or_insert([value; 3]);
        *last = value;
        *highest = value.max(*highest);
    }
    let mut rows = Vec::new();
    for (name, values) in metrics {
        let [first, last, highest] = values.map(|value| value.to_string());
        rows.push([name.clone(), first, last, highest]);
    }
    rows
}
