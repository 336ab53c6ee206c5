//! The exploration from its first fault-free run to its report.

mod cases;
mod findings;

use std::time::Instant;

use brownout_agent::Judgement;
use brownout_model::exploration::{CaseCounts, ExploredFinding};
use brownout_model::{CommandExit, Exploration, Finding};
use brownout_policy::counted;
use brownout_policy::findings::FindingKind;
use brownout_policy::measure::Verdict;
use brownout_runner::Error;
use cases::CaseRunner;

use crate::baseline::Baseline;
use crate::case::fault_free_scenario;
use crate::options::ExploreOptions;
use crate::session::Session;
use crate::summary;
use crate::test_bed::TestBed;

/// Only bad input is an error. Whatever else goes wrong makes the exploration inconclusive.
pub fn explore(session: &Session<'_>, options: &ExploreOptions) -> Result<Exploration, Error> {
    let started_at = Instant::now();
    let deadline = started_at + options.time;
    let mut exploration = Exploration {
        verdict: Verdict::Pass,
        reason: None,
        map_only: options.is_map_only,
        dependencies: Vec::new(),
        front_requests: Vec::new(),
        call_sites: Vec::new(),
        cases: CaseCounts::default(),
        findings: Vec::new(),
        notes: Vec::new(),
        duration_ms: 0,
        run: None,
    };
    let mut test_bed = TestBed::new(session, options.capture.workload());
    let learnt = test_bed.learn_baseline(&options.findings, deadline);
    let baseline = learnt.as_ref().ok();
    exploration.dependencies = summary::dependencies(baseline, &session.capture.log());
    exploration.notes = summary::notes(baseline, &session.capture.log());

    let mut recorded_findings = Vec::new();
    let undetermined = match learnt {
        Err(error) if error.is_refusal() => return Err(error),
        Err(error) => Some(error.message),
        Ok(baseline) => {
            exploration.front_requests = summary::front_requests(&baseline);
            explore_baseline(
                &mut test_bed,
                &baseline,
                options,
                deadline,
                &mut exploration,
                &mut recorded_findings,
            )
        }
    };
    drop(test_bed);

    let failing = exploration.findings.iter().filter(|finding| finding.fails).count();
    (exploration.verdict, exploration.reason) = match (failing, &undetermined) {
        (0, None) => (Verdict::Pass, None),
        (0, Some(why)) => (Verdict::Inconclusive, Some(why.clone())),
        _ => {
            exploration.notes.extend(undetermined.clone());
            (Verdict::Fail, Some(format!("{} found", counted(failing as u64, "bug"))))
        }
    };
    exploration.duration_ms = started_at.elapsed().as_millis() as u64;
    if !session.is_stopping() {
        match record(session, options, &exploration, recorded_findings, undetermined) {
            Ok(run_id) => exploration.run = Some(run_id),
            Err(error) => {
                session.log(format_args!("warning: the report is not stored: {}", error.message))
            }
        }
    }
    Ok(exploration)
}

/// Fills in the cases and the findings. Returns why the exploration cannot pass, if it cannot.
fn explore_baseline(
    test_bed: &mut TestBed<'_>,
    baseline: &Baseline,
    options: &ExploreOptions,
    deadline: Instant,
    exploration: &mut Exploration,
    recorded_findings: &mut Vec<Finding>,
) -> Option<String> {
    let session = test_bed.session;
    let mut runner = CaseRunner::new(test_bed, baseline, options, deadline);
    let has_dependency =
        exploration.dependencies.iter().any(|dependency| dependency.untouched.is_none());
    let stopped = if options.is_map_only {
        runner.plan.waiting.clear();
        exploration.dependencies.is_empty().then(|| NOTHING_CAPTURED.into())
    } else if !runner.plan.waiting.is_empty() {
        session.log(format_args!(
            "{} planned. The command will now run many times, and its writes will repeat: use data that you can lose",
            counted(runner.plan.waiting.len() as u64, "case"),
        ));
        runner.run_all().err().map(|error| error.message)
    } else if exploration.dependencies.is_empty() {
        Some(NOTHING_CAPTURED.into())
    } else if has_dependency && !options.only.is_empty() {
        Some("no case matches --only".into())
    } else {
        Some("nothing was captured that can be faulted: the map says why".into())
    };
    exploration.cases = runner.counts();
    let mut undetermined = runner
        .undetermined
        .take()
        .filter(|_| options.findings.fail_on.contains(&FindingKind::DoubleWrite));
    match runner.unexplained_breakdown() {
        Some((kind, why)) if options.findings.fail_on.contains(&kind) => undetermined = Some(why),
        other => exploration.notes.extend(other.map(|(_, why)| why)),
    }
    let unsaved = runner
        .findings
        .save(options)
        .err()
        .map(|error| format!("the findings' scenarios cannot be written: {error}"));
    exploration.notes.extend(unsaved);
    (exploration.findings, *recorded_findings) = runner.findings.report(baseline, options);
    exploration.call_sites = summary::call_sites(baseline, runner.into_results());
    let is_open_question = |finding: &&ExploredFinding| {
        !finding.fails && options.findings.fail_on.contains(&finding.kind)
    };
    let likely = exploration
        .findings
        .iter()
        .find(is_open_question)
        .map(|finding| format!("{} is likely: {}", finding.kind.name(), finding.summary));
    stopped.or(undetermined).or(likely)
}

const NOTHING_CAPTURED: &str = "nothing was captured: the command opened no TCP connection to a dependency. \
    If it calls a service that is already running, have --start start that service";

/// Stores the report as the result of one more run, so that the console shows it.
fn record(
    session: &Session<'_>,
    options: &ExploreOptions,
    exploration: &Exploration,
    findings: Vec<Finding>,
    undetermined: Option<String>,
) -> Result<String, Error> {
    // A command line may hold a secret, so none is stored.
    let mut stored = Box::new(exploration.clone());
    for finding in &mut stored.findings {
        finding.reproduce = format!("brownout run {} --capture -- COMMAND", finding.scenario);
    }
    let run = session.local.run_driven(
        &fault_free_scenario("explore", &options.findings)?,
        None,
        |run_id, _| {
            session
                .local
                .agent
                .judge(run_id, Judgement { findings, undetermined, exploration: Some(stored) });
            CommandExit::Code(0)
        },
    )?;
    Ok(run.id)
}
