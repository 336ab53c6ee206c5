//! The demo's last act, in which `explore` finds the shop's double write with no scenario.

use std::time::Duration;

use brownout_explore::{CaptureOptions, ExploreOptions, Session, explore};
use brownout_model::Exploration;
use brownout_policy::findings::FindingKind;
use brownout_policy::measure::Verdict;
use brownout_policy::scenario::Scenario;
use brownout_runner::{AgentMode, Error};
use brownout_samples::{Flaw, OrderDesk, place_orders};
use serde_json::json;

use crate::exit::Exit;
use crate::output::Output;

const QUESTION: &str =
    "Nobody knows of that bug, and nobody has written a scenario. Can `brownout explore` find it?";
const LESSON: &str = "Given only the shop's test, it faulted each call and found the same double write.\n\
Try it on your own service: brownout explore -- YOUR TESTS";
const ORDERS: u32 = 3;
/// The act takes a few seconds. Only a very busy machine reaches this.
const TIME_LIMIT: Duration = Duration::from_secs(120);

/// There is no exploration if this machine does not allow capture.
pub fn run(
    number: usize,
    warehouse_url: &str,
    driver: &str,
    output: &Output,
) -> Result<(Option<Exploration>, Exit), Error> {
    if let Err(why) = brownout_capture::check_support() {
        output.log(format_args!("note: the demo leaves out `brownout explore`, because {why}"));
        return Ok((None, Exit::Passed));
    }
    output.print_text(format_args!("\n{number}. {QUESTION}\n\n"))?;
    let options = explore_options(warehouse_url)?;
    let reporter = output.without_progress();
    let session =
        Session::start(options.capture.settings()?, driver, AgentMode::Ephemeral, &reporter)?;
    let mut exploration = explore(&session, &options)?;
    // The demo stores nothing, so this id would lead nowhere.
    exploration.run = None;
    output
        .print_text(brownout_report::exploration_text(&exploration, console::colors_enabled()))?;

    let has_double_write = exploration
        .findings
        .iter()
        .any(|finding| finding.kind == FindingKind::DoubleWrite && finding.fails);
    if !has_double_write {
        output.log("error: the exploration did not end as the demo expects");
        let is_inconclusive = exploration.verdict == Verdict::Inconclusive;
        let exit = if is_inconclusive { Exit::Inconclusive } else { Exit::Failed };
        return Ok((Some(exploration), exit));
    }
    output.print_text(format_args!("\n{LESSON}\n"))?;
    Ok((Some(exploration), Exit::Passed))
}

/// The command that is explored. Like many test suites, it starts the service and then calls it.
pub fn run_shop_test(warehouse_url: &str) -> Result<Exit, Error> {
    let desk =
        OrderDesk { flaw: Flaw::DoubleWrite, is_repaired: false, sends_identical_requests: false };
    let desk = desk.start(warehouse_url).map_err(Error::internal)?;
    place_orders(&desk.url(), ORDERS).map_err(Error::internal)?;
    Ok(Exit::Passed)
}

fn explore_options(warehouse_url: &str) -> Result<ExploreOptions, Error> {
    let program = std::env::current_exe().map_err(Error::internal)?;
    let command = vec![program.into(), "demo".into(), "--test-shop".into(), warehouse_url.into()];
    let settings = json!({ "fail_on": ["double_write"], "findings": { "differential": true } });
    Ok(ExploreOptions {
        capture: CaptureOptions { command, ..CaptureOptions::default() },
        time: TIME_LIMIT,
        // A stall alone would take ten seconds.
        only: vec!["lost answer".into(), "error".into()],
        findings: Scenario::from_json(&settings).map_err(Error::internal)?.findings_settings,
        is_map_only: false,
        folder: None,
    })
}
