//! `brownout schedules`: manages the schedules that start runs.

use std::path::PathBuf;

use brownout_runner::{Client, Error};
use serde_json::json;

use crate::exit::Exit;
use crate::files;
use crate::listing::Column;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a scenario on a timetable
    Add {
        /// The scenario's file, or a stored one's ID or ID@VERSION
        scenario: PathBuf,
        /// Five fields in UTC, such as '30 4 * * mon-fri'
        #[arg(long)]
        cron: String,
        /// Which agent, where several could run it
        #[arg(long)]
        agent: Option<String>,
    },
    /// List schedules, with their next fires and their skips
    List,
    /// Change a schedule's timetable, scenario or agent
    Change {
        id: String,
        #[arg(long)]
        cron: Option<String>,
        #[arg(long)]
        scenario: Option<PathBuf>,
        #[arg(long)]
        agent: Option<String>,
    },
    /// Stop a schedule from firing, and keep it
    Pause { id: String },
    /// Let a paused schedule fire again
    Resume { id: String },
    /// Delete a schedule
    Delete { id: String },
}

const COLUMNS: [Column; 10] = [
    ("schedule", "/id"),
    ("cron", "/cron"),
    ("scenario", "/scenario/id"),
    ("agent", "/agent"),
    ("next", "/next_at"),
    ("paused", "/paused"),
    ("fired", "/fired"),
    ("skipped", "/skipped"),
    ("missed", "/missed"),
    ("note", "/note"),
];

pub fn run(command: &Command, client: &Client, output: &Output) -> Result<Exit, Error> {
    match command {
        Command::Add { scenario, cron, agent } => {
            let schedule = json!({
                "scenario": files::scenario_or_id(scenario)?,
                "cron": cron,
                "agent": agent,
            });
            output.print_record(
                &client.post("schedules", &[], &schedule).fetch_blocking()?,
                &COLUMNS[..5],
            )
        }
        Command::List => output.print_page(
            &client.get("schedules", &[]).fetch_blocking()?,
            COLUMNS,
            "no schedules; add one with `brownout schedules add`",
        ),
        Command::Change { id, cron, scenario, agent } => {
            let scenario = scenario.as_deref().map(files::scenario_or_id).transpose()?;
            let change = json!({ "scenario": scenario, "cron": cron, "agent": agent });
            output.print_record(
                &client.patch("schedules/{}", &[id], &change).fetch_blocking()?,
                &COLUMNS[..5],
            )
        }
        Command::Pause { id } | Command::Resume { id } => {
            let change = json!({ "paused": matches!(command, Command::Pause { .. }) });
            output.print_record(
                &client.patch("schedules/{}", &[id], &change).fetch_blocking()?,
                &COLUMNS[..6],
            )
        }
        Command::Delete { id } => output.print_message(
            &client.delete("schedules/{}", &[id]).fetch_blocking()?,
            format_args!("deleted {id}"),
        ),
    }
}
