//! `brownout faults`: starts, lists and stops single faults.

mod add;
mod end;
mod menu;

use std::path::PathBuf;

use brownout_runner::Error;
use serde_json::{Value, json};

use crate::auth::ApiCommand;
use crate::exit::Exit;
use crate::fault_wait::wait_until_runs_have_no_faults;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the kinds of fault with their prices, and a policy's bounds
    Menu {
        /// Also show what this policy allows
        #[arg(long, value_name = "FILE")]
        policy: Option<PathBuf>,
    },
    /// Start one fault on a running agent
    Add(Box<add::Args>),
    /// List the faults that are live
    List,
    /// End one fault that was added by hand
    End {
        /// The fault's run, as `faults list` shows it
        run: String,
        /// Its index in that run. Without it, all of the run's faults end
        index: Option<usize>,
    },
    /// End every fault, and cancel every run of the account
    Stop {
        /// Also refuse new faults until `faults release`
        #[arg(long)]
        hold: bool,
    },
    /// Allow faults again after `faults stop --hold`
    Release,
}

pub fn run(api: &ApiCommand<Command>, output: &Output) -> Result<Exit, Error> {
    let auth = &api.auth;
    match &api.command {
        Command::Menu { policy } => menu::run(policy.as_deref(), output),
        Command::Add(args) => add::run(args, auth, output),
        Command::List => {
            let columns = [
                ("fault", "/description"),
                ("proxy", "/proxy"),
                ("agent", "/agent"),
                ("by", "/started_by"),
                ("ms left", "/remaining_ms"),
                ("run", "/run"),
                ("index", "/index"),
            ];
            let page =
                auth.with_client(output, |client| client.get("faults", &[]).fetch_blocking())?;
            output.print_page(&page, columns, "no fault is live")
        }
        Command::End { run, index } => end::run(run, *index, auth, output),
        Command::Stop { hold } => {
            let stopped: Value = auth.with_client(output, |client| {
                let stopped: Value =
                    client.post("faults/stop", &[], &json!({ "hold": hold })).fetch_blocking()?;
                if let Some(runs) = stopped["items"].as_array().filter(|runs| !runs.is_empty()) {
                    wait_until_runs_have_no_faults(runs, client, output);
                }
                Ok(stopped)
            })?;
            let count = stopped["items"].as_array().map_or(0, Vec::len);
            let mut message =
                format!("cancelled {}", brownout_policy::counted(count as u64, "run"));
            if *hold {
                message += "; faults are on hold until `brownout faults release`";
            }
            output.print_message(&stopped, message)
        }
        Command::Release => {
            let released = auth.with_client(output, |client| {
                client.post("faults/release", &[], &json!({})).fetch_blocking()
            })?;
            output.print_message(&released, "faults are allowed again")
        }
    }
}
