//! Writes the report as JUnit XML, with one test case for the verdict and one for each check,
//! invariant and failing finding.

use askama::Template;
use brownout_model::{ConditionResult, ConditionState, Run, RunResult, Status};

use crate::outcomes::{condition_details, summary_with_time};
use crate::words::printable;

#[derive(Template)]
#[template(path = "junit.xml")]
struct TestSuite<'a> {
    run: &'a Run,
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
    let element = match run.status {
        Status::Passed => None,
        Status::Failed => Some("failure"),
        Status::Error | Status::Cancelled | Status::Refused => Some("error"),
        Status::Queued | Status::Running => Some("skipped"),
    };
    let mut cases = vec![TestCase {
        name: "verdict".into(),
        element,
        message: run.reason.clone().unwrap_or(run.status.name().into()),
        seconds: run.result.as_ref().map_or(0.0, |result| result.duration_ms as f64 / 1e3),
    }];
    cases.extend(run.result.iter().flat_map(supporting_cases));
    // XML has no way to write control characters or the two noncharacters.
    let page = TestSuite { run, cases, text: crate::text(run, false) }.to_string();
    printable(&page).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}") + "\n"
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
    fn count(&self, element: &str) -> usize {
        self.cases.iter().filter(|case| case.element == Some(element)).count()
    }
}
