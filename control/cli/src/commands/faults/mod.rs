//! `brownout faults`.

mod add;
mod menu;

pub use menu::kinds;

use std::path::PathBuf;

use serde_json::{Value, json};

use super::Calls;
use crate::exit::{Error, Exit};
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
    /// End every fault, and cancel every run of the account
    Stop {
        /// Also refuse new faults until `faults release`
        #[arg(long)]
        hold: bool,
    },
    /// Allow faults again after `faults stop --hold`
    Release,
}

pub fn run(calls: &Calls<Command>, output: &Output) -> Result<Exit, Error> {
    let who = &calls.who;
    match &calls.command {
        Command::Menu { policy } => menu::run(policy.as_deref(), output),
        Command::Add(args) => add::run(args, who, output),
        Command::List => {
            let columns = [
                ("fault", "/description"),
                ("proxy", "/proxy"),
                ("agent", "/agent"),
                ("ms left", "/remaining_ms"),
                ("run", "/run"),
            ];
            output.page(
                &who.act(output, |client| client.get("faults", &[]).wait())?,
                columns,
                "no fault is live",
            )
        }
        Command::Stop { hold } => {
            let stopped: Value = who.act(output, |client| {
                client.post("faults/stop", &[], &json!({ "hold": hold })).wait()
            })?;
            let runs = brownout_policy::counted(
                stopped["items"].as_array().map_or(0, Vec::len) as u64,
                "run",
            );
            output.done(
                &stopped,
                format_args!(
                    "cancelled {runs}{}",
                    if *hold { "; faults are on hold until `brownout faults release`" } else { "" }
                ),
            )
        }
        Command::Release => output.done(
            &who.act(output, |client| client.post("faults/release", &[], &json!({})).wait())?,
            "faults are allowed again",
        ),
    }
}
