//! Writes the report as JUnit XML, with one test case for the verdict and one for each check,
//! invariant and failing finding.

use askama::Template;
use brownout_model::exploration::CaseOutcome;
use brownout_model::{ConditionResult, ConditionState, Exploration, Run, RunResult, Status};

use crate::exploration::{describe_outcome, finding_title, site_name};
use crate::outcomes::{condition_details, summary_with_time};
use crate::words::printable;

#[derive(Template)]
#[template(path = "junit.xml")]
struct TestSuite<'a> {
    name: &'a str,
    properties: Vec<(&'static str, &'a str)>,
    cases: Vec<TestCase>,
    text: String,
}

struct TestCase {
    name: String,
    /// The XML element that reports the outcome: `failure`, `error` or `skipped`. A pass has none.
    element: Option<&'static str>,
    message: String,
    seconds: f64,
}

pub fn junit(run: &Run) -> String {
    if let Some(exploration) = run.exploration() {
        return exploration_junit(exploration);
    }
    let duration_ms = run.result.as_ref().map_or(0, |result| result.duration_ms);
    let mut cases = vec![verdict_case(run.status, run.reason.as_deref(), duration_ms)];
    cases.extend(run.result.iter().flat_map(supporting_cases));
    let properties = vec![
        ("run", &*run.id),
        ("version", &run.scenario.version),
        ("environment", &run.environment),
    ];
    TestSuite { name: &run.scenario.id, properties, cases, text: crate::text(run, false) }.to_xml()
}

/// There is a test case for the verdict, for each finding, and for each case that found nothing.
pub fn exploration_junit(exploration: &Exploration) -> String {
    let mut cases = vec![verdict_case(
        exploration.verdict.into(),
        exploration.reason.as_deref(),
        exploration.duration_ms,
    )];
    for finding in &exploration.findings {
        cases.push(TestCase {
            name: finding_title(finding),
            element: Some(if finding.fails { "failure" } else { "skipped" }),
            message: format!(
                "{}. {} Reproduce it with: {}",
                finding.summary, finding.fix, finding.reproduce
            ),
            seconds: 0.0,
        });
    }
    for site in &exploration.call_sites {
        for case in site.cases.iter().filter(|case| case.outcome != CaseOutcome::Found) {
            let persistent = if case.persistent { "persistent " } else { "" };
            cases.push(TestCase {
                name: format!(
                    "{persistent}{}: {} at {}, during {}",
                    case.fault,
                    site_name(site),
                    site.dependency,
                    site.during
                ),
                element: (case.outcome != CaseOutcome::Held).then_some("skipped"),
                message: case.note.clone().unwrap_or_else(|| describe_outcome(case)),
                seconds: 0.0,
            });
        }
    }
    let properties = Vec::from_iter(exploration.run.as_deref().map(|id| ("run", id)));
    TestSuite {
        name: "explore",
        properties,
        cases,
        text: crate::exploration_text(exploration, false),
    }
    .to_xml()
}

fn verdict_case(status: Status, reason: Option<&str>, duration_ms: u64) -> TestCase {
    let element = match status {
        Status::Passed => None,
        Status::Failed => Some("failure"),
        Status::Error | Status::Cancelled | Status::Refused => Some("error"),
        Status::Queued | Status::Running => Some("skipped"),
    };
    let message = reason.unwrap_or(status.name()).into();
    TestCase { name: "verdict".into(), element, message, seconds: duration_ms as f64 / 1e3 }
}

fn supporting_cases(result: &RunResult) -> Vec<TestCase> {
    let case = |what: &str, condition: &ConditionResult, message: String| TestCase {
        name: format!("{what}: {}", condition.name),
        element: match condition.state {
            ConditionState::Held => None,
            ConditionState::Broken => Some("failure"),
            ConditionState::Unknown => Some("skipped"),
        },
        message,
        seconds: 0.0,
    };
    let mut cases = Vec::new();
    for check in &result.checks {
        cases.push(case("check", &check.into(), check.reason.clone().unwrap_or_default()));
    }
    for invariant in &result.invariants {
        cases.push(case("invariant", invariant, condition_details(invariant)));
    }
    for finding in result.findings.iter().filter(|finding| finding.fails_run) {
        cases.push(TestCase {
            name: format!("{}: {}", finding.kind.name(), finding.place()),
            element: Some("failure"),
            message: format!("{}. {}", summary_with_time(finding), finding.fix),
            seconds: 0.0,
        });
    }
    cases
}

impl TestSuite<'_> {
    /// XML has no way to write control characters or the two noncharacters.
    fn to_xml(&self) -> String {
        printable(&self.to_string()).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}") + "\n"
    }

    fn count(&self, element: &str) -> usize {
        self.cases.iter().filter(|case| case.element == Some(element)).count()
    }
}
