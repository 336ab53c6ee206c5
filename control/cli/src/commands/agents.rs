//! `brownout agents`: lists, enrols and removes agents.

use brownout_runner::{Client, Error};
use serde_json::{Value, json};

use crate::exit::Exit;
use crate::listing::format_cell;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the agents that can take runs
    List,
    /// Print the token of a new agent, for its policy's token_file
    #[command(alias = "enroll")]
    Enrol { name: String },
    /// Revoke an agent's token and end its runs
    Remove { name: String },
}

pub fn run(command: &Command, client: &Client, output: &Output) -> Result<Exit, Error> {
    match command {
        Command::List => {
            let columns = [
                ("agent", "/name"),
                ("connected", "/connected"),
                ("since", "/since"),
                ("environment", "/policy/environment"),
                ("production", "/policy/production"),
                ("faults", "/policy/faults"),
                ("load", "/policy/load"),
                ("proxies", "/policy/proxies"),
                ("labels", "/policy/labels"),
            ];
            output.print_page(
                &client.get("agents", &[]).fetch_blocking()?,
                columns,
                "no agents; start one with `brownout agent --policy FILE`",
            )
        }
        Command::Enrol { name } => {
            let issued: Value =
                client.post("agents", &[], &json!({ "name": name })).fetch_blocking()?;
            output.print_message(&issued, format_cell(issued.get("token")))
        }
        Command::Remove { name } => output.print_message(
            &client.delete("agents/{}", &[name]).fetch_blocking()?,
            format_args!("removed {name}"),
        ),
    }
}
