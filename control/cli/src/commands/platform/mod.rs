//! `brownout platform`: the service itself, and its operator's commands.

mod accounts;
mod executor;

use std::net::SocketAddr;
use std::path::PathBuf;

use brownout_platform::settings::Settings;
use brownout_platform::{Platform, backup, move_to_database, restore};
use brownout_policy::counted;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::exit::{Error, Exit};
use crate::output::Output;
use crate::signals::Signals;
use crate::state::{self, wait};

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
    let open = || state::open(Some(&state::folder()?), Settings::default(), &output.notes);
    match &args.command {
        None => serve(args, output),
        Some(Command::Accounts(command)) => accounts::run(command, &open()?, output),
        Some(Command::Verify) => verify(&open()?, output),
        Some(Command::Backup { file }) => {
            output.note(format_args!("reading the store in {}", store()?));
            copied(wait(backup(&open()?, file))?, file.display(), output)
        }
        Some(Command::Restore { file }) => copied(wait(restore(&open()?, file))?, store()?, output),
        Some(Command::Move) => {
            let database = state::database()?.ok_or_else(|| {
                Error::refused("set BROWNOUT_DATABASE to the database to move to")
            })?;
            copied(wait(move_to_database(&state::folder()?, &database))?, database, output)
        }
        Some(Command::Openapi) => {
            let document = json!(brownout_platform::openapi());
            output.done(&document, format_args!("{document:#}"))
        }
        Some(Command::Executor) => executor::serve(output),
    }
}

fn store() -> Result<String, Error> {
    Ok(state::database()?
        .map_or(state::folder()?.display().to_string(), |database| database.to_string()))
}

fn copied(rows: u64, place: impl std::fmt::Display, output: &Output) -> Result<Exit, Error> {
    output.done(
        &json!({ "rows": rows, "to": place.to_string() }),
        format_args!("copied {} to {place}", counted(rows, "row")),
    )
}

fn serve(args: &Args, output: &Output) -> Result<Exit, Error> {
    let (folder, settings, signals) =
        (state::folder()?, state::settings(args.settings.as_deref())?, Signals::watch()?);
    // Each viewer and agent takes a descriptor.
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    let platform = state::open(Some(&folder), settings.clone(), &output.notes)?;
    let bound = wait(async {
        let bound = platform
            .listen(
                args.listen.unwrap_or(settings.listen),
                crate::mcp::routes(&platform),
                crate::reports::FOR_CONSOLE,
            )
            .await?;
        executor::start(&platform, settings.executor.as_ref(), &folder, &output.notes).await?;
        platform.start_chores(true);
        Ok::<_, Error>(bound)
    })?;
    let url = bound.local_url();
    if wait(platform.accounts())?.is_empty() {
        output.note("there is no account yet; add one with `brownout platform accounts add NAME`");
    }
    output.note(format_args!("console: {url}/console/"));
    output.note(format_args!("ready: {}, with its store in {}", bound.url(), store()?));
    output.result("", &json!({ "url": url }))?;
    output.print_notes_from_now_on()?;
    let _ = signals.first.recv();
    wait(platform.close());
    Ok(Exit::Passed)
}

fn verify(platform: &Platform, output: &Output) -> Result<Exit, Error> {
    let (lines, differences) = wait(platform.verify())?;
    let agrees = differences.is_empty();
    let verdict = format!(
        "the ledger's {} {}",
        counted(lines, "line"),
        if agrees {
            "give every balance".into()
        } else {
            format!("show {}", counted(differences.len() as u64, "difference"))
        }
    );
    output.done(
        &json!({ "ok": agrees, "lines": lines, "differences": differences }),
        [&differences[..], &[verdict]].concat().join("\n"),
    )?;
    Ok(if agrees { Exit::Passed } else { Exit::Failed })
}
