//! `brownout budget`: shows or sets the account's fault budget.

use std::time::Duration;

use brownout_runner::{Client, Error};
use serde_json::json;

use crate::exit::Exit;
use crate::flags::{parse_duration, saturating_millis};
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the account's tokens, units and plan
    Show,
    /// Set the account's bucket, within its plan
    #[command(arg_required_else_help = true)]
    Set {
        #[arg(long, value_name = "TOKENS")]
        capacity: Option<u64>,
        /// The time to earn one token, such as 3s
        #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
        refill_every: Option<Duration>,
    },
}

pub fn run(command: &Command, client: &Client, output: &Output) -> Result<Exit, Error> {
    let request = match command {
        Command::Show => client.get("budget", &[]),
        Command::Set { capacity, refill_every } => {
            let refill_every_ms = refill_every.map(saturating_millis);
            client.patch(
                "budget",
                &[],
                &json!({ "capacity": capacity, "refill_every_ms": refill_every_ms }),
            )
        }
    };
    output.print_record(
        &request.fetch_blocking()?,
        &[
            ("account", "/account"),
            ("tokens available", "/available"),
            ("tokens reserved", "/reserved"),
            ("capacity", "/capacity"),
            ("largest capacity", "/plan/max_budget"),
            ("ms to earn one", "/refill_every_ms"),
            ("units left", "/units"),
            ("units a month", "/plan/units"),
            ("concurrent runs", "/plan/concurrent_runs"),
            ("faults held by", "/hold_by"),
        ],
    )
}
