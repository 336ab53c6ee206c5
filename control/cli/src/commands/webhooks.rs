//! `brownout webhooks`.

use serde_json::json;

use crate::client::Client;
use crate::exit::{Error, Exit};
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
            output.page(&client.get("webhooks", &[]).wait()?, columns, "no webhooks")
        }
        Command::Add { url } => output.record(
            &client.post("webhooks", &[], &json!({ "url": url })).wait()?,
            &[("webhook", "/id"), ("secret", "/secret")],
        ),
        Command::Delete { id } => {
            output.done(&client.delete("webhooks/{}", &[id]).wait()?, format_args!("deleted {id}"))
        }
    }
}
