//! `brownout runs`.

use std::io::IsTerminal;

use brownout_model::Run;
use serde_json::{Value, json};

use super::word;
use crate::client::Client;
use crate::exit::{Error, Exit};
use crate::follow::Follower;
use crate::listing::Paging;
use crate::output::Output;
use crate::repeats::Log;
use crate::reports::Format;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List runs, newest first
    List(Box<Filter>),
    /// Print a run's report
    Show {
        id: String,
        /// How to print it
        #[arg(long, value_enum, ignore_case = true)]
        format: Option<Format>,
    },
    /// Follow a run to its end, and exit as `run` would
    Watch { id: String },
    /// List a run's frames
    Frames {
        id: String,
        #[command(flatten)]
        paging: Paging,
    },
    /// Write a run's load, second by second, as an HdrHistogram log
    HdrLog { id: String, file: std::path::PathBuf },
    /// End a run's faults now, or take it out of the queue
    Cancel { id: String },
    /// Allow a production run to start. `runs show` says what it will do
    Confirm { id: String },
}

#[derive(clap::Args)]
pub struct Filter {
    /// queued, running, passed, failed, error, cancelled or refused
    #[arg(long, value_parser = word)]
    status: Option<String>,
    /// checks, load, capacity, replay, faults or scenario
    #[arg(long, value_parser = word)]
    kind: Option<String>,
    #[arg(long)]
    environment: Option<String>,
    #[arg(long)]
    agent: Option<String>,
    #[arg(long, value_name = "ID")]
    scenario: Option<String>,
    #[arg(long)]
    change: Option<String>,
    /// Created at or after this time in UTC, such as 2027-01-31
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Created before this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    #[command(flatten)]
    paging: Paging,
}

pub fn run(command: &Command, client: &Client, output: &Output) -> Result<Exit, Error> {
    let read = |id: &str| client.get("runs/{}", &[id]).wait::<Run>();
    match command {
        Command::List(filter) => {
            let Filter { status, kind, environment, agent, scenario, change, since, until, paging } =
                &**filter;
            let query = json!({
                "status": status, "kind": kind, "environment": environment, "agent": agent, "scenario": scenario,
                "change": change, "since": since, "until": until, "limit": paging.limit, "cursor": paging.cursor,
            });
            let columns = [
                ("run", "/id"),
                ("status", "/status"),
                ("kind", "/kind"),
                ("scenario", "/scenario/id"),
                ("agent", "/executor"),
                ("created", "/created_at"),
                ("change", "/started_by/change"),
            ];
            output.page(
                &client.get("runs", &[]).query(&query).wait()?,
                columns,
                "no runs; start one with `brownout run`",
            )
        }
        Command::Show { id, .. } => output.show(&read(id)?).map(|()| Exit::Passed),
        Command::Watch { id } => output.report(
            &Follower { client, output, signals: None, agent: None }.follow(read(id)?, None)?,
        ),
        Command::Frames { id, paging } => {
            let page = client
                .get("runs/{}/frames", &[id])
                .query(&json!({ "limit": paging.limit, "cursor": paging.cursor }))
                .wait()?;
            let columns = [
                ("id", "/id"),
                ("event", "/event"),
                ("at ms", "/data/at_ms"),
                ("phase", "/data/phase"),
                ("fault", "/data/fault/description"),
                ("ended by", "/data/fault/ended_by"),
                ("requests", "/data/requests"),
                ("failures", "/data/failures"),
                ("p99 ms", "/data/p99_ms"),
            ];
            output.page(&page, columns, "no frames yet")
        }
        Command::HdrLog { id, file } => {
            Log::open(file)?.fill(client, id)?;
            output.done(
                &json!({ "file": file.to_string_lossy() }),
                format_args!("wrote {}", file.display()),
            )
        }
        Command::Cancel { id } => output.done(
            &client.post("runs/{}/cancel", &[id], &json!({})).wait::<Value>()?,
            format_args!("cancelled {id}"),
        ),
        Command::Confirm { id } => {
            let asked = read(id)?;
            output.text(brownout_report::text(&asked, false))?;
            if asked.awaits_confirmation() && !is_sure(output) {
                return Err(Error::refused("not confirmed"));
            }
            let seen = json!({ "version": asked.scenario.version, "agent": asked.executor });
            output.done(
                &client.post("runs/{}/confirm", &[id], &seen).wait()?,
                format_args!("\nconfirmed {id}"),
            )
        }
    }
}

/// Without a terminal, the password was the answer.
fn is_sure(output: &Output) -> bool {
    let (input, mut answer) = (std::io::stdin(), String::new());
    if input.is_terminal() {
        output.note("\nStart this in production? Type yes:");
    }
    !input.is_terminal()
        || (input.read_line(&mut answer).is_ok() && answer.trim().eq_ignore_ascii_case("yes"))
}
