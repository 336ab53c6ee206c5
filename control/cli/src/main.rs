//! The `brownout` command.

mod child;
mod commands;
mod exit;
mod files;
mod output;
mod progress;
mod session;
mod signals;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use commands::{agent, check, demo, faults, load, run};
use output::Output;

/// HTTP/2 allocates for every stream, and the system's allocator took a tenth of its time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Learn what happens to your service when a neighbour is slow or loses an answer.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit codes: 0 passed, 1 failed, 2 bad input or refused, 3 inconclusive, error or cancelled.\n\
                  New here? Try `brownout demo`."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON document on stdout
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Show real runs against a built-in sample shop
    Demo(demo::Args),
    /// Validate policies and scenarios, and run nothing
    Check(check::Args),
    /// Serve a policy's proxies until stopped
    Agent(agent::Args),
    /// Run a scenario and print its verdict
    Run(run::Args),
    /// Send load to one URL, with no files
    Load(Box<load::Args>),
    /// See what faults there are
    #[command(subcommand)]
    Faults(faults::Command),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let wants_json = cli.json || matches!(&cli.command, Command::Run(args) if args.wants_json());
    let output = Output::new(wants_json);
    let outcome = match cli.command {
        Command::Demo(args) => demo::run(&args, &output),
        Command::Check(args) => check::run(&args, &output),
        Command::Agent(args) => agent::run(&args, &output),
        Command::Run(args) => run::run(&args, &output),
        Command::Faults(command) => faults::run(&command, &output),
        Command::Load(args) => load::run(&args, &output),
    };
    outcome.unwrap_or_else(|error| output.error(&error)).into()
}
