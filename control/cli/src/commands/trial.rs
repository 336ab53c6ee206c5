//! `brownout trial`: tries candidate repairs, and picks the best.

use std::path::PathBuf;
use std::time::Duration;

use brownout_campaign::trial::{RepairAgent, Trial, TrialOptions, TrialReport};
use brownout_report::table;
use brownout_report::words::printable;
use brownout_runner::Error;
use clap::builder::NonEmptyStringValueParser as NotEmpty;

use super::campaign::{DEFAULT_PLAN, with_runner};
use crate::auth::AuthArgs;
use crate::exit::Exit;
use crate::files;
use crate::flags::parse_duration;
use crate::output::Output;

#[derive(clap::Args)]
#[command(after_help = "Candidates run with your own rights. --wrap puts them in a sandbox.")]
pub struct Args {
    /// Repairs to try: branches, commits or patch files
    #[arg(value_name = "CANDIDATE", required_unless_present = "repair")]
    candidates: Vec<String>,
    /// The campaign whose cases are replayed
    #[arg(long, value_name = "FILE", default_value = DEFAULT_PLAN)]
    plan: PathBuf,
    /// The commit that has the failures
    #[arg(long, value_name = "COMMIT", default_value = "HEAD")]
    base: String,
    /// Starts the service from a worktree [default: the plan's]
    #[arg(long, value_name = "CMD", value_parser = NotEmpty::new())]
    start: Option<String>,
    /// Runs the project's own tests in a worktree
    #[arg(long, value_name = "CMD", value_parser = NotEmpty::new())]
    test: String,
    /// A path or glob that a repair may change. May be repeated [default: any]
    #[arg(long, value_name = "GLOB")]
    allow: Vec<String>,
    /// Files that count as tests, beside those with the usual names. May be repeated
    #[arg(long, value_name = "GLOB")]
    protect: Vec<String>,
    /// Replay only this case. May be repeated
    #[arg(long = "case", value_name = "NAME")]
    cases: Vec<String>,
    /// A coding agent. It runs in a worktree, with the findings on stdin and in the file $BROWNOUT_BRIEF
    #[arg(long, value_name = "CMD", value_parser = NotEmpty::new())]
    repair: Option<String>,
    /// How many distinct candidates to ask it for
    #[arg(long, value_name = "N", default_value_t = 3, requires = "repair", value_parser = clap::value_parser!(u8).range(1..=16))]
    repairs: u8,
    /// How long it may take for each
    #[arg(long, value_name = "DURATION", default_value = "30m", requires = "repair", value_parser = parse_duration)]
    repair_timeout: Duration,
    /// A sandbox. It is given each command of a candidate as further arguments
    #[arg(long, value_name = "CMD", value_parser = NotEmpty::new())]
    wrap: Option<String>,
    /// An empty folder for the result [default: a new one under trials/ beside the plan]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
    #[command(flatten)]
    auth: AuthArgs,
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    let mut campaign = files::campaign(&args.plan)?;
    campaign.plan.start = args.start.clone().or(campaign.plan.start);
    let repair = |command| RepairAgent {
        command,
        candidates: args.repairs.into(),
        timeout: args.repair_timeout,
    };
    let options = TrialOptions {
        base: args.base.clone(),
        candidates: args.candidates.clone(),
        test_command: args.test.clone(),
        allow: args.allow.clone(),
        protect: args.protect.clone(),
        repair: args.repair.clone().map(repair),
        sandbox_command: args.wrap.clone(),
        cases: args.cases.clone(),
        folder: args.out.clone(),
    };
    let trial = Trial::new(&campaign, &options)?;
    let report = with_runner(&campaign, &args.auth, output, |runner| Ok(trial.run(runner)?))?;
    let folder = report.folder.display();
    let (exit, headline, next_step) = match (&report.undecided, &report.winner) {
        (Some(reason), _) => (
            Exit::Inconclusive,
            format!("UNDECIDED  {reason}"),
            format!("What was seen is in {folder}/trial.json."),
        ),
        (None, None) => (
            Exit::Failed,
            "NO WINNER".into(),
            format!("The patches and what was seen are in {folder}."),
        ),
        (None, Some(winner)) => (
            Exit::Passed,
            format!("WINNER  {winner}"),
            format!(
                "  git apply {folder}/winner.patch\n  {folder}/pull-request.md has the evidence."
            ),
        ),
    };
    let rows = [vec![TrialReport::HEADING.map(String::from)], report.rows()].concat();
    let attempts = if report.attempts.is_empty() {
        String::new()
    } else {
        format!("Reproduced on the base: {}\n\n{}\n", report.reproduced.join(", "), table(&rows))
    };
    output.print_result(printable(&format!("{headline}\n\n{attempts}{next_step}\n")), &report)?;
    Ok(exit)
}
