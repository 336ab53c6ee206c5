//! `brownout findings`: lists, shows, closes and reopens findings.

use brownout_runner::{Client, Error};
use serde_json::json;

use crate::exit::Exit;
use crate::flags::normalize_keyword;
use crate::listing::{Column, PagingArgs};
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List what runs have found, once for each signature
    List {
        /// open or closed
        #[arg(long, value_parser = normalize_keyword)]
        status: Option<String>,
        /// Such as double_write
        #[arg(long, value_parser = normalize_keyword)]
        kind: Option<String>,
        #[command(flatten)]
        paging: PagingArgs,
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
            let query = json!({
                "status": status,
                "kind": kind,
                "limit": paging.limit,
                "cursor": paging.cursor,
            });
            output.print_page(
                &client.get("findings", &[]).query(&query).fetch_blocking()?,
                COLUMNS,
                "no findings",
            )
        }
        Command::Show { id } => output.print_record(
            &client.get("findings/{}", &[id]).fetch_blocking()?,
            &[&COLUMNS[..], &DETAILS].concat(),
        ),
        Command::Close { id } => output.print_message(
            &client.post("findings/{}/close", &[id], &json!({})).fetch_blocking()?,
            format_args!("closed {id}"),
        ),
        Command::Reopen { id } => output.print_message(
            &client.post("findings/{}/reopen", &[id], &json!({})).fetch_blocking()?,
            format_args!("reopened {id}"),
        ),
    }
}
