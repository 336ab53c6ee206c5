//! Runs a scenario once or `--repeat` times, and prints the results.

use std::path::PathBuf;

use brownout_model::compare::MAX_REPEATS;
use brownout_model::{Run, Status};
use brownout_runner::{Client, Error, Signals};
use serde_json::{Value, json};

use crate::exit::Exit;
use crate::hdr_log::HdrLogFile;
use crate::output::Output;
use crate::report_format::ReportFormat;

/// The first of these that any run has is the status of the whole series.
const WORST_STATUS_FIRST: [Status; 4] =
    [Status::Refused, Status::Cancelled, Status::Failed, Status::Error];

#[derive(clap::Args)]
pub struct RepeatArgs {
    /// Run it this many times, up to 20. `compare` then takes each run as one batch
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=MAX_REPEATS as u64))]
    repeat: Option<u64>,
    /// Write the load's latencies here, second by second, as an HdrHistogram log
    #[arg(long, value_name = "FILE", conflicts_with = "repeat")]
    hdr_log: Option<PathBuf>,
}

impl RepeatArgs {
    /// Refuses flags that would otherwise fail only after the run.
    pub fn validate(&self, run_request: &Value, output: &Output) -> Result<(), Error> {
        let scenario = &run_request["scenario"];
        if self.hdr_log.is_some() && scenario.is_object() && scenario["load"].is_null() {
            return Err(Error::refused("--hdr-log needs a scenario with [load]"));
        }
        if self.repeat.is_some()
            && !matches!(output.format, ReportFormat::Text | ReportFormat::Json)
        {
            return Err(Error::refused(
                "--repeat prints text or JSON; `runs show ID --format` writes one run in any other way",
            ));
        }
        Ok(())
    }

    pub fn run(
        &self,
        client: &Client,
        signals: &Signals,
        output: &Output,
        mut run_once: impl FnMut() -> Result<Run, Error>,
    ) -> Result<Exit, Error> {
        if let Some(times) = self.repeat {
            return run_repeatedly(times, signals, output, run_once);
        }
        // The file is opened first, so that a bad path does not waste a run.
        let hdr_log = self.hdr_log.as_deref().map(HdrLogFile::open).transpose()?;
        let run = run_once()?;
        let exit = output.print_verdict(&run)?;
        if let Some(hdr_log) = hdr_log
            && run.result.is_some()
            && let Err(error) = hdr_log.download(client, &run.id)
        {
            // Returning the error would print a second JSON document after the run's.
            output.log(format_args!("error: {}", error.message));
            if exit == Exit::Passed {
                return Ok(error.status.into());
            }
        }
        Ok(exit)
    }
}

fn run_repeatedly(
    times: u64,
    signals: &Signals,
    output: &Output,
    mut run_once: impl FnMut() -> Result<Run, Error>,
) -> Result<Exit, Error> {
    let mut runs = Vec::new();
    for number in 1..=times {
        if signals.is_stop_requested() {
            break;
        }
        output.log(format_args!("run {number} of {times}"));
        let run = run_once()?;
        output.print_text(ReportFormat::Text.render(&run) + "\n")?;
        let ends_series = run.result.is_none() || run.status == Status::Cancelled;
        runs.push(run);
        if ends_series {
            break;
        }
    }
    let first_with = |status| runs.iter().find(|run| run.status == status);
    let worst = WORST_STATUS_FIRST.into_iter().find_map(first_with);
    let status = match worst {
        Some(run) => run.status,
        None if (runs.len() as u64) < times => Status::Cancelled,
        None => Status::Passed,
    };
    let passed = runs.iter().filter(|run| run.status == Status::Passed).count();
    let document =
        json!({ "status": status, "reason": worst.map(|run| &run.reason), "runs": runs });
    output.print_result(format_args!("{passed} of {times} runs passed\n"), &document)?;
    Ok(status.into())
}
