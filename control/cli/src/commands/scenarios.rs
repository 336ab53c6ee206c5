//! `brownout scenarios`: manages the scenarios stored on the platform.

use std::path::PathBuf;

use brownout_runner::{Client, Error};
use serde_json::{Value, json};

use crate::exit::Exit;
use crate::files;
use crate::listing::{PagingArgs, format_cell};
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store a scenario under its name, so that runs and schedules can name it
    Add { file: PathBuf },
    /// List every stored version, newest first
    List(PagingArgs),
    /// Print a scenario as JSON
    Show {
        #[arg(value_name = "ID[@VERSION]")]
        id: String,
    },
    /// Delete every version of a scenario
    Delete { id: String },
}

pub fn run(command: &Command, client: &Client, output: &Output) -> Result<Exit, Error> {
    match command {
        Command::Add { file } => {
            let stored: Value =
                client.post("scenarios", &[], &json!(files::scenario(file)?)).fetch_blocking()?;
            output.print_message(
                &stored,
                format_args!(
                    "{}@{}",
                    format_cell(stored.get("id")),
                    format_cell(stored.get("version"))
                ),
            )
        }
        Command::List(PagingArgs { limit, cursor }) => {
            let page = client
                .get("scenarios", &[])
                .query(&json!({ "limit": limit, "cursor": cursor }))
                .fetch_blocking()?;
            output.print_page(
                &page,
                [
                    ("scenario", "/id"),
                    ("version", "/version"),
                    ("stored", "/stored_at"),
                    ("kept", "/kept"),
                ],
                "no scenarios; store one with `brownout scenarios add FILE`",
            )
        }
        Command::Show { id } => {
            let stored: Value = client.get("scenarios/{}", &[id]).fetch_blocking()?;
            output.print_message(&stored, format_args!("{:#}", stored["scenario"]))
        }
        Command::Delete { id } => output.print_message(
            &client.delete("scenarios/{}", &[id]).fetch_blocking()?,
            format_args!("deleted {id}"),
        ),
    }
}
