//! The evidence's front page.

use std::collections::BTreeMap;
use std::time::Duration;

use brownout_model::text::{escape, markdown_table};
use brownout_policy::{counted, show_duration};

use super::format::{Manifest, PlanRecord, Receipt, State};
use super::{Contents, gate};
use crate::record::{Outcome, SoakRecord};

pub(super) fn write(manifest: &Manifest, contents: &Contents) -> String {
    let plan = &contents.plan;
    let mut parts = vec![
        format!("# Campaign {}: {}", escape(&plan.name), manifest.state.name()),
        format!(
            "Candidate {}, in {}. Plan version {}.",
            escape(&manifest.candidate.to_string()),
            escape(&plan.environment),
            escape(&plan.version)
        ),
    ];
    if manifest.state != State::Final {
        let blockers: String = gate::blockers(manifest, contents)
            .iter()
            .map(|why| format!("\n- {}", escape(why)))
            .collect();
        parts.push(format!(
            "This is no release evidence until `brownout campaign finalize` accepts it.\n{blockers}"
        ));
    }
    let attempts: Vec<_> = contents.receipts.iter().map(attempt).collect();
    parts.extend([
        "## Attempts".into(),
        markdown_table(
            &["No.", "Case", "Began (UTC)", "Outcome", "Counts", "Recovery", "Incident"],
            &attempts,
        ),
    ]);
    if let Some(soak) = contents.standing_soak().and_then(|receipt| receipt.attempt.soak.as_ref()) {
        parts.extend(soaked(soak, plan));
    }
    if manifest.state == State::Final {
        let issues: Vec<_> = (contents.known_issues.iter())
            .map(|issue| {
                [
                    issue.title.clone(),
                    issue.severity.name().into(),
                    issue.owner.clone(),
                    issue.disposition.clone(),
                ]
            })
            .collect();
        let table = markdown_table(&["Issue", "Severity", "Owner", "Disposition"], &issues);
        parts.extend([
            "## Known issues".into(),
            if issues.is_empty() { "None.".into() } else { table },
        ]);
    }
    parts.join("\n\n") + "\n"
}

fn attempt(receipt: &Receipt) -> [String; 7] {
    let attempt = &receipt.attempt;
    [
        receipt.number.to_string(),
        receipt.subject().into(),
        attempt.began.to_string(),
        attempt.verdict(),
        attempt.run.as_ref().map(|run| run.counts()).unwrap_or_default(),
        attempt.recovery_ms.map(|ms| format!("{ms} ms")).unwrap_or_default(),
        if attempt.outcome == Outcome::Failed {
            receipt.incident_name("md")
        } else {
            String::new()
        },
    ]
}

fn soaked(soak: &SoakRecord, plan: &PlanRecord) -> Vec<String> {
    let span = |ms| show_duration(Duration::from_millis(ms));
    let canaries: Vec<_> = (plan.canaries.iter().zip(&soak.canary_passes))
        .map(|(canary, passes)| {
            [
                canary.name.clone(),
                span(canary.every_ms),
                passes.to_string(),
                canary.min_count.to_string(),
            ]
        })
        .collect();
    let mut series = BTreeMap::<&String, Vec<f64>>::new();
    for (name, value) in soak.samples.iter().flat_map(|sample| &sample.metrics) {
        series.entry(name).or_default().push(*value);
    }
    let metrics = series.into_iter().map(|(name, values)| {
        let shown = [
            values.first().copied(),
            values.last().copied(),
            values.iter().copied().reduce(f64::max),
        ];
        [name.clone()]
            .into_iter()
            .chain(shown.into_iter().flatten().map(|value| value.to_string()))
            .collect::<Vec<_>>()
    });
    let metrics: Vec<_> = metrics.collect();
    let mut parts = vec![
        "## Soak".into(),
        format!(
            "Measured {} of {}, in {}.",
            span(soak.measured_ms),
            span(plan.soak_ms),
            counted(soak.samples.len() as u64, "sample")
        ),
        markdown_table(&["Canary", "Every", "Passes", "Needed"], &canaries),
    ];
    parts.extend(
        (!metrics.is_empty())
            .then(|| markdown_table(&["Metric", "First", "Last", "Highest"], &metrics)),
    );
    parts
}
