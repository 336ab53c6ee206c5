//! `brownout explore`: finds the bugs in an unchanged service.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use brownout_explore::{ExploreOptions, Session, explore};
use brownout_model::Status;
use brownout_policy::findings::{FindingKind, FindingsSettings};
use brownout_policy::scenario::Scenario;
use brownout_policy::show_duration;
use brownout_runner::command::ensure_runnable;
use brownout_runner::{AgentMode, Error};
use rustix::process::{Signal, getpid, kill_process};
use serde_json::json;

use crate::capture_flags::CaptureArgs;
use crate::exit::Exit;
use crate::flags::{DriverArg, flag_error, parse_duration};
use crate::output::Output;
use crate::report_format::ReportFormat;

const STALL_RANGE: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(100);
const MAX_TIME: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(clap::Args)]
#[command(
    after_help = "The command runs many times, and its writes repeat. Give it data that you can lose.\n\n\
    Examples:\n  brownout explore -- pytest\n  \
    brownout explore --start 'npm start' --ready http://127.0.0.1:3000/health -- npm run e2e"
)]
pub struct Args {
    #[command(flatten)]
    capture: CaptureArgs,
    /// Only show who calls whom
    #[arg(long)]
    map: bool,
    /// Cases run, the most valuable first, until this is spent
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse_duration)]
    time: Duration,
    /// A wait this long, with no timeout firing, is a long_wait
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    stall: Duration,
    /// Run only the cases whose dependency, operation, front request or fault has this text. May be repeated
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    /// The findings that fail the exploration, when sure: a list, `all` or `none`
    #[arg(
        long,
        value_name = "KINDS",
        value_delimiter = ',',
        default_value = "double_write,crash,no_recovery,retry_storm"
    )]
    fail_on: Vec<String>,
    /// More attempts than this at one call are a retry_storm
    #[arg(long, value_name = "N", default_value_t = 3)]
    max_attempts: u64,
    /// A path or a command that does no harm when it is repeated. May be repeated
    #[arg(long, value_name = "CALL")]
    safe_to_repeat: Vec<String>,
    /// Take a repeated idempotency key for honoured, unless the answers show otherwise
    #[arg(long)]
    trust_idempotency_keys: bool,
    /// Where the scenarios of findings are written [default: brownout/found]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
    /// How to print the result
    #[arg(long, value_enum, ignore_case = true)]
    pub format: Option<ReportFormat>,
    #[command(flatten)]
    driver: DriverArg,
    /// For `brownout mcp`, whose exploration must not outlive it
    #[arg(long, hide = true)]
    stop_when_stdin_closes: bool,
    /// What drives the service, such as its tests
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    ensure_runnable(&args.command)?;
    if args.time.is_zero() || args.time > MAX_TIME {
        return Err(Error::refused(format!(
            "--time: give more than 0s, and at most {}",
            show_duration(MAX_TIME)
        )));
    }
    let options = ExploreOptions {
        capture: args.capture.options(&args.command),
        time: args.time,
        only: args.only.clone(),
        findings: args.findings_settings()?,
        is_map_only: args.map,
        folder: Some(args.output_folder()?),
    };
    if args.stop_when_stdin_closes {
        raise_sigterm_when_stdin_closes()?;
    }
    let reporter = output.without_progress();
    let driver = args.driver.driver.to_lowercase();
    let session =
        Session::start(options.capture.settings()?, &driver, AgentMode::Private, &reporter)?;
    let exploration = explore(&session, &options)?;
    output.print_result(output.format.render_exploration(&exploration), &exploration)?;
    Ok(Status::from(exploration.verdict).into())
}

fn raise_sigterm_when_stdin_closes() -> Result<(), Error> {
    let watch = || {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        let _ = kill_process(getpid(), Signal::TERM);
    };
    std::thread::Builder::new().name("stdin".into()).spawn(watch).map_err(Error::internal)?;
    Ok(())
}

impl Args {
    /// A folder that cannot be made is refused now, and not after the exploration.
    fn output_folder(&self) -> Result<PathBuf, Error> {
        // The program itself is often a file named `brownout` in the project's folder.
        let default =
            if Path::new("brownout").is_file() { "brownout-found" } else { "brownout/found" };
        let folder = self.out.clone().unwrap_or(default.into());
        match folder.ancestors().find(|path| path.is_file()) {
            Some(file) => Err(Error::refused(format!(
                "--out: {} is a file, and a folder is needed",
                file.display()
            ))),
            None => Ok(folder),
        }
    }

    /// The flags are checked as a scenario's keys are, since each case's scenario has them.
    fn findings_settings(&self) -> Result<FindingsSettings, Error> {
        if !STALL_RANGE.contains(&self.stall) {
            let [least, most] =
                [STALL_RANGE.start(), STALL_RANGE.end()].map(|limit| show_duration(*limit));
            return Err(Error::refused(format!("--stall: give from {least} to {most}")));
        }
        let mut fail_on = Vec::new();
        for word in self.fail_on.iter().map(|word| word.trim().to_lowercase()) {
            match word.as_str() {
                "all" => fail_on.extend(
                    FindingKind::ALL
                        .into_iter()
                        .filter(|kind| kind.is_differential())
                        .map(|kind| kind.name().into()),
                ),
                "none" | "" => {}
                _ => fail_on.push(word),
            }
        }
        let scenario = Scenario::from_json(&json!({
            "fail_on": fail_on,
            "findings": {
                "differential": true,
                "stall": show_duration(self.stall),
                "max_attempts": self.max_attempts,
                "safe_to_repeat": self.safe_to_repeat,
                "trust_idempotency_keys": self.trust_idempotency_keys,
            },
        }));
        let name_flag =
            |problem: brownout_policy::file::Problem| match problem.key.starts_with("fail_on") {
                true => Error::refused(format!("--fail-on: {}", problem.message)),
                false => flag_error(problem),
            };
        Ok(scenario.map_err(name_flag)?.findings_settings)
    }
}
