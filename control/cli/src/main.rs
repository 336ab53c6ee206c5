//! The `brownout` command.

mod child;
mod client;
mod commands;
mod document;
mod exit;
mod files;
mod follow;
mod link;
mod listing;
mod mcp;
mod monitoring;
mod output;
mod progress;
mod repeats;
mod reports;
mod runner;
mod session;
mod signals;
mod state;
mod supervisor;
mod toxiproxy;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use commands::{
    Calls, agent, agents, budget, campaign, capacity, check, compare, demo, faults, findings,
    history, init, load, people, platform, replay, run, runs, scenarios, schedules, tokens, trial,
    webhooks,
};
use output::Output;
use reports::Format;

/// HTTP/2 allocates for every stream, and the system's allocator took a tenth of its time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Learn what happens to your service when a neighbour is slow or loses an answer.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit codes: 0 passed, 1 failed or regressed, 2 bad input or refused, 3 inconclusive, error or cancelled.\n\
                  New here? Try `brownout demo`."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON document on stdout
    #[arg(long, global = true)]
    json: bool,
    /// With `json`, each line on stderr is a JSON object
    #[arg(long, global = true, value_enum, ignore_case = true, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
}

#[derive(Subcommand)]
enum Command {
    /// Show real runs against a built-in sample shop
    Demo(demo::Args),
    /// Validate policies and scenarios, and run nothing
    Check(check::Args),
    /// Serve a policy's proxies, and take runs on them, until stopped
    Agent(agent::Args),
    /// Run a scenario and print its verdict
    Run(Box<run::Args>),
    /// Send load to one URL, with no files
    Load(Box<load::Args>),
    /// Find the rate at which one URL stops meeting an objective
    Capacity(Box<capacity::Args>),
    /// Run an earlier run again, or send the requests of an access log or HAR file
    Replay(Box<replay::Args>),
    /// Say what a change broke, from runs before and after it
    Compare(compare::Args),
    /// Draft a policy, the standard failures and a campaign for the project here
    Init(init::Args),
    /// Run every failure against one candidate, soak it, and keep the evidence
    Campaign(campaign::Args),
    /// Replay every failure against candidate repairs, and pick the one that holds
    Trial(Box<trial::Args>),
    /// Stand in for toxiproxy-server, with its flags, config file and API
    Toxiproxy(commands::toxiproxy::Args),
    /// Serve the tools of the Model Context Protocol on stdin and stdout
    Mcp(commands::mcp::Args),
    /// Add a fault by hand, see what is live, or stop everything
    Faults(Calls<faults::Command>),
    /// List, read, follow, cancel and confirm runs
    Runs(Calls<runs::Command>),
    /// Read and close what runs have found
    Findings(Calls<findings::Command>),
    /// Keep scenarios on the platform
    Scenarios(Calls<scenarios::Command>),
    /// Start runs on a timetable
    Schedules(Calls<schedules::Command>),
    /// List, enrol and remove agents
    Agents(Calls<agents::Command>),
    /// See or set what the account can spend
    Budget(Calls<budget::Command>),
    /// Print a one-time link that signs in to the console of this machine's agent
    Console,
    /// See who did what
    Audit(history::Audit),
    /// Print the account's events as they happen, a line of JSON each
    Events(history::Events),
    /// Send events to a URL
    Webhooks(Calls<webhooks::Command>),
    /// Manage the account's people
    People(Calls<people::Command>),
    /// Manage the account's API tokens
    Tokens(Calls<tokens::Command>),
    /// Print shell completions, the manual page or a JSON Schema
    #[command(subcommand)]
    Generate(commands::generate::Command),
    /// Serve many agents and accounts, or manage them as the operator
    Platform(platform::Args),
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| name == supervisor::NAME) {
        return supervisor::run(std::env::args_os().skip(1));
    }
    let cli = Cli::parse_from(commands::toxiproxy::with_two_dashes(std::env::args_os()));
    let format = match &cli.command {
        Command::Run(args) => args.launch.format,
        Command::Replay(args) => args.launch.format,
        Command::Compare(args) => {
            (args.format == Some(compare::Format::Json)).then_some(Format::Json)
        }
        Command::Runs(Calls { command: runs::Command::Show { format, .. }, .. }) => *format,
        _ => None,
    };
    let format = if cli.json { Format::Json } else { format.unwrap_or(Format::Text) };
    let output = Output::new(format, cli.log_format == Some(LogFormat::Json));
    let outcome = match cli.command {
        Command::Demo(args) => demo::run(&args, &output),
        Command::Check(args) => check::run(&args, &output),
        Command::Agent(args) => agent::run(&args, &output),
        Command::Run(args) => run::run(&args, &output),
        Command::Faults(command) => faults::run(&command, &output),
        Command::Load(args) => load::run(&args, &output),
        Command::Capacity(args) => capacity::run(&args, &output),
        Command::Replay(args) => replay::run(&args, &output),
        Command::Compare(args) => compare::run(&args, &output),
        Command::Init(args) => init::run(&args, &output),
        Command::Campaign(args) => campaign::run(&args, &output),
        Command::Trial(args) => trial::run(&args, &output),
        Command::Toxiproxy(args) => commands::toxiproxy::run(&args, &output),
        Command::Mcp(args) => commands::mcp::run(&args, &output),
        Command::Runs(calls) => calls.make(&output, runs::run),
        Command::Findings(calls) => calls.make(&output, findings::run),
        Command::Scenarios(calls) => calls.make(&output, scenarios::run),
        Command::Schedules(calls) => calls.make(&output, schedules::run),
        Command::Agents(calls) => calls.make(&output, agents::run),
        Command::Budget(calls) => calls.make(&output, budget::run),
        Command::Webhooks(calls) => calls.make(&output, webhooks::run),
        Command::People(calls) => calls.make(&output, people::run),
        Command::Tokens(calls) => calls.make(&output, tokens::run),
        Command::Console => commands::console::run(&output),
        Command::Audit(args) => history::audit(&args, &output),
        Command::Events(args) => history::events(&args, &output),
        Command::Generate(command) => commands::generate::run(&command),
        Command::Platform(args) => platform::run(&args, &output),
    };
    output.flush_notes();
    outcome.unwrap_or_else(|error| output.error(&error)).into()
}
