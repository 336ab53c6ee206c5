//! `brownout findings`.

use serde_json::json;

use super::word;
use crate::client::Client;
use crate::exit::{Error, Exit};
use crate::listing::{Column, Paging};
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List what runs have found, once for each signature
    List {
        /// open or closed
        #[arg(long, value_parser = word)]
        status: Option<String>,
        /// Such as double_write
        #[arg(long, value_parser = word)]
        kind: Option<String>,
        #[command(flatten)]
        paging: Paging,
    },
    /// Print a finding and its history
    Show { id: String },
    /// Close a finding. A run that sees it again reopens it
    Close { id: String },
    /// Open a closed finding again
    Reopen { id: String },
}

const COLUMNS: [Column; 8] = [
    ("finding", "/id"),
    ("status", "/status"),
    ("kind", "/kind"),
    ("proxy", "/proxy"),
    ("method", "/method"),
    ("path", "/path"),
    ("runs", "/runs_seen"),
    ("last seen", "/last_seen_at"),
];
const DETAILS: [Column; 7] = [
    ("last run", "/last_run"),
    ("first run", "/first_run"),
    ("reopened", "/times_reopened"),
    ("closed by", "/closed_by"),
    ("sureness", "/sureness"),
    ("seen", "/summary"),
    ("fix", "/fix"),
];

pub fn run(command: &Command, client: &Client, output: &Output) -> Result<Exit, Error> {
    match command {
        Command::List { status, kind, paging } => {
            let query = json!({ "status": status, "kind": kind, "limit": paging.limit, "cursor": paging.cursor });
            output.page(&client.get("findings", &[]).query(&query).wait()?, COLUMNS, "no findings")
        }
        Command::Show { id } => output
            .record(&client.get("findings/{}", &[id]).wait()?, &[&COLUMNS[..], &DETAILS].concat()),
        Command::Close { id } => output.done(
            &client.post("findings/{}/close", &[id], &json!({})).wait()?,
            format_args!("closed {id}"),
        ),
        Command::Reopen { id } => output.done(
            &client.post("findings/{}/reopen", &[id], &json!({})).wait()?,
            format_args!("reopened {id}"),
        ),
    }
}
