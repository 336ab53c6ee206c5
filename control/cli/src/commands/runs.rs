//! `brownout runs`: lists, shows, follows, cancels and confirms runs.

use std::io::IsTerminal;

use brownout_model::Run;
use brownout_report::words::printable;
use brownout_runner::{Client, Error, RunFollower};
use serde_json::{Value, json};

use crate::exit::Exit;
use crate::fault_wait::wait_until_runs_have_no_faults;
use crate::flags::normalize_keyword;
use crate::hdr_log::HdrLogFile;
use crate::listing::PagingArgs;
use crate::output::Output;
use crate::report_format::ReportFormat;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List runs, newest first
    List(Box<RunFilter>),
    /// Print a run's report
    Show {
        id: String,
        /// How to print it
        #[arg(long, value_enum, ignore_case = true)]
        format: Option<ReportFormat>,
    },
    /// Follow a run to its end, and exit as `run` would
    Watch { id: String },
    /// List a run's frames
    Frames {
        id: String,
        #[command(flatten)]
        paging: PagingArgs,
    },
    /// Write a run's load, second by second, as an HdrHistogram log
    HdrLog { id: String, file: std::path::PathBuf },
    /// End a run's faults now, or take it out of the queue
    Cancel { id: String },
    /// Allow a production run to start. `runs show` says what it will do
    Confirm { id: String },
}

#[derive(clap::Args)]
pub struct RunFilter {
    /// queued, running, passed, failed, error, cancelled or refused
    #[arg(long, value_parser = normalize_keyword)]
    status: Option<String>,
    /// checks, load, capacity, replay, faults or scenario
    #[arg(long, value_parser = normalize_keyword)]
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
    paging: PagingArgs,
}

pub fn run(command: &Command, client: &Client, output: &Output) -> Result<Exit, Error> {
    let fetch_run = |id: &str| client.get_run(id).fetch_blocking::<Run>();
    match command {
        Command::List(filter) => {
            let RunFilter {
                status,
                kind,
                environment,
                agent,
                scenario,
                change,
                since,
                until,
                paging,
            } = &**filter;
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
            output.print_page(
                &client.get("runs", &[]).query(&query).fetch_blocking()?,
                columns,
                "no runs; start one with `brownout run`",
            )
        }
        Command::Show { id, .. } => output.print_run(&fetch_run(id)?).map(|()| Exit::Passed),
        Command::Watch { id } => {
            let follower =
                RunFollower { client, reporter: output, signals: None, local_agent: None };
            output.print_verdict(&follower.follow(fetch_run(id)?, None)?)
        }
        Command::Frames { id, paging } => {
            let page = client
                .get("runs/{}/frames", &[id])
                .query(&json!({ "limit": paging.limit, "cursor": paging.cursor }))
                .fetch_blocking()?;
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
            output.print_page(&page, columns, "no frames yet")
        }
        Command::HdrLog { id, file } => {
            HdrLogFile::open(file)?.download(client, id)?;
            output.print_message(
                &json!({ "file": file.to_string_lossy() }),
                format_args!("wrote {}", file.display()),
            )
        }
        Command::Cancel { id } => {
            let run: Value = client.cancel_run(id).fetch_blocking()?;
            wait_until_runs_have_no_faults(std::slice::from_ref(&run), client, output);
            output.print_message(&run, format_args!("cancelled {id}"))
        }
        Command::Confirm { id } => {
            let run = fetch_run(id)?;
            output.print_text(brownout_report::text(&run, false))?;
            if run.awaits_confirmation() {
                output.print_text(format_review(
                    &client.get("runs/{}/review", &[id]).fetch_blocking()?,
                ))?;
            }
            if run.awaits_confirmation() && !user_confirms(output) {
                return Err(Error::refused("not confirmed"));
            }
            let confirmed_details = json!({
                "version": run.scenario.version,
                "agent": run.executor,
            });
            output.print_message(
                &client.post("runs/{}/confirm", &[id], &confirmed_details).fetch_blocking()?,
                format_args!("\nconfirmed {id}"),
            )
        }
    }
}

/// Without a terminal nothing is asked, and giving the password counts as the confirmation.
fn user_confirms(output: &Output) -> bool {
    let stdin = std::io::stdin();
    if !stdin.is_terminal() {
        return true;
    }
    output.log("\nStart this in production? Type yes:");
    let mut answer = String::new();
    stdin.read_line(&mut answer).is_ok() && answer.trim().eq_ignore_ascii_case("yes")
}

fn format_review(review: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let reasons =
        Vec::from_iter(items(&review["risk"]["factors"]).iter().map(|factor| text(&factor["why"])));
    let mut lines = vec![format!(
        "\nAsked by {}. The risk is {}: {}.\n",
        text(&review["asked_by"]),
        text(&review["risk"]["level"]),
        reasons.join("; ")
    )];
    for step in items(&review["timeline"]) {
        lines.push(format!("{:>12}  {}", text(&step["when"]), text(&step["what"])));
        lines.extend(
            items(&step["details"]).iter().map(|detail| format!("{:16}{}", "", text(detail))),
        );
    }
    printable(&(lines.join("\n") + "\n")).to_string()
}
