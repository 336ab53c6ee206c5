//! One module for each command.

pub mod agent;
pub mod agents;
pub mod budget;
pub mod campaign;
pub mod capacity;
pub mod check;
pub mod compare;
pub mod console;
pub mod demo;
pub mod faults;
pub mod findings;
pub mod generate;
pub mod history;
pub mod init;
pub mod load;
pub mod mcp;
mod one_url;
pub mod people;
pub mod platform;
pub mod replay;
pub mod run;
pub mod runs;
pub mod scenarios;
pub mod schedules;
pub mod tokens;
pub mod toxiproxy;
pub mod trial;
pub mod webhooks;

use std::time::Duration;

use brownout_policy::file::Problem;
use serde_json::{Map, Value};

use crate::client::{Client, Who};
use crate::exit::{Error, Exit};
use crate::output::Output;

/// Commands that are calls to a platform's API.
#[derive(clap::Args)]
pub struct Calls<C: clap::Subcommand> {
    #[command(subcommand)]
    pub command: C,
    #[command(flatten)]
    who: Who,
}

impl<C: clap::Subcommand> Calls<C> {
    pub fn make(
        &self,
        output: &Output,
        run: fn(&C, &Client, &Output) -> Result<Exit, Error>,
    ) -> Result<Exit, Error> {
        self.who.act(output, |client| run(&self.command, client, output))
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(&text.trim().to_lowercase())
        .map_err(|_| "write a duration with its unit, as in 500ms, 30s or 1h".into())
}

/// For a flag whose value is one of the API's fixed words.
fn word(text: &str) -> Result<String, std::convert::Infallible> {
    Ok(text.trim().to_lowercase())
}

/// For the commands that have no policy file to say it.
#[derive(clap::Args)]
pub struct DriverArg {
    /// How to do I/O; `auto` falls back to epoll where io_uring is denied
    #[arg(long, default_value = "auto", value_parser = ["auto", "io_uring", "epoll"], ignore_case = true)]
    driver: String,
}

/// From flags of the form 'Name: value'.
fn headers(flags: &[String]) -> Result<Value, Error> {
    let mut headers = Map::new();
    for flag in flags {
        let (name, value) = flag
            .split_once(':')
            .ok_or_else(|| Error::refused("--header: write it as 'Name: value'"))?;
        if headers.insert(name.to_owned(), value.into()).is_some() {
            return Err(Error::refused(format!("--header: {name:?} is given twice")));
        }
    }
    Ok(headers.into())
}

/// For a scenario that was made from flags.
fn in_terms_of_flags(problem: Problem) -> Error {
    let flag = match problem
        .key
        .replace(".match.", ".")
        .replace(".stage.", ".")
        .split('.')
        .nth(1)
        .unwrap_or_default()
    {
        "" => return Error::refused(problem),
        key @ ("url" | "proxy" | "kind") => key.to_uppercase(),
        "replay" => "--url".into(),
        "headers" => "--header".into(),
        "tls" => "the TLS flags".into(),
        key => format!("--{}", key.replace('_', "-")),
    };
    Error::refused(format!("{flag}: {}", problem.message))
}
