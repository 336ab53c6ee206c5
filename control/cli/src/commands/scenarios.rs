//! `brownout scenarios`.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::client::Client;
use crate::exit::{Error, Exit};
use crate::files;
use crate::listing::{Paging, cell};
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store a scenario under its name, so that runs and schedules can name it
    Add { file: PathBuf },
    /// List every stored version, newest first
    List(Paging),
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
                client.post("scenarios", &[], &json!(files::scenario(file)?)).wait()?;
            output.done(
                &stored,
                format_args!("{}@{}", cell(stored.get("id")), cell(stored.get("version"))),
            )
        }
        Command::List(Paging { limit, cursor }) => {
            let page = client
                .get("scenarios", &[])
                .query(&json!({ "limit": limit, "cursor": cursor }))
                .wait()?;
            output.page(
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
            let stored: Value = client.get("scenarios/{}", &[id]).wait()?;
            output.done(&stored, format_args!("{:#}", stored["scenario"]))
        }
        Command::Delete { id } => {
            output.done(&client.delete("scenarios/{}", &[id]).wait()?, format_args!("deleted {id}"))
        }
    }
}
