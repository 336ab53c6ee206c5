//! `brownout webhooks`: manages the URLs that receive the account's events.

use brownout_runner::{Client, Error};
use serde_json::json;

use crate::exit::Exit;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List webhooks, with what waits for each
    List,
    /// Send the account's events to a URL, and print the secret that signs them
    Add { url: String },
    /// Delete a webhook
    Delete { id: String },
}

pub fn run(command: &Command, client: &Client, output: &Output) -> Result<Exit, Error> {
    match command {
        Command::List => {
            let columns = [
                ("webhook", "/id"),
                ("url", "/url"),
                ("disabled", "/disabled"),
                ("waiting", "/waiting"),
                ("trouble", "/trouble"),
            ];
            output.print_page(
                &client.get("webhooks", &[]).fetch_blocking()?,
                columns,
                "no webhooks",
            )
        }
        Command::Add { url } => output.print_record(
            &client.post("webhooks", &[], &json!({ "url": url })).fetch_blocking()?,
            &[("webhook", "/id"), ("secret", "/secret")],
        ),
        Command::Delete { id } => output.print_message(
            &client.delete("webhooks/{}", &[id]).fetch_blocking()?,
            format_args!("deleted {id}"),
        ),
    }
}
