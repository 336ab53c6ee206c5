//! The report as JUnit XML: one test for the verdict, and one for each thing that it rests on.

use askama::Template;
use brownout_model::{ConditionResult, Run, RunResult, State, Status};

use crate::judgement::{details, sighting};
use crate::words::printable;

#[derive(Template)]
#[template(path = "junit.xml")]
struct Suite<'a> {
    run: &'a Run,
    cases: Vec<Case>,
    text: String,
}

struct Case {
    name: String,
    /// The element that says how it went, unless it passed.
    trouble: Option<&'static str>,
    message: String,
    seconds: f64,
}

pub fn junit(run: &Run) -> String {
    let trouble = match run.status {
        Status::Passed => None,
        Status::Failed => Some("failure"),
        Status::Error | Status::Cancelled | Status::Refused => Some("error"),
        Status::Queued | Status::Running => Some("skipped"),
    };
    let mut cases = vec![Case {
        name: "verdict".into(),
        trouble,
        message: run.reason.clone().unwrap_or(run.status.name().into()),
        seconds: run.result.as_ref().map_or(0.0, |result| result.duration_ms as f64 / 1e3),
    }];
    cases.extend(run.result.iter().flat_map(grounds));
    // XML has no way to write control characters or the two noncharacters.
    let page = Suite { run, cases, text: crate::text(run, false) }.to_string();
    printable(&page).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}") + "\n"
}

fn grounds(result: &RunResult) -> Vec<Case> {
    let case = |what: &str, condition: &ConditionResult, message: String| Case {
        name: format!("{what}: {}", condition.name),
        trouble: match condition.state {
            State::Held => None,
            State::Broken => Some("failure"),
            State::Unknown => Some("skipped"),
        },
        message,
        seconds: 0.0,
    };
    let checks = result
        .checks
        .iter()
        .map(|check| case("check", &check.into(), check.reason.clone().unwrap_or_default()));
    let invariants =
        result.invariants.iter().map(|invariant| case("invariant", invariant, details(invariant)));
    let findings = result.findings.iter().filter(|finding| finding.fails_run).map(|finding| Case {
        name: format!("{}: {}", finding.kind.name(), finding.place()),
        trouble: Some("failure"),
        message: format!("{}. {}", sighting(finding), finding.fix),
        seconds: 0.0,
    });
    checks.chain(invariants).chain(findings).collect()
}

impl Suite<'_> {
    fn count(&self, trouble: &str) -> usize {
        self.cases.iter().filter(|case| case.trouble == Some(trouble)).count()
    }
}
