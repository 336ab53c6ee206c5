//! Running the same thing several times, and writing out what came of it.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use brownout_model::compare::MAX_REPEATS;
use brownout_model::{Run, Status};
use serde_json::json;

use crate::client::Client;
use crate::exit::{Error, Exit};
use crate::output::Output;
use crate::reports::Format;
use crate::signals::Signals;
use crate::state::wait;

#[derive(clap::Args)]
pub struct Repeats {
    /// Run it this many times, up to 20. `compare` then takes each run as one batch
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=MAX_REPEATS as u64))]
    repeat: Option<u64>,
    /// Write the load's latencies here, second by second, as an HdrHistogram log
    #[arg(long, value_name = "FILE", conflicts_with = "repeat")]
    hdr_log: Option<PathBuf>,
}

impl Repeats {
    /// Refuses now what would otherwise come out only after the run.
    pub fn suit(&self, order: &serde_json::Value, output: &Output) -> Result<(), Error> {
        let has_no_load = order["scenario"].is_object() && order["scenario"]["load"].is_null();
        if self.hdr_log.is_some() && has_no_load {
            Err(Error::refused("--hdr-log needs a scenario with [load]"))
        } else if self.repeat.is_some() && !matches!(output.format, Format::Text | Format::Json) {
            Err(Error::refused(
                "--repeat prints text or JSON; `runs show ID --format` writes one run in any other way",
            ))
        } else {
            Ok(())
        }
    }

    pub fn run(
        &self,
        client: &Client,
        signals: &Signals,
        output: &Output,
        mut once: impl FnMut() -> Result<Run, Error>,
    ) -> Result<Exit, Error> {
        let Some(times) = self.repeat else {
            // Opened first, so that a bad path costs no run.
            let log = self.hdr_log.as_deref().map(Log::open).transpose()?;
            let run = once()?;
            let exit = output.report(&run)?;
            let written = log
                .filter(|_| run.result.is_some())
                .map_or(Ok(()), |log| log.fill(client, &run.id));
            // The run's document is out already, and there is only ever one.
            return Ok(written.map_or_else(
                |error| {
                    output.note(format_args!("error: {}", error.message));
                    if exit == Exit::Passed { error.status.into() } else { exit }
                },
                |()| exit,
            ));
        };
        let mut runs: Vec<Run> = Vec::new();
        while (runs.len() as u64) < times
            && !signals.has_come()
            && runs.last().is_none_or(|run| run.result.is_some() && run.status != Status::Cancelled)
        {
            output.note(format_args!("run {} of {times}", runs.len() + 1));
            let run = once()?;
            output.text(format_args!(
                "{}\n",
                brownout_report::text(&run, console::colors_enabled())
            ))?;
            runs.push(run);
        }
        let first_with = |status| runs.iter().find(|run| run.status == status);
        let worst = [Status::Refused, Status::Cancelled, Status::Failed, Status::Error]
            .into_iter()
            .find_map(first_with);
        let status = worst.map_or(
            if (runs.len() as u64) < times { Status::Cancelled } else { Status::Passed },
            |run| run.status,
        );
        let passed = runs.iter().filter(|run| run.status == Status::Passed).count();
        let document =
            json!({ "status": status, "reason": worst.map(|run| &run.reason), "runs": runs });
        output
            .result(format_args!("{passed} of {times} runs passed\n"), &document)
            .map(|()| status.into())
    }
}

/// What the file holds stays until there is something to put in its place.
pub struct Log<'a>(&'a Path, File);

impl<'a> Log<'a> {
    pub fn open(path: &'a Path) -> Result<Self, Error> {
        let file = File::options().write(true).create(true).truncate(false).open(path);
        file.map(|file| Self(path, file))
            .map_err(|error| Error::refused(format!("cannot write {}: {error}", path.display())))
    }

    pub fn fill(self, client: &Client, run: &str) -> Result<(), Error> {
        let Self(path, mut file) = self;
        wait(async {
            let mut answer = client.get("runs/{}/hdr-log", &[run]).open().await?;
            // A pipe has no length.
            let _ = file.set_len(0);
            while let Some(chunk) = answer.chunk().await.map_err(Error::broken)? {
                file.write_all(&chunk).map_err(|error| {
                    Error::broken(format!("cannot write {}: {error}", path.display()))
                })?;
            }
            Ok(())
        })
    }
}
