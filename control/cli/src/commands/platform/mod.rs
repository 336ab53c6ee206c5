//! `brownout platform`: serves the platform, and has its operator's commands.

mod accounts;

use std::net::SocketAddr;
use std::path::PathBuf;

use brownout_platform::settings::Settings;
use brownout_platform::{Platform, backup, move_to_database, restore};
use brownout_policy::counted;
use brownout_runner::{Error, Signals, block_on, executor, state};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use super::agent::{self, API_EXTENSIONS};
use crate::exit::Exit;
use crate::output::Output;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    /// Its settings [default: platform.toml in the state folder, if it is there]
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// The address to serve on, in place of the settings' [default: 127.0.0.1:7117]
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Manage accounts and their plans
    #[command(subcommand)]
    Accounts(accounts::Command),
    /// Rebuild every balance from the ledger, and report any difference
    Verify,
    /// Write the whole store to a new file, while it is in use or not
    Backup { file: PathBuf },
    /// Fill an empty store from a backup
    Restore { file: PathBuf },
    /// Copy the state folder's store into the empty database at BROWNOUT_DATABASE
    Move,
    /// Print the API's OpenAPI document
    Openapi,
    #[command(hide = true)]
    Executor,
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    let open =
        || state::open_platform(Some(&state::folder()?), Settings::default(), &output.log_queue);
    match &args.command {
        None => serve(args, output),
        Some(Command::Accounts(command)) => accounts::run(command, &open()?, output),
        Some(Command::Verify) => verify(&open()?, output),
        Some(Command::Backup { file }) => {
            output.log(format_args!("reading the store in {}", store_location()?));
            print_rows_copied(block_on(backup(&open()?, file))?, file.display(), output)
        }
        Some(Command::Restore { file }) => {
            print_rows_copied(block_on(restore(&open()?, file))?, store_location()?, output)
        }
        Some(Command::Move) => {
            let database = state::database()?.ok_or_else(|| {
                Error::refused("set BROWNOUT_DATABASE to the database to move to")
            })?;
            print_rows_copied(
                block_on(move_to_database(&state::folder()?, &database))?,
                database,
                output,
            )
        }
        Some(Command::Openapi) => {
            let document = json!(brownout_platform::openapi());
            output.print_message(&document, format_args!("{document:#}"))
        }
        Some(Command::Executor) => agent::serve(executor::receive_policy()?, None, output),
    }
}

fn store_location() -> Result<String, Error> {
    let database = state::database()?;
    let folder = state::folder()?;
    Ok(database.map_or(folder.display().to_string(), |database| database.to_string()))
}

fn print_rows_copied(
    rows: u64,
    destination: impl std::fmt::Display,
    output: &Output,
) -> Result<Exit, Error> {
    output.print_message(
        &json!({ "rows": rows, "to": destination.to_string() }),
        format_args!("copied {} to {destination}", counted(rows, "row")),
    )
}

fn serve(args: &Args, output: &Output) -> Result<Exit, Error> {
    let folder = state::folder()?;
    let settings = state::settings(args.settings.as_deref())?;
    let signals = Signals::watch()?;
    // Every connected agent and console takes a descriptor, so the limit is raised as far as it goes.
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    let platform = state::open_platform(Some(&folder), settings.clone(), &output.log_queue)?;
    let address = block_on(async {
        let listen = args.listen.unwrap_or(settings.listen);
        let routes = (API_EXTENSIONS.routes)(&platform);
        let address = platform.listen(listen, routes, API_EXTENSIONS.reports).await?;
        executor::start(&platform, settings.executor.as_ref(), &folder, &output.log_queue).await?;
        platform.start_maintenance(true);
        Ok::<_, Error>(address)
    })?;
    let url = address.local_url();
    if block_on(platform.accounts())?.is_empty() {
        output.log("there is no account yet; add one with `brownout platform accounts add NAME`");
    }
    output.log(format_args!("console: {url}/console/"));
    output.log(format_args!("ready: {}, with its store in {}", address.url(), store_location()?));
    output.print_result("", &json!({ "url": url }))?;
    output.spawn_log_writer()?;
    let _ = signals.stop.recv();
    block_on(platform.close());
    Ok(Exit::Passed)
}

fn verify(platform: &Platform, output: &Output) -> Result<Exit, Error> {
    let (lines, differences) = block_on(platform.verify())?;
    let is_consistent = differences.is_empty();
    let finding = if is_consistent {
        "give every balance".into()
    } else {
        format!("show {}", counted(differences.len() as u64, "difference"))
    };
    let verdict = format!("the ledger's {} {finding}", counted(lines, "line"));
    output.print_message(
        &json!({ "ok": is_consistent, "lines": lines, "differences": differences }),
        [&differences[..], &[verdict]].concat().join("\n"),
    )?;
    Ok(if is_consistent { Exit::Passed } else { Exit::Failed })
}
