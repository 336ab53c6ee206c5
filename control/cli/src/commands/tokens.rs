//! `brownout tokens`: manages the account's API tokens.

use brownout_runner::{Client, Error};
use serde_json::{Value, json};

use crate::exit::Exit;
use crate::listing::format_cell;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List API tokens
    List,
    /// Print a new API token
    Add {
        name: String,
        /// May be repeated [default: both]
        #[arg(long, value_parser = SCOPES)]
        scope: Vec<String>,
    },
    /// Revoke a token
    Revoke { name: String },
}

const SCOPES: [&str; 2] = ["reliability:run", "reliability:read"];

pub fn run(command: &Command, client: &Client, output: &Output) -> Result<Exit, Error> {
    match command {
        Command::List => output.print_page(
            &client.get("/tokens", &[]).fetch_blocking()?,
            [
                ("token", "/name"),
                ("scopes", "/scopes"),
                ("created", "/created_at"),
                ("made by", "/made_by"),
            ],
            "no tokens",
        ),
        Command::Add { name, scope } => {
            let scopes = if scope.is_empty() { json!(SCOPES) } else { json!(scope) };
            let issued: Value = client
                .post("/tokens", &[], &json!({ "name": name, "scopes": scopes }))
                .fetch_blocking()?;
            output.print_message(&issued, format_cell(issued.get("token")))
        }
        Command::Revoke { name } => output.print_message(
            &client.delete("/tokens/{}", &[name]).fetch_blocking()?,
            format_args!("revoked {name}"),
        ),
    }
}
